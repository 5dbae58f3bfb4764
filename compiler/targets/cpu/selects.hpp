#pragma once

#include <llvm/IR/Module.h>

namespace krn::codegen::cpu {

/// Without AVX-512, the back end makes a branch of the selects of scalar floats that share a condition. This makes
/// blends of them, which need SSE4.1.
void blend_shared_selects(llvm::Module& module);

} // namespace krn::codegen::cpu
