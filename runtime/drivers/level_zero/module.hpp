#pragma once

#include "runtime/drivers/level_zero/device.hpp"

#include <mutex>

namespace krn::driver::level_zero {

class Kernel final : public Function {
public:
    Kernel(ze_module_handle_t module, const abi::Entry& entry, const std::string& name);
    /// Appends a launch, which nothing orders.
    void append_to(ze_command_list_handle_t list, Grid groups, std::span<const uint64_t> arguments);

private:
    Owned<ze_kernel_handle_t, &Api::zeKernelDestroy> handle;
    std::vector<abi::Scalar> parameters;
    /// The handle holds the arguments, from when they are set until the launch is appended.
    std::mutex arguments_lock;

    void set_argument(uint32_t index, uint64_t value);
};

class SpirvModule final : public Module {
public:
    SpirvModule(const Device& device, const abi::Image& image);
    std::unique_ptr<Function> function(const abi::Entry& entry, const abi::Image::Symbol& symbol) override;

private:
    Owned<ze_module_handle_t, &Api::zeModuleDestroy> handle;
    const Device& device;
    std::vector<abi::Image::Symbol> symbols;
};

} // namespace krn::driver::level_zero
