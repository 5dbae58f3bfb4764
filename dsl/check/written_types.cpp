// Types as a program writes them, and the layout of structs.
#include "dsl/check/checker.hpp"

#include <algorithm>

namespace krn::dsl::check {

const Syntax* spread_name(const Syntax& dimension) {
    const bool spread =
        dimension.kind == Syntax::Kind::Range && dimension.parts[0] == nullptr && dimension.parts[2] == nullptr;
    return spread ? dimension.parts[1] : nullptr;
}

Value Checker::type_value(const Syntax& syntax) {
    const Restore short_circuit(frame->short_circuit, true);
    return as_type(expression(syntax));
}

Value Checker::as_type(const Value& value) {
    if (value.is(Value::Kind::Type)) return value;
    const syntax::Item* item = value.is(Value::Kind::Function) ? value.function->item : nullptr;
    if (item == nullptr || item->kind != syntax::Item::Kind::Struct) wrong_kind(value, "a type");
    return Value::of(struct_type(*item, {}, value.where), value.where);
}

Value Checker::array_of(const Value& element, const Syntax& syntax) {
    Exprs sizes;
    for (const Syntax* dimension : syntax.rest()) {
        if (const Syntax* spread = spread_name(*dimension))
            std::ranges::copy(size_list(*spread), std::back_inserter(sizes));
        else
            sizes.push_back(cast(index(expression(*dimension)), types.i64()));
    }
    Value result = Value::of(array_type(element.type, shape_of(sizes), syntax.where), syntax.where);
    std::ranges::copy(sizes_of(element), std::back_inserter(sizes));
    result.sizes = &size_lists.emplace_back(std::move(sizes));
    return result;
}

Exprs Checker::sizes_of(const Value& type) {
    if (type.sizes != nullptr) return *type.sizes;
    Exprs sizes;
    for (const auto& size : type.type->shape) sizes.push_back(integer(*size, type.where));
    return sizes;
}

Value Checker::with_generics(const Value& function, const Syntax& syntax) {
    Callable applied = *function.function;
    if ((applied.kind != Callable::Kind::Item && applied.kind != Callable::Kind::Builtin) || !applied.generics.empty())
        wrong_kind(function, "an array");
    for (const Syntax* each : syntax.rest()) applied.generics.push_back(expression(*each));
    if (applied.item != nullptr && applied.item->kind == syntax::Item::Kind::Struct)
        return Value::of(struct_type(*applied.item, applied.generics, syntax.where), syntax.where);
    return Value::of(&callables.emplace_back(std::move(applied)), syntax.where);
}

const Type* Checker::struct_type(const syntax::Item& item, const Values& given, Location where) {
    const auto level = descend(where);
    const auto own = new_frame(item.module, where);
    own->item = &item;
    own->context = {.subgroup_size = settings.target.subgroup_size};
    const Restore entered(frame, own.get());
    bind_explicit(item, given, where);
    bind_defaults(item);
    const Values generics = bound_generics(item, where);
    std::string key = identity_of(&item);
    for (const Value& each : generics) append_identity(each, key);
    if (const auto known = structs.find(key); known != structs.end()) {
        if (known->second == nullptr) fail(where, Circular, item.name);
        return known->second;
    }
    structs[key] = nullptr;
    try {
        return structs[key] = lay_out(item, generics);
    } catch (const Abandoned&) {
        structs.erase(key);
        throw;
    }
}

const Type* Checker::lay_out(const syntax::Item& item, const Values& generics) {
    std::string title = title_of(item, generics);
    if (!generics.empty()) frame->title = title;
    std::vector<Type::Field> fields;
    unsigned below = 0;
    for (const syntax::Parameter& field : item.parameters) {
        const Type* type = type_value(*field.type).type;
        if (!is_fixed(type->shape)) fail(field.type->where, NotConstant, "a field's size");
        require_value_size(type, "this field", field.where);
        if (type->size == 0) fail(field.type->where, BadSize, 0);
        if (const auto inner = struct_instances.find(type->element_or_self()); inner != struct_instances.end())
            below = std::max(below, inner->second.depth);
        fields.push_back({std::string(field.name->text), type, 0});
    }
    if (fields.empty()) fail(item.where, EmptyStruct);
    if (below >= limits::struct_nesting) stop(item.where, TooDeep, limits::struct_nesting);
    const Type* type = types.structure(std::move(title), std::move(fields));
    require_value_size(type, "this struct", item.where);
    struct_instances.emplace(type, StructInstance{&item, generics, below + 1});
    return type;
}

const syntax::Item* Checker::struct_named(const Syntax& syntax) {
    const syntax::Item* item = nullptr;
    if (syntax.kind == Syntax::Kind::Name && !is_generic(syntax.text)) item = frame->module->item(syntax.text);
    if (syntax.kind == Syntax::Kind::Member)
        if (const Module* module = frame->module->import(syntax.part(0).text)) item = module->item(syntax.part(1).text);
    return item != nullptr && item->kind == syntax::Item::Kind::Struct && !item->generics.empty() ? item : nullptr;
}

Pattern Checker::pattern_of(const Syntax& type) {
    Pattern pattern{&type};
    while (pattern.element->kind == Syntax::Kind::Subscript && struct_named(pattern.element->part(0)) == nullptr) {
        for (const Syntax* dimension : pattern.element->rest()) {
            pattern.dimensions.push_back(dimension);
            const Syntax* spread = spread_name(*dimension);
            if (spread == nullptr) continue;
            if (pattern.spread != nullptr) fail(dimension->where, TwoSpreads);
            if (spread->kind != Syntax::Kind::Name)
                fail(spread->where, Expected, "a name", fmt::format("`{}`", spread->text));
            pattern.spread = spread;
        }
        pattern.element = pattern.element->parts[0];
    }
    if (pattern.fixed_rank() > abi::max_rank) fail(type.where, RankTooLarge, abi::max_rank);
    return pattern;
}

const Type* Checker::loose_type(const Syntax& type) {
    const Pattern pattern = pattern_of(type);
    Shape shape;
    for (const Syntax* dimension : pattern.dimensions) {
        if (const Syntax* spread = spread_name(*dimension))
            std::ranges::copy(shape_of(size_list(*spread)), std::back_inserter(shape));
        else if (dimension->kind == Syntax::Kind::Name && !in_program(dimension->text))
            shape.emplace_back();
        else
            shape.push_back(shape_of({cast(index(expression(*dimension)), types.i64())})[0]);
    }
    return array_type(type_value(*pattern.element).type, std::move(shape), type.where);
}

void Checker::require_value_size(const Type* type, std::string_view what, Location where) {
    if (type->size > limits::value_bytes) fail(where, ValueTooLarge, what, limits::value_bytes >> 10);
}

} // namespace krn::dsl::check
