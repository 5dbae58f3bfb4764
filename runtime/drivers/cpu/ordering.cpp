#include "runtime/drivers/cpu/ordering.hpp"

#include <algorithm>
#include <utility>

namespace krn::driver::cpu {

Ordering::Ordering(uint32_t threads, uint32_t subgroup_size)
    : subgroup_size(subgroup_size), subgroups((threads + subgroup_size - 1) / subgroup_size), threads(threads) {}

void Ordering::start_group() {
    group_starts.push_back(++clock);
    group = {};
    std::ranges::fill(subgroups, Team{});
    std::ranges::fill(threads, Thread{});
}

uint64_t Ordering::group_of(Moment moment) const {
    return std::ranges::upper_bound(group_starts, moment.time) - group_starts.begin() - 1;
}

uint64_t Ordering::actor(Rank rank, uint64_t group_number, uint32_t thread) const {
    const uint32_t member = rank == OfThread ? thread : rank == OfSubgroup ? thread / subgroup_size : 0;
    return (group_number * threads.size() + member) * 4 + rank + 1;
}

Ordering::Past Ordering::add(Node node) {
    node.time = std::max({node.time, nodes[node.left].time, nodes[node.right].time});
    nodes.push_back(node);
    return static_cast<Past>(nodes.size() - 1);
}

Ordering::Past Ordering::join(Past a, Past b) {
    if (a == 0 || a == b) return b;
    return b == 0 || nodes[a].right == b ? a : add({0, 0, a, b});
}

Ordering::Past Ordering::past_of(uint32_t thread) {
    const uint64_t number = group_starts.size() - 1;
    const auto of_team = [&](Rank rank, const Team& team) {
        return team.met_at == 0 ? 0 : add({team.met_at, actor(rank, number, thread), team.acquired, 0});
    };
    const Past teams = join(of_team(OfGroup, group), of_team(OfSubgroup, subgroups[thread / subgroup_size]));
    return add({++clock, actor(OfThread, number, thread), threads[thread].acquired, teams});
}

bool Ordering::contains(Search& search, Past root, Moment moment) {
    if (nodes[root].time <= moment.time) return false;
    if (search.root != root) {
        search = {.root = root};
        search.frontier.emplace(nodes[root].time, root);
    }
    const uint64_t number = group_of(moment);
    const std::array actors = {actor(OfThread, number, moment.thread), actor(OfSubgroup, number, moment.thread),
                               actor(OfGroup, number, moment.thread)};
    for (const uint64_t wanted : actors)
        if (const auto found = search.known.find(wanted); found != search.known.end() && found->second > moment.time)
            return true;
    // A node comes out before all that it holds, so its copies come out together.
    while (!search.frontier.empty() && search.frontier.top().first > moment.time) {
        const Past past = search.frontier.top().second;
        while (!search.frontier.empty() && search.frontier.top().second == past) search.frontier.pop();
        const Node& node = nodes[past];
        for (const Past part : {node.left, node.right})
            if (part != 0) search.frontier.emplace(nodes[part].time, part);
        if (node.actor == 0) continue;
        search.known.try_emplace(node.actor, node.time);
        if (std::ranges::find(actors, node.actor) != actors.end()) return true;
    }
    return false;
}

bool Ordering::precedes(Moment earlier, uint32_t thread) {
    const Team& subgroup = subgroups[thread / subgroup_size];
    if (in_current_group(earlier)) {
        if (earlier.thread == thread || earlier.time < group.met_at) return true;
        if (earlier.thread / subgroup_size == thread / subgroup_size && earlier.time < subgroup.met_at) return true;
    }
    return contains(searches[OfGroup], group.acquired, earlier) ||
           contains(searches[OfSubgroup], subgroup.acquired, earlier) ||
           contains(searches[OfThread], threads[thread].acquired, earlier);
}

void Ordering::barrier() {
    group.met_at = ++clock;
    for (Team& subgroup : subgroups) group.acquired = join(group.acquired, std::exchange(subgroup, {}).acquired);
    for (Thread& thread : threads) group.acquired = join(group.acquired, std::exchange(thread.acquired, 0));
}

void Ordering::subgroup_barrier(uint32_t first_thread) {
    Team& subgroup = subgroups[first_thread / subgroup_size];
    subgroup.met_at = ++clock;
    for (size_t k = first_thread; k < std::min<size_t>(first_thread + subgroup_size, threads.size()); ++k)
        subgroup.acquired = join(subgroup.acquired, std::exchange(threads[k].acquired, 0));
}

void Ordering::fence(uint32_t thread, const abi::cpu::Site& site) {
    Thread& state = threads[thread];
    if (site.acquires) state.acquired = join(state.acquired, std::exchange(state.seen.to_group, 0));
    if (site.acquires && site.beyond_group) state.acquired = join(state.acquired, std::exchange(state.seen.to_all, 0));
    if (site.releases) state.fenced.to_group = past_of(thread);
    if (site.releases && site.beyond_group) state.fenced.to_all = state.fenced.to_group;
}

void Ordering::atomic_read(uint32_t thread, const abi::cpu::Site& site, uint64_t address) {
    const auto found = locations.find(address);
    if (found == locations.end()) return;
    const Location& location = found->second;
    const Past near = location.group == group_starts.size() ? location.released.to_group : 0;
    const Past far = site.beyond_group ? location.released.to_all : 0;
    Thread& state = threads[thread];
    if (site.acquires)
        state.acquired = join(state.acquired, join(near, far));
    else
        state.seen = {join(state.seen.to_group, near), join(state.seen.to_all, far)};
}

// An update carries on what was released before it; a store starts afresh.
void Ordering::atomic_write(uint32_t thread, const abi::cpu::Site& site, uint64_t address) {
    Released released = threads[thread].fenced;
    if (site.releases) released.to_group = released.to_all = past_of(thread);
    if (!site.beyond_group) released.to_all = 0;
    if (site.action == abi::cpu::Action::AtomicWrite) locations.erase(address);
    if (released.to_group == 0) return;
    Location& location = locations[address];
    if (location.group != group_starts.size()) location = {{0, location.released.to_all}, group_starts.size()};
    location.released = {join(location.released.to_group, released.to_group),
                         join(location.released.to_all, released.to_all)};
}

void Ordering::forget(uint64_t address, uint64_t bytes) {
    if (locations.empty()) return;
    for (uint64_t at = address; at < address + bytes; at += 2) locations.erase(at);
}

} // namespace krn::driver::cpu
