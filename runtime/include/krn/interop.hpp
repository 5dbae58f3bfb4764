// Sharing memory and streams with other libraries, with no copy.
#pragma once

#include <krn/krn.hpp>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace krn {

/// An array over the caller's memory on `device`. Strides count elements, and none mean dense. `release` is called
/// once the last view is gone and its work is done, but not if this fails.
KRN_API AnyArray wrap(const Device& device, void* data, Type type, const Shape& shape, const Shape& strides = {},
                      std::function<void()> release = {});

template <class T> Array<T> wrap(const Device& device, T* data, const Shape& shape, const Shape& strides = {}) {
    return Array<T>(wrap(device, data, Type::of<T>(), shape, strides));
}

/// The array is read-only.
template <class T> Array<T> wrap(const Device& device, const T* data, const Shape& shape, const Shape& strides = {}) {
    return wrap(device, const_cast<T*>(data), shape, strides).read_only();
}

/// A stream over the caller's `CUstream` or `cudaStream_t`, which must outlive it. Null is CUDA's default stream.
KRN_API Stream wrap_stream(const Device& device, void* cuda_stream);

/// Takes over the tensor, unless it fails. The array is on the device that the tensor names.
KRN_API AnyArray from_dlpack(DLManagedTensor* tensor);
/// The array is read-only if the tensor is.
KRN_API AnyArray from_dlpack_versioned(DLManagedTensorVersioned* tensor);

/// Waits for the work on the array, and shares it until the tensor's deleter is called. It must be writable.
KRN_API DLManagedTensor* to_dlpack(const AnyArray& array);
/// The tensor is ready for work that is queued on `stream` from now on. This waits only for calls that may yet spoil
/// it.
KRN_API DLManagedTensor* to_dlpack(const AnyArray& array, const Stream& stream);
/// The same in the form of DLPack 1, which can be read-only.
KRN_API DLManagedTensorVersioned* to_dlpack_versioned(const AnyArray& array);
KRN_API DLManagedTensorVersioned* to_dlpack_versioned(const AnyArray& array, const Stream& stream);

} // namespace krn
