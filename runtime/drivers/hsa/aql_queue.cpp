#include "runtime/drivers/hsa/aql_queue.hpp"

#include "runtime/drivers/hsa/loop.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace krn::driver::hsa {
namespace {

constexpr size_t packet_bytes = 64;

} // namespace

AqlQueue::AqlQueue(Gpu& gpu, uint32_t wanted_packets) : gpu(gpu) {
    const auto limit = [&](hsa_agent_info_t key) {
        return query<uint32_t>(api().hsa_agent_get_info, gpu.agent(), key);
    };
    const uint32_t size =
        std::clamp(wanted_packets, limit(HSA_AGENT_INFO_QUEUE_MIN_SIZE), limit(HSA_AGENT_INFO_QUEUE_MAX_SIZE));
    const auto on_error = [](hsa_status_t status, hsa_queue_t*, void* owner) {
        static_cast<Gpu*>(owner)->fail(describe(status));
    };
    hsa_queue_t* created = nullptr;
    check(api().hsa_queue_create(gpu.agent(), size, HSA_QUEUE_TYPE_SINGLE, on_error, &gpu, UINT32_MAX, UINT32_MAX,
                                 &created),
          "create a queue");
    queue.reset(created);
    check(api().hsa_amd_profiling_set_profiler_enabled(created, 1), "turn on a queue's timestamps");
}

AqlQueue::~AqlQueue() = default;

const LoopQueue& AqlQueue::for_loops() {
    const std::lock_guard lock(loops_mutex);
    if (!loops) loops = std::make_unique<LoopQueue>(gpu);
    return *loops;
}

void AqlQueue::submit(std::initializer_list<const void*> packets) {
    const std::lock_guard lock(mutex);
    for (const void* packet : packets) write(packet);
}

void AqlQueue::write(const void* packet) {
    gpu.throw_if_failed();
    const uint64_t index = api().hsa_queue_add_write_index_relaxed(queue.get(), 1);
    while (index - api().hsa_queue_load_read_index_scacquire(queue.get()) >= queue->size) {
        gpu.throw_if_failed();
        std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    // The first word makes the packet valid, so it is written last.
    std::array<uint32_t, packet_bytes / sizeof(uint32_t)> words{};
    std::memcpy(words.data(), packet, packet_bytes);
    uint32_t* slot = static_cast<uint32_t*>(queue->base_address) + index % queue->size * words.size();
    std::copy(words.begin() + 1, words.end(), slot + 1);
    std::atomic_ref(*slot).store(words[0], std::memory_order_release);
    api().hsa_signal_store_screlease(queue->doorbell_signal, static_cast<hsa_signal_value_t>(index));
}

std::shared_ptr<AqlQueue> AqlQueues::take() {
    const std::lock_guard lock(mutex);
    std::weak_ptr<AqlQueue>& least_used =
        *std::ranges::min_element(queues, {}, [](const auto& queue) { return queue.use_count(); });
    std::shared_ptr<AqlQueue> queue = least_used.lock();
    if (!queue) least_used = queue = std::make_shared<AqlQueue>(gpu);
    return queue;
}

void AqlQueues::prepare_loops() {
    const std::lock_guard lock(mutex);
    for (const std::weak_ptr<AqlQueue>& each : queues)
        if (const std::shared_ptr<AqlQueue> queue = each.lock()) queue->for_loops();
}

} // namespace krn::driver::hsa
