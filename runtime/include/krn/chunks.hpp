// Passing arrays that are larger than the device through it, a few rows at a time.
#pragma once

#include <krn/krn.hpp>

namespace krn {

struct Streamed {
    /// Usually on the host: pinned, which is fastest, or an array of the CPU device.
    AnyArray array;
    /// `Read` is copied in, `Out` is copied back, and `Mut` both.
    Access access = Access::Read;
};

struct Chunk {
    int64_t first_row = 0;
    std::vector<AnyArray> arrays; ///< Dense, on the device, one for each streamed array.
};

/// Cuts the arrays alike along their first dimension, and calls `body` for each chunk in order. `body` queues its
/// work on `stream`, and the copies of other chunks overlap that. Returns when all results are back.
/// With `rows` 0, chunks are sized to fit the memory that is free.
KRN_API void for_each_chunk(const Stream& stream, const std::vector<Streamed>& arrays,
                            const std::function<void(const Chunk&)>& body, int64_t rows = 0);

} // namespace krn
