"""How OpenCL is found, and what is said when it is of no use. It runs under `tests/simulate cl`."""

import json
import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "cli"))
from harness import BUILD, KRN, ROOT, CommandTest

SAXPY = "saxpy.krn a=2 x=[1,2] y=[3,4]".split()
GPU_FILES = "/dev/dri/renderD128", "/dev/dxg", "/dev/mali0", "/dev/kgsl-3d0"
DEBIANS_POCL = Path("/etc/OpenCL/vendors/pocl.icd")

# A loader that answers as $CL_RESULT, $CL_DEVICES and $CL_NVIDIA say, for a device that has nothing.
LOADER = """
#include <stdlib.h>
#include <string.h>
static int list(unsigned found, void** handles, unsigned* count) {
    if (count) *count = found;
    if (handles) *handles = (void*)1;
    return 0;
}
int clGetPlatformIDs(unsigned room, void** handles, unsigned* count) {
    return getenv("CL_RESULT") ? atoi(getenv("CL_RESULT")) : list(1, handles, count);
}
int clGetDeviceIDs(void* platform, unsigned long type, unsigned room, void** handles, unsigned* count) {
    return getenv("CL_DEVICES") ? list(1, handles, count) : -1;
}
int clGetDeviceInfo(void* device, unsigned what, size_t room, void* value, size_t* size) {
    const char* text = what == 0x1030 && getenv("CL_NVIDIA") ? "cl_nv_device_attribute_query" : "";
    if (size) *size = strlen(text) + 1;
    if (value) strncpy(value, text, room);
    if (value && getenv("CL_NVIDIA") && (what == 0x1001 || what == 0x4000)) *(unsigned*)value = what == 0x1001 ? 0x10de : 9;
    return 0;
}
"""
RESULTS = {
    -2: "the device is not available",
    -5: "the device faulted, or is out of resources",
    -14: "earlier work failed",
    -36: "a kernel faulted, and its queue is lost",
    -42: "the driver cannot read it",
    -999: "error -999",
}


class Driver(CommandTest):
    def reason(self):
        return next(row for row in json.loads(self.krn("devices", "--json"))["devices"] if row["name"] == "cl")["unavailable"]

    def offer(self, library):
        self.environment["OCL_ICD_VENDORS"] = str(self.write("vendors/only.icd", library).parent)

    def test_names_a_loader_that_does_not_load(self):
        self.environment["LD_LIBRARY_PATH"] = str(self.write("lib/libOpenCL.so.1", "").parent)
        self.assertRegex(self.reason(), r"^cannot load .*libOpenCL\.so\.1")

    def test_names_a_missing_driver(self):
        self.offer("libabsent.so")
        reason = "the OpenCL loader finds no driver: an .icd file in /etc/OpenCL/vendors must name one"
        self.assertEqual(self.reason(), reason)
        self.refuses(["run", *SAXPY, "--device", "cl"], f"device `cl` is missing: {reason}")

    def test_names_what_a_driver_refuses_or_lacks(self):
        names = re.findall(r"X\((cl\w+)\)", (ROOT / "runtime/drivers/opencl/api.hpp").read_text())
        self.write("loader.c", LOADER + "".join(f"int {name}() {{ return -1; }}\n" for name in names if name not in LOADER))
        self.environment["LD_LIBRARY_PATH"] = str(self.write("lib/libOpenCL.so.1", "").parent)
        self.execute("gcc", "-shared", "-fPIC", "loader.c", "-o", "lib/libOpenCL.so.1")
        self.assertEqual(self.reason(), "no OpenCL driver has a device")
        self.environment["CL_DEVICES"] = "1"
        for lack in "SPIR-V 1.2", "fine-grained shared virtual memory", "correctly rounded division":
            self.assertIn(lack, self.reason())
        self.environment["CL_NVIDIA"] = "1"
        self.assertIn("lacks shared virtual memory; update its driver", self.reason())
        for result, reason in RESULTS.items():
            self.environment["CL_RESULT"] = str(result)
            self.assertEqual(self.reason(), f"OpenCL cannot list its devices: {reason}")

    @unittest.skipUnless(DEBIANS_POCL.exists(), "it needs Debian's PoCL, which takes no SPIR-V")
    def test_names_a_missing_feature_and_numbers_such_a_device_last(self):
        good = Path(os.environ["OCL_ICD_VENDORS"], "pocl.icd").read_text()
        self.offer(DEBIANS_POCL.read_text())
        self.assertRegex(self.reason(), r"^the OpenCL device .* lacks SPIR-V 1\.2$")
        self.offer(good)
        self.assertIn("target opencl,", self.krn("devices", "cl"))
        self.refuses("devices cl:1", "there is only cl:0")

    @unittest.skipIf(any(map(os.path.exists, GPU_FILES)), "this machine may have a GPU for OpenCL")
    def test_is_not_opened_unless_it_is_asked_for(self):
        del self.environment["KRN_DEVICE"]
        self.environment["LD_DEBUG"] = "files"
        self.assertNotIn("libOpenCL", self.execute(KRN, "run", *SAXPY).stderr)
        self.assertIn("libOpenCL", self.execute(KRN, "run", *SAXPY, "--device", "cl").stderr)

    def test_takes_from_a_bundle_only_code_that_suits(self):
        self.krn("compile", "saxpy.krn", "--target", "spirv,opencl-subgroups", "-o", "other.krnb")
        self.refuses(["run", "other.krnb", *SAXPY[1:], "--device", "cl"], "opencl-subgroups")
        self.krn("compile", "saxpy.krn", "--target", "spirv,opencl,opencl-subgroups", "-o", "all.krnb")
        self.assertEqual(self.results("all.krnb", *SAXPY[1:], "--device", "cl"), {"y": [5, 8]})

    def test_code_has_only_khronos_forms(self):
        self.write("sum.krn", "kernel k(x: f16[n], y: mut f32) { groups g in 0..n threads t in 0..64 "
                              "{ atomic_add(y, f32(subgroup_sum(x[g] * f16(t)))); } }")
        for target, has_shuffles in (("opencl", False), ("opencl-subgroups", True)):
            self.krn("compile", "sum.krn", "--target", target, "-o", "k.spv")
            self.execute("spirv-val", "--target-env", "spv1.3" if has_shuffles else "spv1.2", "k.spv")
            text = self.execute("spirv-dis", "k.spv").stdout
            self.assertNotRegex(text, "OpExtension|INTEL|Float16")
            self.assertEqual("OpGroupNonUniformShuffle" in text, has_shuffles)

    def test_code_for_nvidias_driver_has_no_clusters(self):
        self.write("large.krn", """
kernel product(a: bf16[m, k], b: bf16[k, n], c: out bf16[m, n]) { c[i, j] = sum(a[i, p] * b[p, j] for p); }
kernel share(x: f32[m, n], y: out f32[m, n]) { let total[i] = sum(x[i, j] for j); y[i, j] = x[i, j] / total[i]; }
""")
        for call in ("product m=4096 n=4096 k=4096", "share m=64 n=131072"):
            for target in ("sm_90", "sm_90-opencl"):
                code = self.krn("inspect", "large.krn", *call.split(), "--target", target, "--emit", "asm")
                self.assertEqual(".reqnctapercluster" in code, target == "sm_90", call)

    def test_serves_python(self):
        self.environment["PYTHONPATH"] = str(BUILD / "python")
        script = ("import krn; y = krn.array([3, 4], krn.f32, 'cl')\n"
                  "krn.jit_file('saxpy.krn').saxpy(2, krn.array([1, 2], krn.f32, 'cl'), y); print(y.device, y.tolist())")
        self.assertEqual(self.execute(sys.executable, "-c", script).stdout, "cl:0 [5.0, 8.0]\n")


if __name__ == "__main__":
    unittest.main()
