// The simulated GPU. One thread runs all its queues, a few instructions at a time, in an order drawn from a seed.
#pragma once

#include "tests/simulators/hsa/events.hpp"
#include "tests/simulators/hsa/gcn/decode.hpp"

#include <atomic>
#include <chrono>
#include <hsa/amd_hsa_queue.h>
#include <list>
#include <random>

namespace krn::simulator {

constexpr uint32_t host_node = 0;
constexpr uint32_t gpu_node = 1;

/// Every clock counts nanoseconds.
inline uint64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class PacketQueue;

class Machine {
public:
    static Machine& get();

    /// Holds the GPU between two steps. A host thread needs this for everything here but `events` and `wake`.
    std::unique_lock<std::mutex> pause();
    /// Ends the GPU's nap, because a host thread is about to sleep.
    void wake() { nap.notify_one(); }

    PacketQueue& add_queue(amd_queue_t& state, uint64_t& doorbell);
    void remove_queue(const PacketQueue* queue);

    /// A number below `limit`.
    uint64_t draw(uint64_t limit) { return random() % limit; }

    AddressSpace memory;
    gcn::CodeCache code{memory};
    Events events;
    /// `KRN_SIMULATOR_IGNORE_BARRIERS`: packets run as if their barrier bit were clear, which a test must notice.
    const bool ignores_barriers;

private:
    Machine();
    [[noreturn]] void run();
    bool step_queues();

    std::mutex mutex;
    std::atomic<unsigned> waiting_hosts = 0;
    std::condition_variable nap;
    std::mt19937_64 random;
    std::list<PacketQueue> queues;
    bool has_memory_fault = false;
};

} // namespace krn::simulator
