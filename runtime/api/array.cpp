// Making arrays and views.
#include "runtime/api/internals.hpp"
#include "runtime/memory/transfer.hpp"

namespace krn {

using abi::fail;
using detail::Internals;
using detail::to_string;

uint64_t detail::bytes_of(Type type, const Shape& shape) {
    // Sizes of 0 are left out, so that an empty array's strides do not overflow either.
    int64_t bytes = std::max<int64_t>(type.size, 1);
    bool empty = type.size == 0;
    for (const int64_t size : shape) {
        if (size < 0) fail("an array cannot have shape ", to_string(shape), ": a size is negative");
        empty |= size == 0;
        if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes))
            fail("an array of shape ", to_string(shape), " is too large");
    }
    return empty ? 0 : bytes;
}

Shape detail::dense_strides(const Shape& shape) {
    Shape strides = shape;
    make_strides(strides);
    return strides;
}

namespace {

bool in_handler(const detail::Buffer& buffer) { return detail::HandlerScope::of(*buffer.device->driver) != nullptr; }

/// Fills a new array that a handler has made, once the launch has ended, unless it has been dropped by then.
void fill_later(detail::Buffer& buffer, std::function<void(detail::StreamState&, driver::Address)> fill) {
    detail::HandlerScope::outside(*buffer.device->driver, [weak = buffer.weak_from_this(), fill = std::move(fill)] {
        const std::shared_ptr<detail::Buffer> kept = weak.lock();
        if (!kept) return;
        kept->use(kept->device->default_stream);
        fill(kept->device->default_stream, kept->address());
        kept->publish();
    });
}

} // namespace

AnyArray Device::empty(Type type, const Shape& shape, Memory memory) const {
    const auto& device = Internals::state(*this);
    detail::HandlerScope::forbid_inherited(*device->driver);
    if (memory == Memory::Unified && !device->description.has_unified_memory)
        fail(device->name, " has no unified memory");
    auto buffer = std::make_shared<detail::Buffer>(device, detail::bytes_of(type, shape), detail::to_driver(memory));
    const driver::Address first = buffer->address();
    return Internals::dense_array(std::move(buffer), first, type, shape);
}

AnyArray Device::zeros(Type type, const Shape& shape, Memory memory) const {
    AnyArray array = empty(type, shape, memory);
    detail::Buffer& buffer = Internals::buffer(array);
    buffer.count_as_written();
    // The CPU's queue clears with all its threads, which also spreads the new pages over their memories.
    const uint64_t bytes = detail::bytes_of(type, shape);
    if (buffer.host_visible() && (!state->is_synchronous() || in_handler(buffer))) {
        std::memset(array.data(), 0, bytes);
        return array;
    }
    if (in_handler(buffer)) {
        fill_later(buffer, [bytes](detail::StreamState& stream, driver::Address to) { stream.zero(to, bytes); });
        return array;
    }
    detail::zero(state->default_stream, array);
    buffer.publish();
    if (state->is_synchronous()) buffer.synchronize();
    return array;
}

AnyArray Device::upload(Type type, const Shape& shape, std::span<const std::byte> values, Memory memory) const {
    AnyArray array = empty(type, shape, memory);
    detail::require_host_size(array, values.size());
    detail::Buffer& buffer = Internals::buffer(array);
    buffer.count_as_written();
    if (buffer.host_visible()) {
        std::ranges::copy(values, static_cast<std::byte*>(array.data()));
    } else if (in_handler(buffer)) {
        fill_later(buffer,
                   [kept = std::vector(values.begin(), values.end())](detail::StreamState& stream, driver::Address to) {
                       stream.upload(to, kept.data(), kept.size());
                   });
    } else {
        buffer.use(state->default_stream);
        state->default_stream.upload(buffer.address(), values.data(), values.size());
        buffer.publish();
    }
    return array;
}

Device AnyArray::device() const { return Internals::wrap<Device>(Internals::buffer(*this).device); }

Memory AnyArray::memory() const { return static_cast<Memory>(Internals::buffer(*this).kind()); }

int64_t AnyArray::size() const { return buffer ? detail::view_of(*this).count() : 0; }

// Whoever has the address may write through it unseen, so a blank array cannot be cleared later.
void* AnyArray::data() const {
    if (buffer && buffer->is_blank()) {
        if (buffer->host_visible() || !in_handler(*buffer)) buffer->clear(nullptr);
        buffer->count_as_written();
    }
    return first;
}

void AnyArray::require(Type type) {
    if (!buffer) return;
    if (type.code != element.code || type.size != element.size)
        fail("this array holds ", element.name(), ", not ", type.name());
    if (type.fields == nullptr) return;
    if (const std::string clause = detail::difference(element, type); !clause.empty())
        fail("this array holds another struct: ", clause);
    if (element.fields == nullptr) element.fields = detail::canonical(type).fields;
}

AnyArray AnyArray::slice(size_t dimension, int64_t begin, int64_t end, int64_t step) const {
    if (dimension >= rank()) fail("cannot slice dimension ", dimension, " of an array of shape ", to_string(sizes));
    if (step == 0) fail("a slice's step cannot be 0");
    using Wide = __int128;
    const Wide distance = step > 0 ? Wide{end} - begin : Wide{begin} - end;
    const Wide count = distance <= 0 ? 0 : (distance - 1) / (step > 0 ? Wide{step} : -Wide{step}) + 1;
    AnyArray view = *this;
    if (count > 0) {
        const Wide last = begin + (count - 1) * step;
        if (std::min<Wide>(begin, last) < 0 || std::max<Wide>(begin, last) >= sizes[dimension])
            fail("the slice ", begin, "..", end, step == 1 ? "" : abi::concatenate(" step ", step),
                 " is out of range for size ", sizes[dimension]);
        if (size() > 0) view.first = static_cast<std::byte*>(first) + begin * steps[dimension] * int64_t{element.size};
    }
    view.sizes[dimension] = static_cast<int64_t>(count);
    if (count > 1) view.steps[dimension] *= step;
    return view;
}

AnyArray AnyArray::transpose() const {
    Shape order;
    for (size_t d = rank(); d-- > 0;) order.push_back(static_cast<int64_t>(d));
    return permute(order);
}

AnyArray AnyArray::permute(const Shape& order) const {
    AnyArray view = *this;
    bool valid = order.size() == rank();
    for (size_t d = 0; d < rank(); ++d) valid &= std::ranges::count(order, static_cast<int64_t>(d)) == 1;
    if (!valid) fail(to_string(order), " is not an order of ", abi::counted(rank(), "dimension"));
    for (size_t d = 0; d < rank(); ++d) {
        view.sizes[d] = sizes[order[d]];
        view.steps[d] = steps[order[d]];
    }
    return view;
}

AnyArray AnyArray::reshape(const Shape& shape) const {
    if (detail::bytes_of(Type::U8, shape) != static_cast<uint64_t>(size()))
        fail("cannot reshape ", to_string(sizes), " to ", to_string(shape), ": their numbers of elements differ");
    if (!detail::view_of(*this).dense()) fail("cannot reshape an array that is not dense: copy it first");
    detail::bytes_of(element, shape);
    AnyArray view = *this;
    view.sizes = shape;
    view.steps = detail::dense_strides(shape);
    return view;
}

AnyArray AnyArray::broadcast_to(const Shape& shape) const {
    const auto refuse = [&] { fail("cannot broadcast ", to_string(sizes), " to ", to_string(shape)); };
    detail::bytes_of(element, shape);
    if (shape.size() < rank()) refuse();
    const size_t added = shape.size() - rank();
    AnyArray view = *this;
    view.sizes = view.steps = shape;
    for (size_t d = 0; d < shape.size(); ++d) {
        const bool kept = d >= added && sizes[d - added] == shape[d];
        if (d >= added && !kept && sizes[d - added] != 1) refuse();
        view.steps[d] = kept ? steps[d - added] : 0;
    }
    return view;
}

AnyArray AnyArray::read_only() const {
    AnyArray view = *this;
    view.is_constant = true;
    return view;
}

void AnyArray::synchronize() const {
    Internals::buffer(*this).synchronize();
    buffer->stains.require_sound(detail::view_of(*this));
}

void AnyArray::read(std::span<std::byte> host) const { detail::read(*this, host); }

void AnyArray::write(std::span<const std::byte> host) const { detail::write(*this, host); }

} // namespace krn
