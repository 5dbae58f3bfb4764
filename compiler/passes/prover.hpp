#pragma once

#include "compiler/passes/intervals.hpp"

#include <boost/container/small_vector.hpp>

namespace krn::passes {

/// Decides conditions on integers from the conditions known to hold, by linear reasoning within a small budget.
class Prover {
public:
    /// A sum of multiples of values, in true integers. The last term is the value defined last.
    struct Linear {
        boost::container::small_vector<std::pair<ir::Value, Wide>, 6> terms;
        Wide constant = 0;
        /// `this * own + other * scale`
        Linear plus(const Linear& other, Wide scale, Wide own = 1) const;
        Wide coefficient(ir::Value value) const;
    };

    explicit Prover(const Intervals& intervals) : intervals(intervals) {}

    /// Whether the condition surely has that value.
    bool holds(ir::Value condition, bool wanted = true);
    bool at_least(ir::Value value, Wide bound);
    bool below(ir::Value value, Wide bound);
    void assume(ir::Value condition, bool truth = true);
    /// low <= value <= high
    void assume_between(ir::Value value, ir::Value low, ir::Value high);
    /// Within a For.
    void assume_index(ir::Value loop);
    const Linear& linear(ir::Value value);

    /// Forgets what is assumed during its life.
    class Scope {
    public:
        explicit Scope(Prover& prover) : prover(prover), facts(prover.facts.size()), truths(prover.truths.size()) {}
        Scope(const Scope&) = delete;
        ~Scope();

    private:
        Prover& prover;
        size_t facts;
        size_t truths;
    };

private:
    class Effort;

    const Intervals& intervals;
    std::unordered_map<ir::Value, Linear> linears;
    std::vector<Linear> facts; ///< Each is at least 0.
    std::unordered_map<ir::Value, std::vector<size_t>> facts_by_last_term;
    std::vector<std::pair<ir::Value, bool>> truths;
    unsigned budget = 0;
    bool proving = false;
    unsigned nesting = 0;

    Linear slack(ir::Value comparison, bool truth);
    void add_fact(Linear fact);
    void project(const Linear& fact);
    bool prove(const Linear& goal);
    bool search(Linear goal, unsigned depth);
    bool split_cases(const Linear& goal, unsigned depth);
    std::vector<Linear> definitions(ir::Value value, unsigned depth);
};

} // namespace krn::passes
