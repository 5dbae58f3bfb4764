// Which ways of Rows pay at which sizes. A held row's time goes with the slots of its team, full or not, so each
// holding has at most half as many again as the one before, where that matters.
#include "compiler/schedule/kinds/rows.hpp"

#include <algorithm>

namespace krn::schedule {
namespace {

// A row of more vectors than this gets a whole group.
constexpr int64_t longest_for_a_subgroup = 1024;

/// A team of threads that holds a whole row in its registers, or with a cluster its share of one.
struct Holding {
    uint32_t team;
    uint32_t kept;
    uint32_t cluster = 1;
    uint32_t depth = 1;
};
constexpr Holding tiny_holdings[] = {{1, 4}, {1, 7}};
/// With a column or two for each thread, a sub-group's stores fill whole sectors. That is worth the idle threads for
/// words.
constexpr Holding deep_holdings[] = {{4, 1, 1, 4},  {8, 1, 1, 4},  {8, 2, 1, 2},
                                     {16, 2, 1, 8}, {32, 2, 1, 4}, {32, 3, 1, 2}};
constexpr Holding short_holdings[] = {{4, 3}, {8, 3, 1, 2}, {16, 3, 1, 2}, {16, 6}};
constexpr Holding scalar_holdings[] = {{32, 8}, {128, 8}, {512, 8}};
constexpr Holding vector_holdings[] = {{2, 1},  {4, 1},   {8, 1},   {16, 1},  {32, 1},  {32, 2},  {32, 4}, {64, 3},
                                       {64, 4}, {128, 3}, {128, 4}, {256, 3}, {256, 4}, {512, 3}, {512, 4}};
constexpr Holding peeled_holdings[] = {{16, 2}, {16, 4}, {32, 4}, {64, 4}, {128, 4}, {256, 4}, {512, 4}};
constexpr Holding largest_holdings[] = {{1024, 4}};
constexpr Holding cluster_holdings[] = {{256, 3, 4}, {256, 4, 4}, {256, 3, 8}, {256, 4, 8},
                                        {256, 6, 8}, {256, 8, 8}, {512, 8, 8}, {1024, 8, 8}};
constexpr Holding peeled_cluster_holdings[] = {{256, 4, 4}, {256, 4, 8}, {256, 8, 8}};
constexpr Holding band_holdings[] = {{8, 2},   {16, 1},  {32, 2},  {64, 1}, {64, 2},
                                     {128, 2}, {256, 2}, {512, 2}, {512, 4}};
constexpr Holding scalar_band_holdings[] = {{32, 8}, {128, 8}, {512, 8}};
/// The totals of columns that a thread may keep in registers.
constexpr size_t most_band_totals = 48;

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

/// Lists those that hold more than `covered` columns, and gives how many the last holds.
uint32_t list_holdings(const Job& job, std::span<const Holding> holdings, const Rows& like, uint32_t covered,
                       Candidates& candidates) {
    for (const auto [team, kept, cluster, depth] : holdings) {
        Rows held = with_team(job, team, like.width);
        held.kept = kept;
        held.cluster = cluster;
        held.depth = depth > 1 && may_deepen(job) ? depth : 1;
        held.peels = like.peels;
        const uint32_t columns = cluster * team * kept * like.width;
        if (job.online || columns <= covered || team > largest_team(job, team)) continue;
        // Without a cluster, the row may take a quarter of a processor's registers.
        if (cluster > 1 ? held_words(job, held) > most_held_words * (team <= 256 ? 2 : 1)
                        : team * kept * (like.width > 1 ? 16 : 4) > job.machine.register_kib * 256)
            continue;
        // A group that fills a processor is slower than shared memory unless it is nearly full.
        const int64_t least = cluster > 1 && team > 512 ? columns / 4 * 3 : 0;
        candidates.push_back({held, least == 0 ? always : std::function<Value(Job&)>([=](Job& own) {
                                  return own.b.lt(own.b.i64(least), own.length);
                              })});
        if (least == 0) covered = columns;
    }
    return covered;
}

/// Rows of several sweeps are held in registers if they can be, or else in shared memory.
void list_held(const Job& job, const Rows& like, uint32_t covered, Candidates& candidates) {
    const uint32_t width = like.width;
    const bool is_peeled = like.peels != 0;
    const bool clusters = width > 1 && job.machine.largest_cluster >= 8 && may_cluster(job);
    const auto add = [&](std::span<const Holding> holdings) {
        covered = list_holdings(job, holdings, like, covered, candidates);
    };
    if (width == 1)
        add(scalar_holdings);
    else
        add(is_peeled ? std::span<const Holding>(peeled_holdings) : vector_holdings);
    if (clusters)
        add(is_peeled ? std::span<const Holding>(peeled_cluster_holdings) : cluster_holdings);
    else if (width > 1)
        add(largest_holdings);
    const auto unheld = [&](uint32_t team, uint32_t cluster) {
        Rows rows = with_team(job, largest_team(job, team), width);
        rows.peels = like.peels;
        rows.cluster = cluster;
        return rows;
    };
    // Half of the shared memory leaves room for a second group.
    for (const uint64_t bytes = parked_bytes(job); const uint64_t share : {2, 1}) {
        Rows parked = clusters ? unheld(1024 / share, 8) : unheld(1024, 1);
        parked.parked = bytes == 0 ? 0 : (job.target.max_shared_bytes / share - spare_bytes) / bytes / 16 * 16;
        const int64_t least = int64_t{parked.team} * width * 4;
        // A shorter row leaves its threads little but the joining of their totals.
        const auto is_long = [=](Job& own) { return own.b.lt(own.b.i64(least), own.length); };
        if (parked.parked * parked.cluster <= std::max<int64_t>(covered, least)) continue;
        candidates.push_back({parked, clusters ? always : std::function<Value(Job&)>(is_long)});
        if (job.has_online_form) candidates.back().pays = {};
    }
    candidates.push_back({unheld(1024, 1), always});
    if (job.has_online_form && width > 1) candidates.back().pays = {};
    if (clusters) candidates.push_back({unheld(512, 8)});
}

/// Scalar loads keep up with memory if they are of whole words.
void list_peeled(const Job& job, uint32_t width, Candidates& candidates) {
    if (width < 8 || job.machine.has_cores()) return;
    for (const uint32_t team : {largest_team(job, job.target.subgroup_size), largest_team(job, block_threads)}) {
        const int64_t least = team > job.target.subgroup_size ? longest_for_a_subgroup * width : int64_t{team} * width;
        const int64_t most = team > job.target.subgroup_size ? narrow_limit : longest_for_a_subgroup * width;
        candidates.push_back(
            {Rows{.threads = job.group_of(block_threads), .team = team, .width = width, .peels = 1}, [=](Job& own) {
                 Builder& b = own.b;
                 return b.both(b.lt(b.i64(least), own.length), b.le(own.length, b.i64(most)));
             }});
    }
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
    const auto add_all = [&](std::span<const Holding> holdings, uint32_t width) {
        uint32_t covered = 0;
        for (const Holding& holding : holdings) {
            if (!may_hold(job) || holding.team > largest_team(job, holding.team) ||
                holding.team * holding.kept <= covered ||
                job.task.crosswise_leaves() * holding.kept * width > most_band_totals)
                continue;
            covered = holding.team * holding.kept;
            Rows held = with_team(job, holding.team, width);
            held.kept = holding.kept;
            held.bands = 1;
            // As many as a processor holds at once, since each leaves totals to be joined.
            add(held, (held_words(job, held) > most_held_words ? 512 : 1024) / held.threads);
        }
    };
    if (const uint32_t width = job.vectors_along(job.across).width; width > 1) add_all(band_holdings, width);
    add_all(scalar_band_holdings, 1);
}

/// A thread for each lane of a ragged range.
void list_ragged(Job& job, Candidates& candidates) {
    const uint32_t threads = job.group_of(block_threads);
    const uint32_t team = std::min(job.target.subgroup_size, threads);
    if (!job.machine.has_cores() && !Ranges{threads, team}.refusal(job).empty())
        candidates.push_back({Rows{.threads = threads, .team = team, .adapts = 1},
                              [=](Job& own) { return own.b.le(own.length, own.b.i64(team)); }});
    candidates.push_back({with_team(job, largest_team(job, block_threads), 1), always});
}

} // namespace

Value Rows::are_tiny(Job& job) {
    Builder& b = job.b;
    if (!may_deepen(job) || may_hold(job)) return b.boolean(false);
    Value has_long_runs = b.both(job.down_columns, b.le(b.i64(job.target.subgroup_size), job.extent(job.down)));
    return b.both(b.both(b.lt(b.i64(0), job.length), b.lt(job.length, b.i64(8))), b.negate(has_long_runs));
}

Value Rows::are_held(Job& job) {
    Candidates all;
    if (may_hold(job)) list(job, all);
    Value any = job.b.boolean(false);
    for (const Candidate& each : all) {
        const Rows& rows = std::get<Rows>(each.schedule);
        const bool is_parked = rows.parked != 0 && rows.cluster > 1;
        if ((rows.kept == 0 && !is_parked) || !each.pays || !rows.refusal(job).empty()) continue;
        // Fewer such rows would leave processors idle.
        Value are_enough = job.b.le(job.processors(2), job.b.mul(job.rows, job.b.i64(rows.cluster)));
        any = job.b.either(
            any, job.b.both(job.b.both(rows.fits(job), each.pays(job)), is_parked ? are_enough : always(job)));
    }
    return any;
}

void Rows::list(Job& job, Candidates& candidates) {
    if (!job.task.reduces()) return;
    if (job.joins) return candidates.push_back({with_team(job, largest_team(job, 1024), 1), always});
    if (job.task.crosswise_leaves() > 0) return job.in_pieces ? void() : list_bands(job, candidates);
    if (job.task.is_ragged() && !job.in_pieces && !job.task.keeps_order()) return list_ragged(job, candidates);
    for (const uint32_t kept : {3, 4, 7})
        if (may_deepen(job) && !may_hold(job))
            candidates.push_back(
                {Rows{.threads = job.group_of(block_threads), .kept = kept, .depth = std::bit_floor(16 / kept)},
                 are_tiny});
    Rows alone = with_team(job, 1, 1);
    alone.cut = job.in_pieces ? 64 : 0;
    const uint32_t widest = job.vectors_along(job.across).width;
    const uint32_t peeled = peeled_width(job);
    if (may_hold(job)) {
        // Other arrays are read a scalar at a time, at places that wide vectors would spread too far.
        const auto is_apart = [&](const Access* access) {
            return job.step_of(*access, job.across) == 1 && !job.is_dense(*access);
        };
        const Rows ends_apart{.width = std::min(peeled, std::ranges::any_of(job.in_memory(), is_apart) ? 4U : 8U),
                              .peels = 1};
        const auto stores_words = [&](const Access* access) {
            return access->writes && job.is_dense(*access) && abi::size_of(access->type) >= 4;
        };
        if (widest > 1) list_held(job, Rows{.width = widest}, 0, candidates);
        const bool is_deep = may_deepen(job) && std::ranges::any_of(job.in_memory(), stores_words);
        uint32_t covered = list_holdings(job, is_deep ? std::span<const Holding>(deep_holdings) : tiny_holdings, Rows(),
                                         0, candidates);
        candidates.push_back({alone, has_short_lines});
        covered = list_holdings(job, short_holdings, Rows(), covered, candidates);
        list_held(job, peeled > 1 ? ends_apart : Rows(), covered, candidates);
        if (peeled > 1) candidates.push_back({with_team(job, largest_team(job, 1024), 1), always});
    } else {
        candidates.push_back({alone, has_short_lines});
        if (widest > 1) list_streamed(job, widest, candidates);
        list_peeled(job, peeled, candidates);
        list_streamed(job, 1, candidates);
    }
    for (const uint32_t team : {32, 128, 1024}) {
        Rows other = with_team(job, largest_team(job, team), widest);
        other.cut = job.in_pieces ? 4096 : 0;
        candidates.push_back({other});
    }
}

} // namespace krn::schedule
