#include "compiler/schedule/kinds/rows.hpp"

#include "compiler/array/passes.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <numeric>

namespace krn::schedule {

RepeatedLoads repeated_loads(const Job& job) {
    const Task& task = job.task;
    struct Repeated {
        const Access* first;
        unsigned phase;
        std::vector<const Instr*> loads;
    };
    std::vector<Repeated> all;
    const IndexSet column = IndexSet{1} << task.axes[job.across].index;
    for (const Fusion::Member& member : task.members) {
        for (const Access& access : job.accesses.of(*member.stage).list) {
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
    RepeatedLoads sets;
    for (const Repeated& repeated : all)
        if (repeated.loads.size() > 1) sets.push_back(repeated.loads);
    return sets;
}

uint64_t parked_bytes(const Job& job) {
    uint64_t bytes = 0;
    for (const auto& loads : repeated_loads(job)) bytes += abi::size_of(loads[0]->type);
    return bytes;
}

RowWork::RowWork(const Job& job) {
    const Task& task = job.task;
    bool checks = false;
    bool in_place = false;
    std::unordered_map<Value, bool> starts_with_load;
    for (const Fusion::Member& member : task.members) {
        for (const Access& access : job.accesses.of(*member.stage).list)
            starts_with_load.try_emplace(access.root, !access.writes);
        relies |= member.phase > 0 && relies_on_totals(task, *member.stage);
        if (!task.sweeps(*member.stage)) continue;
        const StageAccesses& stage = job.accesses.of(*member.stage);
        sweeps = member.phase + 1;
        instructions += stage.instructions;
        checks |= stage.has_checks;
        has_effects |= member.stage->has_effects;
        may_repeat &= !relies && !stage.has_loops;
        for (const Access& access : stage.list)
            in_place |= !access.writes && task.written.contains(access.root) && starts_with_load[access.root];
    }
    may_repeat &= !job.machine.has_cores() && !(checks && in_place);
}

bool may_hold(const Job& job, size_t least_sweeps) {
    const Task& task = job.task;
    const RowWork work(job);
    return work.may_repeat && job.narrow && !job.in_pieces && task.has_one_line() && !task.keeps_order() &&
           (work.sweeps >= least_sweeps || task.crosswise_leaves() > 0) && work.instructions < 300;
}

// One that waits for totals from a group that has failed a check would hang. What fails in a row's own stages fails in
// all of them.
bool may_cluster(const Job& job) {
    const Task& task = job.task;
    unsigned last_join = 0;
    for (const Fusion::Member& member : task.members)
        if (member.stage->role == Stage::Role::Reduce) last_join = std::max(last_join, member.phase);
    const auto may_part = [&](const Fusion::Member& member) {
        const auto polls = [](const Instr* instr) { return instr->kind == Kind::Poll; };
        return member.stage->has_effects || ir::contains({member.stage->instr}, polls) ||
               (task.sweeps(*member.stage) && member.phase <= last_join && may_fail(job.kernel, *member.stage));
    };
    return job.narrow && !job.in_pieces && task.crosswise_leaves() == 0 && !task.is_ragged() &&
           std::ranges::none_of(task.members, may_part);
}

bool may_deepen(const Job& job) {
    const Task& task = job.task;
    const auto stores = [&](const Fusion::Member& member) {
        return task.sweeps(*member.stage) && member.stage->role != Stage::Role::Reduce;
    };
    // A team past the last row repeats it, and so must store the very same values.
    const auto reads_result = [&](const Access* access) {
        return !access->writes && task.written.contains(access->root);
    };
    return may_hold(job, 1) && !job.online && !task.is_ragged() && task.outer_axes > 0 &&
           task.crosswise_leaves() == 0 &&
           (std::ranges::none_of(task.members, stores) || std::ranges::none_of(job.in_memory(), reads_result));
}

uint32_t held_words(const Job& job, const Rows& rows) {
    const RepeatedLoads sets = repeated_loads(job);
    uint32_t bytes = 0;
    for (const auto& loads : sets) bytes += std::max(abi::size_of(loads[0]->type), 4U);
    bytes = std::max(bytes, 4U) + 4 * job.task.crosswise_leaves();
    // The assembler loads much of the other arrays early.
    std::unordered_set<Value> seen;
    for (const auto& loads : sets) seen.insert(loads[0]->operands[0]);
    for (const Access* access : job.in_memory())
        if (const unsigned size = abi::size_of(access->type); rows.bands == 0 && !access->writes && size >= 4 &&
                                                              job.step_of(*access, job.across) == 1 && access->always &&
                                                              seen.insert(access->root).second)
            bytes += size / 2;
    return bytes * rows.kept * rows.width / 4;
}

uint32_t peeled_width(const Job& job) {
    const Task& task = job.task;
    if (job.in_pieces || !task.has_one_line() || task.outer_axes == 0 || task.crosswise_leaves() > 0 ||
        task.is_ragged() || task.keeps_order() || !task.guarded.empty())
        return 1;
    const auto is_dense = [&](const Access* access) { return job.is_dense(*access); };
    return std::ranges::any_of(job.in_memory(), is_dense) ? job.vectors_along(job.across).width : 1;
}

namespace {

Vectors vectors_of(const Job& job, const Rows& rows) {
    if (rows.peels != 0) return {.width = rows.width};
    Vectors vectors = job.vectors_along(job.across, rows.width);
    Value columns = job.extent(job.across);
    if (vectors.width > 1 && (rows.folds != 0 || may_hold(job)) && std::ranges::count(vectors.multiples, columns) == 0)
        vectors.multiples.push_back(columns);
    return vectors;
}

/// A row of 16-bit floats that is swept again has too few bytes in flight while its team waits. Other bands were no
/// faster for it. It was measured on chips with clusters.
bool pays_to_prefetch(const Job& job) {
    const RepeatedLoads sets = repeated_loads(job);
    const auto is_narrow = [](const auto& loads) { return abi::size_of(loads[0]->type) <= 2; };
    return job.machine.largest_cluster > 1 && !sets.empty() && std::ranges::all_of(sets, is_narrow);
}

/// A processor must hold several groups, so that one loads while another waits. NVIDIA's assembler takes a limit as
/// leave to use that many, so there is one only where it would take more. It was measured on chips with clusters.
uint32_t most_registers(const Job& job, const Rows& rows) {
    if (job.machine.largest_cluster == 1 || (rows.kept == 0 && rows.cluster == 1)) return 0;
    const uint32_t words = held_words(job, rows);
    const bool is_light = words <= most_held_words;
    const bool needs_limit = rows.bands != 0 ? !is_light : rows.cluster > 1 || rows.team >= 512;
    if (!needs_limit || (words > 2 * most_held_words && (rows.bands == 0 || rows.threads != 256))) return 0;
    return std::min((is_light ? 2 : 4) * most_held_words, job.machine.register_kib * 256 / rows.threads);
}

/// The largest team that leaves each member four vectors. Scalars need more to pay for a thread, except in a team so
/// small that its loads would scatter.
Value adapted_team_bits(const Job& job, const Rows& rows) {
    Builder& b = job.b;
    Value columns = job.extent(job.across);
    if (job.task.is_ragged()) return job.bits_for(columns, b.i64(std::countr_zero(rows.team)));
    Value shares = b.div(columns, b.i64(rows.width > 1 ? 4 * rows.width : 12));
    if (rows.width == 1) shares = b.max(shares, b.min(b.div(columns, b.i64(6)), b.i64(4)));
    return job.bits_for(b.add(b.div(shares, b.i64(2)), b.i64(1)), b.i64(std::countr_zero(rows.team)));
}

} // namespace

std::string Rows::summary(const Job& /*job*/) const {
    return fmt::format("{}{} for each {}{}{}{}{}", cluster > 1 ? fmt::format("a cluster of {} x ", cluster) : "",
                       team == 1 ? "a thread" : fmt::format("{}{} threads", adapts != 0 ? "up to " : "", team),
                       cut != 0     ? "piece of a row"
                       : bands != 0 ? "band of rows and its columns' totals"
                       : depth > 1  ? "few rows"
                                    : "row",
                       parked != 0 ? ", held in shared memory" : "", folds != 0 ? ", several lines at once" : "",
                       kept != 0 ? ", held in registers" : "", peels != 0 ? ", with its ends apart" : "");
}

std::string_view Rows::refusal(Job& job) const {
    const Task& task = job.task;
    const uint32_t lanes = job.target.subgroup_size;
    if (!task.reduces()) return "it is for reductions";
    if (!is_power_of_two(team, 1, std::min(threads, adapts != 0 ? lanes : lanes * lanes)))
        return "`team` must be a power of two, up to `threads` and the square of a sub-group, or one if it `adapts`";
    if (task.keeps_order() && (width > 1 || folds != 0 || (team > 1 && !task.has_one_line())))
        return "the order of its operation allows no vectors, and no team across lines";
    if (folds != 0 && task.has_one_line()) return "its rows are single lines, which cannot fold";
    if (kept != 0 && job.online) return "a row that is held needs no `online`";
    if (depth != 1 &&
        (!is_power_of_two(depth, 2, 8) || team > lanes || width != 1 || cluster != 1 || kept == 0 || !may_deepen(job)))
        return "`depth` is up to 8, for rows that part of a sub-group holds, with `width=1`";
    if ((kept != 0 || parked != 0) && ((!may_hold(job) && depth == 1) || adapts != 0))
        return "these rows cannot be held";
    if (bands != 0 && task.crosswise_leaves() == 0) return "no launch beside it reduces down the same columns";
    if (bands != 0 && (adapts != 0 || parked != 0 || cut != 0 || bands > 64))
        return "`bands` is at most 64, and goes with none of `adapts`, `parked` and `cut`";
    if (kept > 32) return "`kept` is at most 32";
    if (parked != 0 && (kept != 0 || team != threads || parked_bytes(job) == 0))
        return "`parked` needs a group for each row, no `kept`, and loads that sweeps repeat";
    if (parked != 0 && parked * parked_bytes(job) + spare_bytes > job.target.max_shared_bytes)
        return "that many columns do not fit in shared memory";
    if (!is_power_of_two(cluster, 1, job.machine.largest_cluster)) return "the target has no `cluster` of that size";
    if (cluster > 1 && (team != threads || team < lanes || adapts != 0 || !may_cluster(job)))
        return "a `cluster` needs whole groups for each whole row, and no check that may fail before its last join";
    if (peels != 0 && (width == 1 || width > peeled_width(job) || team < 2 * width || adapts != 0))
        return "`peels` needs vectors, whole rows of a dense array, and a fixed `team` of twice the `width`";
    if (job.in_pieces && !is_power_of_two(cut, 16, 4096)) return "`cut` must be a power of two from 16 to 4096";
    return job.refusal(threads, width, job.across);
}

Value Rows::fits(Job& job) const {
    Builder& b = job.b;
    Value columns = job.extent(job.across);
    Value holds = peels != 0 ? b.le(b.i64(2 * width), columns) : job.is_aligned(vectors_of(job, *this));
    if (cluster > 1) holds = b.both(holds, b.le(job.rows, b.i64(narrow_limit / cluster)));
    if (kept != 0) holds = b.both(holds, b.lt(b.i64(0), columns));
    if (kept == 0 && parked == 0) return holds;
    const int64_t unit = cluster > 1 ? vectors_in_a_share * width : 1;
    const int64_t room = kept != 0 ? team * kept * width : parked;
    return b.both(holds, b.le(columns, b.i64(room / unit * unit * cluster + (peels != 0 ? width - 1 : 0))));
}

Launch Rows::launch(Job& job) const {
    Builder& b = job.b;
    RowCode code{*this, job.across, adapts != 0 ? adapted_team_bits(job, *this) : nullptr};
    if (parked != 0) code.parked = repeated_loads(job);
    code.registers = most_registers(job, *this);
    if (depth > 1) {
        std::vector<size_t> axes(job.task.outer_axes);
        std::iota(axes.begin(), axes.end(), 0);
        Launch launch{.threads = threads, .groups = {b.cdiv(job.rows, b.i64(threads / team * depth))}};
        code.all_rows.emplace(job, axes, launch);
        launch.emit = code;
        return launch;
    }
    if (cut != 0) {
        Value groups = job.processors(job.machine.has_cores() ? 8 : job.machine.resident_threads / 64);
        code.cut = Cut::of(job, b.mul(b.cdiv(groups, b.max(job.rows, b.i64(1))), b.i64(threads / team)), b.i64(cut));
    }
    if (bands != 0) {
        const int64_t teams = threads / team;
        Value wanted = b.cdiv(job.rows, job.processors(teams * bands));
        code.band = b.min(b.max(wanted, b.i64(shortest_band)), b.i64(longest_band));
        code.partials = job.partials;
        code.prefetches = kept != 0 && pays_to_prefetch(job);
        Value groups = b.cdiv(job.rows, b.mul(code.band, b.i64(teams)));
        Launch launch{.threads = threads, .groups = {groups}, .emit = code, .vectors = vectors_of(job, *this)};
        launch.knobs = job.partials;
        launch.knobs.push_back(code.band);
        launch.pieces = b.mul(groups, b.i64(teams));
        return launch;
    }
    Value teams = code.team_bits ? b.compute(Op::Shr, {b.i64(threads), code.team_bits}) : b.i64(threads / team);
    return {.threads = threads,
            .groups = {b.cdiv(cut != 0 ? b.mul(job.rows, code.cut.pieces) : b.mul(job.rows, b.i64(cluster)), teams)},
            .emit = code,
            .vectors = vectors_of(job, *this),
            .bits = code.team_bits ? Values{code.team_bits} : Values(),
            .knobs = code.cut.knobs(),
            .pieces = code.cut.pieces};
}

} // namespace krn::schedule
