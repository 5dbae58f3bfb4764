"""Products whose elements are used up along each row: attention in its forms, and searches."""
from functools import cache
from typing import Any, Callable

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Size = Callable[..., int]


def operands(size: Size, depth: int = 128, shared: int = 1) -> list[Any]:
    heads, length = size(16, 4), size(4096)
    return [torch.randn(size(4, 1), each, length, depth, dtype=torch.bfloat16) for each in (heads, heads // shared, heads // shared)]


def beside_cudnn(inputs: list[Any], target: float, **options: Any) -> dict[str, Any]:
    def peer(q: Any, k: Any, v: Any) -> Any:
        return functional.scaled_dot_product_attention(q, k, v, **options)

    def cudnn(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return peer(q, k, v)

    return dict(inputs=inputs, peer=peer, others={"cuDNN": cudnn}, compile=False, target=target)


@cache
def flex() -> Any:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=False)


def attention(size: Size) -> dict[str, Any]:
    """kernel k(q: bf16[b, h, m, 128], keys: bf16[b, h, n, 128], v: bf16[b, h, n, 128], o: out bf16[b, h, m, 128]) {
        let s[g, e, i, j] = sum(f32(q[g, e, i, p]) * f32(keys[g, e, j, p]) for p) / sqrt(f32(128));
        let top[g, e, i] = max(s[g, e, i, j] for j);
        let w[g, e, i, j] = exp(s[g, e, i, j] - top[g, e, i]);
        o[g, e, i, p] = bf16(sum(f32(bf16(w[g, e, i, j])) * f32(v[g, e, j, p]) for j) / sum(w[g, e, i, j] for j));
    }"""
    return beside_cudnn(operands(size), 0.9)


def causal_attention(size: Size) -> dict[str, Any]:
    """kernel k(q: bf16[b, h, n, d], keys: bf16[b, shared, n, d], v: bf16[b, shared, n, d], o: out bf16[b, h, n, d]) {
        let rep = h / shared;
        let s[g, e, i, j] = j <= i ? sum(f32(q[g, e, i, p]) * f32(keys[g, e / rep, j, p]) for p) / sqrt(f32(d)) : -inf;
        let top[g, e, i] = max(s[g, e, i, j] for j);
        let w[g, e, i, j] = exp(s[g, e, i, j] - top[g, e, i]);
        let total[g, e, i] = sum(w[g, e, i, j] for j);
        o[g, e, i, p] = bf16(sum(f32(bf16(w[g, e, i, j] / total[g, e, i])) * f32(v[g, e / rep, j, p]) for j));
    }"""
    return beside_cudnn(operands(size), 0.85, is_causal=True)


def causal_attention_64(size: Size) -> dict[str, Any]:
    return beside_cudnn(operands(size, depth=64), 0.85, is_causal=True)


def grouped_queries(size: Size) -> dict[str, Any]:
    return beside_cudnn(operands(size, shared=4), 0.85, is_causal=True, enable_gqa=True)


causal_attention_64.__doc__ = grouped_queries.__doc__ = causal_attention.__doc__


def sliding_window(size: Size) -> dict[str, Any]:
    """kernel k(q: bf16[b, h, n, 128], keys: bf16[b, h, n, 128], v: bf16[b, h, n, 128], o: out bf16[b, h, n, 128]) {
        let dot[g, e, i, j] = sum(f32(q[g, e, i, p]) * f32(keys[g, e, j, p]) for p);
        let s[g, e, i, j] = j <= i && i - j < 1024 ? dot[g, e, i, j] * rsqrt(f32(128)) : -inf;
        let top[g, e, i] = max(s[g, e, i, j] for j);
        let w[g, e, i, j] = exp(s[g, e, i, j] - top[g, e, i]);
        o[g, e, i, p] = bf16(sum(f32(bf16(w[g, e, i, j])) * f32(v[g, e, j, p]) for j) / sum(w[g, e, i, j] for j));
    }"""
    from torch.nn.attention.flex_attention import create_block_mask

    inputs = operands(size)
    length = inputs[0].shape[2]
    mask = create_block_mask(lambda g, e, i, j: (j <= i) & (i - j < 1024), None, None, length, length, inputs[0].device)
    return dict(inputs=inputs, peer=lambda q, k, v: flex()(q, k, v, block_mask=mask), compile=False, target=0.85)


def soft_cap_with_bias(size: Size) -> dict[str, Any]:
    """kernel k(q: bf16[b, h, n, 128], keys: bf16[b, h, n, 128], v: bf16[b, h, n, 128], slope: f32[h], o: out bf16[b, h, n, 128]) {
        let dot[g, e, i, j] = sum(f32(q[g, e, i, p]) * f32(keys[g, e, j, p]) for p) / sqrt(f32(128));
        let s[g, e, i, j] = 30 * tanh(dot[g, e, i, j] / 30) - slope[e] * f32(abs(i - j));
        let top[g, e, i] = max(s[g, e, i, j] for j);
        let w[g, e, i, j] = exp(s[g, e, i, j] - top[g, e, i]);
        o[g, e, i, p] = bf16(sum(f32(bf16(w[g, e, i, j])) * f32(v[g, e, j, p]) for j) / sum(w[g, e, i, j] for j));
    }"""
    def peer(q: Any, k: Any, v: Any, slope: Any) -> Any:
        return flex()(q, k, v, score_mod=lambda s, g, e, i, j: 30 * torch.tanh(s / 30) - slope[e] * (i - j).abs())

    inputs = operands(size)
    return dict(inputs=[*inputs, torch.rand(inputs[0].shape[1]) / 64], peer=peer, compile=False, target=0.85)


def decode_attention(size: Size) -> dict[str, Any]:
    """kernel k(q: bf16[b, h, 4, 128], keys: bf16[b, h, n, 128], v: bf16[b, h, n, 128], o: out bf16[b, h, 4, 128]) {
        let s[g, e, i, j] = sum(f32(q[g, e, i, p]) * f32(keys[g, e, j, p]) for p) / sqrt(f32(128));
        let top[g, e, i] = max(s[g, e, i, j] for j);
        let w[g, e, i, j] = exp(s[g, e, i, j] - top[g, e, i]);
        o[g, e, i, p] = bf16(sum(w[g, e, i, j] * f32(v[g, e, j, p]) for j) / sum(w[g, e, i, j] for j));
    }"""
    return beside_cudnn([torch.randn(size(32, 2), size(8, 2), rows, 128, dtype=torch.bfloat16) for rows in (4, size(4096), size(4096))], 0.95)


def nearest_centre(size: Size) -> dict[str, Any]:
    """kernel k(x: f32[m, d], centres: f32[n, d], label: out i64[m]) {
        let offset[j] = sum(centres[j, p] * centres[j, p] for p) / 2;
        label[i] = argmin(offset[j] - sum(x[i, p] * centres[j, p] for p) for j);
    }"""
    return dict(inputs=[torch.randn(size(1 << 19), 64), torch.randn(size(1024), 64)], target=1.3, tolerance=1e-4,
                peer=lambda x, centres: (centres.square().sum(1) / 2 - x @ centres.T).argmin(1))


def product_log_sum_exp(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, d], w: bf16[n, d], y: out f32[m]) {
        let z[i, j] = sum(f32(x[i, p]) * f32(w[j, p]) for p);
        let top[i] = max(z[i, j] for j);
        y[i] = top[i] + log(sum(exp(z[i, j] - top[i]) for j));
    }"""
    inputs = [torch.randn(size(4096), size(2048), dtype=torch.bfloat16), torch.randn(size(32768), size(2048), dtype=torch.bfloat16) / 32]
    return dict(inputs=inputs, target=0.9, tolerance=1e-2, peer=lambda x, w: (x @ w.T).float().logsumexp(1))


def product_cross_entropy(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, 128], w: bf16[n, 128], label: i64[m], loss: out f32[m]) {
        let z[i, j] = sum(f32(x[i, p]) * f32(w[j, p]) for p);
        let top[i] = max(z[i, j] for j);
        loss[i] = top[i] + log(sum(exp(z[i, j] - top[i]) for j)) - z[i, label[i]];
    }"""
    m, n = size(16384), size(32768)
    inputs = [torch.randn(m, 128, dtype=torch.bfloat16), torch.randn(n, 128, dtype=torch.bfloat16) / 8, torch.randint(n, (m,))]
    return dict(inputs=inputs, target=1, tolerance=1e-2,
                peer=lambda x, w, label: functional.cross_entropy((x @ w.T).float(), label, reduction="none"))


def gated_mlp(size: Size) -> dict[str, Any]:
    """kernel k(x: bf16[m, d], gate: bf16[n, d], up: bf16[n, d], y: out bf16[m, n]) {
        let g[i, j] = sum(f32(x[i, p]) * f32(gate[j, p]) for p);
        y[i, j] = bf16(g[i, j] / (1 + exp(-g[i, j])) * sum(f32(x[i, p]) * f32(up[j, p]) for p));
    }"""
    weights = [torch.randn(size(14336), size(4096), dtype=torch.bfloat16) / 64 for _ in range(2)]
    return dict(inputs=[torch.randn(size(4096), size(4096), dtype=torch.bfloat16), *weights], target=1,
                peer=lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T))
