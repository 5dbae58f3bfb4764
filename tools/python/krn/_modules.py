"""Modules: source or a bundle, loaded on each device as its kernels are first called there."""

from __future__ import annotations

import os
from _thread import allocate_lock
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any, Callable, Literal, NamedTuple

from . import _devices, _errors, _native, _types
from ._devices import Device
from ._errors import Error
from ._kernels import Kernel
from ._types import DType

Path = str | os.PathLike[str]
FloatMode = Literal["default", "strict", "fast", "portable"]
FLOAT_MODES = "default", "strict", "fast", "portable"


class Source(NamedTuple):
    name: bytes
    text: str | None
    """None reads the file."""
    options: tuple[object, ...]
    named: tuple[tuple[str, str], ...]


class Binding(NamedTuple):
    function: Callable[..., object]
    parameters: tuple[DType, ...]
    result: DType | None


def items(get: Callable[[int], Any]) -> Iterator[str]:
    """Of a list in the C API, which ends where asking fails."""
    for index in count():
        try:
            item = get(index)
        except Error:
            return
        yield os.fsdecode(item)


class Module:
    """Kernels, as attributes and by subscript. `krn.jit`, `krn.jit_file` and `krn.load` give one.

    A kernel's name hides a method's, which `Module.bind(module, ...)` then reaches.
    """

    __module__ = "krn"

    def __init__(self, origin: Source | bytes, device: Device | None) -> None:
        self._device = device
        self._loaded: dict[Device, object] = {}
        self._bindings: dict[str, Binding] = {}
        self._callbacks: list[object] = []
        self._lock = allocate_lock()
        self._program: object = None
        if isinstance(origin, Source):
            self._program = _native.program_create_with(
                origin.name, origin.text, (origin.options,), len(origin.named), origin.named
            )
            self._origin: Source | bytes = origin._replace(text=_native.program_text(self._program))
            names = items(lambda k: _native.program_kernel_name(self._program, k))
        else:
            self._origin = origin
            handle = self._handle(device or self._first_for_bundle())
            names = items(lambda k: _native.module_kernel_name(handle, k))
        self._kernels = {name: Kernel(self, name, {}, device) for name in names}
        for name, kernel in self._kernels.items():
            if not name.startswith("_"):
                setattr(self, name, kernel)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise Error(self._no_kernel(name))
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NoKernel(self._no_kernel(name))

    def _no_kernel(self, name: str) -> str:
        return f"error: there is no kernel `{name}`: the module has {', '.join(self._kernels) or 'none'}"

    def __iter__(self) -> Iterator[str]:
        """The kernels' names."""
        return iter(self._kernels)

    def __repr__(self) -> str:
        return f"<krn.Module of {', '.join(self._kernels) or 'no kernels'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._origin, self._device, self._bindings)

    def bind(
        self, name: str, function: Callable[..., object], parameters: Iterable[object] = (), result: object = None
    ) -> None:
        """Gives `host fn name` its body, which may run on any thread. The types must be those of the declaration."""
        binding = Binding(
            function, tuple(map(_types.dtype, parameters)), None if result is None else _types.dtype(result)
        )
        with self._lock:
            self._bindings[name] = binding
            for handle in self._loaded.values():
                self._bind(handle, name, binding)

    def _bind(self, handle: object, name: str, binding: Binding) -> None:
        function, parameters, result = binding

        def serve(arguments: tuple[bytes, ...]) -> bytes | None:
            try:
                value = function(*(_types.unpack(kind, data)[0] for kind, data in zip(parameters, arguments)))
                return b"" if result is None else _types.pack(result, [value])
            except BaseException as error:
                _errors.host_exceptions[name] = error
                return None

        # A call in progress may still use an earlier binding, so none is dropped.
        callback = serve, tuple(kind.size for kind in parameters)
        self._callbacks.append(callback)
        _native.bind(handle, name, tuple(kind._c for kind in parameters), result and (result._c,), callback)

    def bundle(self, targets: Sequence[str], kernels: Iterable[Kernel] | None = None) -> bytes:
        """What `krn.load` reads, with code for each target. `with_` sets a kernel's generics. The default is all."""
        instances = tuple(kernel._instance() for kernel in (self._kernels.values() if kernels is None else kernels))
        names = (targets,) if isinstance(targets, str) else tuple(targets)
        return _native.program_bundle(self._source(), len(instances), instances, len(names), names)

    def _source(self) -> object:
        if self._program is None:
            raise Error("error: this needs source, and the module is from a bundle")
        return self._program

    def _first_for_bundle(self) -> Device:
        """The CPU if it has code for that, since opening a GPU takes long and does not survive a fork."""
        try:
            self._handle(_devices.device("cpu"))
            return _devices.device("cpu")
        except Error:
            return _devices.device()

    def _any_device(self) -> Device:
        return next(iter(self._loaded)) if self._loaded else self._device or _devices.device("cpu")

    def _handle(self, device: Device) -> object:
        if device not in self._loaded:
            if isinstance(self._origin, Source):
                handle = _native.program_load(self._program, device._handle)
            else:
                handle = _native.load_memory(device._handle, self._origin, len(self._origin))
            with self._lock:
                for name, binding in self._bindings.items():
                    self._bind(handle, name, binding)
                self._loaded.setdefault(device, handle)
        return self._loaded[device]


class NoKernel(Error, AttributeError):
    pass


def _restore(origin: Source | bytes, device: Device | None, bindings: dict[str, Binding]) -> Module:
    module = Module(origin, device)
    for name, binding in bindings.items():
        Module.bind(module, name, *binding)
    return module


def _option_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _compile(
    name: bytes,
    text: str | None,
    /,
    *,
    device: object = None,
    fp: FloatMode = "default",
    unchecked: bool = False,
    sanitize: bool = False,
    subgroup_size: int = 0,
    include_folders: Iterable[Path] = (),
    cache: bool = True,
    fuse: bool = True,
    optimise: bool = True,
    **named: object,
) -> Module:
    if fp not in FLOAT_MODES:
        raise Error(f"error: `fp` is one of {', '.join(FLOAT_MODES)}, not {fp!r}")
    if not 0 <= subgroup_size < 1 << 32:
        raise Error(f"error: there are no sub-groups of {subgroup_size} threads")
    if text is not None and "\0" in text:
        raise Error("error: the source holds a zero byte")
    pairs = tuple((option, _option_text(value)) for option, value in sorted(named.items()) if value is not None)
    if any("\0" in option + value for option, value in pairs):
        raise Error("error: an option holds a zero byte")
    listed = [include_folders] if isinstance(include_folders, (str, os.PathLike)) else include_folders
    folders = tuple(map(os.fsencode, listed))
    options = (
        FLOAT_MODES.index(fp),
        unchecked,
        sanitize,
        subgroup_size,
        not cache,
        len(folders),
        folders,
        not fuse,
        not optimise,
    )
    home = _devices.device("cpu") if sanitize else None if device is None else _devices.device(device)
    return Module(Source(name, text, options, pairs), home)


def jit(source: str, **options: Any) -> Module:
    """Parses the source. Each kernel is compiled when it is first called with new types, ranks or layouts.

    device           the one device to run on; by default the arguments decide
    fp               "default", "strict", "fast" or "portable"
    unchecked        removes bounds and division checks
    sanitize         looks for races, on the CPU
    subgroup_size    0 for the device's own
    include_folders  where imports are looked for
    cache            whether compiled code is kept on disk
    fuse, optimise   debugging aids

    Any other keyword is one of the compiler's named options, such as `tune=True`, `tuning` or `schedule`.
    """
    return _compile(b"<source>", source, **options)


def jit_file(path: Path, **options: Any) -> Module:
    """As `jit`, for a file. Its imports are looked for beside it."""
    return _compile(os.fsencode(path), None, **options)


def load(bundle: Path | bytes, *, device: object = None) -> Module:
    """From a `.krnb` file or its bytes. Nothing is compiled."""
    if isinstance(bundle, (str, os.PathLike)):
        try:
            with open(bundle, "rb") as file:
                bundle = file.read(os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise Error(f"error: cannot read `{error.filename}`: {error.strerror}") from None
    return Module(bytes(memoryview(bundle)), None if device is None else _devices.device(device))
