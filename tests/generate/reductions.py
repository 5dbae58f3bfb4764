"""Random reductions of the forms that are rewritten: dependent ones, those along rows beside those down columns, those
over ragged ranges, those of small vectors, and those whose totals steer what follows.

The data are small whole numbers, with NaNs and infinities among them. Where a result is not exact, the kernel is given
NumPy's, and writes whether its own is near.
"""

import numpy as np
from choices import Choices
from programs import Call, Data, Parameters, Program

NEAR = """fn is_near[T](got: T, wanted: T, slack: T) -> bool {
    return got == wanted || isnan(got) && isnan(wanted) || !isinf(wanted) && abs(got - wanted) <= slack;
}
"""
REDUCERS = {"sum": (np.sum, 0), "max": (np.max, -np.inf), "min": (np.min, np.inf)}

Made = tuple[list[str], list[Call]]


def reduced(name: str, values: Data, axis: int) -> Data:
    reducer, identity = REDUCERS[name]
    return np.asarray(reducer(values, axis=axis, initial=identity))


class Maker:
    def __init__(self, choices: Choices, budget: int) -> None:
        self.choices = choices
        self.budget = budget
        self.random = np.random.default_rng(choices.seed)
        self.parameters = Parameters(choices)
        self.type = choices.pick(["f32", "f32", "f64"])

    def shape(self, shapes: list[tuple[int, int]]) -> tuple[int, int]:
        return self.choices.pick([(m, n) for m, n in shapes if m * n <= self.budget])

    def numbers(self, *shape: int) -> Data:
        return self.random.integers(-4, 5, shape).astype("f8")

    def spoil(self, rows: Data) -> Data:
        """Each row gets its own kind of trouble, or none."""
        for row in rows if rows.size and self.choices.chance(0.6) else []:
            kind, at = self.random.integers(9), self.random.integers(len(row), size=2)
            if kind < 2:
                row[: [at[0], len(row)][kind]] = -np.inf
            elif kind < 6:
                row[at] = [(np.nan, 0), (np.inf, 0), (-np.inf, 0), (np.inf, -np.inf)][kind - 2]
        return rows

    def given(self, name: str, sizes: str, values: Data, kind: str = "") -> Data:
        self.parameters.add(name, kind or self.type, sizes, values)
        return values

    def giving(self, **results: tuple[str, Data]) -> list[Call]:
        for name, (sizes, values) in results.items():
            self.parameters.add(name, self.type, sizes, np.zeros(values.shape), written=True)
        return [self.parameters.giving({name: values for name, (_, values) in results.items()})]

    def dependent(self) -> Made:
        m, n = self.shape([(9, 300), (2, 0), (1, 70001), (3, 66000), (40, 1001), (16, 5000), (12, 20000)])
        x, w = self.spoil(self.numbers(m, n) + self.choices.pick([0, 0, 10000])), self.numbers(n)
        down = self.choices.chance(0.5)
        self.given("x", "n, m" if down else "m, n", x.T if down else x)
        self.given("w", "n", w)
        t = self.given("t", "m", self.random.choice([0.5, 2, -0.25], m))[:, None]
        top, low = reduced("max", x, 1)[:, None], reduced("min", x, 1)[:, None]
        mean, size = x.sum(1, keepdims=True) / np.float64(n), reduced("max", abs(x), 1)[:, None]
        if self.type == "f32":
            mean = mean.astype("f4").astype("f8")
        total = np.exp(x - top).sum(1, keepdims=True)
        anchor, term, terms = self.choices.pick([
            ("max(X for j)", "exp(X - r[i])", np.exp(x - top)),
            ("max(X for j)", "w[j] * exp2((X - r[i]) * 3)", w * np.exp2((x - top) * 3)),
            ("max(X for j)", "exp((X - r[i]) / t[i])", np.exp((x - top) / t)),
            ("min(X for j)", "-exp(r[i] - X) / t[i]", -np.exp(low - x) / t),
            ("max(X for j)", "exp(X - r[i]) / sum(exp(Q - r[i]) for q) * w[j]", np.exp(x - top) / total * w),
            (f"sum(X for j) / {self.type}(n)", "(X - r[i]) * (X - r[i])", (x - mean) ** 2),
            (f"sum(X for j) / {self.type}(n)", "pow(r[i] - X, 2) * t[i]", (mean - x) ** 2 * t),
            ("min(X for j)", "(X - r[i]) * (X - r[i])", (x - low) ** 2),
            ("max(abs(X) for j)", "(X / r[i]) * (X / r[i])", (x / size) ** 2),
        ])
        self.given("wanted", "m", terms.sum(1))
        self.given("slack", "m", abs(terms).sum(1) * (3e-5 if self.type == "f32" else 1e-12))
        body = [f"let r[i] = {anchor};", f"let s[i] = sum({term} for j);"]
        if self.choices.chance(0.5):
            body.append(f"y[i] = {self.type}(is_near(s[i], wanted[i], slack[i]));")
            result = "m", np.ones(m)
        else:
            body.append("y[i, j] = is_near(s[i], wanted[i], slack[i]) ? X : 77;")
            result = "m, n", x
        for name, index in ("X", "j"), ("Q", "q"):
            body = [line.replace(name, f"x[{index}, i]" if down else f"x[i, {index}]") for line in body]
        return body, self.giving(y=result)

    def steered(self) -> Made:
        """A total is a subscript, a divisor or a loop's end, and would be out of range if it were the identity."""
        m, n = self.shape([(5, 8), (3, 7), (37, 64), (9, 300), (130, 20), (3, 2100), (2, 66000)])
        x, down = self.numbers(m, n), self.choices.chance(0.4)
        x[:, -1] = 1
        self.given("x", "n, m" if down else "m, n", x.T if down else x)
        w = self.given("w", "n", self.numbers(n))
        count = (x > 0).sum(1)
        total, use, values = self.choices.pick([
            ("argmax(X for j)", "w[r[i]]", w[x.argmax(1)]),
            ("sum(i64(X > 0) for j)", f"{self.type}(9000 / r[i])", 9000 // count),
            ("sum(i64(X > 0) for j)", "(r[i] < 1 ? w[n + i] : w[r[i] - 1])", w[count - 1]),
            ("min(X > 0 ? j : n for j)", "sum(w[k] for k in 0..r[i])", np.append(0, w.cumsum())[(x > 0).argmax(1)]),
        ])
        body, y = self.choices.pick([
            ([f"y[i, j] = X + {use};"], ("m, n", x + values[:, None])),
            ([f"let s[i] = {use};", "y[i, j] = X + s[i];"], ("m, n", x + values[:, None])),
            ([f"let s[i] = {use};", "y[i] = max(X * s[i] for j);"], ("m", (x * values[:, None]).max(1))),
        ])
        body = [line.replace("X", "x[j, i]" if down else "x[i, j]") for line in [f"let r[i] = {total};", *body]]
        return body, self.giving(y=y)

    def crosswise(self) -> Made:
        m, n = self.shape([(300, 20), (0, 4), (70, 0), (1001, 64), (523, 260), (2400, 100), (9000, 16), (40, 1028)])
        x, w = self.given("x", "m, n", self.spoil(self.numbers(n, m)).T), self.given("w", "n", self.numbers(n))
        name = self.choices.pick(list(REDUCERS))
        top = reduced("max", x, 1)[:, None]
        along, rows = self.choices.pick([
            ("y[i] = sum(x[i, j] * w[j] for j);", ("m", (x * w).sum(1))),
            ("y[i, j] = x[i, j] * w[j];", ("m, n", x * w)),
            ("y[i, j] = x[i, j] - top[i];", ("m, n", x - top)),
        ])
        down, columns = self.choices.pick([
            (f"z[j] = {name}(x[i, j] for i);", reduced(name, x, 0)),
            ("z[j] = sum(x[i, j] * x[i, j] for i) + w[j] * max(x[i, j] for i);",
             (x * x).sum(0) + w * reduced("max", x, 0)),
            ("z[j] = sum(x[i, j] * top[i] for i);", (x * top).sum(0)),
        ])
        body = ["let top[i] = max(x[i, j] for j);", *self.choices.shuffled([along, down])]
        return body, self.giving(y=rows, z=("n", columns))

    def ragged(self) -> Made:
        m, most = self.shape([(7, 5), (0, 4), (300, 3), (67, 40), (20, 700), (3, 9000), (2, 80000)])
        lengths = self.random.integers(0, most + 1, m)
        if m > 20 and self.choices.pick([False, True]):  # A few are far longer than the others.
            most = 5000
            lengths[self.random.integers(0, m, 4)] = self.random.integers(0, most + 1, 4) >> np.array([0, 0, 3, 5])
        start = np.append(0, lengths.cumsum())
        v = self.given("v", "z", self.spoil(self.numbers(1, start[-1]))[0])
        x = self.given("x", "m, n", self.spoil(self.numbers(m, most)))
        at = self.given("at", "z", self.random.integers(0, most, start[-1]), "i32")
        w = self.given("w", "n", self.numbers(most))
        self.given("start", "m + 1", start, self.choices.pick(["i32", "i64"]))
        name = self.choices.pick(list(REDUCERS))
        text, terms = self.choices.pick([
            ("v[k] for k in start[i]..start[i + 1]", lambda i, a, b: v[a:b]),
            ("v[k] * w[at[k]] for k in start[i]..start[i + 1]", lambda i, a, b: v[a:b] * w[at[a:b]]),
            ("v[k] for k in start[i]..start[i + 1] step 3", lambda i, a, b: v[a:b:3]),
            ("x[i, k] + w[k] for k in 0..start[i + 1] - start[i]", lambda i, a, b: (x[i] + w)[: b - a]),
            ("v[start[i]..start[i + 1]]", lambda i, a, b: v[a:b]),
            ("x[i, 0..start[i + 1] - start[i]] * v[start[i]..start[i + 1]]", lambda i, a, b: x[i, : b - a] * v[a:b]),
            ("x[i, k] for k in i..n", lambda i, a, b: x[i, i:]),
        ])
        y = np.array([reduced(name, terms(i, start[i], start[i + 1]), 0) for i in range(m)])
        calls = self.giving(y=("m", y))
        if "at[k]" in text and len(at) > 0:
            calls.append(self.parameters.failing("index", "at", np.append(at[:-1], most)))
        return [f"y[i] = {name}({text});"], calls

    def components(self) -> Made:
        n, c = self.choices.pick([33, 0, 1, 300]), self.choices.pick([3, 2, 4])
        p = self.given("p", f"n, {c}", self.spoil(self.numbers(1, n * c)).reshape(n, c))
        a = self.given("a", f"n, {c}, {c}", self.numbers(n, c, c))
        near = self.given("others", "n, 5", self.random.integers(0, max(n, 1), (n, 5)), "i32")
        d, e = p[None] - p[:, None], p[near] - p[:, None]
        pairs = "let d[i, j, c] = p[j, c] - p[i, c];"
        gathered = "let d[i, j, c] = p[others[i, j], c] - p[i, c];"
        squares = "let r[i, j] = sum(d[i, j, c] * d[i, j, c] for c);"
        weighed = "y[i, c] = sum(d[i, j, c] * r[i, j] for j);"
        apart = ~np.eye(n, dtype=bool)[..., None]
        product = (a[:, :, :, None] * a[:, None]).sum(2)
        body, sizes, y = self.choices.pick([
            ([pairs, squares, weighed], f"n, {c}", (d * (d * d).sum(2, keepdims=True)).sum(1)),
            ([gathered, squares, weighed], f"n, {c}", (e * (e * e).sum(2, keepdims=True)).sum(1)),
            ([pairs, "y[i, c] = max(j != i ? d[i, j, c] + sum(abs(d[i, j, k]) for k) : 0 for j);"], f"n, {c}",
             reduced("max", np.where(apart, d + abs(d).sum(2, keepdims=True), 0), 1)),
            ([pairs, squares, "let f[i, c] = sum(d[i, j, c] * r[i, j] for j);", f"y[i] = f[i, i % {c}];"], "n",
             (d * (d * d).sum(2, keepdims=True)).sum(1)[np.arange(n), np.arange(n) % c]),
            (["y[i, c] = sum(p[j, c] * a[j, 0, 0] for j in 0..i);"], f"n, {c}",
             np.array([(p * a[:, 0, :1])[:i].sum(0) for i in range(n)]).reshape(n, c)),
            (["y[g, i, j] = sum(a[g, i, k] * a[g, k, j] for k);"], f"n, {c}, {c}", product),
            (["y = a;", "y[g, i, j] = sum(y[g, i, k] * y[g, k, j] for k);"], f"n, {c}, {c}", product),
            (["let q[g, i] = sum(a[g, i, k] * p[g, k] for k);", "y = q + p;"], f"n, {c}", (a * p[:, None]).sum(2) + p),
        ])
        calls = self.giving(y=(sizes, y))
        if gathered in body and n > 0:
            calls.append(self.parameters.failing("index", "others", near + n * (near == near[-1, -1])))
        return body, calls


def generate(choices: Choices, budget: int) -> Program:
    """No array has more than `budget` elements."""
    maker = Maker(choices, budget)
    form = choices.pick([maker.dependent, maker.dependent, maker.crosswise, maker.ragged, maker.components, maker.steered])
    with np.errstate(all="ignore"):
        body, calls = form()
        return Program(NEAR + maker.parameters.kernel(body), calls)
