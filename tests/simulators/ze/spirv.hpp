#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace krn::simulators::ze {

/// What a driver must know of a SPIR-V module before it builds it.
struct Spirv {
    /// Why Intel's driver would refuse the module; empty if it would not.
    std::string problem;
    bool uses_f64 = false;
    /// For each kernel, whether each of its parameters is a pointer.
    std::map<std::string, std::vector<bool>> kernels;
};

Spirv read_spirv(std::string_view bytes);

/// The OpenCL runtime takes a negated float for the same in every thread, and so keeps only one across a barrier. This
/// multiplies instead, by a -1 that the runtime cannot see. The module must be valid.
std::string hide_negations(std::string_view bytes);

} // namespace krn::simulators::ze
