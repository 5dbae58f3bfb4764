// One open WebGPU device, which has one queue, and buffers in place of addresses.
#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/webgpu/api.hpp"

#include <functional>
#include <map>
#include <mutex>

namespace krn::driver::webgpu {

using Owned = std::unique_ptr<void, void (*)(Handle)>;

/// Owns what a call has just made, and throws the error that the call reported, if any.
Owned checked(Handle made, void (*release)(Handle));

constexpr uint64_t array_usage = Storage | CopyFrom | CopyTo;

struct Buffer {
    Owned handle{nullptr, nullptr};
    uint64_t bytes = 0;
};

/// A place in a buffer.
struct Spot {
    const Buffer* buffer;
    uint64_t offset = 0;
    Spot operator+(uint64_t bytes) const { return {buffer, offset + bytes}; }
};

/// `done` and `wait` may be called at any time. Everything else needs `mutex`.
class Gpu {
public:
    explicit Gpu(Handle adapter);
    ~Gpu();

    std::mutex mutex;
    Limits limits{};
    NativeLimits native_limits{};
    bool has_f64 = false;
    bool has_subgroups = false;

    Handle handle() const { return device.get(); }
    double nanoseconds_a_tick() const { return api().QueueGetTimestampPeriod(queue.get()); }

    /// If it may lack room and does, its handle is null.
    Buffer make_buffer(uint64_t bytes, uint64_t usage = array_usage, bool may_lack_room = false) const;

    /// Starts the commands that `encode` gives to an encoder.
    void submit(const std::function<void(Handle)>& encode);
    /// Likewise for those of a compute pass.
    void submit_pass(const std::function<void(Handle)>& encode, const Timestamps* timestamps = nullptr);
    /// A ticket for all the work so far.
    uint64_t mark();
    bool done(uint64_t ticket);
    void wait(uint64_t ticket);

    // These take any alignment. Only `read` waits, as does whatever changes a part of a word.
    void read(std::byte* to, Spot from, uint64_t bytes);
    void write(Spot to, const std::byte* from, uint64_t bytes);
    void copy(Spot to, Spot from, uint64_t bytes);
    void zero(Spot to, uint64_t bytes);
    /// Whole words, which arrive before the next commands start.
    void write_ahead(Spot to, const void* from, uint64_t bytes) const;

private:
    Owned device{nullptr, nullptr};
    Owned queue{nullptr, nullptr};
    Buffer readable; ///< What `read` maps.
    uint64_t submitted = 0;
    uint64_t waited_for = 0;
    std::atomic<uint64_t> finished = 0;

    void patch(Spot to, const std::byte* from, uint64_t bytes);
};

/// Gives buffers the addresses that the runtime computes with. It needs the device's mutex.
class AddressSpace {
public:
    Address add(Buffer buffer);
    /// Memory of the host's, or 0 if there is no room.
    Address add_pinned(uint64_t bytes);
    void remove(Address address);

    static bool is_device(Address address) { return address >> 62 == 1; }
    Spot spot(Address address) const;
    /// The whole pinned allocation that holds this address.
    std::span<std::byte> pinned_around(Address address) const;

private:
    std::map<uint64_t, Buffer> buffers; ///< By the bits of their addresses above `slot_bits`.
    std::map<Address, uint64_t> pinned;
};

} // namespace krn::driver::webgpu
