"""The peers that are written in Triton."""
import triton
import triton.language as tl


@triton.jit  # type: ignore[misc]
def softmax_rows(x: tl.tensor, y: tl.tensor, COLUMNS: tl.constexpr) -> None:
    at = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(x + at)
    e = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, e / tl.sum(e, axis=0))


@triton.jit  # type: ignore[misc]
def add(x: tl.tensor, y: tl.tensor, z: tl.tensor, N: tl.constexpr) -> None:
    at = tl.arange(0, N)
    tl.store(z + at, tl.load(x + at) + tl.load(y + at))
