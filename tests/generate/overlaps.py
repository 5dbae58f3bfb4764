"""Random statements whose right side, or whose argument, reaches an array that the statement writes.

The meaning is NumPy's: an array expression is worked out whole, once, before anything after it. Device code hides no
temporary, so the compiler may refuse such a statement there. It may not refuse one that reads another array instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from choices import Choices
from programs import Data, Parameters, Program, indented

FUNCTIONS = """fn apply(f: fn(T) -> T, v: T) -> T { return f(v); }
fn plus_last(v: T, a: T[k]) -> T { return v + a[k - 1]; }
fn doubled(v: T) -> T { return 2 * v; }
fn shift(to: mut T[k], from: T[k]) { to[0] = 0; for j in 1..k { to[j] = from[j - 1]; } }
fn mirror(from: T[k], to: mut T[k]) { for j in 0..k { to[j] = from[k - 1 - j]; } }
fn forward(to: mut T[k], from: T[k]) { mirror(from + 1, to); }
fn clear_and_sum(to: mut T[k], from: T[k]) -> T { to = 0; return sum(from); }
fn then_sum(from: T[k], first: fn() -> T) -> T { let before = first(); return before + sum(from); }
fn sum_plus(from: T[k], more: T) -> T { return sum(from) + more; }
fn sum_and_max(from: T[k]) -> T { return sum(from) + max(from); }
fn first_of(from: T[k]) -> T { return from[0]; }
fn spoil(a: mut T) -> T { a = 100; return 1; }
fn counted(v: T, count: mut i32) -> T { atomic_add(count, 1); return v; }
"""


@dataclass
class Value:
    text: str
    value: Data


class Maker:
    """Each statement works on row `i` of the arrays, and changes `self.after` for all the rows at once."""

    def __init__(self, choices: Choices, before: dict[str, Data]) -> None:
        self.choices = choices
        self.before = before
        self.after = {name: values.copy() for name, values in before.items() if name != "w"}
        self.is_hazard = choices.chance(0.75)
        self.lines: list[str] = []
        self.callee = ""

    def view(self) -> Value:
        """Of the row that is written, by any route, or else of one that is not."""
        name, row = ("x", "row") if self.is_hazard else ("w", "w[i, ..]")
        text, step = self.choices.pick([(row, 1), (f"{name}[i, ..]", 1), (f"{name}.transpose()[.., i]", 1),
                                        (f"{name}[i, .. step -1]", -1)])
        if self.choices.chance(0.3):
            self.lines.append(f"view same = {text};")
            text = "same"
        return Value(text, self.before[name][:, ::step])

    def scalar(self) -> Value:
        view = self.view()
        text, value = self.choices.pick([("{}[0]", view.value[:, 0]), ("{}[1]", view.value[:, 1]),
                                         ("sum({})", view.value.sum(1)), ("first_of({})", view.value[:, 0])])
        return Value(text.format(view.text), value[:, None])

    def expression(self) -> Value:
        view, w = self.view(), self.before["w"]
        text, value = self.choices.pick([("2 * {}", 2 * view.value), ("{} + w[i, ..]", view.value + w),
                                         ("-{}", -view.value), ("doubled({})", 2 * view.value),
                                         ("max({}, w[i, ..])", np.maximum(view.value, w))])
        return Value(text.format(view.text), value)

    def assign(self, text: str, value: Data) -> None:
        adds = self.choices.chance(0.3)
        self.lines.append(f"{self.choices.pick(['row', 'x[i, ..]'])} {'+=' if adds else '='} {text};")
        self.after["x"] = self.before["x"] * adds + value

    def capture(self) -> None:
        seen = self.scalar()
        text, value = self.choices.pick([("row", self.before["x"]), ("w[i, ..]", self.before["w"])])
        form = self.choices.below(4)
        if form == 1:
            return self.assign(f"apply(|v| v + {seen.text}, {text})", value + seen.value)
        self.lines.append(f"let f = |v| v + {seen.text};")
        if form == 2:
            self.lines.append("let g = |v| f(v) - 1;")
            return self.assign(f"g({text})", value + seen.value - 1)
        self.assign(f"apply(f, {text})" if form == 3 else f"f({text})", value + seen.value)

    def captured_subscript(self) -> None:
        view = self.view()
        self.lines.append(f"let f = |j| {view.text}[j];")
        self.assign("f(backwards)", view.value[:, ::-1])

    def view_beside_elements(self) -> None:
        view = self.view()
        self.assign(f"plus_last(row, {view.text})", self.before["x"] + view.value[:, -1:])

    def written_by_callee(self) -> None:
        given, form = self.expression(), self.choices.below(4)
        call, self.after["x"] = [
            ("shift(row, {});", np.pad(given.value[:, :-1], [(0, 0), (1, 0)])),
            ("mirror({}, row);", given.value[:, ::-1]),
            ("forward(row, {});", given.value[:, ::-1] + 1),
            ("total[i] = clear_and_sum(row, {});", 0 * given.value),
        ][form]
        self.lines.append(call.format(given.text))
        if form == 3:
            self.after["total"] = given.value.sum(1)

    def written_by_later_operand(self) -> None:
        given, at = self.expression(), self.choices.below(2)
        text, name, value = self.choices.pick([
            ("y[i, ..] = ({}) + {};", "y", given.value + 1),
            ("y[i, ..] = max({}, {});", "y", np.maximum(given.value, 1)),
            ("total[i] = sum(({}) * {});", "total", given.value.sum(1)),
            ("total[i] = sum_plus({}, {});", "total", given.value.sum(1) + 1),
            ("total[i] = then_sum({}, || {});", "total", given.value.sum(1) + 1),
        ])
        self.lines.append(text.format(given.text, f"spoil(row[{at}])"))
        self.after[name] = value
        self.after["x"][:, at] = 100

    def side_effects(self) -> None:
        """Each element's happens once, however often the callee reads it."""
        given, self.is_hazard = self.expression(), True
        callee, self.after["total"] = self.choices.pick(
            [("sum_and_max", given.value.sum(1) + given.value.max(1)), ("first_of", given.value[:, 0])])
        self.lines += ["let f = |v| counted(v, count[i]);", f"total[i] = {callee}(f({given.text}));"]
        self.after["count"] += given.value.shape[1]

    def at_kernel_level(self) -> list[str]:
        """Here the compiler makes a temporary where it needs one."""
        x, self.is_hazard = self.before["x"], False
        seen, value = self.choices.pick(
            [("x[0, 0]", x[0, 0]), ("x[m - 1, 1]", x[-1, 1]), ("sum(x[0, ..])", x[0].sum())])
        self.after["x"] = x + value
        use = self.choices.pick(["x = f(x);", "x[i, j] = f(x[i, j]);", "x = apply(f, x);", "let t = f(x); x = t;"])
        return [f"let f = |v| v + {seen};", use]

    def body(self) -> list[str]:
        forms: list[Callable[[], None]] = [self.capture, self.written_by_callee, self.written_by_later_operand] * 3
        forms += [self.captured_subscript, self.view_beside_elements, self.side_effects, self.side_effects]
        if self.choices.chance(0.08):
            return self.at_kernel_level()
        self.choices.pick(forms)()
        launch = self.choices.pick(["forall i in 0..m {", "groups i in 0..m threads t in 0..1 {"])
        if self.choices.chance(0.3):
            # The callee cannot tell that `row` is a part of `x`.
            arrays = "row: mut T[n], x: mut T[m, n], y: mut T[m, n], w: T[m, n], total: mut T[m], count: mut i32[m]"
            head = f"fn work(i: i64, {arrays}, backwards: i64[n]) {{"
            self.callee = "\n".join([head, *indented(self.lines), "}", ""])
            self.lines = ["work(i, row, x, y, w, total, count, backwards);"]
        return [launch, *indented(["view row = x[i, ..];", *self.lines]), "}"]


def generate(choices: Choices, _: int) -> Program:
    kind, m, n = choices.pick(["f32", "i32", "f64", "i64"]), choices.pick([1, 3, 40]), choices.pick([3, 2, 4, 17, 70])
    size = choices.pick(["n", "n", str(n)])
    random = np.random.default_rng(choices.seed)
    before = {name: random.integers(1, 50, (m, n)) for name in "xyw"} | {"total": np.zeros(m), "count": np.zeros(m)}
    parameters = Parameters(choices)
    for name, values in before.items():
        sizes = f"m, {size}" if values.ndim == 2 else "m"
        parameters.add(name, "i32" if name == "count" else kind, sizes, values, written=name != "w")
    parameters.add("backwards", "i64", size, np.arange(n)[::-1])
    with choices.part():
        maker = Maker(choices, before)
        body = maker.body()
    source = f"const T = {kind};\n{FUNCTIONS}{parameters.kernel(body)}{maker.callee}"
    return Program(source, [parameters.giving(maker.after)], may_be_refused=maker.is_hazard)
