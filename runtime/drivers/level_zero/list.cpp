#include "runtime/drivers/level_zero/list.hpp"

#include "runtime/drivers/level_zero/module.hpp"

namespace krn::driver::level_zero {
namespace {

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

} // namespace

OrderedList OrderedList::immediate(const Device& device) {
    ze_command_list_handle_t created = nullptr;
    check(api().zeCommandListCreateImmediate(device.context.get(), device.handle, &device.queue_desc, &created),
          "create a queue");
    return OrderedList(created);
}

OrderedList OrderedList::recorded(const Device& device) {
    const ze_command_list_desc_t desc{.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                      .commandQueueGroupOrdinal = device.queue_desc.ordinal};
    ze_command_list_handle_t created = nullptr;
    check(api().zeCommandListCreate(device.context.get(), device.handle, &desc, &created), "run a graph");
    return OrderedList(created);
}

ze_command_list_handle_t OrderedList::in_order() {
    if (!idle) check(api().zeCommandListAppendBarrier(list.get(), nullptr, 0, nullptr), "order its work");
    idle = false;
    return list.get();
}

void OrderedList::launch(Function& function, Grid groups, std::span<const uint64_t> arguments) {
    static_cast<Kernel&>(function).append_to(in_order(), groups, arguments);
}

void OrderedList::copy(Address to, Address from, uint64_t bytes) {
    if (bytes == 0) return;
    check(api().zeCommandListAppendMemoryCopy(in_order(), pointer(to), pointer(from), bytes, nullptr, 0, nullptr),
          "copy memory");
}

void OrderedList::zero(Address to, uint64_t bytes) {
    static constexpr char pattern = 0;
    if (bytes == 0) return;
    check(api().zeCommandListAppendMemoryFill(in_order(), pointer(to), &pattern, 1, bytes, nullptr, 0, nullptr),
          "clear memory");
}

void OrderedList::append(const WaveGraph& waves) {
    waves.replay(*this, [&](const Command& command) {
        static_cast<Kernel&>(*command.function).append_to(list.get(), command.groups, command.arguments);
    });
}

} // namespace krn::driver::level_zero
