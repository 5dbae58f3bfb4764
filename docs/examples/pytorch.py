#!/usr/bin/env python3
"""Runs a krn kernel on PyTorch's tensors, on PyTorch's stream, with no copy: first directly, and then compiled."""
import krn
import torch

ops = krn.jit("kernel saxpy[T](a: T, x: T[m, n], y: mut T[m, n]) { y = a * x + y; }")


def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    ops.saxpy(2, x, y)
    return y.sum()


def main() -> None:
    place = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.rand(2000, 1000, device=place).T
    y = torch.rand(1000, 2000, device=place)
    for function in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        wanted = 2 * x + y
        function(x, y)
        # This needs no wait, since it follows the kernel on the same stream.
        torch.testing.assert_close(y, wanted)
    print(f"saxpy on {place} agrees with PyTorch")


if __name__ == "__main__":
    main()
