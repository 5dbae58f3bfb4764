#include "runtime/drivers/level_zero/graph.hpp"

#include <krn/error.hpp>

namespace krn::driver::level_zero {
namespace {

constexpr std::string_view running = "run a graph";
/// With this many runs unfinished the host is ahead of the device, and has time to append the commands themselves.
constexpr size_t most_recordings = 4;

} // namespace

CommandQueue create_command_queue(const Device& device) {
    ze_command_queue_handle_t created = nullptr;
    check(api().zeCommandQueueCreate(device.context.get(), device.handle, &device.queue_desc, &created), running);
    return {created, Destroyer<&Api::zeCommandQueueDestroy>()};
}

Recording::Recording(EventPool& events, CommandQueue chosen, const WaveGraph& waves)
    : device(events.device), releases(device.releases), queue(std::move(chosen)), start(events), end(events),
      passed(events), list(OrderedList::recorded(device)) {
    ze_event_handle_t awaited = start.handle();
    check(api().zeCommandListAppendWaitOnEvents(list.handle(), 1, &awaited), running);
    list.append(waves);
    check(api().zeCommandListAppendBarrier(list.handle(), end.handle(), 0, nullptr), running);
    check(api().zeCommandListClose(list.handle()), running);
    const ze_fence_desc_t desc{.stype = ZE_STRUCTURE_TYPE_FENCE_DESC};
    ze_fence_handle_t created = nullptr;
    check(api().zeFenceCreate(queue.get(), &desc, &created), running);
    fence.reset(created);
}

Recording::~Recording() {
    // The fence may lag behind the stream, so one failed wait does not show that the list has ended.
    for (int attempt = 0; attempt < 2; ++attempt) {
        try {
            wait();
            return;
        } catch (const Error&) { // NOLINT(bugprone-empty-catch): the device is lost, and its work with it.
        }
    }
}

void Recording::wait() {
    start.wait();
    if (submitted) check(api().zeFenceHostSynchronize(fence.get(), UINT64_MAX), running);
    passed.wait();
}

bool Recording::is_idle() {
    if (!start.done() || !passed.done()) return false;
    const ze_result_t result = submitted ? api().zeFenceQueryStatus(fence.get()) : ZE_RESULT_SUCCESS;
    if (result != ZE_RESULT_NOT_READY) check(result, running);
    return result == ZE_RESULT_SUCCESS;
}

void Recording::run(OrderedList& stream) {
    submitted = false;
    check(api().zeFenceReset(fence.get()), running);
    end.reset();
    passed.reset();
    // Each wait is submitted after what signals it, since both queues may be one engine.
    start.append_signal(stream.in_order());
    ze_command_list_handle_t commands = list.handle();
    check(api().zeCommandQueueExecuteCommandLists(queue.get(), 1, &commands, fence.get()), running);
    submitted = true;
    ze_event_handle_t awaited = end.handle();
    const ze_result_t result = api().zeCommandListAppendBarrier(stream.handle(), passed.handle(), 1, &awaited);
    if (result == ZE_RESULT_SUCCESS) return passed.expect_signal();
    wait(); // Nothing else keeps the stream's later work behind these commands.
    check(result, running);
}

Recording* RecordedGraph::find_idle(CommandQueue& queue) {
    for (auto at = recordings.begin(); at != recordings.end();) {
        if (!at->is_idle())
            ++at;
        else if (at->is_stale())
            at = recordings.erase(at);
        else
            return &*at;
    }
    if (recordings.size() == most_recordings) return nullptr;
    try {
        if (!queue) queue = create_command_queue(events.device);
        return &recordings.emplace_back(events, queue, waves);
    } catch (const Error&) {
        return nullptr; // A recording only saves time.
    }
}

void RecordedGraph::run(OrderedList& stream, CommandQueue& queue) {
    if (Recording* idle = find_idle(queue))
        idle->run(stream);
    else
        stream.append(waves);
}

} // namespace krn::driver::level_zero
