// Calls that LLVM's SPIR-V back end turns into single instructions.
#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen::spirv {

/// As the SPIR-V specification numbers them.
enum Scope : uint8_t { CrossDevice, Device, Workgroup, Subgroup };

/// The memory semantics of an ordering, over both shared and global memory.
uint32_t semantics(llvm::AtomicOrdering order);

/// Calls the built-in `name`, whose mangled name follows from the operands. Integers count as unsigned.
llvm::CallInst* call_built_in(Builder& builder, llvm::Type* result, llvm::StringRef name, Operands operands);

/// Gives the call and its callee the convention of built-ins.
llvm::CallInst* use_spir_convention(llvm::CallInst* call);

/// Turns LLVM's atomics and fences into built-ins. The back end makes plain accesses of atomic loads and stores, and
/// gives the rest orderings that cover no memory.
void rewrite_atomics(llvm::Function& function);

} // namespace krn::codegen::spirv
