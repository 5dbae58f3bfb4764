#pragma once

#include "runtime/driver.hpp"

namespace krn::detail {

/// The back ends of this build, in order of preference.
std::vector<driver::Backend> all_backends();

} // namespace krn::detail
