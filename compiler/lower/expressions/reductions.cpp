// Reductions: a stage of their own where the host knows their extents, and otherwise a loop.
#include "compiler/array/gradients/prepare/prepare.hpp"
#include "compiler/array/products/factors.hpp"
#include "compiler/ir/cloner.hpp"
#include "compiler/ir/likelihood.hpp"
#include "compiler/lower/expressions/arithmetic.hpp"
#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/expressions/handlers.hpp"
#include "compiler/lower/expressions/ragged.hpp"
#include "compiler/lower/expressions/views.hpp"
#include "compiler/lower/gradients/surrogates.hpp"
#include "compiler/lower/stages.hpp"
#include "compiler/lower/statements.hpp"
#include "compiler/lower/values/operands.hpp"
#include "compiler/lower/values/order.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace krn::lower {

using namespace dsl;

namespace {

class Reduction {
public:
    Reduction(Context& cx, const Expr* expr, const expr::Reduce& node)
        : cx(cx), b(cx.b), expr(expr), node(node), type(node.element->type->element_or_self()),
          is_unrounded(node.kind == Which::Custom) {}

    Operand lower() {
        if (const Point* point = cx.point) {
            // Were a guard's reductions made again for each one under it, a chain of `?:` would double at each link.
            if (!point->repeats_guard) cx.hoisted_reductions[expr] = in_own_stage();
            if (const Hoisted hoisted = cx.hoisted_reductions[expr]; hoisted.stage) {
                Values arguments;
                for (const Variable* index : hoisted.indices)
                    arguments.push_back(std::ranges::find(point->indices, index, &Point::Index::variable)->argument);
                searched = hoisted.searched;
                return finish(element_of(cx, *hoisted.stage, arguments));
            }
        }
        arrays.clear();
        if (node.binders.empty()) prepare_arrays();
        const Values results = serial(0, {});
        return finish(shares_ties() ? with_shared_ties(results) : results);
    }

private:
    using Which = expr::Reduce::Kind;
    /// Within an element of a larger array, a reduction this short is a loop in the thread that needs it.
    static constexpr int64_t short_extent = 16;
    /// Later passes keep a set of a stage's indices in 32 bits, and an array's dimensions may follow these.
    static constexpr size_t most_indices = 24;
    /// Threads join each scalar of a result through shared memory, so a wider one is left to a single thread.
    static constexpr int64_t widest_result = 64;

    /// A loop adds this many floats as they come, before it moves their sum to a compensated total.
    static constexpr int64_t terms_in_a_block = 128;
    static constexpr size_t longest_copied_body = 40;

    Context& cx;
    Builder& b;
    const Expr* expr;
    const expr::Reduce& node;
    const Type* type;
    bool is_unrounded;           ///< Its 16-bit floats are carried in f32.
    std::vector<Operand> arrays; ///< With no generator: the element, and the factor.
    Values shape;
    Value reached = b.boolean(true); ///< As much as the host knows of whether the reduction's guards hold.
    std::optional<Span> searched;    ///< The index of ArgMin and ArgMax.
    std::optional<Scalar> rounds_to; ///< The type of the factors of a product of 16-bit matrices.
    int64_t copies = 1;              ///< How often unrolling repeats the code being written.
    bool is_scalar_sum = false;      ///< Of floats over a ragged range, on a core.

    bool finds_index() const { return node.kind == Which::ArgMin || node.kind == Which::ArgMax; }

    bool sums_floats() const { return node.kind == Which::Sum && abi::is_float(type->scalar); }

    bool has_fixed_order() const {
        return cx.kernel.settings.floats == abi::FloatMode::Portable && abi::is_float(type->scalar);
    }

    /// Its derivative is the mean over the terms that equal it, which no one step of a loop can tell.
    bool shares_ties() const {
        return cx.differentiated != 0 && (node.kind == Which::Min || node.kind == Which::Max) &&
               abi::is_float(type->scalar) && !cx.placement.has_effects(expr);
    }

    Values widened(Values leaves) {
        for (Value& leaf : leaves) leaf = is_half(leaf->type) ? b.cast(leaf, Scalar::F32) : leaf;
        return leaves;
    }
    Values carried(const Values& leaves) { return is_unrounded ? widened(leaves) : leaves; }

    Values identity() {
        const Scalar scalar = type->scalar;
        Values leaves = zero(cx, type);
        const auto extreme = [&](bool high) {
            if (abi::is_float(scalar)) return b.real(scalar, high ? HUGE_VAL : -HUGE_VAL);
            return b.function.constant(scalar, high ? abi::highest(scalar) : abi::lowest(scalar));
        };
        if (node.kind == Which::Custom) return carried(all_leaves(cx, evaluate(cx, node.identity)));
        if (node.kind == Which::Prod || node.kind == Which::All) leaves[0] = b.cast(b.i64(1), scalar);
        if (node.kind == Which::Min || node.kind == Which::Max) leaves[0] = extreme(node.kind == Which::Min);
        if (finds_index()) leaves.push_back(b.i64(-1));
        Values repeated;
        require_small(cx, *fixed_count(fixed_shape(cx, expr->type)));
        for (int64_t k = *fixed_count(fixed_shape(cx, expr->type)); k > 0; --k)
            repeated.insert(repeated.end(), leaves.begin(), leaves.end());
        return carried(repeated);
    }

    // Each side carries its position, so the order in which they meet does not matter.
    Values better(const Values& left, const Values& right) {
        Value earlier = b.lt(right[1], left[1]);
        Value beats = node.kind == Which::ArgMin ? b.lt(right[0], left[0]) : b.lt(left[0], right[0]);
        Value wins = b.either(beats, b.both(b.eq(left[0], right[0]), earlier));
        if (abi::is_float(type->scalar)) {
            Value left_is_number = b.negate(b.compute(Op::IsNan, {left[0]}));
            wins = b.either(wins, b.both(b.compute(Op::IsNan, {right[0]}), b.either(left_is_number, earlier)));
        }
        wins = b.both(b.le(b.i64(0), right[1]), b.either(b.lt(left[1], b.i64(0)), wins));
        return {b.select(wins, right[0], left[0]), b.select(wins, right[1], left[1])};
    }

    Values combine(const Values& left, const Values& right) {
        const auto by = [&](Op op) {
            const auto width = static_cast<ptrdiff_t>(leaves_of(cx, type).size());
            Values leaves;
            for (auto x = left.begin(), y = right.begin(); x != left.end(); x += width, y += width)
                for (Value leaf : operate(cx, op, type, type, {{x, x + width}, {y, y + width}})) leaves.push_back(leaf);
            return leaves;
        };
        const bool logical = type->scalar == Scalar::Bool;
        switch (node.kind) {
        case Which::Sum: return by(Op::Add);
        case Which::Prod: return by(Op::Mul);
        case Which::Min: return by(logical ? Op::And : Op::Min);
        case Which::Max: return by(logical ? Op::Or : Op::Max);
        case Which::Any: return by(Op::Or);
        case Which::All: return by(Op::And);
        case Which::Custom:
            return carried(
                all_leaves(cx, inline_call(cx, *node.combine,
                                           {from_leaves(cx, expr->type, left), from_leaves(cx, expr->type, right)})));
        default: return better(left, right);
        }
    }

    Operand finish(const Values& results) {
        if (!finds_index()) return from_leaves(cx, expr->type, results);
        Value trip = results[1];
        return immediate(expr->type,
                         {searched ? b.select(b.lt(trip, b.i64(0)), trip, position(cx, *searched, trip)) : trip});
    }

    void prepare_arrays() {
        arrays = {evaluate_before(cx, node.element, std::span(&node.factor, node.factor ? 1 : 0))};
        if (node.factor) arrays.push_back(evaluate(cx, node.factor));
        shape = arrays[arrays.back().rank() > arrays[0].rank() ? 1 : 0].shape;
        for (Operand& array : arrays) {
            require_fit(cx, shape, array);
            if (array.rank() < shape.size()) array = repeatable(cx, array);
        }
    }

    /// The element at these trips, followed by its factor or its position.
    Values element(const Values& trips) {
        const auto value_of = [&](const Expr* part, size_t array) {
            if (node.binders.empty()) return at(cx, arrays[array], trips);
            return all_leaves(cx, stretched(cx, evaluate(cx, part), fixed_shape(cx, expr->type)));
        };
        Values leaves = value_of(node.element, 0);
        is_unrounded |= has_unrounded(cx, type, leaves);
        leaves = carried(leaves);
        if (node.factor)
            for (Value leaf : value_of(node.factor, 1)) leaves.push_back(leaf);
        for (Value& leaf : leaves) leaf = rounds_to ? rounded_factor(leaf, leaf) : leaf;
        if (finds_index()) leaves.push_back(node.binders.empty() ? dense_index(b, shape, trips) : trips[0]);
        return leaves;
    }

    /// `origin` is what the factor is known to equal.
    Value rounded_factor(Value origin, Value factor) {
        if (origin->is(Op::Cast) && origin->operands[0]->type == rounds_to) return factor;
        return b.cast(b.cast(factor, *rounds_to), Scalar::F32);
    }

    Values read(Values variables) {
        for (Value& each : variables) each = b.get(each);
        return variables;
    }

    Values fresh(const Values& leaves) {
        Values variables;
        for (Value leaf : leaves) b.set(variables.emplace_back(b.variable(leaf->type)), leaf);
        return variables;
    }

    /// Moves each running sum into its total, and leaves behind what rounding lost of it, as Kahan does.
    void bank(const Values& totals, const Values& running) {
        const bool fast = std::exchange(b.fast, false);
        for (size_t k = 0; k < totals.size(); ++k) {
            Value before = b.get(totals[k]);
            Value part = b.get(running[k]);
            Value after = b.add(before, part);
            Value lost = b.sub(part, b.sub(after, before));
            Value is_finite = b.lt(b.compute(Op::Abs, {lost}), b.real(lost->type, HUGE_VAL));
            const auto set = [&](Value variable, Value value) {
                Instr* made = b.emit(Kind::Set, Scalar::Void, {variable, b.i64(0), value});
                if (cx.differentiated != 0) made->text = banks_sum;
            };
            set(totals[k], after);
            lost = b.select(is_finite, lost, b.real(lost->type, 0));
            set(running[k], cx.differentiated == 0 ? lost : b.pure(Kind::Detach, lost->type, {lost}));
        }
        b.fast = fast;
    }

    /// A ragged range is mostly one block, for which a short body gets a loop of its own.
    void add_in_blocks(const Span& trips, bool is_ragged, const std::function<void(Value)>& add,
                       const Body& end_block) {
        Value reach = b.mul(trips.step, b.i64(terms_in_a_block));
        Instr* inner = nullptr;
        ir::Block blocks;
        b.inside(blocks, [&] {
            // With a plain start, LLVM would keep each of a lane's many sums of it in registers.
            const bool is_shared = is_ragged && trips.step->integer() != 1;
            b.loop(is_shared ? b.min(trips.begin, trips.count) : trips.begin, trips.count, reach, [&](Value begin) {
                inner = b.loop(begin, b.min(b.add(begin, reach), trips.count), trips.step, add);
                if (cx.differentiated != 0) inner->text = in_blocks;
                end_block();
            });
        });
        const auto is_simple = [](const Instr* instr) { return instr->blocks.empty(); };
        const bool has_copy = is_ragged && inner && inner->blocks[0].size() <= longest_copied_body &&
                              std::ranges::all_of(inner->blocks[0], is_simple);
        b.branch(
            has_copy ? b.le(trips.count, reach) : b.boolean(false),
            [&] {
                const Saved saved(cx);
                const bool fast = b.fast;
                Instr* copy = ir::Cloner(b).copy_onto(inner, {trips.begin, trips.count, trips.step});
                b.fast = fast;
                if (trips.step->integer() != 1) overlap_trips(cx, copy);
            },
            [&] {
                if (has_copy && trips.step->integer() != 1) overlap_trips(cx, inner);
                for (Instr* instr : blocks) b.append(instr);
            });
    }

    /// A core spends most of a short range's time around its loop, so that gets the plainest one. In a longer range two
    /// sums take the terms in turn, so that neither waits for the other. The result is left in `running`.
    void add_on_core(const Span& span, const std::function<void(Value)>& add, Value total, Value running) {
        ir::Block term;
        Value number = cx.kernel.argument(Scalar::I64);
        b.inside(term, [&] { add(number); });
        const auto add_term = [&](Value trip) {
            const bool fast = b.fast;
            ir::Cloner cloner(b);
            cloner.copies[number] = trip;
            cloner.copy(term);
            b.fast = fast;
        };
        const auto add_blocks = [&](Value count) {
            Value reach = b.i64(terms_in_a_block);
            b.loop(b.i64(0), count, reach, [&](Value first) {
                Value resting = fresh({b.real(running->type, 0)})[0];
                b.loop(first, b.min(b.add(first, reach), count), b.i64(1), [&](Value trip) {
                    Value last = b.get(running);
                    b.set(running, b.get(resting));
                    b.set(resting, last);
                    add_term(trip);
                });
                b.set(running, b.add(b.get(running), b.get(resting)));
                bank({total}, {running});
            });
            b.set(running, b.add(b.get(total), b.get(running)));
        };
        Value end = term.size() <= longest_copied_body ? end_of(span) : nullptr;
        if (!end) return add_blocks(span.count);
        Value count = b.sub(end, span.begin);
        Value is_ordered = b.le(span.begin, end);
        Value is_short = b.le(b.cast(count, Scalar::U64), b.constant(Scalar::U64, terms_in_a_block));
        const auto is_narrow = [](Value of) {
            return of->is(Op::Cast) && abi::size_of(of->operands[0]->type) <= 4 &&
                   abi::is_integer(of->operands[0]->type);
        };
        b.branch(
            is_narrow(span.begin) && is_narrow(end) ? is_short : b.both(is_ordered, is_short),
            [&] { b.loop(b.i64(0), count, b.i64(1), add_term); },
            [&] { b.branch(is_ordered, [&] { add_blocks(count); }); }, ir::usually);
    }

    /// The `end` in a count of `max(end, begin) - begin`.
    Value end_of(const Span& span) {
        const auto bare = [](Value value) { return value->is(Op::Cast) ? value->operands[0] : value; };
        Value top = span.count->is(Op::Sub) ? bare(span.count->operands[0]) : span.count;
        for (size_t k = 0; k < 2 && top->is(Op::Max); ++k)
            if (b.cast(top->operands[k], Scalar::I64) == span.begin) return b.cast(top->operands[1 - k], Scalar::I64);
        return nullptr;
    }

    /// Where code is differentiated, a short loop is unrolled, so that its subscripts can be solved.
    void for_trips(Value from, Value count, Value step, const std::function<void(Value)>& body) {
        const int64_t trips = count->integer().value_or(INT64_MAX);
        if (cx.differentiated == 0 || step->integer() != 1 || trips > short_extent || trips < 1 ||
            trips * copies > unrolled_elements || b.function.size() > most_work / 16) {
            b.loop(from, count, step, body);
            return;
        }
        copies *= trips;
        for (int64_t k = 0; k < trips; ++k) body(b.i64(k));
        copies /= trips;
    }

    /// The trips of one level of a loop.
    Span level(size_t d) {
        if (node.binders.empty()) return {b.i64(0), b.i64(1), shape[d]};
        const Span span = span_of(cx, node.binders[d]);
        if (d == 0) searched = span;
        if (span.step->integer() == 1 && span.begin->integer() < 0 && !cx.unchecked)
            check(cx, b.le(b.i64(0), span.count), "this has 2^61 points or more");
        return span;
    }

    /// Reduces over the binders from `first` on, in index order. Of the first, it takes one trip in `lanes`.
    Values serial(size_t first, Values trips, Value lane = nullptr, Value lanes = nullptr) {
        const Saved saved(cx);
        cx.point = nullptr;
        const Values start = identity();
        const Values running = fresh(start);
        const Values totals = sums_floats() ? fresh(start) : Values{};
        // Only the elements tell whether the extreme of 16-bit floats is one of unrounded values.
        const bool may_widen =
            !is_unrounded && std::ranges::any_of(start, [](Value leaf) { return is_half(leaf->type); });
        const Values wide = may_widen ? fresh(widened(start)) : Values{};
        const Indexed accumulate = [&](const Values& indices) {
            const Values next = element(indices);
            const bool is_wide = may_widen && is_unrounded;
            const Values before = read(is_wide ? wide : running);
            Values sum = node.factor ? before : combine(before, next);
            for (size_t k = 0; k < sum.size() && node.factor; ++k)
                sum[k] = b.compute(Op::Fma, {next[k], next[sum.size() + k], sum[k]});
            for (size_t k = 0; k < sum.size() && !is_wide; ++k) b.set(running[k], sum[k]);
            for (size_t k = 0; k < wide.size(); ++k) b.set(wide[k], b.cast(sum[k], wide[k]->type));
        };
        const size_t depth = node.binders.empty() ? shape.size() : node.binders.size();
        bool banked = false;
        // Gives the number of terms that it leaves in the running sum.
        const std::function<int64_t(size_t)> nest = [&](size_t d) -> int64_t {
            if (d == depth) {
                accumulate(trips);
                return 1;
            }
            const Span span = level(d);
            const int64_t count =
                std::clamp(span.count->integer().value_or(INT64_MAX), int64_t{0}, terms_in_a_block + 1);
            trips.resize(d + 1);
            const auto trip = [&](Value number) {
                trips[d] = number;
                if (!node.binders.empty()) bind(cx, node.binders[d].index, position(cx, span, number));
                return nest(d + 1);
            };
            int64_t terms = 0;
            Value from = d == first && lane ? lane : b.i64(0);
            Value step = d == first && lane ? lanes : b.i64(1);
            if (is_scalar_sum && count > terms_in_a_block) {
                add_on_core(span, trip, totals[0], running[0]);
                return terms;
            }
            if (sums_floats() && d + 1 == depth && count > terms_in_a_block) {
                const bool is_ragged =
                    !node.binders.empty() && node.binders[d].range && !cx.on_host && !hoist(cx, span.count);
                add_in_blocks({from, step, span.count}, is_ragged, trip, [&] { bank(totals, running); });
                banked = true;
                return terms;
            }
            for_trips(from, span.count, step, [&](Value number) {
                terms = count * trip(number);
                if (terms <= terms_in_a_block) return;
                bank(totals, running);
                banked = sums_floats();
                terms = 0;
            });
            return terms;
        };
        if (node.binders.empty() && fixed_count(shape).value_or(INT64_MAX) <= unrolled_elements)
            for_each(cx, shape, accumulate);
        else
            nest(first);
        const Values result = read(may_widen && is_unrounded ? wide : running);
        return banked ? combine(read(totals), result) : result;
    }

    Values with_shared_ties(Values extremes) {
        const Saved saved(cx);
        cx.point = nullptr;
        const Values wide = widened(extremes);
        const Values zeros(wide.size(), b.real(wide[0]->type, 0));
        const Values sums = fresh(zeros);
        const Values counts = fresh(zeros);
        const Indexed add = [&](const Values& trips) {
            const Values terms = widened(element(trips));
            for (size_t k = 0; k < terms.size(); ++k) {
                Value is_tie = b.either(b.eq(terms[k], wide[k]), b.compute(Op::IsNan, {terms[k]}));
                b.set(sums[k], b.add(b.get(sums[k]), b.select(is_tie, terms[k], zeros[k])));
                b.set(counts[k], b.add(b.get(counts[k]), b.cast(is_tie, zeros[k]->type)));
            }
        };
        Values trips(node.binders.size());
        const std::function<void(size_t)> nest = [&](size_t d) {
            if (d == trips.size()) return add(trips);
            const Span span = span_of(cx, node.binders[d]);
            for_trips(b.i64(0), span.count, b.i64(1), [&](Value number) {
                bind(cx, node.binders[d].index, position(cx, span, trips[d] = number));
                nest(d + 1);
            });
        };
        if (node.binders.empty())
            for_each(cx, shape, add);
        else
            nest(0);
        for (size_t k = 0; k < extremes.size(); ++k) {
            Value count = b.max(b.get(counts[k]), b.real(zeros[k]->type, 1));
            extremes[k] = with_derivative_of(b, extremes[k], b.div(b.get(sums[k]), count));
        }
        return extremes;
    }

    Variables names_in(const Binder& binder) {
        Variables names;
        if (!binder.range) return names;
        for (const Expr* part : {binder.range->begin, binder.range->end, binder.range->step})
            if (part) cx.placement.collect_names(part, names);
        return names;
    }

    /// Where the first range differs from row to row, the stage gets an index over threads that take turns along it.
    std::optional<Values> shared_among_lanes(Stage& stage, const Point& point) {
        const abi::Settings& settings = cx.kernel.settings;
        if (node.kind == Which::Custom || stage.indices.size() >= most_indices || !settings.fuse ||
            !settings.optimise || settings.sanitize || cx.placement.has_effects(expr) || shares_ties() ||
            has_fixed_order())
            return std::nullopt;
        const Variables names = node.binders.empty() ? Variables() : names_in(node.binders[0]);
        Values extents;
        for (const Point::Index& index : point.indices)
            if (node.binders.empty() || names.contains(index.variable)) extents.push_back(index.span.count);
        if (extents.empty()) return std::nullopt;
        ir::Block alone;
        b.inside(alone, [&] { serial(0, {}); });
        const Span span = node.binders.empty() ? level(0) : *searched;
        const Span known{hoist(cx, span.begin), hoist(cx, span.step), nullptr};
        if (finds_index() && (!known.begin || !known.step)) return std::nullopt;
        Value ranges = nullptr;
        run_on_host(cx, [&] { ranges = b.product(extents); });
        Value lanes = lanes_for(cx, {stage, alone, span, ranges});
        is_scalar_sum = !lanes && settings.target.traits().machine(settings.target).has_cores() && sums_floats() &&
                        node.binders.size() == 1 && span.step->integer() == 1 && !is_half(type->scalar) &&
                        leaves_of(cx, expr->type).size() == 1 && cx.differentiated == 0;
        if (!lanes) return std::nullopt;
        stage.ragged = true;
        Values leaves = serial(0, {}, cx.kernel.add_index(stage, lanes), lanes);
        searched = known;
        return leaves;
    }

    /// A range within a row of a product's elements becomes a mask over the whole row, so that a chain can take it.
    std::optional<Values> as_mask(Stage& stage, const Point& point) {
        const abi::Settings& settings = cx.kernel.settings;
        if (node.binders.size() != 1 || node.kind == Which::Custom || stage.indices.size() >= most_indices ||
            cx.plain || !settings.fuse || !settings.optimise || settings.sanitize || cx.placement.has_effects(expr) ||
            has_fixed_order() || std::ranges::none_of(cx.kernel.stages, &Stage::sums_products))
            return std::nullopt;
        const Variables names = names_in(node.binders[0]);
        Values row;
        for (const Point::Index& index : point.indices)
            if (names.contains(index.variable)) row.push_back(index.argument);
        const Saved saved(cx);
        cx.point = nullptr;
        const auto element_at = [&](ir::Block& block, Value index) {
            Values leaves;
            bind(cx, node.binders[0].index, index);
            b.inside(block, [&] { leaves = element({index}); });
            return leaves;
        };
        ir::Block tried;
        Value unknown = cx.kernel.argument(Scalar::I64);
        element_at(tried, unknown);
        Value length = row_of_scores(cx.kernel, tried, unknown, row);
        const Span span = length ? level(0) : Span();
        if (!length || span.step->integer() != 1) return std::nullopt;
        const bool is_difference = span.count->is(Op::Sub) && span.count->operands[1] == span.begin;
        Value end = is_difference ? span.count->operands[0] : b.add(span.begin, span.count);
        // A range that leaves the row fails as it would have, even if the row is empty.
        Value is_early = b.lt(span.begin, b.i64(0));
        Value strays = b.both(b.lt(span.begin, end), b.either(is_early, b.lt(length, end)));
        ir::Block failing;
        element_at(failing, b.select(is_early, span.begin, b.min(b.max(span.begin, length), end)));
        b.branch(strays, [&] { std::ranges::for_each(failing, [&](Instr* instr) { b.append(instr); }); });
        Value extent = nullptr;
        run_on_host(cx, [&] { extent = b.max(length, b.i64(1)); });
        Value index = cx.kernel.add_index(stage, extent);
        Value holds = b.lt(index, end);
        if (span.begin->integer() != 0) holds = b.both(b.le(span.begin, index), holds);
        ir::Block block;
        const Values leaves = element_at(block, index);
        const Values neutral = identity();
        stage.sums_products = node.factor != nullptr;
        searched = Span{b.i64(0), b.i64(1), extent};
        return only_if(holds, std::move(block), leaves, [&](size_t k) { return neutral[k % neutral.size()]; }, 0);
    }

    /// Gives the stage an index for each leading binder whose range the host knows, and returns the body's values.
    std::optional<Values> stage_body(Stage& stage, Point& point, bool host_may_run) {
        keep_in_order(cx, expr);
        Values trips;
        const auto add_index = [&](Value count) {
            Value extent = hoist(cx, count);
            if (!extent) return false;
            // A guard may be all that keeps a range from being huge.
            if (!extent->integer() && !cx.kernel.sizes.contains(extent))
                run_on_host(cx, [&] { extent = b.select(reached, extent, b.i64(0)); });
            trips.push_back(cx.kernel.add_index(stage, extent));
            return true;
        };
        if (node.binders.empty()) {
            const auto is_known = [&](Value size) { return hoist(cx, size) != nullptr; };
            const bool is_whole = host_may_run && stage.outer == 0;
            // The host would check subscripts even if the statement has no points, but only it can wait for a size.
            if (!is_whole || !point.ignored.empty()) prepare_arrays();
            if (is_whole && (point.ignored.empty() || !std::ranges::all_of(shape, is_known)))
                run_on_host(cx, [&] { prepare_arrays(); });
            if (!shape.empty() && !is_known(shape[0])) return shared_among_lanes(stage, point);
            if (shape.empty() || !std::ranges::all_of(shape, add_index)) return std::nullopt;
        }
        for (const Binder& binder : node.binders) {
            const Variables names = names_in(binder);
            if (stage.indices.size() >= most_indices) break;
            if (std::ranges::any_of(point.indices, [&](const auto& index) { return names.contains(index.variable); }))
                break;
            Span span{};
            if (host_may_run && binder.range)
                run_on_host(cx, [&] { span = span_of(cx, binder); });
            else
                span = span_of(cx, binder);
            span = {hoist(cx, span.begin), hoist(cx, span.step), hoist(cx, span.count)};
            if (!span.begin || !span.step || !span.count || !add_index(span.count)) break;
            if (trips.size() == 1) searched = span;
            bind_index(cx, point, binder.index, span, trips.back());
        }
        if (trips.empty()) {
            if (std::optional<Values> leaves = as_mask(stage, point)) return leaves;
            return shared_among_lanes(stage, point);
        }
        if (trips.size() < node.binders.size() && shares_ties()) return std::nullopt;
        if (trips.size() < node.binders.size()) return serial(trips.size(), trips);
        stage.sums_products = node.factor != nullptr;
        return element(trips);
    }

    /// Runs `body` under the conditions that the reduction stands under; elsewhere each element is the identity.
    std::optional<Values> guarded(Stage& stage, Point& point, const Point& outer, size_t depth) {
        if (depth == outer.guards.size()) return stage_body(stage, point, depth == 0);
        const auto [condition, wanted] = outer.guards[depth];
        point.repeats_guard = true;
        Value holds = scalar(cx, condition);
        point.repeats_guard = false;
        if (!wanted) holds = b.negate(holds);
        if (Value known = hoist(cx, holds)) run_on_host(cx, [&] { reached = b.both(reached, known); });
        ir::Block block;
        std::optional<Values> leaves;
        point.guards.push_back(outer.guards[depth]);
        b.inside(block, [&] { leaves = guarded(stage, point, outer, depth + 1); });
        point.guards.pop_back();
        if (!leaves) return leaves;
        const Values neutral = identity_if_reached();
        return only_if(holds, std::move(block), *leaves, [&](size_t k) { return neutral[k < neutral.size() ? k : 0]; });
    }

    /// Runs `block`, which computes `leaves`, only if the condition holds.
    Values only_if(Value holds, ir::Block block, Values leaves, const std::function<Value(size_t)>& otherwise,
                   uint64_t mark = repeats_guard) {
        Values variables;
        for (size_t k = 0; k < leaves.size(); ++k) {
            variables.push_back(b.variable(leaves[k]->type));
            b.set(variables[k], otherwise(k));
        }
        b.inside(block, [&] {
            for (size_t k = 0; k < leaves.size(); ++k) b.set(variables[k], leaves[k]);
        });
        Instr* branch = b.function.create(Kind::If, Scalar::Void, {holds}, b.where);
        branch->blocks = {std::move(block), {}};
        branch->number = mark;
        b.append(branch);
        for (size_t k = 0; k < leaves.size(); ++k) leaves[k] = b.get(variables[k]);
        return leaves;
    }

    /// A stage runs even where an index that it ignores has no values. If it could fail there, it gets no elements.
    void skip_with_statement(Stage& stage, const Point& point, bool is_unchecked) {
        const auto may_go_wrong = [](const Instr* instr) {
            return instr->kind == Kind::Check || instr->kind == Kind::For || instr->kind == Kind::Loop;
        };
        Value has_points = b.boolean(true);
        for (Value extent : point.ignored)
            if (std::ranges::count(stage.extents(), extent) == 0)
                has_points = b.both(has_points, b.lt(b.i64(0), extent));
        Value& last = stage.instr->operands.back();
        if (is_unchecked || ir::contains(stage.body(), may_go_wrong)) last = b.select(has_points, last, b.i64(0));
        for (Value extent : point.ignored) reached = b.both(reached, b.lt(b.i64(0), extent));
    }

    /// The identity, unless nothing will read the result: a program's own may fail a check.
    Values identity_if_reached() {
        if (node.kind != Which::Custom || node.identity->as<expr::Constant>() || reached->integer()) return identity();
        ir::Block block;
        Values leaves;
        b.inside(block, [&] { leaves = identity(); });
        return only_if(reached, std::move(block), leaves, [&](size_t k) { return b.constant(leaves[k]->type, 0); });
    }

    void describe_operation(Stage& stage) {
        stage.operation = static_cast<Operation>(node.kind);
        in_stage(cx, stage, Stage::Identity, nullptr, [&] {
            for (Value leaf : b.emit(Kind::Yield, Scalar::Void, identity_if_reached())->operands) {
                stage.instr->results.push_back(leaf->type);
                stage.left.push_back(cx.kernel.argument(leaf->type));
                stage.right.push_back(cx.kernel.argument(leaf->type));
            }
        });
        in_stage(cx, stage, Stage::Combine, nullptr,
                 [&] { b.emit(Kind::Yield, Scalar::Void, combine(stage.left, stage.right)); });
    }

    /// The 16-bit type that both factors were widened from, if there is one.
    std::optional<Scalar> narrow_type() const {
        const auto before_widening = [](const Expr* factor) {
            const auto* cast = factor->as<expr::Operation>();
            return cast && cast->op == Op::Cast ? cast->operands[0]->type : factor->type;
        };
        const Type* narrow = before_widening(node.element);
        const bool is_narrow = type->scalar == Scalar::F32 && narrow->kind == Type::Kind::Scalar &&
                               is_half(narrow->scalar) && narrow == before_widening(node.factor);
        return is_narrow ? std::optional(narrow->scalar) : std::nullopt;
    }

    /// A matrix unit takes 16 bits, so such factors are rounded however the product comes to be computed.
    void look_for_matrices(Stage& stage) {
        if (node.kind != Which::Sum || node.binders.empty() || expr->type->is_array() || stage.ragged) return;
        const abi::Settings& settings = cx.kernel.settings;
        if (settings.floats == abi::FloatMode::Strict && !abi::is_integer(type->scalar)) return;
        const Factors factors(cx.kernel, stage);
        if (!factors.are_matrices && !cx.plain && !has_fixed_order() && factors.hides_matrices(cx.kernel.host))
            stage.note = explain_plain_product(
                type->kind == Type::Kind::Complex && factors.is_guarded()
                    ? "it is complex, and stands under a condition; a `let` for it allows that"
                    : "its term is not one product of two factors; put a condition or a third factor inside one of "
                      "them, in brackets");
        if (!factors.are_matrices) return;
        if (stage.sums_products) rounds_to = narrow_type();
        if (rounds_to) {
            ir::Block& body = stage.instr->blocks[Stage::Body];
            Values leaves = body.back()->operands;
            body.pop_back();
            in_stage(cx, stage, Stage::Body, nullptr, [&] {
                for (Value& leaf : leaves) leaf = rounded_factor(factors.resolved(leaf), leaf);
                b.emit(Kind::Yield, Scalar::Void, leaves);
            });
        }
        if (cx.plain || !settings.optimise || settings.sanitize || has_fixed_order()) return;
        const std::string_view obstacle = factors.obstacle();
        stage.multiplies_matrices = obstacle.empty();
        stage.of_library = cx.in_library;
        if (!obstacle.empty()) stage.note = explain_plain_product(obstacle);
    }

    Hoisted in_own_stage() {
        if (*fixed_count(fixed_shape(cx, expr->type)) * std::ssize(leaves_of(cx, type)) > widest_result) return {};
        const Point& outer = *cx.point;
        Variables names;
        cx.placement.collect_names(expr, names);
        for (const auto& guard : outer.guards) cx.placement.collect_names(guard.first, names);
        if (std::ranges::any_of(outer.locals, [&](const Variable* local) { return names.contains(local); })) return {};
        std::vector<Point::Index> used;
        std::ranges::copy_if(outer.indices, std::back_inserter(used),
                             [&](const auto& index) { return names.contains(index.variable); });
        if (used.size() >= most_indices || !operation_is_fixed(used)) return {};
        Values extents;
        Hoisted made;
        std::vector<Operand> bound;
        for (const Point::Index& index : used) {
            extents.push_back(index.span.count);
            made.indices.push_back(index.variable);
            bound.push_back(cx.bindings.at(index.variable));
        }
        run_on_host(cx, [&] {
            Stage& stage = cx.kernel.add_stage(Stage::Role::Reduce, extents, b.where);
            Point point{.ignored = outer.ignored};
            for (Value extent : outer.stage->extents())
                if (extent->integer() <= 0 && std::ranges::count(extents, extent) == 0) point.ignored.push_back(extent);
            const size_t unchecked_before = cx.unchecked_subscripts;
            std::optional<Values> leaves;
            in_stage(cx, stage, Stage::Body, &point, [&] {
                for (size_t k = 0; k < used.size(); ++k)
                    bind_index(cx, point, used[k].variable, used[k].span, stage.indices[k]);
                leaves = guarded(stage, point, outer, 0);
                if (leaves) b.emit(Kind::Yield, Scalar::Void, *leaves);
            });
            const auto count =
                fixed_count({stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer), stage.extents().end()});
            const bool is_short = count && *count <= short_extent && used.size() == outer.stage->indices.size() &&
                                  stage.indices.size() - stage.outer >= node.binders.size();
            if (!leaves) return;
            // Within another reduction, a short product would be stored only to be reduced at once.
            if (!is_short || outer.stage->role != Stage::Role::Reduce) look_for_matrices(stage);
            if (is_short && !stage.multiplies_matrices && !stage.ragged) return;
            skip_with_statement(stage, point, cx.unchecked_subscripts != unchecked_before);
            describe_operation(stage);
            finish_stage(cx, stage);
            made.stage = &stage;
        });
        for (size_t k = 0; k < used.size(); ++k) cx.bindings[used[k].variable] = bound[k];
        made.searched = searched;
        return made;
    }

    /// Partial results meet away from any one point, so the operation and its identity may not depend on an index.
    bool operation_is_fixed(const std::vector<Point::Index>& used) {
        if (node.kind != Which::Custom) return true;
        Variables names;
        const Expr call{.type = type, .node = expr::Call{node.combine, {node.identity}}};
        cx.placement.collect_names(&call, names);
        return std::ranges::none_of(used, [&](const auto& index) { return names.contains(index.variable); });
    }
};

} // namespace

Operand lower(Context& cx, const Expr* expr, const expr::Reduce& node) { return Reduction(cx, expr, node).lower(); }

} // namespace krn::lower
