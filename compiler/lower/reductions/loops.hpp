// A reduction, or a lane's share of one, as loops in one thread.
#pragma once

#include "compiler/lower/reductions/reduction.hpp"

namespace krn::lower {

class Loops {
public:
    Loops(Context& cx, Reduction& reduction) : cx(cx), b(cx.b), reduction(reduction), node(reduction.node) {}

    bool is_scalar_sum = false; ///< Of floats over a ragged range, on a core.

    /// The trips of one level of a loop.
    Span level(size_t d);
    /// Reduces over the binders from `first` on, in index order. Of the first, it takes one trip in `lanes`.
    Values serial(size_t first, Values trips, Value lane = nullptr, Value lanes = nullptr);
    Values with_shared_ties(Values extremes);

private:
    Context& cx;
    Builder& b;
    Reduction& reduction;
    const dsl::expr::Reduce& node;
    int64_t copies = 1; ///< How often unrolling repeats the code being written.

    Values read(Values variables);
    Values fresh(const Values& leaves);
    /// Moves each running sum into its total, and leaves behind what rounding lost of it, as Kahan does.
    void bank(const Values& totals, const Values& running);
    /// A ragged range is mostly one block, for which a short body gets a loop of its own.
    void add_in_blocks(const Span& trips, bool is_ragged, const std::function<void(Value)>& add, const Body& end_block);
    /// A core spends most of a short range's time around its loop, so that gets the plainest one. In a longer range two
    /// sums take the terms in turn, so that neither waits for the other. The result is left in `running`.
    void add_on_core(const Span& span, const std::function<void(Value)>& add, Value total, Value running);
    /// The `end` in a count of `max(end, begin) - begin`.
    Value end_of(const Span& span);
    /// Where code is differentiated, a short loop is unrolled, so that its subscripts can be solved. That gives null.
    Instr* for_trips(Value from, Value count, Value step, const std::function<void(Value)>& body);
};

} // namespace krn::lower
