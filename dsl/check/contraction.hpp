// Recognises the sums of a statement in index notation that are matrix products.
#pragma once

#include "dsl/check/value.hpp"

#include <unordered_set>

namespace krn::dsl::check {

/// An index that runs from `begin` up to `end`, in steps of 1.
struct Axis {
    const Binder* binder;
    const Expr* begin; ///< Null for 0.
    const Expr* end;
};
using Axes = std::vector<const Axis*>;

/// Nothing if the range has a step, or if evaluating its ends could fail or depends on one of `indices`.
std::optional<Axis> axis_of(const Binder& binder, std::span<const Binder> indices);

/// What evaluating an expression involves, in the functions that it calls too.
struct Survey {
    /// It does not look into a node for which `skip` holds.
    explicit Survey(const Expr* expr, const std::function<bool(const Expr*)>& skip = nullptr);
    bool uses(const Axis& axis) const { return names.contains(axis.binder->index); }

    std::unordered_set<const Variable*> names; ///< Those that are declared outside it.
    uint64_t weight = 0;
    bool pure = true;
    bool reduces = false;
};

/// `sum(left * right for depths)`, where `row` is used on the left alone and `column` on the right alone.
struct Contraction {
    const Expr* sum;
    const Expr* left;
    const Expr* right;
    std::vector<Axis> depths; ///< If there are several, all begin at 0.
    const Axis* row;
    const Axis* column;
    Axes batch;   ///< The other indices that it uses.
    bool guarded; ///< It stands in a side of a `?:`, so the statement may never reach it.

    /// The dimensions of a batch of matrices.
    Axes over(const Axis* rows, const Axis* columns) const {
        Axes all = batch;
        all.insert(all.end(), {rows, columns});
        return all;
    }
};

/// `axes` are those of `indices`, the statement's. Sums within other sums are left alone.
std::vector<Contraction> find_contractions(const Expr* value, std::span<const Binder> indices,
                                           std::span<const Axis> axes);

/// The axis whose index `expr` is, or null.
const Axis* axis_named(const Expr* expr, const Axes& axes);
/// If `expr` is an element of a named array, in which each of `axes` is at most one whole subscript and the other
/// subscripts neither vary nor can fail: that array's variable.
const Variable* array_of_element(const Expr* expr, const Axes& axes);
/// Whether `expr` reads an array with a dimension for each of `axes`, so that all its values would take no more room.
bool reads_as_many(const Expr* expr, const Axes& axes);
/// Whether both pick the same element of one named array.
bool same_element(const Expr* a, const Expr* b);

} // namespace krn::dsl::check
