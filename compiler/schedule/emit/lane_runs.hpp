// A lane's share of a ragged range, as aligned vectors in place of every nth term. The terms that a vector has outside
// the range are left out.
#pragma once

#include "compiler/schedule/emit/emitter.hpp"

namespace krn::schedule {

class LaneRuns {
public:
    /// `loop` goes from the lane to the count of terms. Gives nothing unless all that moves with it, gathers aside, is
    /// read at one position of aligned arrays.
    static std::optional<LaneRuns> of(const Job& job, Instr* loop);

    /// Takes the place of a copy of the loop by `outer`. The count must be at most `most_terms`.
    void emit(Emitter& e, Cloner& outer, int64_t most_terms) const;

private:
    Instr* loop = nullptr;
    Block loading;
    Block adding;
    Block arithmetic; ///< What `loading` computes from the indices alone.
    Block bounds;     ///< The checks among that, which hold throughout if they do at both ends.
    Block streams;    ///< The loads that become vectors.
    int64_t width = 0;

    Cloner at_term(Cloner cloner, Value term) const;
    /// Gives whether a check has failed.
    Value add_vectors(Emitter& e, const Cloner& outer, Value start, Value count, const Values& vectors,
                      const Values& exist) const;
};

} // namespace krn::schedule
