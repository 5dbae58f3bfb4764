// Chains: a product of matrices, steps on its elements, reductions along its rows and a second product, which the
// library runs with no array of the first product's elements. docs/internals/chains.md has the whole of it.
#pragma once

#include "compiler/array/chains/routines.hpp"

namespace krn::array::chains {

using CallSweep = std::function<void(Builder&, const Formulas&, const SweepCall&)>;

/// Puts each chain under a branch of the host: `call_sweep` where the sizes suit the library and the checks that the
/// host can foresee hold, and otherwise the stages as they were written.
void choose_chains(Kernel& kernel, const CallSweep& call_sweep);

} // namespace krn::array::chains
