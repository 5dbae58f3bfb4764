#pragma once

#include "compiler/codegen/simd.hpp"

namespace krn::codegen::cpu {

/// As Target::math. A scalar goes through the same code as a vector, so that a value has one result wherever it stands.
llvm::Value* emit_math(Builder& builder, const simd::VectorUnit& vectors, Op op, Operands operands, bool fast);

} // namespace krn::codegen::cpu
