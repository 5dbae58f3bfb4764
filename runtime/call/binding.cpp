#include "runtime/call/binding.hpp"

#include "runtime/abi/layout.hpp"
#include "runtime/api/internals.hpp"
#include "runtime/api/types.hpp"

namespace krn::detail {
namespace {

using abi::fail_at;
using abi::place_of;

/// The usual array, described in one pass. False if it is empty or not dense.
bool describe_dense(const AnyArray& array, Frame::Operand& operand) {
    View& view = operand.view;
    const size_t rank = array.rank();
    const int64_t element = array.type().size;
    int64_t count = 1;
    for (size_t d = rank; d-- > 0;) {
        const int64_t size = array.shape()[d];
        if (size == 0 || array.strides()[d] != count) return false;
        view.sizes[d] = size;
        view.strides[d] = count * element;
        count *= size;
    }
    view.first = Internals::first(array);
    view.element = element;
    view.rank = rank;
    operand.extent = {view.first, view.first + count * element};
    operand.layout = {.dense = true, .aligned = view.first % 16 == 0};
    return true;
}

/// The usual call: the arrays that it writes are dense, and their extents meet no other.
bool plainly_apart(const abi::Signature& signature, const Frame& frame) {
    const std::span operands(frame.operands.data(), signature.parameters.size());
    for (size_t k = 0; k < operands.size(); ++k) {
        if (signature.parameters[k].access == abi::Access::Read) continue;
        if (!operands[k].layout.dense) return false;
        for (const Frame::Operand& other : operands)
            if (other.extent.meets(operands[k].extent) && &other != &operands[k]) return false;
    }
    return true;
}

abi::ShortSizes short_sizes_of(const AnyArray& array) {
    return abi::short_sizes_of(array.shape(), Internals::buffer(array).device->is_synchronous());
}

uint64_t key_of(Type type) {
    const uint32_t fields = type.fields == nullptr ? 0 : number_of_fields(type);
    return fields == 0 ? uint64_t{type.size} << 32 | uint64_t{type.code} << 24 : uint64_t{fields} << 32 | 0xFFU << 24;
}

void check_argument(const abi::Outline::Parameter& parameter, const Argument& argument) {
    const auto refuse = [&](const auto&... parts) {
        fail_at(parameter.where, "argument `", parameter.name, "` ", parts...);
    };
    const auto wanted = [&] {
        const abi::DataType& type = *parameter.element;
        return type.kind == abi::DataType::Kind::Struct ? abi::concatenate(type.name, " (", type.size, " bytes)")
                                                        : type.name;
    };
    const AnyArray* array = Internals::array(argument);
    if (parameter.element && parameter.element->kind == abi::DataType::Kind::Struct) {
        const std::string clause = difference(Internals::element(argument), *parameter.element);
        if (!clause.empty()) refuse("does not match ", parameter.element->name, ": ", clause);
    }
    if (array == nullptr) {
        if (parameter.is_array)
            refuse("must be an array", parameter.rank == 0U ? " of rank 0" : "", ", but a value was given");
        if (parameter.element && !convertible(Internals::type(argument), *parameter.element))
            refuse("must be ", wanted(), ", but ", Internals::type(argument).name(), " was given");
        return;
    }
    if (!parameter.is_array) refuse("must be a value, but an array was given");
    if (parameter.element && !matches(array->type(), *parameter.element))
        refuse("must hold ", wanted(), ", but the array holds ", array->type().name());
    if (parameter.rank && *parameter.rank != array->rank())
        refuse("must have ", abi::counted(*parameter.rank, "dimension"), ", but the array has shape ",
               to_string(array->shape()));
}

bool is_given(std::span<const Argument> arguments, size_t k) {
    if (k >= arguments.size() || Internals::is_missing(arguments[k])) return false;
    const AnyArray* array = Internals::array(arguments[k]);
    return array == nullptr || !Internals::is_null(*array);
}

bool mentions(std::string_view expression, std::string_view name) {
    const auto is_letter = [&](size_t at) {
        const auto c = static_cast<unsigned char>(at < expression.size() ? expression[at] : ' ');
        return std::isalnum(c) != 0 || c == '_' || c >= 0x80;
    };
    for (size_t at = expression.find(name); at != std::string_view::npos; at = expression.find(name, at + 1))
        if (!is_letter(at - 1) && !is_letter(at + name.size())) return true;
    return false;
}

[[noreturn]] void fail_shape(const CallTree& tree, std::span<const Argument> arguments, const Frame& frame,
                             size_t culprit, size_t dimension) {
    const auto& parameters = tree.signature.parameters;
    const abi::Dimension& wanted = parameters[culprit].dimensions[dimension];
    const auto value_of = [&](const abi::Dimension& d) { return static_cast<int64_t>(frame.registers[d.size]); };
    std::string sources;
    std::vector<abi::Register> explained;
    for (size_t k = 0; k < arguments.size(); ++k) {
        for (size_t d = 0; d < parameters[k].dimensions.size() && is_given(arguments, k); ++d) {
            const abi::Dimension& source = parameters[k].dimensions[d];
            const bool same = source.size == wanted.size;
            if (!source.named || !(same || mentions(wanted.text, source.text))) continue;
            if (std::ranges::count(explained, source.size) > 0) continue;
            explained.push_back(source.size);
            sources +=
                abi::concatenate(same ? "" : abi::concatenate(", where `", source.text, "` is ", value_of(source)),
                                 " (the size of ", place_of(parameters[k], d), ")");
        }
    }
    for (const abi::Size& size : tree.program.sizes)
        if (!wanted.named && mentions(wanted.text, size.name) && std::ranges::count(explained, size.value) == 0)
            sources += abi::concatenate(", where `", size.name, "` is ", frame.registers[size.value]);
    const std::string number = std::to_string(value_of(wanted));
    fail_at(parameters[culprit].where, "the size of ", place_of(parameters[culprit], dimension), " is ",
            frame.operands[culprit].view.sizes[dimension], ", but ",
            wanted.text == number ? "it must be " : "`" + wanted.text + "` is ", number, sources);
}

void require_distinct_elements(const abi::Parameter& parameter, const View& view) {
    for (unsigned d = 0; d < view.rank; ++d)
        if (view.strides[d] == 0 && view.sizes[d] > 1 && view.element > 0)
            fail_at(parameter.where, "argument `", parameter.name, "` is written, but its stride in dimension ", d,
                    " is zero, as in a broadcast view");
    if (overlaps_itself(view))
        fail_at(parameter.where, "argument `", parameter.name, "` is written, but its elements overlap one another");
}

} // namespace

void classify(std::span<const Argument> arguments, Frame& frame) {
    frame.key.resize(arguments.size());
    if (frame.operands.size() < arguments.size()) frame.operands.resize(arguments.size());
    for (size_t k = 0; k < arguments.size(); ++k) {
        Frame::Operand& operand = frame.operands[k];
        const AnyArray* array = Internals::array(arguments[k]);
        if (array == nullptr || Internals::is_null(*array)) {
            frame.key[k] = is_given(arguments, k) ? key_of(Internals::type(arguments[k])) | 1 : 0;
            operand.extent = {};
            continue;
        }
        if (!describe_dense(*array, operand)) {
            view_of(*array, operand.view);
            operand.extent = extent_of(operand.view);
            operand.layout = abi::layout_of(array->shape(), array->strides(), Internals::first(*array) % 16 == 0);
        }
        const abi::Layout layout = operand.layout;
        const abi::ShortSizes sizes = short_sizes_of(*array);
        frame.key[k] = key_of(array->type()) | sizes[1] << 20 | array->rank() << 16 | (layout.unit_dimension + 1) << 8 |
                       sizes[0] << 4 | layout.dense << 3 | layout.aligned << 2 | 2;
    }
}

std::vector<abi::ArgumentClass> classes_of(std::span<const Argument> arguments, const Frame& frame, size_t parameters) {
    std::vector<abi::ArgumentClass> classes(std::max(arguments.size(), parameters), {.omitted = true});
    for (size_t k = 0; k < arguments.size(); ++k) {
        if (!is_given(arguments, k)) continue;
        if (const AnyArray* array = Internals::array(arguments[k]))
            classes[k] = {.element = to_data_type(array->type()),
                          .rank = array->rank(),
                          .layout = frame.operands[k].layout,
                          .short_sizes = short_sizes_of(*array)};
        else
            classes[k] = {to_data_type(Internals::type(arguments[k])), 0, true};
    }
    return classes;
}

void check_arguments(std::string_view kernel, const abi::Outline& outline, std::span<const Argument> arguments,
                     bool outs_optional) {
    if (arguments.size() > outline.parameters.size())
        fail_at(outline.where, "`", kernel, "` takes ", abi::counted(outline.parameters.size(), "argument"),
                ", but got ", arguments.size());
    for (size_t k = 0; k < outline.parameters.size(); ++k) {
        const abi::Outline::Parameter& parameter = outline.parameters[k];
        if (is_given(arguments, k))
            check_argument(parameter, arguments[k]);
        else if (!parameter.has_default && (!outs_optional || parameter.access != abi::Access::Out))
            fail_at(parameter.where, "argument `", parameter.name, "` of `", kernel, "` is missing");
    }
}

abi::Outline outline_of(const abi::Signature& signature) {
    abi::Outline outline{.where = signature.where};
    for (const auto& [name, value] : signature.generics) outline.generics.push_back(name);
    for (const abi::Parameter& parameter : signature.parameters)
        outline.parameters.push_back({parameter.name, "", parameter.access, parameter.is_array, parameter.element,
                                      parameter.dimensions.size(), parameter.where, parameter.has_default});
    return outline;
}

void bind_arguments(const CallTree& tree, std::span<const Argument> arguments, Frame& frame) {
    frame.signature = &tree.signature;
    frame.registers = tree.program.registers;
    frame.registers[abi::tag_register] = tree.root.tag;
    abi::Bits* const registers = frame.registers.data();
    frame.equations.clear();
    for (size_t k = arguments.size(); k < tree.signature.parameters.size(); ++k)
        (k < frame.operands.size() ? frame.operands[k] : frame.operands.emplace_back()).extent = {};
    for (size_t k = 0; k < arguments.size(); ++k) {
        const abi::Parameter& parameter = tree.signature.parameters[k];
        if (frame.key[k] == 0) continue;
        const AnyArray* array = Internals::array(arguments[k]);
        if (array == nullptr) {
            load_value(Internals::type(arguments[k]), Internals::bytes(arguments[k]), parameter, tree.leaves[k],
                       registers + parameter.first);
            continue;
        }
        const DeviceState& home = *Internals::buffer(*array).device;
        if (&home != &tree.program.device)
            fail_at(parameter.where, "argument `", parameter.name, "` is on ", home.name, ", but the kernel runs on ",
                    tree.program.device.name);
        if (parameter.access != abi::Access::Read && array->is_read_only())
            fail_at(parameter.where, "argument `", parameter.name, "` is written, but the array is read-only");
        const Frame::Operand& operand = frame.operands[k];
        if ((operand.view.first & (parameter.element.alignment - 1)) != 0)
            fail_at(parameter.where, "argument `", parameter.name, "` must be aligned to ", parameter.element.alignment,
                    " bytes");
        registers[parameter.first] = operand.view.first;
        // A dense array's free strides get the values that dense code assumes.
        uint64_t dense_stride = 1;
        for (size_t d = array->rank(); d-- > 0; dense_stride *= array->shape()[d])
            registers[parameter.first + 1 + d] = operand.layout.dense ? dense_stride : array->strides()[d];
        for (size_t d = 0; d < array->rank(); ++d) {
            const abi::Dimension& dimension = parameter.dimensions[d];
            if (dimension.named && registers[dimension.size] == abi::unbound_size)
                registers[dimension.size] = array->shape()[d];
            if (!dimension.terms.empty()) frame.equations.push_back({&parameter, d, array->shape()[d]});
        }
    }
}

void solve_sizes(const CallTree& tree, Frame& frame) {
    if (!frame.equations.empty()) abi::solve_sizes(tree.program.sizes, frame.equations, frame.registers);
    for (const abi::Size& size : tree.program.sizes) {
        if (frame.registers[size.value] != abi::unbound_size) continue;
        const auto has = [&](const abi::Parameter& parameter) {
            return std::ranges::any_of(parameter.dimensions,
                                       [&](const abi::Dimension& each) { return mentions(each.text, size.name); });
        };
        const auto owner = std::ranges::find_if(tree.signature.parameters, has);
        const bool is_owned = owner != tree.signature.parameters.end();
        fail_at(is_owned ? owner->where : tree.signature.where, "the size `", size.name, "` of `",
                is_owned ? owner->name : tree.signature.kernel, "` is missing: no argument gives it, so set it, as in ",
                size.name, "=1000");
    }
}

void check_shapes(const CallTree& tree, std::span<const Argument> arguments, const Frame& frame) {
    for (size_t k = 0; k < arguments.size(); ++k) {
        const auto& dimensions = tree.signature.parameters[k].dimensions;
        for (size_t d = 0; d < dimensions.size() && frame.key[k] != 0; ++d)
            if (static_cast<int64_t>(frame.registers[dimensions[d].size]) != frame.operands[k].view.sizes[d])
                fail_shape(tree, arguments, frame, k, d);
    }
}

bool separate(const CallTree& tree, Frame& frame, Interpreter& interpreter) {
    if (plainly_apart(tree.signature, frame)) return false;
    const auto& parameters = tree.signature.parameters;
    const auto is_written = [&](size_t k) { return parameters[k].access != abi::Access::Read; };
    const auto overlap = [&](size_t j, size_t k) {
        const Frame::Operand& a = frame.operands[j];
        const Frame::Operand& b = frame.operands[k];
        return a.extent.meets(b.extent) && share_a_byte(a.view, b.view);
    };
    for (size_t k = 0; k < parameters.size(); ++k) {
        if (!is_written(k)) continue;
        if (!frame.operands[k].layout.dense) require_distinct_elements(parameters[k], frame.operands[k].view);
        for (size_t j = 0; j < k; ++j)
            if (is_written(j) && overlap(j, k))
                fail_at(parameters[k].where, "arguments `", parameters[j].name, "` and `", parameters[k].name,
                        "` overlap, and both are written");
    }
    bool any_in_place = false;
    for (size_t k = 0; k < parameters.size(); ++k) {
        const abi::Parameter& parameter = parameters[k];
        if (is_written(k) || !parameter.is_array) continue;
        for (size_t j = 0; j < parameters.size(); ++j) {
            if (!is_written(j) || !overlap(j, k)) continue;
            const View& view = frame.operands[k].view;
            if (parameter.in_place && same_elements(view, frame.operands[j].view))
                any_in_place = true;
            else
                frame.registers[parameter.first] = interpreter.snapshot(view, 0, abi::status_register, parameter.where);
            break;
        }
    }
    return any_in_place;
}

} // namespace krn::detail
