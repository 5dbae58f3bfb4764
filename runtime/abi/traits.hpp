// What the checker, the passes and the loader may ask of a target. Each family answers in runtime/abi/targets.
#pragma once

#include "runtime/abi/capabilities.hpp"
#include "runtime/abi/machine_model.hpp"

#include <span>
#include <string_view>

namespace krn::abi {

/// What an image asks of a device. It is read from the code, since a target's name does not tell: one variant for a
/// chip may run on that chip alone, and the next on every later one.
struct ImageNeeds {
    std::string architecture;      ///< The one that the code names, if it names any.
    bool is_for_few_chips = false; ///< It uses features that later chips lack.
    bool f64 = false;              ///< Known only where a device may have none.
};

/// What all the targets of one family have in common.
struct Traits {
    std::string_view name;             ///< In a kernel, `target.NAME` is true.
    std::string_view version_name;     ///< `target.VERSION_NAME` is `Capabilities::version`. It may be empty.
    std::string_view code_ending;      ///< Of a file that holds one image.
    std::string_view assembly_comment; ///< What starts a comment in its assembly.
    std::string_view example;          ///< One of its targets, as `--target` spells it.
    bool needs_chip = true;            ///< Whether users must name a chip. If not, `example` is the default.

    /// A thread of the host runs a whole group, with a sub-group in the lanes of its vectors, and can call the host.
    bool runs_on_host = false;
    bool has_sanitizer = false;
    /// A thread may end while others wait for it at a barrier or a shuffle.
    bool threads_may_end_early = true;
    /// A thread's neighbouring loads or stores are faster as one wide access.
    bool merges_accesses = true;
    /// Short loops that wait on global memory are faster unrolled, and the back end does not unroll them by itself.
    bool unrolls_loads = false;
    /// A division of `f32` is a routine of many instructions, and `fma` rounds once.
    bool divides_slowly = false;
    /// A launch can queue work, so a kernel-level loop needs no host.
    bool repeats_work = false;

    std::span<const MachineModel> machines; ///< By rising version.
    const MachineModel& machine(const Capabilities& target) const;

    /// Whether what was compiled for `code` is worth trying on a device of the same family.
    bool (*suits)(const Capabilities& code, const Capabilities& device, std::span<const uint32_t> subgroup_sizes);
    /// Among the targets that suit a device, one with a higher rank is tried first.
    uint32_t (*rank)(const Capabilities& code) = [](const Capabilities& code) { return code.version; };
    ImageNeeds (*needs)(std::string_view image) = [](std::string_view) { return ImageNeeds(); };
    /// Whether the device can load an image with this `ImageNeeds::architecture`.
    bool (*loads)(std::string_view architecture, const Capabilities& device) = [](std::string_view,
                                                                                  const Capabilities&) { return true; };
    /// Whether a group that waits for one that started earlier is sure to see it go on.
    bool (*promises_progress)(const Capabilities& target) = [](const Capabilities&) { return true; };
    /// The target's name in a message, with whatever else tells it from others of that name.
    std::string (*describe)(const Capabilities& target) = [](const Capabilities& target) { return target.name; };
};

/// Of every family, by its number.
std::span<const Traits* const> all_traits();

} // namespace krn::abi
