// The back end for AMD GPUs, directly on ROCR, the HSA runtime.
#include "runtime/drivers/backends.hpp"
#include "runtime/drivers/hsa/hip_order.hpp"
#include "runtime/drivers/hsa/loop.hpp"
#include "runtime/drivers/hsa/queue.hpp"
#include "runtime/drivers/hsa/signal.hpp"
#include "runtime/drivers/wave_graph.hpp"

#include <dlpack/dlpack.h>

namespace krn::driver {
namespace hsa {
namespace {

class HsaDriver final : public Driver {
public:
    explicit HsaDriver(Gpu& gpu) : gpu(gpu), queues(gpu), zeros(gpu.allocate(zero_bytes, Gpu::Pool::Device)) {
        check(api().hsa_amd_memory_fill(zeros.get(), 0, zero_bytes / sizeof(uint32_t)), "clear memory");
    }

    const Description& description() const override { return gpu.description(); }

    Address allocate(uint64_t bytes, Memory kind) override {
        gpu.throw_if_failed();
        Block block = gpu.try_allocate(bytes, kind == Memory::Device ? Gpu::Pool::Device : Gpu::Pool::Host);
        return reinterpret_cast<Address>(block.release());
    }

    void release(Address address, Memory /*kind*/) noexcept override {
        FreeBlock{}(reinterpret_cast<std::byte*>(address));
    }

    std::unique_ptr<Module> load(const abi::Image& image) override { return load_code_object(gpu, image); }
    std::unique_ptr<Queue> create_queue() override {
        gpu.throw_if_failed();
        return create_ordered_queue(gpu, queues.take(), {zeros.get(), zero_bytes});
    }
    std::unique_ptr<Event> create_event() override { return std::make_unique<Signal>(gpu); }
    std::unique_ptr<Graph> create_graph(std::span<const Command> commands) override {
        const std::lock_guard lock(mutex);
        if (commands.empty() || !relays || commands.back().function != relays->relay.get())
            return std::make_unique<WaveGraph>(commands);
        return LoopGraph::takes(commands) ? std::make_unique<LoopGraph>(gpu, *relays, commands) : nullptr;
    }
    Function* relay() override {
        const std::lock_guard lock(mutex);
        const std::string_view code = relay_code(gpu.description().capabilities.name);
        if (code.empty() || cannot_loop) return nullptr;
        try {
            queues.prepare_loops();
            if (!relays) relays.emplace(gpu, code);
            return relays->relay.get();
        } catch (const std::exception&) {
            // The host runs such loops as well, only later.
            cannot_loop = true;
            return nullptr;
        }
    }
    bool takes_atomics(Address address) const override { return gpu.has_host_atomics() || gpu.has_cached(address); }

private:
    static constexpr size_t zero_bytes = size_t{1} << 20;

    Gpu& gpu;
    AqlQueues queues;
    Block zeros;
    std::mutex mutex;
    std::optional<RelayKernels> relays;
    bool cannot_loop = false;
};

unsigned count() { return static_cast<unsigned>(gpus().size()); }

std::unique_ptr<Driver> open(unsigned index) {
    Gpu& gpu = gpus().at(index);
    gpu.throw_if_failed();
    gpu.claim();
    return std::make_unique<HsaDriver>(gpu);
}

void require_supported(unsigned index) {
    constexpr uint32_t oldest_chip = 0x900;
    const Description& gpu = gpus().at(index).description();
    if (gpu.capabilities.version < oldest_chip)
        throw Error("error: the " + gpu.product + " is " + gpu.capabilities.name + ", and krn needs gfx900 or later");
}

std::optional<unsigned> owner(Address address) {
    const auto info = look_up(address);
    for (unsigned index = 0; info && index < count(); ++index)
        if (gpus()[index].agent().handle == info->agentOwner.handle) return index;
    return std::nullopt;
}

std::optional<unsigned> hip_index(unsigned index) {
    std::vector<std::string> uuids;
    for (const Gpu& gpu : gpus()) uuids.push_back(gpu.uuid());
    const std::vector<unsigned> order = hip_order(uuids);
    const auto found = std::ranges::find(order, index);
    return found == order.end() ? std::nullopt : std::optional<unsigned>(found - order.begin());
}

} // namespace
} // namespace hsa

Backend hsa_backend() {
    return {.name = "hsa",
            .count = hsa::count,
            .open = hsa::open,
            .require_supported = hsa::require_supported,
            .owner = hsa::owner,
            .vendor_index = hsa::hip_index,
            .vendor_runtime = "HIP",
            .dlpack_types = {{Memory::Device, kDLROCM}, {Memory::Pinned, kDLROCMHost}}};
}

} // namespace krn::driver
