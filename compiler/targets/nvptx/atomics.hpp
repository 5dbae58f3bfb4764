#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen::nvptx {

/// The back end writes every native `atomicrmw` as relaxed and of device scope. This spells out in PTX those that need
/// more.
void spell_out_atomics(llvm::Function& function, uint32_t version);

} // namespace krn::codegen::nvptx
