"""The standard library's transforms of real data and of grids, sparse matrices, and batches of small matrices.

PyTorch calls cuFFT, cuSPARSE, cuSOLVER and cuBLAS for these.
"""
import importlib
from functools import partial
from typing import Any, Iterator

import torch

from gpu import Gpu
from results import Result, benchmark

SOURCE = "kernels/numerics.krn"


def named(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


@benchmark
def real_fft(gpu: Gpu) -> Iterator[Result]:
    """PyTorch's inverse also copies its input, so it is no target. It is spared its pass of scaling."""
    for shape, axes in ((65536, 2048), 1), ((32768, 2000), 1), ((32768, 1125), 1), ((4096, 4096), 2), ((256,) * 3, 3):
        dims = tuple(range(-axes, 0))
        x = torch.randn(shape)
        wanted = torch.fft.rfftn(x.double(), dim=dims)
        y, back = torch.empty(wanted.shape, dtype=torch.complex64), torch.empty_like(x)
        name = f"{axes}-D real fft of {named(shape)}"
        ours = gpu.kernel(SOURCE, "half_spectrum", AXES=axes)(x, y)
        error = gpu.check(ours, torch.view_as_real(y), torch.view_as_real(wanted), 1e-6)
        yield gpu.race(name, ours, {"cuFFT": partial(torch.fft.rfftn, x, dim=dims)}, 0.9, error)
        ours = gpu.kernel(SOURCE, "signal", AXES=axes)(y, back)
        peer = partial(torch.fft.irfftn, y, shape[-axes:], dims, "forward")
        yield gpu.race(name + ", back", ours, {"PyTorch": peer}, None, gpu.check(ours, back, x, 2e-6))


@benchmark
def fft_grids(gpu: Gpu) -> Iterator[Result]:
    for shape in (4096, 4096), (1080, 1920), (256, 256, 256), (200, 200, 200):
        x = torch.randn(shape, dtype=torch.complex64)
        y = torch.empty_like(x)
        wanted = torch.view_as_real(torch.fft.fftn(x.to(torch.complex128)))
        ours = gpu.kernel(SOURCE, "whole_spectrum", AXES=len(shape))(x, y)
        error = gpu.check(ours, torch.view_as_real(y), wanted, 1e-6)
        yield gpu.race(f"fft of a grid of {named(shape)}", ours, {"cuFFT": partial(torch.fft.fftn, x)}, 0.9, error)


def starts_of(lengths: Any) -> Any:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()


def stencil(side: int) -> tuple[Any, Any, Any]:
    """The 7-point Laplacian on a cube."""
    row = torch.arange(side**3)[:, None]
    moves = torch.tensor([-side * side, -side, -1, 0, 1, side, side * side])
    reached = row // moves.abs().clamp(min=1) % side + moves.sign()
    inside = (reached >= 0) & (reached < side)
    value = torch.where(moves == 0, 6.0, -1.0).double().expand(inside.shape)[inside]
    return starts_of(inside.sum(1)), (row + moves)[inside].int(), value


def power_law(rows: int) -> tuple[Any, Any, Any]:
    """A row has more than k entries with a chance of about k^-1.2. Its columns are scattered, and ascend."""
    lengths = (2 * torch.rand(rows).double() ** (-1 / 1.2)).clamp(max=rows // 8).long()
    row = torch.repeat_interleave(lengths)
    places = torch.unique(row * rows + torch.randint_like(row, rows))
    lengths = torch.bincount(places // rows, minlength=rows)
    return starts_of(lengths), (places % rows).int(), torch.randn(len(places), dtype=torch.float64)


@benchmark
def spmv(gpu: Gpu) -> Iterator[Result]:
    times = gpu.kernel(SOURCE, "times")
    for name, (start, column, value) in ("a 200^3 stencil", stencil(200)), ("2^22 power-law rows", power_law(2**22)):
        n = len(start) - 1
        for dtype, limit in (torch.float32, 1e-5), (torch.float64, 1e-13):
            a = torch.sparse_csr_tensor(start, column, value.to(dtype), (n, n))
            x, y = torch.randn(n, dtype=dtype), torch.empty(n, dtype=dtype)
            wanted = torch.mv(a.double(), x.double())
            ours = times(start, column, a.values(), x, y)
            error = gpu.check(ours, y, wanted, limit)
            peer = partial(torch.addmv, y, a, x, beta=0, out=y)
            yield gpu.race(f"spmv, {name}, f{8 * x.itemsize}", ours, {"cuSPARSE": peer}, 0.95, error)


@benchmark
def plain_spmv(gpu: Gpu) -> Iterator[Result]:
    """In index notation one group takes each long row, so the longest sets the time."""
    start, column, value = power_law(2**22)
    n = len(start) - 1
    a = torch.sparse_csr_tensor(start, column, value.float(), (n, n))
    x, y = torch.randn(n), torch.empty(n)
    ours = gpu.kernel(SOURCE, "plain_times")(start, column, a.values(), x, y)
    error = gpu.check(ours, y, torch.mv(a.double(), x.double()), 1e-5)
    peer = partial(torch.addmv, y, a, x, beta=0, out=y)
    yield gpu.race("spmv in index notation, power-law rows", ours, {"cuSPARSE": peer}, None, error)


@benchmark
def cg(gpu: Gpu) -> Iterator[Result]:
    """The diagonal is constant, so CuPy takes the same steps with no preconditioner."""
    cupy = importlib.import_module("cupy")
    sparse, solvers = (importlib.import_module("cupyx.scipy." + name) for name in ("sparse", "sparse.linalg"))
    start, column, value = stencil(100)
    n, tolerance = len(start) - 1, 1e-8
    wanted = torch.randn(n, dtype=torch.float64)
    b, x = torch.mv(torch.sparse_csr_tensor(start, column, value, (n, n)), wanted), torch.empty_like(wanted)
    ours = gpu.kernel(SOURCE, "relax")(start, column, value, b, tolerance, x)
    error = gpu.check(ours, x, wanted, 1e-4)
    with cupy.cuda.ExternalStream(gpu.stream):
        a = sparse.csr_matrix(tuple(map(cupy.from_dlpack, (value, column, start))), shape=(n, n))
        peer = partial(solvers.cg, a, cupy.from_dlpack(b), rtol=tolerance)
        gpu.check_peers({"CuPy": lambda: x.copy_(torch.from_dlpack(peer()[0]))}, x, wanted, 1e-4)
        yield gpu.race("cg, 10^6 unknowns f64", ours, {"CuPy": peer}, 2, error)


@benchmark
def eigh(gpu: Gpu) -> Iterator[Result]:
    count = 2**14
    for dtype, limit in (torch.float32, 2e-6), (torch.float64, 1e-14):
        a = torch.randn(count, 3, 3, dtype=dtype)
        a = a + a.mT
        values, vectors = torch.empty(count, 3, dtype=dtype), torch.empty_like(a)
        ours = gpu.kernel(SOURCE, "axes")(a, values, vectors)
        error = gpu.check(ours, values, torch.linalg.eigvalsh(a.double().cpu()).to(a.device), limit)
        error.size = max(error.size, float((vectors * values[:, None] @ vectors.mT - a).abs().max() / a.abs().max()))
        name = f"eigh of {count} 3 x 3 f{8 * a.itemsize}"
        yield gpu.race(name, ours, {"PyTorch": partial(torch.linalg.eigh, a)}, 1, error)


@benchmark
def batched_solve(gpu: Gpu) -> Iterator[Result]:
    systems = gpu.kernel(SOURCE, "systems")
    for count, n in (2**18, 3), (2**14, 16), (2**11, 64), (4, 1024):
        a, b = torch.randn(count, n, n) + 4 * n**0.5 * torch.eye(n).flip(0), torch.randn(count, n)
        x = torch.empty_like(b)
        ours = systems(a, b, x)
        error = gpu.check(ours, x, torch.linalg.solve(a.double(), b.double()), 1e-4)
        peer = partial(torch.linalg.solve_ex, a, b)
        yield gpu.race(f"solve {count} of {n} x {n}", ours, {"PyTorch": peer}, None, error)
