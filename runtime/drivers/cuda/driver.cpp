#include "runtime/abi/status.hpp"
#include "runtime/abi/targets/families.hpp"
#include "runtime/abi/text.hpp"
#include "runtime/drivers/backends.hpp"
#include "runtime/drivers/cuda/graph.hpp"

#include <dlpack/dlpack.h>
#include <mutex>
#include <set>

namespace krn::driver::cuda {
namespace {

/// The answer to a wait or a query. A static handle may outlive the driver, by when its failures have been told.
bool has_ended(const Context& context, Result result) {
    if (result != not_ready && result != deinitialized) context.check(result, "finish its work");
    return result != not_ready;
}

constexpr uint32_t oldest_chip = 75;

/// The names of the entries that have `griddepcontrol.wait`, which is how they ask to be started early.
std::set<std::string, std::less<>> entries_that_wait(std::string_view ptx) {
    constexpr std::string_view heading = ".entry ";
    std::set<std::string, std::less<>> names;
    for (size_t at = 0; (at = ptx.find("griddepcontrol.wait", at)) != std::string_view::npos; ++at) {
        const size_t entry = ptx.rfind(heading, at);
        if (entry == std::string_view::npos) continue;
        const std::string_view rest = ptx.substr(entry + heading.size());
        names.emplace(rest.substr(0, rest.find('(')));
    }
    return names;
}

class CudaModule final : public Module {
public:
    CudaModule(const Context& context, const abi::Image& image)
        : context(context), sounds_alarm(image.bytes.ends_with(abi::alarm_notice)),
          early_entries(entries_that_wait(image.bytes)) {
        const BesideCaptures relaxed(context);
        std::string log(16 << 10, '\0');
        int options[] = {jit_error_log, jit_error_log_bytes, jit_generate_line_info};
        void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1), reinterpret_cast<void*>(1)};
        const unsigned count = image.bytes.find("\t.loc\t") != std::string::npos ? 3 : 2;
        const Result result = context.attempt(&Api::module_load, &handle, image.bytes.c_str(), count, options, values);
        if (result != success)
            abi::fail("CUDA could not load the code: ", describe_result(context.api, result),
                      log[0] != '\0' ? "\n" : "", log.c_str());
    }
    ~CudaModule() override {
        const BesideCaptures relaxed(context);
        context.attempt(&Api::module_unload, handle);
    }

    std::unique_ptr<Function> function(const abi::Entry& entry, const abi::Image::Symbol& symbol) override {
        const BesideCaptures relaxed(context);
        auto function = std::make_unique<LoadedFunction>();
        function->sounds_alarm = sounds_alarm;
        function->starts_early = early_entries.contains(symbol.name);
        function->threads = entry.threads;
        function->shared_bytes = symbol.dynamic_shared_bytes;
        context.call("find an entry", &Api::module_function, &function->handle, handle, symbol.name.c_str());
        // Static and dynamic memory count together towards the 48 KiB that need no asking, so always ask.
        if (function->shared_bytes > 0)
            context.call("give an entry its shared memory", &Api::function_set_attribute, function->handle,
                         function_max_dynamic_shared, static_cast<int>(function->shared_bytes));
        int most = 0;
        context.call("describe an entry", &Api::function_attribute, &most, function_max_threads, function->handle);
        if (entry.threads > static_cast<unsigned>(most))
            abi::fail("a group has ", entry.threads, " threads, but its registers leave room for only ", most);
        return function;
    }

private:
    const Context& context;
    const bool sounds_alarm;
    const std::set<std::string, std::less<>> early_entries;
    ModuleHandle handle = nullptr;
};

class CudaEvent final : public Event {
public:
    explicit CudaEvent(const Context& context) : context(context) {
        context.call("create an event", &Api::event_create, &handle, 0);
    }
    ~CudaEvent() override { context.attempt(&Api::event_destroy, handle); }

    bool done() override {
        const BesideCaptures relaxed(context);
        return has_ended(context, context.attempt(&Api::event_query, handle));
    }

    void wait() override {
        const BesideCaptures relaxed(context);
        has_ended(context, context.attempt(&Api::event_synchronize, handle));
    }

    double milliseconds_since(Event& earlier) override {
        const BesideCaptures relaxed(context);
        float milliseconds = 0;
        context.call("time two events", &Api::event_elapsed, &milliseconds, static_cast<CudaEvent&>(earlier).handle,
                     handle);
        return milliseconds;
    }

    const Context& context;
    EventHandle handle = nullptr;
};

class CudaQueue final : public Queue {
public:
    explicit CudaQueue(const Context& context) : context(context), owned(true) {
        context.call("create a stream", &Api::stream_create, &stream, stream_non_blocking);
    }
    CudaQueue(const Context& context, StreamHandle borrowed) : context(context), stream(borrowed) {}
    ~CudaQueue() override {
        if (owned) context.attempt(&Api::stream_destroy, stream);
    }

    void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) override {
        const auto& entry = static_cast<LoadedFunction&>(function);
        if (entry.starts_early) {
            LaunchAttribute early{launch_programmatically, {1}};
            const LaunchConfig config{
                {groups[0], groups[1], groups[2]}, {entry.threads, 1, 1}, entry.shared_bytes, stream, &early, 1};
            return context.call("launch a kernel", &Api::launch_configured, &config, entry.handle,
                                point_to(arguments, pointers), nullptr);
        }
        context.call("launch a kernel", &Api::launch, entry.handle, groups[0], groups[1], groups[2], entry.threads, 1,
                     1, entry.shared_bytes, stream, point_to(arguments, pointers), nullptr);
    }
    void copy(Address to, Address from, uint64_t bytes) override {
        context.call("copy memory", &Api::copy, to, from, bytes, stream);
    }
    void zero(Address to, uint64_t bytes) override {
        context.call("clear memory", &Api::set_bytes, to, 0, bytes, stream);
    }
    void record(Event& event) override {
        context.call("record an event", &Api::event_record, static_cast<CudaEvent&>(event).handle, stream);
    }
    void wait(Event& event) override {
        context.call("wait for an event", &Api::stream_wait, stream, static_cast<CudaEvent&>(event).handle, 0);
    }
    void finish() override {
        const BesideCaptures relaxed(context);
        has_ended(context, context.attempt(&Api::stream_synchronize, stream));
    }
    void replay(Graph& graph) override { static_cast<CudaGraph&>(graph).launch(stream); }

    std::optional<bool> idle() override {
        const BesideCaptures relaxed(context);
        return has_ended(context, context.attempt(&Api::stream_query, stream));
    }
    // The default stream cannot be captured.
    bool capturing() const override {
        int state = capture_none;
        if (stream != nullptr) context.call("describe a stream", &Api::stream_is_capturing, stream, &state);
        return state != capture_none;
    }
    void keep(const std::shared_ptr<void>& token) override {
        int state = capture_none;
        GraphHandle graph = nullptr;
        context.call("describe a stream", &Api::stream_capture, stream, &state, nullptr, &graph, nullptr, nullptr);
        auto* held = new std::shared_ptr<void>(token);
        void (*const drop)(void*) = [](void* pointer) { delete static_cast<std::shared_ptr<void>*>(pointer); };
        UserObjectHandle object = nullptr;
        Result result = context.attempt(&Api::object_create, &object, held, drop, 1, object_no_destructor_sync);
        if (result != success) {
            drop(held);
        } else {
            result = context.attempt(&Api::graph_retain_object, graph, object, 1, object_move);
            if (result != success) context.attempt(&Api::object_release, object, 1);
        }
        context.check(result, "add to the graph that is being captured");
    }

private:
    const Context& context;
    StreamHandle stream = nullptr;
    bool owned = false;
    std::vector<void*> pointers;
};

/// What a device says of itself with no context open.
struct Properties {
    explicit Properties(unsigned index) { check(api.device_get(&device, static_cast<int>(index)), "find the device"); }

    void check(Result result, const char* action = "describe the device") const {
        if (result != success) throw_result(api, result, action);
    }
    uint32_t operator()(int attribute) const {
        int value = 0;
        check(api.device_attribute(&value, attribute, device));
        return static_cast<uint32_t>(value);
    }
    std::string product() const {
        std::array<char, 256> text{};
        check(api.device_name(text.data(), text.size() - 1, device));
        return text.data();
    }
    /// Throws if it is too old.
    uint32_t supported_chip() const {
        const uint32_t chip = 10 * (*this)(capability_major) + (*this)(capability_minor);
        if (chip < oldest_chip)
            abi::fail("the ", product(), " is sm_", chip, ", and krn needs sm_", oldest_chip, " or later");
        return chip;
    }

    const Api& api = loaded_api();
    int device = 0;
};

Description describe(unsigned index) {
    const Properties attribute(index);
    const uint32_t chip = attribute.supported_chip();
    size_t memory = 0;
    attribute.check(attribute.api.device_memory(&memory, attribute.device));
    return {.product = attribute.product(),
            .capabilities = {.family = abi::Family::Nvptx,
                             .name = abi::concatenate("sm_", chip),
                             .version = chip,
                             .subgroup_size = attribute(warp_size),
                             .max_group_size = attribute(max_threads_per_block),
                             .max_shared_bytes = attribute(max_shared_opt_in)},
            .subgroup_sizes = {attribute(warp_size)},
            .memory_bytes = memory,
            .processors = attribute(multiprocessor_count),
            .max_groups = {attribute(max_grid_x), attribute(max_grid_y), attribute(max_grid_z)},
            // Without concurrent access, the host faults if it touches such memory while any kernel runs.
            .has_unified_memory = attribute(concurrent_managed_access) != 0,
            .has_graphs = true,
            .has_alarms = true};
}

class CudaDriver final : public Driver {
public:
    explicit CudaDriver(unsigned index) : described(describe(index)), context(index) {}

    const Description& description() const override { return described; }

    Address allocate(uint64_t bytes, Memory kind) override {
        const BesideCaptures relaxed(context);
        Pointer address = 0;
        void* host = nullptr;
        const Result result = kind == Memory::Device ? context.attempt(&Api::allocate, &address, bytes)
                              : kind == Memory::Unified
                                  ? context.attempt(&Api::allocate_managed, &address, bytes, attach_global)
                                  : context.attempt(&Api::allocate_host, &host, bytes, host_portable | host_mapped);
        if (result == out_of_memory) return 0;
        context.check(result, "allocate memory");
        return kind == Memory::Pinned ? reinterpret_cast<Address>(host) : address;
    }

    void release(Address address, Memory kind) noexcept override {
        const BesideCaptures relaxed(context);
        if (kind == Memory::Pinned)
            context.attempt(&Api::free_host, reinterpret_cast<void*>(address));
        else
            context.attempt(&Api::free, address);
    }

    std::unique_ptr<Module> load(const abi::Image& image) override {
        return std::make_unique<CudaModule>(context, image);
    }
    std::unique_ptr<Queue> create_queue() override { return std::make_unique<CudaQueue>(context); }
    std::unique_ptr<Queue> adopt_queue(void* handle) override {
        return std::make_unique<CudaQueue>(context, static_cast<StreamHandle>(handle));
    }
    std::unique_ptr<Event> create_event() override { return std::make_unique<CudaEvent>(context); }
    std::unique_ptr<Graph> create_graph(std::span<const Command> commands) override {
        const BesideCaptures relaxed(context);
        auto graph = std::make_unique<CudaGraph>(context);
        graph->build(commands);
        return graph;
    }
    Function* relay() override {
        std::call_once(has_sought_relay, [&] {
            if (context.api.condition_create == nullptr || context.api.graph_add_conditional == nullptr) return;
            relay_module = load({relay_code});
            relay_function = relay_module->function({"relay"}, {"relay"});
            static_cast<LoadedFunction&>(*relay_function).is_relay = true;
        });
        return relay_function.get();
    }
    std::shared_ptr<void> make_current() const override {
        context.check(context.api.context_push(context.handle), "open the device");
        return {context.handle, [&api = context.api](ContextHandle popped) { api.context_pop(&popped); }};
    }

private:
    const Description described;
    const Context context;
    std::once_flag has_sought_relay;
    std::unique_ptr<Module> relay_module;
    std::unique_ptr<Function> relay_function;
};

unsigned count_devices() {
    const Api& api = loaded_api();
    int count = 0;
    if (const Result result = api.device_count(&count); result != success)
        throw_result(api, result, "list its devices");
    if (count < 1) abi::fail("the CUDA driver finds no device");
    return count;
}

std::unique_ptr<Driver> open_device(unsigned index) { return std::make_unique<CudaDriver>(index); }

void require_supported(unsigned index) { Properties(index).supported_chip(); }

} // namespace
} // namespace krn::driver::cuda

krn::driver::Backend krn::driver::cuda_backend() {
    return {
        .name = "cuda",
        .count = cuda::count_devices,
        .open = cuda::open_device,
        .require_supported = cuda::require_supported,
        .vendor_runtime = "CUDA",
        .dlpack_types = {{Memory::Device, kDLCUDA}, {Memory::Pinned, kDLCUDAHost}, {Memory::Unified, kDLCUDAManaged}}};
}
