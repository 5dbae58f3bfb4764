#include "compiler/passes/expansion.hpp"

namespace krn::passes {

using namespace ir;

namespace {

Scalar unsigned_like(Scalar type) {
    const unsigned size = abi::size_of(type);
    return size == 2 ? Scalar::U16 : size == 4 ? Scalar::U32 : Scalar::U64;
}

void rebuild(Builder& b, Block& block, const std::function<bool(Builder&, Instr*)>& replace) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) rebuild(b, inner, replace);
            b.where = instr->where;
            if (!replace(b, instr)) b.append(instr);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void expand(Function& function, const std::function<bool(Builder&, Instr*)>& replace) {
    Builder b(function);
    rebuild(b, function.body, replace);
}

Value as_bits(Builder& b, Value value) {
    if (abi::is_float(value->type)) value = b.convert(Op::Bitcast, value, unsigned_like(value->type));
    return b.cast(value, Scalar::U64);
}

Value from_bits(Builder& b, Value bits, Scalar type) {
    return abi::is_float(type) ? b.convert(Op::Bitcast, b.cast(bits, unsigned_like(type)), type) : b.cast(bits, type);
}

Value atomic(Builder& b, AtomicOp op, Scalar type, Values operands, Reach reach) {
    Instr* access = b.emit(Kind::Atomic, op == AtomicOp::Store ? Scalar::Void : type, std::move(operands));
    access->atomic = op;
    access->reach = reach;
    return access;
}

} // namespace krn::passes
