#pragma once

#include "runtime/abi/scalar.hpp"

namespace krn::abi {

/// An approximate operation, rounded to the nearest float of `type`. So constants and the host's values do not depend
/// on the machine or on its C library.
Bits nearest_result(Op op, Scalar type, double a, double b);

} // namespace krn::abi
