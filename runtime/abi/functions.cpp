#include "runtime/abi/functions.hpp"

#include <cmath>

// clang-format off
#define KRN_OF_ONE(X)                                                                                                  \
    X(Cbrt, cbrt) X(Exp, exp) X(Exp2, exp2) X(Expm1, expm1) X(Log, log) X(Log2, log2) X(Log10, log10) X(Log1p, log1p)  \
    X(Sin, sin) X(Cos, cos) X(Tan, tan) X(Asin, asin) X(Acos, acos) X(Atan, atan) X(Sinh, sinh) X(Cosh, cosh)          \
    X(Tanh, tanh) X(Asinh, asinh) X(Acosh, acosh) X(Atanh, atanh) X(Erf, erf) X(Erfc, erfc) X(Tgamma, tgamma)
#define KRN_OF_TWO(X) X(Hypot, hypot) X(Pow, pow) X(Atan2, atan2)
// clang-format on

// glibc has these, but declares them only for g++.
#if !__HAVE_FLOAT128
extern "C" {
#define KRN_DECLARE(op, name) __float128 name##f128(__float128);
KRN_OF_ONE(KRN_DECLARE)
#undef KRN_DECLARE
#define KRN_DECLARE(op, name) __float128 name##f128(__float128, __float128);
KRN_OF_TWO(KRN_DECLARE)
#undef KRN_DECLARE
__float128 lgammaf128_r(__float128, int*);
}
#endif

namespace krn::abi {
namespace {

long double in_extended(Op op, long double a, long double b) {
    int sign = 0;
    switch (op) {
#define KRN_CASE(id, name)                                                                                             \
    case Op::id: return name##l(a);
        KRN_OF_ONE(KRN_CASE)
#undef KRN_CASE
#define KRN_CASE(id, name)                                                                                             \
    case Op::id: return name##l(a, b);
        KRN_OF_TWO(KRN_CASE)
#undef KRN_CASE
    default: return lgammal_r(a, &sign);
    }
}

__float128 in_quadruple(Op op, __float128 a, __float128 b) {
    int sign = 0;
    switch (op) {
#define KRN_CASE(id, name)                                                                                             \
    case Op::id: return name##f128(a);
        KRN_OF_ONE(KRN_CASE)
#undef KRN_CASE
#define KRN_CASE(id, name)                                                                                             \
    case Op::id: return name##f128(a, b);
        KRN_OF_TWO(KRN_CASE)
#undef KRN_CASE
    default: return lgammaf128_r(a, &sign);
    }
}

} // namespace

Bits nearest_result(Op op, Scalar type, double a, double b) {
    // These steps are exactly rounded, and so alike everywhere.
    if (op == Op::Rsqrt) return round_to(type, 1 / std::sqrt(static_cast<long double>(a)));
    // glibc's extended function takes an exponent of -2^63 for a positive one here.
    if (op == Op::Pow && std::isinf(a)) return round_to(type, std::pow(a, b));
    // Extended precision is much the quicker, and decides unless its error might cross a point halfway between floats.
    constexpr long double doubt = 0x1p-59L;
    const long double rough = in_extended(op, a, b);
    if (const Bits low = round_to(type, rough * (1 - doubt)); low == round_to(type, rough * (1 + doubt))) return low;
    const __float128 fine = in_quadruple(op, a, b);
    return type == Scalar::F64 ? round_to(type, static_cast<double>(fine))
                               : round_to(type, static_cast<long double>(fine));
}

} // namespace krn::abi
