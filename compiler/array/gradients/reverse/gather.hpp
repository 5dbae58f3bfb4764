// The gradients of what a stage reads. Each is gathered from the points that read it wherever the subscripts can be
// solved, and else added by those points with atomics.
#pragma once

#include "compiler/array/gradients/device/pull_back.hpp"
#include "compiler/array/gradients/reverse/shadows.hpp"

namespace krn::array {

/// The gradients of a body's results at a point. It writes device code.
using Seeds = std::function<std::vector<Derivative>(const Values& point)>;

/// Adds to the gradients of all that the stage's body reads. The body ends in a Yield. With `has_row_seed` there is one
/// seed, which uses only the stage's outer indices.
void gather(Shadows& shadows, const Stage& stage, const Seeds& seeds, bool has_row_seed = false);

/// What makes the shares of a gather sums of products.
struct OtherFactor {
    /// The point is in the stage only if `reads`. `worked_out` has a bit for each index that may be outside.
    std::function<Value(const Values& point, Value reads, uint32_t worked_out)> at;
    std::function<void(Stage& shares)> finish;
};
/// The same, if the body is one read through a window, as in a convolution. Otherwise it gives false.
bool gather_window(Shadows& shadows, const Stage& stage, const Seeds& seeds, const OtherFactor& other);
/// The same for a product of matrices, whose gradients are products too. False if it cannot be taken as one.
bool gather_product(Shadows& shadows, const Stage& sum);
/// The same for any Value or Reduce, from the gradients of its own results.
void pull_back_stage(Shadows& shadows, const Stage& stage);

} // namespace krn::array
