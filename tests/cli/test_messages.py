"""The whole text of the messages that the command, the JIT and the code generators give."""

import io
import os
import unittest
from pathlib import Path

import numpy as np
from harness import KRN, ROOT, CommandTest

USAGE = {
    "run saxpy.krn saxpy other": "name one kernel, not `saxpy` and `other`",
    "run saxpy.krn --fp quick": "`quick` is no choice for --fp",
    "run saxpy.krn --subgroup-size 65": "--subgroup-size takes a number from 1 to 64, not `65`",
    "run keep.krn x=1 --save y.npy": "--save takes NAME=FILE.npy, not `y.npy`",
    "run k.krnb --unchecked": "a bundle is compiled already, so the compiler's options cannot change it",
    "compile saxpy.krn -o k.so --header k.hpp": "--header and --embed go with a bundle (.krnb)",
    "compile saxpy.krn -o k.ptx --target sm_80,sm_90": "only a bundle (.krnb) holds code for several targets",
    "compile saxpy.krn -o k.ptx": "name the GPU, as in --target sm_90",
    "compile saxpy.krn -o k.krnb": "name the bundle's targets, as in --target cpu,sm_90,gfx942,spirv",
}
MANY = " ".join(f"A={k} B={k}" for k in range(33))
COMMANDS = {
    "run two.krn": "two.krn has several kernels, so name one of `one` and `two`",
    "run saxpy.krn a=1 a=2": "`a` is given more than once",
    "run saxpy.krn a=": "bad value for `a`: nothing follows the `=`",
    'run keep.krn x={"a":1}': "nothing settles the type in `x: mut T[..s]`; set `T` and `s.rank` with NAME=VALUE",
    "run keep.krn T=bool x=2": "a bool is `true` or `false`, not `2`",
    "run keep.krn T=c64 s.rank=0 x=[1,2,3]": "a complex number is `[re, im]`, not a list of 3",
    'run keep.krn T=Inner x={"flag":true,"hafl":1}': "`Inner` has no field `hafl`; did you mean `half`?",
    "run keep.krn x=ones:-1": "a size cannot be negative, as -1 is",
    "run keep.krn x=ones:3,4": "a shape is written as `1000` or `3x4`, not `3,4`",
    "run keep.krn x=" + "[" * 200: "it is nested more than 100 deep",
    "run keep.krn x=1 --save z=z.npy": "`keep` has no array named `z` to save",
    "run saxpy.krn --device gpu": "unknown device `gpu`: use cpu, cuda[:N], hsa[:N], ze[:N], cl[:N] or wgpu[:N]",
    "check k.krnb": "k.krnb is a bundle, and this command needs source",
    "check saxpy.krn --target sm_52": "unknown target `sm_52`; the NVIDIA targets are sm_75, sm_80, sm_86",
    "check saxpy.krn --target z80": "unknown target `z80`; the targets are sm_75 and later, gfx90a, gfx1100 and their "
    "kin, spirv, opencl, wgsl and cpu",
    "check saxpy.krn --subgroup-size 3": "a sub-group on the CPU has 8, 16, 32 or 64 threads, not 3",
    "compile saxpy.krn Q=1 -o k.so": "there is no parameter, size or generic named `Q`",
    "compile saxpy.krn --sanitize --target cpu -o k.krnb": "a bundle cannot hold sanitized code; run the source instead",
    f"compile two.krn two {MANY} --target cpu -o k.krnb": "a kernel has at most 1024 instances in a bundle",
}

ITEMS = """
struct Reversed { b: f32, a: i32 }
fn filled(v: mut f32[k]) -> f32[k] { v[0] = 1; return v; }
fn fresh(v: f32[k]) -> f32[k] { view t = alloc[f32](k); return t; }
fn bumped(v: mut f32[k]) -> f32[k] { atomic_add(v[0], 1); return v; }
"""
ABS = '"llvm.fabs.f64"'
KERNELS = {
    'forall i in 0..n { asm("", "=,{"); }': "the constraints are malformed",
    'forall i in 0..n { asm("", "*m", i); }': "only registers and constants can be operands",
    f"forall i in 0..n {{ y[i] = f32(intrinsic[f64]({ABS})); }}": "there are too few operands, in `llvm.fabs.f64`",
    f"forall i in 0..n {{ y[i] = f32(intrinsic[f64]({ABS}, f64(i), i)); }}": "there are too many operands",
    f"forall i in 0..n {{ y[i] = intrinsic[f32]({ABS}, f64(i)); }}": "the result type has too few values",
    f"forall i in 0..n {{ let v = intrinsic[f64[2]]({ABS}, f64(i)); }}": "the result type has too many values",
    f"forall i in 0..n {{ let v = intrinsic[f64]({ABS}, x[i], x[i]); }}": "`double` needs an operand of its own width",
    'forall i in 0..n { let v = intrinsic[i64]("llvm.ctpop.i64", x[i], i32(i)); }': "operands that share a register "
    "must have one type",
    'forall i in 0..n { y[i] = intrinsic[Reversed]("llvm.ctpop.i64", i).b; }': "results that share a register must "
    "have one type",
    'forall i in 0..n { intrinsic("llvm.fptrunc.round"); }': "has a signature that a kernel cannot supply",
    "y = filled(y);": "this function writes to an array, so call it from a `forall`",
    "y = fresh(x);": "this runs only on the device, so put it in a `forall`",
    "y = bumped(y);": "this runs only on the device, so put it in a `forall`",
    "groups g in 0..1 threads t in 0..1024 { const for q in 0..300 { var a: f32[65000]; a[g] = 1; barrier(); "
    "y[t] = a[t]; } }": "a group's variables would need more than 64 GiB",
}


def npy(array, **options):
    stream = io.BytesIO()
    np.save(stream, array, **options)
    return stream.getvalue()


class Messages(CommandTest):
    def check_all(self, table, status=1):
        for words, message in table.items():
            with self.subTest(message):
                self.refuses(words, message, status=status)

    def test_usage(self):
        self.check_all(USAGE, status=2)

    def test_commands(self):
        self.write("two.krn", "kernel one() {}\nkernel two[const A, const B]() {}")
        self.check_all(COMMANDS)

    def test_kernels(self):
        for body, message in KERNELS.items():
            with self.subTest(message):
                self.write("k.krn", f"kernel k(x: f32[n], y: mut f32[n]) {{\n{body}\n}}{ITEMS}")
                self.refuses("inspect k.krn k --emit llvm", "k.krn:", message)

    def test_code_that_cannot_be_linked(self):
        for target, file, text, reason in [
            ("cpu", "k.so", "call nowhere", "undefined symbol: nowhere"),
            ("gfx90a", "k.hsaco", "s_mov_b32 s0, nowhere@abs32@lo", "unknown relocation (1) against symbol nowhere"),
        ]:
            self.write("k.krn", f'kernel k(y: mut f32[n]) {{ forall i in 0..n {{\nasm("{text}", ""); }} }}')
            self.refuses(f"compile k.krn --target {target} -o {file}", "k.krn:2:1:", f"for {target}: {reason}\n")

    def test_two_sizes_of_sub_group_in_a_code_object(self):
        launch = "groups g in 0..1 threads t in 0..64 { y[t] = 1; }"
        self.write("k.krn", f"kernel k(y: mut f32[n]) {{ @subgroup_size(32) {launch}\n@subgroup_size(64) {launch} }}")
        self.refuses("compile k.krn --target gfx1100 -o k.hsaco", "k.krn:2:", "this launch has sub-groups of 64 "
                     "threads, but another in the same code object has 32; give them one size, or use the JIT")

    def test_cxx_types_that_are_no_elements(self):
        self.write("t.cpp", "#include <krn/types.hpp>\nauto a = krn::Type::of<int*>(), b = krn::Type::of<__int128>();")
        done = self.execute("g++", "-std=gnu++20", "-fsyntax-only", f"-I{ROOT}/runtime/include", "t.cpp", status=1)
        self.assertIn("an element is a number or a plain struct", done.stderr)
        self.assertIn("krn has no such number; its floats of 16 bits are krn::f16 and krn::bf16", done.stderr)

    def test_the_helper_by_hand(self):
        done = self.execute(Path(KRN).with_name("krn-spirv"), status=2)
        self.assertEqual(done.stderr, "krn-spirv is a part of krn's compiler, and is not run by hand\n")

    def test_a_size_from_device_memory(self):
        for parameters in ["counts: i64[2], y: out f32[counts[0]]", "y: out f32[count], count: mut i64"]:
            self.write("k.krn", f"kernel k({parameters}) {{}}")
            self.refuses("check k.krn", "k.krn:1:", "a parameter's size may use values and other sizes, but not device "
                         "memory or `print`")

    def test_npy_files(self):
        good = npy(np.ones(4, "f4"))
        for contents, words, message in [
            (npy(np.array([{}])), "", "it holds pickled Python objects, which krn does not read"),
            (b"\x80\x04", "", "it is a pickle, which krn does not read; save it with np.save"),
            (b"PK\x03\x04", "", "it is an archive, so its name must end in .npz"),
            (npy(np.array(["text"])), "", "its elements have the NumPy type `U4`, for which krn has none"),
            (good[:40], "", "cannot use x.npy: it is truncated"),
            (good[:-1], "", "it is truncated: its elements take 16 bytes, and 15 are there"),
            (good.replace(b"\x01", b"\x04", 1), "", "it has format version 4, and krn reads 1 to 3"),
            (good, "T=i32", "x.npy holds f32, but i32 is needed; save it with .astype(np.int32)"),
            (good, "T=Inner", "holds f32, but Inner is needed; save a structured array with the same fields"),
            (npy(np.zeros(1, [("flag", "?")])), "T=Inner", "x.npy lacks the field `half` of `Inner`"),
            (npy(np.zeros(1, [("flag", "?", 2)])), "T=Inner", "has the shape [2], but that of `Inner` has []"),
        ]:
            with self.subTest(message):
                self.write("x.npy", contents)
                self.refuses(f"run keep.krn x=x.npy {words}", message)

    def test_a_damaged_toolkit(self):
        self.environment["CUDA_HOME"] = str(self.folder)
        self.write("bin/ptxas", "#!/bin/sh\ncat >/dev/null; echo no >&2").chmod(0o755)
        self.refuses("inspect saxpy.krn --target sm_90 --emit stats", "ptxas refuses the generated code:\nno")
        self.write("nvvm/libdevice/libdevice.10.bc", "no bitcode")
        self.write("k.krn", "kernel k(y: mut f64[n]) { y = erf(y); }")
        self.refuses("inspect k.krn --target sm_90", "error: cannot read the CUDA toolkit's libdevice: ")

    def test_settings(self):
        self.write("f.cpp", 'extern "C" void f(float* v) {}')
        self.write("k.krn", 'import "f.cpp";\nextern fn f(v: mut f32[k]);\n'
                   "kernel k(y: mut f32[n]) { forall i in 0..1 { f(y); } }")
        self.refuses("check k.krn", "k.krn:3:", "an array that is passed to an `extern fn` needs a constant size")
        self.write("k.krn", 'import "f.cpp";\nextern fn f(v: mut f32);\n'
                   "kernel k(y: mut f32[n]) { forall i in 0..1 { f(y[0]); } }")
        self.environment["KRN_CLANG"] = os.devnull
        self.refuses("check k.krn", f"KRN_CLANG is `{os.devnull}`, which is not a program")
        self.environment["KRN_MEMORY_LIMIT"] = "lots"
        self.refuses(
            "run keep.krn x=1", "KRN_MEMORY_LIMIT is `lots`: give bytes, or a whole number with K, M or G, such as 256M"
        )


if __name__ == "__main__":
    unittest.main()
