"""Every operation of docs/examples/tensor_ops: how krn calls it, its inputs and its reference."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Callable

import numpy as np
import references as ref


@dataclass
class Operation:
    """`calls` may use each input, the result `y` and its gradient `dy`, and `dx` for the gradient of an input `x`.

    `reference` takes the inputs by name. It gives `y`, or the new values of the inputs that it changes.
    """

    calls: str
    inputs: dict
    reference: Callable


def spread(random, shape, low=-2.0, high=2.0):
    """Distinct values that are no round numbers, so that finite differences straddle no tie and no corner."""
    size = int(np.prod(shape))
    return (low + (high - low) * (random.permutation(size) + random.uniform(0.3, 0.7, size)) / size).reshape(shape)


def unary(values, shape):
    x, positive = values(shape), values(shape, 0.2, 3)
    for name, arguments, value, reference in [
        ("abs", "", x, np.abs),
        ("square", "", x, np.square),
        ("sqrt", "", positive, np.sqrt),
        ("recip", "", positive, np.reciprocal),
        ("pow", "1.5, ", positive, lambda x: x**1.5),
        ("pow", "3, ", x, lambda x: x**3),
        ("exp", "", x, np.exp),
        ("ln", "", positive, np.log),
        ("sin", "", x, np.sin),
        ("cos", "", x, np.cos),
        ("tanh", "", x, np.tanh),
        ("relu", "", x, lambda x: np.maximum(x, 0)),
        ("clamp", "-1, 0.5, ", x, lambda x: np.clip(x, -1, 0.5)),
        ("sigmoid", "", x, ref.sigmoid),
        ("gelu", "", x, ref.gelu),
        ("fast_gelu", "", x, ref.fast_gelu),
    ]:
        calls = f"unary.{name}(x, {arguments}y); unary.{name}_grad(x, {arguments}dy, dx);"
        yield Operation(calls, {"x": value}, lambda x, reference=reference: reference(x))
    yield Operation("unary.negate(x, y); unary.negate_grad(dy, dx);", {"x": x}, lambda x: -x)
    yield Operation(
        "unary.nans_to(x, 7, y); unary.nans_to_grad(x, dy, dx);",
        {"x": np.where(x > 1, np.nan, x)},
        lambda x: np.nan_to_num(x, nan=7),
    )


def binary(values, shape):
    a, b = values((2, *shape))
    for name, forward, backward, second, reference in [
        ("add", "a, b", "", b, operator.add),
        ("sub", "a, b", "", b, operator.sub),
        ("mul", "a, b", "a, b, ", b, operator.mul),
        ("div", "a, b", "a, b, ", values(shape, 0.5, 3), operator.truediv),
        ("maximum", "a, b", "a, b, ", b, np.maximum),
        ("minimum", "a, b", "a, b, ", b, np.minimum),
        ("huber", "a, b, 0.75", "a, b, 0.75, ", b, partial(ref.huber, delta=0.75)),
        ("bce", "a, b", "a, b, ", values(shape, 0, 1), ref.bce),
    ]:
        calls = f"binary.{name}({forward}, y); binary.{name}_grad({backward}dy, da, db);"
        yield Operation(calls, {"a": a, "b": second}, lambda a, b, reference=reference: reference(a, b))
    tied = {"a": np.round(a), "b": np.where(a > 1.5, np.nan, np.round(b))}
    for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
        yield Operation(f"binary.{name}(a, b, y);", tied, lambda a, b, name=name: getattr(operator, name)(a, b))
    yield Operation(
        "binary.select(mask, a, b, y); binary.select_grad(mask, dy, da, db);",
        {"mask": values(shape) > 0, "a": a, "b": b},
        lambda mask, a, b: np.where(mask, a, b),
    )


def reductions(values, shape):
    rank = len(shape)
    # Each operation meets the last axis, and one of the runs of axes further in.
    runs = [(0, 1), (max(rank - 3, 0), min(rank, 2)), (0, rank)]
    for k, (forward, backward, reference) in enumerate(
        [
            ("sum@(x, y)", "sum_grad@(dy, dx)", np.sum),
            ("mean@(x, y)", "mean_grad@(dy, dx)", np.mean),
            ("min@(x, y)", "extreme_grad@(x, y, dy, dx)", np.min),
            ("max@(x, y)", "extreme_grad@(x, y, dy, dx)", np.max),
            ("variance@(x, y)", "variance_grad@(x, dy, dx)", np.var),
            ("logsumexp@(x, y)", "logsumexp_grad@(x, y, dy, dx)", lambda x, axis: np.log(np.exp(x).sum(axis))),
            ("softmax@(x, y)", "softmax_grad@(y, dy, dx)", ref.softmax),
            ("normalise@(x, 0.125, y)", "normalise_grad@(x, 0.125, dy, dx)", partial(ref.normalise, epsilon=0.125)),
        ]
    ):
        for first, count in [(-1, 1), runs[k % len(runs)]]:
            calls = f"reductions.{forward}; reductions.{backward};".replace("@", f"[{first}, {count}]")
            axes = tuple(range(first, first + count))
            yield Operation(calls, {"x": values(shape)}, lambda x, f=reference, axes=axes: f(x, axes))


def movement(values, shape):
    x = values(shape)
    index = np.floor(values((shape[0], 9), 0, shape[1])).astype(np.int32)
    yield Operation(
        "movement.gather[1](x, index, y); movement.gather_grad[1](index, dy, dx);", {"x": x, "index": index}, ref.gather
    )
    for axis, begin, end, stride in [(1, 1, shape[1], 2), (0, shape[0] - 1, 0, -1)]:
        part = f"{begin}, {end}, {stride}"
        yield Operation(
            f"movement.slice[{axis}](x, {part}, y); movement.slice_grad[{axis}]({part}, dy, dx);",
            {"x": x},
            lambda x, axis=axis, chosen=range(begin, end, stride): x.take(chosen, axis),
        )
    yield Operation(
        "movement.roll[1](x, -7, y); movement.roll_grad[1](-7, dy, dx);", {"x": x}, lambda x: np.roll(x, -7, 1)
    )
    yield Operation(
        "movement.concat[1](a, b, y); movement.concat_grad[1](dy, da, db);",
        {"a": x, "b": values(shape)[:, :2]},
        lambda a, b: np.concatenate([a, b], 1),
    )
    yield Operation(
        "movement.stack[1](a, 0, y); movement.stack[1](b, 1, y);"
        "movement.stack_grad[1](0, dy, da); movement.stack_grad[1](1, dy, db);",
        {"a": x, "b": values(shape)},
        lambda a, b: np.stack([a, b], 1),
    )
    yield Operation("movement.cast(x, y);", {"x": x * 50}, lambda x: x.astype(np.int8))
    yield Operation("movement.cast(x, y);", {"x": np.round(x)}, lambda x: x != 0)
    yield Operation("movement.cast(x, y);", {"x": index}, lambda x: x.astype(np.float64))
    yield Operation("movement.cast(x, y);", {"x": x}, lambda x: x.astype(np.float16))
    yield Operation("movement.cast(x, y); movement.cast_grad(dy, dx);", {"x": x}, lambda x: x)


def convolutions(values, _):
    for groups, rows, columns in [(1, (1, 0, 1), (1, 1, 1)), (2, (2, 1, 1), (3, 2, 2))]:
        moves = f"windows.Window{rows}, windows.Window{columns}"
        yield Operation(
            f"convolutions.conv2d(x, f, {moves}, y); convolutions.conv2d_input_grad(f, {moves}, dy, dx);"
            f"convolutions.conv2d_filter_grad(x, {moves}, dy, df);",
            {"x": values((2, 4, 5, 7)), "f": values((6, 4 // groups, 2, 3))},
            partial(ref.conv2d, rows=rows, columns=columns),
        )
        yield Operation(
            f"convolutions.conv_transpose2d(x, f, {moves}, y);"
            f"convolutions.conv_transpose2d_grad(x, f, {moves}, dy, dx, df);",
            {"x": values((2, 4, 2, 3)), "f": values((4, 3, 2, 3))},
            partial(ref.conv_transpose2d, rows=rows, columns=columns, groups=groups),
        )
    window = (2, 3, 2)
    yield Operation(
        f"convolutions.conv1d(x, f, windows.Window{window}, y);"
        f"convolutions.conv1d_grad(x, f, windows.Window{window}, dy, dx, df);",
        {"x": values((2, 4, 11)), "f": values((6, 2, 3))},
        partial(ref.conv1d, window=window),
    )


def images(values, shape):
    x = values(shape)
    for name, size, window, combine, outside in [
        ("average", 3, (2, 1, 1), np.mean, 0),
        ("max", 3, (2, 1, 1), np.max, -np.inf),
        ("min", 2, (1, 1, 2), np.min, np.inf),
    ]:
        how = f"{size}, windows.Window{window}"
        backward = f"average_pool_grad({how}," if name == "average" else f"extreme_pool_grad(x, {how}, y,"
        yield Operation(
            f"images.{name}_pool(x, {how}, y); images.{backward} dy, dx);",
            {"x": x},
            partial(ref.pool, combine=combine, size=size, window=window, outside=outside),
        )
    for name, reference in [("nearest", ref.upscale_nearest), ("bilinear", ref.upscale_bilinear)]:
        yield Operation(
            f"images.upscale_{name}(x, y); images.upscale_{name}_grad(dy, dx);",
            {"x": x},
            partial(reference, shape=(2 * shape[-2], shape[-1] + 3)),
        )


def optimisers(values, shape):
    common = {"grad": values(shape), "w": values(shape)}
    decay, decays = "optimisers.Decay[T](0.125, 0.25)", {"l2": 0.125, "decoupled": 0.25}
    for choice in [False, True]:
        flag = str(choice).lower()
        yield Operation(
            f"optimisers.sgd(grad, 0.1, 0.9, {flag}, {decay}, w, velocity);",
            common | {"velocity": values(shape)},
            partial(ref.sgd, rate=0.1, momentum=0.9, nesterov=choice, **decays),
        )
        yield Operation(
            f"optimisers.rmsprop(grad, 0.1, 0.75, 0.01, 0.5, {flag}, {decay}, w, square, mean, velocity);",
            common | {"square": values(shape, 1, 2), "mean": values(shape, -0.5, 0.5), "velocity": values(shape)},
            partial(ref.rmsprop, rate=0.1, alpha=0.75, epsilon=0.01, momentum=0.5, centred=choice, **decays),
        )
    yield Operation(
        f"optimisers.adam(grad, 3, 0.1, 0.9, 0.95, 0.01, {decay}, w, m, v);",
        common | {"m": values(shape), "v": values(shape, 0.1, 2)},
        partial(ref.adam, t=3, rate=0.1, beta1=0.9, beta2=0.95, epsilon=0.01, **decays),
    )


FAMILIES = {f.__name__: f for f in [unary, binary, reductions, movement, convolutions, images, optimisers]}
