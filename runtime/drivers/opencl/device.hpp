// Finding OpenCL's devices, and what each can do for krn.
#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/opencl/api.hpp"

namespace krn::driver::opencl {

struct Device {
    /// Whose driver it is, where that changes how code is loaded.
    enum class Maker : uint8_t { Other, Nvidia, IntelCpu, PoclCpu };

    cl_device_id handle = nullptr;
    Maker maker = Maker::Other;
    bool is_gpu = false;
    bool has_host_atomics = false; ///< Atomics work in memory that the host shares.
    Description description;
    std::string lack; ///< Why krn cannot use it, or empty.
};

/// Those that krn can use come first, and among them the GPUs. With none at all it throws the reason.
std::vector<Device> find_devices();

} // namespace krn::driver::opencl
