// The derivative of each operation on scalars. A slope is a number, so one rule serves both modes. Each rule is made of
// operations that have rules themselves, and stays right when it is differentiated again.
#pragma once

#include "compiler/ir/builder.hpp"

namespace krn::array {

/// A gradient or a tangent. That of a 16-bit float is an F32.
struct Derivative {
    ir::Value value = nullptr; ///< Null if it is surely 0.
    /// It may be a 0 that stands for a side that was not picked, which even a NaN slope must leave at 0.
    bool masked = false;
};

enum class Mode : uint8_t { Forward, Reverse };

constexpr ir::Scalar derivative_type(ir::Scalar type) {
    return type == ir::Scalar::F64 ? ir::Scalar::F64 : ir::Scalar::F32;
}

/// Whether a Compute on floats changes smoothly with this operand. Steps such as `floor` do not.
bool has_slope(const ir::Instr* operation, size_t operand);
/// `derivative` times the slope of a Compute at `operands`, along one of them.
Derivative times_slope(ir::Builder& b, const ir::Instr* operation, const ir::Values& operands, size_t operand,
                       Derivative derivative, Mode mode);
/// A gradient of 0 stays 0, whatever the slope is.
ir::Value times(ir::Builder& b, Derivative gradient, ir::Value slope);
Derivative plus(ir::Builder& b, Derivative left, Derivative right);
/// The derivative of a scalar of this type as a value, even if it is 0.
ir::Value or_zero(ir::Builder& b, Derivative derivative, ir::Scalar type);

} // namespace krn::array
