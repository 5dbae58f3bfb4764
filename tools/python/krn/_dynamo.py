"""What `torch.compile` records in place of a call. It is apart because importing that compiler takes seconds."""

from typing import Any

import torch

from ._call import Call
from ._kernels import BY_KEY
from ._torch_op import call_operator
from ._types import DType


def traced_call(key: str, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """Dynamo reads this function. Its graph can hold tensors, numbers and text."""
    return call_in_graph(
        key, args, {name: each.name if isinstance(each, DType) else each for name, each in kwargs.items()}
    )


def call_in_graph(key: str, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """Dynamo puts this one in its graph unread. The next stage runs it on fake tensors, and records the operator."""
    kernel = BY_KEY[key]
    if torch._C._len_torch_dispatch_stack():
        return call_operator(Call(kernel, args, kwargs))
    return torch.compiler.disable(kernel._call_slowly)(args, kwargs)


torch.compiler.allow_in_graph(call_in_graph)
