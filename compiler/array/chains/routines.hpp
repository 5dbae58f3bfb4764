// Puts a sweep in the terms of the library's `chain.sweep`: a batch, rows and keys, and a function for each job.
#pragma once

#include "compiler/array/chains/safety.hpp"
#include "compiler/array/chains/sweep.hpp"

namespace krn::array::chains {

/// A scalar or a struct. As a parameter, it may be several scalars in a row.
struct Typed {
    abi::DataType type;
    Values leaves;
};

/// Its formulas use its parameters and the host's values.
struct Routine {
    std::vector<Typed> parameters;
    std::optional<Typed> result;
    Block effects = {};
    bool loads_first = false; ///< All that the effects use is computed before any of them.
};

struct SweepCall {
    std::string module = "std.chain";
    std::map<std::string, std::string> generics;
    std::vector<Routine> routines;
    std::vector<Typed> scalars; ///< Of the host's.

    /// These are the host's too.
    Value batches;
    Value rows;
    Value keys;
    Value depth;
    Value width;
    Value conditions; ///< Beside those on the sizes.
    Scalar factor;
    Scalar value;
    size_t products;
    size_t second_products = 1;
    bool stores_scores;
    /// Those that depend on neither a score nor a result, and are quicker made apart.
    Block other_checks;
};

/// `indices` are the scores'. `is_alone` says that no other sweep makes the same scores.
SweepCall describe_sweep(Formulas& formulas, Builder& host, const Safety& safety, Sweep sweep, const Values& indices,
                         const std::vector<Scores>& products, bool is_alone);

} // namespace krn::array::chains
