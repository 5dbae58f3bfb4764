"""The standard library's matrix product and linear solver, and the attention example. Sizes are m x n x k."""
from functools import partial
from typing import Any, Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from gpu import Action, Gpu
from results import Result, benchmark

# Each type, with the error that is allowed.
TYPES = {"bf16": (torch.bfloat16, 5e-3), "f32": (torch.float32, 1e-5), "f64": (torch.float64, 1e-13)}
TILES_PATH = 4
USUAL_TARGET = 0.85


def product(gpu: Gpu, element: str, m: int, n: int, k: int, target: float | None, path: int = 0) -> Result:
    torch.backends.cuda.matmul.allow_tf32 = False
    dtype, limit = TYPES[element]
    a, b, c = torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype), torch.empty(m, n, dtype=dtype)
    ours = gpu.kernel("kernels/matrices.krn", "product", T=element, PATH=path)(a, b, c)
    error = gpu.check(ours, c, a.double() @ b.double(), limit)
    name = f"matmul {m} x {n} x {k} {element}{', on tiles' if path == TILES_PATH else ''}"
    return gpu.race(name, ours, {"cuBLAS": lambda: torch.matmul(a, b, out=c)}, target, error)


@benchmark
def matmul_bf16(gpu: Gpu) -> Iterator[Result]:
    for size in (4096, 8192):
        yield product(gpu, "bf16", size, size, size, 0.97)
    yield product(gpu, "bf16", 1000, 3000, 5000, USUAL_TARGET)
    yield product(gpu, "bf16", 128, 8192, 8192, USUAL_TARGET)


@benchmark
def matmul_tiles(gpu: Gpu) -> Iterator[Result]:
    """The path that NVIDIA GPUs other than Hopper take."""
    yield product(gpu, "bf16", 4096, 4096, 4096, 0.55, TILES_PATH)


@benchmark
def matmul_f32(gpu: Gpu) -> Iterator[Result]:
    yield product(gpu, "f32", 4096, 4096, 4096, USUAL_TARGET)


@benchmark
def matmul_f64(gpu: Gpu) -> Iterator[Result]:
    yield product(gpu, "f64", 4096, 4096, 4096, USUAL_TARGET)


@benchmark
def matmul_shapes(gpu: Gpu) -> Iterator[Result]:
    """Products that large blocks alone would not spread over the device."""
    for element in TYPES:
        for m, n, k in [(1024, 1024, 1024), (16, 8192, 8192), (256, 256, 65536)]:
            yield product(gpu, element, m, n, k, USUAL_TARGET)
    yield product(gpu, "bf16", 8, 4096, 4096, USUAL_TARGET)
    for size in (256, 512):
        yield product(gpu, "f64", size, size, size, USUAL_TARGET)


@benchmark
def matmul_update(gpu: Gpu) -> Iterator[Result]:
    """An epilogue that reads the result's old value, in a product whose time goes into that result."""
    a, b, c = (torch.randn(shape, dtype=torch.bfloat16) for shape in ((8192, 256), (256, 8192), (8192, 8192)))
    wanted = torch.addmm(c.float(), a.float(), b.float())
    ours = gpu.kernel("kernels/matrices.krn", "update", T="bf16")(a, b, c)
    error = gpu.check(ours, c, wanted, 5e-3, c.clone())
    yield gpu.race("c += a b, 8192 x 8192 x 256 bf16", ours, {"cuBLAS": partial(c.addmm_, a, b)}, USUAL_TARGET, error)


@benchmark
def contraction(gpu: Gpu) -> Iterator[Result]:
    a, b, c = (torch.randn(4096, 4096, dtype=torch.bfloat16) for _ in range(3))
    bias = torch.randn(4096, dtype=torch.bfloat16)
    ours = gpu.kernel("kernels/matrices.krn", "contraction", T="bf16")(a, b, c)
    error = gpu.check(ours, c, a.double() @ b.double(), 5e-3)
    yield gpu.race("index notation 4096 bf16", ours, {"cuBLAS": lambda: torch.matmul(a, b, out=c)}, None, error)
    ours = gpu.kernel("kernels/matrices.krn", "layer", T="bf16")(a, b, bias, c)
    error = gpu.check(ours, c, (a.double() @ b.double().T + bias).relu(), 5e-3)
    peer = {"PyTorch": lambda: torch.addmm(bias, a, b.T, out=c).relu_()}
    yield gpu.race("index notation, relu(x w' + bias) 4096 bf16", ours, peer, None, error)


@benchmark
def solve(gpu: Gpu) -> Iterator[Result]:
    """PyTorch calls cuSOLVER. Both sides copy their arguments first."""
    solution = gpu.kernel("kernels/matrices.krn", "solution")
    for n, sides in ((256, 1), (4096, 1), (4096, 4096), (8192, 1)):
        a, b, x = (torch.randn(n, columns, dtype=torch.float64) for columns in (n, sides, sides))
        ours = solution(a, b, x)
        error = gpu.check(ours, x, torch.linalg.solve(a, b), 1e-8)
        peer: dict[str, Action] = {"cuSOLVER": partial(torch.linalg.solve_ex, a, b)}
        yield gpu.race(f"solve {n} x {n} f64, {sides} sides", ours, peer, None, error)


def attention_by(backend: SDPBackend, q: Any, k: Any, v: Any) -> Action:
    def run() -> None:
        with sdpa_kernel(backend):
            scaled_dot_product_attention(q, k, v)

    return run


@benchmark
def attention(gpu: Gpu) -> Iterator[Result]:
    q, k, v = (torch.randn(4, 16, 4096, 128, dtype=torch.bfloat16) for _ in range(3))
    o = torch.empty_like(q)
    wanted = torch.stack([(x.float() @ y.float().mT / 128**0.5).softmax(-1) @ z.float() for x, y, z in zip(q, k, v)])
    ours = gpu.kernel("../../docs/examples/attention.krn", "attention", T="bf16", D=128)(q, k, v, o)
    error = gpu.check(ours, o, wanted, 1e-2)
    name = "attention 4 x 16 x 4096 x 128 bf16"
    yield gpu.race(name, ours, {"PyTorch flash": attention_by(SDPBackend.FLASH_ATTENTION, q, k, v)}, 0.85, error)
    yield gpu.race(name, ours, {"cuDNN": attention_by(SDPBackend.CUDNN_ATTENTION, q, k, v)}, None, error)
