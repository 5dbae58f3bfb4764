#include "compiler/schedule/emit/teams.hpp"

#include <algorithm>

namespace krn::schedule {

void Teams::locate(Value pieces) {
    const size_t outer = task.outer_axes;
    Value count = row_count();
    Value slots = e.bounded(b.mul(count, pieces), most);
    Value slot = e.group(0);
    member = e.thread();
    if (team()->integer() == e.function.threads) {
        e.below(slot, slots);
    } else {
        const auto [own, higher] = e.split(e.thread(), team_bits);
        member = own;
        Value teams = e.split(b.i64(e.function.threads), team_bits).second;
        slot = within(e.bounded(b.add(b.mul(slot, teams), higher), most), slots);
    }
    piece = outer == 0 && cut.pieces ? slot : b.rem(slot, pieces);
    e.unflatten(rows.emplace_back(outer), 0, outer, {}, e.below(b.div(slot, pieces), count));
}

Values Teams::with_lane(const Stage& stage, const Values& own, Value distance) {
    Value lane = b.rem(e.thread(), b.i64(e.function.subgroup_size));
    Value partner = b.compute(Op::Xor, {lane, distance});
    if (!distance->integer()) e.bounded(partner, e.function.subgroup_size - 1);
    Values other;
    for (Value leaf : own) other.push_back(b.emit(Kind::Shuffle, leaf->type, {leaf, partner}));
    Value is_first = stage.commutes() ? b.boolean(true) : b.eq(b.both(lane, distance), b.i64(0));
    return combine(stage, choose(is_first, own, other), choose(is_first, other, own));
}

Values Teams::across_lanes(const Stage& stage, Values own, int64_t count) {
    for (int64_t distance = 1; distance < count; distance *= 2) own = with_lane(stage, own, b.i64(distance));
    return own;
}

// A team of constant size: first within each sub-group, and then between them.
void Teams::join_team(Totals& totals) {
    const auto all = reductions();
    const int64_t lanes = std::min<int64_t>(*team()->integer(), e.function.subgroup_size);
    const int64_t parts = *team()->integer() / lanes;
    Value thread = e.thread();
    Totals shared = totals;
    for (size_t s = 0; s < all.size(); ++s) {
        for (Values& row : totals[s]) row = across_lanes(*all[s], row, lanes);
        if (parts == 1) continue;
        for (Value& slots : shared[s][0])
            slots = e.share(e.function.threads / lanes * abi::size_of(slots->type), "totals");
        b.branch(b.eq(b.rem(thread, b.i64(lanes)), b.i64(0)), [&] {
            for (size_t k = 0; k < shared[s][0].size(); ++k)
                b.store(shared[s][0][k], b.div(thread, b.i64(lanes)), totals[s][0][k]);
        });
    }
    if (parts == 1 || all.empty()) return;
    b.emit(Kind::Barrier, Scalar::Void);
    Value slot = b.add(b.mul(b.div(thread, team()), b.i64(parts)), b.rem(thread, b.i64(parts)));
    for (size_t s = 0; s < all.size(); ++s) {
        Values leaves;
        for (size_t k = 0; k < shared[s][0].size(); ++k)
            leaves.push_back(b.load(all[s]->instr->results[k], shared[s][0][k], slot));
        totals[s][0] = across_lanes(*all[s], leaves, parts);
    }
}

// A team whose size the host chose, within one sub-group.
void Teams::join_lanes(Totals& totals) {
    const auto all = reductions();
    const Totals variables = variables_for(totals);
    e.loop(b.i64(0), team_bits, b.i64(1), [&](Value level) {
        const Totals before = read(variables);
        for (size_t s = 0; s < all.size(); ++s)
            assign(variables[s][0], with_lane(*all[s], before[s][0], b.compute(Op::Shl, {b.i64(1), level})));
    });
    totals = read(variables);
}

} // namespace krn::schedule
