#include "dsl/check/checker.hpp"

namespace krn::dsl::check {

const Expr* Checker::typed(const Value& given) {
    const Value value = operand(given);
    if (value.is(Value::Kind::Typed)) return value.expr;
    if (value.literal->is_float) fail(value.where, NeedsFloatType);
    return give_type(*value.literal, types.i64(), value.where);
}

const Expr* Checker::convert(const Value& given, const Type* element) {
    const Value value = operand(given);
    if (value.is(Value::Kind::Typed)) {
        if (value.element() != element && !widens(value.element(), element)) mismatch(value, element);
        return cast(value.expr, element);
    }
    if (!is(element, Floats8 | (value.literal->is_float ? Floats | Complexes : Numbers))) mismatch(value, element);
    if (value.literal->truncated && !is(element, Integers)) fail(value.where, IntegerDivision);
    return give_type(*value.literal, element, value.where);
}

const Expr* Checker::fit(const Value& given, const Type* type) {
    const Location where = given.where;
    const Expr* value = convert(given, type->element_or_self());
    require_stretch(value->type->shape, type->shape, where);
    if (value->type == type) return value;
    const Shape own(type->shape.end() - std::ssize(value->type->shape), type->shape.end());
    // Passing a value checks its sizes at run time.
    if (const Type* sized = types.array(type->element, own); is_fixed(own) && sized != value->type)
        value = make(
            sized, where,
            expr::Call{&wrap("value", {sized}, where, [](const Values& passed) { return passed[0].expr; }), {value}});
    if (own.size() == type->shape.size()) return value;
    if (!is_fixed(type->shape))
        fail(where, RankMismatch, count_of(type->shape.size(), "dimension"), count_of(own.size(), "dimension"));
    if (const auto* constant = value->as<expr::Constant>()) {
        require_constant_size(type, where);
        std::string bytes;
        while (bytes.size() < type->size) bytes += constant->bytes;
        return bytes_constant(type, std::move(bytes), where);
    }
    Exprs sizes;
    for (const auto& size : type->shape) sizes.push_back(integer(*size, where));
    return make(type, where, expr::Reshape{value, std::move(sizes), true});
}

Value Checker::cast(const Type* to, const Value& given, Location where) {
    const Value value = operand(given);
    const Type* element = to->element_or_self();
    const Expr* result = nullptr;
    if (value.is(Value::Kind::Untyped)) {
        if (!is(element, Bools | Numbers | Floats8)) fail(where, BadCast, description(value), to->name);
        result = give_type(*value.literal, element, value.where);
    } else {
        const bool real = is(value.element(), Bools | Reals | Floats8) && is(element, Bools | Numbers | Floats8);
        const bool complex = is(value.element(), Complexes) && is(element, Complexes);
        if (!real && !complex && value.element() != element) fail(where, BadCast, value.element()->name, to->name);
        const bool is_stored = value.place.in_memory || value.place.kind == Place::Kind::Writable;
        result = value.element() == element && !is_stored ? rounded(value.expr) : cast(value.expr, element);
    }
    return Value::of(to->is_array() ? fit(Value::of(result), to) : result).at(where);
}

const Expr* Checker::cast(const Expr* value, const Type* element) {
    const Type* from = value->type->element_or_self();
    if (from == element) return value;
    if (is(from, Integers) && from->size < 8 &&
        (is(element, Integers) ? element->size > from->size : !is(element, Bools))) {
        const Type* accumulator =
            is(element, Integers) ? element : types.scalar(abi::is_signed(from->scalar) ? Scalar::I64 : Scalar::U64);
        if (const Expr* wide = widened_sum(value, accumulator)) return cast(wide, element);
    }
    return operation(Op::Cast, element, {value}, value->where);
}

const Expr* Checker::unrounded(const Expr* value, const Type* element) {
    if (!is_half(element)) return cast(value, element);
    return make(types.array(element, value->type->shape), value->where,
                expr::Operation{Op::Cast, {value}, Form::Unrounded});
}

const Expr* Checker::rounded(const Expr* value) {
    return is_half(value->type) ? operation(Op::Cast, value->type->element_or_self(), {value}, value->where) : value;
}

const Expr* Checker::widened_sum(const Expr* value, const Type* accumulator) {
    if (const auto* named = value->as<expr::With>()) {
        const Expr* wide = widened_sum(named->value, accumulator);
        return wide != nullptr ? with(named->lets, wide) : nullptr;
    }
    if (const auto* call = value->as<expr::Call>()) {
        const std::string& name = call->function->name;
        if (!call->function->in_library || (name != "group_sum" && name != "subgroup_sum")) return nullptr;
        const Value term = Value::of(cast(call->arguments[0], accumulator));
        return call_value(item_value(*prelude_item(name), value->where), {{nullptr, term}}, value->where).expr;
    }
    const auto* reduce = value->as<expr::Reduce>();
    if (reduce == nullptr || reduce->kind > expr::Reduce::Kind::Prod) return nullptr;
    expr::Reduce wide = *reduce;
    const auto* product = reduce->element->as<expr::Operation>();
    if (reduce->kind == expr::Reduce::Kind::Sum && product != nullptr && product->op == Op::Mul)
        wide.element = operation(Op::Mul, accumulator,
                                 {cast(product->operands[0], accumulator), cast(product->operands[1], accumulator)},
                                 reduce->element->where);
    else
        wide.element = cast(reduce->element, accumulator);
    return make(types.array(accumulator, value->type->shape), value->where, std::move(wide));
}

void Checker::require_stretch(const Shape& from, const Shape& to, Location where) {
    if (from.size() > to.size())
        fail(where, RankMismatch, to.empty() ? "a single value" : count_of(to.size(), "dimension"),
             count_of(from.size(), "dimension"));
    common_shape(to, from, where);
}

void Checker::mismatch(const Value& value, const Type* wanted) {
    Report error = report(value.where, TypeMismatch, wanted->name, description(value));
    if (is(wanted, Bools | Numbers | Floats8) &&
        (value.is(Value::Kind::Untyped) || is(value.expr->type, Bools | Reals | Floats8)))
        error.hint(message(Convert, wanted->name));
    fail(std::move(error));
}

} // namespace krn::dsl::check
