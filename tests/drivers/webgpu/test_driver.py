"""What the WebGPU back end refuses, and how it says so. It runs under `tests/simulate wgpu`."""

import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "cli"))
from harness import BUILD, KRN, ROOT, CommandTest

LIBRARIES = Path(os.environ["KRN_WGPU_DIR"])

# A statement of device code, and its error.
REFUSED = {
    "shared d: f64; atomic_add(d, 1);": "WebGPU has no atomics of f64; use f32, or a reduction",
    "atomic_add(y[0], 1, order: release);": "WebGPU's atomics order no other memory; use `relaxed`, and a barrier or another launch",
    "fence(acquire, device);": "WebGPU has no fences; use a barrier or another launch",
    'asm("", "");': "WebGPU runs no C, assembly or LLVM intrinsic; put this under `const if` on the target",
    "atomic_max(w, i64(t) << 40);": "this device has no 64-bit atomics, and this one changes more than the low 32 bits; use a 32-bit type",
    f"const C: i32[32768] = {list(range(32768))}; y[t] = C[y[t]];": "WebGPU takes no constant of 128 KiB or more; pass this one as an array",
    "".join(f"if y[t] != {k} {{ y[t] += 1; " for k in range(70)) + "}" * 70: "WebGPU takes no branches and loops that nest over 60 deep",
    "shared s: i32[8192]; s[t] = y[t]; barrier(); if s[0] == 1 { barrier(); } y[t] = s[1];":
        "on WebGPU these groups need 32784 bytes of shared memory, and there are 32768",
}

# Our structure and member, and the header's.
DECLARATIONS = """
InstanceExtras flags InstanceExtras flags; InstanceDescriptor features InstanceDescriptor features;
AdapterInfo vendor_id AdapterInfo vendorID; NativeLimits push_constant_bytes NativeLimits maxPushConstantSize;
Limits storage_buffers Limits maxStorageBuffersPerShaderStage; Limits storage_binding_bytes Limits maxStorageBufferBindingSize;
Limits buffer_bytes Limits maxBufferSize; Limits shared_bytes Limits maxComputeWorkgroupStorageSize;
Limits groups Limits maxComputeWorkgroupsPerDimension; DeviceDescriptor on_error DeviceDescriptor uncapturedErrorCallbackInfo;
BufferDescriptor bytes BufferDescriptor size; ShaderSource code ShaderSourceWGSL code; LayoutEntry type BindGroupLayoutEntry buffer.type;
LayoutExtras ranges PipelineLayoutExtras pushConstantRanges; PushConstantRange end PushConstantRange end;
PipelineDescriptor entry ComputePipelineDescriptor compute.entryPoint; GroupEntry bytes BindGroupEntry size;
GroupDescriptor entries BindGroupDescriptor entries; QueryDescriptor count QuerySetDescriptor count;
Timestamps at_end ComputePassTimestampWrites endOfPassWriteIndex; PassDescriptor timestamps ComputePassDescriptor timestampWrites
"""


class Driver(CommandTest):
    def setUp(self):
        super().setUp()
        self.environment.update(KRN_WGPU_DIR=str(LIBRARIES), KRN_DEVICE="wgpu")

    def write_statement(self, statement):
        self.write("k.krn", "kernel k(y: mut i32[16], w: mut i64) { groups g in 0..1 threads t in 0..16 {\n"
                            f"{statement}\n}} }}\n")

    def test_what_cannot_be_right_is_a_located_error(self):
        for statement, message in REFUSED.items():
            with self.subTest(message):
                self.write_statement(statement)
                self.assertRegex(self.refuses("run k.krn y=zeros:16 w=0", message), r"k\.krn:[12]:\d+: error: ")

    def test_a_bundle_of_standard_wgsl_runs(self):
        self.write("sums.krn", "kernel sums(y: out i64[32]) { groups g in 0..1 threads t in 0..32 { y[t] = subgroup_sum(t); } }")
        self.krn("compile", "sums.krn", "--target", "wgsl", "--subgroup-size", "16", "-o", "sums.krnb")
        self.assertEqual(self.results("sums.krnb")["y"], [120] * 16 + [376] * 16)

    def test_listings_cite_the_source(self):
        self.assertIn("// saxpy.krn:2: y = a * x + y;", self.krn("inspect", "saxpy.krn", "--target", "wgsl", "--source"))
        self.assertIn(" is written without LLVM", self.krn("inspect", "saxpy.krn", "--target", "wgsl", "--emit", "llvm"))

    def test_an_array_past_the_largest_binding(self):
        self.refuses("run saxpy.krn a=1 x=zeros:40000000 y=zeros:40000000", "out of memory: ",
                     " bytes requested, and this WebGPU device holds at most 134217728 in one array")

    def test_memory_that_no_binding_can_hold(self):
        sys.path.insert(0, str(BUILD / "python"))
        import krn

        device = krn.device("wgpu")
        touch = krn.jit("kernel touch(y: mut u8[n]) { y[0..1] += 1; }", device=device, cache=False).touch
        with self.assertRaisesRegex(krn.Error, "WebGPU reaches only the arrays that krn has made on this device"):
            touch(krn.wrap(4096, (4,), krn.u8, device))
        with self.assertRaisesRegex(krn.Error, "a kernel on this WebGPU device takes no pinned array of over 134217728"):
            touch(krn.empty((2**27 + 1,), krn.u8, device, memory="pinned"))

    def test_it_is_not_the_best_device(self):
        self.assertIn("wgpu:0  llvmpipe", self.krn("devices"))
        del self.environment["KRN_DEVICE"]
        self.write("which.krn", "kernel which(y: out bool) { y = target.wgsl; }")
        self.assertEqual(self.results("which.krn"), {"y": False})

    def absence(self, **changes):
        self.environment.update(changes)
        return self.execute(KRN, "devices", "wgpu", status=1).stderr

    def test_what_is_missing_is_named(self):
        self.assertIn("Vulkan has no device: its loader finds no driver that works", self.absence(VK_DRIVER_FILES="none.json"))
        self.assertIn("libwgpu_native.so: cannot open", self.absence(KRN_WGPU_DIR=str(self.folder), CONDA_PREFIX=str(self.folder)))
        self.write("old.c", "unsigned wgpuGetVersion(void) { return 25 << 24; }")
        self.execute("clang-22", "-shared", "old.c", "-o", "libwgpu_native.so")
        self.assertIn("libwgpu_native.so is release 25, and krn needs release 27", self.absence())

    def test_the_declarations_match_the_headers(self):
        lines = ['#include "runtime/drivers/webgpu/api.hpp"', "#include <wgpu.h>", "using namespace krn::driver::webgpu;"]
        for ours, member, theirs, their_member in map(str.split, DECLARATIONS.split(";")):
            lines.append(f"static_assert(sizeof({ours}) == sizeof(WGPU{theirs}) && "
                         f"offsetof({ours}, {member}) == offsetof(WGPU{theirs}, {their_member}));")
        lines.append("template <class R, class... A> constexpr unsigned long sizes(R (*)(A...)) "
                     "{ unsigned long all = 0; ((all = all * 131 + sizeof(A)), ...); return all; }")
        names = re.findall(r"\bX\(([A-Z]\w+),", (ROOT / "runtime/drivers/webgpu/api.hpp").read_text())
        self.assertGreater(len(names), 40)
        lines += [f"static_assert(sizes(decltype(Api::{name})()) == sizes(wgpu{name}));" for name in names]
        self.write("check.cpp", "\n".join(lines))
        self.execute("clang++-22", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", f"-I{ROOT}/runtime/include",
                     f"-I{LIBRARIES.parent}/include", "check.cpp")


if __name__ == "__main__":
    unittest.main()
