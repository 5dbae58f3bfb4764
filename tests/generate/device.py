"""Random device code, whose results the language defines bit for bit.

A work-item writes only its own row, so there are no races. Subscripts are often at the edge of their range or past
it, and each program is called with several sizes, so that a check which is wrongly dropped or moved changes whether
a call fails.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from choices import Choices
from programs import DTYPES, Argument, Call, Data, Program, indented, lay_out

INTEGERS = ["i64", "i32", "u32", "u8", "i8", "i16", "u16", "u64"]
FLOATS = ["f32", "f64", "f16", "bf16"]
NUMBERS = INTEGERS[:3] + FLOATS[:1] + INTEGERS + FLOATS
INPUTS = {"a": "i32[n]", "b": "f32[n]", "c": "u8[m]", "d": "i64[m, n]", "e": "f64[m]"}
PRELUDE = """struct Item { tag: u8, weight: f32, pair: i16[2] }
fn exchange[T](p: mut T, q: mut T) { let old = p; p = q; q = old; }
fn first_above(v: i32[count], limit: i32) -> i64 { for i in 0..count { if v[i] > limit { return i; } } return -1; }
fn bits[T](v: T) -> i64 { return isnan(v) ? 1 : bitcast[i64](f64(v)); }"""
ROW = 8


@dataclass
class Name:
    text: str
    type: str
    uniform: bool = False
    writable: bool = False


@dataclass
class Context:
    together: bool  # Every thread of the group gets here.
    may_break: bool = False
    may_return: bool = False


class Maker:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.names = [Name(text, "i64", True) for text in "nmpq"] + [Name("r", "i32", True), Name("s", "f32", True)]
        self.counters: list[Name] = []
        self.count = 0
        self.threads = choices.pick([0, 0, 64, 128, 24])
        self.risk = choices.pick([0.0, 0.05, 0.3])

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    @contextmanager
    def scope(self) -> Iterator[None]:
        names, counters = list(self.names), list(self.counters)
        yield
        self.names, self.counters = names, counters

    def literal(self, name: str) -> str:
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
            forms = "A + K;A - K;A + B;A - B;A * K;A * K + B;A / K;A % K;A >> K;A << K;A & K;A ^ K;A | K;K - A;A * B"
            forms += ";min(A, B);max(A, B);abs(A);cdiv(A, K);floordiv(A, K);mod(A, K);n - 1 - A;A < B ? A : B;A & B"
            forms += ";i64(i32(A));i64(u8(A));i64(u32(A));i64(i8(A) * 50);i64(i32(A) + r);A * 1073741824;A / -K"
            forms += ";A + i64.max;i64(u64(A) / K);A % max(B, 1);A / max(B, 1);A * n + B;clamp(A, 0, B)"
            form = self.choices.pick(forms.split(";")).replace("K", str(self.choices.pick([1, 2, 3, 4, 7])))
            form = form.replace("A", "{0}").replace("B", "{1}")
            return "(" + form.format(self.position(depth - 1, uniform), self.position(depth - 1, uniform)) + ")"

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
        guards: list[str] = []
        forms: list[Callable[[], str]] = [
            lambda: f"a[{self.subscript('n', guards)}]",
            lambda: f"b[{self.subscript('n', guards)}]",
            lambda: f"c[{self.subscript('m', guards)}]",
            lambda: f"e[{self.subscript('m', guards)}]",
            lambda: f"d[{self.subscript('m', guards)}, {self.subscript('n', guards)}]",
            lambda: f"d.transpose()[{self.subscript('n', guards)}, ..][{self.subscript('m', guards)}]",
            lambda: f"a[n-1..-1 step -1][{self.subscript('n', guards)}]",
            lambda: f"b[1..n step 2][{self.subscript('(n / 2)', guards)}]",
            lambda: f"sum(a[{self.subscript('n', guards)}..{self.subscript('n', guards)}])",
            lambda: f"first_above(a[{self.subscript('n', guards)}..], r)",
            lambda: f"argmax(c[..{self.subscript('m', guards)}])",
            lambda: f"own[{self.subscript('4', guards)}]",
            lambda: f"item.pair[{self.subscript('2', guards)}]",
            lambda: f"row[{self.subscript(str(ROW), guards)}]",
        ]
        value = self.choices.pick(forms)()
        return f"({' && '.join(guards)} ? {name}({value}) : {self.literal(name)})"

    def condition(self, depth: int, uniform: bool = False) -> str:
        with self.choices.part():
            kind = self.choices.below(6 if depth > 0 else 4)
            if kind >= 4:
                form = self.choices.pick(["({} && {})", "({} || {})", "(!{} ^ {})"])
                return form.format(self.condition(depth - 1, uniform), self.condition(depth - 1, uniform))
            symbol = self.choices.pick(["<", "<=", ">", ">=", "==", "!="])
            if kind < 2 or uniform:
                return f"({self.position(1, uniform)} {symbol} {self.position(1, uniform)})"
            name = self.choices.pick(NUMBERS)
            return f"({self.value(name, depth)} {symbol} {self.value(name, depth)})"

    def value(self, name: str, depth: int) -> str:
        with self.choices.part():
            kind = self.choices.below(12 if depth > 0 else 5)
            if kind == 0:
                return self.literal(name)
            if kind < 4:
                known = self.choices.pick([known for known in self.names if known.type == name] * 4 + self.names)
                return known.text if known.type == name else f"{name}({known.text})"
            if kind == 4:
                return self.load(name)
            if kind == 5:
                return f"{name}({self.value(self.choices.pick(NUMBERS), depth - 1)})"
            if kind == 6:
                return f"({self.condition(depth - 1)} ? {self.value(name, depth - 1)} : {self.value(name, depth - 1)})"
            forms = "({} + {});({} - {});({} * {});({} * {} + {});min({}, {});max({}, {});abs({});clamp({}, {}, {})"
            if name in FLOATS:
                forms += ";({} / {});(-{});sqrt({});floor({});ceil({});round({});trunc({});fma({}, {}, {});sign({})"
                forms += ";({} % {});T((c64(f32({}), s) * c64(s, f32({}))).im)"
            else:
                forms += ";({} & {});({} | {});({} ^ {});(~{});({} << {});({} >> ({} & 7));({} >> {});popcount({})"
                forms += ";clz({});ctz({});bit_reverse({});mul_hi({}, {});({} / D);({} % D);floordiv({}, D);mod({}, D)"
                forms += ";cdiv({}, D);({} / 3);({} % 8)"
            divisor = "{}" if self.choices.chance(self.risk) else "({} | 1)"
            form = self.choices.pick(forms.split(";")).replace("D", divisor).replace("T", name)
            return form.format(*(self.value(name, depth - 1) for _ in range(form.count("{}"))))

    def block(self, context: Context, depth: int, count: int = 3) -> list[str]:
        with self.scope():
            first = len(self.names)
            lines = [line for _ in range(count) for line in self.statement(context, depth)]
            for name in self.names[first:]:
                lines.append(f"hash = hash * 31 + {'bits' if name.type in FLOATS else 'i64'}({name.text});")
        return indented(lines)

    def statement(self, context: Context, depth: int) -> list[str]:
        with self.choices.part():
            forms: list[Callable[[], list[str]]] = [list, self.declare, self.declare, self.assign, self.assign]
            forms += [self.store, self.aggregate, self.atomic, lambda: self.leave(context)]
            if depth > 0:
                forms += [lambda: self.branch(context, depth - 1), lambda: self.loop(context, depth - 1)] * 2
            if context.together:
                forms += [self.collective, self.collective, self.through_shared]
            return self.choices.pick(forms)()

    def define(self, name: str, value: str, writable: bool = False) -> str:
        self.names.append(Name(self.fresh(), name, False, writable))
        return f"{'var' if writable else 'let'} {self.names[-1].text} = {value};"

    def declare(self) -> list[str]:
        if self.choices.chance(0.3):
            line = self.define("i64", self.position(), self.choices.chance(0.5))
            self.counters.append(self.names[-1])
            return [line]
        name = self.choices.pick(NUMBERS)
        return [self.define(name, self.value(name, 3), self.choices.chance(0.6))]

    def assign(self) -> list[str]:
        place = self.choices.pick([name for name in reversed(self.names) if name.writable])
        symbol = self.choices.pick(["=", "+=", "-=", "*="] + ["^=", ">>="] * (place.type in INTEGERS))
        value = self.position(1) if place in self.counters else self.value(place.type, 3)
        return [f"{place.text} {symbol} {value};"]

    def store(self) -> list[str]:
        guards: list[str] = []
        array, size, name = self.choices.pick([("row", ROW, "i32"), ("own", 4, "i32"), ("item.pair", 2, "i16")])
        line = f"{array}[{self.subscript(str(size), guards)}] {self.choices.pick(['=', '+='])} {self.value(name, 2)};"
        return [f"if {guards[0]} {{ {line} }}"]

    def aggregate(self) -> list[str]:
        forms = [
            "own = own[3..-1 step -1] + {};",
            "own[1..4] = own[0..3] * {};",
            "row[0..4] = own + {};",
            "own = row[4..8] - {};",
            "row[2..6] = row[0..4] + {};",
            "row[0] += {0}; row[1] += {0}; row[2] = row[0]; row[3] = row[1] + row[2];",
            "exchange(own[{} & 3], own[1]);",
            "exchange(row[{} & 7], row[1]);",
            "own = [own[1], {}, own[0], sum(own)];",
            "item = Item(u8(item.pair[0]), f32(item.tag), [i16({}), i16(item.weight)]);",
        ]
        return [self.choices.pick(forms).format(self.value("i32", 1))]

    def atomic(self) -> list[str]:
        slot, operation = self.choices.pick(list(enumerate(["add", "min", "max", "xor", "or"])))
        return [f"atomic_{operation}(totals[{slot}], {self.value('i64', 1)});"]

    def leave(self, context: Context) -> list[str]:
        ways = ["break;", "continue;"] * context.may_break + ["hashes[i] = hash; return;"] * context.may_return
        return [f"if {self.condition(1)} {{ {self.choices.pick(ways)} }}"] if ways else []

    def branch(self, context: Context, depth: int) -> list[str]:
        inner = replace(context, together=context.together and self.choices.chance(0.5))
        test = self.condition(1, inner.together)
        return [f"if {test} {{", *self.block(inner, depth), "} else {", *self.block(inner, depth, 1), "}"]

    def loop(self, context: Context, depth: int) -> list[str]:
        together = context.together and self.choices.chance(0.5)
        inner = Context(together, not together, context.may_return)
        counter = Name(self.fresh(), "i64", together)
        at = self.position(1, together)
        ranges = "0..3;0..min(n, 9);0..clamp(A, -2, 9);A..A + 3;A..A - 5 step -2;min(m, 7) - 1..-1 step -1"
        ranges += ";clamp(A, -1, 70)..n step 16;1..min(m, 9) + 1;0..6 step (A & 3) + 1;2..-3 step (A & 1) * 3 - 2"
        span = self.choices.pick(ranges.split(";")).replace("A..A", "i64(i32(A))..i64(i32(A))").replace("A", at)
        with self.scope():
            self.names.append(counter)
            self.counters.append(counter)
            body = self.block(inner, depth)
        if self.choices.chance(0.2):
            name = counter.text
            return [f"var {name} = -1;", f"while {name} < min({at}, 4) {{", f"    {name} += 1;", *body, "}"]
        return [f"{self.choices.pick(['', '', '@unroll(2) '])}for {counter.text} in {span} {{", *body, "}"]

    def collective(self) -> list[str]:
        name = self.choices.pick(NUMBERS)
        forms = ["group_max({})", "group_min({})", "group_broadcast({}, 5)", "T(group_any({} > 3))"]
        if self.threads % 64 == 0:
            forms += ["shuffle({}, P)", "shuffle_xor({}, 3)", "shuffle_up({}, 2)", "shuffle_down({}, P)"]
            forms += ["subgroup_max({})", "T(ballot({} > 1) % 1001)"]
        if name in INTEGERS:
            forms += ["T(group_sum({}))", "group_scan(|x, y| x + y, {})", "group_reduce(|x, y| y == 0 ? x : y, {})"]
            forms += ["T(subgroup_sum({}))", "subgroup_scan(|x, y| x ^ y, {})"] * (self.threads % 64 == 0)
        form = self.choices.pick(forms).replace("T", name).replace("P", self.position(1))
        return [self.define(name, form.format(self.value(name, 1)))]

    def through_shared(self) -> list[str]:
        name, tile, guards = self.choices.pick(NUMBERS), self.fresh(), list[str]()
        lines = [f"shared {tile}: {name}[{self.threads}];", f"{tile}[t] = {self.value(name, 1)};", "barrier();"]
        at = self.subscript(str(self.threads), guards)
        return [*lines, self.define(name, f"{guards[0]} ? {tile}[{at}] : {name}(0)")]

    def kernel(self) -> list[str]:
        self.counters = [Name("i", "i64")]
        if self.threads:
            self.counters = [Name("g", "i64", True), Name("t", "i64"), *self.counters]
            head = [f"groups g in 0..w / {self.threads} threads t in 0..{self.threads} {{"]
            head += [f"    let i = g * {self.threads} + t;"]
        else:
            head = [self.choices.pick(["forall i in 0..w {", "forall i in 1..w step 2 {", "forall i in 0..min(w, n) {"])]
        self.names += [*self.counters, Name("item.weight", "f32", writable=True), Name("item.tag", "u8", writable=True)]
        start = ["var hash = 0;", "var own: i32[4];", "var item: Item;", "view row = rows[i, ..];"]
        body = self.block(Context(self.threads > 0, may_return=not self.threads), 2, self.choices.pick([2, 4, 6]))
        end = "hashes[i] = hash + sum(own) + item.tag + item.pair[0] + item.pair[1] + bits(item.weight);"
        return [*head, *indented(start), *body, *indented([end]), "}"]


def content(random: np.random.Generator, name: str, shape: list[int]) -> Data:
    dtype = DTYPES[name]
    if dtype.kind == "f":
        special = random.choice([0.0, -0.0, np.inf, np.nan, 1e-40, 3e9, 0.5, 1.5], shape)
        return np.where(random.random(shape) < 0.2, special, random.normal(0, 10, shape)).astype(dtype)
    anything = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape)
    return np.where(random.random(shape) < 0.2, anything, random.integers(-3, 12, shape)).astype(dtype)


def generate(choices: Choices, budget: int) -> Program:
    with choices.part():
        maker = Maker(choices)
    inputs = ", ".join(f"{name}: {declared}" for name, declared in INPUTS.items())
    outputs = f"rows: mut i32[w, {ROW}], hashes: mut i64[w], totals: mut i64[5]"
    head = f"kernel main(p: i64, q: i64, r: i32, s: f32, {inputs}, {outputs}) {{"
    source = "\n".join([PRELUDE, head, *indented(maker.kernel()), "}", ""])

    calls = []
    random = np.random.default_rng(choices.seed)
    for turn in range(6):
        sizes = {"n": random.choice([0, 1, 5, 8, 64, 70, 300]), "m": random.choice([0, 1, 2, 3, 9, 9, 40])}
        sizes["w"] = min(maker.threads * 2 or random.choice([1, 3, 8, 70]), budget)
        scalars = {"p": ("i64", [0, 1, 2, 5, -1]), "q": ("i64", [0, 3, 64, -7]), "r": ("i32", [0, 2, -1, 2**31 - 1])}
        if turn == 5:
            scalars["q"] = ("i64", [2**31, -(2**63), 2**63 - 1, 2**32 + 1, 2**30 - 5000])
        arguments = [Argument(name, np.array(random.choice(v), DTYPES[t])) for name, (t, v) in scalars.items()]
        arguments.append(Argument("s", content(random, "f32", [])))
        for name, declared in (INPUTS | {"rows": f"i32[w, {ROW}]", "hashes": "i64[w]", "totals": "i64[5]"}).items():
            element, _, shape = declared[:-1].partition("[")
            value = content(random, element, [int(sizes.get(size, size)) for size in shape.split(", ")])
            # Every call has the same layouts, or each would be compiled anew.
            layouts = Choices(choices.seed * 100 + len(arguments))
            arguments.append(lay_out(layouts, name, value, name not in INPUTS))
        calls.append(Call(arguments))
    return Program(source, calls)
