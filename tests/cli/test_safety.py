"""What the checks against wrong answers say, and that they cost a correct program no launch."""

import json
import unittest

from harness import CommandTest

ITEMS = """
import std.scan;
fn shift(to: mut f32[k], from: f32[k]) { for i in 1..k { to[i] = from[i - 1]; } }
fn first(v: f32[k]) -> f32 { return v[0]; }
fn said(v: f32) -> f32 { print("{}", v); return v; }
"""
ERRORS = {
    "forall t in 0..1 { shift(y, 2 * y); }": "this needs an array expression's value after what it is computed from has "
    "been written, and its size is not constant; store it in an array first",
    "forall t in 0..1 { y[0] = first(said(x)); }": "this would repeat or drop the effects of an array expression whose "
    "size is not constant; store it in an array first, or use a loop",
    "y = max(x[0].broadcast_to([n << 40, n << 40]));": "this has 2^61 points or more",
    "forall i in 0..n { y[0] += x[i]; }": "several work-items write one element of `y` here, which is a race; combine "
    "their values with `atomic_add` or another atomic, or with a reduction such as `sum`",
    "forall i in 0..n { y[i] = y[n - 1 - i]; }": "one work-item writes an element of `y` here that another reads, which "
    "is a race; read a copy made with `let`, or write the step as an array assignment",
    "groups g in 0..1 threads t in 0..4 { shared s: f32[4]; s[t] = x[t]; y[t] = s[t ^ 1]; }": "one thread writes an "
    "element of `s` here that another reads, which is a race; put a `barrier()` between the two",
    "scan.inclusive(|a, b| a + b * y[0], x, y);": "this uses an element that `inclusive` writes as `y`, which is a race; "
    "copy the array with `let` first",
    "y = f32(unrounded[i32](x));": "expected a float type",
}


class Safety(CommandTest):
    def kernel(self, body):
        self.write("k.krn", f"kernel k(x: f32[n], y: mut f32[n]) {{\n{body}\n}}{ITEMS}")

    def test_messages(self):
        for body, message in ERRORS.items():
            with self.subTest(message):
                self.kernel(body)
                self.refuses("run k.krn k x=ones:4 y=ones:4", "k.krn:2:", message)

    def test_the_fixes_that_the_messages_name(self):
        for body, wanted in [("let old = y; forall i in 0..n { y[i] = old[n - 1 - i]; }", [4, 3, 2, 1]),
                             ("let old = y; scan.inclusive(|a, b| a + b + old[1], x, y);", [1, 4, 7, 10]),
                             ("let twice = 2 * y; forall t in 0..1 { shift(y, twice); }", [1, 2, 4, 6])]:
            with self.subTest(body):
                self.kernel(body)
                self.assertEqual(self.results("k.krn", "k", "x=ones:4", "y=[1,2,3,4]"), {"y": wanted})

    def test_a_subscript_past_its_row_is_no_race_with_the_next_row(self):
        self.write("k.krn", "kernel k(y: mut f32[m, 8]) { forall i in 0..m { for j in 0..9 { y[i, j] += 1; } } }")
        self.refuses("run k.krn y=ones:4x8", "k.krn:1:", "index 8")

    def test_a_foreign_function_cannot_lose_an_update(self):
        self.write("both.cpp", "void both(float& a, float& b) { a += 1; b += 1; }")
        self.write("k.krn", 'import "both.cpp";\nextern fn both(a: mut f32, b: mut f32);\n'
                            "kernel k(y: mut f32[n], at: i64) { forall t in 0..1 { both(y[0], y[at]); } }")
        self.assertEqual(json.loads(self.krn("run", "k.krn", "y=[0,0]", "at=1", "--json")), {"y": [1, 1]})
        self.refuses("run k.krn y=[0,0] at=0", "k.krn:3:",
                     "`a` and `b` share an element, but an `extern fn` works on copies of its arguments")

    def test_a_frame_that_would_overflow_the_stack_is_refused(self):
        self.kernel("forall i in 0..n { var a = f64(x[i]); const for k in 0..800 {"
                    "let (b, c, d, e, f, g) = (a + 1, a + 2, a + 3, a + 4, a + 5, a + 6);"
                    "if n > k { a = (b - c) + (d - e) + (f - g) + 4; } } y[i] = f32(a); }")
        self.refuses("run k.krn k x=ones:4 y=ones:4 --device cpu --no-optimise --subgroup-size 64", "k.krn:2:",
                     "its values need ", "bytes of stack, and the limit is 3145728")

    def test_checks_that_are_proved_or_reached_need_no_launch_of_their_own(self):
        def entries(body):
            self.kernel(body)
            return self.krn("inspect", "k.krn", "k", "--target", "sm_90").count(".entry")

        for named, direct in [
            ("let d[i in 0..n - 1] = x[i + 1] - x[i]; y[i in 1..n - 1] = d[i] - d[i - 1];",
             "y[i in 1..n - 1] = (x[i + 1] - x[i]) - (x[i] - x[i - 1]);"),
            ("let t[i] = x[i64(x[i])]; let u = t + 1; y = u;", "y[i] = x[i64(x[i])] + 1;"),
        ]:
            with self.subTest(named):
                self.assertEqual(entries(named), entries(direct))


if __name__ == "__main__":
    unittest.main()
