// The geometry of strided memory.
#pragma once

#include "runtime/drivers/driver.hpp"

#include <functional>

namespace krn::detail {

using driver::Address;

struct View {
    Address first = 0; ///< Of element [0, ...].
    int64_t element = 1;
    unsigned rank = 0;
    std::array<int64_t, abi::max_rank> sizes{};
    std::array<int64_t, abi::max_rank> strides{}; ///< In bytes.

    int64_t count() const;
    uint64_t bytes() const { return count() * element; }
    /// Row-major with no gaps.
    bool dense() const;
    /// The dense view of this shape at `address`.
    View dense_at(Address address) const;
};

/// The bytes from a view's lowest to just past its highest. An empty view's is empty.
struct Extent {
    Address low = 0;
    Address high = 0;

    uint64_t bytes() const { return high - low; }
    bool meets(const Extent& other) const { return std::max(low, other.low) < std::min(high, other.high); }
};

inline Extent extent_of(const View& view) {
    Extent extent{view.first, view.first + view.element};
    for (unsigned d = 0; d < view.rank; ++d) {
        if (view.sizes[d] <= 0) return {view.first, view.first};
        (view.strides[d] < 0 ? extent.low : extent.high) +=
            static_cast<uint64_t>(view.strides[d]) * (view.sizes[d] - 1);
    }
    return extent;
}

/// Whether each index finds the same bytes in both.
bool same_elements(const View& a, const View& b);

// These two are exact, except that they answer true for strides so tangled that the search would take seconds.
bool share_a_byte(const View& a, const View& b);
bool overlaps_itself(const View& view);

/// The number of calls that `for_each_run` makes.
int64_t count_runs(const View& to, const View& from);
/// Visits two views of one shape, in pieces that are contiguous in both.
void for_each_run(const View& to, const View& from, const std::function<void(Address, Address, uint64_t)>& visit);

} // namespace krn::detail
