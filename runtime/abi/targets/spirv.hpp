#pragma once

#include <cstdint>

namespace krn::abi::spirv {

/// The `Capabilities::version` of each target of the family. Bundles store these numbers.
enum Form : uint8_t {
    Intel,     ///< For Level Zero, with Intel's shuffles.
    Core,      ///< For any OpenCL driver: no extension, and sub-groups that meet in shared memory.
    Subgroups, ///< For OpenCL drivers that have the Khronos shuffles.
};

/// By Form.
constexpr const char* target_names[] = {"spirv", "opencl", "opencl-subgroups"};

/// The shared memory through which the threads of a Core group exchange values. It comes on top of the program's own.
constexpr uint64_t exchange_bytes(uint32_t threads) { return 8 * uint64_t{threads} + 16; }

} // namespace krn::abi::spirv
