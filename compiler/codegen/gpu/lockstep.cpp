// A thread that should be elsewhere notes the place at which it goes on again. Until then it skips each run of ordinary
// instructions, and only meets the others. What is left around the runs has no branch, but for loops that the whole
// group leaves together.
#include "compiler/codegen/gpu/lockstep.hpp"

#include "compiler/ir/cloner.hpp"
#include "runtime/abi/status.hpp"

#include <algorithm>
#include <bit>
#include <span>

namespace krn::codegen {
namespace {

using ir::Block;
using ir::Instr;
using ir::Kind;
using ir::Scalar;
using ir::Value;

/// A loop of at most so many trips is run through without asking whether any thread still needs it.
constexpr int64_t few_trips = 8;

bool is_subgroup_operation(const Instr* instr) {
    return instr->kind == Kind::Shuffle || instr->kind == Kind::Ballot || instr->kind == Kind::SubgroupBarrier;
}

bool is_meeting(const Instr* instr) { return is_subgroup_operation(instr) || instr->kind == Kind::Barrier; }

bool has_meeting(const Instr* instr) {
    return is_meeting(instr) ||
           std::ranges::any_of(instr->blocks, [](const Block& block) { return ir::contains(block, is_meeting); });
}

bool is_short(const Instr* loop) {
    const auto is_small = [](Value bound) { return bound->integer() >= 0 && bound->integer() < INT16_MAX; };
    if (!std::ranges::all_of(loop->operands, is_small)) return false;
    return *loop->operands[1]->integer() - *loop->operands[0]->integer() <= few_trips * *loop->operands[2]->integer();
}

class Lockstep {
public:
    Lockstep(const ir::Function& old, ir::Function& made) : old(old), b(made) {
        made.name = old.name;
        made.where = b.where = old.where;
        made.threads = old.threads;
        made.subgroup_size = old.subgroup_size;
        for (const Value parameter : old.parameters) {
            Value copy = made.add_parameter(parameter->type, parameter->text, old.facts[parameter->number]);
            copy->alignment = parameter->alignment;
            fixed[parameter] = copy;
        }
        made.status = old.status ? fixed.at(old.status) : nullptr;
        made.tag = old.tag ? fixed.at(old.tag) : nullptr;

        const uint64_t start = (old.shared_bytes + 7) / 8 * 8;
        const uint64_t bytes = sizeof(uint32_t) * 2 * (old.threads + 1);
        made.shared_bytes = start + bytes;
        words = b.emit(Kind::Shared, Scalar::Pointer, {b.i64(static_cast<int64_t>(bytes))}, start);
        words->text = "exchange";
        thread = b.cast(b.pure(Kind::ThreadId, Scalar::I32, {}), Scalar::U32);
        awaited = declare(u32(working));
        turn = declare(u32(0));
        b.branch(b.eq(thread, u32(0)), [&] {
            for (const uint32_t side : {0, 1}) b.store(words, slot(u32(side), u32(old.threads)), u32(0));
        });
        b.emit(Kind::Barrier, Scalar::Void);
        rewrite(old.body);
        ir::remove_dead_code(made.body);
    }

private:
    /// The places that a thread may wait for, beside those of `after` and `at_else`.
    static constexpr uint32_t working = 0, end_of_thread = 1;
    static uint32_t after(const Instr* region) { return region ? 2 * region->id + 2 : end_of_thread; }
    static uint32_t at_else(const Instr* branch) { return 2 * branch->id + 3; }

    const ir::Function& old;
    ir::Builder b;
    /// Two sides, each with a word for each thread and one for votes. Meetings use them by turns, so that one barrier
    /// is enough for each.
    Value words = nullptr;
    Value thread = nullptr;
    Value awaited = nullptr;                           ///< A Variable: the place at which this thread goes on.
    Value turn = nullptr;                              ///< A Variable that counts the meetings.
    std::unordered_map<const Instr*, Value> fixed;     ///< What is the same whether a thread works or not.
    std::unordered_map<const Instr*, ir::Values> kept; ///< The Variables that carry a value out of its run.

    Value u32(uint32_t number) { return b.constant(Scalar::U32, number); }

    Value declare(Value first) {
        Value variable = b.variable(first->type);
        b.set(variable, first);
        return variable;
    }

    Value value_of(Value original) {
        if (original->kind == Kind::Constant) return b.function.constant(original->type, original->number);
        if (const auto found = kept.find(original); found != kept.end()) return b.get(found->second[0]);
        if (original->kind == Kind::Table && !fixed.contains(original))
            (fixed[original] = b.function.create(Kind::Table, original->type))->text = original->text;
        return fixed.at(original);
    }

    Value is_working() { return b.eq(b.get(awaited), u32(working)); }
    void if_working(const ir::Builder::Body& body) { b.branch(is_working(), body); }
    void wait_unless(Value condition, uint32_t place) { b.set(awaited, b.select(condition, u32(working), u32(place))); }

    void arrive_at(uint32_t place) {
        Value now = b.get(awaited);
        b.set(awaited, b.select(b.eq(now, u32(place)), u32(working), now));
    }

    // ---- Meetings.

    Value slot(Value count, Value position) {
        return b.cast(b.add(b.mul(b.rem(count, u32(2)), u32(old.threads + 1)), position), Scalar::I32);
    }

    Value next_turn() {
        b.set(turn, b.add(b.get(turn), u32(1)));
        return b.get(turn);
    }

    /// Gives the turn under which all threads can then read the word.
    Value publish(Value word) {
        Value count = next_turn();
        b.store(words, slot(count, thread), word);
        b.emit(Kind::Barrier, Scalar::Void);
        return count;
    }

    Value any_working() {
        Value count = next_turn();
        Value vote = slot(count, u32(old.threads));
        if_working([&] {
            Instr* store = b.emit(Kind::Atomic, Scalar::Void, {words, vote, count});
            store->atomic = ir::AtomicOp::Store;
            store->reach = ir::Reach::Group;
        });
        b.emit(Kind::Barrier, Scalar::Void);
        return b.eq(b.load(Scalar::U32, words, vote), count);
    }

    /// A thread that is not working has no values, and gives 0.
    Value operand(const Instr* instr, size_t position) {
        const Value original = instr->operands[position];
        Value held = declare(b.function.constant(original->type, 0));
        if_working([&] { b.set(held, value_of(original)); });
        return b.get(held);
    }

    Value first_of_subgroup() { return b.sub(thread, b.rem(thread, u32(old.subgroup_size))); }
    Value lanes() { return b.min(u32(old.subgroup_size), b.sub(u32(old.threads), first_of_subgroup())); }

    void shuffle(const Instr* instr) {
        constexpr Scalar of_size[] = {Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64};
        const Scalar raw = of_size[std::countr_zero(abi::size_of(instr->type))];
        const abi::Op change = abi::is_float(instr->type) ? abi::Op::Bitcast : abi::Op::Cast;
        Value lane = b.cast(operand(instr, 1), Scalar::U64);
        Value source = b.select(b.lt(lane, b.cast(lanes(), Scalar::U64)),
                                b.add(first_of_subgroup(), b.cast(lane, Scalar::U32)), thread);
        const auto move = [&](Value part) {
            return b.cast(b.load(Scalar::U32, words, slot(publish(b.cast(part, Scalar::U32)), source)), raw);
        };
        Value bits = b.convert(change, operand(instr, 0), raw);
        Value moved = move(bits);
        if (raw == Scalar::U64) {
            Value half = b.constant(raw, 32);
            moved = b.either(moved, b.compute(abi::Op::Shl, {move(b.compute(abi::Op::Shr, {bits, half})), half}));
        }
        fixed[instr] = b.convert(change, moved, instr->type);
    }

    void ballot(const Instr* instr) {
        Value count = publish(b.cast(operand(instr, 0), Scalar::U32));
        Value votes = declare(b.constant(Scalar::U64, 0));
        b.loop(b.constant(Scalar::I32, 0), b.cast(lanes(), Scalar::I32), b.constant(Scalar::I32, 1), [&](Value lane) {
            Value vote = b.load(Scalar::U32, words, slot(count, b.add(first_of_subgroup(), b.cast(lane, Scalar::U32))));
            Value bit = b.compute(abi::Op::Shl, {b.cast(vote, Scalar::U64), b.cast(lane, Scalar::U64)});
            b.set(votes, b.either(b.get(votes), bit));
        });
        fixed[instr] = b.get(votes);
    }

    // ---- Control around meetings.

    void branch(const Instr* instr) {
        if_working([&] { wait_unless(value_of(instr->operands[0]), at_else(instr)); });
        rewrite(instr->blocks[0]);
        if_working([&] { b.set(awaited, u32(after(instr))); });
        arrive_at(at_else(instr));
        rewrite(instr->blocks[1]);
    }

    void repeat(const ir::Builder::Body& body) {
        b.region(Kind::Loop, [&](Instr* loop) {
            b.branch(b.negate(any_working()), [&] { b.exit(loop); });
            body();
        });
    }

    void counted_loop(const Instr* instr) {
        const auto bound = [&](size_t position) { return value_of(instr->operands[position]); };
        if (is_short(instr)) {
            b.loop(bound(0), bound(1), bound(2), [&](Value index) {
                fixed[instr] = index;
                rewrite(instr->blocks[0]);
            });
            return;
        }
        Value index = declare(b.constant(instr->type, 0));
        kept[instr] = {index};
        if_working([&] {
            b.set(index, bound(0));
            wait_unless(b.lt(bound(0), bound(1)), after(instr));
        });
        repeat([&] {
            rewrite(instr->blocks[0]);
            if_working([&] {
                const Scalar raw = instr->type == Scalar::I32 ? Scalar::U32 : Scalar::U64;
                wait_unless(b.lt(b.cast(bound(2), raw), b.cast(b.sub(bound(1), b.get(index)), raw)), after(instr));
                b.set(index, b.add(b.get(index), bound(2)));
            });
        });
    }

    void meet(const Instr* instr) {
        b.where = instr->where;
        switch (instr->kind) {
        case Kind::Shuffle: return shuffle(instr);
        case Kind::Ballot: return ballot(instr);
        case Kind::If: branch(instr); break;
        case Kind::Scope: rewrite(instr->blocks[0]); break;
        case Kind::Loop: repeat([&] { rewrite(instr->blocks[0]); }); break;
        case Kind::For: counted_loop(instr); break;
        default: b.emit(Kind::Barrier, Scalar::Void); return;
        }
        arrive_at(after(instr));
    }

    // ---- Runs of ordinary instructions.

    Value launch_has_failed() {
        Value word = b.i64(offsetof(abi::Status, failed) / sizeof(uint32_t));
        Instr* failed = b.emit(Kind::Atomic, Scalar::U32, {b.function.status, word});
        failed->atomic = ir::AtomicOp::Load;
        return b.ne(failed, u32(0));
    }

    /// Deals with what would take a thread out of the run, and with values from before it.
    bool intercept(ir::Cloner& cloner, const Instr* instr, Instr* run) {
        const auto leave_if = [&](Value condition, uint32_t place) {
            b.branch(condition, [&] {
                b.set(awaited, u32(place));
                b.exit(run);
            });
        };
        switch (instr->kind) {
        case Kind::Exit:
            if (cloner.copies.contains(instr->target)) return false;
            leave_if(b.boolean(true), after(instr->target));
            return true;
        case Kind::Check:
            b.emit(Kind::Report, Scalar::Void, cloner(instr->operands), instr->number);
            leave_if(b.negate(cloner(instr->operands[0])), end_of_thread);
            return true;
        case Kind::Poll: leave_if(launch_has_failed(), end_of_thread); return true;
        case Kind::Extract:
            if (cloner.copies.contains(instr->operands[0])) return false;
            cloner.copies[instr] = b.get(kept.at(instr->operands[0]).at(instr->number));
            return true;
        default: return fixed.contains(instr);
        }
    }

    void run(std::span<Instr* const> instrs) {
        if (instrs.empty()) return;
        ir::Cloner cloner(b);
        cloner.outside = [&](Value original) { return value_of(original); };
        for (const Instr* instr : instrs) {
            if (instr->kind == Kind::Variable || instr->kind == Kind::Shared)
                fixed[instr] = cloner.copy_onto(instr, cloner(instr->operands));
            else if (!instr->results.empty())
                for (const Scalar type : instr->results) kept[instr].push_back(b.variable(type));
            else if (instr->type != Scalar::Void && instr->blocks.empty())
                kept[instr] = {b.variable(instr->type)};
        }
        if_working([&] {
            b.region(Kind::Scope, [&](Instr* scope) {
                cloner.intercept = [&](ir::Cloner&, const Instr* instr) { return intercept(cloner, instr, scope); };
                for (Instr* instr : instrs) {
                    cloner.copy(instr);
                    const auto places = kept.find(instr);
                    if (b.ended() || places == kept.end()) continue;
                    Value copy = cloner(instr);
                    for (unsigned k = 0; k < places->second.size(); ++k)
                        b.set(places->second[k], instr->results.empty() ? copy : b.extract(copy, k));
                }
            });
        });
    }

    void rewrite(const Block& block) {
        for (auto next = block.begin(); next != block.end();) {
            const auto meeting = std::find_if(next, block.end(), has_meeting);
            run({next, meeting});
            if (meeting == block.end()) return;
            meet(*meeting);
            next = meeting + 1;
        }
    }
};

} // namespace

bool has_subgroup_operations(const ir::Function& function) {
    return ir::contains(function.body, is_subgroup_operation);
}

ir::Function in_lockstep(const ir::Function& function) {
    ir::Function made;
    const Lockstep lockstep(function, made);
    return made;
}

} // namespace krn::codegen
