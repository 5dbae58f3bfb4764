// Branches, loops, jumps and launches.
#include "dsl/check/checker.hpp"

#include <algorithm>

namespace krn::dsl::check {

using StmtKind = syntax::Stmt::Kind;

void Checker::constant_if(const syntax::Stmt& stmt) {
    for (const syntax::Arm& arm : stmt.arms) {
        if (arm.condition != nullptr) {
            const Restore short_circuit(frame->short_circuit, true);
            const std::optional<abi::Bits> taken = bits_of(condition(*arm.condition));
            if (!taken) fail(arm.condition->where, NotConstant, "the condition of `const if`");
            if (*taken == 0) continue;
        }
        return emit(stmt.where, stmt::Nested{block(arm.body)});
    }
}

/// A long chain runs as pieces one after another, and a variable says which piece is still to be tried.
void Checker::if_chain(const syntax::Stmt& stmt) {
    const std::span<const syntax::Arm> all = stmt.arms;
    const bool before = frame->reachable;
    bool falls_through = before && all.back().condition != nullptr;
    const Variable* turn = all.size() > limits::chain_piece ? flag(stmt.where) : nullptr;
    for (size_t first = 0; first < all.size(); first += limits::chain_piece) {
        const auto piece = all.subspan(first, std::min(limits::chain_piece, all.size() - first));
        const auto next = static_cast<int64_t>(first + piece.size());
        const auto fill = [&] {
            frame->reachable = before;
            falls_through |= arms(piece, stmt.where, [&] {
                if (next < std::ssize(all)) set(turn, next, stmt.where);
            });
        };
        if (first == 0)
            fill();
        else
            emit(stmt.where, stmt::If{equals(turn, static_cast<int64_t>(first), stmt.where), collect(fill), {}});
    }
    frame->reachable = falls_through;
}

bool Checker::arms(std::span<const syntax::Arm> rest, Location where, const std::function<void()>& otherwise) {
    if (rest.empty()) {
        otherwise();
        return false;
    }
    const auto level = descend(where);
    const bool before = frame->reachable;
    const Expr* test = rest[0].condition != nullptr ? condition(*rest[0].condition) : nullptr;
    Block body = block(rest[0].body);
    bool falls_through = std::exchange(frame->reachable, before);
    if (test == nullptr) {
        frame->block->insert(frame->block->end(), body.begin(), body.end());
    } else {
        const Location next = rest.size() > 1 && rest[1].condition != nullptr ? rest[1].condition->where : where;
        emit(where, stmt::If{test, std::move(body),
                             collect([&] { falls_through |= arms(rest.subspan(1), next, otherwise); })});
    }
    return falls_through;
}

const Variable* Checker::flag(Location where) {
    const Variable* variable = new_variable("flag", types.i64(), where);
    emit(where, stmt::Var{variable, {}, integer(0, where)});
    return variable;
}

void Checker::set(const Variable* variable, int64_t value, Location where) {
    emit(where, stmt::Assign{{}, name_of(variable, where), integer(value, where)});
}

const Expr* Checker::equals(const Variable* variable, int64_t value, Location where) {
    return operation(Op::Eq, types.boolean(), {name_of(variable, where), integer(value, where)}, where);
}

void Checker::loop(const syntax::Stmt& stmt) {
    const Restore own_break(frame->broke, nullptr);
    const bool before = frame->reachable;
    if (stmt.kind == StmtKind::While) {
        const Expr* test = condition(*stmt.value);
        emit(stmt.where, stmt::While{test, block(stmt.body)});
        frame->reachable = before && (stmt.breaks || bits_of(test) != 1);
        return;
    }
    const Syntax& written = stmt.binders[0]->part(0);
    const Range values = range(stmt.binders[0]->part(1));
    const Scopes::Inner scope(frame->scopes);
    const Variable* variable = new_variable(written.text, types.i64(), written.where);
    bind_variable(written, variable, Place::Kind::Index);
    emit(stmt.where, stmt::For{{variable, values, {}}, block(stmt.body)});
    frame->reachable = before;
}

/// A loop of one trip gives `break` and `continue` something to leave.
void Checker::emit_once(Location where, bool as_loop, const std::function<void()>& fill) {
    if (!as_loop) return emit(where, stmt::Nested{collect(fill)});
    const Binder trip{new_variable("once", types.i64(), where), Range{integer(0, where), integer(1, where)}, {}};
    emit(where, stmt::For{trip, collect(fill)});
}

void Checker::constant_for(const syntax::Stmt& stmt) {
    const Syntax& written = stmt.binders[0]->part(0);
    const Location where = stmt.binders[0]->part(1).where;
    const Range values = range(stmt.binders[0]->part(1));
    const std::optional<int64_t> trips = trips_of(values);
    if (!trips) fail(where, NotConstant, "the range of `const for`");
    if (*trips > limits::unrolled_trips) fail(where, TooManyTrips, limits::unrolled_trips);
    const auto step = static_cast<abi::Bits>(integer_of(values.step).value_or(1));
    const bool before = frame->reachable;
    const size_t errors = diagnostics.count();
    const Restore own_break(frame->broke, stmt.breaks && stmt.continues ? flag(where) : nullptr);
    emit_once(stmt.where, stmt.breaks, [&] {
        for (int64_t trip = 0; trip < *trips && diagnostics.count() == errors; ++trip) {
            spend(1, where);
            const Scopes::Inner scope(frame->scopes);
            declare(written,
                    Value::of(integer(static_cast<int64_t>(*bits_of(values.begin) + trip * step), written.where),
                              {Place::Kind::Index}));
            emit_once(stmt.where, stmt.continues, [&] {
                const Scopes::Inner body(frame->scopes);
                for (const syntax::Stmt* each : stmt.body) statement(*each);
            });
            if (frame->broke != nullptr)
                emit(where, stmt::If{equals(frame->broke, 1, where), collect([&] { emit(where, stmt::Break{}); }), {}});
        }
    });
    if (stmt.breaks || stmt.continues) frame->reachable = before;
}

void Checker::jump(const syntax::Stmt& stmt) {
    frame->reachable = false;
    if (stmt.kind == StmtKind::Continue) return emit(stmt.where, stmt::Continue{});
    if (frame->broke != nullptr) set(frame->broke, 1, stmt.where);
    emit(stmt.where, stmt::Break{});
}

void Checker::return_statement(const syntax::Stmt& stmt) {
    frame->reachable = false;
    const Function& function = *frame->function;
    if (function.result == types.none() && stmt.value != nullptr)
        fail(stmt.value->where, ReturnsNothing,
             function.kind == Function::Kind::Kernel ? "a kernel" : fmt::format("`{}`", function.name));
    if (function.result != types.none() && stmt.value == nullptr)
        fail(stmt.where, MissingReturn, function.name, function.result->name);
    emit(stmt.where, stmt::Return{stmt.value != nullptr ? fit(expression(*stmt.value), function.result) : nullptr});
}

std::vector<Binder> Checker::independent_binders(SyntaxList written, std::string_view owner) {
    PendingIndices pending{owner};
    {
        const Restore hidden(frame->pending, &pending);
        for (const Syntax* binder : written) {
            if (pending.names.size() >= limits::indices) fail(binder->where, TooManyIndices, limits::indices);
            const std::optional<Range> values =
                binder->parts[1] != nullptr ? std::optional(range(binder->part(1))) : std::nullopt;
            pending.binders.push_back(
                {new_variable(binder->part(0).text, types.i64(), binder->part(0).where), values, {}});
            pending.names.push_back(binder->part(0).text);
        }
    }
    for (size_t k = 0; k < written.size(); ++k)
        bind_variable(written[k]->part(0), pending.binders[k].index, Place::Kind::Index);
    return std::move(pending.binders);
}

void Checker::launch(const syntax::Stmt& stmt) {
    const bool grouped = stmt.kind == StmtKind::Groups;
    if (frame->context.device) fail(stmt.where, KernelLevelOnly, grouped ? "groups" : "forall");
    const Restore reachable(frame->reachable, true);
    const Restore saw_size(frame->saw_subgroup_size, false);
    const Scopes::Inner scope(frame->scopes);
    std::vector<const Syntax*> written = stmt.binders;
    written.insert(written.end(), stmt.threads.begin(), stmt.threads.end());
    stmt::Launch made{independent_binders(written, "this launch")};

    int64_t group_size = grouped ? 1 : 0;
    const int64_t most = settings.target.max_group_size;
    for (size_t k = 0; k < stmt.threads.size(); ++k) {
        const Binder& binder = made.binders[stmt.binders.size() + k];
        const Location where = stmt.threads[k]->part(1).where;
        const std::optional<int64_t> count = trips_of(*binder.range);
        if (!count) fail(where, NotConstant, "the range of a thread index");
        if (!starts_at_zero(*binder.range)) fail(where, RangeFromZero, "a thread index");
        if (*count < 1 || *count > most / group_size) fail(where, GroupSize, most, settings.target.name);
        group_size *= *count;
        made.threads.emplace_back(binder.index, *count);
    }
    made.binders.resize(stmt.binders.size());
    if (grouped && made.threads.empty()) made.threads.emplace_back(new_variable("thread", types.i64(), stmt.where), 1);
    if (made.binders.empty())
        made.binders.push_back(
            {new_variable("once", types.i64(), stmt.where), Range{integer(0, stmt.where), integer(1, stmt.where)}, {}});

    const Restore context(frame->context, {true, group_size, frame->context.subgroup_size});
    made.body = block(stmt.body);
    emit(stmt.where, std::move(made));
}

/// A size that the target cannot run is ignored, since an attribute never changes a result.
void Checker::adopt_subgroup_size(uint32_t size) {
    if (std::ranges::count(settings.subgroup_sizes, size) > 0) frame->context.subgroup_size = size;
}

} // namespace krn::dsl::check
