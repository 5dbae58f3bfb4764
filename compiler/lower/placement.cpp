#include "compiler/lower/placement.hpp"

#include <algorithm>
#include <utility>

namespace krn::lower {
namespace {

using namespace dsl;

bool contains_return(const Stmt* s) {
    bool found = s->as<stmt::Return>() != nullptr;
    if (!s->as<stmt::Launch>())
        for_parts(s, [](const Expr*) {}, [&](const Stmt* inner) { found = found || contains_return(inner); });
    return found;
}

const Variable* written_by(const Stmt* s) {
    const auto* assign = s->as<stmt::Assign>();
    return assign ? root_of(assign->place) : declared_by(s);
}

void add_indices(const std::vector<Binder>& binders, Variables& variables) {
    for (const Binder& binder : binders) variables.insert(binder.index);
}

void add_declared(const Stmt* s, Variables& variables) {
    variables.insert(s->as<stmt::Shared>() ? s->as<stmt::Shared>()->variable : declared_by(s));
    if (const auto* let = s->as<stmt::Let>()) add_indices(let->binders, variables);
    if (const auto* assign = s->as<stmt::Assign>()) add_indices(assign->binders, variables);
    if (const auto* loop = s->as<stmt::For>()) variables.insert(loop->binder.index);
    if (const auto* launch = s->as<stmt::Launch>()) {
        add_indices(launch->binders, variables);
        for (const auto& [thread, size] : launch->threads) variables.insert(thread);
    }
}

bool is_device_operation(const Expr* e) {
    using Which = expr::Builtin::Kind;
    const auto* builtin = e->as<expr::Builtin>();
    if (!builtin) return e->as<expr::Atomic>() != nullptr;
    return builtin->kind != Which::Assert && builtin->kind != Which::Print && builtin->kind != Which::Processors &&
           builtin->kind != Which::NoGrad;
}

bool is_effect(const Expr* e) {
    using Which = expr::Builtin::Kind;
    const auto* builtin = e->as<expr::Builtin>();
    if (!builtin) return e->as<expr::Atomic>() != nullptr;
    constexpr Which effects[] = {Which::Print,   Which::Assembly,        Which::Intrinsic,
                                 Which::Barrier, Which::SubgroupBarrier, Which::Fence};
    return std::ranges::count(effects, builtin->kind) != 0;
}

bool has_check(const Expr* e) {
    const auto* operation = e->as<expr::Operation>();
    if (!operation) return e->as<expr::Subscript>() || e->as<expr::Builtin>() || e->type->is_array();
    return (abi::is_division(operation->op) || operation->op == abi::Op::Pow) && abi::is_integer(e->type->scalar);
}

// Larger values are not worth the host's registers.
bool fits_host(const Type* type) { return !type->is_array() || (has_fixed_size(type) && type->size <= 512); }

/// Visits what decides a view's place, and not the array that it views.
void for_subscripts(const Expr* view, const VisitExpr& visit) {
    const Expr* base = nullptr;
    for_operands(view, [&](const Expr* operand) { base ? visit(operand) : for_subscripts(base = operand, visit); });
}

/// Made only of names, subscripts, permutations and reshapes, all of which are arrays.
bool is_view(const Expr* e) {
    if (!e->type->is_array()) return false;
    if (const auto* n = e->as<expr::Subscript>()) return is_view(n->base);
    if (const auto* n = e->as<expr::Permute>()) return is_view(n->array);
    if (const auto* n = e->as<expr::Reshape>()) return is_view(n->array);
    return e->as<expr::Name>() != nullptr;
}

} // namespace

const Variable* root_of(const Expr* e) {
    if (const auto* n = e->as<expr::Name>()) return n->variable;
    if (const auto* n = e->as<expr::Field>()) return root_of(n->base);
    if (const auto* n = e->as<expr::Subscript>()) return root_of(n->base);
    if (const auto* n = e->as<expr::Permute>()) return root_of(n->array);
    if (const auto* n = e->as<expr::Reshape>()) return root_of(n->array);
    if (const auto* n = e->as<expr::With>()) return root_of(n->value);
    return nullptr;
}

bool returns_early(const dsl::Block& body) {
    return std::ranges::any_of(body, [](const Stmt* s) {
        if (const auto* nested = s->as<stmt::Nested>()) return returns_early(nested->body);
        return !s->as<stmt::Return>() && contains_return(s);
    });
}

bool has_fixed_size(const Type* type) {
    return std::ranges::all_of(type->shape, [](const auto& size) { return size.has_value(); });
}

const Placement::Summary& Placement::summarise(const Function* function) {
    const auto [entry, is_new] = summaries.try_emplace(function);
    Summary& summary = entry->second;
    if (!is_new) return summary;
    const bool settles = function->is_recursive && unsettled.empty();
    if (settles || (!unsettled.empty() && function->kind == Function::Kind::Kernel)) unsettled.push_back(function);
    summary = gather(function);
    for (bool grew = settles; std::exchange(grew, false);) {
        for (const Function* kernel : unsettled) {
            Summary again = gather(kernel);
            grew |= again != summaries.at(kernel);
            summaries.at(kernel) = std::move(again);
        }
    }
    if (settles) unsettled.clear();
    return summary;
}

void Placement::for_used_operands(const Expr* e, const VisitExpr& visit) {
    if (const auto* measure = e->as<expr::Measure>(); measure && measure->array->as<expr::Name>()) return;
    const auto* call = e->as<expr::Call>();
    if (!call || call->function->kind != Function::Kind::Device) return for_operands(e, visit);
    std::vector<const Expr*> measured;
    for (size_t k = 0; k < call->arguments.size(); ++k) {
        const Parameter& parameter = call->function->parameters[k];
        if (is_view(call->arguments[k]) && parameter.access == abi::Access::Read &&
            summarise(call->function).unused.contains(parameter.variable))
            measured.push_back(call->arguments[k]);
    }
    for_operands(e, [&](const Expr* operand) {
        const auto found = std::ranges::find(measured, operand);
        if (found == measured.end()) return visit(operand);
        measured.erase(found);
        for_subscripts(operand, visit);
    });
}

Placement::Summary Placement::gather(const Function* function) {
    Summary summary{.captures = {function->captured.begin(), function->captured.end()}};
    summary.needs_device = function->kind != Function::Kind::Device;
    summary.may_fail = function->kind == Function::Kind::Supplied;
    summary.has_effects = summary.needs_device &&
                          (function->kind != Function::Kind::Supplied || function->result->kind == Type::Kind::Void);
    Variables own;
    Variables passed_to_write;
    const VisitExpr expression = [&](const Expr* e) {
        if (const auto* name = e->as<expr::Name>(); name && !own.contains(name->variable))
            summary.captures.insert(name->variable);
        if (const Function* callee = callee_of(e)) {
            const Summary& inner = summarise(callee);
            summary.captures.insert(inner.captures.begin(), inner.captures.end());
            summary.needs_device |= inner.needs_device;
            summary.needs_places |= inner.needs_places;
            summary.has_effects |= inner.has_effects;
            summary.may_fail |= inner.may_fail;
        }
        if (const auto* with = e->as<expr::With>())
            for (const auto& let : with->lets) own.insert(let.first);
        if (const auto* reduce = e->as<expr::Reduce>()) add_indices(reduce->binders, own);
        if (const auto* call = e->as<expr::Call>())
            for (size_t k = 0; k < call->arguments.size(); ++k)
                if (call->function->parameters[k].access != abi::Access::Read)
                    passed_to_write.insert(root_of(call->arguments[k]));
        summary.may_fail |= has_check(e);
        summary.has_effects |= is_effect(e);
        const auto* builtin = e->as<expr::Builtin>();
        summary.needs_places |= e->as<expr::Atomic>() || (builtin && builtin->kind == expr::Builtin::Kind::Address);
        summary.needs_device |= is_device_operation(e) || (has_fixed_size(e->type) && !fits_host(e->type));
        for_operands(e, expression);
    };
    const VisitExpr use = [&](const Expr* e) {
        if (const auto* name = e->as<expr::Name>()) summary.unused.erase(name->variable);
        if (const Function* callee = callee_of(e))
            for (const Variable* captured : summarise(callee).captures) summary.unused.erase(captured);
        if (!summary.unused.empty()) for_used_operands(e, use);
    };
    const VisitStmt statement = [&](const Stmt* s) {
        add_declared(s, own);
        for_parts(s, [&](const Expr* e) { expression(e), use(e); }, statement);
    };
    for (const Parameter& parameter : function->parameters) {
        own.insert(parameter.variable);
        if (parameter.variable->type->is_array()) summary.unused.insert(parameter.variable);
        for (const Parameter::Dimension& dimension : parameter.dimensions) own.insert(dimension.name);
    }
    for (const SolvedSize& size : function->solved) own.insert(size.variable);
    for (const Stmt* s : function->body) statement(s);
    for (const Variable* variable : own) summary.captures.erase(variable);
    summary.has_effects |=
        std::ranges::any_of(passed_to_write, [&](const Variable* root) { return summary.captures.contains(root); });
    return summary;
}

void Placement::collect_names(const Expr* e, Variables& names) {
    if (const auto* name = e->as<expr::Name>()) names.insert(name->variable);
    if (const Function* callee = callee_of(e)) {
        const Variables& captures = summarise(callee).captures;
        names.insert(captures.begin(), captures.end());
    }
    for_operands(e, [&](const Expr* operand) { collect_names(operand, names); });
}

std::vector<const Variable*> Placement::captures(const Function* function) {
    const Variables& all = summarise(function).captures;
    std::vector<const Variable*> sorted(all.begin(), all.end());
    std::ranges::sort(sorted, {}, [](const Variable* each) {
        return std::tie(each->where.file, each->where.line, each->where.column, each->name);
    });
    return sorted;
}

bool Placement::has_effects(const Function* function) {
    const auto is_written = [](const Parameter& parameter) { return parameter.access != abi::Access::Read; };
    return summarise(function).has_effects || std::ranges::any_of(function->parameters, is_written);
}

bool Placement::has_effects(const Expr* e) {
    if (const auto found = effects.find(e); found != effects.end()) return found->second;
    bool found = is_effect(e);
    if (const Function* callee = callee_of(e)) found = has_effects(callee);
    for_operands(e, [&](const Expr* operand) { found = found || has_effects(operand); });
    return effects[e] = found;
}

bool Placement::decide(const Expr* e) {
    // The host knows where an array lies.
    if (const auto* builtin = e->as<expr::Builtin>(); builtin && builtin->kind == expr::Builtin::Kind::Address)
        return false;
    if (const auto* name = e->as<expr::Name>()) return on_device(name->variable);
    if (e->as<expr::Measure>()) return false;
    if (const auto* with = e->as<expr::With>())
        for (const auto& [variable, value] : with->lets) place(variable, on_device(value));
    const auto* reduce = e->as<expr::Reduce>();
    if (is_device_operation(e) || (reduce && !reduce->binders.empty()) || !fits_host(e->type)) return true;
    bool found = false;
    if (const Function* callee = callee_of(e)) {
        const Summary& summary = summarise(callee);
        found = summary.needs_device ||
                std::ranges::any_of(summary.captures, [&](const Variable* variable) { return on_device(variable); });
    }
    for_used_operands(e, [&](const Expr* operand) { found = on_device(operand) || found; });
    return found;
}

bool Placement::on_device(const Expr* e) {
    if (const auto found = answers.find(e); found != answers.end()) return found->second;
    const bool answer = decide(e);
    return answers[e] = answer;
}

void Placement::place(const Variable* variable, bool on_device) {
    if (on_device ? device.insert(variable).second : device.erase(variable) != 0) answers = decltype(answers)();
}

void Placement::move_to_device(const Variable* variable) {
    if (!variable || on_device(variable)) return;
    place(variable, true);
    moved.push_back(variable);
}

void Placement::scan_writes(const Expr* e) {
    if (const auto* atomic = e->as<expr::Atomic>()) move_to_device(root_of(atomic->place));
    if (const auto* builtin = e->as<expr::Builtin>(); builtin && builtin->kind == expr::Builtin::Kind::Address)
        move_to_device(root_of(builtin->operands[0]));
    if (const auto* call = e->as<expr::Call>())
        for (size_t k = 0; k < call->arguments.size(); ++k) {
            if (call->function->parameters[k].access != abi::Access::Read) move_to_device(root_of(call->arguments[k]));
            if (call->writes_derivative(k)) move_to_device(root_of(call->derivatives[k]));
        }
    for_operands(e, [&](const Expr* operand) { scan_writes(operand); });
}

// The statement alone, without those inside it.
void Placement::follow(const Stmt* s, bool in_launch) {
    if (const auto* let = s->as<stmt::Let>(); let && !in_launch) {
        if (!let->binders.empty() || !fits_host(let->variable->type) || on_device(let->value))
            move_to_device(let->variable);
    } else if (const auto* var = s->as<stmt::Var>(); var && !in_launch) {
        if (var->variable->type->is_array() || (var->value && on_device(var->value))) move_to_device(var->variable);
    } else if (const auto* view = s->as<stmt::View>()) {
        const Variable* root = root_of(view->place);
        move_to_device(root);
        move_to_device(view->variable);
    } else if (const auto* assign = s->as<stmt::Assign>()) {
        if (in_launch || !assign->binders.empty() || on_device(assign->place) || on_device(assign->value))
            move_to_device(root_of(assign->place));
    }
    for_parts(s, [&](const Expr* e) { scan_writes(e); }, [](const Stmt*) {});
}

void Placement::place_locals(const dsl::Block& body) {
    const VisitStmt forget = [&](const Stmt* s) {
        place(declared_by(s), false);
        for_parts(s, [](const Expr*) {}, forget);
    };
    for (const Stmt* s : body) forget(s);

    std::unordered_map<const Variable*, std::vector<const Stmt*>> readers;
    const std::function<void(const Stmt*, bool)> scan = [&](const Stmt* s, bool in_launch) {
        follow(s, in_launch);
        Variables names;
        for_parts(
            s,
            [&](const Expr* e) {
                if (!in_launch && written_by(s)) collect_names(e, names);
            },
            [&](const Stmt* inner) { scan(inner, in_launch || s->as<stmt::Launch>() != nullptr); });
        for (const Variable* name : names) readers[name].push_back(s);
    };
    for (const Stmt* s : body) scan(s, false);
    while (!moved.empty()) {
        const Variable* variable = moved.back();
        moved.pop_back();
        for (const Stmt* s : readers[variable])
            if (!on_device(written_by(s))) follow(s, false);
    }
}

} // namespace krn::lower
