#include "compiler/schedule/emit/lane_runs.hpp"

#include "compiler/ir/deferred_checks.hpp"
#include "compiler/schedule/job.hpp"

#include <algorithm>

namespace krn::schedule {
namespace {

constexpr int64_t vector_bytes = 16;
constexpr int64_t terms_at_once = 4;

using InstrSet = std::unordered_set<const Instr*>;

bool uses(const Instr* instr, const InstrSet& set) {
    return std::ranges::any_of(instr->operands, [&](Value operand) { return set.contains(operand); });
}

bool has(const Block& block, const Instr* instr) { return std::ranges::count(block, instr) != 0; }

} // namespace

std::optional<LaneRuns> LaneRuns::of(const Job& job, Instr* loop) {
    LaneRuns runs;
    runs.loop = loop;
    std::tie(runs.loading, runs.adding) = split_at_running_result(loop->blocks[0]);
    const auto is_apart = [](const Instr* instr) {
        return instr->kind != Kind::Get && instr->kind != Kind::Set && instr->kind != Kind::Compute;
    };
    if (!job.narrow || !job.target.traits().merges_accesses || !may_go_on(runs.loading) ||
        ir::contains(runs.adding, is_apart))
        return std::nullopt;

    InstrSet moving{loop};
    InstrSet from_data;
    Polynomials polynomials;
    const auto steps_by_one = [&](Value value) {
        const Polynomial rest = polynomials.of(value) - Polynomial::of(loop);
        return value->type == Scalar::I64 && std::ranges::none_of(rest.terms, [&](const auto& term) {
                   return std::ranges::any_of(term.first, [&](Value factor) { return moving.contains(factor); });
               });
    };
    const std::function<bool(Value)> is_bound = [&](Value test) {
        if (!moving.contains(test)) return true;
        if (test->is(Op::And)) return std::ranges::all_of(test->operands, is_bound);
        return (test->is(Op::Lt) || test->is(Op::Le)) && std::ranges::all_of(test->operands, [&](Value side) {
                   return !moving.contains(side) || steps_by_one(side);
               });
    };
    runs.width = terms_at_once;
    for (Instr* instr : runs.loading) {
        if (uses(instr, moving)) moving.insert(instr);
        const bool is_known =
            instr->kind == Kind::Check ? !from_data.contains(instr->operands[0]) : !uses(instr, from_data);
        if (!is_known || instr->kind == Kind::Load) from_data.insert(instr);
        if (instr->kind == Kind::Load && job.task.written.contains(instr->operands[0])) return std::nullopt;
        if (!is_known) continue;
        if (instr->kind == Kind::Compute) {
            runs.arithmetic.push_back(instr);
        } else if (instr->kind == Kind::Check) {
            if (!is_bound(instr->operands[0])) return std::nullopt;
            runs.bounds.push_back(instr);
        } else if (moving.contains(instr)) {
            runs.streams.push_back(instr);
            const auto root = job.kernel.roots.find(instr->operands[0]);
            if (root == job.kernel.roots.end() || !root->second.aligned || !steps_by_one(instr->operands[1]) ||
                polynomials.of(instr->operands[1]) != polynomials.of(runs.streams[0]->operands[1]))
                return std::nullopt;
            runs.width = std::min<int64_t>(runs.width, vector_bytes / abi::size_of(instr->type));
        }
    }
    return runs.streams.empty() ? std::nullopt : std::optional(runs);
}

Cloner LaneRuns::at_term(Cloner cloner, Value term) const {
    cloner.copies[loop] = term;
    cloner.copy(arithmetic);
    return cloner;
}

void LaneRuns::emit(Emitter& e, Cloner& outer, int64_t most_terms) const {
    Builder& b = e.b;
    const Values range = outer(loop->operands);
    Value lane = range[0];
    Value lanes = range[2];
    // Masks change nothing where the bounds hold, and show later passes that all fits 32 bits.
    const auto up_to = [&](Value value, int64_t most) {
        return b.both(value, b.i64(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(most) + 1)) - 1));
    };
    Value count = up_to(range[1], most_terms);
    Cloner first = at_term(outer, b.i64(0));
    Cloner last = at_term(outer, b.sub(count, b.i64(1)));
    Value holds = b.lt(b.i64(0), range[1]);
    for (const Instr* check : bounds)
        holds = b.both(holds, b.both(first(check->operands[0]), last(check->operands[0])));
    Value has_failed = b.variable(Scalar::Bool);
    b.set(has_failed, b.negate(holds));
    b.branch(holds, [&] {
        Value start = up_to(first(streams[0]->operands[1]), narrow_limit);
        Value end = b.div(b.add(b.add(start, count), b.i64(width - 1)), b.i64(width));
        const int64_t together = terms_at_once / width;
        e.loop(b.add(b.div(start, b.i64(width)), lane), end, b.mul(lanes, b.i64(together)), [&](Value vector) {
            Values vectors{vector};
            Values exist{b.boolean(true)};
            for (int64_t k = 1; k < together; ++k) {
                Value next = b.add(vector, b.mul(lanes, b.i64(k)));
                vectors.push_back(b.select(exist.emplace_back(b.lt(next, end)), next, vector));
            }
            b.set(has_failed, b.either(b.get(has_failed), add_vectors(e, outer, start, count, vectors, exist)));
        });
    });
    b.branch(b.get(has_failed), [&] {
        e.loop(b.i64(0), range[1], b.i64(1), [&](Value term) {
            Cloner trip = outer;
            trip.copies[loop] = term;
            trip.copy(loading);
        });
    });
}

// An aligned vector that holds one element of an array can always be read.
Value LaneRuns::add_vectors(Emitter& e, const Cloner& outer, Value start, Value count, const Values& vectors,
                            const Values& exist) const {
    Builder& b = e.b;
    std::vector<Cloner> trips;
    Values wanted;
    for (size_t v = 0; v < vectors.size(); ++v) {
        for (int64_t k = 0; k < width; ++k) {
            Value position = b.add(b.mul(vectors[v], b.i64(width)), b.i64(k));
            Value term = b.sub(position, start);
            wanted.push_back(b.both(exist[v], b.both(b.le(b.i64(0), term), b.lt(term, count))));
            Cloner& trip = trips.emplace_back(at_term(outer, term));
            for (const Instr* load : streams) trip.copies[load] = b.load(load->type, trip(load->operands[0]), position);
        }
    }
    Values sound = wanted;
    for (const Instr* instr : loading)
        if (!has(arithmetic, instr) && !has(bounds, instr) && !has(streams, instr))
            for (size_t k = 0; k < trips.size(); ++k) copy_with_no_exit(b, trips[k], instr, sound[k]);
    Value has_failed = b.boolean(false);
    for (size_t k = 0; k < trips.size(); ++k) {
        b.branch(sound[k], [&] { trips[k].copy(adding); });
        has_failed = b.either(has_failed, b.ne(sound[k], wanted[k]));
    }
    return has_failed;
}

} // namespace krn::schedule
