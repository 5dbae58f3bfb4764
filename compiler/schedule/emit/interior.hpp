// Arithmetic on indices as it goes away from the edges of a task's axes. A test such as `i > 0`, a `clamp` or a
// `mod(i + 1, n)` is replaced by its usual outcome, and `guard` gives the condition under which all of that is right.
// So a wrong guess costs speed, and never a result.
#pragma once

#include "compiler/ir/builder.hpp"
#include "compiler/ir/intervals.hpp"
#include "compiler/ir/polynomial.hpp"

#include <unordered_set>

namespace krn::schedule {

using namespace ir;

/// `a / n` is `mul_hi(2 * a, factor) >> shift` for each `a` from 0 to 2^31 - 1. Both are U32.
struct Reciprocal {
    Value factor;
    Value shift;
    /// For a divisor from 1 to `narrow_limit`.
    static Reciprocal of(Builder& b, Value divisor);
    /// A U32.
    Value quotient(Builder& b, Value dividend) const;
};

class Interior {
public:
    /// Along this axis a block of `size` points starts at about `atom * scale`.
    struct Axis {
        Value atom;
        int64_t scale;
        int64_t size;
        Value extent;
    };

    /// `lane`, if any, is a term of an index, and counts the threads that must all take the same side of the guard.
    Interior(Builder& b, std::vector<Axis> axes, Value lane = nullptr);

    std::unordered_map<Value, Reciprocal> reciprocals; ///< By their divisors.

    const Polynomial& polynomial(Value value) { return polynomials.of(value); }
    /// Simplifies an operation whose operands come from the indices and the host's values alone, or gives null.
    Value simplify(Op op, const Values& operands);
    /// Makes such a condition part of the guard.
    void require(Value condition);
    bool moves(Value value);
    /// Builds the condition in the current block, which must be the one that this was made in.
    Value guard();

private:
    using Terms = decltype(Polynomial::terms);
    struct Before {
        bool operator()(const Terms& a, const Terms& b) const;
    };
    struct Division {
        Value quotient;
        Value rest;
    };

    Builder& b;
    const std::vector<Axis> axes;
    Value lane;
    const Intervals intervals;
    const size_t first_id; ///< Older values stand before the guard.
    Polynomials polynomials;
    /// Each sum of terms, plus its constant, is at least 0.
    std::map<Terms, int64_t, Before> assumed;
    std::map<Terms, int64_t, Before> certain;
    Values required;
    std::unordered_set<Value> results; ///< Of divisions by reciprocals.
    std::unordered_map<Value, bool> moving;
    std::unordered_map<Value, Value> copies;

    const Axis* axis_of(Value atom) const;
    bool is_exact(const Polynomial& sum) const;
    bool is_usual(const Polynomial& gap);
    bool is_certain(const Polynomial& gap) const;
    Polynomial roughly(const Polynomial& sum);
    void assume(const Polynomial& gap);
    std::optional<bool> decide(const Polynomial& gap);
    Value compare(Op op, const Polynomial& gap);
    std::optional<Division> divide(Op op, Value dividend, Value divisor);
    std::optional<Division> divide_by_reciprocal(Op op, Value dividend, Value divisor);
    Value build(const Polynomial& sum);
    Value copy_out(Value value);
};

} // namespace krn::schedule
