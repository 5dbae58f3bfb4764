// The scalar types and their operations. `evaluate` is the reference for the arithmetic rules: constant folding and
// launch plans call it, and generated code must agree with it.
#pragma once

#include <cstdint>
#include <string_view>

namespace krn::abi {

// Bundles store these enumerators by number: add new ones at the end.
enum class Scalar : uint8_t {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    Pointer,
    Void,
    F8E4M3,
    F8E5M2
};
constexpr Scalar last_scalar = Scalar::F8E5M2;

constexpr bool is_signed(Scalar t) { return t >= Scalar::I8 && t <= Scalar::I64; }
constexpr bool is_unsigned(Scalar t) { return t >= Scalar::U8 && t <= Scalar::U64; }
constexpr bool is_integer(Scalar t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_float(Scalar t) { return t >= Scalar::F16 && t <= Scalar::F64; }
/// These serve for storage: only Cast takes or gives one, and it saturates. In the IR and in plans they are U8.
constexpr bool is_float8(Scalar t) { return t >= Scalar::F8E4M3; }

/// Bytes in memory, which is also the alignment.
constexpr unsigned size_of(Scalar t) {
    constexpr uint8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 0, 1, 1};
    return sizes[static_cast<unsigned>(t)];
}

std::string_view name_of(Scalar type);

// X(enumerator, name, operand count). The operands share one type, which is also the result's, except that:
// comparisons, IsNan and IsInf give Bool; Select's first operand is Bool; a shift's amount is of any integer type;
// Cast and Bitcast give another type. And, Or, Xor, Not, Eq and Ne also take Bool.
// Integer division by zero gives an unspecified value and never traps: a separate check reports it.
// clang-format off
#define KRN_OPERATIONS(X)                                                                                              \
    X(Add, "add", 2) X(Sub, "sub", 2) X(Mul, "mul", 2) X(Div, "div", 2) X(Rem, "rem", 2)                               \
    X(FloorDiv, "floordiv", 2) X(Mod, "mod", 2) X(CeilDiv, "cdiv", 2) X(Neg, "neg", 1) X(Abs, "abs", 1)                \
    X(Sign, "sign", 1) X(Min, "min", 2) X(Max, "max", 2) X(FMin, "fmin", 2) X(FMax, "fmax", 2)                         \
    X(And, "and", 2) X(Or, "or", 2) X(Xor, "xor", 2) X(Not, "not", 1) X(Shl, "shl", 2) X(Shr, "shr", 2)                \
    X(Eq, "eq", 2) X(Ne, "ne", 2) X(Lt, "lt", 2) X(Le, "le", 2) X(Gt, "gt", 2) X(Ge, "ge", 2)                          \
    X(Select, "select", 3) X(Cast, "cast", 1) X(Bitcast, "bitcast", 1)                                                 \
    X(Popcount, "popcount", 1) X(Clz, "clz", 1) X(Ctz, "ctz", 1) X(BitReverse, "bit_reverse", 1)                       \
    X(MulHi, "mul_hi", 2) X(Fma, "fma", 3) X(Sqrt, "sqrt", 1) X(Floor, "floor", 1) X(Ceil, "ceil", 1)                  \
    X(Trunc, "trunc", 1) X(Round, "round", 1) X(Copysign, "copysign", 2) X(IsNan, "isnan", 1) X(IsInf, "isinf", 1)     \
    X(Rsqrt, "rsqrt", 1) X(Cbrt, "cbrt", 1) X(Hypot, "hypot", 2) X(Exp, "exp", 1) X(Exp2, "exp2", 1)                   \
    X(Expm1, "expm1", 1) X(Log, "log", 1) X(Log2, "log2", 1) X(Log10, "log10", 1) X(Log1p, "log1p", 1)                 \
    X(Pow, "pow", 2) X(Sin, "sin", 1) X(Cos, "cos", 1) X(Tan, "tan", 1) X(Asin, "asin", 1) X(Acos, "acos", 1)          \
    X(Atan, "atan", 1) X(Atan2, "atan2", 2) X(Sinh, "sinh", 1) X(Cosh, "cosh", 1) X(Tanh, "tanh", 1)                   \
    X(Asinh, "asinh", 1) X(Acosh, "acosh", 1) X(Atanh, "atanh", 1) X(Erf, "erf", 1) X(Erfc, "erfc", 1)                 \
    X(Lgamma, "lgamma", 1) X(Tgamma, "tgamma", 1)
// clang-format on

enum class Op : uint8_t {
#define KRN_ENUMERATOR(id, name, arity) id,
    KRN_OPERATIONS(KRN_ENUMERATOR)
#undef KRN_ENUMERATOR
};
constexpr Op last_op = Op::Tgamma;

std::string_view name_of(Op op);
unsigned arity_of(Op op);
constexpr bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Ge; }
constexpr bool is_division(Op op) { return op >= Op::Div && op <= Op::CeilDiv; }
/// A function from the target's math library: accurate to a few ULP, not bit for bit.
constexpr bool is_approximate(Op op) { return op >= Op::Rsqrt && op <= Op::Tgamma; }

/// A scalar in 64 bits: an integer extended as its type's sign says, a bool as 0 or 1, a float's own bits.
using Bits = uint64_t;

/// Discards what lies above the type's width, and extends what is left.
Bits normalise(Scalar type, Bits raw);
double to_double(Scalar type, Bits value);
/// Rounds once to a float type, to nearest even.
Bits round_to(Scalar type, long double value);
/// The lowest and highest finite values.
Bits lowest(Scalar type);
Bits highest(Scalar type);

/// `from` is the type of operand `a`.
Bits evaluate(Op op, Scalar result, Scalar from, Bits a, Bits b = 0, Bits c = 0);

} // namespace krn::abi
