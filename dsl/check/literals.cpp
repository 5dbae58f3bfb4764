// Expressions made of literals: exact until they are given a type.
#include "dsl/check/checker.hpp"

#include <algorithm>
#include <cmath>

namespace krn::dsl::check {

using LiteralKind = Literal::Kind;

const Literal* Checker::new_literal(Literal made, Location where) {
    made.constant = made.kind == LiteralKind::Number || made.kind == LiteralKind::List;
    for (const Literal* part : made.parts) {
        made.is_float |= part->is_float;
        made.truncated |= part->truncated;
        made.constant &= part->constant;
        made.depth = std::max(made.depth, part->depth + 1);
        made.size = std::min(made.size + part->size, limits::expanded_size);
    }
    if (made.depth > limits::nesting) stop(where, TooDeep, limits::nesting);

    return &literals.emplace_back(std::move(made));
}

Value Checker::literal(Exact number, bool is_float, Location where) {
    return Value::of(new_literal({.is_float = is_float, .number = std::move(number)}, where), where);
}

Value Checker::literal_list(std::vector<const Literal*> items, Location where) {
    Shape shape = items[0]->shape;
    shape.insert(shape.begin(), std::ssize(items));
    return Value::of(
        new_literal({.kind = LiteralKind::List, .parts = std::move(items), .shape = std::move(shape)}, where), where);
}

Value Checker::literal_element(const Literal* array, Subscripts subscripts, Location where) {
    const bool floats = array->is_float;
    while (array->kind == LiteralKind::List && array->constant && std::holds_alternative<const Expr*>(subscripts[0])) {
        const std::optional<int64_t> at = integer_of(std::get<const Expr*>(subscripts[0]));
        if (!at || *at < 0 || *at >= std::ssize(array->parts)) break;
        array = array->parts[*at];
        subscripts.erase(subscripts.begin());
    }
    if (!subscripts.empty()) {
        Shape shape = shape_after(array->shape, subscripts);
        array = new_literal({.kind = LiteralKind::Element,
                             .parts = {array},
                             .subscripts = std::move(subscripts),
                             .shape = std::move(shape)},
                            where);
    }
    return Value::of(as_float_if(floats, array), where);
}

const Literal* Checker::as_float_if(bool floats, const Literal* literal) {
    if (!floats || literal->is_float) return literal;
    literals.push_back(*literal);
    literals.back().is_float = true;
    return &literals.back();
}

const Literal* Checker::literal_choice(const Expr* test, const Literal* yes, const Literal* no, Location where) {
    Shape shape = common_shape(common_shape(test->type->shape, yes->shape, where), no->shape, where);
    if (const auto known = bits_of(test); known && yes->shape == no->shape)
        return as_float_if(yes->is_float || no->is_float, *known != 0 ? yes : no);
    return new_literal({.kind = LiteralKind::Choice, .parts = {yes, no}, .condition = test, .shape = std::move(shape)},
                       where);
}

const Literal* Checker::literal_operation(Op op, bool floats, std::vector<const Literal*> operands, Location where) {
    spend(1, where);
    Shape shape;
    for (const Literal* each : operands) shape = common_shape(std::move(shape), each->shape, where);
    const auto is_number = [](const Literal* each) { return each->kind == LiteralKind::Number; };
    const auto is_constant = [](const Literal* each) { return each->constant; };
    const auto compound = std::ranges::find_if_not(operands, is_number);
    if (compound == operands.end()) return exact_operation(op, floats, operands, where);

    if (std::ranges::all_of(operands, is_constant)) {
        std::vector<const Literal*> items;
        for (int64_t k = 0; k < *shape[0]; ++k) {
            std::vector<const Literal*> row = operands;
            for (const Literal*& each : row)
                if (each->shape.size() == shape.size()) each = each->parts[k];
            items.push_back(literal_operation(op, floats, std::move(row), where));
        }
        return literal_list(std::move(items), where).literal;
    }
    // With one operand that varies, the operation is done on each number that it may turn out to be.
    const bool alone =
        std::all_of(compound + 1, operands.end(), is_number) && (*compound)->size <= limits::exact_choices;
    const bool may_fail = !floats && abi::is_division(op) && compound != operands.begin();
    if (alone && !may_fail && (*compound)->kind != LiteralKind::Operation) {
        Literal mapped = **compound;
        for (const Literal*& part : mapped.parts) {
            *compound = part;
            part = literal_operation(op, floats, operands, where);
        }
        mapped.size = 1;
        return new_literal(std::move(mapped), where);
    }
    const bool truncates = !floats && op == Op::Div;
    return new_literal({.kind = LiteralKind::Operation,
                        .is_float = floats,
                        .truncated = truncates,
                        .op = op,
                        .parts = std::move(operands),
                        .shape = std::move(shape)},
                       where);
}

const Literal* Checker::exact_operation(Op op, bool floats, const std::vector<const Literal*>& operands,
                                        Location where) {
    std::vector<Exact> numbers;
    bool truncated = false;
    bool has_power = op == Op::Pow;
    for (const Literal* each : operands) {
        spend(numbers.emplace_back(each->number).cost(), where);
        truncated |= each->truncated;
        has_power |= each->has_power;
    }
    if (!floats && abi::is_division(op) && numbers[1].is_zero()) fail(where, DivisionByZero);
    if (!floats && op == Op::Div) (has_power ? floats : truncated) |= !Exact::apply(Op::Rem, false, numbers)->is_zero();
    std::optional<Exact> result = Exact::apply(op, floats, numbers);
    if (!result) fail(where, LiteralTooLarge, limits::literal_bits);
    spend(result->cost(), where);
    return new_literal(
        {.is_float = floats, .truncated = truncated, .has_power = has_power, .number = std::move(*result)}, where);
}

const Expr* Checker::type_number(const Literal& number, const Type* element, Location where) {
    const Scalar scalar = element->scalar;
    if (scalar == Scalar::Bool) return truth(!number.number.is_zero(), where);
    if (abi::is_float(scalar) || abi::is_float8(scalar)) {
        const abi::Bits bits = number.number.to_float(scalar);
        if (!number.is_float && std::isinf(abi::to_double(scalar, bits)))
            fail(where, DoesNotFit, number.number.text(), element->name);
        return cast(scalar_constant(types.scalar(scalar), bits, where), element);
    }
    if (const auto bits = number.number.to_integer(scalar)) return scalar_constant(element, *bits, where);
    if (!number.is_float) fail(where, DoesNotFit, number.number.text(), element->name);
    return scalar_constant(element, abi::evaluate(Op::Cast, scalar, Scalar::F64, number.number.to_float(Scalar::F64)),
                           where);
}

const Expr* Checker::give_type(const Literal& literal, const Type* element, Location where) {
    if (literal.last_typed != nullptr && literal.last_typed->type->element == element) return literal.last_typed;
    spend(1, where);
    if (literal.kind == LiteralKind::Number) return type_number(literal, element, where);
    // What could not be worked out exactly is computed in a type of its own kind.
    const Type* working = element;
    if (literal.kind == LiteralKind::Operation) {
        if (!literal.is_float)
            working = types.i64();
        else
            working = is(element, Floats | Complexes) ? types.scalar(element->scalar) : widest_float();
    }
    Exprs parts;
    for (const Literal* part : literal.parts) parts.push_back(give_type(*part, working, where));
    switch (literal.kind) {
    case LiteralKind::Choice: return select(literal.condition, parts[0], parts[1], where);
    case LiteralKind::Element: return subscript_of(parts[0], literal.subscripts, where);
    case LiteralKind::Operation: return cast(operation(literal.op, working, std::move(parts), where), element);
    default: break;
    }
    const Expr* list = list_of(std::move(parts), where);
    if (literal.constant) literal.last_typed = list;
    return list;
}

const Literal* Checker::settle(const Literal* literal, const Expr* guard, Location where) {
    if (literal->constant) return literal;
    spend(1, where);
    Literal settled = *literal;
    if (settled.condition != nullptr) settled.condition = settle(settled.condition, guard);
    for (auto& subscript : settled.subscripts) {
        if (auto* at = std::get_if<const Expr*>(&subscript))
            *at = settle(*at, guard);
        else if (auto* slice = std::get_if<Range>(&subscript))
            for (const Expr** bound : {&slice->begin, &slice->end, &slice->step})
                if (*bound != nullptr) *bound = settle(*bound, guard);
    }
    for (size_t k = 0; k < settled.parts.size(); ++k) {
        const Expr* inner = guard;
        if (settled.kind == LiteralKind::Choice && settled.shape.empty() && !settled.parts[k]->constant)
            inner = settle(k == 0 ? settled.condition : operation(Op::Not, types.boolean(), {settled.condition}, where),
                           guard);
        settled.parts[k] = settle(settled.parts[k], inner, where);
    }
    return &literals.emplace_back(std::move(settled));
}

const Expr* Checker::settle(const Expr* value, const Expr* guard) {
    if (guard != nullptr && value->as<expr::Constant>() == nullptr)
        value = select(guard, value, scalar_constant(value->type->element_or_self(), 0, value->where), value->where);
    Lets lets;
    const Expr* named = once(value, lets);
    emit_lets(lets);
    return named;
}

const Type* Checker::widest_float() { return types.scalar(settings.target.has_f64 ? Scalar::F64 : Scalar::F32); }

} // namespace krn::dsl::check
