#include "compiler/schedule/emit/prefetch.hpp"

#include <algorithm>

namespace krn::schedule {
namespace {

/// A load so near another mostly shares its line of the cache.
constexpr int64_t near_bytes = 32;

} // namespace

void with_prefetches(Emitter& e, Value index, Value next, const Emitter::Body& body) {
    Builder& b = e.b;
    Block trip;
    b.inside(trip, body);

    Cloner ahead(b);
    ahead.copies[index] = next;
    std::unordered_set<const Instr*> moving{index}, unknown;
    Polynomials polynomials;
    Block requested;
    const auto is_requested = [&](const Instr* load) {
        return std::ranges::any_of(requested, [&](const Instr* other) {
            const auto apart = (polynomials.of(load->operands[1]) - polynomials.of(other->operands[1])).constant();
            return other->operands[0] == load->operands[0] && apart &&
                   std::abs(*apart) * abi::size_of(load->type) < near_bytes;
        });
    };
    for (Instr* instr : trip) {
        // What follows a check may rely on it.
        if (ir::contains({instr}, [](const Instr* each) { return each->kind == Kind::Check; })) break;
        const auto takes_any = [&](const auto& set) {
            return std::ranges::any_of(instr->operands, [&](Value operand) { return set.contains(operand); });
        };
        if ((instr->kind == Kind::Compute || instr->kind == Kind::ThreadId) && !takes_any(unknown)) {
            ahead.copy(instr);
            if (takes_any(moving)) moving.insert(instr);
            continue;
        }
        unknown.insert(instr);
        if (instr->kind != Kind::Load || instr->operands[0]->kind != Kind::Parameter ||
            !moving.contains(instr->operands[1]) || is_requested(instr))
            continue;
        requested.push_back(instr);
        Value bytes = b.mul(b.cast(ahead(instr->operands[1]), Scalar::I64), b.i64(abi::size_of(instr->type)));
        b.emit(Kind::Prefetch, Scalar::Void, {instr->operands[0], bytes});
    }
    for (Instr* instr : trip) b.append(instr);
}

} // namespace krn::schedule
