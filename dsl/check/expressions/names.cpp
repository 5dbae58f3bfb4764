#include "dsl/check/expressions/names.hpp"

#include "dsl/check/calls/builtins.hpp"
#include "dsl/check/expressions/arrays.hpp"
#include "dsl/check/expressions/expressions.hpp"
#include "dsl/check/expressions/tuples.hpp"
#include "dsl/check/types/conversions.hpp"
#include "dsl/check/types/written_types.hpp"
#include "dsl/check/values/constants.hpp"
#include "dsl/check/values/literals.hpp"
#include "dsl/check/views/views.hpp"
#include "dsl/resolve/globals.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::dsl::check {
namespace {

using ItemKind = syntax::Item::Kind;

Value global_value(Context& cx, const resolve::Global& global, Location where) {
    if (const auto* item = std::get_if<const syntax::Item*>(&global)) return item_value(cx, **item, where);
    if (const auto* module = std::get_if<const Module*>(&global))
        return {Value::Kind::Module, where, {}, {.module = *module}};
    if (const auto* type = std::get_if<const BuiltinType*>(&global))
        return Value::of((*type)->is_complex ? cx.types.complex((*type)->scalar) : cx.types.scalar((*type)->scalar),
                         where);
    if (const auto* function = std::get_if<const BuiltinFunction*>(&global))
        return Value::of(&cx.callables.emplace_back(Callable{.kind = Callable::Kind::Builtin, .builtin = *function}),
                         where);
    return builtin_value(cx, std::get<BuiltinValue>(global), where);
}

/// The library answers for its own uses of what differs between devices.
bool must_be_portable(const Context& cx, Location where) {
    return cx.settings.floats == abi::FloatMode::Portable && !in_library(where);
}

void require_pinned(Context& cx, std::string_view name, Location where) {
    if (must_be_portable(cx, where) && !cx.frame->level.is_pinned)
        fail(cx, where, NotPortable, name,
             "devices differ in the size of a sub-group; work with the whole group, or fix a `@subgroup_size` that "
             "the target can run");
}

Value provided_value(Context& cx, const resolve::Global& global, const Syntax& name) {
    const std::string_view word = name.text;
    if (word == "lane" || word == "ballot" || word.starts_with("shuffle") || word.starts_with("subgroup_"))
        require_pinned(cx, word, name.where);
    if ((word == "asm" || word == "intrinsic") && must_be_portable(cx, name.where))
        fail(cx, name.where, NotPortable, word, "other devices do not have it");
    return global_value(cx, global, name.where);
}

[[noreturn]] void unknown_name(Context& cx, const Syntax& syntax) {
    std::vector<std::string_view> locals;
    for (const Scopes::Binding& binding : cx.frame->scopes.all()) locals.push_back(binding.name);
    std::ranges::reverse(locals);
    const bool in_destination = cx.frame->pending != nullptr && cx.frame->pending->in_subscript;
    fail(cx, resolve::unknown_name(*cx.frame->module, syntax, std::move(locals), in_destination));
}

Value global_constant(Context& cx, const syntax::Item& item, Location where) {
    ConstantInstance& known = cx.constants[{&item, cx.frame->level.subgroup_size}];
    if (known.started) fail(cx, where, Circular, item.name);
    if (!known.value) {
        const Restore started(known.started, true);
        const auto own = new_frame(cx, item.module, where);
        own->level = {.subgroup_size = cx.frame->level.subgroup_size, .is_pinned = true};
        const Restore entered(cx.frame, own.get());
        known.value = Value{};
        known.value = constant(cx, item.type, *item.value);
        known.saw_subgroup_size = own->saw_subgroup_size;
    }
    if (known.value->is(Value::Kind::Broken)) throw Abandoned{};
    if (known.saw_subgroup_size) require_pinned(cx, item.name, where);
    cx.frame->saw_subgroup_size |= known.saw_subgroup_size;
    return known.value->at(where);
}

Value module_member(Context& cx, const Module& module, const Syntax& member) {
    auto found = resolve::find_member(module, member);
    if (auto* error = std::get_if<Report>(&found)) fail(cx, std::move(*error));
    if (must_be_portable(cx, member.where) && in_library({module.source.id}) && module.source.path == "std/matrix.krn")
        fail(cx, member.where, NotPortable, member.text, "each matrix unit rounds in its own way; write a `sum`");
    return item_value(cx, *std::get<const syntax::Item*>(found), member.where);
}

Value type_member(Context& cx, const Type* type, const Syntax& member) {
    const Location where = member.where;
    const std::string_view word = member.text;
    if (word == "bits" && is_fixed(type->shape))
        return literal(cx, Exact::of(static_cast<int64_t>(8 * type->size)), false, where);
    if (word == "is_float") return Value::of(truth(cx, is(type, Floats | Floats8), where));
    if (word == "is_signed")
        return Value::of(truth(cx, is(type, Floats | Floats8) || abi::is_signed(type->scalar), where));
    if (type->kind == Type::Kind::Scalar && word == "min")
        return Value::of(scalar_constant(cx, type, abi::lowest(type->scalar), where));
    if (type->kind == Type::Kind::Scalar && word == "max")
        return Value::of(scalar_constant(cx, type, abi::highest(type->scalar), where));
    if (type->kind == Type::Kind::Scalar && is(type, Floats) && word == "epsilon") {
        const abi::Bits one = abi::round_to(type->scalar, 1);
        return Value::of(
            scalar_constant(cx, type, abi::evaluate(Op::Sub, type->scalar, type->scalar, one + 1, one), where));
    }
    fail(cx, report(where, NoMember, "the type " + type->name, word)
                 .correct(word, {std::begin(type_members), std::end(type_members)}));
}

Value target_member(Context& cx, const Syntax& member) {
    const abi::Capabilities& target = cx.settings.target;
    std::vector<std::pair<std::string_view, bool>> flags{
        {"has_f64", target.has_f64}, {"promises_progress", target.traits().promises_progress(target)}};
    std::vector<std::pair<std::string_view, uint64_t>> numbers{{"max_shared", target.max_shared_bytes},
                                                               {"max_group_size", target.max_group_size}};
    for (const abi::Traits* family : abi::all_traits()) {
        const bool is_own = family == &target.traits();
        flags.emplace_back(family->name, is_own);
        if (!family->version_name.empty()) numbers.emplace_back(family->version_name, is_own ? target.version : 0);
    }
    if (member.text == "portable")
        return Value::of(truth(cx, cx.settings.floats == abi::FloatMode::Portable, member.where));
    if (must_be_portable(cx, member.where) && std::ranges::count(resolve::target_members(), member.text) != 0)
        fail(cx, member.where, NotPortable, "target." + std::string(member.text),
             "it differs between devices; read it under `const if !target.portable`");
    for (const auto& [word, flag] : flags)
        if (word == member.text) return Value::of(truth(cx, flag, member.where));
    for (const auto& [word, number] : numbers)
        if (word == member.text) return literal(cx, Exact::of(static_cast<int64_t>(number)), false, member.where);
    if (member.text == "_tailors") return Value::of(truth(cx, cx.settings.compiles_late, member.where));
    if (member.text == "_has_clusters")
        return Value::of(truth(cx, target.traits().machine(target).largest_cluster > 1, member.where));
    if (member.text == "_differentiated")
        return builtin(cx, {expr::Builtin::Kind::NoGrad}, cx.types.boolean(), member.where);
    if (member.text != "processors")
        fail(cx,
             report(member.where, NoMember, "`target`", member.text).correct(member.text, resolve::target_members()));
    if (cx.frame->level.device) fail(cx, member.where, KernelLevelOnly, "target.processors");
    return builtin(cx, {expr::Builtin::Kind::Processors}, cx.types.i64(), member.where);
}

} // namespace

bool is_constant(const Value& value) {
    switch (value.kind) {
    case Value::Kind::Typed: return value.expr->as<expr::Constant>() != nullptr;
    case Value::Kind::Untyped: return value.literal->constant;
    case Value::Kind::Type: return is_fixed(value.type->shape);
    case Value::Kind::Tuple: return std::ranges::all_of(*value.parts, is_constant);
    case Value::Kind::Views: return false;
    default: return true;
    }
}

void declare(Context& cx, const Syntax& name, const Value& value) {
    if (const Value* earlier = cx.frame->scopes.find_in_block(name.text)) {
        Report error = report(name.where, Redeclared, name.text);
        error.notes.push_back({earlier->where, message(DeclaredHere, name.text)});
        record(cx, std::move(error));
    }
    Value bound = value.at(name.where);
    bound.factors = {};
    cx.frame->scopes.bind(name.text, bound);
    if (cx.on_declaration) cx.on_declaration(name.where, bound);
}

Value bind_variable(Context& cx, const Syntax& name, const Variable* variable, Place::Kind kind, bool in_memory) {
    const Value value = Value::of(name_of(cx, variable, name.where), {kind, in_memory, variable});
    declare(cx, name, value);
    return value;
}

Value name(Context& cx, const Syntax& syntax) {
    if (const Value* local = cx.frame->scopes.find(syntax.text)) {
        if (local->is(Value::Kind::Broken)) throw Abandoned{};
        if (local->is(Value::Kind::Sizes) && *local->sizes == Exprs{nullptr})
            fail(cx, syntax.where, UnknownRank, syntax.text);
        const auto* named = local->is(Value::Kind::Typed) ? local->expr->as<expr::Name>() : nullptr;
        return named != nullptr ? Value::of(name_of(cx, named->variable, syntax.where), local->place)
                                : local->at(syntax.where);
    }
    if (const auto declared = resolve::find_declared(*cx.frame->module, syntax.text))
        return global_value(cx, *declared, syntax.where);
    if (cx.frame->pending != nullptr && std::ranges::count(cx.frame->pending->names, syntax.text) != 0)
        fail(cx, syntax.where, IndexReused, syntax.text, cx.frame->pending->owner);
    if (const auto provided = resolve::find_provided(syntax.text)) return provided_value(cx, *provided, syntax);
    unknown_name(cx, syntax);
}

Value callee(Context& cx, const Syntax& syntax, bool statement) {
    if (syntax.kind == Syntax::Kind::Subscript && syntax.part(0).kind == Syntax::Kind::Name) {
        const Value base = callee(cx, syntax.part(0), statement);
        if (base.is(Value::Kind::Function)) return with_generics(cx, base, syntax);
    }
    if (syntax.kind != Syntax::Kind::Name) return expression(cx, syntax);
    if (const Value* local = cx.frame->scopes.find_callable(syntax.text)) return local->at(syntax.where);
    const syntax::Item* item = cx.frame->module->item(syntax.text);
    // Within itself, a kernel does not hide the built-in that it is named after.
    const bool kernel_allowed = statement && !cx.frame->level.device && item != cx.frame->item;
    if (item != nullptr && item->kind != ItemKind::Const && (item->kind != ItemKind::Kernel || kernel_allowed))
        return item_value(cx, *item, syntax.where);
    if (item != nullptr && item->kind == ItemKind::Const &&
        !cx.constants[{item, cx.frame->level.subgroup_size}].started)
        if (const Value value = item_value(cx, *item, syntax.where); !value.is_data()) return value;
    if (const auto provided = resolve::find_provided(syntax.text)) return provided_value(cx, *provided, syntax);
    return name(cx, syntax);
}

bool in_program(const Context& cx, std::string_view name) {
    const syntax::Item* item = cx.frame->module->item(name);
    return cx.frame->scopes.find(name) != nullptr || (item != nullptr && item->kind == ItemKind::Const);
}

Value item_value(Context& cx, const syntax::Item& item, Location where) {
    if (item.kind == ItemKind::Const) return global_constant(cx, item, where);
    if (item.kind == ItemKind::Struct && item.generics.empty() && !is_views(cx, item))
        return Value::of(struct_type(cx, item, {}, where), where);
    return Value::of(&cx.callables.emplace_back(Callable{.item = &item, .lineage = cx.frame->lineage}), where);
}

Value constant(Context& cx, const Syntax* type, const Syntax& value) {
    const Restore short_circuit(cx.frame->short_circuit, true);
    const Value declared = type != nullptr ? type_value(cx, *type) : Value{};
    const Value result = as_constant(cx, type != nullptr ? &declared : nullptr, expression(cx, value));
    if (!std::exchange(cx.frame->snapshots, {}).empty())
        fail(cx, value.where, NotConstant, "what this lambda captures");
    return result;
}

Value as_constant(Context& cx, const Value* type, const Value& value) {
    Value result = type != nullptr ? Value::of(fit(cx, value, type->type))
                   : value.is(Value::Kind::Sizes) || value.is(Value::Kind::Typed) ? operand(cx, value)
                                                                                  : value;
    if (result.is(Value::Kind::Tuple)) loose_tuple_type(cx, result); // It is held to the limits of its type.
    if (!is_constant(result)) fail(cx, value.where, NotConstant, "this value");
    result.place = {Place::Kind::Constant};
    result.factors = {};
    return result;
}

Value member(Context& cx, const Syntax& syntax) {
    return member_of(cx, member_base(cx, syntax.part(0)), syntax.part(1), syntax.where);
}

Value member_base(Context& cx, const Syntax& syntax) {
    // A function has no members, so a kernel `sort` does not hide the module `sort`.
    if (syntax.kind == Syntax::Kind::Name && !in_program(cx, syntax.text)) {
        if (const Module* module = cx.frame->module->import(syntax.text))
            return {Value::Kind::Module, syntax.where, {}, {.module = module}};
    }
    return expression(cx, syntax);
}

Value member_of(Context& cx, const Value& base, const Syntax& member, Location where) {
    if (base.is(Value::Kind::Module)) return module_member(cx, *base.module, member).at(where);
    if (base.is(Value::Kind::Type)) return type_member(cx, base.type, member).at(where);
    if (base.is(Value::Kind::Views)) return views_member(cx, base, member, where);
    if (base.is(Value::Kind::Target)) return target_member(cx, member).at(where);
    if (base.is(Value::Kind::Sizes) && member.text == "rank")
        return literal(cx, Exact::of(std::ssize(*base.sizes)), false, where);
    if (!base.is_data()) fail(cx, member.where, NoMember, description(base), member.text);
    return data_member(cx, operand(cx, base), member, where);
}

} // namespace krn::dsl::check
