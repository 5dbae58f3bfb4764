#pragma once

#include "runtime/abi/capabilities.hpp"

namespace krn::abi {

/// Whether an atomic can update both words of a 64-bit integer at once.
bool has_wide_atomics(const Capabilities& target);
/// Whether several sub-groups together make a product from shared memory, while their threads go on.
bool has_team_products(const Capabilities& target);

} // namespace krn::abi
