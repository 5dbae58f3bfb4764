"""Each command, and what it says about bad usage, source, arguments, files and devices."""

import json
import os
import pty
import re
import signal
import subprocess
import unittest

from harness import KRN, SAXPY, CommandTest

FILL = "kernel fill[T, const K = 1](y: out T[n], count: out i64) { y = T(K); count = n; }\n"
GATHER = "kernel gather(x: f32[n], at: i32[m], y: out f32[m]) {\n    forall i in 0..m {\n        y[i] = x[at[i]];\n}}\n"
DIVERGENT = "kernel k(y: out i32[4]) {\n groups g in 0..1 threads t in 0..4 {\n if t < 2 { barrier(); }\n y[t] = 1; }}\n"


class Usage(CommandTest):
    def test_bad_usage_gives_status_2(self):
        for words, phrase in [
            ("", "name a command"),
            ("rnu saxpy.krn", "there is no command `rnu`; did you mean `run`?"),
            ("run", "FILE"),
            ("run saxpy.krn --jsno", "there is no option `--jsno`; did you mean `--json`?"),
            ("run saxpy.krn --fp quick", "`fast` and `portable`"),
            ("run saxpy.krn --seed -1", "--seed"),
            ("run saxpy.krn a=1 x", "`x` is not NAME=VALUE; the kernel's name comes first, and a value with spaces or "
             "braces needs quotes"),
            ("run saxpy.krn a = 1", "`=` is not NAME=VALUE; write no spaces around the `=`"),
            ("inspect saxpy.krn --emit lvm", "did you mean `llvm`?"),
            ("cache claer", "did you mean `clear`?"),
            ("compile saxpy.krn --target sm_90", "--output"),
            ("compile saxpy.krn -o k.ptx", "--target sm_90"),
            ("compile saxpy.krn --target sm_90 -o k.txt",
             "the output's name must end in .so, .ptx, .hsaco, .spv, .wgsl or .krnb, unlike `k.txt`"),
            ("compile saxpy.krn --target gfx942 -o k.ptx", "goes in a .hsaco file"),
            ("compile saxpy.krn --target sm_80,sm_90 -o k.ptx", "bundle"),
        ]:
            with self.subTest(words=words):
                self.refuses(words, phrase, status=2)

    def test_mistakes_give_status_1(self):
        self.write("two.krn", SAXPY + FILL)
        self.write("empty.krn", "")
        for words, phrase in [
            ("run absent.krn", "absent.krn"),
            ("run .", "directory"),
            ("run empty.krn", "has no kernel"),
            ("run two.krn", "name one of `saxpy` and `fill`"),
            ("run two.krn saxpi", "two.krn has no kernel named `saxpi`; did you mean `saxpy`?"),
            ("run saxpy.krn x=[1]", "missing values for `a` and `y`"),
            ("run saxpy.krn a=1 X=[1] y=[1]", "`saxpy` has no parameter, size or generic named `X`; did you mean `x`?"),
            ("run saxpy.krn a=1 a=2", "more than once"),
            ("run saxpy.krn a=[1] x=[1] y=[1]", "a list of 1 where one f32 should be"),
            ("run saxpy.krn a=1 x=1 y=[1]", "it has rank 0, but the parameter has rank 1"),
            ("run saxpy.krn a=1 x=ones:1x1 y=[1]", "it has rank 2, but the parameter has rank 1"),
            ("run saxpy.krn a=1 x=[1] y=[1] n=2", "`n`"),
            ("run two.krn fill T=f32", "`n`"),
            ("run two.krn fill T=f32 n=-1", "negative"),
            ("run two.krn fill n=1", "`T`"),
            ("run two.krn fill T=f33 n=1", "f33"),
            ("run saxpy.krn --device cuda:99", "cuda"),
            ("run saxpy.krn --device gpu", "gpu"),
            ("run saxpy.krn --subgroup-size 3", "no sub-groups of 3"),
            ("devices hsa:99", "hsa"),
            ("compile saxpy.krn --target sm_9 -o k.ptx", "sm_9"),
            ("compile saxpy.krn Q=1 -o k.spv", "named `Q`"),
            ("compile saxpy.krn -o absent/k.spv", "cannot write absent/k.spv"),
            ("compile saxpy.krn --sanitize -o k.spv", "the sanitizer works only on the CPU, not on spirv"),
            ("inspect saxpy.krn --entry 99", "there is no entry 99"),
        ]:
            with self.subTest(words=words):
                self.refuses(words, phrase)

    def test_a_missing_device_in_the_environment_is_no_fall_back(self):
        self.environment["KRN_DEVICE"] = "ze:99"
        self.refuses("run keep.krn x=1", "ze")
        self.assertEqual(self.results("keep.krn", "x=1", "--device", "cpu"), {"x": 1})

    def test_help_and_version(self):
        self.assertRegex(self.krn("--version"), r"^krn \d+\.\d+\.\d+\n$")
        for command in "run bench profile check compile inspect devices cache".split():
            self.assertIn(f"\n  {command} ", self.krn("--help"))
            self.assertIn(f"Usage: krn {command}", self.krn(command, "--help"))

    def test_colour_only_on_a_terminal(self):
        self.write("bad.krn", "kernel k() { nothing(); }")

        def on_terminal():
            ours, theirs = pty.openpty()
            self.execute(KRN, "check", "bad.krn", status=1, stderr=theirs)
            text = os.read(ours, 4096)
            os.close(ours)
            os.close(theirs)
            return text

        self.environment.update(TERM="xterm", NO_COLOR="")
        self.assertNotIn("\033", self.refuses("check bad.krn"))
        self.assertIn(b"\033[1;31merror:", on_terminal())
        self.environment["NO_COLOR"] = "1"
        self.assertNotIn(b"\033", on_terminal())

    def test_lost_output_is_an_error(self):
        with open("/dev/full", "w") as full:
            self.refuses("run keep.krn x=1", "cannot write the output: No space", stdout=full)

    def test_ctrl_c_ends_a_long_run(self):
        self.write("spin.krn", "kernel k(x: mut i64[1]) { forall i in 0..1 { while atomic_load(x[0]) == 0 {} } }")
        process = subprocess.Popen(
            [KRN, "run", "spin.krn", "x=[0]", "--save", "x=x.npy"], cwd=self.folder, env=self.environment,
            stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        self.addCleanup(process.kill)
        while not any(self.cache.glob("*.krnc")):
            with self.assertRaises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(signal.SIGINT)
        self.assertEqual((process.communicate(timeout=60)[1], process.returncode), (b"error: interrupted\n", -2))
        self.assertFalse((self.folder / "x.npy").exists())


class Commands(CommandTest):
    def test_run_takes_sizes_generics_and_the_standard_input(self):
        self.assertEqual(self.results("-", "T=u8", "K=7", "n=2", input=FILL), {"y": [7, 7], "count": 2})
        self.refuses("run -", "<stdin>:1:14: error:", input="kernel k() { nothing(); }")

    def test_run_takes_the_sizes_of_a_shape(self):
        source = "kernel k(y: out i8[..s]) { y = 1; }"
        self.assertEqual(self.results("-", "s.rank=2", "s[0]=2", "s[1]=1", input=source), {"y": [[1], [1]]})
        self.refuses("run - s.rank=1 s[0]=2 s[1]=1", "has no size named `s[1]`", input=source)

    def test_input_with_no_end_is_refused(self):
        self.refuses("run keep.krn x=/dev/zero", "not a NumPy file")
        with open("/dev/zero") as zeros:
            self.refuses("check -", "limit", stdin=zeros)

    def test_printed_lines_come_before_the_results(self):
        source = 'kernel k(y: out i64) { forall i in 3..4 { print("at {}", i); y = i; } }'
        self.assertEqual(self.krn("run", "-", "--json", input=source), 'at 3\n{"y": 3}\n')

    def test_check_reads_every_file_and_proves_barriers(self):
        self.write("divergent.krn", DIVERGENT)
        self.assertEqual(self.krn("check", "saxpy.krn", "keep.krn"), "")
        said = self.execute(KRN, "check", "absent.krn", "saxpy.krn", "divergent.krn", status=1).stderr
        self.assertRegex(said, r"(?s)absent\.krn.*divergent\.krn:3:\d+: error: .*barrier")

    def test_compile_writes_each_form(self):
        self.write("two.krn", SAXPY + FILL)
        for target, name, mark in [
            ("sm_75", "k.ptx", b".target sm_75"),
            ("gfx90a", "k.hsaco", b"amdgcn-amd-amdhsa--gfx90a"),
            ("spirv", "k.spv", b"\x03\x02\x23\x07"),
            ("cpu", "k.so", b"\x7fELF"),
        ]:
            self.assertEqual(self.krn("compile", "two.krn", "T=i16", "--target", target, "-o", name), "")
            for part in (mark, b"saxpy", b"fill"):
                self.assertIn(part, (self.folder / name).read_bytes())
        self.krn("compile", "two.krn", "saxpy", "--target", "sm_90", "-o", "k.ptx")
        self.assertNotIn("fill", (self.folder / "k.ptx").read_text())

    def test_inspect_prints_each_stage(self):
        for stage, target, mark in [
            ("ast", "cpu", "saxpy"),
            ("plan", "cpu", "saxpy.krn:2"),
            ("ir", "cpu", "= fma "),
            ("llvm", "sm_90", "ptx_kernel"),
            ("llvm-opt", "gfx942", "amdgpu_kernel"),
            ("asm", "sm_90", "fma.rn.f32"),
            ("asm", "gfx1100", "s_endpgm"),
            ("asm", "spirv", "OpEntryPoint"),
            ("asm", "cpu", "ret"),
            ("stats", "gfx942", "registers: "),
        ]:
            with self.subTest(stage=stage, target=target):
                words = ["inspect", "saxpy.krn", "--target", target, "--emit", stage]
                self.assertIn(mark, self.krn(*words))
                if stage in ("ir", "llvm", "llvm-opt", "asm"):
                    self.assertIn("saxpy.krn:2: y = a * x + y;", self.krn(*words, "--source"))

    def test_a_band_prefetches_each_vector_of_a_narrow_row(self):
        self.write("both.krn", """kernel both[T](x: T[m, n], gain: f32[n], y: out f32[m, n], down: out f32[n]) {
            let total[i] = sum(f32(x[i, j]) * gain[j] for j);
            y[i, j] = f32(x[i, j]) / total[i];
            down[j] = sum(f32(x[i, j]) * total[i] for i);
        }""")
        for kind, count in ("bf16", 2), ("f32", 0):
            text = self.krn("inspect", "both.krn", f"T={kind}", "m=16384", "n=256", "--target", "sm_90", "--emit", "asm")
            self.assertEqual(text.count("prefetch.global.L2"), count, kind)

    def test_inspect_picks_one_entry(self):
        text = self.krn("inspect", "saxpy.krn", "--target", "sm_90", "--entry", "0")
        self.assertTrue(text.startswith("// entry 0, "))
        self.assertEqual(text.count(".entry"), 1)

    def test_stats_show_local_memory(self):
        self.write("tables.krn", """
            struct Levels { few: f32[12], many: f32[40] }
            kernel argument(p: Levels, at: i32[n], y: out f32[n]) { y[i] = p.few[at[i]] + p.many[at[i]]; }
            kernel own(at: i32[n], y: mut f32[n]) {
                forall i in 0..n {
                    var seen: f32[200];
                    for j in 0..n { seen[at[j]] += y[i]; }
                    y[i] = seen[at[i]];
                }
            }""")
        for kernel, expected in [("argument", False), ("own", True)]:
            stats = self.krn("inspect", "tables.krn", kernel, "--target", "gfx942", "--emit", "stats")
            self.assertEqual({int(size) > 0 for size in re.findall(r"local memory bytes: (\d+)", stats)}, {expected})

    def test_stats_list_the_checks_that_remain(self):
        self.write("gather.krn", GATHER)
        words = ["inspect", "gather.krn", "--target", "sm_90", "--emit", "stats", "--entry", "0"]
        self.assertRegex(self.krn(*words), r"run-time checks: [1-9]\d*\n    gather.krn:3:\d+: index .*\n$")
        self.assertIn("run-time checks: 0\n", self.krn(*words, "--unchecked"))

    def test_bench(self):
        words = ["bench", "saxpy.krn", "a=2", "x=rand:1000", "y=rand:1000", "--repeat", "3"]
        result = json.loads(self.krn(*words, "--json"))
        self.assertEqual((result["runs"], result["bytes"], result["device"]), (3, 12000, "cpu"))
        self.assertAlmostEqual(result["gb_per_s"], 12000 / result["median_ms"] / 1e6)
        self.assertRegex(self.krn(*words), r"(?s)median of 3 runs.*GB/s.*copy .*GB/s")

    def test_bench_restores_the_inputs_and_reports_failures(self):
        self.write("once.krn", 'kernel k(x: mut i64) { forall i in 0..1 { assert(x == 0, "stale"); x = 1; } }')
        self.krn("bench", "once.krn", "x=0", "--repeat", "3")
        self.refuses("bench once.krn x=1", "once.krn:1:", "stale")

    def test_devices_cover_every_back_end(self):
        rows = json.loads(self.krn("devices", "--json"))["devices"]
        self.assertEqual({row["name"].split(":")[0] for row in rows}, {"cuda", "hsa", "ze", "cl", "wgpu", "cpu"})
        self.assertTrue(all(row.get("product") or row["unavailable"] for row in rows))
        self.assertRegex(self.krn("devices", "cpu"), r"^cpu .*processors")


if __name__ == "__main__":
    unittest.main()
