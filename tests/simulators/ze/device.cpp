// The driver, its one device and its properties.
#include "tests/simulators/ze/simulator.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace krn::simulators::ze {
namespace {

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

OpenCl open_opencl() {
    OpenCl cl;
    cl_platform_id platform = nullptr;
    require(clGetPlatformIDs(1, &platform, nullptr), "clGetPlatformIDs");
    require(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &cl.device, nullptr), "clGetDeviceIDs");
    cl_int status = CL_SUCCESS;
    cl.context = clCreateContext(nullptr, 1, &cl.device, nullptr, nullptr, &status);
    require(status, "clCreateContext");
    cl.queue = clCreateCommandQueueWithProperties(cl.context, cl.device, nullptr, &status);
    require(status, "clCreateCommandQueueWithProperties");
    return cl;
}

/// Answers a call that lists things, of which there is one.
template <typename Handle> ze_result_t list_one(uint32_t* count, Handle* handles) {
    static char identity;
    if (handles && *count > 0) *handles = reinterpret_cast<Handle>(&identity);
    *count = 1;
    return success;
}

ze_result_t properties(ze_device_handle_t, ze_device_properties_t* out) {
    out->type = ZE_DEVICE_TYPE_GPU;
    out->vendorId = 0x8086;
    out->maxMemAllocSize = max_plain_allocation;
    out->numSlices = 1;
    out->numSubslicesPerSlice = 4;
    out->numEUsPerSubslice = 8;
    out->numThreadsPerEU = 8;
    out->physicalEUSimdWidth = 16;
    const bool in_ticks = out->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    out->timerResolution = in_ticks ? ticks_per_second : 1'000'000'000 / ticks_per_second;
    out->timestampValidBits = timestamp_bits;
    std::snprintf(out->name, sizeof out->name, "Simulated Intel GPU");
    return success;
}

ze_result_t compute_properties(ze_device_handle_t, ze_device_compute_properties_t* out) {
    out->maxTotalGroupSize = out->maxGroupSizeX = out->maxGroupSizeY = out->maxGroupSizeZ = max_group_size;
    out->maxGroupCountX = max_groups[0];
    out->maxGroupCountY = max_groups[1];
    out->maxGroupCountZ = max_groups[2];
    out->maxSharedLocalMemory = max_shared_bytes;
    constexpr uint32_t sizes[] = {8, 16, 32};
    out->numSubGroupSizes = std::size(sizes);
    std::ranges::copy(sizes, out->subGroupSizes);
    return success;
}

ze_result_t module_properties(ze_device_handle_t, ze_device_module_properties_t* out) {
    constexpr ze_device_fp_flags_t ieee = ZE_DEVICE_FP_FLAG_DENORM | ZE_DEVICE_FP_FLAG_INF_NAN |
                                          ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST | ZE_DEVICE_FP_FLAG_FMA |
                                          ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT;
    out->spirvVersionSupported = ZE_MAKE_VERSION(1, 2);
    out->flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
    if (settings().has_f64) out->flags |= ZE_DEVICE_MODULE_FLAG_FP64;
    out->fp16flags = out->fp32flags = ieee;
    out->fp64flags = settings().has_f64 ? ieee : 0;
    return success;
}

// The first group only copies, so that a caller must look for the one that computes.
ze_result_t queue_groups(ze_device_handle_t, uint32_t* count, ze_command_queue_group_properties_t* out) {
    for (uint32_t k = 0; out && k < std::min(*count, 2U); ++k) {
        out[k].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        if (k == compute_queue_group) out[k].flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        out[k].maxMemoryFillPatternSize = 1;
        out[k].numQueues = 1;
    }
    *count = 2;
    return success;
}

ze_result_t memory_properties(ze_device_handle_t, uint32_t* count, ze_device_memory_properties_t* out) {
    if (out && *count > 0) out->totalSize = memory_bytes;
    *count = 1;
    return success;
}

// By default, what Intel's driver says of a PVC whose kernel driver serves page faults.
ze_result_t access_properties(ze_device_handle_t, ze_device_memory_access_properties_t* out) {
    constexpr ze_memory_access_cap_flags_t plain = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    constexpr ze_memory_access_cap_flags_t atomic = plain | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    constexpr ze_memory_access_cap_flags_t concurrent =
        plain | ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT | ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC;
    const std::string& kind = settings().concurrent_memory;
    out->deviceAllocCapabilities = atomic;
    out->hostAllocCapabilities = kind == "host" ? atomic | concurrent : plain;
    out->sharedSingleDeviceAllocCapabilities = kind == "shared" ? atomic | concurrent : atomic;
    out->sharedSystemAllocCapabilities = kind == "system" ? concurrent : 0;
    out->sharedCrossDeviceAllocCapabilities = 0;
    return success;
}

std::string concurrent_memory() {
    if (!variable("KRN_ZE_NO_CONCURRENT_ACCESS").empty()) return "";
    return variable("KRN_ZE_CONCURRENT").empty() ? "system" : variable("KRN_ZE_CONCURRENT");
}

} // namespace

const Settings& settings() {
    static const Settings read{.seed = std::strtoull(variable("KRN_SIMULATOR_SEED").c_str(), nullptr, 10),
                               .has_f64 = variable("KRN_ZE_NO_F64").empty(),
                               .ignores_barriers = !variable("KRN_ZE_IGNORE_BARRIERS").empty(),
                               .concurrent_memory = concurrent_memory(),
                               .cache_folder = variable("KRN_ZE_BINARIES")};
    return read;
}

const OpenCl& opencl() {
    static const OpenCl opened = open_opencl();
    return opened;
}

void fault(const std::string& what) {
    std::fprintf(stderr, "Level Zero test driver: %s\n", what.c_str());
    std::abort();
}

void require(cl_int status, const char* call) {
    if (status != CL_SUCCESS) fault(std::string(call) + " gave OpenCL error " + std::to_string(status));
}

KRN_ZE_TABLE(Global, global) {
    table->pfnInit = [](ze_init_flags_t) { return success; };
    return success;
}

KRN_ZE_TABLE(Driver, driver) {
    table->pfnGet = list_one<ze_driver_handle_t>;
    return success;
}

KRN_ZE_TABLE(Device, device) {
    table->pfnGet = [](ze_driver_handle_t, uint32_t* count, ze_device_handle_t* out) { return list_one(count, out); };
    table->pfnGetProperties = properties;
    table->pfnGetComputeProperties = compute_properties;
    table->pfnGetModuleProperties = module_properties;
    table->pfnGetCommandQueueGroupProperties = queue_groups;
    table->pfnGetMemoryProperties = memory_properties;
    table->pfnGetMemoryAccessProperties = access_properties;
    return success;
}

KRN_ZE_TABLE(Context, context) {
    table->pfnCreate = [](ze_driver_handle_t, const ze_context_desc_t*, ze_context_handle_t* out) {
        uint32_t count = 1;
        return list_one(&count, out);
    };
    table->pfnDestroy = [](ze_context_handle_t) { return success; };
    return success;
}

} // namespace krn::simulators::ze
