// Writes a factor's code for a *run*: a few neighbouring elements, which share what they can and are loaded at once.
#pragma once

#include "compiler/array/products/formula.hpp"
#include "compiler/lower/kernels/handover.hpp"

namespace krn::lower {

/// The widest load, in bytes.
constexpr int64_t piece_bytes = 16;

class Run {
public:
    /// `points` has, for each element, a value of the piece for each of the stage's indices that the factor uses.
    /// `late` has the indices that change within the library's inner loop.
    Run(const Kernel& kernel, Piece& piece, Builder& host, const Formula& formula, std::vector<Values> points,
        IndexSet late);

    /// A Bool of the host's. The code that has been written is right only if it holds.
    Value conditions;

    /// The elements, in a type that has all their values.
    Values elements(Value term, Scalar type);
    /// Whether `elements` has taken this Load's scalars from one aligned stretch of memory, under one guard.
    bool is_wide(Value load) const { return wide.contains(load); }
    /// If the elements are one wide load's scalars as they are, or else all 0: their address, and how many bytes to
    /// copy from there. Otherwise nothing.
    Values locate(Value term, Scalar type);
    /// Where a Load's first scalar lies.
    Value address_of(Value load);

private:
    /// Each element's is the sum of a part that the library's inner loop does not change, and one of its own.
    struct Positions {
        Value early;
        Values rest;
    };
    /// The elements are this Load's if the piece's `wanted` holds, and otherwise 0.
    struct Copy {
        Value load = nullptr;
        Value wanted = nullptr;
    };
    const Kernel& kernel;
    Piece& piece;
    Builder& b;
    Builder& host;
    const Formula& formula;
    const std::vector<Values> points;
    const IndexSet late;
    Polynomials of_terms;
    Polynomials of_values;
    std::unordered_map<Value, Values> known;
    std::unordered_set<Value> naturals; ///< Values of the piece that are not negative.
    std::unordered_set<Value> wide;

    const Values& values(Value term);
    Value compute(Value term, Values operands);
    Value divide(Op op, Value dividend, int64_t divisor);
    Value value_of(const Polynomial& sum);
    Value small_to_float(Value integer, Interval range, Scalar type);
    Positions positions(Value load);
    Values load(Value term);
    Copy copy_of(Value term, Scalar type);
    bool is_shared(Value term);
    Value without_padding(Value term) const;
    Value widened_load(Value term) const;
};

} // namespace krn::lower
