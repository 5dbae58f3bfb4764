#include "compiler/schedule/kinds/rows.hpp"

#include "compiler/schedule/emit/cluster.hpp"
#include "compiler/schedule/emit/prefetch.hpp"
#include "compiler/schedule/emit/teams.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace krn::schedule {
namespace {

class RowSweeps final : Teams {
public:
    RowSweeps(Emitter& emitter, const RowCode& code)
        : Teams(emitter, code.across, code.schedule.width, code.cut), code(code), schedule(code.schedule) {}

    void run() {
        for (const auto& loads : code.parked)
            parking.push_back(e.share(uint64_t{schedule.parked} * abi::size_of(loads[0]->type), "row"));
        e.replace_load = [this](Cloner& cloner, const Instr* load, const Stage& stage, size_t) {
            return park(cloner, load, stage);
        };
        team_bits = code.team_bits ? e.knob(code.team_bits) : b.i64(std::countr_zero(schedule.team));
        if (code.registers != 0) e.function.max_registers = code.registers;
        if (code.band) return run_band();
        if (schedule.cluster > 1) cluster.emplace(e, schedule.cluster, exchanges());
        code.all_rows ? locate_several() : locate(cluster ? b.i64(schedule.cluster) : pieces());
        emit();
    }

private:
    const RowCode& code;
    const Rows& schedule;
    Values parking; ///< The shared memory for each set of loads.
    /// Of each reduction down the columns: its memory, and if the row is held, variables for this thread's columns.
    struct Down {
        Values partials;
        std::vector<Values> variables;
    };
    std::unordered_map<const Stage*, Down> downs;
    Value band_start = nullptr; ///< Of this team's totals in that memory.
    std::optional<Cluster> cluster;
    /// If the row is peeled: this thread's column before the first vector or after the last, and whether it has one.
    Value loose_column = nullptr;
    Value has_loose_column = nullptr;

    void locate_piece() override;
    Totals sweep() override { return schedule.kept != 0 ? hold_line(Point(extents.size())) : Sweeps::sweep(); }
    void add_lines(const Totals& totals) override {
        schedule.folds != 0 ? fold_lines(totals) : Sweeps::add_lines(totals);
        if (origin) e.when(has_loose_column, [&] { add(totals, at_loose_column({})); });
    }
    void join(Totals& totals) override {
        Teams::join(totals);
        if (cluster && !totals.empty()) join_cluster(totals);
    }

    void add_down(const Stage& stage, const std::vector<Point>& points, const std::vector<Values>& terms) override;

    void locate_several();
    void peel();
    Totals at_loose_column(const Values& wanted);
    void run_band();
    void start_downs();
    void store_down(const Stage& stage, Value column, const Values& total);
    Value held_column(int64_t run);
    Value park(Cloner& cloner, const Instr* load, const Stage& stage);
    Totals hold_line(const Point& line);
    void fold_lines(const Totals& totals);
    std::vector<std::vector<Scalar>> exchanges() const;
    void join_cluster(Totals& totals);
};

void RowSweeps::locate_several() {
    Value count = code.all_rows->length(e);
    const int64_t teams = schedule.threads / schedule.team;
    const auto [own, higher] = e.split(e.thread(), team_bits);
    member = own;
    Value first = e.bounded(b.add(b.mul(e.group(0), b.i64(teams * schedule.depth)), higher), most);
    for (int64_t k = 0; k < schedule.depth; ++k) {
        Value row = b.add(first, b.i64(k * teams));
        owned.push_back(b.lt(row, count));
        code.all_rows->place(e, rows.emplace_back(task.outer_axes), e.below(b.min(row, b.sub(count, b.i64(1))), count));
    }
}

void RowSweeps::locate_piece() {
    Sweeps::locate_piece();
    if (cluster) leads = b.eq(cluster->rank, b.i64(0));
    if (schedule.peels != 0) peel();
    if (!cluster) return;
    const auto share = [&](Value& first, Value& end, int64_t unit) {
        Value units = b.cdiv(end, b.i64(unit * schedule.cluster));
        first = b.mul(e.bounded(b.mul(cluster->rank, units), most / unit), b.i64(unit));
        end = b.min(b.add(first, b.mul(units, b.i64(unit))), end);
    };
    if (task.has_one_line())
        share(first_column, end_column, Rows::vectors_in_a_share * width);
    else
        share(first_line, end_line, 1);
}

// It is written so that the row's start drops out of a dense array's offsets, and later passes see them aligned.
void RowSweeps::peel() {
    Value columns = extents[across];
    Value start = e.bounded(b.mul(dense_index(b, e.extents_of(0, task.outer_axes, {}), rows[0]), columns), most);
    Value aligned = b.mul(b.div(b.add(start, b.i64(width - 1)), b.i64(width)), b.i64(width));
    origin = e.bounded(b.sub(aligned, start), width - 1);
    end_column = b.mul(b.div(e.bounded(b.sub(columns, origin), most), b.i64(width)), b.i64(width));
    Value exists = b.lt(member, b.sub(columns, end_column));
    loose_column = b.select(b.lt(member, origin), member, b.add(member, end_column));
    loose_column = e.below(b.min(loose_column, b.sub(columns, b.i64(1))), columns);
    has_loose_column = b.both(exists, leads);
}

Sweeps::Totals RowSweeps::at_loose_column(const Values& wanted) {
    const int64_t full_width = std::exchange(width, 1);
    Value first_vector = std::exchange(origin, nullptr);
    Totals totals = at_columns(Point(extents.size()), {loose_column}, wanted);
    width = full_width;
    origin = first_vector;
    return totals;
}

void RowSweeps::run_band() {
    const size_t outer = task.outer_axes;
    Value count = row_count();
    Value teams = b.i64(schedule.threads / schedule.team);
    Value higher = b.i64(0);
    member = e.thread();
    if (schedule.team < schedule.threads) std::tie(member, higher) = e.split(member, team_bits);
    band_start = e.bounded(b.mul(e.bounded(b.add(b.mul(e.group(0), teams), higher), most), extents[across]), most);
    start_downs();
    Value reach = b.mul(e.knob(code.band), teams);
    Value begin = e.bounded(b.mul(e.group(0), reach), most);
    Value end = b.min(b.add(begin, reach), count);
    e.loop(begin, end, teams, [&](Value first) {
        Value row = schedule.team < schedule.threads ? within(b.add(first, higher), count) : e.below(first, count);
        const auto take_row = [&] {
            e.unflatten(rows.emplace_back(outer), 0, outer, {}, row);
            emit();
        };
        if (code.prefetches)
            with_prefetches(e, row, e.below(b.min(b.add(row, teams), b.sub(end, b.i64(1))), count), take_row);
        else
            take_row();
        // The next row is joined through the same shared memory.
        if (e.function.shared_bytes > 0) b.emit(Kind::Barrier, Scalar::Void);
    });
    for (int64_t run = 0; run < schedule.kept; ++run) {
        e.when(b.lt(held_column(run), extents[across]), [&] {
            for (const Fusion::Member& each : task.members)
                for (int64_t k = 0; k < width && each.stage->crosswise; ++k)
                    store_down(*each.stage, b.add(held_column(run), b.i64(k)),
                               read({{downs.at(each.stage).variables[run * width + k]}})[0][0]);
        });
    }
}

void RowSweeps::start_downs() {
    auto partial = code.partials.begin();
    for (const Fusion::Member& each : task.members) {
        const Stage& stage = *each.stage;
        if (!stage.crosswise) continue;
        Down& down = downs[&stage];
        while (down.partials.size() < stage.left.size()) down.partials.push_back(e.knob(*partial++));
        const Values identity = part(stage, Stage::Identity);
        down.variables = variables_for({std::vector(schedule.kept * width, identity)})[0];
        if (schedule.kept == 0)
            e.loop(member, extents[across], team(), [&](Value column) { store_down(stage, column, identity); });
    }
    if (schedule.kept == 0) b.emit(Kind::Barrier, Scalar::Void);
}

void RowSweeps::store_down(const Stage& stage, Value column, const Values& total) {
    for (size_t k = 0; k < total.size(); ++k)
        b.store(downs.at(&stage).partials[k], b.add(band_start, column), total[k]);
}

// Every row gives a column to the same thread.
void RowSweeps::add_down(const Stage& stage, const std::vector<Point>& points, const std::vector<Values>& terms) {
    const Down& down = downs.at(&stage);
    for (size_t k = 0; k < points.size(); ++k) {
        Values total;
        for (size_t leaf = 0; leaf < stage.left.size(); ++leaf)
            total.push_back(schedule.kept != 0 ? b.get(down.variables[k][leaf])
                                               : b.load(stage.left[leaf]->type, down.partials[leaf],
                                                        b.add(band_start, points[k][across])));
        if (schedule.kept != 0)
            assign(down.variables[k], choose(is_real, with_term(stage, total, terms[k]), total));
        else
            store_down(stage, points[k][across], with_term(stage, total, terms[k]));
    }
}

Value RowSweeps::held_column(int64_t run) {
    return b.add(b.mul(member, b.i64(width)), b.i64(run * schedule.team * width));
}

// Each sweep gives a column to the same thread, so no barrier is needed.
Value RowSweeps::park(Cloner& cloner, const Instr* load, const Stage& stage) {
    if (schedule.peels != 0 && !origin) return nullptr;
    for (size_t set = 0; set < parking.size(); ++set) {
        if (std::ranges::count(code.parked[set], load) == 0) continue;
        Value column = b.sub(cloner(stage.indices[task.axes[across].index]), first_column);
        if (origin) column = b.sub(column, origin);
        if (load != code.parked[set][0]) return b.load(load->type, parking[set], column);
        Value value = b.pure(Kind::Load, load->type, cloner(load->operands));
        b.store(parking[set], column, value);
        return value;
    }
    return nullptr;
}

// Straight-line code: each load and each costly value is then made once, however many sweeps use it.
Sweeps::Totals RowSweeps::hold_line(const Point& line) {
    Value last = e.bounded(b.sub(end_column, b.i64(width)), narrow_limit);
    Values columns;
    Values wanted;
    for (int64_t k = 0; k < schedule.kept; ++k) {
        Value column = b.add(first_column, held_column(k));
        wanted.push_back(b.both(is_real, b.le(column, last)));
        columns.push_back(b.min(column, last));
    }
    Totals loose = origin ? at_loose_column({b.both(is_real, has_loose_column)}) : Totals();
    Totals totals = at_columns(line, columns, wanted);
    for (size_t s = 0; s < loose.size(); ++s) totals[s][0] = combine(*reductions()[s], totals[s][0], loose[s][0]);
    return totals;
}

// A thread keeps its column, and steps from line to line.
void RowSweeps::fold_lines(const Totals& totals) {
    Value vectors = b.div(b.max(b.sub(end_column, first_column), b.i64(width)), b.i64(width));
    Value lanes = b.min(vectors, team());
    Value apart = b.max(b.div(team(), lanes), b.i64(1));
    Value own_line = b.div(member, lanes);
    const int64_t together = vectors_at_once();
    Value step = b.mul(apart, b.i64(together));
    Value whole = e.bounded(b.mul(b.div(b.max(b.sub(end_line, first_line), b.i64(0)), step), step), most);
    const auto down_lines = [&](Value column) {
        const auto at_lines = [&](Value first, int64_t count) {
            std::vector<Point> starts(count, Point(extents.size()));
            for (int64_t k = 0; k < count; ++k) {
                e.unflatten(starts[k], task.outer_axes, extents.size(), {across}, b.add(first, b.mul(apart, b.i64(k))));
                starts[k][across] = column;
            }
            return at(starts);
        };
        accumulate(totals, first_line, b.sub(end_line, b.sub(step, b.i64(1))), step,
                   [&](Value first) { return at_lines(b.add(first, own_line), together); });
        // A small piece may have too few lines for a whole step.
        Value rest = b.add(first_line, whole);
        if (cut.pieces && together > 4) {
            Value half = b.mul(apart, b.i64(together / 2));
            Value has_half = b.le(b.add(rest, half), end_line);
            e.when(has_half, [&] { add(totals, at_lines(b.add(rest, own_line), together / 2)); });
            rest = e.bounded(b.select(has_half, b.add(rest, half), rest), most);
        }
        e.loop(b.add(rest, own_line), end_line, apart, [&](Value line) { add(totals, at_lines(line, 1)); });
    };
    e.when(b.lt(own_line, apart), [&] {
        e.loop(b.add(first_column, b.mul(b.rem(member, lanes), b.i64(width))), b.sub(end_column, b.i64(width - 1)),
               b.mul(lanes, b.i64(width)), down_lines);
    });
}

std::vector<std::vector<Scalar>> RowSweeps::exchanges() const {
    std::vector<std::vector<Scalar>> all;
    std::optional<unsigned> phase;
    for (const Fusion::Member& each : task.members) {
        if (each.stage->role != Stage::Role::Reduce || !task.sweeps(*each.stage)) continue;
        if (std::exchange(phase, each.phase) != each.phase) all.emplace_back();
        all.back().insert(all.back().end(), each.stage->instr->results.begin(), each.stage->instr->results.end());
    }
    return all;
}

void RowSweeps::join_cluster(Totals& totals) {
    Values leaves;
    for (const auto& each : totals) leaves.insert(leaves.end(), each[0].begin(), each[0].end());
    leaves = cluster->exchange(leaves);
    auto next = leaves.begin();
    for (size_t s = 0; const Stage* stage : reductions()) {
        Values& total = totals[s++][0];
        for (Value& leaf : total) leaf = *next++;
        total = across_lanes(*stage, total, schedule.cluster);
    }
}

} // namespace

void RowCode::operator()(Emitter& e) const { RowSweeps(e, *this).run(); }

} // namespace krn::schedule
