// What compiled code asks of a device. It is read from the code, since a target's name does not tell: one variant for
// `sm_90` may run on that chip alone and the next on every later one, and few use all of a target's shared memory.
#pragma once

#include "runtime/abi/capabilities.hpp"
#include "runtime/abi/plan.hpp"

namespace krn::abi {

struct Needs {
    std::string architecture;  ///< Of PTX: `sm_80`, or `sm_90a` if it uses features that later chips lack.
    bool f64 = false;          ///< Known only of SPIR-V, since only its devices may have none.
    uint64_t shared_bytes = 0; ///< What a launch must ask for.
    uint32_t threads = 0;

    bool is_for_few_chips() const { return architecture.ends_with('a') || architecture.ends_with('f'); }
};

/// Of one entry in its image.
Needs needs_of(Family family, const Image& image, const Entry& entry);

/// Whether PTX for an architecture such as `sm_80`, `sm_90a` or `sm_100f` loads on the chip of that version.
bool ptx_loads_on(std::string_view architecture, uint32_t version);

} // namespace krn::abi
