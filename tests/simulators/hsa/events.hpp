#pragma once

#include <condition_variable>
#include <hsakmttypes.h>
#include <map>
#include <mutex>
#include <span>

namespace krn::simulator {

/// The kernel driver's events: interrupts that host threads sleep on.
class Events {
public:
    HsaEvent* create(HSA_EVENTTYPE type, bool manual_reset, bool is_set);
    void destroy(const HsaEvent* event);
    void set(HSA_EVENTID id);
    /// False if the time ran out, which may be early. Setting an event wakes every thread that waits for it.
    bool wait(std::span<HsaEvent* const> events, bool for_all, uint32_t milliseconds);
    void report_memory_fault(uint32_t node, uint64_t address);

private:
    struct Entry {
        HsaEvent event{};
        uint64_t mailbox = 0;
        bool manual_reset = false;
        bool is_set = false;
        uint64_t times_set = 0;
    };

    std::mutex mutex;
    std::condition_variable changed;
    std::map<HSA_EVENTID, Entry> entries;
    HSA_EVENTID next_id = 1;
};

} // namespace krn::simulator
