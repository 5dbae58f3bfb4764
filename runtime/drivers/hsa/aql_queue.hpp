#pragma once

#include "runtime/drivers/hsa/gpu.hpp"

namespace krn::driver::hsa {

class LoopQueue;

constexpr uint16_t header_of(hsa_packet_type_t type, bool in_order = true) {
    return type << HSA_PACKET_HEADER_TYPE | (in_order ? 1 : 0) << HSA_PACKET_HEADER_BARRIER |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
}

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

/// A queue of the hardware's. Any thread may submit to it, and its packets start in the order of their submission.
class AqlQueue {
public:
    explicit AqlQueue(Gpu& gpu, uint32_t wanted_packets = 1024);
    ~AqlQueue();

    /// Takes a copy of each packet's 64 bytes. No other thread's come between them.
    void submit(std::initializer_list<const void*> packets);
    const hsa_queue_t& handle() const { return *queue; }
    /// The first call makes it, and may throw.
    const LoopQueue& for_loops();

private:
    struct Destroy {
        void operator()(hsa_queue_t* queue) const { release(&Api::hsa_queue_destroy, queue); }
    };

    void write(const void* packet);

    Gpu& gpu;
    std::mutex mutex;
    std::unique_ptr<hsa_queue_t, Destroy> queue;
    std::mutex loops_mutex;
    std::unique_ptr<LoopQueue> loops;
};

/// The queues that a device's streams share. Each reserves room to save every wave of the GPU, about 185 MB on an
/// MI300X, and the hardware runs only a few at once. Sharing cannot deadlock, since a packet waits only for work that
/// was submitted before it.
class AqlQueues {
public:
    explicit AqlQueues(Gpu& gpu) : gpu(gpu) {}

    /// The one with the fewest holders. A queue lives for as long as it has any.
    std::shared_ptr<AqlQueue> take();
    /// Gives each its queue for loops, or throws.
    void prepare_loops();

private:
    static constexpr size_t most = 4; ///< As HIP has.

    Gpu& gpu;
    std::mutex mutex;
    std::array<std::weak_ptr<AqlQueue>, most> queues;
};

} // namespace krn::driver::hsa
