// The one list of target families. Only the folders named `targets` and `drivers` include this: all other code asks
// `Capabilities::traits()`, the code generator or the driver.
#pragma once

#include "runtime/abi/traits.hpp"

namespace krn::abi {

/// Bundles store these numbers, so a new family goes last.
enum class Family : uint8_t { Cpu, Nvptx, Amdgpu, Spirv, Wgsl };

/// Each is defined by the file of its name in this folder.
extern const Traits cpu_traits;
extern const Traits nvptx_traits;
extern const Traits amdgpu_traits;
extern const Traits spirv_traits;
extern const Traits wgsl_traits;

} // namespace krn::abi
