#include "runtime/api/internals.hpp"
#include "runtime/memory/work.hpp"

#include <krn/chunks.hpp>

namespace krn {
namespace {

/// One chunk arrives while one is worked on and one leaves.
constexpr int64_t chunks_in_flight = 3;
/// Long enough to hide the cost of starting a copy, and short enough to fill the pipeline soon.
constexpr uint64_t best_chunk_bytes = 32 << 20;

int64_t common_rows(const std::vector<Streamed>& arrays) {
    if (arrays.empty()) abi::fail("there is no array to cut into chunks");
    for (const Streamed& streamed : arrays) {
        const Shape& shape = streamed.array.shape();
        if (streamed.access != Access::Read && streamed.array.is_read_only())
            abi::fail("cannot write a read-only array");
        if (shape.empty()) abi::fail("an array of rank 0 cannot be cut into chunks");
        if (shape[0] != arrays[0].array.shape()[0])
            abi::fail("arrays of shapes ", detail::to_string(arrays[0].array.shape()), " and ",
                      detail::to_string(shape), " cannot be cut alike: their first sizes differ");
    }
    return arrays[0].array.shape()[0];
}

Shape with_rows(Shape shape, int64_t rows) {
    shape[0] = rows;
    return shape;
}

int64_t rows_that_fit(const Device& device, const std::vector<Streamed>& arrays) {
    uint64_t row_bytes = 0;
    for (const Streamed& streamed : arrays)
        row_bytes += detail::bytes_of(streamed.array.type(), with_rows(streamed.array.shape(), 1));
    // Half of what is free is left for the kernels' temporaries.
    const MemoryStatistics memory = device.memory();
    const uint64_t bytes = std::min(best_chunk_bytes, (memory.limit - memory.used) / 2 / chunks_in_flight);
    const auto rows = static_cast<int64_t>(bytes / std::max<uint64_t>(row_bytes, 1));
    // Copies are fastest from addresses that stay well aligned.
    return rows >= 4096 ? rows - rows % 4096 : std::max<int64_t>(rows, 1);
}

/// Marks the rows from `first` on, of the arrays that were to be written, with the exception in flight.
void spoil_rest(const std::vector<Streamed>& arrays, int64_t first) {
    for (const auto& [array, access] : arrays) {
        if (access == Access::Read) continue;
        const detail::View view = detail::view_of(array.slice(0, first, array.shape()[0]));
        const detail::Use uses[] = {{&detail::Internals::buffer(array), &view, abi::Access::Mut}};
        detail::Work(uses, nullptr).failed();
    }
}

} // namespace

void for_each_chunk(const Stream& stream, const std::vector<Streamed>& arrays,
                    const std::function<void(const Chunk&)>& body, int64_t rows) {
    const int64_t total = common_rows(arrays);
    if (rows < 0) abi::fail("a chunk cannot have ", rows, " rows");
    if (total == 0) return;
    const Device device = stream.device();
    rows = std::min(total, rows > 0 ? rows : rows_that_fit(device, arrays));
    const int64_t count = (total - 1) / rows + 1;
    for (const Streamed& streamed : arrays) detail::Internals::buffer(streamed.array).synchronize();

    struct Slot {
        std::vector<AnyArray> whole;
        Chunk chunk;
        std::optional<Event> computed;
    };
    std::vector<Slot> slots(std::min(count, chunks_in_flight));
    for (Slot& slot : slots)
        for (const Streamed& streamed : arrays)
            slot.whole.push_back(device.empty(streamed.array.type(), with_rows(streamed.array.shape(), rows)));
    const Stream inward = device.stream();
    const Stream outward = device.stream();
    const auto host_part = [&](const Chunk& chunk, size_t k) {
        return arrays[k].array.slice(0, chunk.first_row, chunk.first_row + chunk.arrays[k].shape()[0]);
    };
    // A copy to pageable memory blocks the host, so each is put off until its slot is needed again.
    std::optional<int64_t> rows_back;
    const auto drain = [&](const Slot& slot) {
        rows_back = slot.chunk.first_row;
        outward.wait(*slot.computed);
        for (size_t k = 0; k < arrays.size(); ++k)
            if (arrays[k].access != Access::Read) outward.copy(host_part(slot.chunk, k), slot.chunk.arrays[k]);
    };

    const auto pass = [&](int64_t index) {
        Slot& slot = slots[index % slots.size()];
        if (slot.computed) {
            drain(slot);
            inward.wait(outward.record());
        }
        slot.chunk = {index * rows};
        for (size_t k = 0; k < arrays.size(); ++k) {
            slot.chunk.arrays.push_back(slot.whole[k].slice(0, 0, std::min(rows, total - index * rows)));
            if (arrays[k].access != Access::Out) inward.copy(slot.chunk.arrays[k], host_part(slot.chunk, k));
        }
        stream.wait(inward.record());
        body(slot.chunk);
        slot.computed = stream.record();
    };
    try {
        for (int64_t index = 0; index < count; ++index) pass(index);
        for (size_t k = 0; k < slots.size(); ++k) drain(slots[(count + k) % slots.size()]);
    } catch (...) {
        // Arrays that nothing has come back to are as they were.
        if (rows_back) detail::ignoring_errors([&] { spoil_rest(arrays, *rows_back); });
        throw;
    }
    stream.synchronize();
    outward.synchronize();
    for (const auto& [array, access] : arrays)
        if (access != Access::Read) array.synchronize();
}

} // namespace krn
