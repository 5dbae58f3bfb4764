#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::schedule {

/// A load under conditions, which cannot fail, and whose position and conditions can be found before its branch.
/// Neighbouring points can then load an aligned vector if any of them wants its element, and the points of a
/// padded window can share their loads.
struct GuardedLoad {
    const ir::Instr* load;
    const ir::Instr* branch; ///< The outermost.
    std::vector<std::pair<ir::Value, bool>> conditions;
    bool is_used_there = false; ///< The branch computes with it, and so would wait for it.
};

std::vector<GuardedLoad> find_guarded_loads(const array::Kernel& kernel, const array::Stage& stage,
                                            const std::unordered_set<ir::Value>& written);

} // namespace krn::schedule
