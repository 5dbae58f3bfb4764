#pragma once

#include "runtime/drivers/webgpu/gpu.hpp"

namespace krn::driver::webgpu {

std::unique_ptr<Module> load_module(Gpu& gpu, std::string_view text);
/// `function` is from such a module. It needs the device's mutex.
void launch(Function& function, const AddressSpace& memory, Grid groups, std::span<const uint64_t> arguments);

} // namespace krn::driver::webgpu
