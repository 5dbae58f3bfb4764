#include "compiler/lower/products/numbers.hpp"

#include "compiler/array/products/factors.hpp"

#include <bit>

namespace krn::lower {
namespace {

/// No number is larger, even in the padding of a block.
constexpr int64_t largest_number = int64_t{5} << 28;

/// For a u32 below 2^31. With `bits` for the logarithm of the divisor rounded up, the reciprocal has 31 + bits places.
Value quotient(Piece& piece, Builder& host, Value dividend, Value divisor) {
    Builder& b = piece.b;
    if (divisor->integer()) return b.div(dividend, b.cast(piece.copy(divisor), Scalar::U32));
    divisor = host.max(divisor, host.i64(1));
    Value bits =
        host.sub(host.i64(64), host.cast(host.compute(Op::Clz, {host.sub(divisor, host.i64(1))}), Scalar::I64));
    Value reciprocal = host.cdiv(host.compute(Op::Shl, {host.i64(int64_t{1} << 31), bits}), divisor);
    Value high = b.compute(Op::MulHi, {b.add(dividend, dividend), piece.copy(host.cast(reciprocal, Scalar::U32))});
    return b.compute(Op::Shr, {high, b.both(piece.copy(host.cast(bits, Scalar::U32)), b.constant(Scalar::U32, 31))});
}

} // namespace

Values split_number(Piece& piece, Builder& host, const Values& extents, Value number, int64_t unit) {
    if (extents.empty()) return {};
    Builder& b = piece.b;
    // What is known of the number itself, such as its alignment, then holds for the index.
    if (extents.size() == 1 && unit == 1) {
        b.emit(Kind::Assume, Scalar::Void, {number, b.i64(0), b.i64(largest_number)});
        return {number};
    }
    const int64_t places = std::countr_zero(static_cast<uint64_t>(unit));
    Value rest = b.compute(Op::Shr, {b.cast(number, Scalar::U32), b.constant(Scalar::U32, places)});
    Values indices(extents.size());
    for (size_t d = extents.size(); d-- > 0;) {
        const int64_t own_unit = d + 1 == extents.size() ? unit : 1;
        Value index = rest;
        if (d > 0) {
            Value extent = host.div(extents[d], host.i64(own_unit));
            rest = quotient(piece, host, rest, extent);
            index = b.sub(index, b.mul(rest, piece.copy(host.cast(extent, Scalar::U32))));
        }
        const int64_t limit = extents.size() == 1 ? largest_number : split_extent_limit;
        index = b.cast(index, Scalar::I64);
        b.emit(Kind::Assume, Scalar::Void, {index, b.i64(0), b.i64(limit / own_unit)});
        indices[d] = b.mul(index, b.i64(own_unit));
    }
    return indices;
}

} // namespace krn::lower
