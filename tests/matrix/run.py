#!/usr/bin/env python3
"""Runs std.matrix, std.linalg and the attention example through `krn run`, against OpenBLAS."""

import argparse
import fnmatch
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import computed
import contractions
import numpy as np
import references
from references import matmul

HERE = Path(__file__).resolve().parent
EPSILON = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23, "f64": 2.0**-52}
PATHS = {"automatic": 0, "plain": 1, "panels": 2, "registers": 3, "tiles": 4, "hopper": 5, "streamed": 6, "small": 7}
LAYOUTS = {"rows": 0, "columns": 1, "repeated": 2}
# Batches, m, k and n. The larger ones wrap each ring of slabs, and make Hopper take each of its blocks and endings.
# The deep ones have their sums cut into pieces.
SMALL = [(1, 0, 3, 5), (1, 5, 0, 20), (0, 20, 4, 20), (1, 1, 1, 1), (3, 17, 5, 19), (1, 129, 67, 7), (1, 9, 33, 131)]
DEEP = [(1, 11, 1100, 13)]
WHOLE = [(1, 128, 80, 128)]
MEDIUM = [(2, 97, 521, 65), (1, 2100, 17, 130), (3, 257, 129, 263), (2, 131, 165, 260), (1, 130, 1111, 132)]
LARGE = [(1, 1000, 712, 2000), (1, 1000, 333, 3000), (1, 1500, 640, 2800), (2, 2304, 200, 4096), (300, 40, 70, 72)]
LARGE += [(1, 1536, 1000, 1536), (2, 72, 20011, 200), (1, 16, 70001, 24), (1, 8, 4100, 2056)]
LARGE += [(1, 1000, 333, 1000), (1, 2000, 300, 4001), (264, 128, 130, 256), (1, 2048, 200, 3072), (1, 100, 300, 8000)]
LARGE += [(1, 500, 9000, 760)]
SIZES = {"small": SMALL + WHOLE + DEEP}
SIZES["medium"] = SIZES["small"] + MEDIUM
SIZES["large"] = SIZES["medium"] + LARGE


class Mismatch(Exception):
    pass


def random(element, *shape):
    """Numbers that the type holds exactly."""
    values = np.random.default_rng(shape).uniform(-1, 1, shape)
    return np.round(values / EPSILON[element]) * EPSILON[element]


def summing_epsilon(element):
    return min(EPSILON[element], EPSILON["f32"])


def expect(what, got, expected, tolerance):
    wrong = ~(np.abs(got - expected) <= tolerance)
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise Mismatch(f"{what}: {wrong.sum()} of {wrong.size} differ; at {at}, {got[at]} should be {expected[at]}")


def expect_failure(words, call):
    try:
        call()
    except Mismatch as error:
        if words in str(error):
            return
        raise
    raise Mismatch("the call should have failed")


def run(options, kernel, generics, arrays, results, file="kernels.krn"):
    with tempfile.TemporaryDirectory() as folder:
        command = [options.krn, "run", HERE / file, kernel, "--device", options.device, *options.flags.split()]
        command += [f"{name}={value}" for name, value in generics.items()]
        for name, array in arrays.items():
            np.save(f"{folder}/{name}.npy", array)
            command.append(f"{name}={folder}/{name}.npy")
        for name in results:
            command += ["--save", f"{name}={folder}/{name}.result.npy"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=options.timeout)
        if done.returncode != 0:
            raise Mismatch(f"status {done.returncode}: {done.stderr}")
        return [np.load(f"{folder}/{name}.result.npy") for name in results]


class Arena:
    """A flat array of matrices, with filler round their lines to show a stray access."""

    def __init__(self, filler):
        self.filler, self.parts, self.size = filler, [], 0

    def add(self, matrices, transposed, aligned):
        lines = matrices.swapaxes(1, 2) if transposed else matrices
        length = lines.shape[2]
        margin, pitch = (8, (length + 23) // 8 * 8) if aligned else (1, length + 3)
        padded = np.pad(lines, [(0, 0), (0, 0), (margin, pitch - margin - length)], constant_values=self.filler)
        place = [self.size, pitch, margin]
        self.parts.append(np.pad(padded.ravel(), (0, -padded.size % 8), constant_values=self.filler))
        self.size += self.parts[-1].size
        return place

    def flat(self):
        return np.concatenate(self.parts)


def products(path, element, layout, options, result=None):
    result = result or element
    inputs, before, after, slack = Arena(np.nan), Arena(99), Arena(99), Arena(0)
    table = []
    # Each size comes with aligned rows, and all but the costly ones also without.
    problems = [(size, True) for size in SIZES[options.sizes]]
    problems += [(size, False) for size in SIZES[options.sizes] if size not in WHOLE + LARGE[1:]]
    for (batches, m, k, n), aligned in problems:
        a, b, c = random(element, batches, m, k), random(element, batches, k, n), random(result, batches, m, n)
        how = (layout == "columns", aligned)
        table.append([batches, m, k, n, *inputs.add(a, *how), *inputs.add(b, *how), *before.add(c, *how)])
        if layout == "repeated":
            a, b = a[:, ::-1], b[:1]
        g, i, j = np.indices(c.shape, sparse=True)
        expected = matmul(a, b) + c + (3 * g + 2 * i + j) % 7
        after.add(expected, *how)
        slack.add(EPSILON[result] * np.abs(expected) + summing_epsilon(element) * (k + 8), *how)
    generics = {"PATH": PATHS[path], "LAYOUT": LAYOUTS[layout], "T": element, "C": result}
    arrays = {"table": np.array(table), "inputs": inputs.flat(), "results": before.flat()}
    (got,) = run(options, "products", generics, arrays, ["results"])
    for problem, row, expected, tolerance in zip(problems, table, after.parts, slack.parts):
        expect(f"{problem} with a pitch of {row[11]}", got[row[10] :][: expected.size], expected, tolerance)


def nested_batches(options):
    """Small matrices that are not evenly spaced are copied, and large ones take several launches."""
    for h, m, n in [(3, 19, 21), (2, 1030, 1021)][: 1 if options.sizes == "small" else 2]:
        a, b = random("f32", 2, h, m, 5), random("f32", 2, h, 5, n)
        c, swapped = run(options, "nested_batches", {}, {"a": np.float32(a), "b": np.float32(b)}, ["c", "swapped"])
        expect("dense", c, matmul(a, b), 1e-5)
        expect("permuted", swapped, matmul(a, b).swapaxes(0, 1), 1e-5)


def other_types(path, options):
    for dtype in [np.complex64, np.complex128, np.int32, np.int64]:
        a, b, c, d = (contractions.whole(dtype, *shape) for shape in [(2, 37, 150), (2, 150, 33)] * 2)
        a, b = (a + 1j * c[::-1], b + 1j * d[::-1]) if np.iscomplexobj(a) else (a * 2**29, b)
        (got,) = run(options, "any_type", {"PATH": PATHS[path]}, {"a": a, "b": b}, ["c"])
        expect(dtype.__name__, got, a @ b, 0)


def stacked(options):
    """One b for all batches, whose rows may be evenly spaced or not."""
    for m, gap in [(1, 0), (1, 2), (5, 0), (5, 1)]:
        a, b, c = random("f32", 9, m + gap, 21), random("f32", 20, 19), random("f32", 9, m, 22)
        (got,) = run(options, "stacked", {}, {"a": np.float32(a), "b": np.float32(b), "c": np.float32(c)}, ["c"])
        g, i, j = np.indices((9, m, 19), sparse=True)
        c[..., :19] += a[:, :m, :20] @ b + (3 * g + 2 * i + j) % 7
        expect(f"{m} rows and a gap of {gap}", got, c, 1e-5)


def failing_finish(options):
    """The threads that fail must not leave the others waiting. Each group has several blocks to go on with."""
    m = 40000 if options.sizes == "large" else 40
    arrays = {"a": np.ones((m, 320), np.float16), "b": np.ones((320, 64), np.float16), "bias": np.ones(61, np.float32)}
    expect_failure("`bias`", partial(run, options, "short_bias", {}, arrays | {"c": np.ones((m, 64), np.float16)}, []))


def contraction(kernel, options):
    way, arguments, expected = contractions.cases()[kernel]
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    scalars = {name: value for name, value in arguments.items() if name not in arrays}
    for name, got in zip(expected, run(options, kernel, scalars, arrays, list(expected), "contractions.krn")):
        expect(name, got, expected[name], 0)
    command = [options.krn, "inspect", HERE / "contractions.krn", kernel, "--target", "sm_90", "--emit", "plan"]
    taken = contractions.way_in(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    if taken != way:
        raise Mismatch(f"it runs {taken}, and not {way}")


def failing_contraction(options):
    for arrays, words in contractions.failures():
        expect_failure(words, partial(run, options, "mismatched", {}, arrays, [], "contractions.krn"))


def computed_form(form, generics, options):
    result = computed.RESULTS.get(form, "y")
    for arrays, expected in form(1 if options.sizes == "small" else 3):
        typed = computed.typed(form.__name__, generics, arrays)
        (got,) = run(options, form.__name__, generics, typed, [result], "computed.krn")
        shapes = " ".join(str(each.shape) for each in arrays.values())
        expect(f"the NaNs for {shapes}", np.isnan(got) * 1, np.isnan(expected) * 1, 0)
        expect(shapes, *(np.nan_to_num(each.astype(complex), posinf=1e30, neginf=-1e30) for each in (got, expected)), 0)


def failing_computed(options):
    for kernel, generics, arrays, words in computed.failures():
        typed = computed.typed(kernel, generics, arrays)
        expect_failure(words, partial(run, options, kernel, generics, typed, [], "computed.krn"))


def tiles(element, options):
    m, k, n = 53, 71, 29
    a, b, earlier = random(element, m, k), random(element, k, n), random("f64", m, 16)
    marked = np.pad(matmul(a, b), [(0, 0), (2, 30 - n)]) + 1 + 2 * np.arange(m)[:, None] - np.arange(32)
    peaks = marked.max(axis=1, keepdims=True)
    expected = {"c": (marked - peaks)[:, 2 : 2 + n], "peaks": peaks, "slice": marked[:, 16:] + earlier}
    arrays = {"a_in": a, "b_in": b, "c": np.zeros((m, n)), "peaks": np.zeros((m, 1)), "slice": earlier}
    for name, got in zip(expected, run(options, "tiles", {"T": element}, arrays, list(expected))):
        expect(name, got, expected[name], 400 * summing_epsilon(element))


def attention(element, depth, options):
    sizes = {"small": [(1, 2, 19, 37)], "medium": [(2, 1, 130, 67), (1, 1, 1, 1)]}
    for batches, heads, m, n in sizes.get(options.sizes, [(2, 3, 300, 1031), (1, 1, 1, 1)]):
        q = 16 * random(element, batches, heads, m, depth)
        k = random(element, batches, heads, n, depth)
        v = k[..., ::-1, ::-1].copy()
        scores = matmul(q, k.swapaxes(2, 3)) / np.sqrt(depth)
        weights = np.exp(scores - scores.max(axis=3, keepdims=True))
        generics = {"T": element, "D": depth}
        (got,) = run(options, "attention", generics, {"q": q, "k": k, "v": v}, ["o"], "attention.krn")
        expect(f"{m} x {n}", got, matmul(weights, v) / weights.sum(axis=3, keepdims=True), EPSILON[element] + 1e-5)


def expect_factors(a, factors):
    lower, upper = np.tril(factors, -1) + np.eye(len(a)), np.triu(factors)
    product = lower @ upper
    order = np.abs(product @ np.linalg.inv(a)).argmax(axis=1)
    expect("the rows of the factors", np.sort(order), np.arange(len(a)), 0)
    slack = np.finfo(a.dtype).eps * (np.abs(lower) @ np.abs(upper)) * 32
    expect("the product of the factors", product, a[order], slack)
    expect("the multipliers", lower, 0, np.sqrt(2) if np.iscomplexobj(a) else 1)


def solve(dtype, sides, options, strided=False):
    for n in {"small": [37], "medium": [0, 1, 64, 131]}.get(options.sizes, [33, 1101]):
        a, b = random("f32", n, n), random("f32", n, *sides).astype(dtype)
        a = (a + 1j * a.T[::-1] if np.iscomplexobj(dtype()) else a).astype(dtype)
        if strided:
            factors, x = run(options, "solve_strided", {}, {"a": a[::-1].T.copy(), "b": b[::-1]}, ["a", "b"])
            factors, x = factors.T[::-1], x[::-1]
        else:
            factors, x = run(options, "solve", {}, {"a": a, "b": b}, ["a", "b"])
        # The residual is small however the matrix is conditioned.
        scale = np.abs(x).max(initial=0) * (n + 8) * 8
        expect(f"size {n}", a @ x.astype(np.complex128), b, np.finfo(dtype).eps * scale)
        if n > 0:
            slack = np.finfo(dtype).eps * np.abs(x).max() * np.linalg.cond(a, np.inf) * 8
            expect(f"the solution of size {n}", x, references.solve(a, b), slack)
            expect_factors(a, factors)


def singular(options):
    """The launches that follow the failure must do no harm."""
    n = {"small": 37, "medium": 131}.get(options.sizes, 700)
    a = random("f32", n, n).astype(np.float32)
    a[:, n // 2] = 0
    expect_failure("singular", partial(run, options, "solve", {}, {"a": a, "b": np.ones((n, 3), np.float32)}, []))


def panels(options):
    """Repeated rows make ties for each pivot, and the first pivot has no reciprocal."""
    heights = np.array([61, 65, 255, 300])
    given = random("f64", 41, 19)[np.random.default_rng(1).integers(41, size=(4, 300))]
    given[..., 0] *= 1e-310
    arrays = {"heights": heights, "columns": given.swapaxes(1, 2).copy(), "places": np.zeros((4, 300), np.int32)}
    for height, panel, got, places in zip(heights, given, *run(options, "panels", {}, arrays, ["columns", "places"])):
        factors, order = references.factorise(panel[:height])
        expect(f"the places of {height} rows", places[order], np.arange(height), 0)
        expect(f"the factors of {height} rows", got.T[order], factors, 1e-12)


def all_tests():
    tests = {"nested_batches": nested_batches, "stacked": stacked, "failing_finish": failing_finish}
    tests |= {f"other_types.{path}": partial(other_types, path) for path in ["automatic", "small"]}
    tests |= {f"contraction.{kernel}": partial(contraction, kernel) for kernel in contractions.cases()}
    tests["contraction.failing"] = failing_contraction
    for form, instances in computed.FORMS.items():
        for generics in instances:
            tests[".".join(["computed", form.__name__, *generics.values()])] = partial(computed_form, form, generics)
    tests["computed.failing"] = failing_computed
    for element in EPSILON:
        tests[f"tiles.{element}"] = partial(tiles, element)
        for path in PATHS:
            for layout in LAYOUTS:
                tests[f"matmul.{path}.{element}.{layout}"] = partial(products, path, element, layout)
    tests["matmul.automatic.bf16.to_f32"] = partial(products, "automatic", "bf16", "rows", result="f32")
    for element, depth in [("bf16", 128), ("f16", 64), ("f32", 32)]:
        tests[f"attention.{element}"] = partial(attention, element, depth)
    tests["solve.f64"] = partial(solve, np.float64, [])
    tests["solve.f32"] = partial(solve, np.float32, [3])
    tests["solve.c128"] = partial(solve, np.complex128, [21], strided=True)
    tests |= {"solve.singular": singular, "solve.panels": panels}
    return tests


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'matmul.hopper.bf16.*'")
    parser.add_argument("--krn", default="build/bin/krn")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--flags", default="", help="more options for `krn run`")
    parser.add_argument("--sizes", choices=SIZES, default="medium")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", type=int, default=300, help="seconds for each run")
    options = parser.parse_args()
    if subprocess.run([options.krn, "devices", options.device], capture_output=True, check=False).returncode != 0:
        print(f"skipped: there is no device {options.device}")
        return 77
    tests = all_tests()
    if unknown := [pattern for pattern in options.patterns if not fnmatch.filter(tests, pattern)]:
        parser.error(f"no test matches {unknown}")

    def passes(name):
        start, problem = time.monotonic(), ""
        try:
            tests[name](options)
        except (Mismatch, subprocess.TimeoutExpired) as error:
            problem = f"\n  {error}"
        print(f"{'FAIL' if problem else 'ok'} {name} ({time.monotonic() - start:.1f} s){problem}", flush=True)
        return not problem

    chosen = [name for name in tests if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    with ThreadPoolExecutor(options.jobs) as pool:
        return int(not all(list(pool.map(passes, chosen))))


if __name__ == "__main__":
    sys.exit(main())
