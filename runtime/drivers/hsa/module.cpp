#include "runtime/drivers/hsa/module.hpp"

#include "runtime/abi/atomic_arguments.hpp"
#include "runtime/abi/targets/amdgpu.hpp"
#include "runtime/drivers/hsa/aql_queue.hpp"

#include <fmt/format.h>

namespace krn::driver::hsa {
namespace {

class CodeObject final : public Module {
public:
    CodeObject(const Gpu& gpu, const abi::Image& image) : gpu(gpu), bytes(image.bytes), symbols(image.symbols) {}
    CodeObject(const CodeObject&) = delete;
    CodeObject& operator=(const CodeObject&) = delete;

    ~CodeObject() override {
        if (executable.handle != 0) release(&Api::hsa_executable_destroy, executable);
        if (reader.handle != 0) release(&Api::hsa_code_object_reader_destroy, reader);
    }

    void load() {
        const std::string action = "load code on " + gpu.description().capabilities.name;
        if (!bytes.starts_with("\177ELF")) throw Error("error: cannot " + action + ": it is not a code object");
        check(api().hsa_code_object_reader_create_from_memory(bytes.data(), bytes.size(), &reader), action);
        check(api().hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, nullptr,
                                              &executable),
              action);
        check(api().hsa_executable_load_agent_code_object(executable, gpu.agent(), reader, nullptr, nullptr), action);
        check(api().hsa_executable_freeze(executable, nullptr), action);
    }

    std::unique_ptr<Function> function(const abi::Entry& entry, const abi::Image::Symbol& symbol) override {
        hsa_executable_symbol_t found{};
        check(find(symbol.name, found), "find the kernel " + symbol.name);
        std::unique_ptr<Kernel> kernel = kernel_at(found, entry, symbol);
        kernel->atomic_arguments = abi::atomic_arguments(symbols, entry);
        if (kernel->atomic_arguments.empty()) return kernel;
        if (!gpu.has_host_atomics()) kernel->restricted_arguments = kernel->atomic_arguments;
        const hsa_status_t status = find(abi::fine_grained_twin(symbol.name), found);
        if (status == HSA_STATUS_ERROR_INVALID_SYMBOL_NAME) return kernel;
        check(status, "find the kernel " + symbol.name);
        kernel->fine_grained_twin = kernel_at(found, entry, symbol);
        return kernel;
    }

private:
    hsa_status_t find(const std::string& name, hsa_executable_symbol_t& found) const {
        const hsa_agent_t agent = gpu.agent();
        return api().hsa_executable_get_symbol_by_name(executable, (name + ".kd").c_str(), &agent, &found);
    }

    std::unique_ptr<Kernel> kernel_at(hsa_executable_symbol_t found, const abi::Entry& entry,
                                      const abi::Image::Symbol& symbol) const {
        const auto get_info = api().hsa_executable_symbol_get_info;
        const uint64_t shared = query<uint32_t>(get_info, found, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE) +
                                symbol.dynamic_shared_bytes;

        // The packet processor would refuse these too, but by stopping the queue.
        const abi::Capabilities& can = gpu.description().capabilities;
        if (entry.threads == 0 || entry.threads > can.max_group_size)
            throw Error(fmt::format("error: {} has {} threads in a group, and {} allows 1 to {}", symbol.name,
                                    entry.threads, can.name, can.max_group_size));
        if (shared > can.max_shared_bytes)
            throw Error(fmt::format("error: {} needs {} bytes of shared memory, and {} has {}", symbol.name, shared,
                                    can.name, can.max_shared_bytes));

        auto kernel = std::make_unique<Kernel>();
        kernel->descriptor = query<uint64_t>(get_info, found, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT);
        kernel->argument_bytes =
            query<uint32_t>(get_info, found, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE);
        kernel->private_bytes =
            query<uint32_t>(get_info, found, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE);
        kernel->shared_bytes = static_cast<uint32_t>(shared);
        kernel->threads = static_cast<uint16_t>(entry.threads);
        return kernel;
    }

    const Gpu& gpu;
    std::string bytes; ///< ROCR points into these until the executable is destroyed.
    std::vector<abi::Image::Symbol> symbols;
    hsa_code_object_reader_t reader{};
    hsa_executable_t executable{};
};

} // namespace

const Kernel& Kernel::for_arguments(const Gpu& gpu, std::span<const uint64_t> arguments) const {
    const auto is_cached = [&](uint32_t position) { return gpu.has_cached(arguments[position]); };
    return !fine_grained_twin || std::ranges::all_of(atomic_arguments, is_cached) ? *this : *fine_grained_twin;
}

uint64_t Kernel::room_for(std::span<const uint64_t> arguments) const {
    constexpr uint64_t alignment = 64;
    return round_up(std::max<uint64_t>({arguments.size_bytes(), argument_bytes, 1}), alignment);
}

hsa_kernel_dispatch_packet_t Kernel::packet(Grid groups, void* arguments) const {
    return {.header = header_of(HSA_PACKET_TYPE_KERNEL_DISPATCH),
            .setup = 3 << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS,
            .workgroup_size_x = threads,
            .workgroup_size_y = 1,
            .workgroup_size_z = 1,
            .grid_size_x = groups[0] * threads,
            .grid_size_y = groups[1],
            .grid_size_z = groups[2],
            .private_segment_size = private_bytes,
            .group_segment_size = shared_bytes,
            .kernel_object = descriptor,
            .kernarg_address = arguments};
}

std::unique_ptr<Module> load_code_object(const Gpu& gpu, const abi::Image& image) {
    gpu.throw_if_failed();
    auto module = std::make_unique<CodeObject>(gpu, image);
    module->load();
    return module;
}

} // namespace krn::driver::hsa
