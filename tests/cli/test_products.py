"""Why a sum of products stays a reduction."""

import re
import unittest

from harness import ROOT, CommandTest

HELPER = "fn unequal(x: f32, y: f32) -> f32 { assert(x != y); return x; }\n"
HELPER += "fn halved(x: f32) -> f32 { var v = x; while v > 1 { v /= 2; } return v; }\n"
HELPER += "struct Pair { of: f32[2] }\n"
SQUARE = "a: f32[n, n], b: f32[n, n], c: out f32[n, n]"
COMPLEX = SQUARE.replace("f32", "c64")
PRODUCT = "c[i, j] = sum(a[i, p] * b[p, j] for p);"
RANK_8 = "f32[n, n, n, n, n, n, n, n]"
CASES = [
    (SQUARE, "let r[i in 0..n, p] = a[0, p]; c[i, j] = sum(r[i, p] * b[p, j] for p);",
     "neither factor has an index that the other lacks"),
    (f"{SQUARE}, at: i32[n]", "c[i, j] = i < j ? sum(a[at[i], p] * b[p, j] for p) : 0;",
     "it stands under a condition, and the host cannot tell that its factors are safe to read everywhere; "
     "a `let` for each allows that"),
    (SQUARE, "c[i, j] = sum(unequal(a[i, p], b[p, j]) * b[p, j] for p);",
     "a check in it depends on both factors' indices and on data"),
    (f"{SQUARE}, x: f32[n]", "c[i, j] = sum(halved(x[i] - x[p]) * b[p, j] for p);",
     "a factor has a loop or foreign code, or is very long, and would take more memory than the arrays that it reads; "
     "a `let` for it allows that"),
    (SQUARE, "c[i, j] = sum(p < n - 1 ? a[i, p + 1] * b[p, j] : 0 for p);",
     "its term is not one product of two factors; put a condition or a third factor inside one of them, in brackets"),
    (COMPLEX, "c[i, j] = i < j ? sum(a[i, p] * b[p, j] for p) : 0;",
     "it is complex, and stands under a condition; a `let` for it allows that"),
    (COMPLEX, "let z[i, p] = c64(a[0, p].re, a[i, p].im); c[i, j] = sum(z[i, p] * b[p, j] for p);",
     "its terms are not plain products of two complex numbers"),
    (f"{SQUARE}, at: i64[n], pairs: Pair[2 * n]", "c[i, j] = sum(pairs[i + p].of[at[p]] * b[p, j] for p);",
     "a check in it depends on data, and a load could not be kept in range if that failed"),
    ("a: f32[4, n], b: f32[n, 4], c: out f32[4, 4]", PRODUCT, "it is too small"),
    ("a: f32[m, 1 << 30], b: f32[1 << 30, n], c: out f32[m, n]", PRODUCT, "its sizes do not suit the library"),
    (f"a: {RANK_8}, b: f32[n, n, n], c: out {RANK_8}",
     "c[d, e, f, g, h, i, j, l] = max(sum(a[d, e, f, g, h, i, j, p] * b[p, q, l] for p) for q);",
     "it has too many indices"),
]


class Products(CommandTest):
    def test_a_note_says_why_the_library_is_not_used(self):
        for parameters, body, reason in CASES:
            with self.subTest(reason):
                self.write("k.krn", f"{HELPER}kernel k({parameters}) {{ {body} }}")
                listing = self.krn("inspect", "k.krn", "--emit", "arrays", "--target", "sm_90")
                self.assertIn("not the library's matrix product: " + reason, listing)

    def test_the_plan_says_what_keeps_a_product_in_f32(self):
        for element, reason in [("f32", "in f32, which few matrix units take"),
                                ("bf16", "in f32, since no 16-bit type has the values of both factors")]:
            self.write("k.krn", f"kernel k(a: {element}[n, n], b: f32[n, n], c: out f32[n, n]) {{\n"
                                "c[i, j] = sum(f32(a[i, p]) * b[p, j] for p); }")
            self.assertIn(reason, self.krn("inspect", "k.krn", "--emit", "arrays", "--target", "sm_90"))

    def test_only_fast_arithmetic_rounds_to_tf32(self):
        self.write("k.krn", f"kernel k({SQUARE}) {{ {PRODUCT} }}")
        listing = ["inspect", "k.krn", "n=1024", "--target", "sm_80", "--emit", "ir"]
        self.assertIn("tf32", self.krn(*listing, "--fp", "fast"))
        self.assertNotIn("tf32", self.krn(*listing))

    def test_hopper_takes_wgmma(self):
        window = "c[i, j] = f32(sum(a[i + p, e] * b[j, p, e] for p, e));"
        for parameters, body, sizes in [
            ("a: i8[n, n], b: i8[n, n], c: out i32[n, n]", "c[i, j] = i32(sum(a[i, p] * b[j, p] for p));", "n=1024"),
            ("a: bf16[n + 2, d], b: bf16[n, 3, d], c: out f32[n, n]", window, "n=1024 d=64"),
        ]:
            self.write("k.krn", f"kernel k({parameters}) {{ {body} }}")
            listing = ["inspect", "k.krn", *sizes.split(), "--target", "sm_90", "--emit", "ir"]
            self.assertIn("wgmma", self.krn(*listing))

    def test_nvidia_dequantises_in_pairs(self):
        for element, weight, packed in [("bf16", "f32(w[j, p])", "fma.rn.bf16x2"),
                                        ("f16", "f32(f16(i32(w[j, p / 2] >> p % 2 * 4 & 15) - 8) * x[0, 0])", "mul.rn.f16x2")]:
            self.write("k.krn", f"kernel k(x: {element}[m, d], w: i8[n, d], y: out f32[m, n]) {{\n"
                                f"y[i, j] = sum(f32(x[i, p]) * {weight} for p in 0..d); }}")
            self.assertIn(packed, self.krn("inspect", "k.krn", "m=8", "d=1024", "n=512", "--target", "sm_80"))

    def test_one_launch_makes_a_gated_layer_or_keeps_its_sums(self):
        for kernel, stores in [("gated", 1), ("kept", 2)]:
            listing = self.krn("inspect", ROOT / "tests/matrix/computed.krn", kernel, "T=bf16", "--target", "sm_90",
                               "--emit", "arrays")
            (stage,) = re.findall(r"library \[.*?\n *}", listing, re.S)
            self.assertEqual((stage.count("= product "), stage.count("store ")), (3 - stores, stores))

    def test_two_of_three_added_products_share_a_launch(self):
        plan = self.krn("inspect", ROOT / "tests/matrix/computed.krn", "three_added", "T=bf16", "m=4096", "n=4096", "k=1024",
                        "--target", "sm_90", "--emit", "plan")
        self.assertIn("the temporary `sum of two products`", plan)
        self.assertEqual(plan.count("call matmul_sum"), 1)


if __name__ == "__main__":
    unittest.main()
