"""Element-wise statements, `forall` and a tiled transpose, which should all run at the speed of memory."""
from ctypes import c_double
from typing import Iterator

import torch

from gpu import Action, Gpu, cdiv
from results import Result, benchmark

SOURCE = "kernels/basics.krn"
HEAT_BLOCKS = [(32, 8, 1), (32, 4, 2), (32, 4, 4), (64, 4, 1), (64, 2, 2), (64, 4, 2), (128, 1, 1), (128, 2, 1),
               (128, 2, 2), (256, 1, 1), (512, 1, 1)]


@benchmark
def saxpy(gpu: Gpu) -> Iterator[Result]:
    x, start = torch.rand(2**28), torch.rand(2**28)
    y, wanted = torch.empty_like(x), 0.75 * x.double() + start
    for name in ("saxpy", "saxpy_forall"):
        ours = gpu.kernel(SOURCE, name)(0.75, x, y)
        error = gpu.check(ours, y, wanted, 1e-6, start)
        yield gpu.race(f"{name} 2^28", ours, {"PyTorch": lambda: y.add_(x, alpha=0.75)}, 0.98, error)


@benchmark
def heat(gpu: Gpu) -> Iterator[Result]:
    n, rate, inner = 512, 0.1, (slice(1, -1),) * 3
    u = torch.rand(n, n, n, dtype=torch.float64)
    v = torch.zeros_like(u)
    around = sum(u.roll(shift, axis) for shift in (-1, 1) for axis in range(3))
    wanted = (u + rate * (around - 6 * u))[inner]
    twin = gpu.cuda_kernel("kernels/heat.cu", "heat")
    peers: dict[str, Action] = {
        "CUDA {}x{}x{}".format(*block): twin(tuple(cdiv(n, size) for size in block), block, u, c_double(rate), v, n, n, n)
        for block in HEAT_BLOCKS
    }
    gpu.check_peers(peers, v[inner], wanted, 1e-13)
    ours = gpu.kernel(SOURCE, "heat")(u, rate, v)
    yield gpu.race("heat 512^3 f64", ours, peers, 0.97, gpu.check(ours, v[inner], wanted, 1e-13))


@benchmark
def tiled_transpose(gpu: Gpu) -> Iterator[Result]:
    a = torch.rand(16384, 16384)
    b = torch.empty_like(a)
    ours = gpu.kernel(SOURCE, "transpose")(a, b)
    yield gpu.race("tiled_transpose 16384^2", ours, gpu.copy(2 * a.nbytes), 0.88, gpu.check(ours, b, a.T))
