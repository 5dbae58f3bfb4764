// A stand-in for libcuda.so.1 over host memory, written against the toolkit's header. It checks that each call has
// the context current, and does copies and fills at once. Its kernels do nothing.
// KRN_CUDA_CHIPS lists its devices, as in `61,89`. By default it has one of sm_90.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <functional>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#undef cuEventElapsedTime

// clang-format off
struct CUctx_st { int chip; };
struct CUstream_st { CUgraph capture = nullptr; bool invalidated = false; };
struct CUmod_st {};
struct CUfunc_st { int shared_limit = 48 << 10; };
struct CUevent_st { timespec time{}; };
struct CUuserObject_st { std::shared_ptr<void> held; };
struct CUgraph_st { std::vector<std::function<void()>> work; std::vector<std::shared_ptr<void>> objects; };
struct CUgraphExec_st : CUgraph_st {};
// clang-format on

namespace {

CUfunc_st only_function;
thread_local CUcontext contexts[8];
thread_local int depth = 0;

/// Each device's primary context. Never destroyed, since callers release things from their own static destructors.
std::vector<CUctx_st>& devices() {
    static auto& all = *[] {
        const char* chips = std::getenv("KRN_CUDA_CHIPS");
        std::istringstream list(chips != nullptr ? chips : "90");
        auto* made = new std::vector<CUctx_st>;
        for (std::string chip; std::getline(list, chip, ',');) made->push_back({std::stoi(chip)});
        return made;
    }();
    return all;
}

/// The most that a block may ask for.
int shared_bytes_of(int chip) {
    const int kib = chip < 75                  ? 48
                    : chip == 75               ? 64
                    : chip == 80 || chip == 87 ? 163
                    : chip < 90 || chip >= 120 ? 99
                                               : 227;
    return kib << 10;
}

/// PTX loads on its own chip and later ones: with the suffix `f` only in its family, and with `a` on no other.
bool suits(const char* ptx, int chip) {
    const char* directive = std::strstr(ptx, ".target sm_");
    if (directive == nullptr) return true;
    char* suffix = nullptr;
    const long target = std::strtol(directive + std::strlen(".target sm_"), &suffix, 10);
    return *suffix == 'a' ? target == chip : target <= chip && (*suffix != 'f' || target / 10 == chip / 10);
}

bool has_shut_down = false; ///< As the driver does while the process exits, before older static objects are destroyed.

CUresult anywhere(const auto& action) {
    if (has_shut_down) return CUDA_ERROR_DEINITIALIZED;
    action();
    return CUDA_SUCCESS;
}

CUresult in_context(const auto& action) {
    for (const CUctx_st& primary : devices())
        if (contexts[depth] == &primary) return anywhere(action);
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUstream captured = nullptr; ///< One at a time, in the global mode.
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult break_capture() {
    captured->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

/// For each call that driver 580 counts as unsafe. It breaks a capture of that stream, and unless the thread's mode is
/// relaxed, of any.
CUresult unsafe(CUstream stream, const auto& action) {
    if (captured != nullptr && (stream == captured || capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED))
        return break_capture();
    return in_context(action);
}

CUresult queue(CUstream stream, std::function<void()> work) {
    return in_context([&] { stream != nullptr&& stream == captured ? stream->capture->work.push_back(work) : work(); });
}

void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult add_node(CUgraphNode* node, CUgraph graph, std::function<void()> work) {
    return in_context([&] {
        graph->work.push_back(std::move(work));
        *node = reinterpret_cast<CUgraphNode>(graph->work.size());
    });
}

} // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
    [[maybe_unused]] static const int registered = std::atexit([] { has_shut_down = true; });
    return CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult error, const char** text) {
    return anywhere([&] { *text = "CUDA_ERROR"; });
}
CUresult cuGetErrorString(CUresult error, const char** text) {
    return anywhere([&] { *text = "refused"; });
}
CUresult cuDeviceGetCount(int* count) {
    return anywhere([&] { *count = static_cast<int>(devices().size()); });
}
CUresult cuDeviceGet(CUdevice* device, int index) {
    return anywhere([&] { *device = index; });
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
    return anywhere([&] { std::snprintf(name, size, "Stand-in"); });
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
    return anywhere([&] { *bytes = size_t{4} << 30; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    const int chip = devices().at(device).chip;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = chip / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = chip % 10; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = shared_bytes_of(chip); break;
    default: *value = 65535;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return anywhere([&] { *context = &devices().at(device); });
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) {
    return anywhere([&] { *context = contexts[depth]; });
}
CUresult cuCtxPushCurrent(CUcontext context) {
    return anywhere([&] { contexts[++depth] = context; });
}
CUresult cuCtxPopCurrent(CUcontext* context) {
    return anywhere([&] { *context = contexts[depth--]; });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    return unsafe(nullptr, [&] { *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256); });
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    return cuMemHostAlloc(reinterpret_cast<void**>(address), bytes, 0);
}
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) { return cuMemAlloc(address, bytes); }
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream) { return cuMemAlloc(address, bytes); }
CUresult cuMemFreeHost(void* memory) {
    return unsafe(nullptr, [&] { std::free(memory); });
}
CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(host(address)); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) { return cuMemFree(address); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return queue(stream, [=] { std::memcpy(host(to), host(from), bytes); });
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return queue(stream, [=] { std::memset(host(to), value, bytes); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
    if (contexts[depth] == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    if (!suits(static_cast<const char*>(image), contexts[depth]->chip)) return CUDA_ERROR_INVALID_PTX;
    if (std::strstr(static_cast<const char*>(image), ".entry") != nullptr)
        return in_context([&] { *module = new CUmod_st; });
    if (count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        std::snprintf(static_cast<char*>(values[0]), reinterpret_cast<size_t>(values[1]), "line 1: no entry");
    return CUDA_ERROR_INVALID_PTX;
}
CUresult cuModuleUnload(CUmodule module) {
    if (captured != nullptr) return break_capture();
    return in_context([&] { delete module; });
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
    return in_context([&] { *function = &only_function; });
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) {
    return in_context([&] { *value = 512; });
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute, int value) {
    if (contexts[depth] != nullptr && value > shared_bytes_of(contexts[depth]->chip)) return CUDA_ERROR_INVALID_VALUE;
    return in_context([&] { function->shared_limit = value; });
}
CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned shared, CUstream, void**, void**) {
    return static_cast<int>(shared) > function->shared_limit ? CUDA_ERROR_INVALID_VALUE : in_context([] {});
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, config->sharedMemBytes, config->hStream, parameters, extra);
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return in_context([&] { *stream = new CUstream_st; });
}
CUresult cuStreamDestroy(CUstream stream) {
    return in_context([&] { delete stream; });
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent, unsigned) {
    if (stream != nullptr && stream == captured) return break_capture();
    return in_context([] {});
}
CUresult cuStreamSynchronize(CUstream stream) {
    return unsafe(stream, [] {});
}
CUresult cuStreamQuery(CUstream stream) {
    return unsafe(stream, [] {});
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    return anywhere([&] { *(captured = stream) = {new CUgraph_st}; });
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    captured = nullptr;
    *graph = std::exchange(stream->capture, nullptr);
    return stream->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    return in_context([&] {
        *status =
            stream != nullptr && stream == captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    });
}
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph* graph,
                                   const CUgraphNode**, size_t*) {
    *graph = stream->capture;
    return cuStreamIsCapturing(stream, status);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return anywhere([&] { std::swap(*mode, capture_mode); });
}
CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned, unsigned) {
    return anywhere([&] { *object = new CUuserObject_st{{pointer, destroy}}; });
}
CUresult cuUserObjectRelease(CUuserObject object, unsigned) {
    return anywhere([&] { delete object; });
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned flags) {
    graph->objects.push_back(object->held);
    return flags == CU_GRAPH_USER_OBJECT_MOVE ? cuUserObjectRelease(object, 1) : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return in_context([&] { *event = new CUevent_st; });
}
CUresult cuEventDestroy(CUevent event) {
    return in_context([&] { delete event; });
}
CUresult cuEventRecord(CUevent event, CUstream) {
    return in_context([&] { clock_gettime(CLOCK_MONOTONIC, &event->time); });
}
CUresult cuEventQuery(CUevent) {
    return unsafe(nullptr, [] {});
}
CUresult cuEventSynchronize(CUevent) {
    return unsafe(nullptr, [] {});
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    const long nanoseconds =
        (end->time.tv_sec - start->time.tv_sec) * 1'000'000'000 + end->time.tv_nsec - start->time.tv_nsec;
    return in_context([&] { *milliseconds = static_cast<float>(nanoseconds) / 1e6F; });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
    return in_context([&] { *graph = new CUgraph_st; });
}
CUresult cuGraphDestroy(CUgraph graph) {
    return in_context([&] { delete graph; });
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS*) {
    return add_node(node, graph, [] {});
}
CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t, const CUDA_MEMCPY3D* copy,
                              CUcontext) {
    return add_node(node, graph, [c = *copy] {
        cuMemcpyAsync(c.dstDevice, c.srcDevice, c.WidthInBytes * c.Height * c.Depth, nullptr);
    });
}
CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
    return add_node(node, graph,
                    [f = *fill] { cuMemsetD8Async(f.dst, f.value, f.elementSize * f.width * f.height, nullptr); });
}
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph, CUcontext, unsigned, unsigned) {
    return in_context([&] { *handle = 1; });
}
/// A loop's body is its graph, and so runs once.
CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, const CUgraphEdgeData*, size_t,
                        CUgraphNodeParams* parameters) {
    if (parameters->type != CU_GRAPH_NODE_TYPE_CONDITIONAL) return CUDA_ERROR_INVALID_VALUE;
    thread_local CUgraph body;
    *(parameters->conditional.phGraph_out = &body) = graph;
    return add_node(node, graph, [] {});
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
    return unsafe(nullptr, [&] { *executable = new CUgraphExec_st{*graph}; });
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) {
    return in_context([] {});
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return unsafe(nullptr, [&] { delete executable; });
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
    return in_context([&] {
        for (const auto& work : executable->work) work();
    });
}

} // extern "C"
