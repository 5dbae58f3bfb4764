// Ranges that differ from row to row, such as `start[i]..start[i + 1]`, and that several threads may share.
#pragma once

#include "compiler/lower/context.hpp"

namespace krn::lower {

struct RaggedRange {
    const Stage& stage;     ///< Its indices so far are the row's.
    const ir::Block& alone; ///< The reduction as one thread would make it.
    Span span;              ///< In that block.
    Value ranges;           ///< The host's count of them.
};

/// The host's count of the threads that should take turns along each range, or null if each had better have one.
Value lanes_for(Context& cx, const RaggedRange& range);
/// If `element` always reads a `let` that follows a product of matrices point by point, with `index` and each of `row`
/// among its subscripts, gives its size along `index`. Otherwise null.
Value row_of_scores(const Kernel& kernel, const ir::Block& element, Value index, const Values& row);
/// On a GPU, asks that a lane's loop load the terms of several trips before it adds the first. Its body has no blocks
/// or effects.
void overlap_trips(Context& cx, Instr* loop);

} // namespace krn::lower
