"""Random sums and products of matrices whose results, or the steps to them, outgrow the type of their elements.

An integer sum that is at once widened accumulates in the wider type. A sum of 16-bit floats keeps its f32 value until
it is stored or cast to its own type. Those hold whole numbers, so in f32 any order of summing gives one value.
"""

import numpy as np
from choices import Choices
from programs import DTYPES, Data, Parameters, Program, rounded

IMPORTS = "import std.linalg;\nimport std.scan;\n"
LENGTHS = [5, 33, 300, 2500, 70000]
WIDER = {"i8": ["i32", "i64", "i16"], "u8": ["i32", "u32", "u64"], "i16": ["i64", "i32"], "u16": ["i64", "u32"],
         "i32": ["i64"], "u32": ["u64", "i64"]}

Results = dict[str, Data]


class Maker:
    def __init__(self, choices: Choices, budget: int) -> None:
        self.choices = choices
        self.random = np.random.default_rng(choices.seed)
        self.parameters = Parameters(choices)
        self.m = choices.pick([1, 3, 20])
        self.n = choices.pick([n for n in LENGTHS if n * self.m <= budget] or LENGTHS[:1])

    def array(self, name: str, kind: str, sizes: str, shape: tuple[int, ...]) -> Data:
        """Integers lie anywhere in their type, but mostly above zero, so that they do not cancel."""
        is_float = kind in ("f16", "bf16")
        low, high = (1, 200) if is_float else (np.iinfo(DTYPES[kind]).min // 4, np.iinfo(DTYPES[kind]).max)
        values = self.random.integers(low, high, shape, endpoint=True)
        self.parameters.add(name, kind, sizes, values)
        return values

    def result(self, kind: str, sizes: str, values: Data) -> Results:
        self.parameters.add("y", kind, sizes, np.zeros(np.shape(values)), written=True)
        return {"y": values}

    def widened(self, kind: str, wide: str, text: str) -> str:
        """A sum of 8- or 16-bit integers is an i64, so only that takes it with no cast."""
        needs_cast = DTYPES[kind].itemsize < 4 and wide != "i64"
        return f"{wide}({text})" if needs_cast or self.choices.chance(0.5) else text

    def integer_sum(self) -> tuple[list[str], Results]:
        kind = self.choices.pick(["i32", "u32"] * 3 + list(WIDER))
        wide, x = self.choices.pick(WIDER[kind]), self.array("x", kind, "m, n", (self.m, self.n))
        statement, text, sizes, total = self.choices.pick([
            ("y = {};", "sum(x)", "", x.sum()),
            (f"let t: {wide} = {{}}; y = t;", "sum(x)", "", x.sum()),
            ("y[i] = {};", "sum(x[i, j] for j)", "m", x.sum(1)),
            ("y[i] += {};", "sum(x[i, j] for j)", "m", x.sum(1)),
            (f"let t[i]: {wide} = {{}}; y = t;", "sum(x[i, j] for j)", "m", x.sum(1)),
            ("y[j] = {};", "sum(x[i, j] for i)", "n", x.sum(0)),
            ("forall i in 0..m {{ y[i] = {}; }}", "sum(x[i, ..])", "m", x.sum(1)),
            (f"forall i in 0..m {{{{ var t: {wide} = {{}}; y[i] = t; }}}}", "sum(x[i, j] for j)", "m", x.sum(1)),
        ])
        return [statement.format(self.widened(kind, wide, text))], self.result(wide, sizes, total)

    def integer_product(self) -> tuple[list[str], Results]:
        kind = self.choices.pick(list(WIDER))
        wide, inner, columns = self.choices.pick(WIDER[kind]), min(self.n, 300), self.choices.pick([1, 4, 40])
        a, b = self.array("a", kind, "m, k", (self.m, inner)), self.array("b", kind, "k, n", (inner, columns))
        indexed = f"y[i, j] = {self.widened(kind, wide, 'sum(a[i, p] * b[p, j] for p)')};"
        return [self.choices.pick(["linalg.matmul(a, b, y);", indexed])], self.result(wide, "m, n", a @ b)

    def half_sum(self) -> tuple[list[str], Results]:
        kind = self.choices.pick(["f16", "bf16"])
        x = self.array("x", kind, "m, n", (self.m, self.n)).astype("f4")
        total, rest = x.sum(1), x[:, 1:].sum(1)
        narrow = rounded(total, kind).astype("f4")
        let, row = "let total[i] = sum(x[i, j] for j);", "sum(x[i, j] for j)"
        body, result, sizes, values = self.choices.pick([
            ([f"y[i] = f32({row});"], "f32", "m", total),
            ([let, "y = f32(total) / f32(n);"], "f32", "m", total / np.float32(self.n)),
            ([f"y[i] = {row} - sum(x[i, j] for j in 1..n);"], kind, "m", total - rest),
            ([let, "y = total / 512;"], kind, "m", total / 512),
            ([let, "y[i, j] = x[i, j] / total[i];"], kind, "m, n", x / total[:, None]),
            ([let, "let share[i, j] = x[i, j] / total[i];", "y = f32(share);"], "f32", "m, n", x / total[:, None]),
            (["forall i in 0..m { let total = sum(x[i, ..]); y[i] = f32(total - 1); }"], "f32", "m", total - 1),
            ([let, "let f = |v| v - 1;", "y = f32(f(total));"], "f32", "m", total - 1),
            ([let, "y = f32(max(total, 1));"], "f32", "m", total),
            (["let total = sum(x[0, ..]);", "forall i in 0..m { y[i] = f32(total); }"], "f32", "m",
             np.full(self.m, total[0])),
            # These two must round.
            ([f"y[i] = f32({kind}({row}));"], "f32", "m", narrow),
            ([let, "var kept = total;", "y = f32(kept);"], "f32", "m", narrow),
        ])
        return body, self.result(result, sizes, values)

    def half_scan(self) -> tuple[list[str], Results]:
        kind = self.choices.pick(["bf16", "f16"])
        x = self.array("x", kind, "n", (self.n,))
        return ["scan.inclusive(|a, b| a + b, x, y);"], self.result(kind, "n", x.cumsum())


def generate(choices: Choices, budget: int) -> Program:
    """No sum has more than `budget` terms in all."""
    maker = Maker(choices, budget)
    form = choices.pick([maker.integer_sum, maker.integer_product, maker.half_sum] * 3 + [maker.half_scan])
    with np.errstate(over="ignore"):
        body, results = form()
        return Program(IMPORTS + maker.parameters.kernel(body), [maker.parameters.giving(results)])
