// Bit operations that scalar and vector instructions share. A search that finds nothing gives -1.
#pragma once

#include "tests/simulators/hsa/gcn/lanes.hpp"

namespace krn::simulator::gcn {

template <class T> constexpr u32 width_of = 8 * sizeof(T);

/// Shifts use only as many bits of the amount as the width needs.
template <class T> T shift_left(T value, u32 amount) { return static_cast<T>(value << amount % width_of<T>); }
template <class T> T shift_right(T value, u32 amount) { return static_cast<T>(value >> amount % width_of<T>); }

template <class T> u32 first_one_from_top(T value) { return value == 0 ? ~0U : std::countl_zero(value); }
template <class T> u32 first_one_from_bottom(T value) { return value == 0 ? ~0U : std::countr_zero(value); }
template <class T> u32 first_unlike_sign(T value) { return first_one_from_top(bits_of(value < 0 ? ~value : value)); }

template <class T> T reverse_bits(T value) {
    T reversed = 0;
    for (u32 bit = 0; bit < width_of<T>; ++bit) reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

/// A signed field is extended.
template <class T> T extract(T value, u32 offset, u32 width) {
    if (width == 0) return 0;
    const u32 spare = width_of<T> - std::min(width, width_of<T>);
    return shift_right(shift_left(shift_right(value, offset), spare), spare);
}

template <class T> T field_mask(u32 width, u32 offset) { return shift_left<T>(shift_left<T>(1, width) - 1, offset); }

inline u32 multiply_high(u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32); }
inline i32 multiply_high(i32 a, i32 b) { return static_cast<i32>(i64{a} * b >> 32); }

} // namespace krn::simulator::gcn
