// Other libraries' memory, by address, by the buffer protocol and by DLPack's capsules.
#include "runtime/api/dlpack.hpp"
#include "tools/python/native/values.hpp"

namespace krn::python {
namespace {

void release_owner(void* owner) {
    if (!python_is_running()) return;
    const WithGil gil;
    Py_DECREF(static_cast<PyObject*>(owner));
}

/// (device, address, type, shape, strides, owner). The owner, unless None, is kept until krn has finished with it.
PyObject* wrap(PyObject*, PyObject* arguments) {
    return for_python([&] {
        Reader reader;
        const krn_device* device = handle_in<krn_device>(item(arguments, 0));
        void* data = reader.read<void*>(item(arguments, 1));
        const auto type = reader.read<krn_type>(item(arguments, 2));
        const size_t rank = checked(PyTuple_Size(item(arguments, 3)));
        const auto* shape = reader.read<const int64_t*>(item(arguments, 3));
        const auto* strides = reader.read<const int64_t*>(item(arguments, 4));
        PyObject* owner = item(arguments, 5);
        const auto release = owner == Py_None ? nullptr : release_owner;
        krn_array* array =
            attempt([&] { return krn_array_wrap(device, data, type, rank, shape, strides, release, owner); });
        if (release != nullptr) Py_INCREF(owner);
        return to_python(array);
    });
}

/// Of the first element.
PyObject* buffer_address(PyObject*, PyObject* object) {
    return for_python([&] { return to_python(Buffer().open(object).buf); });
}

template <class Tensor> struct Protocol;
template <> struct Protocol<DLManagedTensor> {
    static constexpr const char *name = "dltensor", *used = "used_dltensor";
    static constexpr auto take = krn_array_from_dlpack;
    static constexpr auto give = krn_array_to_dlpack;
};
template <> struct Protocol<DLManagedTensorVersioned> {
    static constexpr const char *name = "dltensor_versioned", *used = "used_dltensor_versioned";
    static constexpr auto take = krn_array_from_dlpack_versioned;
    static constexpr auto give = krn_array_to_dlpack_versioned;
};

template <class Tensor> Object take(PyObject* capsule) {
    auto* tensor = static_cast<Tensor*>(checked(PyCapsule_GetPointer(capsule, Protocol<Tensor>::name)));
    krn_array* array = attempt([&] { return Protocol<Tensor>::take(tensor); });
    PyCapsule_SetName(capsule, Protocol<Tensor>::used);
    return to_python(array);
}

PyObject* from_dlpack(PyObject*, PyObject* capsule) {
    const bool versioned = PyCapsule_IsValid(capsule, Protocol<DLManagedTensorVersioned>::name) != 0;
    return for_python(
        [&] { return versioned ? take<DLManagedTensorVersioned>(capsule) : take<DLManagedTensor>(capsule); });
}

/// (array, stream)
template <class Tensor> Tensor* give(PyObject* arguments) {
    const krn_array* array = handle_in<krn_array>(item(arguments, 0));
    const krn_stream* stream = handle_in<krn_stream>(item(arguments, 1));
    return attempt([&] { return Protocol<Tensor>::give(array, stream); });
}

template <class Tensor> void drop_unless_taken(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Protocol<Tensor>::name) == 0) return;
    auto* tensor = static_cast<Tensor*>(PyCapsule_GetPointer(capsule, Protocol<Tensor>::name));
    without_gil([&] { tensor->deleter(tensor); });
}

template <class Tensor> PyObject* to_dlpack(PyObject*, PyObject* arguments) {
    return for_python([&] {
        return Object(PyCapsule_New(give<Tensor>(arguments), Protocol<Tensor>::name, drop_unless_taken<Tensor>));
    });
}

/// Where an export says that the array is.
PyObject* dlpack_device(PyObject*, PyObject* arguments) {
    return for_python([&] {
        auto* tensor = give<DLManagedTensorVersioned>(arguments);
        const DLDevice device = tensor->dl_tensor.device;
        without_gil([&] { tensor->deleter(tensor); });
        return record(static_cast<int>(device.device_type), device.device_id);
    });
}

} // namespace

PyMethodDef array_functions[] = {
    {"wrap", wrap, METH_VARARGS},
    {"buffer_address", buffer_address, METH_O},
    {"from_dlpack", from_dlpack, METH_O},
    {"to_dlpack", to_dlpack<DLManagedTensor>, METH_VARARGS},
    {"to_dlpack_versioned", to_dlpack<DLManagedTensorVersioned>, METH_VARARGS},
    {"dlpack_device", dlpack_device, METH_VARARGS},
    {},
};

} // namespace krn::python
