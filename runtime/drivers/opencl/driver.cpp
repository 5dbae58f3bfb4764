#include "runtime/abi/text.hpp"
#include "runtime/drivers/backends.hpp"
#include "runtime/drivers/opencl/module.hpp"

#include <algorithm>
#include <bit>
#include <unistd.h>

namespace krn::driver::opencl {
namespace {

constexpr std::string_view finishing = "finish its work";

class Marker final : public Event {
public:
    bool done() override {
        cl_int state = CL_COMPLETE;
        if (handle)
            check(api().clGetEventInfo(handle.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr),
                  finishing);
        if (state < 0) check(state, finishing);
        return state == CL_COMPLETE;
    }
    void wait() override {
        if (cl_event event = handle.get()) check(api().clWaitForEvents(1, &event), finishing);
    }
    double milliseconds_since(Event& earlier) override {
        return static_cast<double>(nanoseconds() - static_cast<Marker&>(earlier).nanoseconds()) / 1e6;
    }

    Owned<cl_event, &Api::clReleaseEvent> handle;

private:
    int64_t nanoseconds() const {
        int64_t time = 0;
        check(api().clGetEventProfilingInfo(handle.get(), CL_PROFILING_COMMAND_END, sizeof time, &time, nullptr),
              "time two events");
        return time;
    }
};

class OrderedQueue final : public Queue {
public:
    explicit OrderedQueue(const Context& context) : handle(context.create_queue()) {}

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) override {
        static_cast<Kernel&>(function).enqueue(handle.get(), groups, arguments);
        start();
    }
    void copy(Address to, Address from, uint64_t bytes) override {
        if (bytes == 0) return;
        check(api().clEnqueueSVMMemcpy(handle.get(), CL_FALSE, reinterpret_cast<void*>(to),
                                       reinterpret_cast<void*>(from), bytes, 0, nullptr, nullptr),
              "copy memory");
        start();
    }
    void zero(Address to, uint64_t bytes) override {
        if (bytes == 0) return;
        // Drivers write a whole pattern at a time, and it must divide both the address and the size.
        static constexpr uint64_t zeros[2] = {};
        const size_t pattern = size_t{1} << std::countr_zero(to | bytes | sizeof zeros);
        check(api().clEnqueueSVMMemFill(handle.get(), reinterpret_cast<void*>(to), zeros, pattern, bytes, 0, nullptr,
                                        nullptr),
              "clear memory");
        start();
    }
    void record(Event& event) override {
        cl_event made = nullptr;
        check(api().clEnqueueMarkerWithWaitList(handle.get(), 0, nullptr, &made), "record an event");
        static_cast<Marker&>(event).handle.reset(made);
        start();
    }
    void wait(Event& event) override {
        cl_event other = static_cast<Marker&>(event).handle.get();
        check(api().clEnqueueBarrierWithWaitList(handle.get(), 1, &other, nullptr), "wait for an event");
    }
    void finish() override { check(api().clFinish(handle.get()), finishing); }

private:
    void start() { check(api().clFlush(handle.get()), "finish its work"); }

    const QueueHandle handle;
};

class OpenClDriver final : public Driver {
public:
    explicit OpenClDriver(Device device) : context(std::move(device)) {}

    const Description& description() const override { return context.device.description; }
    Address allocate(uint64_t bytes, Memory kind) override { return context.allocate(bytes, kind); }
    void release(Address address, Memory /*kind*/) noexcept override { context.release(address); }
    std::unique_ptr<Module> load(const abi::Image& image) override { return std::make_unique<Program>(context, image); }
    std::unique_ptr<Queue> create_queue() override { return std::make_unique<OrderedQueue>(context); }
    std::unique_ptr<Event> create_event() override { return std::make_unique<Marker>(); }
    bool takes_atomics(Address address) const override {
        return context.device.has_host_atomics || !context.is_shared(address);
    }

private:
    Context context;
};

Device supported(unsigned index) {
    Device device = find_devices().at(index);
    if (!device.lack.empty()) abi::fail("the OpenCL device ", device.description.product, " ", device.lack);
    return device;
}

/// The loader starts every driver that is installed, which may take a second. So first look for the file of a GPU.
bool may_have_gpu() {
    return std::ranges::any_of(std::array{"/dev/dri/renderD128", "/dev/dxg", "/dev/mali0", "/dev/kgsl-3d0"},
                               [](const char* path) { return access(path, R_OK | W_OK) == 0; });
}

/// krn's own code is better for a CPU, and CUDA for NVIDIA's GPUs.
bool may_be_best(unsigned index) {
    const Device device = supported(index);
    return device.is_gpu && device.maker != Device::Maker::Nvidia;
}

} // namespace
} // namespace krn::driver::opencl

krn::driver::Backend krn::driver::opencl_backend() {
    using namespace opencl;
    return {.name = "cl",
            .count = [] { return static_cast<unsigned>(find_devices().size()); },
            .open = [](unsigned index) -> std::unique_ptr<Driver> {
                return std::make_unique<OpenClDriver>(supported(index));
            },
            .require_supported = [](unsigned index) { supported(index); },
            .is_worth_trying = may_have_gpu,
            .may_be_best = may_be_best};
}
