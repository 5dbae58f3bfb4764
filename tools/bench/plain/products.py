"""Products whose factors are computed as they are loaded, and products of other types than real floats."""
from typing import Any, Callable

import torch
from torch.nn import functional

Size = Callable[..., int]


def convolution_channels_last(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[n, h, w, c], f: bf16[outputs, 3, 3, c], y: out bf16[n, h, w, outputs]) {
        let inside = |i, j| i >= 0 && i < h && j >= 0 && j < w;
        y[b, i, j, o] = bf16(sum((inside(i + u - 1, j + v - 1) ? f32(x[b, i + u - 1, j + v - 1, e]) : 0)
                                 * f32(f[o, u, v, e]) for u, v, e));
    }"""
    c = size(128)
    x, f = torch.randn(size(64), 56, 56, c, dtype=torch.bfloat16), torch.randn(c, 3, 3, c, dtype=torch.bfloat16)

    def peer(x: Any, f: Any) -> Any:
        return functional.conv2d(x.permute(0, 3, 1, 2), f.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)
    return dict(inputs=[x, f], target=0.8, compile=False, peer=peer)


def convolution_with_stride(size: Size) -> dict[str, Any]:
    """kernel k[T](x: T[n, c, h, w], f: T[outputs, c, 3, 3], y: out T[n, outputs, cdiv(h, 2), cdiv(w, 2)]) {
        let inside = |i, j| i >= 0 && i < h && j >= 0 && j < w;
        y[b, o, i, j] = T(sum((inside(2 * i + u - 1, 2 * j + v - 1) ? f32(x[b, e, 2 * i + u - 1, 2 * j + v - 1]) : 0)
                              * f32(f[o, e, u, v]) for e, u, v));
    }"""
    c = size(128)
    x, f = torch.randn(size(64), c, 56, 56, dtype=torch.bfloat16), torch.randn(2 * c, c, 3, 3, dtype=torch.bfloat16)
    return dict(inputs=[x, f], target=0.8, compile=False,
                peer=lambda x, f: functional.conv2d(x, f, stride=2, padding=1))


def convolution_weights_gradient(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[n, h + 2, w + 2, c], dy: bf16[n, h, w, outputs], df: out bf16[outputs, 3, 3, c]) {
        df[o, u, v, e] = bf16(sum(f32(dy[b, i, j, o]) * f32(x[b, i + u, j + v, e]) for b, i, j));
    }"""
    n, c = size(64), size(128)

    def peer(x: Any, dy: Any) -> Any:
        found = torch.nn.grad.conv2d_weight(x.permute(0, 3, 1, 2), (c, c, 3, 3), dy.permute(0, 3, 1, 2))
        return found.permute(0, 2, 3, 1)
    return dict(inputs=[torch.randn(n, side, side, c, dtype=torch.bfloat16) for side in (58, 56)], target=0.8,
                compile=False, peer=peer)


def convolution_channels_first(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[n, c, h, w], f: bf16[outputs, c, 3, 3], y: out bf16[n, outputs, h, w]) {
        let inside = |i, j| i >= 0 && i < h && j >= 0 && j < w;
        y[b, o, i, j] = bf16(sum((inside(i + u - 1, j + v - 1) ? f32(x[b, e, i + u - 1, j + v - 1]) : 0)
                                 * f32(f[o, e, u, v]) for e, u, v));
    }"""
    c = size(128)
    x, f = torch.randn(size(64), c, 56, 56, dtype=torch.bfloat16), torch.randn(c, c, 3, 3, dtype=torch.bfloat16)
    return dict(inputs=[x, f], target=0.8, compile=False, peer=lambda x, f: functional.conv2d(x, f, padding=1))


def small_products(size: Size) -> dict[str, Any]:
    """kernel k(a: bf16[s, m, d], b: bf16[s, d, n], c: out bf16[s, m, n]) {
        c[g, i, j] = sum(a[g, i, p] * b[g, p, j] for p);
    }"""
    return dict(inputs=[torch.randn(size(16384), 64, 64, dtype=torch.bfloat16) for _ in range(2)], target=0.95,
                compile=False, peer=torch.bmm)


def int8_weights(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, d], w: i8[n, d], scale: bf16[n], y: out bf16[m, n]) {
        y[i, j] = bf16(sum(f32(x[i, p]) * f32(w[j, p]) for p) * f32(scale[j]));
    }"""
    d, n = size(8192), size(28672)
    w = torch.randint(-127, 128, (n, d), dtype=torch.int8)
    # The peer reads twice the bytes.
    wide = w.to(torch.bfloat16)
    return dict(inputs=[torch.randn(16, d, dtype=torch.bfloat16), w, torch.randn(n, dtype=torch.bfloat16)], target=1.6,
                compile=False, peer=lambda x, w, scale: x @ wide.T * scale)


def four_bit_weights(size: Size) -> dict[str, Any]:
    """kernel k(x: f16[m, d], w: u8[n, d / 2], scale: f16[n, d / 128], y: out f16[m, n]) {
        y[i, j] = f16(sum(f32(x[i, p]) * f32(f16(i32(w[j, p / 2] >> p % 2 * 4 & 15) - 8) * scale[j, p / 128]) for p));
    }"""
    d, n = size(8192), size(28672)
    w, scale = torch.randint(256, (n, d // 2), dtype=torch.uint8), torch.rand(n, d // 128, dtype=torch.float16)
    # The peer reads four times the bytes.
    wide = (torch.stack([w & 15, w >> 4], 2).reshape(n, d).half() - 8) * scale.repeat_interleave(128, 1)
    return dict(inputs=[torch.randn(8, d, dtype=torch.float16), w, scale], target=2, compile=False,
                peer=lambda x, w, scale: x @ wide.T)


def int8_product(size: Size) -> dict[str, Any]:
    """kernel k(a: i8[m, d], b: i8[n, d], c: out i32[m, n]) { c[i, j] = sum(i32(a[i, p]) * i32(b[j, p]) for p); }"""
    return dict(inputs=[torch.randint(-128, 128, (size(4096), size(4096)), dtype=torch.int8) for _ in range(2)],
                target=0.95, compile=False, peer=lambda a, b: torch._int_mm(a, b.T))


def fp8_product(size: Size) -> dict[str, Any]:
    """kernel k(a: f8e4m3[m, d], b: f8e4m3[n, d], c: out bf16[m, n]) {
        c[i, j] = bf16(sum(f32(a[i, p]) * f32(b[j, p]) for p));
    }"""
    one = torch.ones(())
    return dict(inputs=[torch.randn(size(8192), size(8192)).to(torch.float8_e4m3fn) for _ in range(2)], target=0.95,
                compile=False, peer=lambda a, b: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16))


def complex_product(size: Size) -> dict[str, Any]:
    """kernel k(a: c64[m, d], b: c64[d, n], c: out c64[m, n]) { c[i, j] = sum(a[i, p] * b[p, j] for p); }"""
    return dict(inputs=[torch.randn(size(2048), size(2048), dtype=torch.complex64) for _ in range(2)], target=0.85,
                compile=False, peer=torch.matmul)
