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
