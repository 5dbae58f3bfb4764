#pragma once

#include "runtime/abi/plan.hpp"

namespace krn::abi {

/// Throws krn::Error unless every register, step, site and entry that the plan names exists, and every step has the
/// operands that its kind needs.
void validate(const Plan& plan);
/// The same for the outline of the kernel that `plan` is for.
void validate(const Outline& outline, const Plan& plan);

} // namespace krn::abi
