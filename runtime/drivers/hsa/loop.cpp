#include "runtime/drivers/hsa/loop.hpp"

#include "runtime/abi/status.hpp"

#include <cstring>
#include <hsa/amd_hsa_signal.h>

namespace krn::driver::hsa {
namespace {

// These match relay.cl.
constexpr uint32_t relay_threads = 32;
constexpr uint32_t clear_threads = 256;
constexpr uint64_t cleared_by_a_group = 16 * clear_threads;
static_assert(offsetof(abi::Status, failed) == 0 && interrupted == 2);

struct QueueForDevice {
    void* ring;
    uint64_t size;
    const volatile uint64_t* write_index;
    const volatile uint64_t* read_index;
    volatile uint64_t* doorbell;
    uint64_t done = 0;
};

struct RoundForDevice {
    std::array<uint64_t, 4> ends; ///< The relay's arguments, as `Driver::relay` describes them.
    const void* packets;
    uint64_t count;
};

using Packet = hsa_kernel_dispatch_packet_t;

/// The packet processor may be late to free slots, so the ring has room for several rounds.
constexpr uint32_t ring_packets = 8192;
constexpr size_t longest_round = ring_packets / 4;

} // namespace

RelayKernels::RelayKernels(const Gpu& gpu, std::string_view code)
    : module(load_code_object(gpu, {.bytes = std::string(code)})),
      start(module->function({.threads = relay_threads}, {"start"})),
      relay(module->function({.threads = relay_threads}, {"relay"})),
      clear(module->function({.threads = clear_threads}, {"clear"})) {}

LoopQueue::LoopQueue(Gpu& gpu)
    : queue(gpu, ring_packets), described(gpu.allocate(sizeof(QueueForDevice), Gpu::Pool::Host)) {
    const auto& state = reinterpret_cast<const amd_queue_t&>(queue.handle());
    const auto& bell = *reinterpret_cast<const amd_signal_t*>(state.hsa_queue.doorbell_signal.handle);
    // A profiler puts a signal of its own in a doorbell's place, and some drivers map doorbells for the host alone.
    if (bell.kind != AMD_SIGNAL_KIND_DOORBELL || !look_up(reinterpret_cast<Address>(bell.hardware_doorbell_ptr)) ||
        state.hsa_queue.size < ring_packets)
        throw std::exception();
    new (described.get()) QueueForDevice{state.hsa_queue.base_address, state.hsa_queue.size, &state.write_dispatch_id,
                                         &state.read_dispatch_id, bell.hardware_doorbell_ptr};
}

bool LoopGraph::takes(std::span<const Command> commands) {
    return commands.size() <= longest_round && std::ranges::none_of(commands, [](const Command& command) {
               return command.kind == Command::Kind::Copy || command.bytes / 16 > UINT32_MAX - clear_threads;
           });
}

Address LoopGraph::round_on(const LoopQueue& queue) {
    const std::lock_guard lock(mutex);
    Block& round = rounds[queue.address()];
    if (!round) round = write_round(queue);
    return reinterpret_cast<Address>(round.get());
}

// The memory holds the RoundForDevice, the packets, and then each one's arguments.
Block LoopGraph::write_round(const LoopQueue& queue) const {
    std::vector<Command> launches = commands;
    launches.back().arguments = {queue.address(), 0};
    std::vector<const Kernel*> chosen;
    std::vector<uint64_t> offsets{sizeof(Packet) * (1 + launches.size())};
    for (Command& launch : launches) {
        if (launch.kind == Command::Kind::Zero)
            launch = {.function = kernels.clear.get(),
                      .groups = {static_cast<uint32_t>(round_up(launch.bytes, cleared_by_a_group) / cleared_by_a_group),
                                 1, 1},
                      .arguments = {launch.to, launch.bytes}};
        chosen.push_back(&static_cast<const Kernel*>(launch.function)->for_arguments(gpu, launch.arguments));
        offsets.push_back(offsets.back() + chosen.back()->room_for(launch.arguments));
    }
    Block memory = gpu.allocate(offsets.back(), Gpu::Pool::Arguments);
    std::memset(memory.get(), 0, offsets.back());
    launches.back().arguments[1] = reinterpret_cast<Address>(memory.get());

    static_assert(sizeof(RoundForDevice) <= sizeof(Packet));
    std::byte* const packets = memory.get() + sizeof(Packet);
    auto* round = new (memory.get()) RoundForDevice{.packets = packets, .count = launches.size()};
    std::ranges::copy(commands.back().arguments, round->ends.begin());
    for (size_t k = 0; k < launches.size(); ++k) {
        std::ranges::copy(std::as_bytes(std::span(launches[k].arguments)), memory.get() + offsets[k]);
        new (packets + k * sizeof(Packet)) Packet(chosen[k]->packet(launches[k].groups, memory.get() + offsets[k]));
    }
    return memory;
}

} // namespace krn::driver::hsa
