#include "compiler/array/gradients/reverse/loops.hpp"

#include "compiler/array/gradients/reverse/exits.hpp"
#include "compiler/array/gradients/steps/copies.hpp"

#include <utility>

namespace krn::array {
namespace {

/// With these, 1,000 trips are each run once more, 17,000 twice and 200,000 three times.
constexpr int64_t most_checkpoints = 46;
constexpr int64_t fewest_checkpoints = 2;
/// Of the memory that is free, a loop's checkpoints take at most one part in this many.
constexpr int64_t share_of_memory = 2;

Value counter(Builder& b, Value start, std::string name = {}) {
    Value variable = b.variable(Scalar::I64, 1, std::move(name));
    b.set(variable, start);
    return variable;
}

Values preceded(Value first, Values rest) {
    rest.insert(rest.begin(), first);
    return rest;
}

bool holds_loop(const Block& steps) {
    return std::ranges::any_of(steps, [](const Instr* step) {
        return step->kind == Kind::For || step->kind == Kind::Loop ||
               (step->kind == Kind::If && std::ranges::any_of(step->blocks, holds_loop));
    });
}

} // namespace

ReversedLoop::ReversedLoop(Shadows& shadows, Instr* loop, const std::vector<Saved>& saved)
    : shadows(shadows), kernel(shadows.kernel), b(shadows.b), loop(loop),
      trip(trip_steps(loop).begin(), trip_steps(loop).end()), touches(kernel, loop), variables(b, touches.variables) {
    sort_roots(saved);
    find_heirs();
    for (Value variable : touches.assigned)
        kept.emplace_back(variable, b.variable(variable->type, variable->number * most_checkpoints, variable->text));
    if (loop->kind == Kind::Loop || trip.size() != loop->blocks[0].size()) {
        // Nothing is known of where checkpoints belong, so this run only counts.
        Value count = counter(b, b.i64(0), "trips");
        prepend([&] { b.set(count, b.add(b.get(count), b.i64(1))); });
        b.append(loop);
        trips = b.get(count);
        allocate();
        return;
    }
    const Values& range = loop->operands;
    trips = b.cdiv(b.sub(b.max(range[0], range[1]), range[0]), range[2]);
    allocate();
    allocate_tape();
    if (has_state()) {
        Value next = counter(b, advance(trips, b.sub(room, b.i64(1))), "next_checkpoint");
        prepend([&] {
            Value time = b.div(b.sub(loop, range[0]), range[2]);
            const auto take = [&] {
                Value slot = b.add(b.get(top), b.i64(1));
                store(slot);
                store_variables(slot, time, {});
                b.set(next, b.add(time, advance(b.sub(trips, time), b.sub(b.sub(room, b.i64(1)), slot))));
            };
            b.branch(b.eq(time, b.get(next)), take, {}, "a checkpoint is due");
        });
    }
    b.append(loop);
}

void ReversedLoop::sort_roots(const std::vector<Saved>& saved) {
    for (const Saved& first : saved) {
        Value root = first.memory().pointer;
        if (!has(touches.reads, root)) continue;
        const bool counts = loop->kind == Kind::For && loop->operands[2]->integer() == 1;
        const auto slab = counts ? Slab::of(shadows, loop, root) : std::nullopt;
        const auto slope = slab ? slab->subscript.slope(loop) : std::nullopt;
        const int64_t direction = slope ? slope->constant().value_or(0) : 0;
        if (direction != 1 && direction != -1) {
            carried.push_back({first});
            continue;
        }
        const Polynomial origin = slab->subscript + *slope * (Polynomial::of(loop->operands[0]) - Polynomial::of(loop));
        histories.push_back({first, slab->dimension, value_of(b, origin), direction});
    }
}

void ReversedLoop::find_heirs() {
    CopyFinder copies(kernel, shadows.memories);
    for (Instr* step : trip) copies.source_of(step);
    for (Carried& each : carried) {
        Value origin = copies.origin_of(each.first.memory().pointer);
        const auto source =
            std::ranges::find(carried, origin, [](const Carried& other) { return other.first.memory().pointer; });
        if (source == carried.end() || !source->first.memory().is_like(each.first.memory())) continue;
        const Carried* oldest = &*source;
        while (oldest->heir_of) oldest = oldest->heir_of;
        if (oldest != &each) each.heir_of = &*source;
    }
}

Value ReversedLoop::slot_for(const Carried& each, Value slot) {
    Value own = b.add(each.first_slot, slot);
    if (!each.heir_of) return own;
    Value before = b.max(b.sub(slot, b.i64(1)), b.i64(0));
    Value is_one_trip_on = b.eq(b.sub(b.get(times, slot), b.get(times, before)), b.i64(1));
    return b.select(is_one_trip_on, slot_for(*each.heir_of, before), own);
}

void ReversedLoop::prepend(const Builder::Body& steps) {
    Block first;
    b.inside(first, steps);
    loop->blocks[0].insert(loop->blocks[0].begin(), first.begin(), first.end());
}

/// Makes the checkpoints, and the first of them.
void ReversedLoop::allocate() {
    if (!has_state()) return;
    Value bytes = b.i64(1);
    for (const Carried& each : carried) {
        const Memory& memory = each.first.memory();
        bytes = b.add(bytes, b.mul(b.product(memory.shape), b.i64(static_cast<int64_t>(memory.packing.bytes))));
    }
    Value fit = b.div(b.emit(Kind::Room, Scalar::I64), b.mul(bytes, b.i64(share_of_memory)));
    room = b.min(b.max(trips, b.i64(1)), b.min(b.max(fit, b.i64(fewest_checkpoints)), b.i64(most_checkpoints)));
    for (Carried& oldest : carried) {
        if (oldest.heir_of) continue;
        std::vector<Carried*> family{&oldest};
        for (size_t k = 0; k < family.size(); ++k)
            for (Carried& each : carried)
                if (each.heir_of == family[k]) family.push_back(&each);
        const Memory& memory = oldest.first.memory();
        const Memory checkpoints = memory.similar(kernel, b, "checkpoints of " + kernel.roots.at(memory.pointer).name,
                                                  {b.mul(room, b.i64(std::ssize(family)))});
        shadows.leftovers.checkpoints.push_back(checkpoints.pointer);
        Value array = checkpoints.array(b);
        for (int64_t k = 0; Carried* each : family) {
            each->checkpoints = checkpoints;
            each->first_slot = b.mul(room, b.i64(k++));
            emit_update(kernel, b, memory.shape, [&](const Values& at) {
                checkpoints.store(b, array, preceded(each->first_slot, at), each->first.at(b, at));
            });
        }
    }
    top = b.variable(Scalar::I64, 1, "last_checkpoint");
    times = b.variable(Scalar::I64, most_checkpoints, "checkpoint_trips");
    store_variables(b.i64(0), b.i64(0), variables.revive(b));
}

/// An outer derivative would have to take checkpoints of the whole tape, so only the outermost has one.
void ReversedLoop::allocate_tape() {
    if (!shadows.is_outermost) return;
    std::unordered_set<Value> own{loop};
    ir::walk(trip, [&](Instr* instr) { own.insert(instr); });
    taped.emplace(shadows, trip, touches.writes, foreseeing(b, [&](Value value) { return !own.contains(value); }));
    if (!taped->is_dear()) return taped.reset();
    trip_bytes = taped->lay_out(b);
    Value fit = b.div(b.emit(Kind::Room, Scalar::I64), b.mul(b.max(trip_bytes, b.i64(1)), b.i64(share_of_memory)));
    tape_trips = b.min(trips, b.min(b.max(fit, b.i64(1)), b.i64(most_checkpoints)));
    tape = kernel.allocate(b, "values kept for the gradient", {tape_trips, trip_bytes}, 1, 1);
}

/// The trips take the places in turn, so the last ones stay.
Value ReversedLoop::place_on_tape(Builder& at, Value time) const {
    return at.mul(at.rem(time, tape_trips), trip_bytes);
}

/// How far from a checkpoint the next belongs, if `length` trips from there are to be reversed and `free` more fit.
/// They suffice for C(free + r, r) trips that are each run at most r times.
Value ReversedLoop::advance(Value length, Value free) {
    Value one = b.i64(1);
    Value slots = b.max(free, one);
    Value runs = counter(b, one);
    Value shorter = counter(b, one);
    b.region(Kind::Loop, [&](Instr* search) {
        Value longer = b.div(b.mul(b.get(shorter), b.add(slots, b.get(runs))), b.get(runs));
        b.branch(b.le(length, longer), [&] { b.exit(search); });
        b.set(shorter, longer);
        b.set(runs, b.add(b.get(runs), one));
    });
    Value left_over = b.div(b.mul(b.get(shorter), slots), b.sub(b.add(slots, b.get(runs)), one));
    return b.max(b.min(b.get(shorter), b.sub(length, left_over)), one);
}

void ReversedLoop::store(Value slot, bool is_one_trip_on) {
    for (const auto& [first, heir_of, checkpoints, first_slot] : carried) {
        if (heir_of && is_one_trip_on) continue;
        Value own = b.add(first_slot, slot);
        const Memory& memory = first.memory();
        Value from = memory.array(b);
        Value to = checkpoints.array(b);
        emit_update(kernel, b, memory.shape,
                    [&](const Values& at) { checkpoints.store(b, to, preceded(own, at), memory.load(b, from, at)); });
    }
}

/// Also makes it the last checkpoint. `from` has the Variables that stand for the loop's own.
void ReversedLoop::store_variables(Value slot, Value time, const std::unordered_map<const Instr*, Value>& from) {
    b.set(top, slot);
    b.set(times, time, slot);
    for (const auto& [variable, values] : kept)
        for (int64_t k = 0; k < static_cast<int64_t>(variable->number); ++k)
            b.set(values, b.get(from.empty() ? variable : from.at(variable), b.i64(k)),
                  b.add(slot, b.i64(k * most_checkpoints)));
}

void ReversedLoop::load(Value slot) {
    for (const auto& [variable, values] : kept)
        for (int64_t k = 0; k < static_cast<int64_t>(variable->number); ++k)
            b.set(revived.at(variable), b.get(values, b.add(slot, b.i64(k * most_checkpoints))), b.i64(k));
    for (const Carried& each : carried) {
        const Memory& memory = each.first.memory();
        const Memory& checkpoints = each.checkpoints;
        Value own = slot_for(each, slot);
        Value from = checkpoints.array(b);
        Value to = memory.array(b);
        emit_update(kernel, b, memory.shape,
                    [&](const Values& at) { memory.store(b, to, at, checkpoints.load(b, from, preceded(own, at))); });
    }
}

/// Takes back what the trips from `to` up to `from` wrote to the histories.
void ReversedLoop::rewind(Value from, Value to) {
    for (const auto& [first, dimension, origin, direction] : histories) {
        Value low = direction > 0 ? b.add(origin, to) : b.add(b.sub(origin, from), b.i64(1));
        first.restore(shadows, dimension, low, b.add(low, b.sub(from, to)));
    }
}

Block ReversedLoop::copy_trip(Value time, Copies& copies) {
    copies = revived;
    if (loop->kind == Kind::For) copies[loop] = b.add(loop->operands[0], b.mul(time, loop->operands[2]));
    return shadows.repeat(trip, copies);
}

/// Adds checkpoints until the last is at `time`. `now` is a Variable: the trip that the histories have come to.
void ReversedLoop::reach(Value time, Value now) {
    b.region(Kind::Loop, [&](Instr* search) {
        Value slot = b.get(top);
        Value start = b.get(times, slot);
        b.branch(b.eq(start, time), [&] { b.exit(search); });
        Value next = b.add(slot, b.i64(1));
        Value count = advance(b.add(b.sub(time, start), b.i64(1)), b.sub(room, next));
        Value end = b.add(start, count);
        rewind(b.get(now), start);
        const auto run = [&](Value each) {
            Copies copies;
            for (Instr* step : copy_trip(each, copies)) b.append(step);
        };
        // A single trip reads one checkpoint and writes the next, with no copy.
        b.branch(
            carried.empty() || taped || holds_loop(trip) ? b.boolean(false) : b.eq(count, b.i64(1)),
            [&] {
                load(slot);
                run(start);
                store(next, true);
            },
            [&] {
                load(slot);
                b.loop(start, end, b.i64(1), run);
                store(next);
            },
            "the next checkpoint is one trip on");
        store_variables(next, end, revived);
        b.set(now, end);
    });
}

void ReversedLoop::emit_reverse(const std::function<void(const Block&)>& reverse) {
    b.where = loop->where;
    revived = variables.revive(b);
    Value now = counter(b, trips);
    b.loop(b.i64(0), trips, b.i64(1), [&](Instr* back) {
        back->text = "back";
        const size_t outer_start = std::exchange(shadows.trip_start, kernel.host.size());
        Value time = b.sub(b.sub(trips, b.i64(1)), back);
        if (has_state()) reach(time, now);
        const auto go_back = [&](Value to) {
            if (has_state()) load(b.get(top));
            rewind(b.get(now), time);
            b.set(now, to);
        };
        Value place = taped ? place_on_tape(b, time) : nullptr;
        Copies rerun;
        Instr* retapes = nullptr;
        if (taped) {
            retapes = kernel.host.create(Kind::If, Scalar::Void, {b.le(tape_trips, back)}, loop->where);
            retapes->text = "the trip's values are no longer kept";
            retapes->blocks.resize(2);
            b.inside(retapes->blocks[0], [&] {
                go_back(b.add(time, b.i64(1)));
                for (Instr* step : copy_trip(time, rerun)) b.append(step);
            });
            b.append(retapes);
        }
        go_back(time);
        if (has_state()) b.set(top, b.sub(b.get(top), b.i64(1)));
        Copies copies;
        Block sweep;
        b.inside(sweep, [&] { reverse(copy_trip(time, copies)); });
        if (taped) {
            taped->recall(sweep, copies, tape, place);
            taped->record(retapes->blocks[0], rerun, tape, place);
        }
        for (Instr* step : sweep) b.append(step);
        shadows.trip_start = outer_start;
    });
    if (!taped) return;
    // The loop's own steps may change only now that they have been copied.
    Builder own(kernel.host);
    Block first;
    own.inside(first, [&] {
        Value place = place_on_tape(own, own.div(own.sub(loop, loop->operands[0]), loop->operands[2]));
        taped->record(loop->blocks[0], {}, tape, place);
    });
    loop->blocks[0].insert(loop->blocks[0].begin(), first.begin(), first.end());
}

void read_checkpoints_apart(Kernel& kernel, Builder& b, const Values& checkpoints) {
    const auto read_apart = [&](const Block& steps, Value root) {
        Instr* other = b.emit(Kind::Compute, Scalar::Pointer, {b.boolean(true), root, root});
        other->op = Op::Select;
        kernel.roots[other] = {.name = kernel.roots.at(root).name, .span = kernel.roots.at(root).span};
        ir::walk(steps, [&](Instr* instr) {
            if (instr->kind == Kind::Load && instr->operands[0] == root) instr->operands[0] = other;
        });
    };
    const std::function<void(Block&)> visit = [&](Block& steps) {
        Values reads;
        Values writes;
        for (Instr* step : steps) {
            if (step->kind != Kind::Stage) {
                std::ranges::for_each(step->blocks, visit);
                continue;
            }
            const Touches touches(kernel, step);
            reads.insert(reads.end(), touches.reads.begin(), touches.reads.end());
            writes.insert(writes.end(), touches.writes.begin(), touches.writes.end());
        }
        Block first;
        for (Value root : checkpoints)
            if (has(reads, root) && has(writes, root) && !has(steps, root))
                b.inside(first, [&] { read_apart(steps, root); });
        steps.insert(steps.begin(), first.begin(), first.end());
    };
    if (!checkpoints.empty() && !kernel.settings.sanitize) visit(kernel.host.body);
}

} // namespace krn::array
