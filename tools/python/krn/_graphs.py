"""Task graphs."""

from __future__ import annotations

from typing import Any

from . import _devices, _native
from ._call import Call
from ._devices import Stream
from ._kernels import Kernel
from ._libraries import Borrowed


class Task:
    """A call in a graph. `results` is what the call would give, and each run fills those arrays."""

    __module__ = "krn"

    def __init__(self, index: int, call: Call) -> None:
        self._index = index
        self._kernel = call.kernel
        self.results: Any = call.results()


class Graph:
    """Work that is checked and recorded once. A run gives the results of doing it in the order that it was added."""

    __module__ = "krn"

    def __init__(self, where: object = None) -> None:
        """On a stream, or on a device's default stream."""
        self.stream: Stream = where if isinstance(where, Stream) else _devices.device(where).default_stream
        self._handle = _native.graph_create(self.stream._handle)
        self._tasks: list[tuple[Borrowed, Kernel | None]] = []

    def _prepare(self, kernel: Kernel, args: tuple[object, ...], kwargs: dict[str, object]) -> Call:
        call = Call(kernel, args, kwargs)
        call.convert(self.stream.device, keep=True)
        call.make_results()
        return call

    def add(self, kernel: Kernel, /, *args: object, **kwargs: object) -> Task:
        """Takes what a call of the kernel takes."""
        call = self._prepare(kernel, args, kwargs)
        arguments = call.arguments()
        _native.graph_add_call(self._handle, call.kernel._handle(call.device), len(arguments), arguments)
        self._tasks.append((call.borrowed, call.kernel))
        return Task(len(self._tasks) - 1, call)

    def set(self, task: Task, /, *args: object, **kwargs: object) -> None:
        """Gives a call new arguments for later runs, and so new `results`."""
        call = self._prepare(task._kernel, args, kwargs)
        if call.kernel._generics != task._kernel._generics:
            call.kernel._fail("", "a task keeps the generics that it was added with")
        arguments = call.arguments()
        _native.graph_set(self._handle, task._index, len(arguments), arguments)
        self._tasks[task._index] = call.borrowed, call.kernel
        task.results = call.results()

    def add_copy(self, to: object, source: object) -> None:
        arrays = Borrowed(keep=True)
        _native.graph_add_copy(self._handle, arrays.view(to, written=True)._handle, arrays.view(source)._handle)
        self._tasks.append((arrays, None))

    def add_zero(self, array: object) -> None:
        arrays = Borrowed(keep=True)
        _native.graph_add_zero(self._handle, arrays.view(array, written=True)._handle)
        self._tasks.append((arrays, None))

    def run(self) -> None:
        """Queues it all, in order with the streams of its arrays' libraries."""
        stream, device = self.stream, self.stream.device
        arrays = Borrowed()
        for each, _ in self._tasks:
            arrays.sources |= each.sources
            arrays.written += each.written
        arrays.in_order(stream, lambda: _native.run(device._handle, stream._handle, device._is_cpu, self._handle, None))
