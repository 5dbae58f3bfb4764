"""Times f32 convolutions in index notation on the CPU, beside PyTorch's. It needs the Python package and PyTorch.

Each result is first compared with the peer's. The two then take turns, and each one's best median counts.
"""
import statistics
import timeit
from functools import partial
from typing import Any, Callable

import torch
from torch.nn import functional

import krn

SOURCE = """
kernel channels_last(x: f32[n, h, w, c], f: f32[outputs, 3, 3, c], y: out f32[n, h, w, outputs]) {
    let inside = |i, j| i >= 0 && i < h && j >= 0 && j < w;
    y[b, i, j, o] = sum((inside(i + u - 1, j + v - 1) ? x[b, i + u - 1, j + v - 1, e] : 0) * f[o, u, v, e] for u, v, e);
}
kernel channels_first(x: f32[n, c, h, w], f: f32[outputs, c, 3, 3], y: out f32[n, outputs, h, w]) {
    let inside = |i, j| i >= 0 && i < h && j >= 0 && j < w;
    y[b, o, i, j] = sum((inside(i + u - 1, j + v - 1) ? x[b, e, i + u - 1, j + v - 1] : 0) * f[o, e, u, v] for e, u, v);
}
kernel with_stride(x: f32[n, c, h, w], f: f32[outputs, c, 3, 3], y: out f32[n, outputs, cdiv(h, 2), cdiv(w, 2)]) {
    let at = |b, e, i, j| i >= 0 && i < h && j >= 0 && j < w ? x[b, e, i, j] : 0;
    y[b, o, i, j] = sum(at(b, e, 2 * i + u - 1, 2 * j + v - 1) * f[o, e, u, v] for e, u, v);
}
"""
PEERS: dict[str, Callable[[Any, Any], Any]] = {
    "channels_last": lambda x, f: functional.conv2d(x.permute(0, 3, 1, 2), f.permute(0, 3, 1, 2),
                                                    padding=1).permute(0, 2, 3, 1),
    "channels_first": partial(functional.conv2d, padding=1),
    "with_stride": partial(functional.conv2d, padding=1, stride=2),
}
# Images, channels and the side of an image.
SIZES = [(8, 16, 56), (2, 64, 56), (4, 128, 14)]
ROUNDS = 3


def median_ms(work: Callable[[], Any]) -> float:
    return 1000 * statistics.median(timeit.repeat(work, number=1, repeat=9))


def compete(kernel: Any, peer: Callable[[Any, Any], Any], x: Any, f: Any) -> tuple[float, float]:
    wanted = peer(x, f)
    y = torch.empty(wanted.shape)

    def ours() -> None:
        kernel(x, f, y)
        krn.synchronize()

    ours()
    if not (y - wanted).norm() <= 1e-5 * wanted.norm():
        raise SystemExit("error: a convolution differs from PyTorch's")
    turns = [(median_ms(ours), median_ms(partial(peer, x, f))) for _ in range(ROUNDS)]
    return min(own for own, _ in turns), min(theirs for _, theirs in turns)


def main() -> None:
    module = krn.jit(SOURCE, device="cpu")
    print("| Convolution | krn, ms | PyTorch, ms | Ratio |\n|---|---|---|---|")
    for name, peer in PEERS.items():
        for n, c, side in SIZES:
            arrays = [torch.randn(n, c, side, side), torch.randn(c, c, 3, 3)]
            if name == "channels_last":
                arrays = [each.permute(0, 2, 3, 1).contiguous() for each in arrays]
            own, theirs = compete(module[name], peer, *arrays)
            print(f"| {name}, {n} x {c} x {side}^2 | {own:.2f} | {theirs:.2f} | {theirs / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
