#include "runtime/drivers/level_zero/event.hpp"

#include <functional>

namespace krn::driver::level_zero {

struct EventPool::Batch {
    static constexpr uint32_t size = 128;
    std::unique_ptr<uint64_t[], std::function<void(uint64_t*)>> ticks;
    Owned<ze_event_pool_handle_t, &Api::zeEventPoolDestroy> pool;
    std::vector<Owned<ze_event_handle_t, &Api::zeEventDestroy>> events;

    explicit Batch(const Device& device)
        : ticks(static_cast<uint64_t*>(device.allocate(size * sizeof(uint64_t), Memory::Pinned)),
                [&device](uint64_t* words) { device.release(words, Memory::Pinned); }) {
        constexpr std::string_view action = "create events";
        if (!ticks) check(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, action);
        const ze_event_pool_desc_t pool_desc{
            .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE, .count = size};
        ze_device_handle_t visible_to = device.handle;
        ze_event_pool_handle_t created = nullptr;
        check(api().zeEventPoolCreate(device.context.get(), &pool_desc, 1, &visible_to, &created), action);
        pool.reset(created);
        events.reserve(size);
        for (uint32_t k = 0; k < size; ++k) {
            const ze_event_desc_t desc{.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
                                       .index = k,
                                       .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                                       .wait = ZE_EVENT_SCOPE_FLAG_HOST};
            ze_event_handle_t event = nullptr;
            check(api().zeEventCreate(created, &desc, &event), action);
            events.emplace_back(event);
        }
    }
};

EventPool::EventPool(const Device& device) : device(device) {}
EventPool::~EventPool() = default;

EventPool::Slot EventPool::take() {
    const std::lock_guard hold(lock);
    if (spare.empty()) {
        const Batch& batch = *batches.emplace_back(std::make_unique<Batch>(device));
        spare.reserve(batches.size() * Batch::size); // So that `give_back` cannot fail.
        for (uint32_t k = 0; k < Batch::size; ++k) spare.push_back({batch.events[k].get(), &batch.ticks[k]});
    }
    const Slot slot = spare.back();
    spare.pop_back();
    return slot;
}

void EventPool::give_back(Slot slot) noexcept {
    const std::lock_guard hold(lock);
    spare.push_back(slot);
}

bool TimedEvent::done() {
    if (!recorded) return true;
    const ze_result_t result = api().zeEventQueryStatus(slot.handle);
    if (result == ZE_RESULT_NOT_READY) return false;
    check(result, "finish its work");
    return true;
}

void TimedEvent::wait() {
    if (recorded) check(api().zeEventHostSynchronize(slot.handle, UINT64_MAX), "finish its work");
}

double TimedEvent::milliseconds_since(Event& earlier) {
    // The counter is narrower than its word, and wraps.
    const uint32_t unused_bits = 64 - pool.device.timestamp_bits;
    const uint64_t difference = *slot.ticks - *static_cast<TimedEvent&>(earlier).slot.ticks;
    const int64_t ticks = static_cast<int64_t>(difference << unused_bits) >> unused_bits;
    return static_cast<double>(ticks) * 1000 / static_cast<double>(pool.device.ticks_per_second);
}

void TimedEvent::reset() {
    recorded = false;
    check(api().zeEventHostReset(slot.handle), "reset an event");
}

void TimedEvent::append_signal(ze_command_list_handle_t list) {
    reset(); // An event stays signalled until it is reset.
    check(api().zeCommandListAppendWriteGlobalTimestamp(list, slot.ticks, slot.handle, 0, nullptr), "record an event");
    recorded = true;
}

void TimedEvent::append_wait(ze_command_list_handle_t list) {
    if (recorded) check(api().zeCommandListAppendWaitOnEvents(list, 1, &slot.handle), "wait for an event");
}

} // namespace krn::driver::level_zero
