"""Forward plus backward of plainly written kernels, beside the faster of eager PyTorch and torch.compile."""
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator

import torch
from torch.nn import functional

from results import BENCHMARKS, Benchmark, Error, Result

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples/gradients"
SOURCE = """
kernel layer_norm(x: bf16[m, n], gain: bf16[n], bias: bf16[n], y: out bf16[m, n]) {
    let level[i] = sum(f32(x[i, j]) for j) / f32(n);
    let scale[i] = rsqrt(sum(pow(f32(x[i, j]) - level[i], 2) for j) / f32(n) + 1e-5);
    y[i, j] = bf16((f32(x[i, j]) - level[i]) * scale[i] * f32(gain[j]) + f32(bias[j]));
}
kernel rms_norm(x: bf16[m, n], gain: bf16[n], y: out bf16[m, n]) {
    let scale[i] = rsqrt(sum(f32(x[i, j]) * f32(x[i, j]) for j) / f32(n) + 1e-6);
    y[i, j] = bf16(f32(x[i, j]) * scale[i] * f32(gain[j]));
}
kernel softmax(x: bf16[m, n], y: out bf16[m, n]) {
    let top[i] = max(f32(x[i, j]) for j);
    let total[i] = sum(exp(f32(x[i, j]) - top[i]) for j);
    y[i, j] = bf16(exp(f32(x[i, j]) - top[i]) / total[i]);
}
kernel cross_entropy(x: bf16[m, n], label: i64[m], y: out f32[m]) {
    let top[i] = max(f32(x[i, j]) for j);
    y[i] = top[i] + log(sum(exp(f32(x[i, j]) - top[i]) for j)) - f32(x[i, label[i]]);
}
kernel gated_mlp(x: bf16[m, d], gate: bf16[f, d], up: bf16[f, d], down: bf16[d, f], y: out bf16[m, d]) {
    let g[i, j] = f32(sum(x[i, p] * gate[j, p] for p));
    let hidden[i, j] = bf16(g[i, j] / (1 + exp(-g[i, j])) * f32(sum(x[i, p] * up[j, p] for p)));
    y[i, j] = sum(hidden[i, p] * down[j, p] for p);
}
kernel convolution(x: bf16[n, h, w, c], f: bf16[o, 3, 3, c], y: out bf16[n, h - 2, w - 2, o]) {
    y[b, i, j, k] = sum(x[b, i + u, j + v, p] * f[k, u, v, p] for u, v, p);
}
kernel causal_attention(q: bf16[b, h, n, d], k: bf16[b, h, n, d], v: bf16[b, h, n, d], y: out bf16[b, h, n, d]) {
    let score[g, a, i, j] = j <= i ? f32(sum(q[g, a, i, p] * k[g, a, j, p] for p)) * rsqrt(f32(d)) : -inf;
    let top[g, a, i] = max(score[g, a, i, j] for j);
    let weight[g, a, i, j] = exp(score[g, a, i, j] - top[g, a, i]);
    let total[g, a, i] = sum(weight[g, a, i, j] for j);
    y[g, a, i, p] = bf16(f32(sum(bf16(weight[g, a, i, j]) * v[g, a, j, p] for j)) / total[g, a, i]);
}
kernel waves(steps: i64, speed: f32[n, n], start: f32[n, n], energy: out f32) {
    var u = start;
    var rate: f32[n, n];
    for t in 0..steps {
        rate[i in 1..n - 1, j in 1..n - 1] += speed[i, j]
            * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]);
        u += rate;
    }
    energy = sum(u * u);
}
"""
TOLERANCE = 3e-2


def normal(*shape: int, scale: float = 1) -> Any:
    return (torch.randn(shape) * scale).bfloat16().requires_grad_()


def convolution(x: Any, f: Any) -> Any:
    return functional.conv2d(x.permute(0, 3, 1, 2), f.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


# Each has a target, its inputs and its peer.
LAYERS: dict[str, tuple[float, Callable[[], list[Any]], Callable[..., Any]]] = {
    "layer_norm": (1, lambda: [normal(16384, 4096), normal(4096), normal(4096)],
                   lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias)),
    "rms_norm": (1, lambda: [normal(16384, 4096), normal(4096)],
                 lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-6)),
    "softmax": (1, lambda: [normal(16384, 4096)], lambda x: torch.softmax(x, 1)),
    "cross_entropy": (1, lambda: [normal(8192, 32768), torch.randint(32768, (8192,))],
                      lambda x, label: functional.cross_entropy(x.float(), label, reduction="none")),
    "gated_mlp": (0.95, lambda: [normal(8192, 2048), *(normal(*shape, scale=0.02)
                                                       for shape in [(5632, 2048)] * 2 + [(2048, 5632)])],
                  lambda x, gate, up, down: (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T),
    "convolution": (0.75, lambda: [normal(64, 58, 58, 128), normal(128, 3, 3, 128, scale=0.03)], convolution),
    "causal_attention": (0.75, lambda: [normal(4, 16, 4096, 128) for _ in range(3)],
                         lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True)),
}


def worst_error(found: Any, wanted: Any) -> Error:
    errors = [float((ours.float() - right.float()).norm() / right.float().norm()) for ours, right in zip(found, wanted)]
    return Error(next((each for each in errors if not each <= TOLERANCE), max(errors)), TOLERANCE)


def layer(name: str, gpu: Any) -> Iterator[Result]:
    import krn

    target, make_inputs, peer = LAYERS[name]
    inputs = make_inputs()
    seed = torch.randn_like(peer(*inputs))

    def both_ways(forward: Callable[..., Any]) -> Any:
        result = forward(*inputs)
        return result.detach(), *torch.autograd.grad(result, [each for each in inputs if each.requires_grad], seed)

    ours = partial(both_ways, krn.jit(SOURCE)[name])
    peers = {"PyTorch": partial(both_ways, peer), "torch.compile": partial(both_ways, torch.compile(peer, dynamic=False))}
    error = worst_error(ours(), peers["PyTorch"]())
    peers["torch.compile"]()
    gpu.head_start *= 20  # Autograd takes the host longer than the GPU, most of all under torch.compile.
    yield gpu.race(f"{name}, forward and backward", ours, dict(peers), target, error, "gradients")


def normalised(x: Any, gain: Any) -> Any:
    return functional.rms_norm(x, gain.shape, gain, 1e-6)


def rotated(x: Any, cosines: Any, sines: Any) -> Any:
    first, second = x.float().reshape(*x.shape[:-1], -1, 2).unbind(-1)
    turned = torch.stack((first * cosines - second * sines, second * cosines + first * sines), -1)
    return turned.flatten(-2).to(x.dtype)


def llama_layer(x: Any, turns: tuple[Any, Any], heads: int, gains: list[Any], attention: list[Any], mlp: list[Any]) -> Any:
    h = normalised(x, gains[0])
    q, k, v = ((h @ each.T).view(*x.shape[:2], heads, -1) for each in attention[:3])
    q, k, v = (each.transpose(1, 2) for each in (rotated(q, *turns), rotated(k, *turns), v))
    x = x + functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(-2) @ attention[3].T
    h = normalised(x, gains[1])
    return x + (functional.silu(h @ mlp[0].T) * (h @ mlp[1].T)) @ mlp[2]


def llama_head(x: Any, gain: Any, embedding: Any, targets: Any) -> Any:
    return functional.cross_entropy((normalised(x, gain) @ embedding.T).flatten(0, 1).float(), targets.flatten().long())


def training_step(gpu: Any) -> Iterator[Result]:
    """The example model with 109 million parameters. The losses of its first steps are compared.

    The peer has a tensor for each matrix, and compiles its layer once for all twelve.
    """
    import krn

    model = krn.jit_file(EXAMPLES / "llama.krn")
    words, width, heads, hidden, layers = 32000, 768, 12, 2048, 12
    text = torch.randint(words, (16, 1025), dtype=torch.int32)
    tokens, targets = text[:, :-1].contiguous(), text[:, 1:].contiguous()
    weights = [normal(words, width, scale=0.02), torch.ones(2 * layers + 1, width, dtype=torch.bfloat16),
               normal(layers, 4, width, width, scale=0.02), normal(layers, 3, hidden, width, scale=0.02)]
    copies = [each.detach() for each in weights]
    gradients, moments = [torch.zeros_like(each) for each in copies], [torch.zeros(2, *each.shape) for each in copies]
    counts = iter(range(1, 1 << 30))
    (embedding,), gains, attention, mlp = leaves = [
        [part.clone().requires_grad_() for part in parts]
        for parts in ([copies[0]], copies[1], copies[2].flatten(0, 1), copies[3].flatten(0, 1))]
    optimiser = torch.optim.Adam([each for parts in leaves for each in parts], 3e-4, (0.9, 0.99), fused=True)
    layer, head = (torch.compile(each, dynamic=False, fullgraph=True) for each in (llama_layer, llama_head))
    angles = torch.arange(tokens.shape[1])[:, None, None] * 10000 ** (-torch.arange(0, width // heads, 2) / (width // heads))
    turns = angles.cos(), angles.sin()

    def ours() -> Any:
        loss, count = model.gradients(tokens, targets, heads, *copies, *gradients), next(counts)
        for arrays in zip(copies, gradients, moments):
            model.update(count, 3e-4, *arrays)
        return loss

    def theirs() -> Any:
        optimiser.zero_grad()
        x = functional.embedding(tokens, embedding)
        for k in range(layers):
            x = layer(x, turns, heads, gains[2 * k:2 * k + 2], attention[4 * k:4 * k + 4], mlp[3 * k:3 * k + 3])
        loss = head(x, gains[-1], embedding, targets)
        loss.backward()
        optimiser.step()
        return loss.detach()

    error = worst_error([ours() for _ in range(4)], [theirs() for _ in range(4)])
    yield gpu.race("training step, 109M parameters", ours, {"torch.compile": theirs}, 0.9, error, "gradients")


def waves(gpu: Any) -> Iterator[Result]:
    """The peer is the solver itself, so the gradient may take five times as long."""
    import krn

    solver = krn.jit(SOURCE).waves
    speed, start = 0.1 + 0.1 * torch.rand(2048, 2048), torch.randn(2048, 2048)
    ours = partial(solver.gradient("speed", "start"), 1000, speed, start, torch.ones(()))
    # The energy is quadratic in the first state, so Euler's theorem gives a check.
    error = worst_error([(ours()[1] * start).sum()], [2 * solver(1000, speed, start)])
    yield gpu.race("gradient of 1,000 steps of waves", ours, {"the solver": partial(solver, 1000, speed, start)}, 0.2,
                   error, "gradients")


BENCHMARKS.extend(Benchmark("gradients", f"{name}_gradient", partial(layer, name)) for name in LAYERS)
BENCHMARKS.extend(Benchmark("gradients", each.__name__, each) for each in (training_step, waves))
