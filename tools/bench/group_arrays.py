"""Index notation and reductions, where the compiler chooses the fusion and the schedule."""
from functools import partial
from typing import Any, Iterator

import torch

from gpu import Action, Gpu, distance
from results import Error, Result, benchmark

SOURCE = "kernels/arrays.krn"


@benchmark
def column_sums(gpu: Gpu) -> Iterator[Result]:
    x = torch.rand(16384, 16384)
    y = torch.empty(len(x))
    ours = gpu.kernel(SOURCE, "column_sums")(x, y)
    error = gpu.check(ours, y, x.sum(0, dtype=torch.float64), 1e-5)
    yield gpu.race("column_sums 16384^2", ours, {"PyTorch": lambda: torch.sum(x, 0, out=y)}, 0.97, error)


@benchmark
def softmax(gpu: Gpu) -> Iterator[Result]:
    from triton_peers import softmax_rows

    m, n = 65536, 4096
    x, y = torch.randn(m, n), torch.empty(m, n)
    wanted = x.double().softmax(1)
    peers: dict[str, Action] = {
        f"Triton, {warps} warps": partial(softmax_rows[(m,)], x, y, n, num_warps=warps) for warps in (4, 8, 16)
    }
    gpu.check_peers(peers, y, wanted, 1e-5)
    ours = gpu.kernel(SOURCE, "softmax")(x, y)
    yield gpu.race(f"softmax {m} x {n}", ours, peers, 0.97, gpu.check(ours, y, wanted, 1e-5))


def softmax_beside_pytorch(gpu: Gpu, name: str, x: Any, limit: float = 1e-5) -> Iterator[Result]:
    y = torch.empty_like(x)
    ours = gpu.kernel(SOURCE, "softmax")(x, y)
    error = gpu.check(ours, y, x.double().softmax(1), limit)
    yield gpu.race(f"{name} {x.shape[0]} x {x.shape[1]}", ours, {"PyTorch": lambda: x.softmax(1)}, 1, error)


@benchmark
def softmax_short(gpu: Gpu) -> Iterator[Result]:
    return softmax_beside_pytorch(gpu, "softmax_short", torch.randn(2**20, 64))


@benchmark
def softmax_odd(gpu: Gpu) -> Iterator[Result]:
    return softmax_beside_pytorch(gpu, "softmax_odd", torch.randn(4096, 50257))


@benchmark
def softmax_long(gpu: Gpu) -> Iterator[Result]:
    return softmax_beside_pytorch(gpu, "softmax_long", torch.randn(8, 2**24))


@benchmark
def softmax_bf16(gpu: Gpu) -> Iterator[Result]:
    return softmax_beside_pytorch(gpu, "softmax_bf16", torch.randn(65536, 4096, dtype=torch.bfloat16), 2e-2)


@benchmark
def layer_norm(gpu: Gpu) -> Iterator[Result]:
    m, n = 65536, 4096
    x, scale, shift, y = 1 + torch.randn(m, n), torch.randn(n), torch.randn(n), torch.empty(m, n)
    theirs = torch.nn.functional.layer_norm
    ours = gpu.kernel(SOURCE, "layer_norm")(x, scale, shift, 1e-5, y)
    error = gpu.check(ours, y, theirs(x.double(), (n,), scale.double(), shift.double(), 1e-5), 1e-5)
    yield gpu.race(f"layer_norm {m} x {n}", ours, {"PyTorch": lambda: theirs(x, (n,), scale, shift, 1e-5)}, 1.3, error)


@benchmark
def transpose(gpu: Gpu) -> Iterator[Result]:
    a = torch.rand(16384, 16384)
    b = torch.empty_like(a)
    ours = gpu.kernel(SOURCE, "transpose")(a, b)
    yield gpu.race("transpose 16384^2", ours, gpu.copy(2 * a.nbytes), 0.85, gpu.check(ours, b, a.T))


@benchmark
def channels_last(gpu: Gpu) -> Iterator[Result]:
    a = torch.rand(256, 3, 224, 224).permute(0, 2, 3, 1)
    b = torch.empty(a.shape)
    ours = gpu.kernel(SOURCE, "copy")(a, b)
    yield gpu.race("channels_last 256 x 3 x 224^2", ours, {"PyTorch": lambda: b.copy_(a)}, None, gpu.check(ours, b, a))


@benchmark
def batch_norm(gpu: Gpu) -> Iterator[Result]:
    x = torch.randn(512, 2048, 49)
    y = torch.empty_like(x)
    theirs = partial(torch.nn.functional.batch_norm, running_mean=None, running_var=None, training=True)
    ours = gpu.kernel(SOURCE, "batch_norm")(x, 1e-5, y)
    error = gpu.check(ours, y, theirs(x.double()), 1e-5)
    yield gpu.race("batch_norm 512 x 2048 x 49", ours, {"PyTorch": lambda: theirs(x)}, None, error)


@benchmark
def convolution(gpu: Gpu) -> Iterator[Result]:
    """Both sides multiply in f32."""
    x, filters, y = torch.randn(32, 64, 58, 58), torch.randn(64, 64, 3, 3), torch.empty(32, 64, 56, 56)
    torch.backends.cudnn.allow_tf32 = False
    theirs = torch.nn.functional.conv2d
    ours = gpu.kernel(SOURCE, "convolution")(x, filters, y)
    error = gpu.check(ours, y, theirs(x.double(), filters.double()), 1e-5)
    yield gpu.race("convolution 32 x 64 x 56^2, 3 x 3", ours, {"PyTorch": lambda: theirs(x, filters)}, None, error)


@benchmark
def adam(gpu: Gpu) -> Iterator[Result]:
    """It must read four arrays and write three."""
    n, rate, b1, b2, epsilon, step = 2**27, 0.125, 0.875, 0.96875, 1e-8, 3
    grad, w, m, v = torch.randn(n), torch.randn(n), torch.randn(n), torch.rand(n)
    new_m = b1 * m.double() + (1 - b1) * grad.double()
    new_v = b2 * v.double() + (1 - b2) * grad.double().square()
    new_w = w - rate * (new_m / (1 - b1**step)) / ((new_v / (1 - b2**step)).sqrt() + epsilon)
    ours = gpu.kernel(SOURCE, "adam")(grad, rate, b1, b2, epsilon, step, w, m, v)
    ours()
    distances = torch.tensor([distance(w, new_w), distance(m, new_m), distance(v, new_v)])
    yield gpu.race("adam 2^27", ours, gpu.copy(7 * w.nbytes), 0.95, Error(float(distances.max()), 1e-5))


@benchmark
def total(gpu: Gpu) -> Iterator[Result]:
    """Last, because CUB is slow to compile."""
    x, y = torch.rand(2**28), torch.empty(())
    wanted = x.sum(dtype=torch.float64)
    scratch = torch.empty(2**20, dtype=torch.uint8)
    peers = {"CUB": gpu.library_call("libraries/cub_sum.cu", "cub_sum", x, len(x), y, scratch, len(scratch))}
    gpu.check_peers(peers, y, wanted, 1e-5)
    ours = gpu.kernel(SOURCE, "total")(x, y)
    yield gpu.race("total 2^28", ours, peers, 0.98, gpu.check(ours, y, wanted, 1e-5))
