"""Random programs on arrays whose last dimension is short, such as points and pixels.

The size is a name or a constant, and the arrays lie on both sides of the length from which a call is compiled for it.
They hold small whole numbers, so every order of summing gives one value.
"""

import numpy as np
from choices import Choices
from programs import DTYPES, Data, Parameters, Program, indented

Results = dict[str, Data]


class Maker:
    def __init__(self, choices: Choices, budget: int) -> None:
        self.choices = choices
        self.random = np.random.default_rng(choices.seed)
        self.parameters = Parameters(choices)
        self.kind = choices.pick(["f32", "i32", "f64", "i64", "i16"])
        self.d = choices.pick([3, 2, 4, 3, 5, 6, 7, 8, 9, 10, 12, 15, 16])
        self.size = choices.pick(["d", str(self.d)])
        self.n = choices.pick([min(points, budget) // self.d + 1 for points in (2100, 2100, 17_001)] + [1, 37])

    def array(self, name: str, sizes: str, *shape: int, written: bool = False) -> Data:
        values = self.random.integers(-3, 4, shape).astype(DTYPES[self.kind])
        self.parameters.add(name, self.kind, sizes.replace("D", self.size), values, written)
        return values

    def result(self, sizes: str, values: Data) -> Results:
        self.parameters.add("y", self.kind, sizes.replace("D", self.size), np.zeros(values.shape), written=True)
        return {"y": values}

    def statement(self) -> tuple[list[str], Results]:
        x, w = self.array("x", "n, D", self.n, self.d), self.array("w", "D", self.d)
        kind, top, total = self.kind, x.max(1, keepdims=True), x.sum(1, keepdims=True)
        body, sizes, values = self.choices.pick([
            (["y[i, c] = x[i, c] - w[c];"], "n, D", x - w),
            ([f"y[i, c] = x[i, (c + 1) % {self.size}] * x[i, c];"], "n, D", np.roll(x, -1, 1) * x),
            (["y[i, c] = x[mod(i - c, n), c] + x[max(i - 1, 0), 0];"], "n, D",
             x[(np.arange(self.n)[:, None] - np.arange(self.d)) % self.n, np.arange(self.d)]
             + x[np.maximum(np.arange(self.n) - 1, 0), :1]),
            (["let top[i] = max(x[i, c] for c);", f"let total[i] = {kind}(sum(x[i, c] - top[i] for c));",
              "y[i, c] = x[i, c] * total[i] - top[i];"], "n, D", x * (total - self.d * top) - top),
            ([f"y[i] = {kind}(sum(x[i, c] * w[c] for c));"], "n", x @ w),
            ([f"y[i] = {kind}(argmax(x[i, c] for c));"], "n", x.argmax(1)),
            ([f"y[c] = {kind}(sum(x[i, c] for i));"], "D", x.sum(0)),
            (["let top[c] = max(x[i, c] * w[c] for i);", "y[i, c] = x[i, c] - top[c];"], "n, D", x - (x * w).max(0)),
            (["y = x.transpose();"], "D, n", x.T),
            ([f"y[i, r, c] = {kind}(sum(x[i, r] * x[i, p] * w[c] for p));"], "n, D, D",
             (x * total)[:, :, None] * w),
        ])
        return body, self.result(sizes, values)

    def image(self) -> tuple[list[str], Results]:
        h = self.choices.pick([3, 70])
        x = self.array("x", "h, w, D", h, self.n // h + 2, self.d)
        body, sizes, values = self.choices.pick([
            ("y = x.permute([1, 0, 2]);", "w, h, D", x.transpose(1, 0, 2)),
            ("y = x.permute([2, 0, 1]);", "D, h, w", x.transpose(2, 0, 1)),
            ("y[i, j, c] = x[i, j, c] + x[i + 1, j + 1, c] - x[i, j + 1, 0];", "h - 1, w - 1, D",
             x[:-1, :-1] + x[1:, 1:] - x[:-1, 1:, :1]),
        ])
        return [body], self.result(sizes, values)

    def updates(self) -> tuple[list[str], Results]:
        """Components are read and written in place, in any order, so that their accesses may not all be joined."""
        arrays = {name: self.array(name, "n, D", self.n, self.d, written=True).copy() for name in "pv"}
        lines = []
        for _ in range(1 + self.choices.below(3 * min(self.d, 4))):
            with self.choices.part():
                to, source = self.choices.pick("pv"), self.choices.pick("pv")
                c, e, shift = (self.choices.below(self.d) for _ in range(3))
                form = self.choices.pick(["one", "one", "all", "guarded"])
                if form == "all":
                    lines.append(f"for c in 0..{self.size} {{ {to}[i, c] = 1 - {source}[i, (c + {shift}) % {self.size}]; }}")
                    for k in range(self.d):
                        arrays[to][:, k] = 1 - arrays[source][:, (k + shift) % self.d]
                    continue
                line = f"{to}[i, {c}] += {source}[i, {e}];"
                lines.append(line if form == "one" else f"if {source}[i, {shift}] > 0 {{ {line} }}")
                arrays[to][:, c] += arrays[source][:, e] * (form == "one" or arrays[source][:, shift] > 0)
        return ["forall i in 0..n {", *indented(lines), "}"], arrays


def generate(choices: Choices, budget: int) -> Program:
    """No argument has many more than `budget` elements."""
    maker = Maker(choices, budget)
    body, results = choices.pick([maker.statement, maker.updates, maker.statement, maker.updates, maker.image])()
    return Program(maker.parameters.kernel(body), [maker.parameters.giving(results)])
