#include "compiler/passes/expansion.hpp"
#include "compiler/passes/passes.hpp"
#include "runtime/abi/services.hpp"

#include <bit>
#include <cstddef>

namespace krn::passes {
namespace {

using ir::AtomicOp;

/// Gives the block's distance from the heap's header, in bytes. A thread whose block does not fit fails.
Value claim(Builder& b, Value heap, const Instr* alloc) {
    const auto u64 = [&](uint64_t value) { return b.function.constant(Scalar::U64, value); };
    const auto field = [&](size_t offset) { return b.i64(static_cast<int64_t>(offset / sizeof(uint64_t))); };
    constexpr uint64_t spare = abi::heap_alignment - 1;
    Value bytes = b.both(b.add(b.cast(alloc->operands[0], Scalar::U64), u64(spare)), u64(~spare));
    Value capacity = b.load(Scalar::U64, heap, field(offsetof(abi::Heap, capacity)));
    // A block that can never fit counts only as far as the heap's size, so that the sum does not wrap.
    Value start =
        atomic(b, AtomicOp::Add, Scalar::U64, {heap, field(offsetof(abi::Heap, used)), b.min(bytes, capacity)});
    Value end = b.add(start, bytes);
    Value fits = b.le(end, capacity);
    b.branch(b.negate(fits), [&] {
        atomic(b, AtomicOp::Max, Scalar::U64, {heap, field(offsetof(abi::Heap, wanted)), end});
        atomic(b, AtomicOp::Store, Scalar::U64, {heap, field(offsetof(abi::Heap, site)), u64(alloc->number)});
    });
    b.emit(Kind::Check, Scalar::Void, {fits}, alloc->number);
    return b.add(b.cast(start, Scalar::I64), b.i64(sizeof(abi::Heap)));
}

/// The bytes that one step of an access's index stands for.
unsigned unit_of(const Instr* access) {
    if (access->kind == Kind::Address) return 1;
    if (!access->results.empty()) return abi::size_of(access->results[0]);
    return abi::size_of(access->type == Scalar::Void ? access->operands.back()->type : access->type);
}

} // namespace

void expand_allocs(ir::Function& function) {
    Value heap = function.add_parameter(Scalar::Pointer, "heap");
    heap->alignment = abi::heap_alignment;
    std::unordered_map<Value, Value> starts;
    expand(function, [&](Builder& b, Instr* instr) {
        if (instr->kind == Kind::Alloc) {
            starts[instr] = claim(b, heap, instr);
            return true;
        }
        if (instr->operands.empty() || instr->operands[0]->kind != Kind::Alloc) return false;
        Value first = b.compute(Op::Shr, {starts.at(instr->operands[0]), b.i64(std::countr_zero(unit_of(instr)))});
        instr->operands[0] = heap;
        instr->operands[1] = b.add(first, b.cast(instr->operands[1], Scalar::I64));
        return false;
    });
}

} // namespace krn::passes
