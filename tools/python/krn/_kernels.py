"""Kernels."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn
from weakref import WeakValueDictionary

from . import _devices, _native, _types, _views
from ._call import Call
from ._devices import Device, Stream
from ._errors import Error, Unusable
from ._types import DType

if TYPE_CHECKING:
    from ._halves import Halves
    from ._listings import Page
    from ._modules import Module
    from ._native import Launcher
else:
    Launcher = _native.launcher_class()

Access = Literal["read", "mut", "out"]
ACCESSES: tuple[Access, ...] = "read", "mut", "out"
Stage = Literal["ast", "ir", "plan", "llvm", "llvm-opt", "asm", "stats", "arrays", "schedules"]


class Parameter(NamedTuple):
    """`dtype` and `rank` are None where they depend on a generic that is not set.

    Each field of a struct of views is a parameter, with a name such as `a.start`.
    """

    name: str
    declaration: str
    access: Access
    is_array: bool
    dtype: DType | None
    rank: int | None
    has_default: bool = False

    @property
    def may_hold_floats(self) -> bool:
        return self.dtype is None or bool(self.dtype.fields) or self.dtype.name[0] in "fc" or self.dtype.name == "bf16"


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    positions: dict[str, int]
    generics: tuple[str, ...]
    sizes: tuple[str, ...]
    has_views: bool


def parameters_in(rows: tuple[Any, ...]) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(
            name,
            text,
            ACCESSES[access],
            bool(is_array),
            element and _types.of_description(element),
            None if shape is None else len(shape),
            bool(has_default),
        )
        for name, text, access, is_array, has_default, element, shape in rows
    )


def generic_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return repr(float(value))
    return str(operator.index(value)) if hasattr(type(value), "__index__") else _types.dtype(value).name


# A traced program names its kernels by these keys.
BY_KEY: WeakValueDictionary[str, Kernel] = WeakValueDictionary()
_serials = count()


class Kernel(Launcher):
    """Call it with its parameters, by position or by name, and with its sizes and generics by name.

    The arrays decide the device and the stream. An `out` array that is not given is made, of the same kind as the first
    array, or as the keyword `like`. The result is the `out` array, a tuple of several, or None.
    """

    __module__ = "krn"

    def __init__(self, module: Module, name: str, generics: dict[str, str], where: Device | Stream | None) -> None:
        self.module = module
        self.name = name
        self._generics = generics
        self._stream = where if isinstance(where, Stream) else None
        self._device = where.device if isinstance(where, Stream) else where
        self._variants: dict[tuple[tuple[str, str], ...], Kernel] = {}
        self._gradients: dict[str, Kernel] = {}
        self._halves: dict[tuple[object, ...], Halves | None] = {}
        self._handles: dict[Device, object] = {}
        self._routed: set[Device] = set()
        self._last_seen: tuple[tuple[object, ...], str] = (), "cpu"
        self._key = f"k{next(_serials)}"
        BY_KEY[self._key] = self

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        # Ordinary calls never come here: see `bypass_call` in native/launch.cpp.
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from krn._dynamo import traced_call

            return traced_call(self._key, args, kwargs)
        return Launcher.__call__(self, *args, **kwargs)

    def _call_slowly(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        signature = self._signature
        if generics := {name: kwargs[name] for name in signature.generics if name in kwargs}:
            return self.with_(**generics)(*args, **{name: kwargs[name] for name in kwargs if name not in generics})
        if signature.has_views and ((flat := _views.flatten(self, args, kwargs)).keys() != kwargs.keys() or args):
            return Launcher.__call__(self, **flat)
        call = Call(self, args, kwargs)
        tracer = call.tracer()
        return call.run() if tracer is None else tracer.trace(call)

    def with_(self, /, **generics: object) -> Kernel:
        """The kernel with these generics set: `with_(T=krn.f32, TILE=16)`."""
        texts = {}
        for name, value in generics.items():
            if name not in self._signature.generics and name not in self._generics:
                self._fail("", f"`{self.name}` has no generic named `{name}`")
            try:
                texts[name] = generic_text(value)
            except Unusable as error:
                self._fail("", f"the generic `{name}` {error.problem}")
        key = tuple(texts.items())
        if key not in self._variants:
            self._variants[key] = Kernel(self.module, self.name, self._generics | texts, self._stream or self._device)
        return self._variants[key]

    def gradient(self, /, *inputs: str, results: Sequence[str] = ()) -> Kernel:
        """The kernel that gives the gradients of `inputs` from those of `results`, or by default of all results.

        It takes this kernel's arguments, with each `out` array's gradient in its place, and writes none of them.
        """
        named = [results] if isinstance(results, str) else results
        return self._derived(f"{','.join(inputs)}{';' * bool(named)}{','.join(named)}")

    def _derived(self, lists: str) -> Kernel:
        name = f"{self.name}.gradient({lists})"
        if name not in self._gradients:
            gradient = Kernel(self.module, name, self._generics, self._stream or self._device)
            gradient._any_handle()
            self._gradients[name] = gradient
        return self._gradients[name]

    def on(self, where: object) -> Kernel:
        """The kernel on this device or stream. Its calls still keep order with its arguments' streams."""
        return Kernel(
            self.module, self.name, self._generics, where if isinstance(where, Stream) else _devices.device(where)
        )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._signature.parameters

    def inspect(self, /, *args: object, emit: Stage = "asm", target: str | None = None, **kwargs: object) -> str:
        """A stage of compilation, for just what these arguments and sizes would run. The default target is their device's."""
        from ._listings import listing

        return listing(Call(self, args, kwargs), emit, target)

    def page(self, /, *args: object, target: str | None = None, **kwargs: object) -> Page:
        """The web page of `krn inspect --html` for these arguments. It is text, which a notebook shows as a page."""
        from ._listings import page

        return page(Call(self, args, kwargs), target)

    def _repr_html_(self) -> str | None:
        from ._listings import notebook_view

        return notebook_view(self)

    def __repr__(self) -> str:
        generics = ", ".join(f"{name}={value}" for name, value in self._generics.items())
        parameters = ", ".join(each.declaration for each in self.parameters)
        return f"<krn.Kernel {self.name}{f'[{generics}]' * bool(generics)}({parameters})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.module, self.name, self._generics, self._device)

    @cached_property
    def _signature(self) -> Signature:
        rows, generics, sizes = _native.kernel_outline(self._any_handle(), 0, ())
        parameters = parameters_in(rows)
        positions = {each.name: k for k, each in enumerate(parameters)}
        return Signature(parameters, positions, generics, sizes, any("." in name for name in positions))

    def _outline(self, hints: tuple[object, ...]) -> tuple[Parameter, ...]:
        return parameters_in(_native.kernel_outline(self._any_handle(), len(hints), hints)[0])

    def _instance(self, hints: tuple[object, ...] = ()) -> tuple[object, ...]:
        return self.name, len(self._generics), tuple(self._generics.items()), len(hints), hints

    def _load(self, device: Device) -> object:
        if device not in self._handles:
            handle = _native.module_kernel(self.module._handle(device), self.name)
            for generic in self._generics.items():
                handle = _native.kernel_with(handle, *generic)
            self._handles[device] = handle
        return self._handles[device]

    def _any_handle(self) -> object:
        """For questions whose answers are the same on every device."""
        return self._load(self.module._any_device())

    def _handle(self, device: Device) -> object:
        """Also opens the short cut in native/launch.cpp to this device."""
        handle = self._load(device)
        if device not in self._routed and self._device in (None, device):
            signature, stream = self._signature, self._stream
            own = stream._handle if stream else None if device._is_cpu else device.default_stream._handle
            handles = handle, device._handle, own, {} if stream else device._borrowed_handles
            roles = bytes(
                ACCESSES.index(each.access) | 4 * each.is_array | 8 * each.has_default | 16 * signature.has_views
                for each in signature.parameters
            )
            keywords = {"like": len(roles)} | dict.fromkeys(signature.sizes, -1) | signature.positions
            self._open_route(keywords, roles, device._place, handles)
            self._routed.add(device)
        return handle

    def _fail(self, parameter: str, message: str, cause: BaseException | None = None) -> NoReturn:
        """With the parameter's line, or the kernel's if it has none of that name."""
        if "_signature" in vars(self):
            parameter = next((name for name in self._signature.positions if name.startswith(f"{parameter}.")), parameter)
        try:
            _native.kernel_error_at(self._any_handle(), parameter, message)
        except Error as error:
            raise error.with_traceback(None) from cause


_native.bypass_call(Kernel)
