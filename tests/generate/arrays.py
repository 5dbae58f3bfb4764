"""Random kernels of array statements, with their results worked out by NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from array_expressions import INTEGER_FORMS, NARROW, PRELUDE, REALS, TYPES, WINDOWS, Array, Expression, Expressions
from array_expressions import Index, Inexact, Scope, State, apply, axis, exact, take
from choices import Choices
from programs import PARTS, Call, Data, Program, indented, to_bf16

CALLEES = """kernel add_to[T](x: T[..s], y: mut T[..s]) { y = y + x; }
kernel twice[T](x: T[..s], y: mut T[..s]) { y = y + x; y = max(y, x) - x; }"""

# Both sides of each size at which a schedule changes.
SMALL = [3, 0, 1, 2, 4, 5, 7, 8, 9, 12, 16, 17, 31, 32, 33]
MEDIUM = [36, 63, 64, 65, 68, 100, 128, 129, 256, 257, 260, 512, 1000, 1024, 1025, 1028]
LARGE = [2048, 4096, 4097, 4100, 8192, 16384, 16385, 16388, 20000, 65536, 65537, 70000, 131076, 300000, 1100000]


@dataclass
class Statement:
    lines: list[str]
    run: Callable[[State], None]


NOTHING = Statement([], lambda _: None)


def sequence(parts: list[Statement]) -> Statement:
    def run(state: State) -> None:
        for part in parts:
            part.run(state)

    return Statement([line for part in parts for line in part.lines], run)


class Statements(Expressions):
    def block(self, count: int, depth: int) -> Statement:
        outer = list(self.locals)
        parts = [self.statement(depth) for _ in range(count)]
        parts += [self.publish(local) for local in self.locals[len(outer) :]]
        self.locals = outer
        whole = sequence(parts)
        return Statement(indented(whole.lines), whole.run)

    def statement(self, depth: int) -> Statement:
        with self.choices.part():
            forms: list[Callable[[str, list[str]], Statement]] = [self.assign_indexed] * 6
            forms += [self.assign_whole] * 3 + [self.let_indexed] * 6
            forms += [self.let_whole, self.let_whole, self.var, self.name_view, self.forall, self.call]
            forms += [self.sweeps, self.neighbours] * 4 + [self.reshaped, self.groups, self.product]
            forms += [self.integers] * 2
            kind = self.choices.below(len(forms) + 1 + 3 * (depth > 0))
            if kind > len(forms):
                return self.choices.pick([self.repeat, self.branch])(depth - 1)
            if kind == 0:
                return NOTHING
            sizes = self.more_sizes(self.choices.pick([1, 1, 1, 2, 2, 2, 2, 0, 0, 3]), 1)
            return forms[kind - 1](self.choices.pick(self.types), sizes)

    def operator(self, name: str) -> tuple[str, Callable[[Any, Any], Any]]:
        if name != "Pair" and self.choices.chance(0.3):
            return "+=", lambda old, new: exact(old + new, name)
        return "=", lambda old, new: new

    def declare(self, name: str, sizes: list[str], writable: bool) -> Array:
        own = self.fresh("t")
        self.locals.append(Array(own, name, tuple(sizes), writable, own))
        return self.locals[-1]

    def bind(self, state: State, indices: list[Index]) -> State:
        points = [np.arange(self.sizes[index.size]) for index in indices]
        points = [values[1:-1] if index.window == "inner" else values for index, values in zip(indices, points)]
        return state | {index.name: axis(points[d], d) for d, index in enumerate(indices)}

    def over(self, state: State, indices: list[Index], value: Expression) -> Any:
        inner = self.bind(state, indices)
        return np.broadcast_arrays(value.evaluate(inner), *(inner[index.name] for index in indices))[0].T.copy()

    def destination(self, name: str, sizes: list[str]) -> Array:
        return self.find(name, lambda array: array.sizes == tuple(sizes), sizes, writable=True)

    def assign_indexed(self, name: str, sizes: list[str]) -> Statement:
        array = self.destination(name, sizes)
        indices = [Index(self.fresh("i"), size, "inner" if self.choices.chance(0.15) else "all") for size in sizes]
        window: Any = (*(slice(1, -1) if index.window == "inner" else slice(None) for index in indices), ...)
        binders = [index.name + f" in 1..{index.size}-1" * (index.window == "inner") for index in indices]
        field = name == "Pair" and self.choices.chance(0.4)
        name = "i64" if field else name
        symbol, combine = self.operator(name)
        value = self.expression(name, Scope(indices), 3)

        def run(state: State) -> None:
            place = (state[array.name]["b"] if field else state[array.name])[window]
            place[...] = combine(place, self.over(state, indices, value))

        place = array.name + f"[{', '.join(binders)}]" * bool(sizes) + ".b" * field
        return Statement([f"{place} {symbol} {value.text};"], run)

    def windows(self, sizes: list[str]) -> Scope:
        return Scope([Index("", size, self.choices.pick(["all"] * 4 + list(WINDOWS))) for size in sizes], whole=True)

    def assign_whole(self, name: str, sizes: list[str]) -> Statement:
        scope = self.windows(sizes)
        _, place = self.view(name, scope.indices, scope, writable=True)
        symbol, combine = self.operator(name)
        value = self.expression(name, scope, 3)

        def run(state: State) -> None:
            place.evaluate(state)[...] = np.array(combine(place.evaluate(state), value.evaluate(state)))

        return Statement([f"{place.text} {symbol} {value.text};"], run)

    def let_indexed(self, name: str, sizes: list[str]) -> Statement:
        indices = [Index(self.fresh("i"), size) for size in sizes]
        scope = Scope(indices)
        with self.choices.part():
            value = self.reduction(name, scope, 2) if self.choices.chance(0.5) else self.full(name, scope, 3)
        return self.define(name, indices, value)

    def define(self, name: str, indices: list[Index], value: Expression) -> Statement:
        array = self.declare(name, [index.size for index in indices], False)
        binders = [index.name + f" in 0..{index.size}" * (not index.stands_alone) for index in indices]
        head = array.name + f"[{', '.join(binders)}]" * bool(indices)
        return Statement(
            [f"let {head} = {value.text};"], lambda state: state.update({array.name: self.over(state, indices, value)})
        )

    def sweeps(self, name: str, sizes: list[str]) -> Statement:
        """Reductions of rows, and statements that use them across those rows, as in a softmax."""
        if name not in REALS or not sizes:
            return NOTHING
        parts = []
        for _ in range(self.choices.pick([1, 2])):
            indices = [Index(self.fresh("i"), size) for size in sizes[:-1]]
            operation = self.choices.pick(["max", "min"] + ["sum"] * (name not in NARROW))
            value = self.generator(operation + "(", operation, name, name, sizes[-1:], Scope(indices), 1)
            parts.append(self.define(name, indices, value))
            parts.append(self.against_rows(self.locals[-1], sizes))
        return sequence(parts + [self.assign_indexed(name, sizes)])

    def neighbours(self, name: str, sizes: list[str]) -> Statement:
        """Two statements with the same extents, of which one writes what the other reads at another point."""
        if not sizes:
            return NOTHING
        written, copy = self.destination(name, sizes), self.parameter(name, tuple(sizes), True)
        indices = [Index(self.fresh("i"), size) for size in sizes]

        def assignment(array: Array, value: Expression) -> Statement:
            line = f"{array.name}[{', '.join(index.name for index in indices)}] = {value.text};"
            return Statement([line], lambda state: np.copyto(state[array.name], self.over(state, indices, value)))

        write = assignment(written, self.full(name, Scope(indices, unreadable=written.memory), 0))
        read = assignment(copy, self.element_of(written, Scope(indices, moves=0.9 / len(sizes))))
        return sequence(self.choices.shuffled([write, read]))

    def against_rows(self, rows: Array, sizes: list[str]) -> Statement:
        indices = [Index(self.fresh("i"), size) for size in sizes]
        names = [index.name for index in indices[:-1]]
        total = Expression(
            rows.name + f"[{', '.join(names)}]" * bool(names),
            lambda state: take(state[rows.name], [state[name] for name in names]),
        )
        value = apply("{} - {}", rows.type, np.subtract, self.full(rows.type, Scope(indices), 1), total)
        return self.define(rows.type, indices, value)

    def product(self, name: str, _: list[str]) -> Statement:
        """A matrix product, which may be sent to the standard library's."""
        if TYPES[name].kind != "f" or self.points(list(self.sizes)) > self.budget:
            return NOTHING
        i, j, p = indices = [Index(self.fresh("i"), size) for size in self.choices.shuffled(list(self.sizes))]
        array = self.destination(name, [i.size, j.size])
        left, right = (self.element(name, Scope(pair), full=True) for pair in ([i, p], [p, j]))
        terms = apply("{} * {}", name, np.multiply, left, right)
        symbol, combine = self.operator(name)

        def run(state: State) -> None:
            values = self.over(state, indices, terms)
            exact(np.abs(values).sum(-1, "f8"), name)
            state[array.name][...] = combine(state[array.name], values.sum(-1))

        binder = p.name + f" in 0..{p.size}" * (not p.stands_alone)
        return Statement([f"{array.name}[{i.name}, {j.name}] {symbol} sum({terms.text} for {binder});"], run)

    def integers(self, _: str, sizes: list[str]) -> Statement:
        """Each shift and division, in a type of its own."""
        name = self.choices.pick([name for name in REALS if TYPES[name].kind in "iu"])
        scope = Scope([Index("", size) for size in sizes], whole=True)
        array = self.destination(name, sizes)
        operands = [self.view(name, scope.indices, scope)[1], self.full(name, scope, 0)]
        value = self.constant(name)
        for form, function in INTEGER_FORMS:
            value = apply("({} - {})", name, np.subtract, apply(form, name, function, *operands), value)
        line = f"{array.name} = {value.text};"
        return Statement([line], lambda state: np.copyto(state[array.name], value.evaluate(state)))

    def let_whole(self, name: str, sizes: list[str], word: str = "let") -> Statement:
        value = self.full(name, Scope([Index("", size) for size in sizes], whole=True), 3)
        array = self.declare(name, sizes, word == "var")
        return Statement(
            [f"{word} {array.name} = {value.text};"],
            lambda state: state.update({array.name: np.array(value.evaluate(state))}),
        )

    def var(self, name: str, sizes: list[str]) -> Statement:
        if self.choices.chance(0.6):
            return self.let_whole(name, sizes, "var")
        array = self.declare(name, sizes, True)
        return Statement(
            [f"var {array.name}: {name}{f'[{chr(44).join(sizes)}]' * bool(sizes)};"],
            lambda state: state.update({array.name: np.zeros(self.shape(array.sizes), TYPES[name])}),
        )

    def reshaped(self, name: str, sizes: list[str]) -> Statement:
        """A copy of dense data in another shape, or with a leading dimension added."""
        if not sizes:
            return NOTHING
        dense = self.let_whole(name, sizes, "var")
        source, more = self.locals[-1], self.more_sizes(self.choices.below(2), self.points(sizes))
        array = self.declare(name, more + (sizes if more else self.choices.shuffled(sizes)), False)
        method = "broadcast_to" if more else "reshape"

        def run(state: State) -> None:
            state[array.name] = np.array(getattr(np, method)(state[source.name], self.shape(array.sizes)))

        line = f"let {array.name} = {source.name}.{method}([{', '.join(array.sizes)}]);"
        return sequence([dense, Statement([line], run)])

    def groups(self, name: str, sizes: list[str]) -> Statement:
        """A group for each element, whose threads share out a reduction."""
        if name not in REALS or len(sizes) != 2 or self.points(sizes[:1]) > 300:
            return NOTHING
        array, threads = self.destination(name, sizes[:1]), self.choices.pick([64, 1, 24])
        row, column = indices = [Index(self.fresh("i"), size) for size in sizes]
        value = self.expression(name, Scope(indices, unreadable=array.memory), 2)

        def run(state: State) -> None:
            state[array.name][...] = self.over(state, indices, value).max(-1, initial=0)

        body = [f"var top = {name}(0);"]
        body += [f"for {column.name} in t..{column.size} step {threads} {{ top = max(top, {value.text}); }}"]
        body += ["top = group_max(top);", f"if t == 0 {{ {array.name}[{row.name}] = top; }}"]
        head = f"groups {row.name} in 0..{row.size} threads t in 0..{threads} {{"
        return Statement([head, *indented(body), "}"], run)

    def name_view(self, name: str, sizes: list[str]) -> Statement:
        if not sizes:
            return NOTHING
        source, place = self.view(name, [Index("", size) for size in sizes], Scope([]), writable=True)
        array = self.declare(name, sizes, True)
        array.memory = source.memory
        return Statement(
            [f"view {array.name} = {place.text};"], lambda state: state.update({array.name: place.evaluate(state)})
        )

    def forall(self, name: str, sizes: list[str]) -> Statement:
        if not sizes:
            return NOTHING
        kept = len(sizes) - (name in ("i32", "i64", "u32") and self.choices.chance(0.4))
        array = self.destination(name, sizes[:kept])
        indices = [Index(self.fresh("i"), size) for size in sizes]
        value = self.expression(name, Scope(indices, unreadable=array.memory), 3)
        place = array.name + f"[{', '.join(index.name for index in indices[:kept])}]" * (kept > 0)
        body = f"{place} = {value.text};" if kept == len(sizes) else f"atomic_add({place}, {value.text});"

        def run(state: State) -> None:
            values = self.over(state, indices, value)
            state[array.name][...] = values if kept == len(sizes) else state[array.name] + values.sum(-1, TYPES[name])

        return Statement([f"forall {', '.join(f'{i.name} in 0..{i.size}' for i in indices)} {{ {body} }}"], run)

    def call(self, name: str, sizes: list[str]) -> Statement:
        if name not in REALS or not sizes:
            return NOTHING
        scope = self.windows(sizes)
        (_, y), (_, x) = (self.view(name, scope.indices, scope, writable) for writable in (True, False))
        callee = self.choices.pick(["add_to", "twice"])

        def run(state: State) -> None:
            before, place = x.evaluate(state).copy(), y.evaluate(state)
            place[...] = exact(place + before, name)
            if callee == "twice":
                place[...] = exact(np.maximum(place, before) - before, name)

        return Statement([f"{callee}({x.text}, {y.text});"], run)

    def repeat(self, depth: int) -> Statement:
        count, counter = self.choices.pick([2, 0, 1, 3]), self.declare("i64", [], False)
        body = self.block(3, depth)
        self.locals.remove(counter)

        def run(state: State) -> None:
            for turn in range(count):
                state[counter.name] = np.array(turn)
                body.run(state)

        if self.choices.chance(0.3):
            head = [f"var {counter.name} = 0;", f"while {counter.name} < {count} {{"]
            return Statement([*head, *body.lines, f"    {counter.name} += 1;", "}"], run)
        return Statement([f"for {counter.name} in 0..{count} {{", *body.lines, "}"], run)

    def branch(self, depth: int) -> Statement:
        test, yes, no = self.expression("bool", Scope([]), 2), self.block(2, depth), self.block(2, depth)
        return Statement(
            [f"if {test.text} {{", *yes.lines, "} else {", *no.lines, "}"],
            lambda state: (yes if test.evaluate(state) else no).run(state),
        )

    def publish(self, local: Array) -> Statement:
        """Makes a value count, but not each one, since one that is never stored takes other paths."""
        with self.choices.part():
            if not self.choices.chance(0.5):
                return NOTHING
            array = self.parameter(local.type, local.sizes, True)
        return Statement(
            [f"{array.name} = {local.name};"], lambda state: np.copyto(state[array.name], state[local.name])
        )

    def advance(self, state: State, statement: Statement) -> None:
        state |= {array.name: given.value.copy() for array, given in self.parameters if array.name not in state}
        statement.run(state)


def generate(choices: Choices, budget: int) -> Program:
    """No statement has more than `budget` points."""
    with choices.part():
        sizes: list[int] = []
        for kinds in ([SMALL, MEDIUM, MEDIUM, LARGE], [SMALL, MEDIUM], [SMALL]):
            room = budget // max(int(np.prod(sizes[:1])), 1)
            sizes.append(choices.pick([size for size in choices.pick(kinds) if size <= room] or [1]))
        named = dict(zip("mnk", choices.shuffled(sizes[:2]) + sizes[2:]))
        types = [choices.pick(REALS[:3] * 2 + REALS)] * 3 + [choices.pick([*REALS, *["Pair"] * 4, *PARTS])]
    maker = Statements(choices, named, budget, types)
    for size in named:
        maker.parameter(types[0], (size,), False)
    statements: list[Statement] = []
    state: State = {}
    with np.errstate(all="ignore"):
        for _ in range(choices.pick([2, 3, 4, 6, 8])):
            parameters, known = list(maker.parameters), list(maker.locals)
            statement = maker.statement(2)
            try:
                maker.advance(state, statement)
                statements.append(statement)
            except Inexact:
                maker.parameters, maker.locals, state = parameters, known, {}
                maker.advance(state, sequence(statements))
        statements.append(sequence([maker.publish(local) for local in maker.locals]))
        maker.advance(state, statements[-1])

    arguments, expected, declared = [], {}, []
    narrowed: dict[int, Data] = {}
    for array, argument in maker.parameters:
        shape = f"[{', '.join(array.sizes)}]" * bool(array.sizes)
        declared.append(f"{array.name}: {'mut ' * array.writable}{array.type}{shape}")
        if argument.written and argument.storage is not None:
            expected[array.name] = argument.storage.copy()
            argument.within(expected[array.name])[...] = state[array.name]
        if array.type == "bf16":
            argument = replace(argument, value=to_bf16(argument.value))
            if array.name in expected:
                expected[array.name] = to_bf16(expected[array.name])
            if argument.storage is not None:
                argument.storage = narrowed.setdefault(id(argument.storage), to_bf16(argument.storage))
        arguments.append(argument)
    body = indented([line for statement in statements for line in statement.lines])
    source = "\n".join([PRELUDE, CALLEES, f"// {named}", f"kernel main({', '.join(declared)}) {{", *body, "}", ""])
    return Program(source, [Call(arguments, expected)])
