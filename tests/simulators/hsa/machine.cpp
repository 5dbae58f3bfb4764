#include "tests/simulators/hsa/machine.hpp"

#include "tests/simulators/hsa/packet_queue.hpp"

#include <cstdio>
#include <thread>

namespace krn::simulator {
namespace {

uint64_t seed() {
    const char* text = std::getenv("KRN_SIMULATOR_SEED");
    return text != nullptr ? std::strtoull(text, nullptr, 0) : 1;
}

} // namespace

Machine::Machine() : ignores_barriers(std::getenv("KRN_SIMULATOR_IGNORE_BARRIERS") != nullptr), random(seed()) {
    std::thread([this] { run(); }).detach();
}

Machine& Machine::get() {
    // Never destroyed: like hardware, it runs until the process is gone.
    static Machine& machine = *new Machine;
    return machine;
}

std::unique_lock<std::mutex> Machine::pause() {
    ++waiting_hosts;
    std::unique_lock lock(mutex);
    --waiting_hosts;
    return lock;
}

PacketQueue& Machine::add_queue(amd_queue_t& state, uint64_t& doorbell) {
    return queues.emplace_back(*this, state, doorbell);
}

void Machine::remove_queue(const PacketQueue* queue) {
    queues.remove_if([&](const PacketQueue& other) { return &other == queue; });
}

void Machine::run() {
    constexpr uint64_t longest_nap_microseconds = 1000;
    std::unique_lock lock(mutex);
    while (true) {
        // A doorbell is a plain store and wakes nobody. Work therefore starts late, often after more has been queued.
        if (has_memory_fault || !step_queues())
            nap.wait_for(lock, std::chrono::microseconds(50 + draw(longest_nap_microseconds)));
        while (waiting_hosts > 0) nap.wait_for(lock, std::chrono::microseconds(20));
    }
}

bool Machine::step_queues() {
    bool is_busy = false;
    for (PacketQueue& queue : queues) {
        try {
            is_busy |= queue.step();
        } catch (const Fault& fault) {
            std::fprintf(stderr, "simulated gfx90a: %s\n", fault.what());
            if (fault.code != Fault::Code::Memory) {
                queue.stop(fault.code);
                continue;
            }
            // The kernel's driver takes every queue of the process off the GPU.
            has_memory_fault = true;
            events.report_memory_fault(gpu_node, fault.address);
            return false;
        }
    }
    return is_busy;
}

} // namespace krn::simulator
