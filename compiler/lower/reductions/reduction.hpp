// One reduction's terms and operation, however it comes to run.
#pragma once

#include "compiler/lower/context.hpp"

namespace krn::lower {

/// Within an element of a larger array, a reduction this short is a loop in the thread that needs it.
constexpr int64_t short_extent = 16;

class Reduction {
public:
    using Which = dsl::expr::Reduce::Kind;

    Reduction(Context& cx, const Expr* expr, const dsl::expr::Reduce& node)
        : expr(expr), node(node), type(node.element->type->element_or_self()), is_unrounded(node.kind == Which::Custom),
          cx(cx), b(cx.b) {}

    const Expr* const expr;
    const dsl::expr::Reduce& node;
    const Type* const type;
    bool is_unrounded;           ///< Its 16-bit floats are carried in f32.
    std::vector<Operand> arrays; ///< With no generator: the element, and the factor.
    Values shape;
    std::optional<Span> searched;    ///< The index of ArgMin and ArgMax.
    std::optional<Scalar> rounds_to; ///< The type of the factors of a product of 16-bit matrices.

    bool finds_index() const;
    bool sums_floats() const;
    bool has_fixed_order() const;
    /// Its derivative is the mean over the terms that equal it, which no one step of a loop can tell.
    bool shares_ties() const;
    Values widened(Values leaves);
    Values identity();
    Values combine(const Values& left, const Values& right);
    Operand finish(const Values& results);
    void prepare_arrays();
    /// The element at these trips, followed by its factor or its position.
    Values element(const Values& trips);
    /// `origin` is what the factor is known to equal.
    Value rounded_factor(Value origin, Value factor);

private:
    Context& cx;
    Builder& b;

    Values carried(const Values& leaves);
    Values better(const Values& left, const Values& right);
};

} // namespace krn::lower
