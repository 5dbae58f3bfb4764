// Brings an entry's control flow into the shape that WGSL allows.
#pragma once

#include "compiler/ir/ir.hpp"

#include <unordered_set>

namespace krn::codegen::wgsl {

struct Shaped {
    /// It has no Check or Poll, and each Exit leaves the innermost region or ends the thread. A SubgroupBarrier remains
    /// only where some sub-groups may be elsewhere.
    ir::Function function;
    /// Each If and For that decides whether a barrier is reached, by operands that all threads agree on though WGSL's
    /// analysis cannot tell.
    std::unordered_set<const ir::Instr*> doubted;
    /// Each Barrier that must order global memory too.
    std::unordered_set<const ir::Instr*> orders_storage;
};

Shaped shape(const ir::Function& original);

} // namespace krn::codegen::wgsl
