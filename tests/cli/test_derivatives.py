"""What device code cannot differentiate, and the forms that keep its gradients free of atomics."""

import unittest

from harness import CommandTest

WAYS_OUT = "supply the derivative with `@backward` on a function or kernel around it, or make the value a constant with `no_grad`"
HEAD = "(x: f32[n], y: mut f32[n])"
CALLERS = """
kernel reverse(x: f32[n], dx: mut f32[n], y: mut f32[n], dy: mut f32[n]) { backward(k, with_grad(x, dx), with_grad(y, dy)); }
kernel forward(x: f32[n], dx: mut f32[n], y: mut f32[n], dy: mut f32[n]) { tangent(k, with_grad(x, dx), with_grad(y, dy)); }
"""


class Derivatives(CommandTest):
    def program(self, body, items=""):
        self.write("k.krn", f"kernel k{HEAD} {{ {body} }}\n{items}{CALLERS}")

    def refused(self, mode, *phrases):
        self.refuses(["inspect", "k.krn", mode, "--target", "sm_90", "--emit", "plan"], *phrases)

    def test_what_has_no_derivative(self):
        for body, items, what in [
            ('forall i in 0..n { y[i] = asm[f32]("ex2.approx.f32 $0, $1;", "=f,f", x[i]); }', "", "`asm`"),
            ('forall i in 0..n { y[i] = intrinsic[f32]("llvm.nvvm.ex2.approx.f", x[i]); }', "", "`intrinsic`"),
            ("y = look(x);", "host fn look(v: f32) -> f32;", "the `host fn` `look`"),
            ("let bits = bitcast[u32](x); y = bitcast[f32](bits + 1);", "", "the bits of a float"),
            ("var small = f8e4m3(x); y = f32(small);", "", "an 8-bit float that is stored"),
            ("forall i in 0..n { atomic_max(y[0], x[i]); }", "", "`atomic_max`"),
            ("var t: f32; forall i in 0..n { y[i] = atomic_add(t, x[i]); }", "", "the old value from `atomic_add`"),
            ("y = f(x, x);", "fn g(dy: f32) -> f32 { return dy; } @backward(g) fn f(a: f32, b: f32) -> f32 { return a * b; }",
             "a value that this function reads, and for which its `@backward` gives no gradient"),
            ("forall i in 0..n { y[i] = gradient(|v| f(v, y[i]), x[i]); } } fn f(v: f32, c: mut f32) -> f32 { c += v; return c;", "",
             "what this function writes outside itself, and reads again"),
            ("r(x, y);", f"kernel r{HEAD} {{ if n > 1 {{ r(x[1..], y[1..]); print(\"{{}}\", n); }} y += x; }}", "`r`, which calls itself"),
            ("f(x, y);", f"kernel g(dy: mut f32[n]) {{ dy *= 2; }} @backward(g) kernel f{HEAD} {{ y += y + x; }}",
             "an array that this kernel uses, and for which its `@backward` has no gradient"),
        ]:
            self.program(body, items)
            for mode in ("reverse", "forward"):
                with self.subTest(body, mode=mode):
                    self.refused(mode, "k.krn:1:", "cannot differentiate through", what, WAYS_OUT)

    def test_what_the_way_back_refuses(self):
        for body, items, what in [
            ("for t in 0..3 { forall i in 0..n { y[i] *= y[i] * ask(t); } }", "host fn ask(t: i64) -> f32;",
             "the gradient runs this branch or loop again, which would repeat its call of a `host fn`; make the call before "
             "it, or supply the derivative with `@backward`, since `no_grad` cannot spare the call"),
            ("for t in 0..3 { var c: i32; var at: i32[n]; forall i in 0..n { at[atomic_add(c, 1)] = i32(i); } y[i] *= y[at[i]]; }", "",
             "a branch or a loop that uses an atomic's old value, which may differ when the gradient runs it again"),
            ("y[1] = sum(f(x[i], y) for i);", "fn f(v: f32, y: mut f32[n]) -> f32 { atomic_add(y[0], v); return v * v; }",
             "an expression that also writes to an array"),
            ("y = f(x);", "fn f(x: f32[n]) -> f32[n] { var t: f32; for i in 0..n { t += x[i]; } return x / t; }",
             "a loop or a branch that the host runs for a function whose result has no constant size"),
            ("var other = x; backward(g, |i| atomic_add(y[i], 1), with_grad(other, other));",
             "kernel g(f: fn(i64), u: mut f32[n]) { forall i in 0..n { f(i); } u *= u; }",
             "an array that is written by a function that captures it"),
            ("g[4](y);", "kernel g[const N](u: mut f32[n]) { var d = u; const if N > 0 { tangent(g[N - 1], with_grad(u, d)); } }",
             "derivatives nest deeper than the limit of 8, where a `tangent` counts twice"),
            ("var d = x; if n > 1 { backward(k, x[1..], with_grad(y[1..], d[1..])); } y = f(x);",
             "fn g(dy: f32) -> f32 { return dy; } @backward(g) fn f(v: f32) -> f32 { return v; }",
             None),
        ]:
            self.program(body, items)
            with self.subTest(body):
                self.refuses(["inspect", "k.krn", "reverse" if what else "k", "--emit", "plan"],
                             what or "the `@backward` of `f` cannot serve a kernel that differentiates itself")

    def test_constants_may_pass_through_anything(self):
        self.program('forall i in 0..n { y[i] = x[i] * asm[f32]("ex2.approx.f32 $0, $1;", "=f,f", no_grad(x[i])); }')
        self.assertIn("ex2.approx", self.krn("inspect", "k.krn", "reverse", "--target", "sm_90", "--emit", "arrays"))

    def test_values_that_cannot_be_had_again(self):
        again = ("gave, and running it again may give another value; store that in an array in an earlier step, or supply "
                 "the derivative with `@backward`, or cut it off with `no_grad`")
        self.program("var used: i64; forall i in 0..n { y[atomic_add(used, 1)] = x[i]; }")
        self.refused("reverse", "the gradient needs what this", "atomic", again)
        self.program('var w: f32[n]; forall i in 0..n { y[i] = x[i] * asm[f32]("ld.global.f32 $0, [$1];", "=f,l", address(w[i])); }')
        self.refused("reverse", "code that takes addresses", again)
        self.program("var w: f32[n]; forall i in 0..n { y[i] = f(x[i], w); w[(2 * i) % n] = 1; }",
                     "fn g(w: f32[n], dy: f32) -> f32 { return dy * w[1]; } @backward(g) fn f(v: f32, w: f32[n]) -> f32 { return v * w[1]; }")
        self.refused("reverse", "a function with `@backward` that reads what its launch writes")

    def test_a_growing_tape_has_no_second_derivative(self):
        self.program("var dy = x; var u = x; backward(inner, with_grad(u, dy)); y = dy;",
                     "kernel inner(u: mut f32[n]) { forall one in 0..1 { for i in 0..n { for j in 0..i { u[i] *= u[j]; } } } }")
        self.refused("forward", "heap memory whose address is taken, as by the gradient of a loop that overwrites an array")

    def test_the_limit_on_nesting(self):
        self.program("forall i in 0..n { const for p in 0..600 { if x[i] > f32(p) { return; } y[i] += x[i]; } }")
        self.refused("reverse", "cannot differentiate code that stands under more than", "branches, loops and early exits")

    def test_gathers_need_no_atomics_and_sums_no_checkpoints(self):
        for body in ["forall i in 1..n - 1 { if x[i] > 0 { y[i] *= x[i - 1] + x[i + 1] * x[0]; } }",
                     "forall i in 0..n { for j in 0..n { if j == i { continue; } y[i] += sin(x[i] - x[j]); } }",
                     "forall i in 0..n { y[i] = sum(sin(x[i] * x[j]) for j); }",
                     "groups g in 0..1 threads t in 0..64 { for j in t..n step 64 { y[j] *= x[j]; } }",
                     "groups g in 0..n / 128 threads a in 0..4, c in 0..16 { for p in 0..2 { y[g * 128 + a * 32 + c + 16 * p] = x[g * 128 + a * 32 + c]; } }",
                     "var t: f32[3]; forall i in 0..n { atomic_add(t[i % 3], x[i] * x[0]); } y[0] = t[1];"]:
            self.program(body)
            with self.subTest(body):
                text = self.krn("inspect", "k.krn", "reverse", "--emit", "arrays")
                self.assertEqual(text.count(" = atomic "), body.count("atomic_add") * 2, text)
                self.assertNotRegex(text, "variable #32")

    def test_only_a_maximum_that_lasts_has_ties(self):
        for result, lasts in [("y[i] = exp(x[i] - top) / total", False), ("y = x - top - log(total)", False),
                              ("y = x - log(total)", True), ("y[i] = exp(x[i] - top) / (total + 1)", True)]:
            self.program(f"let top = max(x); let total = sum(exp(x - top)); {result};")
            with self.subTest(result):
                self.assertEqual("%ties" in self.krn("inspect", "k.krn", "reverse", "--emit", "arrays"), lasts)

    def test_the_halves_share_their_products(self):
        self.write("k.krn", "kernel k(x: f32[n, n], y: out f32[n, n]) { let h[i, j] = tanh(sum(x[i, p] * x[p, j] for p));"
                            " y[i, j] = sum(h[i, p] * x[p, j] for p); }")
        for name, products in ("x", 5), ("x;y;forward", 2), ("x;y;backward", 4):
            plan = self.krn("inspect", "k.krn", "k", "--grad", name, "n=512", "--target", "sm_90", "--emit", "plan")
            self.assertEqual(plan.count("\n  call "), products, plan)

    def test_elements_that_work_items_share_get_atomics(self):
        for body in ["groups g in 0..2 threads t in 0..64 { y[g * 64 + t] = x[g * 63 + t]; }",
                     "groups g in 0..1 threads t in 0..64 { for j in t..n step 63 { y[t] += x[j]; } }",
                     "groups g in 0..1 threads a in 0..4, c in 0..16 { y[a * 16 + c] = x[c]; }",
                     "forall i in 0..n { for p in 0..2 { for q in 0..2 { atomic_add(y[0], x[2 * i + p + q]); } } }",
                     "forall i in 0..n { atomic_add(y[0], x[2 * i] * x[2 * i + 2]); }"]:
            self.program(body)
            with self.subTest(body):
                self.assertRegex(self.krn("inspect", "k.krn", "reverse", "--emit", "arrays"), r"= atomic [@%]dx")


if __name__ == "__main__":
    unittest.main()
