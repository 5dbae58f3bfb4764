#pragma once

#include "runtime/abi/signature.hpp"

#include <algorithm>
#include <span>

namespace krn::abi {

/// All that a specialisation may assume of this array. Its strides count elements.
inline Layout layout_of(std::span<const int64_t> shape, std::span<const int64_t> strides, bool aligned) {
    Layout layout{.dense = true, .aligned = aligned};
    uint64_t dense_stride = 1;
    for (size_t d = shape.size(); d-- > 0;) {
        if (shape[d] == 0) return {.dense = true, .aligned = true};
        if (shape[d] == 1) continue;
        layout.dense &= static_cast<uint64_t>(strides[d]) == dense_stride;
        if (strides[d] == 1 && layout.unit_dimension < 0) layout.unit_dimension = static_cast<int8_t>(d);
        dense_stride *= shape[d];
    }
    if (layout.dense) layout.unit_dimension = -1;
    return layout;
}

/// Whether a thread had better keep a whole dimension of this size. A core does so with any that leaves part of a
/// vector or two empty.
inline bool is_short(int64_t size, bool on_core) { return size >= 2 && size <= (on_core ? 15 : 4) && size != 8; }

inline ShortSizes short_sizes_of(std::span<const int64_t> shape, bool on_core) {
    // A smaller array would not repay compiling again.
    constexpr uint64_t least_elements = 1 << 11;
    ShortSizes sizes{};
    for (size_t k = 0; k < std::min(sizes.size(), shape.size()); ++k) {
        const int64_t size = shape[shape.size() - 1 - k];
        if (!is_short(size, on_core)) break;
        sizes[k] = size;
    }
    if (sizes[0] == 0) return sizes;
    uint64_t elements = 1;
    for (const int64_t size : shape) elements *= size;
    return elements < least_elements ? ShortSizes{} : sizes;
}

/// Calls `visit` with the number of a parameter, that of a dimension which is a name, and the short size that it has.
void for_each_short_size(const Request& request, const Signature& signature, const auto& visit) {
    for (size_t k = 0; k < std::min(request.arguments.size(), signature.parameters.size()); ++k) {
        const std::vector<Dimension>& dimensions = signature.parameters[k].dimensions;
        const ShortSizes& sizes = request.arguments[k].short_sizes;
        for (size_t back = 0; back < std::min(sizes.size(), dimensions.size()); ++back)
            if (const size_t d = dimensions.size() - 1 - back; sizes[back] != 0 && dimensions[d].named)
                visit(k, d, int64_t{sizes[back]});
    }
}

} // namespace krn::abi
