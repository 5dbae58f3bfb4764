#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// What a region leaves to be seen to once its code is tidied.
struct Leftovers {
    Values checkpoints;  ///< The roots that hold them.
    Values unrepeatable; ///< Atomics whose old values are used, in steps that are run again.
    Block first_steps;   ///< They compute the size of the parameter for what is kept.
};

/// Appends the steps that stand for a Backward: its own, and then the way back through them. The outermost one of a
/// kernel that is half of a gradient (`abi::GradientName::Half`) becomes only that half.
Leftovers expand_backward(Kernel& kernel, Builder& b, Instr* region, bool is_outermost);

} // namespace krn::array
