// Forward mode transposes a `@backward`, which has a meaning only if that is linear in the gradients that it reads.
#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// The `number` of a Rule or a KernelRule that the library supplies.
constexpr uint64_t rule_of_library = 1;

/// For a Rule or a KernelRule. Fails at what makes a gradient that it gives other than linear. It cannot see into the
/// library's kernels, and takes those to be linear.
void require_linear(const Kernel& kernel, const Instr* rule);

} // namespace krn::array
