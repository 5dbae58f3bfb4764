#include "runtime/memory/transfer.hpp"

#include "runtime/api/internals.hpp"
#include "runtime/memory/work.hpp"

namespace krn::detail {
namespace {

/// About as many bytes as a bus moves in the time that it takes to start one more copy.
constexpr uint64_t bytes_worth_a_copy = 32 << 10;
/// A copy in more pieces than this is rearranged on the host instead.
constexpr int64_t most_queued_runs = 256;
/// Dense copies between devices pass through the host in pieces of this size.
constexpr int64_t relay_bytes = 64 << 20;

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
std::byte* pointer_to(Address address) { return reinterpret_cast<std::byte*>(address); }

std::unique_ptr<std::byte[]> host_memory(uint64_t bytes) {
    std::unique_ptr<std::byte[]> memory(new (std::nothrow) std::byte[bytes]);
    if (!memory) abi::fail("out of host memory: a copy needs ", bytes, " bytes");
    return memory;
}

void copy_on_host(const View& to, const View& from) {
    for_each_run(to, from,
                 [](Address a, Address b, uint64_t bytes) { std::memmove(pointer_to(a), pointer_to(b), bytes); });
}

/// The view as it would lie in a copy of its extent at `address`.
View moved_to(View view, Address address) {
    view.first += address - extent_of(view).low;
    return view;
}

/// `to` is in pageable memory.
void download(StreamState& stream, const View& to, const View& from) {
    const Extent extent = extent_of(from);
    const int64_t runs = count_runs(to, from);
    if (runs > 1 && extent.bytes() / runs < bytes_worth_a_copy) {
        const auto whole = host_memory(extent.bytes());
        stream.download(whole.get(), extent.low, extent.bytes());
        return copy_on_host(to, moved_to(from, address_of(whole.get())));
    }
    for_each_run(to, from, [&](Address a, Address b, uint64_t bytes) { stream.download(pointer_to(a), b, bytes); });
}

/// `from` is in pageable memory. The gaps in `to` are never written, since other work may own them.
void upload(StreamState& stream, const View& to, const View& from) {
    const Extent extent = extent_of(to);
    if (count_runs(to, from) > 1 && extent.bytes() == to.bytes()) {
        const auto whole = host_memory(extent.bytes());
        copy_on_host(moved_to(to, address_of(whole.get())), from);
        return stream.upload(extent.low, whole.get(), extent.bytes());
    }
    for_each_run(to, from, [&](Address a, Address b, uint64_t bytes) { stream.upload(a, pointer_to(b), bytes); });
}

void require_writable(const AnyArray& array) {
    if (array.is_read_only()) abi::fail("cannot write a read-only array");
    const View view = view_of(array);
    if (!view.dense() && overlaps_itself(view))
        abi::fail("cannot write an array in which several indices find one element, as in a broadcast view");
}

/// The stream that moves this memory to and from the host, once all earlier work on it is done.
StreamState& settled(Buffer& buffer) {
    buffer.synchronize();
    buffer.device->reap();
    if (!buffer.host_visible()) buffer.use(buffer.device->default_stream);
    return buffer.device->default_stream;
}

void read_settled(StreamState& stream, const Buffer& buffer, const View& from, std::byte* host) {
    const View to = from.dense_at(address_of(host));
    buffer.host_visible() ? copy_on_host(to, from) : download(stream, to, from);
}

void write_settled(StreamState& stream, const Buffer& buffer, const View& to, const std::byte* host) {
    const View from = to.dense_at(address_of(host));
    if (buffer.host_visible()) return copy_on_host(to, from);
    upload(stream, to, from);
    stream.mark().wait();
}

void relay(const AnyArray& to, const AnyArray& from) {
    Buffer& target = Internals::buffer(to);
    Buffer& source = Internals::buffer(from);
    const auto host = host_memory(view_of(from).bytes());
    read_settled(settled(source), source, view_of(from), host.get());
    write_settled(settled(target), target, view_of(to), host.get());
}

Timing timing_on(const StreamState& stream) { return stream.capturing() ? Timing::Captured : Timing::Now; }

} // namespace

void require_host_size(const AnyArray& array, uint64_t bytes) {
    const uint64_t needed = bytes_of(array.type(), array.shape());
    if (bytes == needed) return;
    const uint64_t size = array.type().size;
    const bool whole = size > 0 && bytes % size == 0;
    abi::fail("an array of shape ", to_string(array.shape()), " holds ",
              whole ? abi::counted(needed / size, "element") : abi::counted(needed, "byte"),
              ", but the host's data has ", whole ? bytes / size : bytes);
}

void require_copyable(const AnyArray& to, const AnyArray& from) {
    if (to.type().code != from.type().code || to.type().size != from.type().size || to.shape() != from.shape())
        abi::fail("cannot copy ", from.type().name(), to_string(from.shape()), " to ", to.type().name(),
                  to_string(to.shape()));
    if (const std::string clause = difference(from.type(), to.type()); !clause.empty())
        abi::fail("cannot copy between different structs: ", clause);
    require_writable(to);
}

bool can_queue_copy(const View& to, const View& from) {
    return count_runs(to, from) <= most_queued_runs && !share_a_byte(to, from);
}

void read(const AnyArray& array, std::span<std::byte> host) {
    Buffer& buffer = Internals::buffer(array);
    require_host_size(array, host.size());
    StreamState& stream = settled(buffer);
    const View view = view_of(array);
    buffer.stains.require_sound(view);
    if (buffer.is_blank()) buffer.clear(nullptr);
    read_settled(stream, buffer, view, host.data());
}

void write(const AnyArray& array, std::span<const std::byte> host) {
    Buffer& buffer = Internals::buffer(array);
    require_host_size(array, host.size());
    require_writable(array);
    StreamState& stream = settled(buffer);
    const View view = view_of(array);
    const Use uses[] = {{&buffer, &view, abi::Access::Out, true}};
    const Work work(uses, nullptr);
    write_settled(stream, buffer, view, host.data());
    work.done();
}

void copy(StreamState& stream, const AnyArray& to, const AnyArray& from) {
    Buffer& target = Internals::buffer(to);
    Buffer& source = Internals::buffer(from);
    require_copyable(to, from);
    const View to_view = view_of(to);
    const View from_view = view_of(from);
    const bool target_here = target.device.get() == &stream.device;
    const bool source_here = source.device.get() == &stream.device;
    const Use uses[] = {{&target, &to_view, abi::Access::Out, true}, {&source, &from_view, abi::Access::Read}};
    const Work work(uses, &stream, timing_on(stream));

    if (target_here && source_here && can_queue_copy(to_view, from_view)) {
        for_each_run(to_view, from_view, [&](Address a, Address b, uint64_t bytes) { stream.copy(a, b, bytes); });
    } else if (target_here && !source_here && source.host_visible()) {
        source.synchronize();
        upload(stream, to_view, from_view);
    } else if (source_here && !target_here && target.host_visible()) {
        target.synchronize();
        download(stream, to_view, from_view);
        work.done();
        stream.synchronize();
        // The host has waited, and may well go on to read that memory by itself.
        return target.stains.require_sound(to_view);
    } else if (stream.synchronize();
               share_a_byte(to_view, from_view) || !to_view.dense() || !from_view.dense() || to_view.bytes() == 0) {
        relay(to, from);
    } else {
        const int64_t count = to.size();
        const int64_t piece = std::max<int64_t>(relay_bytes / to_view.element, 1);
        for (int64_t at = 0; at < count; at += piece) {
            const int64_t end = std::min(count, at + piece);
            relay(to.reshape({count}).slice(0, at, end), from.reshape({count}).slice(0, at, end));
        }
    }
    work.done();
}

void zero(StreamState& stream, const AnyArray& array) {
    Buffer& buffer = Internals::buffer(array);
    if (buffer.device.get() != &stream.device)
        abi::fail("the array is on ", buffer.device->name, ", but the stream is on ", stream.device.name);
    require_writable(array);
    const View view = view_of(array);
    const Use uses[] = {{&buffer, &view, abi::Access::Out, true}};
    const Work work(uses, &stream, timing_on(stream));
    for_each_run(view, view, [&](Address to, Address, uint64_t bytes) { stream.zero(to, bytes); });
    work.done();
}

void hand_over(const AnyArray& array, StreamState& stream) {
    Buffer& buffer = Internals::buffer(array);
    const View view = view_of(array);
    const Timing timing = timing_on(stream);
    const Use uses[] = {{&buffer, &view, abi::Access::Read}};
    const Work work(uses, &stream, timing);
    buffer.stains.require_sound(view);
    if (timing == Timing::Now) buffer.hand_to(stream);
}

} // namespace krn::detail
