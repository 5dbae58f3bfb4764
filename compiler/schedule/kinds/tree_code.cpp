// A row's terms, in row-major order, are the leaves of one binary tree, in which each node covers an aligned power of
// two of them. Vectors, sub-groups, teams and pieces all take such nodes, so none of their sizes shows in the result.
#include "compiler/schedule/emit/cluster.hpp"
#include "compiler/schedule/kinds/tree.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace krn::schedule {
namespace {

/// Whether the identity may stand for missing terms. That of a complex product or of a program's own operation may
/// change a value, so their nodes carry one more leaf, which says whether they have any term.
bool may_pad(const Stage& stage) { return stage.operation != Operation::Custom && stage.operation != Operation::Prod; }

class TreeSweeps final : Sweeps {
public:
    TreeSweeps(Emitter& emitter, const TreeCode& code)
        : Sweeps(emitter, emitter.extents.size() - 1, code.schedule.width, code.cut), code(code),
          schedule(code.schedule), lanes(std::min(schedule.team, e.function.subgroup_size)),
          parts(schedule.team / lanes), block(lanes * schedule.depth * width) {}

    void run() {
        team_bits = b.i64(std::countr_zero(schedule.team));
        piece = cut.pieces ? e.below(e.group(1), pieces()) : b.i64(0);
        const size_t outer = task.outer_axes;
        Value slot = e.group(0);
        member = e.thread();
        if (schedule.held > 1) {
            e.function.max_registers = code.registers;
            cluster.emplace(e, schedule.held, exchanges());
            leads = b.eq(cluster->rank, b.i64(0));
            slot = b.div(slot, b.i64(schedule.held));
        }
        if (schedule.team < schedule.threads) {
            const auto [own, higher] = e.split(e.thread(), team_bits);
            member = own;
            slot = e.bounded(b.add(b.mul(slot, b.i64(schedule.threads / schedule.team)), higher), most);
        }
        Value planes = e.bounded(b.product(e.extents_of(0, outer, {code.down})), most);
        Value count = code.by_planes ? extents[code.down] : e.bounded(b.product(e.extents_of(0, outer, {})), most);
        const auto from = [&](Value real_slot) {
            Point& row = rows.emplace_back(outer);
            const bool is_split = outer > 1 && !code.by_planes;
            if (outer > 0)
                row[code.down] =
                    e.below(is_split ? b.rem(real_slot, extents[code.down]) : real_slot, extents[code.down]);
            if (outer > 1)
                e.unflatten(row, 0, outer, {code.down},
                            e.below(is_split ? b.div(real_slot, extents[code.down]) : e.group(2), planes));
            emit();
        };
        if (schedule.team == schedule.threads)
            from(slot);
        else if (schedule.team == 1)
            e.when(b.lt(slot, count), [&] { from(slot); });
        else
            from(within(slot, count));
    }

private:
    /// A value for each reduction of the sweep.
    using Node = std::vector<Values>;

    const TreeCode& code;
    const Tree& schedule;
    const int64_t lanes; ///< The threads of a team that share a sub-group.
    const int64_t parts; ///< The sub-groups of a team.
    const int64_t block; ///< The terms that a sub-group takes at once.
    std::optional<Cluster> cluster;

    /// Its pieces run through the lines, so `sweep` finds them.
    void locate_piece() override {}

    Value lane() { return b.rem(member, b.i64(lanes)); }
    Value own_part() { return parts == 1 ? b.i64(0) : b.div(member, b.i64(lanes)); }

    static Node map(Node node, const std::function<Value(Value, size_t, size_t)>& change) {
        for (size_t s = 0; s < node.size(); ++s)
            for (size_t k = 0; k < node[s].size(); ++k) node[s][k] = change(node[s][k], s, k);
        return node;
    }
    Node pick(Value condition, const Node& yes, const Node& no) {
        return map(yes, [&](Value leaf, size_t s, size_t k) { return b.select(condition, leaf, no[s][k]); });
    }
    Node get(const Node& variables, Value index = nullptr) {
        return map(variables, [&](Value variable, size_t, size_t) { return b.get(variable, index); });
    }
    void set(const Node& variables, const Node& node, Value index = nullptr) {
        for (size_t s = 0; s < node.size(); ++s)
            for (size_t k = 0; k < node[s].size(); ++k) b.set(variables[s][k], node[s][k], index);
    }
    Node declare(const Node& like, uint64_t count = 1) {
        const Node variables = map(like, [&](Value leaf, size_t, size_t) { return b.variable(leaf->type, count); });
        if (count == 1) set(variables, like);
        return variables;
    }

    Node nothing() {
        Node node;
        for (const Stage* stage : reductions()) {
            node.push_back(part(*stage, Stage::Identity));
            if (!may_pad(*stage)) node.back().push_back(b.boolean(false));
        }
        return node;
    }

    Node meet(Node left, Node right) {
        const auto all = reductions();
        for (size_t s = 0; s < all.size(); ++s) {
            if (may_pad(*all[s])) {
                left[s] = combine(*all[s], left[s], right[s]);
                continue;
            }
            Value has_left = left[s].back();
            Value has_right = right[s].back();
            left[s].pop_back();
            right[s].pop_back();
            left[s] = choose(has_right, combine(*all[s], left[s], right[s]), left[s]);
            left[s].push_back(has_left);
        }
        return left;
    }

    Node meet_all(std::span<const Node> nodes) {
        if (nodes.size() == 1) return nodes[0];
        const Node left = meet_all(nodes.first(nodes.size() / 2));
        return meet(left, meet_all(nodes.subspan(nodes.size() / 2)));
    }

    /// Of each two lanes, the first joins their `low` nodes and the second their `high` ones.
    Node with_lane(const Node& low, const Node& high, int64_t distance) {
        Value own = b.rem(e.thread(), b.i64(e.function.subgroup_size));
        Value partner = b.compute(Op::Xor, {own, b.i64(distance)});
        Value is_first = b.eq(b.both(own, b.i64(distance)), b.i64(0));
        const Node other = map(pick(is_first, high, low), [&](Value leaf, size_t, size_t) {
            return leaf->kind == Kind::Constant ? leaf : b.emit(Kind::Shuffle, leaf->type, {leaf, partner});
        });
        Node left = pick(is_first, low, high);
        Node right = other;
        const auto all = reductions();
        for (size_t s = 0; s < all.size(); ++s) {
            if (may_pad(*all[s])) continue;
            left[s] = choose(is_first, low[s], other[s]);
            right[s] = choose(is_first, other[s], high[s]);
        }
        return meet(left, right);
    }

    /// Lane `l` of `count` has the node `k * count + l` as its `nodes[k]`. They all get the whole. Two of a thread's
    /// nodes share each shuffle, after which the low bits of a lane tell which of them it has.
    Node across_lanes(std::vector<Node> nodes, int64_t count) {
        if (count == 1) return meet_all(nodes);
        const int64_t left_over = std::min(std::ssize(nodes), count);
        for (int64_t distance = 1; distance < count; distance *= 2) {
            std::vector<Node> joined;
            for (size_t k = 0; k < nodes.size(); k += 2)
                joined.push_back(with_lane(nodes[k], nodes[std::min(k + 1, nodes.size() - 1)], distance));
            nodes = std::move(joined);
        }
        return across_lanes(std::move(nodes), left_over);
    }

    Node across_parts(const Node& own) {
        if (parts == 1 || own.empty()) return own;
        Value thread = e.thread();
        const Node shared = map(own, [&](Value leaf, size_t, size_t) {
            return e.share(schedule.threads / lanes * abi::size_of(leaf->type), "totals");
        });
        b.branch(b.eq(lane(), b.i64(0)), [&] {
            for (size_t s = 0; s < own.size(); ++s)
                for (size_t k = 0; k < own[s].size(); ++k)
                    b.store(shared[s][k], b.div(thread, b.i64(lanes)), own[s][k]);
        });
        b.emit(Kind::Barrier, Scalar::Void);
        Value slot = b.add(b.mul(b.div(thread, team()), b.i64(parts)), b.rem(thread, b.i64(parts)));
        const Node each =
            map(own, [&](Value leaf, size_t s, size_t k) { return b.load(leaf->type, shared[s][k], slot); });
        return across_lanes({each}, parts);
    }

    std::vector<std::vector<Scalar>> exchanges() const {
        std::vector<std::vector<Scalar>> all;
        std::optional<unsigned> phase;
        for (const Fusion::Member& each : task.members) {
            if (each.stage->role != Stage::Role::Reduce || !task.sweeps(*each.stage)) continue;
            if (std::exchange(phase, each.phase) != each.phase) all.emplace_back();
            std::ranges::copy(each.stage->instr->results, std::back_inserter(all.back()));
            if (!may_pad(*each.stage)) all.back().push_back(Scalar::Bool);
        }
        return all;
    }

    Node across_groups(const Node& own) {
        if (!cluster || own.empty()) return own;
        Values leaves;
        for (const Values& each : own) leaves.insert(leaves.end(), each.begin(), each.end());
        leaves = cluster->exchange(leaves);
        auto next = leaves.begin();
        return across_lanes({map(own, [&](Value, size_t, size_t) { return *next++; })}, schedule.held);
    }

    /// Runs the sweep's stages at the vectors with these numbers, and gives a node for each. Only those `wanted` store.
    std::vector<Node> at_vectors(const Values& numbers, const Values& wanted = {}) {
        Value in_a_line = b.div(extents[across], b.i64(width));
        std::vector<Point> points;
        for (Value number : numbers) {
            Point point = rows[0];
            point.resize(extents.size());
            if (!task.has_one_line()) {
                Value lines = b.product(e.extents_of(task.outer_axes, across, {}));
                e.unflatten(point, task.outer_axes, across, {}, e.below(b.div(number, in_a_line), lines));
                number = b.rem(number, in_a_line);
            }
            Value column = b.mul(e.bounded(number, most / width), b.i64(width));
            e.below(b.add(column, b.i64(width - 1)), extents[across]);
            for (int64_t k = 0; k < width; ++k) points.emplace_back(point)[across] = b.add(column, b.i64(k));
        }
        Emitter::Stores stores;
        std::vector<Node> terms(points.size());
        for (const Stage* stage : stages) {
            const std::vector<Values> elements = e.run(*stage, Stage::Body, points, stores);
            for (size_t k = 0; k < points.size() && stage->role == Stage::Role::Reduce; ++k) {
                Values& term = terms[k].emplace_back(elements[k]);
                if (stage->sums_products) term = with_term(*stage, part(*stage, Stage::Identity), term);
                if (!may_pad(*stage)) term.push_back(b.boolean(true));
            }
        }
        e.flush(stores, wanted, width);
        std::vector<Node> nodes;
        for (size_t k = 0; k < numbers.size(); ++k)
            nodes.push_back(meet_all(std::span(terms).subspan(k * width, width)));
        return nodes;
    }

    /// This thread's vectors in the block that starts with vector `first`.
    Values vectors_from(Value first) {
        Values numbers;
        for (int64_t k = 0; k < schedule.depth; ++k) numbers.push_back(b.add(b.add(first, lane()), b.i64(k * lanes)));
        return numbers;
    }

    Node across_block(const std::vector<Node>& nodes) {
        const auto has_no_order = [](const Stage* stage) {
            return stage->operation == Operation::Max || stage->operation == Operation::Min;
        };
        return across_lanes(std::ranges::all_of(reductions(), has_no_order) ? std::vector(1, meet_all(nodes)) : nodes,
                            lanes);
    }

    /// A block that would reach past `end` is moved back, so that all its addresses lie at fixed distances. Then its
    /// nodes must move to the lanes that they belong to.
    Node slid_block(Value first, Value end) {
        Value start = e.bounded(b.min(first, b.sub(end, b.i64(block))), most);
        const Values numbers = vectors_from(start);
        Values wanted;
        for (Value number : numbers) wanted.push_back(b.both(is_real, b.le(first, number)));
        const std::vector<Node> nodes = at_vectors(numbers, wanted);
        if (nodes[0].empty()) return {};
        const Node whole = declare(pick(b.eq(start, first), across_block(nodes), nothing()));
        e.when(b.both(b.lt(start, first), b.lt(first, end)), [&] {
            const Node kept = declare(nothing(), nodes.size() + 1);
            for (int64_t k = 0; k < schedule.depth; ++k) set(kept, nodes[k], b.i64(k));
            set(kept, nothing(), b.i64(schedule.depth));
            Value distance = e.bounded(b.sub(first, start), block);
            Value giver = b.rem(b.add(lane(), distance), b.i64(lanes));
            Value skipped = b.div(b.add(distance, b.sub(b.i64(lanes - 1), lane())), b.i64(lanes));
            std::vector<Node> moved;
            for (int64_t k = 0; k < schedule.depth; ++k)
                moved.push_back(
                    map(get(kept, b.min(b.add(skipped, b.i64(k)), b.i64(schedule.depth))),
                        [&](Value leaf, size_t, size_t) { return b.emit(Kind::Shuffle, leaf->type, {leaf, giver}); }));
            set(whole, across_block(moved));
        });
        return get(whole);
    }

    /// A block that may reach past the vector `end`, which is above 0.
    Node last_block(Value first, Value end) {
        Values numbers = vectors_from(first);
        Values wanted;
        for (Value number : numbers) wanted.push_back(b.both(is_real, b.lt(number, end)));
        if (code.may_repeat && (lanes > 1 || schedule.held != 0)) {
            for (Value& number : numbers) number = b.min(number, b.sub(end, b.i64(1)));
            std::vector<Node> nodes = at_vectors(numbers, wanted);
            for (size_t k = 0; k < nodes.size(); ++k) nodes[k] = pick(wanted[k], nodes[k], nothing());
            return across_block(nodes);
        }
        std::vector<Node> nodes;
        for (size_t k = 0; k < numbers.size(); ++k) {
            const Node variables = declare(nothing());
            e.when(wanted[k], [&] { set(variables, at_vectors({numbers[k]})[0]); });
            nodes.push_back(get(variables));
        }
        return across_lanes(nodes, lanes);
    }

    /// The finished nodes wait on a stack, which has one for each bit that is set in the number of blocks so far.
    Node stream(Value first, Value count) {
        Value step = b.i64(block / width);
        Value trips = b.div(count, step);
        const Node stack = declare(nothing(), (e.narrow ? 32 : 62) - std::countr_zero(static_cast<uint64_t>(block)));
        e.loop(b.i64(0), trips, b.i64(1), [&](Value trip) {
            Value start = e.bounded(b.add(first, b.mul(trip, step)), most / width);
            const Node node = declare(across_block(at_vectors(vectors_from(start))));
            Value carries = b.compute(Op::Ctz, {b.add(trip, b.i64(1))});
            e.loop(b.i64(0), carries, b.i64(1), [&](Value level) { set(node, meet(get(stack, level), get(node))); });
            set(stack, get(node), carries);
        });
        const Node node = declare(nothing());
        Value done = b.mul(trips, step);
        if (block > width)
            e.when(b.lt(done, count), [&] {
                set(node, last_block(e.bounded(b.add(first, done), most / width),
                                     e.bounded(b.add(first, count), most / width)));
            });
        e.loop(b.i64(0), b.compute(Op::Popcount, {trips}), b.i64(1), [&, left = declare({{trips}})](Value) {
            Value bits = get(left)[0][0];
            set(node, meet(get(stack, b.compute(Op::Ctz, {bits})), get(node)));
            set(left, {{b.both(bits, b.sub(bits, b.i64(1)))}});
        });
        return get(node);
    }

    Totals sweep() override {
        Value lines = b.product(e.extents_of(task.outer_axes, across, {}));
        Value count = e.bounded(b.mul(lines, b.div(extents[across], b.i64(width))), most / width);
        Node node;
        if (schedule.held != 0) {
            Value before = cluster ? b.add(b.mul(cluster->rank, b.i64(parts)), own_part()) : own_part();
            Value first = b.mul(before, b.i64(block / width));
            node = code.slides ? slid_block(first, count) : last_block(first, count);
        } else {
            Value first = b.i64(0);
            if (cut.pieces) {
                Value chunk = b.div(e.knob(cut.chunk), b.i64(width));
                first = e.bounded(b.mul(piece, chunk), most / width);
                count = e.bounded(b.min(chunk, b.sub(count, first)), most / width);
            }
            if (parts > 1) {
                Value least = b.max(b.cdiv(count, b.i64(parts)), b.i64(block / width));
                Value bits = b.sub(b.i64(64), b.compute(Op::Clz, {b.sub(least, b.i64(1))}));
                Value share = b.compute(Op::Shl, {b.i64(1), bits});
                Value before = e.bounded(b.min(b.mul(own_part(), share), count), most / width);
                first = b.add(first, before);
                count = e.bounded(b.min(share, b.sub(count, before)), most / width);
            }
            node = stream(first, b.select(is_real, count, b.i64(0)));
        }
        node = across_groups(across_parts(node));
        Totals totals;
        const auto all = reductions();
        for (size_t s = 0; s < all.size(); ++s) {
            if (!may_pad(*all[s])) node[s].pop_back();
            // Padding turns a sum of -0 into +0, so that must happen without any too.
            totals.push_back({may_pad(*all[s]) ? combine(*all[s], part(*all[s], Stage::Identity), node[s]) : node[s]});
        }
        return totals;
    }
};

} // namespace

void TreeCode::operator()(Emitter& e) const { TreeSweeps(e, *this).run(); }

} // namespace krn::schedule
