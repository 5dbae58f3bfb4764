// What the files of Ranges share.
#pragma once

#include "compiler/schedule/emit/lane_runs.hpp"
#include "compiler/schedule/job.hpp"

namespace krn::schedule {

/// The loop in which a lane of a ragged stage takes its share of the range.
struct LaneLoop {
    explicit LaneLoop(const Stage& stage);

    Instr* loop = nullptr;   ///< A float sum has another beside it, for ranges of more than one block.
    Instr* holder = nullptr; ///< The instruction of the body that is or has that loop.
    Value count = nullptr;   ///< Of the range's terms. It stands before the holder. Null if it has another form.
};

/// Whether it is the branch by which a float sum picks one of its two loops.
bool parts_lengths(const Instr* instr);

/// The host's memory through which the first launch passes its long ranges to the second.
struct Backlog {
    /// For so many pieces there are totals. A range that finds no room has all its pieces taken by one group.
    static constexpr int64_t room = 1 << 15;

    Value counts = nullptr;   ///< Of the items, and of the pieces that have asked for room. Both are I64.
    Value items = nullptr;    ///< Each is two I32: a row, and which of its pieces to take.
    Value arrivals = nullptr; ///< At the place of a range's first piece, how many are done.
    Values totals;            ///< Of each piece, for each scalar of each reduction.
};

struct RangeCode {
    Ranges schedule;
    size_t across;
    Value team_bits = nullptr; ///< The host's, if the call picks the team.
    std::unordered_map<const Stage*, LaneRuns> runs;
    Backlog backlog;
    Value takers = nullptr; ///< The groups of the second launch.

    void first(Emitter& e) const;
    void second(Emitter& e) const;
};

} // namespace krn::schedule
