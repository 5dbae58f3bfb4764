"""Kernels as PyTorch operators, which is the form that its compiler and its other tracers can record."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from . import _devices, _native, _types
from ._call import Abstract, Call, one_or_all
from ._errors import Unusable
from ._kernels import Kernel
from ._modules import items
from ._shapes import results_of
from ._torch import device_of, dtype_of, refuse_gradients, to_torch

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
    """The sizes `s[0]`, `s[1]` and so on become one again."""
    keywords: dict[str, Any] = {}
    for (name, _), value in zip(form, values):
        if name.endswith("]"):
            keywords.setdefault(name.partition("[")[0], []).append(value)
        else:
            keywords[name] = value
    return keywords


def fake_results(call: Call) -> list[Any]:
    like = next(value for value in (call.like, *tensors_of(call)) if value is not None)
    symbols = {}
    for k, (parameter, value) in enumerate(zip(call.parameters, call.values)):
        with call.blaming(parameter.name):
            if isinstance(value, torch.Tensor):
                refuse_gradients(value)
                call.values[k] = Abstract(dtype_of(value.dtype), tuple(value.shape))
            elif isinstance(value, torch.SymInt):
                call.values[k], symbols[parameter.name] = Abstract(_types.i64, ()), value
            elif isinstance(value, (torch.SymFloat, torch.SymBool)):
                call.values[k] = Abstract(_types.f64 if isinstance(value, torch.SymFloat) else _types.BOOL, ())
    call.like = None
    call.convert(_devices.device("cpu") if like.is_meta else device_of(like))
    with call.blaming(next((each.name for each in call.parameters if each.access == "out"), "")):
        return [like.new_empty(shape, dtype=to_torch(dtype)) for dtype, shape in results_of(call, symbols)]


def tensors_of(call: Call) -> list[Any]:
    pairs = zip(call.values, call.parameters)
    return [value for value, parameter in pairs if parameter.is_array and isinstance(value, torch.Tensor)]


def define(kernel: Kernel, form: Form) -> Any:
    given = dict(form)
    outs = [each.name for each in kernel.parameters if each.access == "out"]
    made = [k for k, name in enumerate(outs) if name not in given]

    def real(*values: object) -> Any:
        results = kernel(**keywords_of(form, values))
        return one_or_all([results if len(outs) == 1 else results[k] for k in made])

    def fake(*values: object) -> Any:
        return one_or_all(fake_results(Call(kernel, (), keywords_of(form, values))))

    # krn's names may be Python's reserved words, or not ASCII.
    name = f"{kernel.name if kernel.name.isascii() else 'kernel'}_{digest_of(kernel, form)}_{len(_operators)}"
    parameters = ", ".join(f"{kind.replace('!', f'(w{k}!)')} a{k}" for k, (_, kind) in enumerate(form))
    _library.define(f"{name}({parameters}) -> ({', '.join(['Tensor'] * len(made))})")
    _library.impl(name, real, "CompositeExplicitAutograd")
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
    if call.like is None and not tensors_of(call):
        call.kernel._fail("", f"`{call.kernel.name}` is traced with no tensor, so it needs one as `like`")
    entries: list[tuple[str, str, object]] = []
    for parameter, value in zip(call.parameters, call.values):
        with call.blaming(parameter.name):
            if isinstance(value, torch.Tensor):
                refuse_gradients(value)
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
