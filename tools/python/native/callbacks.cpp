// Python functions that krn calls. Python keeps each alive for as long as krn may call it.
#include "tools/python/native/values.hpp"

#include <cstring>

namespace krn::python {
namespace {

/// Gives whether the body ran to its end. An exception has nowhere to go, so it is printed.
bool call_back(void* function, const auto& body) {
    if (!python_is_running()) return false;
    const WithGil gil;
    // A handle's destructor can bring us here while an exception is on its way up.
    PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    bool finished = false;
    try {
        finished = body(static_cast<PyObject*>(function));
    } catch (const Raised&) {
        PyErr_WriteUnraisable(static_cast<PyObject*>(function));
    }
    PyErr_Restore(type, value, traceback);
    return finished;
}

/// Gives (name, reason) pairs.
PyObject* list_devices(PyObject*, PyObject*) {
    return for_python([] {
        std::vector<std::pair<std::string, std::string>> rows;
        const auto visit = [](const char* name, const char* reason, void* list) {
            static_cast<decltype(rows)*>(list)->emplace_back(name, reason == nullptr ? "" : reason);
        };
        attempt([&] { return krn_list_devices(visit, &rows); });
        return tuple_of(rows.size(), [&](size_t k) { return record(rows[k].first.c_str(), rows[k].second.c_str()); });
    });
}

void print_line(const char* line, void* sink) {
    call_back(sink, [&](PyObject* function) { return call(function, to_python(line).get()).get() != nullptr; });
}

/// (device, function or None)
PyObject* on_print(PyObject*, PyObject* arguments) {
    return for_python([&] {
        const krn_device* device = handle_in<krn_device>(item(arguments, 0));
        PyObject* sink = item(arguments, 1);
        attempt([&] { return krn_device_on_print(device, sink == Py_None ? nullptr : print_line, sink); });
        return Object::none();
    });
}

/// `binding` is (function, the size of each argument). The function takes a tuple of their bytes, and gives those of
/// the result, or None if it failed.
krn_status run_host_function(const void* const* arguments, void* room, void* binding) {
    const bool succeeded = call_back(binding, [&](PyObject* pair) {
        PyObject* sizes = item(pair, 1);
        const Object values = tuple_of(PyTuple_Size(sizes), [&](size_t k) {
            return Object(
                PyBytes_FromStringAndSize(static_cast<const char*>(arguments[k]), PyLong_AsSsize_t(item(sizes, k))));
        });
        const Object result = call(item(pair, 0), values.get());
        if (result.get() == Py_None) return false;
        if (const size_t size = checked(PyBytes_Size(result.get())))
            std::memcpy(room, PyBytes_AsString(result.get()), size);
        return true;
    });
    return succeeded ? KRN_OK : KRN_FAILED;
}

/// (module, name, the parameters' types, the result's type in a tuple or None, binding)
PyObject* bind(PyObject*, PyObject* arguments) {
    return for_python([&] {
        Reader reader;
        const krn_module* module = handle_in<krn_module>(item(arguments, 0));
        const auto* name = reader.read<const char*>(item(arguments, 1));
        const size_t count = checked(PyTuple_Size(item(arguments, 2)));
        const auto* parameters = reader.read<const krn_type*>(item(arguments, 2));
        const auto* result = reader.read<const krn_type*>(item(arguments, 3));
        PyObject* binding = item(arguments, 4);
        attempt([&] { return krn_module_bind(module, name, count, parameters, result, run_host_function, binding); });
        return Object::none();
    });
}

} // namespace

PyMethodDef callback_functions[] = {
    {"list_devices", list_devices, METH_NOARGS},
    {"on_print", on_print, METH_VARARGS},
    {"bind", bind, METH_VARARGS},
    {},
};

} // namespace krn::python
