// The part of wgpu-native's interface that krn uses, declared here so that building needs no header of it.
// A test compares it with webgpu.h and wgpu.h.
#pragma once

#include "runtime/drivers/vendor_library.hpp"

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace krn::driver::webgpu {

/// Structures and numbers change from one major release to the next.
constexpr uint32_t known_release = 27;

using Handle = void*;
using Bool = uint32_t;

constexpr uint32_t success = 1;
constexpr uint32_t spontaneous = 3; ///< A callback may run within any call.
constexpr uint32_t out_of_memory = 3;
constexpr uint32_t no_index = UINT32_MAX;
constexpr uint64_t compute_stage = 4;
constexpr uint64_t vulkan = 1;
constexpr uint64_t discard_labels = 4;
constexpr uint64_t map_for_reading = 1;

// NOLINTBEGIN(performance-enum-size): the sizes are the library's.
enum class Link : uint32_t { Wgsl = 2, NativeLimits = 0x30002, LayoutExtras = 0x30003, InstanceExtras = 0x30006 };
enum class Feature : uint32_t {
    Timestamps = 3,
    PushConstants = 0x30001,
    F64 = 0x3001D,
    Subgroups = 0x30021,
    SubgroupBarrier = 0x30023,
    I64 = 0x30026,
};
enum class AdapterType : uint32_t { Discrete = 1, Integrated, Cpu, Unknown };
enum class BindingType : uint32_t { Unused, Uniform = 2, Storage, ReadOnlyStorage };
enum class QueryType : uint32_t { None, Timestamp = 2 };
enum Usage : uint64_t { MapRead = 1, CopyFrom = 4, CopyTo = 8, Uniform = 0x40, Storage = 0x80, QueryResolve = 0x200 };
// NOLINTEND(performance-enum-size)

struct Text {
    const char* data = nullptr;
    size_t length = 0;
    std::string_view view() const {
        return data == nullptr ? "" : length == SIZE_MAX ? data : std::string_view(data, length);
    }
};

struct Chain {
    const void* next;
    Link type;
};

template <class Function> struct Callback {
    const void* next = nullptr;
    uint32_t mode = spontaneous;
    Function* function;
    void* first;
    void* second;
};

struct InstanceExtras {
    Chain chain{nullptr, Link::InstanceExtras};
    uint64_t backends;
    uint64_t flags;
    uint64_t for_other_backends[7];
};

struct InstanceDescriptor {
    const void* next;
    uint64_t features[3];
};

struct AdapterInfo {
    void* next;
    Text vendor, architecture, device, description;
    uint32_t backend;
    AdapterType type = AdapterType::Unknown;
    uint32_t vendor_id, device_id;
};

struct NativeLimits {
    Chain chain{nullptr, Link::NativeLimits};
    uint32_t push_constant_bytes;
    uint32_t bindings;
};

struct Limits {
    void* next;
    uint32_t of_textures_and_groups[11];
    uint32_t storage_buffers;
    uint32_t of_other_bindings[2];
    uint64_t uniform_binding_bytes;
    uint64_t storage_binding_bytes;
    uint32_t of_offsets[3];
    uint64_t buffer_bytes;
    uint32_t of_drawing[5];
    uint32_t shared_bytes;
    uint32_t group_size;
    uint32_t group_extents[3];
    uint32_t groups;
};

struct DeviceDescriptor {
    const void* next;
    Text label;
    size_t feature_count;
    const Feature* features;
    const Limits* limits;
    uint64_t default_queue[3];
    Callback<void(const Handle*, uint32_t, Text, void*, void*)> on_loss;
    struct {
        const void* next;
        void (*function)(const Handle*, uint32_t, Text, void*, void*);
        void* first;
        void* second;
    } on_error;
};

struct BufferDescriptor {
    const void* next;
    Text label;
    uint64_t usage;
    uint64_t bytes;
    Bool mapped;
};

struct ShaderSource {
    Chain chain{nullptr, Link::Wgsl};
    Text code;
};

struct ShaderDescriptor {
    const void* next;
    Text label;
};

struct LayoutEntry {
    const void* next;
    uint32_t binding;
    uint64_t stages;
    const void* buffer_next;
    BindingType type = BindingType::Unused;
    Bool has_dynamic_offset;
    uint64_t least_bytes;
    uint64_t for_textures[8];
};

/// Describes a bind group's layout by its entries, or a pipeline's layout by those of its bind groups.
template <class Item> struct ListDescriptor {
    const void* next;
    Text label;
    size_t count;
    const Item* items;
};

struct PushConstantRange {
    uint64_t stages;
    uint32_t start, end;
};

struct LayoutExtras {
    Chain chain{nullptr, Link::LayoutExtras};
    size_t count;
    const PushConstantRange* ranges;
};

struct PipelineDescriptor {
    const void* next;
    Text label;
    Handle layout;
    const void* stage_next;
    Handle shader;
    Text entry;
    size_t constant_count;
    const void* constants;
};

struct GroupEntry {
    const void* next;
    uint32_t binding;
    Handle buffer;
    uint64_t offset;
    uint64_t bytes;
    Handle for_textures[2];
};

struct GroupDescriptor {
    const void* next;
    Text label;
    Handle layout;
    size_t count;
    const GroupEntry* entries;
};

struct QueryDescriptor {
    const void* next;
    Text label;
    QueryType type = QueryType::Timestamp;
    uint32_t count;
};

struct Timestamps {
    Handle queries;
    uint32_t at_start, at_end;
};

struct PassDescriptor {
    const void* next;
    Text label;
    const Timestamps* timestamps;
};

// X(name without `wgpu`, result, parameters)
// clang-format off
#define KRN_WEBGPU_FUNCTIONS(X)                                                                                        \
    X(CreateInstance, Handle, (const InstanceDescriptor*))                                                             \
    X(InstanceEnumerateAdapters, size_t, (Handle, const void*, Handle*))                                               \
    X(AdapterGetInfo, uint32_t, (Handle, AdapterInfo*))                                                                \
    X(AdapterInfoFreeMembers, void, (AdapterInfo))                                                                     \
    X(AdapterGetLimits, uint32_t, (Handle, Limits*))                                                                   \
    X(AdapterHasFeature, Bool, (Handle, Feature))                                                                      \
    X(AdapterRequestDevice, uint64_t,                                                                                  \
      (Handle, const DeviceDescriptor*, Callback<void(uint32_t, Handle, Text, void*, void*)>))                         \
    X(DeviceGetQueue, Handle, (Handle))                                                                                \
    X(DevicePoll, Bool, (Handle, Bool, const uint64_t*))                                                               \
    X(DeviceCreateBuffer, Handle, (Handle, const BufferDescriptor*))                                                   \
    X(DeviceCreateShaderModule, Handle, (Handle, const ShaderDescriptor*))                                             \
    X(DeviceCreateBindGroupLayout, Handle, (Handle, const ListDescriptor<LayoutEntry>*))                               \
    X(DeviceCreatePipelineLayout, Handle, (Handle, const ListDescriptor<Handle>*))                                     \
    X(DeviceCreateComputePipeline, Handle, (Handle, const PipelineDescriptor*))                                        \
    X(DeviceCreateBindGroup, Handle, (Handle, const GroupDescriptor*))                                                 \
    X(DeviceCreateQuerySet, Handle, (Handle, const QueryDescriptor*))                                                  \
    X(DeviceCreateCommandEncoder, Handle, (Handle, const void*))                                                       \
    X(BufferMapAsync, uint64_t, (Handle, uint64_t, size_t, size_t, Callback<void(uint32_t, Text, void*, void*)>))      \
    X(BufferGetConstMappedRange, const void*, (Handle, size_t, size_t))                                                \
    X(BufferUnmap, void, (Handle))                                                                                     \
    X(CommandEncoderBeginComputePass, Handle, (Handle, const PassDescriptor*))                                         \
    X(CommandEncoderCopyBufferToBuffer, void, (Handle, Handle, uint64_t, Handle, uint64_t, uint64_t))                  \
    X(CommandEncoderClearBuffer, void, (Handle, Handle, uint64_t, uint64_t))                                           \
    X(CommandEncoderResolveQuerySet, void, (Handle, Handle, uint32_t, uint32_t, Handle, uint64_t))                     \
    X(CommandEncoderFinish, Handle, (Handle, const void*))                                                             \
    X(ComputePassEncoderSetPipeline, void, (Handle, Handle))                                                           \
    X(ComputePassEncoderSetBindGroup, void, (Handle, uint32_t, Handle, size_t, const uint32_t*))                       \
    X(ComputePassEncoderSetPushConstants, void, (Handle, uint32_t, uint32_t, const void*))                             \
    X(ComputePassEncoderDispatchWorkgroups, void, (Handle, uint32_t, uint32_t, uint32_t))                              \
    X(ComputePassEncoderEnd, void, (Handle))                                                                           \
    X(QueueWriteBuffer, void, (Handle, Handle, uint64_t, const void*, size_t))                                         \
    X(QueueSubmitForIndex, uint64_t, (Handle, size_t, const Handle*))                                                  \
    X(QueueOnSubmittedWorkDone, uint64_t, (Handle, Callback<void(uint32_t, void*, void*)>))                            \
    X(QueueGetTimestampPeriod, float, (Handle))                                                                        \
    X(BindGroupRelease, void, (Handle)) X(BindGroupLayoutRelease, void, (Handle)) X(BufferRelease, void, (Handle))     \
    X(CommandBufferRelease, void, (Handle)) X(CommandEncoderRelease, void, (Handle))                                   \
    X(ComputePassEncoderRelease, void, (Handle)) X(ComputePipelineRelease, void, (Handle))                             \
    X(DeviceRelease, void, (Handle)) X(PipelineLayoutRelease, void, (Handle)) X(QuerySetRelease, void, (Handle))       \
    X(QueueRelease, void, (Handle)) X(ShaderModuleRelease, void, (Handle))
// clang-format on

/// Looks in `$KRN_WGPU_DIR`, on the loader's path, and in the active conda environment.
VendorLibrary find_library(const char* name);
VendorLibrary open_library();

struct Api {
    VendorLibrary library = open_library();
// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name.
#define KRN_MEMBER(name, Result, parameters)                                                                           \
    Result(*name) parameters = library.require<Result(*) parameters>("wgpu" #name);
    KRN_WEBGPU_FUNCTIONS(KRN_MEMBER)
#undef KRN_MEMBER
    // NOLINTEND(bugprone-macro-parentheses)
};

/// Throws if the library is missing.
const Api& api();

} // namespace krn::driver::webgpu
