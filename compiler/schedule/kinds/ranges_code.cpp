// Who takes a range, and in how many pieces, follows from its length alone. So a rerun gives the same bits.
#include "compiler/ir/marks.hpp"
#include "compiler/schedule/emit/teams.hpp"
#include "compiler/schedule/kinds/ranges.hpp"

#include <utility>

namespace krn::schedule {
namespace {

/// Terms for each thread, beyond which a range leaves part of a sub-group to the whole of it.
constexpr int64_t most_terms = 32;
constexpr int64_t terms_in_a_piece = 8192;
/// The second word of an item has a piece's number, the count of pieces less one, and the place of their totals. It is
/// negative if they have none.
constexpr int64_t field = 256;

class RangeSweeps : protected Teams {
public:
    RangeSweeps(Emitter& emitter, const RangeCode& code) : Teams(emitter, code.across, 1), code(code) {}

protected:
    const RangeCode& code;
    Emitter::Stores no_stores;

    void take_row(Value row) {
        e.unflatten(rows.emplace_back(task.outer_axes), 0, task.outer_axes, {}, e.below(row, row_count()));
        rows.erase(rows.begin(), rows.end() - 1);
        is_real = b.boolean(true);
    }

    Cloner cloner_for(const Stage& stage, Value lane, Value lanes) {
        Point point = rows[0];
        point.push_back(e.below(lane, lanes));
        Cloner cloner = e.fused_cloner(stage, point, 0, no_stores);
        if (!lanes->integer()) b.emit(Kind::Assume, Scalar::Void, {lanes, b.i64(1), b.i64(field * field)});
        cloner.copies[stage.extents().back()] = lanes;
        return cloner;
    }

    /// A lane's share of a range of any length.
    Totals share_of_any(Value lane, Value lanes) {
        Totals totals;
        for (const Stage* stage : reductions()) {
            Cloner cloner = cloner_for(*stage, lane, lanes);
            for (const Instr* instr : stage->body())
                parts_lengths(instr) ? cloner.copy(instr->blocks[1]) : cloner.copy(instr);
            totals.push_back({cloner.yielded});
        }
        return totals;
    }

    Totals identities() {
        Totals totals;
        for (const Stage* stage : reductions()) totals.push_back({part(*stage, Stage::Identity)});
        return variables_for(totals);
    }

    Value fetch_add(Value pointer, Value index, Value amount, ir::Order order = ir::Order::Relaxed) {
        Instr* before = b.emit(Kind::Atomic, amount->type, {pointer, index, amount});
        before->atomic = ir::AtomicOp::Add;
        before->order = order;
        return b.cast(before, Scalar::I64);
    }
};

class FirstSweeps final : RangeSweeps {
public:
    using RangeSweeps::RangeSweeps;

    void run() {
        own_bits = team_bits = code.team_bits ? e.knob(code.team_bits) : b.i64(std::countr_zero(e.function.threads));
        locate(b.i64(1));
        Value leads_team = b.eq(member, b.i64(0));
        Value left = attempt(b.select(b.lt(team(), subgroup), b.i64(most_terms), b.i64(ir::terms_in_a_block)));
        left = b.select(leads_team, left, b.i64(0));
        if (code.team_bits) left = by_subgroups(left);
        if (code.schedule.spread == 0) return by_group(b.ne(left, b.i64(0)));
        e.when(b.ne(left, b.i64(0)), [&] { enlist(row_of(e.thread()), left); });
    }

private:
    Value subgroup = b.i64(e.function.subgroup_size);
    Value lane = b.rem(e.thread(), subgroup);
    Value own_bits = nullptr;
    Value limit = nullptr;   ///< The longest range that the team takes, or null.
    Value refused = nullptr; ///< A variable: the length of a range that is longer, or 0.

    Value row_of(Value thread) {
        Value teams = e.split(b.i64(e.function.threads), own_bits).second;
        Value row = e.bounded(b.add(b.mul(e.group(0), teams), e.split(thread, own_bits).second), most);
        return b.min(row, b.sub(row_count(), b.i64(1)));
    }

    /// Runs the row unless a range has more than so many terms for each thread. Gives that range's length, or 0.
    Value attempt(Value terms) {
        limit = b.mul(team(), terms);
        refused = b.variable(Scalar::I64);
        b.set(refused, b.i64(0));
        e.scoped([&] { emit(); });
        limit = nullptr;
        return b.get(refused);
    }

    Totals sweep() override {
        if (!limit) return share_of_any(member, team());
        const Totals totals = identities();
        e.when(is_real, [&] {
            for (size_t s = 0; const Stage* stage : reductions()) assign(totals[s++][0], share_if_short(*stage));
        });
        is_real = b.both(is_real, b.eq(b.get(refused), b.i64(0)));
        return read(totals);
    }

    Values share_if_short(const Stage& stage) {
        const LaneLoop loop(stage);
        Cloner cloner = cloner_for(stage, member, team());
        for (const Instr* instr : stage.body()) {
            if (instr != loop.holder) {
                cloner.copy(instr);
                continue;
            }
            Value count = cloner(loop.count);
            const auto take = [&] {
                if (const auto runs = code.runs.find(&stage); runs != code.runs.end())
                    runs->second.emit(e, cloner, ir::terms_in_a_block * e.function.threads);
                else
                    cloner.copy(parts_lengths(instr) ? loop.loop : instr);
            };
            b.branch(b.le(count, limit), take, [&] { b.set(refused, b.max(b.get(refused), count)); });
        }
        return cloner.yielded;
    }

    /// Runs `body` for the position of each bit that is set.
    void for_each_bit(Value bits, const std::function<void(Value)>& body) {
        Value left = b.variable(bits->type);
        b.set(left, bits);
        b.region(Kind::Loop, [&](Instr* loop) {
            Value now = b.get(left);
            b.branch(b.eq(now, b.constant(bits->type, 0)), [&] { b.exit(loop); });
            b.set(left, b.both(now, b.sub(now, b.constant(bits->type, 1))));
            e.scoped([&] { body(e.below(b.cast(b.compute(Op::Ctz, {now}), Scalar::I64), subgroup)); });
        });
    }

    Value votes_for(Value condition) {
        return b.cast(b.emit(Kind::Ballot, Scalar::U64, {condition}),
                      e.function.subgroup_size > 32 ? Scalar::U64 : Scalar::U32);
    }

    /// A sub-group takes the rows of its threads that have `left` a length. Gives what each still has left.
    Value by_subgroups(Value left) {
        Value still = b.variable(Scalar::I64);
        b.set(still, left);
        team_bits = b.i64(std::countr_zero(e.function.subgroup_size));
        member = lane;
        Value suits = b.both(b.ne(left, b.i64(0)), b.le(left, b.mul(subgroup, b.i64(most_terms))));
        for_each_bit(votes_for(suits), [&](Value leader) {
            take_row(row_of(b.add(b.sub(e.thread(), lane), leader)));
            Value length = attempt(b.i64(most_terms));
            b.set(still, b.select(b.eq(lane, leader), length, b.get(still)));
        });
        return b.get(still);
    }

    /// The group takes the rows of its threads in which `is_left` holds.
    void by_group(Value is_left) {
        const int64_t parts = e.function.threads / e.function.subgroup_size;
        Value own = votes_for(is_left);
        Value votes = e.share(parts * abi::size_of(own->type), "long ranges");
        e.when(b.eq(lane, b.i64(0)), [&] { b.store(votes, b.div(e.thread(), subgroup), own); });
        b.emit(Kind::Barrier, Scalar::Void);
        Value any = b.constant(own->type, 0);
        for (int64_t k = 0; k < parts; ++k) any = b.either(any, b.load(own->type, votes, b.i64(k)));
        team_bits = b.i64(std::countr_zero(e.function.threads));
        member = e.thread();
        e.when(b.ne(any, b.constant(own->type, 0)), [&] {
            e.loop(b.i64(0), b.i64(parts), b.i64(1), [&](Value k) {
                for_each_bit(b.load(own->type, votes, k), [&](Value leader) {
                    take_row(row_of(b.add(b.mul(k, subgroup), leader)));
                    emit();
                    b.emit(Kind::Barrier, Scalar::Void);
                });
            });
        });
    }

    void enlist(Value row, Value length) {
        const Backlog& backlog = code.backlog;
        const auto word = [&](Value value) { return b.cast(value, Scalar::I32); };
        Value pieces =
            b.min(b.add(b.div(b.sub(length, b.i64(1)), b.i64(terms_in_a_piece)), b.i64(1)), b.i64(e.function.threads));
        Value place = b.variable(Scalar::I64);
        b.set(place, b.i64(-1));
        e.when(b.lt(b.i64(1), pieces), [&] {
            Value first = fetch_add(e.knob(backlog.counts), b.i64(1), pieces);
            e.when(b.le(b.add(first, pieces), b.i64(Backlog::room)), [&] {
                b.set(place, first);
                b.store(e.knob(backlog.arrivals), first, word(b.i64(0)));
            });
        });
        Value count = b.select(b.lt(b.get(place), b.i64(0)), b.i64(1), pieces);
        Value first = fetch_add(e.knob(backlog.counts), b.i64(0), count);
        Value which = b.mul(b.add(b.mul(b.get(place), b.i64(field)), b.sub(pieces, b.i64(1))), b.i64(field));
        e.loop(b.i64(0), count, b.i64(1), [&](Value k) {
            Value at = b.mul(b.add(first, k), b.i64(2));
            b.store(e.knob(backlog.items), at, word(row));
            b.store(e.knob(backlog.items), b.add(at, b.i64(1)), word(b.add(which, k)));
        });
    }
};

/// Thread k gets the total of piece k, whichever group made it, and then the threads join those.
class SecondSweeps final : RangeSweeps {
public:
    using RangeSweeps::RangeSweeps;

    void run() {
        team_bits = b.i64(std::countr_zero(e.function.threads));
        member = e.thread();
        e.loop(e.group(0), b.load(Scalar::I64, e.knob(code.backlog.counts), b.i64(0)), e.knob(code.takers),
               [&](Value item) {
                   take_row(word_of(item, 0));
                   which = word_of(item, 1);
                   emit();
                   b.emit(Kind::Barrier, Scalar::Void);
               });
    }

private:
    Value which = nullptr;

    Value word_of(Value item, int64_t k) {
        Value at = b.add(b.mul(item, b.i64(2)), b.i64(k));
        return b.cast(b.load(Scalar::I32, e.knob(code.backlog.items), at), Scalar::I64);
    }

    Totals sweep() override {
        Value bits = b.i64(std::countr_zero(uint64_t{field}));
        const auto [own, rest] = std::pair(b.both(which, b.i64(field - 1)), b.compute(Op::Shr, {which, bits}));
        Value pieces = b.add(b.both(rest, b.i64(field - 1)), b.i64(1));
        Value place = b.compute(Op::Shr, {rest, bits});
        Value is_alone = b.lt(which, b.i64(0));
        const Totals kept = identities();
        e.loop(own, b.select(is_alone, pieces, b.add(own, b.i64(1))), b.i64(1), [&](Value number) {
            Totals totals = share_of_any(b.add(b.mul(number, team()), member), b.mul(pieces, team()));
            join(totals);
            e.when(b.eq(member, number), [&] {
                for (size_t s = 0; s < totals.size(); ++s) assign(kept[s][0], totals[s][0]);
            });
            b.emit(Kind::Barrier, Scalar::Void);
        });
        Value is_last = b.variable(Scalar::Bool);
        b.set(is_last, is_alone);
        e.when(b.negate(is_alone), [&] { b.set(is_last, exchange(kept, place, own, pieces)); });
        leads = b.get(is_last);
        return read(kept);
    }

    /// Leaves this group's total. The last group to do so gets them all, and true.
    Value exchange(const Totals& kept, Value place, Value own, Value pieces) {
        const auto for_each_total = [&](const std::function<void(Value variable, Value pointer)>& visit) {
            auto memory = code.backlog.totals.begin();
            for (const auto& stage : kept)
                for (Value variable : stage[0]) visit(variable, e.knob(*memory++));
        };
        Value at = b.add(place, member);
        Value done = e.share(sizeof(int32_t), "finished pieces");
        e.when(b.eq(member, own), [&] {
            for_each_total([&](Value variable, Value pointer) { b.store(pointer, at, b.get(variable)); });
            Value before =
                fetch_add(e.knob(code.backlog.arrivals), place, b.constant(Scalar::I32, 1), ir::Order::AcquireRelease);
            b.store(done, b.i64(0), b.cast(before, Scalar::I32));
        });
        b.emit(Kind::Barrier, Scalar::Void);
        Value is_last = b.eq(b.cast(b.load(Scalar::I32, done, b.i64(0)), Scalar::I64), b.sub(pieces, b.i64(1)));
        e.when(b.both(is_last, b.lt(member, pieces)), [&] {
            for_each_total(
                [&](Value variable, Value pointer) { b.set(variable, b.load(variable->type, pointer, at)); });
        });
        return is_last;
    }
};

} // namespace

void RangeCode::first(Emitter& e) const { FirstSweeps(e, *this).run(); }
void RangeCode::second(Emitter& e) const { SecondSweeps(e, *this).run(); }

} // namespace krn::schedule
