// Finds the conditions by which a sweep masks its scores, and tells by interval arithmetic how they stand in a block.
#pragma once

#include "compiler/array/chains/sweep.hpp"

namespace krn::array::chains {

class Masks {
public:
    /// `checks` are those that are made for each score. The `moving` indices vary within a block.
    Masks(Formulas& formulas, const Sweep& sweep, const Block& checks, IndexSet moving);

    /// The greatest level in an empty block.
    double floor;
    IndexSet depends = 0;
    /// The conditions on data without which a score does not count, or null. Only a look at each score can tell them.
    Value shows = nullptr;
    /// Whether a key has a weight other than 0 even where it is masked, as it may if its data are not finite.
    Value leaks;

    /// `to_block` puts each index in terms of those of `block`, which run over its rows and its keys. Gives two Bools:
    /// that no score of the block counts, and that all of `settled` hold in it. It settles the `usual`
    /// conditions too, where it can.
    std::pair<Value, Value> cover(Substitution& to_block, Stage& block, const Values& usual);
    /// The value that each of these has in a full block. `cover` finds them.
    std::unordered_map<Value, Value> settled;

private:
    struct Mask {
        Value condition;
        bool passes;  ///< Its value where the score is used.
        bool empties; ///< Elsewhere the sweep has nothing to do.
    };
    Formulas& formulas;
    std::vector<Mask> masks;
    std::unordered_set<Value> surveyed; ///< The parts of `shows`.

    void find_data(Value condition, bool wanted, IndexSet moving, unsigned room);
    Value always(Value condition, bool wanted, Substitution& to_block, Stage& block, unsigned room);
    Value settle(Value condition, bool wanted, Substitution& to_block, Stage& block, unsigned room);
};

} // namespace krn::array::chains
