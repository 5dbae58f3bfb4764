#include "runtime/drivers/webgpu/gpu.hpp"

#include "runtime/abi/text.hpp"

#include <bit>
#include <cstring>
#include <utility>

namespace krn::driver::webgpu {
namespace {

constexpr uint64_t word = 4;
/// Data that passes through the host, or through a spare buffer, goes in pieces of this size.
constexpr uint64_t piece_bytes = 32 << 20;
/// Each submission holds a pool of commands until it is done, so the host runs no further ahead than twice this.
constexpr uint64_t most_unfinished = 256;

/// A buffer lies in the middle of a range of this many bits, so that a view's origin may lie outside it. The low 32
/// bits of an address are then its offset.
constexpr unsigned slot_bits = 34;
constexpr uint64_t middle = uint64_t{1} << (slot_bits - 1);
/// No address of the host's has bit 62.
constexpr uint64_t first_slot = uint64_t{1} << (62 - slot_bits);

struct Complaint {
    bool is_out_of_memory = false;
    std::string text;
};
/// wgpu reports an error within the call that caused it.
thread_local std::optional<Complaint> complaint;

void check() {
    if (!complaint) return;
    std::string text = std::exchange(complaint, {})->text;
    text.erase(text.find_last_not_of(" \n") + 1);
    abi::fail("WebGPU failed: ", text);
}

uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

/// Cuts a range into what comes before its whole words, those words, and what comes after.
std::array<uint64_t, 3> cut(uint64_t offset, uint64_t bytes) {
    const uint64_t before = std::min(bytes, -offset % word);
    return {before, (bytes - before) / word * word, (bytes - before) % word};
}

} // namespace

Owned checked(Handle made, void (*release)(Handle)) {
    Owned owned(made, release);
    check();
    return owned;
}

Gpu::Gpu(Handle adapter) {
    limits.next = &native_limits;
    api().AdapterGetLimits(adapter, &limits);
    std::vector features = {Feature::Timestamps, Feature::PushConstants};
    const auto take = [&](Feature first, Feature second) {
        if (api().AdapterHasFeature(adapter, first) == 0 || api().AdapterHasFeature(adapter, second) == 0) return false;
        features.insert(features.end(), {first, second});
        return true;
    };
    // The bits of an f64 can only be had as a u64.
    has_f64 = take(Feature::F64, Feature::I64);
    has_subgroups = take(Feature::Subgroups, Feature::SubgroupBarrier);

    const auto on_loss = [](const Handle*, uint32_t, Text message, void*, void*) {
        complaint = {false, std::string(message.view())};
    };
    const auto on_error = [](const Handle*, uint32_t type, Text message, void*, void*) {
        if (!complaint) complaint = {type == out_of_memory, std::string(message.view())};
    };
    const auto on_answer = [](uint32_t status, Handle made, Text message, void* result, void*) {
        if (status != success) complaint = {false, std::string(message.view())};
        *static_cast<Handle*>(result) = made;
    };
    const DeviceDescriptor wanted{.feature_count = features.size(),
                                  .features = features.data(),
                                  .limits = &limits,
                                  .on_loss = {.function = on_loss},
                                  .on_error = {.function = on_error}};
    Handle made = nullptr;
    api().AdapterRequestDevice(adapter, &wanted, {.function = on_answer, .first = static_cast<void*>(&made)});
    device = checked(made, api().DeviceRelease);
    queue = checked(api().DeviceGetQueue(made), api().QueueRelease);
}

Gpu::~Gpu() {
    api().DevicePoll(handle(), 1, nullptr);
    readable = {};
    queue.reset();
    device.reset();
    complaint.reset();
}

Buffer Gpu::make_buffer(uint64_t bytes, uint64_t usage, bool may_lack_room) const {
    // Code may read the whole vector of four words that holds an element.
    const BufferDescriptor wanted{.usage = usage, .bytes = round_up(std::max(bytes, word), 4 * word)};
    Buffer buffer{{api().DeviceCreateBuffer(handle(), &wanted), api().BufferRelease}, wanted.bytes};
    if (may_lack_room && complaint && complaint->is_out_of_memory) {
        complaint.reset();
        return {};
    }
    check();
    return buffer;
}

void Gpu::submit(const std::function<void(Handle)>& encode) {
    const Owned encoder = checked(api().DeviceCreateCommandEncoder(handle(), nullptr), api().CommandEncoderRelease);
    encode(encoder.get());
    // wgpu aborts the process if it is given commands that it has refused.
    const Owned commands = checked(api().CommandEncoderFinish(encoder.get(), nullptr), api().CommandBufferRelease);
    const Handle list[] = {commands.get()};
    submitted = api().QueueSubmitForIndex(queue.get(), 1, list);
    if (submitted - waited_for >= 2 * most_unfinished) wait(waited_for = submitted - most_unfinished);
    check();
}

void Gpu::submit_pass(const std::function<void(Handle)>& encode, const Timestamps* timestamps) {
    submit([&](Handle encoder) {
        const PassDescriptor wanted{.timestamps = timestamps};
        const Owned pass =
            checked(api().CommandEncoderBeginComputePass(encoder, &wanted), api().ComputePassEncoderRelease);
        encode(pass.get());
        api().ComputePassEncoderEnd(pass.get());
    });
}

uint64_t Gpu::mark() {
    const auto on_done = [](uint32_t, void* latest, void* ticket) {
        auto& reached = *static_cast<std::atomic<uint64_t>*>(latest);
        const auto own = reinterpret_cast<uint64_t>(ticket);
        for (uint64_t known = reached; known < own && !reached.compare_exchange_weak(known, own);) {
        }
    };
    api().QueueOnSubmittedWorkDone(
        queue.get(), {.function = on_done, .first = &finished, .second = reinterpret_cast<void*>(submitted)});
    return submitted;
}

bool Gpu::done(uint64_t ticket) {
    if (finished < ticket) api().DevicePoll(handle(), 0, nullptr);
    check();
    return finished >= ticket;
}

void Gpu::wait(uint64_t ticket) {
    if (finished < ticket) api().DevicePoll(handle(), 1, &ticket);
    check();
}

void Gpu::read(std::byte* to, Spot from, uint64_t bytes) {
    for (uint64_t at = 0; at < bytes; at += piece_bytes) {
        const uint64_t wanted = std::min(bytes - at, piece_bytes);
        const uint64_t skipped = from.offset % word;
        const uint64_t whole = round_up(skipped + wanted, word);
        if (readable.bytes < whole) readable = make_buffer(std::bit_ceil(whole), MapRead | CopyTo);
        submit([&](Handle encoder) {
            api().CommandEncoderCopyBufferToBuffer(encoder, from.buffer->handle.get(), from.offset + at - skipped,
                                                   readable.handle.get(), 0, whole);
        });
        // Another thread's wait may be the one that runs the callback.
        std::atomic<uint32_t> status = 0;
        std::string reason;
        const auto on_map = [](uint32_t outcome, Text message, void* result, void* text) {
            *static_cast<std::string*>(text) = message.view();
            *static_cast<std::atomic<uint32_t>*>(result) = outcome;
        };
        api().BufferMapAsync(readable.handle.get(), map_for_reading, 0, whole,
                             {.function = on_map, .first = &status, .second = &reason});
        while (status == 0) api().DevicePoll(handle(), 1, nullptr);
        if (status != success && !complaint) complaint = {false, reason};
        check();
        const void* mapped = api().BufferGetConstMappedRange(readable.handle.get(), 0, whole);
        std::memcpy(to + at, static_cast<const std::byte*>(mapped) + skipped, wanted);
        api().BufferUnmap(readable.handle.get());
    }
}

void Gpu::write_ahead(Spot to, const void* from, uint64_t bytes) const {
    api().QueueWriteBuffer(queue.get(), to.buffer->handle.get(), to.offset, from, bytes);
    check();
}

/// Within one word. Nothing else runs between the read and the write, since there is one queue.
void Gpu::patch(Spot to, const std::byte* from, uint64_t bytes) {
    if (bytes == 0) return;
    const Spot start{to.buffer, to.offset / word * word};
    std::byte whole[word];
    read(whole, start, word);
    std::memcpy(whole + to.offset % word, from, bytes);
    write(start, whole, word);
}

void Gpu::write(Spot to, const std::byte* from, uint64_t bytes) {
    const auto [before, words, after] = cut(to.offset, bytes);
    patch(to, from, before);
    patch(to + before + words, from + before + words, after);
    for (uint64_t at = 0; at < words; at += piece_bytes) {
        write_ahead(to + before + at, from + before + at, std::min(words - at, piece_bytes));
        submit([](Handle) {});
    }
}

void Gpu::copy(Spot to, Spot from, uint64_t bytes) {
    const auto by_host = [&](uint64_t first, uint64_t count) {
        std::vector<std::byte> held(std::min(count, piece_bytes));
        for (uint64_t at = 0; at < count; at += piece_bytes) {
            read(held.data(), from + first + at, std::min(count - at, piece_bytes));
            write(to + first + at, held.data(), std::min(count - at, piece_bytes));
        }
    };
    if (to.offset % word != from.offset % word) return by_host(0, bytes);
    const auto [before, words, after] = cut(to.offset, bytes);
    by_host(0, before);
    by_host(before + words, after);
    if (words == 0) return;
    // No command copies within one buffer.
    const Buffer spare = to.buffer == from.buffer ? make_buffer(std::min(words, piece_bytes)) : Buffer();
    submit([&](Handle encoder) {
        const auto move = [&](Spot target, Spot source, uint64_t count) {
            api().CommandEncoderCopyBufferToBuffer(encoder, source.buffer->handle.get(), source.offset,
                                                   target.buffer->handle.get(), target.offset, count);
        };
        if (!spare.handle) return move(to + before, from + before, words);
        for (uint64_t at = 0; at < words; at += piece_bytes) {
            move({&spare}, from + before + at, std::min(words - at, piece_bytes));
            move(to + before + at, {&spare}, std::min(words - at, piece_bytes));
        }
    });
}

void Gpu::zero(Spot to, uint64_t bytes) {
    constexpr std::byte zeros[word] = {};
    const auto [before, words, after] = cut(to.offset, bytes);
    patch(to, zeros, before);
    patch(to + before + words, zeros, after);
    if (words == 0) return;
    submit([&](Handle encoder) {
        api().CommandEncoderClearBuffer(encoder, to.buffer->handle.get(), to.offset + before, words);
    });
}

Address AddressSpace::add(Buffer buffer) {
    uint64_t slot = buffers.empty() ? first_slot : buffers.rbegin()->first + 1;
    if (slot == 2 * first_slot)
        for (slot = first_slot; buffers.contains(slot);) ++slot;
    buffers.emplace(slot, std::move(buffer));
    return slot << slot_bits | middle;
}

Address AddressSpace::add_pinned(uint64_t bytes) {
    constexpr uint64_t alignment = 256;
    const auto address = reinterpret_cast<Address>(std::aligned_alloc(alignment, round_up(bytes + 1, alignment)));
    if (address != 0) pinned[address] = bytes;
    return address;
}

void AddressSpace::remove(Address address) {
    if (is_device(address))
        buffers.erase(address >> slot_bits);
    else if (pinned.erase(address) != 0)
        std::free(reinterpret_cast<void*>(address));
}

Spot AddressSpace::spot(Address address) const {
    const auto found = buffers.find(address >> slot_bits);
    if (found == buffers.end()) abi::fail("WebGPU reaches only the arrays that krn has made on this device");
    return {&found->second, static_cast<uint32_t>(address)};
}

std::span<std::byte> AddressSpace::pinned_around(Address address) const {
    const auto next = pinned.upper_bound(address);
    const auto found = next == pinned.begin() ? pinned.end() : std::prev(next);
    if (found == pinned.end() || address - found->first > found->second)
        abi::fail("WebGPU reaches only the arrays that krn has made on this device");
    return {reinterpret_cast<std::byte*>(found->first), found->second};
}

} // namespace krn::driver::webgpu
