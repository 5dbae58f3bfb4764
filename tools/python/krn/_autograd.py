"""Calls as steps of PyTorch's autograd. The forward pass saves its inputs, and what the compiler chooses to keep."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch._C import DisableTorchFunction

from . import _arrays
from ._call import Call, one_or_all
from ._errors import Error, Unusable
from ._gradients import pull_back, require_filled, written_by
from ._halves import Halves, halves_for
from ._kernels import Kernel
from ._libraries import asarray, library_of

PLAIN = torch.Tensor, torch.nn.Parameter


def are_plain(tensors: Any) -> bool:
    """Whether nothing traces or wraps these, so that a kernel will be given their own memory."""
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    with DisableTorchFunction():
        return all(type(each) in PLAIN and not each.is_meta for each in tensors)


class Step:
    """A call but for its tensors, which autograd must see."""

    def __init__(self, kernel: Kernel, values: list[Any], keywords: dict[str, Any]) -> None:
        self.kernel, self.keywords = kernel, keywords
        self.tensors = [k for k, value in enumerate(values) if isinstance(value, torch.Tensor)]
        self.others = [None if isinstance(value, torch.Tensor) else value for value in values]
        self.written = written_by(kernel)
        self.halves: Halves | None = None

    def values(self, tensors: Any) -> list[Any]:
        values = list(self.others)
        for k, tensor in zip(self.tensors, tensors):
            values[k] = tensor
        return values

    def run(self, tensors: tuple[Any, ...], kept: Any = None) -> tuple[Any, ...]:
        """Writes copies, and gives them."""
        values, parameters = self.values(tensors), self.kernel.parameters
        for k in self.written:
            values[k] = None if values[k] is None else values[k].clone()
        outs = [k for k in self.written if parameters[k].access == "out"]
        if self.halves:
            results = self.halves.forward(*values, kept, **self.keywords)
        else:
            results = self.kernel(*values, **self.keywords)
        for k, result in zip(outs, results if isinstance(results, tuple) else [results]):
            if not isinstance(result, torch.Tensor):
                self.kernel._fail(parameters[k].name, "PyTorch has no structs, so no gradient can come from this result")
            values[k] = result
        return tuple(values[k] for k in self.written)

    def save(self, context: Any, tensors: Any, results: tuple[Any, ...], kept: Any = None) -> None:
        parameters = self.kernel.parameters
        context.step = self
        context.forms = {k: (each.shape, each.dtype, each.device) for k, each in zip(self.written, results)}
        read = (None if parameters[k].access == "out" else x for k, x in zip(self.tensors, tensors))
        context.save_for_backward(kept, *read)
        context.set_materialize_grads(False)

    def recall(self, halves: Halves, values: list[Any], seed: Callable[[int], Any], kept: Any) -> dict[int, Any] | None:
        """The gradients by the backward half. Each half is specialised by itself, and refuses what it did not choose."""
        parameters = self.kernel.parameters
        updated = [k for k in halves.results if parameters[k].access == "mut"]
        read = [k for k in halves.inputs if parameters[k].access == "read"]
        given = [seed(k) if each.access == "out" else values[k] for k, each in enumerate(parameters)]
        changed = [seed(k).clone() for k in updated]
        try:
            made = halves.backward(*given, *changed, *[None] * len(read), kept, like=kept)
        except Error as error:
            if "(kept)" not in str(error):
                raise
            return None
        found = dict(zip(updated + read, [*changed, *([made] if len(read) == 1 else made or ())]))
        return {k: found[k] for k in halves.inputs}


def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
    def zeros(k: int) -> Any:
        shape, dtype, device = context.forms[k]
        return torch.zeros((), dtype=dtype, device=device).expand(shape)

    step = context.step
    kept, *saved = context.saved_tensors
    values, found = step.values(saved), None
    seeds = {k: gradient for k, gradient in zip(step.written, gradients) if gradient is not None}
    # What was kept has no gradient of its own, so a second derivative computes it again.
    if step.halves and list(seeds) == step.halves.results and not torch.is_grad_enabled() and are_plain(seeds.values()):
        with DisableTorchFunction():
            found = step.recall(step.halves, values, lambda k: seeds[k] if k in seeds else zeros(k), kept)
    if found is None:
        wanted = [k for k, needed in zip(step.tensors, context.needs_input_grad[1:]) if needed]
        found = pull_back(step.kernel, values, wanted, seeds, zeros, apply)
    return None, *(found.get(k) for k in step.tensors)


class Traced(torch.autograd.Function):  # type: ignore[misc]
    """In the form that PyTorch's transforms take."""

    generate_vmap_rule = True
    backward = staticmethod(backward)

    @staticmethod
    def forward(step: Step, *tensors: Any) -> tuple[Any, ...]:
        return step.run(tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        inputs[0].save(context, inputs[1:], results)


class Eager(torch.autograd.Function):  # type: ignore[misc]
    backward = staticmethod(backward)

    @staticmethod
    def forward(context: Any, step: Step, *tensors: Any) -> tuple[Any, ...]:
        needs = zip(step.tensors, context.needs_input_grad[1:])
        inputs = [k for k, needed in needs if needed and step.kernel.parameters[k].access != "out"]
        step.halves = halves = halves_for(step.kernel, step.values(tensors), step.keywords, inputs)
        kept = halves and torch.empty(halves.size, dtype=torch.uint8, device=halves.device)
        results = step.run(tensors, kept)
        step.save(context, tensors, results, kept)
        return results


def apply(kernel: Kernel, values: list[Any], keywords: dict[str, Any] | None = None) -> tuple[Any, ...]:
    keywords = dict(keywords or {})
    arrays = [value for value, each in zip(values, kernel.parameters) if each.is_array and value is not None]
    tensors = tuple(value for value in values if isinstance(value, torch.Tensor))
    if "like" not in keywords and not (arrays and isinstance(arrays[0], torch.Tensor)):
        keywords["like"] = next(each for each in (*arrays, *tensors) if isinstance(each, torch.Tensor)).detach()
    step, is_plain = Step(kernel, values, keywords), are_plain(tensors)
    with DisableTorchFunction() if is_plain else nullcontext():
        if not needs_gradients(tensors):
            return step.run(tensors)
        function: Any = Eager if is_plain else Traced
        results: tuple[Any, ...] = function.apply(step, *tensors)
        return results


def needs_gradients(values: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(each, torch.Tensor) and each.requires_grad for each in values)


def frozen(value: Any) -> Any:
    """Autograd notices when a tensor changes before the backward pass. Anything else is copied."""
    if isinstance(value, (Mapping, list)):
        return copy.deepcopy(value)
    return value if library_of(value) is None else _arrays.array(value, device=asarray(value).device)


def differentiable_call(call: Call) -> Any:
    written = written_by(call.kernel)
    if not written:
        with torch.no_grad():
            return call.kernel(*call.values, **call.size_keywords())
    values = list(call.values)
    for k, (parameter, value) in enumerate(zip(call.parameters, call.values)):
        if value is None or (parameter.access == "read" and isinstance(value, torch.Tensor)):
            continue
        with call.blaming(parameter.name):
            if not isinstance(value, torch.Tensor):
                if parameter.access != "read":
                    raise Unusable("is written from tensors that require gradients, so it must be a tensor too")
                values[k] = frozen(value)
            elif parameter.access == "mut":
                values[k] = value.clone()
            elif value.requires_grad:
                from ._torch_op import abstracted

                require_filled(abstracted(Call(call.kernel, call.values, {})), k)
    if call.like is not None and not isinstance(call.like, torch.Tensor):
        call.kernel._fail("", "`like` must be a tensor, since the results require gradients")
    keywords = call.size_keywords() | ({} if call.like is None else {"like": call.like.detach()})
    results = dict(zip(written, apply(call.kernel, values, keywords)))
    for k, result in results.items():
        if call.values[k] is not None:
            results[k] = call.values[k].copy_(result)
    return one_or_all([result for k, result in results.items() if call.parameters[k].access == "out"])
