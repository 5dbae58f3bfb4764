// Translates between krn's devices and the numbers by which a vendor's own runtime, and so DLPack, knows them.
#pragma once

#include "runtime/drivers/driver.hpp"

#include <krn/krn.hpp>

namespace krn::detail {

/// The back end's device that owns the address. For host memory, or if that is unknown, the one with that number.
Device device_holding(std::string_view backend, driver::Address address, int vendor_index);
/// Fails if the vendor's runtime hides the device.
int vendor_index(const Device& device);

} // namespace krn::detail
