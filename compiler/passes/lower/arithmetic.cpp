// Operations on scalars and complex numbers.
#include "compiler/passes/lower/lowering.hpp"

#include <cmath>

namespace krn::passes {

using namespace dsl;

namespace {

/// A complex number, times a power of four that keeps its length from overflowing or being subnormal.
struct Scaled {
    Value larger; ///< The size of the larger part, before scaling.
    Value factor;
    Value length;

    Scaled(Builder& b, Value re, Value im)
        : larger(b.compute(Op::FMax, {b.compute(Op::Abs, {re}), b.compute(Op::Abs, {im})})),
          factor(of_factor(b, [](double value) { return value; })),
          length(b.compute(Op::Hypot, {b.mul(re, factor), b.mul(im, factor)})) {}

    /// A function of the factor, computed while compiling.
    Value of_factor(Builder& b, double (*function)(double)) const {
        const auto real = [&](double value) { return b.real(larger->type, value); };
        Value unless_huge = b.select(b.lt(larger, real(0x1p-100)), real(function(0x1p64)), real(function(1)));
        return b.select(b.lt(real(0x1p100), larger), real(function(0x1p-4)), unless_huge);
    }
};

Values complex_sqrt(Builder& b, Value re, Value im) {
    const auto real = [&](double value) { return b.real(re->type, value); };
    const Scaled z(b, re, im);
    Value mean = b.mul(b.add(z.length, b.mul(b.compute(Op::Abs, {re}), z.factor)), real(0.5));
    Value large =
        b.mul(b.compute(Op::Sqrt, {mean}), z.of_factor(b, [](double factor) { return 1 / std::sqrt(factor); }));
    Value height = b.compute(Op::Abs, {im});
    Value small = b.select(b.eq(large, real(0)), real(0), b.div(height, b.add(large, large)));
    Value upright = b.compute(Op::IsInf, {im});
    large = b.select(upright, height, large);
    small = b.select(upright, height, small);
    Value right = b.le(real(0), re);
    return {b.select(right, large, small), b.compute(Op::Copysign, {b.select(right, small, large), im})};
}

Values complex_exp(Builder& b, Value re, Value im) {
    const auto real = [&](double value) { return b.real(re->type, value); };
    Value vanishes = b.eq(re, real(-INFINITY));
    Value no_angle = b.negate(b.lt(b.compute(Op::Abs, {im}), real(INFINITY)));
    Value angle = b.select(b.both(vanishes, no_angle), real(0), im);
    Values parts = {b.compute(Op::Cos, {angle}), b.compute(Op::Sin, {angle})};
    parts[0] = b.select(b.both(b.eq(re, real(INFINITY)), no_angle), real(1), parts[0]);
    // The length may overflow though a part does not, so it is applied in up to three factors.
    const double step = re->type == Scalar::F32 ? 88 : 709;
    for (int k = 0; k < 2; ++k) {
        Value beyond = b.lt(real(step), re);
        re = b.select(beyond, b.sub(re, real(step)), re);
        for (Value& part : parts) part = b.mul(part, b.select(beyond, real(std::exp(step)), real(1)));
    }
    Value length = b.compute(Op::Exp, {re});
    return {b.mul(length, parts[0]), b.select(b.eq(im, real(0)), im, b.mul(length, parts[1]))};
}

Values complex_log(Builder& b, Value re, Value im) {
    const auto real = [&](double value) { return b.real(re->type, value); };
    const Scaled z(b, re, im);
    Value far = b.sub(b.compute(Op::Log, {z.length}), z.of_factor(b, [](double factor) { return std::log(factor); }));
    // Near 1, rounding the length would lose the digits of its logarithm.
    Value excess = b.compute(Op::Fma, {b.sub(re, real(1)), b.add(re, real(1)), b.mul(im, im)});
    Value near = b.mul(b.compute(Op::Log1p, {excess}), real(0.5));
    Value is_near = b.both(b.lt(real(-0.5), excess), b.lt(excess, real(4)));
    return {b.select(is_near, near, far), b.compute(Op::Atan2, {im, re})};
}

// The textbook formulas, with no fused product.
Values complex_operation(Builder& b, Op op, const Values& x, const Values& y) {
    const auto products = [&](Op join, Value p, Value q, Value r, Value s) {
        Value first = b.mul(p, q);
        return b.compute(join, {first, b.mul(r, s)});
    };
    switch (op) {
    case Op::Neg: return {b.compute(op, {x[0]}), b.compute(op, {x[1]})};
    case Op::Mul: return {products(Op::Sub, x[0], y[0], x[1], y[1]), products(Op::Add, x[0], y[1], x[1], y[0])};
    case Op::Div: {
        Value norm = products(Op::Add, y[0], y[0], y[1], y[1]);
        return {b.div(products(Op::Add, x[0], y[0], x[1], y[1]), norm),
                b.div(products(Op::Sub, x[1], y[0], x[0], y[1]), norm)};
    }
    case Op::Eq: return {b.both(b.eq(x[0], y[0]), b.eq(x[1], y[1]))};
    case Op::Ne: return {b.either(b.ne(x[0], y[0]), b.ne(x[1], y[1]))};
    case Op::Abs: return {b.compute(Op::Hypot, x)};
    case Op::Sqrt: return complex_sqrt(b, x[0], x[1]);
    case Op::Exp: return complex_exp(b, x[0], x[1]);
    case Op::Log: return complex_log(b, x[0], x[1]);
    default: return {b.compute(op, {x[0], y[0]}), b.compute(op, {x[1], y[1]})};
    }
}

Scalar unsigned_like(Scalar type) {
    const unsigned size = abi::size_of(type);
    return size == 1 ? Scalar::U8 : size == 2 ? Scalar::U16 : size == 4 ? Scalar::U32 : Scalar::U64;
}

} // namespace

// Each scalar of the result gathers the bytes of those that it overlaps. Padding reads as zero.
Values Lowering::reinterpret(const Type* result, const Type* from, const Values& leaves) {
    const std::vector<abi::Leaf>& sources = leaves_of(from);
    Values converted;
    for (const abi::Leaf& leaf : leaves_of(result)) {
        const Scalar word = unsigned_like(leaf.type);
        Value bits = b.constant(word, 0);
        for (size_t k = 0; k < sources.size(); ++k) {
            const auto ahead = static_cast<int64_t>(sources[k].offset - leaf.offset);
            if (ahead >= abi::size_of(leaf.type) || -ahead >= abi::size_of(sources[k].type)) continue;
            Value part = b.convert(sources[k].type == Scalar::Bool ? Op::Cast : Op::Bitcast, leaves[k],
                                   unsigned_like(sources[k].type));
            part = ahead < 0 ? b.cast(b.compute(Op::Shr, {part, b.i64(-8 * ahead)}), word)
                             : b.compute(Op::Shl, {b.cast(part, word), b.i64(8 * ahead)});
            bits = b.either(bits, part);
        }
        converted.push_back(b.convert(leaf.type == Scalar::Bool ? Op::Cast : Op::Bitcast, bits, leaf.type));
    }
    return converted;
}

Values Lowering::operate(Op op, const Type* result, const Type* from, const std::vector<Values>& operands) {
    const Values& first = operands[0];
    if (op == Op::Select) {
        Values chosen;
        for (size_t k = 0; k < operands[1].size(); ++k)
            chosen.push_back(b.select(first[0], operands[1][k], operands[2][k]));
        return chosen;
    }
    if (op == Op::Bitcast) {
        const bool direct = from->kind == Type::Kind::Scalar && result->kind == Type::Kind::Scalar &&
                            from->scalar != Scalar::Bool && result->scalar != Scalar::Bool;
        return direct ? Values{b.convert(op, first[0], result->scalar)} : reinterpret(result, from, first);
    }
    if (op == Op::Cast) {
        Values parts = zero(result);
        for (size_t k = 0; k < first.size() && k < parts.size(); ++k) parts[k] = b.cast(first[k], result->scalar);
        return parts;
    }
    if (from->kind == Type::Kind::Complex) return complex_operation(b, op, first, operands.back());
    Values values;
    for (const Values& operand : operands) values.push_back(operand[0]);
    if (abi::is_division(op) && abi::is_integer(from->scalar) && (!context.unchecked || context.on_host))
        check(b.ne(values[1], b.constant(from->scalar, 0)), "integer division by zero");
    return {b.compute(op, values)};
}

Operand Lowering::lower(const Expr* expr, const expr::Operation& node) {
    std::vector<Operand> operands(node.operands.size());
    if (node.last_first) operands.back() = evaluate_before(node.operands.back(), node.operands);
    for (size_t k = 0; k + node.last_first < operands.size(); ++k)
        operands[k] = evaluate_before(node.operands[k], std::span(node.operands).subspan(k + 1));
    const Type* result = expr->type->element_or_self();
    return map(result, operands, [=, this, op = node.op, from = operands[0].element](const std::vector<Values>& parts) {
        return operate(op, result, from, parts);
    });
}

Operand Lowering::lower(const Expr* expr, const expr::Conjugate& node) {
    return map(expr->type->element_or_self(), {evaluate(node.operand)}, [this](const std::vector<Values>& parts) {
        Values leaves = parts[0];
        if (leaves.size() == 2) leaves[1] = b.compute(Op::Neg, {leaves[1]});
        return leaves;
    });
}

} // namespace krn::passes
