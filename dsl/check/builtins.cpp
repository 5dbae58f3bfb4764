// The functions and values that the compiler itself provides. To add a function, add a row to the table.
#include "dsl/check/checker.hpp"

#include <algorithm>
#include <bit>

namespace krn::dsl::check {
namespace {

using BuiltinKind = expr::Builtin::Kind;

constexpr uint8_t any_count = 255;

constexpr BuiltinFunction row(std::string_view name, Value (Checker::*check)(BuiltinCall&), uint8_t fewest,
                              uint8_t most, auto code, unsigned takes = 0) {
    return {name, check, fewest, most, static_cast<uint8_t>(code), static_cast<uint8_t>(takes)};
}

std::vector<BuiltinFunction> make_table() {
    using Reduce = expr::Reduce::Kind;
    using Atomic = expr::Atomic::Kind;
    std::vector<BuiltinFunction> table = {
        row("min", &Checker::extreme, 1, 32, Reduce::Min, Reals),
        row("max", &Checker::extreme, 1, 32, Reduce::Max, Reals),
        row("clamp", &Checker::clamp, 3, 3, 0),
        row("pow", &Checker::power, 2, 2, Op::Pow, Reals),
        row("unrounded", &Checker::keep_digits, 1, 1, 0),
        row("conj", &Checker::conjugate, 1, 1, 0),
        row("bitcast", &Checker::bitcast, 1, 1, 0),
        row("sum", &Checker::reduce_array, 1, 1, Reduce::Sum, Bools | Numbers),
        row("prod", &Checker::reduce_array, 1, 1, Reduce::Prod, Bools | Numbers),
        row("any", &Checker::reduce_array, 1, 1, Reduce::Any, Bools),
        row("all", &Checker::reduce_array, 1, 1, Reduce::All, Bools),
        row("argmin", &Checker::reduce_array, 1, 1, Reduce::ArgMin, Reals),
        row("argmax", &Checker::reduce_array, 1, 1, Reduce::ArgMax, Reals),
        row("reduce", &Checker::reduce_array, 3, 3, Reduce::Custom),
        row("atomic_add", &Checker::atomic, 2, 4, Atomic::Add, Reals),
        row("atomic_sub", &Checker::atomic, 2, 4, Atomic::Sub, Reals),
        row("atomic_min", &Checker::atomic, 2, 4, Atomic::Min, Reals),
        row("atomic_max", &Checker::atomic, 2, 4, Atomic::Max, Reals),
        row("atomic_and", &Checker::atomic, 2, 4, Atomic::And, Integers),
        row("atomic_or", &Checker::atomic, 2, 4, Atomic::Or, Integers),
        row("atomic_xor", &Checker::atomic, 2, 4, Atomic::Xor, Integers),
        row("atomic_exchange", &Checker::atomic, 2, 4, Atomic::Exchange, Reals),
        row("atomic_cas", &Checker::atomic, 3, 5, Atomic::CompareExchange, Reals),
        row("atomic_load", &Checker::atomic, 1, 3, Atomic::Load, Reals),
        row("atomic_store", &Checker::atomic, 2, 4, Atomic::Store, Reals),
        row("fence", &Checker::fence, 0, 2, 0),
        row("barrier", &Checker::collective, 0, 0, BuiltinKind::Barrier),
        row("subgroup_barrier", &Checker::collective, 0, 0, BuiltinKind::SubgroupBarrier),
        row("shuffle", &Checker::collective, 2, 2, BuiltinKind::Shuffle),
        row("ballot", &Checker::collective, 1, 1, BuiltinKind::Ballot),
        row("address", &Checker::address, 1, 1, 0),
        row("intrinsic", &Checker::vendor, 1, any_count, BuiltinKind::Intrinsic),
        row("asm", &Checker::vendor, 2, any_count, BuiltinKind::Assembly),
        row("alloc", &Checker::alloc, 1, 1, 0),
        row("assert", &Checker::assertion, 1, 2, 0),
        row("print", &Checker::print, 1, any_count, 0),
    };
    const auto add = [&](Op op, unsigned takes) {
        table.push_back(row(abi::name_of(op), &Checker::math, abi::arity_of(op), abi::arity_of(op), op, takes));
    };
    const auto add_all = [&](Op first, Op last, unsigned takes) {
        for (auto k = static_cast<unsigned>(first); k <= static_cast<unsigned>(last); ++k) {
            const auto op = static_cast<Op>(k);
            add(op, op == Op::Sqrt || op == Op::Exp || op == Op::Log ? takes | Complexes : takes);
        }
    };
    add(Op::Abs, Numbers);
    add(Op::Sign, Reals);
    add_all(Op::FloorDiv, Op::CeilDiv, Reals);
    add_all(Op::FMin, Op::FMax, Floats);
    add_all(Op::Popcount, Op::MulHi, Integers);
    add_all(Op::Fma, Op::Log1p, Floats);
    add_all(Op::Sin, Op::Tgamma, Floats);
    return table;
}

} // namespace

std::span<const BuiltinFunction> builtin_functions() {
    // Never destroyed, since another thread may still be compiling when the process exits.
    static const auto& table = *new std::vector(make_table());
    return table;
}

Value Checker::builtin(expr::Builtin node, const Type* type, Location where) {
    return Value::of(make(type, where, std::move(node)));
}

std::optional<Value> Checker::builtin_value(const Syntax& syntax) {
    const std::string_view word = syntax.text;
    const Location where = syntax.where;
    if (word == "pi")
        return literal(*Exact::parse("3.14159265358979323846264338327950288419716939937510"), true, where);
    if (word == "inf") return literal(Exact::of_double(std::numeric_limits<double>::infinity()), true, where);
    if (word == "nan") return literal(Exact::of_double(std::numeric_limits<double>::quiet_NaN()), true, where);
    if (word == "target") return Value{Value::Kind::Target, where};
    if (word == "subgroup_size") {
        frame->saw_subgroup_size = true;
        return literal(Exact::of(frame->context.subgroup_size), false, where);
    }
    if (word != "group_size" && word != "thread_id" && word != "lane" && word != "subgroup_id") return std::nullopt;
    require_groups(word, where);
    if (word == "group_size") return literal(Exact::of(frame->context.group_size), false, where);
    return builtin({word == "thread_id" ? BuiltinKind::ThreadId
                    : word == "lane"    ? BuiltinKind::Lane
                                        : BuiltinKind::SubgroupId},
                   types.i64(), where);
}

Value Checker::math(BuiltinCall& call) {
    Values operands;
    for (const Argument& each : call.arguments) operands.push_back(operand(each.value));
    return apply(static_cast<Op>(call.function.code), call.function.name, call.function.takes, operands, call.where);
}

Value Checker::power(BuiltinCall& call) {
    const Value base = operand(call.arguments[0].value);
    const Value exponent = operand(call.arguments[1].value);
    const bool is_float = base.is(Value::Kind::Typed) ? is(base.element(), Floats) : base.literal->is_float;
    if (!is_float || !exponent.is(Value::Kind::Typed) || !is(exponent.element(), Integers)) return math(call);
    const Expr* raised = typed(base);
    return Value::of(operation(Op::Pow, raised->type->element_or_self(), {raised, exponent.expr}, call.where));
}

Value Checker::keep_digits(BuiltinCall& call) {
    const Type* type = type_argument(call, true);
    if (type->kind != Type::Kind::Scalar || !is(type, Floats)) wrong_kind(call.generics[0], "a float type");
    return Value::of(unrounded(convert(call.arguments[0].value, types.scalar(Scalar::F32)), type));
}

Value Checker::extreme(BuiltinCall& call) {
    if (call.arguments.size() == 1) return reduce_array(call);
    const Op op = static_cast<expr::Reduce::Kind>(call.function.code) == expr::Reduce::Kind::Min ? Op::Min : Op::Max;
    Value result = operand(call.arguments[0].value);
    for (const Argument& each : std::span(call.arguments).subspan(1))
        result = apply(op, call.function.name, Reals, {result, operand(each.value)}, call.where);
    return result;
}

Value Checker::clamp(BuiltinCall& call) {
    const Value raised = apply(Op::Max, "clamp", Reals,
                               {operand(call.arguments[0].value), operand(call.arguments[1].value)}, call.where);
    return apply(Op::Min, "clamp", Reals, {raised, operand(call.arguments[2].value)}, call.where);
}

Value Checker::conjugate(BuiltinCall& call) {
    const Value value = operand(call.arguments[0].value);
    require_kind("conj", value, Numbers);
    if (value.is(Value::Kind::Untyped)) return Value::of(value.literal, call.where);
    return Value::of(is(value.expr->type, Complexes) ? make(value.expr->type, call.where, expr::Conjugate{value.expr})
                                                     : value.expr);
}

const Type* Checker::type_argument(const BuiltinCall& call, bool required) {
    if (call.generics.empty() && required) fail(call.where, CannotInfer, "T", call.function.name);
    const Type* type = call.generics.empty() ? types.none() : as_type(call.generics[0]).type;
    if (!is_fixed(type->shape)) fail(call.generics[0].where, NotConstant, "the size of a generic's type");
    require_value_size(type, "this type", call.where);
    return type;
}

Value Checker::bitcast(BuiltinCall& call) {
    const Type* to = type_argument(call, true);
    const Value value = operand(call.arguments[0].value);
    const Expr* bits = nullptr;
    if (value.is(Value::Kind::Untyped) && to->kind == Type::Kind::Scalar &&
        to->size >= 4 - (value.literal->is_float ? 0 : 3)) {
        // A literal takes the type of its own kind that has the width asked for.
        const int width = std::countr_zero(to->size);
        const Scalar integer = static_cast<Scalar>(static_cast<int>(Scalar::U8) + width);
        const bool negative =
            value.literal->kind == Literal::Kind::Number && !value.literal->number.to_integer(integer);
        bits = convert(value, types.scalar(value.literal->is_float ? (to->size == 4 ? Scalar::F32 : Scalar::F64)
                                           : negative ? static_cast<Scalar>(static_cast<int>(Scalar::I8) + width)
                                                      : integer));
    } else {
        bits = typed(value);
    }
    const Type* from = bits->type->element_or_self();
    if (from->size != to->size || to->is_array() || contains(from, Scalar::Bool) || contains(to, Scalar::Bool))
        fail(call.where, BadBitcast, from->name, to->name);
    return Value::of(from == to ? bits : operation(Op::Bitcast, to, {bits}, call.where));
}

void Checker::take_ordering(BuiltinCall& call, size_t operands, Order& order, Scope& scope) {
    static const std::vector<std::string_view> words[] = {{"relaxed", "acquire", "release", "acq_rel"},
                                                          {"group", "device", "system"}};
    constexpr std::string_view choices[] = {"`relaxed`, `acquire`, `release` or `acq_rel`",
                                            "`group`, `device` or `system`"};
    const std::vector<std::string_view> labels{"order", "scope"};
    bool given[2] = {};
    for (size_t k = 0; k < call.arguments.size(); ++k) {
        const auto& [label, value] = call.arguments[k];
        if (k < operands && label == nullptr) continue;
        const size_t which = label == nullptr ? k - operands : std::ranges::find(labels, label->text) - labels.begin();
        if (k < operands || which >= labels.size())
            fail(report(label->where, UnknownArgument, call.function.name, label->text).suggest(label->text, labels));
        if (std::exchange(given[which], true)) fail(value.where, RepeatedArgument, labels[which]);
        const std::string& word = text_argument(value);
        const auto found = std::ranges::find(words[which], word);
        if (found == words[which].end()) fail(value.where, Expected, choices[which], fmt::format("`{}`", word));
        if (which == 0)
            order = static_cast<Order>(found - words[0].begin());
        else
            scope = static_cast<Scope>(found - words[1].begin());
    }
}

Value Checker::atomic(BuiltinCall& call) {
    using Kind = expr::Atomic::Kind;
    const std::string_view name = call.function.name;
    require_device(name, call.where);
    expr::Atomic node{static_cast<Kind>(call.function.code)};
    take_ordering(call, call.function.fewest, node.order, node.scope);
    const Value place = operand(call.arguments[0].value);
    if (node.kind != Kind::Load) require_writable(place, fmt::format("`{}`", name));
    if (!place.place.in_memory) fail(place.where, NotInMemory, name);
    require_stretch(place.shape(), {}, place.where);
    require_kind(name, place, call.function.takes);
    const Type* type = place.expr->type;
    if (is(type, Integers) && type->size < 4)
        fail(place.where, BadOperand, name, "integers of 32 or 64 bits", type->name);
    const Order wrong = node.kind == Kind::Load ? Order::Release : Order::Acquire;
    if ((node.kind == Kind::Load || node.kind == Kind::Store) &&
        (node.order == wrong || node.order == Order::AcquireRelease))
        fail(call.where, BadOrder, name,
             node.order == Order::AcquireRelease ? "acq_rel"
             : node.kind == Kind::Load           ? "release"
                                                 : "acquire");
    node.place = place.expr;
    for (size_t k = 1; k < call.function.fewest; ++k) node.operands.push_back(fit(call.arguments[k].value, type));
    const Type* result = node.kind == Kind::Store ? types.none() : type;
    return Value::of(make(result, call.where, std::move(node)));
}

Value Checker::fence(BuiltinCall& call) {
    require_device("fence", call.where);
    expr::Builtin node{BuiltinKind::Fence};
    take_ordering(call, 0, node.order, node.scope);
    return builtin(std::move(node), types.none(), call.where);
}

const Expr* Checker::fixed_value(const Value& given) {
    const Expr* value = typed(given);
    if (!is_fixed(value->type->shape)) fail(given.where, NotConstant, "this operand's size");
    require_value_size(value->type, "this operand", given.where);
    return value;
}

Value Checker::collective(BuiltinCall& call) {
    const auto kind = static_cast<BuiltinKind>(call.function.code);
    require_groups(call.function.name, call.where);
    const Context& context = frame->context;
    if (kind != BuiltinKind::Barrier && context.group_size % context.subgroup_size != 0)
        fail(call.where, RaggedGroup, as_user_wrote(call.function.name), context.group_size, context.subgroup_size);
    if (kind == BuiltinKind::Ballot)
        return builtin({kind, {fit(call.arguments[0].value, types.boolean())}}, types.scalar(Scalar::U64), call.where);
    if (kind != BuiltinKind::Shuffle) return builtin({kind}, types.none(), call.where);
    const Expr* value = fixed_value(call.arguments[0].value);
    return builtin({kind, {value, cast(index(call.arguments[1].value), types.i64())}}, value->type, call.where);
}

Value Checker::address(BuiltinCall& call) {
    const Value place = operand(call.arguments[0].value);
    if (!place.place.in_memory) fail(place.where, NotInMemory, "address");
    return builtin({BuiltinKind::Address, {place.expr}}, types.scalar(Scalar::U64), call.where);
}

const std::string& Checker::text_argument(const Value& value) {
    if (!value.is(Value::Kind::Text)) wrong_kind(value, "a string");
    return *value.text;
}

Value Checker::vendor(BuiltinCall& call) {
    require_device(call.function.name, call.where);
    expr::Builtin node{static_cast<BuiltinKind>(call.function.code)};
    node.text = text_argument(call.arguments[0].value);
    if (node.kind == BuiltinKind::Assembly) node.constraints = text_argument(call.arguments[1].value);
    for (const Argument& each : std::span(call.arguments).subspan(call.function.fewest))
        node.operands.push_back(fixed_value(each.value));
    return builtin(std::move(node), type_argument(call, false), call.where);
}

Value Checker::alloc(BuiltinCall& call) {
    require_device("alloc", call.where);
    const Type* type = array_type(type_argument(call, true), {std::nullopt}, call.where);
    if (type->shape.size() > 1) wrong_kind(call.generics[0], "a type that is not an array");
    Value result = builtin({BuiltinKind::Alloc, {cast(index(call.arguments[0].value), types.i64())}}, type, call.where);
    result.place = {Place::Kind::Writable, true};
    return result;
}

Value Checker::assertion(BuiltinCall& call) {
    expr::Builtin node{BuiltinKind::Assert, {fit(call.arguments[0].value, types.boolean())}};
    node.text = call.arguments.size() > 1 ? text_argument(call.arguments[1].value) : "assertion failed";
    return builtin(std::move(node), types.none(), call.where);
}

} // namespace krn::dsl::check
