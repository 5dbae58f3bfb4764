#pragma once

#include "runtime/hsa/gpu.hpp"

namespace krn::driver::hsa {

/// What a dispatch packet says of its kernel.
struct Kernel final : Function {
    uint64_t descriptor = 0;
    uint32_t argument_bytes = 0; ///< With any hidden arguments.
    uint32_t shared_bytes = 0;
    uint32_t private_bytes = 0;
    uint16_t threads = 0;
};

std::unique_ptr<Module> load_code_object(const Gpu& gpu, const abi::Image& image);

} // namespace krn::driver::hsa
