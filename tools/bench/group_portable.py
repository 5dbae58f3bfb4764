"""What `--fp portable` costs. The peer is the same kernel with default options."""
from functools import partial
from typing import Any, Iterator

import krn
import torch

from gpu import HERE, Gpu
from results import Result, benchmark

TARGET = 0.8
SHAPES = [(2**19, 128), (65536, 1000), (16384, 4096), (4096, 16384), (1024, 50257)]
LIMITS = {torch.float32: 1e-5, torch.bfloat16: 1e-2}


def beside_default(gpu: Gpu, name: str, arguments: list[Any], wanted: Any, target: float | None = TARGET) -> Result:
    x, y = arguments[0], torch.empty_like(wanted, dtype=arguments[0].dtype)
    ours, default = (partial(krn.jit_file(HERE / "kernels/portable.krn", fp=mode)[name], *arguments, y)
                     for mode in ("portable", "default"))
    title = f"portable {name} {'x'.join(map(str, x.shape))} {'f32' if x.dtype == torch.float32 else 'bf16'}"
    return gpu.race(title, ours, {"default": default}, target, gpu.check(ours, y, wanted, LIMITS[x.dtype]))


def matrices() -> Iterator[Any]:
    yield from (torch.randn(shape) for shape in SHAPES)
    yield torch.randn(16384, 4096, dtype=torch.bfloat16)


@benchmark
def portable_sums(gpu: Gpu) -> Iterator[Result]:
    for x in torch.rand(2**28), torch.rand(10**7 + 1):
        yield beside_default(gpu, "total", [x], x.double().sum())
    x = torch.rand(16384, 4096)
    yield beside_default(gpu, "row_sums", [x], x.double().sum(1))
    yield beside_default(gpu, "column_sums", [x], x.double().sum(0))


@benchmark
def portable_softmax(gpu: Gpu) -> Iterator[Result]:
    for x in matrices():
        yield beside_default(gpu, "softmax", [x], x.double().softmax(1))


@benchmark
def portable_layer_norm(gpu: Gpu) -> Iterator[Result]:
    for x in matrices():
        gain, bias = torch.randn_like(x[0]), torch.randn_like(x[0])
        wanted = torch.nn.functional.layer_norm(x.double(), gain.shape, gain.double(), bias.double())
        yield beside_default(gpu, "layer_norm", [x, gain, bias], wanted)
