#include "compiler/schedule/kinds/rows.hpp"

#include "compiler/schedule/emit/cluster.hpp"
#include "compiler/schedule/emit/long_ranges.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace krn::schedule {
namespace {

class RowSweeps final : Sweeps {
public:
    RowSweeps(Emitter& emitter, const RowCode& code)
        : Sweeps(emitter, code.across, code.schedule.width, code.cut), code(code), schedule(code.schedule) {}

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
        code.shares_long_ranges ? run_ranges() : emit();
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
    Value is_long = nullptr; ///< A variable, while small teams take ragged ranges.

    void locate_piece() override;
    Totals sweep() override {
        if (code.shares_long_ranges) return sweep_ranges();
        return schedule.kept != 0 ? hold_line(Point(extents.size())) : Sweeps::sweep();
    }
    void add_lines(const Totals& totals) override {
        schedule.folds != 0 ? fold_lines(totals) : Sweeps::add_lines(totals);
        if (origin) e.when(has_loose_column, [&] { add(totals, at_loose_column({})); });
    }
    void join(Totals& totals) override {
        team()->integer() ? join_team(totals) : join_lanes(totals);
        if (cluster && !totals.empty()) join_cluster(totals);
    }

    void add_down(const Stage& stage, const std::vector<Point>& points, const std::vector<Values>& terms) override;

    void locate(Value pieces);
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
    Values with_lane(const Stage& stage, const Values& own, Value distance);
    Values across_lanes(const Stage& stage, Values own, int64_t count);
    void join_team(Totals& totals);
    std::vector<std::vector<Scalar>> exchanges() const;
    void join_cluster(Totals& totals);
    void join_lanes(Totals& totals);
    Totals sweep_ranges();
    void run_ranges();
};

void RowSweeps::locate(Value pieces) {
    const size_t outer = task.outer_axes;
    Value count = e.bounded(b.product(e.extents_of(0, outer, {})), most);
    Value slots = e.bounded(b.mul(count, pieces), most);
    Value slot = e.group(0);
    member = e.thread();
    if (team()->integer() == schedule.threads) {
        e.below(slot, slots);
    } else {
        const auto [own, higher] = e.split(e.thread(), team_bits);
        member = own;
        Value teams = e.split(b.i64(schedule.threads), team_bits).second;
        slot = within(e.bounded(b.add(b.mul(slot, teams), higher), most), slots);
    }
    piece = outer == 0 && cut.pieces ? slot : b.rem(slot, pieces);
    e.unflatten(rows.emplace_back(outer), 0, outer, {}, e.below(b.div(slot, pieces), count));
}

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
    Value count = e.bounded(b.product(e.extents_of(0, outer, {})), most);
    Value teams = b.i64(schedule.threads / schedule.team);
    Value higher = b.i64(0);
    member = e.thread();
    if (schedule.team < schedule.threads) std::tie(member, higher) = e.split(member, team_bits);
    band_start = e.bounded(b.mul(e.bounded(b.add(b.mul(e.group(0), teams), higher), most), extents[across]), most);
    start_downs();
    Value reach = b.mul(e.knob(code.band), teams);
    Value begin = e.bounded(b.mul(e.group(0), reach), most);
    e.loop(begin, b.min(b.add(begin, reach), count), teams, [&](Value first) {
        Value row = schedule.team < schedule.threads ? within(b.add(first, higher), count) : e.below(first, count);
        e.unflatten(rows.emplace_back(outer), 0, outer, {}, row);
        emit();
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
    const int64_t unrolled = vectors_at_once();
    Value step = b.mul(apart, b.i64(unrolled));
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
                   [&](Value first) { return at_lines(b.add(first, own_line), unrolled); });
        // A small piece may have too few lines for a whole step.
        Value rest = b.add(first_line, whole);
        if (cut.pieces && unrolled > 4) {
            Value half = b.mul(apart, b.i64(unrolled / 2));
            Value has_half = b.le(b.add(rest, half), end_line);
            e.when(has_half, [&] { add(totals, at_lines(b.add(rest, own_line), unrolled / 2)); });
            rest = e.bounded(b.select(has_half, b.add(rest, half), rest), most);
        }
        e.loop(b.add(rest, own_line), end_line, apart, [&](Value line) { add(totals, at_lines(line, 1)); });
    };
    e.when(b.lt(own_line, apart), [&] {
        e.loop(b.add(first_column, b.mul(b.rem(member, lanes), b.i64(width))), b.sub(end_column, b.i64(width - 1)),
               b.mul(lanes, b.i64(width)), down_lines);
    });
}

Values RowSweeps::with_lane(const Stage& stage, const Values& own, Value distance) {
    Value lane = b.rem(e.thread(), b.i64(e.function.subgroup_size));
    Value partner = b.compute(Op::Xor, {lane, distance});
    if (!distance->integer()) e.bounded(partner, e.function.subgroup_size - 1);
    Values other;
    for (Value leaf : own) other.push_back(b.emit(Kind::Shuffle, leaf->type, {leaf, partner}));
    Value is_first = stage.commutes() ? b.boolean(true) : b.eq(b.both(lane, distance), b.i64(0));
    return combine(stage, choose(is_first, own, other), choose(is_first, other, own));
}

Values RowSweeps::across_lanes(const Stage& stage, Values own, int64_t count) {
    for (int64_t distance = 1; distance < count; distance *= 2) own = with_lane(stage, own, b.i64(distance));
    return own;
}

// A team of constant size: first within each sub-group, and then between them.
void RowSweeps::join_team(Totals& totals) {
    const auto all = reductions();
    const int64_t lanes = std::min<int64_t>(*team()->integer(), e.function.subgroup_size);
    const int64_t parts = *team()->integer() / lanes;
    Value thread = e.thread();
    Totals shared = totals;
    for (size_t s = 0; s < all.size(); ++s) {
        for (Values& row : totals[s]) row = across_lanes(*all[s], row, lanes);
        if (parts == 1) continue;
        for (Value& slots : shared[s][0])
            slots = e.share(schedule.threads / lanes * abi::size_of(slots->type), "totals");
        b.branch(b.eq(b.rem(thread, b.i64(lanes)), b.i64(0)), [&] {
            for (size_t k = 0; k < shared[s][0].size(); ++k)
                b.store(shared[s][0][k], b.div(thread, b.i64(lanes)), totals[s][0][k]);
        });
    }
    if (parts == 1 || all.empty()) return;
    b.emit(Kind::Barrier, Scalar::Void);
    Value slot = b.add(b.mul(b.div(thread, team()), b.i64(parts)), b.rem(thread, b.i64(parts)));
    for (size_t s = 0; s < all.size(); ++s) {
        Values leaves;
        for (size_t k = 0; k < shared[s][0].size(); ++k)
            leaves.push_back(b.load(all[s]->instr->results[k], shared[s][0][k], slot));
        totals[s][0] = across_lanes(*all[s], leaves, parts);
    }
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

// A team whose size the host chose, within one sub-group.
void RowSweeps::join_lanes(Totals& totals) {
    const auto all = reductions();
    const Totals variables = variables_for(totals);
    e.loop(b.i64(0), team_bits, b.i64(1), [&](Value level) {
        const Totals before = read(variables);
        for (size_t s = 0; s < all.size(); ++s)
            assign(variables[s][0], with_lane(*all[s], before[s][0], b.compute(Op::Shl, {b.i64(1), level})));
    });
    totals = read(variables);
}

Sweeps::Totals RowSweeps::sweep_ranges() {
    Point point = rows[0];
    point.push_back(member);
    Totals totals;
    for (const Stage* stage : reductions())
        totals.push_back({is_long ? part(*stage, Stage::Identity) : share_of_long_range(e, *stage, point)});
    if (!is_long) return totals;
    totals = variables_for(totals);
    e.when(b.both(b.both(is_real, b.negate(b.get(is_long))), b.lt(member, extents[across])), [&] {
        for (size_t s = 0; const Stage* stage : reductions())
            assign(totals[s++][0], share_of_short_range(e, *stage, point, is_long));
    });
    is_real = b.both(is_real, b.negate(b.get(is_long)));
    return read(totals);
}

// A team leaves a row whose range is far longer than the host guessed, and the whole group takes it afterwards.
void RowSweeps::run_ranges() {
    is_long = b.variable(Scalar::Bool);
    // Only a schedule that was asked for has too few threads for the lanes.
    b.set(is_long, b.both(is_real, b.lt(team(), extents[across])));
    e.scoped([&] { emit(); });
    Value leads_long = b.both(b.get(std::exchange(is_long, nullptr)), b.eq(member, b.i64(0)));
    const size_t outer = task.outer_axes;
    Value count = e.bounded(b.product(e.extents_of(0, outer, {})), most);
    Value own_bits = std::exchange(team_bits, b.i64(std::countr_zero(schedule.threads)));
    member = e.thread();
    is_real = b.boolean(true);
    for_each_thread_that(e, leads_long, [&](Value leader) {
        Value teams = e.split(b.i64(schedule.threads), own_bits).second;
        Value row = e.bounded(b.add(b.mul(e.group(0), teams), e.split(leader, own_bits).second), most);
        e.unflatten(rows[0], 0, outer, {}, e.below(b.min(row, b.sub(count, b.i64(1))), count));
        emit();
        b.emit(Kind::Barrier, Scalar::Void);
    });
}

} // namespace

void RowCode::operator()(Emitter& e) const { RowSweeps(e, *this).run(); }

} // namespace krn::schedule
