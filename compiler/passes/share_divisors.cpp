// Where a division is a routine, it refines a reciprocal each time, and takes a slow way for a numerator of 0. Given
// the rounded reciprocal, one product and one correction already round correctly (Brisebarre, Muller and Raina, IEEE
// Transactions on Computers 53, 2004), as long as nothing overflows and the remainder does not underflow.
#include "compiler/ir/likelihood.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <cmath>

namespace krn::passes {
namespace {

/// Fewer do not repay the reciprocal and the test.
constexpr ptrdiff_t least_divisions = 4;

bool is_exact_division(const Instr* instr) { return instr->is(Op::Div) && instr->type == Scalar::F32 && !instr->fast; }

Value power_of_two(Builder& b, int exponent) { return b.real(Scalar::F32, std::ldexp(1.0, exponent)); }

/// Its bits without the sign, which are in the order of magnitudes, with NaN last.
Value magnitude(Builder& b, Value x) {
    Value bits = b.convert(Op::Bitcast, x, Scalar::U32);
    return b.add(bits, bits);
}

Value are_in_range(Builder& b, std::span<Instr* const> divisions, Value divisor) {
    // A zero wraps round, and so is not among the small.
    const auto before = [&](Value size) { return b.sub(size, b.constant(Scalar::U32, 1)); };
    Value most = magnitude(b, divisions[0]->operands[0]);
    Value least = before(most);
    for (const Instr* each : divisions.subspan(1)) {
        Value size = magnitude(b, each->operands[0]);
        most = b.max(most, size);
        least = b.min(least, before(size));
    }
    // A remainder is a multiple of 2^-47 of its numerator.
    Value floor = b.max(magnitude(b, power_of_two(b, -100)), magnitude(b, b.mul(divisor, power_of_two(b, -124))));
    Value ceiling = magnitude(b, b.mul(divisor, power_of_two(b, 126)));
    Value is_usual = b.both(b.le(power_of_two(b, -120), divisor), b.le(divisor, power_of_two(b, 120)));
    return b.both(is_usual, b.both(b.le(before(floor), least), b.lt(most, ceiling)));
}

/// The signs are so placed that a zero keeps its own.
Value quotient(Builder& b, Value x, Value divisor, Value reciprocal) {
    Value rough = b.mul(x, reciprocal);
    Value excess = b.compute(Op::Fma, {rough, divisor, b.compute(Op::Neg, {x})});
    return b.compute(Op::Fma, {b.compute(Op::Neg, {excess}), reciprocal, rough});
}

void share(Builder& b, std::span<Instr* const> divisions) {
    b.where = divisions[0]->where;
    Value divisor = divisions[0]->operands[1];
    Values results;
    while (results.size() < divisions.size()) results.push_back(b.variable(Scalar::F32));
    const auto set_all = [&](const auto& divide) {
        for (size_t k = 0; k < results.size(); ++k) b.set(results[k], divide(divisions[k]->operands[0]));
    };
    b.branch(
        are_in_range(b, divisions, divisor),
        [&] {
            Value reciprocal = b.div(power_of_two(b, 0), divisor);
            set_all([&](Value x) { return quotient(b, x, divisor, reciprocal); });
        },
        [&] { set_all([&](Value x) { return b.div(x, divisor); }); }, usually);
    for (size_t k = 0; k < results.size(); ++k) {
        divisions[k]->kind = Kind::Get;
        divisions[k]->operands = {results[k], b.i64(0)};
    }
}

void rebuild(Builder& b, Block& block) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (auto first = block.begin(); first != block.end();) {
            for (Block& inner : (*first)->blocks) rebuild(b, inner);
            auto end = first + 1;
            const auto joins = [&](const Instr* next) {
                return is_exact_division(next) && next->operands[1] == (*first)->operands[1] &&
                       std::find(first, end, next->operands[0]) == end;
            };
            while (is_exact_division(*first) && end != block.end() && joins(*end)) ++end;
            if (end - first >= least_divisions) share(b, {first, end});
            for (; first != end; ++first) b.append(*first);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void share_divisors(ir::Function& function) {
    // Code with `asm` may have asked for divisions with no branches, or have work in flight that a branch would hold
    // up.
    const auto is_assembly = [](const Instr* instr) { return instr->kind == Kind::Assembly; };
    if (!ir::contains(function.body, is_exact_division) || ir::contains(function.body, is_assembly)) return;
    Builder b(function);
    rebuild(b, function.body);
}

} // namespace krn::passes
