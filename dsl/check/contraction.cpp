#include "dsl/check/contraction.hpp"

#include <algorithm>

namespace krn::dsl::check {
namespace {

const Variable* variable_of(const Expr* expr) {
    const auto* name = expr->as<expr::Name>();
    return name != nullptr ? name->variable : nullptr;
}

/// Of a named array, a field of one or a transpose of one.
const Variable* named_array(const Expr* expr) {
    if (const auto* field = expr->as<expr::Field>()) return named_array(field->base);
    if (const auto* permute = expr->as<expr::Permute>()) return named_array(permute->array);
    return variable_of(expr);
}

bool cannot_fail(const Expr* expr) {
    if (const auto* measure = expr->as<expr::Measure>()) return named_array(measure->array) != nullptr;
    const auto* operation = expr->as<expr::Operation>();
    if (operation == nullptr) return is_simple(expr);
    if (abi::is_division(operation->op) && bits_of(operation->operands[1]).value_or(0) == 0) return false;
    return std::ranges::all_of(operation->operands, cannot_fail);
}

std::optional<Contraction> match(const Expr* sum, std::span<const Binder> indices, std::span<const Axis> axes) {
    const auto& node = *sum->as<expr::Reduce>();
    if (node.factor == nullptr || node.binders.empty() || sum->type->is_array()) return std::nullopt;
    const Survey sides[] = {Survey(node.element), Survey(node.factor)};
    Contraction found{.sum = sum};
    for (const Binder& binder : node.binders) {
        const std::optional<Axis> depth = axis_of(binder, indices);
        if (!depth || !sides[0].uses(*depth) || !sides[1].uses(*depth)) return std::nullopt;
        if (node.binders.size() > 1 && (depth->begin != nullptr || !axis_of(binder, node.binders))) return std::nullopt;
        found.depths.push_back(*depth);
    }
    if (indices.size() + found.depths.size() > abi::max_rank + 1) return std::nullopt;

    // The last index that one side has to itself goes along the rows of the result, as it does in memory.
    bool swapped = false;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        const bool first = sides[0].uses(*axis);
        const bool second = sides[1].uses(*axis);
        if (first != second && found.column == nullptr) {
            found.column = &*axis;
            swapped = first;
        } else if (first != second && found.row == nullptr && first != swapped) {
            found.row = &*axis;
        } else if (first || second) {
            found.batch.insert(found.batch.begin(), &*axis);
        }
    }
    if (found.row == nullptr) return std::nullopt;
    found.left = swapped ? node.factor : node.element;
    found.right = swapped ? node.element : node.factor;
    return found;
}

} // namespace

Survey::Survey(const Expr* expr, const std::function<bool(const Expr*)>& skip) {
    std::vector<const Variable*> own;
    VisitExpr expression;
    const VisitStmt statement = [&](const Stmt* stmt) {
        own.push_back(declared_by(stmt));
        for_parts(stmt, expression, statement);
    };
    expression = [&](const Expr* each) {
        if (skip && skip(each)) return;
        ++weight;
        if (const Variable* variable = variable_of(each)) names.insert(variable);
        if (const auto* with = each->as<expr::With>())
            for (const auto& [variable, value] : with->lets) own.push_back(variable);
        const auto* builtin = each->as<expr::Builtin>();
        pure &=
            each->as<expr::Atomic>() == nullptr && (builtin == nullptr || builtin->kind == expr::Builtin::Kind::Assert);
        reduces |= each->as<expr::Reduce>() != nullptr;
        if (const Function* callee = callee_of(each)) {
            pure &= callee->kind == Function::Kind::Device;
            for (const Parameter& parameter : callee->parameters) {
                pure &= parameter.access == abi::Access::Read;
                own.push_back(parameter.variable);
            }
            std::ranges::for_each(callee->body, statement);
        }
        for_operands(each, expression);
    };
    expression(expr);
    for (const Variable* variable : own) names.erase(variable);
}

std::optional<Axis> axis_of(const Binder& binder, std::span<const Binder> indices) {
    const auto is_fixed = [&](const Expr* bound) {
        if (bound == nullptr || !cannot_fail(bound)) return false;
        const Survey survey(bound);
        return std::ranges::none_of(indices, [&](const Binder& each) { return survey.names.contains(each.index); });
    };
    if (!binder.range) {
        if (!std::ranges::all_of(binder.sizes, is_fixed)) return std::nullopt;
        return Axis{&binder, nullptr, binder.sizes[0]};
    }
    const auto& [begin, end, step] = *binder.range;
    const bool from_zero = begin == nullptr || integer_of(begin) == 0;
    if ((step != nullptr && integer_of(step) != 1) || !(from_zero || is_fixed(begin)) || !is_fixed(end))
        return std::nullopt;
    return Axis{&binder, from_zero ? nullptr : begin, end};
}

std::vector<Contraction> find_contractions(const Expr* value, std::span<const Binder> indices,
                                           std::span<const Axis> axes) {
    std::vector<Contraction> found;
    const std::function<void(const Expr*, bool)> search = [&](const Expr* expr, bool guarded) {
        if (const auto* choice = expr->as<expr::Conditional>()) {
            search(choice->condition, guarded);
            search(choice->yes, true);
            search(choice->no, true);
        } else if (expr->as<expr::Operation>() || expr->as<expr::Call>() || expr->as<expr::Construct>()) {
            for_operands(expr, [&](const Expr* operand) { search(operand, guarded); });
        } else if (expr->as<expr::Reduce>()) {
            if (const auto contraction = match(expr, indices, axes)) found.emplace_back(*contraction).guarded = guarded;
        }
    };
    search(value, false);
    return found;
}

const Axis* axis_named(const Expr* expr, const Axes& axes) {
    const auto found = std::ranges::find(axes, variable_of(expr), [](const Axis* axis) { return axis->binder->index; });
    return found != axes.end() ? *found : nullptr;
}

const Variable* array_of_element(const Expr* expr, const Axes& axes) {
    const auto* element = expr->as<expr::Subscript>();
    if (element == nullptr || expr->type->is_array()) return nullptr;
    std::unordered_set<const Axis*> seen;
    for (const auto& subscript : element->subscripts) {
        const Expr* at = std::get<const Expr*>(subscript);
        if (const Axis* axis = axis_named(at, axes)) {
            if (!seen.insert(axis).second) return nullptr;
            continue;
        }
        const Survey survey(at);
        if (!cannot_fail(at) || std::ranges::any_of(axes, [&](const Axis* axis) { return survey.uses(*axis); }))
            return nullptr;
    }
    return named_array(element->base);
}

bool reads_as_many(const Expr* expr, const Axes& axes) {
    bool found = false;
    if (const auto* element = expr->as<expr::Subscript>()) {
        std::unordered_set<const Axis*> alone;
        for (const auto& subscript : element->subscripts) {
            const auto* at = std::get_if<const Expr*>(&subscript);
            if (at == nullptr) continue;
            const Survey survey(*at);
            const auto is_used = [&](const Axis* axis) { return survey.uses(*axis); };
            if (std::ranges::count_if(axes, is_used) == 1) alone.insert(*std::ranges::find_if(axes, is_used));
        }
        found = alone.size() == axes.size();
    }
    for_operands(expr, [&](const Expr* operand) { found = found || reads_as_many(operand, axes); });
    return found;
}

bool same_element(const Expr* a, const Expr* b) {
    const auto* first = a->as<expr::Subscript>();
    const auto* second = b->as<expr::Subscript>();
    const auto same = [](const Expr* x, const Expr* y) {
        return variable_of(x) != nullptr ? variable_of(x) == variable_of(y) : bits_of(x) && bits_of(x) == bits_of(y);
    };
    const auto index = [](const auto& subscript) { return std::get<const Expr*>(subscript); };
    return first != nullptr && second != nullptr && a->type == b->type && !a->type->is_array() &&
           same(first->base, second->base) &&
           std::ranges::equal(first->subscripts, second->subscripts, same, index, index);
}

} // namespace krn::dsl::check
