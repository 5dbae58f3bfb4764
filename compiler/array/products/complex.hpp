// A sum of complex products is one of real products, whose result has the two parts of each number side by side. Unless
// a factor is real, it has twice the terms too.
#pragma once

#include "compiler/array/products/factors.hpp"

namespace krn::array {

class RealProduct {
public:
    /// It appends the allocation of that result.
    RealProduct(Kernel& kernel, Builder& b, Stage& sum);

    /// The real sum, which stands in no block.
    Stage& stage;

    /// Makes the complex sum store to that result too. Gives a stage, in no block, that takes it to where the sum did.
    Stage& redirect();

private:
    Kernel& kernel;
    Builder& b;
    Stage& sum;
    size_t doubled = 0; ///< The outer index along which the parts alternate.
    Value result = nullptr;

    Value place_of(Values point, int64_t part);
};

} // namespace krn::array
