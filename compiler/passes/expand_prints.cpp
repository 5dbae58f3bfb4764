#include "compiler/passes/expansion.hpp"
#include "compiler/passes/passes.hpp"
#include "runtime/abi/status.hpp"

#include <cstddef>

namespace krn::passes {
namespace {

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

} // namespace

void expand_prints(ir::Function& function) {
    expand(function, [](Builder& b, const Instr* instr) {
        if (instr->kind == Kind::Print) write_line(b, instr);
        return instr->kind == Kind::Print || instr->kind == Kind::Assume;
    });
}

} // namespace krn::passes
