"""Runs on the host the optimised LLVM IR that krn makes for NVIDIA with libclc, so that no GPU is needed to test it."""

import ctypes
import os
import re
import subprocess

import numpy as np

THREADS = 256
# The hardware's `rsqrt` is the only arithmetic that IEEE 754 does not fix.
RSQRT = """
define internal {0} @rsqrt.{1}({0} %x) {{
  %root = call {0} @llvm.sqrt({0} %x)
  %result = fdiv {0} 1.0, %root
  ret {0} %result
}}
"""


def for_host(ir):
    ir = re.sub(r"^(target |declare .*@llvm\.nvvm).*|ptx_kernel ", "", ir, flags=re.MULTILINE)
    ir = re.sub(r"(tail )?call .*@llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"load i32, ptr @\2", ir)
    ir = ir.replace("@llvm.nvvm.rsqrt.approx.", "@rsqrt.")
    ir += "@tid = global i32 0\n@ctaid = global i32 0\n"
    return ir + RSQRT.format("float", "f") + RSQRT.format("double", "d")


def run_on_host(krn, program, x, results):
    def inspect(*options):
        command = [krn, "inspect", program, "--target", "sm_90", "--emit", *options]
        return subprocess.check_output(command, env=os.environ | {"CUDA_HOME": str(program.parent)}, text=True)

    name, entry = re.findall(r"launch (\w+_(\d+)): a thread for each point", inspect("plan"))[0]
    library = program.with_suffix(".so")
    clang = "clang-22 -x ir - -O1 -Xclang -disable-llvm-passes -march=native -Wno-override-module -shared -fPIC -lm"
    ir = for_host(inspect("llvm-opt", "--entry", entry))
    subprocess.run([*clang.split(), "-o", library], input=ir, text=True, check=True)
    loaded = ctypes.CDLL(str(library))
    group, thread = (ctypes.c_int.in_dll(loaded, variable) for variable in ("ctaid", "tid"))
    y = np.zeros((results, x.shape[1]), x.dtype)
    arguments = [ctypes.c_int64(value) for value in (x.ctypes.data, y.ctypes.data, x.shape[1], 0, 0, 0)]
    for point in range(x.shape[1]):
        group.value, thread.value = divmod(point, THREADS)
        loaded[name](*arguments)
    return y
