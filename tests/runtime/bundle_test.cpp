#include "runtime/abi/bundle.hpp"
#include "tests/runtime/fixture.hpp"

namespace krn::test {
namespace {

using abi::Family;

/// Each image's bytes say which it is.
abi::Bundle::Target target_of(Family family, const std::string& name, uint32_t version) {
    abi::Bundle::Target target{{family, name, version}, {{"axpy", outline_of(axpy_plan())}}};
    const auto add = [&](const char* label, const char* tile, abi::Layout layout) {
        abi::Plan plan = axpy_plan();
        plan.signature.generics["TILE"] = tile;
        plan.signature.parameters[1].layout = layout;
        target.images.push_back({name + " " + label, image_of(plan).symbols});
        target.kernels[0].variants.push_back({plan, {static_cast<uint32_t>(target.images.size() - 1)}});
    };
    add("any", "8", {});
    add("aligned", "8", {true, -1, true});
    add("dense", "8", {true});
    add("wide", "16", {true, -1, true});
    return target;
}

abi::Bundle sample() {
    return {{target_of(Family::Nvptx, "sm_80", 80), target_of(Family::Nvptx, "sm_90a", 90),
             target_of(Family::Nvptx, "sm_120", 120), target_of(Family::Amdgpu, "gfx90a", 0x90a)}};
}

Module load_bytes(const Device& device, const std::string& bytes) {
    return load(device, std::as_bytes(std::span(bytes)));
}

TEST_F(Runtime, ABundleGivesTheBestTarget) {
    const std::string bytes = abi::write_bundle(sample());
    const auto chosen = [&](Family family, const char* name, uint32_t version) {
        opened.reset();
        machine.description.capabilities = {family, name, version};
        load_bytes(device(), bytes)["axpy"](1, ints({1}), ints({1}));
        return machine.last_image;
    };
    EXPECT_EQ(chosen(Family::Nvptx, "sm_90", 90), "sm_90a aligned");
    EXPECT_EQ(chosen(Family::Nvptx, "sm_100", 100), "sm_80 aligned");
    EXPECT_EQ(chosen(Family::Amdgpu, "gfx90a", 0x90a), "gfx90a aligned");
    EXPECT_ERROR(chosen(Family::Amdgpu, "gfx942", 0x942),
                 " has no code for stub:0, which is gfx942: it has sm_80, sm_90a");
    EXPECT_ERROR(chosen(Family::Nvptx, "sm_75", 75), "no code for stub:0");
}

/// The target has one variant, with this code.
abi::Bundle::Target target_with(const abi::Capabilities& capabilities, const std::string& code, uint64_t shared = 0) {
    abi::Bundle::Target target{capabilities, {{"axpy", outline_of(axpy_plan()), {{axpy_plan(), {0}}}}}};
    target.images.push_back({code, image_of(axpy_plan()).symbols});
    target.images[0].symbols[0].dynamic_shared_bytes = shared;
    return target;
}

// A target's name does not say that its PTX is for one chip, or how much of the shared memory it uses.
TEST_F(Runtime, ABundleIsJudgedByWhatItsCodeNeeds) {
    const auto nvidia = [](uint32_t chip, uint64_t shared = 0) {
        return abi::Capabilities{Family::Nvptx, "sm_" + std::to_string(chip), chip, 32, 1024, shared};
    };
    const auto ptx = [](const std::string& name) { return "\n.target " + name + "\n"; };
    const auto chosen = [&](const abi::Capabilities& chip, std::vector<abi::Bundle::Target> targets) {
        opened.reset();
        machine.description.capabilities = chip;
        load_bytes(device(), abi::write_bundle({std::move(targets)}))["axpy"](1, ints({1}), ints({1}));
        return machine.last_image;
    };
    const auto turing = target_with(nvidia(75), ptx("sm_75"), 60'000);
    const auto ampere = target_with(nvidia(80), ptx("sm_80"), 123'648);
    auto hopper = target_with(nvidia(90), ptx("sm_90a"));
    const abi::Capabilities rtx_4090 = nvidia(89, 101'376), h100 = nvidia(90, 232'448), b200 = nvidia(100, 232'448),
                            rtx_5090 = nvidia(120, 101'376);
    EXPECT_EQ(chosen(h100, {turing, ampere, hopper}), ptx("sm_90a"));
    EXPECT_EQ(chosen(b200, {turing, ampere, hopper}), ptx("sm_80"));
    EXPECT_EQ(chosen(rtx_4090, {turing, ampere, hopper}), ptx("sm_75"));
    EXPECT_EQ(chosen(rtx_5090, {turing, ampere, hopper}), ptx("sm_75"));
    EXPECT_EQ(chosen(rtx_5090, {turing, target_with(nvidia(90, 232'448), ptx("sm_90"), 101'376)}), ptx("sm_90"));
    EXPECT_ERROR(chosen(rtx_4090, {ampere}),
                 "the bundle's code for `axpy` needs 123648 bytes of shared memory, and this device has 101376");
    EXPECT_ERROR(chosen(b200, {hopper}), " has no code for stub:0, which is sm_100: it has sm_90a");

    // One kernel's needs do not cost the others their code.
    hopper.kernels.push_back({"plain", outline_of(axpy_plan()), {{axpy_plan(), {1}}}});
    hopper.images.push_back(target_with(nvidia(90), ptx("sm_90")).images[0]);
    EXPECT_ERROR(chosen(b200, {hopper}), "the bundle's code for `axpy` is for sm_90a, which sm_100 cannot run");
    load_bytes(device(), abi::write_bundle({{hopper}}))["plain"](1, ints({1}), ints({1}));
    EXPECT_EQ(machine.last_image, ptx("sm_90"));

    abi::Capabilities intel{Family::Spirv, "spirv"};
    const std::string with_f64 = std::string(20, '\0') + std::string("\x11\0\2\0\x0a\0\0\0", 8);
    auto spirv = target_with(intel, with_f64);
    EXPECT_EQ(chosen(intel, {spirv}), with_f64);
    intel.has_f64 = false;
    EXPECT_ERROR(chosen(intel, {spirv}), "it has spirv with f64");
    spirv.images.push_back(target_with(intel, "plain").images[0]);
    spirv.kernels.push_back({"plain", outline_of(axpy_plan()), {{axpy_plan(), {1}}}});
    EXPECT_ERROR(chosen(intel, {spirv}), "the bundle's code for `axpy` uses f64, which this device lacks");
    spirv.kernels[0].variants.push_back({axpy_plan(), {1}});
    EXPECT_EQ(chosen(intel, {spirv}), "plain");
    intel.max_group_size = 512;
    spirv.kernels[0].variants[1].plan.entries[0].threads = 1024;
    EXPECT_ERROR(chosen(intel, {spirv}), "`axpy` needs groups of 1024 threads, and this device allows 512");
}

// The file was written by version 1, and must load for ever.
TEST_F(Runtime, AVersion1BundleGivesTheBestVariant) {
    const Module module = load(device(), KRN_VERSION_1_BUNDLE);
    const auto x = ints(iota(4)), y = ints({0, 0});
    const auto chosen = [&](const Kernel& kernel, const AnyArray& from) {
        kernel(1, from, y);
        return machine.last_image;
    };
    const Kernel axpy = module["axpy"];
    EXPECT_EQ(chosen(axpy, x.slice(0, 0, 2)), "sm_90a aligned");
    EXPECT_EQ(chosen(axpy, x.slice(0, 1, 3)), "sm_90a dense");
    EXPECT_EQ(chosen(axpy, x.slice(0, 0, 4, 2)), "sm_90a any");
    EXPECT_EQ(chosen(axpy.with("TILE", 16), x.slice(0, 0, 2)), "sm_90a wide");
    EXPECT_EQ(y.to_host(), (Ints{1, 6}));
    EXPECT_ERROR(chosen(axpy.with("TILE", 16), x.slice(0, 1, 3)),
                 "the bundle has no code for the strides or alignment of argument `x`: copy it to a dense array");
    EXPECT_ERROR(chosen(axpy.with("TILE", 4), x),
                 "the bundle has no `axpy` for these arguments and generics: it was compiled for [TILE=8], [TILE=16]");
    EXPECT_ERROR(module["other"], "there is no kernel `other`: the module has axpy");
}

TEST_F(Runtime, RefusesDamagedBundles) {
    const std::string bytes = abi::write_bundle({{target_of(Family::Nvptx, "sm_80", 80)}});
    EXPECT_EQ(abi::write_bundle(abi::read_bundle(bytes, "")), bytes);
    for (size_t at = 0; at < bytes.size(); ++at) {
        std::string changed = bytes;
        changed[at] ^= 4;
        EXPECT_ERROR(load_bytes(device(), changed), at < 8    ? "not a krn bundle"
                                                    : at < 16 ? "newer than this krn"
                                                              : "damaged");
        EXPECT_ERROR(load_bytes(device(), bytes.substr(0, at)), at < 8 ? "not a krn bundle" : "cut short");
    }
    abi::Bundle wrong = sample();
    wrong.targets[0].images.pop_back();
    EXPECT_ERROR(load_bytes(device(), abi::write_bundle(wrong)), "some code of `axpy` is missing");
    wrong.targets[0].kernels[0].variants[0].plan.registers.resize(abi::reserved_registers + 1);
    EXPECT_ERROR(load_bytes(device(), abi::write_bundle(wrong)), "a register does not exist");
    EXPECT_ERROR(load(device(), "/no/such.krnb"), "cannot read `/no/such.krnb`: No such file");
    EXPECT_ERROR(load(device(), "/"), "Is a directory");

    const std::string image = abi::encode_image({"code", {{"f", 1 << 20, 32}}});
    EXPECT_EQ(abi::decode_image(image).symbols.at(0).dynamic_shared_bytes, 1U << 20);
    for (size_t at = 0; at < image.size(); ++at) EXPECT_ERROR(abi::decode_image(image.substr(0, at)), "has no end");
}

} // namespace
} // namespace krn::test
