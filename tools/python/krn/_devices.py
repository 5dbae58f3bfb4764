"""Devices, streams and events."""

from __future__ import annotations

import atexit
import os
import sys
from _thread import allocate_lock
from typing import Any, Callable

from . import _native
from ._errors import Error

# DLPack's types of device.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
# The handles of CUDA's default stream are 0 and, since DLPack forbids that, 1.
LEGACY_STREAM = 1
# Each stream that has run a checked kernel holds device memory. PyTorch has 32 of each priority.
MOST_BORROWED_STREAMS = 128


class Device:
    """The CPU or a GPU. `krn.device` gives one."""

    __module__ = "krn"
    name: str
    product: str
    target: str
    """As `inspect` and `bundle` take it."""
    subgroup_size: int
    processors: int

    def __init__(self, handle: object) -> None:
        self._handle = handle
        self.name, self.product, self.target, self.subgroup_size, self.processors = _native.device_describe(handle)
        backend, _, index = self.name.partition(":")
        self._is_cpu, self._is_cuda = backend == "cpu", backend == "cuda"
        # What native/launch.cpp knows it by.
        self._place = CPU << 16 if self._is_cpu else CUDA << 16 | int(index) if self._is_cuda else -1 - len(_opened)
        self.default_stream = Stream(self, _native.stream_default(handle))
        self._borrowed: dict[int, Stream] = {}
        self._borrowed_handles: dict[int, object] = {}
        self._sink: Callable[[str], object] = print
        self._printer = lambda line: self._sink(line)
        _native.on_print(handle, self._printer)

    def __repr__(self) -> str:
        return f"krn.device({self.name!r})"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.name,)

    def stream(self) -> Stream:
        """A new stream."""
        return Stream(self, _native.stream_create(self._handle))

    def wrap_stream(self, stream: object) -> Stream:
        """Another library's CUDA stream: PyTorch's, CuPy's, or a handle that stays valid until the program ends."""
        if hasattr(stream, "__cuda_stream__"):
            raw = stream.__cuda_stream__()[1]
        else:
            raw = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if not isinstance(raw, int):
            raise Error(f"error: {stream!r} is not a CUDA stream")
        return self._borrow(raw, stream)

    def _borrow(self, raw: int, owner: object = None) -> Stream:
        raw = 0 if raw == LEGACY_STREAM else raw
        if (known := self._borrowed.get(raw)) is not None:
            return known
        made = self._borrowed.setdefault(raw, Stream(self, _native.stream_wrap(self._handle, raw), owner))
        self._borrowed_handles[raw] = made._handle
        # Exit handlers run last first, and ours must come before that of the stream's library.
        atexit.unregister(_finish)
        atexit.register(_finish)
        if len(self._borrowed) > MOST_BORROWED_STREAMS:
            oldest = next(iter(self._borrowed))
            del self._borrowed_handles[oldest]
            self._borrowed.pop(oldest).synchronize()
        return made

    def synchronize(self) -> None:
        """Waits for krn's work on every stream, and raises its failure."""
        _native.device_synchronize(self._handle)

    def memory(self) -> dict[str, int]:
        """The bytes and the counts of krn's own pool."""
        names = "used", "cached", "peak", "limit", "pinned", "allocations", "driver_allocations"
        return dict(zip(names, _native.device_memory(self._handle)))

    def trim(self) -> None:
        """Gives the pool's cached memory back, for another library to use."""
        _native.device_trim(self._handle)

    def on_print(self, sink: Callable[[str], object] | None) -> None:
        """Sends each line that kernels print to `sink`. None restores Python's `print`."""
        self._sink = sink or print


class Stream:
    """Work that runs in order. `Device.stream` and `Device.wrap_stream` give one."""

    __module__ = "krn"

    def __init__(self, device: Device, handle: object, owner: object = None) -> None:
        self.device = device
        self._handle = handle
        self._owner = owner  # It goes after the handle, whose end waits for the stream.

    def __repr__(self) -> str:
        return f"<krn.Stream on {self.device}>"

    def synchronize(self) -> None:
        """Waits for the work so far, and raises its failure."""
        _native.stream_synchronize(self._handle)

    def record(self) -> Event:
        """An event at the end of the work so far."""
        return Event(_native.stream_record(self._handle))

    def wait(self, event: Event) -> None:
        """Later work starts after the event. The host does not wait."""
        _native.stream_wait(self._handle, event._handle)

    def copy(self, to: object, source: object) -> None:
        """Between any two arrays of one type and shape."""
        from ._libraries import Borrowed

        arrays = Borrowed()
        handles = arrays.view(to, written=True)._handle, arrays.view(source)._handle
        arrays.in_order(self, lambda: _native.stream_copy(self._handle, *handles))

    def zero(self, array: object) -> None:
        """Clears any array."""
        from ._libraries import Borrowed

        arrays = Borrowed()
        handle = arrays.view(array, written=True)._handle
        arrays.in_order(self, lambda: _native.stream_zero(self._handle, handle))


class Event:
    """A point in a stream's work. `Stream.record` gives one."""

    __module__ = "krn"

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def done(self) -> bool:
        """Never waits."""
        return bool(_native.event_done(self._handle))

    def wait(self) -> None:
        """Waits for the work before the event, and raises its failure."""
        _native.event_wait(self._handle)

    def milliseconds_since(self, earlier: Event) -> float:
        """Waits for both."""
        return _native.event_milliseconds(earlier._handle, self._handle)


_opened: dict[str | None, Device] = {}
_parents_gpus: list[Device] = []
_opening = allocate_lock()


def device(name: object = None) -> Device:
    """Opens `cpu`, `cuda[:N]`, `hsa[:N]`, `ze[:N]`, `cl[:N]` or `wgpu[:N]`.

    The default is `$KRN_DEVICE`, else a GPU, else the CPU.
    """
    if isinstance(name, Device):
        return name
    key = None if name is None else str(name)
    if key not in _opened:
        _opened[key] = device_of(_native.device_open(key))
    return _opened[key]


def device_of(handle: object) -> Device:
    name = _native.device_describe(handle)[0]
    with _opening:
        if name not in _opened:
            _opened[name] = Device(handle)
    return _opened[name]


def devices() -> list[Device]:
    """Opens every device. `krn devices` says why a back end has none."""
    return [device(name) for name, reason in _native.list_devices() if not reason]


def synchronize() -> None:
    """Waits for krn's work on every device, and raises its failure."""
    for each in set(_opened.values()):
        each.synchronize()


def _finish() -> None:
    """A failure that nobody has heard ends the program with status 1."""
    failed = False
    for each in set(_opened.values()):
        try:
            each.synchronize()
        except Error as error:
            print(error, file=sys.stderr)
            failed = True
        each._borrowed_handles.clear()
        each._borrowed.clear()
        _native.on_print(each._handle, None)
    _native.shut_down(failed)


def _after_fork() -> None:
    """A child cannot use its parent's GPUs, even to close them."""
    global _opening
    _opening = allocate_lock()
    for key, each in list(_opened.items()):
        if not each._is_cpu:
            _parents_gpus.append(_opened.pop(key))


atexit.register(_finish)
os.register_at_fork(after_in_child=_after_fork)
