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
from device_expressions import FLOATS, INTEGERS, PRELUDE, REALS, ROW, SCALARS, Expressions, Name, hashed
from programs import DTYPES, PARTS, Argument, Call, Data, Program, indented, lay_out, to_bf16

ATOMIC = ["i32", "u32", "i64", "u64", *FLOATS]
ITEM = np.dtype([("tag", "u1"), ("weight", "f4"), ("pair", "i2", 2)], align=True)
INPUTS = {"a": "i32[n]", "b": "f32[n]", "c": "u8[m]", "d": "i64[m, n]", "e": "f64[m]", "items": "Item[m]"}
OUTPUTS = {"rows": f"i32[w, {ROW}]", "hashes": "i64[w]", "totals": "i64[7]", "saved": "Item[w]"}


@dataclass
class Context:
    together: bool  # Every thread of the group gets here.
    may_break: bool = False
    may_return: bool = False


class Maker(Expressions):
    def __init__(self, choices: Choices) -> None:
        super().__init__(choices)
        self.threads = choices.pick([0, 0, 64, 128, 24])

    @contextmanager
    def scope(self) -> Iterator[None]:
        names, counters = list(self.names), list(self.counters)
        yield
        self.names, self.counters = names, counters

    def block(self, context: Context, depth: int, count: int = 3) -> list[str]:
        with self.scope():
            first = len(self.names)
            lines = [line for _ in range(count) for line in self.statement(context, depth)]
            for name in self.names[first:]:
                lines.append(f"hash = hash * 31 + {hashed(name)};")
        return indented(lines)

    def statement(self, context: Context, depth: int) -> list[str]:
        with self.choices.part():
            forms: list[Callable[[], list[str]]] = [list, self.declare, self.declare, self.assign, self.assign]
            forms += [self.store, self.aggregate, self.atomic, lambda: self.leave(context), self.probe, self.probe]
            if depth > 0:
                forms += [lambda: self.branch(context, depth - 1), lambda: self.loop(context, depth - 1)] * 2
            if context.together:
                forms += [self.collective] * 3 + [self.through_shared, self.shared_atomic]
            return self.choices.pick(forms)()

    def define(self, name: str, value: str, writable: bool = False) -> str:
        self.names.append(Name(self.fresh(), name, False, writable))
        return f"{'var' if writable else 'let'} {self.names[-1].text} = {value};"

    def declare(self) -> list[str]:
        if self.choices.chance(0.3):
            line = self.define("i64", self.position(), self.choices.chance(0.5))
            self.counters.append(self.names[-1])
            return [line]
        name = self.choices.pick(SCALARS)
        return [self.define(name, self.value(name, 3), self.choices.chance(0.6))]

    def assign(self) -> list[str]:
        place = self.choices.pick([name for name in reversed(self.names) if name.writable])
        symbols = ["=", "^=", "&="] if place.type == "bool" else ["=", "+=", "-=", "*="]
        symbol = self.choices.pick(symbols + ["^=", ">>="] * (place.type in INTEGERS))
        value = self.position(1) if place in self.counters else self.value(place.type, 3)
        return [f"{place.text} {symbol} {value};"]

    def probe(self) -> list[str]:
        """Branches on what a proof might claim of index arithmetic, so that a false claim changes the hash."""
        first, second = self.fresh(), self.fresh()
        lines = [f"let {first} = {self.position(0)} - {self.choices.pick([0, 5])};"]
        lines += [f"let {second} = {self.position(0)};"]
        for _ in range(3):
            with self.choices.part():
                value = self.index_operation(first, second)
                bounds = ["0", self.choices.pick([first, second, "1", "2", "3", "4", "7"])]
                claims = [f"{value} {self.choices.pick(['<', '<', '<='])} {bound}" for bound in bounds]
                lines += [f"if {claim} {{ hash ^= {1 << len(lines) + k}; }}" for k, claim in enumerate(claims)]
        guard = self.choices.pick(["true", "true", f"{first} >= 0", f"{second} > 0", f"{first} < {second}"])
        return [*lines[:2], f"if {guard} {{", *indented(lines[2:]), "}"]

    def store(self) -> list[str]:
        guards: list[str] = []
        places = [("row", ROW, "i32"), ("own", 4, "i32"), ("item.pair", 2, "i16"), ("saved[i].pair", 2, "i16")]
        array, size, name = self.choices.pick(places + [("kept[i, ..]", 2, self.stored)] * 2)
        symbol = self.choices.pick(["=", "^=" if name == "bool" else "+="])
        line = f"{array}[{self.subscript(str(size), guards)}] {symbol} {self.value(name, 2)};"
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
            "exchange(item, saved[i]); saved[i].tag += u8({});",
            "if m > 0 {{ saved[i] = {} > 2 ? item : items[i % m]; }}",
            "exchange(kept[i, {} & 1], kept[i, 1]);",
        ]
        return [self.choices.pick(forms).format(self.value("i32", 1))]

    def atomic(self) -> list[str]:
        """Threads meet only in operations whose order does not matter."""
        if self.choices.chance(0.5):
            slot, operation = self.choices.pick(list(enumerate(["add", "min", "max", "xor", "or", "and", "sub"])))
            return [f"atomic_{operation}(totals[{slot}], {self.value('i64', 1)});"]
        name = self.stored if self.stored in ATOMIC else "i32"
        place = "kept[i, 1]" if name == self.stored else "row[3]"
        forms = ["atomic_exchange(P, {})", "atomic_max(P, {})", "atomic_min(P, {})", "atomic_load(P, order: acquire)"]
        forms += ["atomic_add(P, {})", "atomic_cas(P, 2, {})"] * (name in INTEGERS)
        return [self.define(name, self.choices.pick(forms).replace("P", place).format(self.value(name, 1)))]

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
        at, span = self.position(1, together), self.span(together)
        with self.scope():
            self.names.append(counter)
            self.counters.append(counter)
            body = self.block(inner, depth)
        if self.choices.chance(0.2):
            name = counter.text
            return [f"var {name} = -1;", f"while {name} < min({at}, 4) {{", f"    {name} += 1;", *body, "}"]
        head = self.choices.pick(["for {} in {}"] * 4 + ["@unroll(2) for {} in {}"] * 2 + ["const for {} in 0..2"])
        if head.startswith("const"):  # A constant subscript that is out of range would not compile.
            body = indented([f"let {counter.text} = {counter.text}_ + p;"]) + body
            return [head.format(counter.text + "_") + " {", *body, "}"]
        return [head.format(counter.text, span) + " {", *body, "}"]

    def collective(self) -> list[str]:
        name, has_subgroups = self.choices.pick(SCALARS), self.threads % 64 == 0
        forms = ["group_broadcast({}, 5)", "group_reduce(|x, y| y, {})"]
        forms += ["shuffle({}, P)", "shuffle_xor({}, 3)", "shuffle_up({}, 2)", "shuffle_down({}, P)"] * has_subgroups
        scope = self.choices.pick(["group", "subgroup"]) if has_subgroups else "group"
        if name in REALS:
            forms += ["S_max({})", "S_min({})", "T(S_any({} > 3))", "T(S_all({} < 99))"]
            forms += ["T(ballot({} > 1) % 1001)"] * has_subgroups
        if name in INTEGERS:
            forms += ["T(S_sum({}))", "S_scan(|x, y| x + y, {})", "S_scan(|x, y| y == 0 ? x : y, {})"]
            forms += ["group_reduce(|x, y| y == 0 ? x : y, {})"]
        form = self.choices.pick(forms).replace("S", scope).replace("T", name).replace("P", self.position(1))
        if self.choices.chance(0.1):
            return [f"item = {'shuffle_xor' if scope == 'subgroup' else 'group_broadcast'}(item, 1);"]
        return [self.define(name, form.format(self.value(name, 1)))]

    def through_shared(self) -> list[str]:
        name, tile, guards = self.choices.pick(SCALARS), self.fresh(), list[str]()
        lines = [f"shared {tile}: {name}[{self.threads}];", f"{tile}[t] = {self.value(name, 1)};", "barrier();"]
        if self.threads % 64 == 0 and self.choices.chance(0.2):
            return [*lines[:2], "subgroup_barrier();", self.define(name, f"{tile}[t ^ 5]")]
        at = self.subscript(str(self.threads), guards)
        return [*lines, self.define(name, f"{guards[0]} ? {tile}[{at}] : {name}(0)")]

    def shared_atomic(self) -> list[str]:
        name, bins = self.choices.pick(ATOMIC), self.fresh()
        operation = self.choices.pick(["max", "min"] + ["add", "xor"] * (name in INTEGERS))
        lines = [f"shared {bins}: {name}[4];", f"if t < 4 {{ {bins}[t] = 1; }}", "barrier();"]
        lines += [f"atomic_{operation}({bins}[{self.position(1)} & 3], {self.value(name, 1)});", "barrier();"]
        return [*lines, self.define(name, f"{bins}[t & 3]")]

    def kernel(self) -> list[str]:
        self.counters = [Name("i", "i64")]
        if self.threads:
            self.counters = [Name("g", "i64", True), Name("t", "i64"), *self.counters]
            head = [f"groups g in 0..w / {self.threads} threads t in 0..{self.threads} {{"]
            if self.choices.chance(0.3):
                head = [f"groups g in 0..w / {self.threads} threads ty in 0..{self.threads // 8}, tx in 0..8 {{"]
                flat = ["ty * 8 + tx", "thread_id"] + ["subgroup_id * subgroup_size + lane"] * (self.threads % 64 == 0)
                head += [f"    let t = {self.choices.pick(flat)};"]
            head += [f"    let i = g * {self.threads} + t;"]
        else:
            head = [f"forall i in {self.choices.pick(['0..w', '1..w step 2', '0..min(w, n)'])} {{"]
        self.names += [*self.counters, Name("item.weight", "f32", writable=True), Name("item.tag", "u8", writable=True)]
        start = ["var hash = 0;", "var own: i32[4];", "var item: Item;", "view row = rows[i, ..];"]
        body = self.block(Context(self.threads > 0, may_return=not self.threads), 2, self.choices.pick([2, 4, 6]))
        end = "hashes[i] = hash + sum(own) + item.tag + item.pair[0] + item.pair[1] + bits(item.weight);"
        return [*head, *indented(start), *body, *indented([end]), "}"]


def content(random: np.random.Generator, name: str, shape: list[int]) -> Data:
    if name == "bf16":
        return to_bf16(content(random, "f32", shape))
    if name == "bool":
        return random.random(shape) < 0.5
    if name in PARTS:
        return content(random, PARTS[name], [*shape, 2]).view(DTYPES[name]).reshape(shape)
    if name == "Item":
        items = np.zeros(shape, ITEM)
        items["tag"], items["weight"] = content(random, "u8", shape), content(random, "f32", shape)
        items["pair"] = content(random, "i16", [*shape, 2])
        return items
    dtype = DTYPES[name]
    if dtype.kind == "f":
        tiny, huge = float(np.finfo(dtype).tiny) / 100, min(3e9, float(np.finfo(dtype).max))
        special = random.choice([0.0, -0.0, np.inf, np.nan, tiny, huge, 0.5, 1.5], shape)
        return np.where(random.random(shape) < 0.2, special, random.normal(0, 10, shape)).astype(dtype)
    anything = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.where(random.random(shape) < 0.2, anything, random.integers(-3, 12, shape).astype(dtype))


def generate(choices: Choices, budget: int) -> Program:
    with choices.part():
        maker = Maker(choices)
    inputs, outputs = INPUTS | {"f": f"{maker.stored}[n]"}, OUTPUTS | {"kept": f"{maker.stored}[w, 2]"}
    arrays = ", ".join(f"{name}: {'mut ' * (name in outputs)}{type}" for name, type in (inputs | outputs).items())
    head = f"kernel main(p: i64, q: i64, r: i32, s: f32, {arrays}) {{"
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
        for name, declared in (inputs | outputs).items():
            element, _, shape = declared[:-1].partition("[")
            value = content(random, element, [int(sizes.get(size, size)) for size in shape.split(", ")])
            # Every call has the same layouts, or each would be compiled anew.
            layouts = Choices(choices.seed * 100 + len(arguments))
            arguments.append(lay_out(layouts, name, value, name in outputs))
        calls.append(Call(arguments))
    return Program(source, calls)
