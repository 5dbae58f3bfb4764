#include "tests/simulators/hsa/events.hpp"

#include <algorithm>
#include <vector>

namespace krn::simulator {

HsaEvent* Events::create(HSA_EVENTTYPE type, bool manual_reset, bool is_set) {
    const std::lock_guard lock(mutex);
    Entry& entry = entries[next_id];
    entry.event.EventId = next_id++;
    entry.event.EventData.EventType = type;
    entry.event.EventData.HWData2 = reinterpret_cast<uint64_t>(&entry.mailbox);
    entry.manual_reset = manual_reset;
    entry.is_set = is_set;
    return &entry.event;
}

void Events::destroy(const HsaEvent* event) {
    const std::lock_guard lock(mutex);
    entries.erase(HSA_EVENTID{event->EventId});
    changed.notify_all();
}

void Events::set(HSA_EVENTID id) {
    const std::lock_guard lock(mutex);
    if (const auto found = entries.find(id); found != entries.end()) {
        found->second.is_set = true;
        ++found->second.times_set;
    }
    changed.notify_all();
}

bool Events::wait(std::span<HsaEvent* const> events, bool for_all, uint32_t milliseconds) {
    // ROCR shares one event between all queues, and can miss it if another thread takes it first. After a time-out it
    // looks at its signal again.
    constexpr uint32_t longest_sleep = 50;

    std::unique_lock lock(mutex);
    std::vector<std::pair<HSA_EVENTID, uint64_t>> seen;
    for (const HsaEvent* event : events) seen.emplace_back(event->EventId, entries.at(event->EventId).times_set);
    const auto has_fired = [&](const std::pair<HSA_EVENTID, uint64_t>& before) {
        const auto found = entries.find(before.first);
        return found == entries.end() || found->second.is_set || found->second.times_set != before.second;
    };
    const auto is_ready = [&] {
        return for_all ? std::ranges::all_of(seen, has_fired) : std::ranges::any_of(seen, has_fired);
    };

    if (!changed.wait_for(lock, std::chrono::milliseconds(std::min(milliseconds, longest_sleep)), is_ready))
        return false;
    for (const auto& [id, times] : seen)
        if (entries.contains(id) && !entries[id].manual_reset) entries[id].is_set = false;
    return true;
}

void Events::report_memory_fault(uint32_t node, uint64_t address) {
    const std::lock_guard lock(mutex);
    for (auto& [id, entry] : entries) {
        if (entry.event.EventData.EventType != HSA_EVENTTYPE_MEMORY) continue;
        entry.event.EventData.EventData.MemoryAccessFault = {.NodeId = node,
                                                             .VirtualAddress = address,
                                                             .Failure = {.NotPresent = 1},
                                                             .Flags = HSA_EVENTID_MEMORY_FATAL_PROCESS};
        entry.is_set = true;
    }
    changed.notify_all();
}

} // namespace krn::simulator
