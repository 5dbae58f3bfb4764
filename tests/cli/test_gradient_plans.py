"""What the gradients of common kernels cost: their launches, their atomics and their memory."""

import re
import unittest

from harness import ROOT, CommandTest

LAYERS = """
kernel layer_norm(x: bf16[m, n], gain: bf16[n], y: out bf16[m, n]) {
    let level[i] = mean(f32(x[i, j]) for j);
    let scale[i] = rsqrt(mean(pow(f32(x[i, j]) - level[i], 2) for j) + 1e-5);
    y[i, j] = bf16((f32(x[i, j]) - level[i]) * scale[i] * f32(gain[j]));
}
kernel cross_entropy(x: f32[m, n], label: i32[m], y: out f32[m]) {
    let top[i] = max(x[i, j] for j);
    y[i] = top[i] + log(sum(exp(x[i, j] - top[i]) for j)) - x[i, label[i]];
}
kernel product(a: bf16[m, k], b: bf16[k, n], y: out bf16[m, n]) { y[i, j] = sum(a[i, p] * b[p, j] for p); }
kernel convolution(x: f32[m, c], f: f32[n, r, c], y: out f32[k, n]) {
    y[i, j] = sum(x[2 * i + u, p] * f[j, u, p] for u, p);
}
kernel embed(table: f32[m, n], token: i32[k], y: out f32[k, n]) { y[i, j] = table[token[i], j]; }
"""

STACKED = """
kernel layers(w: f32[depth, n, n], x: mut f32[m, n]) {
    for layer in 0..depth { x[i, j] = tanh(sum(x[i, p] * w[layer, p, j] for p)); }
}
"""

WAVES = """
kernel waves(steps: i64, c: f32[n], e: out f32) {
    var u = c;
    var before = c;
    for t in 0..steps {
        before[i in 1..n - 1] = 2 * u[i] - before[i] + c[i] * (u[i - 1] - 2 * u[i] + u[i + 1]);
        swap(before, u);
    }
    e = sum(u * u);
}
kernel slope(steps: i64, n: i64, total: out f32) {
    let c[i in 0..n] = 0.2 + 0.1 * sin(f32(i));
    var dc: f32[n];
    var e: f32;
    backward(waves, steps, with_grad(c, dc), with_grad(e, 1));
    total = sum(dc * dc);
}
"""


class Plans(CommandTest):
    def plan(self, kernel, inputs, *sizes):
        self.write("k.krn", LAYERS)
        return self.krn("inspect", "k.krn", kernel, "--grad", inputs, *sizes, "--emit", "plan", "--target", "sm_90")

    def steps(self, *arguments):
        return re.findall(r"^  (launch|call|clear)", self.plan(*arguments), re.MULTILINE)

    def test_rows_take_one_launch(self):
        self.assertEqual(self.steps("cross_entropy", "x", "m=4096", "n=1024"), ["launch"])
        # The second adds up the parts of the gain's gradient.
        self.assertEqual(self.steps("layer_norm", "x,gain", "m=4096", "n=1024"), ["launch"] * 2)

    def test_products_stay_products(self):
        self.assertEqual(self.steps("product", "a,b", "m=512", "n=512", "k=512"), ["call"] * 2)
        # The launch puts the filters in the order of the input's gradient.
        self.assertEqual(self.steps("convolution", "x,f", "m=8193", "c=64", "n=64", "r=3", "k=4096"),
                         ["launch", "call", "call"])

    def test_an_embedding_is_added_in_place(self):
        plan = self.plan("embed", "table", "m=1000", "n=64", "k=100")
        self.assertIn("a gradient that is added with atomics, since its subscripts cannot be solved", plan)
        self.assertNotIn("allocate", plan)

    def test_a_loop_keeps_its_products_while_they_fit(self):
        self.write("k.krn", STACKED)
        plan = self.krn("inspect", "k.krn", "--grad", "w", "--emit", "plan", "--target", "sm_90")
        self.assertIn("values kept for the gradient", plan)
        self.assertIn("the trip's values are no longer kept", plan)

    def test_a_bent_rule_names_the_ways_out(self):
        self.refuses(["run", ROOT / "tests/cases/gradients/refusals.krn", "bent_rule", "x=[1]"],
                     "`tangent` needs a `@backward` that is linear in the gradients that it reads, and this one is not; "
                     "call the function without its `@backward`, or make the value a constant with `no_grad`")

    def test_checkpoints_fit_the_memory_limit(self):
        self.write("k.krn", WAVES)
        # A state takes 128 KiB.
        run = ("k.krn", "slope", "steps=200", "n=16384")
        wanted = self.results(*run)
        self.environment["KRN_MEMORY_LIMIT"] = "2M"
        self.assertEqual(self.results(*run), wanted)


if __name__ == "__main__":
    unittest.main()
