#pragma once

#include "runtime/drivers/hsa/gpu.hpp"

namespace krn::driver::hsa {

/// A queue of the hardware's. Any thread may submit to it, and its packets start in the order of their submission.
class AqlQueue {
public:
    explicit AqlQueue(Gpu& gpu);

    /// Takes a copy of the packet's 64 bytes.
    void submit(const void* packet);

private:
    struct Destroy {
        void operator()(hsa_queue_t* queue) const { release(&Api::hsa_queue_destroy, queue); }
    };

    Gpu& gpu;
    std::mutex mutex;
    std::unique_ptr<hsa_queue_t, Destroy> queue;
};

/// The queues that a device's streams share. Each reserves room to save every wave of the GPU, about 185 MB on an
/// MI300X, and the hardware runs only a few at once. Sharing cannot deadlock, since a packet waits only for work that
/// was submitted before it.
class AqlQueues {
public:
    explicit AqlQueues(Gpu& gpu) : gpu(gpu) {}

    /// The one with the fewest holders. A queue lives for as long as it has any.
    std::shared_ptr<AqlQueue> take();

private:
    static constexpr size_t most = 4; ///< As HIP has.

    Gpu& gpu;
    std::mutex mutex;
    std::array<std::weak_ptr<AqlQueue>, most> queues;
};

} // namespace krn::driver::hsa
