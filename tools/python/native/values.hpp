// The C API's values, from Python's and back. A handle is a capsule, and a struct is a tuple of its fields.
#pragma once

#include "tools/python/native/interrupt.hpp"

#include <concepts>
#include <memory>
#include <vector>

namespace krn::python {

template <class T> struct Kind;
#define KRN_HANDLE(type)                                                                                               \
    template <> struct Kind<type> {                                                                                    \
        static constexpr const char* name = #type;                                                                     \
        static constexpr auto free = type##_free;                                                                      \
    }
KRN_HANDLE(krn_device);
KRN_HANDLE(krn_event);
KRN_HANDLE(krn_array);
KRN_HANDLE(krn_module);
KRN_HANDLE(krn_kernel);
KRN_HANDLE(krn_graph);
KRN_HANDLE(krn_program);
KRN_HANDLE(krn_profiler);
KRN_HANDLE(krn_profile);
#undef KRN_HANDLE
template <> struct Kind<krn_stream> {
    static constexpr const char* name = "krn_stream";
    static constexpr auto free = free_stream;
};

template <class T>
concept Handle = requires { Kind<T>::name; };

template <Handle T> T* handle_in(PyObject* capsule) {
    return capsule == Py_None ? nullptr : static_cast<T*>(checked(PyCapsule_GetPointer(capsule, Kind<T>::name)));
}

/// Makes C values, and owns what they point to. Text and handles are borrowed from the Python objects.
class Reader {
public:
    template <class T> T read(PyObject* object) {
        T value{};
        fill(object, value);
        return value;
    }

    template <std::integral T> void fill(PyObject* object, T& value) {
        value = static_cast<T>(checked(PyLong_AsLongLong(object)));
    }
    template <Handle T> void fill(PyObject* object, const T*& value) { value = handle_in<T>(object); }
    /// From a tuple of the items, or None. A pointer to one struct is a tuple of one.
    template <class T> void fill(PyObject* tuple, const T*& first) {
        if (tuple == Py_None) return;
        const auto items = std::make_shared<std::vector<T>>();
        owned.push_back(items);
        for (Py_ssize_t k = 0; k < checked(PyTuple_Size(tuple)); ++k) items->push_back(read<T>(item(tuple, k)));
        first = items->data();
    }
    /// From a `str`, `bytes` or None.
    void fill(PyObject* object, const char*& text);
    /// From `bytes`, an address or None.
    void fill(PyObject* object, const void*& data);
    void fill(PyObject* object, void*& address) { address = const_cast<void*>(read<const void*>(object)); }

    void fill(PyObject* t, krn_type& v) { fields(t, v.code, v.size, v.alignment); }
    void fill(PyObject* t, krn_field& v) { fields(t, v.type, v.offset, v.count); }
    void fill(PyObject* t, krn_argument& v) { fields(t, v.array, v.value, v.type); }
    void fill(PyObject* t, krn_hint& v) { fields(t, v.element, v.rank, v.weak); }
    void fill(PyObject* t, krn_size& v) { fields(t, v.name, v.value); }
    void fill(PyObject* t, krn_generic& v) { fields(t, v.name, v.value); }
    void fill(PyObject* t, krn_named_option& v) { fields(t, v.name, v.value); }
    void fill(PyObject* t, krn_listing& v) { fields(t, v.stage, v.with_source, v.entry); }
    void fill(PyObject* t, krn_given& v) { fields(t, v.name, v.value, v.rank, v.shape, v.strides, v.unaligned); }
    void fill(PyObject* t, krn_instance& v) { fields(t, v.kernel, v.generic_count, v.generics, v.hint_count, v.hints); }
    void fill(PyObject* t, krn_options& v) {
        fields(t, v.fp, v.unchecked, v.sanitize, v.subgroup_size, v.no_cache, v.include_count, v.include_folders,
               v.no_fuse, v.no_optimise);
    }

private:
    void fields(PyObject* tuple, auto&... field) {
        Py_ssize_t k = 0;
        (fill(item(tuple, k++), field), ...);
    }

    std::vector<std::shared_ptr<void>> owned;
};

inline Object to_python(Object object) { return object; }
inline Object to_python(std::signed_integral auto value) { return Object(PyLong_FromLongLong(value)); }
inline Object to_python(std::unsigned_integral auto value) { return Object(PyLong_FromUnsignedLongLong(value)); }
inline Object to_python(double value) { return Object(PyFloat_FromDouble(value)); }
inline Object to_python(void* address) { return Object(PyLong_FromVoidPtr(address)); }
Object to_python(const char* text);
Object to_python(krn_type type);
Object to_python(const krn_device_info& info);
Object to_python(const krn_memory_statistics& statistics);
Object to_python(const krn_array_info& info);
Object to_python(const krn_type_info& info);
Object to_python(const krn_field_info& info);
Object to_python(const krn_parameter_info& info);

// These take over what they are given.
Object to_python(krn_bytes* bytes);
Object to_python(krn_kernel_info* info);
template <Handle T> Object to_python(T* handle) {
    return Object(PyCapsule_New(handle, Kind<T>::name, [](PyObject* capsule) {
        T* dropped = handle_in<T>(capsule);
        without_gil([&] { Kind<T>::free(dropped); });
    }));
}

template <class T> Object tuple_of(size_t count, const T* items) {
    return tuple_of(count, [&](size_t k) { return to_python(items[k]); });
}

template <class... Values> Object record(Values&&... values) {
    Object fields[] = {to_python(std::forward<Values>(values))...};
    return tuple_of(sizeof...(values), [&](size_t k) { return std::move(fields[k]); });
}

/// Calls krn, and raises its failure. The message is copied at once, since Python code may run before it is raised.
auto attempt(const auto& action) {
    std::string message, diagnostics;
    const auto result = without_gil([&] {
        const auto given = action();
        if constexpr (std::is_pointer_v<decltype(given)>) {
            if (given == nullptr) message = krn_last_error();
        } else {
            if (given != KRN_OK) message = krn_last_error();
        }
        if (!message.empty()) diagnostics = krn_last_diagnostics();
        return given;
    });
    if (!message.empty()) raise_error(message, diagnostics);
    return result;
}

} // namespace krn::python
