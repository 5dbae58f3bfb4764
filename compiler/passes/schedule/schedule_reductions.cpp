// Launches with reductions: a row for each team of threads, or else long rows cut into pieces and joined afterwards.
#include "compiler/passes/cloner.hpp"
#include "compiler/passes/schedule/scheduler.hpp"

#include <algorithm>

namespace krn::passes {
namespace {

constexpr uint32_t block_threads = 256;
constexpr uint32_t column_lanes = 32;

/// A team of threads that holds a whole row in its registers.
struct Holding {
    uint32_t team;
    uint32_t kept;
};
constexpr Holding vector_holdings[] = {{4, 1},  {8, 1},   {16, 1},  {32, 1},  {32, 2},  {32, 4},
                                       {64, 4}, {128, 4}, {256, 4}, {512, 4}, {1024, 4}};
constexpr Holding scalar_holdings[] = {{4, 4}, {16, 4}, {32, 8}, {128, 8}, {512, 8}};

bool keeps_order(const Task& task) {
    return std::ranges::any_of(task.members, [](const Fusion::Member& member) { return !member.stage->commutes; });
}

} // namespace

struct Scheduler::Axes {
    size_t across;
    size_t down;
    Value columns; ///< Along `across`.
    Value rows;
    Value length; ///< Of a whole row.
    Value down_columns;
};

Scheduler::Axes Scheduler::choose_axes(const Task& task) {
    const size_t count = task.axes.size();
    Axes axes{.across = keeps_order(task) ? count - 1 : best_axis(task, task.outer_axes, count),
              .down = 0,
              .columns = nullptr,
              .rows = b.product(task.extents(0, task.outer_axes)),
              .length = b.product(task.extents(task.outer_axes, count)),
              .down_columns = b.boolean(false)};
    axes.columns = task.axes[axes.across].extent;
    if (task.outer_axes == 0) return axes;
    std::vector<Fusion::Member> sweeping;
    std::ranges::copy_if(task.members, std::back_inserter(sweeping),
                         [&](const auto& member) { return task.sweeps(*member.stage); });
    const auto strided = [&](size_t axis) { return locality(accesses, sweeping, task.axes[axis].index).strided; };
    axes.down = task.outer_axes - 1;
    for (size_t axis = axes.down; axis-- > 0;)
        if (strided(axis) < strided(axes.down)) axes.down = axis;
    if (strided(axes.down) < strided(axes.across)) axes.down_columns = b.le(b.i64(8), task.axes[axes.down].extent);
    return axes;
}

void Scheduler::launch_reduction(const TaskPtr& task, Mapping mapping) {
    Value pieces = mapping.pieces ? mapping.pieces : b.i64(1);
    const uint32_t teams = mapping.threads / mapping.team;
    if (mapping.kind == Mapping::Kind::Rows) {
        Value slots = b.mul(b.product(task->extents(0, task->outer_axes)), pieces);
        launch(task, std::move(mapping), {b.cdiv(slots, b.i64(teams)), b.i64(1), b.i64(1)});
        return;
    }
    const Grid groups{b.cdiv(task->axes[mapping.down].extent, b.i64(teams * mapping.width)),
                      b.product(task->extents(0, task->outer_axes, {mapping.down})), pieces};
    launch(task, std::move(mapping), groups);
}

std::vector<std::vector<const Instr*>> Scheduler::repeated_loads(const Task& task, size_t across) {
    struct Repeated {
        const Access* first;
        unsigned phase;

        std::vector<const Instr*> loads;
    };
    std::vector<Repeated> all;
    const IndexSet column = IndexSet{1} << task.axes[across].index;
    for (const Fusion::Member& member : task.members) {
        for (const Access& access : accesses.of(*member.stage).list) {
            // What every row reads alike stays in the cache anyway.
            const bool is_own = (access.depends & column) != 0 && access.depends != column;
            if (!is_own || !access.always || task.written.contains(access.root)) continue;
            auto same = std::ranges::find_if(all, [&](const Repeated& other) {
                return other.first->root == access.root && other.first->type == access.type &&
                       other.first->position == access.position;
            });
            if (same == all.end()) same = all.insert(same, {&access, member.phase, {access.instr}});
            if (member.phase != same->phase) same->loads.push_back(access.instr);
        }
    }
    std::vector<std::vector<const Instr*>> sets;
    for (const Repeated& repeated : all)
        if (repeated.loads.size() > 1) sets.push_back(repeated.loads);
    return sets;
}

void Scheduler::schedule_rows(const TaskPtr& task, const Axes& axes, bool narrow) {
    const bool one_line = task->axes.size() == task->outer_axes + 1;
    const bool is_serial = keeps_order(*task) && !one_line;
    const auto with_team = [&](Mapping mapping, uint32_t team, uint32_t kept) {
        mapping.team = std::min(group_of(team), team);
        mapping.threads = task->outer_axes == 0 ? mapping.team : std::max(mapping.team, group_of(128));
        mapping.kept = kept;
        launch_reduction(task, std::move(mapping));
    };
    // Holding a row reads past its end by repeating its last element, which must be harmless.
    size_t sweeps = 0;
    size_t instructions = 0;
    bool checks = false;
    bool loops = false;
    bool in_place = false;
    for (const Fusion::Member& member : task->members) {
        if (!task->sweeps(*member.stage)) continue;
        const StageAccesses& stage = accesses.of(*member.stage);
        sweeps = member.phase + 1;
        instructions += stage.instructions;
        checks |= stage.has_checks;
        loops |= stage.has_loops;
        for (const Access& access : stage.list)
            in_place |=
                !access.writes && task->written.contains(access.root) && !task->in_registers.contains(access.root);
    }
    const bool may_hold = narrow && !on_cpu() && one_line && sweeps > 1 && !keeps_order(*task) &&
                          !(checks && in_place) && !loops && instructions < 300;
    const uint32_t most_threads = std::min(group_of(1024), target.subgroup_size * target.subgroup_size);

    Vectors vectors = keeps_order(*task) ? Vectors{} : vectors_along(*task, axes.across);
    if (may_hold && std::ranges::count(vectors.multiples, axes.columns) == 0) vectors.multiples.push_back(axes.columns);
    // A row too long for registers may fit shared memory, better still half of it, which leaves room for a second
    // group.
    const auto park = [&](const Mapping& mapping) {
        Mapping parked = mapping;
        parked.parked_loads = repeated_loads(*task, axes.across);
        int64_t bytes = 0;
        for (const auto& loads : parked.parked_loads) bytes += abi::size_of(loads[0]->type);
        const auto room = [&](int64_t share) {
            return bytes == 0 ? 0 : (static_cast<int64_t>(target.max_shared_bytes) / share - 4096) / bytes / 16 * 16;
        };
        const auto within = [&](int64_t share, const Builder::Body& otherwise) {
            parked.parked_columns = room(share);
            const bool gains = parked.parked_columns > 4096 * static_cast<int64_t>(mapping.width);
            b.branch(
                b.both(b.boolean(gains), b.le(axes.columns, b.i64(room(share)))),
                [&] { with_team(parked, most_threads, 0); }, otherwise);
        };
        within(2, [&] { within(1, [&] { with_team(mapping, most_threads, 0); }); });
    };
    const auto choose = [&](const Mapping& mapping) {
        const auto at_most = [&](int64_t count) { return b.le(axes.columns, b.i64(count * mapping.width)); };
        const std::function<void(std::span<const Holding>)> hold = [&](std::span<const Holding> holdings) {
            if (holdings.empty() || holdings[0].team > most_threads) {
                park(mapping);
                return;
            }
            const auto [team, kept] = holdings[0];
            b.branch(at_most(team * kept), [&] { with_team(mapping, team, kept); }, [&] { hold(holdings.subspan(1)); });
        };
        if (may_hold)
            hold(mapping.width > 1 ? std::span<const Holding>(vector_holdings) : scalar_holdings);
        else if (on_cpu() || !narrow || task->outer_axes == 0)
            with_team(mapping, std::min(block_threads, most_threads), 0);
        else
            b.branch(
                at_most(64), [&] { with_team(mapping, 8, 0); },
                [&] {
                    b.branch(
                        at_most(1024), [&] { with_team(mapping, 32, 0); },
                        [&] { with_team(mapping, std::min(block_threads, most_threads), 0); });
                });
    };
    const Mapping mapping{.kind = Mapping::Kind::Rows, .across = axes.across, .narrow = narrow};
    Value is_short = b.both(b.boolean(task->outer_axes > 0 || may_hold), b.lt(axes.columns, b.i64(8)));
    b.branch(
        b.either(b.boolean(is_serial), is_short), [&] { with_team(mapping, 1, 0); },
        [&] { by_alignment(mapping, vectors, choose); });
}

void Scheduler::schedule_reduction(const Fusion& fusion, const TaskPtr& task) {
    const Axes axes = choose_axes(*task);
    // Too few rows to fill the device, or a row so long that one thread's running sum would lose accuracy.
    Value few =
        b.select(axes.down_columns, b.mul(processors(), b.i64(on_cpu() ? 64 : 1024)), b.mul(processors(), b.i64(2)));
    Value long_row = b.select(axes.down_columns, b.i64(on_cpu() ? 4096 : 256), b.i64(on_cpu() ? 65536 : 16384));
    Value cuts = b.either(b.both(b.lt(axes.rows, few), b.lt(long_row, axes.length)),
                          b.lt(b.mul(long_row, b.i64(64)), axes.length));
    const auto whole = [&] {
        by_offsets(task, [&](bool narrow) {
            b.branch(
                axes.down_columns,
                [&] {
                    const Mapping mapping{.kind = Mapping::Kind::Columns,
                                          .threads = group_of(128),
                                          .across = axes.across,
                                          .down = axes.down,
                                          .narrow = narrow};
                    launch_reduction(task, mapping);
                },
                [&] { schedule_rows(task, axes, narrow); });
        });
    };
    // What one launch would keep in registers is still unallocated, and gets memory if it must outlive a piece.
    b.branch(cuts, [&] { schedule_pieces(fusion); }, whole, "the rows are few and long");
}

// Each phase becomes launches of its own, since no group sees a whole row.
void Scheduler::schedule_pieces(const Fusion& fusion) {
    unsigned phases = 0;
    for (const Fusion::Member& member : fusion.members) phases = std::max(phases, member.phase + 1);
    std::vector<const Stage*> rows;
    for (unsigned phase = 0; phase <= phases; ++phase) {
        Fusion sweep = fusion;
        sweep.members.clear();
        for (const Fusion::Member& member : fusion.members) {
            if (member.phase != phase) continue;
            if (fusion.sweeps(*member.stage))
                sweep.members.push_back({member.stage, 0});
            else
                rows.push_back(member.stage);
        }
        finish_pieces(rows);
        rows = sweep.members.empty() ? std::vector<const Stage*>{} : schedule_sweep(sweep);
    }
}

/// Runs the stages that join pieces, and the row stages after them.
void Scheduler::finish_pieces(const std::vector<const Stage*>& stages) {
    for (size_t next = 0; next < stages.size();) {
        Fusion fusion(accesses);
        while (next < stages.size() && fusion.add(*stages[next])) ++next;
        const TaskPtr task = task_for(fusion);
        if (!fusion.reduces()) {
            schedule_points(task);
            continue;
        }
        const Axes axes = choose_axes(*task);
        const uint32_t team =
            std::min(group_of(task->outer_axes == 0 ? 1024 : 32), target.subgroup_size * target.subgroup_size);
        Mapping mapping{.kind = Mapping::Kind::Rows,
                        .threads = std::max(team, group_of(128)),
                        .across = axes.across,
                        .team = team,
                        .narrow = false};
        if (task->outer_axes == 0) mapping.threads = team;
        launch_reduction(task, mapping);
    }
}

// About `wanted` pieces for each row, none much under `least` elements. A piece within a line starts on a vector.
void Scheduler::cut(const Task& task, Mapping& mapping, Value wanted, int64_t least) {
    Value columns = b.max(task.axes[mapping.across].extent, b.i64(1));
    Value lines = b.max(b.product(task.extents(task.outer_axes, task.axes.size(), {mapping.across})), b.i64(1));
    Value size = b.max(b.cdiv(b.mul(columns, lines), b.max(wanted, b.i64(1))), b.i64(least));
    size = b.min(size, b.i64(256 * least));
    mapping.chunk = b.mul(b.cdiv(b.min(size, columns), b.i64(least)), b.i64(least));
    mapping.column_pieces = b.cdiv(columns, mapping.chunk);
    mapping.lines = b.max(b.div(size, columns), b.i64(1));
    mapping.pieces = b.mul(mapping.column_pieces, b.cdiv(lines, mapping.lines));
}

Stage& Scheduler::finisher(const Stage& stage, const Values& partials, Value pieces) {
    Values shape(stage.extents().begin(), stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer));
    Stage& joined = kernel.add_stage(Stage::Role::Reduce, shape, stage.instr->where);
    kernel.add_index(joined, pieces);
    joined.name = stage.name;
    joined.left = stage.left;
    joined.right = stage.right;
    joined.commutes = stage.commutes;
    joined.joins_pieces = true;
    joined.instr->results = stage.instr->results;
    joined.instr->blocks[Stage::Combine] = stage.instr->blocks[Stage::Combine];
    joined.instr->blocks[Stage::Identity] = stage.instr->blocks[Stage::Identity];
    b.inside(joined.instr->blocks[Stage::Body], [&] {
        Value index = dense_index(b, joined.extents(), joined.indices);
        Values leaves;
        for (size_t k = 0; k < partials.size(); ++k)
            leaves.push_back(b.load(stage.instr->results[k], partials[k], index));
        b.emit(Kind::Yield, Scalar::Void, leaves);
    });
    b.inside(joined.instr->blocks[Stage::Finish], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < stage.outer; ++d) cloner.copies[stage.indices[d]] = joined.indices[d];
        cloner.copy(stage.instr->blocks[Stage::Finish]);
    });
    return joined;
}

/// Launches one sweep over pieces, and returns the stages that join them.
std::vector<const Stage*> Scheduler::schedule_sweep(const Fusion& sweep) {
    const auto is_reduction = [](const Fusion::Member& member) { return member.stage->role == Stage::Role::Reduce; };
    if (std::ranges::none_of(sweep.members, is_reduction)) {
        Fusion points = sweep;
        points.outer = points.extents.size();
        schedule_points(task_for(points));
        return {};
    }
    const TaskPtr task = task_for(sweep, true);
    const Axes axes = choose_axes(*task);
    const bool one_line = task->axes.size() == task->outer_axes + 1;
    const bool in_order = keeps_order(*task);
    Mapping rows{
        .kind = Mapping::Kind::Rows, .threads = group_of(block_threads), .across = axes.across, .down = axes.down};
    rows.team = in_order && !one_line ? 1 : std::min(rows.threads, target.subgroup_size * target.subgroup_size);
    Mapping columns = rows;
    columns.kind = Mapping::Kind::Columns;
    columns.team = on_cpu() || in_order ? 1 : std::max(columns.threads / column_lanes, 1U);

    const int64_t waves = on_cpu() ? 8 : 32;
    Value row_pieces = b.cdiv(b.mul(processors(), b.i64(waves)), b.max(axes.rows, b.i64(1)));
    Value column_pieces = b.cdiv(b.mul(processors(), b.i64(waves * (on_cpu() ? 16 : 64))), b.max(axes.rows, b.i64(1)));
    cut(*task, rows, row_pieces, 4096);
    cut(*task, columns, column_pieces, 64);
    Value is_thin = b.both(b.boolean(!one_line), b.lt(axes.columns, b.i64(on_cpu() ? 8 : 64)));
    Mapping thin = rows;
    thin.team = 1;
    cut(*task, thin, b.mul(row_pieces, b.i64(rows.threads)), 64);
    Value pieces = b.select(axes.down_columns, columns.pieces, b.select(is_thin, thin.pieces, rows.pieces));

    if (pieces->kind == Kind::Compute) pieces->text = "pieces";
    std::vector<const Stage*> finishers;
    Values partials;
    for (const Fusion::Member& member : task->members) {
        if (!is_reduction(member)) continue;
        Values own;
        for (const Scalar type : member.stage->instr->results)
            own.push_back(kernel.allocate(b, "partial " + (member.stage->name.empty() ? "results" : member.stage->name),
                                          {axes.rows, pieces}, abi::size_of(type), abi::size_of(type)));
        partials.insert(partials.end(), own.begin(), own.end());
        finishers.push_back(&finisher(*member.stage, own, pieces));
    }
    rows.partials = columns.partials = thin.partials = partials;
    by_offsets(
        task,
        [&](bool narrow) {
            rows.narrow = columns.narrow = thin.narrow = narrow;
            const auto start = [&](const Mapping& mapping) { launch_reduction(task, mapping); };
            const auto down_columns = [&] {
                Vectors vectors = vectors_along(*task, axes.down);
                vectors.multiples.push_back(task->axes[axes.down].extent);
                by_alignment(columns, vectors, start);
            };
            b.branch(axes.down_columns, down_columns, [&] {
                b.branch(
                    is_thin, [&] { start(thin); },
                    [&] { by_alignment(rows, in_order ? Vectors{} : vectors_along(*task, axes.across), start); });
            });
        },
        {b.mul(axes.rows, pieces)});
    return finishers;
}

} // namespace krn::passes
