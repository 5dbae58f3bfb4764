// A window that slides along its array's dense dimension cannot be loaded in aligned runs. A copy of the array in which
// another dimension is dense can, and is small beside the window.
#pragma once

#include "compiler/array/products/factors.hpp"
#include "compiler/array/products/formula.hpp"

namespace krn::array {

struct Turn {
    Value array;
    size_t dimension; ///< The one that is to be dense. One index alone runs along it.
    Value repays;     ///< A Bool of the host's.
};

std::optional<Turn> find_turn(Builder& b, const Stage& sum, const Factors& factors, const Formula& formula);

/// Appends the stage that makes the copy. Gives the sum that reads it instead, which stands in no block.
Stage& turn_window(Kernel& kernel, Builder& b, const Stage& sum, const Turn& turn);

} // namespace krn::array
