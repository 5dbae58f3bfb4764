#include "compiler/lower/gradients/functions.hpp"

#include "compiler/array/gradients/tangent/linearity.hpp"
#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/stages.hpp"
#include "compiler/lower/values/operands.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::lower {

using namespace dsl;

namespace {

bool is_real(Value leaf) { return abi::is_float(leaf->type); }

Values floats_of(Values leaves) {
    std::erase_if(leaves, std::not_fn(is_real));
    return leaves;
}

Instr* create(Context& cx, Kind kind, size_t blocks) {
    Instr* instr = cx.kernel.host.create(kind, Scalar::Void, {}, cx.b.where);
    instr->blocks.resize(blocks);
    return instr;
}

/// The same value, with each float taken through an Input. `inputs` gains the floats.
Operand as_inputs(Context& cx, const Operand& value, Values leaves, Values& inputs) {
    for (Value& leaf : leaves) {
        if (!is_real(leaf)) continue;
        inputs.push_back(leaf);
        leaf = cx.b.emit(Kind::Input, leaf->type, {leaf}, inputs.size() - 1);
    }
    return listed(cx, value.element, value.shape, std::move(leaves));
}

/// The gradients that the function's `@backward` gives, for the floats of the parameters that `has_gradient`.
Values run_rule(Context& cx, const Function& function, const std::vector<Operand>& arguments, Values seed,
                const std::vector<bool>& has_gradient) {
    const Function::Rule& rule = *function.rule;
    const Saved saved(cx);
    const SavedVariables variables(cx);
    --cx.differentiated;
    cx.point = nullptr;
    cx.in_library = function.in_library;
    uint64_t taken = 0;
    for (Value& leaf : seed)
        leaf = is_real(leaf) ? cx.b.emit(Kind::Input, leaf->type, {}, taken++) : cx.b.constant(leaf->type, 0);
    if (rule.seed) cx.bindings[rule.seed] = from_leaves(cx, function.result, seed);
    std::vector<Operand> places(arguments.size());
    for (size_t k = 0; k < arguments.size(); ++k) {
        cx.bindings[function.parameters[k].variable] = arguments[k];
        if (!rule.gradients[k]) continue;
        Operand& place = places[k] = local(cx, arguments[k].element, arguments[k].shape, rule.gradients[k]->name);
        for_each(cx, place.shape, [&](const Values& indices) { write(cx, place, indices, zero(cx, place.element)); });
        cx.bindings[rule.gradients[k]] = place;
    }
    const Operand result = evaluate(cx, rule.call);
    if (rule.call->type->kind != Type::Kind::Void) places[0] = result;
    Values gradients;
    for (size_t k = 0; k < arguments.size(); ++k)
        if (has_gradient[k]) std::ranges::copy(floats_of(all_leaves(cx, places[k])), std::back_inserter(gradients));
    return gradients;
}

/// Whether some argument of a call of the host's is in memory, or may follow from what the host has read there.
bool may_take_device_data(const std::vector<Operand>& arguments) {
    Values work;
    for (const Operand& argument : arguments) {
        if (argument.rank() > 0) return true;
        std::ranges::copy(floats_of(argument.leaves), std::back_inserter(work));
    }
    std::unordered_set<Value> seen;
    while (!work.empty()) {
        Value value = work.back();
        work.pop_back();
        if (value->kind == Kind::Load || value->kind == Kind::Extract || value->kind == Kind::Get) return true;
        if (seen.insert(value).second) std::ranges::copy(floats_of(value->operands), std::back_inserter(work));
    }
    return false;
}

/// Only device code is differentiated, so the host has a stage make a call that may matter, and waits for it.
Operand call_from_host(Context& cx, const Function& function, std::vector<Operand> arguments) {
    if (!may_take_device_data(arguments)) return inline_body(cx, function, arguments);
    for (Operand& argument : arguments)
        if (argument.view && !argument.view->storage->pointer)
            argument = listed(cx, argument.element, argument.shape, all_leaves(cx, argument));
    const Operand result = define(cx, function.result, {}, {}, [&](Point&, const Values&) {
        return all_leaves(cx, call_with_rule(cx, function, arguments));
    });
    return from_leaves(cx, function.result, at(cx, result));
}

} // namespace

void deepen(Context& cx, unsigned more) {
    cx.differentiated += more;
    if (cx.differentiated > most_rules_deep)
        cx.kernel.fail(cx.b.where, fmt::format("derivatives nest deeper than the limit of {}, where a `tangent` counts "
                                               "twice",
                                               most_rules_deep));
}

const Function::Rule& rule_of(Context& cx, const Function& function) {
    if (!function.rule->call)
        cx.kernel.fail(
            cx.b.where,
            fmt::format("the `@backward` of `{}` cannot serve a kernel that differentiates itself", function.name));
    return *function.rule;
}

Operand lower_gradient(Context& cx, const Expr* expr, const expr::Builtin& node) {
    if (cx.on_host) cx.kernel.fail(cx.b.where, "this runs only on the device, so put it in a `forall`");
    const Variable* variable = node.operands[1]->as<expr::Name>()->variable;
    const Operand point = cx.bindings.at(variable);
    Values leaves = all_leaves(cx, point);
    Instr* gradient = create(cx, Kind::Gradient, 1);
    Values inputs;
    cx.b.inside(gradient->blocks[0], [&] {
        const Saved saved(cx);
        deepen(cx, 1);
        cx.bindings[variable] = as_inputs(cx, point, leaves, inputs);
        cx.b.emit(Kind::Yield, Scalar::Void, {scalar(cx, node.operands[0])});
    });
    for (Value input : inputs) gradient->results.push_back(input->type);
    cx.b.append(gradient);
    unsigned next = 0;
    for (Value& leaf : leaves) leaf = is_real(leaf) ? cx.b.extract(gradient, next++) : cx.b.constant(leaf->type, 0);
    return from_leaves(cx, expr->type, leaves);
}

Operand lower_no_grad(Context& cx, const expr::Builtin& node) {
    const Operand value = evaluate(cx, node.operands[0]);
    return map(cx, value.element, {value}, [&cx](const std::vector<Values>& operands) {
        Values leaves = operands[0];
        for (Value& leaf : leaves)
            if (is_real(leaf) && cx.differentiated != 0) leaf = cx.b.pure(Kind::Detach, leaf->type, {leaf});
        return leaves;
    });
}

Operand call_with_rule(Context& cx, const Function& function, std::vector<Operand> arguments) {
    if (cx.on_host) return call_from_host(cx, function, std::move(arguments));
    const Function::Rule& rule = rule_of(cx, function);
    std::vector<bool> has_gradient;
    std::vector<Values> given(arguments.size());
    for (size_t k = 0; k < arguments.size(); ++k) {
        has_gradient.push_back(rule.gradients[k] || (k == 0 && rule.call->type->kind != Type::Kind::Void));
        if (!has_gradient[k]) continue;
        given[k] = all_leaves(cx, arguments[k]);
        arguments[k] = listed(cx, arguments[k].element, arguments[k].shape, given[k]);
    }
    Instr* instr = create(cx, Kind::Rule, 2);
    instr->text = function.name;
    instr->number = function.in_library ? array::rule_of_library : 0;
    Values leaves;
    std::vector<Value> others; ///< A Variable for each scalar of the result that is no float.
    for (int64_t k = *fixed_count(fixed_shape(cx, function.result)); k > 0; --k)
        for (const abi::Leaf& leaf : leaves_of(cx, function.result->element_or_self()))
            others.push_back(abi::is_float(leaf.type) ? nullptr : cx.b.variable(leaf.type));
    cx.b.inside(instr->blocks[0], [&] {
        std::vector<Operand> inputs = arguments;
        for (size_t k = 0; k < inputs.size(); ++k)
            if (has_gradient[k]) inputs[k] = as_inputs(cx, arguments[k], given[k], instr->operands);
        leaves = all_leaves(cx, inline_body(cx, function, inputs));
        for (size_t k = 0; k < leaves.size(); ++k)
            if (others[k]) cx.b.set(others[k], leaves[k]);
        for (Value leaf : cx.b.emit(Kind::Yield, Scalar::Void, floats_of(leaves))->operands)
            instr->results.push_back(leaf->type);
    });
    cx.b.inside(instr->blocks[1], [&] {
        Values gradients = run_rule(cx, function, arguments, leaves, has_gradient);
        for (size_t k = 0; k < gradients.size(); ++k) gradients[k] = cx.b.cast(gradients[k], instr->operands[k]->type);
        cx.b.emit(Kind::Yield, Scalar::Void, gradients);
    });
    cx.b.append(instr);
    unsigned next = 0;
    for (size_t k = 0; k < leaves.size(); ++k)
        leaves[k] = others[k] ? cx.b.get(others[k]) : cx.b.extract(instr, next++);
    return from_leaves(cx, function.result, leaves);
}

} // namespace krn::lower
