// How the library can best load the factors of a chain's products.
#pragma once

#include "compiler/array/chains/safety.hpp"

namespace krn::array::chains {

/// A Bool of the host's that is true only if the position is `along` plus a multiple of `unit`, a power of two.
Value starts_aligned(Formulas& formulas, Builder& host, const Safety& safety, Value position, Value along,
                     int64_t unit);

/// If these indices run over dimensions of a Subscript that lie in memory as one would, gives the last of those.
std::optional<size_t> merged_dimension(const Formulas& formulas, Value position, const Values& indices);

/// A formula that depends on nothing, as a value of the host's.
Value on_host(Formulas& formulas, Builder& host, Value formula);

/// A float within this factor of 1 can be divided by or taken out of a sum, with no overflow that would show.
constexpr double moderate = 1e30;
Value is_moderate(Builder& host, Value value);

struct OperandLayout {
    /// As in std.chain.
    enum Lies : uint8_t { Along, Across, Aligned, Strided };
    Value lies; ///< The host's.
    /// Where it may be Aligned or Strided, the element is this Load if it is `present`, and otherwise zero.
    Value load = nullptr;
    Value present = nullptr;
};

/// `along` is the index that runs along a line of the operand, and `lines` are those that count its lines.
OperandLayout layout_of(Formulas& formulas, Builder& host, const Safety& safety, Value element, Value along,
                        const Values& lines);

} // namespace krn::array::chains
