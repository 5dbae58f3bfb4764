#include "dsl/check/statements/control.hpp"

#include "dsl/check/expressions/expressions.hpp"
#include "dsl/check/expressions/names.hpp"
#include "dsl/check/expressions/operators.hpp"
#include "dsl/check/expressions/spreads.hpp"
#include "dsl/check/statements/statements.hpp"
#include "dsl/check/types/conversions.hpp"
#include "dsl/check/values/constants.hpp"

#include <algorithm>

namespace krn::dsl::check {
namespace {

using StmtKind = syntax::Stmt::Kind;

/// Returns whether the end of some arm can be reached.
bool arms(Context& cx, std::span<const syntax::Arm> rest, Location where, const std::function<void()>& otherwise) {
    if (rest.empty()) {
        otherwise();
        return false;
    }
    const auto level = descend(cx, where);
    const bool before = cx.frame->reachable;
    const Expr* test = rest[0].condition != nullptr ? condition(cx, *rest[0].condition) : nullptr;
    Block body = block(cx, rest[0].body);
    bool falls_through = std::exchange(cx.frame->reachable, before);
    if (test == nullptr) {
        cx.frame->block->insert(cx.frame->block->end(), body.begin(), body.end());
    } else {
        const Location next = rest.size() > 1 && rest[1].condition != nullptr ? rest[1].condition->where : where;
        emit(cx, where, stmt::If{test, std::move(body), collect(cx, [&] {
                                     falls_through |= arms(cx, rest.subspan(1), next, otherwise);
                                 })});
    }
    return falls_through;
}

const Variable* flag(Context& cx, Location where) {
    const Variable* variable = new_variable(cx, "flag", cx.types.i64(), where);
    emit(cx, where, stmt::Var{variable, {}, integer(cx, 0, where)});
    return variable;
}

void set(Context& cx, const Variable* variable, int64_t value, Location where) {
    emit(cx, where, stmt::Assign{{}, name_of(cx, variable, where), integer(cx, value, where)});
}

const Expr* equals(Context& cx, const Variable* variable, int64_t value, Location where) {
    return operation(cx, Op::Eq, cx.types.boolean(), {name_of(cx, variable, where), integer(cx, value, where)}, where);
}

/// A loop of one trip gives `break` and `continue` something to leave.
void emit_once(Context& cx, Location where, bool as_loop, const std::function<void()>& fill) {
    if (!as_loop) return emit(cx, where, stmt::Nested{collect(cx, fill)});
    const Binder trip{
        new_variable(cx, "once", cx.types.i64(), where), Range{integer(cx, 0, where), integer(cx, 1, where)}, {}};
    emit(cx, where, stmt::For{trip, collect(cx, fill)});
}

} // namespace

void constant_if(Context& cx, const syntax::Stmt& stmt) {
    for (const syntax::Arm& arm : stmt.arms) {
        if (arm.condition != nullptr) {
            const Restore short_circuit(cx.frame->short_circuit, true);
            const std::optional<abi::Bits> taken = bits_of(condition(cx, *arm.condition));
            if (!taken) fail(cx, arm.condition->where, NotConstant, "the condition of `const if`");
            if (*taken == 0) continue;
        }
        return emit(cx, stmt.where, stmt::Nested{block(cx, arm.body)});
    }
}

/// A long chain runs as pieces one after another, and a variable says which piece is still to be tried.
void if_chain(Context& cx, const syntax::Stmt& stmt) {
    const std::span<const syntax::Arm> all = stmt.arms;
    const bool before = cx.frame->reachable;
    bool falls_through = before && all.back().condition != nullptr;
    const Variable* turn = all.size() > limits::chain_piece ? flag(cx, stmt.where) : nullptr;
    for (size_t first = 0; first < all.size(); first += limits::chain_piece) {
        const auto piece = all.subspan(first, std::min(limits::chain_piece, all.size() - first));
        const auto next = static_cast<int64_t>(first + piece.size());
        const auto fill = [&] {
            cx.frame->reachable = before;
            falls_through |= arms(cx, piece, stmt.where, [&] {
                if (next < std::ssize(all)) set(cx, turn, next, stmt.where);
            });
        };
        if (first == 0)
            fill();
        else
            emit(cx, stmt.where,
                 stmt::If{equals(cx, turn, static_cast<int64_t>(first), stmt.where), collect(cx, fill), {}});
    }
    cx.frame->reachable = falls_through;
}

void loop(Context& cx, const syntax::Stmt& stmt) {
    const Restore own_break(cx.frame->broke, nullptr);
    const bool before = cx.frame->reachable;
    if (stmt.kind == StmtKind::While) {
        const Expr* test = condition(cx, *stmt.value);
        emit(cx, stmt.where, stmt::While{test, block(cx, stmt.body)});
        cx.frame->reachable = before && (stmt.breaks || bits_of(test) != 1);
        return;
    }
    const Syntax& written = stmt.binders[0]->part(0);
    const Range values = range(cx, stmt.binders[0]->part(1));
    const Scopes::Inner scope(cx.frame->scopes);
    const Variable* variable = new_variable(cx, written.text, cx.types.i64(), written.where);
    bind_variable(cx, written, variable, Place::Kind::Index);
    emit(cx, stmt.where, stmt::For{{variable, values, {}}, block(cx, stmt.body)});
    cx.frame->reachable = before;
}

void constant_for(Context& cx, const syntax::Stmt& stmt) {
    const Syntax& written = stmt.binders[0]->part(0);
    const Location where = stmt.binders[0]->part(1).where;
    const Range values = range(cx, stmt.binders[0]->part(1));
    const std::optional<int64_t> trips = trips_of(values);
    if (!trips) fail(cx, where, NotConstant, "the range of `const for`");
    if (*trips > limits::unrolled_trips) fail(cx, where, TooManyTrips, limits::unrolled_trips);
    const auto step = static_cast<abi::Bits>(integer_of(values.step).value_or(1));
    const bool before = cx.frame->reachable;
    const size_t errors = cx.diagnostics.count();
    const Restore own_break(cx.frame->broke, stmt.breaks && stmt.continues ? flag(cx, where) : nullptr);
    emit_once(cx, stmt.where, stmt.breaks, [&] {
        for (int64_t trip = 0; trip < *trips && cx.diagnostics.count() == errors; ++trip) {
            spend(cx, 1, where);
            const Scopes::Inner scope(cx.frame->scopes);
            declare(cx, written,
                    Value::of(integer(cx, static_cast<int64_t>(*bits_of(values.begin) + trip * step), written.where),
                              {Place::Kind::Index}));
            emit_once(cx, stmt.where, stmt.continues, [&] {
                const Scopes::Inner body(cx.frame->scopes);
                for (const syntax::Stmt* each : stmt.body) statement(cx, *each);
            });
            if (cx.frame->broke != nullptr)
                emit(cx, where,
                     stmt::If{equals(cx, cx.frame->broke, 1, where),
                              collect(cx, [&] { emit(cx, where, stmt::Break{}); }),
                              {}});
        }
    });
    if (stmt.breaks || stmt.continues) cx.frame->reachable = before;
}

void jump(Context& cx, const syntax::Stmt& stmt) {
    cx.frame->reachable = false;
    if (stmt.kind == StmtKind::Continue) return emit(cx, stmt.where, stmt::Continue{});
    if (cx.frame->broke != nullptr) set(cx, cx.frame->broke, 1, stmt.where);
    emit(cx, stmt.where, stmt::Break{});
}

void return_statement(Context& cx, const syntax::Stmt& stmt) {
    cx.frame->reachable = false;
    const Function& function = *cx.frame->function;
    if (function.result == cx.types.none() && stmt.value != nullptr)
        fail(cx, stmt.value->where, ReturnsNothing,
             function.kind == Function::Kind::Kernel ? "a kernel" : fmt::format("`{}`", function.name));
    if (function.result != cx.types.none() && stmt.value == nullptr)
        fail(cx, stmt.where, MissingReturn, function.name, function.result->name);
    emit(cx, stmt.where,
         stmt::Return{stmt.value != nullptr ? fit(cx, expression(cx, *stmt.value), function.result) : nullptr});
}

std::vector<OpenIndex> independent_indices(Context& cx, SyntaxList written, std::string_view owner) {
    PendingIndices pending{owner};
    std::vector<OpenIndex> all;
    Values values;
    {
        const Restore hidden(cx.frame->pending, &pending);
        for (const Syntax* binder : written) {
            const auto [indices, value] = declared_indices(cx, *binder);
            all.insert(all.end(), indices.begin(), indices.end());
            if (std::max<size_t>(std::ranges::count(all, nullptr, &OpenIndex::spread), values.size() + 1) >
                limits::indices)
                fail(cx, binder->where, TooManyIndices, limits::indices);
            values.push_back(value);
            pending.names.push_back(binder->part(0).text);
        }
    }
    for (size_t k = 0; k < written.size(); ++k) declare(cx, written[k]->part(0), values[k]);
    return all;
}

void launch(Context& cx, const syntax::Stmt& stmt) {
    const bool grouped = stmt.kind == StmtKind::Groups;
    if (cx.frame->level.device) fail(cx, stmt.where, KernelLevelOnly, grouped ? "groups" : "forall");
    const Restore reachable(cx.frame->reachable, true);
    const Restore saw_size(cx.frame->saw_subgroup_size, false);
    const Scopes::Inner scope(cx.frame->scopes);
    std::vector<const Syntax*> written = stmt.binders;
    written.insert(written.end(), stmt.threads.begin(), stmt.threads.end());
    stmt::Launch made;
    for (const OpenIndex& index : independent_indices(cx, written, "this launch")) made.binders.push_back(index.binder);
    const size_t first_thread = made.binders.size() - stmt.threads.size();

    int64_t group_size = grouped ? 1 : 0;
    const int64_t most = cx.settings.target.max_group_size;
    for (size_t k = 0; k < stmt.threads.size(); ++k) {
        const Binder& binder = made.binders[first_thread + k];
        const Location where = stmt.threads[k]->part(1).where;
        const std::optional<int64_t> count = trips_of(*binder.range);
        if (!count) fail(cx, where, NotConstant, "the range of a thread index");
        if (!starts_at_zero(*binder.range)) fail(cx, where, RangeFromZero, "a thread index");
        if (*count < 1 || *count > most / group_size) fail(cx, where, GroupSize, most, cx.settings.target.name);
        group_size *= *count;
        made.threads.emplace_back(binder.index, *count);
    }
    made.binders.resize(first_thread);
    if (grouped && made.threads.empty())
        made.threads.emplace_back(new_variable(cx, "thread", cx.types.i64(), stmt.where), 1);
    if (made.binders.empty())
        made.binders.push_back({new_variable(cx, "once", cx.types.i64(), stmt.where),
                                Range{integer(cx, 0, stmt.where), integer(cx, 1, stmt.where)},
                                {}});

    const Restore outer_level(cx.frame->level,
                              {true, group_size, cx.frame->level.subgroup_size, cx.frame->level.is_pinned});
    made.body = block(cx, stmt.body);
    emit(cx, stmt.where, std::move(made));
}

/// A size that the target cannot run is ignored, since an attribute never changes a result.
void adopt_subgroup_size(Context& cx, uint32_t size) {
    if (std::ranges::count(cx.settings.subgroup_sizes, size) == 0) return;
    cx.frame->level.subgroup_size = size;
    cx.frame->level.is_pinned = true;
}

} // namespace krn::dsl::check
