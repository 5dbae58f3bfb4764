// Index notation: the names of destinations, indexed `let` and generators, and the reductions over them.
#include "dsl/check/checker.hpp"

#include <algorithm>

namespace krn::dsl::check {
namespace {

using ReduceKind = expr::Reduce::Kind;

bool mentions(const Expr* expr, std::span<OpenIndex* const> indices) {
    if (const auto* name = expr->as<expr::Name>())
        return std::ranges::any_of(indices,
                                   [&](const OpenIndex* open) { return open->binder.index == name->variable; });
    bool found = false;
    for_operands(expr, [&](const Expr* operand) { found = found || mentions(operand, indices); });
    return found;
}

/// Whether two sizes are plainly the same one.
bool same_size(const Expr* a, const Expr* b) {
    const auto* first = a->as<expr::Measure>();
    const auto* second = b->as<expr::Measure>();
    if (first == nullptr || second == nullptr) return integer_of(a) && integer_of(a) == integer_of(b);
    const auto* x = first->array->as<expr::Name>();
    const auto* y = second->array->as<expr::Name>();
    return x != nullptr && y != nullptr && x->variable == y->variable && first->dimension == second->dimension;
}

} // namespace

void Checker::open_indices(SyntaxList binders, std::deque<OpenIndex>& open) {
    for (const Syntax* binder : binders) {
        OpenIndex& fresh = open.emplace_back();
        if (binder->parts[1] != nullptr) fresh.binder.range = range(binder->part(1));
        fresh.binder.index = new_variable(binder->part(0).text, types.i64(), binder->part(0).where);
        bind_variable(binder->part(0), fresh.binder.index, Place::Kind::Index);
        frame->indices.push_back(&fresh);
        reach(frame->indices.size(), binder->where);
    }
}

std::vector<Binder> Checker::close_indices(std::deque<OpenIndex>& open, bool may_depend) {
    std::vector<Binder> binders;
    for (auto& [binder, dependent_size] : open) {
        if (!binder.range && binder.sizes.empty()) {
            if (dependent_size == nullptr || !may_depend) fail(binder.index->where, NoRange, binder.index->name);
            binder.range = Range{integer(0, binder.index->where), dependent_size};
        }
        binders.push_back(std::move(binder));
    }
    return binders;
}

void Checker::note_subscript(const Expr* at, const Value& array, unsigned dimension) {
    const auto* named = at->as<expr::Name>();
    if (named == nullptr) return;
    const std::span<OpenIndex* const> all = frame->indices;
    const auto open = std::ranges::find(all, named->variable, [](const OpenIndex* each) { return each->binder.index; });
    if (open == all.end() || (*open)->binder.range) return;
    const Expr* size = size_of(array, dimension, at->where);
    if (mentions(size, {open, all.end()})) return;
    if (mentions(size, all)) {
        (*open)->dependent_size = size;
        return;
    }
    Exprs& sizes = (*open)->binder.sizes;
    // Looking back only so far keeps a long statement linear.
    constexpr size_t recent = 64;
    for (const Expr* other : std::span(sizes).last(std::min(sizes.size(), recent))) {
        if (same_size(other, size)) return;
        common_shape({integer_of(other)}, {integer_of(size)}, at->where);
    }
    sizes.push_back(size);
}

const Expr* Checker::new_index(const Syntax& syntax, const Value& array, unsigned dimension, PendingIndices& pending) {
    const bool anew = syntax.kind == Syntax::Kind::Binder;
    pending.in_subscript = true;
    if (!anew && (syntax.kind != Syntax::Kind::Name || in_program(syntax.text))) return nullptr;
    const Syntax& written = anew ? syntax.part(0) : syntax;
    if (std::ranges::count(pending.names, written.text) != 0)
        fail(written.where, IndexReused, written.text, pending.owner);
    Binder binder{new_variable(written.text, types.i64(), written.where)};
    pending.in_subscript = false;
    if (anew && syntax.parts[1] != nullptr)
        binder.range = range(syntax.part(1));
    else
        binder.sizes = {size_of(array, dimension, written.where)};
    pending.names.push_back(written.text);
    return name_of(pending.binders.emplace_back(std::move(binder)).index, written.where);
}

Value Checker::destination(const Syntax& syntax, PendingIndices& pending) {
    if (syntax.kind != Syntax::Kind::Subscript && syntax.kind != Syntax::Kind::Member) return expression(syntax);
    const auto level = descend(syntax.where);
    const Value base = destination(syntax.part(0), pending);
    if (syntax.kind == Syntax::Kind::Member) return member_of(base, syntax.part(1), syntax.where);
    return subscript_array(base, syntax, &pending);
}

const Expr* Checker::single_subscript(const Expr* place) {
    if (const auto* field = place->as<expr::Field>()) {
        // `a[i].f` is `a.f[i]`.
        const auto* inner = single_subscript(field->base)->as<expr::Subscript>();
        if (inner == nullptr) return place;
        const Expr* base = field_of(inner->base, field->index, place->where);
        Subscripts subscripts = inner->subscripts;
        subscripts.resize(base->type->shape.size(), Range{});
        return make(place->type, place->where, expr::Subscript{base, std::move(subscripts)});
    }
    const auto* outer = place->as<expr::Subscript>();
    const auto* inner = outer != nullptr ? single_subscript(outer->base)->as<expr::Subscript>() : nullptr;
    if (inner == nullptr) return place;
    // `a[i, ..][j]` is `a[i, j]`.
    Subscripts subscripts = inner->subscripts;
    auto next = outer->subscripts.begin();
    for (auto& each : subscripts) {
        const Range* slice = std::get_if<Range>(&each);
        if (slice != nullptr && !is_whole(*slice)) return place;
        if (slice != nullptr) each = *next++;
    }
    return make(place->type, place->where, expr::Subscript{inner->base, std::move(subscripts)});
}

Value Checker::reduce_generator(const BuiltinFunction& function, const Syntax& syntax) {
    const Values no_generics;
    BuiltinCall call{function, no_generics, arguments({}, syntax.rest().first(syntax.rest().size() - 1)), syntax.where};
    const size_t count = static_cast<ReduceKind>(function.code) == ReduceKind::Custom ? 3 : 1;
    require_arguments(function.name, syntax.rest().size(), count, count, syntax.where);
    const Syntax& generator = *syntax.parts.back();
    const Scopes::Inner scope(frame->scopes);
    const Restore outer(frame->indices, frame->indices);
    std::deque<OpenIndex> open;
    open_indices(generator.rest(), open);
    const Value element = operand(generator.part(0));
    if (!is_fixed(element.shape())) fail(element.where, NotConstant, "the size of a generator's element");
    call.arguments.push_back({nullptr, element});
    return reduction(call, close_indices(open, true));
}

Value Checker::reduce_array(BuiltinCall& call) { return reduction(call, {}); }

Value Checker::reduction(BuiltinCall& call, std::vector<Binder> binders) {
    const auto kind = static_cast<ReduceKind>(call.function.code);
    if (kind == ReduceKind::Custom) return custom_reduction(call, std::move(binders));
    const Value value = operand(call.arguments.back().value);
    require_kind(call.function.name, value, call.function.takes);
    if (const auto folded = binders.empty() ? fold_reduction(call, value) : std::nullopt) return *folded;
    const Expr* element = typed(value);
    const Type* type = element->type->element_or_self();
    const Shape shape = binders.empty() ? Shape{} : element->type->shape;
    const bool position = kind == ReduceKind::ArgMin || kind == ReduceKind::ArgMax;
    if (position && (binders.size() > 1 || binders.size() + element->type->shape.size() != 1))
        fail(call.where, OneIndex, call.function.name);

    const bool narrow = (kind == ReduceKind::Sum || kind == ReduceKind::Prod) && type->size < 4;
    const Type* accumulator = !narrow ? type : types.scalar(is(type, Floats) ? Scalar::F32 : Scalar::I64);
    const Type* result = is(type, Floats) ? type : accumulator;
    if (binders.empty() && !element->type->is_array()) return Value::of(cast(element, result)).at(call.where);

    const Expr* factor = nullptr;
    const auto [left, right] = value.factors;
    const bool product = kind == ReduceKind::Sum && left != nullptr;
    if (product && is(type, Floats) && settings.floats != abi::FloatMode::Strict) {
        element = cast(left, accumulator);
        factor = cast(right, accumulator);
    } else if (product && is(type, Integers) && narrow) {
        element = operation(Op::Mul, accumulator, {cast(left, accumulator), cast(right, accumulator)}, element->where);
    }
    const Expr* reduced = make(position ? types.i64() : types.array(accumulator, shape), call.where,
                               expr::Reduce{kind, std::move(binders), cast(element, accumulator), factor});
    return Value::of(position || result == accumulator ? reduced : unrounded(reduced, result));
}

/// Of an array of literals, or of constant integers that do not widen.
std::optional<Value> Checker::fold_reduction(const BuiltinCall& call, const Value& array) {
    const bool untyped = array.is(Value::Kind::Untyped);
    const bool constant = untyped ? array.literal->constant
                                  : array.expr->as<expr::Constant>() != nullptr && is(array.element(), Integers) &&
                                        array.element()->size >= 4;
    if (!constant || static_cast<ReduceKind>(call.function.code) > ReduceKind::Max ||
        std::ranges::count(array.shape(), 0) != 0)
        return std::nullopt;
    if (array.shape().empty()) return untyped ? Value::of(array.literal, call.where) : Value::of(array.expr);
    constexpr Op ops[] = {Op::Add, Op::Mul, Op::Min, Op::Max};
    std::optional<Value> total;
    for (const Value& part : parts_of(array)) {
        const Value row = *fold_reduction(call, part);
        total = total ? apply(ops[call.function.code], call.function.name, Reals, {*total, row}, call.where) : row;
    }
    return total;
}

Value Checker::custom_reduction(BuiltinCall& call, std::vector<Binder> binders) {
    const Value& op = call.arguments[0].value;
    const Values data{operand(call.arguments[1].value), operand(call.arguments[2].value)};
    const Type* scalar = common_type("reduce", data, call.where);
    if (scalar == nullptr) scalar = typed(data[data[0].literal->is_float ? 0 : 1])->type->element_or_self();
    const Expr* element = convert(data[1], scalar);
    const Type* type = binders.empty() ? scalar : element->type;
    const Expr* identity = fit(data[0], type);
    if (binders.empty() && !element->type->is_array()) return Value::of(element).at(call.where);
    const Callable declared{.kind = Callable::Kind::Declared, .inner = op, .parameters = {type, type}, .result = type};
    const Function& combine = wrap("reduce", declared.parameters, op.where, [&](const Values& pair) {
        return call_declared(declared, {{nullptr, pair[0]}, {nullptr, pair[1]}}, op.where).expr;
    });
    return Value::of(make(type, call.where,
                          expr::Reduce{ReduceKind::Custom, std::move(binders), element, nullptr, &combine, identity}));
}

} // namespace krn::dsl::check
