#include "compiler/ir/cloner.hpp"
#include "compiler/ir/marks.hpp"
#include "compiler/ir/prover.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <unordered_set>

namespace krn::passes {
namespace {

class Hoister {
public:
    explicit Hoister(ir::Function& function) : b(function), intervals(function), prover(intervals) {}

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* instr : block) {
                for (Block& inner : instr->blocks) rebuild(inner);
                if (instr->kind != Kind::For || !shorten(instr)) b.append(instr);
            }
        });
        block = std::move(rebuilt);
    }

private:
    /// A comparison whose right side gains `slope` on its left each time that the index gains 1.
    struct Bound {
        Value comparison;
        Wide slope;
    };

    Builder b;
    Intervals intervals;
    Prover prover;

    // A constant count of trips is worth more, since the loop may be unrolled.
    bool may_shorten(Instr* loop) const {
        if (intervals.of(loop->operands[1]).high - intervals.of(loop->operands[0]).low <= 64) return false;
        if (loop->operands[0]->integer() && loop->operands[1]->integer()) return false;
        std::unordered_set<const Instr*> inner;
        return !ir::contains(loop->blocks[0], [&](const Instr* instr) {
            inner.insert(instr);
            return ir::effect_of(instr->kind) == ir::Effect::Together || instr->kind == Kind::Print ||
                   (instr->kind == Kind::Exit && !inner.contains(instr->target));
        });
    }

    bool collect(Value condition, Instr* loop, const std::unordered_set<Value>& moving, std::vector<Bound>& bounds) {
        if (!moving.contains(condition)) {
            bounds.push_back({condition, 0});
            return true;
        }
        if (condition->is(Op::And))
            return std::ranges::all_of(condition->operands,
                                       [&](Value part) { return collect(part, loop, moving, bounds); });
        if ((!condition->is(Op::Lt) && !condition->is(Op::Le)) || condition->operands[0]->type != Scalar::I64)
            return false;
        const Prover::Linear gap =
            prover.linear(condition->operands[1]).plus(prover.linear(condition->operands[0]), -1);
        const Interval safe{-largest_size / 2, largest_size / 2};
        if (!intervals.of(condition->operands[0]).within(safe) || !intervals.of(condition->operands[1]).within(safe))
            return false;
        if (std::ranges::any_of(gap.terms,
                                [&](const auto& term) { return term.first != loop && moving.contains(term.first); }))
            return false;
        bounds.push_back({condition, gap.coefficient(loop)});
        return true;
    }

    /// Computes the loop's arithmetic for one value of its index.
    Cloner at_index(const Block& arithmetic, Instr* loop, Value index) {
        Cloner cloner(b);
        cloner.copies[loop] = index;
        cloner.copy(arithmetic);
        return cloner;
    }

    bool shorten(Instr* loop) {
        if (!may_shorten(loop)) return false;
        Block& body = loop->blocks[0];
        std::unordered_set<Value> moving{loop};
        std::unordered_set<Value> opaque; // Not computable outside the loop.
        Block arithmetic;
        Block checks;
        std::vector<Bound> bounds;
        for (Instr* instr : body) {
            const auto uses = [&](const auto& set) {
                return std::ranges::any_of(instr->operands, [&](Value operand) { return set.contains(operand); });
            };
            if (uses(moving)) moving.insert(instr);
            std::vector<Bound> own;
            if (uses(opaque) || (instr->kind != Kind::Compute && instr->kind != Kind::Check)) {
                opaque.insert(instr);
            } else if (instr->kind == Kind::Compute) {
                arithmetic.push_back(instr);
            } else if (collect(instr->operands[0], loop, moving, own)) {
                checks.push_back(instr);
                bounds.insert(bounds.end(), own.begin(), own.end());
            }
        }
        // The work before the loop pays only if no check is left to keep its loads apart.
        const auto is_left = [&](const Instr* instr) {
            return instr->kind == Kind::Check && std::ranges::count(checks, instr) == 0;
        };
        if (checks.empty() || (loop->text != lanes_share && ir::contains(body, is_left))) return false;
        // What was proved inside the loop need not hold before it.
        for (Instr* instr : arithmetic) instr->plain = false;

        Value begin = loop->operands[0];
        Value end = loop->operands[1];
        Value step = loop->operands[2];
        Cloner first = at_index(arithmetic, loop, begin);
        Value starts = b.boolean(true);
        Value stop = end;
        for (const auto [comparison, slope] : bounds) {
            starts = b.both(starts, first(comparison));
            if (slope >= 0) continue;
            Value room = b.sub(b.sub(first(comparison->operands[1]), first(comparison->operands[0])),
                               b.i64(comparison->is(Op::Lt)));
            stop = b.min(stop, b.add(b.add(begin, b.div(room, b.i64(static_cast<int64_t>(-slope)))), b.i64(1)));
        }
        stop = b.select(starts, stop, begin);
        // Restating the index's range keeps it narrow: a loop that runs at all lies within it.
        const Interval range = checked_range(loop, bounds);
        const auto clamp = [&](Value value) {
            return b.min(b.max(value, b.i64(static_cast<int64_t>(range.low))),
                         b.i64(static_cast<int64_t>(range.high + 1)));
        };
        loop->operands = {clamp(begin), clamp(stop), step};
        std::erase_if(body, [&](const Instr* instr) { return std::ranges::count(checks, instr) != 0; });
        b.append(loop);
        b.branch(b.lt(stop, end), [&] {
            // A division would take more registers than the loop.
            if (!step->integer()) {
                b.loop(begin, end, step, [&](Value index) { at_index(arithmetic, loop, index).copy(checks); })->number =
                    1;
                return;
            }
            Value next = b.add(begin, b.mul(b.cdiv(b.max(b.sub(stop, begin), b.i64(0)), step), step));
            b.branch(b.lt(next, end), [&] { at_index(arithmetic, loop, next).copy(checks); });
        });
        return true;
    }

    /// The values of the index for which every bound can hold.
    Interval checked_range(Instr* loop, const std::vector<Bound>& bounds) {
        Interval range = intervals.of(loop);
        for (const auto [comparison, slope] : bounds) {
            if (slope == 0) continue;
            const Prover::Linear gap =
                prover.linear(comparison->operands[1]).plus(prover.linear(comparison->operands[0]), -1);
            Wide most = gap.constant;
            for (const auto& [value, factor] : gap.terms)
                if (value != loop) most += factor * (factor > 0 ? intervals.of(value).high : intervals.of(value).low);
            if (slope > 0) range.low = std::max(range.low, std::min(-most / slope - 1, range.high));
            if (slope < 0) range.high = std::min(range.high, std::max(most / -slope + 1, range.low));
        }
        return range;
    }
};

/// If the index's only use is to be added to the start of its range, makes the loop count that sum, which its checks
/// then bound.
void rebase(Builder& b, Instr* loop) {
    Block& body = loop->blocks[0];
    Values users;
    ir::walk(body, [&](Instr* instr) {
        if (std::ranges::count(instr->operands, loop) != 0) users.push_back(instr);
    });
    if (users.size() != 1 || !users[0]->is(Op::Add)) return;
    Value sum = users[0];
    Value start = sum->operands[sum->operands[0] == loop ? 1 : 0];
    if (start == loop || ir::contains(body, [&](const Instr* instr) { return instr == start; })) return;
    // Only then can the sums not overflow.
    Value count = loop->operands[1];
    const auto is_length = [&](Value value) { return value->is(Op::Sub) && value->operands[1] == start; };
    if (!is_length(count) && !(count->is(Op::Min) && std::ranges::any_of(count->operands, is_length))) return;
    loop->operands[0] = b.add(start, b.min(loop->operands[0], count));
    loop->operands[1] = is_length(count) ? count->operands[0] : b.add(start, count);
    ir::walk(body, [&](Instr* instr) { std::ranges::replace(instr->operands, sum, loop); });
}

void rebase_shares(Builder& b, Block& block) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) rebase_shares(b, inner);
            if (instr->kind == Kind::For && instr->text == lanes_share) rebase(b, instr);
            b.append(instr);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void hoist_checks(ir::Function& function) {
    if (ir::contains(function.body, [](const Instr* instr) { return instr->text == lanes_share; })) {
        Builder b(function);
        rebase_shares(b, function.body);
    }
    Hoister(function).rebuild(function.body);
}

} // namespace krn::passes
