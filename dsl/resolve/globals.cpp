#include "dsl/resolve/globals.hpp"

#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::dsl::resolve {

using enum Diagnostic;

std::optional<Global> find_declared(const Module& module, std::string_view name) {
    if (const syntax::Item* item = module.item(name)) return item;
    if (const Module* imported = module.import(name)) return imported;
    return std::nullopt;
}

std::optional<Global> find_provided(std::string_view name) {
    const auto types = builtin_types();
    if (const auto type = std::ranges::find(types, name, &BuiltinType::name); type != types.end()) return &*type;
    const auto functions = builtin_functions();
    if (const auto function = std::ranges::find(functions, name, &BuiltinFunction::name); function != functions.end())
        return &*function;
    if (const auto* value = std::ranges::find(builtin_values, name); value != std::end(builtin_values))
        return static_cast<BuiltinValue>(value - builtin_values);
    if (const syntax::Item* item = prelude_item(name)) return item;
    return std::nullopt;
}

std::variant<const syntax::Item*, Report> find_member(const Module& module, const syntax::Expr& member) {
    if (const syntax::Item* item = module.item(member.text)) {
        if (member.text.starts_with('_')) return report(member.where, Private, member.text, module.source.path);
        return item;
    }
    std::vector<std::string_view> names;
    for (const syntax::Item& each : module.file.items)
        if (!each.name.starts_with('_')) names.push_back(each.name);
    return report(member.where, NoMember, module.source.path, member.text).correct(member.text, names);
}

const syntax::Item* generic_struct(const Module& module, const syntax::Expr& syntax) {
    const syntax::Item* item = nullptr;
    if (syntax.kind == syntax::Expr::Kind::Name) item = module.item(syntax.text);
    if (syntax.kind == syntax::Expr::Kind::Member)
        if (const Module* imported = module.import(syntax.part(0).text)) item = imported->item(syntax.part(1).text);
    return item != nullptr && item->kind == syntax::Item::Kind::Struct && !item->generics.empty() ? item : nullptr;
}

const TypeClass* type_class(const Module& module, const syntax::Expr& choice) {
    const auto* found = std::ranges::find(type_classes, choice.text, &TypeClass::name);
    return found == std::end(type_classes) || module.item(choice.text) != nullptr ? nullptr : found;
}

std::vector<std::string_view> target_members() {
    std::vector<std::string_view> names{"processors", "has_f64",        "promises_progress",
                                        "max_shared", "max_group_size", "portable"};
    for (const abi::Traits* family : abi::all_traits()) {
        names.push_back(family->name);
        if (!family->version_name.empty()) names.push_back(family->version_name);
    }
    return names;
}

bool is_free(const Module& module, const syntax::Expr& syntax) {
    const syntax::Item* item = module.item(syntax.text);
    return syntax.kind == syntax::Expr::Kind::Name && (item == nullptr || item->kind != syntax::Item::Kind::Const) &&
           std::ranges::count(builtin_values, syntax.text) == 0;
}

std::vector<const syntax::Expr*> possible_sizes(const Module& module, const syntax::Expr& dimension) {
    using Kind = syntax::Expr::Kind;
    if (dimension.kind == Kind::Name) {
        const syntax::Item* item = module.item(dimension.text);
        if (item == nullptr || item->kind != syntax::Item::Kind::Const) return {&dimension};
    }
    std::vector<const syntax::Expr*> names;
    if (dimension.kind != Kind::Chain && dimension.kind != Kind::Unary) return names;
    for (const syntax::Expr* part : dimension.parts)
        if (part->kind != Kind::Name || is_free(module, *part))
            std::ranges::copy(possible_sizes(module, *part), std::back_inserter(names));
    return names;
}

Report unknown_name(const Module& module, const syntax::Expr& name, std::vector<std::string_view> locals,
                    bool in_destination) {
    std::vector<std::string_view> known = std::move(locals);
    for (const syntax::Item& item : module.file.items) known.push_back(item.name);
    for (const auto& [alias, imported] : module.imports) known.push_back(alias);
    for (const BuiltinFunction& function : builtin_functions()) known.push_back(function.name);
    std::ranges::copy(prelude_names(), std::back_inserter(known));
    std::ranges::copy(builtin_values, std::back_inserter(known));
    // The commonest types win a tie.
    known.insert(known.end(), {"f32", "i32"});
    for (const BuiltinType& type : builtin_types()) known.push_back(type.name);
    return report(name.where, in_destination ? Scatter : UnknownName, name.text).correct(name.text, known);
}

} // namespace krn::dsl::resolve
