// The forms of an expression.
#include "dsl/check/checker.hpp"
#include "dsl/syntax/lexer.hpp"

namespace krn::dsl::check {

Value Checker::expression(const Syntax& syntax) {
    const auto level = descend(syntax.where);
    using Kind = Syntax::Kind;
    switch (syntax.kind) {
    case Kind::Name: return name(syntax);
    case Kind::Number: return number(syntax);
    case Kind::String: return text(syntax);
    case Kind::Bool: return Value::of(truth(syntax.text == "true", syntax.where));
    case Kind::List: return list(syntax);
    case Kind::Unary: return unary(syntax);
    case Kind::Chain: return chain(syntax);
    case Kind::Conditional: return conditional(syntax);
    case Kind::Lambda: return lambda(syntax);
    case Kind::Subscript: return subscript(syntax);
    case Kind::Call: return call(syntax, false);
    case Kind::Member: return member(syntax);
    case Kind::Binder: fail(syntax.where, MisplacedBinder, syntax.part(0).text);
    case Kind::Range: fail(syntax.where, WrongKind, "a value", "a range");
    case Kind::Named: fail(syntax.where, WrongKind, "a value", "a named argument");
    case Kind::Generator: fail(syntax.where, WrongKind, "a value", "a generator, which only a reduction takes");
    default: fail(syntax.where, WrongKind, "a value", "a function's type, which only a parameter can have");
    }
}

Value Checker::operand(const Syntax& syntax) { return operand(expression(syntax)); }

Value Checker::operand(const Value& value) {
    if (value.is(Value::Kind::Sizes)) {
        const bool empty = value.sizes->empty();
        return Value::of(empty ? bytes_constant(types.array(types.i64(), {0}), "", value.where)
                               : list_of(*value.sizes, value.where));
    }
    if (!value.is_data() || (value.is(Value::Kind::Typed) && value.expr->type == types.none()))
        wrong_kind(value, "a value");
    return value;
}

Value Checker::number(const Syntax& syntax) {
    std::optional<Exact> value = Exact::parse(syntax.text);
    if (!value) fail(syntax.where, LiteralTooLarge, limits::literal_bits);
    spend(value->cost(), syntax.where);
    return literal(std::move(*value), Exact::is_float_token(syntax.text), syntax.where);
}

Value Checker::text(const Syntax& syntax) {
    const bool quoted = syntax.kind == Syntax::Kind::String;
    spend(syntax.text.size() / 64, syntax.where);
    return {Value::Kind::Text,
            syntax.where,
            {},
            {.text = &texts.emplace_back(quoted ? unquote(syntax.text) : std::string(syntax.text))}};
}

Value Checker::list(const Syntax& syntax) {
    if (syntax.parts.empty()) return sizes_value({}, syntax.where);
    if (syntax.parts.size() > limits::expanded_size) stop(syntax.where, TooLarge, limits::expanded_size);
    Values items;
    for (const Syntax* item : syntax.parts) items.push_back(operand(*item));
    return list(items, syntax.where);
}

Value Checker::list(const Values& items, Location where) {
    Shape shape = items[0].shape();
    std::vector<const Literal*> untyped;
    for (const Value& item : items) {
        if (item.shape().size() != shape.size())
            fail(item.where, RankMismatch, count_of(shape.size(), "dimension"),
                 count_of(item.shape().size(), "dimension"));
        shape = common_shape(std::move(shape), item.shape(), item.where);
        if (item.is(Value::Kind::Untyped)) untyped.push_back(item.literal);
    }
    if (!is_fixed(shape)) fail(where, NotConstant, "the size of a list's items");
    if (shape.size() >= abi::max_rank) fail(where, RankTooLarge, abi::max_rank);
    if (untyped.size() == items.size()) return literal_list(std::move(untyped), where);
    const Type* type = types.array(common_type("[...]", items, where), shape);
    Exprs converted;
    for (const Value& item : items) converted.push_back(fit(item, type));
    return Value::of(list_of(std::move(converted), where));
}

Value Checker::unary(const Syntax& syntax) {
    const std::string_view symbol = syntax.part(0).text;
    const unsigned takes = symbol == "-" ? Numbers : symbol == "!" ? Bools : Integers;
    return apply(symbol == "-" ? Op::Neg : Op::Not, symbol, takes, {operand(syntax.part(1))}, syntax.where);
}

Value Checker::chain(const Syntax& syntax) {
    Value left = expression(syntax.part(0));
    Lets pieces;
    for (size_t at = 1, run = 1; at < syntax.parts.size(); at += 2, ++run) {
        const Syntax& symbol = syntax.part(at);
        if (frame->short_circuit && left.is(Value::Kind::Typed) && left.expr->type == types.boolean()) {
            const std::optional<abi::Bits> known = bits_of(left.expr);
            if (known && symbol.text == (*known != 0 ? "||" : "&&")) break;
        }
        left = binary(symbol.text, left, expression(syntax.part(at + 1)), symbol.where);
        if (run % limits::chain_piece == 0 && at + 2 < syntax.parts.size()) cut_chain(left, pieces);
    }
    if (!pieces.empty()) {
        // The left factor is evaluated first, so it can carry the pieces if the product is fused.
        if (left.factors[0] != nullptr) left.factors[0] = with(pieces, left.factors[0]);
        left.expr = with(std::move(pieces), left.expr);
    }
    left.where = syntax.where;
    return left;
}

void Checker::cut_chain(Value& left, Lets& pieces) {
    if (!left.is(Value::Kind::Typed) || (frame->context.device && !is_fixed(left.shape()))) return;
    left = Value::of(once(left.expr, pieces));
}

Value Checker::conditional(const Syntax& syntax) {
    const Expr* test = convert(expression(syntax.part(0)), types.boolean());
    const std::optional<abi::Bits> known = bits_of(test);
    if (known && frame->short_circuit) {
        // The side not taken still decides whether literals are floats, so it is skipped only for other values.
        const Value taken = expression(syntax.part(*known != 0 ? 1 : 2));
        if (!taken.is(Value::Kind::Untyped)) return taken.at(syntax.where);
        const Value other = expression(syntax.part(*known != 0 ? 2 : 1));
        return choose(truth(true, test->where), taken, other, syntax.where);
    }
    const Value yes = expression(syntax.part(1));
    return choose(test, yes, expression(syntax.part(2)), syntax.where);
}

const Expr* Checker::condition(const Syntax& syntax) { return fit(expression(syntax), types.boolean()); }

const Expr* Checker::index(const Value& given) {
    const Value value = operand(given);
    const bool whole = value.is(Value::Kind::Untyped) ? !value.literal->is_float : is(value.expr->type, Integers);
    if (!whole || !value.shape().empty()) wrong_kind(value, "an integer");
    return typed(value);
}

int64_t Checker::constant_integer(const Value& value, std::string_view what) {
    const std::optional<int64_t> known = integer_of(cast(index(value), types.i64()));
    if (!known) fail(value.where, NotConstant, what);
    return *known;
}

Range Checker::range(const Syntax& syntax) {
    const auto bound = [&](const Syntax* part) -> const Expr* {
        if (part == nullptr) return nullptr;
        const Expr* value = index(expression(*part));
        if (value->type->scalar != Scalar::U64) return cast(value, types.i64());
        const std::optional<abi::Bits> known = bits_of(value);
        if (known > static_cast<abi::Bits>(INT64_MAX)) fail(part->where, DoesNotFit, *known, types.i64()->name);
        // Lowering checks any other u64 as it converts it.
        return known ? cast(value, types.i64()) : value;
    };
    const Range result{bound(syntax.parts[0]), bound(syntax.parts[1]), bound(syntax.parts[2])};
    if (integer_of(result.step) == 0) fail(syntax.part(2).where, ZeroStep);
    return result;
}

} // namespace krn::dsl::check
