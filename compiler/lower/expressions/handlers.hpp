// One function for each kind of expression, in the file that its heading names. `dispatch` picks among them.
#pragma once

#include "compiler/lower/context.hpp"

namespace krn::lower {

// arithmetic.cpp
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Operation& node);
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Conjugate& node);

// views.cpp
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Field& node);
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Subscript& node);
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Measure& node);
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Permute& node);
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Reshape& node);

// calls.cpp
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Call& node);

// builtins.cpp
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Atomic& node);
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Builtin& node);

// ../reductions/stages.cpp
Operand lower(Context& cx, const Expr* expr, const dsl::expr::Reduce& node);

} // namespace krn::lower
