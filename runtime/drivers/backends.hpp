// The one list of back ends. Each folder here defines one.
#pragma once

#include "runtime/drivers/driver.hpp"

namespace krn::driver {

Backend cpu_backend();
Backend cuda_backend();
Backend hsa_backend();
Backend level_zero_backend();
Backend opencl_backend();
Backend webgpu_backend();

/// In order of preference.
inline std::vector<Backend> all_backends() {
    return {cuda_backend(), hsa_backend(), level_zero_backend(), opencl_backend(), webgpu_backend(), cpu_backend()};
}

/// For a message.
constexpr std::string_view device_names = "cpu, cuda[:N], hsa[:N], ze[:N], cl[:N] or wgpu[:N]";

} // namespace krn::driver
