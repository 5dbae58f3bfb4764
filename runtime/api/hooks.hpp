// What the runtime's library exports beyond the public API, for the JIT's library and for tests.
#pragma once

#include "runtime/abi/provider.hpp"
#include "runtime/drivers/driver.hpp"

#include <krn/reflect.hpp>

namespace krn::detail {

KRN_API const driver::Description& describe(const Device& device);

/// With `sanitize`, each call tells the queue which `out` arguments hold nothing yet.
KRN_API Module make_module(const Device& device, std::shared_ptr<abi::Provider> provider, bool sanitize = false);

KRN_API abi::ArgumentClass class_of(const Hint& hint);
KRN_API KernelInfo info_of(const abi::Outline& outline);

/// A device over a driver that is in no back end.
KRN_API Device make_device(std::string name, std::unique_ptr<driver::Driver> driver);

} // namespace krn::detail
