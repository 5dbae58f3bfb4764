"""Random expressions of device code, whose values the language defines bit for bit.

The sign and payload of a NaN are exempt, so whatever shows a float's bits first passes it through `number`.
"""

import re
from dataclasses import dataclass

from choices import Choices
from programs import PARTS

INTEGERS = ["i64", "i32", "u32", "u8", "i8", "i16", "u16", "u64"]
FLOATS = ["f32", "f64", "f16", "bf16"]
REALS = INTEGERS[:3] + FLOATS[:1] + INTEGERS + FLOATS
SCALARS = [*REALS, "bool", *PARTS]
PRELUDE = """struct Item { tag: u8, weight: f32, pair: i16[2] }
fn exchange[T](p: mut T, q: mut T) { let old = p; p = q; q = old; }
fn first_above(v: i32[count], limit: i32) -> i64 { for i in 0..count { if v[i] > limit { return i; } } return -1; }
fn number[T](v: T) -> T { return isnan(v) ? 1 : v; }
fn bits[T](v: T) -> i64 { return bitcast[i64](f64(number(v))); }"""
ROW = 8


@dataclass
class Name:
    text: str
    type: str
    uniform: bool = False
    writable: bool = False


def converted(text: str, source: str, name: str) -> str:
    if source in PARTS and name not in PARTS:
        return f"{name}({text}.im)"
    return text if source == name else f"{name}({text})"


def hashed(name: Name) -> str:
    if name.type in PARTS:
        return f"bits({name.text}.re) - 3 * bits({name.text}.im)"
    return f"{'bits' if name.type in FLOATS else 'i64'}({name.text})"


class Expressions:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.names = [Name(text, "i64", True) for text in "nmpq"] + [Name("r", "i32", True), Name("s", "f32", True)]
        self.counters: list[Name] = []
        self.count = 0
        self.risk = choices.pick([0.0, 0.05, 0.3])
        self.stored = choices.pick(list(dict.fromkeys(SCALARS)))  # The element type of `f` and `kept`.

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def literal(self, name: str) -> str:
        if name == "bool":
            return self.choices.pick(["true", "false"])
        if name in PARTS:
            return f"{name}({self.literal(PARTS[name])}, {self.literal(PARTS[name])})"
        if name in FLOATS:
            return f"{name}({self.choices.pick('1 0 -0.0 0.1 -2.5 3 1e-7 1000.5 inf nan 6e-5'.split())})"
        signed = ["-1", "-3", f"{name}.min"] * name.startswith("i")
        return f"{name}({self.choices.pick([*'1 0 2 3 7 8 31 32 64 100'.split(), f'{name}.max', *signed])})"

    def position(self, depth: int = 2, uniform: bool = False) -> str:
        """Index arithmetic of the kinds that proofs reason about."""
        with self.choices.part():
            kind = self.choices.below(5) if depth > 0 else self.choices.below(3)
            counters = [name.text for name in reversed(self.counters) if name.uniform or not uniform]
            if kind < 2 and counters:
                return self.choices.pick(counters[:1] + counters)
            if kind < 3:
                others = [name.text for name in self.names if name.type == "i64" and (name.uniform or not uniform)]
                return self.choices.pick([*others, "i64(r)", "i64(1)", "i64(2)", "i64(4)"])
            return self.index_operation(self.position(depth - 1, uniform), self.position(depth - 1, uniform))

    def index_operation(self, first: str, second: str) -> str:
        forms = "A + K;A - K;A + B;A - B;A * K;A * K + B;A / K;A % K;A >> K;A << K;A & K;A ^ K;A | K;K - A;A * B"
        forms += ";min(A, B);max(A, B);abs(A);cdiv(A, K);floordiv(A, K);mod(A, K);n - 1 - A;A < B ? A : B;A & B"
        forms += ";i64(i32(A));i64(u8(A));i64(u32(A));i64(i8(A) * 50);i64(i32(A) + r);A * 1073741824;A / -K"
        forms += ";A + i64.max;i64(u64(A) / K);A % max(B, 1);A / max(B, 1);A * n + B;clamp(A, 0, B)"
        form = self.choices.pick(forms.split(";")).replace("K", str(self.choices.pick([1, 2, 3, 4, 7])))
        return "(" + form.replace("A", "{0}").replace("B", "{1}").format(first, second) + ")"

    def subscript(self, size: str, guards: list[str]) -> str:
        """Unless the program takes a risk here, `guards` keep it in range."""
        at = self.position()
        if self.choices.chance(self.risk):
            almost = [f"{at} <= {size}", f"{at} < {size}", f"{at} >= 0", f"{at} >= -1 && {at} < {size}", "true"]
            guards.append(self.choices.pick(almost + [f"{at} >= 0 && {at} <= {size}"]))
            return self.choices.pick([at, at, f"{at} % {size}", f"min({at}, {size} - 1)", f"clamp({at}, 0, {size})"])
        if self.choices.chance(0.6):
            guards.append(self.choices.pick([f"{at} >= 0 && {at} < {size}", f"u64({at}) < u64({size})"]))
            return at
        guards.append(f"{size} > 0")
        return self.choices.pick([f"mod({at}, {size})", f"clamp({at}, 0, {size} - 1)"])

    def load(self, name: str) -> str:
        """Angle brackets hold the size of a dimension, and become a subscript into it."""
        forms = "a[<n>];b[<n>];c[<m>];e[<m>];d[<m>, <n>];f[<n>];f[<n>];kept[i, <2>];d.transpose()[<n>, ..][<m>]"
        forms += ";a[n-1..-1 step -1][<n>];b[1..n step 2][<(n / 2)>];sum(a[<n>..<n>]);first_above(a[<n>..], r)"
        forms += f";argmax(c[..<m>]);own[<4>];item.pair[<2>];row[<{ROW}>];items[<m>].pair[<2>];items.weight[<m>]"
        forms += ";own.reshape([2, 2]).permute([1, 0])[<2>, <2>];c.broadcast_to([n, m])[<n>, <m>]"
        form, guards = self.choices.pick(forms.split(";")), list[str]()
        value = re.sub("<(.*?)>", lambda size: self.subscript(size[1], guards), form)
        value = converted(value, self.stored if form.startswith(("f[", "kept")) else "", name)
        return f"({' && '.join(guards)} ? {value} : {self.literal(name)})"

    def condition(self, depth: int, uniform: bool = False) -> str:
        with self.choices.part():
            kind = self.choices.below(6 if depth > 0 else 4)
            if kind >= 4:
                form = self.choices.pick(["({} && {})", "({} || {})", "(!{} ^ {})"])
                return form.format(self.condition(depth - 1, uniform), self.condition(depth - 1, uniform))
            symbol = self.choices.pick(["<", "<=", ">", ">=", "==", "!="])
            if kind < 2 or uniform:
                return f"({self.position(1, uniform)} {symbol} {self.position(1, uniform)})"
            name = self.choices.pick(SCALARS if symbol in ("==", "!=") else REALS)
            return f"({self.value(name, depth)} {symbol} {self.value(name, depth)})"

    def value(self, name: str, depth: int) -> str:
        with self.choices.part():
            kind = self.choices.below(25 if depth > 0 else 10) // 2
            if kind == 0:
                return self.literal(name)
            if kind < 4:
                known = self.choices.pick([known for known in self.names if known.type == name] * 4 + self.names)
                return converted(known.text, known.type, name)
            if kind == 4:
                return self.load(name)
            if kind == 5:
                source = self.choices.pick(SCALARS)
                return converted(self.value(source, depth - 1), source, name)
            if kind == 6:
                return f"({self.condition(depth - 1)} ? {self.value(name, depth - 1)} : {self.value(name, depth - 1)})"
            if kind == 12:
                return self.reduction(name, depth - 1)
            form = self.choices.pick(self.operations(name).split(";"))
            return re.sub("{(.*?)}", lambda operand: self.operand(operand[1] or name, name, depth - 1), form)

    def operand(self, kind: str, name: str, depth: int) -> str:
        if kind == "test":
            return self.condition(depth)
        if kind != "divisor":
            return self.value(kind, depth)
        return self.value(name, depth) if self.choices.chance(self.risk) else f"({self.value(name, depth)} | 1)"

    def operations(self, name: str) -> str:
        """Braces stand for an operand, of the result's type unless they say otherwise."""
        if name == "bool":
            return "{test};{test};({} & {});({} | {});({} ^ {});(!{});isnan({f16});isinf({f32});isinf({bf16})"
        forms = "({} + {});({} - {});({} * {});({} * {} + {});({} - {} * {})"
        if name in PARTS:
            return forms + f";({{}} / {{}});(-{{}});conj({{}});{name}({{{PARTS[name]}}}, {{{PARTS[name]}}})"
        forms += ";min({}, {});max({}, {});abs({});clamp({}, {}, {});sign({})"
        width = name.lstrip("iubf")
        if name in FLOATS:
            forms += ";({} / {});(-{});sqrt({});floor({});ceil({});round({});trunc({});fma({}, {}, {});({} % {})"
            forms += ";fmin({}, {});fmax({}, {});copysign({}, number({}));mod({}, {});floordiv({}, {})"
            return forms + f";bitcast[{name}]({{u{width}}});{name}({{c64}}.re)"
        forms += ";({} & {});({} | {});({} ^ {});(~{});({} << {});({} >> ({} & 7));({} >> {});({} << {i8});popcount({})"
        forms += ";clz({});ctz({});bit_reverse({});mul_hi({}, {});({} / {divisor});({} % {divisor});({} / 3);({} % 8)"
        forms += ";floordiv({}, {divisor});mod({}, {divisor});cdiv({}, {divisor})" + ";(-{})" * name.startswith("i")
        return forms + f";bitcast[{name}](number({{f{width}}}))" * (width != "8")

    def reduction(self, name: str, depth: int) -> str:
        """In device code these run in index order, so that floats too have one right result."""
        forms = ["sum({})", "prod({})"]
        if name == "bool":
            forms = ["any({})", "all({})", "sum({}) > 1"]
        if name in REALS:
            forms += ["min({})", "max({})", "argmin({})", "argmax({})", f"reduce(|x, y| y, {name}(0), {{}})"]
        form, span, index = self.choices.pick(forms), self.span(), Name(self.fresh(), "i64")
        self.names.append(index)
        self.counters.append(index)
        element = self.choices.pick(["{} * {}", "{} + {}"] if name != "bool" else ["{} ^ {}"])
        element = element.format(self.load(name), self.value(name, depth))
        self.names.pop()
        self.counters.pop()
        return f"{name}({form.format(f'{element} for {index.text} in {span}')})"

    def span(self, uniform: bool = False) -> str:
        """A range of few trips."""
        ranges = "0..3;0..min(n, 9);0..clamp(A, -2, 9);A..A + 3;A..A - 5 step -2;min(m, 7) - 1..-1 step -1"
        ranges += ";clamp(A, -1, 70)..n step 16;1..min(m, 9) + 1;0..6 step (A & 3) + 1;2..-3 step (A & 1) * 3 - 2"
        ranges += ";u8(1)..u64(A) % 5"
        form = self.choices.pick(ranges.split(";")).replace("A..A", "i64(i32(A))..i64(i32(A))")
        return form.replace("A", self.position(1, uniform))
