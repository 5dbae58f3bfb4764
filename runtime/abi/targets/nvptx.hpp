// NVIDIA's OpenCL takes the same PTX as CUDA, but it starts no clusters, and has a little less shared memory.
#pragma once

#include "runtime/abi/traits.hpp"

namespace krn::abi::nvptx {

constexpr std::string_view opencl_ending = "-opencl";

inline bool is_for_opencl(const Capabilities& target) { return target.name.ends_with(opencl_ending); }

/// What CUDA's target for a chip becomes there.
Capabilities under_opencl(Capabilities target);
const MachineModel& under_opencl(const MachineModel& machine);

} // namespace krn::abi::nvptx
