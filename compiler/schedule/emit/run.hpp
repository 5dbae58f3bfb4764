#pragma once

#include "compiler/schedule/emit/emitter.hpp"
#include "compiler/schedule/emit/interior.hpp"

namespace krn::schedule {

/// Several axes that a narrow entry counts through as one. A position is split into indices with reciprocals from the
/// host, and in such a way that later passes see the position again in the offset of a dense array.
class Run {
public:
    /// The axes go from the outermost in. This adds the reciprocals to the launch's knobs.
    Run(const Job& job, std::vector<size_t> axes, Launch& launch);

    std::vector<size_t> axes;

    Value length(Emitter& e) const;
    /// Fills in its axes, for a position below its length.
    void place(Emitter& e, Point& point, Value position) const;

private:
    std::vector<Reciprocal> reciprocals; ///< Null for the first axis, and for those of constant extent.
};

} // namespace krn::schedule
