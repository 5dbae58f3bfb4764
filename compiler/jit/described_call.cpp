#include "compiler/jit/described_call.hpp"

#include "compiler/array/kernel.hpp"
#include "compiler/ir/text/scanner.hpp"
#include "runtime/abi/layout.hpp"
#include "runtime/abi/sizes.hpp"
#include "runtime/abi/text.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::compiler {
namespace {

using abi::Scalar;

[[noreturn]] void fail(const auto&... parts) { throw abi::error_at("bad-argument", {}, abi::concatenate(parts...)); }

std::vector<int64_t> strides_of(const ArrayLayout& array) {
    if (!array.strides.empty()) return array.strides;
    std::vector<int64_t> strides(array.shape.size(), 1);
    for (size_t d = strides.size(); d-- > 1;)
        strides[d - 1] = static_cast<int64_t>(static_cast<uint64_t>(strides[d]) * array.shape[d]);
    return strides;
}

plan::Known parse(Scalar type, const std::string& text) {
    if (type == Scalar::Bool) return text == "true" || text == "false" ? plan::Known(text == "true") : std::nullopt;
    if (abi::is_float(type)) {
        const auto real = ir::number_in<double>(text);
        return real ? plan::Known(abi::round_to(type, *real)) : std::nullopt;
    }
    const plan::Known bits =
        abi::is_signed(type) ? plan::Known(ir::number_in<int64_t>(text)) : ir::number_in<uint64_t>(text);
    return bits && abi::normalise(type, *bits) == bits ? bits : std::nullopt;
}

class Binder {
public:
    explicit Binder(const array::Kernel& kernel) : kernel(kernel), parameters(kernel.signature.parameters) {
        for (const abi::Parameter& parameter : parameters) {
            if (parameter.is_array) place(parameter, true);
            for (size_t k = 0; k < parameter.preset.size(); ++k)
                known.set(kernel.host.parameters[parameter.first + k], parameter.preset[k]);
        }
        for (size_t k = 0; k < parameters.size(); ++k)
            for (size_t d = 0; d < parameters[k].dimensions.size(); ++d)
                if (const abi::Dimension& dimension = parameters[k].dimensions[d]; dimension.named)
                    sizes.push_back({dimension.text, static_cast<abi::Register>(kernel.declared_size(k, d)->number)});
    }

    plan::Knowledge known;

    void bind_value(const std::string& name, const std::string& text) {
        if (const auto found = std::ranges::find(parameters, name, &abi::Parameter::name); found != parameters.end())
            return bind_scalar(*found, text);
        const auto found = std::ranges::find(sizes, name, &abi::Size::name);
        if (found == sizes.end()) fail("`", kernel.host.name, "` has no size or scalar parameter named `", name, "`");
        const plan::Known size = parse(Scalar::I64, text);
        if (!size || *size > ir::largest_size) fail("the size `", name, "` cannot be `", text, "`");
        known.set(kernel.host.parameters[found->value], size);
    }

    void bind_array(size_t k, const ArrayLayout& array) {
        const abi::Parameter& parameter = parameters[k];
        if (array.shape.size() != parameter.dimensions.size())
            fail("`", parameter.name, "` has ", abi::counted(parameter.dimensions.size(), "dimension"), ", not ",
                 array.shape.size());
        place(parameter, array.aligned);
        const std::vector<int64_t> strides = strides_of(array);
        for (size_t d = 0; d < strides.size(); ++d) {
            known.set(kernel.host.parameters[parameter.first + 1 + d], strides[d]);
            const ir::Instr* size = kernel.declared_size(k, d);
            if (parameter.dimensions[d].named && !known.of(size)) known.set(size, array.shape[d]);
            equations.push_back({&parameter, d, array.shape[d]});
        }
    }

    /// Once every array has been bound.
    void solve_sizes() {
        std::vector<abi::Bits> registers;
        for (const ir::Instr* each : kernel.host.parameters)
            registers.push_back(known.of(each).value_or(abi::unbound_size));
        abi::solve_sizes(sizes, equations, registers);
        for (const abi::Size& size : sizes)
            if (registers[size.value] != abi::unbound_size)
                known.set(kernel.host.parameters[size.value], registers[size.value]);
    }

    /// Once every size has been bound.
    void check_array(size_t k, const ArrayLayout& array) const {
        for (size_t d = 0; d < array.shape.size(); ++d)
            if (const plan::Known size = known.of(kernel.declared_size(k, d));
                size && std::cmp_not_equal(*size, array.shape[d]))
                fail("dimension ", d, " of `", parameters[k].name, "` is given as ", array.shape[d], ", but `",
                     parameters[k].dimensions[d].text, "` is ", static_cast<int64_t>(*size));
    }

private:
    const array::Kernel& kernel;
    const std::vector<abi::Parameter>& parameters;
    std::vector<abi::Size> sizes = kernel.signature.solved;
    std::vector<abi::Equation> equations;

    void place(const abi::Parameter& parameter, bool aligned) {
        known.set(kernel.host.parameters[parameter.first],
                  plan::made_up_address(parameter.first) + (aligned ? 0 : parameter.element.alignment));
    }

    void bind_scalar(const abi::Parameter& parameter, const std::string& text) {
        const abi::DataType& element = parameter.element;
        const bool is_complex = element.kind == abi::DataType::Kind::Complex;
        if (parameter.is_array || (element.kind != abi::DataType::Kind::Scalar && !is_complex))
            fail("`", parameter.name, "` is no scalar that is passed by value, so it cannot be given as `", text, "`");
        const bool is_float8 = abi::is_float8(element.scalar);
        const plan::Known bits = parse(is_float8 ? Scalar::F64 : element.scalar, text);
        if (!bits) fail("`", parameter.name, "` has the type ", element.name, ", so it cannot be `", text, "`");
        known.set(kernel.host.parameters[parameter.first],
                  is_float8 ? abi::evaluate(abi::Op::Cast, element.scalar, Scalar::F64, *bits) : *bits);
        if (is_complex) known.set(kernel.host.parameters[parameter.first + 1], 0);
    }
};

abi::Request with_layouts(const Unit& unit, const Instance& instance, const abi::Settings& settings,
                          const Listing& listing) {
    abi::Request request = request_for(instance);
    if (listing.arrays.empty()) return request;
    const auto parameters = unit.program.outline(request, settings).parameters;
    request.arguments.resize(std::max(request.arguments.size(), parameters.size()));
    for (size_t k = 0; k < parameters.size(); ++k)
        request.arguments[k].omitted =
            !listing.arrays.contains(parameters[k].name) && !listing.values.contains(parameters[k].name);
    for (const auto& [name, array] : listing.arrays) {
        const auto parameter = std::ranges::find(parameters, name, &abi::Outline::Parameter::name);
        if (parameter == parameters.end() || !parameter->is_array)
            fail("`", instance.kernel, "` has no array parameter named `", name, "`");
        const auto is_size = [](int64_t size) { return size >= 0 && size <= ir::largest_size; };
        if (array.shape.size() > abi::max_rank || !std::ranges::all_of(array.shape, is_size) ||
            (!array.strides.empty() && array.strides.size() != array.shape.size()))
            fail("no array has the shape and strides that are given for `", name, "`");
        abi::ArgumentClass& argument = request.arguments[parameter - parameters.begin()];
        if (!parameter->rank) argument.rank = array.shape.size();
        argument.layout = abi::layout_of(array.shape, strides_of(array), array.aligned);
    }
    return request;
}

bool may_have_short_sizes(const Listing& listing, bool on_core) {
    const auto is_short = [&](const auto& value) {
        return abi::is_short(ir::number_in<int64_t>(value.second).value_or(0), on_core);
    };
    const auto ends_short = [&](const auto& array) {
        return !array.second.shape.empty() && abi::is_short(array.second.shape.back(), on_core);
    };
    return std::ranges::any_of(listing.arrays, ends_short) || std::ranges::any_of(listing.values, is_short);
}

} // namespace

abi::Request request_for(const Unit& unit, const Instance& instance, const abi::Settings& settings,
                         const Listing& listing) {
    abi::Request request = with_layouts(unit, instance, settings, listing);
    const bool on_core = settings.target.traits().runs_on_host;
    if (listing.stage == Stage::Schedules || !may_have_short_sizes(listing, on_core)) return request;
    // Only the code for all sizes tells which shapes the call's sizes give.
    const auto general = unit.lower(request, settings);
    const array::Kernel& kernel = *general->scheduled().kernel;
    const plan::Knowledge call = knowledge_of(kernel, listing).value_or(plan::Knowledge());
    request.arguments.resize(std::max(request.arguments.size(), kernel.dimensions.size()));
    for (size_t k = 0; k < kernel.dimensions.size(); ++k) {
        std::vector<int64_t> shape;
        for (const ir::Instr* size : kernel.dimensions[k])
            shape.push_back(static_cast<int64_t>(call.of(size).value_or(0)));
        request.arguments[k].short_sizes = abi::short_sizes_of(shape, on_core);
    }
    return request;
}

std::optional<plan::Knowledge> knowledge_of(const array::Kernel& kernel, const Listing& listing) {
    if (listing.values.empty() && listing.arrays.empty()) return std::nullopt;
    Binder binder(kernel);
    binder.known.processors = kernel.settings.target.traits().machine(kernel.settings.target).processors;
    for (const auto& [name, text] : listing.values) binder.bind_value(name, text);
    const auto for_each_array = [&](const auto& visit) {
        for (size_t k = 0; k < kernel.signature.parameters.size(); ++k)
            if (const auto given = listing.arrays.find(kernel.signature.parameters[k].name);
                given != listing.arrays.end())
                visit(k, given->second);
    };
    for_each_array([&](size_t k, const ArrayLayout& array) { binder.bind_array(k, array); });
    binder.solve_sizes();
    for_each_array([&](size_t k, const ArrayLayout& array) { binder.check_array(k, array); });
    return std::move(binder.known);
}

} // namespace krn::compiler
