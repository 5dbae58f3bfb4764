// Each folder here defines one family, and families.cpp lists them.
#pragma once

#include "compiler/codegen/target.hpp"
#include "runtime/abi/targets/families.hpp"

namespace krn::codegen {

Family cpu_family();
Family nvptx_family();
Family amdgpu_family();
Family spirv_family();
Family wgsl_family();

} // namespace krn::codegen
