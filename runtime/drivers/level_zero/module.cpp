#include "runtime/drivers/level_zero/module.hpp"

#include "runtime/abi/atomic_arguments.hpp"

#include <fmt/format.h>

namespace krn::driver::level_zero {
namespace {

// Without these, Intel's compiler approximates f32 division and square roots, and keeps offsets in 32 bits.
constexpr const char* build_flags = "-ze-fp32-correctly-rounded-divide-sqrt -ze-opt-greater-than-4GB-buffer-required";

std::string text_of(ze_module_build_log_handle_t log) {
    size_t size = 0;
    if (!log || api().zeModuleBuildLogGetString(log, &size, nullptr) != ZE_RESULT_SUCCESS) return "";
    std::string text(size, '\0');
    api().zeModuleBuildLogGetString(log, &size, text.data());
    text.erase(text.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
    return text;
}

} // namespace

SpirvModule::SpirvModule(const Device& device, const abi::Image& image) : device(device), symbols(image.symbols) {
    const ze_module_desc_t desc{.stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
                                .format = ZE_MODULE_FORMAT_IL_SPIRV,
                                .inputSize = image.bytes.size(),
                                .pInputModule = reinterpret_cast<const uint8_t*>(image.bytes.data()),
                                .pBuildFlags = build_flags};
    ze_module_handle_t created = nullptr;
    ze_module_build_log_handle_t written = nullptr;
    const ze_result_t result = api().zeModuleCreate(device.context.get(), device.handle, &desc, &created, &written);
    const Owned<ze_module_build_log_handle_t, &Api::zeModuleBuildLogDestroy> log(written);
    try {
        check(result, "build the module");
    } catch (const Error& error) {
        const std::string text = text_of(log.get());
        throw Error(fmt::format("{}{}{}", error.what(), text.empty() ? "" : "\n", text));
    }
    handle.reset(created);
}

std::unique_ptr<Function> SpirvModule::function(const abi::Entry& entry, const abi::Image::Symbol& symbol) {
    auto kernel = std::make_unique<Kernel>(handle.get(), entry, symbol.name);
    if (!device.has_host_atomics) kernel->restricted_arguments = abi::atomic_arguments(symbols, entry);
    return kernel;
}

Kernel::Kernel(ze_module_handle_t module, const abi::Entry& entry, const std::string& name)
    : parameters(entry.parameters) {
    const ze_kernel_desc_t desc{.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = name.c_str()};
    ze_kernel_handle_t created = nullptr;
    check(api().zeKernelCreate(module, &desc, &created), fmt::format("load `{}`", name));
    handle.reset(created);
    check(api().zeKernelSetGroupSize(created, entry.threads, 1, 1),
          fmt::format("run `{}` in groups of {}", name, entry.threads));
}

void Kernel::set_argument(uint32_t index, uint64_t value) {
    ze_result_t result = api().zeKernelSetArgumentValue(handle.get(), index, sizeof value, &value);
    // A driver may refuse an address that lies in no allocation. Only an empty array has one, and never uses it.
    if (result == ZE_RESULT_ERROR_INVALID_ARGUMENT && parameters[index] == abi::Scalar::Pointer)
        result = api().zeKernelSetArgumentValue(handle.get(), index, sizeof value, nullptr);
    check(result, "set a kernel's argument");
}

void Kernel::append_to(ze_command_list_handle_t list, Grid groups, std::span<const uint64_t> arguments) {
    const ze_group_count_t counts{groups[0], groups[1], groups[2]};
    const std::lock_guard hold(arguments_lock);
    for (uint32_t k = 0; k < arguments.size(); ++k) set_argument(k, arguments[k]);
    check(api().zeCommandListAppendLaunchKernel(list, handle.get(), &counts, nullptr, 0, nullptr), "launch a kernel");
}

} // namespace krn::driver::level_zero
