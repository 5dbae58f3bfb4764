"""Plain statements at sizes of every length and alignment, which is what picks among the schedules of one kind: rows
that are held, peeled or spread over a cluster, tiny rows, permutations, runs through several axes, and short rows of
atomics. The data are small whole numbers, with NaNs and infinities among them.
"""

import numpy as np
from choices import Choices
from programs import Call, Data, Parameters, Program

Made = tuple[list[str], list[Call]]


class Maker:
    def __init__(self, choices: Choices, budget: int) -> None:
        self.choices = choices
        self.budget = budget
        self.random = np.random.default_rng(choices.seed)
        self.parameters = Parameters(choices)
        self.type = choices.pick(["f32", "bf16", "f16", "f64"])

    def length(self, most: int) -> int:
        """Each power of two is as likely as the next, and so are the lengths right beside one."""
        power = 1 << self.choices.below(max(most, 1).bit_length())
        length = self.choices.pick([power, power + 1, power - 1, power + self.choices.below(power)])
        return min(length // 8 * 8 if length > 8 and self.choices.chance(0.4) else length, most)

    def given(self, name: str, sizes: str, *shape: int, spoils: bool = False) -> Data:
        values = self.random.integers(-4, 5, shape).astype("f8")
        if spoils and values.size and self.choices.chance(0.4):
            values.flat[self.random.integers(values.size, size=3)] = np.nan, np.inf, -np.inf
        self.parameters.add(name, self.type, sizes, values, written=name == "z")
        return values

    def giving(self, sizes: str, values: Data, kind: str = "") -> list[Call]:
        self.parameters.add("y", kind or self.type, sizes, np.zeros(values.shape), written=True)
        return [self.parameters.giving({"y": values})]

    def shape(self) -> tuple[int, int]:
        n = self.length(self.budget) if self.choices.chance(0.6) else self.budget // (1 + self.choices.below(16))
        return max(self.length(min(self.budget // max(n, 1), 700)), 1), n

    def held(self) -> Made:
        m, n = self.shape()
        name = self.choices.pick(["x", "x", "z"])
        x, w = self.given(name, "m, n", m, n, spoils=True), self.given("w", "n", n)
        top = x.max(1, initial=-np.inf, keepdims=True)
        body = [f"let top[i] = max(f32({name}[i, j]) for j);"]
        term, values = self.choices.pick([
            ("X == top[i] ? 1 : 0", x == top),
            ("max(X - top[i], -1)", np.maximum(x - top, -1)),
            ("X * f32(w[j])", x * w),
            ("j <= 9 * i || j > n / 2 ? X : 1", np.where((np.arange(n) <= 9 * np.arange(m)[:, None]) | (np.arange(n) > n // 2), x, 1)),
            ("f32(j % 3) * X", np.arange(n) % 3 * x),
        ])
        body.append(f"let total[i] = sum(f32({term}) for j);".replace("X", f"f32({name}[i, j])"))
        result = x - top + np.fmod(values.sum(1, keepdims=True), 7)
        value = f"f32({name}[i, j]) - top[i] + total[i] % 7"
        if name == "z":
            return [*body, f"z[i, j] = {self.type}({value});"], [self.parameters.giving({"z": result})]
        if n == 0 or self.choices.chance(0.6):
            return [*body, f"y[i, j] = {self.type}({value});"], self.giving("m, n", result)
        # A check that fails, for a whole row or for one column, must leave no thread waiting for another.
        by_row = self.choices.chance(0.5)
        at = self.random.integers(n, size=m if by_row else n)
        self.parameters.add("at", "i32", "m" if by_row else "n", at)
        body.insert(1, f"let picked[i in 0..m] = {'f32(w[at[i]])' if by_row else 'max(f32(w[at[j]]) + 0 * f32(i) for j)'};")
        picked = w[at][:, None] if by_row else w[at].max()
        calls = self.giving("m, n", result + picked)
        failing = self.parameters.failing("index", "at", np.append(at[:-1], n))
        return [*body, f"y[i, j] = {self.type}({value} + picked[i]);"], [failing, *calls]

    def channels(self) -> Made:
        c = self.choices.below(40)
        s, n = self.choices.pick([1, 3]), self.length(self.budget // 120)
        name = self.choices.pick(["x", "x", "z"])
        x = self.given(name, "s, c, n", s, c, n, spoils=True)
        top = x.max(1, initial=-np.inf, keepdims=True)
        total = np.maximum(x - top, -2).sum(1, keepdims=True)
        body = [
            f"let top[g, j] = max(f32({name}[g, e, j]) for e);",
            f"let total[g, j] = sum(max(f32({name}[g, e, j]) - top[g, j], -2) for e);",
        ]
        read, totals = self.choices.pick([("total[g, j]", total)] * 3 + [("total[g, n - 1 - j]", total[..., ::-1])])
        result = x + np.arange(c)[:, None] + totals
        value = f"{self.type}(f32({name}[g, e, j]) + f32(e) + {read})"
        if name == "z":
            return [*body, f"z[g, e, j] = {value};"], [self.parameters.giving({"z": result})]
        return [*body, f"y[g, e, j] = {value};"], self.giving("s, c, n", result)

    def repeated(self) -> Made:
        """Inexact sums, whose bits must be the same each time."""
        m, n = self.shape()
        self.given("x", "m, n", m, n)
        body = [
            "var old: f32[m, n];",
            "var new: f32[m, n];",
            "for turn in 0..turns {",
            "    old = new;",
            "    let top[i] = max(f32(x[i, j]) / 3 for j);",
            "    let total[i] = sum(exp(f32(x[i, j]) / 3 - top[i]) for j);",
            "    new[i, j] = exp(f32(x[i, j]) / 3 - top[i]) / total[i];",
            "}",
            "y = sum(old != new);",
        ]
        self.parameters.add("unused", "i32", "turns", np.zeros(2))
        return body, self.giving("", np.zeros(()), "i64")

    def reduced(self) -> Made:
        m, n = self.shape()
        x = self.given("x", "m, n", m, n, spoils=True)
        return ["y[i] = sum(f32(x[i, j]) * f32(j % 5) for j);"], self.giving("m", (x * (np.arange(n) % 5)).sum(1), "f32")

    def small_products(self) -> Made:
        m, d, n = (self.length(9) for _ in range(3))
        s = self.length(min(self.budget // 81, 3000))
        a, b = self.given("a", "s, m, d", s, m, d, spoils=True), self.given("b", "s, d, n", s, d, n)
        body = ["y[g, i, j] = sum(f32(a[g, i, p]) * f32(b[g, p, j]) for p);"]
        return body, self.giving("s, m, n", (a[..., None] * b[:, None]).sum(2), "f32")

    def permuted(self) -> Made:
        self.type = self.choices.pick([self.type, "i8"])
        shape: list[int] = []
        for left in range(2 + self.choices.below(4), 0, -1):
            room = self.budget // max(int(np.prod(shape)), 1)
            most = int(room ** (1 / left))
            shape.append(self.choices.pick([most, max(most - 1, 1), min(3, room), self.length(room)]))
        shape, order = self.choices.shuffled(shape), self.choices.shuffled(range(len(shape)))
        names = "abcde"[: len(shape)]
        x, sizes = self.given("x", ", ".join(names), *shape).transpose(order), ", ".join(names[d] for d in order)
        if self.choices.chance(0.7):
            return [f"y = x.permute({order});"], self.giving(sizes, x)
        z = self.given("z", sizes, *x.shape)
        return [f"z += x.permute({order});"], [self.parameters.giving({"z": z + x})]

    def broadcast(self) -> Made:
        n = self.length(2000)
        m = self.length(self.budget // max(n, 1))
        x, w, t = self.given("x", "m, n", m, n, spoils=True), self.given("w", "n", n), self.given("t", "m", m)
        sizes, value, values = self.choices.pick([
            ("m, n", "x[i, j] * t[i] + w[j]", x * t[:, None] + w),
            ("m, n + 2", "j >= 1 && j <= n ? x[i, j - 1] : t[i]", np.hstack([t[:, None], x, t[:, None]])),
            ("m, 2 * n", "j < n ? x[i, j] : j % 3 == 0 ? w[j - n] : x[i, j - n]", np.hstack([x, np.where((np.arange(n) + n) % 3 == 0, w, x)])),
            ("m, n", "x[i, j] > 0 ? w[j] : t[i]", np.where(x > 0, w, t[:, None])),
            ("m, n", "x[i, n - 1 - j] - w[j]", x[:, ::-1] - w),
        ])
        return [f"y[i, j] = {value};"], self.giving(sizes, values)

    def tallied(self) -> Made:
        n = self.length(300)
        m, keys = self.length(self.budget // max(n, 1)), 1 + self.choices.below(20)
        x, key = self.given("x", "m, n", m, n), self.random.integers(keys, size=m)
        self.parameters.add("key", "i32", "m", key)
        totals = np.zeros((keys, n))
        np.add.at(totals, key, x)
        body = ["forall i in 0..m, j in 0..n { atomic_add(y[key[i], j], f32(x[i, j])); }"]
        return body, self.giving("keys, n", totals, "f32")


def generate(choices: Choices, budget: int) -> Program:
    """No array has much more than `budget` elements."""
    maker = Maker(choices, budget)
    forms = [maker.held] * 4 + [maker.permuted] * 3 + [maker.channels] * 2
    form = choices.pick([*forms, maker.repeated, maker.reduced, maker.small_products, *[maker.broadcast] * 2, maker.tallied])
    with np.errstate(all="ignore"):
        body, calls = form()
        return Program(maker.parameters.kernel(body), calls)
