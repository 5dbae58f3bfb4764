// Questions about the checked program.
#pragma once

#include "dsl/walk.hpp"

#include <unordered_map>
#include <unordered_set>

namespace krn::lower {

using Variables = std::unordered_set<const dsl::Variable*>;

/// The variable that a place lies in, or null if `expr` is no place.
const dsl::Variable* root_of(const dsl::Expr* expr);
/// Whether a `return` stands under a condition or in a loop.
bool returns_early(const dsl::Block& body);
bool has_fixed_size(const dsl::Type* type);

/// Decides which of a kernel's values the host can compute without waiting for the device.
class Placement {
public:
    /// Places the variables of one inlined kernel, once its parameters are placed.
    void place_locals(const dsl::Block& body);
    void place(const dsl::Variable* variable, bool on_device);
    bool on_device(const dsl::Variable* variable) const { return device.contains(variable); }
    bool on_device(const dsl::Expr* expr);
    /// Whether evaluating it may print, call foreign code or change what another expression reads.
    bool has_effects(const dsl::Expr* expr);
    bool has_effects(const dsl::Function* function);
    bool may_fail(const dsl::Function* function) { return summarise(function).may_fail; }
    /// What a lambda uses of the code around it, in the order of their declarations.
    std::vector<const dsl::Variable*> captures(const dsl::Function* function);
    /// Whether it takes an address or uses an atomic, so that a computed array cannot stand for one in memory.
    bool needs_places(const dsl::Function* function) { return summarise(function).needs_places; }
    /// Adds every variable that `expr` names, with those that its lambdas capture.
    void collect_names(const dsl::Expr* expr, Variables& names);

private:
    struct Summary {
        Variables captures;
        Variables unused; ///< The array parameters of which only the shapes matter.
        bool needs_device = false;
        bool needs_places = false;
        bool has_effects = false; ///< Other than through its parameters.
        bool may_fail = false;
        bool operator==(const Summary&) const = default;
    };
    /// Visits the operands, but for named arrays of which only the shape or the strides matter.
    void for_used_operands(const dsl::Expr* e, const dsl::VisitExpr& visit);

    Variables device;
    std::unordered_map<const dsl::Function*, Summary> summaries;
    std::unordered_map<const dsl::Expr*, bool> answers;
    std::unordered_map<const dsl::Expr*, bool> effects;
    /// Variables that have gone to the device, and whose readers have not yet followed.
    std::vector<const dsl::Variable*> moved;

    /// While a recursive kernel is being summarised, it and the kernels met since. Their summaries may still grow.
    std::vector<const dsl::Function*> unsettled;

    const Summary& summarise(const dsl::Function* function);
    Summary gather(const dsl::Function* function);
    bool decide(const dsl::Expr* expr);
    void follow(const dsl::Stmt* stmt, bool in_launch);
    void scan_writes(const dsl::Expr* expr);
    void move_to_device(const dsl::Variable* variable);
};

} // namespace krn::lower
