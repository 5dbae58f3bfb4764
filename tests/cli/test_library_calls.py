"""Calls each public kernel of the library with each argument wrong in turn. The error must be about the call."""

import json
import re
import unittest

from harness import KRN, ROOT, CommandTest

FORWARD = "p: c64[m, n], q: mut c64[m, n]"
SYSTEM = "p: sparse.Csr[f32], q: f32[n], r: mut f32[n]"
HEAP = "p: mut heap.Heap[f32], q: mut i32[n], r: i64"
# A right call, and the parameters of the kernel that makes it.
KERNELS = {
    "fft.forward(p, q)": FORWARD,
    "fft.inverse(p, q)": FORWARD,
    "fft.forward_nd[2](p, q)": FORWARD,
    "fft.inverse_nd[2](p, q)": FORWARD,
    "fft.forward_real(p, q)": "p: f32[n], q: mut c64[m]",
    "fft.inverse_real(p, q)": "p: c64[m], q: mut f32[n]",
    "scan.inclusive(max, p, q)": "p: f32[n], q: mut f32[n]",
    "scan.exclusive(max, p, q, r)": "p: f32, q: f32[n], r: mut f32[n]",
    "scan.select(|v| v > 0, p, q, r)": "p: f32[n], q: mut f32[n], r: mut i64",
    "sort.keys(p)": "p: mut f32[n]",
    "sort.pairs(p, q)": "p: mut f32[n], q: mut i32[n]",
    "sort.argsort(p, q)": "p: f32[n], q: mut i32[n]",
    "sort.top(p, q, r)": "p: f32[n], q: mut f32[m], r: mut i32[m]",
    "random.uniform(p, q, r)": "p: u64, q: mut f32[n], r: i32",
    "random.normal(p, q, r)": "p: u64, q: mut f32[n], r: i32",
    "linalg.matmul(p, q, r)": "p: f32[m, n], q: f32[n, n], r: mut f32[m, n]",
    "linalg.matmul_then(|t, g, i, j| t, p, q, r)": "p: f32[m, n], q: f32[n, n], r: mut f32[m, n]",
    "linalg.matmul_of(|g, i, j| p, |g, i, j| p, q, |t, g, i, j| t, r)": "p: f32, q: i64, r: mut f32[1, m, n]",
    "linalg.matmul_sum(|t, g, i, j| t, p, q, p, q, r)": "p: f16[1, m, n], q: f16[1, n, n], r: mut f32[1, m, n]",
    "linalg.matmul_pair(|t, u, g, i, j| t * u, p, q, q, r)": "p: f16[1, m, n], q: f16[1, n, n], r: mut f32[1, m, n]",
    "linalg.solve(p, q)": "p: mut f32[n, n], q: mut f32[n]",
    "sparse.multiply(p, q, r)": SYSTEM,
    "sparse.from_triplets(p, q, r, s)": "p: i32[n], q: i32[n], r: f32[n], s: mut sparse.Csr[f32]",
    "sparse.cg(p, q, r)": SYSTEM,
    "sparse.bicgstab(p, q, r)": SYSTEM,
    "chain.sweep[16, 0](|o, g, i, j| p[i, j], |g, j, c| q, |o, g, i, j| chain.Source(0, false), |g, i, h, j, w| i32(chain.FULL), "
    "|g, j| false, |g, i, j| true, "
    "|s, t, g, i, j, c| s, |s, t, l, e, g, i, j, c| e, |s, t, l, e, g, i, j, c| e, |a, b| a + b, |a, b| a * b, "
    "|t, e, g, i| t, |s, t, e, g, i, c| t, |a, b, c, d, e, f, g, h, t, u, o, i, j| t, f32(0), q, q, 1, r, r, r, 0, 0, 1)": "p: f32[m, n], q: f32, r: i64",
    "heap.collect(p, q)": HEAP,
    "heap.try_step(p, q, r, |i| heap.new(p, 0), s)": HEAP + ", s: mut bool",
    "heap.step(p, q, r, |i| heap.new(p, 0))": HEAP,
}
FUNCTIONS = {
    "small.dot(p, q)": "p: f32[3], q: f32[3]",
    "small.cross(p, q)": "p: f32[3], q: f32[3]",
    "small.norm(p)": "p: f32[3]",
    "small.matmul(p, q)": "p: f32[2, 2], q: f32[2]",
    "small.solve(p, q)": "p: f32[2, 2], q: f32[2]",
    **{f"small.{name}(p)": "p: f32[2, 2]" for name in ("det", "inverse", "eigh", "svd")},
    "random.normal_at[f32](p, q)": "p: u64, q: i64",
}
ELEMENT = r"\b(?:[fiuc]\d+|bool)\b"


def mutants(parameters):
    """One parameter, or all together, with another element type; and one with another rank, size or access."""
    parts = re.split(r", (?=\w+:)", parameters)
    for element in ("i32", "c64", "bool", "Pair"):
        yield re.sub(ELEMENT, element, parameters)
    for at, part in enumerate(parts):
        others = [re.sub(ELEMENT, element, part) for element in ("f16", "c128", "Pair")]
        others += [part + "[2, 2]", re.sub(r"\[[\w, ]*\]$", "", part), part.replace(" 2]", " 3]"), part.replace("mut ", "")]
        yield from (", ".join([*parts[:at], other, *parts[at + 1 :]]) for other in others if other != part)


def source(call, parameters):
    line = f"{call};" if call in KERNELS else f"forall i in 0..1 {{ let t = {call}; }}"
    # The last error keeps a call that is right from being lowered, which is slow.
    return (f"import std.{call.split('.')[0]}; struct Pair {{ a: f32, b: f32 }} kernel k({parameters}) {{\n"
            f"{line}\n}} const LAST = 1 / 0;")


class LibraryCalls(CommandTest):
    def errors_of(self, calls):
        names = [self.write(f"{number}.krn", source(*call)).name for number, call in enumerate(calls)]
        found = {name: [] for name in names}
        for each in json.loads(self.execute(KRN, "check", "--json", *names, status=1).stdout)["diagnostics"]:
            if each["code"] != "division-by-zero":
                found[each["span"]["file"]].append(each)
        return list(found.values())

    def test_each_public_kernel_is_tried(self):
        public = {f"{path.stem}.{name}" for path in (ROOT / "stdlib").glob("*.krn")
                  for name in re.findall(r"\bkernel ([a-z]\w*)[\[(]", path.read_text(encoding="utf-8"))}
        self.assertEqual(public - {re.match(r"[\w.]+", call)[0] for call in KERNELS}, set())
        calls = [*KERNELS.items(), *FUNCTIONS.items()]
        self.assertEqual(self.errors_of(calls), [[]] * len(calls))

    def test_wrong_arguments_are_reported_at_the_call_and_in_its_terms(self):
        calls = [(call, mutant) for call, right in {**KERNELS, **FUNCTIONS}.items() for mutant in sorted(set(mutants(right)))]
        refused = 0
        for (call, parameters), errors in zip(calls, self.errors_of(calls)):
            refused += bool(errors)
            for error in errors:
                with self.subTest(f"{call} with {parameters}: {error['message']}"):
                    self.assertLessEqual(error["span"]["line"], 2)
                    if any("in the standard library" in note["message"] for note in error["notes"]):
                        self.assertIn(f"`{re.match(r'[a-z]+.([a-z_]+)', call)[1]}` cannot take these arguments", error["message"])
        self.assertGreater(refused, len(calls) * 2 // 3)

    def test_the_commonest_mistakes_are_named(self):
        cases = {
            ("fft.forward(p, q)", "p: f32[n], q: mut c64[n]"): "`forward` takes complex numbers for `x`, not f32",
            ("fft.forward_real(p, q)", FORWARD): "`forward_real` takes f32 or f64 for `x`, not c64",
            ("fft.forward_nd[2](p, q)", "p: c64[n], q: mut c64[n]"): "cannot transform 2 axes of an array that has 1",
            ("sort.argsort(p, q)", "p: f32[n], q: mut f32[n]"): "`argsort` takes integers for `order`, not f32",
            ("random.normal(p, q, r)", "p: u64, q: mut i32[n], r: i32"): "`normal` takes floats for `y`, not i32",
            ("linalg.solve(p, q)", "p: mut i32[n, n], q: mut i32[n]"): "`solve` takes f32, f64 or complex numbers for `a`, not i32",
            ("linalg.solve(p, q)", "p: mut f32[n, n], q: mut f32"): "`solve` needs a vector or a matrix for each matrix, but `a` has 2 dimensions and `b` 0",
            ("linalg.matmul(p, q, r)", "p: c64[n, n], q: c64[n, n], r: mut f32[n, n]"): "`matmul` cannot take these arguments: `a` is c64[_, _], `b` is c64[_, _], `c` is f32[_, _]",
            ("sparse.cg(p, q, r)", SYSTEM.replace("f32", "i32")): "`cg` takes f32, f64 or complex numbers for `a`, not i32",
            ("sparse.multiply(p, q, r)", SYSTEM + "[2]"): "`multiply` takes two vectors or two matrices, not arrays of 1 and 2 dimensions",
            ("small.det(p)", "p: i32[2, 2]"): "`det` takes f32, f64 or complex numbers for `a`, not i32",
        }
        self.assertEqual([[each["message"] for each in found] for found in self.errors_of(cases)], [[text] for text in cases.values()])

    def test_a_number_from_the_host_takes_a_type_that_is_accepted(self):
        self.write("a.krn", "kernel k[T: float, C: complex, U: unsigned](x: mut T[n], z: mut C[m], u: mut U) { x /= 2; u -= 2; }")
        self.assertEqual(self.results("a.krn", "x=[1,3]", "z=ones:1", "u=1"), {"x": [0.5, 1.5], "z": [[1, 0]], "u": 2**64 - 1})
        self.refuses("run a.krn x=[1] z=ones:1 u=0.5", "`k` takes unsigned integers for `u`, not f32")

    def test_wrong_sizes_are_reported_at_the_call_when_it_runs(self):
        for call, parameters, values in [
            ("fft.forward(p, q)", "p: c64[m], q: mut c64[n]", "p=ones:4 q=ones:3"),
            ("sort.pairs(p, q)", "p: mut f32[m], q: mut f32[n]", "p=ones:4 q=ones:3"),
            ("sparse.multiply(p, q, r)", "p: sparse.Csr[f32], q: f32[n, m], r: mut f32[n, k]",
             "p.start=[0,0] p.column=[0] p.value=[0] q=ones:1x4 r=ones:1x3"),
            ("linalg.solve(p, q)", "p: mut f32[m, m], q: mut f32[n]", "p=ones:4x4 q=ones:3"),
        ]:
            self.write("a.krn", source(call, parameters))
            message = self.refuses(f"run a.krn {values}")
            self.assertLessEqual(set(re.findall(r" of `(\w+)` has", message)), {re.match(r"\w+\.(\w+)", call)[1]}, message)
            self.assertRegex(message, r"\Aa.krn:2:\d+: error: .*\b[34]\b.*\b[34]\b")


if __name__ == "__main__":
    unittest.main()
