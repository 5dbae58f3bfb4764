#include "compiler/schedule/emit/sweeps.hpp"
#include "compiler/schedule/job.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::schedule {
namespace {

// The shared memory in which a group may join its teams.
constexpr uint64_t most_joined_bytes = 32768;
// The pieces of this many rows fill the device even if each group reads whole sectors of memory.
constexpr int64_t many_rows = 1024;
// A core's prefetcher follows this many runs of memory at once, so it takes a large array in such bands.
constexpr int64_t rows_in_a_band = 32;
constexpr int64_t least_wide_row = 64;
constexpr int64_t least_uncached = 1 << 18;

/// A team is 2^y_bits threads, and 2^x_bits teams lie side by side.
struct Shape {
    Value x_bits;
    Value y_bits;
    Value pieces; ///< Into how many each row would be cut to fill the device.
};

uint64_t joined_bytes(const Task& task, uint64_t threads) {
    uint64_t bytes = 0;
    for (const Fusion::Member& member : task.members)
        if (member.stage->role == Stage::Role::Reduce)
            for (const Scalar type : member.stage->instr->results) bytes += abi::size_of(type) * threads;
    return bytes;
}

Vectors vectors_of(const Job& job, uint32_t width) {
    Vectors vectors = job.vectors_along(job.down, width);
    if (vectors.width > 1) vectors.multiples.push_back(job.extent(job.down));
    return vectors;
}

/// Whether a core would go down a wide array that its cache cannot hold, and use only a vector of each row. The array
/// must be as large as the task, or the pieces' totals could outgrow it, as they would for a long window.
Value strides_through_memory(const Job& job) {
    Builder& b = job.b;
    Value is_read_once = b.boolean(false);
    if (!job.machine.has_cores() || job.joins || !job.task.has_one_line() || job.task.is_ragged()) return is_read_once;
    Value terms = b.mul(job.rows, job.length);
    for (const Access* access : job.in_memory())
        if (!access->writes && job.step_of(*access, job.down) == 1 && !job.step_of(*access, job.across))
            is_read_once = b.either(is_read_once, b.le(terms, job.kernel.roots.at(access->root).span));
    Value is_wide = b.le(b.i64(least_wide_row), job.extent(job.down));
    Value is_large = b.both(b.le(b.i64(4 * rows_in_a_band), job.length), b.le(b.i64(least_uncached), terms));
    return b.both(is_read_once, b.both(is_wide, is_large));
}

Columns best_for(const Job& job) {
    const Task& task = job.task;
    Columns best{.threads = job.group_of(block_threads),
                 .cut = !job.in_pieces            ? 0U
                        : job.machine.has_cores() ? 16U
                                                  : 64U};
    const uint64_t bytes = joined_bytes(task, best.threads);
    const uint64_t room = std::min(most_joined_bytes, job.target.max_shared_bytes / 2);
    best.width = job.vectors_along(job.down).width;
    while (best.width > 1 && bytes * best.width > room) best.width /= 2;
    if (!job.machine.has_cores() && bytes <= room && (task.has_one_line() || !task.keeps_order()))
        best.team = best.threads;
    // Code for vector lanes is several times as slow to compile, so it gets the room of that many rows.
    if (job.machine.has_cores() && job.narrow && !job.in_pieces) best.unrolled = job.window(4).first;
    return best;
}

Shape shape_of(const Job& job, const Columns& columns, Value width) {
    Builder& b = job.b;
    const int64_t resident = job.machine.resident_threads;
    Value teams = b.max(b.div(job.rows, width), b.i64(1));
    Value all = b.i64(std::countr_zero(columns.threads));
    Value lanes = job.machine.has_cores() ? all : job.bits_for(b.div(job.extent(job.down), width), all);
    Value y_bits = b.i64(0);
    if (columns.team > 1) {
        // A team grows until the device is full and a sub-group reads one run of memory. It leaves each member some
        // columns, and enough teams side by side to read whole cache lines.
        Value fills = job.bits_for(b.cdiv(job.processors(std::max<int64_t>(resident, columns.threads)), teams), all);
        Value wanted = b.max(fills, b.sub(b.i64(std::countr_zero(job.target.subgroup_size)), lanes));
        Value side_by_side = job.joins ? b.select(b.lt(job.rows, b.i64(many_rows)), b.i64(1), b.i64(3))
                                       : b.i64(std::countr_zero(job.machine.cache_line_bytes / 4));
        Value room = b.sub(all, b.min(lanes, side_by_side));
        if (columns.team < columns.threads) room = b.min(room, b.i64(std::countr_zero(columns.team)));
        y_bits = job.bits_for(b.cdiv(job.extent(job.across), b.i64(job.joins ? 4 : 8)),
                              b.max(b.min(wanted, room), b.i64(0)));
    }
    // With vectors, fewer threads keep memory busy, and each more pays again for joining its team.
    Value each = job.machine.has_cores() ? b.i64(128)
                                         : b.select(b.lt(b.i64(1), width), b.i64(resident / 2), b.i64(2 * resident));
    Value pieces = b.div(b.mul(job.processors(1), each), b.compute(Op::Shl, {teams, y_bits}));
    return {b.min(lanes, b.sub(all, y_bits)), y_bits,
            b.select(strides_through_memory(job), b.div(job.length, b.i64(rows_in_a_band)), pieces)};
}

class ColumnSweeps final : Sweeps {
public:
    ColumnSweeps(Emitter& emitter, const Columns& columns, size_t across, size_t down, const Shape& shape,
                 const Cut& cut)
        : Sweeps(emitter, across, 1, cut, emitter.task.window(columns.unrolled)), columns(columns), down(down),
          shape(shape) {}

    void run() {
        team_bits = e.knob(shape.y_bits);
        locate(pieces());
        if (!works_alone()) return emit();
        e.when(std::exchange(is_real, b.boolean(true)), [&] {
            e.below(rows[0][down], extents[down]);
            emit();
        });
    }

private:
    Columns columns;
    size_t down;
    Shape shape;

    /// Such a thread meets no other, so one past the last row need not repeat that row. A CPU's lanes are then seen to
    /// read neighbours.
    bool works_alone() const { return columns.team == 1 && columns.width == 1; }
    void locate(Value pieces);
    void join(Totals& totals) override;
};

// A group's threads go along `down`, then through a team(), and any that are left take further planes and pieces.
void ColumnSweeps::locate(Value pieces) {
    const size_t outer = task.outer_axes;
    Value lane_bits = e.knob(shape.x_bits);
    const auto [lane, beyond_lanes] = e.split(e.thread(), lane_bits);
    const auto [own, beyond_team] = e.split(beyond_lanes, team_bits);
    member = own;
    Value slot = b.add(b.mul(e.group(0), b.compute(Op::Shl, {b.i64(1), lane_bits})), lane);
    Value first = e.bounded(b.mul(slot, b.i64(columns.width)), most);
    is_real = b.lt(first, extents[down]);

    Value planes = e.bounded(b.product(e.extents_of(0, outer, {down})), most);
    Value layers = e.split(e.split(b.i64(columns.threads), lane_bits).second, team_bits).second;
    Value layer = e.group(1);
    if (layers->integer() != 1)
        layer =
            within(e.bounded(b.add(b.mul(layer, layers), beyond_team), most), e.bounded(b.mul(planes, pieces), most));
    piece = cut.pieces ? b.div(layer, planes) : b.i64(0);
    Point row(outer);
    e.unflatten(row, 0, outer, {down}, e.below(cut.pieces ? b.rem(layer, planes) : layer, planes));
    Value last = e.bounded(b.sub(extents[down], b.i64(columns.width)), most);
    for (int64_t k = 0; k < columns.width; ++k) {
        row[down] = works_alone() ? first : b.add(b.min(first, last), b.i64(k));
        rows.push_back(row);
    }
}

// A tree in which neighbours meet first, which keeps their order.
void ColumnSweeps::join(Totals& totals) {
    if (team()->integer() == 1) return;
    const auto all = reductions();
    const Totals variables = variables_for(totals);
    Value thread = e.thread();
    Value lanes = b.compute(Op::Shl, {b.i64(1), e.knob(shape.x_bits)});
    Totals shared = totals;
    const auto each = [&](const std::function<void(size_t, size_t)>& body) {
        for (size_t s = 0; s < all.size(); ++s)
            for (size_t r = 0; r < rows.size(); ++r) body(s, r);
    };
    const auto fetch = [&](size_t s, size_t r, Value slot) {
        Values leaves;
        for (size_t k = 0; k < shared[s][r].size(); ++k)
            leaves.push_back(b.load(all[s]->instr->results[k], shared[s][r][k], slot));
        return leaves;
    };
    const auto publish = [&](size_t s, size_t r, const Values& leaves) {
        for (size_t k = 0; k < leaves.size(); ++k) b.store(shared[s][r][k], thread, leaves[k]);
    };
    each([&](size_t s, size_t r) {
        for (Value& slots : shared[s][r]) slots = e.share(columns.threads * abi::size_of(slots->type), "totals");
    });
    e.when(b.lt(b.i64(0), team_bits), [&] {
        each([&](size_t s, size_t r) { publish(s, r, totals[s][r]); });
        b.emit(Kind::Barrier, Scalar::Void);
        e.loop(b.i64(0), team_bits, b.i64(1), [&](Value level) {
            e.when(b.eq(e.split(member, b.add(level, b.i64(1))).first, b.i64(0)), [&] {
                const Totals before = read(variables);
                Value partner = b.add(thread, b.compute(Op::Shl, {lanes, level}));
                each([&](size_t s, size_t r) {
                    const Values joined = combine(*all[s], before[s][r], fetch(s, r, partner));
                    assign(variables[s][r], joined);
                    publish(s, r, joined);
                });
            });
            b.emit(Kind::Barrier, Scalar::Void);
        });
        each([&](size_t s, size_t r) { assign(variables[s][r], fetch(s, r, b.sub(thread, b.mul(member, lanes)))); });
    });
    totals = read(variables);
}

} // namespace

std::string Columns::summary(const Job& /*job*/) const {
    return fmt::format("{} for each {}, neighbouring rows side by side",
                       team == 1 ? "a thread" : fmt::format("up to {} threads", team),
                       cut != 0 ? "piece of a row" : "row");
}

void Columns::list(Job& job, Candidates& candidates) {
    if (!job.task.reduces() || job.task.outer_axes == 0) return;
    const auto pays = [](Job& own) {
        return own.joins ? always(own) : own.b.both(own.down_columns, own.b.negate(Rows::are_tiny(own)));
    };
    Columns best = best_for(job);
    if (best.width > 1) candidates.push_back({best, pays});
    best.width = 1;
    candidates.push_back({best, pays});
    candidates.push_back({Columns{.threads = best.threads, .cut = best.cut}});
}

Value Columns::wanted_pieces(Job& job) {
    Builder& b = job.b;
    const Columns best = best_for(job);
    return shape_of(job, best, b.select(best.fits(job), b.i64(best.width), b.i64(1))).pieces;
}

Value Columns::want_bands(Job& job) { return job.b.both(job.down_columns, strides_through_memory(job)); }

std::string_view Columns::refusal(Job& job) const {
    const Task& task = job.task;
    if (!task.reduces() || task.outer_axes == 0) return "it is for reductions with many results";
    if (!is_power_of_two(team, 1, threads)) return "`team` must be a power of two, up to `threads`";
    if (team > 1 && task.keeps_order() && !task.has_one_line()) return "the order of its operation needs `team=1`";
    if (team > 1 && (joined_bytes(task, threads + 16) * width > job.target.max_shared_bytes))
        return "its teams' totals do not fit in shared memory";
    if (unrolled > 0 && (team > 1 || cut != 0 || !job.narrow || unrolled > job.window(width).first))
        return "that many axes cannot be unrolled";
    if (job.in_pieces && !is_power_of_two(cut, 16, 4096)) return "`cut` must be a power of two from 16 to 4096";
    return job.refusal(threads, width, job.down);
}

Value Columns::fits(Job& job) const { return job.is_aligned(vectors_of(job, width)); }

Launch Columns::launch(Job& job) const {
    Builder& b = job.b;
    const Shape shape = shape_of(job, *this, b.i64(width));
    const Cut pieces =
        cut == 0 ? Cut() : Cut::of(job, shape.pieces, b.max(b.compute(Op::Shl, {b.i64(4), shape.y_bits}), b.i64(cut)));
    Value teams = b.compute(Op::Shr, {b.i64(threads), shape.y_bits});
    Value layers =
        b.mul(b.product(job.task.extents(0, job.task.outer_axes, {job.down})), cut == 0 ? b.i64(1) : pieces.pieces);
    return {.threads = threads,
            .groups = {b.cdiv(job.extent(job.down), b.compute(Op::Shl, {b.i64(width), shape.x_bits})),
                       b.cdiv(layers, b.compute(Op::Shr, {teams, shape.x_bits}))},
            .emit = [=, columns = *this, across = job.across,
                     down = job.down](Emitter& e) { ColumnSweeps(e, columns, across, down, shape, pieces).run(); },
            .vectors = vectors_of(job, width),
            .bits = {shape.x_bits, shape.y_bits},
            .knobs = pieces.knobs(),
            .pieces = pieces.pieces};
}

} // namespace krn::schedule
