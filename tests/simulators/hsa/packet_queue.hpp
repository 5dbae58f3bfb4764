// The packet processor of one AQL queue. It takes every liberty that the HSA specification allows.
#pragma once

#include "tests/simulators/hsa/dispatch.hpp"
#include "tests/simulators/hsa/fault.hpp"

#include <deque>
#include <optional>

namespace krn::simulator {

class PacketQueue {
public:
    PacketQueue(Machine& machine, amd_queue_t& state, uint64_t& doorbell)
        : doorbell(doorbell = ~uint64_t{0}), machine(machine), state(state) {}

    /// False if there is nothing to do until the host or another queue acts.
    bool step();
    void stop(Fault::Code code);

    uint64_t& doorbell;

private:
    struct Packet {
        union {
            hsa_kernel_dispatch_packet_t dispatch;
            hsa_barrier_and_packet_t barrier;
        };
        uint64_t index = 0;
        uint64_t start_time = 0;
        std::string arguments; ///< As they were when the packet was first seen.
        std::unique_ptr<Dispatch> run;

        unsigned type() const { return dispatch.header & 0xff; }
    };

    hsa_kernel_dispatch_packet_t& slot(uint64_t index) const;
    void take_new_packets();
    bool start_next();
    bool is_satisfied(const Packet& packet);
    bool has_scratch_for(const Packet& packet);
    void release_slot();
    void complete(const Packet& packet);
    void check_arguments(const Packet& packet);
    void raise(uint64_t code);

    Machine& machine;
    amd_queue_t& state;
    uint64_t next_index = 0;
    std::optional<hsa_kernel_dispatch_packet_t> unreleased; ///< It has started, and still has its slot.
    std::deque<Packet> waiting;
    std::deque<Packet> running;
    bool asked_for_scratch = false;
    bool stopped = false;
};

} // namespace krn::simulator
