// The steps from which correctly rounded division and trigonometric range reduction are built.
#include "tests/simulators/hsa/gcn/ieee.hpp"

namespace krn::simulator::gcn {
namespace {

template <class T> constexpr int scale_exponent = sizeof(T) == 4 ? 64 : 128;

template <class T> struct Scaled {
    T value;
    bool changes_quotient = false;
};

/// Moves `x`, which is the denominator or the numerator, so that no step of the division leaves the normal range.
template <class T> Scaled<T> scale_for_division(T x, T denominator, T numerator) {
    constexpr int up = scale_exponent<T>;
    constexpr int huge_quotient = sizeof(T) == 4 ? 96 : 768;
    constexpr int tiny_numerator = sizeof(T) == 4 ? 23 : 53;
    const auto is_tiny = [&](long double over) { return std::abs(over / denominator) < std::numeric_limits<T>::min(); };

    if (numerator == 0 || denominator == 0) return {std::numeric_limits<T>::quiet_NaN()};
    if (biased_exponent(numerator) - biased_exponent(denominator) >= huge_quotient)
        return {x == denominator ? scaled(x, up) : x, true};
    if (is_subnormal(denominator)) return {scaled(x, up)};
    if (is_tiny(1) && is_tiny(numerator)) return {x == denominator ? scaled(x, -up) : x, true};
    if (is_tiny(1)) return {scaled(x, -up)};
    if (is_tiny(numerator)) return {x == numerator ? scaled(x, up) : x, true};
    return {biased_exponent(numerator) <= tiny_numerator ? scaled(x, up) : x};
}

template <class T> void divide_scale(Wave& wave, const Instruction& instruction) {
    const auto x = read_source<T>(wave, instruction, 0, 2);
    const auto denominator = read_source<T>(wave, instruction, 1, 2);
    const auto numerator = read_source<T>(wave, instruction, 2, 2);
    Lanes<T> results{};
    Lanes<bool> flags{};
    for_each_lane(wave.exec(), [&](unsigned lane) {
        const auto [value, flag] = scale_for_division(x[lane], denominator[lane], numerator[lane]);
        results[lane] = value;
        flags[lane] = flag;
    });
    write_result(wave, instruction, instruction.operands[0], results);
    write_mask(wave, instruction, instruction.operands[1], flags);
}

/// An inexact result gets an odd last bit, so that rounding it again to f32 or f64 is as good as rounding once.
__float128 fused_to_odd(__float128 a, __float128 b, __float128 c) {
    const __float128 product = a * b;
    const __float128 sum = product + c;
    const __float128 from_c = sum - product;
    const __float128 error = (product - (sum - from_c)) + (c - from_c);
    const auto bits = std::bit_cast<unsigned __int128>(sum);
    if (!(error < 0 || error > 0) || bits % 2 == 1) return sum;
    return std::bit_cast<__float128>((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

/// The last correction of the quotient, which undoes the scaling where vcc is set, and rounds only once.
template <class T> void divide_finish(Wave& wave, const Instruction& instruction) {
    const auto a = read_source<T>(wave, instruction, 0);
    const auto b = read_source<T>(wave, instruction, 1);
    const auto c = read_source<T>(wave, instruction, 2);
    Lanes<T> results;
    for (unsigned lane = 0; lane < wave_size; ++lane) results[lane] = fused(a[lane], b[lane], c[lane]);
    for_each_lane(wave.pair(vcc_register), [&](unsigned lane) {
        const int exponent = biased_exponent(c[lane]) > exponent_bias<T> ? scale_exponent<T> : -scale_exponent<T>;
        results[lane] = static_cast<T>(fused_to_odd(a[lane], b[lane], c[lane]) * std::ldexp(1.0, exponent));
    });
    write_result(wave, instruction, instruction.operands[0], results);
}

template <class T> T fix_quotient(T quotient, T denominator, T numerator) {
    if (!is_finite(numerator) || !is_finite(denominator) || numerator == 0 || denominator == 0)
        return static_cast<T>(numerator / denominator);
    f64 magnitude = is_finite(quotient) ? f64{quotient} : std::numeric_limits<f64>::infinity();
    if (sizeof(T) > 2 &&
        biased_exponent(numerator) - biased_exponent(denominator) < -exponent_bias<T> - fraction_bits<T>)
        magnitude = 0;
    return static_cast<T>(std::copysign(magnitude, is_negative(numerator) == is_negative(denominator) ? 1.0 : -1.0));
}

/// 53 bits of 2/π, from the place that matters for an angle as large as `x`.
f64 piece_of_two_over_pi(f64 x, u32 piece) {
    static constexpr u64 digits[] = {0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
                                     0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
                                     0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
                                     0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
                                     0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
    const auto word = [](size_t index) { return index < std::size(digits) ? digits[index] : 0; };
    const int skipped = static_cast<int>(piece % 32) * 53 + std::max(biased_exponent(x) - 1077, 0);
    const auto window = static_cast<unsigned __int128>(word(skipped / 64)) << 64 | word(skipped / 64 + 1);
    const auto bits = static_cast<u64>(window << skipped % 64 >> (128 - 53));
    return std::ldexp(static_cast<f64>(bits), -53 - skipped + (biased_exponent(x) >= 1968 ? 128 : 0));
}

template <class T> Definition fixup(void (*prepare)(Instruction&) = select_halves) {
    return lanewise(
        [](T quotient, T denominator, T numerator) { return fix_quotient(quotient, denominator, numerator); }, prepare);
}

} // namespace

void define_division(Table& table) {
    table["v_div_scale_f32"] = {divide_scale<f32>};
    table["v_div_scale_f64"] = {divide_scale<f64>};
    table["v_div_fmas_f32"] = {divide_finish<f32>};
    table["v_div_fmas_f64"] = {divide_finish<f64>};
    table["v_div_fixup_legacy_f16"] = fixup<f16>();
    table["v_div_fixup_f16"] = fixup<f16>(keep_other_half);
    table["v_div_fixup_f32"] = fixup<f32>();
    table["v_div_fixup_f64"] = fixup<f64>();
    table["v_trig_preop_f64"] = lanewise([](f64 x, u32 piece) { return piece_of_two_over_pi(x, piece); });
}

} // namespace krn::simulator::gcn
