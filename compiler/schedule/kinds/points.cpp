#include "compiler/schedule/emit/emitter.hpp"
#include "compiler/schedule/kinds/tiles.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

/// How many instructions run, if that is a constant and no access stands under a condition.
std::optional<int64_t> unrolled_size(const Block& block, const StageAccesses& accesses) {
    const auto is_access = [&](const Instr* instr) {
        return std::ranges::count(accesses.list, instr, &Access::instr) != 0;
    };
    int64_t size = 0;
    for (const Instr* instr : block) {
        int64_t trips = 1;
        if (instr->kind == Kind::For) {
            const auto end = instr->operands[1]->integer();
            if (instr->operands[0]->integer() != 0 || !end || *end < 0 || *end > 16) return std::nullopt;
            trips = *end;
        }
        for (const Block& inner : instr->blocks) {
            const auto own = unrolled_size(inner, accesses);
            if (!own || *own > 1000 || instr->kind == Kind::Loop) return std::nullopt;
            if (instr->kind != Kind::For && ir::contains(inner, is_access)) return std::nullopt;
            size += trips * *own;
        }
        ++size;
    }
    return size;
}

// With so little to do for a point, a thread needs several to keep enough loads in flight.
bool is_light(const Job& job) {
    int64_t instructions = 0;
    bool loops = false;
    for (const Fusion::Member& member : job.task.members) {
        const StageAccesses& stage = job.accesses.of(*member.stage);
        const auto size = stage.instructions > 400 ? std::nullopt : unrolled_size(member.stage->body(), stage);
        loops |= stage.has_loops;
        if (!size || (loops && member.stage->has_effects)) return false;
        instructions += *size;
    }
    // Much of a loop's body is checks and subscripts, which unrolling folds away.
    return !job.machine.has_cores() && instructions <= (loops ? 400 : 200);
}

/// Whether all the rows read an array of wider scalars than their own, which then sets the vectors' width.
bool shares_wider_loads(const Job& job) {
    if (job.task.axes.size() < 2 || job.task.first().has_effects || job.kernel.settings.sanitize) return false;
    std::array<unsigned, 2> widest{};
    for (const Access* access : job.in_memory()) {
        unsigned& own = widest[job.step_of(*access, job.down) == 0];
        if (job.step_of(*access, job.across) == 1) own = std::max(own, abi::size_of(access->type));
    }
    return widest[1] > widest[0];
}

/// Whether a thread computes for so long that it needs twice the loads to keep memory busy. Wider vectors have those.
bool is_heavy(const Job& job, uint32_t width) {
    constexpr int many_functions = 6;
    int functions = 0;
    for (const Fusion::Member& member : job.task.members)
        for (const Instr* instr : member.stage->body())
            functions += instr->kind == Kind::Compute && instr->type == Scalar::F32 &&
                         (abi::is_approximate(instr->op) || instr->op == Op::Div || instr->op == Op::Sqrt);
    return width <= 4 && functions >= many_functions && is_light(job);
}

/// How far before the first point the grid starts, so that its stores start on a cache line.
int64_t lead_of(const Job& job) {
    int64_t lead = 0;
    for (const Access& access : job.accesses.of(job.task.first()).list) {
        const auto slope = access.position.slope(job.accesses.index(job.task.axes[job.across].index));
        if (access.writes && slope && slope->constant() == 1 && access.position.constant_term() > 0 &&
            access.type != Scalar::Void)
            lead = access.position.constant_term() % (job.machine.cache_line_bytes / abi::size_of(access.type));
    }
    return lead;
}

/// A group is 2^x_bits threads along `across` and 2^y_bits along `down`. Any more take further planes.
struct Blocks {
    Points schedule;
    size_t across;
    size_t down;
    int64_t lead = 0;
    Value x_bits = nullptr;
    Value y_bits = nullptr;

    void operator()(Emitter& e) const;
    void run_interleaved(Emitter& e, const Point& first) const;
};

void Blocks::operator()(Emitter& e) const {
    Builder& b = e.b;
    const size_t count = e.extents.size();
    Point point(count);
    const int64_t most = e.most;
    const uint32_t threads = schedule.threads;
    Value inside = b.boolean(true);
    Value plane = b.i64(0);
    const int64_t depth = schedule.depth;
    Value x = b.add(b.mul(e.group(0), b.i64(threads * depth)), e.thread());
    if (count > 1) {
        Value rest = e.thread();
        const auto take = [&](unsigned dimension, Value bits, int64_t blocks = 1) {
            const auto [own, higher] = e.split(rest, bits);
            rest = higher;
            return e.bounded(b.add(b.compute(Op::Shl, {b.mul(e.group(dimension), b.i64(blocks)), bits}), own), most);
        };
        x = take(0, e.knob(x_bits));
        point[down] = schedule.interleaved != 0
                          ? take(1, e.knob(y_bits), depth)
                          : b.mul(e.bounded(take(1, e.knob(y_bits)), most / depth + 1024), b.i64(depth));
        if (count > 2) {
            Value bits = b.sub(b.sub(b.i64(std::countr_zero(threads)), e.knob(x_bits)), e.knob(y_bits));
            plane = take(2, e.bounded(bits, std::countr_zero(threads)));
            Value planes = e.bounded(b.product(e.extents_of(0, count, {across, down})), most);
            inside = b.both(inside, b.lt(plane, planes));
        }
    }
    const int64_t width = schedule.width;
    point[across] = b.sub(b.mul(e.bounded(x, most / width + 1024), b.i64(width)), b.i64(lead));
    if (schedule.interleaved != 0) {
        for (const size_t axis : {across, down}) inside = b.both(inside, b.lt(point[axis], e.extents[axis]));
        e.when(inside, [&] {
            e.unflatten(point, 0, count, {across, down}, plane);
            run_interleaved(e, point);
        });
        return;
    }
    // This thread's points lie `apart` along `deep`, and side by side along `across`.
    const size_t deep = count > 1 ? down : across;
    const int64_t apart = count > 1 ? 1 : threads * width;
    const auto moved = [&](Point from, size_t axis, int64_t by) {
        from[axis] = b.add(from[axis], b.i64(by));
        return from;
    };
    const auto fits = [&](const Point& first, int64_t rows, int64_t columns) {
        const Point last = moved(moved(first, deep, (rows - 1) * apart), across, columns - 1);
        Value all = b.both(b.lt(last[deep], e.extents[deep]), b.lt(last[across], e.extents[across]));
        return lead == 0 ? all : b.both(all, b.le(b.i64(0), first[across]));
    };
    const auto run_from = [&](Point first, int64_t rows, int64_t columns) {
        e.unflatten(first, 0, count, {across, down}, plane);
        std::vector<Point> run;
        for (int64_t row = 0; row < rows; ++row)
            for (int64_t k = 0; k < columns; ++k) run.push_back(moved(moved(first, deep, row * apart), across, k));
        e.run_all(run);
    };
    const auto one_by_one = [&] {
        const bool whole_vectors = e.has_whole_vectors(across);
        const int64_t columns = whole_vectors ? width : 1;
        if (depth == 1 && columns == width) return;
        e.loop(b.i64(0), b.i64(depth * width / columns), b.i64(1), [&](Value number) {
            Point one = point;
            one[deep] = b.add(one[deep], b.mul(b.div(number, b.i64(width / columns)), b.i64(apart)));
            one[across] = b.add(one[across], b.rem(number, b.i64(width / columns)));
            e.when(fits(one, 1, columns), [&] { run_from(one, 1, columns); });
        });
    };
    if (count > 1 && lead != 0) inside = b.both(inside, b.le(b.i64(0), point[across]));
    e.when(b.both(inside, b.lt(point[across], e.extents[across])),
           [&] { e.when(fits(point, depth, width), [&] { run_from(point, depth, width); }, one_by_one); });
}

// A missing row repeats the first and stores nothing, so that no branch stands between the loads.
void Blocks::run_interleaved(Emitter& e, const Point& first) const {
    Builder& b = e.b;
    Value apart = b.compute(Op::Shl, {b.i64(1), e.knob(y_bits)});
    std::vector<Point> points{first};
    Values present{b.boolean(true)};
    for (int64_t k = 1; k < schedule.depth; ++k) {
        Value row = b.add(first[down], b.mul(apart, b.i64(k)));
        present.push_back(b.lt(row, e.extents[down]));
        points.emplace_back(first)[down] = e.below(b.select(present.back(), row, first[down]), e.extents[down]);
    }
    e.run_all(points, present);
}

} // namespace

std::string Points::summary(const Job& job) const {
    if (job.task.axes.empty()) return "one thread";
    return width * depth > 1 ? fmt::format("{} points for each thread", width * depth) : "a thread for each point";
}

void Points::list(Job& job, Candidates& candidates) {
    if (job.task.reduces() || job.task.first().role == Stage::Role::Groups) return;
    if (job.task.axes.empty()) return candidates.push_back({Points{1}, always});
    const uint32_t threads = job.group_of(block_threads);
    if (!find_transposed(job).loads.empty())
        candidates.push_back({Points{.threads = threads, .depth = 4, .interleaved = 1}, always});
    const uint32_t width = job.vectors_along(job.across).width;
    if (width > 1)
        candidates.push_back({Points{threads, width,
                                     shares_wider_loads(job) ? 4U
                                     : is_heavy(job, width)  ? 2U
                                                             : 1U},
                              always});
    candidates.push_back({Points{threads, 1, job.narrow && is_light(job) ? 4U : 1U}, always});
    if (width > 1 && Flat::takes_odd_rows(job)) candidates.back().pays = {};
    for (const uint32_t wanted : {128, 512})
        for (const uint32_t depth : {1, 2}) candidates.push_back({Points{job.group_of(wanted), width, depth}});
}

std::string_view Points::refusal(Job& job) const {
    if (job.task.reduces()) return "it is for points, with no reduction";
    if (job.task.axes.empty() && threads * depth != 1) return "one point takes `threads=1`";
    if (!is_power_of_two(depth, 1, 16) || threads > 4096 / depth)
        return "`depth` must be a power of two up to 16, and at most 4096 / `threads`";
    if (depth > 1 && (!job.narrow || job.kernel.settings.sanitize || (job.task.first().has_effects && !is_light(job))))
        return "these points need a thread each";
    if (interleaved != 0 && (job.task.axes.size() < 2 || width != 1 || job.task.first().has_effects))
        return "`interleaved` needs two axes, `width=1` and no effects";
    return job.refusal(threads, width, job.across);
}

Value Points::fits(Job& job) const { return job.is_aligned(job.vectors_along(job.across, width)); }

Launch Points::launch(Job& job) const {
    Builder& b = job.b;
    const size_t count = job.task.axes.size();
    if (count == 0) return {.emit = [](Emitter& e) { e.run_all({Point()}); }, .threads_end_alone = true};
    Launch launch{.threads = threads, .vectors = job.vectors_along(job.across, width), .threads_end_alone = true};
    Blocks blocks{*this, job.across, job.down, width == 1 && interleaved == 0 ? lead_of(job) : 0};
    if (const Transposed found = interleaved != 0 ? find_transposed(job) : Transposed(); !found.loads.empty())
        blocks.down = found.down;
    Value columns = b.cdiv(b.add(job.extent(job.across), b.i64(blocks.lead)), b.i64(width));
    launch.groups = {b.cdiv(columns, b.i64(threads * depth))};
    if (count > 1) {
        const auto cover = [&](Value points, Value bits) {
            return b.cdiv(points, b.compute(Op::Shl, {b.i64(1), bits}));
        };
        Value all_bits = b.i64(std::countr_zero(threads));
        Value rows = b.cdiv(job.extent(blocks.down), b.i64(depth));
        // A block some rows deep finds its neighbours' loads in the cache, and wastes few threads at the end of a row.
        Value deep = b.min(job.bits_for(rows, b.i64(job.machine.has_cores() ? 0 : interleaved != 0 ? 3 : 1)), all_bits);
        blocks.x_bits = job.bits_for(columns, b.sub(all_bits, deep));
        Value left = b.sub(all_bits, blocks.x_bits);
        blocks.y_bits = count == 2 ? left : job.bits_for(rows, left);
        Value planes = b.product(job.task.extents(0, count, {job.across, blocks.down}));
        launch.groups = {cover(columns, blocks.x_bits), cover(rows, blocks.y_bits),
                         cover(planes, b.sub(left, blocks.y_bits))};
        launch.bits = {blocks.x_bits, blocks.y_bits};
    }
    launch.emit = blocks;
    return launch;
}

} // namespace krn::schedule
