// Element types and shapes.
#pragma once

#include <krn/error.hpp>

#include <complex>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace krn {

/// IEEE half precision. Conversion rounds to nearest even.
struct KRN_API f16 {
    uint16_t bits = 0;
    f16() = default;
    explicit f16(double value);
    explicit operator float() const;
};

/// The upper half of a `float`. Conversion rounds to nearest even.
struct KRN_API bf16 {
    uint16_t bits = 0;
    bf16() = default;
    explicit bf16(double value);
    explicit operator float() const;
};

/// OCP's 8-bit floats. Conversion rounds to nearest even, and saturates.
struct KRN_API f8e4m3 {
    uint8_t bits = 0;
    f8e4m3() = default;
    explicit f8e4m3(double value);
    explicit operator float() const;
};
struct KRN_API f8e5m2 {
    uint8_t bits = 0;
    f8e5m2() = default;
    explicit f8e5m2(double value);
    explicit operator float() const;
};

namespace detail {
/// Stands for the numbers in a struct. `canonical` gives the runtime's own record of them, or null if it has none.
struct Fields {
    const Fields* (*canonical)(const Fields*);
};
template <class T> const Fields* probe_fields(const Fields*);
template <class T> inline constexpr Fields fields_of{probe_fields<T>};
} // namespace detail

/// An element type. A struct is checked by its fields where they are known, and otherwise by its size.
struct KRN_API Type {
    struct Field;
    enum Code : uint8_t {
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
        C64,
        C128,
        Struct,
        F8E4M3,
        F8E5M2
    };

    Code code = Struct;
    uint16_t alignment = 1;
    uint32_t size = 0;
    const detail::Fields* fields = nullptr;

    constexpr Type() = default;
    constexpr Type(Code scalar) : code(scalar) {
        constexpr uint8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1, 1, 1};
        size = alignment = sizes[scalar];
    }
    static constexpr Type structure(uint32_t size, uint16_t alignment) {
        Type type;
        type.size = size;
        type.alignment = alignment;
        return type;
    }
    /// The fields may not overlap, and what they leave out is padding.
    static Type structure(uint32_t size, uint16_t alignment, std::span<const Field> fields);
    /// It knows the fields of an aggregate.
    template <class T> static constexpr Type of() {
        static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
                      "an element is a number or a plain struct");
        static_assert(!std::is_arithmetic_v<T> || (sizeof(T) <= 8 && (std::is_integral_v<T> || sizeof(T) >= 4)),
                      "krn has no such number; its floats of 16 bits are krn::f16 and krn::bf16");
        constexpr int width = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
        if constexpr (std::is_same_v<T, bool>) return Bool;
        if constexpr (std::is_enum_v<T>) return of<std::underlying_type_t<T>>();
        if constexpr (std::is_integral_v<T>) return static_cast<Code>((std::is_signed_v<T> ? I8 : U8) + width);
        if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? F32 : F64;
        if constexpr (std::is_same_v<T, f16>) return F16;
        if constexpr (std::is_same_v<T, bf16>) return BF16;
        if constexpr (std::is_same_v<T, f8e4m3>) return F8E4M3;
        if constexpr (std::is_same_v<T, f8e5m2>) return F8E5M2;
        if constexpr (std::is_same_v<T, std::complex<float>>) return C64;
        if constexpr (std::is_same_v<T, std::complex<double>>) return C128;
        Type type = structure(sizeof(T), alignof(T));
        if constexpr (std::is_class_v<T> && std::is_aggregate_v<T>)
            type.fields = &detail::fields_of<std::remove_cv_t<T>>;
        return type;
    }

    /// `f32`, or `a struct of 16 bytes`.
    std::string name() const;
    /// Fields are not compared.
    constexpr bool operator==(const Type& other) const {
        return code == other.code && alignment == other.alignment && size == other.size;
    }
};

struct Type::Field {
    Type type;
    uint64_t offset = 0;
    uint64_t count = 1; ///< The elements of a fixed array.
};

constexpr unsigned max_rank = 8;

/// One number for each dimension of an array: its sizes, or its strides.
class Shape {
public:
    Shape() = default;
    template <std::integral... Sizes>
        requires(sizeof...(Sizes) <= max_rank)
    Shape(Sizes... sizes) : count(sizeof...(Sizes)), values{static_cast<int64_t>(sizes)...} {}
    Shape(std::span<const int64_t> sizes) {
        for (const int64_t size : sizes) push_back(size);
    }
    Shape(const std::vector<int64_t>& sizes) : Shape(std::span<const int64_t>(sizes)) {}

    size_t size() const { return count; }
    bool empty() const { return count == 0; }
    const int64_t* data() const { return values; }
    const int64_t* begin() const { return values; }
    const int64_t* end() const { return values + count; }
    int64_t operator[](size_t dimension) const { return values[dimension]; }
    int64_t& operator[](size_t dimension) { return values[dimension]; }
    void push_back(int64_t size) {
        if (count == max_rank) throw Error("error: an array has at most 8 dimensions");
        values[count++] = size;
    }
    bool operator==(const Shape&) const = default;

private:
    size_t count = 0;
    int64_t values[max_rank] = {};
};

} // namespace krn

#include <krn/fields.hpp>
