#include "runtime/abi/scalar.hpp"

#include "runtime/abi/functions.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace krn::abi {
namespace {

struct FloatFormat {
    int fraction_bits;
    int exponent_bits;
    int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    Bits infinity() const { return ((Bits{1} << exponent_bits) - 1) << fraction_bits; }
    Bits sign() const { return Bits{1} << (fraction_bits + exponent_bits); }
};

FloatFormat format_of(Scalar type) {
    switch (type) {
    case Scalar::F8E4M3: return {3, 4};
    case Scalar::F8E5M2: return {2, 5};
    case Scalar::F16: return {10, 5};
    case Scalar::BF16: return {7, 8};
    case Scalar::F32: return {23, 8};
    default: return {52, 11};
    }
}

Bits round_to_half(FloatFormat format, long double value) {
    const Bits sign = std::signbit(value) ? format.sign() : 0;
    if (std::isnan(value)) return format.infinity() | (Bits{1} << (format.fraction_bits - 1));
    if (std::isinf(value)) return sign | format.infinity();
    if (value == 0) return sign;
    const int exponent = std::max(std::ilogb(value), 1 - format.bias());
    const auto units = static_cast<Bits>(std::nearbyint(std::ldexp(std::fabs(value), format.fraction_bits - exponent)));
    // The leading bit of `units` carries into the exponent field, which also covers subnormals.
    const Bits magnitude = (static_cast<Bits>(exponent + format.bias() - 1) << format.fraction_bits) + units;
    return sign | std::min(magnitude, format.infinity());
}

bool has_fraction(Scalar type) { return is_float(type) || is_float8(type); }

Bits round_to_float8(Scalar type, long double value) {
    if (std::isnan(value)) return 0x7f;
    // E4M3 has numbers where its infinities would be, so the rounding is given an exponent to spare.
    FloatFormat roomy = format_of(type);
    const int bias = roomy.bias();
    ++roomy.exponent_bits;
    const Bits size =
        std::fabs(value) < std::ldexp(1.0L, 1 - bias)
            ? static_cast<Bits>(std::nearbyint(std::ldexp(std::fabs(value), roomy.fraction_bits + bias - 1)))
            : round_to_half(roomy, std::fabs(value)) - (static_cast<Bits>(roomy.bias() - bias) << roomy.fraction_bits);
    return (std::signbit(value) ? 0x80 : 0) | std::min(size, highest(type));
}

double from_float8(Scalar type, Bits value) {
    if (type == Scalar::F8E5M2) return to_double(Scalar::F16, value << 8);
    // Under the top bit of an f16's exponent, the same bits mean a number 2^8 times as small.
    return (value & 0x7f) == 0x7f ? std::nan("")
                                  : 256 * to_double(Scalar::F16, (value & 0x80) << 8 | (value & 0x7f) << 7);
}

/// Processors differ in the NaNs that they make, so arithmetic here makes only one.
Bits result_of(Scalar type, double value) { return round_to(type, std::isnan(value) ? std::nan("") : value); }

Bits cast(Scalar to, Scalar from, Bits a) {
    if (!has_fraction(from)) {
        if (to == Scalar::Bool) return a != 0;
        if (!has_fraction(to)) return normalise(to, a);
        return round_to(to, is_signed(from) ? static_cast<long double>(static_cast<int64_t>(a)) : a);
    }
    const double value = to_double(from, a);
    if (to == Scalar::Bool) return value != 0;
    if (has_fraction(to)) return result_of(to, value);
    if (std::isnan(value)) return 0;
    if (value <= static_cast<long double>(static_cast<int64_t>(lowest(to)))) return lowest(to);
    if (value >= static_cast<long double>(highest(to))) return highest(to);
    return is_signed(to) ? static_cast<Bits>(static_cast<int64_t>(value)) : static_cast<Bits>(value);
}

template <class T> bool compare(Op op, T a, T b) {
    switch (op) {
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Gt: return a > b;
    default: return a >= b;
    }
}

Bits divide(Op op, bool is_signed, Bits a, Bits b) {
    if (b == 0) return 0;
    const auto x = static_cast<int64_t>(a);
    const auto y = static_cast<int64_t>(b);
    const Bits quotient = !is_signed ? a / b : y == -1 ? -a : static_cast<Bits>(x / y);
    const Bits rest = a - quotient * b;
    const bool below_zero = is_signed && rest != 0 && (x < 0) != (y < 0);
    switch (op) {
    case Op::Div: return quotient;
    case Op::Rem: return rest;
    case Op::FloorDiv: return quotient - below_zero;
    case Op::Mod: return below_zero ? rest + b : rest;
    default: return quotient + (rest != 0 && !below_zero);
    }
}

Bits integer_operation(Op op, Scalar type, Bits a, Bits b) {
    const bool sign = is_signed(type);
    const unsigned width = 8 * size_of(type);
    const auto x = static_cast<int64_t>(a);
    const auto y = static_cast<int64_t>(b);
    const Bits own = width == 64 ? a : a & ((Bits{1} << width) - 1);
    if (is_comparison(op)) return sign ? compare(op, x, y) : compare(op, a, b);
    if (is_division(op)) return divide(op, sign, a, b);
    switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Neg: return -a;
    case Op::Abs: return sign && x < 0 ? -a : a;
    case Op::Sign: return sign && x < 0 ? ~Bits{0} : a != 0;
    case Op::Min: return (sign ? x < y : a < b) ? a : b;
    case Op::Max: return (sign ? x < y : a < b) ? b : a;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Not: return ~a;
    case Op::Shl: return b < width ? a << b : 0;
    case Op::Shr: return sign ? static_cast<Bits>(x >> std::min<Bits>(b, 63)) : b < width ? a >> b : 0;
    case Op::Popcount: return std::popcount(own);
    case Op::Clz: return std::countl_zero(own) - (64 - width);
    case Op::Ctz: return std::min<unsigned>(std::countr_zero(own), width);
    case Op::BitReverse: {
        Bits reversed = 0;
        for (unsigned bit = 0; bit < width; ++bit) reversed = (reversed << 1) | ((own >> bit) & 1);
        return reversed;
    }
    case Op::Pow: {
        if (sign && y < 0 && x != 1 && x != -1) return 0;
        Bits power = 1;
        for (; b != 0; b >>= 1, a *= a) power *= (b & 1) != 0 ? a : 1;
        return power;
    }
    case Op::MulHi:
        return sign ? static_cast<Bits>((static_cast<__int128>(x) * y) >> width)
                    : static_cast<Bits>((static_cast<unsigned __int128>(a) * b) >> width);
    default: return 0;
    }
}

double extreme(bool want_low, double a, double b) {
    if (std::isnan(a) || std::isnan(b)) return a + b;
    const bool a_is_low = a == b ? std::signbit(a) : a < b;
    return a_is_low == want_low ? a : b;
}

// The product of two narrower floats is exact in a double. Rounding the sum to odd lets it be rounded a second time.
double fma_rounded_to_odd(double a, double b, double c) {
    const double product = a * b;
    const double sum = product + c;
    const double part = sum - product;
    const double lost = (product - (sum - part)) + (c - part);
    if (!std::isfinite(sum) || lost == 0 || (std::bit_cast<Bits>(sum) & 1) != 0) return sum;
    return std::nextafter(sum, lost * std::numeric_limits<double>::infinity());
}

// The quotient that goes with `mod`. It is a whole number but for rounding, which the last step undoes.
template <class T> T floored_quotient(T a, T b) {
    if (b == 0) return a / b;
    const T rest = std::fmod(a, b);
    const T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return std::copysign(T(0), a / b);
    const T whole = std::floor(quotient);
    return whole + T(quotient - whole > T(0.5));
}

// A double has over twice the digits of the narrower types, so rounding its result again changes nothing.
double float_operation(Op op, Scalar type, double a, double b, double c) {
    switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::FloorDiv: return type == Scalar::F64 ? floored_quotient(a, b) : floored_quotient<float>(a, b);
    case Op::CeilDiv: return -float_operation(Op::FloorDiv, type, -a, b, c);
    case Op::Mod: {
        const double rest = std::fmod(a, b);
        return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Op::Min:
    case Op::Max: return extreme(op == Op::Min, a, b);
    case Op::FMin:
    case Op::FMax: return std::isnan(a) ? b : std::isnan(b) ? a : extreme(op == Op::FMin, a, b);
    case Op::Fma: return type == Scalar::F64 ? std::fma(a, b, c) : fma_rounded_to_odd(a, b, c);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Copysign: return std::copysign(a, b);
    default: return to_double(type, nearest_result(op, type, a, b));
    }
}

} // namespace

std::string_view name_of(Scalar type) {
    constexpr std::string_view names[] = {"bool", "i8",   "i16", "i32", "i64",     "u8",   "u16",    "u32",   "u64",
                                          "f16",  "bf16", "f32", "f64", "pointer", "void", "f8e4m3", "f8e5m2"};
    return names[static_cast<unsigned>(type)];
}

std::string_view name_of(Op op) {
#define KRN_NAME(id, name, arity) name,
    static constexpr std::string_view names[] = {KRN_OPERATIONS(KRN_NAME)};
#undef KRN_NAME
    return names[static_cast<unsigned>(op)];
}

unsigned arity_of(Op op) {
#define KRN_ARITY(id, name, arity) arity,
    static constexpr uint8_t arities[] = {KRN_OPERATIONS(KRN_ARITY)};
#undef KRN_ARITY
    return arities[static_cast<unsigned>(op)];
}

Bits normalise(Scalar type, Bits raw) {
    if (type == Scalar::Bool) return raw & 1;
    const unsigned spare = (64 - 8 * size_of(type)) % 64;
    return is_signed(type) ? static_cast<Bits>(static_cast<int64_t>(raw << spare) >> spare) : raw << spare >> spare;
}

double to_double(Scalar type, Bits value) {
    switch (type) {
    case Scalar::F8E4M3:
    case Scalar::F8E5M2: return from_float8(type, value);
    case Scalar::F64: return std::bit_cast<double>(value);
    case Scalar::F32: return std::bit_cast<float>(static_cast<uint32_t>(value));
    case Scalar::BF16: return std::bit_cast<float>(static_cast<uint32_t>(value << 16));
    case Scalar::F16: {
        const int exponent = static_cast<int>(value >> 10) & 31;
        const auto fraction = static_cast<double>(value & 1023);
        const double special = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
        const double magnitude = exponent == 31  ? special
                                 : exponent == 0 ? std::ldexp(fraction, -24)
                                                 : std::ldexp(fraction + 1024, exponent - 25);
        return (value & 0x8000) != 0 ? -magnitude : magnitude;
    }
    default: return is_signed(type) ? static_cast<double>(static_cast<int64_t>(value)) : static_cast<double>(value);
    }
}

Bits round_to(Scalar type, long double value) {
    if (type == Scalar::F64) return std::bit_cast<Bits>(static_cast<double>(value));
    if (type == Scalar::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
    return is_float8(type) ? round_to_float8(type, value) : round_to_half(format_of(type), value);
}

Bits lowest(Scalar type) {
    if (has_fraction(type)) return highest(type) | format_of(type).sign();
    return is_signed(type) ? ~highest(type) : 0;
}

Bits highest(Scalar type) {
    if (type == Scalar::F8E4M3) return 0x7e;
    if (has_fraction(type)) return format_of(type).infinity() - 1;
    return is_signed(type) ? (Bits{1} << (8 * size_of(type) - 1)) - 1 : normalise(type, ~Bits{0});
}

Bits evaluate(Op op, Scalar result, Scalar from, Bits a, Bits b, Bits c) {
    if (op == Op::Select) return a != 0 ? b : c;
    if (op == Op::Cast) return cast(result, from, a);
    if (op == Op::Bitcast) return normalise(result, a);
    if (!is_float(from)) return normalise(result, integer_operation(op, from, a, b));
    const double x = to_double(from, a);
    if (op == Op::IsNan) return std::isnan(x);
    if (op == Op::IsInf) return std::isinf(x);
    if (is_comparison(op)) return compare(op, x, to_double(from, b));
    return result_of(result, float_operation(op, from, x, to_double(from, b), to_double(from, c)));
}

} // namespace krn::abi
