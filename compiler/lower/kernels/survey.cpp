#include "compiler/lower/kernels/survey.hpp"

#include "compiler/lower/placement.hpp"

#include <algorithm>
#include <utility>

namespace krn::lower {

using namespace dsl;

namespace {

// All count expressions and statements.
/// Below this, inlining costs less than a plan of its own.
constexpr uint64_t small_size = 100;
/// A kernel of the caller's own file stays a call if its copies would come to this.
constexpr uint64_t large_size = 1000;
/// But not one below this, however often it is called: it gains more from fusing.
constexpr uint64_t least_size_if_it_fuses = 250;
/// From here on, a kernel repays storing the arrays that it could have computed as it went.
constexpr uint64_t huge_size = 5000;

/// Sizes grow exponentially with the depth of calls.
void grow(uint64_t& size, uint64_t more) { size = std::min(size + more, uint64_t{1} << 32); }

void for_each_node(const Function& function, const VisitExpr& visit, uint64_t& count) {
    const VisitExpr expression = [&](const Expr* e) {
        ++count;
        visit(e);
        for_operands(e, expression);
    };
    const VisitStmt statement = [&](const Stmt* s) {
        ++count;
        for_parts(s, expression, statement);
    };
    std::ranges::for_each(function.body, statement);
}

bool is_builtin(const Expr* e, expr::Builtin::Kind kind) {
    const auto* builtin = e->as<expr::Builtin>();
    return builtin && builtin->kind == kind;
}

bool works_on_arrays(const Expr* e) {
    bool found = e->as<expr::Reduce>() || (!has_fixed_size(e->type) && !root_of(e));
    for_operands(e, [&](const Expr* operand) { found = found || works_on_arrays(operand); });
    return found;
}

const Function* kernel_called_by(const Expr* e) {
    if (const auto* with = e->as<expr::With>()) return kernel_called_by(with->value);
    const Function* callee = callee_of(e);
    return callee && callee->kind == Function::Kind::Kernel ? callee : nullptr;
}

bool has_break(const Stmt* s) {
    bool found = s->as<stmt::Break>() != nullptr;
    for_parts(s, [](const Expr*) {}, [&](const Stmt* part) { found = found || has_break(part); });
    return found;
}

} // namespace

Survey::Survey(const Checked& program) : root(*program.kernel) {
    facts.try_emplace(&root);
    count_calls(root);
    measure(root);
    // What only a `@backward` calls counts for nothing in the function that it serves.
    for (const Function& function : program.functions)
        if (function.rule && function.rule->call) {
            const Function& other = *function.rule->call->as<expr::Call>()->function;
            if (facts.try_emplace(&other).second) count_calls(other);
            measure(other);
        }
    for (const auto& [function, known] : facts)
        if (function->kind == Function::Kind::Kernel) find_open_loops(*function, false);
}

void Survey::count_calls(const Function& function) {
    uint64_t nodes = 0;
    for (const Parameter& parameter : root.parameters)
        if (parameter.access != abi::Access::Read && std::ranges::count(function.captured, parameter.variable) != 0)
            written.insert(parameter.variable);
    const auto note_writes = [&](const Expr* e) {
        if (const auto* atomic = e->as<expr::Atomic>()) written.insert(root_of(atomic->place));
        if (is_builtin(e, expr::Builtin::Kind::Address)) written.insert(root_of(e->as<expr::Builtin>()->operands[0]));
        if (const auto* call = e->as<expr::Call>())
            for (size_t k = 0; k < call->arguments.size(); ++k)
                if (call->function->parameters[k].access != abi::Access::Read)
                    written.insert(root_of(call->arguments[k]));
    };
    const auto visit = [&](const Expr* e) {
        if (function.kind != Function::Kind::Kernel) note_writes(e);
        const Function* callee = callee_of(e);
        if (!callee) return;
        const auto [entry, is_new] = facts.try_emplace(callee);
        ++entry->second.calls;
        if (is_new) count_calls(*callee);
    };
    for_each_node(function, visit, nodes);
}

// Within a cycle of calls the facts are partial, so each kernel there is taken to do anything.
const Survey::Facts& Survey::measure(const Function& function) {
    Facts& own = facts.at(&function);
    if (own.size != 0) return own;
    own.size = own.whole_size = 1;
    own.needs_host = function.is_recursive || function.kind == Function::Kind::Host;
    own.is_observable = own.needs_host || function.kind == Function::Kind::Extern;
    own.runs_users_code = !function.in_library && function.kind != Function::Kind::Supplied;
    uint64_t nodes = 0;
    const auto visit = [&](const Expr* e) {
        own.needs_host |= is_builtin(e, expr::Builtin::Kind::Alloc);
        own.asserts |= is_builtin(e, expr::Builtin::Kind::Assert);
        own.is_observable |= is_builtin(e, expr::Builtin::Kind::Print);
        const Function* callee = callee_of(e);
        if (!callee) return;
        const Facts& inner = measure(*callee);
        if (callee->kind != Function::Kind::Kernel || !stays_a_call(*callee, false)) grow(own.size, inner.size);
        grow(own.whole_size, inner.whole_size);
        own.needs_host |= inner.needs_host;
        own.runs_users_code |= inner.runs_users_code;
        own.asserts |= inner.asserts;
        own.is_observable |= inner.is_observable;
    };
    for_each_node(function, visit, nodes);
    grow(own.size, nodes);
    grow(own.whole_size, nodes);
    own.may_fuse = function.kind == Function::Kind::Kernel && may_fuse(function.body);
    return own;
}

bool Survey::may_fuse(const dsl::Block& block) const {
    return std::ranges::any_of(block, [&](const Stmt* s) {
        if (const auto* nested = s->as<stmt::Nested>()) return may_fuse(nested->body);
        if (const auto* let = s->as<stmt::Let>()) return !let->binders.empty() || works_on_arrays(let->value);
        if (const auto* var = s->as<stmt::Var>()) return var->value && works_on_arrays(var->value);
        if (const auto* assign = s->as<stmt::Assign>())
            return !assign->binders.empty() || assign->place->type->is_array() || works_on_arrays(assign->value);
        const auto* evaluate = s->as<stmt::Evaluate>();
        const Function* callee = evaluate ? kernel_called_by(evaluate->value) : nullptr;
        return callee && !stays_a_call(*callee, false) && of(*callee).may_fuse;
    });
}

// The host can queue the trips of such a loop ahead only if it holds no call.
void Survey::find_open_loops(const Function& kernel, bool within) {
    const VisitStmt statement = [&](const Stmt* s) {
        const auto* evaluate = s->as<stmt::Evaluate>();
        const Function* callee = evaluate && within ? kernel_called_by(evaluate->value) : nullptr;
        if (callee && of(*callee).whole_size < huge_size && !std::exchange(facts.at(callee).may_run_ahead, true))
            find_open_loops(*callee, true);
        const bool outer = within;
        within = within || s->as<stmt::While>() || (s->as<stmt::For>() && has_break(s));
        if (!s->as<stmt::Launch>()) for_parts(s, [](const Expr*) {}, statement);
        within = outer;
    };
    std::ranges::for_each(kernel.body, statement);
}

bool Survey::stays_a_call(const Function& kernel, bool computed) const {
    if (kernel.is_recursive || kernel.attributes.tailored > 0) return true;
    const Facts& known = of(kernel);
    if (computed && known.whole_size < huge_size) return false;
    if (known.may_run_ahead && kernel.in_library) return false;
    // What comes from another file is seldom edited with its caller, so apart it is found in the cache.
    if (kernel.where.file != root.where.file && !known.may_fuse) return known.size >= small_size;
    return known.size >= least_size_if_it_fuses && known.size * known.calls >= large_size;
}

} // namespace krn::lower
