// Device code for the launches with reductions. A team of threads shares a row, or in Columns `width` rows at once.
#include "compiler/passes/schedule/emitter.hpp"

#include <algorithm>
#include <utility>

namespace krn::passes {

class Emitter::Reductions {
public:
    explicit Reductions(Emitter& self)
        : self(self), b(self.b), task(self.task), mapping(self.mapping), extents(self.extents), team(mapping.team),
          in_columns(mapping.kind == Mapping::Kind::Columns), width(in_columns ? 1 : mapping.width) {}

    void emit() {
        locate();
        Stores row_stores;
        Value leads = b.both(is_real, b.eq(member, b.i64(0)));
        for (auto next = task.members.begin(); next != task.members.end();) {
            if (std::none_of(next, task.members.end(), [&](const auto& other) { return task.sweeps(*other.stage); })) {
                // One thread does what follows the last sweep, which may overwrite what it reads.
                self.when(leads, [&] {
                    for (; next != task.members.end(); ++next) self.run(*next->stage, Stage::Body, rows, row_stores);
                    self.flush(row_stores);
                });
                return;
            }
            for (; !task.sweeps(*next->stage); ++next) self.run(*next->stage, Stage::Body, rows, row_stores);
            stages.clear();
            for (const unsigned phase = next->phase; next != task.members.end() && next->phase == phase; ++next)
                stages.push_back(next->stage);
            finish(sweep(), row_stores);
        }
        self.when(leads, [&] { self.flush(row_stores); });
    }

private:
    /// The running result of each reduction of the sweep, for each of this thread's rows.
    using Totals = std::vector<std::vector<Values>>;
    /// Vectors that a thread loads before it uses the first.
    static constexpr int64_t in_flight = 4;
    /// A float sum starts afresh after this many trips, which keeps it nearly as accurate as a pairwise one.
    static constexpr int64_t trips_in_a_block = 64;

    Emitter& self;
    Builder& b;
    const Task& task;
    const Mapping& mapping;
    const Values& extents;
    const int64_t team;
    const bool in_columns;
    int64_t width; ///< Along the columns.

    std::vector<const Stage*> stages; ///< Of the sweep being built.
    std::vector<Point> rows;
    Value member = nullptr;  ///< This thread's place in its team.
    Value is_real = nullptr; ///< False in a team past the last row, which repeats that row and stores nothing.
    Value piece = nullptr;
    Value first_column = nullptr, end_column = nullptr, first_line = nullptr, end_line = nullptr;

    std::vector<const Stage*> reductions() const {
        std::vector<const Stage*> found;
        std::ranges::copy_if(stages, std::back_inserter(found),
                             [](const Stage* stage) { return stage->role == Stage::Role::Reduce; });
        return found;
    }

    void locate() {
        const int64_t most = mapping.narrow ? narrow_limit + 4096 : largest_size;
        const int64_t teams = mapping.threads / team;
        const size_t outer = task.outer_axes;
        Value pieces = mapping.pieces ? self.knob(mapping.pieces) : b.i64(1);
        Value thread = self.thread();
        Point row(outer);
        if (in_columns) {
            member = team == 1 ? b.i64(0) : b.div(thread, b.i64(teams));
            Value slot = b.add(b.mul(self.group(0), b.i64(teams)), b.rem(thread, b.i64(teams)));
            Value first = self.bounded(b.mul(slot, b.i64(mapping.width)), most);
            is_real = b.lt(first, extents[mapping.down]);
            Value last = self.bounded(b.sub(extents[mapping.down], b.i64(mapping.width)), most);
            self.unflatten(row, 0, outer, {mapping.down},
                           self.below(self.group(1), b.product(self.extents_of(0, outer, {mapping.down}))));
            for (int64_t k = 0; k < mapping.width; ++k) {
                row[mapping.down] = b.add(b.min(first, last), b.i64(k));
                rows.push_back(row);
            }
            piece = mapping.pieces ? self.group(2) : b.i64(0);
        } else {
            member = teams == 1 ? thread : b.rem(thread, b.i64(team));
            Value count = self.bounded(b.product(self.extents_of(0, outer, {})), most);
            Value slots = self.bounded(b.mul(count, pieces), most);
            Value slot = self.group(0);
            is_real = b.boolean(true);
            if (teams > 1) {
                slot = self.bounded(b.add(b.mul(slot, b.i64(teams)), b.div(thread, b.i64(team))), most);
                is_real = b.lt(slot, slots);
                slot = b.min(slot, b.sub(slots, b.i64(1)));
            }
            self.below(slot, slots);
            piece = outer == 0 && mapping.pieces ? slot : b.rem(slot, pieces);
            self.unflatten(row, 0, outer, {}, self.below(b.div(slot, pieces), count));
            rows.push_back(row);
        }
        first_column = first_line = b.i64(0);
        end_column = extents[mapping.across];
        end_line = self.bounded(b.product(self.extents_of(outer, extents.size(), {mapping.across})), most);
        if (mapping.pieces) {
            const bool one_line = extents.size() == outer + 1;
            Value along = one_line ? piece : b.rem(piece, self.knob(mapping.column_pieces));
            // Written so that later passes see a multiple of the width.
            Value chunk = b.mul(b.div(self.knob(mapping.chunk), b.i64(width)), b.i64(width));
            first_column = b.mul(self.bounded(b.mul(along, b.div(chunk, b.i64(width))), most / width), b.i64(width));
            end_column = b.min(b.add(first_column, chunk), end_column);
            if (!one_line) {
                first_line =
                    self.bounded(b.mul(b.div(piece, self.knob(mapping.column_pieces)), self.knob(mapping.lines)), most);
                end_line = b.min(b.add(first_line, self.knob(mapping.lines)), end_line);
            }
        }
    }

    Values part(const Stage& stage, Stage::Part which, const Values& left = {}, const Values& right = {}) {
        Cloner cloner = self.cloner_for(stage, {});
        for (size_t k = 0; k < left.size(); ++k) {
            cloner.copies[stage.left[k]] = left[k];
            cloner.copies[stage.right[k]] = right[k];
        }
        cloner.copy(stage.instr->blocks[which]);
        return cloner.yielded;
    }

    Values combine(const Stage& stage, const Values& left, const Values& right) {
        return part(stage, Stage::Combine, left, right);
    }

    Values choose(Value condition, const Values& yes, const Values& no) {
        Values chosen;
        for (size_t k = 0; k < yes.size(); ++k) chosen.push_back(b.select(condition, yes[k], no[k]));
        return chosen;
    }

    Values pairwise(const Stage& stage, std::span<const Values> items) {
        if (items.size() == 1) return items[0];
        const Values left = pairwise(stage, items.first(items.size() / 2));
        return combine(stage, left, pairwise(stage, items.subspan(items.size() / 2)));
    }

    /// Runs the sweep's stages at the vectors that start at these columns, and reduces over those that are `wanted`.
    Totals at_columns(const Point& line, const Values& columns, const Values& wanted = {}) {
        std::vector<Point> points;
        for (Value column : columns) {
            for (const Point& row : rows) {
                for (int64_t k = 0; k < width; ++k) {
                    Point& point = points.emplace_back(line);
                    std::ranges::copy(row, point.begin());
                    point[mapping.across] = b.add(column, b.i64(k));
                }
            }
        }
        Stores stores;
        Totals totals;
        for (const Stage* stage : stages) {
            const std::vector<Values> elements = self.run(*stage, Stage::Body, points, stores);
            if (stage->role != Stage::Role::Reduce) continue;
            std::vector<Values>& own = totals.emplace_back();
            for (size_t r = 0; r < rows.size(); ++r) {
                std::vector<Values> vectors;
                for (size_t c = 0; c < columns.size(); ++c) {
                    const std::span<const Values> vector(&elements[(c * rows.size() + r) * width], width);
                    const bool chains = stage->sums_products && wanted.empty() && c > 0;
                    Values sum = !stage->sums_products ? pairwise(*stage, vector)
                                 : chains              ? vectors.back()
                                                       : part(*stage, Stage::Identity);
                    for (const Values& factors : vector)
                        for (size_t k = 0; k < sum.size() && stage->sums_products; ++k)
                            sum[k] = b.compute(Op::Fma, {factors[k], factors[sum.size() + k], sum[k]});
                    if (chains) vectors.pop_back();
                    vectors.push_back(wanted.empty() ? sum : choose(wanted[c], sum, part(*stage, Stage::Identity)));
                }
                own.push_back(pairwise(*stage, vectors));
            }
        }
        self.flush(stores, wanted, rows.size() * width);
        return totals;
    }

    /// Variables that hold the identities.
    Totals fresh() {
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

    Totals read(Totals variables) {
        for (auto& stage : variables)
            for (Values& row : stage)
                for (Value& leaf : row) leaf = b.get(leaf);
        return variables;
    }

    void add(const Totals& variables, const Totals& more) {
        const Totals before = read(variables);
        const auto all = reductions();
        for (size_t s = 0; s < all.size(); ++s) {
            for (size_t r = 0; r < rows.size(); ++r) {
                const Values sum = combine(*all[s], before[s][r], more[s][r]);
                for (size_t k = 0; k < sum.size(); ++k) b.set(variables[s][r][k], sum[k]);
            }
        }
    }

    void accumulate(const Totals& variables, Value begin, Value end, int64_t step,
                    const std::function<Totals(Value)>& body) {
        if (std::ranges::none_of(stages, &Stage::sums_floats)) {
            self.loop(begin, end, step, [&](Value index) { add(variables, body(index)); });
            return;
        }
        self.loop(begin, end, step * trips_in_a_block, [&](Value first) {
            const Totals block = fresh();
            self.loop(first, b.min(b.add(first, b.i64(step * trips_in_a_block)), end), step,
                      [&](Value index) { add(block, body(index)); });
            add(variables, read(block));
        });
    }

    Totals stream_line(const Point& line) {
        const Totals totals = fresh();
        Value begin = first_column;
        Value end = end_column;
        const bool in_order =
            std::ranges::any_of(task.members, [](const auto& other) { return !other.stage->commutes; });
        if (in_order) {
            Value share = b.cdiv(b.max(b.sub(end, begin), b.i64(0)), b.i64(team));
            begin =
                self.bounded(b.add(begin, b.mul(member, share)), mapping.narrow ? narrow_limit + 8192 : largest_size);
            accumulate(totals, begin, b.min(b.add(begin, share), end), 1,
                       [&](Value column) { return at_columns(line, {column}); });
            return read(totals);
        }
        const int64_t stride = team * width;
        const int64_t unrolled = self.body_size() * rows.size() * width > 800 ? 1
                                 : width * rows.size() == 1 && team >= 256    ? 2 * in_flight
                                                                              : in_flight;
        Value own = b.mul(member, b.i64(width));
        accumulate(totals, begin, b.sub(end, b.i64(unrolled * stride - 1)), unrolled * stride, [&](Value first) {
            Values columns;
            for (int64_t k = 0; k < unrolled; ++k) columns.push_back(b.add(b.add(first, own), b.i64(k * stride)));
            return at_columns(line, columns);
        });
        Value whole =
            b.mul(b.div(b.max(b.sub(end, begin), b.i64(0)), b.i64(unrolled * stride)), b.i64(unrolled * stride));
        self.loop(b.add(begin, whole), end, stride, [&](Value first) {
            Value column = b.add(first, own);
            self.when(
                b.le(b.add(column, b.i64(width)), end), [&] { add(totals, at_columns(line, {column})); },
                [&] {
                    if (width == 1 || std::ranges::count(mapping.multiples, task.axes[mapping.across].extent) != 0)
                        return;
                    const int64_t full_width = std::exchange(width, 1);
                    self.loop(column, end, 1, [&](Value last) { add(totals, at_columns(line, {last})); });
                    width = full_width;
                });
        });
        return read(totals);
    }

    // Straight-line code: each load and each costly value is then made once, however many sweeps use it.
    Totals hold_line(const Point& line) {
        Value last = self.bounded(b.sub(end_column, b.i64(width)), narrow_limit);
        Values columns;
        Values wanted;
        for (int64_t k = 0; k < mapping.kept; ++k) {
            Value column = b.add(b.mul(member, b.i64(width)), b.i64(k * team * width));
            wanted.push_back(b.both(is_real, b.le(column, last)));
            columns.push_back(b.min(column, last));
        }
        return at_columns(line, columns, wanted);
    }

    Totals sweep() {
        Point line(extents.size());
        if (mapping.kept != 0) return hold_line(line);
        const Totals totals = fresh();
        self.when(is_real, [&] {
            if (extents.size() == task.outer_axes + 1) {
                add(totals, stream_line(line));
                return;
            }
            accumulate(totals, first_line, end_line, 1, [&](Value number) {
                self.unflatten(line, task.outer_axes, extents.size(), {mapping.across}, number);
                return stream_line(line);
            });
        });
        return read(totals);
    }

    /// Joins the totals of each `count` neighbouring lanes, which all get the same bits.
    Values across_lanes(const Stage& stage, Values own, int64_t count) {
        Value lane = b.rem(self.thread(), b.i64(self.function.subgroup_size));
        for (int64_t distance = 1; distance < count; distance *= 2) {
            Values other;
            Value partner = b.compute(Op::Xor, {lane, b.i64(distance)});
            for (Value leaf : own) other.push_back(b.emit(Kind::Shuffle, leaf->type, {leaf, partner}));
            Value is_first = stage.commutes ? b.boolean(true) : b.eq(b.both(lane, b.i64(distance)), b.i64(0));
            own = combine(stage, choose(is_first, own, other), choose(is_first, other, own));
        }
        return own;
    }

    void join_team(Totals& totals) {
        const auto all = reductions();
        const int64_t lanes = in_columns ? 1 : std::min<int64_t>(team, self.function.subgroup_size);
        const int64_t parts = team / lanes;
        const int64_t teams = mapping.threads / team;
        Value thread = self.thread();
        Totals shared = totals;
        for (size_t s = 0; s < all.size(); ++s) {
            for (size_t r = 0; r < rows.size(); ++r) {
                totals[s][r] = across_lanes(*all[s], totals[s][r], lanes);
                if (parts == 1) continue;
                for (Value& slots : shared[s][r])
                    slots = self.share(parts * teams * abi::size_of(slots->type), "totals");
                b.branch(b.eq(b.rem(thread, b.i64(lanes)), b.i64(0)), [&] {
                    for (size_t k = 0; k < shared[s][r].size(); ++k)
                        b.store(shared[s][r][k], b.div(thread, b.i64(lanes)), totals[s][r][k]);
                });
            }
        }
        if (parts == 1 || all.empty()) return;
        b.emit(Kind::Barrier, Scalar::Void);
        for (size_t s = 0; s < all.size(); ++s) {
            for (size_t r = 0; r < rows.size(); ++r) {
                const auto fetch = [&](Value slot) {
                    Values leaves;
                    for (size_t k = 0; k < shared[s][r].size(); ++k)
                        leaves.push_back(b.load(all[s]->instr->results[k], shared[s][r][k], slot));
                    return leaves;
                };
                if (!in_columns) {
                    Value first = b.mul(b.div(thread, b.i64(team)), b.i64(parts));
                    totals[s][r] = across_lanes(*all[s], fetch(b.add(first, b.rem(thread, b.i64(parts)))), parts);
                    continue;
                }
                std::vector<Values> each;
                for (int64_t k = 0; k < parts; ++k)
                    each.push_back(fetch(b.add(b.rem(thread, b.i64(teams)), b.i64(k * teams))));
                totals[s][r] = pairwise(*all[s], each);
            }
        }
    }

    void finish(Totals totals, Stores& row_stores) {
        join_team(totals);
        const auto all = reductions();
        auto partial = mapping.partials.begin();
        for (size_t s = 0; s < all.size(); ++s) {
            if (!mapping.pieces) {
                self.run(*all[s], Stage::Finish, rows, row_stores, totals[s]);
                continue;
            }
            for (size_t k = 0; k < all[s]->left.size(); ++k, ++partial) {
                for (size_t r = 0; r < rows.size(); ++r) {
                    Value row = dense_index(b, self.extents_of(0, task.outer_axes, {}), rows[r]);
                    Value index = b.add(b.mul(row, self.knob(mapping.pieces)), piece);
                    row_stores.push_back({self.knob(*partial), index, totals[s][r][k], all[s]->instr->where, r});
                }
            }
        }
    }
};

void Emitter::emit_reductions() { Reductions(*this).emit(); }

} // namespace krn::passes
