"""`@subgroup_size` is taken where the target can run it, and ignored elsewhere."""

import re
import unittest

from harness import CommandTest

# The first is the target's own.
SIZES = {"sm_90": [32], "gfx90a": [64], "gfx1030": [32], "gfx1100": [32, 64], "gfx1250": [32], "spirv": [16, 8, 32],
         "cpu-v4": [16, 8, 32, 64]}
LAUNCH = "groups g in 0..1 threads t in 0..subgroup_size { y[t] = subgroup_sum(y[t]); }"


class SubgroupSize(CommandTest):
    def test_every_size_on_every_kind_of_target(self):
        for form in ["{} kernel k(y: mut i32[n]) {{ {} }}", "kernel k(y: mut i32[n]) {{ {} {} }}"]:
            for asked in 8, 16, 32, 64:
                self.write("k.krn", form.format(f"@subgroup_size({asked})", LAUNCH))
                with self.subTest(form=form, asked=asked):
                    self.krn("compile", "k.krn", "--target", ",".join(SIZES), "-o", "k.krnb")
                    plans = self.krn("inspect", "k.krn", "--target", ",".join(SIZES), "--emit", "plan")
                    self.assertEqual([int(size) for size in re.findall(r"groups of (\d+) threads, 32-bit", plans)],
                                     [asked if asked in sizes else sizes[0] for sizes in SIZES.values()])


if __name__ == "__main__":
    unittest.main()
