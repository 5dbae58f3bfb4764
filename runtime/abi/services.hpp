// The memory through which a running launch allocates, and calls the host.
#pragma once

#include <cstdint>

namespace krn::abi {

constexpr uint64_t heap_alignment = 16;

/// The start of a launch's heap. The blocks follow it, and are zero when the launch starts.
struct alignas(heap_alignment) Heap {
    uint64_t capacity; ///< In bytes, after this header.
    uint64_t used;     ///< A block is claimed with one atomic add.
    uint64_t wanted;   ///< 0, or the highest end of a block that did not fit.
    uint64_t site;     ///< Of such a block.
};

/// How many host calls may be open at once.
constexpr uint32_t mailbox_slots = 2048;

/// In device memory, and zero when the launch starts. Threads compete for slots here, since not every bus can carry an
/// atomic update to the host's memory.
struct SlotLocks {
    uint64_t tickets;
    uint64_t owners[mailbox_slots]; ///< 0, or one more than the ticket of the call that has the slot.
};

/// In pinned memory, and followed by the values: a call's `k`th is word `k * mailbox_slots + slot`. A slot's owner
/// writes the arguments' leaves and then its state. The host writes the result's leaves over them, and then the state.
struct Mailbox {
    enum State : uint32_t {
        Idle,
        Answered,
        Refused,
        FirstRequest, ///< A request is this plus the call's site.
    };
    /// The CPU's threads serve their own calls with this, since a thread that spins would keep the server off its core.
    void (*serve)(void* server, uint32_t slot);
    void* server;
    alignas(128) uint32_t states[mailbox_slots];
};

} // namespace krn::abi
