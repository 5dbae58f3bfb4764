// Binding an item's generics, in its own frame: from brackets, typed arguments, defaults and literals, in that order.
#include "dsl/check/checker.hpp"

#include <algorithm>

namespace krn::dsl::check {

void Checker::bind_generic(const syntax::Generic& generic, const Value& value) {
    if (!generic.constant) {
        const Value type = as_type(value);
        if (!is_fixed(type.type->shape)) fail(value.where, NotConstant, "the size of a generic's type");
        return declare(*generic.name, Value::of(type.type, value.where));
    }
    const Value declared = generic.type != nullptr ? type_value(*generic.type) : Value{};
    declare(*generic.name, as_constant(generic.type != nullptr ? &declared : nullptr, operand(value)));
}

void Checker::bind_explicit(const syntax::Item& item, const Values& given, Location where) {
    if (given.size() > item.generics.size())
        fail(where, ArgumentCount, item.name, count_of(item.generics.size(), "generic"), given.size());
    for (size_t k = 0; k < given.size(); ++k) bind_generic(item.generics[k], given[k]);
}

bool Checker::is_generic(std::string_view name) const {
    return frame->item != nullptr &&
           std::ranges::any_of(frame->item->generics, [&](const auto& each) { return each.name->text == name; });
}

const syntax::Generic* Checker::unbound_generic(const Syntax& syntax) const {
    if (syntax.kind != Syntax::Kind::Name || frame->scopes.find(syntax.text) != nullptr) return nullptr;
    const auto& generics = frame->item->generics;
    const auto found = std::ranges::find(generics, syntax.text, [](const auto& each) { return each.name->text; });
    return found == generics.end() ? nullptr : &*found;
}

bool Checker::is_settled(const Syntax& syntax) const {
    return unbound_generic(syntax) == nullptr &&
           std::ranges::all_of(syntax.parts, [&](const Syntax* part) { return part == nullptr || is_settled(*part); });
}

void Checker::infer(const syntax::Item& item, const std::vector<Pattern>& patterns,
                    const std::vector<Actual>& actuals) {
    if (item.generics.empty()) return;
    const auto from_data = [&](bool weak) {
        for (size_t k = 0; k < actuals.size(); ++k) {
            const Actual& actual = actuals[k];
            if (actual.shape) infer_sizes(patterns[k], *actual.shape, actual.where);
            if (actual.element == nullptr || actual.weak != weak) continue;
            // Of the arguments for one name, the one that the others convert to gives the type.
            const Type* widest = actual.element;
            for (size_t other = k; other < actuals.size() && unbound_generic(*patterns[k].element) != nullptr;
                 ++other) {
                const Type* candidate = actuals[other].element;
                if (candidate == nullptr || actuals[other].weak != weak ||
                    patterns[other].element->text != patterns[k].element->text)
                    continue;
                if (actuals[other].needs_type) fail(actuals[other].where, NeedsFloatType);
                const bool may_convert =
                    item.parameters[k].access == abi::Access::Read && (weak || patterns[k].dimensions.empty());
                if (may_convert &&
                    (widens(widest, candidate) || (weak && is(widest, Integers) && is(candidate, Floats | Complexes))))
                    widest = candidate;
            }
            infer_element(*patterns[k].element, widest, actual.where);
        }
    };
    const auto from_functions = [&] {
        for (size_t k = 0; k < actuals.size(); ++k)
            if (!actuals[k].function.is(Value::Kind::Broken))
                infer_from_function(*patterns[k].element, actuals[k].function);
    };
    from_data(false);
    from_functions();
    bind_defaults(item);
    from_data(true);
    from_functions();
    bind_defaults(item);
}

void Checker::infer_element(const Syntax& pattern, const Type* element, Location where) {
    if (const syntax::Generic* generic = unbound_generic(pattern))
        return bind_generic(*generic, Value::of(element, where));
    const auto instance = struct_instances.find(element);
    if (pattern.kind != Syntax::Kind::Subscript || instance == struct_instances.end() ||
        struct_named(pattern.part(0)) != instance->second.item)
        return;
    const Values generics = instance->second.generics;
    for (size_t k = 0; k < std::min(generics.size(), pattern.rest().size()); ++k) {
        const Syntax& inner = pattern.part(k + 1);
        if (const syntax::Generic* generic = unbound_generic(inner))
            bind_generic(*generic, generics[k].at(where));
        else if (generics[k].is(Value::Kind::Type))
            infer_type(inner, generics[k].type, where);
    }
}

void Checker::infer_type(const Syntax& written, const Type* type, Location where) {
    const Pattern pattern = pattern_of(written);
    const bool whole = pattern.dimensions.empty() && is_fixed(type->shape);
    infer_element(*pattern.element, whole ? type : type->element_or_self(), where);
    infer_sizes(pattern, type->shape, where);
}

void Checker::infer_sizes(const Pattern& pattern, const Shape& shape, Location where) {
    if (shape.size() < pattern.fixed_rank()) return;
    size_t at = 0;
    for (const Syntax* dimension : pattern.dimensions) {
        const syntax::Generic* generic = unbound_generic(*dimension);
        if (generic != nullptr && generic->constant && shape[at])
            bind_generic(*generic, literal(Exact::of(*shape[at]), false, where));
        at += spread_name(*dimension) != nullptr ? shape.size() - pattern.fixed_rank() : 1;
    }
}

void Checker::infer_from_function(const Syntax& type, const Value& function) {
    if (is_settled(type)) return;
    const syntax::Item* item = function.is(Value::Kind::Function) ? function.function->item : nullptr;
    if (item != nullptr && item->generics.empty() && item->parameters.size() == type.rest().size()) {
        for (size_t k = 0; k < item->parameters.size(); ++k) {
            const Syntax& written = *item->parameters[k].type;
            if (written.kind != Syntax::Kind::Name && written.kind != Syntax::Kind::Member) continue;
            const Type* own = [&] {
                const auto theirs = new_frame(item->module, function.where);
                const Restore entered(frame, theirs.get());
                return type_value(written).type;
            }();
            infer_type(type.part(k + 1), own, function.where);
        }
    }
    if (type.parts[0] == nullptr || is_settled(type.part(0)) ||
        !std::ranges::all_of(type.rest(), [&](const Syntax* each) { return is_settled(*each); }))
        return;
    Callable trial{.kind = Callable::Kind::Declared, .inner = function};
    Arguments samples;
    for (const Syntax* each : type.rest()) {
        const Variable* sample =
            new_variable("sample", trial.parameters.emplace_back(loose_type(*each)), function.where);
        // Only the result's type is wanted. Whether an array really is in memory is checked at each call.
        const Place place = sample->type->is_array() ? Place{Place::Kind::Parameter, true, sample} : Place{};
        samples.push_back({nullptr, Value::of(name_of(sample, function.where), place)});
    }
    const Value result = call_declared(trial, std::move(samples), function.where);
    infer_type(type.part(0), typed(result)->type, function.where);
}

void Checker::bind_defaults(const syntax::Item& item) {
    const Restore short_circuit(frame->short_circuit, true);
    for (const syntax::Generic& generic : item.generics) {
        const bool ready = generic.fallback != nullptr && is_settled(*generic.fallback) &&
                           (generic.type == nullptr || is_settled(*generic.type));
        if (ready && unbound_generic(*generic.name) != nullptr) bind_generic(generic, expression(*generic.fallback));
    }
}

Values Checker::bound_generics(const syntax::Item& item, Location where) {
    Values values;
    for (const syntax::Generic& generic : item.generics) {
        const Value* value = frame->scopes.find(generic.name->text);
        if (value == nullptr) fail(where, CannotInfer, generic.name->text, item.name);
        values.push_back(*value);
    }
    return values;
}

std::string Checker::generic_text(const Value& value) {
    if (value.is(Value::Kind::Type)) return value.type->name;
    const bool untyped = value.is(Value::Kind::Untyped);
    if (untyped && value.literal->kind == Literal::Kind::Number) {
        const std::string digits = value.literal->number.text();
        return value.literal->is_float && digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
    }
    if (const auto bits = untyped ? std::nullopt : bits_of(value.expr)) {
        const Scalar scalar = value.expr->type->scalar;
        if (scalar == Scalar::Bool) return *bits != 0 ? "true" : "false";
        if (abi::is_float(scalar)) return fmt::format("{}", abi::to_double(scalar, *bits));
        return abi::is_signed(scalar) ? std::to_string(static_cast<int64_t>(*bits)) : std::to_string(*bits);
    }
    std::string parts;
    if (untyped || value.expr->type->size > 0)
        for (const Value& part : parts_of(value)) parts += (parts.empty() ? "" : ", ") + generic_text(part);
    return value.shape().empty() ? value.expr->type->name + "(" + parts + ")" : "[" + parts + "]";
}

std::string Checker::title_of(const syntax::Item& item, const Values& generics) {
    constexpr size_t longest = 200;
    std::string list;
    for (const Value& each : generics) list += (list.empty() ? "" : ", ") + generic_text(each);
    return std::string(item.name) + (generics.empty() ? "" : "[" + (list.size() > longest ? "..." : list) + "]");
}

std::string Checker::identity_of(const void* address) { return fmt::format("{};", address); }

void Checker::append_identity(const Value& value, std::string& key) {
    if (value.is(Value::Kind::Type)) {
        key += identity_of(value.type);
    } else if (value.is_data()) {
        // `Vec[3]` is one type, whether the 3 was a literal or an i64.
        const bool plain = value.is(Value::Kind::Untyped) || value.expr->type == types.i64();
        key += (plain ? "" : identity_of(value.expr->type)) + generic_text(value) + ";";
    } else if (const Callable& function = *value.function;
               function.kind == Callable::Kind::Item || function.kind == Callable::Kind::Builtin) {
        key += identity_of(function.item) + identity_of(function.builtin);
        if (!function.generics.empty()) key += identity_of(&function);
    } else if (function.kind == Callable::Kind::Lambda && function.captures.empty()) {
        key += identity_of(function.lambda);
    } else {
        key += identity_of(&function);
    }
}

} // namespace krn::dsl::check
