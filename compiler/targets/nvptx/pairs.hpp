#pragma once

namespace llvm {
class Function;
} // namespace llvm

namespace krn::codegen::nvptx {

/// Where two 16-bit floats are computed alike and then share a register, computes them together. That halves the work
/// of dequantising a product's operand. LLVM's own vectoriser gives up at the bytes that they are unpacked from.
void compute_in_pairs(llvm::Function& function);

} // namespace krn::codegen::nvptx
