#pragma once

#include "runtime/drivers/opencl/device.hpp"

#include <map>
#include <mutex>
#include <set>

namespace krn::driver::opencl {

using QueueHandle = Owned<cl_command_queue, &Api::clReleaseCommandQueue>;

/// An open device, and its memory.
class Context {
public:
    explicit Context(Device chosen);

    /// It runs its work in order, and times it.
    QueueHandle create_queue() const;
    /// Aligned to 256 bytes, or 0 when there is no room.
    Address allocate(uint64_t bytes, Memory kind);
    void release(Address address) noexcept;
    /// Whether it lies in an allocation that the host shares.
    bool is_shared(Address address) const;

    const Device device;
    const Owned<cl_context, &Api::clReleaseContext> handle;

private:
    /// One array, or a slab of equal pieces for small ones.
    struct Allocation {
        void* start = nullptr;
        uint64_t bytes = 0;
        Memory kind = Memory::Device;
        Owned<cl_mem, &Api::clReleaseMemObject> buffer; ///< If it is no shared virtual memory.
        uint64_t piece_bytes = 0;
        uint64_t pieces_in_use = 0;
    };
    Allocation map_buffer(uint64_t bytes);
    Allocation from_driver(uint64_t bytes, Memory kind);
    /// 0 if none is spare. The caller holds the mutex.
    Address take_piece(uint64_t bytes, Memory kind);

    const QueueHandle mapping;
    mutable std::mutex mutex;
    std::map<Address, Allocation> allocations; ///< By their first aligned address.
    std::map<std::pair<Memory, uint64_t>, std::set<Address>> spare_pieces;
};

} // namespace krn::driver::opencl
