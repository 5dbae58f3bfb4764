// The part of the CUDA driver's interface that krn uses, declared here so that building needs no toolkit.
// A test compares each line with cuda.h.
#pragma once

#include "runtime/drivers/vendor_library.hpp"

#include <cstddef>
#include <cstdint>

// The tags are CUDA's own, which makes these the very types of cuda.h.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUkern_st;
struct CUmod_st;
struct CUstream_st;
struct CUuserObject_st;

namespace krn::driver::cuda {

using Result = int;
using Pointer = unsigned long long;
using ContextHandle = CUctx_st*;
using EventHandle = CUevent_st*;
using FunctionHandle = CUfunc_st*;
using GraphHandle = CUgraph_st*;
using ExecutableHandle = CUgraphExec_st*;
using NodeHandle = CUgraphNode_st*;
using ModuleHandle = CUmod_st*;
using StreamHandle = CUstream_st*;
using UserObjectHandle = CUuserObject_st*;

struct KernelNode {
    FunctionHandle function;
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    void** parameters;
    void** extra;
    CUkern_st* kernel;
    ContextHandle context;
};

struct LaunchAttribute {
    int id;
    alignas(8) int value[16];
};

struct LaunchConfig {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    StreamHandle stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
};

struct MemsetNode {
    Pointer to;
    size_t pitch;
    unsigned value;
    unsigned element_bytes;
    size_t width;
    size_t height;
};

struct CopyNode {
    struct End {
        size_t x, y, z, level;
        int memory_type;
        const void* host;
        Pointer device;
        void* array;
        void* reserved;
        size_t pitch, height;
    };
    End from, to;
    size_t width, height, depth;
};

struct ConditionalNode {
    int type;
    int reserved[3];
    uint64_t condition;
    int kind;
    unsigned body_count;
    GraphHandle* bodies;
    ContextHandle context;
    long long rest[26];
};

/// How a node depends on another.
struct Edge {
    unsigned char from_port, to_port, type, reserved[5];
};

// X(our name, CUDA's name, value)
#define KRN_CUDA_CONSTANTS(X)                                                                                          \
    X(success, CUDA_SUCCESS, 0)                                                                                        \
    X(out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                      \
    X(deinitialized, CUDA_ERROR_DEINITIALIZED, 4)                                                                      \
    X(not_ready, CUDA_ERROR_NOT_READY, 600)                                                                            \
    X(max_threads_per_block, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                             \
    X(max_grid_x, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                                                               \
    X(max_grid_y, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 6)                                                               \
    X(max_grid_z, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7)                                                               \
    X(warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                                                                    \
    X(multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                              \
    X(capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                              \
    X(capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                              \
    X(concurrent_managed_access, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 89)                                    \
    X(max_shared_opt_in, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                    \
    X(function_max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                \
    X(function_max_dynamic_shared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                 \
    X(launch_programmatically, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                               \
    X(jit_generate_line_info, CU_JIT_GENERATE_LINE_INFO, 13)                                                           \
    X(jit_error_log, CU_JIT_ERROR_LOG_BUFFER, 5)                                                                       \
    X(jit_error_log_bytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)                                                      \
    X(stream_non_blocking, CU_STREAM_NON_BLOCKING, 1)                                                                  \
    X(capture_none, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                                  \
    X(capture_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                              \
    X(object_no_destructor_sync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                                                 \
    X(object_move, CU_GRAPH_USER_OBJECT_MOVE, 1)                                                                       \
    X(edge_programmatic, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                                                     \
    X(port_programmatic, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                                                    \
    X(node_conditional, CU_GRAPH_NODE_TYPE_CONDITIONAL, 13)                                                            \
    X(condition_while, CU_GRAPH_COND_TYPE_WHILE, 1)                                                                    \
    X(condition_assign_default, CU_GRAPH_COND_ASSIGN_DEFAULT, 1)                                                       \
    X(host_portable, CU_MEMHOSTALLOC_PORTABLE, 1)                                                                      \
    X(host_mapped, CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                       \
    X(attach_global, CU_MEM_ATTACH_GLOBAL, 1)                                                                          \
    X(memory_type_unified, CU_MEMORYTYPE_UNIFIED, 4)

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define KRN_CUDA_CONSTANT(name, theirs, value) constexpr int name = value;
KRN_CUDA_CONSTANTS(KRN_CUDA_CONSTANT)
#undef KRN_CUDA_CONSTANT

// X(our name, the symbol, parameters). Each returns a Result, and an enumeration is an int. All are in CUDA 12.0.
#define KRN_CUDA_FUNCTIONS(X)                                                                                          \
    X(init, cuInit, (unsigned))                                                                                        \
    X(error_name, cuGetErrorName, (Result, const char**))                                                              \
    X(error_string, cuGetErrorString, (Result, const char**))                                                          \
    X(device_count, cuDeviceGetCount, (int*))                                                                          \
    X(device_get, cuDeviceGet, (int*, int))                                                                            \
    X(device_name, cuDeviceGetName, (char*, int, int))                                                                 \
    X(device_attribute, cuDeviceGetAttribute, (int*, int, int))                                                        \
    X(device_memory, cuDeviceTotalMem_v2, (size_t*, int))                                                              \
    X(context_retain, cuDevicePrimaryCtxRetain, (ContextHandle*, int))                                                 \
    X(context_release, cuDevicePrimaryCtxRelease_v2, (int))                                                            \
    X(context_current, cuCtxGetCurrent, (ContextHandle*))                                                              \
    X(context_push, cuCtxPushCurrent_v2, (ContextHandle))                                                              \
    X(context_pop, cuCtxPopCurrent_v2, (ContextHandle*))                                                               \
    X(allocate, cuMemAlloc_v2, (Pointer*, size_t))                                                                     \
    X(allocate_managed, cuMemAllocManaged, (Pointer*, size_t, unsigned))                                               \
    X(allocate_host, cuMemHostAlloc, (void**, size_t, unsigned))                                                       \
    X(free, cuMemFree_v2, (Pointer))                                                                                   \
    X(free_host, cuMemFreeHost, (void*))                                                                               \
    X(copy, cuMemcpyAsync, (Pointer, Pointer, size_t, StreamHandle))                                                   \
    X(set_bytes, cuMemsetD8Async, (Pointer, unsigned char, size_t, StreamHandle))                                      \
    X(module_load, cuModuleLoadDataEx, (ModuleHandle*, const void*, unsigned, int*, void**))                           \
    X(module_unload, cuModuleUnload, (ModuleHandle))                                                                   \
    X(module_function, cuModuleGetFunction, (FunctionHandle*, ModuleHandle, const char*))                              \
    X(function_attribute, cuFuncGetAttribute, (int*, int, FunctionHandle))                                             \
    X(function_set_attribute, cuFuncSetAttribute, (FunctionHandle, int, int))                                          \
    X(launch, cuLaunchKernel,                                                                                          \
      (FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, StreamHandle, void**,     \
       void**))                                                                                                        \
    X(launch_configured, cuLaunchKernelEx, (const LaunchConfig*, FunctionHandle, void**, void**))                      \
    X(stream_create, cuStreamCreate, (StreamHandle*, unsigned))                                                        \
    X(stream_destroy, cuStreamDestroy_v2, (StreamHandle))                                                              \
    X(stream_wait, cuStreamWaitEvent, (StreamHandle, EventHandle, unsigned))                                           \
    X(stream_synchronize, cuStreamSynchronize, (StreamHandle))                                                         \
    X(stream_query, cuStreamQuery, (StreamHandle))                                                                     \
    X(stream_is_capturing, cuStreamIsCapturing, (StreamHandle, int*))                                                  \
    X(stream_capture, cuStreamGetCaptureInfo_v2,                                                                       \
      (StreamHandle, int*, uint64_t*, GraphHandle*, const NodeHandle**, size_t*))                                      \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (int*))                                                \
    X(object_create, cuUserObjectCreate, (UserObjectHandle*, void*, void (*)(void*), unsigned, unsigned))              \
    X(object_release, cuUserObjectRelease, (UserObjectHandle, unsigned))                                               \
    X(graph_retain_object, cuGraphRetainUserObject, (GraphHandle, UserObjectHandle, unsigned, unsigned))               \
    X(event_create, cuEventCreate, (EventHandle*, unsigned))                                                           \
    X(event_destroy, cuEventDestroy_v2, (EventHandle))                                                                 \
    X(event_record, cuEventRecord, (EventHandle, StreamHandle))                                                        \
    X(event_query, cuEventQuery, (EventHandle))                                                                        \
    X(event_synchronize, cuEventSynchronize, (EventHandle))                                                            \
    X(event_elapsed, cuEventElapsedTime, (float*, EventHandle, EventHandle))                                           \
    X(graph_create, cuGraphCreate, (GraphHandle*, unsigned))                                                           \
    X(graph_destroy, cuGraphDestroy, (GraphHandle))                                                                    \
    X(graph_add_kernel, cuGraphAddKernelNode_v2,                                                                       \
      (NodeHandle*, GraphHandle, const NodeHandle*, size_t, const KernelNode*))                                        \
    X(graph_add_copy, cuGraphAddMemcpyNode,                                                                            \
      (NodeHandle*, GraphHandle, const NodeHandle*, size_t, const CopyNode*, ContextHandle))                           \
    X(graph_add_memset, cuGraphAddMemsetNode,                                                                          \
      (NodeHandle*, GraphHandle, const NodeHandle*, size_t, const MemsetNode*, ContextHandle))                         \
    X(graph_instantiate, cuGraphInstantiateWithFlags, (ExecutableHandle*, GraphHandle, unsigned long long))            \
    X(graph_set_kernel, cuGraphExecKernelNodeSetParams_v2, (ExecutableHandle, NodeHandle, const KernelNode*))          \
    X(graph_launch, cuGraphLaunch, (ExecutableHandle, StreamHandle))                                                   \
    X(executable_destroy, cuGraphExecDestroy, (ExecutableHandle))

// These came with CUDA 12.3, and are null in an older driver.
#define KRN_CUDA_LATER_FUNCTIONS(X)                                                                                    \
    X(condition_create, cuGraphConditionalHandleCreate, (uint64_t*, GraphHandle, ContextHandle, unsigned, unsigned))   \
    X(graph_add_edges, cuGraphAddDependencies_v2,                                                                      \
      (GraphHandle, const NodeHandle*, const NodeHandle*, const Edge*, size_t))                                        \
    X(graph_add_conditional, cuGraphAddNode_v2,                                                                        \
      (NodeHandle*, GraphHandle, const NodeHandle*, const Edge*, size_t, ConditionalNode*))

struct Api {
    VendorLibrary library{"libcuda.so.1"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define KRN_CUDA_FUNCTION(name, symbol, parameters) Result(*name) parameters = library.require<decltype(name)>(#symbol);
    KRN_CUDA_FUNCTIONS(KRN_CUDA_FUNCTION)
#undef KRN_CUDA_FUNCTION
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define KRN_CUDA_FUNCTION(name, symbol, parameters) Result(*name) parameters = library.find<decltype(name)>(#symbol);
    KRN_CUDA_LATER_FUNCTIONS(KRN_CUDA_FUNCTION)
#undef KRN_CUDA_FUNCTION
};

} // namespace krn::driver::cuda
