#include "runtime/api/types.hpp"

#include "runtime/abi/text.hpp"
#include "runtime/api/fields.hpp"

#include <charconv>
#include <cmath>
#include <cstring>

namespace krn {

using abi::Bits;
using abi::DataType;
using abi::Scalar;

static_assert(static_cast<int>(Type::F64) == static_cast<int>(Scalar::F64) && max_rank == abi::max_rank);

f16::f16(double value) : bits(abi::round_to(Scalar::F16, value)) {}
f16::operator float() const { return static_cast<float>(abi::to_double(Scalar::F16, bits)); }
bf16::bf16(double value) : bits(abi::round_to(Scalar::BF16, value)) {}
bf16::operator float() const { return static_cast<float>(abi::to_double(Scalar::BF16, bits)); }
f8e4m3::f8e4m3(double value) : bits(abi::round_to(Scalar::F8E4M3, value)) {}
f8e4m3::operator float() const { return static_cast<float>(abi::to_double(Scalar::F8E4M3, bits)); }
f8e5m2::f8e5m2(double value) : bits(abi::round_to(Scalar::F8E5M2, value)) {}
f8e5m2::operator float() const { return static_cast<float>(abi::to_double(Scalar::F8E5M2, bits)); }

std::string Type::name() const { return detail::to_data_type(*this).name; }

namespace detail {
namespace {

bool is_complex(Type type) { return type.code == Type::C64 || type.code == Type::C128; }

/// Of a scalar, or of each part of a complex.
Scalar scalar_of(Type type) {
    if (type.code > Type::Struct) return type.code == Type::F8E4M3 ? Scalar::F8E4M3 : Scalar::F8E5M2;
    return type.code == Type::C64 ? Scalar::F32 : type.code == Type::C128 ? Scalar::F64 : Scalar{type.code};
}

Bits load(Scalar type, const std::byte* from) {
    Bits raw = 0;
    switch (abi::size_of(type)) {
    case 8: std::memcpy(&raw, from, 8); return raw;
    case 4: std::memcpy(&raw, from, 4); break;
    default: std::memcpy(&raw, from, abi::size_of(type));
    }
    return type == Scalar::Bool ? raw != 0 : abi::is_signed(type) ? abi::normalise(type, raw) : raw;
}

std::string spell(Scalar type, Bits value) {
    if (abi::is_signed(type)) return std::to_string(static_cast<int64_t>(value));
    if (!abi::is_float(type)) return std::to_string(value);
    char text[32];
    return {text, std::to_chars(text, std::end(text), abi::to_double(type, value)).ptr};
}

Bits convert(Scalar to, Scalar from, Bits value, const abi::Parameter& parameter) {
    if (to == from) return value;
    const Bits result = abi::evaluate(abi::Op::Cast, to, from, value);
    const bool fits = abi::is_float(to)
                          ? std::isinf(abi::to_double(to, result)) == std::isinf(abi::to_double(from, value))
                          : result == value && (abi::is_signed(to) == abi::is_signed(from) || value <= INT64_MAX);
    if (!fits)
        abi::fail_at(parameter.where, "argument `", parameter.name, "` is ", spell(from, value),
                     ", which does not fit in ", abi::name_of(to));
    return result;
}

} // namespace

DataType to_data_type(Type type) {
    if (type.code == Type::Struct)
        return {DataType::Kind::Opaque, Scalar::Void, "a struct of " + abi::counted(type.size, "byte"), type.size,
                type.alignment};
    return is_complex(type) ? DataType::complex_of(scalar_of(type)) : DataType::of(scalar_of(type));
}

Type to_type(const DataType& type) {
    if (abi::is_float8(type.scalar)) return type.scalar == Scalar::F8E4M3 ? Type::F8E4M3 : Type::F8E5M2;
    if (type.kind == DataType::Kind::Scalar) return static_cast<Type::Code>(type.scalar);
    if (type.kind == DataType::Kind::Complex) return type.scalar == Scalar::F32 ? Type::C64 : Type::C128;
    return Type::structure(type.size, type.alignment);
}

bool matches(Type given, const DataType& wanted) {
    return given.code == to_type(wanted).code && given.size == wanted.size && difference(given, wanted).empty();
}

bool convertible(Type given, const DataType& wanted) {
    if (matches(given, wanted)) return true;
    const Type target = to_type(wanted);
    if (given.code == Type::Struct || target.code == Type::Struct) return false;
    if (is_complex(given)) return is_complex(target);
    const Scalar from = scalar_of(given);
    if (abi::is_float(wanted.scalar)) return from != Scalar::Bool;
    return abi::is_integer(from) && abi::is_integer(wanted.scalar);
}

void load_value(Type given, const std::byte* value, const abi::Parameter& parameter, std::span<const abi::Leaf> leaves,
                Bits* registers) {
    if (given.code == Type::Struct) {
        for (const abi::Leaf& leaf : leaves) *registers++ = load(leaf.type, value + leaf.offset);
        return;
    }
    const Scalar from = scalar_of(given);
    registers[0] = convert(leaves[0].type, from, load(from, value), parameter);
    if (leaves.size() == 2)
        registers[1] =
            is_complex(given) ? convert(leaves[1].type, from, load(from, value + abi::size_of(from)), parameter) : 0;
}

} // namespace detail
} // namespace krn
