// What one launch does, whichever way it is spread over threads.
#pragma once

#include "compiler/array/fusion/fusion.hpp"
#include "compiler/schedule/guarded_loads.hpp"

namespace krn::schedule {

using namespace array;

/// The first axis, and the one after the last.
using AxisRange = std::pair<size_t, size_t>;

/// Fused stages, over axes. An axis stands for a run of the stages' indices that memory lays out as one.
struct Task {
    struct Axis {
        Value extent;
        size_t index; ///< The last of its run. The others are 0 throughout.
    };
    std::vector<Fusion::Member> members;
    std::vector<Axis> axes;
    size_t outer_axes = 0;
    size_t rank = 0; ///< The stages' own indices, of which `row_rank` are the row's.
    size_t row_rank = 0;
    Values inputs; ///< The host's values that it uses.
    std::unordered_set<Value> written;
    /// Temporaries whose values pass from stage to stage in registers, and so have no memory.
    std::unordered_set<Value> in_registers;
    std::vector<GuardedLoad> guarded;

    Task(Builder& b, Accesses& accesses, const Fusion& fusion);
    bool sweeps(const Stage& stage) const { return stage.indices.size() > row_rank; }
    bool reduces() const { return outer_axes < axes.size(); }
    bool keeps_order() const;
    bool is_online() const;
    bool is_ragged() const;
    /// The scalars in a result of each of its reductions down the columns.
    size_t crosswise_leaves() const;
    bool has_one_line() const { return axes.size() == outer_axes + 1; }
    /// The last so many of the axes that it reduces over, or the `leading` ones.
    AxisRange window(size_t count, bool leading = false) const {
        return leading ? AxisRange(outer_axes, outer_axes + count) : AxisRange(axes.size() - count, axes.size());
    }
    const Stage& first() const { return *members[0].stage; }
    /// The extents of axes `begin` to `end`, but for those in `skipped`.
    Values extents(size_t begin, size_t end, std::initializer_list<size_t> skipped = {}) const;
};

} // namespace krn::schedule
