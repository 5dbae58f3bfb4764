// Sharing memory and streams with other libraries, with no copy.
#pragma once

#include <krn/krn.hpp>

struct DLManagedTensor;

namespace krn {

/// An array over the caller's memory on `device`. Strides count elements, and none mean dense. `release` is called
/// once the last view is gone and its work is done, but not if this fails.
KRN_API AnyArray wrap(const Device& device, void* data, Type type, const Shape& shape, const Shape& strides = {},
                      std::function<void()> release = {});

template <class T> Array<T> wrap(const Device& device, T* data, const Shape& shape, const Shape& strides = {}) {
    return Array<T>(wrap(device, data, Type::of<T>(), shape, strides));
}

/// A stream over the caller's `CUstream` or `cudaStream_t`, which must outlive it. Null is CUDA's default stream.
KRN_API Stream wrap_stream(const Device& device, void* cuda_stream);

/// Takes over the tensor, unless it fails. The array is on the device that the tensor names.
KRN_API AnyArray from_dlpack(DLManagedTensor* tensor);

/// Waits for the work on the array, and shares it until the tensor's deleter is called.
KRN_API DLManagedTensor* to_dlpack(const AnyArray& array);
/// Does not wait: the tensor is ready for work that is queued on `stream` from now on.
KRN_API DLManagedTensor* to_dlpack(const AnyArray& array, const Stream& stream);

} // namespace krn
