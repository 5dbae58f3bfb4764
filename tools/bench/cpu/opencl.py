"""As much of OpenCL as it takes to run a kernel on PoCL, in place on NumPy arrays."""
import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Callable

PLATFORM_NAME = 0x0902
DEVICE_TYPE_CPU = 2
MEM_USE_HOST_PTR = 8


class Pocl:
    def __init__(self, source: str) -> None:
        self._library = ctypes.CDLL("libOpenCL.so.1")
        device = c_void_p()
        self._call("clGetDeviceIDs", self._platform(), c_uint64(DEVICE_TYPE_CPU), 1, byref(device), None)
        self._context = self._create("clCreateContext", None, 1, byref(device), None, None)
        self._queue = self._create("clCreateCommandQueue", self._context, device, c_uint64(0))
        text = c_char_p(source.encode())
        self._program = self._create("clCreateProgramWithSource", self._context, 1, byref(text), None)
        self._call("clBuildProgram", self._program, 1, byref(device), None, None, None)

    def bind(self, name: str, arguments: list[Any], groups: list[int], threads: list[int]) -> Callable[[], None]:
        """Gives a function that launches the kernel and waits for it. The arrays must outlive that function."""
        kernel = self._create("clCreateKernel", self._program, name.encode())
        for index, argument in enumerate(arguments):
            value = c_int(argument) if isinstance(argument, int) else self._buffer(argument)
            self._call("clSetKernelArg", kernel, index, c_size_t(ctypes.sizeof(value)), byref(value))
        sizes = c_size_t * len(groups)
        items = sizes(*(count * size for count, size in zip(groups, threads)))
        shape = (len(groups), None, items, sizes(*threads))

        def launch() -> None:
            self._call("clEnqueueNDRangeKernel", self._queue, kernel, *shape, 0, None, None)
            self._call("clFinish", self._queue)

        return launch

    def _buffer(self, array: Any) -> c_void_p:
        memory = (c_size_t(array.nbytes), c_void_p(array.ctypes.data))
        return self._create("clCreateBuffer", self._context, c_uint64(MEM_USE_HOST_PTR), *memory)

    def _platform(self) -> c_void_p:
        platforms, count, name = (c_void_p * 16)(), c_int(), ctypes.create_string_buffer(256)
        self._call("clGetPlatformIDs", len(platforms), platforms, byref(count))
        for platform in map(c_void_p, platforms[: count.value]):
            self._call("clGetPlatformInfo", platform, PLATFORM_NAME, c_size_t(len(name)), name, None)
            if b"Portable Computing Language" in name.value:
                return platform
        raise SystemExit("error: PoCL is not installed; run tools/setup test")

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise SystemExit(f"error: {name} gave {status}")

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        function, status = getattr(self._library, name), c_int()
        function.restype = c_void_p
        handle = function(*arguments, byref(status))
        if status.value:
            raise SystemExit(f"error: {name} gave {status.value}")
        return c_void_p(handle)
