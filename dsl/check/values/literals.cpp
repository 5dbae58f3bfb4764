#include "dsl/check/values/literals.hpp"

#include "dsl/check/expressions/operators.hpp"
#include "dsl/check/statements/statements.hpp"
#include "dsl/check/types/conversions.hpp"
#include "dsl/check/values/constants.hpp"

#include <algorithm>
#include <cmath>

namespace krn::dsl::check {
namespace {

using LiteralKind = Literal::Kind;

const Literal* new_literal(Context& cx, Literal made, Location where) {
    made.constant = made.kind == LiteralKind::Number || made.kind == LiteralKind::List;
    for (const Literal* part : made.parts) {
        made.is_float |= part->is_float;
        made.truncated |= part->truncated;
        made.constant &= part->constant;
        made.depth = std::max(made.depth, part->depth + 1);
        made.size = std::min(made.size + part->size, limits::expanded_size);
    }
    if (made.depth > limits::nesting) stop(cx, where, TooDeep, limits::nesting);

    return &cx.literals.emplace_back(std::move(made));
}

const Literal* exact_operation(Context& cx, Op op, bool floats, const std::vector<const Literal*>& operands,
                               Location where) {
    std::vector<Exact> numbers;
    bool truncated = false;
    bool has_power = op == Op::Pow;
    for (const Literal* each : operands) {
        spend(cx, numbers.emplace_back(each->number).cost(), where);
        truncated |= each->truncated;
        has_power |= each->has_power;
    }
    if (!floats && abi::is_division(op) && numbers[1].is_zero()) fail(cx, where, DivisionByZero);
    if (!floats && op == Op::Div) (has_power ? floats : truncated) |= !Exact::apply(Op::Rem, false, numbers)->is_zero();
    std::optional<Exact> result = Exact::apply(op, floats, numbers);
    if (!result) fail(cx, where, LiteralTooLarge, limits::literal_bits);
    spend(cx, result->cost(), where);
    return new_literal(
        cx, {.is_float = floats, .truncated = truncated, .has_power = has_power, .number = std::move(*result)}, where);
}

const Expr* type_number(Context& cx, const Literal& number, const Type* element, Location where) {
    const Scalar scalar = element->scalar;
    if (scalar == Scalar::Bool) return truth(cx, !number.number.is_zero(), where);
    if (abi::is_float(scalar) || abi::is_float8(scalar)) {
        const abi::Bits bits = number.number.to_float(scalar);
        if (!number.is_float && std::isinf(abi::to_double(scalar, bits)))
            fail(cx, where, DoesNotFit, number.number.text(), element->name);
        return cast(cx, scalar_constant(cx, cx.types.scalar(scalar), bits, where), element);
    }
    if (const auto bits = number.number.to_integer(scalar)) return scalar_constant(cx, element, *bits, where);
    if (!number.is_float) fail(cx, where, DoesNotFit, number.number.text(), element->name);
    return scalar_constant(cx, element,
                           abi::evaluate(Op::Cast, scalar, Scalar::F64, number.number.to_float(Scalar::F64)), where);
}

} // namespace

Value literal(Context& cx, Exact number, bool is_float, Location where) {
    return Value::of(new_literal(cx, {.is_float = is_float, .number = std::move(number)}, where), where);
}

Value literal_list(Context& cx, std::vector<const Literal*> items, Location where) {
    Shape shape = items[0]->shape;
    shape.insert(shape.begin(), std::ssize(items));
    return Value::of(
        new_literal(cx, {.kind = LiteralKind::List, .parts = std::move(items), .shape = std::move(shape)}, where),
        where);
}

Value literal_element(Context& cx, const Literal* array, Subscripts subscripts, Location where) {
    const bool floats = array->is_float;
    while (array->kind == LiteralKind::List && array->constant && std::holds_alternative<const Expr*>(subscripts[0])) {
        const std::optional<int64_t> at = integer_of(std::get<const Expr*>(subscripts[0]));
        if (!at || *at < 0 || *at >= std::ssize(array->parts)) break;
        array = array->parts[*at];
        subscripts.erase(subscripts.begin());
    }
    if (!subscripts.empty()) {
        Shape shape = shape_after(array->shape, subscripts);
        array = new_literal(cx,
                            {.kind = LiteralKind::Element,
                             .parts = {array},
                             .subscripts = std::move(subscripts),
                             .shape = std::move(shape)},
                            where);
    }
    return Value::of(as_float_if(cx, floats, array), where);
}

const Literal* as_float_if(Context& cx, bool floats, const Literal* literal) {
    if (!floats || literal->is_float) return literal;
    cx.literals.push_back(*literal);
    cx.literals.back().is_float = true;
    return &cx.literals.back();
}

const Literal* literal_choice(Context& cx, const Expr* test, const Literal* yes, const Literal* no, Location where) {
    Shape shape = common_shape(cx, common_shape(cx, test->type->shape, yes->shape, where), no->shape, where);
    if (const auto known = bits_of(test); known && yes->shape == no->shape)
        return as_float_if(cx, yes->is_float || no->is_float, *known != 0 ? yes : no);
    return new_literal(
        cx, {.kind = LiteralKind::Choice, .parts = {yes, no}, .condition = test, .shape = std::move(shape)}, where);
}

const Literal* literal_operation(Context& cx, Op op, bool floats, std::vector<const Literal*> operands,
                                 Location where) {
    spend(cx, 1, where);
    Shape shape;
    for (const Literal* each : operands) shape = common_shape(cx, std::move(shape), each->shape, where);
    const auto is_number = [](const Literal* each) { return each->kind == LiteralKind::Number; };
    const auto is_constant = [](const Literal* each) { return each->constant; };
    const auto compound = std::ranges::find_if_not(operands, is_number);
    if (compound == operands.end()) return exact_operation(cx, op, floats, operands, where);

    if (std::ranges::all_of(operands, is_constant)) {
        std::vector<const Literal*> items;
        for (int64_t k = 0; k < *shape[0]; ++k) {
            std::vector<const Literal*> row = operands;
            for (const Literal*& each : row)
                if (each->shape.size() == shape.size()) each = each->parts[k];
            items.push_back(literal_operation(cx, op, floats, std::move(row), where));
        }
        return literal_list(cx, std::move(items), where).literal;
    }
    // With one operand that varies, the operation is done on each number that it may turn out to be.
    const bool alone =
        std::all_of(compound + 1, operands.end(), is_number) && (*compound)->size <= limits::exact_choices;
    const bool may_fail = !floats && abi::is_division(op) && compound != operands.begin();
    if (alone && !may_fail && (*compound)->kind != LiteralKind::Operation) {
        Literal mapped = **compound;
        for (const Literal*& part : mapped.parts) {
            *compound = part;
            part = literal_operation(cx, op, floats, operands, where);
        }
        mapped.size = 1;
        return new_literal(cx, std::move(mapped), where);
    }
    const bool truncates = !floats && op == Op::Div;
    return new_literal(cx,
                       {.kind = LiteralKind::Operation,
                        .is_float = floats,
                        .truncated = truncates,
                        .op = op,
                        .parts = std::move(operands),
                        .shape = std::move(shape)},
                       where);
}

const Expr* give_type(Context& cx, const Literal& literal, const Type* element, Location where) {
    if (literal.last_typed != nullptr && literal.last_typed->type->element == element) return literal.last_typed;
    spend(cx, 1, where);
    if (literal.kind == LiteralKind::Number) return type_number(cx, literal, element, where);
    // What could not be worked out exactly is computed in a type of its own kind.
    const Type* working = element;
    if (literal.kind == LiteralKind::Operation) {
        if (!literal.is_float)
            working = cx.types.i64();
        else
            working = is(element, Floats | Complexes) ? cx.types.scalar(element->scalar) : widest_float(cx);
    }
    Exprs parts;
    for (const Literal* part : literal.parts) parts.push_back(give_type(cx, *part, working, where));
    switch (literal.kind) {
    case LiteralKind::Choice: return select(cx, literal.condition, parts[0], parts[1], where);
    case LiteralKind::Element: return subscript_of(cx, parts[0], literal.subscripts, where);
    case LiteralKind::Operation: return cast(cx, operation(cx, literal.op, working, std::move(parts), where), element);
    default: break;
    }
    const Expr* list = list_of(cx, std::move(parts), where);
    if (literal.constant) literal.last_typed = list;
    return list;
}

const Literal* settle(Context& cx, const Literal* literal, const Expr* guard, Location where) {
    if (literal->constant) return literal;
    spend(cx, 1, where);
    Literal settled = *literal;
    if (settled.condition != nullptr) settled.condition = settle(cx, settled.condition, guard);
    for (auto& subscript : settled.subscripts) {
        if (auto* at = std::get_if<const Expr*>(&subscript))
            *at = settle(cx, *at, guard);
        else if (auto* slice = std::get_if<Range>(&subscript))
            for (const Expr** bound : {&slice->begin, &slice->end, &slice->step})
                if (*bound != nullptr) *bound = settle(cx, *bound, guard);
    }
    for (size_t k = 0; k < settled.parts.size(); ++k) {
        const Expr* inner = guard;
        if (settled.kind == LiteralKind::Choice && settled.shape.empty() && !settled.parts[k]->constant)
            inner = settle(
                cx, k == 0 ? settled.condition : operation(cx, Op::Not, cx.types.boolean(), {settled.condition}, where),
                guard);
        settled.parts[k] = settle(cx, settled.parts[k], inner, where);
    }
    return &cx.literals.emplace_back(std::move(settled));
}

const Expr* settle(Context& cx, const Expr* value, const Expr* guard) {
    if (guard != nullptr && value->as<expr::Constant>() == nullptr)
        value = select(cx, guard, value, scalar_constant(cx, value->type->element_or_self(), 0, value->where),
                       value->where);
    Lets lets;
    const Expr* named = once(cx, value, lets);
    emit_lets(cx, lets);
    return named;
}

const Type* widest_float(Context& cx) {
    const bool is_wide = cx.settings.target.has_f64 || cx.settings.floats == abi::FloatMode::Portable;
    return cx.types.scalar(is_wide ? Scalar::F64 : Scalar::F32);
}

} // namespace krn::dsl::check
