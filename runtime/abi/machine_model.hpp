// What the compiler assumes of a chip when it chooses schedules.
#pragma once

#include <cstdint>

namespace krn::abi {

/// A target stands for many products, and its model describes a common one. A model steers speed alone: the limits
/// that code must keep are in `Capabilities`.
struct MachineModel {
    uint32_t version; ///< It serves from this `Capabilities::version` up to the next model's.
    const char* product;
    /// Multiprocessors, compute units, Xe-cores or cores. A plan that runs takes the device's own count.
    uint32_t processors;
    // These four are of one processor. A GPU may carve its shared memory out of the same store as its first cache.
    uint32_t resident_threads; ///< That it holds at once, and switches between.
    uint32_t register_kib;
    uint32_t shared_kib;
    uint32_t first_cache_kib;
    uint32_t cache_line_bytes;
    uint32_t memory_gb_per_second; ///< The vendor's peak.
    uint32_t largest_cluster = 1;  ///< Of groups that run at once and can send to each other.

    /// A core runs one group at a time, with the threads as the lanes of its vectors.
    bool has_cores() const { return resident_threads == 0; }
};

} // namespace krn::abi
