"""Random values with a check in each element, and uses of them that leave elements unread.

Each program is called with sound data, and then with a zero planted in `x` where nothing reads the result. That call
must fail, since whether a call fails depends neither on fusion nor on what the optimiser finds to be dead.
"""

from collections.abc import Callable

import numpy as np
from choices import Choices
from programs import Data, Parameters, Program, indented

FUNCTIONS = """fn positive(v: T) -> T { assert(v > 0, "not positive"); return v; }
fn through(v: T) -> T { return positive(v) + 1; }
fn corner(a: T[p, q]) -> T { assert(a[p - 1, q - 1] > 0, "not positive"); return a[0, 0]; }
fn require(a: T[p, q]) { assert(min(a) > 0, "not positive"); }
fn head(a: T[q]) -> T { return a[0]; }
kernel copy(from: T[p, q], to: out T[p, q]) { to = from; }
"""
TABLE = np.arange(9) * 3 + 1
# The text of an element that fails if its operand is 0, its value, and the start of its error.
CHECKED: list[tuple[str, Callable[[Data], Data], str]] = [
    ("positive({})", lambda v: v, "not positive"),
    ("through({})", lambda v: v + 1, "not positive"),
    ("look_up({})", lambda v: TABLE[v - 1], "index"),
    ("T(100 / i32({}))", lambda v: 100 // v, "integer division by zero"),
    ("T(mod(100, i64({})))", lambda v: 100 % v, "integer division by zero"),
]
# Each makes `t` of the checked elements, which are written {whole} or {each}.
DEFINITIONS = [
    ["let t = {whole};"],
    ["let t[i, j] = {each};"],
    ["let u = {whole};", "let t[i, j] = u[i, j];"],
    ["let u[j, i] = {each};", "let t = u.transpose();"],
    ["let t[i, j] = max({each} + T(p) for p in -2..1);"],
    ["var t = {whole};"],
]


def use(choices: Choices, x: Data, t: Data, y: Data) -> list[str]:
    """Reads anything but the last element of `t`, and changes `y` to match."""
    form = choices.below(12)
    if form == 1:
        y[...] = t
        return ["y[i, j] = x[i, j] > 0 ? t[i, j] : 0;"]
    if form == 2:
        y[:, :-1] = t[:, :-1]
        return [choices.pick(["y[.., ..n - 1] = t[.., ..n - 1];", "y[i, j in 0..n - 1] = t[i, j];"])]
    if form == 3:
        y[...] = x + t[0, 0]
        return ["y = x + t[0, 0];"]
    if form == 4:
        y[...] = t[:, :-1].max(1, keepdims=True)
        return ["let top[i] = max(t[i, j] for j in 0..n - 1);", "y[i, j] = top[i];"]
    if form == 5:
        return [choices.pick(["if n < 0 { y = t; }", "for turn in n..0 { y += t; }", "y[..0, ..] = t[..0, ..];"])]
    if form == 6:
        y[:, 0] = t[:, 0]
        return ["forall i in 0..m { y[i, 0] = t[i, 0]; }"]
    if form == 9:
        y[:, :-1] = t[:, :-1]
        return ["copy(t[.., ..n - 1], y[.., ..n - 1]);"]
    if form == 10:
        y[:, :-1] = t[:, :1] * t[:1, :-1]
        return ["y[i, j in 0..n - 1] = sum(t[i, p] * t[p, j] for p in 0..1);"]
    if form == 11:
        y[:, 0] = t[:, 0]
        return ["for j in 0..n { y[.., j] = t[.., j]; if j == 0 { break; } }"]
    y[...] = x
    return ["y = x;"] if form == 0 else ["y = t;", "y = x;"] if form == 7 else ["y = x + 0 * t;"]


def unused(choices: Choices, text: str) -> list[str]:
    """Other statements that give nothing but their checks."""
    each = text.format("x[i, j]")
    return choices.pick([
        [f"let total = sum({text.format('x')});"],
        [f"var local = {text.format('x')};"],
        [f"y = x[0, 0] > 0 ? 0 * x : {text.format('x')};"],
        [f"let rows[i] = min({each} for j);"],
        [f"let last = {text.format('x[m - 1, n - 1]')};"],
        ["forall i in 0..m, j in 0..n {", *indented([f"let v = {each};"]), "}"],
        ["forall i in 0..m {", *indented(["let two: T[2] = x[i, n - 2..n];", f"let v = {text.format('two')};"]), "}"],
        ["forall i in 0..m {", *indented([f"let v = sum({text.format('x[i, ..]')});"]), "}"],
    ])


def first_of_row(choices: Choices, text: str) -> list[str]:
    """Device code that checks a whole row, and reads only its first element."""
    row = text.format("x[i, ..]")
    first = choices.pick([f"head({row})", f"{row}[0]"])
    return [f"forall i in 0..m {{ y[i, 0] = {first}; }}"]


def generate(choices: Choices, _: int) -> Program:
    kind, m, n = choices.pick(["f32", "i32", "f64"]), choices.pick([1, 3, 37]), choices.pick([2, 5, 64, 1000])
    x = np.random.default_rng(choices.seed).integers(1, len(TABLE) + 1, (m, n))
    y = np.zeros((m, n))
    parameters = Parameters(choices)
    parameters.add("x", kind, "m, n", x)
    parameters.add("table", kind, "k", TABLE)
    parameters.add("y", kind, "m, n", y, written=True)
    text, value, error = choices.pick(CHECKED)
    body = ["let look_up = |v| table[i64(v) - 1];"] * text.startswith("look_up")
    with choices.part():
        form = choices.pick(["read in part"] * 7 + ["unused", "first of row"] * 2 + ["of a view"])
        if form == "unused":
            body += unused(choices, text)
        elif form == "first of row":
            body += first_of_row(choices, text)
            y[:, 0] = value(x)[:, 0]
        elif form == "of a view":
            body, error = [choices.pick(["require(x);", "let first = corner(x);"])], "not positive"
        else:
            elements = {"whole": text.format("x"), "each": text.format("x[i, j]")}
            body += [line.format(**elements) for line in choices.pick(DEFINITIONS)] + use(choices, x, value(x), y)
    planted = x.copy()
    planted[-1, -1] = 0
    calls = [parameters.giving({"y": y}), parameters.failing(error, "x", planted)]
    return Program(f"const T = {kind};\n{FUNCTIONS}{parameters.kernel(body)}", calls)
