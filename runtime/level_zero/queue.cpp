#include "runtime/level_zero/queue.hpp"

#include "runtime/level_zero/module.hpp"
#include "runtime/wave_graph.hpp"

namespace krn::driver::level_zero {
namespace {

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

} // namespace

OrderedQueue::OrderedQueue(EventPool& events) : end(events) {
    const Device& device = events.device;
    const ze_command_queue_desc_t desc{.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                       .ordinal = device.queue_group,
                                       .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_command_list_handle_t created = nullptr;
    check(api().zeCommandListCreateImmediate(device.context.get(), device.handle, &desc, &created), "create a queue");
    list.reset(created);
}

OrderedQueue::~OrderedQueue() {
    try {
        finish();
    } catch (const Error&) { // NOLINT(bugprone-empty-catch): the device is lost, and its work with it.
    }
}

ze_command_list_handle_t OrderedQueue::in_order() {
    if (!idle) check(api().zeCommandListAppendBarrier(list.get(), nullptr, 0, nullptr), "order its work");
    idle = false;
    return list.get();
}

void OrderedQueue::launch(Function& function, Grid groups, std::span<const uint64_t> arguments) {
    static_cast<Kernel&>(function).append_to(in_order(), groups, arguments);
}

void OrderedQueue::copy(Address to, Address from, uint64_t bytes) {
    if (bytes == 0) return;
    check(api().zeCommandListAppendMemoryCopy(in_order(), pointer(to), pointer(from), bytes, nullptr, 0, nullptr),
          "copy memory");
}

void OrderedQueue::zero(Address to, uint64_t bytes) {
    static constexpr char pattern = 0;
    if (bytes == 0) return;
    check(api().zeCommandListAppendMemoryFill(in_order(), pointer(to), &pattern, 1, bytes, nullptr, 0, nullptr),
          "clear memory");
}

void OrderedQueue::record(Event& event) { static_cast<TimedEvent&>(event).append_signal(in_order()); }

void OrderedQueue::wait(Event& event) { static_cast<TimedEvent&>(event).append_wait(in_order()); }

void OrderedQueue::replay(Graph& graph) {
    static_cast<WaveGraph&>(graph).replay(*this, [&](const Command& command) {
        static_cast<Kernel&>(*command.function).append_to(list.get(), command.groups, command.arguments);
    });
}

void OrderedQueue::finish() {
    if (idle) return;
    record(end);
    end.wait();
    idle = true;
}

} // namespace krn::driver::level_zero
