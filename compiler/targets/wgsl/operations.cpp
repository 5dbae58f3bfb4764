#include "compiler/targets/wgsl/operations.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace krn::codegen::wgsl {
namespace {

using fmt::format;
using ir::Op;
using ir::Scalar;
using Operands = std::span<const std::string>;

unsigned width_of(Scalar type) { return 8 * abi::size_of(type); }
bool is_wide(Scalar type) { return abi::is_integer(type) && width_of(type) == 64; }
bool is_half(Scalar type) { return type == Scalar::F16 || type == Scalar::BF16; }

std::string call(std::string_view function, std::string_view suffix, Operands operands) {
    return format("{}_{}({})", function, suffix, fmt::join(operands, ", "));
}

/// The library's `keep`, written out, since drivers take long to inline thousands of calls.
std::string kept(Scalar type, const std::string& value) {
    return type == Scalar::F32 ? format("bitcast<f32>(bitcast<u32>({}) + zero)", value)
                               : format("bitcast<f64>(bitcast<u64>({}) + u64(zero))", value);
}

/// Wraps a value of the carrier to the integer's own width.
std::string wrapped(Scalar type, const std::string& value) {
    const unsigned spare = 32 - width_of(type);
    if (spare == 0) return value;
    return abi::is_signed(type) ? format("((({0}) << {1}) >> {1})", value, spare)
                                : format("(({}) & {:#x})", value, UINT32_MAX >> spare);
}

std::string_view symbol_of(Op op) {
    constexpr std::pair<Op, std::string_view> symbols[] = {
        {Op::Add, "+"}, {Op::Sub, "-"}, {Op::Mul, "*"}, {Op::And, "&"}, {Op::Or, "|"}, {Op::Xor, "^"},
        {Op::Eq, "=="}, {Op::Ne, "!="}, {Op::Lt, "<"},  {Op::Le, "<="}, {Op::Gt, ">"}, {Op::Ge, ">="}};
    const auto* found = std::ranges::find(symbols, op, &std::pair<Op, std::string_view>::first);
    return found == std::end(symbols) ? "" : found->second;
}

std::string infix(Op op, Operands x) { return format("({} {} {})", x[0], symbol_of(op), x[1]); }

std::string of_words(Op op, Scalar type, Operands x) {
    const std::string_view held = carrier(type);
    const unsigned width = width_of(type);
    const auto counted = [&](const std::string& count) { return format("{}({})", held, count); };
    switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul: return wrapped(type, infix(op, x));
    case Op::Neg: return wrapped(type, format("(0 - {})", x[0]));
    case Op::Not: return wrapped(type, "(~" + x[0] + ")");
    case Op::Abs: return wrapped(type, format("abs({})", x[0]));
    case Op::Sign: return abi::is_signed(type) ? format("sign({})", x[0]) : format("min({}, 1)", x[0]);
    case Op::Min:
    case Op::Max: return format("{}({}, {})", abi::name_of(op), x[0], x[1]);
    case Op::Popcount: return counted(format("countOneBits({})", to_bits(type, x[0])));
    case Op::Clz: return counted(format("countLeadingZeros({}) - {}", to_bits(type, x[0]), 32 - width));
    case Op::Ctz: return counted(format("min(countTrailingZeros(u32({})), {})", x[0], width));
    case Op::BitReverse: return format("({}(reverseBits(u32({}))) >> {})", held, x[0], 32 - width);
    case Op::MulHi:
        if (width < 32) return format("(({} * {}) >> {})", x[0], x[1], width);
        break;
    default:
        if (!symbol_of(op).empty()) return infix(op, x);
    }
    return wrapped(type, call(abi::name_of(op), held, x));
}

std::string of_pairs(Op op, Scalar type, Operands x) {
    const std::string_view name = abi::name_of(type);
    switch (op) {
    case Op::And:
    case Op::Or:
    case Op::Xor: return infix(op, x);
    case Op::Not: return "(~" + x[0] + ")";
    case Op::Eq: return "all" + infix(op, x);
    case Op::Ne: return "any" + infix(op, x);
    case Op::Lt: return format("lt_{}({}, {})", name, x[0], x[1]);
    case Op::Gt: return format("lt_{}({}, {})", name, x[1], x[0]);
    case Op::Le: return format("!lt_{}({}, {})", name, x[1], x[0]);
    case Op::Ge: return format("!lt_{}({}, {})", name, x[0], x[1]);
    default: break;
    }
    constexpr Op signless[] = {Op::Add,      Op::Sub, Op::Mul, Op::Neg,       Op::Shl,
                               Op::Popcount, Op::Clz, Op::Ctz, Op::BitReverse};
    return call(abi::name_of(op), std::ranges::count(signless, op) > 0 ? "64" : name, x);
}

std::string of_truths(Op op, Operands x) {
    if (op == Op::Not) return "!" + x[0];
    if (op == Op::And || op == Op::Or || op == Op::Eq || op == Op::Ne) return infix(op, x);
    if (op == Op::Xor) return infix(Op::Ne, x);
    const std::string numbers[] = {format("u32({})", x[0]), format("u32({})", x.back())};
    const std::string result = of_words(op, Scalar::U32, numbers);
    return abi::is_comparison(op) ? result : "(" + result + " != 0)";
}

bool gives_truth(Op op) { return abi::is_comparison(op) || op == Op::IsNan || op == Op::IsInf; }

std::string of_floats(Op op, Scalar type, Operands x) {
    const std::string_view name = abi::name_of(type);
    if (gives_truth(op) || (op >= Op::Min && op <= Op::FMax)) return call(abi::name_of(op), name, x);
    // A compiler would take `x - x` for 0, however it learns that the two are the same.
    if (op == Op::Sub) return kept(type, format("{} - {}", x[0], kept(type, x[1])));
    return kept(type, op <= Op::Mul ? infix(op, x) : call(abi::name_of(op), name, x));
}

std::string of_halves(Op op, Scalar type, Operands x) {
    std::vector<std::string> wide;
    for (const std::string& operand : x) wide.push_back(convert(Scalar::F32, type, operand));
    // Other results have so many digits to spare that rounding twice is harmless.
    const std::string result = op == Op::Fma ? call("odd", "fma", wide) : of_floats(op, Scalar::F32, wide);
    return gives_truth(op) ? result : convert(type, Scalar::F32, result);
}

/// WGSL's own form of an operation that may be rough, if it has one.
std::optional<std::string> roughly(const ir::Instr& instr, Operands x) {
    // WGSL refuses a constant expression that has no finite value.
    const auto is_constant = [](ir::Value value) { return value->kind == ir::Kind::Constant; };
    if (instr.type != Scalar::F32 || std::ranges::all_of(instr.operands, is_constant)) return {};
    if (instr.op <= Op::Mul) return infix(instr.op, x);
    if (instr.op == Op::Div) return format("({} / {})", x[0], x[1]);
    if (instr.op == Op::Rsqrt) return format("inverseSqrt({})", x[0]);
    constexpr Op built_in[] = {Op::Fma, Op::Sqrt, Op::Exp, Op::Exp2};
    if (std::ranges::count(built_in, instr.op) == 0) return {};
    return format("{}({})", abi::name_of(instr.op), fmt::join(x, ", "));
}

std::string shift(const ir::Instr& instr, Operands x) {
    const ir::Value amount = instr.operands[1];
    const bool is_short = amount->integer() ? amount->number < 32 : instr.plain;
    std::string by = is_wide(amount->type) ? format("saturated({})", x[1]) : format("u32({})", x[1]);
    if (amount->integer()) by = literal(Scalar::U32, std::min<uint64_t>(amount->number, 64));
    if (is_wide(instr.type) || !is_short) return compute(instr.op, instr.type, std::array{x[0], by});
    return instr.op == Op::Shl ? wrapped(instr.type, format("({} << {})", x[0], by)) : format("({} >> {})", x[0], by);
}

/// Of a dividend that is at least 0, and a divisor that is above 0.
std::string plain_division(const ir::Instr& instr, Operands x) {
    const bool gives_rest = instr.op == Op::Rem || instr.op == Op::Mod;
    const ir::Value divisor = instr.operands[1];
    if (is_wide(instr.type)) {
        if (instr.op == Op::CeilDiv || !divisor->integer() || !std::has_single_bit(divisor->number))
            return compute(instr.op, Scalar::U64, x);
        return gives_rest ? format("({} & {})", x[0], literal(Scalar::U64, divisor->number - 1))
                          : format("shr_u64({}, {})", x[0], std::countr_zero(divisor->number));
    }
    if (instr.op == Op::CeilDiv) return format("{}(cdiv_u32(u32({}), u32({})))", carrier(instr.type), x[0], x[1]);
    return format("{}(u32({}) {} u32({}))", carrier(instr.type), x[0], gives_rest ? '%' : '/', x[1]);
}

std::string integer_to_float(Scalar to, Scalar from, const std::string& value) {
    if (!is_half(to))
        return kept(
            to, format("{}{}({})", abi::name_of(to), is_wide(from) ? format("_of_{}", abi::name_of(from)) : "", value));
    if (width_of(from) <= 16) return convert(to, Scalar::F32, format("f32({})", value));
    const Scalar wide = abi::is_signed(from) ? Scalar::I64 : Scalar::U64;
    return convert(to, Scalar::F32, format("odd_f32_of_{}({})", abi::name_of(wide), convert(wide, from, value)));
}

std::string float_to_integer(Scalar to, Scalar from, const std::string& value) {
    std::string whole = format("{}_of_{}({})", is_wide(to) ? abi::name_of(to) : carrier(to), abi::name_of(from), value);
    if (width_of(to) >= 32) return whole;
    return format("clamp({}, {}, {})", whole, literal(to, abi::lowest(to)), literal(to, abi::highest(to)));
}

} // namespace

std::string_view carrier(Scalar type) {
    if (type == Scalar::Bool || type == Scalar::F32 || type == Scalar::F64) return abi::name_of(type);
    return abi::size_of(type) == 8 ? "vec2u" : abi::is_signed(type) ? "i32" : "u32";
}

std::string literal(Scalar type, abi::Bits bits) {
    if (type == Scalar::Bool) return bits != 0 ? "true" : "false";
    if (is_wide(type)) return format("vec2u({}, {})", bits & UINT32_MAX, bits >> 32);
    if (abi::is_signed(type))
        return format(fmt::runtime(bits >> 63 != 0 ? "i32({})" : "{}i"), static_cast<int64_t>(bits));
    if (carrier(type) == "u32") return format("{}u", bits);
    const double value = abi::to_double(type, bits);
    const bool is_single = type == Scalar::F32;
    if (is_single ? std::isnormal(static_cast<float>(value)) : std::isnormal(value))
        return format("{}({:#})", abi::name_of(type), value);
    return format("hidden_{}({:#x}{})", abi::name_of(type), bits, is_single ? "u" : "lu");
}

std::string to_bits(Scalar type, const std::string& value) {
    if (type == Scalar::F64) return format("words_f64(bitcast<u64>({}))", value);
    if (type == Scalar::F32) return format("bitcast<u32>({})", value);
    if (type != Scalar::Bool && carrier(type) != "i32") return value;
    const std::string word = format("u32({})", value);
    return type == Scalar::I8 ? wrapped(Scalar::U8, word) : type == Scalar::I16 ? wrapped(Scalar::U16, word) : word;
}

std::string from_bits(Scalar type, const std::string& bits) {
    if (type == Scalar::F64) return format("bitcast<f64>(joined({}))", bits);
    if (type == Scalar::F32) return format("bitcast<f32>({})", bits);
    if (type == Scalar::Bool) return format("(({} & 1) != 0)", bits);
    return is_wide(type) ? bits : wrapped(type, abi::is_signed(type) ? format("i32({})", bits) : bits);
}

std::string convert(Scalar to, Scalar from, const std::string& value) {
    if (to == from) return value;
    if (from == Scalar::Bool) return convert(to, Scalar::U8, format("u32({})", value));
    if (is_half(from)) return convert(to, Scalar::F32, format("f32_of_{}({})", abi::name_of(from), value));
    if (to == Scalar::Bool) {
        if (abi::is_float(from)) return format("(size_{}({}) != 0)", abi::name_of(from), value);
        return is_wide(from) ? format("!is_zero({})", value) : format("({} != 0)", value);
    }
    if (!abi::is_float(from) && abi::is_float(to)) return integer_to_float(to, from, value);
    if (abi::is_float(from) && !abi::is_float(to)) return float_to_integer(to, from, value);
    if (is_half(to))
        return format("{}_of_f32({})", abi::name_of(to),
                      from == Scalar::F64 ? format("odd_f32_of_f64({})", value) : value);
    if (abi::is_float(to)) return kept(to, format("{}_of_{}({})", abi::name_of(to), abi::name_of(from), value));
    if (is_wide(to) && is_wide(from)) return value;
    if (is_wide(to)) return abi::is_signed(from) ? format("extended({})", value) : format("vec2u({}, 0)", value);
    return wrapped(to, format("{}({}{})", carrier(to), value, is_wide(from) ? ".x" : ""));
}

std::string compute(Op op, Scalar type, Operands operands) {
    if (type == Scalar::Bool) return of_truths(op, operands);
    if (abi::is_float(type)) return is_half(type) ? of_halves(op, type, operands) : of_floats(op, type, operands);
    return is_wide(type) ? of_pairs(op, type, operands) : of_words(op, type, operands);
}

std::string compute(const ir::Instr& instr, Operands operands, bool fuses) {
    const Scalar from = instr.operands[0]->type;
    switch (instr.op) {
    case Op::Select: return format("select({}, {}, {})", operands[2], operands[1], operands[0]);
    case Op::Cast: return convert(instr.type, from, operands[0]);
    case Op::Bitcast: return from_bits(instr.type, to_bits(from, operands[0]));
    case Op::Shl:
    case Op::Shr: return shift(instr, operands);
    default: break;
    }
    if (instr.plain && abi::is_division(instr.op) && abi::is_integer(from) && instr.operands[1]->integer() != 0)
        return plain_division(instr, operands);
    if (instr.fast)
        if (const std::optional<std::string> rough = roughly(instr, operands)) return *rough;
    if (instr.op == Op::Fma && fuses && !is_half(from)) return kept(from, format("fma({})", fmt::join(operands, ", ")));
    return compute(instr.op, from, operands);
}

} // namespace krn::codegen::wgsl
