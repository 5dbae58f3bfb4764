// What happens to open devices when the process forks or exits.
#pragma once

#include "runtime/queue/device.hpp"

namespace krn::detail {

/// At exit, the device's printed lines are delivered and its failures told. A child gets the CPU whole, and no GPU.
void watch_over(const std::shared_ptr<DeviceState>& device);

/// That delivery will come before the end of all that exists now: a driver's library, or what a sink refers to.
void report_first_at_exit();

} // namespace krn::detail
