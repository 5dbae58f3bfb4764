#include "compiler/schedule/kinds/tree.hpp"

#include "compiler/array/portable/order.hpp"
#include "compiler/schedule/job.hpp"
#include "compiler/schedule/kinds/rows.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

struct Holding {
    uint32_t team;
    uint32_t depth;
    uint32_t cluster = 1;
};
constexpr Holding vector_holdings[] = {{4, 1},  {8, 1},   {16, 1},  {32, 1},  {32, 2},   {32, 4},
                                       {64, 4}, {128, 4}, {256, 4}, {512, 4}, {1024, 4}, {1024, 8}};
constexpr Holding scalar_holdings[] = {{4, 4}, {16, 4}, {32, 8}, {128, 8}, {512, 8}, {1024, 16}};
constexpr Holding vector_clusters[] = {{256, 4, 4}, {256, 4, 8}, {256, 8, 8}, {512, 8, 8}, {1024, 8, 8}};
constexpr Holding scalar_clusters[] = {{256, 16, 4}, {256, 16, 8}, {256, 32, 8}, {512, 32, 8}};
/// With one sweep, a row of more vectors than these is streamed, and one of more than those gets a whole group.
constexpr int64_t longest_held_once = 128;
constexpr int64_t longest_for_a_subgroup = 1024;
/// Of all the copies of a body that run in step.
constexpr size_t most_instructions = 800;
constexpr int64_t longest_piece = 1 << 20;

size_t last_axis(const Job& job) { return job.task.axes.size() - 1; }

struct Survey : RowWork {
    explicit Survey(const Job& job) : RowWork(job) {
        ++instructions;
        may_repeat &= !has_effects && !relies;
    }

    bool may_hold(const Job& job) const { return may_repeat && job.narrow && !job.in_pieces && instructions < 300; }
    uint32_t depth(uint32_t wanted, uint32_t width) const {
        return std::clamp<uint32_t>(std::bit_floor(most_instructions / instructions / width), 1, wanted);
    }
};

Vectors vectors_of(const Job& job, uint32_t width) {
    Vectors vectors = job.vectors_along(last_axis(job), width);
    Value columns = job.extent(last_axis(job));
    if (vectors.width > 1 && std::ranges::count(vectors.multiples, columns) == 0) vectors.multiples.push_back(columns);
    return vectors;
}

/// Two rounds of shuffles join a team.
uint32_t largest_team(const Job& job, uint32_t wanted) {
    return std::min({wanted, job.group_of(wanted), job.target.subgroup_size * job.target.subgroup_size});
}

Tree with_team(const Job& job, uint32_t team, uint32_t width, uint32_t depth) {
    const uint32_t least = job.task.outer_axes == 0 ? 1 : job.group_of(team == 1 ? block_threads : 128);
    return {.threads = std::max(team, least), .team = team, .width = width, .depth = depth};
}

/// Whether the rows are so short, or lie so, that neighbouring threads had better take neighbouring rows.
Value pays_alone(Job& job) {
    Builder& b = job.b;
    Value is_short = b.le(job.length, b.i64(job.machine.has_cores() ? 16 : 8));
    if (job.task.outer_axes == 0) return is_short;
    // Fewer would leave most of each line of the cache to the threads of other pieces.
    Value are_enough = job.joins ? b.le(job.processors(job.machine.has_cores() ? 2 : 64), job.rows)
                                 : b.le(b.i64(job.machine.has_cores() ? 8 : 16), job.extent(job.down));
    return b.either(is_short, b.both(job.down_columns, are_enough));
}

bool slides(const Job& job, const Tree& tree) {
    return tree.held != 0 && tree.width == 1 && tree.team > 2 * job.target.subgroup_size;
}

uint32_t words_of(const Job& job, uint32_t width, uint32_t depth) {
    return held_words(job, {.width = width, .kept = depth});
}

std::vector<Holding> holdings_for(const Job& job, const Survey& survey, uint32_t width) {
    using Holdings = std::span<const Holding>;
    const Holdings lone = width > 1 ? Holdings(vector_holdings) : scalar_holdings;
    std::vector<Holding> all(lone.begin(), lone.end());
    if (job.machine.largest_cluster < 8 || survey.sweeps == 1 || !may_cluster(job)) return all;
    std::erase_if(all, [](const Holding& each) { return each.team > 512; });
    for (const Holding& each : width > 1 ? Holdings(vector_clusters) : scalar_clusters)
        if (words_of(job, width, each.depth) <= most_held_words * (each.team <= 256 ? 2 : 1)) all.push_back(each);
    return all;
}

void list_teams(const Job& job, const Survey& survey, uint32_t width, Candidates& candidates) {
    for (const auto [team, depth, cluster] : holdings_for(job, survey, width)) {
        // The row may take half of a processor's registers.
        if (!survey.may_hold(job) || team > largest_team(job, team) ||
            team * depth * (width > 1 ? 16 : 4) > job.machine.register_kib * 512 ||
            (survey.sweeps == 1 && team * depth > longest_held_once))
            break;
        Tree held = with_team(job, team, width, depth);
        held.held = cluster;
        candidates.push_back({held, always});
    }
    const uint32_t depth = survey.depth(width > 1 ? 4 : job.in_pieces && !job.machine.has_cores() ? 16 : 8, width);
    const uint32_t lanes = largest_team(job, job.target.subgroup_size);
    const bool is_long = survey.sweeps > 1 && survey.may_hold(job);
    Tree whole = with_team(job, largest_team(job, is_long || job.joins ? 1024 : block_threads), width, depth);
    if (!job.in_pieces && !is_long && whole.team > lanes && job.task.outer_axes > 0)
        candidates.push_back({with_team(job, lanes, width, depth), [=](Job& own) {
                                  return own.b.le(own.length, own.b.i64(longest_for_a_subgroup * width));
                              }});
    whole.cut = job.in_pieces ? 4096 : 0;
    candidates.push_back({whole, always});
}

} // namespace

bool Tree::is_required(const Job& job) {
    return std::ranges::any_of(
               job.task.members,
               [&](const Fusion::Member& each) { return needs_fixed_order(job.kernel, *each.stage); }) &&
           job.task.reduces();
}

std::string Tree::summary(const Job& /*job*/) const {
    return fmt::format("{} for each {}, in a fixed order{}", team == 1 ? "a thread" : fmt::format("{} threads", team),
                       cut != 0 ? "piece of a row" : "row",
                       held > 1    ? fmt::format(", held in the registers of {} groups", held)
                       : held != 0 ? ", held in registers"
                                   : "");
}

void Tree::list(Job& job, Candidates& candidates) {
    if (!is_required(job)) return;
    const Survey survey(job);
    Tree alone = with_team(job, 1, 1, survey.depth(8, 1));
    alone.cut = job.in_pieces ? 64 : 0;
    candidates.push_back({alone, pays_alone});
    const uint32_t widest = job.joins ? 1 : job.vectors_along(last_axis(job)).width;
    if (widest > 1) list_teams(job, survey, widest, candidates);
    list_teams(job, survey, 1, candidates);
}

std::string_view Tree::refusal(Job& job) const {
    const uint32_t lanes = job.target.subgroup_size;
    if (!is_required(job)) return "it is for the reductions whose order `--fp portable` fixes";
    if (!is_power_of_two(team, 1, std::min(threads, lanes * lanes)) || (team > 1 && threads < lanes && team != threads))
        return "`team` must be a power of two, up to `threads` and the square of a sub-group";
    if (!is_power_of_two(depth, 1, 32)) return "`depth` must be a power of two, up to 32";
    if (held != 0 && !Survey(job).may_hold(job)) return "these rows cannot be held";
    if (held > 1 && (!is_power_of_two(held, 2, job.machine.largest_cluster) || team != threads || team < lanes ||
                     !may_cluster(job)))
        return "these rows cannot be held by a cluster of that size";
    if (held == 0 && team > 1 && team < lanes) return "a team that is part of a sub-group must hold its row";
    if (job.in_pieces && !is_power_of_two(cut, 16, 4096)) return "`cut` must be a power of two from 16 to 4096";
    return job.refusal(threads, width, last_axis(job));
}

Value Tree::fits(Job& job) const {
    Builder& b = job.b;
    Value aligned = job.is_aligned(vectors_of(job, width));
    if (held == 0) return aligned;
    if (held > 1) aligned = b.both(aligned, b.le(job.rows, b.i64(narrow_limit / held)));
    const int64_t least = slides(job, *this) ? job.target.subgroup_size * depth : 1;
    return b.both(b.both(aligned, b.le(b.i64(least), job.length)),
                  b.le(job.length, b.i64(held * team * depth * width)));
}

Launch Tree::launch(Job& job) const {
    Builder& b = job.b;
    const size_t outer = job.task.outer_axes;
    const bool has_cores = job.machine.has_cores();
    TreeCode code{*this, job.down, has_cores && team == 1 && outer > 1, Survey(job).may_repeat};
    code.slides = slides(job, *this);
    Value teams = b.i64(threads / team);
    Values groups{b.cdiv(code.by_planes ? job.extent(job.down) : job.rows, teams), b.i64(1),
                  code.by_planes ? b.product(job.task.extents(0, outer, {job.down})) : b.i64(1)};
    if (held > 1) {
        groups[0] = b.mul(groups[0], b.i64(held));
        // A processor must hold several groups, so that one loads while another waits.
        code.registers = std::min(2 * std::max(std::bit_ceil(words_of(job, width, depth)), most_held_words),
                                  job.machine.register_kib * 256 / threads);
    }
    if (cut != 0) {
        Value wanted = job.processors(has_cores ? 8 : 4 * job.machine.resident_threads / block_threads);
        wanted = b.cdiv(wanted, b.max(b.mul(groups[0], groups[2]), b.i64(1)));
        Value bits = job.bits_for(b.cdiv(job.length, wanted), b.i64(std::countr_zero(uint64_t{longest_piece})));
        Value chunk = b.max(b.compute(Op::Shl, {b.i64(1), bits}), b.i64(cut));
        groups[1] = b.max(b.cdiv(job.length, chunk), b.i64(1));
        code.cut = {.chunk = chunk,
                    .pieces = groups[1],
                    .column_pieces = groups[1],
                    .lines = b.i64(1),
                    .partials = job.partials};
    }
    return {.threads = threads,
            .groups = groups,
            .emit = code,
            .vectors = vectors_of(job, width),
            .knobs = code.cut.knobs(),
            .pieces = code.cut.pieces};
}

} // namespace krn::schedule
