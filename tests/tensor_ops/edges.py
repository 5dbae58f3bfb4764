"""Runs docs/examples/tensor_ops where numbers overflow, are not finite or are absent, and with wrong shapes."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import references as ref
from numpy import inf, nan
from run import EXAMPLES

IMPORTS = "".join(f'import "{path.name}";\n' for path in sorted(EXAMPLES.glob("*.krn")))
# Relative to each element: one rounding, and a little for the steps before it.
TOLERANCES = {"f16": 1.1 * 2**-11, "bf16": 1.1 * 2**-8, "f32": 1e-5, "f64": 1e-12}
UNIT = "windows.Window(1, 0, 1)"


@dataclass
class Tensor:
    """`start` must be exact in `type`. With `wanted`, the tensor is written."""

    type: str
    start: object
    wanted: object = None

    def data(self):
        if self.type == "bf16":
            return (np.array(self.start, "f4").view("u4") >> 16).astype("u2").view("V2")
        return np.array(self.start, f"{self.type[0]}{int(self.type[1:]) // 8}")


def result(kind, wanted):
    return Tensor(kind, np.zeros(np.shape(wanted)), wanted)


def case(calls, kind, **tensors):
    """`y` and the gradients other than `dy` are results, of type `kind` like the inputs, unless a Tensor says more."""

    def tensor(name, value):
        is_result = name == "y" or (name.startswith("d") and name != "dy")
        if isinstance(value, Tensor):
            return value
        return result(kind, value) if is_result else Tensor(kind, value)

    return calls, {name: tensor(name, value) for name, value in tensors.items()}


def axes():
    x = np.arange(24.0).reshape(2, 3, 4) % 7
    yield case("reductions.softmax[-2](x, y);", "f32", x=x, y=ref.softmax(x, -2))
    yield case("reductions.sum[-3, 2](x, y);", "f32", x=x, y=x.sum((0, 1)))
    yield case("reductions.max[-2](x, y);", "f32", x=x, y=x.max(-2, keepdims=True))
    yield case("reductions.softmax[-1](x, y);", "f32", x=5, y=1)
    yield case("movement.concat[-1](x, x, y);", "f32", x=x, y=np.concatenate([x, x], -1))
    yield case("movement.stack[-1](x, 1, y);", "f32", x=x, y=np.stack([0 * x, x], -1))
    yield case("movement.slice[-2](x, 1, 3, 1, y);", "f32", x=x, y=x[:, 1:])
    yield case("movement.roll[-2](x, i64.min, y);", "f32", x=x, y=np.roll(x, -(2**63) % 3, -2))
    index = np.array([[2, 0], [1, 1]])
    yield case("movement.gather[-2](x, at, y);", "f32", x=x, at=Tensor("i32", index), y=ref.gather(x, index))


def halves():
    n = 70000
    wave = np.resize([300.0, -300, 0, 0], n) + 1000
    unit = (wave - 1000) / wave.std()
    yield case("reductions.mean[0](x, y); reductions.mean_grad[0](dy, dx);", "f16", x=wave, y=1000, dy=1024,
               dx=np.full(n, 1024 / n))
    yield case("reductions.variance[0](x, y); reductions.variance_grad[0](x, dy, dx);", "f16", x=wave, y=45000, dy=1,
               dx=2 * (wave - 1000) / n)
    yield case("reductions.normalise[0](x, 1e-8, y); reductions.normalise_grad[0](x, 1e-8, dy, dx);", "f16", x=wave,
               y=unit, dy=np.ones(n), dx=np.zeros(n))
    yield case("reductions.normalise[0](x, 1e-8, y);", "f16", x=[3, 3], y=[0, 0])
    yield case("reductions.softmax[0](x, y);", "f16", x=np.zeros(2**17), y=np.full(2**17, 2**-17))
    yield case("reductions.logsumexp[0](x, y);", "f16", x=np.zeros(n), y=np.log(n))
    yield case("reductions.logsumexp[0](x, y); reductions.logsumexp_grad[0](x, y, dy, dx);", "bf16", x=[1024, 1024],
               y=1024 + np.log(2), dy=1, dx=[0.5, 0.5])
    yield case("unary.sigmoid(x, y);", "f16", x=[-9.5, 12], y=ref.sigmoid(np.array([-9.5, 12])))
    yield case("unary.recip_grad(x, dy, dx);", "f16", x=[512, 2**-14], dy=[1024, 2**-14], dx=[-(2**-8), -(2**14)])
    yield case("unary.square_grad(x, dy, dx);", "f16", x=[0.25], dy=[2**15], dx=[2**14])
    yield case("unary.exp_grad(x, dy, dx);", "f16", x=[12], dy=[0.125], dx=[np.exp(12) / 8])
    yield case("unary.fast_gelu_grad(x, dy, dx);", "f16", x=[-60000, 60000], dy=[1, 1], dx=[0, 1])
    yield case("unary.pow(x, 1.0 / 3, y);", "bf16", x=[2**60], y=[2**20])
    yield case("binary.div_grad(a, b, dy, da, db);", "f16", a=[512], b=[512], dy=[512], da=[1], db=[-1])
    yield case("binary.div_grad(a, b, dy, da, db);", "f32", a=[2**80], b=[2**80], dy=[1], da=[2**-80], db=[-(2**-80)])
    yield case("binary.huber(a, b, 512, y);", "f16", a=[300], b=[0], y=[45000])
    yield case("images.average_pool(x, 260, windows.Window(260, 0, 1), y);", "f16", x=np.full((260, 260), 2), y=[[2]])
    yield case("images.upscale_bilinear(x, y);", "f16", x=[[1, 2]], y=[np.linspace(1, 2, n)])
    yield case("images.upscale_bilinear_grad(dy, dx);", "bf16", dy=np.ones((1, 2048)), dx=[[1024, 1024]])
    yield case("movement.gather_grad[0](at, dy, dx);", "f16", at=Tensor("i32", np.zeros(4096)), dy=np.ones(4096),
               dx=[4096, 0])
    yield case(f"convolutions.conv1d(x, f, {UNIT}, y);", "f16", x=[[[512, -511]]], f=[[[512, 512]]], y=[[[512]]])
    yield case(f"convolutions.conv_transpose2d(x, f, {UNIT}, {UNIT}, y);", "f16", x=[[[[512]], [[-511]]]],
               f=[[[[512]]], [[[512]]]], y=[[[[512]]]])


def optimisers():
    grad, w, zero = np.array([0.5, 0, -(2**-14), 300]), np.ones(4), np.zeros(4)
    decay, plain = "optimisers.Decay[T](0, 0)", {"l2": 0, "decoupled": 0}
    after = ref.adam(grad, w, zero, zero, 1, 0.125, 0.9, 0.999, 1e-8, **plain)
    for kind in "bf16", "f16":
        adam = f"const T = {kind}; optimisers.adam(grad, 1, 0.125, 0.9, 0.999, 1e-8, {decay}, w, m, v);"
        yield case(adam, kind, grad=grad, w=Tensor(kind, w, after["w"]), m=result(kind, after["m"]),
                   v=result(kind, after["v"]))
    yield case(adam, "f16", grad=grad, w=Tensor("f16", w, after["w"]), m=result("f32", after["m"]),
               v=Tensor("f32", zero, (1 - float(np.float32(0.999))) * grad**2))
    # A steady gradient, whose variance was rounded to below zero.
    after = ref.rmsprop(1, 8192, 1, 1, 0, 0.125, 0.99, 1e-8, 0, True, **plain)
    yield case(f"const T = bf16; optimisers.rmsprop(grad, 0.125, 0.99, 1e-8, 0, true, {decay}, w, square, mean, v);",
               "bf16", grad=1, w=Tensor("bf16", 8192, after["w"]), square=Tensor("bf16", 1 - 2**-8, 1),
               mean=Tensor("bf16", 1, 1), v=result("bf16", after["velocity"]))


def integers():
    yield case("reductions.sum[0](x, y);", "i8", x=[100, 100], y=result("i64", 200))
    yield case("reductions.sum[0](x, y);", "u32", x=[2**32 - 1, 2], y=result("i64", 2**32 + 1))
    yield case("reductions.mean[0](x, y);", "i32", x=[2**31 - 1, 2**31 - 2], y=result("f64", 2**31 - 1.5))
    yield case("reductions.mean[0](x, y);", "u8", x=np.full(256, 200), y=200)
    yield case("reductions.variance[0](x, y);", "i8", x=[-100, 101], y=result("f64", 100.5**2))
    yield case(f"images.average_pool(x, 16, {UNIT}, y);", "u8", x=np.full((16, 16), 255), y=[[255]])
    yield case("images.max_pool(x, 2, windows.Window(2, 1, 1), y);", "i8", x=[[-5, -6]], y=[[-5, -6]])
    yield case("images.upscale_bilinear(x, y);", "u8", x=[[0, 254]], y=[[0, 85, 169, 254]])
    yield case(f"convolutions.conv1d(x, f, {UNIT}, y);", "i8", x=[[[100, 100]]], f=[[[100, 100]]],
               y=result("i32", [[[20000]]]))


def not_finite():
    rows = [[-inf, -inf], [inf, 1e30], [-inf, 3], [nan, inf]]
    yield case("reductions.logsumexp[1](x, y);", "f32", x=rows, y=[-inf, inf, 3, nan])
    yield case("reductions.softmax[1](x, y);", "f32", x=rows, y=[[nan, nan], [nan, nan], [0, 1], [nan, nan]])
    yield case("reductions.max[0](x, y); reductions.extreme_grad[0](x, y, dy, dx);", "f32", x=[1, nan], y=nan, dy=2,
               dx=[0, 2])
    yield case(f"images.max_pool(x, 2, {UNIT}, y); images.extreme_pool_grad(x, 2, {UNIT}, y, dy, dx);", "f32",
               x=[[1, nan], [inf, 2]], y=[[nan]], dy=[[2]], dx=[[0, 2], [0, 0]])
    yield case("unary.relu(x, y); unary.relu_grad(x, dy, dx);", "f32", x=[nan, -1], y=[nan, 0], dy=[2, inf], dx=[2, 0])
    for name in "gelu", "fast_gelu":
        yield case(f"unary.{name}(x, y); unary.{name}_grad(x, dy, dx);", "f32", x=[-inf, inf, 2.0**70, nan],
                   y=[0, inf, 2.0**70, nan], dy=np.ones(4), dx=[0, 1, 1, nan])
    yield case("binary.maximum_grad(a, b, dy, da, db);", "f32", a=[1, nan, 1], b=[2, 1, 1], dy=[inf, 2, 2],
               da=[0, 2, 1], db=[inf, 2, 1])
    yield case("binary.bce(a, b, y);", "f32", a=[inf, inf, -inf, -inf, nan], b=[1, 0, 0, 1, 0], y=[0, inf, 0, inf, nan])
    yield case("images.upscale_bilinear(x, y);", "f32", x=[[1, inf]], y=[[1, inf, inf]])
    yield case(f"convolutions.conv_transpose2d(x, f, {UNIT}, {UNIT}, y);", "f32", x=[[[[2]]]], f=[[[[inf, 3]]]],
               y=[[[[inf, 6]]]])


def empty():
    none = np.zeros((2, 0))
    for name, value in [("sum", 0), ("mean", nan), ("variance", nan), ("logsumexp", -inf)]:
        yield case(f"reductions.{name}[1](x, y);", "f32", x=none, y=[value, value])
    yield case("reductions.max[0](x, y);", "f32", x=none, y=[])
    yield case("reductions.softmax[1](x, y); movement.roll[1](x, 3, y);", "f32", x=none, y=none)
    yield case("movement.concat[1](a, b, y);", "f32", a=none, b=[[1], [2]], y=[[1], [2]])


NO_AXIS = "the tensor has no such axis"
RANKS = "the ranks of the tensors do not go together"
SHAPES = "the shapes of the tensors do not go together"
WINDOW = "a stride and a dilation must be positive, and padding cannot be negative"
ADAM = "optimisers.adam(a, {}, 0.1, 0.9, {}, 1e-8, optimisers.Decay[f32](0, 0), b, c, d)"
# The shapes are those of `a`, `b` and so on.
REFUSALS = [
    ("reductions.softmax[2](a, b)", "2,3 2,3", NO_AXIS),
    ("reductions.softmax[-3](a, b)", "2,3 2,3", NO_AXIS),
    ("movement.roll[2](a, 1, b)", "2,3 2,3", NO_AXIS),
    ("reductions.softmax[-1, 2](a, b)", "2,3 2,3", "the tensor has not that many axes from the first one on"),
    ("reductions.sum[2](a, b)", "2,3,4 3,2", SHAPES),
    ("reductions.mean_grad[0](a, b)", "3,1 2,3", SHAPES),
    ("reductions.extreme_grad[2](a, b, c, d)", "2,3,4 3,2 3,2 2,3,4", SHAPES),
    ("reductions.max[2](a, b)", "2,3,4 6", RANKS),
    ("reductions.max[1](a, b)", "2,0 2", "an empty axis has no maximum"),
    ("reductions.min[1](a, b)", "2,0 2", "an empty axis has no minimum"),
    ("movement.concat[0](a, b, c)", "1,2,3 1,3,2 2,2,3", SHAPES),
    ("movement.concat[0](a, b, c)", "1,6 1,2,3 2,6", RANKS),
    ("movement.concat[1](a, b, c)", "0,2 0,2 0,5", SHAPES),
    ("movement.concat_grad[2](a, b, c)", "2,3,2 2,3,1 3,2,1", SHAPES),
    ("movement.stack[0](a, 0, b)", "3,2 1,2,3", SHAPES),
    ("movement.stack[0](a, 0, b)", "1,3 2,3", RANKS),
    ("movement.slice[0](a, 0, 1, 1, b)", "2,2,3 1,3,2", SHAPES),
    ("var at: i32[3, 2, 1]; movement.gather[2](a, at, b)", "2,3,4 2,3,1", SHAPES),
    ("var at: i32[2]; movement.gather_grad[0](at, a, b)", "2,3,2 4,2,3", SHAPES),
    (f"convolutions.conv2d_filter_grad(a, {UNIT}, {UNIT}, b, c)", "1,3,1,1 1,1,1,1 1,2,1,1", "equal groups"),
    (f"convolutions.conv_transpose2d(a, b, {UNIT}, {UNIT}, c)", "1,3,1,1 3,1,1,1 1,2,1,1", "equal groups"),
    ("convolutions.conv1d(a, b, windows.Window(0, 0, 1), c)", "1,1,4 1,1,2 1,1,3", WINDOW),
    ("images.max_pool(a, 2, windows.Window(2, 0, 1), b)", "4,4 2,3", "the output has too many positions"),
    (f"images.average_pool(a, 0, {UNIT}, b)", "4,4 2,2", "a pool's size must be positive"),
    ("binary.huber(a, b, -1, c)", "1 1 1", "`delta` must be positive"),
    (ADAM.format(0, 0.999), "1 1 1 1", "the steps count from 1"),
    (ADAM.format(1, 1), "1 1 1 1", "each beta must be at least 0, and below 1"),
]


def run(options, folder, source, *words):
    (folder / "test.krn").write_text(IMPORTS + source)
    command = [options.krn, "run", "test.krn", "every", "-I", EXAMPLES, "--device", options.device, "--json", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)


def wrong_values(family, options, folder):
    cases = list(family())
    parameters, blocks, words = [], [], []
    for k, (calls, tensors) in enumerate(cases):
        for name, tensor in tensors.items():
            np.save(folder / f"{name}{k}.npy", tensor.data())
            words.append(f"{name}{k}={name}{k}.npy")
            parameters.append(f"{name}{k}: {'mut ' * (tensor.wanted is not None)}{tensor.type}[..{name}{k}_shape]")
        blocks.append(f"if true {{ {' '.join(f'view {name} = {name}{k};' for name in tensors)}\n{calls} }}\n")
    done = run(options, folder, f"kernel every({', '.join(parameters)}) {{\n{''.join(blocks)}}}", *words)
    if done.returncode != 0:
        yield done.stderr
        return
    results = json.loads(done.stdout)
    for k, (calls, tensors) in enumerate(cases):
        for name, tensor in tensors.items():
            if tensor.wanted is None:
                continue
            got, wanted = np.array(results[f"{name}{k}"], float), np.array(tensor.wanted, float)
            subnormal = 2**-25 * (tensor.type == "f16")
            if not np.allclose(got, wanted, TOLERANCES.get(tensor.type, 0), subnormal, equal_nan=True):
                yield f"`{name}` of {calls} is {got.ravel()[:5]}, not {wanted.ravel()[:5]}"


def missed_refusals(options, folder):
    for call, shapes, message in REFUSALS:
        arrays = dict(zip("abcd", shapes.split()))
        parameters = ", ".join(f"{name}: mut f32[..{name}_shape]" for name in arrays)
        words = [f"{name}=ones:{shape.replace(',', 'x')}" for name, shape in arrays.items()]
        done = run(options, folder, f"kernel every({parameters}) {{ {call}; }}", *words)
        if done.returncode != 1 or message not in done.stderr.partition("\n")[0]:
            yield f"{call} of {shapes} does not say that {message}: {done.stdout}{done.stderr}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--krn", default="build/bin/krn", type=lambda text: Path(text).resolve())
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        problems = list(missed_refusals(options, Path(folder)))
        for family in axes, halves, optimisers, integers, not_finite, empty:
            problems += wrong_values(family, options, Path(folder))
    print(*problems, f"{len(problems)} problems", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
