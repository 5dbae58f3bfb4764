#include "tests/simulators/hsa/packet_queue.hpp"

#include <cstring>
#include <fmt/format.h>
#include <hsa/amd_hsa_signal.h>

namespace krn::simulator {
namespace {

constexpr size_t max_running = 8;
constexpr uint64_t needs_scratch = 1;
constexpr unsigned vendor_format_pm4 = 1;

template <class T> T load(const volatile T& place) { return __atomic_load_n(&place, __ATOMIC_ACQUIRE); }
template <class T> void store(volatile T& place, std::type_identity_t<T> value) {
    __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}

void require(bool condition, const char* problem) {
    if (!condition) throw Fault(Fault::Code::Packet, std::string("malformed packet: ") + problem);
}

unsigned fence_scope(uint16_t header, unsigned position) { return header >> position & 3; }

void check_header(uint16_t header) {
    require(header >> 13 == 0, "reserved bits of the header are set");
    require(fence_scope(header, HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE) <= HSA_FENCE_SCOPE_SYSTEM &&
                fence_scope(header, HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE) <= HSA_FENCE_SCOPE_SYSTEM,
            "a fence has no valid scope");
}

amd_signal_t& signal_at(AddressSpace& memory, hsa_signal_t handle) {
    auto& signal = *memory.at<amd_signal_t>(handle.handle);
    require(signal.kind == AMD_SIGNAL_KIND_USER, "it names a signal that does not exist");
    return signal;
}

} // namespace

bool PacketQueue::step() {
    if (stopped) return false;
    take_new_packets();
    bool started = false;
    while (start_next()) started = true;
    if (running.empty()) return started;

    const auto packet = running.begin() + static_cast<ptrdiff_t>(machine.draw(running.size()));
    if (packet->run->step()) return true;
    check_arguments(*packet);
    release_slot();
    complete(*packet);
    running.erase(packet);
    return true;
}

void PacketQueue::stop(Fault::Code code) {
    stopped = true;
    raise(static_cast<uint64_t>(code));
}

/// Hands the queue to ROCR's handler.
void PacketQueue::raise(uint64_t code) {
    amd_signal_t& signal = signal_at(machine.memory, state.queue_inactive_signal);
    store(signal.value, static_cast<int64_t>(code));
    machine.events.set(signal.event_id);
}

hsa_kernel_dispatch_packet_t& PacketQueue::slot(uint64_t index) const {
    return static_cast<hsa_kernel_dispatch_packet_t*>(state.hsa_queue.base_address)[index % state.hsa_queue.size];
}

void PacketQueue::take_new_packets() {
    uint64_t end = load(doorbell) + 1;
    const uint64_t written = load(state.write_dispatch_id);
    require(end <= written, "the doorbell was rung for a packet beyond the write index");
    // A busy processor may notice a valid packet by itself. An idle one needs the doorbell.
    if (!running.empty() && machine.draw(16) == 0)
        end = std::max(end, std::min(written, load(state.read_dispatch_id) + state.hsa_queue.size));
    for (; next_index < end; ++next_index) {
        require(next_index - load(state.read_dispatch_id) < state.hsa_queue.size,
                "the doorbell was rung for a slot that is still in use");
        if ((load(slot(next_index).header) & 0xff) == HSA_PACKET_TYPE_INVALID) return;
        Packet packet{.dispatch = slot(next_index), .index = next_index};
        if (packet.type() == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            packet.arguments = Dispatch::check(machine.memory, packet.dispatch);
        waiting.push_back(std::move(packet));
    }
}

bool PacketQueue::start_next() {
    if (waiting.empty() || running.size() == max_running) return false;
    Packet& packet = waiting.front();
    const uint16_t header = packet.dispatch.header;
    const bool is_barrier = (header >> HSA_PACKET_HEADER_BARRIER & 1) != 0 && !machine.ignores_barriers;
    if (is_barrier && !running.empty()) return false;
    release_slot();
    check_header(header);
    packet.start_time = now();

    switch (packet.type()) {
    case HSA_PACKET_TYPE_KERNEL_DISPATCH:
        if (!has_scratch_for(packet)) return false;
        check_arguments(packet);
        packet.run = std::make_unique<Dispatch>(machine, state, packet.dispatch);
        unreleased = packet.dispatch;
        if (machine.draw(2) == 0) release_slot();
        running.push_back(std::move(packet));
        waiting.pop_front();
        return true;
    case HSA_PACKET_TYPE_BARRIER_AND:
    case HSA_PACKET_TYPE_BARRIER_OR:
        if (!is_satisfied(packet)) return false;
        break;
    case HSA_PACKET_TYPE_VENDOR_SPECIFIC:
        // ROCR sends PM4 commands only to invalidate the instruction cache.
        require(packet.dispatch.setup == vendor_format_pm4, "its vendor-specific format is unknown");
        machine.code.clear();
        break;
    default: require(false, "its type is unknown");
    }
    unreleased = packet.dispatch;
    release_slot();
    complete(packet);
    waiting.pop_front();
    return true;
}

bool PacketQueue::is_satisfied(const Packet& packet) {
    const hsa_barrier_and_packet_t& barrier = packet.barrier;
    require(barrier.reserved0 == 0 && barrier.reserved1 == 0 && barrier.reserved2 == 0, "reserved fields are set");
    bool all = true;
    bool any = false;
    for (const hsa_signal_t dependency : barrier.dep_signal) {
        if (dependency.handle == 0) continue;
        const bool is_zero = load(signal_at(machine.memory, dependency).value) == 0;
        all &= is_zero;
        any |= is_zero;
    }
    return packet.type() == HSA_PACKET_TYPE_BARRIER_AND ? all : any;
}

/// As on hardware, ROCR is asked for scratch memory by the first packet that needs more than the queue has.
bool PacketQueue::has_scratch_for(const Packet& packet) {
    if (packet.dispatch.private_segment_size == 0) return true;
    if (!running.empty()) return false;
    if (asked_for_scratch && load(signal_at(machine.memory, state.queue_inactive_signal).value) != 0) return false;
    asked_for_scratch = !Dispatch::scratch_suffices(state, packet.dispatch);
    if (asked_for_scratch) raise(needs_scratch);
    return !asked_for_scratch;
}

/// A slot may be free as soon as its packet starts, or only as that ends: the read index says nothing of either.
void PacketQueue::release_slot() {
    if (!unreleased) return;
    const uint64_t index = load(state.read_dispatch_id);
    hsa_kernel_dispatch_packet_t& place = slot(index);
    require(std::memcmp(&place, &*unreleased, sizeof place) == 0, "it changed after it was made valid");
    unreleased.reset();
    store(place.header, HSA_PACKET_TYPE_INVALID);
    store(state.read_dispatch_id, index + 1);
}

void PacketQueue::check_arguments(const Packet& packet) {
    if (packet.arguments.empty()) return;
    const auto address = reinterpret_cast<uint64_t>(packet.dispatch.kernarg_address);
    if (std::string_view(machine.memory.at<char>(address, packet.arguments.size()), packet.arguments.size()) !=
        packet.arguments)
        throw Fault(Fault::Code::Packet,
                    fmt::format("the arguments of packet {} were reused before it completed", packet.index));
}

void PacketQueue::complete(const Packet& packet) {
    if (packet.dispatch.completion_signal.handle == 0) return;
    amd_signal_t& signal = signal_at(machine.memory, packet.dispatch.completion_signal);
    if ((state.queue_properties & AMD_QUEUE_PROPERTIES_ENABLE_PROFILING) != 0) {
        signal.start_ts = packet.start_time;
        signal.end_ts = now();
    }
    // The host may destroy the signal as soon as its value changes.
    const uint32_t event = signal.event_id;
    __atomic_fetch_sub(&signal.value, 1, __ATOMIC_RELEASE);
    machine.events.set(event);
}

} // namespace krn::simulator
