// Subscripts, fields, shapes and views.
#include "dsl/check/checker.hpp"

#include <algorithm>
#include <numeric>

namespace krn::dsl::check {

Value Checker::subscript(const Syntax& syntax) {
    const Value base = expression(syntax.part(0));
    if (base.is(Value::Kind::Type)) return array_of(base, syntax);
    if (base.is(Value::Kind::Function)) return with_generics(base, syntax);
    return subscript_array(base, syntax, nullptr);
}

Value Checker::subscript_array(const Value& given, const Syntax& syntax, PendingIndices* pending) {
    const Value base = operand(given);
    const Shape& shape = base.shape();
    const SyntaxList written = syntax.rest();
    if (shape.empty() && !written.empty()) wrong_kind(base, "an array");
    if (written.size() != shape.size())
        fail(syntax.where, SubscriptCount, count_of(shape.size(), "dimension"), written.size());
    if (shape.empty()) return base;

    Subscripts subscripts;
    for (const Syntax* each : written) {
        const auto dimension = static_cast<unsigned>(subscripts.size());
        if (const Expr* fresh = pending != nullptr ? new_index(*each, base, dimension, *pending) : nullptr) {
            subscripts.emplace_back(fresh);
        } else if (each->kind == Syntax::Kind::Range) {
            subscripts.emplace_back(range(*each));
        } else {
            const Expr* at = index(expression(*each));
            if (each->kind == Syntax::Kind::Name) note_subscript(at, base, dimension);
            subscripts.emplace_back(at);
        }
    }
    if (base.is(Value::Kind::Untyped)) return literal_element(base.literal, std::move(subscripts), syntax.where);
    if (const auto* at = std::get_if<const Expr*>(&subscripts[0]); at != nullptr && given.is(Value::Kind::Sizes)) {
        const std::optional<int64_t> dimension = integer_of(*at);
        if (dimension && (*dimension < 0 || *dimension >= *shape[0]))
            fail(written[0]->where, NoSuchDimension, *dimension, *shape[0]);
        if (dimension) return Value::of((*given.sizes)[*dimension]).at(syntax.where);
    }
    return Value::of(subscript_of(base.expr, std::move(subscripts), syntax.where), base.place);
}

Value Checker::data_member(const Value& base, const Syntax& member, Location where) {
    const std::string_view word = member.text;
    const Shape& shape = base.shape();
    const Type* element = base.is(Value::Kind::Typed) ? base.element() : types.i64();
    const auto field = std::ranges::find(element->fields, word, &Type::Field::name);
    const bool property = word == "rank" || word == "size" || word == "shape" || word == "stride";
    if (field != element->fields.end() && !(property && !shape.empty())) {
        const auto instance = struct_instances.find(element);
        if (word.starts_with('_') && instance != struct_instances.end() &&
            instance->second.item->module != frame->module)
            fail(member.where, Private, word, instance->second.item->module->source.path);
        return Value::of(field_of(base.expr, field - element->fields.begin(), where), base.place);
    }
    if (!property) {
        std::vector<std::string_view> names;
        for (const Type::Field& each : element->fields) names.push_back(each.name);
        names.insert(names.end(), {"rank", "size", "shape", "stride"});
        fail(report(member.where, NoMember, description(base), word).suggest(word, names));
    }
    return measure(base, word, where);
}

Values Checker::parts_of(const Value& value) {
    const Location where = value.where;
    const bool array = !value.shape().empty();
    Values parts;
    for (int64_t k = 0; k < (array ? *value.shape()[0] : std::ssize(value.expr->type->fields)); ++k) {
        spend(1, where);
        if (!array) {
            parts.push_back(Value::of(field_of(value.expr, k, where)));
        } else if (value.is(Value::Kind::Untyped)) {
            parts.push_back(Value::of(as_float_if(value.literal->is_float, value.literal->parts[k]), where));
        } else {
            Subscripts row(value.shape().size(), Range{});
            row[0] = integer(k, where);
            parts.push_back(Value::of(subscript_of(value.expr, std::move(row), where)));
        }
    }
    return parts;
}

Value Checker::measure(const Value& base, std::string_view property, Location where) {
    const Shape& shape = base.shape();
    if (property == "rank") return literal(Exact::of(std::ssize(shape)), false, where);
    Exprs sizes;
    for (unsigned k = 0; k < shape.size(); ++k) {
        if (property == "stride")
            sizes.push_back(make(types.i64(), where, expr::Measure{typed(base), k, true}));
        else
            sizes.push_back(size_of(base, k, where));
    }
    if (property != "size") return sizes_value(std::move(sizes), where);
    const Expr* product = sizes.empty() ? integer(1, where) : sizes[0];
    for (size_t k = 1; k < sizes.size(); ++k) product = operation(Op::Mul, types.i64(), {product, sizes[k]}, where);
    return Value::of(product).at(where);
}

std::optional<Value> Checker::view_method(const Value& base, const Syntax& call) {
    const std::string_view method = call.part(0).part(1).text;
    const bool transpose = method == "transpose";
    const bool broadcast = method == "broadcast_to";
    if (!base.is_data() || (!transpose && !broadcast && method != "permute" && method != "reshape"))
        return std::nullopt;
    require_arguments(method, call.rest().size(), transpose ? 0 : 1, transpose ? 0 : 1, call.where);
    const Expr* array = typed(base);
    const Shape& from = array->type->shape;
    const Type* element = array->type->element_or_self();

    if (transpose || method == "permute") {
        std::vector<unsigned> order(from.size());
        std::iota(order.rbegin(), order.rend(), 0);
        if (!transpose) order = permutation(call.part(1), from.size());
        Shape shape;
        for (const unsigned source : order) shape.push_back(from[source]);
        return Value::of(from.size() < 2 ? array
                                         : make(types.array(element, shape), call.where, expr::Permute{array, order}),
                         base.place)
            .at(call.where);
    }
    Exprs sizes = size_list(call.part(1), true);
    const bool computed = sizes.size() == 1 && sizes[0]->type->is_array();
    const Type* type = array_type(element, computed ? Shape(*sizes[0]->type->shape[0]) : shape_of(sizes), call.where);
    Place place = base.place;
    if (broadcast) {
        Shape kept = from;
        std::ranges::replace(kept, std::optional<int64_t>(1), std::optional<int64_t>());
        require_stretch(kept, type->shape, call.where);
        if (place.kind != Place::Kind::None) place.kind = Place::Kind::Broadcast;
    } else if (is_fixed(from) && is_fixed(type->shape) && type->size != array->type->size) {
        fail(call.where, SizeMismatch, array->type->size / element->size, type->size / element->size);
    }
    return Value::of(make(type, call.where, expr::Reshape{array, std::move(sizes), broadcast}), place);
}

std::vector<unsigned> Checker::permutation(const Syntax& syntax, size_t rank) {
    std::vector<int64_t> given;
    for (const Expr* each : size_list(syntax)) given.push_back(integer_of(each).value_or(-1));
    std::vector<int64_t> all(rank);
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(given, all)) fail(syntax.where, BadPermutation, count_of(rank, "dimension"));
    return {given.begin(), given.end()};
}

Exprs Checker::size_list(const Syntax& syntax, bool may_compute) {
    Exprs sizes;
    if (syntax.kind == Syntax::Kind::List) {
        const auto level = descend(syntax.where);
        for (const Syntax* item : syntax.parts) sizes.push_back(cast(index(expression(*item)), types.i64()));
        return sizes;
    }
    const Value value = expression(syntax);
    if (value.is(Value::Kind::Sizes)) return *value.sizes;
    const Expr* list = typed(value);
    const bool is_list = is(list->type, Integers) && list->type->shape.size() == 1 && is_fixed(list->type->shape);
    if (!is_list || (!is_simple(list) && !may_compute))
        wrong_kind(value, "a list of integers such as `[m, n]`, or its name");
    if (*list->type->shape[0] > abi::max_rank) fail(syntax.where, RankTooLarge, abi::max_rank);
    if (!is_simple(list)) return {cast(list, types.i64())};
    for (int64_t k = 0; k < *list->type->shape[0]; ++k)
        sizes.push_back(cast(subscript_of(list, {integer(k, syntax.where)}, syntax.where), types.i64()));
    return sizes;
}

Shape Checker::shape_of(const Exprs& sizes) {
    Shape shape;
    for (const Expr* size : sizes)
        if (shape.emplace_back(integer_of(size)).value_or(0) < 0) fail(size->where, BadSize, *shape.back());
    return shape;
}

const Expr* Checker::size_of(const Value& array, unsigned dimension, Location where) {
    if (const std::optional<int64_t> known = array.shape()[dimension]) return integer(*known, where);
    // A size is taken from as near the array's source as it can be, so that it mentions no needless index.
    const Expr* source = typed(array);
    for (bool moved = true; moved;) {
        moved = false;
        if (const auto* field = source->as<expr::Field>()) {
            source = field->base;
            moved = true;
        } else if (const auto* permute = source->as<expr::Permute>()) {
            dimension = permute->order[dimension];
            source = permute->array;
            moved = true;
        } else if (const auto* subscript = source->as<expr::Subscript>()) {
            unsigned at = 0;
            for (unsigned slices = 0;
                 !std::holds_alternative<Range>(subscript->subscripts[at]) || slices++ != dimension;)
                ++at;
            moved = is_whole(std::get<Range>(subscript->subscripts[at]));
            if (moved) std::tie(source, dimension) = std::pair(subscript->base, at);
        }
    }
    // The array's expression is lowered again for its size.
    spend(weight_of(source), where);
    return make(types.i64(), where, expr::Measure{source, dimension, false});
}

Value Checker::sizes_value(Exprs sizes, Location where) {
    return {.kind = Value::Kind::Sizes, .where = where, .sizes = &size_lists.emplace_back(std::move(sizes))};
}

const Type* Checker::array_type(const Type* element, Shape shape, Location where) {
    if (shape.size() + element->shape.size() > abi::max_rank) fail(where, RankTooLarge, abi::max_rank);
    const Type* type = types.array(element, std::move(shape));
    constexpr uint64_t addressable = uint64_t{1} << 60;
    if (type->size > addressable) fail(where, ValueTooLarge, "this array", addressable >> 10);
    return type;
}

} // namespace krn::dsl::check
