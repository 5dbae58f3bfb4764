#include "compiler/ir/deferred_checks.hpp"
#include "compiler/ir/marks.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <utility>

namespace krn::passes {
namespace {

constexpr int64_t trips_at_once = 4;

/// A derivative's loop may have kept the mark.
bool only_adds(const Instr* loop) {
    return !ir::contains(loop->blocks[0], [](const Instr* instr) {
        const bool is_own = instr->kind == Kind::Check || instr->kind == Kind::Set || instr->kind == Kind::Assume;
        return !is_own && (effect_of(instr->kind) == Effect::Writes || effect_of(instr->kind) == Effect::Together);
    });
}

void overlap(Builder& b, Instr* loop) {
    const auto [loading, adding] = split_at_running_result(std::exchange(loop->blocks[0], {}));
    for (Instr* instr : loading)
        if (instr->kind == Kind::Load && instr->operands[1] == loop) instr->text = streams;
    const auto is_check = [](const Instr* instr) { return instr->kind == Kind::Check; };
    const bool defers =
        ir::contains(loading, is_check) && may_go_on(loading) && !ir::contains(adding, [](const Instr* instr) {
            return instr->kind != Kind::Get && instr->kind != Kind::Set &&
                   (instr->kind != Kind::Compute || !abi::is_float(instr->type));
        });
    Value all_sound = defers ? b.variable(Scalar::Bool) : nullptr;
    if (defers) b.set(all_sound, b.boolean(true));

    Value step = loop->operands[2];
    loop->operands[2] = b.mul(step, b.constant(loop->type, trips_at_once));
    loop->number = 1;
    b.inside(loop->blocks[0], [&] {
        std::vector<Cloner> trips(trips_at_once, Cloner(b));
        Values wanted{b.boolean(true)};
        // A trip past the end repeats the first, and adds nothing.
        for (int64_t k = 1; k < trips_at_once; ++k) {
            Value trip = b.add(loop, b.mul(step, b.constant(loop->type, k)));
            wanted.push_back(b.lt(trip, loop->operands[1]));
            trips[k].copies[loop] = b.select(wanted.back(), trip, loop);
        }
        Values sound(trips_at_once, b.boolean(true));
        for (const Instr* instr : loading)
            for (int64_t k = 0; k < trips_at_once; ++k)
                defers ? copy_with_no_exit(b, trips[k], instr, sound[k]) : trips[k].copy(instr);
        for (int64_t k = 0; k < trips_at_once; ++k) {
            b.branch(wanted[k], [&] { trips[k].copy(adding); });
            if (defers) b.set(all_sound, b.both(b.get(all_sound), sound[k]));
        }
    });
    b.append(loop);
    if (!defers) return;
    b.branch(b.negate(b.get(all_sound)), [&] {
        Instr* again = b.loop(loop->operands[0], loop->operands[1], step, [&](Value index) {
            Cloner trip(b);
            trip.copies[loop] = index;
            trip.copy(loading);
        });
        again->number = 1;
    });
}

void rebuild(Builder& b, Block& block) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) rebuild(b, inner);
            if (instr->kind == Kind::For && instr->text == lanes_share && only_adds(instr))
                overlap(b, instr);
            else
                b.append(instr);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void overlap_trips(ir::Function& function) {
    if (!ir::contains(function.body, [](const Instr* instr) { return instr->text == lanes_share; })) return;
    Builder b(function);
    rebuild(b, function.body);
}

} // namespace krn::passes
