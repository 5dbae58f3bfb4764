// What 16-bit floats allow in a chain's formulas.
#pragma once

#include "compiler/array/chains/formulas.hpp"

namespace krn::array::chains {

/// The 16-bit float that an f32 is known to equal, or null. If a `type` is given it has that, and may come from 8 bits.
Value narrowed(Builder& b, Value value, Scalar type = Scalar::Void);

/// An f32 that rounds to this 16-bit float.
Value before_rounding(Builder& b, Value value);

/// A weight with no care for the signs of its zeros: without `0 + x`, and without the `x == 0 ? 0 : x * scale` of
/// gradients. That is right only if the `scales` that it adds are finite.
Value without_zeros(Formulas& formulas, Value weight, Values& scales);

/// A quicker formula for a value that is about to be rounded to 16 bits, where a few of f32's last bits do not show.
/// It is computed for many values of the `varying` ones. The parts of `exact` are needed anyway, and stay as they are.
Value roughened(Formulas& formulas, Value value, const Values& varying, const Values& exact);

} // namespace krn::array::chains
