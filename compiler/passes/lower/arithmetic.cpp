// Operations on scalars and complex numbers.
#include "compiler/passes/lower/lowering.hpp"

namespace krn::passes {

using namespace dsl;

namespace {

Values complex_sqrt(Builder& b, Value re, Value im) {
    const auto real = [&](double value) { return b.real(re->type, value); };
    const auto half = [&](Value value) { return b.mul(value, real(0.5)); };
    Value length = b.compute(Op::Hypot, {re, im});
    Value large = b.compute(Op::Sqrt, {b.add(half(length), half(b.compute(Op::Abs, {re})))});
    Value small = b.select(b.eq(large, real(0)), real(0), half(b.div(b.compute(Op::Abs, {im}), large)));
    Value right = b.le(real(0), re);
    return {b.select(right, large, small), b.compute(Op::Copysign, {b.select(right, small, large), im})};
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
    case Op::Exp: {
        Value length = b.compute(Op::Exp, {x[0]});
        return {b.mul(length, b.compute(Op::Cos, {x[1]})), b.mul(length, b.compute(Op::Sin, {x[1]}))};
    }
    case Op::Log: return {b.compute(Op::Log, {b.compute(Op::Hypot, x)}), b.compute(Op::Atan2, {x[1], x[0]})};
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
