"""Random kernels under `backward` and `tangent`, which must agree with each other and with finite differences.

The tangent along a random direction is compared with central differences, element by element. The gradient is then
right if its product with that direction equals the product of the tangent with the seeds.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from choices import Choices
from programs import Argument, Call, Data, Parameters, Program, indented
from smooth_code import ITEMS, Smooth

INPUTS = {"a": "", "x": "m, n", "w": "n", "v": "n, n"}
RESULTS = {"u": "m, n", "y": "m, n", "e": ""}
SIGNATURE = (
    "(a: f64, x: f64[m, n], w: f64[n], v: f64[n, n], at: i32[n], u: mut f64[m, n], y: out f64[m, n], e: out f64)"
)
PREAMBLE = f"""\
import std.fft;
import std.linalg;
import std.scan;
import std.sort;

{ITEMS}
kernel relax(rate: f64, from: f64[m, n], to: mut f64[m, n]) {{
    let level[i] = sum(from[i, j] * to[i, j] for j) / f64(n);
    to[i, j] = tanh(to[i, j] + rate * level[i]);
}}
"""
MAIN = [
    "if mode == 0 {",
    "    forward(a, x, w, v, at, u, y, e);",
    "} else if mode == 1 {",
    "    backward(forward, {0});",
    "} else {",
    "    tangent(forward, {0});",
    "}",
]
SECOND_ORDER = [
    ["var t: f64[m, n];", "var du = x;", "var s: f64;", "y = 0;",
     "backward(inner, a, with_grad(x, y), w, v, at, with_grad(u, du), with_grad(t, x), with_grad(s, a));",
     "e = s + sum(du);"],
    ["var t: f64[m, n];", "var du = x;", "var s: f64;",
     "tangent(inner, a, x, with_grad(w, w), v, at, with_grad(u, du), with_grad(t, y), with_grad(s, e));", "u += du;"],
]  # fmt: skip
STEPS = 2.0**-17, 2.0**-20


class Body:
    """Kernel-level statements over matrices [m, n], rows [n], columns [m] and scalars."""

    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.smooth = Smooth(choices)
        self.matrices, self.rows, self.columns, self.scalars = ["x", "u"], ["w"], ["x[.., 0]"], ["a"]
        self.writable = ["u"]

    def recent(self, names: list[str]) -> str:
        return names[-1 - min(self.choices.below(len(names)), self.choices.below(len(names)))]

    def element(self, j: str = "j") -> str:
        near = [j, j, j, f"n - 1 - {j}", f"mod({j} + 1, n)", f"max({j} - 1, 0)", f"at[{j}]", f"{j} / 2", "0"]
        row = self.choices.pick(["i", "i", "i", "i", "m - 1 - i", "min(i + 1, m - 1)"])
        column = self.choices.pick(near)
        matrix = f"{self.recent(self.matrices)}[{row}, {column}]"
        others = [f"{self.recent(self.rows)}[{column}]", f"{self.recent(self.columns)}[{row}]", self.recent(self.scalars)]
        return self.choices.pick([matrix] * 4 + others)

    def value(self, depth: int = 2) -> str:
        return self.smooth.value(self.element, depth)

    def declare(self, names: list[str], writable: bool = False) -> str:
        names.append(self.smooth.name("t"))
        self.writable += names[-1:] * writable
        return names[-1]

    def pointwise(self) -> list[str]:
        if self.choices.chance(0.4):
            whole = self.smooth.value(lambda: self.recent(self.choices.pick([self.matrices, self.rows, self.scalars])))
            text, writable = f"{whole} + 0.5 * {self.recent(self.matrices)}", self.choices.chance(0.5)
            return [f"{'var' if writable else 'let'} {self.declare(self.matrices, writable)} = {text};"]
        value = self.value()
        return [f"let {self.declare(self.matrices)}[i in 0..m, j in 0..n] = {value};"]

    def reduction(self) -> list[str]:
        names, kept, over = self.choices.pick([
            (self.columns, "[i in 0..m]", "j in 0..n"), (self.rows, "[j in 0..n]", "i in 0..m"),
            (self.scalars, "", "i in 0..m, j in 0..n"), (self.columns, "[i in 0..m]", "j in 0..i % n + 1"),
        ])  # fmt: skip
        text = self.choices.pick([
            "tanh(sum(0.2 * {} for {}))", "max({} for {})", "min({} for {})", "prod(1 + sin({}) / f64(m * n) for {})",
            "log(sum(exp(sin({})) for {}))", "reduce(|p, q| p + q + p * q, 0, sin({}) / f64(m * n) for {})",
        ]).format(self.value(1), over)  # fmt: skip
        return [f"let {self.declare(names)}{kept} = {text};"]

    def combination(self) -> list[str]:
        source, other, row = self.recent(self.matrices), self.recent(self.matrices), self.recent(self.rows)
        text = self.choices.pick([
            f"sum({source}[i, p] * v[p, j] for p) / f64(n)",
            f"sum(sin({source}[i, p]) * v[j, p] for p) / f64(n)",
            f"sum({source}[i, p] * {other}[r, p] * x[r, j] for p, r) / f64(m * n)",
            f"sum(j + p - 1 < 0 || j + p > n ? 0 : {source}[i, j + p - 1] * {row}[p] for p in 0..min(n, 3))",
            f"sum(2 * j + p < n ? {source}[i, 2 * j + p] * {row}[p] : 0 for p in 0..min(n, 3))",
            f"{source}[i, argmax({other}[i, p] for p)] * {row}[j]",
            f"sum({source}[i, p] for p in 0..j) / f64(n)",
            f"j <= i ? sum({source}[i, p] * v[j, p] for p) / f64(n) : {row}[j]",
            f"{other}[i, j] > 0.213 ? max({source}[i, p] * v[p, j] for p) : tanh(sum({row}[p] * v[j, p] for p))",
        ])  # fmt: skip
        return [f"let {self.declare(self.matrices)}[i in 0..m, j in 0..n] = {text};"]

    def shifted(self) -> list[str]:
        """Softmaxes and their kin, in some of which the maximum does not cancel."""
        source, other = self.recent(self.matrices), self.recent(self.matrices)
        score, top, weight, total = (self.smooth.name("s") for _ in range(4))
        scores = self.choices.pick([f"{source}[i, j]", f"sum({source}[i, p] * v[j, p] for p) / f64(n)"])
        scores = self.choices.pick([scores, f"j <= i ? {scores} : -inf"])
        shift = self.choices.pick([f"{top}[i]"] * 4 + [f"{top}[m - 1 - i]", f"0.5 * {top}[i]"])
        term = self.choices.pick(["exp({})", "exp({})", "exp2({})", "exp(({}) / f64(n))", "2 * exp({}) + 0.1"])
        result = self.choices.pick([
            f"{weight}[i, j] / {total}[i]", f"sum({weight}[i, p] * v[p, j] for p) / {total}[i]",
            f"{other}[i, j] - {top}[i] - log({total}[i])", f"{weight}[i, j] / {total}[0] / f64(n)",
        ])  # fmt: skip
        return [
            f"let {score}[i in 0..m, j in 0..n] = {scores};",
            f"let {top}[i] = max({score}[i, j] for j);",
            f"let {weight}[i, j] = {term.format(f'{score}[i, j] - {shift}')};",
            f"let {total}[i] = sum({weight}[i, j] for j);",
            f"let {self.declare(self.matrices)}[i in 0..m, j in 0..n] = {result};",
        ]

    def layer(self) -> list[str]:
        """A product that is assigned, and so may be kept in its array."""
        source, to = self.recent(self.matrices), self.recent(self.writable)
        product = self.choices.pick(["{} / f64(n)", "tanh({} / f64(n))"]).format(f"sum({source}[i, p] * v[p, j] for p)")
        fresh = self.choices.chance(0.6)
        to = self.declare(self.matrices, True) if fresh else to
        place = self.choices.pick(["[i, j]", "[i, j]", "[i in 1..m, j in 0..n]"])
        return [f"var {to}: f64[m, n];"] * fresh + [f"{to}{place} {self.choices.pick(['=', '=', '+='])} {product};"]

    def update(self) -> list[str]:
        to, source, value = self.recent(self.writable), self.recent(self.matrices), self.value()
        return [self.choices.pick([
            f"{to}[i, j] = {value};", f"{to}[i, j] += 0.3 * {value};", f"{to}[i, j] *= cos({value});",
            f"{to}[i in 1..m, j in 0..n step 2] = {value};", f"{to}[1..m, ..] = sin({source}[0..m - 1, ..]);",
            f"{to}[.., .. step -1] -= 0.5 * {source};", f"{to}[0, ..] = {self.recent(self.rows)};",
            f"{to}[.., n / 2..] = {source}[.., ..n - n / 2];", f"{to}[m / 3.., ..] *= cos({source}[m / 3.., ..]);",
            f"{to}.reshape([m * n])[n / 2..] += sin({source}[0, n - 1]);" if to != "u" else f"{to} -= 0.2 * w;",
            f"{to}[m - 1, n / 2] = {self.recent(self.scalars)};", f"relax({self.recent(self.scalars)}, {source}, {to});",
            f"{to}[i, j in 1..n - 1] += 0.2 * ({to}[i, j - 1] - 2 * {to}[i, j] + {to}[i, j + 1]) * w[j];",
        ])]  # fmt: skip

    def launch(self) -> list[str]:
        result = self.smooth.name("r")
        code = self.smooth.device_code(self.element, result)
        start, to = self.recent(self.matrices), self.declare(self.matrices, True)
        ending = self.choices.pick([
            [f"{to}[i, j] = {result};"], [f"atomic_add({to}[i, at[j]], 0.3 * {result});"],
            [f"{to}[i, j] *= sin({result});", f"{to}[i, j] += cos({to}[i, j]);"],
            [f"if {result} > 0.317 {{ return; }}", f"{to}[m - 1 - i, j] = {result};"],
        ])  # fmt: skip
        return [f"var {to} = {start};", "forall i in 0..m, j in 0..n {", *indented(code + ending), "}"]

    def group(self) -> list[str]:
        steps = [
            "near[t] = r; barrier(); r = sin(r) * near[(t + 5) % 64]; barrier();",
            "r += 0.1 * tanh(group_sum(r * r) / 64);", "r = sin(r * group_max(r));",
            "r = sin(0.1 * group_scan(|p, q| p + q, r));", "r *= cos(shuffle_xor(r, 1));",
            "r += 0.3 * group_broadcast(r, 0);", "r = sin(r + 0.1 * subgroup_sum(r));", "r += 0.5 * shuffle_down(r, 2);",
            "for k in 0..min(n, 3) { near[t] = r; barrier(); r = tanh(r + near[63 - t]); barrier(); }",
        ]  # fmt: skip
        code = ["shared near: f64[64];", "let j = t % n;", f"var r = {self.value(1)};"]
        code += [self.choices.pick(steps) for _ in range(1 + self.choices.below(3))]
        to = self.declare(self.matrices, True)
        code.append(f"if t < n {{ {to}[i, t] = r; }}")
        return [f"var {to}: f64[m, n];", "groups i in 0..m threads t in 0..64 {", *indented(code), "}"]

    def library(self) -> list[str]:
        source, spare = self.recent(self.matrices), self.smooth.name("s")
        to = self.declare(self.matrices, True)
        return [f"var {to}: f64[m, n];", self.choices.pick([
            f"scan.inclusive(|p, q| p + q, {source}, {to}); {to} /= f64(n);",
            f"linalg.matmul({source}, v.transpose(), {to}); {to} /= f64(n);",
            f"{to} = {source} + 0.1 * x; sort.keys({to});",
            f"var {spare}: c128[m, n]; fft.forward(c128({source}, x), {spare}); {to} = sin({spare}.im / f64(n));",
            f"var {spare} = v; {spare}[i, j] += i == j ? f64(n + 1) : 0; {to} = {source}; "
            f"linalg.solve({spare}, {to}.transpose());",
        ])]  # fmt: skip

    def control(self, depth: int) -> list[str]:
        counter, tested = self.smooth.name("c"), f"{self.recent(self.matrices)}[0, 0]"
        opening = self.choices.pick([
            [f"for {counter} in 0..min(n, 4) {{"], [f"for {counter} in 0..{self.choices.pick([23, 49]) if depth == 2 else 2} {{"],
            [f"if {tested} > 0.019 {{"], ["if m > n {"],
            [f"var {counter} = 0;", f"while {counter} < 5 && {tested} < 0.713 {{", f"    {counter} += 1;"],
        ])  # fmt: skip
        pools = self.matrices, self.rows, self.columns, self.scalars, self.writable
        outer = [len(pool) for pool in pools]
        body = self.block(depth - 1, 2)
        if not opening[0].startswith("if") and self.choices.chance(0.3):
            body.append(f"if {self.recent(self.matrices)}[0, 0] > 0.419 {{ {self.choices.pick(['continue', 'break'])}; }}")
        to = self.choices.pick(self.writable[: outer[-1]])
        body.append(f"{to} = 0.7 * {to} + 0.2 * sin({self.recent(self.matrices)});")
        for pool, size in zip(pools, outer):
            del pool[size:]
        return [*opening, *indented(body), "}"]

    def block(self, depth: int, most: int) -> list[str]:
        forms: list[Callable[[], list[str]]] = [self.pointwise, self.reduction, self.combination, self.update] * 3
        forms += [self.launch] * 3 + [self.group, self.library, self.shifted, self.layer, self.layer]
        forms += [lambda: self.control(depth)] * (3 * (depth > 0))
        lines = []
        for _ in range(1 + self.choices.below(most)):
            with self.choices.part():
                lines += self.choices.pick(forms)()
        return lines

    def whole(self, depth: int, most: int) -> list[str]:
        lines = self.block(depth, most)
        latest = f"{self.matrices[-1]}[i, j] + {self.rows[-1]}[j] * {self.columns[-1]}[i]"
        return [*lines, f"y[i, j] = {latest};", f"e = {self.scalars[-1]} * sum({self.recent(self.matrices)}) / f64(m * n);"]


def kernel(name: str, body: list[str]) -> str:
    return "\n".join([f"kernel {name}{SIGNATURE} {{", *indented(body), "}", ""])


def generate(choices: Choices, budget: int) -> Program:
    random = np.random.default_rng(choices.seed)
    sizes = {"m": choices.pick([2, 1, 3, 9, 40]), "n": choices.pick([3, 1, 2, 5, 8, 33, 64])}
    active = [name for name in INPUTS if not choices.chance(0.2)] + list(RESULTS)
    # A short program costs a quarter as much to compile, and one kink spoils less of it.
    depth, most = (2, 5) if choices.chance(0.2) else (1, 2)
    if choices.chance(0.15):
        kernels = kernel("inner", Body(choices).whole(depth, most // 2)) + kernel("forward", choices.pick(SECOND_ORDER))
    else:
        kernels = kernel("forward", Body(choices).whole(depth, most))

    def numbers(name: str) -> Data:
        return random.uniform(-1, 1, [sizes[size] for size in (INPUTS | RESULTS)[name].split(", ") if size])

    parameters = Parameters(choices)
    parameters.declared.append("mode: i64")
    parameters.add("at", "i32", "n", random.integers(0, sizes["n"], sizes["n"]))
    first = {name: numbers(name) for name in INPUTS | RESULTS}
    for name, shape in (INPUTS | RESULTS).items():
        parameters.add(name, "f64", shape, first[name], written=name in RESULTS or name == "a")
        if name in active:
            parameters.add(f"d{name}", "f64", shape, numbers(name), written=True)
    direction = {name: numbers(name) for name in active if name not in "ye"}

    def call(mode: int, values: dict[str, Data]) -> Call:
        changed = {
            name: replace(parameters.arguments[name], value=value, storage=parameters.storage_with(name, value))
            for name, value in values.items()
        }
        return Call([Argument("mode", np.array(mode)), *(parameters.arguments | changed).values()])

    calls = [call(0, {}), call(1, {}), call(2, {f"d{name}": value for name, value in direction.items()})]
    for step in (sign * step for step in STEPS for sign in (1, -1)):
        calls.append(call(0, {name: first[name] + step * value for name, value in direction.items()}))
    passed = ", ".join(f"with_grad({name}, d{name})" if name in active else name for name in [*INPUTS, "at", *RESULTS])
    main = parameters.kernel([line.replace("{0}", passed) for line in MAIN])
    return Program(PREAMBLE + main + kernels, calls)


def judge(program: Program, outcomes: list[dict[str, Data]]) -> str | None:
    """Gives a fault, or None. Raises Undecided where the kernel itself is not finite or smooth."""
    given = [{each.name: each for each in call.arguments} for call in program.calls]
    plain, back, forth, *moved = (
        {name: given[0][name].within(storage) for name, storage in outcome.items()} for outcome in outcomes
    )
    if not all(np.isfinite(each[name]).all() for each in (plain, *moved) for name in RESULTS):
        raise Undecided
    is_smooth = True
    for name in RESULTS:
        coarse, fine = ((moved[2 * k][name] - moved[2 * k + 1][name]) / (2 * step) for k, step in enumerate(STEPS))
        for mode, found in ("backward", back), ("tangent", forth):
            if not np.allclose(found[name], plain[name], 1e-6, 1e-6):
                return f"wrong result: {name} differs under {mode}"
        scale = 1 + np.abs(fine).max()
        is_smooth &= np.abs(coarse - fine).max() < 1e-6 * scale
        if is_smooth and not (error := np.abs(forth[f"d{name}"] - fine).max()) < 1e-5 * scale:
            return f"wrong tangent: d{name} is {error:.3g} from the finite differences"
    by_tangent = [given[1][f"d{name}"].value * forth[f"d{name}"] for name in RESULTS]
    gradients = {name: back[name] - given[1][name].value for name in back if name[1:] in INPUTS} | {"du": back["du"]}
    by_gradient = [gradient * given[2][name].value for name, gradient in gradients.items()]
    gap = abs(sum(map(np.sum, by_tangent)) - sum(map(np.sum, by_gradient)))
    if not gap <= 1e-9 * (1 + sum(np.abs(terms).sum() for terms in by_tangent + by_gradient)):
        return f"wrong gradient: it is {gap:.3g} from what the tangent implies"
    if not is_smooth:
        raise Undecided
    return None


class Undecided(Exception):
    pass
