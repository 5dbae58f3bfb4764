#include "compiler/schedule/emit/long_ranges.hpp"

#include "compiler/ir/marks.hpp"
#include "compiler/schedule/job.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::schedule {
namespace {

bool parts_lengths(const Instr* instr) {
    return instr->kind == Kind::If && instr->blocks[0].size() == 1 && instr->blocks[0][0]->text == ir::lanes_share;
}

bool follows(const Instr* value, const Instr* origin, unsigned room = 8) {
    return value == origin || (value->kind == Kind::Compute && std::ranges::any_of(value->operands, [&](Value operand) {
                                   return room == 0 || follows(operand, origin, room - 1);
                               }));
}

bool suits(const Task& task, const Stage& stage) {
    Value lanes = stage.extents().back();
    if (!stage.ragged || !stage.sums_floats() || stage.sums_products || stage.total_of || lanes->integer() ||
        std::ranges::count_if(stage.body(), parts_lengths) != 1)
        return false;
    std::unordered_set<const Instr*> own{lanes};
    return !ir::contains(stage.body(), [&](const Instr* instr) {
        own.insert(instr);
        // What the host has made of the count of lanes would be wrong for the group.
        return std::ranges::any_of(instr->operands, [&](Value operand) {
            return task.written.contains(operand) || (!own.contains(operand) && follows(operand, lanes));
        });
    });
}

/// Runs `body` for the position of each bit that is set.
void for_each_bit(Emitter& e, Value bits, const std::function<void(Value)>& body) {
    Builder& b = e.b;
    Value left = b.variable(bits->type);
    b.set(left, bits);
    b.region(Kind::Loop, [&](Instr* loop) {
        Value now = b.get(left);
        b.branch(b.eq(now, b.constant(bits->type, 0)), [&] { b.exit(loop); });
        b.set(left, b.both(now, b.sub(now, b.constant(bits->type, 1))));
        e.scoped(
            [&] { body(e.bounded(b.cast(b.compute(Op::Ctz, {now}), Scalar::I64), e.function.subgroup_size - 1)); });
    });
}

} // namespace

bool may_share_long_ranges(const Job& job) {
    const Task& task = job.task;
    // Elsewhere a barrier may not stand under a condition that comes from shared memory.
    if (job.machine.has_cores() || job.target.subgroup_size < 32 || !job.target.traits().promises_progress(job.target))
        return false;
    return task.has_one_line() && std::ranges::all_of(task.members, [&](const Fusion::Member& member) {
               return !task.sweeps(*member.stage) ||
                      (member.stage->role == Stage::Role::Reduce && suits(task, *member.stage));
           });
}

Values share_of_short_range(Emitter& e, const Stage& stage, const Point& point, Value is_long) {
    Cloner cloner = e.cloner_for(stage, point);
    for (const Instr* instr : stage.body()) {
        if (!parts_lengths(instr)) {
            cloner.copy(instr);
            continue;
        }
        e.b.branch(
            cloner(instr->operands[0]), [&] { cloner.copy(instr->blocks[0]); },
            [&] { e.b.set(is_long, e.b.boolean(true)); });
    }
    return cloner.yielded;
}

Values share_of_long_range(Emitter& e, const Stage& stage, const Point& point) {
    Cloner cloner = e.cloner_for(stage, point);
    cloner.copies[stage.extents().back()] = e.b.i64(e.function.threads);
    for (const Instr* instr : stage.body()) parts_lengths(instr) ? cloner.copy(instr->blocks[1]) : cloner.copy(instr);
    return cloner.yielded;
}

void for_each_thread_that(Emitter& e, Value condition, const std::function<void(Value)>& body) {
    Builder& b = e.b;
    const int64_t lanes = e.function.subgroup_size;
    const int64_t parts = e.function.threads / lanes;
    const Scalar word = lanes > 32 ? Scalar::U64 : Scalar::U32;
    Value votes = e.share(parts * abi::size_of(word), "long ranges");
    Value lane = b.rem(e.thread(), b.i64(lanes));
    Value own = b.cast(b.emit(Kind::Ballot, Scalar::U64, {condition}), word);
    e.when(b.eq(lane, b.i64(0)), [&] { b.store(votes, b.div(e.thread(), b.i64(lanes)), own); });
    b.emit(Kind::Barrier, Scalar::Void);
    Value any = b.constant(word, 0);
    for (int64_t part = 0; part < parts; ++part) any = b.either(any, b.load(word, votes, b.i64(part)));
    e.when(b.ne(any, b.constant(word, 0)), [&] {
        e.loop(b.i64(0), b.i64(parts), b.i64(1), [&](Value part) {
            for_each_bit(e, b.load(word, votes, part), [&](Value bit) { body(b.add(b.mul(part, b.i64(lanes)), bit)); });
        });
    });
}

} // namespace krn::schedule
