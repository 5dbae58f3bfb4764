// Sweeps in which the threads of a team are neighbours, and join their totals by shuffles.
#pragma once

#include "compiler/schedule/emit/sweeps.hpp"

namespace krn::schedule {

class Teams : protected Sweeps {
public:
    using Sweeps::Sweeps;

protected:
    Value row_count() { return e.bounded(b.product(e.extents_of(0, task.outer_axes, {})), most); }
    /// Gives each team of the grid a piece of a row.
    void locate(Value pieces);
    void join(Totals& totals) override { team()->integer() ? join_team(totals) : join_lanes(totals); }
    Values across_lanes(const Stage& stage, Values own, int64_t count);

private:
    Values with_lane(const Stage& stage, const Values& own, Value distance);
    void join_team(Totals& totals);
    void join_lanes(Totals& totals);
};

} // namespace krn::schedule
