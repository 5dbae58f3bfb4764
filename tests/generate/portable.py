"""Random programs on arbitrary floats, which must give the same bits everywhere under `--fp portable`.

No reference knows those bits, so devices, widths and layouts are compared with each other. Where the data are tame, the
results must also be near those of the default mode. The data come from raw random bits by exact steps, so that a seed
means the same on every machine.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from choices import Choices
from programs import DTYPES, PARTS, Argument, Call, Data, Program, from_bf16, indented, lay_out, to_bf16
from runner import Outcome, Setting

UNARY = ("exp log tanh sqrt sin cos rsqrt cbrt exp2 expm1 log2 log10 log1p tan asin acos atan sinh cosh asinh acosh atanh "
         "erf erfc lgamma tgamma abs sign floor round").split()
BINARY = ["{} + {}", "{} * {}", "{} - {}", "{} / {}", "min({}, {})", "fmax({}, {})", "pow({}, {})", "atan2({}, {})",
          "hypot({}, {})", "copysign({}, {})", "{} % {}", "floordiv({}, {})"]
SMOOTH = ["{}", "exp({})", "tanh({})", "{0} * {0}", "sin({})", "sqrt(abs({}))", "log1p(abs({}))", "erf({})", "1 / (3 + abs({}))"]
SPECIAL = [0, -0.0, 1, -1, math.inf, -math.inf, math.nan, 2, 0.5, -3]
LENGTHS = [37, 1, 0, 3, 8, 16, 64, 100, 255, 512, 1000, 1024, 2052, 4099, 8192, 20000, 70001, 262144]
STRUCT = """struct Line[T] { slope: T, level: T }
fn then[T](a: Line[T], b: Line[T]) -> Line[T] { return Line[T](a.slope * b.slope, b.slope * a.level + b.level); }
"""


@dataclass
class Portable(Program):
    tolerance: float | None = None  # Of the default mode's results, where they can be trusted.


class Maker:
    def __init__(self, choices: Choices, budget: int) -> None:
        self.choices = choices
        self.budget = budget
        self.bits = np.random.PCG64(choices.seed)
        self.kind = choices.pick(["f32", "f32", "f32", "f64", "f64", "f16", "bf16"])
        self.is_tame = choices.chance(0.5)
        self.has_tolerance = True
        self.items = ""
        self.declared: list[str] = []
        self.arrays: list[tuple[str, Data, bool]] = []

    def below(self, count: int, size: int) -> Data:
        return (self.bits.random_raw(size) % np.uint64(count)).astype("i8")

    def reals(self, kind: str, size: int, wildness: float) -> Data:
        """Below 2 in size, or with many exponents. A share of them are any bits at all, or special numbers."""
        values = (self.below(1 << 53, size) - (1 << 52)) / 2.0**51
        if not self.is_tame:
            values = np.ldexp(values, (self.below(19, size) - 11).astype("i4"))
            special = np.array(SPECIAL)[self.below(len(SPECIAL), size)]
            values = np.where(self.below(1 << 20, size) < wildness * 2**18, special, values)
        stored = to_bf16(values.astype("f4")) if kind == "bf16" else values.astype(DTYPES[kind])
        words = stored.view(f"u{stored.itemsize}")
        is_wild = (self.below(1 << 20, size) < wildness * 2**20) & (not self.is_tame)
        return np.where(is_wild, self.bits.random_raw(size).astype(words.dtype), words).view(stored.dtype)

    def add(self, name: str, kind: str, sizes: str, values: Data, written: bool = False) -> None:
        self.declared.append(f"{name}: {'mut ' * written}{kind}{f'[{sizes}]' * bool(sizes)}")
        self.arrays.append((name, values, written))

    def array(self, name: str, sizes: str, shape: tuple[int, ...], kind: str = "", wildness: float = 0) -> None:
        """By default the whole array has about one wild element, so that most of its sums stay finite."""
        kind, size = kind or self.kind, math.prod(shape)
        values = self.reals(PARTS.get(kind, kind), size * (2 if kind in PARTS else 1), wildness or 0.4 / max(size, 4))
        self.add(name, kind, sizes, values.view(DTYPES[kind]).reshape(shape))

    def result(self, name: str, sizes: str, shape: tuple[int, ...], kind: str = "") -> None:
        self.add(name, kind or self.kind, sizes, np.zeros(shape, DTYPES[kind or self.kind]), written=True)

    def widen(self, *others: str) -> None:
        self.kind = self.choices.pick([self.kind if self.kind in ("f32", "f64") else "f32", *others])

    def matrix(self, share: int = 1) -> tuple[int, int]:
        n = self.choices.pick([n for n in LENGTHS if n * share <= self.budget])
        m = self.choices.pick([m for m in [5, 1, 2, 19, 64, 300, 1500] if m * n * share <= self.budget] or [1])
        return (n, m) if self.choices.chance(0.25) else (m, n)

    def formula(self, leaves: list[str], depth: int) -> str:
        with self.choices.part():
            form = self.choices.below(6) if depth > 0 else 0
            if form == 0:
                return self.choices.pick(leaves)
            if form <= 2:
                return f"{self.choices.pick(UNARY)}({self.formula(leaves, depth - 1)})"
            if form == 3 and self.choices.chance(0.3):
                other = self.choices.pick(["f32", "f16", "f64", "bf16", "i32", "u64"])
                return f"{self.kind}({other}({self.formula(leaves, depth - 1)}))"
            pattern = self.choices.pick([*BINARY, "{} * {} + {}", "{} < 0.5 ? {} : {}"])
            return "(" + pattern.format(*(self.formula(leaves, depth - 1) for _ in range(3))) + ")"

    def term(self, element: str) -> str:
        return "(" + self.choices.pick(SMOOTH).format(element) + ")"

    def functions(self) -> list[str]:
        n = self.choices.pick([300, 1001, 2048])
        for name in "ab":
            self.array(name, "n", (n,), wildness=0.3)
        self.result("y", "n", (n,))
        self.result("z", "n", (n,))
        self.has_tolerance = False
        return [f"y = {self.choices.pick(UNARY)}(a);", f"z = {self.formula(['a', 'b'], 3)};"]

    def complex_functions(self) -> list[str]:
        self.kind = self.choices.pick(["c64", "c128"])
        m, n = self.choices.pick([(30, 9), (3, 200)])
        for name in "ab":
            self.array(name, "m, n", (m, n), wildness=0.02)
        self.result("y", "m, n", (m, n))
        self.result("z", "m", (m,))
        function = self.choices.pick(["exp(a) / b", "log(a) * b", "sqrt(a) + conj(b)", "a * abs(b)"])
        total = self.choices.pick(["sum(a[i, j] * b[i, j] for j)", "prod(1 + a[i, j] / 8 for j)"])
        return [f"y = {function};", f"z[i] = {total};"]

    def reduction(self) -> list[str]:
        m, n = self.matrix()
        self.array("x", "m, n", (m, n))
        self.array("w", "m, n", (m, n))
        x = self.term("x[i, j]")
        call = self.choices.pick([f"sum({x} {{}})", f"sum({x} * w[i, j] {{}})", f"mean({x} {{}})", f"prod(1 + {x} / 4096 {{}})",
                                  f"max({x} {{}})", f"reduce(|a, b| a + b, 0, {x} {{}})", f"sum({x} {{0}}) / max(w[i, j] {{0}})"])
        self.has_tolerance = "prod" not in call or m * n < 5000
        left, over, sizes, shape = self.choices.pick([("y[i]", "for j", "m", (m,)), ("y[j]", "for i", "n", (n,)),
                                                      ("y", "for i, j", "", ()), ("y", "for j, i", "", ())])
        self.result("y", sizes, shape)
        return [f"{left} = {call.format(over)};"]

    def dependent(self) -> list[str]:
        m, n = self.matrix()
        self.array("x", "m, n", (m, n))
        self.result("y", "m, n", (m, n))
        row, over = self.choices.pick([("i", "j"), ("i", "j"), ("j", "i")])
        return [line.replace("ROW", row).replace("OVER", over) for line in self.choices.pick([
            ["let top[ROW] = max(x[i, j] for OVER);", "let total[ROW] = sum(exp(x[i, j] - top[ROW]) for OVER);",
             "y[i, j] = exp(x[i, j] - top[ROW]) / total[ROW];"],
            ["let level[ROW] = mean(x[i, j] for OVER);", "let spread[ROW] = mean(pow(x[i, j] - level[ROW], 2) for OVER);",
             "y[i, j] = (x[i, j] - level[ROW]) * rsqrt(spread[ROW] + 0.01);"],
            ["let a[i] = sum(x[i, j] for j);", "let b[j] = sum(x[i, j] for i);", "y[i, j] = a[i] - b[j];"],
            ["y = x * 3;", "y /= 1 + sqrt(sum(y * y));"],
        ])]

    def many_axes(self) -> list[str]:
        l, m, n = (self.choices.pick([3, 1, 4, 17, 40]) for _ in range(3))
        self.array("x", "l, m, n", (l, m, n))
        left, over, sizes, shape = self.choices.pick([("y[j]", "i, k", "m", (m,)), ("y[i, k]", "j", "l, n", (l, n)),
                                                      ("y[k]", "i, j", "n", (n,)), ("y[i]", "k, j", "l", (l,))])
        self.result("y", sizes, shape)
        return [f"{left} = sum({self.term('x[i, j, k]')} for {over});"]

    def ordered(self) -> list[str]:
        self.widen()
        m, n = self.matrix(4)
        self.items = "import std.scan;\n" + STRUCT
        self.array("x", "m, n", (m, n))
        line = f"Line[{self.kind}](x[i, j] / 2, x[i, j])"
        if self.choices.chance(0.5):
            self.result("y", "m", (m,))
            return [f"y[i] = reduce(then, Line[{self.kind}](1, 0), {line} for j).level;"]
        self.result("y", "m, n", (m, n))
        return self.choices.pick([
            ["scan.inclusive(|a, b| a + b, x, y);"], ["scan.exclusive(|a, b| a + b, 0.1, x, y);"],
            [f"let lines[i, j] = {line};", "var all = lines;", "scan.inclusive(then, lines, all);", "y = all.level;"]])

    def product(self) -> list[str]:
        m, k, n = (self.choices.pick([20, 1, 4, 33, 64]) for _ in range(3))
        self.items = "import std.linalg;\n"
        self.array("a", "m, k", (m, k))
        self.array("b", "k, n", (k, n))
        self.result("y", "m, n", (m, n))
        return self.choices.pick([
            ["y[i, j] = sum(a[i, p] * b[p, j] for p);"], ["linalg.matmul(a, b, y);"],
            [f"y[i, j] = tanh(sum({self.term('a[i, p]')} * b[p, j] for p));"],
            ["let s[i, j] = sum(a[i, p] * b[p, j] for p);", "let top[i] = max(s[i, j] for j);",
             "y[i, j] = exp(s[i, j] - top[i]) / sum(exp(s[i, q] - top[i]) for q);"]])

    def window(self) -> list[str]:
        m, n, r = self.choices.pick([9, 40]), self.choices.pick([33, 128]), self.choices.pick([3, 5])
        self.array("x", "m, n", (m, n))
        self.result("y", "m, n", (m, n))
        weight = f"{self.choices.pick(['exp', 'cos', 'erf', 'sinh'])}({self.kind}(p - q) / 3)"
        return self.choices.pick([
            [f"y[i in 0..m - {r}, j in 0..n - {r}] = sum({weight} * x[i + p, j + q] for p in 0..{r}, q in 0..{r});"],
            ["y = x;", "for t in 0..7 { y[i in 1..m - 1, j in 1..n - 1] = (y[i - 1, j] + y[i + 1, j]) * 0.3 + y[i, j - 1] / 3; }"],
            ["y[i, j] = sum(x[i, q] for q in 0..j + 1);"],
            ["forall i in 0..m, j in 0..n { y[i, j] = sum(x[i, q] * x[0, q] for q in j..n); }"]])

    def collective(self) -> list[str]:
        m, n, threads = 3, self.choices.pick([100, 700]), self.choices.pick([64, 24, 100, 192, 256])
        self.array("x", "m, n", (m, n))
        self.result("y", f"m, {threads}", (m, threads))
        call = self.choices.pick(["group_sum(part)", "group_scan(|a, b| a + b, part)", "group_max(part)"])
        return [f"groups i in 0..m threads t in 0..{threads} {{",
                f"    let part = sum(x[i, j] for j in t..n step {threads});", f"    y[i, t] = {call};", "}"]

    def scatter(self) -> list[str]:
        n, bins = self.choices.pick([50, 3000]), self.choices.pick([7, 1, 200])
        self.array("x", "n", (n,))
        self.add("at", "i64", "n", self.below(bins, n))
        self.result("y", "k", (bins,))
        self.has_tolerance = self.kind in ("f32", "f64")
        return [f"forall i in 0..n {{ atomic_{self.choices.pick(['add', 'sub', 'add', 'max'])}(y[at[i]], x[i]); }}"]

    def gradient(self) -> list[str]:
        self.widen()
        (m, n), t = self.choices.pick([(7, 50), (40, 300), (3, 5000)]), self.kind
        body = self.choices.pick([
            "e = sum(log(sum(exp(x[i, j] * w[j]) for j)) for i);",
            f"e = sum({self.term('x[i, j]')} * w[at[j]] for i, j);",
            f"let h[i] = tanh(sum(x[i, j] * w[j] for j) / {t}(n)); e = sum(h * h);",
            f"var h: {t}[m]; forall i in 0..m {{ for j in 0..n {{ h[i] += sin(x[i, j]) * w[at[j]]; }} }} e = sum(h);"])
        self.items = f"kernel loss(x: {t}[m, n], w: {t}[n], at: i64[n], e: out {t}) {{ {body} }}\n"
        self.array("x", "m, n", (m, n))
        self.array("w", "n", (n,))
        self.add("at", "i64", "n", self.below(n // 3, n))
        for name, sizes, shape in ("dx", "m, n", (m, n)), ("dw", "n", (n,)), ("e", "", ()):
            self.result(name, sizes, shape)
        return ["backward(loss, with_grad(x, dx), with_grad(w, dw), at, with_grad(e, 1));"]

    def transform(self) -> list[str]:
        real, whole = self.choices.pick([("f32", "c64"), ("f64", "c128")])
        m, n = self.choices.pick([3, 1, 8]), self.choices.pick([64, 1, 30, 37, 512])
        self.items, self.kind = "import std.fft;\n", real
        call, given, made = self.choices.pick([("forward", whole, whole), ("inverse", whole, whole), ("forward_nd[2]", whole, whole),
                                               ("forward_real", real, whole), ("inverse_real", whole, real)])
        shapes = {kind: ("m, n / 2 + 1", (m, n // 2 + 1)) if given != made and kind == whole else ("m, n", (m, n))
                  for kind in (real, whole)}
        self.array("x", *shapes[given], given)
        self.result("y", *shapes[made], made)
        return [f"fft.{call}(x, y);"]

    def system(self) -> list[str]:
        self.widen("c64")
        count, n = self.choices.pick([(2, 9), (1, 40), (30, 3)])
        self.items, self.is_tame = "import std.linalg;\n", True
        self.array("a", "g, n, n", (count, n, n))
        self.array("b", "g, n", (count, n))
        self.result("y", "g, n", (count, n))
        return ["let shifted[h, i, j] = mod(i + 1, n) == j ? a[h, i, j] + 12 : a[h, i, j];", "var lu = shifted;", "y = b;",
                "linalg.solve(lu, y);"]

    def sparse(self) -> list[str]:
        self.widen()
        rows = self.choices.pick([40, 300])
        lengths = self.below(9, rows) + 400 * (self.below(40, rows) == 0)
        start = np.concatenate([[0], np.cumsum(lengths)]).astype("i4")
        self.items = "import std.sparse;\n"
        self.add("start", "i32", "m + 1", start)
        self.add("column", "i32", "count", self.below(50, int(start[-1])).astype("i4"))
        self.array("value", "count", (int(start[-1]),))
        sizes, rest = self.choices.pick([("", ()), (", w", (6,))])
        self.array("x", "n" + sizes, (50, *rest))
        self.result("y", "m" + sizes, (rows, *rest))
        return ["sparse.multiply(sparse.Csr(start, column, value), x, y);"]

    def random(self) -> list[str]:
        self.items = "import std.random;\n"
        self.result("y", "n", (501,))
        return [self.choices.pick(["random.normal({}, y);", f"y[i] = random.normal_at[{self.kind}]({{}}, i);"]).format(self.choices.seed)]


def generate(choices: Choices, budget: int) -> Program:
    """No array has more than `budget` elements."""
    maker = Maker(choices, budget)
    forms: list[Callable[[], list[str]]] = [maker.functions] * 10 + [maker.reduction] * 8 + [maker.dependent] * 4
    forms += [maker.many_axes, maker.ordered, maker.product, maker.window, maker.scatter] * 2
    forms += [maker.complex_functions, maker.collective, maker.gradient, maker.transform, maker.system, maker.sparse, maker.random]
    with np.errstate(all="ignore"):
        body = choices.pick(forms)()
    source = maker.items + "\n".join([f"kernel main({', '.join(maker.declared)}) {{", *indented(body), "}", ""])
    calls = [Call([lay_out(choices, *array) for array in maker.arrays]) for _ in range(2 if choices.chance(0.1) else 1)]
    tolerance = {"f16": 2e-2, "bf16": 1e-1, "f64": 1e-9, "c128": 1e-9}.get(maker.kind, 1e-3)
    return Portable(source, calls, tolerance=tolerance if maker.is_tame and maker.has_tolerance else None)


def settings(devices: list[str], seed: int) -> list[Setting]:
    """The CPU runs each program twice in other ways, unless it is there only to be compared with."""
    chosen = [Setting(name, fp="portable") for name in devices]
    if devices == ["cpu"]:
        chosen += [Setting("cpu", seed % 3 != 0, seed % 5 != 0, [8, 16, 32, 64][seed % 4], "portable"), Setting("cpu")]
    return chosen


def written(call: Call, outcome: dict[str, Data]) -> dict[str, Data]:
    def values(argument: Argument) -> Data:
        return np.ascontiguousarray(argument.within(outcome[argument.name])).reshape(-1)

    return {argument.name: values(argument) for argument in call.arguments if argument.written}


def digest(call: Call, outcome: Outcome) -> str:
    assert not isinstance(outcome, str)
    return hashlib.sha256(b"".join(values.tobytes() for values in written(call, outcome).values())).hexdigest()[:16]


def judge(program: Program, outcomes: list[Outcome], wanted: Outcome, setting: Setting) -> str | None:
    assert isinstance(program, Portable)
    for call, outcome in zip(program.calls, outcomes):
        if isinstance(outcome, str) or isinstance(wanted, str):
            return outcome if isinstance(outcome, str) else str(wanted)
        for (name, got), right in zip(written(call, outcome).items(), written(program.calls[0], wanted).values()):
            ours, theirs = (from_bf16(v) if v.dtype == DTYPES["bf16"] else v for v in (got, right))
            if setting.fp == "portable":
                wrong = np.flatnonzero(got.view("u1") != right.view("u1")) // got.itemsize
            elif program.tolerance is not None:
                scale = 1 + np.abs(ours[np.isfinite(ours)].astype("c16")).max(initial=0)
                wrong = np.flatnonzero(~np.isclose(ours, theirs, 0, program.tolerance * scale, equal_nan=True))
            else:
                continue
            if wrong.size:
                at = wrong[0]
                shapes = "; ".join(f"{each.name} {list(each.value.shape)} {each.strides}" for each in call.arguments)
                return (f"wrong values: {len(set(wrong))} in {name}, where [{at}] is {ours[at]} ({got[at:at + 1].tobytes()[::-1].hex()})"
                        f" and not {theirs[at]} ({right[at:at + 1].tobytes()[::-1].hex()})\n{shapes}")
    return None
