// The handler through which XLA runs a kernel inside a JAX program. It hands the buffers to a Python function.
#include "tools/python/native/values.hpp"

#include <algorithm>

namespace krn::python {
namespace {

// What is needed of XLA's foreign function interface, xla/ffi/api/c_api.h, whose structs only grow at their ends.
// clang-format off
struct Extension { size_t size; int type; Extension* next; };
struct Version { size_t size; Extension* extension; int major, minor; };
struct Metadata { size_t size; Version version; uint32_t traits; };
struct MetadataQuery { Extension base; Metadata* metadata; };
struct ErrorArguments { size_t size; Extension* extension; const char* message; int code; };
struct StreamArguments { size_t size; Extension* extension; void* context; void* stream; };
struct OrdinalArguments { size_t size; Extension* extension; void* context; int32_t ordinal; };
struct XlaBuffer { size_t size; Extension* extension; int type; void* data; int64_t rank; const int64_t* shape; };
struct Buffers { size_t size; Extension* extension; int64_t count; int* kinds; const XlaBuffer** items; };
struct Text { const char* first; size_t size; };
struct Attributes { size_t size; Extension* extension; int64_t count; int* kinds; const Text** names; const Text** items; };
// clang-format on

struct Api {
    size_t size;
    Extension* extension;
    Version version;
    const void* internal;
    void* (*create_error)(ErrorArguments*);
    const void* unused[3];
    void* (*get_stream)(StreamArguments*);
    const void* unused_too[12];
    void* (*get_ordinal)(OrdinalArguments*);
};

struct Frame {
    size_t size;
    Extension* extension;
    const Api* api;
    void* context;
    int stage;
    Buffers operands, results;
    Attributes attributes;
};

constexpr int metadata_query = 1, unknown_error = 2, oldest_minor_version = 1, newest_minor_version = 3;

PyObject* runner = nullptr;

Object describe(const Buffers& buffers) {
    return tuple_of(buffers.count, [&](size_t k) {
        const XlaBuffer& buffer = *buffers.items[k];
        return record(buffer.data, tuple_of(buffer.rank, buffer.shape));
    });
}

/// Gives the message of a failure, or nothing.
std::string run(const Frame& frame, int ordinal, void* stream) {
    if (!python_is_running()) return "error: Python is shutting down";
    const WithGil gil;
    try {
        const Text& text = *frame.attributes.items[0];
        const Object arguments =
            record(Object(PyBytes_FromStringAndSize(text.first, static_cast<Py_ssize_t>(text.size))), ordinal, stream,
                   describe(frame.operands), describe(frame.results));
        return Reader().read<const char*>(Object(PyObject_CallObject(runner, arguments.get())).get());
    } catch (const Raised&) {
        PyErr_WriteUnraisable(runner);
        return "error: internal error in krn.jax";
    }
}

/// Gives XLA's error, or null.
template <bool on_gpu> void* handle(Frame* frame) {
    if (frame->extension != nullptr && frame->extension->type == metadata_query) {
        const int minor =
            frame->api == nullptr ? oldest_minor_version : std::min(frame->api->version.minor, newest_minor_version);
        Metadata& metadata = *reinterpret_cast<MetadataQuery*>(frame->extension)->metadata;
        metadata.version = {sizeof(Version), nullptr, 0, minor};
        metadata.traits = 0;
        return nullptr;
    }
    StreamArguments stream{sizeof stream, nullptr, frame->context, nullptr};
    OrdinalArguments device{sizeof device, nullptr, frame->context, -1};
    if constexpr (on_gpu) {
        if (void* error = frame->api->get_stream(&stream)) return error;
        if (void* error = frame->api->get_ordinal(&device)) return error;
    }
    const std::string failure = run(*frame, device.ordinal, stream.stream);
    ErrorArguments error{sizeof error, nullptr, failure.c_str(), unknown_error};
    return failure.empty() ? nullptr : frame->api->create_error(&error);
}

/// Takes the Python function, and gives the handlers for the CPU and for CUDA.
PyObject* xla_handlers(PyObject*, PyObject* function) {
    runner = Py_NewRef(function);
    const auto capsule = [](auto* handler) {
        return Object(PyCapsule_New(reinterpret_cast<void*>(handler), nullptr, nullptr));
    };
    return for_python([&] { return record(capsule(&handle<false>), capsule(&handle<true>)); });
}

} // namespace

PyMethodDef xla_functions[] = {{"xla_handlers", xla_handlers, METH_O}, {}};

} // namespace krn::python
