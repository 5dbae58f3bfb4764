#pragma once

#include "compiler/array/fusion/fusion.hpp"

namespace krn::array {

/// A group that reduces over one index, with the assignments that follow it as its last sweep, if they have the same
/// indices in another order. So a softmax over channels can be one launch, where the channels are few enough to hold.
std::optional<Fusion> follow_columns(Kernel& kernel, Builder& b, Accesses& accesses, const Fusion& columns,
                                     const Fusion& after);

} // namespace krn::array
