// Copies between arrays, of any strides and on any devices, and the host.
#pragma once

#include "runtime/queue/stream.hpp"

namespace krn::detail {

void require_host_size(const AnyArray& array, uint64_t bytes);
/// Fails unless `to` can be written, and has the type and shape of `from`.
void require_copyable(const AnyArray& to, const AnyArray& from);
/// Whether a copy within one device is best done by its queue alone.
bool can_queue_copy(const View& to, const View& from);

void read(const AnyArray& array, std::span<std::byte> host);
void write(const AnyArray& array, std::span<const std::byte> host);
void copy(StreamState& stream, const AnyArray& to, const AnyArray& from);
void zero(StreamState& stream, const AnyArray& array);
/// Makes the array ready for another library's work on `stream`, which is on its device.
void hand_over(const AnyArray& array, StreamState& stream);

} // namespace krn::detail
