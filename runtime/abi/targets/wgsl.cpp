#include "runtime/abi/targets/wgsl.hpp"

#include "runtime/abi/targets/families.hpp"

#include <algorithm>

namespace krn::abi {
namespace {

/// Code may count on only the features that the device has.
bool suits(const Capabilities& code, const Capabilities& device, std::span<const uint32_t> subgroup_sizes) {
    return (code.version & ~device.version) == 0 &&
           ((code.version & wgsl::Subgroups) == 0 || std::ranges::count(subgroup_sizes, code.subgroup_size) > 0);
}

constexpr MachineModel machines[] = {
    {0, "GeForce RTX 4090", 128, 1536, 256, 100, 128, 128, 1008},
};

} // namespace

constexpr Traits wgsl_traits = {.name = "wgsl",
                                .code_ending = ".wgsl",
                                .assembly_comment = "//",
                                .example = "wgsl",
                                .needs_chip = false,
                                .threads_may_end_early = false,
                                .machines = machines,
                                .suits = suits,
                                .promises_progress = [](const Capabilities&) { return false; }};

} // namespace krn::abi
