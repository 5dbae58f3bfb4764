// Running kernels. `Launch` is a short cut for the commonest calls: numbers, and arrays of one library on one device.
// It declines all others, which then take the general way in krn/_call.py.
#include "runtime/api/dlpack.hpp"
#include "tools/python/native/interrupt.hpp"
#include "tools/python/native/values.hpp"

#include <algorithm>
#include <unordered_map>

namespace krn::python {
namespace {

/// Each thread has its own, so that it hears only its own failures and Ctrl-C spares the others.
const krn_stream* cpu_stream(const krn_device* cpu) {
    thread_local std::unique_ptr<krn_stream, decltype(&krn_stream_free)> stream(nullptr, krn_stream_free);
    if (!stream) stream.reset(attempt([&] { return krn_stream_create(cpu); }));
    return stream.get();
}

/// The CPU has finished by the time that it returns, so its failure is asked for at once.
void run(const krn_device* device, const krn_stream* stream, bool on_cpu, const auto& work) {
    const Interruptible interruptible(stream, on_cpu);
    attempt([&] {
        if (!on_cpu) return krn_device_poll(device) == KRN_OK ? work() : krn_status{KRN_FAILED};
        const krn_status status = work();
        return krn_stream_synchronize(stream) == KRN_OK ? status : krn_status{KRN_FAILED};
    });
}

/// (device, stream, whether that is the CPU, kernel or graph, the kernel's arguments or None)
PyObject* run_work(PyObject*, PyObject* given) {
    return for_python([&] {
        const krn_device* device = handle_in<krn_device>(item(given, 0));
        const krn_stream* stream =
            item(given, 1) == Py_None ? cpu_stream(device) : handle_in<krn_stream>(item(given, 1));
        const bool on_cpu = item(given, 2) == Py_True;
        if (item(given, 4) == Py_None) {
            const krn_graph* graph = handle_in<krn_graph>(item(given, 3));
            run(device, stream, on_cpu, [&] { return krn_graph_run(graph); });
        } else {
            Reader reader;
            const krn_kernel* kernel = handle_in<krn_kernel>(item(given, 3));
            const size_t count = checked(PyTuple_Size(item(given, 4)));
            const auto* arguments = reader.read<const krn_argument*>(item(given, 4));
            run(device, stream, on_cpu, [&] { return krn_kernel_call(kernel, stream, count, arguments); });
        }
        return Object::none();
    });
}

/// DLPack 1.3's table of C functions, which a library keeps in `__dlpack_c_exchange_api__`.
struct ExchangeApi {
    uint32_t major, minor;
    const void* unused[4];
    int (*describe)(void* object, DLTensor* tensor);
    int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

/// Thrown before the kernel has been called.
struct Declined {};

void require(bool condition) {
    if (!condition) throw Declined();
}

PyObject* find(PyObject* dictionary, const Object& key) { return PyDict_GetItem(dictionary, key.get()); }

long integer(PyObject* object) { return checked(PyLong_AsLong(object)); }

/// From the class of an array to its library: see `Library.shortcut`. Python adds to it.
PyObject* libraries = nullptr;
/// To krn's code, from a buffer's format or from 1 << 16 | DLPack's code << 8 | bits.
std::unordered_map<long, uint32_t> type_codes;

PyObject* configure(PyObject*, PyObject* given) {
    return for_python([&] {
        libraries = Py_NewRef(item(given, 0));
        PyObject *key = nullptr, *code = nullptr;
        for (Py_ssize_t at = 0; PyDict_Next(item(given, 1), &at, &key, &code) != 0;)
            type_codes[integer(key)] = integer(code);
        return Object::none();
    });
}

constexpr size_t most_parameters = 24;
constexpr long cpu_place = kDLCPU << 16;

/// One argument. No member has a value until it is needed, since a call makes many of these.
struct Slot {
    // A parameter's role is its access, with these two flags.
    static constexpr char is_array = 4, access = 3;

    PyObject* value = nullptr;
    Object made;
    Buffer buffer;
    krn_array* wrapper = nullptr;
    bool needs_wrapper = false;
    krn_array_info array;
    union {
        bool truth;
        int64_t whole;
        double real;
    };
};

class Launch {
public:
    /// `roles` has a byte for each parameter.
    explicit Launch(std::string_view roles) : roles(roles) {
        require(roles.size() < most_parameters);
        std::fill_n(arguments, roles.size(), krn_argument{});
    }

    ~Launch() {
        if (has_wrappers) without_gil([&] { free_wrappers(); });
    }

    /// `positions` leads from a keyword to its parameter: past the last for `like`, and -1 for a size.
    bool bind(PyObject* positions, PyObject* positional, PyObject* keywords) {
        const size_t count = PyTuple_Size(positional);
        if (count > roles.size()) return false;
        for (size_t k = 0; k < count; ++k) slots[k].value = item(positional, k);
        PyObject *name = nullptr, *value = nullptr;
        for (Py_ssize_t at = 0; keywords != nullptr && PyDict_Next(keywords, &at, &name, &value) != 0;) {
            PyObject* position = PyDict_GetItem(positions, name);
            if (position == nullptr) return false;
            if (const long k = integer(position); k >= 0) {
                if (std::exchange(slots[k].value, value) != nullptr) return false;
                continue;
            }
            if (!PyLong_CheckExact(value) || size_count == most_parameters) return false;
            int overflow = 0;
            sizes[size_count++] = {checked(PyUnicode_AsUTF8AndSize(name, nullptr)),
                                   PyLong_AsLongLongAndOverflow(value, &overflow)};
            if (overflow != 0) return false;
        }
        return true;
    }

    /// Takes the numbers, and finds the arrays' library. It gives false if the call is not for the short cut.
    bool classify() {
        if (like().value != nullptr && !add_array(like().value)) return false;
        for (size_t k = 0; k < roles.size(); ++k) {
            Slot& slot = slots[k];
            if (slot.value == nullptr || slot.value == Py_None) {
                if ((roles[k] & Slot::access) != KRN_OUT) return false;
                slot.value = nullptr;
                lacks_results = true;
            } else if ((roles[k] & Slot::is_array) == 0) {
                if (!take_number(slot, arguments[k])) return false;
            } else {
                if (!add_array(slot.value)) return false;
                if (is_written(k)) written[written_count++] = slot.value;
            }
        }
        return library != nullptr;
    }

    /// `routes` leads from a place to (kernel, device, stream for krn's own arrays, streams by their CUDA handles).
    Object go(PyObject* routes) {
        for (size_t k = 0; k < roles.size(); ++k)
            if (slots[k].value != nullptr && (roles[k] & Slot::is_array) != 0) take_array(k);
        if (like().value != nullptr) take_array(roles.size());
        PyObject* route = find(routes, to_python(place));
        require(route != nullptr && is_admitted());
        const krn_kernel* kernel = handle_in<krn_kernel>(item(route, 0));
        device = handle_in<krn_device>(item(route, 1));
        const krn_stream* stream = choose_stream(route);
        if (lacks_results || size_count > 0) make_results(kernel);

        bool wrapped = true;
        run(device, stream, place == cpu_place, [&] {
            wrapped = wrap_arrays();
            const krn_status status =
                wrapped ? krn_kernel_call(kernel, stream, roles.size(), arguments) : krn_status{KRN_OK};
            if (status == KRN_OK) free_wrappers();
            return status;
        });
        require(wrapped);

        size_t count = 0;
        for (size_t k = 0; k < roles.size(); ++k)
            if ((roles[k] & Slot::access) == KRN_OUT) written[count++] = slots[k].value;
        return count == 0 ? Object::none() : count == 1 ? Object::share(written[0]) : share(written, count);
    }

private:
    enum LibraryField { Access, Admits, Empty, CurrentStream };

    Slot& like() { return slots[roles.size()]; }
    bool is_written(size_t k) const { return k < roles.size() && (roles[k] & Slot::access) != KRN_READ; }

    bool add_array(PyObject* array) {
        PyObject* found = PyDict_GetItem(libraries, reinterpret_cast<PyObject*>(Py_TYPE(array)));
        arrays[array_count++] = array;
        PyObject* earlier = std::exchange(library, found);
        return found != nullptr && (earlier == nullptr || earlier == found);
    }

    static Object share(PyObject* const* objects, size_t count) {
        return tuple_of(count, [&](size_t k) { return Object::share(objects[k]); });
    }

    static bool take_number(Slot& slot, krn_argument& argument) {
        int overflow = 0;
        if (PyFloat_CheckExact(slot.value)) {
            slot.real = PyFloat_AsDouble(slot.value);
            argument = {.value = &slot.real, .type = {KRN_F64}};
        } else if (PyLong_CheckExact(slot.value)) {
            slot.whole = PyLong_AsLongLongAndOverflow(slot.value, &overflow);
            argument = {.value = &slot.whole, .type = {KRN_I64}};
        } else if (PyBool_Check(slot.value)) {
            slot.truth = slot.value == Py_True;
            argument = {.value = &slot.truth, .type = {KRN_BOOL}};
        }
        return argument.value != nullptr && overflow == 0;
    }

    static krn_type type_for(long key) {
        const auto found = type_codes.find(key);
        require(found != type_codes.end());
        return {found->second};
    }

    /// `strides` count units of which an element has `units`. Null means dense.
    static void lay_out(Slot& slot, size_t rank, const int64_t* shape, const int64_t* strides, int64_t units) {
        require(rank <= KRN_MAX_RANK);
        slot.array.rank = rank;
        slot.needs_wrapper = true;
        uint64_t dense = 1;
        for (size_t d = rank; d-- > 0; dense *= shape[d]) {
            slot.array.shape[d] = shape[d];
            slot.array.strides[d] = strides == nullptr ? static_cast<int64_t>(dense) : strides[d] / units;
            require(strides == nullptr || strides[d] % units == 0);
        }
    }

    void take_array(size_t k) {
        Slot& slot = slots[k];
        PyObject* access = item(library, Access);
        long found = cpu_place;
        try {
            if (PyCapsule_CheckExact(access)) {
                if (exchange == nullptr)
                    exchange = static_cast<ExchangeApi*>(checked(PyCapsule_GetPointer(access, "dlpack_exchange_api")));
                require(exchange->major == 1 && exchange->describe != nullptr);
                DLTensor tensor;
                checked(exchange->describe(slot.value, &tensor));
                require(tensor.dtype.lanes == 1);
                has_complex |= tensor.dtype.code == kDLComplex;
                slot.array.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
                slot.array.type = type_for(1 << 16 | tensor.dtype.code << 8 | tensor.dtype.bits);
                lay_out(slot, tensor.ndim, tensor.shape, tensor.strides, 1);
                if (tensor.device.device_type != kDLCPU)
                    found = tensor.device.device_type << 16 | tensor.device.device_id;
            } else if (access == Py_None) {
                const Py_buffer& view = slot.buffer.open(slot.value);
                const std::string_view format = view.format;
                require((format.size() == 1 || (format.size() == 2 && format[0] == 'Z')) &&
                        (view.readonly == 0 || !is_written(k)));
                slot.array.data = view.buf;
                slot.array.type = type_for(format.size() == 1 ? format[0] : format[0] << 8 | format[1]);
                lay_out(slot, view.ndim, view.shape, view.strides, view.itemsize);
            } else {
                const Object answer = call(access, slot.value);
                found = integer(item(answer.get(), 0));
                if (PyTuple_Size(answer.get()) == 2) {
                    arguments[k].array = handle_in<krn_array>(item(answer.get(), 1));
                } else {
                    Reader reader;
                    slot.array.data = reader.read<void*>(item(answer.get(), 1));
                    slot.array.type = reader.read<krn_type>(item(answer.get(), 2));
                    PyObject* shape = item(answer.get(), 3);
                    lay_out(slot, PyTuple_Size(shape), reader.read<const int64_t*>(shape),
                            reader.read<const int64_t*>(item(answer.get(), 4)), slot.array.type.size);
                }
            }
        } catch (const Raised&) {
            if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
            PyErr_Clear();
            throw Declined();
        }
        require(place == 0 || found == place);
        place = found;
    }

    bool is_admitted() const {
        PyObject* admits = item(library, Admits);
        return admits == Py_None || call(admits, share(arrays, array_count).get(), share(written, written_count).get(),
                                         has_complex ? Py_True : Py_False)
                                            .get() == Py_True;
    }

    const krn_stream* choose_stream(PyObject* route) {
        PyObject* current = item(library, CurrentStream);
        PyObject* stream = item(route, 2);
        if (place != cpu_place && (exchange != nullptr || current != Py_None)) {
            void* handle = nullptr;
            if (exchange != nullptr) checked(exchange->current_stream(place >> 16, place & 0xffff, &handle));
            stream = find(item(route, 3),
                          exchange != nullptr ? to_python(handle) : call(current, to_python(place & 0xffff).get()));
            require(stream != nullptr);
        }
        kept_stream = Object::share(stream); // Another thread may drop it from the dictionary during the call.
        return stream == Py_None ? cpu_stream(device) : handle_in<krn_stream>(stream);
    }

    void make_results(const krn_kernel* kernel) {
        krn_array_info results[most_parameters];
        int32_t filled[most_parameters];
        bool wrapped = true;
        attempt([&] {
            wrapped = wrap_arrays();
            krn_status status = wrapped ? krn_kernel_shapes(kernel, roles.size(), arguments, size_count, sizes, results)
                                        : krn_status{KRN_OK};
            for (size_t k = 0; k < roles.size() && wrapped && status == KRN_OK; ++k)
                if (slots[k].value == nullptr)
                    status = krn_kernel_fills(kernel, roles.size(), arguments, k, &filled[k]);
            return status;
        });
        require(wrapped);
        for (size_t k = 0; k < roles.size(); ++k) {
            if (slots[k].value != nullptr) continue;
            const krn_array_info& wanted = results[k];
            slots[k].made = call(item(library, Empty), arrays[0], to_python(wanted.type.code).get(),
                                 tuple_of(wanted.rank, wanted.shape).get(), filled[k] != 0 ? Py_True : Py_False);
            slots[k].value = slots[k].made.get();
            require(slots[k].value != Py_None);
            take_array(k);
        }
    }

    bool wrap_arrays() {
        for (size_t k = 0; k < roles.size(); ++k) {
            if (!std::exchange(slots[k].needs_wrapper, false)) continue;
            const krn_array_info& a = slots[k].array;
            arguments[k].array = slots[k].wrapper =
                krn_array_wrap(device, a.data, a.type, a.rank, a.shape, a.strides, nullptr, nullptr);
            if (slots[k].wrapper == nullptr) return false;
            has_wrappers = true;
        }
        return true;
    }

    void free_wrappers() {
        for (size_t k = 0; k < roles.size(); ++k) krn_array_free(std::exchange(slots[k].wrapper, nullptr));
        has_wrappers = false;
    }

    std::string_view roles;
    Slot slots[most_parameters];
    krn_argument arguments[most_parameters];
    PyObject *arrays[most_parameters], *written[most_parameters];
    krn_size sizes[most_parameters];
    size_t size_count = 0, array_count = 0, written_count = 0;
    bool lacks_results = false, has_wrappers = false, has_complex = false;
    Object kept_stream;
    PyObject* library = nullptr;
    const ExchangeApi* exchange = nullptr;
    long place = 0; ///< DLPack's device type << 16 | index.
    const krn_device* device = nullptr;
};

/// Under the key None, `routes` has (the parameters' positions by name, their roles). Gives nothing if it declines.
Object try_shortcut(PyObject* routes, PyObject* positional, PyObject* keywords) {
    PyObject* signature = PyDict_GetItem(routes, Py_None);
    if (signature == nullptr) return {};
    try {
        PyObject* roles = item(signature, 1);
        Launch call({PyBytes_AsString(roles), static_cast<size_t>(PyBytes_Size(roles))});
        return call.bind(item(signature, 0), positional, keywords) && call.classify() ? call.go(routes) : Object();
    } catch (const Declined&) {
        return {};
    }
}

PyObject* call_kernel(PyObject* kernel, PyObject* positional, PyObject* keywords) {
    static PyObject* const routes = PyUnicode_InternFromString("_routes");
    return for_python([&] {
        Object results = try_shortcut(Object(PyObject_GetAttr(kernel, routes)).get(), positional, keywords);
        if (results.get() != nullptr) return results;
        const Object named = keywords == nullptr ? Object(PyDict_New()) : Object::share(keywords);
        return Object(PyObject_CallMethod(kernel, "_call_slowly", "OO", positional, named.get()));
    });
}

/// Gives the base class of kernels.
PyObject* launcher_class(PyObject*, PyObject*) {
    static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_kernel)}, {}};
    static PyType_Spec specification{"krn._native.Launcher", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    return PyType_FromSpec(&specification);
}

/// Makes calls of a subclass's objects go straight to `call_kernel`, though its own `__call__` stays there to be read.
/// `torch.compile` needs a Python function, and passing through one would be a third of a call's cost.
PyObject* bypass_call(PyObject*, PyObject* type) {
    return for_python([&] {
        const Object name(PyUnicode_InternFromString("__call__"));
        const Object function(PyObject_GetAttr(type, name.get()));
        checked(PyObject_SetAttr(type, name.get(), nullptr));
        checked(PyObject_GenericSetAttr(type, name.get(), function.get()));
        PyType_Modified(reinterpret_cast<PyTypeObject*>(type));
        return Object::none();
    });
}

} // namespace

PyMethodDef launch_functions[] = {
    {"run", run_work, METH_VARARGS},
    {"configure", configure, METH_VARARGS},
    {"launcher_class", launcher_class, METH_NOARGS},
    {"bypass_call", bypass_call, METH_O},
    {},
};

} // namespace krn::python
