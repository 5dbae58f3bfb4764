#pragma once

namespace llvm {
class Function;
} // namespace llvm

namespace krn::codegen::nvptx {

/// Carries out the `asm` whose text speaks of its whole entry, and removes it:
/// - `.reqnctapercluster N`, which PTX takes only in an entry's heading.
/// - `.pragma "branchless_division";`. The assembler's exact division of f32 may call a slow path, so no work is moved
///   across it. Code with few threads cannot bear that, and gets the same bits by way of f64.
void grant_requests(llvm::Function& function);

} // namespace krn::codegen::nvptx
