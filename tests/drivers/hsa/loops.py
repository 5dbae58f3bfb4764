"""A kernel's loop goes on after its call has returned. Run it under `tests/simulate hsa`."""

import ctypes
import os
import sys
import time
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(os.environ["KRN_BUILD_DIR"], "python")))
import krn

SOURCE = """
kernel spin(fails_at: i32, words: mut i32[2], x: mut f32[n]) {
    while max(words[..1]) == 0 {
        var step_size: f32[n];
        forall i in 0..n { atomic_add(step_size[i / 2], 1); }
        x += step_size;
        forall i in 0..1 {
            words[1] += 1;
            assert(words[1] != fails_at, "trip {} fails", words[1]);
        }
    }
}
kernel double(x: mut f32[n]) { x *= 2; }
"""


class Loops(unittest.TestCase):
    ops = krn.jit(SOURCE, device="hsa")

    def setUp(self):
        self.words = krn.array([0, 0], krn.i32, "hsa", "pinned")
        self.x = krn.array([0, 0], krn.f32, "hsa")

    def test_only_the_host_can_end_it_and_later_work_waits(self):
        seen = (ctypes.c_int32 * 2).from_address(self.words.address)
        self.ops.spin(-1, self.words, self.x)
        self.ops.double(self.x)
        while seen[1] < 100:
            time.sleep(0.01)
        seen[0] = 1
        self.assertEqual(self.x.tolist(), [4 * self.words.tolist()[1], 0])

    def test_a_failed_check_ends_it(self):
        self.ops.spin(50, self.words, self.x)
        with self.assertRaisesRegex(krn.Error, r":9:\d+: error: trip 50 fails"):
            krn.device("hsa").synchronize()


if __name__ == "__main__":
    unittest.main()
