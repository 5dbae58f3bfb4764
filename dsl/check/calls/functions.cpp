#include "dsl/check/calls/functions.hpp"

#include "dsl/check/calls/calls.hpp"
#include "dsl/check/calls/derivatives.hpp"
#include "dsl/check/calls/parameters.hpp"
#include "dsl/check/expressions/expressions.hpp"
#include "dsl/check/expressions/names.hpp"
#include "dsl/check/expressions/operators.hpp"
#include "dsl/check/statements/control.hpp"
#include "dsl/check/statements/statements.hpp"
#include "dsl/check/types/conversions.hpp"
#include "dsl/check/values/constants.hpp"
#include "dsl/check/views/flatten.hpp"

#include <algorithm>

namespace krn::dsl::check {
namespace {

using ItemKind = syntax::Item::Kind;

/// How many of its first generics have a parameter in the same place, as `N` has in `_N`.
uint32_t late_generics(const syntax::Item& item) {
    uint32_t count = 0;
    while (count < std::min(item.generics.size(), item.parameters.size()) &&
           item.parameters[count].name->text == fmt::format("_{}", item.generics[count].name->text))
        ++count;
    return count;
}

std::string level_key(const Level& level) {
    return fmt::format("{},{},{},{};", level.device, level.group_size, level.subgroup_size, level.is_pinned);
}

/// If `callee` leads to one of its callers, marks all the kernels from that one down to here.
void close_cycle(Context& cx, const Instance& callee) {
    const Instance* head = &callee;
    while (head != nullptr && !head->open) head = head->cycle;
    if (head == nullptr) return;
    // A constant that names a lambda can lead back to it.
    if (head->function->kind != Function::Kind::Kernel) fail(cx, cx.frame->call, Recursion, head->function->name);
    for (const Frame* each = cx.frame->caller;; each = each->caller) {
        Instance* member = each->instance;
        if (member == nullptr) continue;
        member->function->is_recursive = true;
        if (member == head) return;
        if (member->cycle == nullptr || head->number < member->cycle->number) member->cycle = head;
    }
}

const Function& cached(Context& cx, const std::string& key, Location where,
                       const std::function<void(Function&)>& build) {
    const auto [entry, is_new] = cx.instances.try_emplace(key, Instance{.number = cx.out.functions.size()});
    Instance& known = entry->second;
    if (is_new) {
        cx.frame->instance = &known;
        cx.frame->function = known.function = &cx.out.functions.emplace_back();
        const uint64_t before = cx.spent;
        const bool is_kernel = cx.frame->item != nullptr && cx.frame->item->kind == ItemKind::Kernel;
        if (is_kernel) cx.spent = 0;
        try {
            build(*known.function);
        } catch (const Abandoned&) {
            cx.instances.erase(key);
            cx.spent = before;
            throw;
        }
        cx.depths[known.function] = cx.frame->deepest + 1;
        known.size = is_kernel ? std::min(cx.spent, limits::kernel_call_size) : cx.spent - before;
        known.saw_subgroup_size = cx.frame->saw_subgroup_size;
        known.open = false;
        cx.spent = before;
    } else {
        close_cycle(cx, known);
    }
    charge(cx, known.size, where);
    cx.frame->saw_subgroup_size = known.saw_subgroup_size;
    if (cx.frame->caller != nullptr) cx.frame->caller->saw_subgroup_size |= known.saw_subgroup_size;
    return *known.function;
}

/// Checks only what a caller can get wrong: the requirements that the kernel states, and the functions that it is
/// given.
void skim_body(Context& cx, const syntax::Item& item) {
    const Scopes::Inner scope(cx.frame->scopes);
    for (const syntax::Stmt* stmt : item.body) {
        if (stmt->kind != syntax::Stmt::Kind::Const && !(stmt->kind == syntax::Stmt::Kind::Evaluate && stmt->constant))
            break;
        statement(cx, *stmt);
    }
    // The functions are checked as if called from where they may do the most.
    constexpr int64_t typical_group = 256;
    const Restore in_groups(cx.frame->level, Level{true, typical_group, cx.frame->level.subgroup_size, true});
    for (const syntax::Parameter& parameter : item.parameters) {
        const Value* given = cx.frame->scopes.find(parameter.name->text);
        const Callable* declared = given != nullptr ? declared_in(*given) : nullptr;
        if (declared != nullptr && !cx.frame->is_refused) call_with_samples(cx, *declared, given->where);
    }
}

void function_body(Context& cx, const syntax::Item& item, const std::vector<stmt::Let>& defaults, Function& function) {
    if (function.result->is_array()) require_value_size(cx, function.result, "this result", item.type->where);
    function.body = collect(cx, [&] {
        for (const stmt::Let& let : defaults) emit(cx, let.value->where, let);
    });
    // An editor cannot wait at each keystroke for the library's kernels, which are most of a check's time.
    if (cx.on_declaration && item.kind == ItemKind::Kernel && in_library(item.where) && !in_library(cx.frame->call))
        return void(collect(cx, [&] { skim_body(cx, item); }));
    std::ranges::copy(block(cx, item.body), std::back_inserter(function.body));
    if (cx.frame->reachable && function.result != cx.types.none() && cx.diagnostics.count() == 0)
        record(cx, report(item.where, MissingReturn, item.name, function.result->name));
}

/// A `@backward` knows only the whole list of parameters, so the instance that takes defaults passes them on to that.
void forwarding_body(Context& cx, const syntax::Item& item, const std::vector<stmt::Let>& defaults,
                     Function& function) {
    function.body = collect(cx, [&] {
        for (const stmt::Let& let : defaults) emit(cx, let.value->where, let);
        Arguments all;
        for (const syntax::Parameter& each : item.parameters) all.push_back({nullptr, name(cx, *each.name)});
        const Callable whole{
            .item = &item, .generics = bound_generics(cx, item, item.where), .lineage = cx.frame->lineage->parent};
        const Expr* call = call_item(cx, whole, std::move(all), item.where).expr;
        if (function.result == cx.types.none())
            emit(cx, item.where, stmt::Evaluate{call});
        else
            emit(cx, item.where, stmt::Return{call});
    });
}

void check_foreign(Context& cx, const syntax::Item& item, Function& function) {
    const bool host = item.kind == ItemKind::Host;
    const std::string_view kind = host ? "a `host fn`" : "an `extern fn`";
    cx.frame->title.clear();
    if (!item.generics.empty()) fail(cx, item.generics[0].name->where, ForeignSignature, kind, "generics");
    for (const syntax::Parameter& parameter : item.parameters)
        if (parameter.fallback != nullptr) fail(cx, parameter.fallback->where, ForeignSignature, kind, "a default");
    if (std::ranges::any_of(flat_parameters(cx, item).members, &Member::views))
        fail(cx, item.where, ForeignSignature, kind, "a struct of views");
    if (function.parameters.size() != item.parameters.size())
        fail(cx, item.where, ForeignSignature, kind, "a function as a parameter");
    if (function.result->is_array()) fail(cx, item.type->where, ForeignSignature, kind, "an array as its result");
    for (const Parameter& parameter : function.parameters)
        if (host && (parameter.access != abi::Access::Read || parameter.variable->type->is_array()))
            fail(cx, parameter.variable->where, ForeignSignature, kind, "an array, `mut` or `out` parameter");
    if (host) return;
    if (item.module->foreign_files.empty()) fail(cx, item.where, NoForeignFile, item.name);
    function.foreign_files = item.module->foreign_files;
}

void expression_body(Context& cx, Function& function, const Expr* result) {
    function.result = result->type;
    function.in_library = in_library(function.where);
    function.body = collect(cx, [&] {
        if (result->type == cx.types.none())
            emit(cx, result->where, stmt::Evaluate{result});
        else
            emit(cx, result->where, stmt::Return{result});
    });
}

void capture(Context& cx, const Syntax& syntax, const Syntax& lambda, Callable& closure) {
    spend(cx, 1, syntax.where);
    for (const Syntax* part : syntax.parts)
        if (part != nullptr && (syntax.kind != Syntax::Kind::Member || part == syntax.parts[0]))
            capture(cx, *part, lambda, closure);
    const Value* found = syntax.kind == Syntax::Kind::Name ? cx.frame->scopes.find(syntax.text) : nullptr;
    if (found == nullptr || std::ranges::count(lambda.rest(), syntax.text, &Syntax::text) != 0 ||
        std::ranges::count(closure.captures, syntax.text, [](const auto& each) { return each.first; }) != 0)
        return;
    if (const Value* callable = cx.frame->scopes.find_callable(syntax.text); callable != nullptr && callable != found)
        closure.captures.emplace_back(syntax.text, *callable);
    Value value = *found;
    // An array in memory is captured as the view that it is. Any other `var` is copied.
    if (value.place.kind == Place::Kind::Writable &&
        (value.shape().empty() || (!value.place.in_memory && is_fixed(value.shape())))) {
        const Variable* copy = new_variable(cx, syntax.text, value.expr->type, syntax.where);
        cx.frame->snapshots.emplace_back(copy, value.expr);
        value = Value::of(name_of(cx, copy, syntax.where), {Place::Kind::Captured, false, copy});
    }
    closure.captures.emplace_back(syntax.text, value);
}

} // namespace

const Function& instance(Context& cx, const syntax::Item& item, const std::vector<Pattern>& patterns,
                         const std::vector<Actual>& actuals, Location where) {
    const Values generics = bound_generics(cx, item, where);
    cx.frame->generics_key = identity_of(&item);
    for (const Value& each : generics) append_identity(cx, each, cx.frame->generics_key);
    std::string key = cx.frame->generics_key + level_key(cx.frame->level);
    for (size_t k = 0; k < actuals.size(); ++k) {
        const Actual& actual = actuals[k];
        if (actual.omitted) {
            key += cx.frame->caller == nullptr ? "listed;" : "omitted;";
        } else if (!actual.shape) {
            // A function that comes back to the parameter that received it is the same function.
            const Callable* declared = declared_in(actual.function);
            const bool is_back = declared != nullptr && item.kind == ItemKind::Kernel &&
                                 declared->receiver == receiver_key(*cx.frame, *patterns[k].element);
            append_identity(cx, is_back ? declared->inner : actual.function, key);
        } else if (item.kind == ItemKind::Kernel) {
            key += fmt::format("{};", actual.shape->size());
        } else {
            key += identity_of(cx.types.array(cx.types.i64(), *actual.shape)) + (actual.in_memory ? "m" : "");
        }
    }
    return cached(cx, key, where, [&](Function& function) {
        cx.frame->title = title_of(cx, item, generics);
        constexpr Function::Kind kinds[] = {Function::Kind::Device, Function::Kind::Extern, Function::Kind::Host,
                                            Function::Kind::Kernel};
        function.kind = kinds[static_cast<size_t>(item.kind) - static_cast<size_t>(ItemKind::Fn)];
        function.name = item.name;
        function.where = item.where;
        function.in_library = in_library(item.where);
        function.attributes = attributes(cx, item.attributes);
        if (function.in_library && item.kind == ItemKind::Kernel) function.attributes.tailored = late_generics(item);
        if (item.kind == ItemKind::Kernel) adopt_subgroup_size(cx, function.attributes.subgroup_size);
        function.attributes.subgroup_size = 0;
        const std::vector<stmt::Let> defaults = declare_parameters(cx, item, patterns, actuals, function);
        function.result = item.type != nullptr ? type_value(cx, *item.type).type : cx.types.none();
        if (std::ranges::any_of(actuals, &Actual::omitted) &&
            std::ranges::count(item.attributes, syntax::Attribute::Kind::Backward, &syntax::Attribute::kind) != 0)
            return forwarding_body(cx, item, defaults, function);
        note_rule(cx, item, function);
        if (item.kind == ItemKind::Extern || item.kind == ItemKind::Host)
            check_foreign(cx, item, function);
        else
            function_body(cx, item, defaults, function);
    });
}

Parameter plain_parameter(Context& cx, std::string_view name, const Type* type, Location where) {
    Parameter parameter{new_variable(cx, name, type, where)};
    for (const std::optional<int64_t>& size : type->shape) {
        const std::string text =
            size ? std::to_string(*size) : fmt::format("{}.shape[{}]", name, parameter.dimensions.size());
        parameter.dimensions.push_back({size ? nullptr : new_variable(cx, text, cx.types.i64(), where),
                                        size ? integer(cx, *size, where) : nullptr, text});
    }
    return parameter;
}

const Function& wrap(Context& cx, std::string_view name, const std::vector<const Type*>& parameters, Location where,
                     const std::function<const Expr*(const Values&)>& result) {
    const auto own = new_frame(cx, cx.frame->module, where);
    own->level.device = true;
    const Restore entered(cx.frame, own.get());
    return cached(cx, identity_of(&cx.texts.emplace_back()), where, [&](Function& function) {
        function.name = name;
        function.where = where;
        Values passed;
        for (const Type* type : parameters)
            passed.push_back(Value::of(
                name_of(cx, function.parameters.emplace_back(plain_parameter(cx, name, type, where)).variable, where)));
        expression_body(cx, function, result(passed));
    });
}

Value lambda(Context& cx, const Syntax& syntax) {
    Callable closure{
        .kind = Callable::Kind::Lambda, .lineage = cx.frame->lineage, .lambda = &syntax, .module = cx.frame->module};
    capture(cx, syntax.part(0), syntax, closure);
    return Value::of(&cx.callables.emplace_back(std::move(closure)), syntax.where);
}

Value call_lambda(Context& cx, const Callable& closure, const Arguments& given, Location where,
                  const Callable* declared) {
    const auto level = descend(cx, where);
    const SyntaxList names = closure.lambda->rest();
    if (names.size() != given.size())
        fail(cx, where, ArgumentCount, closure.lambda->text.substr(0, closure.lambda->text.find('|', 1) + 1),
             count_of(names.size(), "argument"), given.size());
    const Type* expected = declared != nullptr ? declared->result : nullptr;
    const auto typed_one = std::ranges::find_if(given, [](const Argument& each) {
        return each.value.is(Value::Kind::Typed) && is(each.value.expr->type, Floats);
    });
    Exprs passed;
    std::vector<const Type*> parameters;
    std::vector<bool> in_memory;
    std::string key = identity_of(&closure) + identity_of(expected) + level_key(cx.frame->level);
    for (const Argument& each : given) {
        const Value value = operand(cx, each.value);
        const bool floating = value.is(Value::Kind::Untyped) && value.literal->is_float && typed_one != given.end();
        passed.push_back(floating ? convert(cx, value, typed_one->value.element()) : typed(cx, value));
        const bool whole = declared != nullptr && declared->parameters[parameters.size()]->is_array();
        key +=
            identity_of(parameters.emplace_back(whole ? passed.back()->type : passed.back()->type->element_or_self()));
        in_memory.push_back(whole && value.place.in_memory && passed.back() == value.expr);
        key += in_memory.back() ? "m" : "";
    }

    const Function* function = nullptr;
    {
        const auto own = new_frame(cx, closure.module, where);
        own->lineage = closure.lineage;
        own->level.device = true;
        const Restore entered(cx.frame, own.get());
        function = &cached(cx, key, where, [&](Function& made) {
            made.name = "lambda";
            made.is_lambda = true;
            made.written_in = closure.lineage->item->where;
            made.where = closure.lambda->where;
            for (const auto& [name, value] : closure.captures) cx.frame->scopes.bind(name, value);
            const Scopes::Inner scope(cx.frame->scopes);
            for (size_t k = 0; k < names.size(); ++k)
                bind_variable(
                    cx, *names[k],
                    made.parameters.emplace_back(plain_parameter(cx, names[k]->text, parameters[k], names[k]->where))
                        .variable,
                    Place::Kind::Let, in_memory[k]);
            const Value result = expression(cx, closure.lambda->part(0));
            if (expected != nullptr && expected != cx.types.none())
                return expression_body(cx, made, fit(cx, result, expected));
            expression_body(cx, made, result.is(Value::Kind::Typed) ? result.expr : typed(cx, result));
            if (expected == nullptr || made.result == expected) return;
            // A function whose type gives no result drops the lambda's, such as an atomic's old value.
            made.body = collect(cx, [&] { emit(cx, result.where, stmt::Evaluate{typed(cx, result)}); });
            made.result = expected;
        });
    }
    return Value::of(call_instance(cx, *function, std::move(passed), where));
}

} // namespace krn::dsl::check
