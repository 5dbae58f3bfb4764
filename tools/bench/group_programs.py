"""Cooperative kernels beside their twins in CUDA C, which also give the results to check against."""
from typing import Any, Iterator

import torch

from gpu import Gpu, cdiv, poison
from results import FAMILY_TARGETS, Result, benchmark

FAMILY_TARGETS["programs"] = 0.97


def beside_twin(gpu: Gpu, name: str, arguments: list[Any], sizes: list[int], grid: tuple[int, ...],
                block: tuple[int, ...] = (256,), limit: float = 1e-5, start: Any = None) -> Iterator[Result]:
    """The last argument is the output. The twin takes the same arguments, and then the sizes."""
    output = arguments[-1]
    twin = gpu.cuda_kernel(f"programs/{name}.cu", name)(grid, block, *arguments, *sizes)
    if start is None:
        poison(output)
    else:
        output.copy_(start)
    twin()
    wanted = output.clone()
    for suffix, target in (("", 0.90), (" unchecked", None)):
        ours = gpu.kernel(f"programs/{name}.krn", name, unchecked=bool(suffix))(*arguments)
        error = gpu.check(ours, output, wanted, limit, start)
        yield gpu.race(name + suffix, ours, {"CUDA": twin}, target, error, "programs" + suffix)


def integers(end: int, *shape: int, dtype: Any = torch.int32) -> Any:
    return torch.randint(0, end, shape, dtype=dtype)


@benchmark
def hotspot(gpu: Gpu) -> Iterator[Result]:
    n = 8192
    arguments = [50 + 40 * torch.rand(n, n), torch.rand(n, n), 0.5, 0.2, 0.1, 0.05, 80.0, torch.empty(n, n)]
    return beside_twin(gpu, "hotspot", arguments, [n, n], (cdiv(n, 32), cdiv(n, 8)), (32, 8))


@benchmark
def pathfinder(gpu: Gpu) -> Iterator[Result]:
    n, rows = 2**24, 16
    arguments = [integers(10, rows, n), integers(100, n), torch.empty(n, dtype=torch.int32)]
    return beside_twin(gpu, "pathfinder", arguments, [n], (cdiv(n, 256 - 2 * rows),), limit=0)


@benchmark
def nbody(gpu: Gpu) -> Iterator[Result]:
    n = 2**17
    return beside_twin(gpu, "nbody", [torch.rand(n, 4), 0.01, torch.empty(n, 3)], [n], (cdiv(n, 256),), limit=1e-4)


@benchmark
def lattice_boltzmann(gpu: Gpu) -> Iterator[Result]:
    n = 4096
    arguments = [1 + torch.rand(9, n, n), 1.2, torch.empty(9, n, n)]
    return beside_twin(gpu, "lattice_boltzmann", arguments, [n, n], (cdiv(n, 256), n))


@benchmark
def spmv(gpu: Gpu) -> Iterator[Result]:
    """A row has 16 to 111 entries, within 2048 columns of the diagonal."""
    n = 2**20
    lengths = 16 + integers(96, n, dtype=torch.int64)
    starts = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.cumsum(0)]).int()
    rows = torch.arange(n).repeat_interleave(lengths)
    columns = (rows + integers(4096, len(rows)) - 2048) % n
    in_order = ((rows * n + columns).sort().values % n).int()
    arguments = [starts, in_order, torch.randn(len(rows)), torch.randn(n), torch.empty(n)]
    return beside_twin(gpu, "spmv", arguments, [n], (cdiv(n, 8),))


@benchmark
def histogram(gpu: Gpu) -> Iterator[Result]:
    n = 2**29
    bins = torch.zeros(256, dtype=torch.int32)
    arguments = [integers(256, n, dtype=torch.uint8), bins]
    return beside_twin(gpu, "histogram", arguments, [n], (cdiv(n, 16384),), limit=0, start=bins.clone())
