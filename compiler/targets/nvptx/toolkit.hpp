// The parts of the CUDA toolkit that are used if one is installed, in $CUDA_HOME or else /usr/local/cuda.
#pragma once

#include "compiler/codegen/codegen.hpp"

namespace krn::codegen::nvptx {

/// NVIDIA's math library as bitcode, or empty.
std::string_view libdevice();

/// What ptxas makes of each function. With no ptxas, nothing is known.
std::vector<Resources> assemble(const std::string& ptx, const std::string& processor,
                                std::span<const ir::Function> functions);

} // namespace krn::codegen::nvptx
