"""A gradient in two halves, of which the first is the call itself, and keeps what is dear to compute again."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ._call import Call
from ._errors import Error
from ._kernels import Kernel

# What is kept may be this many times as large as all of the call's arrays.
MOST_KEPT = 12
MOST_REMEMBERED = 256


class Halves(NamedTuple):
    """Each takes `size` bytes as its last argument. They are for the gradients of `inputs` from all of `results`."""

    forward: Kernel
    backward: Kernel
    inputs: list[int]
    results: list[int]
    size: int
    device: Any


def measure(kernel: Kernel, values: list[Any], keywords: dict[str, Any], wanted: list[int]) -> Halves | None:
    parameters = kernel.parameters
    results = [k for k, each in enumerate(parameters) if each.access != "read" and each.may_hold_floats]
    lists = ";".join(",".join(parameters[k].name for k in each) for each in (wanted, results))
    try:
        forward, backward = (kernel._derived(f"{lists};{half}") for half in ("forward", "backward"))
        call = Call(forward, values, keywords)
        call.convert()
        *arrays, (_, (size,)) = call.resolve()
    except Error:  # The plain call reports what is wrong with it, and the backward pass what has no gradient.
        return None
    is_worth_it = 0 < size <= MOST_KEPT * sum(dtype.size * torch.Size(shape).numel() for dtype, shape in arrays)
    return Halves(forward, backward, wanted, results, size, call.like.device) if is_worth_it else None


def halves_for(kernel: Kernel, values: list[Any], keywords: dict[str, Any], wanted: list[int]) -> Halves | None:
    """None if the backward pass is to compute everything again."""
    if kernel.module._program is None or not wanted:
        return None
    key: list[object] = [tuple(keywords), *wanted]
    for value in (*values, *keywords.values()):
        if isinstance(value, torch.Tensor):
            key.append((value.dtype, value.shape, value.stride(), value.device))
        elif value is None or isinstance(value, (int, float, complex)):
            key.append((type(value), value))
        else:
            return measure(kernel, values, keywords, wanted)
    known = kernel._halves
    try:
        return known[tuple(key)]
    except KeyError:
        if len(known) >= MOST_REMEMBERED:
            known.clear()
        return known.setdefault(tuple(key), measure(kernel, values, keywords, wanted))
