// Threads go through all the axes as one run, so that their stores are neighbours, and fill vectors, whatever the
// lengths of the axes: in a batch of 3 x 3 matrices, say, or in rows of 1001.
#include "compiler/schedule/emit/run.hpp"
#include "compiler/schedule/job.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <numeric>

namespace krn::schedule {
namespace {

constexpr int64_t longest_side = 8;
/// A longer body keeps enough loads in flight by itself.
constexpr size_t longest_repeated_body = 120;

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

void Flat::list(Job& job, Candidates& candidates) {
    const Task& task = job.task;
    if (job.machine.has_cores() || !Flat().refusal(job).empty()) return;
    const auto is_scattered = [&](const Access* access) { return access->writes && !job.is_dense(*access); };
    if (std::ranges::any_of(job.in_memory(), is_scattered) || !has_short_axes(job)) return;
    if (job.across + 1 == task.axes.size() && job.vectors_along(job.across).width > 1) return;
    size_t instructions = 0;
    for (const Fusion::Member& member : task.members) instructions += job.accesses.of(*member.stage).instructions;
    const uint32_t depth = instructions <= longest_repeated_body ? 4 : 1;
    candidates.push_back({Flat{job.group_of(block_threads), 1, depth}, always});
    candidates.push_back({Flat{job.group_of(block_threads), 1, 2}});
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
