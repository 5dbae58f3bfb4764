"""Random products in index notation, with computed factors, guards and epilogues, some in a kernel that calls itself.

All values are small whole numbers, so every order of summing gives the same bits.
"""

from typing import Any, Callable

import numpy as np
from choices import Choices
from programs import Parameters, Program, indented

# Each text is valid krn and, with `where` for `?:`, gives its values in NumPy.
LEFT = ["a[g, i, p]", "a[g, i, p]", "a[0, i, p]", "a[g, m - 1 - i, p]", "a[g / 2, i, p]", "a[g, i, (p + 1) % k]",
        "a[g, i, order[p]]", "(a[g, i, p] + 1)", "where(p <= i; a[g, i, p]; 0)", "a[g, min(i + 1, m - 1), p]",
        "twice[g, i, p]", "a[g, (i + p) % m, p]", "where(i + p < m; a[g, min(i + p, m - 1), p]; 0)", "q[i, p]"]
RIGHT = ["b[g, p, j]", "b[g, p, j]", "w[j, p]", "w[n - 1 - j, k - 1 - p]", "b[g % 2, p, j]", "b[g, order[p], j]",
         "max(w[j, p], 0)", "w[j / 3, p]", "w[j, p / 2]", "((z[j, p / 2] >> p % 2 * 2 & 3) - 1)", "z[j, p]",
         "w[order[g] % n, (j + p) % k]"]
GUARDS = ["{}", "{}", "where(j <= i; {}; -1)", "where(mask[i, j] > 0; {}; bias[j])", "where(m > 4; {}; 2)",
          "where(i < 3; 7; where(j % 2 == 0; {}; 1))"]
EPILOGUES = ["{}", "max({} + bias[j], 0)", "{} - c[g, i, j]", "{} + c[g, m - 1 - i, j]", "{} * bias[order[0] % n]",
             "where(mask[i, j] > 1; bias[(i + j) % n]; 3) + {}"]
POINT = "[g in 0..s, i in 0..m, j in 0..n]"
# The statements for an element's text, and how they change `c` given the elements.
FORMS: list[tuple[str, Callable[[Any, Any], Any]]] = [
    ("c[g, i, j] = {};", lambda c, t: t),
    ("c[g, i, j] += {};", lambda c, t: c + t),
    (f"let t{POINT} = {{}}; c = 2 * t;", lambda c, t: 2 * t),
    (f"let t{POINT} = {{}}; c[g, i, j] = t[g, i, j] - max(t[g, i, q] for q);", lambda c, t: t - t.max(2, keepdims=True)),
    ("let t[j in 0..n, g in 0..s, i in 0..m] = {}; c[g, i, j] = t[j, g, i];", lambda c, t: t),
    ("c[g, i in 1..m, j] = {};", lambda c, t: np.concatenate([c[:, :1], t[:, 1:]], axis=1)),
]


def in_krn(text: str) -> str:
    while (start := text.rfind("where(")) >= 0:
        condition, yes, rest = text[start + len("where") :].split("; ", 2)
        text = f"{text[:start]}{condition} ? {yes} : {rest}"
    return text


def evaluate(text: str, names: dict[str, Any]) -> Any:
    functions = {"where": np.where, "min": np.minimum, "max": np.maximum}
    return eval(text.replace(";", ",").replace("/", "//"), functions | names)


def generate(choices: Choices, _: int) -> Program:
    s, m, k, n = (choices.pick(each) for each in [[1, 2, 3], [2, 19, 37], [3, 8, 33, 32], [5, 21, 40]])
    kind = choices.pick(["f32", "f32", "f64", "bf16", "f16", "i8", "i32"])
    wide = {"f64": "f64", "i8": "i32", "i32": "i64"}.get(kind, "f32")
    parameters, random = Parameters(choices), np.random.default_rng(choices.seed)
    names: dict[str, Any] = {"s": s, "m": m, "k": k, "n": n}
    for name, own, sizes in [("a", kind, "s, m, k"), ("b", kind, "s, k, n"), ("w", kind, "n, k"), ("bias", wide, "n"),
                             ("q", "i8", "m, k"), ("z", "i8", "n, k"), ("mask", "i32", "m, n"),
                             ("order", "i64", "k"), ("c", wide, "s, m, n")]:
        shape = [names[size] for size in sizes.split(", ")]
        names[name] = random.permutation(k) if name == "order" else random.integers(-3, 4, shape)
        parameters.add(name, own, sizes, names[name], written=name == "c")
    names |= dict(zip("gijp", np.indices((s, m, n, k), sparse=True))) | {"twice": 2 * names["a"]}

    left, right, guard, epilogue = (choices.pick(each) for each in [LEFT, RIGHT, GUARDS, EPILOGUES])
    form, change = choices.pick(FORMS)

    def product(sides: list[str]) -> tuple[str, Any]:
        text = " * ".join(f"{wide}({side})" for side in choices.shuffled(sides))
        return f"sum({text} for p in 0..k)", (evaluate(sides[0], names) * evaluate(sides[1], names)).sum(3, keepdims=True)

    total, names["total"] = product([left, right])
    for sign in choices.pick(["", "", "", "+", "*", "++"]):
        other, values = product([choices.pick(LEFT[:4]), choices.pick(RIGHT[:4])])
        total, names["total"] = f"({total} {sign} {other})", names["total"] + values if sign == "+" else names["total"] * values
    element = epilogue.format(guard.format(total))
    body = ["let twice = 2 * a;", in_krn(form.replace(";", "$").format(element)).replace("$", ";")]
    turns = choices.pick([1, 1, 2])
    for _ in range(turns):
        elements = np.broadcast_to(evaluate(epilogue.format(guard.format("total")), names), (s, m, n, 1))
        names["c"] = change(names["c"], elements[..., 0])

    source = parameters.kernel(body)
    if turns > 1:
        call = f"again({{}}, {', '.join(parameters.arguments)});"
        lines = [*body, f"if turns > 1 {{ {call.format('turns - 1')} }}"]
        callee = [f"kernel again(turns: i64, {', '.join(parameters.declared)}) {{", *indented(lines), "}", ""]
        source = parameters.kernel([call.format(turns)]) + "\n".join(callee)
    calls = [parameters.giving({"c": names["c"]})]
    if "order[p]" in left + right and guard == "{}":
        calls.append(parameters.failing(f"index {k} is out of range", "order", names["order"] + 1))
    return Program(source, calls)
