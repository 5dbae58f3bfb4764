// What the passes share that turn one instruction into plain accesses to the runtime's memory.
#pragma once

#include "compiler/ir/builder.hpp"

namespace krn::passes {

/// Builds the function's blocks anew. `replace` sees each instruction, and gives true if it has built what stands for
/// it.
void expand(ir::Function& function, const std::function<bool(ir::Builder&, ir::Instr*)>& replace);

/// U64: the value's `abi::Bits`.
ir::Value as_bits(ir::Builder& b, ir::Value value);
ir::Value from_bits(ir::Builder& b, ir::Value bits, ir::Scalar type);

/// A relaxed atomic access. The operands are those of Kind::Atomic.
ir::Value atomic(ir::Builder& b, ir::AtomicOp op, ir::Scalar type, ir::Values operands,
                 ir::Reach reach = ir::Reach::Device);

} // namespace krn::passes
