"""The standard library's scan, sort, random numbers and Fourier transform."""
from ctypes import c_size_t
from functools import partial
from typing import Any, Iterator

import torch

from gpu import Action, Gpu
from results import Result, benchmark

SOURCE = "kernels/algorithms.krn"
CUB_SOURCE = "libraries/cub_algorithms.cu"


def cub(gpu: Gpu, name: str, x: Any, y: Any, scratch_bytes: int) -> dict[str, Action]:
    scratch = torch.empty(scratch_bytes, dtype=torch.uint8)
    return {"CUB": gpu.library_call(CUB_SOURCE, name, x, len(x), y, scratch, c_size_t(scratch_bytes))}


@benchmark
def scan(gpu: Gpu) -> Iterator[Result]:
    x, y = torch.randn(2**28), torch.empty(2**28)
    wanted = x.cumsum(0, dtype=torch.float64)
    peers = cub(gpu, "cub_scan", x, y, 2**24)
    gpu.check_peers(peers, y, wanted, 2e-4)
    ours = gpu.kernel(SOURCE, "running_sum")(x, y)
    yield gpu.race("scan 2^28", ours, peers, 1, gpu.check(ours, y, wanted, 2e-4))


@benchmark
def scan_rows(gpu: Gpu) -> Iterator[Result]:
    row_sums = gpu.kernel(SOURCE, "row_sums")
    for rows, columns, axis in (4096, 16384, 1), (2**20, 30, 1), (8, 2**22, 1), (4096, 8192, 0):
        x = torch.randn(rows, columns)
        y = torch.empty_like(x)
        ours = row_sums(x.movedim(axis, 1), y.movedim(axis, 1))
        error = gpu.check(ours, y, x.cumsum(axis, dtype=torch.float64), 1e-5)
        name = f"scan {rows} x {columns}" + ("" if axis else ", down the columns")
        yield gpu.race(name, ours, {"PyTorch": partial(x.cumsum, axis)}, 1, error)


@benchmark
def sort(gpu: Gpu) -> Iterator[Result]:
    """krn sorts in place, so each run starts with a copy of the random keys, whose time is then taken off."""
    x = torch.randint(-(2**31), 2**31, (2**28,), dtype=torch.int64).int()
    y = torch.empty_like(x)
    wanted = (x ^ -(2**31)).sort().values ^ -(2**31)
    peers = cub(gpu, "cub_sort", x, y, 2 * x.nbytes)
    gpu.check_peers(peers, y, wanted)
    in_place = gpu.kernel(SOURCE, "sort_keys")(y.view(torch.uint32))

    def refill() -> None:
        y.copy_(x)

    def ours() -> None:
        refill()
        in_place()

    error = gpu.check(ours, y, wanted)
    both_ms, refill_ms, cub_ms = gpu.medians([ours, refill, peers["CUB"]])
    yield Result("sort 2^28 u32", both_ms - refill_ms, {"CUB": cub_ms}, 0.9, error)


@benchmark
def argsort(gpu: Gpu) -> Iterator[Result]:
    order_of = gpu.kernel(SOURCE, "order_of")
    for power in (12, 26):
        x, order = torch.randn(2**power), torch.empty(2**power, dtype=torch.int64)
        ours = order_of(x, order)
        error = gpu.check(ours, order, x.argsort(stable=True))
        yield gpu.race(f"argsort 2^{power}", ours, {"PyTorch": partial(x.argsort, stable=True)}, None, error)


@benchmark
def sort_rows(gpu: Gpu) -> Iterator[Result]:
    """PyTorch also gives the order."""
    sorted_rows = gpu.kernel(SOURCE, "sorted_rows")
    for rows, columns in (65536, 128), (4096, 2048), (128, 50257):
        x = torch.randn(rows, columns)
        y = torch.empty_like(x)
        ours = sorted_rows(x, y)
        error = gpu.check(ours, y, x.sort().values)
        yield gpu.race(f"sort {rows} x {columns}", ours, {"PyTorch": x.sort}, 1, error)


@benchmark
def top(gpu: Gpu) -> Iterator[Result]:
    largest = gpu.kernel(SOURCE, "largest")
    for rows, columns, k in (65536, 256, 8), (2048, 32768, 50), (1, 2**25, 1000):
        x, values, at = torch.randn(rows, columns), torch.empty(rows, k), torch.empty(rows, k, dtype=torch.int64)
        ours = largest(x, values, at)
        error = gpu.check(ours, at, x.argsort(descending=True, stable=True)[:, :k])
        yield gpu.race(f"top {k} of {rows} x {columns}", ours, {"PyTorch": partial(x.topk, k)}, 1, error)


def philox_words(seed: int, blocks: Any) -> Any:
    """Products wrap in int64, which keeps all their bits."""
    mask, zero = 2**32 - 1, torch.zeros_like(blocks)
    a, b, c, d, low, high = blocks, zero, zero, zero, seed, 0
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32 & mask) ^ b ^ low, second & mask, (first >> 32 & mask) ^ d ^ high, first & mask
        low, high = (low + 0x9E3779B9) & mask, (high + 0xBB67AE85) & mask
    return torch.stack([a, b, c, d], 1).flatten()


@benchmark
def uniform(gpu: Gpu) -> Iterator[Result]:
    seed, y = 7, torch.empty(2**28)
    wanted = (philox_words(seed, torch.arange(len(y) // 4)) >> 8).double() / 2**24
    ours = gpu.kernel(SOURCE, "uniform")(seed, y)
    yield gpu.race("uniform 2^28", ours, {"PyTorch": y.uniform_}, 1, gpu.check(ours, y, wanted))


@benchmark
def fft(gpu: Gpu) -> Iterator[Result]:
    """PyTorch calls cuFFT. With `out=` it would copy the result."""
    x = torch.randn(131072, 1024, dtype=torch.complex64)
    y = torch.empty_like(x)
    wanted = torch.view_as_real(torch.fft.fft(x.to(torch.complex128)))
    ours = gpu.kernel(SOURCE, "spectra")(x, y)
    error = gpu.check(ours, torch.view_as_real(y), wanted, 1e-6)
    yield gpu.race("fft 131072 x 1024 c64", ours, {"cuFFT": lambda: torch.fft.fft(x)}, 0.9, error)


@benchmark
def fft_shapes(gpu: Gpu) -> Iterator[Result]:
    spectra = gpu.kernel(SOURCE, "spectra")
    along = (2**20, 17), (16384, 1000), (2048, 10_000), (256, 65536), (160, 100_000)
    down = (512, 32768), (1000, 16384), (3000, 5600)
    for (rows, columns), axis in [(shape, 1) for shape in along] + [(shape, 0) for shape in down]:
        x = torch.randn(rows, columns, dtype=torch.complex64)
        y = torch.empty_like(x)
        wanted = torch.view_as_real(torch.fft.fft(x.to(torch.complex128), dim=axis))
        ours = spectra(x.movedim(axis, 1), y.movedim(axis, 1))
        error = gpu.check(ours, torch.view_as_real(y), wanted, 1e-6)
        name = f"fft {rows} x {columns} c64" + ("" if axis else ", down the columns")
        yield gpu.race(name, ours, {"cuFFT": partial(torch.fft.fft, x, dim=axis)}, 0.9, error)
