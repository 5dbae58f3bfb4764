// What the host's side of Rows tells the device's.
#pragma once

#include "compiler/schedule/emit/sweeps.hpp"
#include "compiler/schedule/schedules.hpp"

namespace krn::schedule {

/// Each set is the loads of one element in several sweeps.
using RepeatedLoads = std::vector<std::vector<const Instr*>>;

struct RowCode {
    Rows schedule;
    size_t across;
    Value team_bits; ///< The host's, if the team adapts.
    Cut cut;
    /// The first of each set leaves its value in shared memory, where the others find it.
    RepeatedLoads parked;
    size_t repeated = 0;
    Value band = nullptr; ///< The host's count of the rows that a team takes, if it keeps the totals of their columns.
    Values partials;      ///< Where it leaves those.

    void operator()(Emitter& e) const;
};

} // namespace krn::schedule
