#include "compiler/schedule/kinds/rows.hpp"

#include "compiler/array/passes.hpp"
#include "compiler/schedule/job.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

// A row of more vectors than this gets a whole group.
constexpr int64_t longest_for_a_subgroup = 1024;
// Shared memory that a parked row leaves for joining totals.
constexpr uint64_t spare_bytes = 4096;

/// A team of threads that holds a whole row in its registers.
struct Holding {
    uint32_t team;
    uint32_t kept;
};
constexpr Holding vector_holdings[] = {{4, 1},  {8, 1},   {16, 1},  {32, 1},  {32, 2},  {32, 4},
                                       {64, 4}, {128, 4}, {256, 4}, {512, 4}, {1024, 4}};
constexpr Holding scalar_holdings[] = {{4, 4}, {16, 4}, {32, 8}, {128, 8}, {512, 8}};
constexpr Holding band_holdings[] = {{16, 1}, {64, 1}, {64, 2}, {128, 2}, {256, 2}, {512, 2}, {512, 4}};
/// The totals of columns that a thread may keep in registers.
constexpr size_t most_band_totals = 48;
/// A shorter band moves too many totals for the reads that it saves, and a longer one's plain sums lose accuracy.
constexpr int64_t shortest_band = 8;
constexpr int64_t longest_band = 256;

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

/// Whether it has several sweeps, between which a team may hold its row. That reads past the end of the row by
/// repeating its last element, which must be harmless.
bool may_hold(const Job& job) {
    const Task& task = job.task;
    size_t sweeps = 0;
    size_t instructions = 0;
    bool checks = false;
    bool loops = false;
    bool in_place = false;
    bool relies = false;
    for (const Fusion::Member& member : task.members) {
        relies |= member.phase > 0 && relies_on_totals(task, *member.stage);
        if (!task.sweeps(*member.stage)) continue;
        if (relies) return false;
        const StageAccesses& stage = job.accesses.of(*member.stage);
        sweeps = member.phase + 1;
        instructions += stage.instructions;
        checks |= stage.has_checks;
        loops |= stage.has_loops;
        for (const Access& access : stage.list)
            in_place |=
                !access.writes && task.written.contains(access.root) && !task.in_registers.contains(access.root);
    }
    return job.narrow && !job.in_pieces && !job.machine.has_cores() && task.has_one_line() &&
           (sweeps > 1 || task.crosswise_leaves() > 0) && !task.keeps_order() && !(checks && in_place) && !loops &&
           instructions < 300;
}

/// Whether the groups of a cluster are sure to end together. One that waits for totals from a group that has failed a
/// check would hang, but what fails in a row's own stages fails in all of them.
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

/// The widest vectors of the dense arrays, if rows that start anywhere can be peeled to fit those.
uint32_t peeled_width(const Job& job) {
    const Task& task = job.task;
    if (job.in_pieces || !task.has_one_line() || task.outer_axes == 0 || task.crosswise_leaves() > 0 ||
        task.is_ragged() || task.keeps_order())
        return 1;
    const auto is_dense = [&](const Access* access) { return job.is_dense(*access); };
    return std::ranges::any_of(job.in_memory(), is_dense) ? job.vectors_along(job.across).width : 1;
}

Vectors vectors_of(const Job& job, const Rows& rows) {
    if (rows.peels != 0) return {.width = rows.width};
    Vectors vectors = job.vectors_along(job.across, rows.width);
    Value columns = job.extent(job.across);
    if (vectors.width > 1 && (rows.folds != 0 || may_hold(job)) && std::ranges::count(vectors.multiples, columns) == 0)
        vectors.multiples.push_back(columns);
    return vectors;
}

/// Two rounds of shuffles join a team.
uint32_t largest_team(const Job& job, uint32_t wanted) {
    return std::min({wanted, job.group_of(wanted), job.target.subgroup_size * job.target.subgroup_size});
}

Rows with_team(const Job& job, uint32_t team, uint32_t width) {
    const uint32_t least =
        job.task.outer_axes == 0 && !job.in_pieces ? 1 : job.group_of(team == 1 ? block_threads : 128);
    return {std::max(team, least), team, width};
}

/// Lines so short that a team would have nothing to do.
Value has_short_lines(Job& job) {
    Builder& b = job.b;
    const Task& task = job.task;
    const bool has_cores = job.machine.has_cores();
    Value columns = job.extent(job.across);
    if (task.keeps_order() && !task.has_one_line()) return always(job);
    if (job.online && task.has_one_line()) return b.boolean(false);
    if (job.in_pieces) return b.both(b.boolean(!task.has_one_line() && has_cores), b.lt(columns, b.i64(8)));
    Value is_short = b.both(b.boolean(task.outer_axes > 0 || may_hold(job)), b.lt(columns, b.i64(8)));
    if (task.has_one_line() || has_cores) return is_short;
    // Many short lines are still too much for one thread, unless the rows alone fill the device.
    return b.both(is_short, b.either(b.le(job.length, b.i64(longest_for_a_subgroup)),
                                     b.le(job.processors(job.machine.resident_threads / 4), job.rows)));
}

void list_held(const Job& job, uint32_t width, Candidates& candidates) {
    const uint32_t largest = largest_team(job, 1024);
    for (const auto [team, kept] : width > 1 ? std::span<const Holding>(vector_holdings) : scalar_holdings) {
        // The row may take a quarter of a processor's registers.
        if (job.online || team > largest || team * kept * (width > 1 ? 16 : 4) > job.machine.register_kib * 256) break;
        Rows held = with_team(job, team, width);
        held.kept = kept;
        candidates.push_back({held, always});
    }
    // A longer one may fit shared memory, better still half of it, which leaves room for a second group.
    Rows parked = with_team(job, largest, width);
    for (const uint64_t bytes = parked_bytes(job); const uint64_t share : {2, 1}) {
        parked.parked = bytes == 0 ? 0 : (job.target.max_shared_bytes / share - spare_bytes) / bytes / 16 * 16;
        if (parked.parked > 4 * largest * width) candidates.push_back({parked, always});
    }
    candidates.push_back({with_team(job, largest, width), always});
}

void list_streamed(const Job& job, uint32_t width, Candidates& candidates) {
    const int64_t longest = longest_for_a_subgroup * width;
    const uint32_t team = largest_team(job, block_threads);
    Rows whole{.threads = team, .team = team, .width = width, .cut = job.in_pieces ? 4096U : 0U};
    if (!job.machine.has_cores()) {
        const uint32_t threads = job.group_of(block_threads);
        if (job.narrow && job.task.outer_axes > 0 && !job.in_pieces)
            candidates.push_back({Rows{.threads = threads,
                                       .team = std::min(job.target.subgroup_size, threads),
                                       .width = width,
                                       .adapts = 1},
                                  [=](Job& own) { return own.b.le(own.length, own.b.i64(longest)); }});
        Rows folded = whole;
        folded.folds = 1;
        candidates.push_back({folded, [=](Job& own) { return own.b.le(own.extent(own.across), own.b.i64(longest)); }});
    }
    candidates.push_back({whole, always});
}

void list_bands(const Job& job, Candidates& candidates) {
    const auto add = [&](Rows rows, uint32_t bands) {
        rows.bands = bands;
        const int64_t least = shortest_band * rows.threads / rows.team;
        candidates.push_back({rows, [=](Job& own) { return own.b.le(own.processors(least), own.rows); }});
    };
    if (job.machine.has_cores()) return add(with_team(job, largest_team(job, block_threads), 1), 4);
    const uint32_t width = job.vectors_along(job.across).width;
    for (const auto [team, kept] : band_holdings) {
        if (width == 1 || !may_hold(job) || team > largest_team(job, team) ||
            job.task.crosswise_leaves() * kept * width > most_band_totals)
            break;
        Rows held = with_team(job, team, width);
        held.kept = kept;
        add(held, std::max(1024 / held.threads, 1U));
    }
}

/// A thread for each lane of a ragged range.
void list_ragged(const Job& job, Candidates& candidates) {
    const uint32_t threads = job.group_of(block_threads);
    const uint32_t team = std::min(job.target.subgroup_size, threads);
    if (!job.machine.has_cores())
        candidates.push_back({Rows{.threads = threads, .team = team, .adapts = 1},
                              [=](Job& own) { return own.b.le(own.length, own.b.i64(team)); }});
    candidates.push_back({with_team(job, largest_team(job, block_threads), 1), always});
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
                                    : "row",
                       parked != 0 ? ", held in shared memory" : "", folds != 0 ? ", several lines at once" : "",
                       kept != 0 ? ", held in registers" : "", peels != 0 ? ", with its ends apart" : "");
}

void Rows::list(Job& job, Candidates& candidates) {
    if (!job.task.reduces()) return;
    if (job.joins) return candidates.push_back({with_team(job, largest_team(job, 1024), 1), always});
    if (job.task.crosswise_leaves() > 0) return job.in_pieces ? void() : list_bands(job, candidates);
    if (job.task.is_ragged() && !job.in_pieces && !job.task.keeps_order()) return list_ragged(job, candidates);
    Rows alone = with_team(job, 1, 1);
    alone.cut = job.in_pieces ? 64 : 0;
    candidates.push_back({alone, has_short_lines});
    const uint32_t widest = job.vectors_along(job.across).width;
    const auto list_for = may_hold(job) ? list_held : list_streamed;
    if (widest > 1) list_for(job, widest, candidates);
    list_for(job, 1, candidates);
    for (const uint32_t team : {32, 128, 1024}) {
        Rows other = with_team(job, largest_team(job, team), widest);
        other.cut = job.in_pieces ? 4096 : 0;
        candidates.push_back({other});
    }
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
    if ((kept != 0 || parked != 0) && (!may_hold(job) || adapts != 0)) return "these rows cannot be held";
    if (bands != 0 && task.crosswise_leaves() == 0) return "no launch beside it reduces down the same columns";
    if (bands != 0 && (adapts != 0 || parked != 0 || cut != 0 || bands > 64))
        return "`bands` is at most 64, and goes with none of `adapts`, `parked` and `cut`";
    if (kept > 16) return "`kept` is at most 16";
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
    return b.both(holds, b.le(columns, b.i64(room / unit * unit * cluster)));
}

Launch Rows::launch(Job& job) const {
    Builder& b = job.b;
    RowCode code{*this, job.across, adapts != 0 ? adapted_team_bits(job, *this) : nullptr};
    if (parked != 0) code.parked = repeated_loads(job);
    if (cluster > 1) code.repeated = repeated_loads(job).size();
    if (cut != 0) {
        Value groups = job.processors(job.machine.has_cores() ? 8 : job.machine.resident_threads / 64);
        code.cut = Cut::of(job, b.mul(b.cdiv(groups, b.max(job.rows, b.i64(1))), b.i64(threads / team)), b.i64(cut));
    }
    if (bands != 0) {
        const int64_t teams = threads / team;
        Value wanted = b.cdiv(job.rows, job.processors(teams * bands));
        code.band = b.min(b.max(wanted, b.i64(shortest_band)), b.i64(longest_band));
        code.partials = job.partials;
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
