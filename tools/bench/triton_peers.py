"""The peers that are written in Triton."""
import triton
import triton.language as tl


@triton.jit  # type: ignore[misc]
def softmax_rows(x: tl.tensor, y: tl.tensor, COLUMNS: tl.constexpr) -> None:
    at = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(x + at)
    e = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, e / tl.sum(e, axis=0))
