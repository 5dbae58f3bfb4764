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
    struct Parameter {
        bool is_pointer = false;
        bool takes_atomics = false; ///< Some atomic's address is plainly an offset from it.
    };
    std::map<std::string, std::vector<Parameter>> kernels;
};

Spirv read_spirv(std::string_view bytes);

} // namespace krn::simulators::ze
