// Threads go through all the axes as one run, so that their stores are neighbours, and fill vectors, whatever the
// lengths of the axes: in a batch of 3 x 3 matrices, say, or in rows of 1001.
#include "compiler/schedule/emit/run.hpp"
#include "compiler/schedule/kinds/tiles.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <numeric>

namespace krn::schedule {
namespace {

constexpr int64_t longest_side = 8;
constexpr uint32_t vector_bytes = 16;
/// A longer body keeps enough loads in flight by itself.
constexpr size_t longest_repeated_body = 200;
/// A sub-group's loads then meet few lines of the cache, each of which its neighbours use too.
constexpr int64_t shortest_turned_side = 32;
/// A plane that is read several times over must stay in the cache meanwhile.
constexpr int64_t largest_plane_bytes = 1 << 20;

size_t size_of(const Job& job) {
    size_t instructions = 0;
    for (const Fusion::Member& member : job.task.members) instructions += job.accesses.of(*member.stage).instructions;
    return instructions;
}

bool stores_densely(Job& job) {
    const auto is_scattered = [&](const Access* access) { return access->writes && !job.is_dense(*access); };
    return !job.machine.has_cores() && Flat().refusal(job).empty() &&
           std::ranges::none_of(job.in_memory(), is_scattered);
}

/// With no vectors to load, a thread's neighbours would only spread its loads out, so it takes a word at a time.
Flat best_for(const Job& job, bool loads_vectors) {
    uint32_t widest = 2;
    for (const Access* access : job.in_memory())
        if (job.is_dense(*access)) widest = std::max(widest, abi::size_of(access->type));
    const uint32_t threads = job.group_of(block_threads);
    if (size_of(job) > longest_repeated_body) return {threads};
    return loads_vectors ? Flat{threads, vector_bytes / widest} : Flat{threads, std::max(4 / widest, 1U), 4};
}

/// A load that follows memory along the last axis but one, and moves along the last too.
const Access* turned_load(const Job& job) {
    const size_t last = job.task.axes.size() - 1;
    for (const Access* access : job.in_memory())
        if (!access->writes && job.step_of(*access, last - 1) == 1 && job.step_of(*access, last).value_or(2) > 1)
            return access;
    return nullptr;
}

/// For a permutation of the last two axes.
Value has_thin_planes(Job& job, int64_t size) {
    Builder& b = job.b;
    Value columns = job.task.axes.back().extent;
    Value rows = job.task.axes.end()[-2].extent;
    Value rereads =
        b.both(b.le(rows, b.i64(vector_bytes / size)), b.le(b.mul(rows, columns), b.i64(largest_plane_bytes / size)));
    return b.either(b.le(columns, b.i64(shortest_turned_side)), rereads);
}

/// Whether every axis but the first is short, and each load stays near along those.
bool has_short_axes(const Job& job) {
    for (size_t axis = 1; axis < job.task.axes.size(); ++axis) {
        const int64_t size = job.extent(axis)->integer().value_or(0);
        const auto is_far = [&](const Access* access) { return !job.step_of(*access, axis); };
        if (size < 1 || size > longest_side || std::ranges::any_of(job.in_memory(), is_far)) return false;
    }
    return true;
}

void emit(Emitter& e, const Run& all, int64_t width, int64_t depth) {
    Builder& b = e.b;
    const int64_t threads = e.function.threads;
    Value count = all.length(e);
    Value slot = e.bounded(b.add(b.mul(e.group(0), b.i64(threads * depth)), e.thread()), e.most / width + 1024);
    Value first = b.mul(slot, b.i64(width));
    const auto place = [&](Value number) {
        return b.add(first,
                     b.add(b.mul(b.div(number, b.i64(width)), b.i64(threads * width)), b.rem(number, b.i64(width))));
    };
    const auto run = [&](Value from, int64_t times) {
        std::vector<Point> points(times, Point(e.extents.size()));
        for (int64_t k = 0; k < times; ++k) all.place(e, points[k], e.below(place(b.add(from, b.i64(k))), count));
        e.run_all(points);
    };
    e.when(
        b.lt(place(b.i64(width * depth - 1)), count), [&] { run(b.i64(0), width * depth); },
        [&] {
            if (width * depth == 1) return;
            e.loop(b.i64(0), b.i64(width * depth), b.i64(1),
                   [&](Value number) { e.when(b.lt(place(number), count), [&] { run(number, 1); }); });
        });
}

} // namespace

std::string Flat::summary(const Job& /*job*/) const {
    return fmt::format("the axes as one run, {} at a time for each thread", width * depth);
}

bool Flat::takes_odd_rows(Job& job) {
    if (!stores_densely(job) || size_of(job) > longest_repeated_body) return false;
    const auto loops = [&](const Fusion::Member& member) { return job.accesses.of(*member.stage).has_loops; };
    const auto follows_memory = [&](const Access* access) {
        const bool moves = (access->depends >> job.task.axes[job.across].index & 1) != 0;
        return !moves || std::abs(job.step_of(*access, job.across).value_or(0)) == 1;
    };
    return job.across + 1 == job.task.axes.size() && std::ranges::none_of(job.task.members, loops) &&
           std::ranges::all_of(job.in_memory(), follows_memory);
}

void Flat::list(Job& job, Candidates& candidates) {
    if (!stores_densely(job)) return;
    const size_t last = job.task.axes.size() - 1;
    const Vectors vectors = job.vectors_along(job.across);
    const auto is_vector = [&](const Access* access) {
        return !access->writes && access->always && job.is_dense(*access);
    };
    const Flat best = best_for(job, has_short_axes(job) || std::ranges::any_of(job.in_memory(), is_vector));
    const auto add_for_thin_planes = [&](Scalar type) {
        candidates.push_back({best, [=](Job& own) { return has_thin_planes(own, abi::size_of(type)); }});
    };
    if (has_short_axes(job)) {
        if (job.across != last || vectors.width == 1) candidates.push_back({best, always});
    } else if (const Transposed found = find_transposed(job); !found.loads.empty()) {
        if (job.across == last && found.down + 1 == last) add_for_thin_planes(found.loads[0]->type);
    } else if (const Access* load = turned_load(job); load && vectors.width == 1) {
        // Along a side of a constant few elements, neither direction counts as strided.
        add_for_thin_planes(load->type);
    } else if (takes_odd_rows(job) && (vectors.width == 1 || !vectors.multiples.empty())) {
        candidates.push_back({best, [=](Job& own) {
                                  Value has_vectors =
                                      own.b.both(own.b.boolean(vectors.width > 1), own.is_aligned(vectors));
                                  return own.b.negate(own.b.either(has_vectors, suits_shuffled_tiles(own)));
                              }});
    }
    candidates.push_back({Flat{best.threads, best.width, 2}});
}

std::string_view Flat::refusal(Job& job) const {
    const Task& task = job.task;
    if (task.reduces() || task.axes.size() < 2 || task.first().role != Stage::Role::Update ||
        task.first().has_effects || !job.narrow || job.kernel.settings.sanitize)
        return "it is for assignments over several axes, with no reduction";
    if (!is_power_of_two(width, 1, 16) || !is_power_of_two(depth, 1, 16 / width) || threads > 4096 / depth)
        return "`width` and `depth` must be powers of two, together up to 16, and `depth` at most 4096 / `threads`";
    return job.refusal(threads);
}

Value Flat::fits(Job& job) const { return always(job); }

Launch Flat::launch(Job& job) const {
    Builder& b = job.b;
    std::vector<size_t> axes(job.task.axes.size());
    std::iota(axes.begin(), axes.end(), 0);
    Launch launch{.threads = threads,
                  .groups = {b.cdiv(b.product(job.task.extents(0, axes.size())), b.i64(threads * width * depth))},
                  .threads_end_alone = true};
    launch.emit = [all = Run(job, axes, launch), own = *this](Emitter& e) { emit(e, all, own.width, own.depth); };
    return launch;
}

} // namespace krn::schedule
