#include "runtime/abi/targets/spirv.hpp"

#include "runtime/abi/targets/families.hpp"

#include <algorithm>
#include <cstring>

namespace krn::abi {
namespace {

bool suits(const Capabilities& code, const Capabilities& device, std::span<const uint32_t> subgroup_sizes) {
    if (code.version == spirv::Core) return device.version != spirv::Intel;
    return code.version == device.version && std::ranges::count(subgroup_sizes, code.subgroup_size) > 0;
}

/// A module has five words of header, and then its capabilities.
ImageNeeds needs(std::string_view module) {
    constexpr uint32_t op_capability = 2 << 16 | 17;
    constexpr uint32_t float64 = 10;
    uint32_t words[2] = {};
    for (size_t at = 5 * sizeof(uint32_t); at + sizeof words <= module.size(); at += sizeof words) {
        std::memcpy(words, module.data() + at, sizeof words);
        if (words[0] != op_capability) break;
        if (words[1] == float64) return {.f64 = true};
    }
    return {};
}

constexpr MachineModel machines[] = {
    {0, "Arc A770", 32, 2048, 512, 128, 192, 64, 560},
};

} // namespace

constexpr Traits spirv_traits = {
    .name = "spirv",
    .code_ending = ".spv",
    .assembly_comment = ";",
    .example = "spirv",
    .needs_chip = false,
    .threads_may_end_early = false,
    .machines = machines,
    .suits = suits,
    .needs = needs,
    .promises_progress = [](const Capabilities& target) { return target.version == spirv::Intel; }};

} // namespace krn::abi
