// A thread runs a block of neighbouring points as straight code. That serves stencils, whose points share loads and
// values; steps whose tests and divisions fold away from the edges; and permutations, which turn in registers.
// A block that meets an edge runs point by point instead, as the stages were written.
#include "compiler/schedule/kinds/patches.hpp"

#include "compiler/ir/cloner.hpp"
#include "compiler/schedule/emit/unroller.hpp"
#include "compiler/schedule/kinds/tiles.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

constexpr int64_t vector_bytes = 16;
constexpr int64_t sector_bytes = 32;
/// Instructions of all a block's points, before any are shared or folded away.
constexpr int64_t largest_block = 200'000;
constexpr size_t most_divisors = 8;
constexpr size_t most_axes_tried = 4;

/// How many neighbours fill a vector. It is 1 if some store does not follow memory.
uint32_t natural_width(const Job& job) {
    int64_t widest = 2;
    for (const Access* access : job.in_memory()) {
        if ((access->depends >> job.task.axes[job.across].index & 1) == 0) continue;
        const int64_t step = access->writes ? job.step_of(*access, job.across).value_or(0) : 1;
        if (step < 1 || step > vector_bytes || (access->writes && !job.kernel.roots.at(access->root).aligned)) return 1;
        widest = std::max<int64_t>(widest, step * abi::size_of(access->type));
    }
    return std::bit_floor(static_cast<uint32_t>(std::max<int64_t>(vector_bytes / widest, 1)));
}

/// The sizes that put each row of each array on a vector's boundary, or a constant distance from one.
Vectors row_alignment(const Job& job, uint32_t width) {
    std::vector<Values> products;
    for (const Access* access : job.in_memory()) {
        for (const auto& [factors, coefficient] : access->position.terms) {
            Values sizes;
            std::ranges::copy_if(factors, std::back_inserter(sizes), [&](Value factor) {
                return job.accesses.is_host(factor) && !job.accesses.is_recomputed(factor);
            });
            if (!sizes.empty() && sizes.size() < factors.size() && coefficient % width != 0) products.push_back(sizes);
        }
    }
    Vectors vectors{.width = width};
    for (size_t degree = 1; degree <= job.task.rank; ++degree)
        for (const Values& sizes : products)
            if (sizes.size() == degree && std::ranges::find_first_of(sizes, vectors.multiples) == sizes.end())
                vectors.multiples.push_back(sizes.back());
    return vectors;
}

/// How far before the first point the blocks start, so that their stores fill whole sectors.
int64_t lead_of(const Job& job, uint32_t width) {
    for (const Access* access : job.in_memory())
        if (width > 1 && access->writes && job.step_of(*access, job.across) == 1)
            return access->position.constant_term() & (sector_bytes / abi::size_of(access->type) - 1);
    return 0;
}

Values divisors_of(const Job& job) {
    Values divisors;
    for (const Fusion::Member& member : job.task.members) {
        ir::walk(member.stage->body(), [&](const Instr* instr) {
            if (instr->kind != Kind::Compute || !abi::is_division(instr->op) || instr->type != Scalar::I64) return;
            Value divisor = instr->operands[1];
            if (!divisor->integer() && job.accesses.is_host(divisor) && std::ranges::count(divisors, divisor) == 0 &&
                divisors.size() < most_divisors)
                divisors.push_back(divisor);
        });
    }
    return divisors;
}

/// What a run of points along one axis comes to.
struct Trial {
    Unroller::Counts counts;

    Trial(const Job& job, size_t axis, int64_t count);
    bool reads_windows() const {
        return std::ranges::any_of(counts.loads, [](const auto& root) { return root.second > 1; });
    }
};

Trial::Trial(const Job& job, size_t axis, int64_t count) {
    ir::Function function;
    Builder b(function);
    Cloner host(b);
    host.outside = [&](Value value) {
        const ir::ParameterFacts facts{job.kernel.sizes.contains(value) ? 0 : -narrow_limit, narrow_limit};
        Value copy = job.accesses.is_recomputed(value) ? host.copy_onto(value, host(value->operands))
                                                       : function.add_parameter(value->type, {}, facts);
        return host.copies[value] = copy;
    };
    host(job.task.inputs);
    std::vector<Interior::Axis> axes;
    Point first;
    for (const Task::Axis& each : job.task.axes) {
        const int64_t size = axes.size() == axis ? count : 1;
        axes.push_back({function.add_parameter(Scalar::I64, {}, {0, narrow_limit}), size, size, host(each.extent)});
        first.push_back(b.mul(axes.back().atom, b.i64(size)));
    }
    Interior interior(b, axes);
    for (Value divisor : divisors_of(job))
        interior.reciprocals[host(divisor)] = {function.add_parameter(Scalar::U32, {}),
                                               function.add_parameter(Scalar::U32, {})};
    std::vector<Point> points(count, first);
    for (int64_t k = 0; k < count; ++k) points[k][axis] = b.add(first[axis], b.i64(k));
    Unroller unroller(job.task, b, interior, [&](Value value) { return host(value); });
    unroller.run(function.body, points, 1);
    counts = unroller.counts;
}

/// The loads that four points along the axis save, in the arrays that one point reads at several places.
int64_t loads_saved(const Job& job, const Trial& one, size_t axis) {
    if (job.extent(axis)->integer().value_or(INT64_MAX) < 8 || !one.reads_windows()) return 0;
    Trial four(job, axis, 4);
    int64_t saved = 0;
    for (const auto& [root, count] : one.counts.loads) {
        const int64_t together = four.counts.loads[root];
        // What all the points read alike, as a filter's weights, is cheap anyway.
        if (count > 1 && together > count) saved += 4 * count - together;
    }
    return saved;
}

/// Whether the stages have a branch, or a division, a `min` or a `max` of indices.
bool has_cases(const Job& job) {
    return std::ranges::any_of(job.task.members, [](const Fusion::Member& member) {
        return ir::contains(member.stage->body(), [](const Instr* instr) {
            const bool picks = instr->is(Op::Min) || instr->is(Op::Max) || abi::is_division(instr->op);
            return instr->kind == Kind::If || (picks && instr->type == Scalar::I64);
        });
    });
}

Value fills_device(Job& job, const Patches& patches) {
    if (job.machine.has_cores()) return always(job);
    Value points = job.b.product(job.task.extents(0, job.task.axes.size()));
    return job.b.le(job.processors(int64_t{job.machine.resident_threads} / 4 * patches.width * patches.depth), points);
}

/// Whether the sizes give the device blocks enough, and leave few of those at the edges.
Value has_room(Job& job, const Patches& patches, int64_t least_rows) {
    Builder& b = job.b;
    Value least_columns = b.i64(4 * int64_t{job.machine.has_cores() ? patches.threads : patches.width});
    return b.both(fills_device(job, patches), b.both(b.le(least_columns, job.extent(job.across)),
                                                     b.le(b.i64(least_rows), job.extent(patches.deep))));
}

void add(const Job& job, Candidates& candidates, Patches patches, int64_t least_rows) {
    const int64_t size = *unrolled_size(job.task, job.accesses);
    while (size * patches.width * patches.depth > largest_block) patches.depth /= 2;
    patches.aligned = patches.aligned != 0 && patches.width > 1;
    patches.together = std::min(patches.together, patches.depth);
    candidates.push_back({patches, [=](Job& own) { return has_room(own, patches, least_rows); }});
}

uint32_t continuation(const Job& job, const Access& access, size_t axis) {
    return static_cast<uint32_t>(job.step_of(access, axis) == 1 ? job.continuation(access, axis) : axis);
}

/// A permutation that keeps a short last axis. A thread goes on where its loads do, and its neighbours where the
/// stores do, so that both fill whole sectors.
bool list_shuffled(Job& job, Candidates& candidates) {
    const std::vector<const Access*> all = job.in_memory();
    if (job.machine.has_cores() || all.size() != 2 || all[0]->writes) return false;
    const uint32_t deep = continuation(job, *all[0], job.across);
    const uint32_t broad = continuation(job, *all[1], job.across);
    if (deep == broad || deep == job.across || broad == job.across) return false;
    const int64_t longest = sector_bytes / 2 / abi::size_of(all[0]->type);
    for (uint32_t width = natural_width(job); width > 1; width /= 2) {
        const Patches patches{job.group_of(block_threads), width, 8, deep, broad, 8, 8, 1};
        candidates.push_back({patches, [=](Job& own) {
                                  Builder& b = own.b;
                                  return b.both(b.le(own.extent(own.across), b.i64(longest)),
                                                b.both(fills_device(own, patches), b.le(b.i64(8), own.extent(deep))));
                              }});
    }
    return true;
}

/// Square blocks. Loads gain most from long runs, so a group goes on along the axis that follows `deep` in them.
void list_turned(Job& job, const Transposed& found, Candidates& candidates) {
    const auto deep = static_cast<uint32_t>(found.down);
    uint32_t broad = deep;
    for (const Access* access : job.in_memory())
        if (access->instr == found.loads[0]) broad = continuation(job, *access, deep);
    if (broad == job.across) broad = deep;
    const uint32_t widest = job.machine.has_cores() ? 1 : natural_width(job);
    const uint32_t shortest = std::max(widest > 4 ? widest / 4 : widest, 2U);
    for (uint32_t side = widest; side >= shortest; side /= 2) {
        const Patches patches{job.group_of(block_threads), side, side, deep, broad, 8, side, 1};
        const auto pays = [=](Job& own) {
            Builder& b = own.b;
            Value ends = b.either(own.extent(own.across), own.extent(deep));
            Value is_whole = b.both(fills_device(own, patches), b.eq(b.both(ends, b.i64(side - 1)), b.i64(0)));
            // Where large tiles suit the sizes, only wide vectors of narrow scalars beat them.
            return widest > 4 && side >= 4 ? is_whole : b.both(is_whole, b.negate(suits_large_tiles(own, deep)));
        };
        candidates.push_back({patches});
        if (widest >= 4) candidates.back().pays = pays;
    }
}

/// `shared` is how many of its loads a point finds that the one before it has made.
void list_stencil(Job& job, Patches patches, int64_t shared, Candidates& candidates) {
    const auto with = [&](uint32_t depth, uint32_t together, int64_t least_rows) {
        patches.depth = depth;
        patches.together = together;
        add(job, candidates, patches, least_rows);
    };
    // A deeper block saves loads, and costs registers and time at the edges.
    const bool is_light = shared <= 3;
    const bool has_planes = patches.broad != patches.deep;
    if (job.machine.has_cores()) return with(has_planes ? 2 : 4, 1, 16);
    // Pairs save too few loads to make up for a second edge in each short row.
    if (is_light && has_planes && patches.width <= 2 && !has_cases(job)) return;
    // Eight halves take as many registers as eight floats once they are widened, which leaves none for depth.
    const bool is_halved = !is_light && has_planes && patches.width > 4;
    if (is_halved) patches.width = 4;
    if (is_light && patches.width > 1) {
        with(2, 2, 64);
        with(1, 1, 1);
    } else if (patches.width > 1) {
        if (has_planes && !has_cases(job)) with(16, 1, 256);
        with(has_planes && !is_halved ? 2 : 4, 1, 16);
    }
    // Where rows are not aligned, a thread's neighbouring stores each fill only part of a sector.
    patches.aligned = 0;
    patches.width = is_light ? 1 : std::min(patches.width, 2U);
    if (is_light) patches.lanes = 128;
    if (!has_planes) with(8, is_light ? 8 : 1, 128);
}

} // namespace

std::string Patches::summary(const Job& /*job*/) const {
    return fmt::format("blocks of {} x {} points, with the edges apart", depth, width);
}

void Patches::list(Job& job, Candidates& candidates) {
    const Task& task = job.task;
    if (!job.narrow || task.reduces() || task.axes.empty() || task.first().role == Stage::Role::Groups) return;
    if (!unrolled_size(task, job.accesses)) return;
    if (const Transposed found = find_transposed(job); !found.loads.empty()) return list_turned(job, found, candidates);
    if (list_shuffled(job, candidates)) return;
    const Trial one(job, job.across, 1);
    if (one.counts.speculated_functions > 2) return;

    // The outermost of the axes that share most, since its neighbours are the least likely to be in a cache.
    const auto down = static_cast<uint32_t>(job.down);
    Patches best{job.group_of(128), job.machine.has_cores() ? 1 : natural_width(job), 1, down, down, 32, 1, 1};
    int64_t most_saved = 0;
    for (size_t back = 1; back <= std::min(task.axes.size(), most_axes_tried); ++back) {
        const auto axis = static_cast<uint32_t>(task.axes.size() - back);
        const int64_t saved = axis == job.across ? 0 : loads_saved(job, one, axis);
        if (saved == 0 || saved < most_saved) continue;
        best.broad = most_saved > 0 ? best.deep : axis;
        best.deep = axis;
        most_saved = saved;
    }
    // Accesses under conditions stay single, and a thread's neighbours would only spread them out.
    if (one.counts.guarded_accesses > 0) best.width = 1;
    if (most_saved > 0) return list_stencil(job, best, most_saved / 3, candidates);
    if (job.machine.has_cores()) {
        if (has_cases(job) && one.reads_windows()) add(job, candidates, best, 1);
    } else if (best.width > 1 && job.vectors_along(job.across).width == 1 && (has_cases(job) || one.reads_windows())) {
        best.depth = best.together = task.axes.size() > 1 ? 2 : 1;
        best.lanes = 128;
        add(job, candidates, best, 16);
        if (Flat::takes_odd_rows(job))
            candidates.back().pays = [best, has_room = candidates.back().pays](Job& own) {
                return own.b.both(has_room(own), own.is_aligned({best.width, {own.extent(own.across)}}));
            };
        // With many arrays to write, a thread for each point has accesses enough in flight.
        if (std::ranges::count_if(job.in_memory(), &Access::writes) > 4) candidates.back().pays = {};
    }
}

std::string_view Patches::refusal(Job& job) const {
    const Task& task = job.task;
    const size_t count = task.axes.size();
    if (task.reduces() || count == 0) return "it is for points, with no reduction";
    if (const std::string_view reason = job.refusal(threads); !reason.empty()) return reason;
    const auto size = unrolled_size(task, job.accesses);
    if (!size || !job.narrow || job.kernel.settings.sanitize) return "these points need a thread each";
    if (deep >= count || broad >= count || (count > 1 ? deep == job.across || broad == job.across : depth != 1))
        return "`deep` and `broad` must be axes that do not follow memory";
    if (!is_power_of_two(width, 1, job.machine.has_cores() ? 1 : 16) || !is_power_of_two(depth, 1, 32) ||
        !is_power_of_two(together, 1, depth) || !is_power_of_two(lanes, 1, 1024) ||
        *size * width * depth > largest_block || threads < job.target.subgroup_size)
        return "a block's sides must be small powers of two, and `threads` must fill a sub-group";
    return {};
}

Value Patches::fits(Job& job) const {
    Builder& b = job.b;
    const int64_t lead = lead_of(job, width);
    Value is_wide = lead == 0 ? always(job) : b.le(b.i64(lead), job.extent(job.across));
    return b.both(is_wide, job.is_aligned(row_alignment(job, aligned != 0 ? width : 1)));
}

Launch Patches::launch(Job& job) const {
    Builder& b = job.b;
    PatchCode code{*this, job.across, lead_of(job, width)};
    Launch launch{
        .threads = threads, .vectors = row_alignment(job, aligned != 0 ? width : 1), .threads_end_alone = true};
    for (Value divisor : divisors_of(job)) {
        const Reciprocal& own = code.reciprocals.emplace_back(divisor, Reciprocal::of(b, divisor)).second;
        launch.knobs.insert(launch.knobs.end(), {own.factor, own.shift});
    }
    const Values shape = code.shape(b, job.task.extents(0, job.task.axes.size()));
    if (job.machine.has_cores()) {
        launch.groups = {b.mul(shape[1], shape[2]), b.cdiv(job.extent(job.across), b.i64(PatchCode::columns_in_a_run)),
                         shape[0]};
        launch.emit = [code](Emitter& e) { code.on_core(e); };
        return launch;
    }
    Value columns = b.cdiv(b.add(job.extent(job.across), b.i64(code.lead)), b.i64(width));
    Value is_one_tile = b.either(b.le(columns, b.i64(2 * lanes)), b.lt(b.product(shape), b.i64(threads / lanes + 1)));
    code.lanes = b.select(is_one_tile, b.max(columns, b.i64(1)), b.i64(lanes));
    Value tiles = b.cdiv(columns, code.lanes);
    code.tiles = b.max(tiles, b.i64(1));
    launch.knobs.insert(launch.knobs.end(), {code.lanes, code.tiles});
    launch.groups = {b.mul(tiles, b.cdiv(b.mul(b.product(shape), code.lanes), b.i64(threads)))};
    code.turns = !find_transposed(job).loads.empty();
    launch.emit = [code](Emitter& e) { code.on_gpu(e); };
    return launch;
}

} // namespace krn::schedule
