"""`--fp portable`: the stated order and bits, and each refusal. tests/generate compares the devices."""

import math
import re
import unittest
from fractions import Fraction

import numpy as np
from harness import CommandTest

PORTABLE = "--fp", "portable"
GROUPS = "kernel k(y: mut f32[n]) {{\n    groups g in 0..1 threads t in 0..64 {{ {} }}\n}}"
FORALL = "kernel k(y: mut f32[n], z: mut f32[n]) {{\n    forall i in 0..n {{ {} }}\n}}"
ATOMIC = "this needs an atomic sum of floats, which `--fp portable` cannot put in a fixed order, since "


def in_pairs(terms):
    while terms.shape[-1] > 1:
        terms = np.pad(terms, ((0, 0), (0, terms.shape[-1] % 2)))
        terms = terms[:, 0::2] + terms[:, 1::2]
    return terms[:, 0]


class Portable(CommandTest):
    def result(self, source, *words, **arrays):
        self.write("k.krn", source)
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)
        self.krn("run", "k.krn", *PORTABLE, *(f"{name}={name}.npy" for name in arrays), "--save", "y=y.npy", *words)
        return np.load(self.folder / "y.npy")

    def test_every_schedule_sums_in_pairs(self):
        source = "kernel k(x: f32[m, n], y: out f32[m]) { y[i] = sum(x[i, j] for j); }"
        x = np.random.default_rng(1).normal(size=(3, 9001)).astype("f4")
        for fields in "team=1, depth=1", "team=1, depth=4, cut=64", "team=8, depth=16", "team=64, depth=2", "team=16, cut=256":
            y = self.result(source, "--subgroup-size", "8", "--schedule", f"k.1=tree(threads=64, {fields})", x=x)
            self.assertEqual(y.tobytes(), in_pairs(x).tobytes(), fields)
        self.refuses("run k.krn x=x.npy --fp portable --schedule k.1=rows()",
                     "under `--fp portable`, only `tree` keeps the order of this reduction")
        self.refuses("run k.krn x=x.npy --schedule k.1=tree()", "it is for the reductions whose order `--fp portable` fixes")
        for fields, reason in [("team=3", "`team` must be a power of two, up to `threads` and the square of a sub-group"),
                               ("depth=64", "`depth` must be a power of two, up to 32"),
                               ("held=1", "these rows cannot be held"),
                               ("team=2", "a team that is part of a sub-group must hold its row")]:
            self.refuses(f"run k.krn x=x.npy --fp portable --schedule k.1=tree({fields})", reason)

    def test_a_bundle_keeps_the_mode(self):
        self.write("k.krn", "kernel k(x: f32[n], y: out f32) { y = sum(x); }")
        self.krn("compile", "k.krn", *PORTABLE, "--target", "cpu-v1", "-o", "k.krnb")
        self.assertEqual(self.results("k.krnb", "x=[1e8,1,-1e8,1,3]"), {"y": 3})

    def test_arithmetic_makes_one_nan_and_moves_keep_theirs(self):
        source = """kernel k(x: f32[n], y: out u32[6, n]) {
            let made = x - x;
            y[0, ..] = bitcast[u32](made);
            y[1, ..] = bitcast[u32](x);
            y[2, ..] = bitcast[u32](isinf(x) ? made : x);
            y[3, ..] = bitcast[u32](copysign(1, made));
            y[4, ..] = bitcast[u32](-x);
            y[5, ..] = bitcast[u32](sqrt(-x));
        }"""
        odd, inf, nan, one = 0xFFC01234, 0x7F800000, 0x7FC00000, 0x3F800000
        y = self.result(source, x=np.array([odd, inf], "u4").view("f4"))
        self.assertEqual(y.tolist(), [[nan, nan], [odd, inf], [odd, nan], [one, one], [nan, inf | 1 << 31], [nan, nan]])

    def test_atomic_sums_do_not_depend_on_the_order(self):
        source = "kernel k[T](x: T[m, n], y: out T[m]) { y = 1; forall j in 0..n, i in 0..m { atomic_add(y[i], x[i, j]); } }"
        random = np.random.default_rng(2)
        for kind in "f4", "f8":
            limits = np.finfo(kind)
            x = (random.normal(size=(6, 20000)) * np.exp2(random.integers(-60, 60, (6, 20000)))).astype(kind)
            x[1] = random.normal(size=20000) * (limits.max / 20000)
            x[2, 7], x[3, 7], x[3, 9], x[4, 0], x[5] = -math.inf, math.inf, -math.inf, math.nan, 0
            y = self.result(source, x=x)
            self.assertEqual(y.tobytes(), self.result(source, x=np.ascontiguousarray(x[:, ::-1])).tobytes())
            for row in 0, 1:
                self.assertAlmostEqual(y[row] / float(sum(map(Fraction, x[row].tolist()))), 1, delta=4 * limits.eps)
            np.testing.assert_array_equal(y[2:], [-math.inf, math.nan, math.nan, 1])

    def test_what_differs_between_devices_is_refused(self):
        size = ("is refused under `--fp portable`, since devices differ in the size of a sub-group; work with the whole "
                "group, or fix a `@subgroup_size` that the target can run")
        for source, message in [
            (GROUPS.format("y[t] = subgroup_sum(y[t]);"), "`subgroup_sum` " + size),
            (GROUPS.format("y[t] = shuffle(y[t], 0);"), "`shuffle` " + size),
            (GROUPS.format("y[t] = f32(lane);"), "`lane` " + size),
            (GROUPS.format("y[t] = W;") + "\nconst W = subgroup_size;", "`W` " + size),
            ("@subgroup_size(64) " + GROUPS.format("y[t] = f32(ballot(t > 1));"), "`ballot` " + size),
            (FORALL.format("y[i] = target.sm;"), "`target.sm` is refused under `--fp portable`, since it differs between "
             "devices; read it under `const if !target.portable`"),
            (FORALL.format('asm("exit;", "");'), "`asm` is refused under `--fp portable`, since other devices do not have it"),
            ("import std.matrix; " + GROUPS.format("matrix.mma(y, y, y);"), "each matrix unit rounds in its own way; write a `sum`"),
            (FORALL.format("z[i] = atomic_add(y[0], 1);"), ATOMIC + "its result is used"),
            (FORALL.format("atomic_add(y[0], y[n - 1]);"), ATOMIC + "the launch also uses that array in another way"),
            (FORALL.format("atomic_add(y[0], 1, order: release);"), ATOMIC + "it has an `order` or the system's `scope`"),
            (GROUPS.format("shared s: f32[1]; s[0] = 0; barrier(); atomic_add(s[0], 1); barrier(); y[t] = s[0];"),
             ATOMIC + "it is in the memory of a group or of the heap"),
        ]:
            with self.subTest(source=source):
                self.write("k.krn", source)
                self.assertRegex(self.refuses("inspect k.krn --fp portable --target sm_90", message), r"^k\.krn:2:\d+: error")

    def test_functions_that_work_in_f64_need_it(self):
        self.write("k.krn", FORALL.format("y[i] = tgamma(y[i]);"))
        self.refuses("compile k.krn --fp portable --target wgsl -o k.krnb", "k.krn:2:",
                     "under `--fp portable` this function works in `f64`, which the device lacks")

    def test_a_cluster_holds_a_long_row(self):
        self.write("k.krn", "kernel k(x: f32[m, n], y: out f32[m, n]) {\n"
                            "    let total[i] = sum(x[i, j] for j);\n    y[i, j] = x[i, j] / total[i];\n}")
        inspect = "inspect k.krn m=999 n=50001 --fp portable --target"
        self.assertIn("held in the registers of 8 groups", self.krn(*inspect.split(), "sm_90", "--emit", "plan"))
        self.refuses(inspect + " sm_80 --schedule k.1=tree(team=256,depth=16,held=8)",
                     "these rows cannot be held by a cluster of that size")

    def test_a_fixed_size_of_sub_group_and_a_test_of_the_mode_are_allowed(self):
        self.write("k.krn", "@subgroup_size(32) " + GROUPS.format(
            "const if !target.portable { y[t] = target.sm; } else { y[t] = subgroup_sum(f32(lane)); }"))
        self.assertEqual(self.results("k.krn", "y=zeros:64", *PORTABLE), {"y": [496] * 64})

    def test_no_approximate_instruction_is_left(self):
        self.write("k.krn", "kernel k(y: mut f32[n]) { y = exp(y) + sin(y) * rsqrt(y) / log(y); }")
        listing = self.krn("inspect", "k.krn", *PORTABLE, "--target", "sm_90", "--emit", "asm", "--entry", "0")
        self.assertIn("div.rn.f32", listing)
        self.assertEqual(re.findall(r"\S*\.(?:approx|ftz)\S*|\b(?:add|sub|mul)\.f32", listing), [])


if __name__ == "__main__":
    unittest.main()
