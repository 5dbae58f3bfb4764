// Makes a chain's loads harmless wherever they are made, and sorts its checks into those that the host can foresee and
// those that the device must make.
#pragma once

#include "compiler/array/chains/formulas.hpp"

#include <set>

namespace krn::array::chains {

class Safety {
public:
    /// `accesses` are all the Loads and Stores. It writes host code through `host`.
    Safety(Formulas& formulas, Builder& host, const std::vector<Formulas::Guarded>& accesses,
           const std::vector<Formulas::Guarded>& checks);

    /// All this holds only if the host finds these true.
    Value conditions;

    /// The check with its guard made part of its condition, or null if it need not be made.
    Instr* remaining(const Formulas::Guarded& check) const;
    bool is_inside(Value subscript, Value size) const { return inside.contains({subscript, size}); }
    /// A rule for a Substitution: it turns Subscripts into arithmetic, in which one that is out of range counts as 0.
    /// `amend` may first change the subscripts.
    Value position(Substitution& substitution, Value value, const std::function<void(Values&)>& amend = {}) const;

private:
    Formulas& formulas;
    std::set<std::pair<Value, Value>> inside;
    std::unordered_set<Value> foreseen;
    std::unordered_set<Value> always_checked;

    bool is_worth_foreseeing(Value value, Value guard) const;
    Value with_factors(Value size, unsigned room) const;
};

} // namespace krn::array::chains
