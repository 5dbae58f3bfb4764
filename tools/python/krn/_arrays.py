"""krn's own arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any, Literal

from . import _devices, _native, _types
from ._devices import Device
from ._errors import Error, Unusable
from ._types import DType, Shape

Memory = Literal["device", "pinned", "unified"]
MEMORIES: tuple[Memory, ...] = "device", "pinned", "unified"


def shape_of(sizes: int | Sequence[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else (sizes,)))
        if all(abs(size) < 1 << 63 for size in shape):
            return shape
    except TypeError:
        pass
    raise Error(f"error: {sizes!r} is not a list of 64-bit integers")


class Array:
    """A view of memory on a device. It has no arithmetic: kernels do that. Other libraries take it by DLPack.

    `krn.array`, `krn.empty`, `krn.zeros`, `krn.asarray` and `krn.wrap` give one.
    """

    __module__ = "krn"

    def __init__(self, handle: object, dtype: DType, device: Device) -> None:
        self._handle = handle
        self.dtype = dtype
        self.device = device

    @cached_property
    def _info(self) -> tuple[int, object, int, Shape, Shape]:
        return _native.array_describe(self._handle)

    @property
    def address(self) -> int:
        """Of the first element."""
        return self._info[0]

    @property
    def memory(self) -> Memory:
        return MEMORIES[self._info[2]]

    @property
    def shape(self) -> Shape:
        return self._info[3]

    @property
    def strides(self) -> Shape:
        """They count elements."""
        return self._info[4]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def read_only(self) -> bool:
        return bool(_native.array_is_read_only(self._handle))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        values = f" {self.tolist()}" if self.size <= 32 and not self.dtype.fields else ""
        return f"<krn.Array {self.dtype.name}{list(self.shape)} on {self.device}{values}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.shape, self.dtype, self.device, self.memory, self.tobytes())

    def _view(self, handle: object) -> Array:
        return Array(handle, self.dtype, self.device)

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Any:
        """Slices give a view. An integer for every dimension gives the element."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) > self.ndim:
            raise IndexError(f"{len(parts)} subscripts for an array of rank {self.ndim}")
        view, kept = self, []
        for d, (part, size) in enumerate(zip(parts + (slice(None),) * self.ndim, self.shape)):
            chosen = range(size)[part]
            if isinstance(chosen, range):
                kept.append(len(chosen))
            span = (chosen or range(0)) if isinstance(chosen, range) else range(chosen, chosen + 1)
            end = span[-1] + (1 if span.step > 0 else -1) if span else 0
            view = self._view(_native.array_slice(view._handle, d, span.start, end, span.step))
        return view.item() if not kept else view if len(kept) == self.ndim else view.reshape(kept)

    @property
    def T(self) -> Array:
        """A view with the dimensions reversed."""
        return self.permute(range(self.ndim)[::-1])

    def permute(self, order: Sequence[int]) -> Array:
        """A view whose dimension `d` is this one's `order[d]`."""
        return self._view(_native.array_permute(self._handle, len(order), shape_of(order)))

    def reshape(self, shape: int | Sequence[int]) -> Array:
        """A view of a dense array."""
        sizes = shape_of(shape)
        return self._view(_native.array_reshape(self._handle, len(sizes), sizes))

    def broadcast_to(self, shape: int | Sequence[int]) -> Array:
        """A view that stretches sizes of 1."""
        sizes = shape_of(shape)
        return self._view(_native.array_broadcast(self._handle, len(sizes), sizes))

    def _read(self) -> bytearray:
        data = bytearray(self.nbytes)
        _native.array_read(self._handle, _native.buffer_address(data), len(data))
        return data

    def tobytes(self) -> bytes:
        """Waits, and copies the elements out in row-major order."""
        return bytes(self._read())

    def frombytes(self, data: Any) -> None:
        """Waits, and copies the elements in from any buffer, in row-major order."""
        view = memoryview(data)
        dense = view if view.c_contiguous else view.tobytes()
        _native.array_write(self._handle, _native.buffer_address(dense), view.nbytes)

    def tolist(self) -> Any:
        """Waits, and gives nested lists. A struct is a dictionary."""
        return _types.nest(_types.unpack(self.dtype, self.tobytes()), self.shape)

    def item(self) -> Any:
        """Waits, and gives the only element."""
        if self.size != 1:
            raise Error(f"error: an array of shape {list(self.shape)} is not one value")
        return _types.unpack(self.dtype, self.tobytes())[0]

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Waits. NumPy shares the CPU's memory, and gets a copy of a GPU's."""
        import numpy

        kind = _types.to_numpy(self.dtype)
        if self.device._is_cpu and self.size > 0:
            _native.array_synchronize(self._handle)
            shared = numpy.asarray(_Interface(self)).view(kind)
            result = shared.copy() if copy else shared
        elif copy is False and self.size > 0:
            raise ValueError(f"NumPy cannot share memory on {self.device}")
        else:
            result = numpy.ndarray(self.shape, kind, self._read())
        return result if dtype is None else result.astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _native.dlpack_device(self._handle, self.device.default_stream._handle)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and (copy is False or dl_device != (_devices.CPU, 0)):
            raise BufferError(f"the array is on {self.device}")
        shared = array(self, device="cpu" if moves else self.device) if moves or copy else self
        # A stream that krn has not met may not outlive this call, so then the host waits.
        known = shared.device._borrowed_handles.get(0 if stream == _devices.LEGACY_STREAM else stream or -1)
        export = _native.to_dlpack_versioned if max_version and max_version[0] >= 1 else _native.to_dlpack
        return export(shared._handle, known)


class _Interface:
    """Shows the CPU's memory to NumPy as raw elements, and keeps it alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address, array.read_only),
            "typestr": f"|V{array.dtype.size}",
            "shape": array.shape,
            "strides": tuple(stride * array.dtype.size for stride in array.strides),
        }


def _restore(shape: Shape, dtype: DType, device: Device, memory: Memory, data: bytes) -> Array:
    made = empty(shape, dtype, device, memory)
    made.frombytes(data)
    return made


def _allocate(function: Any, shape: int | Sequence[int], dtype: object, device: object, memory: Memory) -> Array:
    if memory not in MEMORIES:
        raise Error(f"error: memory is one of {', '.join(MEMORIES)}, not {memory!r}")
    sizes, kind, home = shape_of(shape), _types.dtype(dtype), _devices.device(device)
    return Array(function(home._handle, kind._c, len(sizes), sizes, MEMORIES.index(memory)), kind, home)


def empty(shape: int | Sequence[int], dtype: object, device: object = None, memory: Memory = "device") -> Array:
    """A dense array whose elements have no values yet."""
    return _allocate(_native.array_empty, shape, dtype, device, memory)


def zeros(shape: int | Sequence[int], dtype: object, device: object = None, memory: Memory = "device") -> Array:
    """A dense array of zeros."""
    return _allocate(_native.array_zeros, shape, dtype, device, memory)


def array(values: object, dtype: object = None, device: object = None, memory: Memory = "device") -> Array:
    """A dense copy of a number, of nested lists, or of any library's array.

    Without a `dtype`, Python's numbers become `bool`, `i64`, `f64` or `c128`. A struct is a tuple or a dictionary.
    """
    from ._libraries import asarray, library_of

    kind = None if dtype is None else _types.dtype(dtype)
    if library_of(values) is not None:
        source = asarray(values)
        if kind in (None, source.dtype):
            made = empty(source.shape, source.dtype, device, memory)
            made.device.default_stream.copy(made, source)
            _native.array_synchronize(made._handle)
            return made
        raise Unusable(f"holds {source.dtype.name}, and only a kernel converts an array to {kind}")
    shape = []
    first: Any = values
    while isinstance(first, (list, range) if kind and kind.fields else (list, range, tuple)):
        shape.append(len(first))
        first = first[0] if first else None
    flat = _types.flatten(values, tuple(shape))
    if kind is None:
        present = {type(value) for value in flat}
        widest = [kind for python, kind in _types.OF_PYTHON.items() if python in present]
        if not present <= _types.OF_PYTHON.keys():
            raise Unusable("holds other things than Python's numbers, so it needs a `dtype`")
        kind = widest[-1] if widest else _types.f64
    return _restore(tuple(shape), kind, _devices.device(device), memory, _types.pack(kind, flat))


def wrap(
    address: int,
    shape: int | Sequence[int],
    dtype: object,
    device: object = None,
    *,
    strides: Sequence[int] | None = None,
    owner: object = None,
    read_only: bool = False,
) -> Array:
    """An array over memory that is known only by its address, which nothing can check. Strides count elements.

    `owner` is kept until krn has finished with the memory.
    """
    sizes, steps = shape_of(shape), None if strides is None else shape_of(strides)
    if steps is not None and len(steps) != len(sizes):
        raise Error(f"error: an array of shape {list(sizes)} cannot have strides {list(steps)}")
    return over(_devices.device(device), address, _types.dtype(dtype), sizes, steps, owner, read_only)


def over(
    device: Device, address: int, kind: DType, shape: Shape, strides: Shape | None, owner: object, read_only: bool
) -> Array:
    handle = _native.wrap(device._handle, address, kind._c, shape, strides, owner)
    return Array(_native.array_read_only(handle) if read_only else handle, kind, device)
