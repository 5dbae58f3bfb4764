// Such a target updates a 64-bit integer one word at a time, and carries from the low word to the high one. What is
// left in memory is right for any number of sums, or of bitwise updates of one kind. Anything else, and any old value
// that is used, is right only while the high word stays as it is.
#include "compiler/array/passes.hpp"
#include "compiler/ir/atomics.hpp"
#include "runtime/abi/features.hpp"

#include <utility>

namespace krn::array {
namespace {

using ir::AtomicOp;

bool is_wide(const Instr* instr) {
    if (instr->kind != Kind::Atomic) return false;
    const Scalar type = instr->atomic == AtomicOp::Store ? instr->operands.back()->type : instr->type;
    return type == Scalar::I64 || type == Scalar::U64;
}

/// The pointers whose atomics need the check.
std::unordered_set<Value> find_fragile(const Block& body) {
    std::unordered_set<Value> fragile;
    std::unordered_map<Value, AtomicOp> kinds;
    ir::walk(body, [&](const Instr* instr) {
        for (Value operand : instr->operands)
            if (is_wide(operand)) fragile.insert(operand->operands[0]);
        if (!is_wide(instr)) return;
        const AtomicOp kind = instr->atomic == AtomicOp::Sub ? AtomicOp::Add : instr->atomic;
        const bool commutes = kind == AtomicOp::Add || (kind >= AtomicOp::And && kind <= AtomicOp::Xor);
        if (!commutes || kinds.try_emplace(instr->operands[0], kind).first->second != kind)
            fragile.insert(instr->operands[0]);
    });
    return fragile;
}

Value updated(Builder& b, Value atomic) {
    Value given = atomic->operands.back();
    if (atomic->atomic == AtomicOp::CompareExchange) return b.select(b.eq(atomic, atomic->operands[2]), given, atomic);
    return atomic->atomic == AtomicOp::Exchange ? given : b.compute(ir::operation_of(atomic->atomic), {atomic, given});
}

void guard(Kernel& kernel, Builder& b, Block& block, const std::unordered_set<Value>& fragile) {
    b.inside(block, [&, old = std::exchange(block, {})] {
        for (Instr* instr : old) {
            for (Block& inner : instr->blocks) guard(kernel, b, inner, fragile);
            b.append(instr);
            if (!is_wide(instr) || instr->atomic == AtomicOp::Load || !fragile.contains(instr->operands[0])) continue;
            if (instr->atomic == AtomicOp::Store) instr->atomic = AtomicOp::Exchange;
            instr->type = instr->operands.back()->type;
            b.where = instr->where;
            Value changed = b.compute(Op::Shr, {b.compute(Op::Xor, {instr, updated(b, instr)}), b.i64(32)});
            b.emit(Kind::Check, Scalar::Void, {b.eq(changed, b.constant(instr->type, 0))},
                   kernel.add_site(instr->where,
                                   "this device has no 64-bit atomics, and this one changes more than the "
                                   "low 32 bits; use a 32-bit type"));
        }
    });
}

} // namespace

void guard_wide_atomics(Kernel& kernel) {
    if (abi::has_wide_atomics(kernel.settings.target)) return;
    Builder b(kernel.host);
    ir::walk(kernel.host.body, [&](Instr* instr) {
        if (instr->kind != Kind::Stage) return;
        Block& body = instr->blocks[Stage::Body];
        if (const std::unordered_set<Value> fragile = find_fragile(body); !fragile.empty())
            guard(kernel, b, body, fragile);
    });
}

} // namespace krn::array
