""".npy files, against NumPy itself."""

import io
import resource
import unittest

import numpy as np
from harness import CommandTest

TYPES = "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 f32 f64 c64 c128".split()
CODES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
BODY = [("tag", "u1"), ("mass", "f8"), ("at", "f4", (2,)), ("inner", [("flag", "?"), ("half", "f2")])]


def encoded(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


class Npy(CommandTest):
    def round_trip(self, array, *words, version=None):
        self.write("in.npy", encoded(array, version))
        shown = self.krn("run", "keep.krn", "x=in.npy", *words, "--save", "x=out.npy")
        result = np.load(self.folder / "out.npy")
        self.assertEqual(result.shape, array.shape)
        return shown, result

    def test_every_type_in_either_byte_order_and_layout(self):
        for name, code in zip(TYPES, CODES):
            for order, layout in [("<", "C"), (">", "F")]:
                with self.subTest(name=name, order=order):
                    values = np.arange(24).reshape(2, 3, 4) % 7 * (1 - 2j if code[0] == "c" else 1)
                    array = values.astype(order + code, order="F" if layout == "F" else "C")
                    shown, result = self.round_trip(array)
                    self.assertIn(f"x: {name}[2, 3, 4]", shown)
                    self.assertEqual(result.dtype, np.dtype(code))
                    np.testing.assert_array_equal(result, array)

    def test_versions_and_odd_shapes(self):
        for version, shape in [((1, 0), ()), ((2, 0), (0,)), ((3, 0), (3, 0, 2)), ((1, 0), (1100, 1000))]:
            array = np.arange(np.prod(shape, dtype=int), dtype="f4").reshape(shape)
            np.testing.assert_array_equal(self.round_trip(array, version=version)[1], array)

    def test_structs_are_matched_by_field_name(self):
        for dtype in [np.dtype(BODY), np.dtype(BODY, align=True), np.dtype(BODY[::-1]).newbyteorder(">")]:
            array = np.zeros(2, dtype)
            array["tag"], array["mass"], array["at"] = [1, 2], [0.1, 0.2], [[3, 4], [5, 6]]
            array["inner"] = [(True, 0.5), (False, -2)]
            result = self.round_trip(array, "T=Body")[1]
            self.assertEqual(result.dtype, np.dtype(BODY, align=True))
            for name in dtype.names or ():
                self.assertEqual(result[name].tolist(), array[name].tolist())

    def test_field_names_beyond_ascii(self):
        result = self.round_trip(np.array([(5,)], [("α", "i2")]), "T=Größe", version=(3, 0))[1]
        self.assertEqual(result["α"].tolist(), [5])

    def test_bf16_is_saved_as_two_bytes(self):
        self.krn("run", "keep.krn", "T=bf16", "x=[1,-2]", "--save", "x=out.npy")
        self.assertEqual(np.load(self.folder / "out.npy").view("u2").tolist(), [0x3F80, 0xC000])
        self.assertEqual(self.results("keep.krn", "x=out.npy"), {"x": [1, -2]})

    def test_the_wrong_type_names_both_and_the_fix(self):
        self.write("x.npy", encoded(np.ones(3)))
        self.refuses("run saxpy.krn a=1 x=x.npy y=ones:3", "saxpy.krn:1:", "x.npy holds f64", "f32", "np.float32")
        self.write("x.npy", encoded(np.zeros(1, [("flag", "?"), ("half", "f4")])))
        self.refuses("run keep.krn T=Inner x=x.npy", "the field `half` of x.npy holds f32, but f16")
        self.refuses("run keep.krn T=Body x=x.npy", "has a field `flag`")
        self.refuses("run keep.krn x=x.npy", "set `T`")

    def test_the_file_s_type_outranks_a_default(self):
        self.write("x.npy", encoded(np.array([0.1])))
        self.write("twice.krn", "kernel twice[T = f32](x: mut T[n]) { x = x + x; }")
        self.assertEqual(self.results("twice.krn", "x=x.npy"), {"x": [0.2]})
        self.assertEqual(self.krn("run", "twice.krn", "x=[1]"), "x: f32[1] = [2]\n")

    def test_bad_files_are_refused(self):
        good = encoded(np.arange(4, dtype="f4"))
        for contents, phrase in [
            (encoded(np.array([{}], dtype=object)), "pickled"),
            (encoded(np.array(["text"])), "`U4`"),
            (encoded(np.zeros((1,) * 9)), "at most 8 dimensions"),
            (b"PK\x03\x04", ".npz"),
            (b"", "it is not a NumPy file"),
            (good[:8], "truncated"),
            (good[:40], "truncated"),
            (good[:-1], "take 16 bytes, and 15 are there"),
            (good.replace(b"\x01\x00", b"\x04\x00", 1), "version 4"),
            (good.replace(b"shape", b"shope"), "its header is damaged"),
            (good.replace(b"(4,), }" + b" " * 18, b"(9223372036854775807,), }"), "too many elements"),
        ]:
            with self.subTest(phrase=phrase):
                self.write("x.npy", contents)
                self.refuses("run keep.krn x=x.npy", "x.npy", phrase)
        self.refuses("run keep.krn x=absent.npy", "cannot read absent.npy: No such file")

    def test_a_failed_save_keeps_the_old_file(self):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

        old = self.write("results/y.npy", "old")
        self.refuses("run keep.krn x=ones:1000000 --save x=results/y.npy", "cannot write", preexec_fn=limit_files)
        self.refuses("run saxpy.krn a=1 x=ones:2 y=ones:3 --save y=results/y.npy")
        self.assertEqual(old.read_text(), "old")
        self.assertEqual(list(old.parent.iterdir()), [old])
        self.refuses("run keep.krn x=1 --save x=absent/y.npy", "cannot write absent/y.npy: No such file")
        self.refuses("run keep.krn x=1 --save X=y.npy", "did you mean `x`?")
        self.refuses("run keep.krn x=1 --save y.npy", "NAME=FILE", status=2)

    def test_saving_keeps_links_and_permissions(self):
        real = self.write("real.npy", "old")
        real.chmod(0o640)
        (self.folder / "link.npy").symlink_to(real)
        self.krn("run", "keep.krn", "x=[4]", "--save", "x=link.npy")
        self.assertEqual((np.load(real).tolist(), real.stat().st_mode & 0o777), ([4], 0o640))


if __name__ == "__main__":
    unittest.main()
