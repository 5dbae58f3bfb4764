// The functions of libhsakmt that ROCR calls, for a machine with one CPU and one gfx90a.
#pragma GCC visibility push(default)
#include <hsakmt.h>
#pragma GCC visibility pop

#include "tests/simulators/hsa/packet_queue.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <sys/mman.h>

using namespace krn::simulator;

namespace {

constexpr HSAKMT_STATUS ok = HSAKMT_STATUS_SUCCESS;
constexpr HSAKMT_STATUS unsupported = HSAKMT_STATUS_NOT_SUPPORTED;
constexpr uint64_t bank_bytes = uint64_t{8} << 30;
constexpr uint64_t page_bytes = 4096;
/// New device memory starts with this much garbage. More would only cost time.
constexpr uint64_t garbage_bytes = uint64_t{1} << 20;
/// What libhsakmt reserves for each queue of an MI300X, in which to save its waves.
constexpr uint64_t queue_bytes = 185'000'000;

bool has_pcie_atomics() { return std::getenv("KRN_SIMULATOR_NO_PCIE_ATOMICS") == nullptr; }

struct Allocations {
    std::map<uint64_t, HsaPointerInfo> by_address;
    uint64_t device_bytes = 0;
    std::set<uint64_t*> queues; ///< By their doorbells.

    HsaPointerInfo* find(const void* pointer) {
        const auto address = reinterpret_cast<uint64_t>(pointer);
        auto next = by_address.upper_bound(address);
        if (next == by_address.begin()) return nullptr;
        --next;
        return address - next->first < next->second.SizeInBytes ? &next->second : nullptr;
    }
};

Allocations& allocations() {
    static Allocations& all = *new Allocations;
    return all;
}

bool is_device_memory(uint32_t node, HsaMemFlags flags) { return node == gpu_node && flags.ui32.Scratch == 0; }

HSAKMT_STATUS map_to_gpu(void* first, uint64_t bytes, HSAuint64* gpu_address) {
    const auto paused = Machine::get().pause();
    const HsaPointerInfo* owner = allocations().find(first);
    if (owner == nullptr) return HSAKMT_STATUS_INVALID_PARAMETER;
    const auto begin = reinterpret_cast<uint64_t>(first);
    using enum AddressSpace::Atomics;
    const bool crosses_bus = owner->Node == host_node && owner->MemFlags.ui32.CoarseGrain == 0;
    const auto of_bus = has_pcie_atomics() ? OfPcie : None;
    Machine::get().memory.map({.begin = begin,
                               .end = begin + bytes,
                               .executable = owner->MemFlags.ui32.ExecuteAccess != 0,
                               .atomics = crosses_bus ? of_bus : All});
    if (gpu_address != nullptr) *gpu_address = begin;
    return ok;
}

/// libhsakmt gives the GPU this page where the kernel's driver allows that. It takes stores, and no atomics.
std::span<uint64_t> doorbells() {
    static void* const page = [] {
        void* made = nullptr;
        if (std::getenv("KRN_SIMULATOR_HOST_DOORBELLS") != nullptr)
            return mmap(nullptr, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        hsaKmtAllocMemory(host_node, page_bytes, {}, &made);
        const auto paused = Machine::get().pause();
        const auto begin = reinterpret_cast<uint64_t>(made);
        Machine::get().memory.map({.begin = begin, .end = begin + page_bytes, .atomics = AddressSpace::Atomics::None});
        return made;
    }();
    return {static_cast<uint64_t*>(page), page_bytes / sizeof(uint64_t)};
}

} // namespace

// Topology.

HSAKMT_STATUS hsaKmtGetVersion(HsaVersionInfo* version) {
    *version = {.KernelInterfaceMajorVersion = 1, .KernelInterfaceMinorVersion = 8};
    return ok;
}

HSAKMT_STATUS hsaKmtAcquireSystemProperties(HsaSystemProperties* system) {
    *system = {.NumNodes = 2};
    return ok;
}

HSAKMT_STATUS hsaKmtGetNodeProperties(HSAuint32 node, HsaNodeProperties* properties) {
    *properties = {.NumMemoryBanks = 1, .NumIOLinks = 1};
    if (node == host_node) {
        properties->NumCPUCores = 1;
        return ok;
    }
    constexpr uint32_t compute_units = 4;
    properties->NumMemoryBanks = 3;
    properties->NumShaderBanks = properties->NumArrays = 1;
    properties->NumCUPerArray = compute_units;
    properties->NumSIMDPerCU = 4;
    properties->NumFComputeCores = compute_units * properties->NumSIMDPerCU;
    properties->MaxWavesPerSIMD = 8;
    properties->MaxSlotsScratchCU = 32;
    properties->WaveFrontSize = gcn::wave_size;
    properties->LDSSizeInKB = gcn::max_shared_bytes >> 10;
    properties->EngineId.ui32 = {.uCode = 1000, .Major = 9, .Minor = 0, .Stepping = 0xa};
    properties->Capability.ui32.DoorbellType = 2;
    std::ranges::copy(std::string_view("Simulated gfx90a"), properties->MarketingName);
    return ok;
}

HSAKMT_STATUS hsaKmtGetNodeMemoryProperties(HSAuint32 node, HSAuint32 count, HsaMemoryProperties* banks) {
    const auto describe = [&](uint32_t index, HSA_HEAPTYPE type, uint64_t bytes, uint64_t address) {
        if (index < count) banks[index] = {.HeapType = type, .SizeInBytes = bytes, .VirtualBaseAddress = address};
    };
    describe(0, node == host_node ? HSA_HEAPTYPE_SYSTEM : HSA_HEAPTYPE_FRAME_BUFFER_PRIVATE, bank_bytes, 0);
    describe(1, HSA_HEAPTYPE_GPU_LDS, gcn::max_shared_bytes, gcn::shared_aperture);
    describe(2, HSA_HEAPTYPE_GPU_SCRATCH, uint64_t{1} << 32, gcn::private_aperture);
    return ok;
}

HSAKMT_STATUS hsaKmtGetNodeIoLinkProperties(HSAuint32 node, HSAuint32 /*count*/, HsaIoLinkProperties* link) {
    *link = {.IoLinkType = HSA_IOLINKTYPE_PCIEXPRESS,
             .NodeFrom = node,
             .NodeTo = node == host_node ? gpu_node : host_node,
             .Weight = 20};
    if (!has_pcie_atomics()) link->Flags.ui32 = {.Override = 1, .NoAtomics32bit = 1, .NoAtomics64bit = 1};
    return ok;
}

HSAKMT_STATUS hsaKmtGetClockCounters(HSAuint32 /*node*/, HsaClockCounters* counters) {
    const uint64_t time = now();
    *counters = {time, time, time, std::nano::den};
    return ok;
}

HSAKMT_STATUS hsaKmtGetXNACKMode(HSAint32* enabled) {
    *enabled = 0;
    return ok;
}

// Memory.

HSAKMT_STATUS hsaKmtAllocMemory(HSAuint32 node, HSAuint64 bytes, HsaMemFlags flags, void** result) {
    const auto paused = Machine::get().pause();
    const bool on_device = is_device_memory(node, flags);
    if (on_device && bytes > bank_bytes - allocations().device_bytes) return HSAKMT_STATUS_NO_MEMORY;
    // The extra page is never given to the GPU, so an overrun cannot land in the next allocation.
    void* first =
        mmap(nullptr, bytes + page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (first == MAP_FAILED) return HSAKMT_STATUS_NO_MEMORY;
    if (on_device) {
        std::memset(first, gcn::garbage & 0xff, std::min(bytes, garbage_bytes));
        allocations().device_bytes += bytes;
    }
    const auto address = reinterpret_cast<uint64_t>(first);
    allocations().by_address[address] = {.Type = HSA_POINTER_ALLOCATED,
                                         .Node = node,
                                         .MemFlags = flags,
                                         .CPUAddress = first,
                                         .GPUAddress = address,
                                         .SizeInBytes = bytes};
    *result = first;
    return ok;
}

HSAKMT_STATUS hsaKmtFreeMemory(void* first, HSAuint64 /*bytes*/) {
    const auto paused = Machine::get().pause();
    const auto freed = allocations().by_address.extract(reinterpret_cast<uint64_t>(first));
    if (freed.empty()) return HSAKMT_STATUS_INVALID_PARAMETER;
    const HsaPointerInfo& info = freed.mapped();
    Machine::get().memory.unmap(info.GPUAddress, info.GPUAddress + info.SizeInBytes);
    if (info.MemFlags.ui32.ExecuteAccess != 0)
        Machine::get().code.forget(info.GPUAddress, info.GPUAddress + info.SizeInBytes);
    if (is_device_memory(info.Node, info.MemFlags)) allocations().device_bytes -= info.SizeInBytes;
    munmap(first, info.SizeInBytes + page_bytes);
    return ok;
}

HSAKMT_STATUS hsaKmtMapMemoryToGPU(void* first, HSAuint64 bytes, HSAuint64* gpu_address) {
    return map_to_gpu(first, bytes, gpu_address);
}

HSAKMT_STATUS hsaKmtMapMemoryToGPUNodes(void* first, HSAuint64 bytes, HSAuint64* gpu_address, HsaMemMapFlags /*flags*/,
                                        HSAuint64 /*node_count*/, HSAuint32* /*nodes*/) {
    return map_to_gpu(first, bytes, gpu_address);
}

HSAKMT_STATUS hsaKmtUnmapMemoryToGPU(void* first) {
    const auto paused = Machine::get().pause();
    const auto address = reinterpret_cast<uint64_t>(first);
    Machine::get().memory.unmap(address, address + 1);
    return ok;
}

HSAKMT_STATUS hsaKmtQueryPointerInfo(const void* pointer, HsaPointerInfo* result) {
    const auto paused = Machine::get().pause();
    const HsaPointerInfo* found = allocations().find(pointer);
    *result = found != nullptr ? *found : HsaPointerInfo{};
    return found != nullptr ? ok : HSAKMT_STATUS_ERROR;
}

// Events.

HSAKMT_STATUS hsaKmtCreateEvent(HsaEventDescriptor* descriptor, bool manual_reset, bool is_set, HsaEvent** event) {
    *event = Machine::get().events.create(descriptor->EventType, manual_reset, is_set);
    return ok;
}

HSAKMT_STATUS hsaKmtDestroyEvent(HsaEvent* event) {
    if (event == nullptr) return HSAKMT_STATUS_INVALID_HANDLE;
    Machine::get().events.destroy(event);
    return ok;
}

HSAKMT_STATUS hsaKmtSetEvent(HsaEvent* event) {
    Machine::get().events.set(event->EventId);
    return ok;
}

HSAKMT_STATUS hsaKmtWaitOnMultipleEvents(HsaEvent* events[], HSAuint32 count, bool for_all, HSAuint32 milliseconds) {
    Machine::get().wake();
    return Machine::get().events.wait({events, count}, for_all, milliseconds) ? ok : HSAKMT_STATUS_WAIT_TIMEOUT;
}

HSAKMT_STATUS hsaKmtWaitOnEvent(HsaEvent* event, HSAuint32 milliseconds) {
    return hsaKmtWaitOnMultipleEvents(&event, 1, true, milliseconds);
}

// Queues.

HSAKMT_STATUS hsaKmtCreateQueue(HSAuint32 /*node*/, HSA_QUEUE_TYPE type, HSAuint32 /*share*/,
                                HSA_QUEUE_PRIORITY /*priority*/, void* /*ring*/, HSAuint64 /*ring_bytes*/,
                                HsaEvent* /*event*/, HsaQueueResource* resource) {
    if (type != HSA_QUEUE_COMPUTE_AQL) return unsupported;
    const std::span<uint64_t> bells = doorbells();
    const auto paused = Machine::get().pause();
    if ((allocations().queues.size() + 1) * queue_bytes > bank_bytes) return HSAKMT_STATUS_NO_MEMORY;
    uint64_t* bell = bells.data();
    while (!allocations().queues.insert(bell).second) ++bell;
    // Like the firmware, find the queue's other fields from the address of its read index.
    auto& state = *reinterpret_cast<amd_queue_t*>(resource->QueueRptrValue - offsetof(amd_queue_t, read_dispatch_id));
    PacketQueue& queue = Machine::get().add_queue(state, *bell);
    resource->Queue_DoorBell_aql = &queue.doorbell;
    resource->QueueId = reinterpret_cast<HSA_QUEUEID>(&queue);
    return ok;
}

HSAKMT_STATUS hsaKmtDestroyQueue(HSA_QUEUEID id) {
    const auto paused = Machine::get().pause();
    allocations().queues.erase(&reinterpret_cast<PacketQueue*>(id)->doorbell);
    Machine::get().remove_queue(reinterpret_cast<PacketQueue*>(id));
    return ok;
}

// These change nothing that is simulated.

HSAKMT_STATUS hsaKmtOpenKFD() { return ok; }
HSAKMT_STATUS hsaKmtCloseKFD() { return ok; }
HSAKMT_STATUS hsaKmtReleaseSystemProperties() { return ok; }
HSAKMT_STATUS hsaKmtRuntimeDisable() { return ok; }
HSAKMT_STATUS hsaKmtGetNodeCacheProperties(HSAuint32, HSAuint32, HSAuint32, HsaCacheProperties*) { return ok; }
HSAKMT_STATUS hsaKmtSetMemoryPolicy(HSAuint32, HSAuint32, HSAuint32, void*, HSAuint64) { return ok; }
HSAKMT_STATUS hsaKmtSetTrapHandler(HSAuint32, void*, HSAuint64, void*, HSAuint64) { return ok; }
HSAKMT_STATUS hsaKmtSetQueueCUMask(HSA_QUEUEID, HSAuint32, HSAuint32*) { return ok; }
HSAKMT_STATUS hsaKmtUpdateQueue(HSA_QUEUEID, HSAuint32, HSA_QUEUE_PRIORITY, void*, HSAuint64, HsaEvent*) { return ok; }

// These features are absent.

HSAKMT_STATUS hsaKmtRuntimeEnable(void*, bool) { return unsupported; }
HSAKMT_STATUS hsaKmtSetXNACKMode(HSAint32) { return unsupported; }
HSAKMT_STATUS hsaKmtAllocQueueGWS(HSA_QUEUEID, HSAuint32, HSAuint32*) { return unsupported; }
HSAKMT_STATUS hsaKmtGetTileConfig(HSAuint32, HsaGpuTileConfig*) { return unsupported; }
HSAKMT_STATUS hsaKmtSetMemoryUserData(const void*, void*) { return unsupported; }
HSAKMT_STATUS hsaKmtRegisterMemoryWithFlags(void*, HSAuint64, HsaMemFlags) { return unsupported; }
HSAKMT_STATUS hsaKmtDeregisterMemory(void*) { return unsupported; }
HSAKMT_STATUS hsaKmtShareMemory(void*, HSAuint64, HsaSharedMemoryHandle*) { return unsupported; }
HSAKMT_STATUS hsaKmtRegisterSharedHandle(const HsaSharedMemoryHandle*, void**, HSAuint64*) { return unsupported; }
HSAKMT_STATUS hsaKmtRegisterSharedHandleToNodes(const HsaSharedMemoryHandle*, void**, HSAuint64*, HSAuint64,
                                                HSAuint32*) {
    return unsupported;
}
HSAKMT_STATUS hsaKmtRegisterGraphicsHandleToNodes(HSAuint64, HsaGraphicsResourceInfo*, HSAuint64, HSAuint32*) {
    return unsupported;
}
HSAKMT_STATUS hsaKmtSVMSetAttr(void*, HSAuint64, unsigned, HSA_SVM_ATTRIBUTE*) { return unsupported; }
HSAKMT_STATUS hsaKmtSVMGetAttr(void*, HSAuint64, unsigned, HSA_SVM_ATTRIBUTE*) { return unsupported; }
