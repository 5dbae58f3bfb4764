// The faults of Intel's OpenCL runtime for CPUs.
#pragma once

#include <string>
#include <string_view>

namespace krn::driver::opencl {

/// The same valid SPIR-V module, in a form that the runtime does not miscompile.
std::string suit_intel_cpu(std::string_view bytes);

/// Whether the user has turned off the two passes that miscompile its own sub-groups. Only its environment can.
bool vectoriser_is_tamed();

} // namespace krn::driver::opencl
