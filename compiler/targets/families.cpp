#include "compiler/targets/families.hpp"

#include <array>

namespace krn::codegen {

std::span<const Family> all_families() {
    // In the order of abi::Family.
    static const std::array families = {cpu_family(), nvptx_family(), amdgpu_family(), spirv_family(), wgsl_family()};
    return families;
}

std::string_view target_names() {
    return "sm_75 and later, gfx90a, gfx1100 and their kin, spirv, opencl, wgsl and cpu";
}

} // namespace krn::codegen
