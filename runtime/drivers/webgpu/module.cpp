// WGSL's text becomes pipelines, and a launch's pointers become bindings.
#include "runtime/drivers/webgpu/module.hpp"

#include "runtime/abi/targets/wgsl.hpp"

#include <algorithm>
#include <cstring>

namespace krn::driver::webgpu {
namespace {

namespace wgsl = abi::wgsl;

std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
    std::string result;
    for (size_t at = 0; (at = text.find(old)) != std::string_view::npos; text.remove_prefix(at + old.size()))
        result.append(text.substr(0, at)).append(with);
    return result.append(text);
}

Text text_of(std::string_view text) { return {text.data(), text.size()}; }

/// One launch may not bind a buffer both as read-only and as written, even for different elements. So there is a second
/// form of the code, made when a launch first needs it, in which every binding may be written.
enum Form : uint8_t { AsWritten, AllWritable, Forms };

class Shaders final : public Module {
public:
    Shaders(Gpu& gpu, std::string_view source) : gpu(gpu), text(source) {
        const size_t at = text.find(wgsl::arguments_type);
        if (at == std::string::npos) abi::fail("internal error: the WGSL has no room for its arguments");
        argument_bytes = 16 * std::strtoul(text.c_str() + at + wgsl::arguments_type.size(), nullptr, 10);
        // Constants that travel with the launch save a copy and a barrier before it.
        if (argument_bytes <= gpu.native_limits.push_constant_bytes)
            text = replaced(text, wgsl::arguments_space, "var<push_constant>");
        else
            uniforms = gpu.make_buffer(argument_bytes, Uniform | CopyTo);
    }

    Gpu& gpu;
    std::string text;
    uint32_t argument_bytes = 0;
    Buffer uniforms; ///< For arguments that are too many to push.

    std::unique_ptr<Function> function(const abi::Entry& entry, const abi::Image::Symbol& symbol) override;

    Handle shader(Form form) {
        const std::lock_guard lock(mutex);
        if (!shaders[form]) {
            const std::string code = form == AsWritten ? text : replaced(text, wgsl::read_space, wgsl::written_space);
            const ShaderSource source{.code = text_of(code)};
            const ShaderDescriptor wanted{.next = &source};
            shaders[form] = checked(api().DeviceCreateShaderModule(gpu.handle(), &wanted), api().ShaderModuleRelease);
        }
        return shaders[form].get();
    }

private:
    std::mutex mutex;
    Owned shaders[Forms] = {{nullptr, nullptr}, {nullptr, nullptr}};
};

/// Kernels cannot reach the host's memory, so each pinned allocation is copied in for the launch, and out after it.
class PinnedCopy {
public:
    PinnedCopy(Gpu& gpu, std::span<std::byte> host) : gpu(gpu), host(host), before(host.begin(), host.end()) {
        if (host.size() > gpu.limits.storage_binding_bytes)
            abi::fail("a kernel on this WebGPU device takes no pinned array of over ", gpu.limits.storage_binding_bytes,
                      " bytes");
        buffer = gpu.make_buffer(host.size());
        gpu.write({&buffer}, before.data(), before.size());
    }

    Buffer buffer;
    bool is_written = false;

    /// Only what the launch changed, since the host may have written other elements meanwhile.
    void copy_back() const {
        if (!is_written) return;
        std::vector<std::byte> after(host.size());
        gpu.read(after.data(), {&buffer}, after.size());
        for (size_t k = 0; k < after.size(); ++k)
            if (after[k] != before[k]) host[k] = after[k];
    }

private:
    Gpu& gpu;
    std::span<std::byte> host;
    std::vector<std::byte> before;
};

class Pipelines final : public Function {
public:
    Pipelines(Shaders& module, const abi::Entry& entry) : module(module), gpu(module.gpu), symbol(entry.symbol) {
        if (8 * (entry.parameters.size() + 1) > module.argument_bytes)
            abi::fail("internal error: the WGSL has no room for its arguments");
        for (uint32_t k = 0; k < entry.parameters.size(); ++k) {
            const auto declared_in = [&](std::string_view space) {
                return module.text.find(abi::concatenate(space, wgsl::binding_name(symbol, k), ":")) !=
                       std::string::npos;
            };
            if (entry.parameters[k] != abi::Scalar::Pointer) continue;
            if (const bool written = declared_in(wgsl::written_space); written || declared_in(wgsl::read_space))
                pointers.push_back({k, written});
        }
        prepare(AsWritten);
    }

    void launch(const AddressSpace& memory, Grid groups, std::span<const uint64_t> arguments) {
        std::vector<uint64_t> words(module.argument_bytes / 8);
        std::ranges::copy(arguments, words.begin() + 1);
        std::map<std::byte*, PinnedCopy> copies;
        std::vector<GroupEntry> entries;
        for (const auto [position, written] : pointers) {
            Address& address = words[position + 1];
            const Buffer* buffer = &nothing;
            if (AddressSpace::is_device(address)) {
                buffer = memory.spot(address).buffer;
            } else if (address != 0) {
                const std::span host = memory.pinned_around(address);
                PinnedCopy& copy = copies.try_emplace(host.data(), gpu, host).first->second;
                copy.is_written |= written;
                buffer = &copy.buffer;
                address = (address >> 32 << 32) + (address - reinterpret_cast<Address>(host.data()));
            } else if (!nothing.handle) {
                nothing = gpu.make_buffer(0);
            }
            entries.push_back(
                {.binding = wgsl::binding_of(position), .buffer = buffer->handle.get(), .bytes = buffer->bytes});
        }
        dispatch(prepare(form_for(entries)), entries, words, groups);
        for (const auto& [start, copy] : copies) copy.copy_back();
    }

private:
    struct Pointer {
        uint32_t position;
        bool written;
    };
    struct Pipeline {
        Owned layout{nullptr, nullptr};
        Owned code{nullptr, nullptr};
    };

    Shaders& module;
    Gpu& gpu;
    std::string symbol;
    std::vector<Pointer> pointers;
    Pipeline pipelines[Forms];
    Buffer nothing; ///< Stands for an array that has no memory.

    Form form_for(std::span<const GroupEntry> entries) const {
        for (size_t k = 0; k < pointers.size(); ++k)
            for (size_t other = 0; other < k; ++other)
                if (entries[k].buffer == entries[other].buffer && pointers[k].written != pointers[other].written)
                    return AllWritable;
        return AsWritten;
    }

    const Pipeline& prepare(Form form) {
        Pipeline& pipeline = pipelines[form];
        if (pipeline.code) return pipeline;
        std::vector<LayoutEntry> entries;
        for (const auto [position, written] : pointers)
            entries.push_back(
                {.binding = wgsl::binding_of(position),
                 .stages = compute_stage,
                 .type = written || form == AllWritable ? BindingType::Storage : BindingType::ReadOnlyStorage});
        if (module.uniforms.handle) entries.push_back({.stages = compute_stage, .type = BindingType::Uniform});
        const ListDescriptor<LayoutEntry> bindings{.count = entries.size(), .items = entries.data()};
        pipeline.layout =
            checked(api().DeviceCreateBindGroupLayout(gpu.handle(), &bindings), api().BindGroupLayoutRelease);

        const PushConstantRange range{compute_stage, 0, module.argument_bytes};
        const LayoutExtras extras{.count = 1, .ranges = &range};
        const Handle groups[] = {pipeline.layout.get()};
        const ListDescriptor<Handle> all{
            .next = module.uniforms.handle ? nullptr : &extras, .count = 1, .items = groups};
        const Owned layout = checked(api().DeviceCreatePipelineLayout(gpu.handle(), &all), api().PipelineLayoutRelease);
        const PipelineDescriptor wanted{
            .label = text_of(symbol), .layout = layout.get(), .shader = module.shader(form), .entry = text_of(symbol)};
        pipeline.code = checked(api().DeviceCreateComputePipeline(gpu.handle(), &wanted), api().ComputePipelineRelease);
        return pipeline;
    }

    void dispatch(const Pipeline& pipeline, std::vector<GroupEntry>& entries, std::span<const uint64_t> words,
                  Grid groups) {
        const Buffer& uniforms = module.uniforms;
        if (uniforms.handle) {
            gpu.write_ahead({&uniforms}, words.data(), words.size_bytes());
            entries.push_back({.buffer = uniforms.handle.get(), .bytes = uniforms.bytes});
        }
        const GroupDescriptor wanted{
            .layout = pipeline.layout.get(), .count = entries.size(), .entries = entries.data()};
        const Owned bound = checked(api().DeviceCreateBindGroup(gpu.handle(), &wanted), api().BindGroupRelease);
        gpu.submit_pass([&](Handle pass) {
            api().ComputePassEncoderSetPipeline(pass, pipeline.code.get());
            api().ComputePassEncoderSetBindGroup(pass, 0, bound.get(), 0, nullptr);
            if (!uniforms.handle) api().ComputePassEncoderSetPushConstants(pass, 0, words.size_bytes(), words.data());
            api().ComputePassEncoderDispatchWorkgroups(pass, groups[0], groups[1], groups[2]);
        });
    }
};

std::unique_ptr<Function> Shaders::function(const abi::Entry& entry, const abi::Image::Symbol& /*symbol*/) {
    return std::make_unique<Pipelines>(*this, entry);
}

} // namespace

std::unique_ptr<Module> load_module(Gpu& gpu, std::string_view text) { return std::make_unique<Shaders>(gpu, text); }

void launch(Function& function, const AddressSpace& memory, Grid groups, std::span<const uint64_t> arguments) {
    static_cast<Pipelines&>(function).launch(memory, groups, arguments);
}

} // namespace krn::driver::webgpu
