#pragma once

#include "compiler/schedule/job.hpp"

namespace krn::schedule {

/// The loads that are strided along a job's `across`, and follow memory along another axis.
struct Transposed {
    std::vector<const Instr*> loads;
    size_t down = 0;
    uint64_t bytes = 0; ///< For each point.
};
/// There are no loads unless tiles could hold them.
Transposed find_transposed(const Job& job);
/// Whether few tiles of 64 x 64 would be cut short by an edge.
Value suits_large_tiles(Job& job, size_t down);
/// Whether tiles take a permutation that keeps its last axis, since that is short.
Value suits_shuffled_tiles(Job& job);

} // namespace krn::schedule
