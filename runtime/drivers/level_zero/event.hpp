#pragma once

#include "runtime/drivers/level_zero/device.hpp"

#include <atomic>
#include <mutex>

namespace krn::driver::level_zero {

/// A device's events, each with a word of host memory for its time. They are made in batches, and used again.
class EventPool {
public:
    struct Slot {
        ze_event_handle_t handle;
        uint64_t* ticks;
    };

    explicit EventPool(const Device& device);
    ~EventPool();
    Slot take();
    void give_back(Slot slot) noexcept;

    const Device& device;

private:
    struct Batch;
    std::mutex lock;
    std::vector<std::unique_ptr<Batch>> batches;
    std::vector<Slot> spare;
};

class TimedEvent final : public Event {
public:
    explicit TimedEvent(EventPool& pool) : pool(pool), slot(pool.take()) {}
    ~TimedEvent() override { pool.give_back(slot); }

    bool done() override;
    void wait() override;
    double milliseconds_since(Event& earlier) override;

    /// For a recorded list, whose commands name the event before it is recorded.
    ze_event_handle_t handle() const { return slot.handle; }
    void reset();
    /// Says that a command that signals the handle has been appended.
    void expect_signal() { recorded = true; }

    /// Appends a command that writes the time and then signals this. Nothing orders it.
    void append_signal(ze_command_list_handle_t list);
    /// Appends a command that holds back those after it until this is signalled.
    void append_wait(ze_command_list_handle_t list);

private:
    EventPool& pool;
    EventPool::Slot slot;
    std::atomic<bool> recorded = false;
};

} // namespace krn::driver::level_zero
