"""The disk cache. A hit keeps the entry's file, and a recompile replaces it."""

import json
import resource
import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import CommandTest


class Cache(CommandTest):
    def entries(self):
        return {path: path.stat().st_ino for path in self.cache.glob("?" * 64 + ".krnc")}

    def saxpy(self, *flags, **options):
        self.assertEqual(self.results("saxpy.krn", "a=2", "x=[1,2]", "y=[1,1]", *flags, **options), {"y": [3, 5]})

    def test_a_second_run_compiles_nothing(self):
        self.saxpy()
        first = self.entries()
        self.saxpy()
        self.assertEqual((len(first), self.entries()), (1, first))

    def test_options_and_imports_are_in_the_key(self):
        for count, flags in enumerate(["", "--fp=fast", "--unchecked", "--subgroup-size=64", "--no-optimise"]):
            self.saxpy(*flags.split())
            self.assertEqual(len(self.entries()), count + 1)
        self.write("main.krn", 'import "part.krn";\nkernel k(y: out i64[n]) { forall i in 0..n { y[i] = part.f(); } }')
        for value in (1, 2):
            self.write("library/part.krn", f"fn f() -> i64 {{ return {value}; }}")
            self.assertEqual(self.results("main.krn", "n=1", "-I", "library"), {"y": [value]})

    def test_damage_is_repaired(self):
        self.saxpy("--unchecked")
        another = next(iter(self.entries()))
        self.saxpy()
        (entry,) = self.entries().keys() - {another}
        good = entry.read_bytes()
        flipped = good[:200] + bytes([good[200] ^ 1]) + good[201:]
        for damaged in [b"", good[:30], good[:-1], flipped, good + b"x", another.read_bytes()]:
            entry.write_bytes(damaged)
            self.saxpy()
            self.assertEqual(entry.read_bytes(), good)
        entry.unlink()
        entry.mkdir()
        self.saxpy()

    def test_a_cache_that_cannot_be_written_is_done_without(self):
        self.environment["KRN_CACHE_DIR"] = str(self.folder / "saxpy.krn/cache")
        self.saxpy()

    def test_a_write_that_is_cut_short_leaves_nothing(self):
        self.saxpy()
        (entry,) = self.entries()
        size = entry.stat().st_size
        self.krn("cache", "clear")
        self.saxpy(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, size - 1)))
        self.assertEqual(list(self.cache.iterdir()), [])

    def test_the_limit_removes_what_was_used_longest_ago(self):
        self.saxpy()
        (kept,) = self.entries()
        limit = 4 * kept.stat().st_size
        self.environment["KRN_CACHE_LIMIT"] = str(limit)
        for count in range(8):
            self.write("other.krn", (self.folder / "saxpy.krn").read_text() + "\n" * (count + 1))
            self.results("other.krn", "a=1", "x=[1,1]", "y=[1,1]")
            self.assertIn(kept, self.entries())
            self.assertLessEqual(sum(path.stat().st_size for path in self.entries()), limit)
            self.saxpy()

    def test_processes_may_race(self):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: self.saxpy(), range(4)))
        self.assertEqual(len(self.entries()), 1)

    def test_off(self):
        self.environment["KRN_CACHE"] = "off"
        self.saxpy()
        self.assertFalse(self.cache.exists())
        self.assertIn("not in use", self.krn("cache"))

    def test_the_folder_follows_xdg(self):
        del self.environment["KRN_CACHE_DIR"]
        self.environment["XDG_CACHE_HOME"] = str(self.folder / "a/b")
        self.cache = self.folder / "a/b/krn"
        self.saxpy()
        self.assertEqual(len(self.entries()), 1)

    def test_clear_removes_only_the_cache_s_files(self):
        self.saxpy()
        notes = self.write("cache/notes.txt", "mine")
        self.write(f"cache/{'0' * 64}.krnc.Ab12Cd", "left by a process that was killed")
        self.assertEqual(json.loads(self.krn("cache", "info", "--json"))["entries"], 1)
        self.assertIn("removed 1 ", self.krn("cache", "clear"))
        self.assertEqual(list(self.cache.iterdir()), [notes])


if __name__ == "__main__":
    unittest.main()
