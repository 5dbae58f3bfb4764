"""Stencils, pipelines of them, guarded element-wise steps and permutations, as a user would first write them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, float64, randn

Size = Callable[..., int]


def periodic_diffusion(size: Size) -> dict[str, Any]:
    """kernel k(u: f32[m, n], v: out f32[m, n]) {
        let around[i, j] = u[mod(i - 1, m), j] + u[mod(i + 1, m), j] + u[i, mod(j - 1, n)] + u[i, mod(j + 1, n)];
        v = u + 0.1 * (around - 4 * u);
    }"""

    def peer(u: Tensor) -> Tensor:
        return u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)

    return dict(inputs=[randn(size(16000), size(16000))], peer=peer, target=0.97)


def wave_eighth_order(size: Size) -> dict[str, Any]:
    """kernel k(u: f32[n + 8, n + 8, n + 8], old: f32[n, n, n], speed: f32[n, n, n], next: out f32[n, n, n]) {
        const WEIGHT = [1.6, -0.2, 0.025, -0.002];
        forall z in 4..n + 4, y in 4..n + 4, x in 4..n + 4 {
            var bend = -8.5 * u[z, y, x];
            const for r in 1..5 {
                bend += WEIGHT[r - 1] * (u[z - r, y, x] + u[z + r, y, x] + u[z, y - r, x] + u[z, y + r, x]
                                         + u[z, y, x - r] + u[z, y, x + r]);
            }
            next[z - 4, y - 4, x - 4] = 2 * u[z, y, x] - old[z - 4, y - 4, x - 4] + speed[z - 4, y - 4, x - 4] * bend;
        }
    }"""
    n = size(512)

    def peer(u: Tensor, old: Tensor, speed: Tensor) -> Tensor:
        def moved(axis: int, by: int) -> Tensor:
            return u[tuple(slice(4 + by * (d == axis), n + 4 + by * (d == axis)) for d in range(3))]

        bend = -8.5 * moved(0, 0)
        for r, weight in enumerate([1.6, -0.2, 0.025, -0.002], 1):
            bend = bend + weight * sum(moved(axis, by) for axis in range(3) for by in (-r, r))
        return 2 * moved(0, 0) - old + speed * bend

    return dict(inputs=[randn(n + 8, n + 8, n + 8), randn(n, n, n), randn(n, n, n)], peer=peer, target=1.3)


def box_sum(x: Tensor) -> Tensor:
    m, n = x.shape
    return sum((x[a : m - 2 + a, b : n - 2 + b] for a in range(3) for b in range(3) if a + b), x[:-2, :-2])


def harris_corners(size: Size) -> dict[str, Any]:
    """kernel k(u: f32[m + 4, n + 4], y: out f32[m, n]) {
        let gx[i in 0..m + 2, j in 0..n + 2] =
            u[i, j + 2] - u[i, j] + 2 * (u[i + 1, j + 2] - u[i + 1, j]) + u[i + 2, j + 2] - u[i + 2, j];
        let gy[i in 0..m + 2, j in 0..n + 2] =
            u[i + 2, j] - u[i, j] + 2 * (u[i + 2, j + 1] - u[i, j + 1]) + u[i + 2, j + 2] - u[i, j + 2];
        let xx[i in 0..m, j in 0..n] = sum(gx[i + a, j + b] * gx[i + a, j + b] for a in 0..3, b in 0..3);
        let yy[i in 0..m, j in 0..n] = sum(gy[i + a, j + b] * gy[i + a, j + b] for a in 0..3, b in 0..3);
        let xy[i in 0..m, j in 0..n] = sum(gx[i + a, j + b] * gy[i + a, j + b] for a in 0..3, b in 0..3);
        y = xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy);
    }"""

    def peer(u: Tensor) -> Tensor:
        across, down = u[:, 2:] - u[:, :-2], u[2:] - u[:-2]
        gx, gy = across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
        xx, yy, xy = box_sum(gx * gx), box_sum(gy * gy), box_sum(gx * gy)
        return xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy)

    return dict(inputs=[randn(size(8192) + 4, size(8192) + 4)], peer=peer, target=2.0)


def heat_in_place(size: Size) -> dict[str, Any]:
    """kernel k(start: f32[m, n], steps: i64, u: out f32[m, n]) {
        u = start;
        for t in 0..steps {
            u[1..m - 1, 1..n - 1] = 0.2 * (u[1..m - 1, 1..n - 1] + u[0..m - 2, 1..n - 1] + u[2..m, 1..n - 1]
                                           + u[1..m - 1, 0..n - 2] + u[1..m - 1, 2..n]);
        }
    }"""

    def peer(start: Tensor, steps: int) -> Tensor:
        u = start.clone()
        for _ in range(steps):
            u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u

    def copies(start: Tensor, steps: int) -> None:
        other = torch.empty_like(start)
        for _ in range(steps):
            other.copy_(start)

    start = randn(size(8192), size(8192))
    others = dict(copies=copies) if start.is_cuda else {}
    return dict(inputs=[start, 40], peer=peer, others=others, compile=False, target=1 / 0.6)


def horizontal_diffusion(size: Size) -> dict[str, Any]:
    """kernel k(u: f64[s, m + 4, n + 4], weight: f64[s, m, n], v: out f64[s, m, n]) {
        let bend[g, i in 0..m + 2, j in 0..n + 2] =
            4 * u[g, i + 1, j + 1] - u[g, i, j + 1] - u[g, i + 2, j + 1] - u[g, i + 1, j] - u[g, i + 1, j + 2];
        let down[g, i in 0..m + 1, j in 0..n] = bend[g, i + 1, j + 1] - bend[g, i, j + 1];
        let along[g, i in 0..m, j in 0..n + 1] = bend[g, i + 1, j + 1] - bend[g, i + 1, j];
        v[g, i, j] = u[g, i + 2, j + 2]
                     - weight[g, i, j] * (down[g, i + 1, j] - down[g, i, j] + along[g, i, j + 1] - along[g, i, j]);
    }"""

    def peer(u: Tensor, weight: Tensor) -> Tensor:
        bend = 4 * u[:, 1:-1, 1:-1] - u[:, :-2, 1:-1] - u[:, 2:, 1:-1] - u[:, 1:-1, :-2] - u[:, 1:-1, 2:]
        down, along = bend[:, :, 1:-1].diff(dim=1), bend[:, 1:-1].diff(dim=2)
        return u[:, 2:-2, 2:-2] - weight * (down.diff(dim=1) + along.diff(dim=2))

    s, n = size(64, 2), size(1024)
    return dict(inputs=[randn(s, n + 4, n + 4, dtype=float64), randn(s, n, n, dtype=float64)], peer=peer)


def clamped_blur(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, n], y: out f32[m, n]) {
        let wide[i in 0..m, j in 0..n] = sum(x[i, clamp(j + b, 0, n - 1)] for b in -2..3);
        y[i, j] = sum(wide[clamp(i + a, 0, m - 1), j] for a in -2..3) / 25;
    }"""

    def peer(x: Tensor) -> Tensor:
        m, n = x.shape
        padded = F.pad(x[None], (2, 2, 2, 2), mode="replicate")[0]
        wide = sum((padded[:, b : n + b] for b in range(1, 5)), padded[:, :n])
        return sum((wide[a : m + a] for a in range(1, 5)), wide[:m]) / 25

    return dict(inputs=[randn(size(8191, 9), size(8191, 9))], peer=peer)


def periodic_volume(size: Size) -> dict[str, Any]:
    """kernel k(u: f32[n, n, n], v: out f32[n, n, n]) {
        v[z, y, x] = u[(z + n - 1) % n, y, x] + u[(z + 1) % n, y, x] + u[z, (y + n - 1) % n, x] + u[z, (y + 1) % n, x]
                     + u[z, y, (x + n - 1) % n] + u[z, y, (x + 1) % n] - 6 * u[z, y, x];
    }"""
    return dict(inputs=[randn(size(384), size(384), size(384))],
                peer=lambda u: sum(u.roll(by, axis) for axis in range(3) for by in (1, -1)) - 6 * u)


def padded_pooling(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[s, c, 2 * h, 2 * w], y: out f32[s, c, h, w]) {
        y[g, e, i, j] = max(2 * i + a >= 0 && 2 * j + b >= 0 ? x[g, e, 2 * i + a, 2 * j + b] : -1e30
                            for a in -1..2, b in -1..2);
    }"""
    return dict(inputs=[randn(size(128, 2), size(64, 2), size(112), size(112))],
                peer=lambda x: F.max_pool2d(x, 3, 2, 1))


def halving_pool(size: Size) -> dict[str, Any]:
    """kernel k(x: f16[s, 2 * h, 2 * w], y: out f16[s, h, w]) {
        y[g, i, j] = f16(sum(f32(x[g, 2 * i + a, 2 * j + b]) for a in 0..2, b in 0..2) / 4);
    }"""
    return dict(inputs=[randn(size(4096, 2), size(224), size(224), dtype=float16)], peer=lambda x: F.avg_pool2d(x, 2))


def rotary_halves(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, n], turn: f32[period, n], y: out bf16[m, n]) {
        y[i, j] = bf16(f32(x[i, j]) * turn[i % period, j] + f32(j % 2 == 0 ? -x[i, j + 1] : x[i, j - 1]));
    }"""

    def peer(x: Tensor, turn: Tensor) -> Tensor:
        other = torch.stack([-x[:, 1::2], x[:, ::2]], 2).flatten(1)
        return (x * turn[torch.arange(len(x), device=x.device) % len(turn)] + other).to(bfloat16)

    return dict(inputs=[randn(size(1 << 20), 128, dtype=bfloat16), randn(size(2000, 3), 128)], peer=peer)


def masked_choice(size: Size) -> dict[str, Any]:
    """kernel k(pick: f32[n], a: f32[n], b: f32[n], bias: f32[c], y: out f32[n]) {
        y[i] = (pick[i] > 0 ? a[i] : b[i]) + bias[i % c];
    }"""
    n = size(1 << 26)
    return dict(inputs=[randn(n), randn(n), randn(n), randn(size(1000, 3))],
                peer=lambda pick, a, b, bias: a.where(pick > 0, b) + bias[torch.arange(n, device=a.device) % len(bias)])


def doubled_image(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[b, h, w], y: out f32[b, 2 * h, 2 * w]) {
        let tall[e, i in 0..2 * h, j] = 0.75 * x[e, i / 2, j] + 0.25 * x[e, min(max(i / 2 + 2 * (i % 2) - 1, 0), h - 1), j];
        y[e, i, j] = 0.75 * tall[e, i, j / 2] + 0.25 * tall[e, i, min(max(j / 2 + 2 * (j % 2) - 1, 0), w - 1)];
    }"""

    def peer(x: Tensor) -> Tensor:
        return F.interpolate(x[None], scale_factor=2, mode="bilinear")[0]

    return dict(inputs=[randn(size(256), size(256), size(256))], peer=peer)


def reversed_axes(size: Size) -> dict[str, Any]:
    """kernel k(x: f16[a, b, c, d, e], y: out f16[d, a, e, c, b]) { y = x.permute([3, 0, 4, 2, 1]); }"""
    return dict(inputs=[randn(size(32, 2), size(48), size(40, 3), size(56, 2), size(32), dtype=float16)],
                peer=lambda x: x.permute(3, 0, 4, 2, 1).contiguous())


def swapped_heads(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[a, b, c, d, e], y: out bf16[c, a, d, b, e]) { y = x.permute([2, 0, 3, 1, 4]); }"""
    return dict(inputs=[randn(size(32, 2), size(1024), 3, size(16, 2), size(64), dtype=bfloat16)],
                peer=lambda x: x.permute(2, 0, 3, 1, 4).contiguous())


def transposed_bytes(size: Size) -> dict[str, Any]:
    """kernel k(x: u8[m, n], y: out u8[n, m]) { y = x.transpose(); }"""
    return dict(inputs=[torch.randint(256, (size(16384), size(16384)), dtype=torch.uint8)],
                peer=lambda x: x.T.contiguous())


def odd_axes(size: Size) -> dict[str, Any]:
    """kernel k(x: f16[a, b, c, d, e], y: out f16[d, a, e, c, b]) { y = x.permute([3, 0, 4, 2, 1]); }"""
    return dict(inputs=[randn(size(31, 2), size(47), size(41, 3), size(53, 2), size(29), dtype=float16)],
                peer=lambda x: x.permute(3, 0, 4, 2, 1).contiguous())


def odd_transpose(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, n], y: out f32[n, m]) { y = x.transpose(); }"""
    return dict(inputs=[randn(size(7001, 9), size(5003, 7))], peer=lambda x: x.T.contiguous())


def turned_image(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, n, c], y: out f32[n, m, c]) { y = x.permute([1, 0, 2]); }"""
    return dict(inputs=[randn(size(3001, 9), size(4001, 7), 3)], peer=lambda x: x.transpose(0, 1).contiguous())


def joined_columns(size: Size) -> dict[str, Any]:
    """kernel k(a: bf16[m, p], b: bf16[m, q], y: out bf16[m, p + q]) { y[i, j] = j < p ? a[i, j] : b[i, j - p]; }"""
    return dict(inputs=[randn(size(65536), size(n, 5), dtype=bfloat16) for n in (1000, 333)],
                peer=lambda a, b: torch.cat([a, b], 1))
