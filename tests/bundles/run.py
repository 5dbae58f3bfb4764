#!/usr/bin/env python3
"""Runs a bundle of version 1, and a new one whose kernels call others, on the device that is named."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
KRN = os.environ.get("KRN", str(HERE.parents[1] / "build/bin/krn"))
DEVICE, TARGET, *REST = sys.argv[1:]
# CUDA's stand-in loads code and takes launches, but runs none.
RUNS_CODE = REST != ["stand-in"]


class Bundles(unittest.TestCase):
    def krn(self, *words, status=0):
        done = subprocess.run([KRN, *map(str, words)], capture_output=True, text=True, timeout=300)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def check(self, bundle, words, wanted):
        *lines, last = self.krn("run", bundle, *words.split(), "--device", DEVICE, "--json").stdout.splitlines()
        results = json.loads(last)
        self.assertEqual(results.keys(), wanted.keys())
        if RUNS_CODE:
            self.assertEqual(results, wanted)
        return lines

    def fails(self, bundle, words, *phrases):
        message = self.krn("run", bundle, *words.split(), "--device", DEVICE, status=1).stderr
        for phrase in phrases:
            self.assertIn(phrase, message)

    @unittest.skipIf(TARGET == "opencl", "that bundle is older than this target")
    def test_version_1(self):
        bundle = HERE / "version1.krnb"
        self.assertEqual(bundle.read_bytes()[8:16], (1).to_bytes(8, "little"))
        self.check(bundle, "saxpy a=2 x=[1,2,3] y=[1,1,1]", {"y": [3, 5, 7]})
        self.check(bundle, "gather x=[5,6,7] at=[2,0]", {"y": [7, 5]})
        self.fails(bundle, "saxpy a=2 x=[1,2,3] y=[1,1]", "version1.krn:4:")
        if RUNS_CODE:
            self.assertEqual(self.check(bundle, "halve x=[8,100]", {"x": [1, 12]}), ["3 rounds", "12 is left"])
            self.fails(bundle, "gather x=[5,6,7] at=[2,3]", "version1.krn:7:", "index 3")

    def test_callees(self):
        with tempfile.TemporaryDirectory() as folder:
            bundle = Path(folder, "callees.krnb")
            self.krn("compile", HERE / "callees.krn", "ruler", "--target", TARGET, "-o", bundle)
            self.check(bundle, "ruler depth=3 x=zeros:7", {"x": [1, 2, 1, 3, 1, 2, 1]})
            self.fails(bundle, "ruler depth=2 x=zeros:7", "callees.krn:4:", "too long")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
