// Rewrites of the steps of a Backward into stages that are easier to reverse. Each gives false if it leaves the stage
// alone, and otherwise appends what takes its place.
#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// A long sum in device code is taken in blocks. These are the `text` of the For over one block, and of the Sets that
/// move its sum into a compensated total.
constexpr std::string_view in_blocks = "block";
constexpr std::string_view banks_sum = "bank";

/// Turns a reduction whose gradient has no formula into two `let`s that loop: over the terms of each piece, and over
/// the pieces. Those are `reduce`, and `prod` of complex numbers.
bool reduce_in_loops(Kernel& kernel, Builder& b, Stage& stage);
/// Turns a `forall` that writes only at its own points into a `let` and assignments, so that its reads can become
/// gathers.
bool assign_pointwise(Kernel& kernel, Builder& b, Stage& stage);

/// Makes a reduction of each loop in the stage that only sums, over a range that the host knows, so that its reads can
/// become gathers. The loop still gives the values, and the reduction only the derivatives.
bool sum_in_stages(Kernel& kernel, Builder& b, Stage& stage);

/// Applies all three.
void prepare_for_reversal(Kernel& kernel, Block& steps);

/// The `number` of the Detach by which `detach_shifts` marks a stage.
constexpr uint64_t only_shifts = 1;
/// For both modes: makes a constant of each maximum or minimum whose value cancels from all that the steps write.
void detach_shifts(Kernel& kernel, const Block& steps);
bool is_shift(const Stage& stage);
bool is_extreme(const Stage& stage);

} // namespace krn::array
