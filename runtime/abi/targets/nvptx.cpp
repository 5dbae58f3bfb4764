#include "runtime/abi/targets/nvptx.hpp"

#include "runtime/abi/targets/families.hpp"

#include <array>
#include <charconv>

namespace krn::abi {
namespace {

/// PTX for `sm_80` loads on every later chip, for `sm_100f` within its generation, and for `sm_90a` on that chip alone.
bool loads(std::string_view architecture, const Capabilities& device) {
    uint32_t own = 0;
    if (architecture.starts_with("sm_"))
        std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), own);
    if (architecture.ends_with('a')) return own == device.version;
    return own <= device.version && (!architecture.ends_with('f') || own / 10 == device.version / 10);
}

bool suits(const Capabilities& code, const Capabilities& device, std::span<const uint32_t> /*subgroup_sizes*/) {
    const bool may_have_clusters = code.traits().machine(code).largest_cluster > 1;
    if (may_have_clusters && nvptx::is_for_opencl(device)) return false;
    return code.version <= device.version && loads(code.name, device);
}

uint32_t rank(const Capabilities& code) {
    return 4 * code.version + 2 * code.name.ends_with('a') + !nvptx::is_for_opencl(code);
}

ImageNeeds needs(std::string_view ptx) {
    constexpr std::string_view directive = "\n.target ";
    const size_t start = ptx.find(directive);
    if (start == std::string_view::npos) return {};
    const std::string_view rest = ptx.substr(start + directive.size());
    const std::string_view architecture = rest.substr(0, rest.find_first_of(", \n"));
    return {.architecture = std::string(architecture),
            .is_for_few_chips = architecture.ends_with('a') || architecture.ends_with('f')};
}

constexpr MachineModel machines[] = {
    {75, "T4", 40, 1024, 256, 64, 96, 128, 320},
    {80, "A100", 108, 2048, 256, 164, 192, 128, 2039},
    {86, "RTX 3090", 82, 1536, 256, 100, 128, 128, 936},
    {87, "Jetson AGX Orin", 16, 1536, 256, 164, 192, 128, 205},
    {88, "RTX 4090", 128, 1536, 256, 100, 128, 128, 1008},
    {90, "H100 SXM", 132, 2048, 256, 228, 256, 128, 3350, 8},
    {100, "B200", 148, 2048, 256, 228, 256, 128, 8000, 8},
    {110, "Jetson AGX Thor", 20, 1536, 256, 228, 256, 128, 273, 8},
    {120, "RTX 5090", 170, 1536, 256, 100, 128, 128, 1792, 8},
};

constexpr auto machines_without_clusters = [] {
    auto all = std::to_array(machines);
    for (MachineModel& machine : all) machine.largest_cluster = 1;
    return all;
}();

} // namespace

// The hardware keeps 1 KiB for each group. The driver takes a byte, after which krn's alignment costs another KiB.
Capabilities nvptx::under_opencl(Capabilities target) {
    target.max_shared_bytes = uint64_t{target.traits().machine(target).shared_kib - 2} * 1024;
    target.name += opencl_ending;
    return target;
}

const MachineModel& nvptx::under_opencl(const MachineModel& machine) {
    return machines_without_clusters[&machine - machines];
}

constexpr Traits nvptx_traits = {.name = "nvptx",
                                 .version_name = "sm",
                                 .code_ending = ".ptx",
                                 .assembly_comment = "//",
                                 .example = "sm_90",
                                 .unrolls_loads = true,
                                 .divides_slowly = true,
                                 .machines = machines,
                                 .suits = suits,
                                 .rank = rank,
                                 .needs = needs,
                                 .loads = loads};

} // namespace krn::abi
