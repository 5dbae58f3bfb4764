#include "compiler/passes/passes.hpp"
#include "runtime/abi/status.hpp"

#include <cstddef>

namespace krn::passes {
namespace {

Value as_bits(Builder& b, Value value) {
    if (abi::is_float(value->type)) {
        const unsigned size = abi::size_of(value->type);
        value = b.convert(Op::Bitcast, value, size == 2 ? Scalar::U16 : size == 4 ? Scalar::U32 : Scalar::U64);
    }
    return b.cast(value, Scalar::U64);
}

void write_line(Builder& b, const Instr* print) {
    constexpr int64_t word = sizeof(uint64_t);
    const auto words = [&](uint64_t count) { return b.function.constant(Scalar::U64, count); };
    Value status = b.function.status;
    Values line{b.either(b.compute(Op::Shl, {as_bits(b, b.function.tag), b.i64(32)}), words(print->number))};
    for (Value value : print->operands) line.push_back(as_bits(b, value));
    Value start = b.emit(Kind::Atomic, Scalar::U64,
                         {status, b.i64(offsetof(abi::Status, printed_words) / word), words(line.size())});
    const auto store = [&](size_t k, Value value) {
        b.store(status, b.add(b.cast(start, Scalar::I64), b.i64(sizeof(abi::Status) / word + k)), value);
    };
    b.branch(
        b.le(b.add(start, words(line.size())), words(abi::print_capacity_words)),
        [&] {
            for (size_t k = 0; k < line.size(); ++k) store(k, line[k]);
        },
        [&] { b.branch(b.lt(start, words(abi::print_capacity_words)), [&] { store(0, words(abi::end_of_lines)); }); });
}

void rebuild(Builder& b, Block& block) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) rebuild(b, inner);
            b.where = instr->where;
            if (instr->kind == Kind::Print)
                write_line(b, instr);
            else if (instr->kind != Kind::Assume)
                b.append(instr);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void expand_prints(ir::Function& function) {
    Builder b(function);
    rebuild(b, function.body);
}

} // namespace krn::passes
