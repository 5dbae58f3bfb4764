// libclc, and the repairs that it needs. It serves `--fp portable`, and NVIDIA's GPUs where there is no CUDA toolkit.
#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen {

/// The parts that kernels use, built into the compiler.
std::string_view embedded_libclc();

/// Runs one of the library's functions as it is.
using LibraryCall = llvm::function_ref<llvm::Value*(Op, Operands)>;
/// As Target::math.
llvm::Value* with_repairs(Builder& builder, Op op, Operands operands, LibraryCall call);

/// The same on scalars, as a call that `link_libclc` resolves.
llvm::Value* call_libclc(Builder& builder, Op op, Operands operands);
void link_libclc(llvm::Module& module);

} // namespace krn::codegen
