// The kernel that the caller sees: its parameters, and the sizes that they must have.
#include "compiler/passes/lower/lowering.hpp"

namespace krn::passes {

using namespace dsl;

Operand Lowering::array_parameter(const Parameter& parameter, Value pointer, const Values& strides, const Values& shape,
                                  abi::Layout layout) {
    const Type* element = parameter.variable->type->element_or_self();
    Operand array = dense(element, shape, {.pointer = pointer});
    Value span = b.product(shape);
    if (!layout.dense) {
        span = b.i64(1);
        for (size_t d = 0; d < shape.size(); ++d) {
            Value stride = static_cast<int>(d) == layout.unit_dimension ? b.i64(1) : strides[d];
            array.view->strides[d] = b.mul(stride, b.i64(element->size / element->alignment));
            span = b.add(span, b.mul(b.compute(Op::Abs, {stride}), b.max(b.sub(shape[d], b.i64(1)), b.i64(0))));
        }
    }
    span = b.mul(span, b.i64(element->size / smallest_leaf(element)));
    kernel.roots[pointer] = {.name = parameter.variable->name, .span = span, .aligned = layout.aligned};
    // The runtime copies a read-only argument that overlaps a written one.
    array.is_stable = parameter.access == abi::Access::Read;
    return array;
}

void Lowering::declare_parameters(const Function& function, const abi::Request& request) {
    ir::Function& host = kernel.host;
    for (size_t k = 0; k < function.parameters.size(); ++k) {
        const Parameter& parameter = function.parameters[k];
        const Variable* variable = parameter.variable;
        const Type* element = variable->type->element_or_self();
        abi::Parameter described{.name = variable->name,
                                 .access = parameter.access,
                                 .is_array = parameter.is_array,
                                 .element = describe(*element),
                                 .layout = k < request.arguments.size() ? request.arguments[k].layout
                                                                        : abi::ArgumentClass{}.layout,
                                 .first = static_cast<abi::Register>(host.parameters.size()),
                                 .where = kernel.locate(variable->where)};
        placement.place(variable, described.is_array);
        if (described.is_array) {
            host.add_parameter(Scalar::Pointer, variable->name);
            for (size_t d = 0; d < parameter.dimensions.size(); ++d)
                host.add_parameter(Scalar::I64, variable->name + ".stride[" + std::to_string(d) + "]");
        } else {
            Values leaves;
            for (const abi::Leaf& leaf : leaves_of(element))
                leaves.push_back(host.add_parameter(leaf.type, variable->name));
            bindings[variable] = immediate(element, leaves);
        }
        for (const Parameter::Dimension& dimension : parameter.dimensions) {
            described.dimensions.push_back({.named = dimension.name != nullptr, .text = dimension.text});
            if (!dimension.name || bindings.contains(dimension.name)) continue;
            bind(dimension.name, host.add_parameter(Scalar::I64, dimension.name->name));
            kernel.sizes.insert(host.parameters.back());
        }
        kernel.signature.parameters.push_back(std::move(described));
    }
    for (const Parameter& parameter : function.parameters) {
        Values& shape = kernel.dimensions.emplace_back();
        for (const Parameter::Dimension& dimension : parameter.dimensions) {
            shape.push_back(dimension.name ? bindings.at(dimension.name).leaves[0] : scalars({dimension.size})[0]);
            kernel.sizes.insert(shape.back());
        }
    }
    kernel.shape_instrs.insert(host.body.begin(), host.body.end());
    for (size_t k = 0; k < function.parameters.size(); ++k) {
        const abi::Parameter& described = kernel.signature.parameters[k];
        if (!described.is_array) continue;
        const auto pointer = host.parameters.begin() + described.first;
        const Values strides(pointer + 1, pointer + 1 + static_cast<ptrdiff_t>(described.dimensions.size()));
        bindings[function.parameters[k].variable] =
            array_parameter(function.parameters[k], *pointer, strides, kernel.dimensions[k], described.layout);
    }
}

void Lowering::lower(const Checked& program, const abi::Request& request) {
    const Function& function = *program.kernel;
    kernel.host.name = function.name;
    kernel.signature = {.kernel = function.name, .generics = program.generics, .where = kernel.locate(function.where)};
    b.where = kernel.host.where = function.where;
    b.fast = context.fast = kernel.settings.floats == abi::FloatMode::Fast;
    context.unchecked = kernel.settings.unchecked;
    apply(function.attributes);
    declare_parameters(function, request);
    placement.place_locals(function.body);
    Frame frame{.ends_thread = true};
    run_body(function.body, frame);
}

} // namespace krn::passes
