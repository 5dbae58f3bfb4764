// Device code for reductions. A team of threads shares a row, or several rows at once, and a row is one or more lines
// of columns. Each kind of schedule says which rows a thread takes, and how its team joins their totals.
#pragma once

#include "compiler/schedule/emit/emitter.hpp"

namespace krn::schedule {

/// The host's values that cut each row into `pieces`, each of `chunk` columns in `lines` lines. All are null if the
/// rows stay whole.
struct Cut {
    Value chunk = nullptr;
    Value pieces = nullptr;
    Value column_pieces = nullptr;
    Value lines = nullptr;
    Values partials;

    /// About `wanted` pieces, none much under `least` elements. A piece within a line starts on a multiple of that.
    static Cut of(const Job& job, Value wanted, Value least);
    Values knobs() const;
};

/// Whether what the launch itself wrote can make the stage fail, stray or never end. A team past the last row has no
/// true totals, so it may not run such a stage.
bool relies_on_totals(const Task& task, const Stage& stage);

class Sweeps {
public:
    Sweeps(Emitter& e, size_t across, int64_t width, Cut cut = {}, AxisRange unrolled = {});
    Sweeps(const Sweeps&) = delete;
    virtual ~Sweeps() = default;

protected:
    /// The running result of each reduction of a sweep, for each of a thread's rows.
    using Totals = std::vector<std::vector<Values>>;

    Emitter& e;
    Builder& b;
    const Task& task;
    const Values& extents;
    const int64_t most;
    const size_t across;
    int64_t width; ///< Along the columns.
    const Cut cut;
    const AxisRange unrolled;

    // A kind sets these, and then calls `emit`.
    std::vector<Point> rows;
    Values owned; ///< If not empty, false for each row that another thread stores.
    Value team_bits;
    Value member;  ///< This thread's place in its team.
    Value is_real; ///< False in a team past the last row, which repeats that row and stores nothing.
    Value leads;   ///< False in a team that shares its row with another, which stores the row's results.
    Value piece = nullptr;
    int64_t least_at_once = 1; ///< Vectors that a thread loads together, however long the body.

    Value first_column = nullptr, end_column = nullptr, first_line = nullptr, end_line = nullptr;
    /// If set, those columns are counted from this one, and hold whole vectors.
    Value origin = nullptr;

    std::vector<const Stage*> stages; ///< Of the sweep being built.

    void emit();
    /// Finds the columns and lines that the team takes.
    virtual void locate_piece();
    /// A thread's totals over its share of each row.
    virtual Totals sweep();
    virtual void add_lines(const Totals& totals);
    /// Leaves the same bits in every thread of a team.
    virtual void join(Totals& /*totals*/) {}
    /// Takes the terms of a reduction down the columns. Only a band of rows has any.
    virtual void add_down(const Stage&, const std::vector<Point>&, const std::vector<Values>& /*terms*/) {}

    Value team() const { return b.compute(Op::Shl, {b.i64(1), team_bits}); }
    Value pieces() { return cut.pieces ? e.knob(cut.pieces) : b.i64(1); }
    /// Brings a place that may lie past the last of `count` back to that one.
    Value within(Value place, Value count);
    std::vector<const Stage*> reductions() const;
    Values part(const Stage& stage, Stage::Part which, const Values& left = {}, const Values& right = {});
    Values combine(const Stage& stage, const Values& left, const Values& right);
    /// A total with one more of what the stage's body yields.
    Values with_term(const Stage& stage, Values total, const Values& term);
    Values choose(Value condition, const Values& yes, const Values& no);
    /// Runs the sweep's stages at the vectors that start at these places, and reduces over those that are `wanted`.
    Totals at(const std::vector<Point>& starts, const Values& wanted = {});
    Totals at_columns(const Point& line, const Values& columns, const Values& wanted = {});
    Totals variables_for(Totals values);
    void assign(const Values& variables, const Values& values);
    Totals read(Totals variables);
    void add(const Totals& variables, const Totals& more);
    void accumulate(const Totals& variables, Value begin, Value end, Value step,
                    const std::function<Totals(Value)>& body);
    int64_t vectors_at_once() const;

private:
    Values pairwise(const Stage& stage, std::span<const Values> items);
    /// Variables that hold the identities.
    Totals fresh();
    Totals stream_line(const Point& line);
    void finish(Totals totals, Emitter::Stores& row_stores);
};

} // namespace krn::schedule
