#include "compiler/array/chains/rounding.hpp"

#include "compiler/array/products/formula.hpp"

#include <algorithm>
#include <array>

namespace krn::array::chains {
namespace {

// A divisor that has no normal reciprocal is scaled first. The dividend then leaves the range only if the quotient
// does.
Value divided(Builder& b, Value x, Value y) {
    const auto real = [&](double number) { return b.real(Scalar::F32, number); };
    Value size = b.compute(Op::Abs, {y});
    Value scale =
        b.select(b.lt(size, real(0x1p-100)), real(0x1p64), b.select(b.lt(real(0x1p100), size), real(0x1p-64), real(1)));
    return b.mul(b.mul(x, scale), b.div(real(1), b.mul(y, scale)));
}

class Rougher {
public:
    Rougher(Formulas& formulas, const Values& varying, const Values& exact)
        : formulas(formulas), b(formulas.b), varying(varying) {
        for (Value part : formulas.parts_of(exact)) known[part] = part;
    }

    // Only factors are looked into: a difference, as in an exponent, could make much of a small error.
    Value operator()(Value value) {
        constexpr std::array passes{Op::Mul, Op::Div, Op::Neg, Op::Cast, Op::Select};
        if (!formulas.owns(value) || value->kind != Kind::Compute || !abi::is_float(value->type)) return value;
        if (const auto found = known.find(value); found != known.end()) return found->second;
        const bool is_single = value->type == Scalar::F32;
        Values operands = value->operands;
        // NVIDIA's quick exponential is known to keep the whole range.
        if (is_single && value->is(Op::Exp) && varies(value) &&
            formulas.kernel.settings.target.name.starts_with("sm_")) {
            b.fast = true;
            known[value] = b.compute(Op::Exp, operands);
            b.fast = false;
            return known[value];
        }
        if (std::ranges::count(passes, value->op) == 0) return value;
        const bool has_one_divisor = is_single && value->is(Op::Div) && varies(operands[0]) && !varies(operands[1]);
        for (Value& operand : operands) operand = (*this)(operand);
        return known[value] =
                   has_one_divisor ? divided(b, operands[0], operands[1]) : formulas.rebuild(value, operands);
    }

private:
    Formulas& formulas;
    Builder& b;
    const Values& varying;
    std::unordered_map<Value, Value> known;

    bool varies(Value value) const {
        return std::ranges::any_of(formulas.parts_of({value}),
                                   [&](Value part) { return std::ranges::count(varying, part) != 0; });
    }
};

} // namespace

Value narrowed(Builder& b, Value value, Scalar type) {
    if (value->type != Scalar::F32) return nullptr;
    if (type != Scalar::Void && as_float8(value)) return b.cast(value, type);
    if (value->is(Op::Cast)) {
        Value from = value->operands[0];
        if (type != Scalar::Void && abi::size_of(from->type) == 1) return b.cast(value, type);
        const bool is_narrow = from->type == Scalar::F16 || from->type == Scalar::BF16;
        return is_narrow && (type == Scalar::Void || type == from->type) ? from : nullptr;
    }
    if (!value->is(Op::Select)) return nullptr;
    const Values& sides = value->operands;
    Value yes = narrowed(b, sides[1], type);
    Value no = narrowed(b, sides[2], type);
    if (yes && is_constant(sides[2], 0)) no = b.cast(sides[2], yes->type);
    if (no && is_constant(sides[1], 0)) yes = b.cast(sides[1], no->type);
    return yes && no && yes->type == no->type ? b.select(sides[0], yes, no) : nullptr;
}

Value before_rounding(Builder& b, Value value) {
    const Values& operands = value->operands;
    if (value->is(Op::Select))
        return b.select(operands[0], before_rounding(b, operands[1]), before_rounding(b, operands[2]));
    return value->is(Op::Cast) && operands[0]->type == Scalar::F32 ? operands[0] : b.cast(value, Scalar::F32);
}

Value without_zeros(Formulas& formulas, Value weight, Values& scales) {
    const auto rule = [&](Substitution& self, Value value) -> Value {
        if (!formulas.owns(value) || value->kind != Kind::Compute || !abi::is_float(value->type)) return value;
        const Values& operands = value->operands;
        for (size_t k = 0; k < 2 && value->is(Op::Add); ++k)
            if (is_constant(operands[k], 0)) return self(operands[1 - k]);
        if (value->is(Op::Select) && operands[0]->is(Op::Eq) && is_constant(operands[0]->operands[1], 0) &&
            is_constant(operands[1], 0) && operands[2]->is(Op::Mul)) {
            const Values& factors = operands[2]->operands;
            for (size_t k = 0; k < 2; ++k) {
                if (factors[k] != operands[0]->operands[0] || formulas.depends(factors[1 - k]) != 0) continue;
                scales.push_back(factors[1 - k]);
                return self(operands[2]);
            }
        }
        // In these, the sign of a zero can only become that of another zero.
        return value->is(Op::Add) || value->is(Op::Mul) || value->is(Op::Select) || value->is(Op::Cast) ? nullptr
                                                                                                        : value;
    };
    return Substitution{formulas, {}, rule}(weight);
}

Value roughened(Formulas& formulas, Value value, const Values& varying, const Values& exact) {
    return Rougher(formulas, varying, exact)(value);
}

} // namespace krn::array::chains
