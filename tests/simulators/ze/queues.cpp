// Command queues, which run recorded lists, and their fences.
#include "tests/simulators/ze/simulator.hpp"

#include <atomic>
#include <span>

namespace krn::simulators::ze {
namespace {

struct Queue {
    CommandList work;
    std::atomic<unsigned> fences = 0;
    std::mutex submitting;
};

struct Fence {
    Queue& queue;
    Event event;
};

Queue& queue_of(ze_command_queue_handle_t handle) { return *reinterpret_cast<Queue*>(handle); }
Fence& fence_of(ze_fence_handle_t handle) { return *reinterpret_cast<Fence*>(handle); }

ze_result_t create_queue(ze_context_handle_t, ze_device_handle_t, const ze_command_queue_desc_t* desc,
                         ze_command_queue_handle_t* out) {
    if (desc->ordinal != compute_queue_group || desc->mode != ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    auto* queue = new Queue;
    Scheduler::instance().add(queue->work);
    *out = reinterpret_cast<ze_command_queue_handle_t>(queue);
    return success;
}

ze_result_t destroy_queue(ze_command_queue_handle_t handle) {
    if (queue_of(handle).fences != 0) fault("zeCommandQueueDestroy of a queue that still has fences");
    Scheduler::instance().remove(queue_of(handle).work);
    delete &queue_of(handle);
    return success;
}

/// The list ends some time after its last command, and holds back nothing that the queue gets later.
void submit(Queue& queue, List& list) {
    Scheduler& scheduler = Scheduler::instance();
    if (!list.closed) fault("a list that is not closed is given to a queue");
    if (!scheduler.wait(list.ended, 0)) fault("a list is given to a queue while it is still running");
    scheduler.reset(list.ended);
    for (const auto& [recorded, uses] : list.recorded) {
        Command command = recorded;
        for (const auto& used : uses)
            if (!command.uses.emplace_back(used.lock())) fault("a list runs with memory or a kernel that was freed");
        scheduler.append(queue.work, std::move(command));
    }
    scheduler.append(queue.work, {.signal = &list.ended, .follows_earlier = true});
}

ze_result_t execute(ze_command_queue_handle_t handle, uint32_t count, ze_command_list_handle_t* lists,
                    ze_fence_handle_t fence) {
    Queue& queue = queue_of(handle);
    if (fence && &fence_of(fence).queue != &queue) return ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT;
    const std::lock_guard hold(queue.submitting);
    for (ze_command_list_handle_t list : std::span(lists, count)) submit(queue, list_of(list));
    if (fence) Scheduler::instance().append(queue.work, {.signal = &fence_of(fence).event, .follows_earlier = true});
    return success;
}

ze_result_t synchronize(ze_fence_handle_t fence, uint64_t nanoseconds) {
    return Scheduler::instance().wait(fence_of(fence).event, nanoseconds) ? success : ZE_RESULT_NOT_READY;
}

ze_result_t reset(ze_fence_handle_t fence) {
    Scheduler::instance().reset(fence_of(fence).event);
    return success;
}

} // namespace

KRN_ZE_TABLE(CommandQueue, command_queue) {
    table->pfnCreate = create_queue;
    table->pfnDestroy = destroy_queue;
    table->pfnExecuteCommandLists = execute;
    return success;
}

KRN_ZE_TABLE(Fence, fence) {
    table->pfnCreate = [](ze_command_queue_handle_t queue, const ze_fence_desc_t* desc, ze_fence_handle_t* out) {
        ++queue_of(queue).fences;
        const bool signalled = (desc->flags & ZE_FENCE_FLAG_SIGNALED) != 0;
        *out = reinterpret_cast<ze_fence_handle_t>(new Fence{queue_of(queue), {signalled}});
        return success;
    };
    table->pfnDestroy = [](ze_fence_handle_t fence) {
        reset(fence);
        --fence_of(fence).queue.fences;
        delete &fence_of(fence);
        return success;
    };
    table->pfnHostSynchronize = synchronize;
    table->pfnQueryStatus = [](ze_fence_handle_t fence) { return synchronize(fence, 0); };
    table->pfnReset = reset;
    return success;
}

} // namespace krn::simulators::ze
