#!/usr/bin/python3
"""Measures how the compiler's CPU time and peak memory grow with a program's length, and what a refusal costs."""

import argparse
import os
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Callable

HEAD = "kernel k(a: f32, x: f32[n], y: mut f32[n]) {\n"
FORALL = HEAD + "forall i in 0..n {\nvar v = x[i];\n"
GROUPS = HEAD + "groups g in 0..n / 64 threads t in 0..64 {\nshared s: f32[64];\nlet i = g * 64 + t;\nvar v = x[i];\n"
END = "y[i] = v;\n}\n}\n"


def lines(form: str, count: int) -> str:
    """`#` is a line's number, and `$` the next one's."""
    return "".join(form.replace("#", str(k)).replace("$", str(k + 1)) + "\n" for k in range(count))


SHAPES: dict[str, Callable[[int], str]] = {
    "kernels": lambda n: lines(HEAD.replace(" k(", " k#(") + "forall i in 0..n {\nvar v = x[i];\n"
                               + 44 * "v = v * a + #;\n" + END[:-1], n // 50),
    "arithmetic": lambda n: FORALL + lines("v = v * a + #;", n) + END,
    "functions": lambda n: lines("fn g#(v: f32, a: f32) -> f32 { return v * a + #; }", n // 2)
    + FORALL + lines("v = g#(v, a);", n // 2) + END,
    "loads": lambda n: FORALL + lines("v = v * a + x[i + #];", n) + END,
    "stores": lambda n: FORALL + lines("y[i + #] += v;", n) + END,
    "branches": lambda n: FORALL + lines("if v > # {\nv = v * a;\n} else {\nv += x[i];\n}", n // 5) + END,
    "loops": lambda n: FORALL + lines("for j in 0..n {\nlet d = x[j] - #;\nv += d * d;\nv *= a;\n}", n // 5) + END,
    "barriers": lambda n: GROUPS + lines("s[t] = v;\nbarrier();\nv = v * a + #;\nv += s[63 - t];\nbarrier();", n // 5) + END,
    "shared arrays": lambda n: GROUPS + lines("if n > # { shared r: f32[64]; r[t] = v; v = r[t] * a; }", n) + END,
    "array steps": lambda n: HEAD + lines("y = y * a + x * #;", n) + "}\n",
    "array lets": lambda n: HEAD + "let t0 = x;\n" + lines("let t$ = t# * a + #;", n) + f"y = t{n};\n}}\n",
    "launches": lambda n: HEAD + lines("forall i in 0..n {\nlet v = x[i] + #;\nlet w = v * a;\ny[i] += w;\n}", n // 5) + "}\n",
    "host code": lambda n: HEAD + "var v = a;\n" + lines("if n > # { v = v * a + #; }", n) + "y = x * v;\n}\n",
    "host variables": lambda n: HEAD + lines("var v# = a;", n // 2 + 1) + "for j in 0..n {\n"
    + lines("v# = v$ * a;", n // 2) + f"v{n // 2} = x[j];\n}}\ny = x * v0;\n}}\n",
}

DOUBLING = "fn g0(v: f32) -> f32 { return v * v; }\n" + lines("fn g$(v: f32) -> f32 { return g#(g#(v)); }", 40)
TOO_MUCH: dict[str, Callable[[], str]] = {
    "source size": lambda: FORALL + lines("v = v * a + #;", 300_000) + END,
    "nesting": lambda: FORALL + "v = " + "(" * 1_000_000 + "v" + ")" * 1_000_000 + ";\n" + END,
    "nested calls": lambda: "fn g0(v: f32) -> f32 { return v; }\n"
    + lines("fn g$(v: f32) -> f32 { return g#(v); }", 50_000) + FORALL + "v = g50000(v);\n" + END,
    "inlining": lambda: DOUBLING + FORALL + "v = g40(v);\n" + END,
    "instantiation": lambda: "fn f[const N](v: f32) -> f32 { return v * f32(N); }\n" + FORALL
    + "const for p in 0..1000 { const for q in 0..1000 { v = f[p * 1000 + q](v); } }\n" + END,
    "trips": lambda: FORALL + "const for p in 0..1 << 40 { v += 1; }\n" + END,
    "unrolling": lambda: FORALL + "const for p in 0..60000 { const for q in 0..60000 { v += x[p + q]; } }\n" + END,
    "short arrays": lambda: FORALL + "var t: f32[64];\nconst for p in 0..30000 { t = t * v + f32(p); }\nv = sum(t);\n" + END,
    "literal": lambda: "const C0 = 3;\n" + lines("const C$ = C# * C#;", 40) + HEAD + "y = C40;\n}\n",
    "constant": lambda: "const C0 = [1.0, 2.0];\n" + lines("const C$ = [" + "C#, " * 30 + "];", 7)
    + FORALL + "v = C7[i, i, i, i, i, i, i, i];\n" + END,
    "rank": lambda: HEAD + "var t: f32[" + "1, " * 100_000 + "];\n}\n",
}


def measure(command: list[str], seconds: int) -> tuple[str, str]:
    """Its cost, counting the processes that it starts, and the first line of its messages."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True,
                          env={**os.environ, "KRN_CACHE": "off"},
                          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))) as process:
        message = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if os.WIFSIGNALED(status):
        return f"stopped after {usage.ru_utime + usage.ru_stime:.0f} s", ""
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss >> 10} MiB", message.partition("\n")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*SHAPES, *TOO_MUCH], help=", ".join([*SHAPES, *TOO_MUCH]))
    parser.add_argument("--krn", default=str(Path(__file__).resolve().parents[2] / "build/bin/krn"))
    parser.add_argument("--lines", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--stages", nargs="+", default=["ir", "ptx", "so"], choices=["plan", "ir", "llvm-opt", "ptx", "so"])
    parser.add_argument("--seconds", type=int, default=120, help="of CPU time, after which a compilation is stopped")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "k.krn")
        for name in options.names:
            if name in TOO_MUCH:
                source.write_text(TOO_MUCH[name]())
                cost, message = measure([options.krn, "check", str(source)], options.seconds)
                print(f"| {name} | {cost} | {message.partition('error: ')[2] or 'NOT REFUSED'} |", flush=True)
                continue
            cells = []
            for stage in options.stages:
                for count in options.lines:
                    source.write_text(SHAPES[name](count))
                    if stage in ("ptx", "so"):
                        words = ["compile", str(source), "-o", f"{folder}/k.{stage}"]
                    else:
                        words = ["inspect", str(source), "k0" if name == "kernels" else "k", "--emit", stage]
                    target = "cpu-v3" if stage == "so" else "sm_90"
                    cost, message = measure([options.krn, *words, "--target", target], options.seconds)
                    cells.append(message or cost)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
