// One running kernel: its groups start in a scrambled order, and a few at a time take turns, wave by wave.
#pragma once

#include "tests/simulators/hsa/gcn/wave.hpp"
#include "tests/simulators/hsa/machine.hpp"

namespace krn::simulator {

/// The 64 bytes that a dispatch packet's `kernel_object` points to.
struct KernelDescriptor {
    uint32_t shared_bytes;
    uint32_t private_bytes;
    uint32_t argument_bytes;
    uint32_t reserved0;
    int64_t entry_offset;
    std::array<uint32_t, 6> reserved1;
    uint32_t resources1;
    uint32_t resources2;
    uint16_t properties;
    std::array<uint16_t, 3> reserved2;
};
static_assert(sizeof(KernelDescriptor) == 64);

class Dispatch {
public:
    /// Throws unless the packet is well formed. Returns the bytes of its arguments.
    static std::string check(AddressSpace& memory, const hsa_kernel_dispatch_packet_t& packet);
    static bool scratch_suffices(const amd_queue_t& queue, const hsa_kernel_dispatch_packet_t& packet);

    Dispatch(Machine& machine, const amd_queue_t& queue, const hsa_kernel_dispatch_packet_t& packet);

    /// Runs one wave for a while. False once every group has ended.
    bool step();

private:
    using Triple = std::array<uint32_t, 3>;

    struct Group {
        unsigned place = 0; ///< Which part of the scratch memory is its own.
        std::vector<std::byte> shared;
        std::vector<gcn::Wave> waves;
    };

    void start(Group& group);
    void set_scalar_inputs(gcn::Wave& wave, const Triple& id, uint32_t scratch_offset) const;

    Machine& machine;
    const amd_queue_t& queue;
    const hsa_kernel_dispatch_packet_t packet;
    const uint64_t packet_address;
    const KernelDescriptor kernel;
    Triple group_counts{};
    uint64_t total_groups = 0;
    uint64_t started_groups = 0;
    uint64_t next_group = 0;
    uint64_t group_stride = 1;
    std::vector<Group> groups;
};

} // namespace krn::simulator
