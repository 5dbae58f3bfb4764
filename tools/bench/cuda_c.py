"""Builds and launches the peers that are written in CUDA C."""
import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import time
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, Callable, Iterator

HERE = Path(__file__).resolve().parent
NVCC = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
# What each folder's .cu files become. A library has host code too, such as calls to CUB.
FLAGS = {"programs": ["-cubin"], "kernels": ["-cubin"], "libraries": ["-shared", "-Xcompiler", "-fPIC"]}


def sources() -> list[str]:
    return [f"{folder}/{path.name}" for folder in FLAGS for path in sorted((HERE / folder).glob("*.cu"))]


@contextlib.contextmanager
def building(built: Path) -> Iterator[None]:
    """Compiles every source at once, in the background. Another process can wait, since each leaves a log when done."""
    script = 'log=$1; shift; "$@" >"$log.part" 2>&1; mv "$log.part" "$log"'
    processes = []
    for source in sources():
        output = built / source
        output.parent.mkdir(exist_ok=True)
        nvcc = [str(NVCC), "-O3", "-arch=native", *FLAGS[output.parent.name], str(HERE / source), "-o", f"{output}.bin"]
        processes.append(subprocess.Popen(["sh", "-c", script, "sh", f"{output}.log", *nvcc], start_new_session=True))
    try:
        yield
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                process.wait()


def wait_for(built: Path, source: str) -> None:
    if source not in sources():
        raise FileNotFoundError(HERE / source)
    while not (built / f"{source}.log").exists():
        time.sleep(0.05)


def binary(built: Path, source: str) -> Path:
    wait_for(built, source)
    if not (built / f"{source}.bin").exists():
        raise RuntimeError((built / f"{source}.log").read_text())
    return built / f"{source}.bin"


def checked(library: ctypes.CDLL, name: str, *arguments: Any) -> None:
    if status := library[name](*arguments):
        raise RuntimeError(f"{name} gave error {status}")


def c_value(value: Any) -> Any:
    """A tensor is a pointer, and Python's numbers are `int` and `float`. Any other type is given as a ctypes value."""
    if isinstance(value, (int, float)):
        return c_float(value) if isinstance(value, float) else c_int(value)
    return c_void_p(value.data_ptr()) if hasattr(value, "data_ptr") else value


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def nvrtc() -> ctypes.CDLL:
    beside_nvcc = NVCC.parent.parent / "lib64/libnvrtc.so"
    return ctypes.CDLL(str(beside_nvcc) if beside_nvcc.exists() else "libnvrtc.so.13")


def compile_with_nvrtc(source: str, flags: list[str]) -> bytes:
    program, size = c_void_p(), c_size_t()
    options = (c_char_p * len(flags))(*(flag.encode() for flag in flags))
    checked(nvrtc(), "nvrtcCreateProgram", byref(program), source.encode(), b"new.cu", 0, None, None)
    checked(nvrtc(), "nvrtcCompileProgram", program, len(flags), options)
    checked(nvrtc(), "nvrtcGetCUBINSize", program, byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    checked(nvrtc(), "nvrtcGetCUBIN", program, cubin)
    checked(nvrtc(), "nvrtcDestroyProgram", byref(program))
    return cubin.raw


class Kernel:
    def __init__(self, cubin: bytes, name: str, stream: int) -> None:
        module, self.function, self.stream = c_void_p(), c_void_p(), c_void_p(stream)
        checked(driver(), "cuModuleLoadData", byref(module), cubin)
        checked(driver(), "cuModuleGetFunction", byref(self.function), module, name.encode())

    def __call__(self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> Callable[[], None]:
        """Gives a launch to make many times."""
        shape = (*grid, 1, 1)[:3] + (*block, 1, 1)[:3]

        def launch() -> None:
            values = [c_value(argument) for argument in arguments]
            addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
            checked(driver(), "cuLaunchKernel", self.function, *shape, 0, self.stream, addresses, None)

        return launch
