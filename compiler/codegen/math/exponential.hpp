#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen {

/// `exp` of f32 scalars or vectors, from exactly rounded steps, with no call, division or table. Softmax and its kin
/// spend most of their time here.
llvm::Value* exp_f32(Builder& builder, llvm::Value* x);

} // namespace krn::codegen
