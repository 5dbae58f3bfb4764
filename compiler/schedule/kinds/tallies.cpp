#include "compiler/schedule/emit/emitter.hpp"
#include "compiler/schedule/kinds/atomics.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace krn::schedule {
namespace {

/// With a copy for each bank of shared memory, no two threads of a sub-group wait for each other.
constexpr int64_t most_copy_bits = 5;
/// On a core, a few copies keep a run of equal bins from waiting for its own stores.
constexpr int64_t most_copy_bits_on_cores = 2;
/// Below this many points the plain atomics are done before a group has cleared its copy.
constexpr int64_t fewest_points = 1024;
/// Half of what most GPUs hold, so that the threads' registers seldom limit how many groups run at once.
constexpr uint32_t threads_on_a_processor = 1024;
constexpr size_t largest_repeated_body = 200;
/// Where the points may differ in cost, the groups that finish early find more.
constexpr uint32_t uneven_groups_for_a_processor = 32;

/// A group's copy of the elements that some updates reach.
struct Tally {
    Updates updates;
    Scalar type;            ///< Of its slots.
    bool counts;            ///< Each update adds 1.
    int64_t room = 0;       ///< In slots.
    Value length = nullptr; ///< It stands for this many elements. Updates of any others go straight to memory.
    Value copy_bits = nullptr;
    Value slots = nullptr;
    Value running = nullptr; ///< Of a cell: the thread's own total.
};

bool adds_one(const Access& access) {
    Value term = access.instr->operands[2];
    return access.instr->atomic == AtomicOp::Add && term->kind == Kind::Constant &&
           (abi::is_float(term->type) ? abi::to_double(term->type, term->number) == 1 : term->number == 1);
}

/// Shares out the memory. Counts take 32 bits, which every chip adds natively, and 16-bit floats widen.
std::vector<Tally> tallies_for(const Job& job, uint32_t kib) {
    std::vector<Tally> tallies;
    int64_t bytes = int64_t{kib} << 10;
    int64_t slot_bytes = 0;
    for (const Updates& updates : find_updates(job)) {
        const bool counts = job.narrow && !job.accesses.of(job.task.first()).has_loops &&
                            updates.accesses.size() == 1 && adds_one(updates.accesses[0]);
        const Scalar type = counts ? Scalar::U32 : abi::size_of(updates.type) < 4 ? Scalar::F32 : updates.type;
        tallies.push_back({updates, type, counts, int64_t{1} << most_copy_bits});
        if (updates.cell)
            bytes -= tallies.back().room * abi::size_of(type);
        else
            slot_bytes += abi::size_of(type);
    }
    for (Tally& tally : tallies)
        if (!tally.updates.cell) tally.room = bytes / std::max<int64_t>(slot_bytes, 1) / 4 * 4;
    return tallies;
}

Value count_points(const Job& job) { return job.b.product(job.task.extents(0, job.task.axes.size())); }

/// Whether the array fits, and has so few elements that merging the copies takes fewer atomics than it saves.
Value is_worth_a_copy(const Job& job, const Tally& tally) {
    Builder& b = job.b;
    if (tally.updates.cell) return b.boolean(true);
    Value most = b.div(count_points(job), job.machine.has_cores() ? b.i64(4) : b.cdiv(job.processors(1), b.i64(4)));
    return b.le(job.kernel.roots.at(tally.updates.root).span, b.min(most, b.i64(tally.room)));
}

Value floor_log2(Builder& b, Value value) { return b.sub(b.i64(63), b.compute(Op::Clz, {b.max(value, b.i64(1))})); }

/// A group is 2^x_bits threads along `across`, and the rest along all the other axes. It takes `row_blocks` such
/// blocks of rows, and in each `blocks` runs of `depth` vectors for each thread.
struct Code {
    Tallies schedule;
    size_t across;
    std::vector<Tally> tallies;
    Value x_bits = nullptr;
    Value blocks = nullptr;
    Value row_blocks = nullptr;

    void operator()(Emitter& e) const { Code(*this).emit(e); }

private:
    static Value identity(Builder& b, const Tally& tally) {
        const AtomicOp atomic = tally.updates.atomic;
        if (abi::is_float(tally.type))
            return b.real(tally.type, atomic == AtomicOp::Add ? -0.0 : atomic == AtomicOp::Min ? HUGE_VAL : -HUGE_VAL);
        if (atomic == AtomicOp::Min) return b.function.constant(tally.type, abi::highest(tally.type));
        if (atomic == AtomicOp::Max) return b.function.constant(tally.type, abi::lowest(tally.type));
        return b.constant(tally.type, atomic == AtomicOp::And ? -1 : 0);
    }

    /// A slot that no update has changed may stand for an element that does not exist.
    static Value has_changed(Builder& b, const Tally& tally, Value value) {
        const Scalar bits = abi::size_of(tally.type) == 4 ? Scalar::U32 : Scalar::U64;
        const auto bits_of = [&](Value of) { return abi::is_float(of->type) ? b.convert(Op::Bitcast, of, bits) : of; };
        return b.ne(bits_of(value), bits_of(identity(b, tally)));
    }

    static void update(Builder& b, AtomicOp atomic, Reach reach, Values operands) {
        Instr* instr = b.emit(Kind::Atomic, operands[2]->type, operands);
        instr->atomic = atomic;
        instr->reach = reach;
    }

    static Value copies(Builder& b, const Tally& tally) { return b.compute(Op::Shl, {b.i64(1), tally.copy_bits}); }

    static Value slot(Emitter& e, const Tally& tally, Value element, Value copy) {
        Builder& b = e.b;
        Value first = b.compute(Op::Shl, {element, tally.copy_bits});
        return e.bounded(b.add(first, b.both(copy, b.sub(copies(b, tally), b.i64(1)))), tally.room - 1);
    }

    void clear(Emitter& e, Tally& tally) const {
        Builder& b = e.b;
        tally.length = e.bounded(e.knob(tally.length), tally.room);
        tally.copy_bits = e.knob(tally.copy_bits);
        tally.slots = e.share(tally.room * abi::size_of(tally.type), "tally");
        Value used = e.bounded(b.mul(tally.length, copies(b, tally)), tally.room);
        e.loop(e.thread(), used, b.i64(schedule.threads),
               [&](Value at) { b.store(tally.slots, at, identity(b, tally)); });
        if (!tally.updates.cell) return;
        tally.running = b.variable(tally.type);
        b.set(tally.running, identity(b, tally));
    }

    bool redirect(Emitter& e, Cloner& cloner, const Instr* instr) const {
        Builder& b = e.b;
        const auto tally = std::ranges::find_if(tallies, [&](const Tally& each) {
            return std::ranges::count(each.updates.accesses, instr, &Access::instr) != 0;
        });
        if (tally == tallies.end()) return false;
        const Values operands = cloner(instr->operands);
        Value term = tally->counts ? b.constant(tally->type, 1) : b.cast(operands[2], tally->type);
        if (tally->running) {
            b.set(tally->running, b.compute(operation_of(instr->atomic), {b.get(tally->running), term}));
            return true;
        }
        Value element = b.cast(operands[1], Scalar::I64);
        b.branch(
            b.both(b.le(b.i64(0), element), b.lt(element, tally->length)),
            [&] { update(b, instr->atomic, Reach::Group, {tally->slots, slot(e, *tally, element, e.thread()), term}); },
            [&] { cloner.copy_onto(instr, operands); });
        return true;
    }

    void run_row(Emitter& e, Point point, Value x, Value bits) const {
        Builder& b = e.b;
        const int64_t width = schedule.width;
        const int64_t depth = schedule.depth;
        Value columns = e.extents[across];
        Value team = b.compute(Op::Shl, {b.i64(1), bits});
        Value whole = b.compute(Op::Shr, {b.div(columns, b.i64(width * depth)), bits});
        Value begin = e.bounded(b.mul(e.group(0), e.knob(blocks)), e.most);
        Value end = b.add(begin, e.knob(blocks));
        e.loop(begin, b.min(end, whole), b.i64(1), [&](Value block) {
            std::vector<Point> points;
            for (int64_t k = 0; k < depth; ++k) {
                Value vector =
                    e.bounded(b.add(b.mul(b.add(b.mul(block, b.i64(depth)), b.i64(k)), team), x), e.most / width);
                for (int64_t lane = 0; lane < width; ++lane)
                    points.emplace_back(point)[across] =
                        e.below(b.add(b.mul(vector, b.i64(width)), b.i64(lane)), columns);
            }
            e.run_all(points);
        });
        e.when(b.both(b.le(begin, whole), b.lt(whole, end)), [&] {
            Value rest = e.bounded(b.mul(b.mul(whole, team), b.i64(width * depth)), e.most);
            e.loop(b.add(rest, x), columns, team, [&](Value column) {
                point[across] = column;
                e.run_all({point});
            });
        });
    }

    void run_stacked(Emitter& e, Value x, Value begin, Value end, Value apart) const {
        Builder& b = e.b;
        const size_t count = e.extents.size();
        const int64_t depth = schedule.depth;
        Value rows = b.product(e.extents_of(0, count, {across}));
        const auto run = [&](Value first, int64_t times) {
            std::vector<Point> points(times, Point(count));
            for (int64_t k = 0; k < times; ++k)
                e.unflatten(points[k], 0, count, {across}, e.below(b.add(first, b.mul(apart, b.i64(k))), rows));
            e.loop(x, e.extents[across], b.compute(Op::Shl, {b.i64(1), e.knob(x_bits)}), [&](Value column) {
                for (Point& point : points) point[across] = column;
                e.run_all(points);
            });
        };
        e.loop(begin, end, b.mul(apart, b.i64(depth)), [&](Value first) {
            e.when(
                b.lt(b.add(first, b.mul(apart, b.i64(depth - 1))), end), [&] { run(first, depth); },
                [&] { e.loop(first, end, apart, [&](Value row) { run(row, 1); }); });
        });
    }

    void run_points(Emitter& e) const {
        Builder& b = e.b;
        const size_t count = e.extents.size();
        Value bits = e.knob(x_bits);
        if (count == 1) return run_row(e, Point(1), e.thread(), bits);
        const bool is_one_row = bits->integer() == std::countr_zero(schedule.threads);
        const auto [x, y] = is_one_row ? std::pair(e.thread(), b.i64(0)) : e.split(e.thread(), bits);
        Value height = b.compute(Op::Shr, {b.i64(schedule.threads), bits});
        Value share = e.bounded(b.mul(e.knob(row_blocks), height), e.most);
        Value begin = e.bounded(b.mul(e.group(1), share), e.most);
        Value rows = e.bounded(b.product(e.extents_of(0, count, {across})), e.most);
        Value end = b.min(b.add(begin, share), rows);
        if (schedule.stacked != 0) return run_stacked(e, x, b.add(begin, y), end, b.max(height, b.i64(1)));
        e.loop(b.add(begin, y), end, b.max(height, b.i64(1)), [&](Value row) {
            Point point(count);
            e.unflatten(point, 0, count, {across}, row);
            run_row(e, point, x, bits);
        });
    }

    void merge(Emitter& e, const Tally& tally) const {
        Builder& b = e.b;
        const Updates& updates = tally.updates;
        Cloner cloner = e.cloner_for(e.task.first(), {});
        Value first = updates.cell ? b.cast(cloner(updates.cell), Scalar::I64) : b.i64(0);
        e.loop(e.thread(), tally.length, b.i64(schedule.threads), [&](Value element) {
            Value total = b.variable(tally.type);
            b.set(total, identity(b, tally));
            // Each thread starts at another copy, and so in another bank.
            e.loop(b.i64(0), copies(b, tally), b.i64(1), [&](Value copy) {
                Value part = b.load(tally.type, tally.slots, slot(e, tally, element, b.add(copy, e.thread())));
                b.set(total, b.compute(operation_of(updates.atomic), {b.get(total), part}));
            });
            Value result = b.get(total);
            e.when(has_changed(b, tally, result), [&] {
                update(b, updates.atomic, Reach::Device,
                       {cloner(updates.root), b.add(first, element), b.cast(result, updates.type)});
            });
        });
    }

    void emit(Emitter& e) {
        Builder& b = e.b;
        for (Tally& tally : tallies) clear(e, tally);
        b.emit(Kind::Barrier, Scalar::Void);
        e.replace_atomic = [&](Cloner& cloner, const Instr* instr) { return redirect(e, cloner, instr); };
        run_points(e);
        e.replace_atomic = {};
        b.where = e.function.where;
        // A shuffle would be quicker, but gives anything at all from a thread that has failed.
        for (const Tally& tally : tallies) {
            if (!tally.running) continue;
            Value own = b.get(tally.running);
            e.when(has_changed(b, tally, own), [&] {
                update(b, tally.updates.atomic, Reach::Group, {tally.slots, slot(e, tally, b.i64(0), e.thread()), own});
            });
        }
        b.emit(Kind::Barrier, Scalar::Void);
        for (const Tally& tally : tallies) merge(e, tally);
    }
};

/// No chip has such an update, so each is a loop.
bool retries(const Updates& updates) {
    return !updates.cell && abi::is_float(updates.type) && updates.atomic != AtomicOp::Add;
}

bool is_heavy(const Job& job) {
    const StageAccesses& stage = job.accesses.of(job.task.first());
    return stage.has_loops || stage.instructions > largest_repeated_body;
}

bool is_light(const Job& job) { return job.narrow && !is_heavy(job); }

} // namespace

std::string Tallies::summary(const Job& /*job*/) const {
    return fmt::format("groups of {} threads that combine their atomics first", threads);
}

void Tallies::list(Job& job, Candidates& candidates) {
    const std::vector<Updates> found = find_updates(job);
    if (found.empty()) return;
    const bool has_cores = job.machine.has_cores();
    const uint32_t width = is_light(job) ? job.vectors_along(job.across).width : 1;
    const bool has_arrays = std::ranges::count(found, nullptr, &Updates::cell) != 0;
    uint32_t depth = has_cores || std::ranges::any_of(found, retries) ? 2 : 4;
    if (!is_light(job) || (has_cores && has_arrays)) depth = 1;
    const auto add = [&](uint32_t threads, uint64_t wanted_kib, bool all_must_fit) {
        const auto kib = static_cast<uint32_t>(std::min(wanted_kib, (job.target.max_shared_bytes >> 10) - 1));
        const auto pays = [=](Job& call) {
            Builder& b = call.b;
            Value worth = b.boolean(all_must_fit);
            for (const Tally& tally : tallies_for(call, kib))
                worth = b.compute(all_must_fit ? Op::And : Op::Or, {worth, is_worth_a_copy(call, tally)});
            return b.both(worth, b.le(b.i64(fewest_points), count_points(call)));
        };
        const auto has_short_rows = [=](Job& call) {
            Builder& b = call.b;
            const int64_t long_row = int64_t{call.target.subgroup_size} * width * depth;
            return b.both(pays(call), b.lt(call.extent(call.across), b.i64(long_row)));
        };
        if (!has_cores && depth > 1 && job.task.axes.size() > 1)
            candidates.push_back({Tallies{job.group_of(threads), kib, 1, 2 * depth, 1}, has_short_rows});
        if (width > 1) candidates.push_back({Tallies{job.group_of(threads), kib, width, depth}, pays});
        if (width == 1 || !job.vectors_along(job.across).multiples.empty())
            candidates.push_back({Tallies{job.group_of(threads), kib, 1, depth}, pays});
    };
    const bool has_large = !has_cores && job.narrow && has_arrays;
    add(is_heavy(job) ? block_threads : threads_on_a_processor / 2, has_cores ? job.machine.shared_kib : 32, has_large);
    // Some of the first cache must be left for the loads in flight.
    if (has_large) add(threads_on_a_processor, job.machine.shared_kib * 3 / 4, false);
}

std::string_view Tallies::refusal(Job& job) const {
    if (find_updates(job).empty()) return "it is for a `forall` with relaxed atomics whose results are unused";
    if (kib < 8 || uint64_t{kib} << 10 >= job.target.max_shared_bytes)
        return "`kib` must be at least 8, and less than a group's shared memory";
    if (!is_power_of_two(depth, 1, 8) || (width * depth > 1 && !is_light(job)))
        return "`depth` must be a power of two up to 8, and a long body takes one point at a time";
    if (stacked != 0 && (width != 1 || job.task.axes.size() < 2)) return "`stacked` needs two axes, and `width=1`";
    return job.refusal(threads, width, job.across);
}

Value Tallies::fits(Job& job) const { return job.is_aligned(job.vectors_along(job.across, width)); }

Launch Tallies::launch(Job& job) const {
    Builder& b = job.b;
    const bool has_cores = job.machine.has_cores();
    const size_t count = job.task.axes.size();
    const int64_t all_bits = std::countr_zero(threads);
    Launch launch{.threads = threads, .vectors = job.vectors_along(job.across, width)};
    Code code{*this, job.across, tallies_for(job, kib)};
    Value one = b.i64(1);
    // A group takes at least as many points as it has elements to merge.
    const bool is_quick = has_cores && !is_heavy(job);
    Value least = b.i64(is_quick ? 8 * fewest_points : threads * width * depth);
    for (Tally& tally : code.tallies) {
        Value span = tally.updates.cell ? one : job.kernel.roots.at(tally.updates.root).span;
        tally.length = b.select(is_worth_a_copy(job, tally), b.max(span, one), one);
        const int64_t room = has_cores ? std::min<int64_t>(tally.room, job.machine.first_cache_kib * 128) : tally.room;
        tally.copy_bits = b.min(floor_log2(b, b.div(b.i64(room), tally.length)),
                                b.i64(std::min(has_cores ? most_copy_bits_on_cores : most_copy_bits, all_bits)));
        // A sub-group that updates neighbouring elements meets each bank once, unless copies lie between those.
        const auto moves_along = [&](const Access& access) { return job.step_of(access, job.across) == 1; };
        if (!has_cores && width == 1 && std::ranges::all_of(tally.updates.accesses, moves_along))
            tally.copy_bits =
                b.select(b.lt(job.extent(job.across), b.i64(1 << most_copy_bits)), tally.copy_bits, b.i64(0));
        least = b.max(least, b.mul(tally.length, b.i64(is_quick ? 16 : 1)));
        launch.knobs.push_back(tally.length);
        launch.bits.push_back(tally.copy_bits);
    }
    // Rows may be short, and then a thread has few loads in flight.
    const uint32_t even_groups = has_cores ? 4 : std::max(threads_on_a_processor * (count > 1 ? 2 : 1) / threads, 1U);
    Value most = job.processors(is_heavy(job) ? uneven_groups_for_a_processor : even_groups);
    Value wanted = b.max(b.min(b.cdiv(count_points(job), least), most), one);

    Value vectors = b.div(job.extent(job.across), b.i64(stacked != 0 ? 1 : width * depth));
    code.x_bits = b.i64(all_bits);
    if (count > 1 && !has_cores) {
        Value narrowest = job.bits_for(job.extent(job.across), b.i64(most_copy_bits));
        code.x_bits = b.min(b.max(floor_log2(b, vectors), narrowest), code.x_bits);
    }
    Value height = b.compute(Op::Shr, {b.i64(threads), code.x_bits});
    Value row_blocks = b.cdiv(b.product(job.task.extents(0, count, {job.across})), height);
    code.row_blocks = b.max(b.cdiv(row_blocks, wanted), one);
    Value down = b.cdiv(row_blocks, code.row_blocks);
    // The last block of a row is the part that is left over.
    Value blocks = stacked != 0 ? one : b.add(b.compute(Op::Shr, {vectors, code.x_bits}), one);
    code.blocks = b.cdiv(blocks, b.max(b.div(wanted, b.max(down, one)), one));
    launch.groups = {b.cdiv(blocks, code.blocks), down};
    launch.bits.push_back(code.x_bits);
    launch.knobs.insert(launch.knobs.end(), {code.blocks, code.row_blocks});
    launch.emit = code;
    return launch;
}

} // namespace krn::schedule
