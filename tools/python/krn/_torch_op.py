"""Kernels as PyTorch operators, which is the form that its compiler and its other tracers can record."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from . import _devices, _native, _types
from ._autograd import differentiable_call, needs_gradients
from ._call import Abstract, Call, joined_sizes, one_or_all
from ._errors import Unusable
from ._kernels import Kernel
from ._modules import items
from ._shapes import results_of
from ._torch import device_of, dtype_of, refuse_tangent, to_torch

# An operator's parameters: each is a keyword of the kernel's, and a type in PyTorch's schema.
Form = tuple[tuple[str, str], ...]
NUMBERS = bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool

_library = torch.library.Library("krn", "FRAGMENT")
_operators: dict[tuple[Kernel, Form], Any] = {}
_defining = threading.Lock()


def digest_of(kernel: Kernel, form: Form) -> str:
    """PyTorch's caches know an operator by its name alone, so that must change with all that decides its shapes."""
    module = kernel.module
    imports = [] if module._program is None else list(items(lambda k: _native.program_file(module._program, k)))[1:]
    parts = module._origin, [Path(name).read_bytes() for name in imports], kernel.name, kernel._generics, form
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def keywords_of(form: Form, values: Sequence[object]) -> dict[str, Any]:
    return joined_sizes((name, value) for (name, _), value in zip(form, values))


def abstracted(call: Call) -> Call:
    """Leaves only the types and shapes of its tensors and symbols, and converts it."""
    like = next(value for value in (call.like, *tensors_of(call)) if value is not None)
    for k, (parameter, value) in enumerate(zip(call.parameters, call.values)):
        with call.blaming(parameter.name):
            if isinstance(value, torch.Tensor):
                call.values[k] = Abstract(dtype_of(value.dtype), tuple(value.shape))
            elif isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
                kinds = {torch.SymInt: _types.i64, torch.SymFloat: _types.f64, torch.SymBool: _types.BOOL}
                call.values[k] = Abstract(kinds[type(value)], ())
    call.like = None
    call.convert(_devices.device("cpu") if like.is_meta else device_of(like))
    return call


def fake_results(call: Call) -> list[Any]:
    like = next(value for value in (call.like, *tensors_of(call)) if value is not None)
    symbols = {each.name: value for each, value in zip(call.parameters, call.values) if isinstance(value, torch.SymInt)}
    abstracted(call)
    with call.blaming(next((each.name for each in call.parameters if each.access == "out"), "")):
        return [like.new_empty(shape, dtype=to_torch(dtype)) for dtype, shape in results_of(call, symbols)]


def tensors_of(call: Call) -> list[Any]:
    pairs = zip(call.values, call.parameters)
    return [value for value, parameter in pairs if parameter.is_array and isinstance(value, torch.Tensor)]


def define(kernel: Kernel, form: Form) -> Any:
    given = dict(form)
    outs = [each.name for each in kernel.parameters if each.access == "out"]
    made = [k for k, name in enumerate(outs) if name not in given]

    def new_among(results: Any) -> Any:
        return one_or_all([results if len(outs) == 1 else results[k] for k in made])

    def real(*values: object) -> Any:
        return new_among(kernel(**keywords_of(form, values)))

    def differentiated(*values: object) -> Any:
        if needs_gradients(values):
            return new_among(differentiable_call(Call(kernel, (), keywords_of(form, values))))
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*values)

    def fake(*values: object) -> Any:
        return one_or_all(fake_results(Call(kernel, (), keywords_of(form, values))))

    # krn's names may be Python's reserved words, or not ASCII.
    name = f"{re.sub('[^A-Za-z0-9]+', '_', kernel.name).strip('_') or 'kernel'}_{digest_of(kernel, form)}_{len(_operators)}"
    parameters = ", ".join(f"{kind.replace('!', f'(w{k}!)')} a{k}" for k, (_, kind) in enumerate(form))
    _library.define(f"{name}({parameters}) -> ({', '.join(['Tensor'] * len(made))})")
    _library.impl(name, real, "CompositeExplicitAutograd")
    _library.impl(name, differentiated, "Autograd")
    torch.library.register_fake(f"krn::{name}", fake, lib=_library)
    operator = getattr(torch.ops.krn, name).default
    if not made and "Tensor!" not in given.values():
        torch.fx.node.has_side_effect(operator)  # It can only print or fail, and must not be dropped as unused.
    return operator


def operator_for(kernel: Kernel, form: Form) -> Any:
    with _defining:
        if (kernel, form) not in _operators:
            _operators[kernel, form] = define(kernel, form)
    return _operators[kernel, form]


def declared_operator(kernel: Kernel, more: Sequence[str]) -> Any:
    kinds = {
        each.name: "Scalar" if not each.is_array else "Tensor" if each.access == "read" else "Tensor!"
        for each in kernel.parameters
    }
    kinds = dict.fromkeys(kernel._signature.sizes, "SymInt") | {"like": "Tensor"} | kinds
    names = [each.name for each in kernel.parameters if each.access != "out"]
    for name in more:
        if name not in kinds or name in names:
            kernel._fail(name, f"`{kernel.name}` has no further `out` array or size named `{name}`")
        names.append(name)
    return operator_for(kernel, tuple((name, kinds[name]) for name in names))


def call_operator(call: Call) -> Any:
    for parameter, value in zip(call.parameters, call.values) if forward_ad._current_level >= 0 else ():
        if isinstance(value, torch.Tensor):
            with call.blaming(parameter.name):
                refuse_tangent(value)
    if needs_gradients(call.values):
        return differentiable_call(call)
    if call.like is None and not tensors_of(call):
        call.kernel._fail("", f"`{call.kernel.name}` is traced with no tensor, so it needs one as `like`")
    entries: list[tuple[str, str, object]] = []
    for parameter, value in zip(call.parameters, call.values):
        with call.blaming(parameter.name):
            if isinstance(value, torch.Tensor):
                entries.append((parameter.name, "Tensor" if parameter.access == "read" else "Tensor!", value))
            elif isinstance(value, NUMBERS):
                entries.append((parameter.name, "Scalar", value))
            elif isinstance(value, (tuple, list)) and all(isinstance(each, NUMBERS) for each in value):
                entries.append((parameter.name, "Scalar[]", list(value)))
            elif value is not None:
                raise Unusable("must be a tensor, a number or a tuple of numbers while PyTorch traces")
    entries += [(name, "SymInt", size) for name, size in call.sizes.items()]
    if call.like is not None:
        entries.append(("like", "Tensor", call.like.detach()))
    results = operator_for(call.kernel, tuple(entry[:2] for entry in entries))(*(entry[2] for entry in entries))
    made = iter(results if isinstance(results, tuple) else [results])
    outs = [value for value, parameter in zip(call.values, call.parameters) if parameter.access == "out"]
    return one_or_all([next(made) if value is None else value for value in outs])
