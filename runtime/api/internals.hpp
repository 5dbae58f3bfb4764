// The runtime's door into the public handles.
#pragma once

#include "runtime/abi/text.hpp"
#include "runtime/api/fields.hpp"
#include "runtime/memory/buffer.hpp"

namespace krn::detail {

/// Replaces sizes by the strides of a dense array.
inline void make_strides(Shape& sizes) {
    int64_t stride = 1;
    for (size_t d = sizes.size(); d-- > 0;) stride *= std::max<int64_t>(std::exchange(sizes[d], stride), 1);
}

struct Internals {
    template <class Handle, class State> static Handle wrap(std::shared_ptr<State> state) {
        Handle handle;
        handle.state = std::move(state);
        return handle;
    }

    template <class Handle> static const auto& state(const Handle& handle) {
        if (!handle.state) abi::fail("a handle was used after it was moved from");
        return handle.state;
    }

    static bool is_null(const AnyArray& array) { return array.buffer == nullptr; }

    static Buffer& buffer(const AnyArray& array) {
        if (is_null(array)) abi::fail("an array was used before it was made, or after it was moved from");
        return *array.buffer;
    }

    /// Unlike `data()`, this does not show the memory to anyone.
    static Address first(const AnyArray& array) { return reinterpret_cast<Address>(array.first); }

    static AnyArray array(std::shared_ptr<Buffer>&& buffer, Address first, Type type, const Shape& shape,
                          const Shape& strides) {
        AnyArray array;
        array.buffer = std::move(buffer);
        array.first = reinterpret_cast<void*>(first);
        array.element = canonical(type);
        array.sizes = shape;
        array.steps = strides;
        return array;
    }
    /// The strides are written in place, since a copy of what was just written stalls the processor.
    static AnyArray dense_array(std::shared_ptr<Buffer>&& buffer, Address first, Type type, const Shape& shape) {
        AnyArray dense = array(std::move(buffer), first, type, shape, shape);
        make_strides(dense.steps);
        return dense;
    }

    static bool is_missing(const Argument& argument) { return argument.kind == Argument::Kind::Missing; }

    /// Null unless the argument is one.
    static const AnyArray* array(const Argument& argument) {
        return argument.kind == Argument::Kind::Array ? static_cast<const AnyArray*>(argument.pointer) : nullptr;
    }

    /// Of a value.
    static Type type(const Argument& argument) { return argument.element; }
    /// Of a value or an array.
    static Type element(const Argument& argument) {
        return array(argument) != nullptr ? array(argument)->type() : argument.element;
    }
    static const std::byte* bytes(const Argument& argument) {
        return static_cast<const std::byte*>(argument.element.code == Type::Struct ? argument.pointer
                                                                                   : argument.number);
    }
};

inline void view_of(const AnyArray& array, View& view) {
    view.first = Internals::first(array);
    view.element = array.type().size;
    view.rank = array.rank();
    for (unsigned d = 0; d < view.rank; ++d) {
        view.sizes[d] = array.shape()[d];
        view.strides[d] = array.strides()[d] * view.element;
    }
}

inline View view_of(const AnyArray& array) {
    View view;
    view_of(array, view);
    return view;
}

inline driver::Memory to_driver(Memory memory) {
    if (memory > Memory::Unified) abi::fail("there is no such kind of memory");
    return static_cast<driver::Memory>(memory);
}

/// `[3, 4]`
inline std::string to_string(const Shape& shape) { return "[" + abi::listed(shape) + "]"; }

/// Fails for a negative size, or a product beyond 63 bits.
uint64_t bytes_of(Type type, const Shape& shape);
Shape dense_strides(const Shape& shape);

struct ForeignLayout {
    Shape strides;
    Extent extent;
};
/// Checks a caller's description of its memory. No strides mean dense ones.
ForeignLayout foreign_layout(Address first, Type type, const Shape& shape, const Shape& strides);

} // namespace krn::detail
