// Joins stages into groups on the dependence graph. Pairs are taken in order of the bytes that joining them saves.
#include "compiler/array/dependences.hpp"
#include "compiler/array/fusion/fusion.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/array/rewrites/crosswise.hpp"
#include "compiler/array/rewrites/follow_columns.hpp"

#include <algorithm>
#include <set>

namespace krn::array {
namespace {

/// What a size counts as where only the call knows it.
constexpr double usual_size = 1024;
/// Building a group afresh may cost this many additions of a stage, for each step of the graph.
constexpr size_t effort_for_a_step = 64;

bool share_rows(const Stage& a, const Stage& b) {
    const auto [x, y] = std::ranges::mismatch(a.extents(), b.extents());
    return x == a.extents().end() || y == b.extents().end();
}

class Merger {
public:
    Merger(Kernel& kernel, Accesses& accesses, const Graph& graph)
        : kernel(kernel), accesses(accesses), graph(graph), effort(effort_for_a_step * graph.size()) {
        for (size_t step = 0; step < graph.size(); ++step) {
            owner.push_back(step);
            places.push_back(place_in_source(graph[step].instr));
            Group& group = groups.emplace_back(Group{StepSet().set(step), graph[step].after, Fusion(accesses)});
            if (graph[step].instr->kind != Kind::Stage) continue;
            steps[&stage(step)] = step;
            group.fusion.add(stage(step));
        }
    }

    /// Gives the steps in the order in which to run them, and numbers the groups on from `numbered`.
    std::vector<size_t> run(uint32_t& numbered) {
        const std::vector<Pair> pairs = kernel.settings.fuse ? pairs_by_gain() : std::vector<Pair>();
        for (bool changed = true; changed;) {
            changed = false;
            for (const Pair& pair : pairs) changed |= merge(owner[pair.earlier], owner[pair.later]);
        }
        for (Group& columns : groups) find_crossing(columns);
        for (Group& columns : groups) find_follower(columns);
        std::vector<size_t> order;
        const Fusion* before = nullptr;
        Group* follower = nullptr;
        for (StepSet done; order.size() < graph.size();) {
            const size_t first = next_to_run(done);
            Group& ready = groups[owner[first]];
            Group& group = follower ? *follower : ready.leader ? *ready.leader : ready;
            follower = group.follower;
            done |= group.members;
            if (group.fusion.members.empty()) {
                order.push_back(first);
                before = nullptr;
                continue;
            }
            restore_order(group);
            ++numbered;
            for (const auto& [member, phase] : group.fusion.members) {
                order.push_back(steps.at(member));
                stage(order.back()).group = numbered;
                stage(order.back()).phase = phase;
            }
            kernel.stage(group.fusion.members[0].stage->instr).crosses_next = follower != nullptr;
            if (before) kernel.stage(group.fusion.members[0].stage->instr).apart = why_apart(*before, group.fusion);
            before = &group.fusion;
        }
        return order;
    }

private:
    struct Group {
        StepSet members; ///< Empty once it has been merged into another.
        StepSet after;   ///< The members of all the groups that must run first.
        Fusion fusion;   ///< Empty if the step is no stage.
        /// Of two groups that run one right after the other, since one launch may serve both.
        Group* leader = nullptr;
        Group* follower = nullptr;
    };
    struct Pair {
        size_t earlier;
        size_t later;
        double gain;
    };

    Kernel& kernel;
    Accesses& accesses;
    const Graph& graph;
    size_t effort;
    std::deque<Group> groups;
    std::vector<size_t> owner;
    std::vector<uint32_t> places; ///< In the source.
    std::unordered_map<const Stage*, size_t> steps;
    std::set<std::pair<size_t, size_t>> refused;

    Stage& stage(size_t step) { return kernel.stage(graph[step].instr); }

    std::vector<size_t> listed(const StepSet& set) const {
        std::vector<size_t> list;
        for (size_t step = 0; step < graph.size(); ++step)
            if (set[step]) list.push_back(step);
        return list;
    }

    /// The bytes of each array that the stage moves.
    std::map<uint32_t, double> traffic(const Stage& moving) {
        std::map<uint32_t, double> bytes;
        for (const Access& access : accesses.of(moving).list) {
            double own = abi::size_of(access.type);
            for (size_t d = 0; d < moving.indices.size(); ++d) {
                const auto size = moving.extents()[d]->integer();
                if ((access.depends >> d & 1) != 0) own *= size ? static_cast<double>(*size) : usual_size;
            }
            // Such a temporary may come to be neither written nor read.
            if (kernel.roots.at(access.root).made_by_compiler) own *= 2;
            bytes[access.root->id] = std::max(bytes[access.root->id], own);
        }
        return bytes;
    }

    /// A pair that shares no array still saves a launch.
    std::vector<Pair> pairs_by_gain() {
        std::vector<Pair> pairs;
        std::map<size_t, std::map<uint32_t, double>> moved;
        for (size_t later = 0; later < graph.size() && steps.size() > 1; ++later) {
            if (graph[later].instr->kind != Kind::Stage || runs_alone(stage(later))) continue;
            const std::map<uint32_t, double> own = traffic(stage(later));
            for (const auto& [earlier, theirs] : moved) {
                if (!share_rows(stage(earlier), stage(later))) continue;
                Pair& pair = pairs.emplace_back(Pair{earlier, later, 0});
                for (const auto& [root, bytes] : own)
                    if (theirs.contains(root)) pair.gain += std::min(bytes, theirs.at(root));
            }
            moved[later] = own;
        }
        std::ranges::sort(pairs, {}, [](const Pair& pair) { return std::tuple(-pair.gain, pair.later, pair.earlier); });
        return pairs;
    }

    /// Adds the stages as they become ready, and where there is a choice in the order given.
    std::optional<Fusion> assemble(const std::vector<size_t>& wanted, StepSet left) {
        Fusion fusion(accesses);
        for (size_t before = SIZE_MAX; left.any() && left.count() < before;) {
            before = left.count();
            for (const size_t step : wanted)
                if (left[step] && (graph[step].after & left).none() && fusion.add(stage(step))) left.reset(step);
        }
        return left.none() ? std::optional(fusion) : std::nullopt;
    }

    std::optional<Fusion> joined(const Group& first, const Group& second) {
        const auto extended = [](const Group& front, const Group& back) -> std::optional<Fusion> {
            if ((front.after & back.members).any()) return std::nullopt;
            Fusion fusion = front.fusion;
            for (const Fusion::Member& member : back.fusion.members)
                if (!fusion.add(*member.stage)) return std::nullopt;
            return fusion;
        };
        if (auto fusion = extended(first, second)) return fusion;
        if (auto fusion = extended(second, first)) return fusion;
        const StepSet members = first.members | second.members;
        std::vector<size_t> wanted = listed(members);
        if (wanted.size() == 2 || wanted.size() > effort) return std::nullopt;
        effort -= wanted.size();
        // A reduction settles which indices are the row's.
        std::ranges::sort(wanted, {},
                          [&](size_t step) { return std::pair(stage(step).role != Stage::Role::Reduce, step); });
        return assemble(wanted, members);
    }

    bool has_group_between(const Group& a, const Group& b) const {
        const StepSet members = a.members | b.members;
        const StepSet after = (a.after | b.after) & ~members;
        return std::ranges::any_of(
            groups, [&](const Group& other) { return (other.members & after).any() && (other.after & members).any(); });
    }

    /// Whatever follows one of them then follows both. Gives what they follow.
    StepSet tie(const Group& a, const Group& b) {
        const StepSet members = a.members | b.members;
        const StepSet after = (a.after | b.after) & ~members;
        for (Group& other : groups)
            if (&other != &a && &other != &b && (other.after & members).any()) other.after |= members | after;
        return after;
    }

    bool merge(size_t a, size_t b) {
        if (a == b || refused.contains(std::minmax(a, b))) return false;
        std::optional<Fusion> fusion;
        if (!has_group_between(groups[a], groups[b])) fusion = joined(groups[a], groups[b]);
        if (!fusion) {
            refused.insert(std::minmax(a, b));
            return false;
        }
        const StepSet members = groups[a].members | groups[b].members;
        const StepSet after = tie(groups[a], groups[b]);
        groups[a].members = groups[b].members = {};
        for (const size_t step : listed(members)) owner[step] = groups.size();
        groups.push_back({members, after, std::move(*fusion)});
        return true;
    }

    static bool is_free(const Group& group) {
        return group.members.any() && !group.fusion.members.empty() && !group.leader && !group.follower;
    }

    /// Seeks an assignment that waits for this group's reductions down columns, and may become their last sweep.
    void find_follower(Group& columns) {
        if (!is_free(columns) || !columns.fusion.reduces()) return;
        Builder b(kernel.host);
        for (Group& next : groups) {
            if (!is_free(next) || (next.after & columns.members).none() || has_group_between(next, columns) ||
                !follow_columns(kernel, b, accesses, columns.fusion, next.fusion))
                continue;
            next.after = columns.after = tie(next, columns);
            next.leader = &columns;
            columns.follower = &next;
            return;
        }
    }

    /// Seeks a group that runs along the rows whose columns this one reduces.
    void find_crossing(Group& columns) {
        if (!is_free(columns) || !columns.fusion.reduces()) return;
        Builder b(kernel.host);
        for (Group& rows : groups) {
            const bool rows_come_first = (rows.after & columns.members).none();
            if (&rows == &columns || !is_free(rows) || has_group_between(rows, columns) ||
                !cross(kernel, b, accesses, rows.fusion, columns.fusion, rows_come_first))
                continue;
            rows.after = columns.after = tie(rows, columns);
            (rows_come_first ? rows.follower : rows.leader) = &columns;
            (rows_come_first ? columns.leader : columns.follower) = &rows;
            return;
        }
    }

    /// The source's order keeps each temporary's life as short as its author made it.
    size_t next_to_run(const StepSet& done) {
        size_t best = graph.size();
        for (size_t step = 0; step < graph.size(); ++step) {
            const bool is_ready = !done[step] && (groups[owner[step]].after & ~done).none();
            if (is_ready && (best == graph.size() || (kernel.settings.fuse && places[step] < places[best])))
                best = step;
        }
        return best;
    }

    uint32_t place_in_source(Instr* step) const {
        if (step->kind == Kind::Stage) return kernel.stage(step).order;
        uint32_t place = step->id;
        for (const Block& block : step->blocks)
            for (Instr* inner : block)
                if (!inner->blocks.empty()) place = std::min(place, place_in_source(inner));
        return place;
    }

    /// Where it changes nothing else, a group's stages stand as they do in the source.
    void restore_order(Group& group) {
        std::vector<size_t> wanted = listed(group.members);
        if (wanted.size() == 1) return;
        std::ranges::sort(wanted, {}, [&](size_t step) { return std::pair(places[step], step); });
        const std::optional<Fusion> fusion = assemble(wanted, group.members);
        if (fusion && std::ranges::is_permutation(fusion->members, group.fusion.members)) group.fusion = *fusion;
    }

    std::string why_apart(Fusion before, const Fusion& after) const {
        if (!kernel.settings.fuse) return "fusion is off";
        for (const Fusion::Member& member : after.members)
            if (!before.add(*member.stage)) return std::string(before.refusal);
        return {};
    }
};

} // namespace

void fuse(Kernel& kernel) {
    Accesses accesses(kernel);
    uint32_t numbered = 0;
    rearrange(kernel, [&](const Graph& graph) { return Merger(kernel, accesses, graph).run(numbered); });
}

} // namespace krn::array
