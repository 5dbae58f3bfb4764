// Vector float arithmetic and conversions.
#include "tests/simulators/hsa/gcn/ieee.hpp"

#include <numbers>

namespace krn::simulator::gcn {
namespace {

/// The old multiply-add rounds twice, and has no subnormals in any mode.
template <class T> T unfused(T a, T b, T c) {
    return flush(static_cast<T>(flush(static_cast<T>(flush(a) * flush(b))) + flush(c)));
}

template <class T> T fraction(T x) {
    if (!is_finite(x)) return static_cast<T>(NAN);
    const T below_one = from_bits<T>(bits_of(T{1}) - 1);
    return std::min(static_cast<T>(x - std::floor(f64{x})), below_one);
}

template <class T> std::pair<T, int> split_exponent(T x) {
    int exponent = 0;
    return is_finite(x) ? std::pair{static_cast<T>(std::frexp(f64{x}, &exponent)), exponent} : std::pair{x, 0};
}

template <class I> I to_integer(f64 x) {
    return is_nan(x) ? 0
                     : static_cast<I>(std::clamp<f64>(x, std::numeric_limits<I>::min(), std::numeric_limits<I>::max()));
}

template <class T> T toward_zero(f64 x) {
    const auto nearest = static_cast<T>(x);
    return std::abs(f64{nearest}) > std::abs(x) ? from_bits<T>(bits_of(nearest) - 1) : nearest;
}

/// The f32 transcendental instructions have no subnormals in any mode.
template <class T, class F> Definition approximate(F /*function*/) {
    return lanewise([](T x) {
        if constexpr (std::is_same_v<T, f32>)
            return flush(static_cast<T>(F{}(flush(x))));
        else
            return static_cast<T>(F{}(x));
    });
}

/// The hardware's square root is not correctly rounded, so neither is this one: code that forgets to refine it fails.
template <class T> f64 rough_square_root(f64 x) {
    if constexpr (std::is_same_v<T, f64>)
        return from_bits<f64>(bits_of(std::sqrt(x)) >> 20 << 20);
    else if constexpr (std::is_same_v<T, f32>)
        return toward_zero<f32>(std::sqrt(x));
    else
        return std::sqrt(x);
}

f64 radians(f64 turns) { return 2 * std::numbers::pi * std::remainder(turns, 1.0); }

template <class T> void define_arithmetic(Table& table, const std::string& type) {
    using Exponent = std::conditional_t<sizeof(T) == 2, i16, i32>;
    const auto fma = [](T a, T b, T c) { return fused(a, b, c); };
    table["v_add_" + type] = lanewise([](T a, T b) -> T { return a + b; });
    table["v_sub_" + type] = lanewise([](T a, T b) -> T { return a - b; });
    table["v_subrev_" + type] = lanewise([](T a, T b) -> T { return b - a; });
    table["v_mul_" + type] = lanewise([](T a, T b) -> T { return a * b; });
    table["v_fma_" + type] = lanewise(fma, sizeof(T) == 2 ? keep_other_half : select_halves);
    table["v_fma_legacy_" + type] = lanewise(fma);
    table["v_fmac_" + type] = lanewise(fma, accumulate);
    define_extremes<T>(table, type);

    table["v_trunc_" + type] = lanewise([](T a) { return static_cast<T>(std::trunc(f64{a})); });
    table["v_floor_" + type] = lanewise([](T a) { return static_cast<T>(std::floor(f64{a})); });
    table["v_ceil_" + type] = lanewise([](T a) { return static_cast<T>(std::ceil(f64{a})); });
    table["v_rndne_" + type] = lanewise([](T a) { return static_cast<T>(std::nearbyint(f64{a})); });
    table["v_fract_" + type] = lanewise([](T a) { return fraction(a); });
    table["v_ldexp_" + type] = lanewise([](T a, Exponent exponent) { return scaled(a, exponent); });
    table["v_frexp_mant_" + type] = lanewise([](T a) { return split_exponent(a).first; });
    table["v_frexp_exp_i" + std::to_string(8 * sizeof(Exponent)) + "_" + type] =
        lanewise([](T a) { return static_cast<Exponent>(split_exponent(a).second); });

    table["v_rcp_" + type] = table["v_rcp_iflag_" + type] = approximate<T>([](f64 x) { return 1 / x; });
    table["v_rsq_" + type] = approximate<T>([](f64 x) { return 1 / std::sqrt(x); });
    table["v_sqrt_" + type] = approximate<T>([](f64 x) { return rough_square_root<T>(x); });
    if constexpr (sizeof(T) < 8) {
        const auto mad = [](T a, T b, T c) { return unfused(a, b, c); };
        table["v_mad_" + type] = lanewise(mad, sizeof(T) == 2 ? keep_other_half : select_halves);
        table["v_madmk_" + type] = table["v_madak_" + type] = lanewise(mad);
        table["v_mac_" + type] = lanewise(mad, accumulate);
        table["v_exp_" + type] = approximate<T>([](f64 x) { return std::exp2(x); });
        table["v_log_" + type] = approximate<T>([](f64 x) { return std::log2(x); });
        table["v_sin_" + type] = approximate<T>([](f64 x) { return std::sin(radians(x)); });
        table["v_cos_" + type] = approximate<T>([](f64 x) { return std::cos(radians(x)); });
    }
}

template <class To, class From> Definition conversion() {
    return lanewise([](From x) {
        if constexpr (is_float<To>)
            return static_cast<To>(x);
        else
            return to_integer<To>(x);
    });
}

template <class A, class B> void define_conversions(Table& table, const std::string& a, const std::string& b) {
    table["v_cvt_" + a + "_" + b] = conversion<A, B>();
    table["v_cvt_" + b + "_" + a] = conversion<B, A>();
}

template <unsigned Byte> Definition from_byte() {
    return lanewise([](u32 a) { return static_cast<f32>(field(a, 8 * Byte, 8)); });
}

u32 pack(f16 low, f16 high) { return bits_of(low) | u32{bits_of(high)} << 16; }

} // namespace

void define_float(Table& table) {
    define_arithmetic<f16>(table, "f16");
    define_arithmetic<f32>(table, "f32");
    define_arithmetic<f64>(table, "f64");
    table["v_mad_legacy_f16"] = table["v_madak_f16"];
    table["v_mul_legacy_f32"] = lanewise([](f32 a, f32 b) { return a == 0 || b == 0 ? 0 : a * b; });

    define_conversions<f16, f32>(table, "f16", "f32");
    define_conversions<f32, f64>(table, "f32", "f64");
    define_conversions<f16, i16>(table, "f16", "i16");
    define_conversions<f16, u16>(table, "f16", "u16");
    define_conversions<f32, i32>(table, "f32", "i32");
    define_conversions<f32, u32>(table, "f32", "u32");
    define_conversions<f64, i32>(table, "f64", "i32");
    define_conversions<f64, u32>(table, "f64", "u32");
    table["v_cvt_f32_ubyte0"] = from_byte<0>();
    table["v_cvt_f32_ubyte1"] = from_byte<1>();
    table["v_cvt_f32_ubyte2"] = from_byte<2>();
    table["v_cvt_f32_ubyte3"] = from_byte<3>();
    table["v_cvt_flr_i32_f32"] = lanewise([](f32 a) { return to_integer<i32>(std::floor(a)); });
    table["v_cvt_rpi_i32_f32"] = lanewise([](f32 a) { return to_integer<i32>(std::floor(a + 0.5)); });
    table["v_pack_b32_f16"] = lanewise([](f16 a, f16 b) { return pack(a, b); });
    table["v_cvt_pkrtz_f16_f32"] =
        lanewise([](f32 a, f32 b) { return pack(toward_zero<f16>(a), toward_zero<f16>(b)); });
}

} // namespace krn::simulator::gcn
