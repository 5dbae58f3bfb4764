// Float arithmetic as the GPU does it, for f16, f32 and f64 alike.
#pragma once

#include "tests/simulators/hsa/gcn/lanes.hpp"

#include <cmath>

namespace krn::simulator::gcn {

template <class T> constexpr int fraction_bits = sizeof(T) == 2 ? 10 : sizeof(T) == 4 ? 23 : 52;
template <class T> constexpr int exponent_bits = 8 * sizeof(T) - 1 - fraction_bits<T>;
template <class T> constexpr int exponent_bias = (1 << (exponent_bits<T> - 1)) - 1;
template <class T> constexpr BitsOf<T> quiet_bit = BitsOf<T>{1} << (fraction_bits<T> - 1);

template <class T> int biased_exponent(T x) {
    return static_cast<int>(field(bits_of(x), fraction_bits<T>, exponent_bits<T>));
}
template <class T> bool is_negative(T x) { return (bits_of(x) & sign_bit<T>) != 0; }
template <class T> bool is_finite(T x) { return biased_exponent(x) != 2 * exponent_bias<T> + 1; }
template <class T> bool is_nan(T x) { return std::isnan(static_cast<f64>(x)); }
template <class T> bool is_infinite(T x) { return !is_finite(x) && !is_nan(x); }
template <class T> bool is_signalling(T x) { return is_nan(x) && (bits_of(x) & quiet_bit<T>) == 0; }
template <class T> bool is_subnormal(T x) { return biased_exponent(x) == 0 && x != 0; }
template <class T> T from_bits(u64 bits) { return std::bit_cast<T>(static_cast<BitsOf<T>>(bits)); }
template <class T> T quiet(T x) { return from_bits<T>(bits_of(x) | quiet_bit<T>); }
template <class T> T flush(T x) { return biased_exponent(x) == 0 ? from_bits<T>(bits_of(x) & sign_bit<T>) : x; }

/// For f16, f64 has so many bits to spare that rounding twice changes nothing.
template <class T> T fused(T a, T b, T c) {
    if constexpr (std::is_same_v<T, f16>)
        return static_cast<T>(std::fma(f64{a}, f64{b}, f64{c}));
    else
        return std::fma(a, b, c);
}

template <class T> T scaled(T x, int exponent) { return static_cast<T>(std::ldexp(static_cast<f64>(x), exponent)); }

/// In IEEE mode a quiet NaN loses and a signalling one wins. -0 is below +0.
template <class T> T extreme(T a, T b, bool lowest) {
    if (is_signalling(a) || is_signalling(b)) return quiet(is_signalling(a) ? a : b);
    if (is_nan(a) || is_nan(b)) return is_nan(a) ? b : a;
    const bool a_is_lower = a == b ? is_negative(a) : a < b;
    return a_is_lower == lowest ? a : b;
}

template <class T> T minimum(T a, T b) {
    if constexpr (is_float<T>)
        return extreme(a, b, true);
    else
        return std::min(a, b);
}

template <class T> T maximum(T a, T b) {
    if constexpr (is_float<T>)
        return extreme(a, b, false);
    else
        return std::max(a, b);
}

template <class T> T median(T a, T b, T c) {
    if constexpr (is_float<T>)
        if (is_nan(a) || is_nan(b) || is_nan(c)) return minimum(minimum(a, b), c);
    return maximum(minimum(a, b), minimum(maximum(a, b), c));
}

/// Defines min and max for one type, and below 64 bits their three-operand kin.
template <class T> void define_extremes(Table& table, const std::string& type) {
    table["v_min_" + type] = lanewise([](T a, T b) { return minimum(a, b); });
    table["v_max_" + type] = lanewise([](T a, T b) { return maximum(a, b); });
    if constexpr (sizeof(T) < 8) {
        const auto prepare = sizeof(T) == 2 ? keep_other_half : select_halves;
        table["v_min3_" + type] = lanewise([](T a, T b, T c) { return minimum(minimum(a, b), c); }, prepare);
        table["v_max3_" + type] = lanewise([](T a, T b, T c) { return maximum(maximum(a, b), c); }, prepare);
        table["v_med3_" + type] = lanewise([](T a, T b, T c) { return median(a, b, c); }, prepare);
    }
}

} // namespace krn::simulator::gcn
