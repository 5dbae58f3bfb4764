// Command lists and events.
#include "tests/simulators/ze/simulator.hpp"

#include <cstring>
#include <utility>

namespace krn::simulators::ze {
namespace {

Event* event_of(ze_event_handle_t handle) { return reinterpret_cast<Event*>(handle); }

ze_result_t append(ze_command_list_handle_t handle, Command command, ze_event_handle_t signal, uint32_t wait_count,
                   ze_event_handle_t* waits) {
    command.signal = event_of(signal);
    for (uint32_t k = 0; k < wait_count; ++k) command.waits.push_back(event_of(waits[k]));
    List& list = list_of(handle);
    if (list.closed) fault("a command is appended to a closed list");
    if (list.immediate) {
        Scheduler::instance().append(*list.immediate, std::move(command));
    } else {
        const auto uses = std::exchange(command.uses, {});
        list.recorded.push_back({std::move(command), {uses.begin(), uses.end()}});
    }
    return success;
}

std::shared_ptr<Allocation> use(const void* first, uint64_t bytes) {
    std::shared_ptr<Allocation> allocation = find_allocation(first, bytes);
    if (!allocation) fault("a command reaches " + std::to_string(bytes) + " bytes that are not in one allocation");
    return allocation;
}

/// The counter wraps just after its first reading, so that every run meets that case.
uint64_t timestamp() {
    static const auto start = std::chrono::steady_clock::now();
    const std::chrono::duration<double> passed = std::chrono::steady_clock::now() - start;
    return (static_cast<uint64_t>(passed.count() * ticks_per_second) - 100) % (uint64_t{1} << timestamp_bits);
}

ze_result_t create_immediate_list(ze_context_handle_t, ze_device_handle_t, const ze_command_queue_desc_t* desc,
                                  ze_command_list_handle_t* out) {
    if (desc->ordinal != compute_queue_group || desc->mode != ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    auto* list = new List{std::make_unique<CommandList>()};
    Scheduler::instance().add(*list->immediate);
    *out = reinterpret_cast<ze_command_list_handle_t>(list);
    return success;
}

ze_result_t create_recorded_list(ze_context_handle_t, ze_device_handle_t, const ze_command_list_desc_t* desc,
                                 ze_command_list_handle_t* out) {
    if (desc->commandQueueGroupOrdinal != compute_queue_group) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    *out = reinterpret_cast<ze_command_list_handle_t>(new List);
    return success;
}

ze_result_t destroy_list(ze_command_list_handle_t handle) {
    const List& list = list_of(handle);
    if (list.immediate) Scheduler::instance().remove(*list.immediate);
    if (!Scheduler::instance().wait(list.ended, 0)) fault("zeCommandListDestroy of a list that is running");
    delete &list;
    return success;
}

ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t wait_count,
                           ze_event_handle_t* waits) {
    if (settings().ignores_barriers && !signal) return success;
    return append(list, {.follows_earlier = wait_count == 0, .holds_later = true}, signal, wait_count, waits);
}

ze_result_t append_copy(ze_command_list_handle_t list, void* to, const void* from, size_t bytes,
                        ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
    const auto work = [=] { std::memmove(to, from, bytes); };
    return append(list, {work, {use(to, bytes), use(from, bytes)}}, signal, wait_count, waits);
}

ze_result_t append_fill(ze_command_list_handle_t list, void* to, const void* pattern, size_t pattern_bytes,
                        size_t bytes, ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
    if (pattern_bytes != 1) return ZE_RESULT_ERROR_INVALID_SIZE;
    const char byte = *static_cast<const char*>(pattern);
    return append(list, {[=] { std::memset(to, byte, bytes); }, {use(to, bytes)}}, signal, wait_count, waits);
}

ze_result_t append_timestamp(ze_command_list_handle_t list, uint64_t* to, ze_event_handle_t signal, uint32_t wait_count,
                             ze_event_handle_t* waits) {
    // With barriers ignored this stays last, so that the host can still wait for its wrong answer.
    const Command command{.work = [=] { *to = timestamp(); },
                          .uses = {use(to, sizeof *to)},
                          .follows_earlier = settings().ignores_barriers};
    return append(list, command, signal, wait_count, waits);
}

ze_result_t append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel, const ze_group_count_t* groups,
                          ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
    return append(list, prepare_launch(kernel, *groups), signal, wait_count, waits);
}

ze_result_t synchronize(ze_event_handle_t event, uint64_t nanoseconds) {
    return Scheduler::instance().wait(*event_of(event), nanoseconds) ? success : ZE_RESULT_NOT_READY;
}

ze_result_t create_event(ze_event_pool_handle_t handle, const ze_event_desc_t* desc, ze_event_handle_t* out) {
    const auto& pool = *reinterpret_cast<const ze_event_pool_desc_t*>(handle);
    if (desc->index >= pool.count) fault("an event's index lies outside its pool");
    // Only such an event shows the host what the device wrote before it.
    if ((pool.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE) == 0 || (desc->signal & ZE_EVENT_SCOPE_FLAG_HOST) == 0)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    *out = reinterpret_cast<ze_event_handle_t>(new Event);
    return success;
}

} // namespace

KRN_ZE_TABLE(CommandList, command_list) {
    table->pfnCreateImmediate = create_immediate_list;
    table->pfnCreate = create_recorded_list;
    table->pfnDestroy = destroy_list;
    table->pfnClose = [](ze_command_list_handle_t list) {
        list_of(list).closed = true;
        return success;
    };
    table->pfnAppendBarrier = append_barrier;
    table->pfnAppendMemoryCopy = append_copy;
    table->pfnAppendMemoryFill = append_fill;
    table->pfnAppendWriteGlobalTimestamp = append_timestamp;
    table->pfnAppendLaunchKernel = append_launch;
    table->pfnAppendWaitOnEvents = [](ze_command_list_handle_t list, uint32_t count, ze_event_handle_t* events) {
        return append(list, {.holds_later = true}, nullptr, count, events);
    };
    return success;
}

KRN_ZE_TABLE(EventPool, event_pool) {
    table->pfnCreate = [](ze_context_handle_t, const ze_event_pool_desc_t* desc, uint32_t, ze_device_handle_t*,
                          ze_event_pool_handle_t* out) {
        *out = reinterpret_cast<ze_event_pool_handle_t>(new ze_event_pool_desc_t(*desc));
        return success;
    };
    table->pfnDestroy = [](ze_event_pool_handle_t pool) {
        delete reinterpret_cast<ze_event_pool_desc_t*>(pool);
        return success;
    };
    return success;
}

KRN_ZE_TABLE(Event, event) {
    table->pfnCreate = create_event;
    table->pfnDestroy = [](ze_event_handle_t event) {
        Scheduler::instance().reset(*event_of(event));
        delete event_of(event);
        return success;
    };
    table->pfnHostSynchronize = synchronize;
    table->pfnQueryStatus = [](ze_event_handle_t event) { return synchronize(event, 0); };
    table->pfnHostReset = [](ze_event_handle_t event) {
        Scheduler::instance().reset(*event_of(event));
        return success;
    };
    return success;
}

} // namespace krn::simulators::ze
