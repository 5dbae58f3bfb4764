#include "runtime/abi/targets/families.hpp"

namespace krn::abi {
namespace {

/// A code object is machine code for one chip.
bool suits(const Capabilities& code, const Capabilities& device, std::span<const uint32_t> /*subgroup_sizes*/) {
    return code.name == device.name;
}

constexpr MachineModel machines[] = {
    {0x900, "MI50", 60, 2560, 256, 64, 16, 64, 1024},         {0x908, "MI100", 120, 2560, 256, 64, 16, 64, 1229},
    {0x90a, "MI210", 104, 2048, 512, 64, 16, 64, 1638},       {0x940, "MI300X", 304, 2048, 512, 64, 32, 128, 5300},
    {0x950, "MI355X", 256, 2048, 512, 160, 32, 128, 8000},    {0x1010, "RX 6900 XT", 80, 1024, 256, 64, 16, 128, 512},
    {0x1100, "RX 7900 XTX", 96, 1024, 384, 64, 32, 128, 960}, {0x1200, "RX 9070 XT", 64, 1024, 384, 64, 32, 128, 640},
};

} // namespace

constexpr Traits amdgpu_traits = {.name = "amdgpu",
                                  .version_name = "gfx",
                                  .code_ending = ".hsaco",
                                  .assembly_comment = ";",
                                  .example = "gfx942",
                                  .divides_slowly = true,
                                  .machines = machines,
                                  .suits = suits};

} // namespace krn::abi
