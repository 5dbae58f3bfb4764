#include "tests/simulators/hsa/dispatch.hpp"

#include "tests/simulators/hsa/fault.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <numeric>

namespace krn::simulator {
namespace {

using gcn::field;
using gcn::Wave;
using gcn::wave_size;

constexpr uint64_t max_resident_groups = 4;
constexpr uint64_t longest_turn = 200;

enum Property : uint16_t {
    PrivateSegmentBuffer = 1 << 0,
    DispatchPointer = 1 << 1,
    QueuePointer = 1 << 2,
    ArgumentPointer = 1 << 3,
    DispatchId = 1 << 4,
    FlatScratch = 1 << 5,
    PrivateSegmentSize = 1 << 6,
    Wave32 = 1 << 10,
};

void require(bool condition, Fault::Code code, const char* problem) {
    if (!condition) throw Fault(code, std::string("malformed packet: ") + problem);
}

uint32_t divide_up(uint64_t a, uint64_t b) { return static_cast<uint32_t>((a + b - 1) / b); }

auto group_shape(const hsa_kernel_dispatch_packet_t& packet) {
    return std::array<uint32_t, 3>{packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z};
}
auto grid_shape(const hsa_kernel_dispatch_packet_t& packet) {
    return std::array<uint32_t, 3>{packet.grid_size_x, packet.grid_size_y, packet.grid_size_z};
}
uint64_t volume(const std::array<uint32_t, 3>& shape) { return uint64_t{shape[0]} * shape[1] * shape[2]; }
uint32_t waves_in_group(const hsa_kernel_dispatch_packet_t& packet) {
    return divide_up(volume(group_shape(packet)), wave_size);
}

uint32_t scratch_waves(const amd_queue_t& queue) { return field(queue.compute_tmpring_size, 0, 12); }
uint32_t scratch_wave_bytes(const amd_queue_t& queue) { return field(queue.compute_tmpring_size, 12, 13) * 1024; }

void check_shape(const hsa_kernel_dispatch_packet_t& packet) {
    require(packet.setup >= 1 && packet.setup <= 3, Fault::Code::Dimensions, "it has no valid number of dimensions");
    for (unsigned d = 0; d < 3; ++d) {
        const uint32_t group = group_shape(packet)[d];
        const uint32_t grid = grid_shape(packet)[d];
        require(group > 0 && grid > 0, Fault::Code::Dimensions, "a size is zero");
        require(d < packet.setup || (group == 1 && grid == 1), Fault::Code::Dimensions, "an unused size is not 1");
    }
    require(volume(group_shape(packet)) <= 1024, Fault::Code::GroupSize, "a group has over 1024 work-items");
}

} // namespace

std::string Dispatch::check(AddressSpace& memory, const hsa_kernel_dispatch_packet_t& packet) {
    check_shape(packet);
    require(packet.reserved0 == 0 && packet.reserved2 == 0, Fault::Code::Packet, "reserved fields are set");
    require(packet.kernel_object != 0 && packet.kernel_object % 64 == 0, Fault::Code::CodeObject, "it names no kernel");
    const auto& kernel = *memory.at<KernelDescriptor>(packet.kernel_object);
    require((kernel.properties & Wave32) == 0, Fault::Code::CodeObject, "gfx90a has no waves of 32");
    require(packet.group_segment_size >= kernel.shared_bytes, Fault::Code::SharedMemory,
            "it asks for less shared memory than the kernel uses");
    require(packet.group_segment_size <= gcn::max_shared_bytes, Fault::Code::SharedMemory,
            "it asks for more shared memory than there is");
    require(packet.private_segment_size >= kernel.private_bytes, Fault::Code::Packet,
            "it asks for less private memory than the kernel uses");
    const auto arguments = reinterpret_cast<uint64_t>(packet.kernarg_address);
    require(arguments % 16 == 0, Fault::Code::Packet, "its arguments are not aligned to 16 bytes");
    if (kernel.argument_bytes == 0) return {};
    return {memory.at<char>(arguments, kernel.argument_bytes), kernel.argument_bytes};
}

bool Dispatch::scratch_suffices(const amd_queue_t& queue, const hsa_kernel_dispatch_packet_t& packet) {
    return scratch_wave_bytes(queue) >= uint64_t{packet.private_segment_size} * wave_size &&
           scratch_waves(queue) >= waves_in_group(packet);
}

Dispatch::Dispatch(Machine& machine, const amd_queue_t& queue, const hsa_kernel_dispatch_packet_t& packet)
    : machine(machine), queue(queue), packet(packet),
      packet_address(reinterpret_cast<uint64_t>(queue.hsa_queue.base_address) +
                     queue.read_dispatch_id % queue.hsa_queue.size * sizeof packet),
      kernel(*machine.memory.at<KernelDescriptor>(packet.kernel_object)) {
    for (unsigned d = 0; d < 3; ++d) group_counts[d] = divide_up(grid_shape(packet)[d], group_shape(packet)[d]);
    total_groups = volume(group_counts);
    next_group = machine.draw(total_groups);
    do group_stride = 1 + machine.draw(total_groups);
    while (std::gcd(group_stride, total_groups) != 1);

    uint64_t resident = std::min(total_groups, max_resident_groups);
    if (packet.private_segment_size > 0)
        resident = std::min<uint64_t>(resident, scratch_waves(queue) / waves_in_group(packet));
    groups.resize(resident);
    for (unsigned place = 0; place < resident; ++place) {
        groups[place].place = place;
        start(groups[place]);
    }
}

bool Dispatch::step() {
    const auto group = groups.begin() + static_cast<ptrdiff_t>(machine.draw(groups.size()));
    std::vector<Wave>& waves = group->waves;
    size_t chosen = machine.draw(waves.size());
    while (waves[chosen].state != Wave::State::Running) chosen = (chosen + 1) % waves.size();
    waves[chosen].run(machine.code, 1 + machine.draw(longest_turn));

    if (std::ranges::count(waves, Wave::State::Running, &Wave::state) > 0) return true;
    if (std::ranges::count(waves, Wave::State::AtBarrier, &Wave::state) > 0) {
        for (Wave& wave : waves)
            if (wave.state == Wave::State::AtBarrier) wave.state = Wave::State::Running;
    } else if (started_groups < total_groups) {
        start(*group);
    } else {
        groups.erase(group);
    }
    return !groups.empty();
}

void Dispatch::start(Group& group) {
    const Triple id{static_cast<uint32_t>(next_group % group_counts[0]),
                    static_cast<uint32_t>(next_group / group_counts[0] % group_counts[1]),
                    static_cast<uint32_t>(next_group / group_counts[0] / group_counts[1])};
    next_group = (next_group + group_stride) % total_groups;
    ++started_groups;

    Triple shape = group_shape(packet);
    for (unsigned d = 0; d < 3; ++d) shape[d] = std::min(shape[d], grid_shape(packet)[d] - id[d] * shape[d]);
    const auto threads = static_cast<uint32_t>(volume(shape));
    group.shared.assign(packet.group_segment_size, std::byte{gcn::garbage & 0xff});
    group.waves.resize(divide_up(threads, wave_size));

    Triple thread{};
    for (uint32_t index = 0; index < group.waves.size(); ++index) {
        Wave& wave = group.waves[index];
        const uint32_t scratch_offset = (group.place * waves_in_group(packet) + index) * scratch_wave_bytes(queue);
        wave.reset();
        wave.pc = packet.kernel_object + kernel.entry_offset;
        wave.mode = field(kernel.resources1, 12, 8) | field(kernel.resources1, 21, 1) << 8 |
                    field(kernel.resources1, 23, 1) << 9;
        wave.memory = &machine.memory;
        wave.shared = group.shared;
        wave.scratch.begin = queue.scratch_backing_memory_location + scratch_offset;
        wave.scratch.end = wave.scratch.begin + uint64_t{divide_up(packet.private_segment_size, 4)} * 4 * wave_size;
        set_scalar_inputs(wave, id, scratch_offset);

        const uint32_t lanes = std::min(wave_size, threads - index * wave_size);
        wave.set_exec(~uint64_t{0} >> (wave_size - lanes));
        for (uint32_t lane = 0; lane < lanes; ++lane) {
            wave.vectors[0][lane] = thread[0] | thread[1] << 10 | thread[2] << 20;
            for (unsigned d = 0; d < 3 && ++thread[d] == shape[d]; ++d) thread[d] = 0;
        }
    }
}

/// The registers that a wave starts with, in the order of LLVM's AMDGPU manual.
void Dispatch::set_scalar_inputs(Wave& wave, const Triple& id, uint32_t scratch_offset) const {
    unsigned next = 0;
    const auto give = [&](Property property, uint64_t value) {
        if ((kernel.properties & property) == 0) return;
        wave.set_pair(next, value);
        next += 2;
    };
    const uint32_t* buffer = queue.scratch_resource_descriptor;
    give(PrivateSegmentBuffer, buffer[0] | uint64_t{buffer[1]} << 32);
    give(PrivateSegmentBuffer, buffer[2] | uint64_t{buffer[3]} << 32);
    give(DispatchPointer, packet_address);
    give(QueuePointer, reinterpret_cast<uint64_t>(&queue));
    give(ArgumentPointer, reinterpret_cast<uint64_t>(packet.kernarg_address));
    give(DispatchId, queue.read_dispatch_id);
    give(FlatScratch, queue.scratch_backing_memory_location);
    if ((kernel.properties & PrivateSegmentSize) != 0) wave.scalars[next] = packet.private_segment_size;

    next = field(kernel.resources2, 1, 5);
    for (unsigned d = 0; d < 3; ++d)
        if (field(kernel.resources2, 7 + d, 1) != 0) wave.scalars[next++] = id[d];
    next += field(kernel.resources2, 10, 1);
    if (field(kernel.resources2, 0, 1) != 0) wave.scalars[next] = scratch_offset;
}

} // namespace krn::simulator
