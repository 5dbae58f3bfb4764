#include "compiler/lower/kernels/kernel_calls.hpp"

#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/gradients/kernels.hpp"
#include "compiler/lower/kernels/callees.hpp"
#include "compiler/lower/kernels/library_traps.hpp"
#include "compiler/lower/kernels/source.hpp"
#include "compiler/lower/stages.hpp"
#include "compiler/lower/values/operands.hpp"
#include "compiler/lower/values/order.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::lower {

using namespace dsl;

namespace {

bool is_in_memory(const Operand& operand) { return operand.view && operand.view->storage->pointer; }
bool is_computed(const Given& given) { return given.on_device && !is_in_memory(given.operand); }

// A view as a plan's steps take it.
Values describe_view(Context& cx, const Operand& place) {
    Builder& b = cx.b;
    Value unit = b.i64(place.element->alignment);
    Values operands{place.view->storage->pointer, b.mul(place.view->offset, unit), b.i64(place.element->size),
                    b.i64(place.rank())};
    operands.insert(operands.end(), place.shape.begin(), place.shape.end());
    for (Value stride : place.view->strides) operands.push_back(b.mul(stride, unit));
    return operands;
}

// The same elements under a root of their own, which is a copy if `overlaps`.
Operand isolate(Context& cx, const Operand& place, Value overlaps) {
    Values operands = describe_view(cx, place);
    operands.insert(operands.begin(), overlaps);
    Value pointer = cx.b.emit(Kind::Snapshot, Scalar::Pointer, operands);
    const Root root = cx.kernel.roots.at(place.view->storage->pointer);
    cx.kernel.roots[pointer] = root;
    pointer->text = root.name;
    Operand result = place;
    result.view->storage = std::make_shared<Storage>(Storage{.pointer = pointer});
    return as_whole_array(cx, std::move(result));
}

std::vector<Given> evaluate_arguments(Context& cx, const expr::Call& call) {
    std::vector<Given> given;
    for (size_t k = 0; k < call.arguments.size(); ++k) {
        const Expr* written = call.arguments[k];
        const Parameter& parameter = call.function->parameters[k];
        const bool is_written = parameter.access != abi::Access::Read;
        Operand argument = is_written ? refer(cx, written) : evaluate(cx, written);
        if (parameter.is_array && !is_written) argument = rounded(cx, argument);
        const bool needs_memory =
            argument.rank() > 0 && !is_in_memory(argument) && cx.placement.needs_places(call.function);
        const bool on_device = is_written || needs_memory || cx.placement.on_device(written);
        if (needs_memory)
            argument = stored(cx, argument, parameter.variable->name);
        else if (!is_written && on_device && (!argument.view || argument.rank() == 0))
            argument = as_stage(cx, argument, parameter.variable->name);
        given.push_back({parameter.variable, std::move(argument), on_device, is_written});
    }
    return given;
}

/// Refuses written arguments that share an element, and copies the others where they overlap one. Gives the copies.
Values separate(Context& cx, const Function& function, std::vector<Given>& given, bool is_differentiated) {
    Builder& b = cx.b;
    Values copies;
    for (size_t k = 0; k < given.size(); ++k) {
        Operand& own = given[k].operand;
        if (!is_in_memory(own)) continue;
        Value overlaps = b.boolean(false);
        for (const Given& other : std::span(given).first(given[k].is_written ? k : given.size())) {
            if (!other.is_written || !same_storage(*other.operand.view, *own.view)) continue;
            Values views = describe_view(cx, own);
            for (Value operand : describe_view(cx, other.operand)) views.push_back(operand);
            overlaps = b.either(overlaps, b.pure(Kind::Overlaps, Scalar::Bool, views));
            if (given[k].is_written)
                check(cx, b.negate(overlaps),
                      fmt::format("`{}` and `{}` of `{}` are both written, and share an element", other.variable->name,
                                  given[k].variable->name, function.name));
        }
        if (given[k].is_written || overlaps->integer() == 0) continue;
        if (cx.differentiated != 0 || is_differentiated) {
            own = stored(cx, own, given[k].variable->name);
            continue;
        }
        own = isolate(cx, own, overlaps);
        copies.push_back(own.view->storage->pointer);
    }
    return copies;
}

std::vector<Given> captures_of(Context& cx, const Function& function) {
    std::vector<Given> captures;
    for (const Variable* variable : cx.placement.captures(&function)) {
        const Operand& operand = cx.bindings.at(variable);
        captures.push_back({variable, operand, is_in_memory(operand) || cx.placement.on_device(variable),
                            is_in_memory(operand) && cx.source->survey.may_be_written(variable)});
    }
    return captures;
}

/// Whether storing it would round a 16-bit float that the program leaves unrounded.
bool would_round(Context& cx, const Given& given) {
    const Operand& operand = given.operand;
    if (!is_computed(given) || std::ranges::none_of(leaves_of(cx, operand.element), is_half, &abi::Leaf::type))
        return false;
    bool found = false;
    // Nothing reads this stage, so it is dropped.
    define(cx, operand.element, operand.shape, {}, [&](Point&, const Values& indices) {
        Values leaves = at(cx, operand, indices);
        found = has_unrounded(cx, operand.element, leaves);
        return leaves;
    });
    return found;
}

bool stays_a_call(Context& cx, const Function& function, const std::vector<Given>& all) {
    if (function.attributes.tailored > 0) return true;
    if (cx.differentiated != 0 && !function.is_recursive && carries_derivatives(cx, all)) return false;
    return cx.source->survey.stays_a_call(function, std::ranges::any_of(all, is_computed)) &&
           (function.is_recursive ||
            std::ranges::none_of(all, [&](const Given& given) { return would_round(cx, given); }));
}

/// Checks the arguments' shapes, and binds the parameters to them.
void bind_given(Context& cx, const Function& function, std::span<const Given> given) {
    std::vector<Operand> arguments;
    for (const Given& each : given.first(function.parameters.size())) {
        cx.placement.place(each.variable, each.on_device);
        arguments.push_back(each.operand);
    }
    bind_parameters(cx, function, arguments);
}

/// Gives each array the sizes that its parameter names, and gives the pairs that have so been found equal. A kernel
/// that calls itself is using the same variables, so they are put back.
std::vector<std::pair<Value, Value>> match_shapes(Context& cx, const Function& function, std::vector<Given>& given) {
    std::vector<Given> before;
    const auto keep = [&](const Variable* variable) {
        if (const auto found = cx.bindings.find(variable); found != cx.bindings.end())
            before.push_back({variable, found->second, cx.placement.on_device(variable)});
    };
    for (const Parameter& parameter : function.parameters) {
        keep(parameter.variable);
        for (const Parameter::Dimension& dimension : parameter.dimensions) keep(dimension.name);
    }
    for (const SolvedSize& size : function.solved) keep(size.variable);
    bind_given(cx, function, given);
    std::vector<std::pair<Value, Value>> equal;
    for (Given& each : std::span(given).first(function.parameters.size())) {
        const Values& shape = cx.bindings.at(each.variable).shape;
        // The host's own arrays keep their constant sizes.
        for (size_t d = 0; each.on_device && d < shape.size(); ++d)
            if (Value size = std::exchange(each.operand.shape[d], shape[d]); !size->integer())
                equal.emplace_back(size, shape[d]);
    }
    for (Given& each : before) {
        cx.bindings[each.variable] = std::move(each.operand);
        cx.placement.place(each.variable, each.on_device);
    }
    return equal;
}

} // namespace

void run_kernel(Context& cx, const Function& function, std::vector<Given> given) {
    const bool stays = stays_a_call(cx, function, given);
    std::vector<std::pair<Value, Value>> equal;
    if (stays) {
        for (Given& each : given)
            if (is_computed(each)) each.operand = stored(cx, each.operand, each.variable->name);
        equal = match_shapes(cx, function, given);
    } else {
        bind_given(cx, function, given);
    }

    const LibraryTraps traps(cx, function, given);
    const Saved saved(cx);
    Guard guard{&function, {}, cx.guard};
    for (const Given& each : std::span(given).first(function.parameters.size()))
        if (each.is_written) guard.written.emplace_back(each.variable->name, each.operand.region());
    if (function.attributes.exclusive && !cx.kernel.settings.unchecked) cx.guard = &guard;
    enter(cx, function);
    if (stays) {
        emit_call(cx, function, given, equal);
    } else {
        cx.placement.place_locals(function.body);
        Frame frame;
        run_body(cx, function.body, frame);
    }
    traps.finish();
}

void call_kernel(Context& cx, const expr::Call& call) {
    const Function& function = *call.function;
    const bool is_differentiated = call.mode != expr::Call::Mode::Plain;
    std::vector<Given> given = evaluate_arguments(cx, call);
    const Values copies = separate(cx, function, given, is_differentiated);
    for (Given& captured : captures_of(cx, function)) given.push_back(std::move(captured));
    if (is_differentiated)
        differentiate_call(cx, call, std::move(given));
    else
        run_with_rule(cx, function, std::move(given));
    for (Value copy : copies) cx.b.emit(Kind::Release, Scalar::Void, {copy});
}

} // namespace krn::lower
