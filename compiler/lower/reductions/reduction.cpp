#include "compiler/lower/reductions/reduction.hpp"

#include "compiler/lower/expressions/arithmetic.hpp"
#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/expressions/views.hpp"
#include "compiler/lower/values/operands.hpp"
#include "compiler/lower/values/order.hpp"

#include <cmath>

namespace krn::lower {

using namespace dsl;

bool Reduction::finds_index() const { return node.kind == Which::ArgMin || node.kind == Which::ArgMax; }

bool Reduction::sums_floats() const { return node.kind == Which::Sum && abi::is_float(type->scalar); }

bool Reduction::has_fixed_order() const {
    return cx.kernel.settings.floats == abi::FloatMode::Portable && abi::is_float(type->scalar);
}

bool Reduction::shares_ties() const {
    return cx.differentiated != 0 && (node.kind == Which::Min || node.kind == Which::Max) &&
           abi::is_float(type->scalar) && !cx.placement.has_effects(expr);
}

Values Reduction::widened(Values leaves) {
    for (Value& leaf : leaves) leaf = is_half(leaf->type) ? b.cast(leaf, Scalar::F32) : leaf;
    return leaves;
}

Values Reduction::carried(const Values& leaves) { return is_unrounded ? widened(leaves) : leaves; }

Values Reduction::identity() {
    const Scalar scalar = type->scalar;
    Values leaves = zero(cx, type);
    const auto extreme = [&](bool high) {
        if (abi::is_float(scalar)) return b.real(scalar, high ? HUGE_VAL : -HUGE_VAL);
        return b.function.constant(scalar, high ? abi::highest(scalar) : abi::lowest(scalar));
    };
    if (node.kind == Which::Custom) return carried(all_leaves(cx, evaluate(cx, node.identity)));
    if (node.kind == Which::Prod || node.kind == Which::All) leaves[0] = b.cast(b.i64(1), scalar);
    if (node.kind == Which::Min || node.kind == Which::Max) leaves[0] = extreme(node.kind == Which::Min);
    if (finds_index()) leaves.push_back(b.i64(-1));
    Values repeated;
    require_small(cx, *fixed_count(fixed_shape(cx, expr->type)));
    for (int64_t k = *fixed_count(fixed_shape(cx, expr->type)); k > 0; --k)
        repeated.insert(repeated.end(), leaves.begin(), leaves.end());
    return carried(repeated);
}

// Each side carries its position, so the order in which they meet does not matter.
Values Reduction::better(const Values& left, const Values& right) {
    Value earlier = b.lt(right[1], left[1]);
    Value beats = node.kind == Which::ArgMin ? b.lt(right[0], left[0]) : b.lt(left[0], right[0]);
    Value wins = b.either(beats, b.both(b.eq(left[0], right[0]), earlier));
    if (abi::is_float(type->scalar)) {
        Value left_is_number = b.negate(b.compute(Op::IsNan, {left[0]}));
        wins = b.either(wins, b.both(b.compute(Op::IsNan, {right[0]}), b.either(left_is_number, earlier)));
    }
    wins = b.both(b.le(b.i64(0), right[1]), b.either(b.lt(left[1], b.i64(0)), wins));
    return {b.select(wins, right[0], left[0]), b.select(wins, right[1], left[1])};
}

Values Reduction::combine(const Values& left, const Values& right) {
    const auto by = [&](Op op) {
        const auto width = static_cast<ptrdiff_t>(leaves_of(cx, type).size());
        Values leaves;
        for (auto x = left.begin(), y = right.begin(); x != left.end(); x += width, y += width)
            for (Value leaf : operate(cx, op, type, type, {{x, x + width}, {y, y + width}})) leaves.push_back(leaf);
        return leaves;
    };
    const bool logical = type->scalar == Scalar::Bool;
    switch (node.kind) {
    case Which::Sum: return by(Op::Add);
    case Which::Prod: return by(Op::Mul);
    case Which::Min: return by(logical ? Op::And : Op::Min);
    case Which::Max: return by(logical ? Op::Or : Op::Max);
    case Which::Any: return by(Op::Or);
    case Which::All: return by(Op::And);
    case Which::Custom:
        return carried(
            all_leaves(cx, inline_call(cx, *node.combine,
                                       {from_leaves(cx, expr->type, left), from_leaves(cx, expr->type, right)})));
    default: return better(left, right);
    }
}

Operand Reduction::finish(const Values& results) {
    if (!finds_index()) return from_leaves(cx, expr->type, results);
    Value trip = results[1];
    return immediate(expr->type,
                     {searched ? b.select(b.lt(trip, b.i64(0)), trip, position(cx, *searched, trip)) : trip});
}

void Reduction::prepare_arrays() {
    arrays = {evaluate_before(cx, node.element, std::span(&node.factor, node.factor ? 1 : 0))};
    if (node.factor) arrays.push_back(evaluate(cx, node.factor));
    shape = arrays[arrays.back().rank() > arrays[0].rank() ? 1 : 0].shape;
    for (Operand& array : arrays) {
        require_fit(cx, shape, array);
        if (array.rank() < shape.size()) array = repeatable(cx, array);
    }
}

Values Reduction::element(const Values& trips) {
    const auto value_of = [&](const Expr* part, size_t array) {
        if (node.binders.empty()) return at(cx, arrays[array], trips);
        return all_leaves(cx, stretched(cx, evaluate(cx, part), fixed_shape(cx, expr->type)));
    };
    Values leaves = value_of(node.element, 0);
    is_unrounded |= has_unrounded(cx, type, leaves);
    leaves = carried(leaves);
    if (node.factor)
        for (Value leaf : value_of(node.factor, 1)) leaves.push_back(leaf);
    for (Value& leaf : leaves) leaf = rounds_to ? rounded_factor(leaf, leaf) : leaf;
    if (finds_index()) leaves.push_back(node.binders.empty() ? dense_index(b, shape, trips) : trips[0]);
    return leaves;
}

Value Reduction::rounded_factor(Value origin, Value factor) {
    if (origin->is(Op::Cast) && origin->operands[0]->type == rounds_to) return factor;
    return b.cast(b.cast(factor, *rounds_to), Scalar::F32);
}

} // namespace krn::lower
