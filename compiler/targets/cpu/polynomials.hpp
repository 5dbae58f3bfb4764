// Functions of f32 scalars or vectors that activations and losses are made of. SLEEF's carry twice the precision, and
// take several times as long. These need `fma`, and keep within 2 ULP.
#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen::cpu {

llvm::Value* log_f32(Builder& builder, llvm::Value* x);
llvm::Value* tanh_f32(Builder& builder, llvm::Value* x);
llvm::Value* erf_f32(Builder& builder, llvm::Value* x);

} // namespace krn::codegen::cpu
