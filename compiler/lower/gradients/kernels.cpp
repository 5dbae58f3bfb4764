#include "compiler/lower/gradients/kernels.hpp"

#include "compiler/array/gradients/tangent/linearity.hpp"
#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/gradients/functions.hpp"
#include "compiler/lower/kernels/kernel_calls.hpp"
#include "compiler/lower/stages.hpp"
#include "compiler/lower/values/operands.hpp"
#include "compiler/lower/values/order.hpp"

#include <algorithm>

namespace krn::lower {

using namespace dsl;

namespace {

using Mode = expr::Call::Mode;

Scalar widened(Scalar type) { return is_half(type) ? Scalar::F32 : type; }

bool holds_floats(Context& cx, const Type* element) {
    return std::ranges::any_of(leaves_of(cx, element), [](const abi::Leaf& leaf) { return abi::is_float(leaf.type); });
}

Value pointer_of(const Operand& operand) { return operand.view ? operand.view->storage->pointer : nullptr; }

/// The derivatives of a dense root: memory with the same indices, for each type of float in its element.
class Derivatives {
public:
    Derivatives(Context& cx, const Operand& primal, const std::string& name)
        : cx(cx), element(primal.element), shape(primal.shape) {
        for (const abi::Leaf& leaf : leaves_of(cx, element)) {
            if (!abi::is_float(leaf.type)) continue;
            const uint64_t size = abi::size_of(widened(leaf.type));
            const uint64_t scale = size / abi::size_of(leaf.type);
            Value& array = arrays[leaf.type];
            if (!array) {
                Value pointer = cx.kernel.allocate(cx.b, name, shape, element->size * scale, size);
                cx.kernel.roots.at(pointer).made_by_compiler = true;
                cx.kernel.roots.at(pointer).packing = {{}, element->size * scale, element->alignment * scale};
                array = Layout{pointer, cx.b.i64(0), shape, primal.view->strides}.array(cx.b);
            }
            cx.kernel.roots.at(array->operands[0]).packing.leaves.push_back({widened(leaf.type), leaf.offset * scale});
        }
    }

    void pair_with(const Operand& primal, Instr* region) const {
        for (const auto& [type, array] : arrays) {
            region->operands.insert(region->operands.end(), {primal.view->window->array, array});
            region->results.push_back(type);
        }
    }

    void clear() const {
        for (const auto& [type, array] : arrays) cx.b.emit(Kind::Zero, Scalar::Void, {array->operands[0]});
    }

    /// Sets them to the floats of `value`, or adds those.
    void take(const Operand& value, bool adds = false) const {
        require_fit(cx, shape, value);
        const Operand ready = repeatable(cx, value);
        Stage& stage = cx.kernel.add_stage(Stage::Role::Update, shape, cx.b.where);
        Point point;
        in_stage(cx, stage, Stage::Body, &point, [&] {
            Values leaves = at(cx, ready, stage.indices);
            const std::vector<Slot> slots = slots_at(stage.indices);
            for (const Slot& slot : slots) {
                Value& leaf = leaves[slot.leaf] = cx.b.cast(leaves[slot.leaf], slot.type);
                if (adds) leaf = cx.b.add(cx.b.load(slot.type, slot.pointer, slot.index), leaf);
            }
            for (const Slot& slot : slots) cx.b.store(slot.pointer, slot.index, leaves[slot.leaf]);
        });
        finish_stage(cx, stage);
    }

    /// Writes them to the floats of `place`, or adds them there. Its other scalars are kept if `keeps`, and else 0.
    void give(const Operand& place, bool adds, bool keeps) const {
        update(cx, place, [&](Point&, const Values& indices) {
            Values leaves = keeps ? at(cx, place, indices) : zero(cx, place.element);
            for (const Slot& slot : slots_at(indices)) {
                Value own = cx.b.load(slot.type, slot.pointer, slot.index);
                leaves[slot.leaf] = adds ? cx.b.add(cx.b.cast(leaves[slot.leaf], slot.type), own) : own;
            }
            return leaves;
        });
    }

private:
    struct Slot {
        size_t leaf;
        Scalar type;
        Value pointer;
        Value index;
    };

    Context& cx;
    const Type* element;
    Values shape;
    std::map<Scalar, Value> arrays;

    std::vector<Slot> slots_at(const Values& indices) const {
        Builder& b = cx.b;
        std::vector<Slot> slots;
        const std::vector<abi::Leaf>& leaves = leaves_of(cx, element);
        for (size_t k = 0; k < leaves.size(); ++k) {
            if (!abi::is_float(leaves[k].type)) continue;
            Value array = arrays.at(leaves[k].type);
            const unsigned size = abi::size_of(leaves[k].type);
            Value first = b.mul(subscript(b, array, indices), b.i64(element->alignment / size));
            slots.push_back(
                {k, widened(leaves[k].type), array->operands[0], b.add(first, b.i64(leaves[k].offset / size))});
        }
        return slots;
    }
};

/// The arguments of a region, each of which that matters is a dense root of its own while the region runs.
class Isolated {
public:
    Isolated(Context& cx, std::vector<Given>& given, const std::vector<bool>& is_paired, Kind kind)
        : region(cx.kernel.host.create(kind, Scalar::Void, {}, cx.b.where)), derivatives(is_paired.size()), cx(cx),
          given(given), originals(given) {
        for (size_t k = 0; k < is_paired.size(); ++k) {
            Given& own = given[k];
            if (!is_paired[k] && !own.is_written) continue;
            own.operand =
                stands_alone(k) ? as_whole_array(cx, own.operand) : stored(cx, own.operand, own.variable->name);
            own.on_device = true;
            const Type* element = own.operand.element;
            cx.kernel.roots.at(pointer_of(own.operand)).packing = {leaves_of(cx, element), element->size,
                                                                   element->alignment};
            if (!is_paired[k]) continue;
            derivatives[k].emplace(cx, own.operand, "d" + own.variable->name);
            derivatives[k]->pair_with(own.operand, region);
        }
        for (size_t k = 0; k < is_paired.size(); ++k)
            if (!is_paired[k] && given[k].is_written) region->operands.push_back(given[k].operand.view->window->array);
    }

    Instr* const region;
    std::vector<std::optional<Derivatives>> derivatives;

    /// Appends the region, and copies back what it wrote.
    void finish() const {
        cx.b.append(region);
        for (size_t k = 0; k < derivatives.size(); ++k)
            if (given[k].is_written && pointer_of(given[k].operand) != pointer_of(originals[k].operand))
                update(cx, originals[k].operand, given[k].operand);
    }

private:
    Context& cx;
    const std::vector<Given>& given;
    const std::vector<Given> originals;

    /// Whether it lies densely from the start of a root that nothing else in the call can reach.
    bool stands_alone(size_t k) const {
        const Operand& own = originals[k].operand;
        Value pointer = pointer_of(own);
        if (!pointer || (pointer->kind != Kind::Parameter && pointer->kind != Kind::Allocate) ||
            own.view->offset->integer() != 0 ||
            own.view->strides != dense(cx, own.element, own.shape, {}).view->strides)
            return false;
        // A field may lie as its own array would, and an outer region has the root by its whole element.
        const Packing& packing = cx.kernel.roots.at(pointer).packing;
        if (packing.bytes != 0 && (packing.bytes != own.element->size || packing.alignment != own.element->alignment))
            return false;
        for (size_t other = 0; other < originals.size(); ++other) {
            const Given& each = originals[other];
            const bool is_opaque = other >= derivatives.size() && each.on_device && !each.operand.view;
            if (other != k && (is_opaque || pointer_of(each.operand) == pointer)) return false;
        }
        return true;
    }
};

/// Runs the kernel that `@backward` names, on gradients of the parameters' own types.
void run_rule(Context& cx, const Function& function, const std::vector<Given>& seen, const Isolated& isolated) {
    const Function::Rule& rule = *function.rule;
    const auto& call = *rule.call->as<expr::Call>();
    const Saved saved(cx);
    const SavedVariables variables(cx);
    --cx.differentiated;
    cx.in_library = function.in_library;
    std::vector<Operand> gradients(function.parameters.size());
    for (size_t k = 0; k < gradients.size(); ++k) {
        const Parameter& parameter = function.parameters[k];
        cx.bindings[parameter.variable] = seen[k].operand;
        cx.placement.place(parameter.variable, seen[k].on_device);
        if (!rule.gradients[k]) continue;
        gradients[k] = temporary(cx, seen[k].operand.element, seen[k].operand.shape, rule.gradients[k]->name);
        cx.bindings[rule.gradients[k]] = gradients[k];
        cx.placement.place(rule.gradients[k], true);
        const auto passed = std::ranges::find(call.arguments, rule.gradients[k], root_of) - call.arguments.begin();
        const bool is_filled = call.function->in_library && passed < std::ssize(call.arguments) &&
                               call.function->parameters[passed].access == abi::Access::Out;
        if (parameter.access != abi::Access::Read)
            isolated.derivatives[k]->give(gradients[k], false, false);
        else if (!is_filled)
            cx.b.emit(Kind::Zero, Scalar::Void, {pointer_of(gradients[k])});
    }
    call_kernel(cx, call);
    for (size_t k = 0; k < gradients.size(); ++k) {
        if (!rule.gradients[k]) continue;
        const abi::Access access = function.parameters[k].access;
        const Type* element = gradients[k].element;
        // Transposed, a Zero would clear the tangent of all the root, of which the argument may be only the start.
        if (access == abi::Access::Out)
            isolated.derivatives[k]->take(from_leaves(cx, element, zero(cx, element)));
        else
            isolated.derivatives[k]->take(gradients[k], access == abi::Access::Read);
    }
}

/// Whether running it a second time would be seen, or might go another way.
bool is_unrepeatable(const Function& function, std::unordered_set<const Function*>& seen) {
    bool found = function.kind == Function::Kind::Host;
    const VisitExpr expression = [&](const Expr* e) {
        const auto* builtin = e->as<expr::Builtin>();
        found |= e->as<expr::Atomic>() || (builtin && builtin->kind == expr::Builtin::Kind::Print);
        if (const Function* callee = callee_of(e); callee && !callee->in_library && seen.insert(callee).second)
            found |= is_unrepeatable(*callee, seen);
        for_operands(e, expression);
    };
    const VisitStmt statement = [&](const Stmt* s) {
        // An atomic whose old value is dropped does the same each time.
        const auto* alone = s->as<stmt::Evaluate>();
        if (alone && alone->value->as<expr::Atomic>()) return for_operands(alone->value, expression);
        for_parts(s, expression, statement);
    };
    std::ranges::for_each(function.body, statement);
    return found;
}

/// Calls the instance that `run_differentiated` lowers, from the first values of what it writes.
void call_differentiated(Context& cx, const Function& function, std::vector<Given> seen, const Isolated& isolated,
                         Mode mode) {
    const Saved saved(cx);
    cx.differentiated = 0;
    const size_t first = seen.size();
    for (size_t k = 0; k < function.parameters.size(); ++k) {
        const Variable* variable = seen[k].variable;
        if (seen[k].is_written) seen[k].operand = stored(cx, seen[k].operand, variable->name);
        if (!isolated.derivatives[k]) continue;
        const Operand gradient = temporary(cx, seen[k].operand.element, seen[k].operand.shape, "d" + variable->name);
        isolated.derivatives[k]->give(gradient, false, false);
        seen.push_back({variable, gradient, true, true, mode == Mode::Tangent});
    }
    run_kernel(cx, function, seen);
    for (size_t next = first; const std::optional<Derivatives>& each : isolated.derivatives)
        if (each) each->take(seen[next++].operand);
}

} // namespace

bool run_differentiated(Context& cx, const Function& function, const std::vector<Given>& others, bool are_tangents) {
    std::vector<Given> given;
    std::vector<const Given*> gradients;
    std::vector<bool> is_paired;
    for (const Parameter& parameter : function.parameters) {
        const Variable* variable = parameter.variable;
        const auto gradient = std::ranges::find(others, variable, &Given::variable);
        is_paired.push_back(gradient != others.end());
        gradients.push_back(is_paired.back() ? &*gradient : nullptr);
        given.push_back({variable, cx.bindings.at(variable), cx.placement.on_device(variable),
                         parameter.access != abi::Access::Read});
    }
    if (std::ranges::count(is_paired, true) == 0) return false;
    std::ranges::copy_if(others, std::back_inserter(given),
                         [&](const Given& each) { return std::ranges::count(gradients, &each) == 0; });
    const Isolated isolated(cx, given, is_paired, are_tangents ? Kind::Tangent : Kind::Backward);
    for (size_t k = 0; k < gradients.size(); ++k)
        if (gradients[k]) isolated.derivatives[k]->take(gradients[k]->operand);
    isolated.region->blocks.resize(1);
    cx.b.inside(isolated.region->blocks[0], [&] {
        const Saved saved(cx);
        deepen(cx, rules_deep(are_tangents ? Mode::Tangent : Mode::Backward));
        for (const Given& each : given) cx.bindings[each.variable] = each.operand;
        cx.placement.place_locals(function.body);
        Frame frame;
        run_body(cx, function.body, frame);
    });
    cx.b.append(isolated.region);
    for (size_t k = 0; k < gradients.size(); ++k) {
        if (!gradients[k]) continue;
        Operand place = gradients[k]->operand;
        place.shape = given[k].operand.shape;
        isolated.derivatives[k]->give(place, false, false);
    }
    return true;
}

bool carries_derivatives(Context& cx, const std::vector<Given>& given) {
    return std::ranges::any_of(
        given, [&](const Given& each) { return each.is_written && holds_floats(cx, each.operand.element); });
}

void differentiate_call(Context& cx, const expr::Call& call, std::vector<Given> given) {
    const std::vector<Parameter>& parameters = call.function->parameters;
    const bool is_backward = call.mode == Mode::Backward;
    std::vector<Operand> outer(parameters.size());
    std::vector<bool> is_paired;
    for (size_t k = 0; k < parameters.size(); ++k) {
        const Expr* written = call.derivatives[k];
        is_paired.push_back(written || (given[k].is_written && holds_floats(cx, given[k].operand.element)));
        if (!written) continue;
        outer[k] = call.writes_derivative(k) ? refer(cx, written) : evaluate(cx, written);
        const Saved saved(cx);
        locate(cx, written->where);
        require_fit(cx, given[k].operand.shape, outer[k]);
        if (call.writes_derivative(k)) outer[k].shape = given[k].operand.shape;
    }
    const Isolated isolated(cx, given, is_paired, is_backward ? Kind::Backward : Kind::Tangent);
    for (size_t k = 0; k < parameters.size(); ++k) {
        const abi::Access only_leaves = is_backward ? abi::Access::Read : abi::Access::Out;
        if (call.derivatives[k] && parameters[k].access != only_leaves)
            isolated.derivatives[k]->take(outer[k]);
        else if (is_paired[k])
            isolated.derivatives[k]->clear();
    }
    isolated.region->blocks.resize(1);
    cx.b.inside(isolated.region->blocks[0], [&] {
        const Saved saved(cx);
        deepen(cx, rules_deep(call.mode));
        run_with_rule(cx, *call.function, given);
    });
    isolated.finish();
    for (size_t k = 0; k < parameters.size(); ++k)
        if (call.writes_derivative(k))
            isolated.derivatives[k]->give(outer[k], parameters[k].access == abi::Access::Read,
                                          parameters[k].access != abi::Access::Out);
}

void run_with_rule(Context& cx, const Function& function, std::vector<Given> given) {
    std::unordered_set<const Function*> reached{&function};
    if (cx.differentiated == 0 || (!function.rule && (!function.is_recursive || !carries_derivatives(cx, given) ||
                                                      is_unrepeatable(function, reached))))
        return run_kernel(cx, function, std::move(given));
    std::vector<bool> is_paired;
    for (size_t k = 0; k < function.parameters.size(); ++k)
        is_paired.push_back(function.rule ? rule_of(cx, function).gradients[k] != nullptr
                                          : holds_floats(cx, given[k].operand.element));
    const Isolated isolated(cx, given, is_paired, Kind::KernelRule);
    std::vector<Given> seen = given;
    for (size_t k = 0; k < is_paired.size(); ++k)
        if (function.rule ? function.parameters[k].access == abi::Access::Mut : given[k].is_written)
            seen[k].operand = as_stage(cx, given[k].operand, given[k].variable->name);
    Instr* rule = isolated.region;
    rule->text = function.name;
    rule->number = function.in_library ? array::rule_of_library : 0;
    rule->blocks.resize(2);
    cx.b.inside(rule->blocks[0], [&] {
        const Saved saved(cx);
        cx.differentiated = 0;
        run_kernel(cx, function, given);
    });
    cx.b.inside(rule->blocks[1], [&] {
        function.rule ? run_rule(cx, function, seen, isolated)
                      : call_differentiated(cx, function, seen, isolated, Mode::Backward);
    });
    // A call cannot be transposed, so one that may stand in a `tangent` alone gets a block for that.
    if (!function.rule && cx.differentiated == rules_deep(Mode::Tangent))
        cx.b.inside(rule->blocks.emplace_back(),
                    [&] { call_differentiated(cx, function, seen, isolated, Mode::Tangent); });
    isolated.finish();
}

} // namespace krn::lower
