// Reductions whose rows read the same data, as filters and tables of distances do. Loads limit these, not memory, so a
// thread takes several rows and makes each load once for all of them.
#include "compiler/schedule/emit/sweeps.hpp"
#include "compiler/schedule/job.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::schedule {
namespace {

constexpr int64_t longest_slide = 4;
/// If a strip runs along `down` itself, a thread's rows lie this far apart, so that neighbours still read neighbours.
constexpr int64_t strip_lanes = 32;
constexpr uint32_t shortest_piece = 128;

struct Load {
    const Stage* stage;
    const Access* access;
};

bool moves(const Task& task, const Access& access, size_t axis) {
    return (access.depends >> task.axes[axis].index & 1) != 0;
}

/// How many steps along `inner` make one along `outer`, if a few do, and otherwise 0.
int64_t slide(Accesses& accesses, const Task& task, const Access& access, size_t outer, size_t inner) {
    const auto along_outer = access.position.slope(accesses.index(task.axes[outer].index));
    const auto along_inner = access.position.slope(accesses.index(task.axes[inner].index));
    if (!along_outer || !along_inner || along_inner->terms.empty()) return 0;
    for (int64_t steps = 1; steps <= longest_slide; ++steps)
        for (const int64_t sign : {1, -1})
            if (*along_outer == *along_inner * Polynomial::of(sign * steps)) return steps;
    return 0;
}

bool slides(Accesses& accesses, const Task& task, const Access& access, size_t outer) {
    for (size_t inner = task.outer_axes; inner < task.axes.size(); ++inner)
        if (slide(accesses, task, access, outer, inner) != 0) return true;
    return false;
}

/// The loads of the sweeps that move along the row. There are none unless other rows make each of them too.
std::vector<Load> shared_loads(Accesses& accesses, const Task& task) {
    std::vector<Load> loads;
    for (const Fusion::Member& member : task.members) {
        if (!task.sweeps(*member.stage)) continue;
        if (member.stage->role != Stage::Role::Reduce) return {};
        for (const Access& access : accesses.of(*member.stage).list) {
            if (access.writes || access.depends >> task.row_rank == 0) continue;
            bool is_shared = false;
            for (size_t axis = 0; axis < task.outer_axes; ++axis)
                is_shared |= !moves(task, access, axis) || slides(accesses, task, access, axis);
            if (!is_shared) return {};
            loads.push_back({member.stage, &access});
        }
    }
    return loads;
}

AxisRange unrolled_axes(const Task& task, const Strips& strips) {
    return task.window(strips.unrolled, strips.leading != 0);
}

/// The work that one trip of a thread's loop gives the cache, if it has `depth` rows along `deep`.
int64_t cost_of(Accesses& accesses, const Task& task, size_t down, const Strips& strips, std::span<const Load> loads,
                int64_t depth) {
    int64_t cost = 0;
    const auto [first, end] = unrolled_axes(task, strips);
    for (const auto& [stage, access] : loads) {
        int64_t window = 1;
        for (size_t axis = first; axis < end; ++axis)
            if (moves(task, *access, axis)) window *= *task.axes[axis].extent->integer();
        int64_t count = moves(task, *access, strips.deep) ? window * depth : window;
        for (size_t axis = first; axis < end; ++axis) {
            const int64_t steps = strips.deep == down ? 0 : slide(accesses, task, *access, strips.deep, axis);
            const int64_t extent = *task.axes[axis].extent->integer();
            if (steps != 0) count = std::min(count, window / extent * (extent + (depth - 1) * steps));
        }
        if (moves(task, *access, strips.broad)) count *= strips.breadth;
        const Movement between_threads = movement(accesses, *stage, *access, task.axes[down].index);
        cost += count * (between_threads == Movement::Still ? 1 : between_threads == Movement::Adjacent ? 2 : 16);
    }
    return cost;
}

/// Planes, strips along `deep`, strips along `broad`, and lanes.
Values thread_shape(Builder& b, const Strips& strips, size_t down, const Values& row_extents) {
    const auto [depth, deep, breadth, broad] = std::array{strips.depth, strips.deep, strips.breadth, strips.broad};
    Values planes;
    for (size_t axis = 0; axis < row_extents.size(); ++axis)
        if (axis != down && axis != deep && (breadth == 1 || axis != broad)) planes.push_back(row_extents[axis]);
    return {b.product(planes), b.cdiv(row_extents[deep], b.i64(deep == down ? depth * strip_lanes : depth)),
            breadth == 1 ? b.i64(1) : b.cdiv(row_extents[broad], b.i64(breadth)),
            deep == down ? b.i64(strip_lanes) : row_extents[down]};
}

/// Whether they have threads enough. An unrolled window has many loads in flight, and so needs fewer to hide their
/// wait.
Value fills_device(Job& job, const Strips& strips) {
    Builder& b = job.b;
    const Values shape = thread_shape(b, strips, job.down, job.task.extents(0, job.task.outer_axes));
    Value enough = job.processors(job.machine.resident_threads / (strips.unrolled > 0 ? 16 : 4));
    // Each group takes one piece, so the rows must still fill some.
    if (strips.cut != 0)
        enough = b.max(b.cdiv(enough, b.max(b.div(job.length, b.i64(strips.cut)), b.i64(1))), b.i64(strips.threads));
    return b.both(b.le(enough, b.product(shape)), b.le(b.i64(8), shape.back()));
}

class StripSweeps final : Sweeps {
public:
    StripSweeps(Emitter& emitter, const Strips& strips, size_t across, size_t down, const Cut& cut)
        : Sweeps(emitter, across, strips.width, cut, unrolled_axes(emitter.task, strips)) {
        if (cut.pieces) piece = e.below(e.group(1), pieces());
        e.shares_loads = true;
        least_at_once = 2;
        locate(strips, down);
    }
    using Sweeps::emit;

private:
    void locate(const Strips& strips, size_t down);
};

// The last strip moves back to lie within the rows, so a thread's rows are always a constant distance apart.
void StripSweeps::locate(const Strips& strips, size_t down) {
    const size_t outer = task.outer_axes;
    const size_t deep = strips.deep;
    const bool lengthwise = deep == down;
    const size_t broad = strips.breadth > 1 ? strips.broad : deep;
    const Values shape = thread_shape(b, strips, down, e.extents_of(0, outer, {}));
    Value slot = e.bounded(b.add(b.mul(e.group(0), b.i64(strips.threads)), e.thread()), most);
    const Values place = split_index(b, shape, within(slot, e.bounded(b.product(shape), most)));
    Point corner(outer);
    e.unflatten(corner, 0, outer, {down, deep, broad}, e.below(place[0], shape[0]));
    corner[down] = e.below(place[3], shape[3]);
    rows = {corner};
    owned = {b.boolean(true)};
    const auto stretch = [&](size_t axis, Value strip, int64_t count, int64_t apart) {
        Value span = b.i64(apart * count);
        Value start = e.bounded(b.mul(strip, span), most);
        Value first = b.min(start, e.bounded(b.sub(extents[axis], span), most));
        if (axis == down) first = b.add(first, place[3]);
        const std::vector<Point> before = std::exchange(rows, {});
        const Values was_owned = std::exchange(owned, {});
        for (int64_t k = 0; k < count; ++k) {
            for (size_t r = 0; r < before.size(); ++r) {
                rows.emplace_back(before[r])[axis] = b.add(first, b.i64(k * apart));
                owned.push_back(b.both(was_owned[r], b.le(start, rows.back()[axis])));
            }
        }
    };
    stretch(deep, place[1], strips.depth, lengthwise ? strip_lanes : 1);
    if (strips.breadth > 1) stretch(broad, place[2], strips.breadth, 1);
}

} // namespace

std::string Strips::summary(const Job& /*job*/) const {
    return fmt::format("{}{} rows for each thread", cut != 0 ? "a piece of " : "", depth * breadth);
}

void Strips::list(Job& job, Candidates& candidates) {
    const Task& task = job.task;
    if (job.machine.has_cores() || !job.narrow || !task.reduces()) return;
    if (job.in_pieces && (task.outer_axes > 1 || !task.has_one_line())) return;
    const std::vector<Load> loads = shared_loads(job.accesses, task);
    int64_t instructions = 0;
    uint64_t bytes = 0;
    for (const Fusion::Member& member : task.members) {
        instructions += static_cast<int64_t>(job.accesses.of(*member.stage).instructions);
        if (task.sweeps(*member.stage))
            for (const Scalar type : member.stage->instr->results) bytes += abi::size_of(type);
    }
    if (loads.empty() || instructions > largest_unrolled_body || bytes > 32) return;
    const auto down = static_cast<uint32_t>(job.down);
    const auto work = [&](const Strips& tried, int64_t depth) {
        return cost_of(job.accesses, task, down, tried, loads, depth);
    };
    // At equal cost a window's own axis is best, since the cache then serves what the registers do not.
    const auto rank = [&](Strips tried, uint32_t deep) {
        tried.deep = deep;
        const auto is_window = [&](const Load& load) { return slides(job.accesses, task, *load.access, deep); };
        return std::pair(work(tried, tried.depth), deep == down ? 1 : std::ranges::any_of(loads, is_window) ? 0 : 2);
    };
    const auto best_with = [&](bool leading) {
        Strips tried{job.group_of(128), bytes <= 4 && instructions <= 60 ? 8U : 4U, down};
        tried.leading = leading;
        tried.unrolled = job.window(tried.depth, leading).first;
        tried.cut = job.in_pieces ? shortest_piece : 0;
        for (auto axis = static_cast<uint32_t>(task.outer_axes); axis-- > 0;)
            if (rank(tried, axis) < rank(tried, tried.deep)) tried.deep = axis;
        return tried;
    };
    Strips best = best_with(false);
    if (job.in_pieces && best.unrolled > 0) return;
    // Of a window that is too large to unroll whole, the side that slides down the strip counts most.
    const Strips other = best_with(!job.in_pieces && !task.keeps_order());
    if (3 * work(other, other.depth) * work(best, 1) < 2 * work(best, best.depth) * work(other, 1)) best = other;
    const auto [unrolled, window] = job.window(best.depth, best.leading != 0);
    const int64_t least = work(best, best.depth);
    if (least == best.depth * work(best, 1)) return;

    const auto add = [&](Strips strips) {
        const auto pays = [strips](Job& own) { return fills_device(own, strips); };
        strips.width = job.vectors_along(job.across).width;
        if (strips.width > 1) candidates.push_back({strips, pays});
        strips.width = 1;
        candidates.push_back({strips, pays});
    };
    // A second axis takes many more registers, so it must save a third of the loads.
    Strips wider = best;
    wider.breadth = 4;
    const bool has_room =
        bytes <= 4 && unrolled > 0 && instructions * wider.depth * wider.breadth * window <= largest_unrolled;
    for (; wider.broad < task.outer_axes && has_room; ++wider.broad) {
        if (wider.broad == down || wider.broad == best.deep || 3 * work(wider, best.depth) > 2 * least * wider.breadth)
            continue;
        add(wider);
        break;
    }
    add(best);
    best.depth /= 2;
    candidates.push_back({best});
}

std::string_view Strips::refusal(Job& job) const {
    const Task& task = job.task;
    if (!job.narrow || !task.reduces() || shared_loads(job.accesses, task).empty())
        return "it is for reductions whose rows share their loads";
    if (deep >= task.outer_axes || broad >= task.outer_axes || (breadth > 1 && (broad == deep || broad == job.down)))
        return "`deep` and `broad` must be different axes of the result, and `broad` not the one that follows memory";
    if (depth == 0 || breadth == 0 || depth > 64 / breadth) return "a thread takes from 1 to 64 rows";
    if (unrolled > job.window(int64_t{depth} * breadth, leading != 0).first || (leading != 0 && task.keeps_order()))
        return "that many axes cannot be unrolled";
    if (job.in_pieces && !is_power_of_two(cut, 16, 4096)) return "`cut` must be a power of two from 16 to 4096";
    if (cut != 0 && unrolled > 0) return "that many axes cannot be unrolled";
    if (width > 1 && (unrolled > 0 || task.keeps_order())) return "these rows are read an element at a time";
    return job.refusal(threads, width, job.across);
}

Value Strips::fits(Job& job) const {
    Builder& b = job.b;
    Value is_deep = b.le(b.i64(depth * (deep == job.down ? strip_lanes : 1)), job.extent(deep));
    Value is_broad = breadth == 1 ? b.boolean(true) : b.le(b.i64(breadth), job.extent(broad));
    Value holds = b.both(b.both(is_deep, is_broad), job.is_aligned(job.vectors_along(job.across, width)));
    for (const GuardedLoad& guarded : job.task.guarded)
        holds = b.both(holds, b.lt(b.i64(0), job.kernel.roots.at(guarded.load->operands[0]).span));
    return holds;
}

Launch Strips::launch(Job& job) const {
    Builder& b = job.b;
    Value count = b.product(thread_shape(b, *this, job.down, job.task.extents(0, job.task.outer_axes)));
    Cut pieces;
    if (cut != 0) {
        Value wanted = b.div(job.processors(job.machine.resident_threads), b.max(count, b.i64(1)));
        pieces = Cut::of(job, wanted, b.i64(cut));
    }
    Launch launch{.threads = threads,
                  .groups = {b.cdiv(count, b.i64(threads))},
                  .emit = [pieces, strips = *this, across = job.across,
                           down = job.down](Emitter& e) { StripSweeps(e, strips, across, down, pieces).emit(); },
                  .vectors = job.vectors_along(job.across, width),
                  .knobs = pieces.knobs(),
                  .pieces = pieces.pieces};
    if (cut != 0) launch.groups.push_back(pieces.pieces);
    return launch;
}

Value Strips::want_pieces(Job job) {
    Builder& b = job.b;
    const auto is_any_picked = [&](bool in_pieces) {
        job.in_pieces = in_pieces;
        Candidates candidates;
        list(job, candidates);
        Value any = b.boolean(false);
        for (const auto& [schedule, pays] : candidates)
            if (const auto& strips = std::get<Strips>(schedule); pays && strips.refusal(job).empty())
                any = b.either(any, b.both(strips.fits(job), pays(job)));
        return any;
    };
    Value if_cut = is_any_picked(true);
    return b.both(if_cut, b.negate(is_any_picked(false)));
}

} // namespace krn::schedule
