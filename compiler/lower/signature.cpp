// The kernel that the caller sees: its parameters, and the sizes that they must have.
#include "compiler/ir/polynomial.hpp"
#include "compiler/lower/expressions/calls.hpp"
#include "compiler/lower/expressions/expressions.hpp"
#include "compiler/lower/kernels/source.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/lower/stages.hpp"
#include "compiler/lower/statements.hpp"
#include "compiler/lower/values/operands.hpp"
#include "runtime/abi/gradient_name.hpp"
#include "runtime/abi/layout.hpp"

#include <algorithm>
#include <fmt/format.h>

namespace krn::lower {

using namespace dsl;

namespace {

bool is_computed(const Parameter::Dimension& dimension) {
    return dimension.size != nullptr && dimension.size->as<expr::Constant>() == nullptr;
}

// Shapes are checked before a call touches its stream.
bool needs_device(const Instr* instr) {
    return instr->kind == Kind::Load || instr->kind == Kind::Stage || instr->kind == Kind::Print;
}

/// In the host's integer parameters, if it is a short one. The call compares the size itself, should one wrap around.
std::optional<Polynomial> polynomial_of(Value value, int& steps) {
    constexpr size_t most_terms = 32;
    if (--steps < 0 || !abi::is_integer(value->type)) return std::nullopt;
    if (const auto constant = value->integer()) return Polynomial::of(*constant);
    if (value->kind == Kind::Parameter) return Polynomial::of(value);
    if (!value->is(Op::Add) && !value->is(Op::Sub) && !value->is(Op::Mul) && !value->is(Op::Neg) &&
        !value->is(Op::Cast))
        return std::nullopt;
    std::optional<Polynomial> left = polynomial_of(value->operands[0], steps);
    if (!left || value->is(Op::Cast)) return left;
    if (value->is(Op::Neg)) return Polynomial() - *left;
    const std::optional<Polynomial> right = polynomial_of(value->operands[1], steps);
    if (!right || left->terms.size() * right->terms.size() > most_terms) return std::nullopt;
    return value->is(Op::Add) ? *left + *right : value->is(Op::Sub) ? *left - *right : *left * *right;
}

std::vector<abi::Term> terms_of(Value size) {
    int steps = 256;
    const std::optional<Polynomial> polynomial = polynomial_of(size, steps);
    std::vector<abi::Term> terms;
    if (!polynomial || polynomial->constant()) return terms;
    for (const auto& [factors, coefficient] : polynomial->terms) {
        terms.push_back({static_cast<int64_t>(coefficient)});
        for (Value factor : factors) terms.back().factors.push_back(factor->number);
    }
    return terms;
}

/// The runtime solves them before the plan runs, so each is a parameter, as a named size is.
void declare_solved(Context& cx, const Function& function) {
    for (const SolvedSize& size : function.solved) {
        if (cx.bindings.contains(size.variable)) continue;
        Value value = cx.kernel.host.add_parameter(Scalar::I64, size.variable->name);
        bind(cx, size.variable, value);
        cx.kernel.sizes.insert(value);
        cx.kernel.signature.solved.push_back({size.variable->name, static_cast<abi::Register>(value->number)});
    }
}

/// The runtime still binds and compares each such name, and takes this code only for calls that have these sizes.
void fix_short_sizes(Context& cx, const Function& function, const abi::Request& request) {
    const abi::Settings& settings = cx.kernel.settings;
    // The two halves of a gradient must agree on what is kept, and a portable result must be a bundle's.
    if (!settings.optimise || !settings.fuse || settings.sanitize || settings.floats == abi::FloatMode::Portable ||
        abi::GradientName::parse(request.kernel))
        return;
    std::unordered_map<const Variable*, Value> declared;
    abi::for_each_short_size(request, cx.kernel.signature, [&](size_t k, size_t d, int64_t size) {
        const Variable* name = function.parameters[k].dimensions[d].name;
        if (declared.emplace(name, cx.bindings.at(name).leaves[0]).second) bind(cx, name, cx.b.i64(size));
    });
    for (size_t k = 0; k < function.parameters.size(); ++k)
        for (size_t d = 0; d < function.parameters[k].dimensions.size(); ++d)
            if (const auto found = declared.find(function.parameters[k].dimensions[d].name); found != declared.end())
                cx.kernel.fixed_sizes[{k, d}] = found->second;
}

void require_solvable(const Context& cx, const Function& function) {
    for (const SolvedSize& size : function.solved) {
        const abi::Dimension& dimension = cx.kernel.signature.parameters[size.parameter].dimensions[size.dimension];
        if (dimension.terms.empty())
            cx.kernel.fail(size.variable->where,
                           fmt::format("a call from the host cannot solve `{}` from `{}`, which is more than a sum of "
                                       "products of sizes and integer arguments",
                                       size.variable->name, dimension.text));
    }
}

Operand array_parameter(Context& cx, const Parameter& parameter, Value pointer, const Values& strides,
                        const Values& shape, abi::Layout layout) {
    Builder& b = cx.b;
    const Type* element = parameter.variable->type->element_or_self();
    Operand array = dense(cx, element, shape, {.pointer = pointer});
    Value span = b.product(shape);
    if (!layout.dense) {
        Value has_elements = b.ne(span, b.i64(0));
        span = b.i64(1);
        for (size_t d = 0; d < shape.size(); ++d) {
            Value stride = static_cast<int>(d) == layout.unit_dimension ? b.i64(1) : strides[d];
            array.view->strides[d] = b.mul(stride, b.i64(element->size / element->alignment));
            span = b.add(span, b.mul(b.compute(Op::Abs, {stride}), b.max(b.sub(shape[d], b.i64(1)), b.i64(0))));
        }
        span = b.select(has_elements, span, b.i64(0));
    }
    span = b.mul(span, b.i64(element->size / smallest_leaf(cx, element)));
    cx.kernel.roots[pointer] = {.name = parameter.variable->name, .span = span, .aligned = layout.aligned};
    cx.kernel.roots[pointer].packing = {leaves_of(cx, element), element->size, element->alignment};
    // The runtime copies a read-only argument that overlaps a written one.
    array.is_stable = parameter.access == abi::Access::Read;
    return as_whole_array(cx, std::move(array));
}

void declare_parameters(Context& cx, const Function& function, const abi::Request& request) {
    ir::Function& host = cx.kernel.host;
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
                                 .where = cx.kernel.locate(variable->where),
                                 .has_default = parameter.has_default,
                                 .omitted = parameter.omitted};
        if (parameter.preset)
            for (Value leaf : from_bytes(cx, element, parameter.preset->as<expr::Constant>()->bytes).leaves)
                described.preset.push_back(leaf->number);
        cx.placement.place(variable, described.is_array);
        if (described.is_array) {
            host.add_parameter(Scalar::Pointer, variable->name);
            for (size_t d = 0; d < parameter.dimensions.size(); ++d)
                host.add_parameter(Scalar::I64, variable->name + ".stride[" + std::to_string(d) + "]");
        } else {
            Values leaves;
            for (const abi::Leaf& leaf : leaves_of(cx, element))
                leaves.push_back(host.add_parameter(leaf.type, variable->name));
            cx.bindings[variable] = immediate(element, leaves);
        }
        for (const Parameter::Dimension& dimension : parameter.dimensions) {
            described.dimensions.push_back({.named = dimension.name != nullptr, .text = dimension.text});
            if (!dimension.name || cx.bindings.contains(dimension.name)) continue;
            bind(cx, dimension.name, host.add_parameter(Scalar::I64, dimension.name->name));
            cx.kernel.sizes.insert(host.parameters.back());
        }
        cx.kernel.signature.parameters.push_back(std::move(described));
    }
    fix_short_sizes(cx, function, request);
    declare_solved(cx, function);
    // A size may measure an array that comes before it, or any whose own sizes need no computing.
    cx.kernel.dimensions.resize(function.parameters.size());
    for (const bool computed : {false, true}) {
        for (size_t k = 0; k < function.parameters.size(); ++k) {
            const Parameter& parameter = function.parameters[k];
            if (!parameter.is_array || std::ranges::any_of(parameter.dimensions, is_computed) != computed) continue;
            Values& shape = cx.kernel.dimensions[k];
            for (const Parameter::Dimension& dimension : parameter.dimensions) {
                shape.push_back(dimension.name ? cx.bindings.at(dimension.name).leaves[0]
                                               : scalars(cx, {dimension.size})[0]);
                cx.kernel.sizes.insert(shape.back());
                if (is_computed(dimension))
                    cx.kernel.signature.parameters[k].dimensions[shape.size() - 1].terms = terms_of(shape.back());
                if (is_computed(dimension) && ir::contains(host.body, needs_device))
                    cx.kernel.fail(dimension.size->where, "a parameter's size may use values and other sizes, but not "
                                                          "device memory or `print`");
            }
            const abi::Parameter& described = cx.kernel.signature.parameters[k];
            const auto pointer = host.parameters.begin() + described.first;
            const Values strides(pointer + 1, pointer + 1 + static_cast<ptrdiff_t>(shape.size()));
            cx.bindings[parameter.variable] =
                array_parameter(cx, parameter, *pointer, strides, shape, described.layout);
        }
    }
    require_solvable(cx, function);
    cx.kernel.shape_instrs.insert(host.body.begin(), host.body.end());
}

} // namespace

void lower_kernel(Kernel& kernel, std::shared_ptr<const Checked> program, const abi::Request& request) {
    Context cx(kernel, std::make_shared<Source>(std::move(program)));
    const Function& function = *cx.source->program->kernel;
    cx.kernel.host.name = function.name;
    cx.kernel.signature = {
        .kernel = function.name, .generics = cx.source->program->generics, .where = cx.kernel.locate(function.where)};
    cx.b.where = cx.kernel.host.where = function.where;
    cx.unchecked = cx.kernel.settings.unchecked;
    enter(cx, function);
    declare_parameters(cx, function, request);
    cx.placement.place_locals(function.body);
    Frame frame{.ends_thread = true};
    run_body(cx, function.body, frame);
    cx.watches.finish();
}

} // namespace krn::lower
