// Sub-groups for drivers that have none to rely on.
#pragma once

#include "compiler/ir/ir.hpp"

namespace krn::codegen {

bool has_subgroup_operations(const ir::Function& function);

/// The same function with no sub-group operation: values go through shared memory, between barriers of the whole group.
/// So all threads take every path that has such a barrier, and those that have no business there only keep step.
/// It takes 8 more bytes of shared memory for each thread, and up to 16 besides.
ir::Function in_lockstep(const ir::Function& function);

} // namespace krn::codegen
