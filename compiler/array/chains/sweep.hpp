// The reductions that one pass along the rows of the scores can make together.
//
// A sum may use the row's greatest `level`, and any other result of the sweep, if its term is a product of three
// things: what does not depend on the results, `exp(rate * level + what is the same along the row)`, and what is the
// same along the row. The library then sums about the greatest level so far, and the rest is one factor at the end.
#pragma once

#include "compiler/array/chains/formulas.hpp"

namespace krn::array::chains {

/// One product of matrices.
struct Scores {
    Value score; ///< Stands for its element.
    Value left;
    Value right;
    Value depth; ///< The summed index.
};

struct Sweep {
    Sweep(Formulas& formulas, Value key, Scalar type);

    Value key;   ///< The index that it runs along.
    Scalar type; ///< Of the scores.

    /// One scalar of the reductions that the library carries for a row.
    struct Leaf {
        Value term;
        Value start;
        Value own; ///< These two stand for two of its values, and the last is their combination.
        Value other;
        Value joined;
        bool decays = false;
    };
    std::vector<Leaf> leaves;

    /// Null unless some sum decays. `top` is then the Load that stands for the greatest level.
    Value level = nullptr;
    Value top = nullptr;
    Value rate = nullptr;
    Value decay; ///< Stands for `exp(rate * (level - the greatest so far))`.

    /// The second product, if there is one, is the sum of `weight * value`.
    Value column = nullptr;
    Value weight = nullptr;
    Value value = nullptr;
    Values includes; ///< It leaves out a term, even one that is not finite, unless all these hold.
    Value total;     ///< Stands for its element.

    /// A further second product, which `twins_of` has taken from another sweep.
    struct Twin {
        Value column;
        Value weight;
        Value value;
        Value total;
    };
    std::optional<Twin> twin;

    /// For each Load that stands for a result: its formula in `own`, `top`, `total` and other results.
    std::unordered_map<Value, Value> results;
    Block stores;
    Block score_stores; ///< Those that are made for each score. A sweep that has any has no others.
    std::vector<Formulas::Guarded> checks;

    /// Each returns false, and changes nothing, if the terms need a later sweep. `loads` are to stand for the results.
    bool add_reduction(Formulas& formulas, const Stage& stage, const Values& terms, const Values& loads);
    bool add_product(Formulas& formulas, Value index, Value term, Value load);
    /// Gives what stands for the score at one key of the row.
    Value add_pick(Formulas& formulas, Value score, Value place);
    Value add_leaf(Formulas& formulas, Op op, Value term, bool decays = false);

    void add_search(Formulas& formulas, bool is_least, const Values& terms, const Values& loads);

    std::vector<std::pair<Value, Value>> maxima; ///< The terms and the results that may serve as `level` and `top`.
    std::unordered_set<Value> decaying;          ///< Results.
};

/// Whether neither touches what the other stores.
bool are_independent(Formulas& formulas, const Sweep& first, const Sweep& second, const std::vector<Scores>& products);

/// One sweep for two independent ones, if each only makes a second product along the same index.
std::optional<Sweep> twins_of(const Sweep& first, const Sweep& second);

} // namespace krn::array::chains
