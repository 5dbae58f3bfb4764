#pragma once

#include <string>
#include <string_view>

namespace llvm {
class Function;
} // namespace llvm

namespace krn::codegen::nvptx {

/// Keeps the back end from dropping the test of a shift's amount. Run it after the optimiser, which would undo it.
void mask_chosen_shifts(llvm::Function& function);

/// Rewrites the instructions that NVIDIA's assembler gets wrong.
std::string repair(std::string_view ptx);

} // namespace krn::codegen::nvptx
