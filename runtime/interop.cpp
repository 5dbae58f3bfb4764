#include "runtime/internals.hpp"

#include <krn/interop.hpp>

#include <dlpack/dlpack.h>

namespace krn {
namespace {

using abi::fail;
using detail::Internals;

/// `kDLBool`, which older headers lack.
constexpr uint8_t dlpack_bool = 6;

DLDataType to_dlpack(Type type) {
    const uint8_t code = type.code == Type::Bool   ? dlpack_bool
                         : type.code <= Type::I64  ? uint8_t{kDLInt}
                         : type.code <= Type::U64  ? uint8_t{kDLUInt}
                         : type.code == Type::BF16 ? uint8_t{kDLBfloat}
                         : type.code <= Type::F64  ? uint8_t{kDLFloat}
                                                   : uint8_t{kDLComplex};
    return {code, static_cast<uint8_t>(8 * type.size), 1};
}

Type from_dlpack(DLDataType given) {
    for (uint8_t code = 0; code < Type::Struct; ++code) {
        const Type type = static_cast<Type::Code>(code);
        const DLDataType known = to_dlpack(type);
        if (known.code == given.code && known.bits == given.bits && given.lanes == 1) return type;
    }
    fail("krn has no type for DLPack's code ", given.code, " with ", given.bits, " bits and ",
         abi::counted(given.lanes, "lane"));
}

struct Place {
    DLDeviceType type;
    std::string_view backend;
    Memory memory;
};
constexpr Place places[] = {
    {kDLCPU, "cpu", Memory::Device},           {kDLCUDA, "cuda", Memory::Device}, {kDLCUDAHost, "cuda", Memory::Pinned},
    {kDLCUDAManaged, "cuda", Memory::Unified}, {kDLROCM, "hsa", Memory::Device},  {kDLROCMHost, "hsa", Memory::Pinned},
};

DLDevice place_of(const AnyArray& array) {
    const detail::Buffer& buffer = Internals::buffer(array);
    const std::string& name = buffer.device->name;
    for (const Place& place : places)
        if (name.starts_with(abi::concatenate(place.backend, ":")) && place.memory == array.memory())
            return {place.type, std::stoi(name.substr(place.backend.size() + 1))};
    if (buffer.host_visible()) return {kDLCPU, 0};
    fail("DLPack cannot describe memory on ", name);
}

struct Exported {
    AnyArray array;
    Shape shape = array.shape();
    Shape strides = array.strides();
    DLManagedTensor tensor{{array.data(), place_of(array), static_cast<int>(array.rank()), to_dlpack(array.type()),
                            &shape[0], &strides[0], 0},
                           this,
                           destroy};

    static void destroy(DLManagedTensor* tensor) { delete static_cast<Exported*>(tensor->manager_ctx); }
};

DLManagedTensor* share(const AnyArray& array) {
    if (array.type().code == Type::Struct) fail("DLPack cannot describe an array of structs");
    return &(new Exported{array})->tensor;
}

AnyArray borrow(const Device& device, Memory memory, driver::Address first, Type type, const Shape& shape,
                const Shape& strides, std::function<void()> release) {
    const bool empty = detail::bytes_of(type, shape) == 0;
    if (!strides.empty() && strides.size() != shape.size())
        fail("an array of shape ", detail::to_string(shape), " cannot have strides ", detail::to_string(strides));
    if (first == 0 && !empty) fail("an array of shape ", detail::to_string(shape), " cannot be at a null address");
    if (type.alignment == 0 || first % type.alignment != 0)
        fail("an array of ", type.name(), " must be aligned to ", type.alignment, " bytes");
    Shape steps = detail::dense_strides(shape);
    for (size_t d = 0; d < strides.size(); ++d) {
        if (empty || shape[d] == 1) continue;
        constexpr int64_t farthest = INT64_MAX / (2 * int64_t{max_rank});
        const int64_t largest = farthest / shape[d] / type.size;
        if (strides[d] > largest || strides[d] < -largest)
            fail("the strides ", detail::to_string(strides), " are too large");
        steps[d] = strides[d];
    }
    const auto& state = Internals::state(device);
    state->reap();
    auto buffer = std::make_shared<detail::Buffer>(state, detail::to_driver(memory), std::move(release));
    return Internals::array(std::move(buffer), first, type, shape, steps);
}

} // namespace

AnyArray wrap(const Device& device, void* data, Type type, const Shape& shape, const Shape& strides,
              std::function<void()> release) {
    return borrow(device, Memory::Device, reinterpret_cast<driver::Address>(data), type, shape, strides,
                  std::move(release));
}

Stream wrap_stream(const Device& device, void* cuda_stream) {
    const auto& state = Internals::state(device);
    std::unique_ptr<driver::Queue> queue = state->driver->adopt_queue(cuda_stream);
    if (!queue) fail(state->name, " cannot use another library's stream: only a CUDA device can");
    return Internals::wrap<Stream>(state->open_stream(std::move(queue)));
}

AnyArray from_dlpack(DLManagedTensor* managed) {
    if (managed == nullptr) fail("the DLPack tensor is null");
    if (managed->deleter == Exported::destroy) {
        // Our own array: sharing its buffer keeps what is known of the streams that use it.
        AnyArray array = static_cast<Exported*>(managed->manager_ctx)->array;
        Exported::destroy(managed);
        return array;
    }
    const DLTensor& tensor = managed->dl_tensor;
    const auto* place = std::ranges::find(places, tensor.device.device_type, &Place::type);
    if (place == std::end(places))
        fail("krn cannot use memory of DLPack's device type ", static_cast<int>(tensor.device.device_type));
    if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) fail("the DLPack tensor has no shape");
    const auto list = [&](const int64_t* values) {
        return values == nullptr ? Shape() : Shape(std::span(values, tensor.ndim));
    };
    const int index = place->type == kDLCPU ? 0 : tensor.device.device_id;
    return borrow(Device::open(abi::concatenate(place->backend, ":", index)), place->memory,
                  reinterpret_cast<driver::Address>(tensor.data) + tensor.byte_offset, from_dlpack(tensor.dtype),
                  list(tensor.shape), list(tensor.strides), [managed] {
                      if (managed->deleter != nullptr) managed->deleter(managed);
                  });
}

DLManagedTensor* to_dlpack(const AnyArray& array) {
    Internals::buffer(array).synchronize();
    return share(array);
}

DLManagedTensor* to_dlpack(const AnyArray& array, const Stream& stream) {
    if (array.device() != stream.device()) return to_dlpack(array);
    Internals::buffer(array).hand_to(*Internals::state(stream));
    return share(array);
}

} // namespace krn
