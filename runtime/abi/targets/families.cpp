#include "runtime/abi/targets/families.hpp"

#include "runtime/abi/targets/nvptx.hpp"

#include "runtime/abi/features.hpp"

#include <algorithm>
#include <array>

namespace krn::abi {
namespace {

/// In the order of Family.
constexpr std::array families = {&cpu_traits, &nvptx_traits, &amdgpu_traits, &spirv_traits, &wgsl_traits};

/// A bundle from a later release may hold other families beside these.
constexpr Traits unknown = {
    .suits = [](const Capabilities&, const Capabilities&, std::span<const uint32_t>) { return false; }};

} // namespace

std::span<const Traits* const> all_traits() { return families; }

const MachineModel& Traits::machine(const Capabilities& target) const {
    const auto later = std::ranges::upper_bound(machines.subspan(1), target.version, {}, &MachineModel::version);
    return this == &nvptx_traits && nvptx::is_for_opencl(target) ? nvptx::under_opencl(*std::prev(later))
                                                                 : *std::prev(later);
}

bool has_wide_atomics(const Capabilities& target) { return target.family != Family::Wgsl; }

bool has_team_products(const Capabilities& target) { return target.family == Family::Nvptx && target.version == 90; }

const Traits& Capabilities::traits() const {
    const auto number = static_cast<size_t>(family);
    return number < families.size() ? *families[number] : unknown;
}

} // namespace krn::abi
