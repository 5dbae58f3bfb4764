#pragma once

#include "runtime/drivers/hsa/gpu.hpp"

namespace krn::driver::hsa {

/// What a dispatch packet says of its kernel.
struct Kernel final : Function {
    uint64_t descriptor = 0;
    uint32_t argument_bytes = 0; ///< With any hidden arguments.
    uint32_t shared_bytes = 0;
    uint32_t private_bytes = 0;
    uint16_t threads = 0;
    /// If there is one, it must run instead unless all of `atomic_arguments` point into the GPU's own memory.
    std::unique_ptr<Kernel> fine_grained_twin;
    std::vector<uint32_t> atomic_arguments;

    /// This kernel or its twin.
    const Kernel& for_arguments(const Gpu& gpu, std::span<const uint64_t> arguments) const;
    /// The bytes that its arguments take, so that the next launch's are aligned too.
    uint64_t room_for(std::span<const uint64_t> arguments) const;
    /// With the barrier bit, and no signal.
    hsa_kernel_dispatch_packet_t packet(Grid groups, void* arguments) const;
};

std::unique_ptr<Module> load_code_object(const Gpu& gpu, const abi::Image& image);

} // namespace krn::driver::hsa
