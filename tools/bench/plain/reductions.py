"""Reductions as one would first write them: dependent ones, rows with columns, small vectors and ragged ranges."""
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, randn

Size = Callable[..., int]


def variance(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[n], spread: out f32, mean: out f32) {
        let centre = sum(x) / f32(n);
        spread = sum((x - centre) * (x - centre)) / f32(n - 1);
        mean = centre;
    }"""
    return dict(inputs=[randn(size(1 << 28)) + 1], peer=torch.var_mean, target=0.97)


def cross_entropy(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, n], label: i64[m], loss: out f32[m], dx: out bf16[m, n]) {
        let top[i] = max(f32(x[i, j]) for j);
        let level[i] = top[i] + log(sum(exp(f32(x[i, j]) - top[i]) for j));
        loss[i] = level[i] - f32(x[i, label[i]]);
        dx[i, j] = bf16(exp(f32(x[i, j]) - level[i]) - f32(j == label[i]));
    }"""
    m, n = size(4096), size(128256)

    def peer(x: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        level = x.float().logsumexp(1, keepdim=True)
        is_label = torch.arange(n, device=x.device) == label[:, None]
        return (level - x.gather(1, label[:, None]))[:, 0], ((x - level).exp() - is_label.float()).to(bfloat16)
    return dict(inputs=[randn(m, n, dtype=bfloat16), torch.randint(n, (m,))], peer=peer, target=1.35)


def long_layer_norm(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, n], y: out f32[m, n]) {
        let mean[i] = sum(x[i, j] for j) / f32(n);
        let spread[i] = sum((x[i, j] - mean[i]) * (x[i, j] - mean[i]) for j) / f32(n);
        y[i, j] = (x[i, j] - mean[i]) * rsqrt(spread[i] + 1e-5);
    }"""
    n = size(1 << 18)
    return dict(inputs=[randn(size(512), n)], peer=lambda x: F.layer_norm(x, (n,)))


def batch_norm(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[s, c, n], y: out f32[s, c, n]) {
        let mean[e] = sum(x[g, e, j] for g, j) / f32(s * n);
        let spread[e] = sum(pow(x[g, e, j] - mean[e], 2) for g, j) / f32(s * n);
        y[g, e, j] = (x[g, e, j] - mean[e]) * rsqrt(spread[e] + 1e-5);
    }"""
    return dict(inputs=[randn(size(128), size(256), size(3136))],
                peer=lambda x: F.batch_norm(x, None, None, training=True))


def column_softmax(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, n], y: out f32[m, n]) {
        let top[j] = max(x[i, j] for i);
        let total[j] = sum(exp(x[i, j] - top[j]) for i);
        y[i, j] = exp(x[i, j] - top[j]) / total[j];
    }"""
    return dict(inputs=[randn(size(8192), size(16384))], peer=lambda x: x.softmax(0))


def layer_norm_backward(size: Size) -> dict[str, Any]:
    """kernel k(dy: f32[m, n], x: f32[m, n], w: f32[n], mean: f32[m, 1], scale: f32[m, 1],
                dx: out f32[m, n], dw: out f32[n], db: out f32[n]) {
        let unit[i, j] = (x[i, j] - mean[i, 0]) * scale[i, 0];
        let along[i] = sum(dy[i, j] * w[j] * unit[i, j] for j) / f32(n);
        let level[i] = sum(dy[i, j] * w[j] for j) / f32(n);
        dx[i, j] = (dy[i, j] * w[j] - unit[i, j] * along[i] - level[i]) * scale[i, 0];
        dw[j] = sum(dy[i, j] * unit[i, j] for i);
        db[j] = sum(dy[i, j] for i);
    }"""
    m, n = size(65536), size(2048)
    x, w = randn(m, n), randn(n)
    _, mean, scale = torch.native_layer_norm(x, (n,), w, w, 1e-5)

    def peer(dy: Tensor, x: Tensor, w: Tensor, mean: Tensor, scale: Tensor) -> Any:
        return torch.ops.aten.native_layer_norm_backward(dy, x, [n], mean, scale, w, w, [True] * 3)
    return dict(inputs=[randn(m, n), x, w, mean, scale], peer=peer, target=1.0)


def bias_backward(size: Size) -> dict[str, Any]:
    """kernel k(dy: bf16[m, n], y: bf16[m, n], dx: out bf16[m, n], db: out f32[n]) {
        let slope[i, j] = f32(dy[i, j]) * (1 - f32(y[i, j]) * f32(y[i, j]));
        dx = bf16(slope);
        db[j] = sum(slope[i, j] for i);
    }"""
    def peer(dy: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        slope = dy.float() * (1 - y.float() * y.float())
        return slope.to(bfloat16), slope.sum(0)
    return dict(inputs=[randn(size(32768), size(4096), dtype=bfloat16) for _ in range(2)], peer=peer)


def gravity(size: Size) -> dict[str, Any]:
    """kernel k(at: f32[n, 3], mass: f32[n], pull: out f32[n, 3]) {
        let d[i, j, c] = at[j, c] - at[i, c];
        let near[i, j] = rsqrt(sum(d[i, j, c] * d[i, j, c] for c) + 0.01);
        pull[i, c] = sum(d[i, j, c] * mass[j] * near[i, j] * near[i, j] * near[i, j] for j);
    }"""
    def peer(at: Tensor, mass: Tensor) -> Tensor:
        d = at[None] - at[:, None]
        return (d * (mass * ((d * d).sum(2) + 0.01).rsqrt() ** 3)[..., None]).sum(1)
    return dict(inputs=[randn(size(16384), 3), torch.rand(size(16384))], peer=peer, target=2.5)


def kernel_density(size: Size) -> dict[str, Any]:
    """kernel k(at: f32[m, 2], samples: f32[n, 2], y: out f32[m]) {
        y[i] = sum(exp(-sum(pow(at[i, c] - samples[j, c], 2) for c)) for j);
    }"""
    return dict(inputs=[randn(size(16384), 2), randn(size(32768), 2)],
                peer=lambda at, samples: (-((at[:, None] - samples) ** 2).sum(2)).exp().sum(1))


def rotations(size: Size) -> dict[str, Any]:
    """kernel k(a: f32[s, 3, 3], b: f32[s, 3, 3], c: out f32[s, 3, 3]) {
        c[g, i, j] = sum(a[g, i, p] * b[g, p, j] for p);
    }"""
    return dict(inputs=[randn(size(1 << 23), 3, 3) for _ in range(2)],
                peer=lambda a, b: (a[..., None] * b[:, None]).sum(2))


def sparse_product(size: Size) -> dict[str, Any]:
    """kernel k(start: i32[m + 1], column: i32[z], value: f32[z], x: f32[m], y: out f32[m]) {
        y[i] = sum(value[p] * x[column[p]] for p in start[i]..start[i + 1]);
    }"""
    m = size(1 << 21)
    counts = torch.randint(16, 48, (m,))
    start = F.pad(counts.cumsum(0), (1, 0)).int()
    row = torch.arange(m).repeat_interleave(counts)
    column = ((row + 3 * (torch.arange(len(row)) - start[row])) % m).int()
    value = randn(len(row))
    matrix = torch.sparse_csr_tensor(start, column, value, (m, m))
    return dict(inputs=[start, column, value, randn(m)], peer=lambda start, column, value, x: matrix @ x, compile=False)


def segment_sums(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[z], start: i64[m + 1], y: out f32[m]) { y[i] = sum(x[p] for p in start[i]..start[i + 1]); }"""
    lengths = (torch.rand(size(4096)) ** -1.1 * size(1024, 2)).long().clamp(max=size(1 << 23))
    start = F.pad(lengths.cumsum(0), (1, 0))

    def peer(x: Tensor, start: Tensor) -> Tensor:
        return torch.segment_reduce(x, "sum", offsets=start, unsafe=True)

    return dict(inputs=[torch.rand(int(start[-1])), start], peer=peer, compile=False)


def padded_sums(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, n], count: i64[m], y: out f32[m]) { y[i] = sum(x[i, j] for j in 0..count[i]); }"""
    m, n = size(32768), size(4096)
    return dict(inputs=[randn(m, n), torch.randint(n, (m,))],
                peer=lambda x, count: torch.where(torch.arange(n, device=x.device) < count[:, None], x, 0).sum(1))


def odd_cross_entropy(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, n], label: i64[m], dx: out bf16[m, n]) {
        let top[i] = max(f32(x[i, j]) for j);
        let total[i] = sum(exp(f32(x[i, j]) - top[i]) for j);
        dx[i, j] = bf16(exp(f32(x[i, j]) - top[i]) / total[i] - f32(j == label[i]));
    }"""
    m, n = size(4096), size(50257, 9)

    def peer(x: Tensor, label: Tensor) -> Tensor:
        return (x.float().softmax(1) - (torch.arange(n, device=x.device) == label[:, None]).float()).to(bfloat16)
    return dict(inputs=[randn(m, n, dtype=bfloat16), torch.randint(n, (m,))], peer=peer)


def long_softmax_backward(size: Size) -> dict[str, Any]:
    """kernel k(y: bf16[m, n], dy: bf16[m, n], dx: out bf16[m, n]) {
        let along[i] = sum(f32(y[i, j]) * f32(dy[i, j]) for j);
        dx[i, j] = bf16(f32(y[i, j]) * (f32(dy[i, j]) - along[i]));
    }"""
    return dict(inputs=[randn(size(1024), size(131072), dtype=bfloat16) for _ in range(2)],
                peer=lambda y, dy: (y * (dy - (y.float() * dy).sum(1, keepdim=True))).to(bfloat16))


def short_softmax(size: Size) -> dict[str, Any]:
    """kernel k(x: f16[m, n], y: out f16[m, n]) {
        let top[i] = max(f32(x[i, j]) for j);
        let total[i] = sum(exp(f32(x[i, j]) - top[i]) for j);
        y[i, j] = f16(exp(f32(x[i, j]) - top[i]) / total[i]);
    }"""
    return dict(inputs=[randn(size(1 << 22), 17, dtype=torch.float16)], peer=lambda x: x.softmax(1))


def products_of_any_size(size: Size) -> dict[str, Any]:
    """kernel k(a: f32[s, m, d], b: f32[s, d, n], c: out f32[s, m, n]) {
        c[g, i, j] = sum(a[g, i, p] * b[g, p, j] for p);
    }"""
    return dict(inputs=[randn(size(1 << 22), 3, 3) for _ in range(2)],
                peer=lambda a, b: (a[..., None] * b[:, None]).sum(2))


def unit_vectors(size: Size) -> dict[str, Any]:
    """kernel k(v: f32[n, 3], unit: out f32[n, 3]) {
        let scale[i] = rsqrt(sum(v[i, c] * v[i, c] for c));
        unit[i, c] = v[i, c] * scale[i];
    }"""
    return dict(inputs=[randn(size(1 << 24), 3)], peer=lambda v: v * (v * v).sum(1, keepdim=True).rsqrt())
