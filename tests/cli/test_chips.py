"""Bundles and the choice of a device, on NVIDIA chips other than the ones named. The stand-in driver runs no code."""

import json
import sys
import unittest

from harness import BUILD, CommandTest

STAND_IN = BUILD / "simulators/cuda"
RTX_4090, H100, B200, RTX_5090 = "89", "90", "100", "120"

KERNELS = """
kernel tile[const WORDS = 0](x: mut f32[n]) {
    const SIZE = WORDS > 0 ? WORDS : target.max_shared / 4;
    groups g in 0..1 threads t in 0..32 {
        shared held: f32[SIZE];
        held[t * 7 % SIZE] = x[t];
        barrier();
        x[t] = held[i64(x[t]) % SIZE];
    }
}
kernel special(x: mut f32[n]) {
    forall i in 0..n {
        const if target.sm == 90 { asm("wgmma.fence.sync.aligned;", ""); }
        x[i] = 1;
    }
}
kernel only_special(x: mut f32[n]) {
    forall i in 0..n {
        asm("wgmma.fence.sync.aligned;", "");
        x[i] = 1;
    }
}
"""


class Chips(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("k.krn", KERNELS)
        self.environment.update(LD_LIBRARY_PATH=str(STAND_IN), KRN_DEVICE="cuda")

    def on(self, chips):
        self.environment["KRN_CUDA_CHIPS"] = chips
        return self

    def test_a_bundle_runs_on_every_later_chip(self):
        for target, chips in [("sm_80", [RTX_4090, H100, B200, RTX_5090]), ("sm_90", [H100, B200, RTX_5090])]:
            self.krn("compile", "k.krn", "tile", "special", "--target", target, "-o", "k.krnb")
            for chip in chips:
                for kernel in "tile", "special":
                    self.on(chip).krn("run", "k.krnb", kernel, "x=ones:32")

    def test_the_library_s_f64_product_for_sm_80_fits_a_consumer_chip(self):
        self.write("p.krn", "import std.linalg;\nkernel p(a: f64[n, n], c: out f64[n, n]) { linalg.matmul(a, a, c); }")
        self.krn("compile", "p.krn", "--target", "sm_80", "-o", "p.krnb")
        self.on(RTX_4090).krn("run", "p.krnb", "a=ones:1024x1024")

    def test_a_kernel_that_asks_for_more_is_refused_at_its_line(self):
        self.krn("compile", "k.krn", "WORDS=40000", "--target", "sm_90", "-o", "k.krnb")
        self.on(H100).krn("run", "k.krnb", "only_special", "x=ones:32")
        self.on(B200).krn("run", "k.krnb", "tile", "x=ones:32")
        self.refuses("run k.krnb only_special x=ones:32", "k.krn:17:", "is for sm_90a, which sm_100 cannot run")
        self.on(RTX_5090).refuses("run k.krnb tile x=ones:32", "k.krn:2:", "160000 bytes of shared memory", "101376")

    def test_a_loop_is_left_to_the_device(self):
        # No code runs, so a host that looked for the loop's end would never see it.
        self.write("loop.krn", """
            kernel settle(u: mut f32[n], taken: out i64) {
                var k = 0;
                while k < 1 << 40 && max(u) > 0 {
                    u[i in 1..n - 1] = u[i - 1] - u[i + 1];
                    k += 1;
                }
                taken = k;
            }""")
        self.on(H100).krn("run", "loop.krn", "u=ones:8")
        rows = json.loads(self.krn("profile", "loop.krn", "u=ones:8", "--json"))["rows"]
        self.assertNotIn("wait", [row["kind"] for row in rows])
        self.assertNotIn("read `last k`", self.krn("inspect", "loop.krn", "--target", "sm_90", "--emit", "plan"))

    def test_the_best_device_is_not_an_old_gpu(self):
        del self.environment["KRN_DEVICE"]
        self.write("which.krn", 'kernel which() { print("{}", target.sm); }')
        self.assertEqual(self.on("61,70,89").krn("run", "which.krn").split(), ["89"])
        self.assertEqual(self.on("61").krn("run", "which.krn").split(), ["0"])
        reason = "the Stand-in is sm_61, and krn needs sm_75 or later"
        self.refuses("run which.krn --device cuda", reason)
        self.assertIn({"name": "cuda", "unavailable": reason}, json.loads(self.krn("devices", "--json"))["devices"])


if __name__ == "__main__":
    if not (STAND_IN / "libcuda.so.1").exists():
        print("The stand-in for CUDA's driver is not built: it needs cuda.h.")
        sys.exit(77)
    unittest.main()
