"""Literals, generators, and how results are printed."""

import math
import unittest

from harness import CommandTest


class Values(CommandTest):
    def keep(self, element, value, *more):
        return self.results("keep.krn", *([f"T={element}"] if element else []), f"x={value}", *more)["x"]

    def test_literals_come_back_exactly(self):
        body = '{"tag":7,"mass":0.1,"at":[1,2],"inner":{"flag":true,"half":-1.5}}'
        for element, text, expected in [
            ("u64", "[0,18446744073709551615]", [0, 2**64 - 1]),
            ("i64", "[-9223372036854775808,9223372036854775807,1e18]", [-(2**63), 2**63 - 1, 10**18]),
            ("bool", "[true,false,1]", [True, False, True]),
            ("f64", '[0.1,5e-324,nan,"inf",-inf]', [0.1, 5e-324, "nan", "inf", "-inf"]),
            ("f32", "[0.1,16777217,1e-45]", [0.10000000149011612, 16777216, 2.0**-149]),
            # Each lies just past a tie, which a detour through f64 would turn into a tie.
            ("f32", "1.00000005960464477539062500000000001", 1 + 2.0**-23),
            ("f16", "[1.00048828125000000000000001,1.00048828125]", [1 + 2.0**-10, 1]),
            ("bf16", "[-1.00390625000000000000000001,1.01171874999999999999999]", [-1 - 2.0**-7, 1 + 2.0**-7]),
            ("c64", "[[1,2],[3,-4]]", [[1, 2], [3, -4]]),
            ("c128", "[1,2]", [1, 2]),
            ("i8", "[[],[]]", [[], []]),
            ("i8", " [ [ 1 , 2 ] , [ 3 , 4 , ] ] ", [[1, 2], [3, 4]]),
            ("Body", f"[{body}]", [{"tag": 7, "mass": 0.1, "at": [1, 2], "inner": {"flag": True, "half": -1.5}}]),
            ("Größe", '{"\\u03b1":-3}', {"α": -3}),
        ]:
            with self.subTest(element=element, text=text):
                self.assertEqual(self.keep(element, text), expected)

    def test_negative_zero_keeps_its_sign(self):
        self.assertEqual(math.copysign(1, self.keep("f32", "-0.0")), -1)

    def test_bad_values_are_explained(self):
        for element, text, phrase in [
            ("u8", "[256]", "256 does not fit in u8, which holds 0 to 255"),
            ("u64", "18446744073709551616", "does not fit in u64"),
            ("i64", "-9223372036854775809", "does not fit in i64"),
            ("i32", "1.5", "`1.5` is not a whole number, as i32 needs"),
            ("i32", "nan", "not a whole number"),
            ("f16", "70000", "70000 is too large for f16; infinity is written `inf`"),
            ("f32", "[1,2f]", "`2f` is not a number"),
            ("f32", "1,5", "expected the end at `,5`"),
            ("bool", "2", "`true` or `false`"),
            ("f32", "[[1,2],[3]]", "a list of 1 where a list of 2 should be"),
            ("f32", "[1,[2]]", "a list of 1 where one f32 should be"),
            ("f32", "[1,2", "it ends where `,` or `]` should follow"),
            ("f32", "[" * 9 + "]" * 9, "at most 8 dimensions"),
            ("f32", "[" * 50000, "nested more than 100 deep"),
            ("f32", "", "nothing follows"),
            ("c64", "[[1,2],[1,2,3]]", "`[re, im]`"),
            ("Inner", '{"flag":true}', "the field `half` of `Inner` is missing"),
            ("Inner", '{"flag":true,"hlaf":1}', "did you mean `half`?"),
            ("Inner", '{"flag', "it ends where a closing quote should follow"),
            ("Inner", "3", "`Inner` is written as an object with `flag` and `half`"),
            ("f32", "zeroes:3", "there is no generator `zeroes`; did you mean `zeros`?"),
            ("f32", "rand", "`rand` is not a literal, a .npy file or a generator such as `rand:3x4`"),
            ("f32", "ones:3,4", "`1000` or `3x4`"),
            ("f32", "ones:-1", "cannot be negative"),
            ("f32", "ones:4294967296x4294967296", "the shape 4294967296x4294967296 has too many elements"),
        ]:
            with self.subTest(element=element, text=text[:30]):
                self.refuses(["run", "keep.krn", f"T={element}", f"x={text}"], "keep.krn:5:", "`x`", phrase)

    def test_an_array_beyond_memory_is_refused(self):
        self.refuses("run keep.krn x=ones:1000000000000000", "memory")

    def test_values_suggest_a_type(self):
        for text, shown in [("[1,2]", "i64[2]"), ("[1,2.5]", "f32[2]"), ("[true]", "bool[1]"), ("ones:1", "f32[1]")]:
            self.assertIn(f"x: {shown} =", self.krn("run", "keep.krn", f"x={text}"))
        self.write("scale.krn", "kernel scale[T](a: T, x: mut T[n]) { x = a * x; }")
        self.assertEqual(self.results("scale.krn", "a=3", "x=[0.5]"), {"x": [1.5]})

    def test_generators(self):
        self.assertEqual(self.keep("i8", "zeros:2x1"), [[0], [0]])
        self.assertEqual(self.keep("c64", "ones:1"), [[1, 0]])
        self.assertEqual(self.keep("bf16", "iota:2x2"), [[0, 1], [2, 3]])
        self.assertEqual(self.keep("Inner", "ones:"), {"flag": True, "half": 1})
        self.assertEqual(self.keep("f32", "iota:3x0"), [[], [], []])
        self.assertEqual(self.keep("i64", "iota:600000"), list(range(600000)))

    def test_random_values_depend_on_the_seed_alone(self):
        def mix(state, index):
            z = (state + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            return z ^ z >> 31

        expected = [mix(mix(mix(5, ord("x")), 0), index) for index in range(100)]
        self.assertEqual(self.keep("u64", "rand:100", "--seed", "5"), expected)
        for element, digits in [("bf16", 8), ("f16", 11), ("f32", 24), ("f64", 53)]:
            fractions = [(bits >> (64 - digits)) / 2**digits for bits in expected]
            self.assertEqual(self.keep(element, "rand:100", "--seed", "5"), fractions)
        self.assertEqual(set(self.keep("i8", "rand:5000")), set(range(-128, 128)))

    def test_short_views(self):
        for words, expected in [
            ("T=f32 x=[0.1,nan]", "x: f32[2] = [0.1, nan]\n"),
            ("T=f16 x=[0.1,1000]", "x: f16[2] = [0.1, 1000]\n"),
            ("T=i8 x=-3", "x: i8 = -3\n"),
            ("T=Inner x=ones:1", "x: Inner[1] = [{flag: true, half: 1}]\n"),
            ("T=i32 x=iota:1000", "x: i32[1000] = [0, 1, 2, ..., 997, 998, 999]\n"),
            ("T=i32 x=[[1,20],[300,4]]", "x: i32[2, 2] =\n  [[  1,  20],\n   [300,   4]]\n"),
        ]:
            self.assertEqual(self.krn("run", "keep.krn", *words.split()), expected)
        self.assertLess(len(self.krn("run", "keep.krn", "x=iota:50x50x50").splitlines()), 20)

    def test_the_locale_changes_nothing(self):
        self.environment["LC_ALL"] = "de_DE.UTF-8"
        self.assertEqual(self.krn("run", "keep.krn", "x=1234.5"), "x: f32 = 1234.5\n")


if __name__ == "__main__":
    unittest.main()
