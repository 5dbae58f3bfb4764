// The back end for AMD GPUs, directly on ROCR, the HSA runtime.
#include "runtime/hsa/module.hpp"
#include "runtime/hsa/queue.hpp"
#include "runtime/hsa/signal.hpp"
#include "runtime/wave_graph.hpp"

namespace krn::driver {
namespace hsa {
namespace {

class HsaDriver final : public Driver {
public:
    explicit HsaDriver(Gpu& gpu) : gpu(gpu), zeros(gpu.allocate(zero_bytes, Gpu::Pool::Device)) {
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
    std::unique_ptr<Queue> create_queue() override { return create_ordered_queue(gpu, {zeros.get(), zero_bytes}); }
    std::unique_ptr<Event> create_event() override { return std::make_unique<Signal>(gpu); }
    std::unique_ptr<Graph> create_graph(std::span<const Command> commands) override {
        return std::make_unique<WaveGraph>(commands);
    }

private:
    static constexpr size_t zero_bytes = size_t{1} << 20;

    Gpu& gpu;
    Block zeros;
};

unsigned count() { return static_cast<unsigned>(gpus().size()); }

std::unique_ptr<Driver> open(unsigned index) {
    Gpu& gpu = gpus().at(index);
    gpu.throw_if_failed();
    gpu.claim();
    return std::make_unique<HsaDriver>(gpu);
}

} // namespace
} // namespace hsa

Backend hsa_backend() { return {"hsa", hsa::count, hsa::open}; }

} // namespace krn::driver
