#pragma once

#include <llvm/IR/Module.h>

namespace krn::codegen::cpu {

/// Gives each function that the module calls, or that the back end will call for it, a body that jumps through the
/// table of `abi::cpu::Import`s. It must run after the optimiser.
void route_imports(llvm::Module& module, uint32_t level);

} // namespace krn::codegen::cpu
