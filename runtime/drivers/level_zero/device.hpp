#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/level_zero/api.hpp"

#include <atomic>

namespace krn::driver::level_zero {

/// One GPU: what it says of itself, and a context with its memory.
struct Device {
    /// At least 1, or it throws the reason.
    static unsigned count();
    static void require_supported(unsigned index);
    explicit Device(unsigned index);

    /// Aligned to 256 bytes, or null when there is no room.
    void* allocate(uint64_t bytes, Memory kind) const;
    void release(void* address, Memory kind) const noexcept;
    bool is_pinned(const void* address) const;

    ze_device_handle_t handle = nullptr;
    Owned<ze_context_handle_t, &Api::zeContextDestroy> context;
    Description description;
    ze_command_queue_desc_t queue_desc{.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                       .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    bool has_host_atomics = false; ///< DG1, DG2 and PVC have none.
    uint64_t max_plain_allocation = 0;
    uint64_t ticks_per_second = 0;
    uint32_t timestamp_bits = 0;
    mutable std::atomic<uint64_t> releases = 0; ///< How many allocations have been freed.
};

} // namespace krn::driver::level_zero
