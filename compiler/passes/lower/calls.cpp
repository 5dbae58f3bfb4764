// Calls of functions and kernels, all of which are inlined.
#include "compiler/ir/extern_call.hpp"
#include "compiler/passes/lower/lowering.hpp"

#include <fmt/format.h>

namespace krn::passes {

using namespace dsl;

namespace {

struct ExternCheck {
    Value holds;
    std::string message;
    Values shown;
};

/// Also under `@unchecked`, since the function has stopped at its fault and has no result.
std::vector<ExternCheck> extern_checks(ir::Builder& b, Value fault, const std::string& name) {
    const auto is_not = [&](int32_t code) { return b.ne(fault, b.constant(Scalar::I32, code)); };
    return {{is_not(ir::ExternCall::ZeroDivisor), fmt::format("integer division by zero in `{}`", name)},
            {is_not(ir::ExternCall::BadSubscript), fmt::format("a subscript is outside its array in `{}`", name)},
            {is_not(ir::ExternCall::NoReturn), fmt::format("a function ended without a `return` in `{}`", name)},
            {b.eq(fault, b.constant(Scalar::I32, 0)),
             fmt::format("an `assert` failed in `{}`, on its line {{}}", name),
             {fault}}};
}

} // namespace

void Lowering::bind_parameters(const Function& function, const std::vector<Operand>& arguments) {
    Variables named;
    for (size_t k = 0; k < arguments.size(); ++k) {
        const Parameter& parameter = function.parameters[k];
        bindings[parameter.variable] = arguments[k];
        for (size_t d = 0; d < parameter.dimensions.size(); ++d)
            if (const Variable* name = parameter.dimensions[d].name; name && named.insert(name).second)
                bind(name, arguments[k].shape[d]);
    }
    for (size_t k = 0; k < arguments.size(); ++k) {
        const Parameter& parameter = function.parameters[k];
        for (size_t d = 0; d < parameter.dimensions.size(); ++d) {
            const Parameter::Dimension& dimension = parameter.dimensions[d];
            Value size = dimension.name ? bindings.at(dimension.name).leaves[0] : scalars({dimension.size})[0];
            check_shape(b.eq(arguments[k].shape[d], size),
                        fmt::format("`{}` of `{}` has size {{}} in dimension {}, but `{}` is {{}}",
                                    parameter.variable->name, function.name, d, dimension.text),
                        {arguments[k].shape[d], size});
            bindings[parameter.variable].shape[d] = size;
        }
    }
}

void Lowering::run_body(const dsl::Block& body, Frame& frame) {
    context.frame = &frame;
    context.current = nullptr;
    if (frame.ends_thread || !returns_early(body)) {
        run(body);
        return;
    }
    if (frame.result_type && frame.result_type->kind != Type::Kind::Void) {
        if (!has_fixed_size(frame.result_type))
            kernel.fail(b.where, "a function whose result has no constant size must have one `return`, at its end");
        frame.result = local(frame.result_type->element_or_self(), fixed_shape(frame.result_type), {});
    }
    b.region(Kind::Scope, [&](Instr* scope) {
        frame.scope = scope;
        run(body);
    });
}

// The C function works on copies, and those of the written parameters are copied back.
Operand Lowering::call_extern(const Function& function) {
    const auto scalars_of = [&](const Type* element, const Values& shape) {
        const auto count = fixed_count(shape);
        if (!count) kernel.fail(b.where, "an array that is passed to an `extern fn` needs a constant size");
        std::vector<Scalar> types;
        for (int64_t k = 0; k < *count; ++k)
            for (const abi::Leaf& leaf : leaves_of(element)) types.push_back(leaf.type);
        return types;
    };
    ir::ExternCall call{function.name,
                        scalars_of(function.result->element_or_self(), fixed_shape(function.result)),
                        {},
                        function.foreign_files};
    Values operands;
    std::vector<Scalar> results = call.result;
    for (const Parameter& parameter : function.parameters) {
        const Operand& argument = bindings.at(parameter.variable);
        call.parameters.push_back({parameter.access, scalars_of(argument.element, argument.shape)});
        if (parameter.access != abi::Access::Out) std::ranges::copy(all_leaves(argument), std::back_inserter(operands));
        if (parameter.access != abi::Access::Read)
            std::ranges::copy(call.parameters.back().scalars, std::back_inserter(results));
    }
    results.push_back(Scalar::I32);
    Instr* instr = b.emit(Kind::Extern, Scalar::Void, operands);
    instr->text = call.to_text();
    instr->results = std::move(results);

    const Values values = b.extract_all(instr);
    for (const auto& [holds, message, shown] : extern_checks(b, values.back(), function.name))
        check(holds, message, shown);
    auto next = values.begin();
    const auto take = [&](size_t count) {
        const auto first = next;
        return Values(first, next += static_cast<ptrdiff_t>(count));
    };
    const Operand result = from_leaves(function.result, take(call.result.size()));
    for (size_t k = 0; k < call.parameters.size(); ++k) {
        if (call.parameters[k].access == abi::Access::Read) continue;
        const Operand place = bindings.at(function.parameters[k].variable);
        assign(place, listed(place.element, place.shape, take(call.parameters[k].scalars.size())));
    }
    return result;
}

void Lowering::enter(const Function& function) {
    // The library counts on its own zeros and registers, whatever its caller asks for.
    if (function.in_library && !context.in_library) context.launch_attributes = {};
    context.in_library = function.in_library;
    context.under_library_kernel |= function.in_library && function.kind == Function::Kind::Kernel;
    b.fast = context.fast = kernel.settings.floats == abi::FloatMode::Fast && !function.in_library;
    apply(function.attributes);
}

Operand Lowering::inline_call(const Function& function, const std::vector<Operand>& arguments) {
    const Saved saved(*this);
    context.kernel_level = false;
    bind_parameters(function, arguments);
    if (function.kind == Function::Kind::Extern) return call_extern(function);
    if (function.kind == Function::Kind::Host) return call_host(function, arguments);
    context.point = nullptr;
    enter(function);
    Frame frame{.result_type = function.result, .result = immediate(function.result, {})};
    run_body(function.body, frame);
    return frame.scope ? snapshot(frame.result, {}) : frame.result;
}

Operand Lowering::lower(const Expr* expr, const expr::Call& node) {
    const Function& function = *node.function;
    std::vector<Operand> arguments;
    std::vector<size_t> mapped;
    bool element_wise = false;
    for (size_t k = 0; k < node.arguments.size(); ++k) {
        const Parameter& parameter = function.parameters[k];
        const bool reads = parameter.access == abi::Access::Read;
        // An array parameter is a view, and sees what later arguments write.
        const auto later =
            std::span(node.arguments).last(parameter.variable->type->is_array() ? 0 : node.arguments.size() - k - 1);
        Operand argument = reads ? evaluate_before(node.arguments[k], later) : refer(node.arguments[k]);
        if (parameter.variable->type->is_array()) {
            if (!argument.view && !context.kernel_level && has_fixed_size(node.arguments[k]->type))
                argument = snapshot(argument, parameter.variable->name);
        } else if (reads) {
            mapped.push_back(k);
            element_wise = element_wise || argument.rank() > 0;
        }
        arguments.push_back(std::move(argument));
    }
    if (!element_wise) {
        for (const size_t k : mapped) arguments[k] = snapshot(arguments[k], {});
        return inline_call(function, arguments);
    }
    std::vector<Operand> operands;
    for (const size_t k : mapped) operands.push_back(arguments[k]);
    Operand result = map(expr->type->element, operands, [=, this, &function](const std::vector<Values>& elements) {
        std::vector<Operand> one = arguments;
        for (size_t k = 0; k < mapped.size(); ++k) one[mapped[k]] = immediate(one[mapped[k]].element, elements[k]);
        return all_leaves(inline_call(function, one));
    });
    for (size_t k = 0; k < arguments.size(); ++k)
        if (function.parameters[k].variable->type->is_array()) add_sources(result, arguments[k], false);
    if (!function.result->is_array()) return result;

    // Each call gives a fixed array, whose dimensions come last.
    Operand nested{.element = result.element, .shape = result.shape};
    for (Value size : fixed_shape(function.result)) nested.shape.push_back(size);
    nested.compute = [=, this, &function](const Values& indices) {
        const Values outer(indices.begin(), indices.begin() + static_cast<ptrdiff_t>(result.rank()));
        return at(from_leaves(function.result, at(result, outer)), indices);
    };
    add_sources(nested, result, false);
    return nested;
}

// A view as a plan's steps take it.
Values Lowering::describe_view(const Operand& place) {
    Value unit = b.i64(place.element->alignment);
    Values operands{place.view->storage->pointer, b.mul(place.view->offset, unit), b.i64(place.element->size),
                    b.i64(place.rank())};
    operands.insert(operands.end(), place.shape.begin(), place.shape.end());
    for (Value stride : place.view->strides) operands.push_back(b.mul(stride, unit));
    return operands;
}

// The same elements under a root of their own, which is a copy if `overlaps`.
Operand Lowering::isolate(const Operand& place, Value overlaps) {
    Values operands = describe_view(place);
    operands.insert(operands.begin(), overlaps);
    Value pointer = b.emit(Kind::Snapshot, Scalar::Pointer, operands);
    const Root root = kernel.roots.at(place.view->storage->pointer);
    kernel.roots[pointer] = root;
    pointer->text = root.name;
    Operand result = place;
    result.view->storage = std::make_shared<Storage>(Storage{.pointer = pointer});
    return result;
}

void Lowering::call_kernel(const expr::Call& call) {
    const Function& function = *call.function;
    const auto is_written = [&](size_t k) { return function.parameters[k].access != abi::Access::Read; };
    std::vector<Operand> arguments;
    for (size_t k = 0; k < call.arguments.size(); ++k) {
        const Expr* written = call.arguments[k];
        Operand argument = is_written(k) ? refer(written) : evaluate(written);
        const std::string& name = function.parameters[k].variable->name;
        const bool in_memory = argument.view && argument.view->storage->pointer;
        const bool needs_memory = argument.rank() > 0 && !in_memory && placement.needs_places(&function);
        const bool on_device = is_written(k) || needs_memory || placement.on_device(written);
        if (needs_memory) {
            const Operand copy = temporary(argument.element, argument.shape, name);
            update(copy, argument);
            argument = copy;
        } else if (!is_written(k) && on_device && (!argument.view || argument.rank() == 0)) {
            argument = define(argument.element, argument.shape, name,
                              [&](Point&, const Values& indices) { return at(argument, indices); });
        }
        arguments.push_back(std::move(argument));
        placement.place(function.parameters[k].variable, on_device);
    }

    Values copies;
    for (size_t k = 0; k < arguments.size(); ++k) {
        if (!arguments[k].view || !arguments[k].view->storage->pointer) continue;
        Value overlaps = b.boolean(false);
        for (size_t other = 0; other < (is_written(k) ? k : arguments.size()); ++other) {
            if (!is_written(other) || arguments[other].view->storage->pointer != arguments[k].view->storage->pointer)
                continue;
            Values views = describe_view(arguments[k]);
            for (Value operand : describe_view(arguments[other])) views.push_back(operand);
            overlaps = b.either(overlaps, b.pure(Kind::Overlaps, Scalar::Bool, views));
            if (is_written(k))
                check(b.negate(overlaps), fmt::format("`{}` and `{}` of `{}` are both written, and share an element",
                                                      function.parameters[other].variable->name,
                                                      function.parameters[k].variable->name, function.name));
        }
        if (is_written(k) || overlaps->integer() == 0) continue;
        arguments[k] = isolate(arguments[k], overlaps);
        copies.push_back(arguments[k].view->storage->pointer);
    }

    const Saved saved(*this);
    bind_parameters(function, arguments);
    enter(function);
    placement.place_locals(function.body);
    Frame frame;
    run_body(function.body, frame);
    for (Value copy : copies) b.emit(Kind::Release, Scalar::Void, {copy});
}

} // namespace krn::passes
