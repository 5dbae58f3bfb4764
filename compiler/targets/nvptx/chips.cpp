#include "compiler/targets/nvptx/chips.hpp"

#include "compiler/codegen/foreign/foreign.hpp"
#include "compiler/codegen/gpu/target.hpp"
#include "compiler/targets/families.hpp"
#include "compiler/targets/nvptx/clusters.hpp"

#include "runtime/abi/message.hpp"
#include "runtime/abi/targets/nvptx.hpp"

#include <fmt/format.h>

namespace krn::codegen::nvptx {
namespace {

struct Chip {
    uint32_t version;
    unsigned first_ptx;
    uint32_t shared_kib;
    std::string name() const { return "sm_" + std::to_string(version); }
};

constexpr Chip chips[] = {{75, 63, 64},  {80, 70, 163},  {86, 71, 99},   {87, 74, 163},  {88, 90, 99},  {89, 78, 99},
                          {90, 78, 227}, {100, 86, 227}, {103, 88, 227}, {110, 90, 227}, {120, 87, 99}, {121, 88, 99}};

/// What a word in an intrinsic's name or in assembly asks for.
struct Demand {
    const char* word;
    unsigned ptx_version;
    bool one_architecture;
};

/// The version for any other foreign code: that of CUDA 12.0.
constexpr unsigned foreign_ptx_version = 80;

constexpr Demand demands[] = {
    {"wgmma", 80, true},
    {"setmaxnreg", 80, true},
    // Older assemblers take this stride in other units.
    {"tile.global_stride", 86, true},
    {"tensormap.replace", 83, true},
    {"tensormap", 83, false},
    {"tcgen05", 86, true},
    {"kind::", 87, true},
    {"block.scale", 88, true},
    {"e2m1", 86, true},
    {"e4m3", 84, false},
    {"e5m2", 84, false},
    {"multimem", 81, false},
    {"st.async", 81, false},
    {"red.async", 81, false},
    {"ordered_metadata", 85, false},
    {"shared::cta.global", 86, false},
    {"g2s.cta", 86, false},
    {"global.to.shared.cta", 86, false},
    {"sync_restrict", 86, false},
};

} // namespace

std::vector<uint32_t> warp_sizes(uint32_t /*version*/) { return {32}; }

std::optional<abi::Capabilities> find_chip(const std::string& name, uint32_t subgroup_size) {
    if (!name.starts_with("sm_")) return std::nullopt;
    if (llvm::StringRef chip = name; chip.consume_back(abi::nvptx::opencl_ending) && !chip.contains('-'))
        return abi::nvptx::under_opencl(find_target(chip.str(), subgroup_size));
    std::vector<std::string> names;
    for (const Chip& chip : chips) {
        names.push_back(chip.name());
        if (name == chip.name() + "a" && chip.version >= 90)
            throw abi::error_at(
                "unknown-target", {},
                fmt::format("write the target as {}; {} is chosen when the code needs it", chip.name(), name));
        if (name != chip.name()) continue;
        return abi::Capabilities{.family = abi::Family::Nvptx,
                                 .name = name,
                                 .version = chip.version,
                                 .subgroup_size = choose_subgroup_size(name, subgroup_size, warp_sizes(0)),
                                 .max_shared_bytes = chip.shared_kib * 1024};
    }
    throw abi::error_at("unknown-target", {},
                        fmt::format("unknown target `{}`; the NVIDIA targets are {}", name, fmt::join(names, ", ")));
}

abi::Capabilities lesser_chip(const abi::Needs& needs, abi::Capabilities target) {
    const auto after = [&](std::initializer_list<const char*> names) {
        for (const char* name : names)
            if (auto chip = find_target(name); chip.version > target.version)
                return abi::nvptx::is_for_opencl(target) ? abi::nvptx::under_opencl(chip) : chip;
        return target;
    };
    if (needs.is_for_few_chips) return after({"sm_100", "sm_120"});
    const abi::Capabilities consumer = after({"sm_86", "sm_89", "sm_120"});
    return needs.shared_bytes > consumer.max_shared_bytes ? consumer : target;
}

Dialect choose_dialect(const Job& job) {
    const uint32_t version = job.settings.target.version;
    // The driver of a newer chip than these compiles the PTX of an older one.
    const auto older = llvm::reverse(chips);
    const auto chip = llvm::find_if(older, [&](const Chip& known) { return known.version <= version; });
    if (chip == older.end()) fail_internally(job.settings.target.name + " is older than every known chip");
    unsigned ptx_version = chip->first_ptx;
    for (const ir::Function& function : job.functions)
        if (function.cluster > 1) ptx_version = std::max(ptx_version, cluster_ptx_version);
    bool one_architecture = false;
    for (const ir::Instr* instr : foreign_code(job)) {
        if (instr->kind == ir::Kind::Extern) continue;
        ptx_version = std::max(ptx_version, foreign_ptx_version);
        for (const Demand& demand : demands) {
            if (!llvm::StringRef(instr->text).contains(demand.word)) continue;
            ptx_version = std::max(ptx_version, demand.ptx_version);
            one_architecture |= demand.one_architecture && version >= 90;
        }
    }
    return {chip->name() + (one_architecture ? "a" : ""), ptx_version};
}

} // namespace krn::codegen::nvptx
