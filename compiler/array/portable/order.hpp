#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// Whether the stage is a reduction whose bits `--fp portable` must keep from depending on its schedule.
bool needs_fixed_order(const Kernel& kernel, const Stage& stage);

} // namespace krn::array
