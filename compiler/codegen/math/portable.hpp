#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen {

/// An approximate operation of f32 or f64 scalars or vectors, with the same bits on every target.
llvm::Value* portable_math(Builder& builder, Target& target, Op op, Operands operands);

} // namespace krn::codegen
