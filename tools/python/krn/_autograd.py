"""Calls as steps of PyTorch's autograd. The forward pass saves its inputs, and what the compiler chooses to keep."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch

from . import _arrays
from ._call import Call, one_or_all
from ._errors import Error, Unusable
from ._gradients import pull_back, require_filled, written_by
from ._halves import Halves, halves_for
from ._kernels import Kernel
from ._libraries import library_of


def is_traced(tensor: Any) -> bool:
    library = library_of(tensor)
    return library is not None and library.is_traced(tensor)


class Step:
    """A call but for its tensors, which autograd must see."""

    def __init__(self, kernel: Kernel, values: list[Any], keywords: dict[str, Any]) -> None:
        self.kernel, self.keywords = kernel, keywords
        self.tensors = [k for k, value in enumerate(values) if isinstance(value, torch.Tensor)]
        self.others = [None if isinstance(value, torch.Tensor) else value for value in values]
        self.written = written_by(kernel)
        self.wanted: list[int] = []  # The inputs for whose gradients the call may keep something.
        self.halves: Halves | None = None
        self.kept: Any = None  # Until autograd has saved it.

    def values(self, tensors: tuple[Any, ...]) -> list[Any]:
        values = list(self.others)
        for k, tensor in zip(self.tensors, tensors):
            values[k] = tensor
        return values

    def run(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        """Writes copies, and gives them."""
        values, parameters = self.values(tensors), self.kernel.parameters
        for k in self.written:
            values[k] = None if values[k] is None else values[k].clone()
        kernel, more = self.kernel, []
        if self.wanted and not any(map(is_traced, tensors)):
            self.halves = halves_for(kernel, values, self.keywords, self.wanted)
        if self.halves:
            arrays = (values[k] for k in self.tensors if parameters[k].is_array)
            like = self.keywords["like"] if "like" in self.keywords else next(arrays)
            kernel, self.kept = self.halves.forward, like.new_empty(self.halves.size, dtype=torch.uint8)
            more.append(self.kept)
        results = kernel(*values, *more, **self.keywords)
        outs = [k for k in self.written if parameters[k].access == "out"]
        for k, result in zip(outs, [results] if len(outs) + len(more) == 1 else results or ()):
            if not isinstance(result, torch.Tensor):
                self.kernel._fail(parameters[k].name, "PyTorch has no structs, so no gradient can come from this result")
            values[k] = result
        return tuple(values[k] for k in self.written)


class Function(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(step: Step, *tensors: Any) -> tuple[Any, ...]:
        return step.run(tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        step, *tensors = inputs
        parameters = step.kernel.parameters
        context.step = step
        context.forms = {k: (each.shape, each.dtype, each.device) for k, each in zip(step.written, results)}
        read = (None if parameters[k].access == "out" else x for k, x in zip(step.tensors, tensors))
        context.save_for_backward(step.kept, *read)
        step.kept = None
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        def zeros(k: int) -> Any:
            shape, dtype, device = context.forms[k]
            return torch.zeros((), dtype=dtype, device=device).expand(shape)

        def from_kept(whole: Kernel, values: list[Any]) -> tuple[Any, ...]:
            try:
                return apply(step.halves.backward, [*values, kept])
            except Error as error:  # Each half is specialised by itself, and refuses a choice that is not its own.
                if "(kept)" not in str(error):
                    raise
            return apply(whole, values)

        step = context.step
        kept, *saved = context.saved_tensors
        wanted = [k for k, needed in zip(step.tensors, context.needs_input_grad[1:]) if needed]
        seeds = {k: gradient for k, gradient in zip(step.written, gradients) if gradient is not None}
        # What was kept has no gradient of its own, and only a plain call can take it.
        recalls = kept is not None and list(seeds) == step.halves.results and not torch.is_grad_enabled()
        recalls = recalls and not any(map(is_traced, seeds.values()))
        found = pull_back(step.kernel, step.values(tuple(saved)), wanted, seeds, zeros, from_kept if recalls else apply)
        return None, *(found.get(k) for k in step.tensors)


def apply(kernel: Kernel, values: list[Any], keywords: dict[str, Any] | None = None) -> tuple[Any, ...]:
    keywords = dict(keywords or {})
    arrays = [value for value, each in zip(values, kernel.parameters) if each.is_array and value is not None]
    tensors = tuple(value for value in values if isinstance(value, torch.Tensor))
    if "like" not in keywords and not (arrays and isinstance(arrays[0], torch.Tensor)):
        keywords["like"] = next(each for each in (*arrays, *tensors) if isinstance(each, torch.Tensor)).detach()
    step = Step(kernel, values, keywords)
    if not needs_gradients(tensors):
        return step.run(tensors)
    if not torch._C._are_functorch_transforms_active():
        step.wanted = [k for k in step.tensors if values[k].requires_grad and kernel.parameters[k].access != "out"]
    results: tuple[Any, ...] = Function.apply(step, *tensors)
    return results


def needs_gradients(values: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(each, torch.Tensor) and each.requires_grad for each in values)


def frozen(value: Any) -> Any:
    """Autograd notices when a tensor changes before the backward pass. Anything else is copied."""
    if isinstance(value, (Mapping, list)):
        return copy.deepcopy(value)
    return value if isinstance(value, torch.Tensor) or library_of(value) is None else _arrays.array(value)


def differentiable_call(call: Call) -> Any:
    from ._torch_op import abstracted

    if not written_by(call.kernel):
        with torch.no_grad():
            return call.kernel(*call.values, **call.size_keywords())
    values = []
    for k, (parameter, value) in enumerate(zip(call.parameters, call.values)):
        with call.blaming(parameter.name):
            if parameter.access != "read" and value is not None and not isinstance(value, torch.Tensor):
                raise Unusable("is written from tensors that require gradients, so it must be a tensor too")
            if parameter.access == "out" and value is not None and value.requires_grad:
                require_filled(abstracted(Call(call.kernel, call.values, {})), k)
            values.append(value.clone() if parameter.access == "mut" and value is not None else frozen(value))
    if call.like is not None and not isinstance(call.like, torch.Tensor):
        call.kernel._fail("", "`like` must be a tensor, since the results require gradients")
    keywords = call.size_keywords() | ({} if call.like is None else {"like": call.like.detach()})
    results = dict(zip(written_by(call.kernel), apply(call.kernel, values, keywords)))
    for k, result in results.items():
        if call.values[k] is not None:
            results[k] = call.values[k].copy_(result)
    return one_or_all([result for k, result in results.items() if call.parameters[k].access == "out"])
