/* The C API. It follows the C++ one, whose headers and manual say what each operation does.
 *
 * A function that gives a pointer gives NULL on failure, and one that gives a krn_status gives KRN_FAILED.
 * krn_last_error then has the message. Each handle that a function gives is the caller's to free, from any thread and
 * in any order. Freeing NULL does nothing. A string that is given lives as long as the handle that it came from. */
#ifndef KRN_KRN_H
#define KRN_KRN_H

#include <stddef.h>
#include <stdint.h>

#define KRN_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct krn_device krn_device;
typedef struct krn_stream krn_stream;
typedef struct krn_event krn_event;
typedef struct krn_array krn_array;
typedef struct krn_module krn_module;
typedef struct krn_kernel krn_kernel;
typedef struct krn_graph krn_graph;
typedef struct krn_program krn_program;
typedef struct krn_profiler krn_profiler;
typedef struct krn_profile krn_profile;
struct DLManagedTensor;
struct DLManagedTensorVersioned;

typedef int32_t krn_status;
enum { KRN_OK = 0, KRN_FAILED = -1 };

/* The message of this thread's latest failure. It lasts until the next one. */
KRN_C_API const char* krn_last_error(void);
/* The same failure as JSON, as `krn check --json` prints it. */
KRN_C_API const char* krn_last_diagnostics(void);

/* clang-format off */
enum {
    KRN_BOOL, KRN_I8, KRN_I16, KRN_I32, KRN_I64, KRN_U8, KRN_U16, KRN_U32, KRN_U64,
    KRN_F16, KRN_BF16, KRN_F32, KRN_F64, KRN_C64, KRN_C128, KRN_STRUCT, KRN_F8E4M3, KRN_F8E5M2
};
/* clang-format on */
enum { KRN_MEMORY_DEVICE, KRN_MEMORY_PINNED, KRN_MEMORY_UNIFIED };
enum { KRN_READ, KRN_MUT, KRN_OUT };
enum { KRN_FP_DEFAULT, KRN_FP_STRICT, KRN_FP_FAST, KRN_FP_PORTABLE };
enum { KRN_MAX_RANK = 8 };

typedef struct {
    uint32_t code;
    uint32_t size; /* These two are read only for KRN_STRUCT. */
    uint32_t alignment;
} krn_type;

typedef struct {
    krn_type type;
    uint64_t offset;
    uint64_t count; /* 1, or the elements of a fixed array. */
} krn_field;

/* A struct that is checked by its fields, where a plain KRN_STRUCT is checked only by its size. The result's code is
 * above KRN_STRUCT, and means this struct until the process ends. */
KRN_C_API krn_status krn_type_struct(uint32_t size, uint32_t alignment, size_t count, const krn_field* fields,
                                     krn_type* result);

/* An array if `array` is set, and otherwise the value of type `type` at `value`.
 * For krn_kernel_call, _shapes and _fills, the type's code may be KRN_LENT. Then `value` points to a krn_array_info,
 * whose memory on the kernel's device serves as if wrapped with no `release` and freed after the call, at less cost. */
enum { KRN_LENT = 255 };
typedef struct {
    const krn_array* array;
    const void* value;
    krn_type type;
} krn_argument;

/* Devices */

typedef struct {
    const char* name;
    const char* product;
    const char* target;
    uint32_t subgroup_size;
    uint32_t processors;
} krn_device_info;

typedef struct {
    uint64_t used, cached, peak, limit, pinned, allocations, driver_allocations;
} krn_memory_statistics;

/* Calls `visit` for each device, with a null reason, and for each back end that has none, with the reason. */
KRN_C_API krn_status krn_list_devices(void (*visit)(const char* name, const char* reason, void* user), void* user);
/* A null name opens the best device. */
KRN_C_API krn_device* krn_device_open(const char* name);
KRN_C_API void krn_device_free(krn_device* device);
KRN_C_API krn_status krn_device_describe(const krn_device* device, krn_device_info* info);
KRN_C_API krn_status krn_device_memory(const krn_device* device, krn_memory_statistics* statistics);
KRN_C_API krn_status krn_device_synchronize(const krn_device* device);
KRN_C_API krn_status krn_device_poll(const krn_device* device);
KRN_C_API krn_status krn_device_trim(const krn_device* device);
KRN_C_API krn_status krn_device_on_print(const krn_device* device, void (*sink)(const char* line, void* user),
                                         void* user);

/* Streams and events */

KRN_C_API krn_stream* krn_stream_default(const krn_device* device);
KRN_C_API krn_stream* krn_stream_create(const krn_device* device);
KRN_C_API krn_stream* krn_stream_wrap(const krn_device* device, void* cuda_stream);
KRN_C_API void krn_stream_free(krn_stream* stream);
KRN_C_API krn_device* krn_stream_device(const krn_stream* stream);
KRN_C_API krn_status krn_stream_synchronize(const krn_stream* stream);
KRN_C_API krn_status krn_stream_copy(const krn_stream* stream, const krn_array* to, const krn_array* from);
KRN_C_API krn_status krn_stream_zero(const krn_stream* stream, const krn_array* array);
KRN_C_API krn_status krn_stream_wait(const krn_stream* stream, const krn_event* event);
/* A signal handler may call this. */
KRN_C_API void krn_stream_interrupt(const krn_stream* stream);
KRN_C_API krn_event* krn_stream_record(const krn_stream* stream);
KRN_C_API void krn_event_free(krn_event* event);
KRN_C_API krn_status krn_event_done(const krn_event* event, int32_t* done);
KRN_C_API krn_status krn_event_wait(const krn_event* event);
KRN_C_API krn_status krn_event_milliseconds(const krn_event* from, const krn_event* to, double* milliseconds);

/* Arrays */

typedef struct {
    void* data;
    krn_type type;
    uint32_t memory;
    size_t rank;
    int64_t shape[KRN_MAX_RANK];
    int64_t strides[KRN_MAX_RANK];
} krn_array_info;

KRN_C_API krn_array* krn_array_empty(const krn_device* device, krn_type type, size_t rank, const int64_t* shape,
                                     uint32_t memory);
KRN_C_API krn_array* krn_array_zeros(const krn_device* device, krn_type type, size_t rank, const int64_t* shape,
                                     uint32_t memory);
KRN_C_API krn_array* krn_array_upload(const krn_device* device, krn_type type, size_t rank, const int64_t* shape,
                                      const void* values, size_t bytes);
/* `strides` and `release` may be null. */
KRN_C_API krn_array* krn_array_wrap(const krn_device* device, void* data, krn_type type, size_t rank,
                                    const int64_t* shape, const int64_t* strides, void (*release)(void* user),
                                    void* user);
KRN_C_API krn_array* krn_array_from_dlpack(struct DLManagedTensor* tensor);
KRN_C_API krn_array* krn_array_from_dlpack_versioned(struct DLManagedTensorVersioned* tensor);
/* With a null stream, these two wait for the work on the array. */
KRN_C_API struct DLManagedTensor* krn_array_to_dlpack(const krn_array* array, const krn_stream* stream);
KRN_C_API struct DLManagedTensorVersioned* krn_array_to_dlpack_versioned(const krn_array* array,
                                                                         const krn_stream* stream);
KRN_C_API void krn_array_free(krn_array* array);
KRN_C_API krn_status krn_array_describe(const krn_array* array, krn_array_info* info);
KRN_C_API krn_device* krn_array_device(const krn_array* array);
KRN_C_API krn_status krn_array_is_read_only(const krn_array* array, int32_t* read_only);
KRN_C_API krn_status krn_array_synchronize(const krn_array* array);
KRN_C_API krn_status krn_array_read(const krn_array* array, void* values, size_t bytes);
KRN_C_API krn_status krn_array_write(const krn_array* array, const void* values, size_t bytes);
KRN_C_API krn_array* krn_array_slice(const krn_array* array, size_t dimension, int64_t begin, int64_t end,
                                     int64_t step);
KRN_C_API krn_array* krn_array_transpose(const krn_array* array);
KRN_C_API krn_array* krn_array_permute(const krn_array* array, size_t rank, const int64_t* order);
KRN_C_API krn_array* krn_array_reshape(const krn_array* array, size_t rank, const int64_t* shape);
KRN_C_API krn_array* krn_array_broadcast(const krn_array* array, size_t rank, const int64_t* shape);
KRN_C_API krn_array* krn_array_read_only(const krn_array* array);

/* Modules and kernels */

/* All zeros, like a null pointer to one, gives the defaults. Its layout is final: each new option is a
 * krn_named_option. */
typedef struct {
    uint32_t fp;
    uint32_t unchecked;
    uint32_t sanitize;
    uint32_t subgroup_size;
    uint32_t no_cache;
    size_t include_count;
    const char* const* include_folders;
    uint32_t no_fuse; /* These two are debugging aids. */
    uint32_t no_optimise;
} krn_options;

/* For krn_program_create_with. An unknown name is an error. */
typedef struct {
    const char* name;
    const char* value;
} krn_named_option;

/* These two, and the compiler at the end, are in libkrn_jit. All else is in libkrn_runtime. */
KRN_C_API krn_module* krn_jit(const krn_device* device, const char* source, const krn_options* options);
KRN_C_API krn_module* krn_jit_file(const krn_device* device, const char* path, const krn_options* options);

KRN_C_API krn_module* krn_load(const krn_device* device, const char* path);
KRN_C_API krn_module* krn_load_memory(const krn_device* device, const void* bundle, size_t bytes);
KRN_C_API void krn_module_free(krn_module* module);
KRN_C_API krn_device* krn_module_device(const krn_module* module);
/* `handler` gets the address of each argument of `host fn name`, and of room for the result. It fails the call by
 * giving anything but KRN_OK. `result` is null if the function has none. */
KRN_C_API krn_status krn_module_bind(const krn_module* module, const char* name, size_t count,
                                     const krn_type* parameters, const krn_type* result,
                                     krn_status (*handler)(const void* const* arguments, void* result, void* user),
                                     void* user);
/* Null past the last kernel. */
KRN_C_API const char* krn_module_kernel_name(const krn_module* module, size_t index);
KRN_C_API krn_kernel* krn_module_kernel(const krn_module* module, const char* name);
KRN_C_API krn_kernel* krn_kernel_with(const krn_kernel* kernel, const char* generic, const char* value);
/* Each list has names with commas between them. Null `results` stand for all. */
KRN_C_API krn_kernel* krn_kernel_gradient(const krn_kernel* kernel, const char* inputs, const char* results);
KRN_C_API void krn_kernel_free(krn_kernel* kernel);
KRN_C_API const char* krn_kernel_name(const krn_kernel* kernel);
KRN_C_API krn_device* krn_kernel_device(const krn_kernel* kernel);
/* A null stream is the device's default one. */
KRN_C_API krn_status krn_kernel_call(const krn_kernel* kernel, const krn_stream* stream, size_t count,
                                     const krn_argument* arguments);

/* Reflection. A description owns all that it points to. */

typedef struct {
    krn_type type;
    const char* name;
    size_t field_count;
    const struct krn_field_info* fields;
} krn_type_info;

typedef struct krn_field_info {
    const char* name;
    uint64_t offset;
    krn_type_info type;
    size_t rank; /* 0 unless the field is a fixed array. */
    const int64_t* shape;
} krn_field_info;

typedef struct {
    const char* name;
    const char* declaration;
    uint32_t access;
    uint32_t is_array;
    const krn_type_info* element; /* Null if it is not known. */
    int32_t rank;                 /* -1 if it is not known. */
    uint32_t has_default;         /* A call may leave it out. */
    int64_t shape[KRN_MAX_RANK];  /* Set only by krn_kernel_resolve. */
} krn_parameter_info;

typedef struct {
    size_t parameter_count;
    const krn_parameter_info* parameters;
    size_t generic_count;
    const char* const* generics;
    size_t size_count;
    const char* const* sizes;
} krn_kernel_info;

typedef struct {
    const krn_type* element; /* Null if it is not known. */
    int32_t rank;            /* -1 if it is not known. */
    uint32_t weak;
} krn_hint;

typedef struct {
    const char* name;
    int64_t value;
} krn_size;

KRN_C_API krn_kernel_info* krn_kernel_outline(const krn_kernel* kernel, size_t count, const krn_hint* hints);
/* An argument with neither an array nor a value is missing. */
KRN_C_API krn_kernel_info* krn_kernel_resolve(const krn_kernel* kernel, size_t count, const krn_argument* arguments,
                                              size_t size_count, const krn_size* sizes);
/* As krn_kernel_resolve, at the cost of a call: gives the type, the shape and the dense strides of each of the first
 * `count` parameters. */
KRN_C_API krn_status krn_kernel_shapes(const krn_kernel* kernel, size_t count, const krn_argument* arguments,
                                       size_t size_count, const krn_size* sizes, krn_array_info* results);
/* Whether such a call is known to write every element of this `out` parameter. If not, clear a new array of your own.
 */
KRN_C_API krn_status krn_kernel_fills(const krn_kernel* kernel, size_t count, const krn_argument* arguments,
                                      size_t parameter, int32_t* fills);
KRN_C_API void krn_kernel_info_free(krn_kernel_info* info);
/* Always fails, with this message placed at the parameter. */
KRN_C_API krn_status krn_kernel_error_at(const krn_kernel* kernel, const char* parameter, const char* message);

/* Task graphs. Tasks are numbered from 0, in the order that they are added. */

KRN_C_API krn_graph* krn_graph_create(const krn_stream* stream);
KRN_C_API void krn_graph_free(krn_graph* graph);
KRN_C_API krn_status krn_graph_add_call(const krn_graph* graph, const krn_kernel* kernel, size_t count,
                                        const krn_argument* arguments);
KRN_C_API krn_status krn_graph_add_copy(const krn_graph* graph, const krn_array* to, const krn_array* from);
KRN_C_API krn_status krn_graph_add_zero(const krn_graph* graph, const krn_array* array);
KRN_C_API krn_status krn_graph_set(const krn_graph* graph, size_t task, size_t count, const krn_argument* arguments);
KRN_C_API krn_status krn_graph_run(const krn_graph* graph);

/* Chunks. `body` borrows the chunk's arrays, and stops the loop with a failure by giving anything but KRN_OK. */

KRN_C_API krn_status krn_for_each_chunk(
    const krn_stream* stream, size_t count, const krn_array* const* arrays, const uint32_t* accesses, int64_t rows,
    krn_status (*body)(int64_t first_row, const krn_array* const* chunk, void* user), void* user);

/* Profiles. A profiler times every call and run of a graph on its device, until it is freed. */

enum { KRN_ROW_LAUNCH, KRN_ROW_COPY, KRN_ROW_CLEAR, KRN_ROW_WAIT, KRN_ROW_COMPILE, KRN_ROW_HOST };

typedef struct {
    uint32_t kind;
    const char* name;
    const char* file; /* Of its first line. The JSON has them all. */
    uint32_t line;
    uint64_t count;
    double milliseconds;
    double bytes, flops; /* -1 if they are not known. */
    double share;        /* Of the nearest limit, or 0. */
} krn_profile_row;

KRN_C_API krn_profiler* krn_profiler_create(const krn_device* device);
KRN_C_API void krn_profiler_free(krn_profiler* profiler);
KRN_C_API krn_profile* krn_profiler_take(const krn_profiler* profiler, uint32_t with_limits);
KRN_C_API void krn_profile_free(krn_profile* profile);
/* The longest is first. It fails past the last. */
KRN_C_API krn_status krn_profile_get_row(const krn_profile* profile, size_t index, krn_profile_row* row);
KRN_C_API const char* krn_profile_text(const krn_profile* profile);
KRN_C_API const char* krn_profile_json(const krn_profile* profile);
KRN_C_API const char* krn_profile_trace(const krn_profile* profile);

/* The compiler without a device */

/* A zero follows the bytes, so text is also a C string. */
typedef struct {
    const char* data;
    size_t size;
} krn_bytes;

typedef struct {
    const char* name;
    const char* value;
} krn_generic;

typedef struct {
    const char* kernel;
    size_t generic_count;
    const krn_generic* generics;
    size_t hint_count;
    const krn_hint* hints;
} krn_instance;

/* clang-format off */
enum {
    KRN_STAGE_AST, KRN_STAGE_IR, KRN_STAGE_PLAN, KRN_STAGE_LLVM, KRN_STAGE_OPTIMISED_LLVM, KRN_STAGE_ASSEMBLY,
    KRN_STAGE_STATISTICS, KRN_STAGE_ARRAYS, KRN_STAGE_SCHEDULES
};
/* clang-format on */

typedef struct {
    uint32_t stage;
    uint32_t with_source;
    int32_t entry; /* -1 for all. */
} krn_listing;

/* What is known of a call: a named size or a scalar parameter, or with a null `value` an array. */
typedef struct {
    const char* name;
    const char* value; /* As a generic is written: `4096`, `0.5`, `true`. */
    size_t rank;
    const int64_t* shape;
    const int64_t* strides; /* In elements. Null for a dense array. */
    uint32_t unaligned;     /* Its first element does not lie on a 16-byte boundary. */
} krn_given;

typedef struct {
    uint32_t enabled;
    uint64_t entries, bytes, limit_bytes;
} krn_cache_info;

KRN_C_API void krn_bytes_free(krn_bytes* bytes);
/* With a null text, the file `name` is read. */
KRN_C_API krn_program* krn_program_create(const char* name, const char* text, const krn_options* options);
KRN_C_API krn_program* krn_program_create_with(const char* name, const char* text, const krn_options* options,
                                               size_t named_count, const krn_named_option* named);
KRN_C_API void krn_program_free(krn_program* program);
KRN_C_API const char* krn_program_text(const krn_program* program);
/* These three give null past the last kernel, file or entry. */
KRN_C_API krn_bytes* krn_program_kernel_name(const krn_program* program, size_t index);
KRN_C_API krn_bytes* krn_program_file(const krn_program* program, size_t index);
KRN_C_API krn_bytes* krn_program_entry(const krn_program* program, const krn_instance* instance, const char* target,
                                       size_t index);
KRN_C_API krn_module* krn_program_load(const krn_program* program, const krn_device* device);
KRN_C_API krn_status krn_program_check(const krn_program* program, const char* target);
KRN_C_API krn_kernel_info* krn_program_outline(const krn_program* program, const krn_instance* instance,
                                               const char* target);
KRN_C_API krn_bytes* krn_program_bundle(const krn_program* program, size_t count, const krn_instance* instances,
                                        size_t target_count, const char* const* targets);
KRN_C_API krn_bytes* krn_program_compile(const krn_program* program, size_t count, const krn_instance* instances,
                                         const char* target);
/* A null listing is the assembly of every entry. */
KRN_C_API krn_bytes* krn_program_inspect(const krn_program* program, const krn_instance* instance, const char* target,
                                         const krn_listing* listing);
/* As krn_program_inspect, for just what such a call runs. */
KRN_C_API krn_bytes* krn_program_inspect_call(const krn_program* program, const krn_instance* instance,
                                              const char* target, const krn_listing* listing, size_t count,
                                              const krn_given* given);
/* `entry` is -1 for all. */
KRN_C_API krn_bytes* krn_program_page(const krn_program* program, const krn_instance* instance, size_t target_count,
                                      const char* const* targets, int32_t entry);
KRN_C_API krn_bytes* krn_code_ending(const char* target);
KRN_C_API krn_bytes* krn_cache_folder(void);
KRN_C_API krn_status krn_cache_describe(krn_cache_info* info);
KRN_C_API krn_status krn_cache_clear(void);

#ifdef __cplusplus
}
#endif

#endif
