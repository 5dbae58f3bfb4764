// WebGPU, through wgpu-native on Vulkan. Every stream is a face of the device's one queue.
#include "runtime/abi/targets/families.hpp"
#include "runtime/abi/targets/wgsl.hpp"
#include "runtime/drivers/backends.hpp"
#include "runtime/drivers/webgpu/module.hpp"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>
#include <thread>

namespace krn::driver {
namespace webgpu {
namespace {

struct Adapter {
    Handle handle;
    std::string product;
    AdapterType type;
    uint32_t vendor;
};

std::vector<Adapter> find_adapters() {
    const InstanceExtras extras{.backends = vulkan, .flags = discard_labels};
    const InstanceDescriptor wanted{.next = &extras};
    // It is never released, like the library.
    static const Handle instance = api().CreateInstance(&wanted);
    std::vector<Handle> handles(api().InstanceEnumerateAdapters(instance, nullptr, nullptr));
    if (handles.empty()) {
        find_library("libvulkan.so.1");
        abi::fail("Vulkan has no device: its loader finds no driver that works");
    }
    api().InstanceEnumerateAdapters(instance, nullptr, handles.data());
    std::vector<Adapter> found;
    for (Handle handle : handles) {
        AdapterInfo info{};
        api().AdapterGetInfo(handle, &info);
        const Adapter adapter{handle, std::string(info.device.view()), info.type, info.vendor_id};
        // Discrete GPUs come first, and CPUs after all GPUs.
        found.insert(std::ranges::upper_bound(found, adapter.type, {}, &Adapter::type), adapter);
        api().AdapterInfoFreeMembers(info);
    }
    return found;
}

const std::vector<Adapter>& adapters() {
    static const auto& found = *new std::vector(find_adapters());
    return found;
}

void require_features(unsigned index) {
    constexpr std::pair<Feature, const char*> needed[] = {{Feature::PushConstants, "push constants"},
                                                          {Feature::Timestamps, "timestamp queries"}};
    const Adapter& adapter = adapters().at(index);
    for (const auto& [feature, name] : needed)
        if (api().AdapterHasFeature(adapter.handle, feature) == 0) abi::fail(adapter.product, " has no ", name);
}

/// WebGPU cannot be asked for these, so a launch finds them out.
struct Behaviour {
    uint32_t lanes;
    uint32_t lanes_out_of_order;
    uint32_t fuses;
};

Behaviour observe(Gpu& gpu) {
    namespace wgsl = abi::wgsl;
    constexpr const char* form = R"({0}2> }}
{1} arguments: Arguments;
@group(0) @binding(1) {2}{3}: array<atomic<u32>>;
@compute @workgroup_size(128)
fn observe(@builtin(local_invocation_index) thread: u32{4}) {{
    {5}
    atomicStore(&{3}[0], lanes);
    atomicOr(&{3}[1], lane ^ (thread % lanes));
    let given = bitcast<vec4f>(arguments.words[1]);
    atomicStore(&{3}[2], u32(fma(given.x, given.x, given.z) != 0));
}})";
    const std::string code = fmt::format(
        form, wgsl::arguments_type, wgsl::arguments_space, wgsl::written_space, wgsl::binding_name("observe", 0),
        gpu.has_subgroups ? ", @builtin(subgroup_invocation_id) lane: u32, @builtin(subgroup_size) lanes: u32" : "",
        gpu.has_subgroups ? "" : "let lane = 0u; let lanes = 1u;");
    // The square of 1 + 2^-12 needs 25 bits.
    AddressSpace memory;
    const uint64_t arguments[] = {memory.add(gpu.make_buffer(sizeof(Behaviour))),
                                  abi::round_to(abi::Scalar::F32, 1 + 0x1p-12),
                                  abi::round_to(abi::Scalar::F32, -(1 + 0x1p-11))};
    const std::unique_ptr<Module> module = load_module(gpu, code);
    const abi::Entry entry{"observe", {abi::Scalar::Pointer, abi::Scalar::F32, abi::Scalar::F32}};
    launch(*module->function(entry, {}), memory, {1, 1, 1}, arguments);
    Behaviour behaviour{};
    gpu.read(reinterpret_cast<std::byte*>(&behaviour), memory.spot(arguments[0]), sizeof behaviour);
    return behaviour;
}

/// One of krn's sub-groups may be a part of one of the hardware's, whose size the driver picks for each kernel.
uint32_t least_lanes(const Adapter& adapter, const Behaviour& seen) {
    constexpr uint32_t nvidia = 0x10de;
    constexpr uint32_t amd = 0x1002;
    return std::min(seen.lanes, adapter.vendor == nvidia || adapter.vendor == amd ? 32U : 8U);
}

/// WebGPU does not tell. A guess steers only how finely work is cut.
uint32_t guess_processors(AdapterType type) {
    if (type == AdapterType::Cpu) return std::max(std::thread::hardware_concurrency(), 1U);
    return type == AdapterType::Discrete ? 128 : 16;
}

Description describe(const Adapter& adapter, Gpu& gpu) {
    const Behaviour seen = observe(gpu);
    const uint32_t lanes = least_lanes(adapter, seen);
    const bool has_subgroups = lanes >= 8 && seen.lanes_out_of_order == 0;
    const Limits& limits = gpu.limits;
    Description description{
        .product = adapter.product,
        .capabilities = {.family = abi::Family::Wgsl,
                         .name = "wgsl",
                         .version = abi::wgsl::Native | (seen.fuses != 0 ? 0U : abi::wgsl::UnfusedFma) |
                                    (has_subgroups ? abi::wgsl::Subgroups : 0U),
                         .subgroup_size = has_subgroups ? lanes : 8,
                         .max_group_size = std::min({limits.group_size, limits.group_extents[0], 1024U}),
                         .max_shared_bytes = limits.shared_bytes - (has_subgroups ? 0 : abi::wgsl::exchange_bytes),
                         .has_f64 = gpu.has_f64},
        .processors = guess_processors(adapter.type),
        .max_groups = {limits.groups, limits.groups, limits.groups},
        .has_host_calls = false};
    for (uint32_t size = 8; size <= (has_subgroups ? lanes : 64); size *= 2) description.subgroup_sizes.push_back(size);
    return description;
}

class Timestamp final : public Event {
public:
    explicit Timestamp(Gpu& gpu) : gpu(gpu) {
        const QueryDescriptor wanted{.count = 1};
        query = checked(api().DeviceCreateQuerySet(gpu.handle(), &wanted), api().QuerySetRelease);
    }

    void record() {
        const std::lock_guard lock(gpu.mutex);
        const Timestamps timestamps{query.get(), no_index, 0};
        gpu.submit_pass([](Handle) {}, &timestamps);
        ticket = gpu.mark();
        ticks.reset();
    }

    bool done() override { return gpu.done(ticket); }
    void wait() override {
        while (!done()) gpu.wait(ticket);
    }

    double milliseconds_since(Event& earlier) override {
        const std::lock_guard lock(gpu.mutex);
        const auto elapsed = static_cast<int64_t>(time() - static_cast<Timestamp&>(earlier).time());
        return static_cast<double>(elapsed) * gpu.nanoseconds_a_tick() / 1e6;
    }

private:
    Gpu& gpu;
    Owned query{nullptr, nullptr};
    std::atomic<uint64_t> ticket = 0;
    std::optional<uint64_t> ticks;

    uint64_t time() {
        if (ticks) return *ticks;
        const Buffer result = gpu.make_buffer(sizeof(uint64_t), QueryResolve | CopyFrom);
        gpu.submit([&](Handle encoder) {
            api().CommandEncoderResolveQuerySet(encoder, query.get(), 0, 1, result.handle.get(), 0);
        });
        uint64_t found = 0;
        gpu.read(reinterpret_cast<std::byte*>(&found), {&result}, sizeof found);
        return ticks.emplace(found);
    }
};

/// Work on pinned memory is done before it returns, so the host may read and write that in the queue's order.
class SharedQueue final : public Queue {
public:
    SharedQueue(Gpu& gpu, const AddressSpace& memory) : gpu(gpu), memory(memory) {}

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) override {
        const std::lock_guard lock(gpu.mutex);
        webgpu::launch(function, memory, groups, arguments);
    }

    void copy(Address to, Address from, uint64_t bytes) override {
        const std::lock_guard lock(gpu.mutex);
        if (AddressSpace::is_device(to) && AddressSpace::is_device(from))
            gpu.copy(memory.spot(to), memory.spot(from), bytes);
        else if (AddressSpace::is_device(to))
            gpu.write(memory.spot(to), host(from), bytes);
        else if (AddressSpace::is_device(from))
            gpu.read(host(to), memory.spot(from), bytes);
        else
            std::memmove(host(to), host(from), bytes);
    }

    void zero(Address to, uint64_t bytes) override {
        const std::lock_guard lock(gpu.mutex);
        if (AddressSpace::is_device(to))
            gpu.zero(memory.spot(to), bytes);
        else
            std::memset(host(to), 0, bytes);
    }

    void record(Event& event) override { static_cast<Timestamp&>(event).record(); }
    void wait(Event& /*event*/) override {}

    void finish() override {
        std::unique_lock lock(gpu.mutex);
        const uint64_t ticket = gpu.mark();
        lock.unlock();
        gpu.wait(ticket);
    }

private:
    Gpu& gpu;
    const AddressSpace& memory;

    static std::byte* host(Address address) { return reinterpret_cast<std::byte*>(address); }
};

class Device final : public Driver {
public:
    explicit Device(const Adapter& adapter) : gpu(adapter.handle), described(describe(adapter, gpu)) {}

    const Description& description() const override { return described; }

    Address allocate(uint64_t bytes, Memory kind) override {
        const std::lock_guard lock(gpu.mutex);
        if (kind != Memory::Device) return memory.add_pinned(bytes);
        const uint64_t most = std::min(gpu.limits.storage_binding_bytes, gpu.limits.buffer_bytes) / 256 * 256;
        if (bytes > most)
            abi::fail("out of memory: ", bytes, " bytes requested, and this WebGPU device holds at most ", most,
                      " in one array");
        Buffer buffer = gpu.make_buffer(bytes, array_usage, true);
        return buffer.handle ? memory.add(std::move(buffer)) : 0;
    }

    void release(Address address, Memory /*kind*/) noexcept override {
        const std::lock_guard lock(gpu.mutex);
        memory.remove(address);
    }

    std::unique_ptr<Module> load(const abi::Image& image) override { return load_module(gpu, image.bytes); }
    std::unique_ptr<Queue> create_queue() override { return std::make_unique<SharedQueue>(gpu, memory); }
    std::unique_ptr<Event> create_event() override { return std::make_unique<Timestamp>(gpu); }

private:
    Gpu gpu;
    AddressSpace memory;
    Description described;
};

} // namespace
} // namespace webgpu

Backend webgpu_backend() {
    return {.name = "wgpu",
            .count = [] { return static_cast<unsigned>(webgpu::adapters().size()); },
            .open = [](unsigned index) -> std::unique_ptr<Driver> {
                return std::make_unique<webgpu::Device>(webgpu::adapters().at(index));
            },
            .require_supported = webgpu::require_features,
            .vendor_runtime = "WebGPU",
            // Its floats are looser than the language's, so it runs only where it is asked for.
            .is_worth_trying = [] { return false; }};
}

} // namespace krn::driver
