#include "compiler/schedule/emit/sweeps.hpp"

#include "compiler/schedule/job.hpp"

#include <algorithm>
#include <utility>

namespace krn::schedule {
namespace {

/// Vectors that a thread loads before it uses the first.
constexpr int64_t in_flight = 4;
/// A float sum starts afresh after this many trips, which keeps it nearly as accurate as a pairwise one.
constexpr int64_t trips_in_a_block = 64;

} // namespace

bool relies_on_totals(const Task& task, const Stage& stage) {
    std::unordered_set<const Instr*> reached;
    bool relies = false;
    // `is_steered`: such a value decides whether the block runs.
    const auto follow = [&](const auto& self, const ir::Block& block, bool is_steered) -> bool {
        bool any = false;
        for (const Instr* instr : block) {
            const Values& operands = instr->operands;
            bool follows = std::ranges::any_of(operands, [&](Value value) { return reached.contains(value); });
            const bool has_address =
                instr->kind == Kind::Load || instr->kind == Kind::Store || instr->kind == Kind::Atomic;
            if (has_address || ((instr->is(Op::Div) || instr->is(Op::Rem)) && abi::is_integer(instr->type)))
                relies |= reached.contains(operands[1]);
            if (instr->kind == Kind::Check || instr->kind == Kind::For || instr->kind == Kind::Exit)
                relies |= follows || is_steered;
            if (instr->kind == Kind::Set && (follows || is_steered)) reached.insert(operands[0]);
            const bool steers = is_steered || follows;
            for (const ir::Block& inner : instr->blocks) follows |= self(self, inner, steers);
            if (follows || (instr->kind == Kind::Load && task.written.contains(operands[0]))) reached.insert(instr);
            any |= reached.contains(instr);
        }
        return any;
    };
    for (size_t before = SIZE_MAX; std::exchange(before, reached.size()) != reached.size();)
        follow(follow, stage.body(), false);
    return relies;
}

Cut Cut::of(const Job& job, Value wanted, Value least) {
    Builder& b = job.b;
    Value columns = b.max(job.extent(job.across), b.i64(1));
    Value lines = b.max(b.product(job.task.extents(job.task.outer_axes, job.task.axes.size(), {job.across})), b.i64(1));
    Value size = b.max(b.cdiv(b.mul(columns, lines), b.max(wanted, b.i64(1))), least);
    size = b.min(size, b.mul(least, b.i64(256)));
    Cut cut{.chunk = b.mul(b.cdiv(b.min(size, columns), least), least), .partials = job.partials};
    cut.column_pieces = b.cdiv(columns, cut.chunk);
    cut.lines = b.max(b.div(size, columns), b.i64(1));
    cut.pieces = b.mul(cut.column_pieces, b.cdiv(lines, cut.lines));
    return cut;
}

Values Cut::knobs() const {
    if (!pieces) return {};
    Values all{chunk, pieces, column_pieces, lines};
    all.insert(all.end(), partials.begin(), partials.end());
    return all;
}

Sweeps::Sweeps(Emitter& e, size_t across, int64_t width, Cut cut, AxisRange unrolled)
    : e(e), b(e.b), task(e.task), extents(e.extents), most(e.most), across(across), width(width), cut(std::move(cut)),
      unrolled(unrolled), team_bits(b.i64(0)), member(b.i64(0)), is_real(b.boolean(true)), leads(is_real) {}

Value Sweeps::within(Value place, Value count) {
    is_real = b.both(is_real, b.lt(place, count));
    return e.below(b.min(place, b.sub(count, b.i64(1))), count);
}

void Sweeps::locate_piece() {
    const size_t outer = task.outer_axes;
    first_column = first_line = b.i64(0);
    end_column = extents[across];
    end_line = e.bounded(b.product(e.extents_of(outer, extents.size(), {across})), most);
    if (!cut.pieces) return;
    Value along = task.has_one_line() ? piece : b.rem(piece, e.knob(cut.column_pieces));
    // Written so that later passes see a multiple of the width.
    Value chunk = b.mul(b.div(e.knob(cut.chunk), b.i64(width)), b.i64(width));
    first_column = b.mul(e.bounded(b.mul(along, b.div(chunk, b.i64(width))), most / width), b.i64(width));
    end_column = b.min(b.add(first_column, chunk), end_column);
    if (task.has_one_line()) return;
    first_line = e.bounded(b.mul(b.div(piece, e.knob(cut.column_pieces)), e.knob(cut.lines)), most);
    end_line = b.min(b.add(first_line, e.knob(cut.lines)), end_line);
}

void Sweeps::emit() {
    locate_piece();
    Emitter::Stores row_stores;
    auto next = task.members.begin();
    while (std::any_of(next, task.members.end(), [&](const auto& other) { return task.sweeps(*other.stage); })) {
        for (; !task.sweeps(*next->stage); ++next)
            e.when_keeping(relies_on_totals(task, *next->stage) ? is_real : b.boolean(true), row_stores,
                           [&] { e.run(*next->stage, Stage::Body, rows, row_stores); });
        stages.clear();
        for (const unsigned phase = next->phase; next != task.members.end() && next->phase == phase; ++next)
            stages.push_back(next->stage);
        finish(sweep(), row_stores);
    }
    // One thread does what follows the last sweep, which may overwrite what it reads.
    const auto conclude = [&](const std::vector<Point>& points, Emitter::Stores& stores) {
        for (auto last = next; last != task.members.end(); ++last) e.run(*last->stage, Stage::Body, points, stores);
        e.flush(stores);
    };
    e.when(b.both(b.both(is_real, leads), b.eq(member, b.i64(0))), [&] {
        if (owned.empty()) conclude(rows, row_stores);
        for (size_t r = 0; r < owned.size(); ++r) {
            Emitter::Stores own;
            for (Emitter::Store store : row_stores)
                if (std::exchange(store.point, 0) == r) own.push_back(store);
            e.when(owned[r], [&] { conclude({rows[r]}, own); });
        }
    });
}

std::vector<const Stage*> Sweeps::reductions() const {
    std::vector<const Stage*> found;
    std::ranges::copy_if(stages, std::back_inserter(found),
                         [](const Stage* stage) { return stage->role == Stage::Role::Reduce && !stage->crosswise; });
    return found;
}

Values Sweeps::part(const Stage& stage, Stage::Part which, const Values& left, const Values& right) {
    Cloner cloner = e.cloner_for(stage, {});
    for (size_t k = 0; k < left.size(); ++k) {
        cloner.copies[stage.left[k]] = left[k];
        cloner.copies[stage.right[k]] = right[k];
    }
    cloner.copy(stage.instr->blocks[which]);
    return cloner.yielded;
}

Values Sweeps::combine(const Stage& stage, const Values& left, const Values& right) {
    return part(stage, Stage::Combine, left, right);
}

Values Sweeps::with_term(const Stage& stage, Values total, const Values& term) {
    if (!stage.sums_products) return combine(stage, total, term);
    for (size_t k = 0; k < total.size(); ++k)
        total[k] = b.compute(Op::Fma, {term[k], term[total.size() + k], total[k]});
    return total;
}

Values Sweeps::choose(Value condition, const Values& yes, const Values& no) {
    Values chosen;
    for (size_t k = 0; k < yes.size(); ++k) chosen.push_back(b.select(condition, yes[k], no[k]));
    return chosen;
}

Values Sweeps::pairwise(const Stage& stage, std::span<const Values> items) {
    if (items.size() == 1) return items[0];
    const Values left = pairwise(stage, items.first(items.size() / 2));
    return combine(stage, left, pairwise(stage, items.subspan(items.size() / 2)));
}

Sweeps::Totals Sweeps::at_columns(const Point& line, const Values& columns, const Values& wanted) {
    std::vector<Point> starts;
    for (Value column : columns)
        starts.emplace_back(line)[across] =
            origin ? e.below(b.add(origin, column), b.sub(extents[across], b.i64(width - 1))) : column;
    return at(starts, wanted);
}

Sweeps::Totals Sweeps::at(const std::vector<Point>& starts, const Values& wanted) {
    std::vector<Point> points;
    for (const Point& start : starts) {
        for (const Point& row : rows) {
            for (int64_t k = 0; k < width; ++k) {
                Point& point = points.emplace_back(start);
                std::ranges::copy(row, point.begin());
                point[across] = b.add(start[across], b.i64(k));
            }
        }
    }
    Emitter::Stores stores;
    Totals totals;
    for (const Stage* stage : stages) {
        const std::vector<Values> elements = e.run(*stage, Stage::Body, points, stores);
        if (stage->crosswise) add_down(*stage, points, elements);
        if (stage->role != Stage::Role::Reduce || stage->crosswise) continue;
        std::vector<Values>& own = totals.emplace_back();
        for (size_t r = 0; r < rows.size(); ++r) {
            std::vector<Values> vectors;
            if (stage->total_of) {
                for (size_t k = 0; k < points.size(); ++k)
                    if (k / width % rows.size() == r) vectors.push_back(elements[k]);
                own.push_back(stage->total_of(b, vectors));
                continue;
            }
            for (size_t c = 0; c < starts.size(); ++c) {
                const std::span<const Values> vector(&elements[(c * rows.size() + r) * width], width);
                const bool chains = stage->sums_products && wanted.empty() && c > 0;
                Values sum = !stage->sums_products ? pairwise(*stage, vector)
                             : chains              ? vectors.back()
                                                   : part(*stage, Stage::Identity);
                for (const Values& factors : vector)
                    if (stage->sums_products) sum = with_term(*stage, sum, factors);
                if (chains) vectors.pop_back();
                vectors.push_back(wanted.empty() ? sum : choose(wanted[c], sum, part(*stage, Stage::Identity)));
            }
            own.push_back(pairwise(*stage, vectors));
        }
    }
    e.flush(stores, wanted, rows.size() * width);
    return totals;
}

Sweeps::Totals Sweeps::variables_for(Totals values) {
    for (auto& stage : values) {
        for (Values& row : stage) {
            for (Value& leaf : row) {
                Value variable = b.variable(leaf->type);
                b.set(variable, leaf);
                leaf = variable;
            }
        }
    }
    return values;
}

void Sweeps::assign(const Values& variables, const Values& values) {
    for (size_t k = 0; k < variables.size(); ++k) b.set(variables[k], values[k]);
}

Sweeps::Totals Sweeps::fresh() {
    Totals variables;
    for (const Stage* stage : reductions()) {
        for (Values& row : variables.emplace_back(rows.size())) {
            for (Value leaf : part(*stage, Stage::Identity)) {
                row.push_back(b.variable(leaf->type));
                b.set(row.back(), leaf);
            }
        }
    }
    return variables;
}

Sweeps::Totals Sweeps::read(Totals variables) {
    for (auto& stage : variables)
        for (Values& row : stage)
            for (Value& leaf : row) leaf = b.get(leaf);
    return variables;
}

void Sweeps::add(const Totals& variables, const Totals& more) {
    const Totals before = read(variables);
    const auto all = reductions();
    for (size_t s = 0; s < all.size(); ++s) {
        for (size_t r = 0; r < rows.size(); ++r) {
            const Values sum = combine(*all[s], before[s][r], more[s][r]);
            for (size_t k = 0; k < sum.size(); ++k) b.set(variables[s][r][k], sum[k]);
        }
    }
}

void Sweeps::accumulate(const Totals& variables, Value begin, Value end, Value step,
                        const std::function<Totals(Value)>& body) {
    if (std::ranges::none_of(stages, &Stage::sums_floats)) {
        e.loop(begin, end, step, [&](Value index) { add(variables, body(index)); });
        return;
    }
    Value reach = b.mul(step, b.i64(trips_in_a_block));
    e.loop(begin, end, reach, [&](Value first) {
        const Totals block = fresh();
        e.loop(first, b.min(b.add(first, reach), end), step, [&](Value index) { add(block, body(index)); });
        add(variables, read(block));
    });
}

int64_t Sweeps::vectors_at_once() const {
    const size_t points = rows.size() * width;
    // Joining a pivoted sum costs as much as several of its terms.
    const bool is_online = std::ranges::any_of(stages, [](const Stage* stage) { return stage->total_of != nullptr; });
    if (e.body_size() * points > (is_online ? 1600 : 800)) return least_at_once;
    return points == 1 && (is_online || team()->integer() >= 256) ? 2 * in_flight : in_flight;
}

Sweeps::Totals Sweeps::stream_line(const Point& line) {
    const Totals totals = fresh();
    Value begin = first_column;
    Value end = end_column;
    Value length = b.max(b.sub(end, begin), b.i64(0));
    if (task.keeps_order()) {
        Value share = b.cdiv(length, team());
        begin = e.bounded(b.add(begin, b.mul(member, share)), e.narrow ? narrow_limit + 8192 : largest_size);
        accumulate(totals, begin, b.min(b.add(begin, share), end), b.i64(1),
                   [&](Value column) { return at_columns(line, {column}); });
        return read(totals);
    }
    if (task.is_ragged()) {
        e.loop(b.add(begin, member), end, team(), [&](Value lane) { add(totals, at_columns(line, {lane})); });
        return read(totals);
    }
    Value stride = b.mul(team(), b.i64(width));
    const int64_t together = vectors_at_once();
    Value step = b.mul(stride, b.i64(together));
    Value own = b.mul(member, b.i64(width));
    accumulate(totals, begin, b.sub(end, b.sub(step, b.i64(1))), step, [&](Value first) {
        Values columns;
        for (int64_t k = 0; k < together; ++k) columns.push_back(b.add(b.add(first, own), b.mul(stride, b.i64(k))));
        // This follows from the loops, but by too long a way for the proof of a subscript such as `i + p`.
        e.below(columns.back(), extents[across]);
        return at_columns(line, columns);
    });
    Value trips =
        step->integer() ? b.div(length, step) : b.div(e.split(length, team_bits).second, b.i64(together * width));
    Value whole = e.bounded(b.mul(trips, step), most);
    // A whole processor's team has no other to hide its wait, and leaves a long tail.
    if (task.is_online() && together > 2 && team()->integer() >= 1024) {
        Value has_pair = b.le(b.add(whole, b.mul(stride, b.i64(2))), length);
        e.when(has_pair, [&] {
            Value column = b.add(b.add(begin, whole), own);
            add(totals, at_columns(line, {column, e.below(b.add(column, stride), extents[across])}));
        });
        whole = e.bounded(b.add(whole, b.mul(b.cast(has_pair, Scalar::I64), b.mul(stride, b.i64(2)))), most);
    }
    e.loop(b.add(begin, whole), end, stride, [&](Value first) {
        Value column = b.add(first, own);
        e.when(
            b.le(b.add(column, b.i64(width)), end), [&] { add(totals, at_columns(line, {column})); },
            [&] {
                if (width == 1 || origin || e.has_whole_vectors(across)) return;
                const int64_t full_width = std::exchange(width, 1);
                e.loop(column, end, b.i64(1), [&](Value last) { add(totals, at_columns(line, {last})); });
                width = full_width;
            });
    });
    return read(totals);
}

void Sweeps::add_lines(const Totals& totals) {
    const AxisRange looped = unrolled.second == extents.size() ? AxisRange(task.outer_axes, unrolled.first)
                                                               : AxisRange(unrolled.second, extents.size());
    const auto count_of = [&](AxisRange axes) { return b.product(e.extents_of(axes.first, axes.second, {})); };
    Point line(extents.size());
    const auto one_line = [&](Value number) {
        e.unflatten(line, task.outer_axes, extents.size(), {across}, number);
        return stream_line(line);
    };
    const auto window = [&](Value number) {
        e.unflatten(line, looped.first, looped.second, {}, number);
        std::vector<Point> starts;
        for (int64_t k = 0; k < *count_of(unrolled)->integer(); ++k)
            e.unflatten(starts.emplace_back(line), unrolled.first, unrolled.second, {}, b.i64(k));
        return at(starts);
    };
    if (unrolled.first == unrolled.second && task.has_one_line())
        add(totals, stream_line(line));
    else if (unrolled.first == unrolled.second)
        accumulate(totals, first_line, end_line, b.i64(1), one_line);
    else if (looped.first == looped.second)
        add(totals, window(b.i64(0)));
    else
        accumulate(totals, b.i64(0), e.bounded(count_of(looped), most), b.i64(1), window);
}

Sweeps::Totals Sweeps::sweep() {
    const Totals totals = fresh();
    e.when(is_real, [&] { add_lines(totals); });
    return read(totals);
}

void Sweeps::finish(Totals totals, Emitter::Stores& row_stores) {
    join(totals);
    const auto all = reductions();
    auto partial = cut.partials.begin();
    for (size_t s = 0; s < all.size(); ++s) {
        if (!cut.pieces) {
            e.run(*all[s], Stage::Finish, rows, row_stores, totals[s]);
            continue;
        }
        for (size_t k = 0; k < all[s]->left.size(); ++k, ++partial) {
            for (size_t r = 0; r < rows.size(); ++r) {
                const Values shape = e.extents_of(0, task.outer_axes, {});
                Value index = b.add(b.mul(piece, b.product(shape)), dense_index(b, shape, rows[r]));
                row_stores.push_back({e.knob(*partial), index, totals[s][r][k], all[s]->instr->where, r});
            }
        }
    }
}

} // namespace krn::schedule
