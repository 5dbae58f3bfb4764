"""The errors that show only once a kernel is lowered or run, and kernels that are long or that multiply."""

import unittest

from harness import CommandTest

PARAMETERS = "p: i64, x: f32[n], y: mut f32[m], a: mut f32[3, 2]"
VALUES = "p=0 x=ones:4 y=ones:5 a=ones:3x2"
ITEMS = """
struct Wide { values: f32[5000] }
fn three(v: f32[k], w: f32[k + 1]) -> f32 { return v[0]; }
fn either(v: f32[k], c: bool) -> f32[k] { if c { return v; } return v + 1; }
fn raise(v: mut i32) { atomic_add(v, 1); }
fn where(v: mut i32) -> u64 { return address(v); }
kernel pair(u: mut f32[k], v: mut f32[k]) {}
"""
RANK_5 = "reshape([1, 1, 1, 1, {}])"

ERRORS = {
    "y[0] = x[p + 4];": "index 4 is out of range for `x`, whose size is 4",
    "y[i] = a[0, i];": "is out of range for dimension 1 of `a`, whose size is 2 (work-item i = ",
    "y = x[p..5];": "the slice 0..5 is out of range for `x`, whose size is 4",
    "y = x;": "the shapes [5] and [4] differ",
    f"y.{RANK_5.format('m')} = x.{RANK_5.format('n')};": "the sizes 5 and 4 differ",
    "y = sum(x[j] * y[j] for j);": "`j` runs over dimensions of different sizes, 4 and 5",
    "y = three(x, x);": "`w` of `three` has size 4 in dimension 0, but `k + 1` is 5",
    "y = f32(n / p);": "integer division by zero",
    "for i in 0..3 step p { y = 1; }": "the step of a range must not be 0",
    "for i in i64.max..p - 2 step -1 { y = 1; }": "the ends of the range 9223372036854775807..-2 are 2^63 or more apart",
    "y = sum(x[0..u64(p - 1)]);": "18446744073709551615 does not fit in i64, as the ends and the step of a range must",
    "var t: f32[p - 1];": "-1 is not a valid size",
    "var t: f32[p + (1 << 60)]; y = t[0];": "cannot make a temporary array",
    "y = sum(x.reshape([p, 3]));": "cannot reshape 4 elements into 0",
    "y = sum(a.transpose().reshape([6]));": "`reshape` needs dense data, and this view is strided; copy it into a "
    "`var` first",
    "y = x.broadcast_to([m]);": "cannot broadcast a size of 4 to 5",
    "pair(y[0..3], y[2..5]);": "`u` and `v` of `pair` are both written, and share an element",
    "assert(p > 0);": "assertion failed",
    'assert(p > 0, "{p} is small");': "{p} is small",
    "forall i in 0..1 { view t = alloc[f32](p - 1); }": "cannot allocate -1 elements",
    "forall i in 0..1 { y[1..m] = y[0..m - 1]; }": "this assignment reads elements of its destination other "
    "than the one being written; use a loop",
    "forall i in 0..1 { y[p..p + n] = y[1..n + 1]; }": "reads elements of its destination other than the one being",
    "forall i in 0..1 { var v: i32; raise(v); }": "`atomic_add` needs a place in global or shared memory",
    "forall i in 0..1 { var v: i32; y[0] = f32(where(v)); }": "`address` needs a place in global or shared memory",
    "forall i in 0..1 { y = either(y, p > 0); }": "a function whose result has no constant size must have one "
    "`return`, at its end",
    "var w: Wide[2]; w[0] = w[1];": "a value of more than 4096 scalars cannot be used whole here; index it, or use a "
    "loop",
    "groups g in 0..1 threads t in 0..8 { "
    + " ".join(f"shared s{k}: f32[60000];" for k in range(99))
    + " }": "these groups need 23760000 bytes of shared memory, and `cpu` has",
    " ".join(f"let h{k} = f32(p + {k});" for k in range(500))
    + " forall i in 0..m { "
    + " ".join(f"y[i] += h{k};" for k in range(500))
    + " }": "this launch uses 506 of the host's scalars, and the limit is 480; pass large values as arrays",
}


def chain(count, link, joint="\n"):
    return joint.join(link.replace("NEXT", str(k + 1)).replace("THIS", str(k)) for k in range(count))


class Lowering(CommandTest):
    def kernel(self, body, items=""):
        self.write("k.krn", f"kernel k({PARAMETERS}) {{\n{body}\n}}{ITEMS}{items}")

    def y_after(self, body, items=""):
        self.kernel(body, items)
        return self.results("k.krn", "k", *VALUES.split())["y"]

    def test_each_error_says_what_is_wrong_and_where(self):
        for body, message in ERRORS.items():
            with self.subTest(message):
                self.kernel(body)
                self.refuses(f"run k.krn k {VALUES}", "k.krn:", message)

    def test_threads_that_part_are_told_where(self):
        declaration = "this `shared` declaration, which may need a barrier"
        for body, subject, note in [
            ("if t > 1 { barrier(); }", "this barrier", "this condition differs between threads"),
            ("for j in 0..t { barrier(); }", "this barrier", "this loop's range differs between threads"),
            ("if t > 1 { return; } barrier();", "this barrier", "only some threads return here"),
            ("if t > 1 { shared s: f32[8]; s[t] = 1; y[t] = s[t]; }", declaration, "this condition differs"),
            ("for j in 0..t { shared s: f32[8]; s[t] = 1; y[t] = s[t]; }", declaration, "this loop's range differs"),
        ]:
            with self.subTest(body):
                self.kernel(f"groups g in 0..1 threads t in 0..8 {{ {body} }}")
                self.refuses("check k.krn", f"not every thread of the group reaches {subject}", f"note: {note}")

    def test_a_long_array_expression(self):
        self.assertEqual(self.y_after(f"y = {chain(100, 'y * THIS', ' + ')};"), [4950] * 5)

    def test_a_long_run_of_checks(self):
        loads = chain(600, "total += x[i + p * THIS];")
        self.assertEqual(self.y_after(f"forall i in 0..n {{ var total: f32; {loads} y[i] = total; }}"), [600] * 4 + [1])

    def test_a_long_chain_of_lets(self):
        body = "let t0 = y;" + chain(60, "let tNEXT[i in 0..m] = tTHIS[(i + 1) % m] * tTHIS[i / 2];") + "y += t60;"
        self.assertEqual(self.y_after(body), [2] * 5)

    def test_reductions_that_guard_one_another(self):
        links = chain(30, "sum(x[j] * y[i] for j) > 30 - THIS ? THIS : ")
        self.kernel(f"y[i] = {links} 99;")
        self.assertIn("launch", self.krn("inspect", "k.krn", "k", "--target", "sm_90", "--emit", "plan"))
        links = chain(4, "sum(x[j] * f32(i) for j) > 12 - 4 * THIS ? THIS : ")
        self.assertEqual(self.y_after(f"y[i] = {links} 99;"), [99, 3, 2, 1, 0])

    def test_shared_memory_in_deeply_nested_loops(self):
        loops = chain(40, "for jTHIS in 0..n { shared s: f32[8]; s[t] = 1; barrier(); y[t] += s[7 - t];")
        self.kernel(f"groups g in 0..1 threads t in 0..8 {{ {loops} {'}' * 40} }}")
        self.assertIn("launch", self.krn("inspect", "k.krn", "k", "--target", "sm_90", "--emit", "plan"))

    def test_work_that_multiplies_is_refused(self):
        items = "fn g0(v: f32[k]) -> f32[k] { return v * v; }"
        items += chain(40, "fn gNEXT(v: f32[k]) -> f32[k] { return g0(gTHIS(v)); }")
        self.kernel("forall i in 0..1 { y = g40(x); }", items)
        message = "with its short arrays unrolled, this kernel exceeds the limit of 1000000 instructions"
        self.refuses(f"run k.krn k {VALUES}", "k.krn:", message)


if __name__ == "__main__":
    unittest.main()
