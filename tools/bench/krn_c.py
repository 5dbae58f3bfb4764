"""krn's C API on PyTorch's tensors."""
import ctypes
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, Callable

# In the order of their codes.
TYPES = ("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 "
         "complex128").split()


class Type(ctypes.Structure):
    _fields_ = [("code", c_uint32), ("size", c_uint32), ("alignment", c_uint32)]


class Argument(ctypes.Structure):
    _fields_ = [("array", c_void_p), ("value", c_void_p), ("type", Type)]


class Options(ctypes.Structure):
    _fields_ = [("fp", c_uint32), ("unchecked", c_uint32), ("sanitize", c_uint32), ("subgroup_size", c_uint32),
                ("no_cache", c_uint32), ("include_count", c_size_t), ("include_folders", c_void_p),
                ("no_fuse", c_uint32), ("no_optimise", c_uint32)]


SIGNATURES: dict[str, list[Any]] = {
    "device_open": [c_void_p, c_char_p],
    "stream_default": [c_void_p, c_void_p],
    "stream_wrap": [c_void_p, c_void_p, c_void_p],
    "stream_synchronize": [c_int32, c_void_p],
    "array_wrap": [c_void_p, c_void_p, c_void_p, Type, c_size_t, c_void_p, c_void_p, c_void_p, c_void_p],
    "array_free": [None, c_void_p],
    "jit": [c_void_p, c_void_p, c_char_p, c_void_p],
    "jit_file": [c_void_p, c_void_p, c_char_p, c_void_p],
    "module_kernel": [c_void_p, c_void_p, c_char_p],
    "kernel_with": [c_void_p, c_void_p, c_char_p, c_char_p],
    "kernel_call": [c_int32, c_void_p, c_void_p, c_size_t, c_void_p],
}


class Krn:
    """One stream of one device. Modules and kernels are never freed, which keeps unloading out of the timings."""

    def __init__(self, prefix: Path, device: str, cuda_stream: int | None = None) -> None:
        self.library = ctypes.CDLL(str(prefix.resolve() / "lib/libkrn_jit.so"))
        self.library.krn_last_error.restype = c_char_p
        self.functions = {name: ctypes.CFUNCTYPE(*types)((f"krn_{name}", self.library))
                          for name, types in SIGNATURES.items()}
        self.device = self.call("device_open", device.encode())
        if cuda_stream is None:
            self.stream = self.call("stream_default", self.device)
        else:
            self.stream = self.call("stream_wrap", self.device, cuda_stream)

    def call(self, name: str, *arguments: Any) -> Any:
        value, result = self.functions[name](*arguments), SIGNATURES[name][0]
        if (result is c_void_p and value is None) or (result is c_int32 and value != 0):
            raise RuntimeError(self.library.krn_last_error().decode())
        return value

    def synchronize(self) -> None:
        """Raises a failed check."""
        self.call("stream_synchronize", self.stream)

    def kernel(self, source: Path | str, name: str, unchecked: bool = False, **generics: object) -> Callable[..., "Call"]:
        """From a file or from text. The result takes the kernel's arguments, and gives a call to make many times."""
        jit = "jit_file" if isinstance(source, Path) else "jit"
        module = self.call(jit, self.device, str(source).encode(), ctypes.byref(Options(unchecked=unchecked)))
        kernel = self.call("module_kernel", module, name.encode())
        for generic, value in generics.items():
            kernel = self.call("kernel_with", kernel, generic.encode(), str(value).encode())
        return lambda *values: Call(self, kernel, values)


class Call:
    def __init__(self, krn: Krn, kernel: int, values: tuple[Any, ...]) -> None:
        self.krn, self.kernel = krn, kernel
        self.arrays: list[int] = []
        self.kept = list(values)
        self.arguments = (Argument * len(values))(*map(self.argument, values))

    def argument(self, value: Any) -> Argument:
        if isinstance(value, (int, float)):
            scalar: Any = c_double(value) if isinstance(value, float) else c_int64(value)
            name = "float64" if isinstance(value, float) else "int64"
            self.kept.append(scalar)
            return Argument(value=ctypes.addressof(scalar), type=Type(TYPES.index(name)))
        element = Type(TYPES.index(str(value.dtype).removeprefix("torch.")))
        sizes = c_int64 * value.dim()
        self.arrays.append(self.krn.call("array_wrap", self.krn.device, value.data_ptr(), element, value.dim(),
                                         sizes(*value.shape), sizes(*value.stride()), None, None))
        return Argument(array=self.arrays[-1])

    def __call__(self) -> None:
        self.krn.call("kernel_call", self.kernel, self.krn.stream, len(self.arguments), self.arguments)

    def __del__(self) -> None:
        for array in self.arrays:
            self.krn.call("array_free", array)
