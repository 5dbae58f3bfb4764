#pragma once

#include "compiler/ir/ir.hpp"

namespace krn::passes {

/// For targets on which a thread may not end while others wait for it at a barrier or a shuffle. Afterwards each Check
/// and Poll that is left ends only threads that no other will wait for. It may need 4 bytes of shared memory in all.
/// It runs last, since later passes would not know that a failed thread's values break what was proved of them.
void contain_failures(ir::Function& function);

} // namespace krn::passes
