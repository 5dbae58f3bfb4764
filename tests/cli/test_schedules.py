"""Printing a schedule, changing it and running it."""

import re
import unittest

from harness import ROOT, CommandTest

ROWS = """kernel centre(x: f32[m, n], y: out f32[m, n]) {
    let top[i] = max(x[i, j] for j);
    y[i, j] = x[i, j] - top[i];
}
"""

MORE = """
kernel one(y: out f32) { y = 1; }
kernel last_of_lines(x: f32[s, m, n], y: out f32[m]) { y[i] = reduce(|a, b| b != 0 ? b : a, 0, x[g, i, j] for g, j); }
kernel wide(x: f64[m, n], y: out f64[n]) { y[j] = EIGHT_SUMS; }
kernel turn_two(x: f64[m, n], z: f64[m, n], y: out f64[n, m]) { y[j, i] = x[i, j] + z[i, j]; }
kernel gathered(x: f32[m, n], at: i32[n], y: out f32[m]) { y[i] = sum(x[i, at[j]] for j); }
kernel idle(n: i64) {}
kernel spans(x: f32[n], start: i32[m + 1], y: out f32[m]) { y[i] = sum(x[p] for p in start[i]..start[i + 1]); }
kernel spans_twice(x: f32[m, n], count: i32[m], y: out f32[m]) {
    let top[i] = max(x[i, j] for j in 0..count[i]);
    y[i] = sum(exp(x[i, j] - top[i]) for j in 0..count[i]);
}
""".replace("EIGHT_SUMS", " + ".join(f"max(x[i, j] * {k} for i)" for k in range(2, 10)))

# For the kernels of tests/schedules/candidates.krn and those above, on sm_90.
REFUSALS = {
    "blocks.1=points": "a `groups` runs as it is written",
    "add.1=groups": "it is not written with `groups`",
    "add.1=points(threads=48)": "`threads` must be a power of two that fits in a group",
    "add.1=points(width=3)": "its accesses do not make vectors of that `width`",
    "rows.1=points": "it is for points, with no reduction",
    "one.1=points": "one point takes `threads=1`",
    "add.1=points(depth=32)": "`depth` must be a power of two up to 16, and at most 4096 / `threads`",
    "add.1=points(depth=2) --sanitize": "these points need a thread each",
    "scatter.1=points(interleaved=1)": "`interleaved` needs two axes, `width=1` and no effects",
    "scatter.1=patches": "these points need a thread each",
    "stencil.1=patches(deep=1)": "`deep` and `broad` must be axes that do not follow memory",
    "stencil.1=patches(depth=3)": "a block's sides must be small powers of two, and `threads` must fill a sub-group",
    "add.1=tallies": "it is for a `forall` with relaxed atomics whose results are unused",
    "scatter.1=tallies(kib=4)": "`kib` must be at least 8, and less than a group's shared memory",
    "scatter.1=tallies(depth=3)": "`depth` must be a power of two up to 8, and a long body takes one point at a time",
    "scatter.1=owners": "it needs atomics that keep to their column of an `out` argument or a `var`",
    "rows.1=chunks": "it is for points, with no reduction",
    "add.1=chunks --sanitize": "the sanitizer needs a thread for each point",
    "add.1=chunks(longest=4)": "`longest` must be a power of two from `threads` to 65536",
    "add.1=tiles": "it has no strided loads that a tile could turn round",
    "turn.1=tiles(side=4)": "`side` must be a power of two from 8 to 128, and give each thread some points",
    "turn_two.1=tiles(side=128)": "the tiles do not fit in shared memory",
    "total.1=columns": "it is for reductions with many results",
    "columns.1=columns(team=512)": "`team` must be a power of two, up to `threads`",
    "last_of_lines.1=columns(team=2)": "the order of its operation needs `team=1`",
    "wide.1=columns(threads=1024,team=2,width=4)": "its teams' totals do not fit in shared memory",
    "columns.1=columns(unrolled=1)": "that many axes cannot be unrolled",
    "columns.1=columns(cut=8)": "`cut` must be a power of two from 16 to 4096",
    "add.1=rows": "it is for reductions",
    "rows.1=rows(team=64,adapts=1)":
        "`team` must be a power of two, up to `threads` and the square of a sub-group, or one if it `adapts`",
    "last.1=rows(width=4)": "the order of its operation allows no vectors, and no team across lines",
    "rows.1=rows(folds=1)": "its rows are single lines, which cannot fold",
    "centre.1=rows(team=4,kept=1,adapts=1)": "these rows cannot be held",
    "centre.1=rows(kept=33)": "`kept` is at most 32",
    "centre.1=rows(team=32,parked=64)": "`parked` needs a group for each row, no `kept`, and loads that sweeps repeat",
    "centre.1=rows(team=256,parked=100000)": "that many columns do not fit in shared memory",
    "rows.1=rows(cut=8)": "`cut` must be a power of two from 16 to 4096",
    "rows.1=rows(online=1)": "none of its sums can share an earlier sweep",
    "powers.1=rows(team=4,kept=1,online=1)": "a row that is held needs no `online`",
    "rows.1=rows(bands=1)": "no launch beside it reduces down the same columns",
    "margins.1=rows(bands=65)": "`bands` is at most 64, and goes with none of `adapts`, `parked` and `cut`",
    "centre.1=rows(team=256,cluster=16)": "the target has no `cluster` of that size",
    "gathered.1=rows(team=256,cluster=2)":
        "a `cluster` needs whole groups for each whole row, and no check that may fail before its last join",
    "centre.1=rows(team=4,width=4,peels=1)":
        "`peels` needs vectors, whole rows of a dense array, and a fixed `team` of twice the `width`",
    "centre.1=rows(team=64,kept=4,depth=2)": "`depth` is up to 8, for rows that part of a sub-group holds, with `width=1`",
    "turn.1=tiles(spans=0)": "`spans` must be from 1 to 4",
    "turn.1=tiles(skew=4)": "`skew` must be a power of two, from `threads` / `side` up to `side`",
    "scatter.1=tallies(width=4,stacked=1)": "`stacked` needs two axes, and `width=1`",
    "add.1=flat(width=8,depth=4)":
        "`width` and `depth` must be powers of two, together up to 16, and `depth` at most 4096 / `threads`",
    "rows.1=ranges --sanitize": "it is for GPUs whose groups may wait under any condition",
    "rows.1=ranges": "it is for reductions over ranges that differ from row to row",
    "spans.1=ranges(threads=256,team=64)": "`threads` must be over a sub-group and at most 256, and `team` one of those two",
    "spans.1=ranges(threads=256,team=256)": "a group can only leave a range to a second launch",
    "spans_twice.1=ranges(threads=256,team=32,spread=1)": "`spread` needs a single sweep",
    "rows.1=flat": "it is for assignments over several axes, with no reduction",
    "rows.1=strips": "it is for reductions whose rows share their loads",
    "distances.1=strips(deep=2)":
        "`deep` and `broad` must be different axes of the result, and `broad` not the one that follows memory",
    "distances.1=strips(depth=65)": "a thread takes from 1 to 64 rows",
    "distances.1=strips(unrolled=1)": "that many axes cannot be unrolled",
    "filter.1=strips(width=2,unrolled=1)": "these rows are read an element at a time",
}


class Schedules(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("rows.krn", ROWS)

    def plan(self, *words):
        return self.krn("inspect", "rows.krn", "--emit", "plan", "--target", "sm_90", *words)

    def test_each_printed_schedule_can_be_picked(self):
        listing = self.krn("inspect", "rows.krn", "--emit", "schedules", "--target", "sm_90")
        rows = re.findall(r"^  (centre\.1=\w+\(.*?\)) +(.*)", listing, re.M)
        self.assertGreater(len(rows), 20)
        for choice, summary in rows[::5]:
            self.assertIn(summary, self.plan("--schedule", choice))

    def test_a_changed_schedule_runs(self):
        choice = "--schedule= centre.1 = rows( threads=16, team = 4, cut=16 );"
        self.assertIn("4 threads for each piece of a row", self.plan(choice))
        self.assertEqual(self.results("rows.krn", "x=[[1,5,2],[7,0,0]]", choice), {"y": [[-4, 0, -3], [0, -7, -7]]})

    def test_the_machine_changes_the_candidates(self):
        listings = {self.krn("inspect", "rows.krn", "--emit", "schedules", "--target", target)
                    for target in ("sm_86", "sm_90", "gfx942", "spirv", "cpu")}
        self.assertEqual(len(listings), 5)

    def test_mistakes(self):
        for text, phrase in {
            "rows": "expected `.`",
            "center.1=rows": "no kernel `center`",
            "centre.2=rows": "there is no `centre.2` to schedule: the kernel's launches are numbered up to 1",
            "centre.1=row": "there is no schedule `row`; the kinds are groups, ",
            "centre.1=rows(teams=2)": "has no field `teams`",
            "centre.1=rows(team=-2)": "expected a number from 0 to 1048576",
            "=rows": "expected a kernel's name, as in `softmax.1=rows(team=32)`",
            "centre.1=rows(team=2": "expected `)`",
            "centre.1=": "expected a kind of schedule",
            "centre.1=rows;centre.1=rows": "given twice",
            "centre.1=rows(team=3)": "rows.krn:2:",
            "centre.1=points": "it is for points",
        }.items():
            with self.subTest(text):
                self.refuses(["run", "rows.krn", "x=[[1]]", "--schedule", text], phrase)

    def test_a_schedule_that_cannot_run_says_why(self):
        self.write("all.krn", (ROOT / "tests/schedules/candidates.krn").read_text() + MORE)
        for choice, reason in REFUSALS.items():
            with self.subTest(choice):
                target = "cpu" if "--sanitize" in choice else "sm_90"
                self.refuses(f"inspect all.krn {choice.partition('.')[0]} --emit plan --target {target} --schedule {choice}",
                             "all.krn:", reason)

    def test_unusual_listings(self):
        self.write("all.krn", (ROOT / "tests/schedules/candidates.krn").read_text() + MORE)
        self.assertIn("no launch of its own", self.krn("inspect", "all.krn", "idle", "--emit", "schedules"))
        self.assertIn("several lines at once",
                      self.krn("inspect", "all.krn", "channels", "--emit", "schedules", "--target", "sm_90"))

    def test_large_reductions_read_their_arrays_once(self):
        self.write("all.krn", (ROOT / "tests/schedules/candidates.krn").read_text())
        for call, words in {
            "powers m=4096 n=100000": "a cluster of 8 x 512 threads for each row, held in registers",
            "powers m=400 n=1000000": "with dependent sums in one sweep",
            "margins m=65536 n=2048": "for each band of rows and its columns' totals",
            "spread m=20 n=100000": "a thread for each row, held in registers",
            "pairs m=32768 n=1": "a piece of 8 rows for each thread",
            "squares s=1000": "the axes as one run, 4 at a time for each thread",
            "ragged m=65536 n=4096": "up to 32 threads for each range",
        }.items():
            with self.subTest(call):
                self.assertIn(words, self.krn("inspect", "all.krn", *call.split(), "--emit", "plan", "--target", "sm_90"))

    def test_sizes_that_do_not_fit_fail_the_call(self):
        self.write("table.krn", "kernel table(x: f32[m, n], y: out f32[m, m]) { y[i, j] = sum(abs(x[i, p] - x[j, p]) for p); }")
        self.refuses(["run", "table.krn", "x=[[1],[2]]", "--schedule", "table.1=strips(depth=4)"], "these sizes do not fit")


if __name__ == "__main__":
    unittest.main()
