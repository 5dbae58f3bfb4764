#!/usr/bin/env python3
"""Runs a krn kernel on PyTorch's tensors, on PyTorch's stream, with no copy.

usage: pytorch.py PATH/TO/libkrn_jit.so
"""
import ctypes
import sys
from ctypes import c_char_p, c_double, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any, Callable

import torch
import torch.utils.dlpack

KRN_F64 = 12
SOURCE = b"kernel saxpy[T](a: T, x: T[m, n], y: mut T[m, n]) { y = a * x + y; }"


class Type(ctypes.Structure):
    _fields_ = [("code", c_uint32), ("size", c_uint32), ("alignment", c_uint32)]


class Argument(ctypes.Structure):
    _fields_ = [("array", c_void_p), ("value", c_void_p), ("type", Type)]


library = ctypes.CDLL(sys.argv[1])
library.krn_last_error.restype = c_char_p


def declare(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """One of krn's functions, which raises an exception when it fails."""
    function = ctypes.CFUNCTYPE(result, *parameters)((name, library))

    def checked(*arguments: Any) -> Any:
        value = function(*arguments)
        if (result is c_void_p and value is None) or (result is c_int32 and value != 0):
            raise RuntimeError(library.krn_last_error().decode())
        return value

    return checked


device_open = declare("krn_device_open", c_void_p, c_char_p)
stream_default = declare("krn_stream_default", c_void_p, c_void_p)
stream_wrap = declare("krn_stream_wrap", c_void_p, c_void_p, c_void_p)
stream_synchronize = declare("krn_stream_synchronize", c_int32, c_void_p)
jit = declare("krn_jit", c_void_p, c_void_p, c_char_p, c_void_p)
module_kernel = declare("krn_module_kernel", c_void_p, c_void_p, c_char_p)
kernel_call = declare("krn_kernel_call", c_int32, c_void_p, c_void_p, c_size_t, c_void_p)
array_from_dlpack = declare("krn_array_from_dlpack", c_void_p, c_void_p)
array_free = declare("krn_array_free", None, c_void_p)

capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule_rename = ctypes.PYFUNCTYPE(c_int32, ctypes.py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
USED = b"used_dltensor"  # The capsule keeps this pointer, so the bytes must stay alive.


def borrow(tensor: torch.Tensor) -> Argument:
    """krn keeps the tensor alive until the array is freed and its work is done."""
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    array = array_from_dlpack(capsule_pointer(capsule, b"dltensor"))
    capsule_rename(capsule, USED)
    return Argument(array=array)


def main() -> None:
    place = "cuda:0" if torch.cuda.is_available() else "cpu"
    device = device_open(place.encode())
    saxpy = module_kernel(jit(device, SOURCE, None), b"saxpy")
    stream = stream_default(device) if place == "cpu" else stream_wrap(device, torch.cuda.current_stream().cuda_stream)

    x = torch.rand(2000, 1000, device=place).T
    y = torch.rand(1000, 2000, device=place)
    wanted = 2 * x + y

    a = c_double(2)
    arguments = (Argument * 3)(Argument(value=ctypes.addressof(a), type=Type(KRN_F64)), borrow(x), borrow(y))
    kernel_call(saxpy, stream, len(arguments), arguments)
    for argument in arguments:
        array_free(argument.array)

    # This needs no wait, since it follows the kernel on the same stream.
    torch.testing.assert_close(y, wanted)
    stream_synchronize(stream)  # A failed check in the kernel would be reported here.
    print(f"saxpy on {place} agrees with PyTorch")


if __name__ == "__main__":
    main()
