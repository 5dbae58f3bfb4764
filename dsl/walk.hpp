// Steps from one node of a checked program to the next.
#pragma once

#include "dsl/checked.hpp"

#include <functional>

namespace krn::dsl {

using VisitExpr = std::function<void(const Expr*)>;
using VisitStmt = std::function<void(const Stmt*)>;

/// The direct operands.
void for_operands(const Expr* expr, const VisitExpr& visit);
/// The expressions and the statements directly in a statement.
void for_parts(const Stmt* stmt, const VisitExpr& expression, const VisitStmt& statement);
/// Of a call or of a custom reduction, and otherwise null.
const Function* callee_of(const Expr* e);
/// Of a `let`, a `var` or a `view`, and otherwise null.
const Variable* declared_by(const Stmt* s);

} // namespace krn::dsl
