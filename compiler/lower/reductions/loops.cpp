#include "compiler/lower/reductions/loops.hpp"

#include "compiler/array/gradients/prepare/prepare.hpp"
#include "compiler/ir/cloner.hpp"
#include "compiler/ir/likelihood.hpp"
#include "compiler/ir/marks.hpp"
#include "compiler/lower/expressions/arithmetic.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/expressions/views.hpp"
#include "compiler/lower/gradients/surrogates.hpp"
#include "compiler/lower/reductions/ragged.hpp"
#include "compiler/lower/statements.hpp"
#include "compiler/lower/values/operands.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace krn::lower {
namespace {

using ir::terms_in_a_block;

constexpr size_t longest_copied_body = 40;

bool is_short_and_straight(const Instr* loop) {
    return loop->blocks[0].size() <= longest_copied_body &&
           std::ranges::all_of(loop->blocks[0], [](const Instr* instr) { return instr->blocks.empty(); });
}

} // namespace

Values Loops::read(Values variables) {
    for (Value& each : variables) each = b.get(each);
    return variables;
}

Values Loops::fresh(const Values& leaves) {
    Values variables;
    for (Value leaf : leaves) b.set(variables.emplace_back(b.variable(leaf->type)), leaf);
    return variables;
}

void Loops::bank(const Values& totals, const Values& running) {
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

void Loops::add_in_blocks(const Span& trips, bool is_ragged, const std::function<void(Value)>& add,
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
    const bool has_copy = is_ragged && inner && is_short_and_straight(inner);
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

void Loops::add_on_core(const Span& span, const std::function<void(Value)>& add, Value total, Value running) {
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
        return of->is(Op::Cast) && abi::size_of(of->operands[0]->type) <= 4 && abi::is_integer(of->operands[0]->type);
    };
    b.branch(
        is_narrow(span.begin) && is_narrow(end) ? is_short : b.both(is_ordered, is_short),
        [&] { b.loop(b.i64(0), count, b.i64(1), add_term); }, [&] { b.branch(is_ordered, [&] { add_blocks(count); }); },
        ir::usually);
}

Value Loops::end_of(const Span& span) {
    const auto bare = [](Value value) { return value->is(Op::Cast) ? value->operands[0] : value; };
    Value top = span.count->is(Op::Sub) ? bare(span.count->operands[0]) : span.count;
    for (size_t k = 0; k < 2 && top->is(Op::Max); ++k)
        if (b.cast(top->operands[k], Scalar::I64) == span.begin) return b.cast(top->operands[1 - k], Scalar::I64);
    return nullptr;
}

Instr* Loops::for_trips(Value from, Value count, Value step, const std::function<void(Value)>& body) {
    const int64_t trips = count->integer().value_or(INT64_MAX);
    if (cx.differentiated == 0 || step->integer() != 1 || trips > short_extent || trips < 1 ||
        trips * copies > unrolled_elements || b.function.size() > most_work / 16)
        return b.loop(from, count, step, body);
    copies *= trips;
    for (int64_t k = 0; k < trips; ++k) body(b.i64(k));
    copies /= trips;
    return nullptr;
}

Span Loops::level(size_t d) {
    if (node.binders.empty()) return {b.i64(0), b.i64(1), reduction.shape[d]};
    const Span span = span_of(cx, node.binders[d]);
    if (d == 0) reduction.searched = span;
    if (span.step->integer() == 1 && span.begin->integer() < 0 && !cx.unchecked)
        check(cx, b.le(b.i64(0), span.count), "this has 2^61 points or more");
    return span;
}

Values Loops::serial(size_t first, Values trips, Value lane, Value lanes) {
    const Saved saved(cx);
    cx.point = nullptr;
    const Values start = reduction.identity();
    const Values running = fresh(start);
    const Values totals = reduction.sums_floats() ? fresh(start) : Values{};
    // Only the elements tell whether the extreme of 16-bit floats is one of unrounded values.
    const bool may_widen =
        !reduction.is_unrounded && std::ranges::any_of(start, [](Value leaf) { return is_half(leaf->type); });
    const Values wide = may_widen ? fresh(reduction.widened(start)) : Values{};
    const Indexed accumulate = [&](const Values& indices) {
        const Values next = reduction.element(indices);
        const bool is_wide = may_widen && reduction.is_unrounded;
        const Values before = read(is_wide ? wide : running);
        Values sum = node.factor ? before : reduction.combine(before, next);
        for (size_t k = 0; k < sum.size() && node.factor; ++k)
            sum[k] = b.compute(Op::Fma, {next[k], next[sum.size() + k], sum[k]});
        for (size_t k = 0; k < sum.size() && !is_wide; ++k) b.set(running[k], sum[k]);
        for (size_t k = 0; k < wide.size(); ++k) b.set(wide[k], b.cast(sum[k], wide[k]->type));
    };
    const size_t depth = node.binders.empty() ? reduction.shape.size() : node.binders.size();
    bool banked = false;
    // Gives the number of terms that it leaves in the running sum.
    const std::function<int64_t(size_t)> nest = [&](size_t d) -> int64_t {
        if (d == depth) {
            accumulate(trips);
            return 1;
        }
        const Span span = level(d);
        const int64_t count = std::clamp(span.count->integer().value_or(INT64_MAX), int64_t{0}, terms_in_a_block + 1);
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
        if (reduction.sums_floats() && d + 1 == depth && count > terms_in_a_block) {
            const bool is_ragged =
                !node.binders.empty() && node.binders[d].range && !cx.on_host && !hoist(cx, span.count);
            add_in_blocks({from, step, span.count}, is_ragged, trip, [&] { bank(totals, running); });
            banked = true;
            return terms;
        }
        Instr* loop = for_trips(from, span.count, step, [&](Value number) {
            terms = count * trip(number);
            if (terms <= terms_in_a_block) return;
            bank(totals, running);
            banked = reduction.sums_floats();
            terms = 0;
        });
        if (loop && lane && depth == 1 && is_short_and_straight(loop)) overlap_trips(cx, loop);
        return terms;
    };
    if (node.binders.empty() && fixed_count(reduction.shape).value_or(INT64_MAX) <= unrolled_elements)
        for_each(cx, reduction.shape, accumulate);
    else
        nest(first);
    const Values result = read(may_widen && reduction.is_unrounded ? wide : running);
    return banked ? reduction.combine(read(totals), result) : result;
}

Values Loops::with_shared_ties(Values extremes) {
    const Saved saved(cx);
    cx.point = nullptr;
    const Values wide = reduction.widened(extremes);
    const Values zeros(wide.size(), b.real(wide[0]->type, 0));
    const Values sums = fresh(zeros);
    const Values counts = fresh(zeros);
    const Indexed add = [&](const Values& trips) {
        const Values terms = reduction.widened(reduction.element(trips));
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
        for_each(cx, reduction.shape, add);
    else
        nest(0);
    for (size_t k = 0; k < extremes.size(); ++k) {
        Value count = b.max(b.get(counts[k]), b.real(zeros[k]->type, 1));
        extremes[k] = with_derivative_of(b, extremes[k], b.div(b.get(sums[k]), count));
    }
    return extremes;
}

} // namespace krn::lower
