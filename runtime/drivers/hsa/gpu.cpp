#include "runtime/drivers/hsa/gpu.hpp"

#include "runtime/abi/targets/amdgpu.hpp"
#include "runtime/abi/targets/families.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fmt/format.h>
#include <system_error>
#include <unistd.h>

namespace krn::driver::hsa {
namespace {

template <class T> hsa_status_t append(T item, void* list) {
    static_cast<std::vector<T>*>(list)->push_back(item);
    return HSA_STATUS_SUCCESS;
}

template <class T, class Key> T agent_info(hsa_agent_t agent, Key key) {
    return query<T>(api().hsa_agent_get_info, agent, key);
}

template <class Key> std::string agent_text(hsa_agent_t agent, Key key) {
    constexpr size_t longest = 64;
    return agent_info<std::array<char, longest + 1>>(agent, key).data();
}

template <class T> T pool_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t key) {
    return query<T>(api().hsa_amd_memory_pool_get_info, pool, key);
}

std::optional<hsa_amd_memory_pool_t> look_for_pool(hsa_agent_t agent, hsa_amd_segment_t segment, uint32_t flags) {
    std::vector<hsa_amd_memory_pool_t> pools;
    check(api().hsa_amd_agent_iterate_memory_pools(agent, append<hsa_amd_memory_pool_t>, &pools), "list memory pools");
    for (const hsa_amd_memory_pool_t pool : pools) {
        if (pool_info<hsa_amd_segment_t>(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT) != segment) continue;
        if (segment != HSA_AMD_SEGMENT_GLOBAL) return pool;
        if (pool_info<bool>(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED) &&
            (pool_info<uint32_t>(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS) & flags) == flags)
            return pool;
    }
    return std::nullopt;
}

hsa_amd_memory_pool_t find_pool(hsa_agent_t agent, hsa_amd_segment_t segment, uint32_t flags = 0) {
    if (const auto pool = look_for_pool(agent, segment, flags)) return *pool;
    throw Error("error: " + agent_text(agent, HSA_AGENT_INFO_NAME) + " lacks a kind of memory that krn needs");
}

/// In the order of `Gpu::Pool`. An APU that shares its node with the CPU may have no memory of its own.
std::array<hsa_amd_memory_pool_t, 3> find_pools(hsa_agent_t agent, hsa_agent_t host) {
    find_pool(agent, HSA_AMD_SEGMENT_GROUP); // So that an agent with no pools at all is the one that is named.
    const auto own = look_for_pool(agent, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
    const auto shared = find_pool(host, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED);
    return {own.value_or(shared), shared,
            find_pool(host, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT)};
}

Description describe_gpu(hsa_agent_t agent, hsa_amd_memory_pool_t memory) {
    Description result;
    abi::Capabilities& can = result.capabilities;
    can.family = abi::Family::Amdgpu;
    can.name = agent_text(agent, HSA_AGENT_INFO_NAME);
    if (can.name.starts_with("gfx"))
        std::from_chars(can.name.data() + 3, can.name.data() + can.name.size(), can.version, 16);
    can.subgroup_size = agent_info<uint32_t>(agent, HSA_AGENT_INFO_WAVEFRONT_SIZE);
    can.max_group_size = agent_info<uint32_t>(agent, HSA_AGENT_INFO_WORKGROUP_MAX_SIZE);
    can.max_shared_bytes = pool_info<size_t>(find_pool(agent, HSA_AMD_SEGMENT_GROUP), HSA_AMD_MEMORY_POOL_INFO_SIZE);

    result.product = agent_text(agent, HSA_AMD_AGENT_INFO_PRODUCT_NAME);
    if (result.product.empty()) result.product = "AMD " + can.name;
    // RDNA takes each kernel's wave size from its descriptor, so a launch is the same for both.
    const bool is_rdna = can.version >= 0x1000 && can.version < 0x1250;
    result.subgroup_sizes = is_rdna ? std::vector<uint32_t>{32, 64} : std::vector{can.subgroup_size};
    result.memory_bytes = pool_info<size_t>(memory, HSA_AMD_MEMORY_POOL_INFO_SIZE);
    result.processors = agent_info<uint32_t>(agent, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT);

    // From gfx12 on, a group's y and z share one register.
    const auto grid = agent_info<hsa_dim3_t>(agent, HSA_AGENT_INFO_GRID_MAX_DIM);
    result.max_groups = {grid.x, std::min<uint32_t>(grid.y, UINT16_MAX), std::min<uint32_t>(grid.z, UINT16_MAX)};
    result.max_work_items = grid.x;
    // Pages move only where XNACK is on, so unified memory stays in the host's fine-grained pool, which both can use.
    result.has_unified_memory = true;
    result.has_graphs = true;
    return result;
}

bool passes_atomics(hsa_agent_t agent, hsa_amd_memory_pool_t pool) {
    const auto ask = [&](hsa_amd_agent_memory_pool_info_t key, void* value) {
        check(api().hsa_amd_agent_memory_pool_get_info(agent, pool, key, value), "query the AMD runtime");
    };
    uint32_t hops = 0;
    ask(HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS, &hops);
    std::vector<hsa_amd_memory_pool_link_info_t> links(hops);
    if (hops > 0) ask(HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, links.data());
    return std::ranges::all_of(links,
                               [](const auto& link) { return link.atomic_support_32bit && link.atomic_support_64bit; });
}

/// `hsa_amd_event_t` as later versions of ROCR fill it when the kernel's driver has reset a GPU.
struct HardwareException {
    static constexpr uint32_t type_code = 1;
    static constexpr uint32_t caused_by_ecc = 2;
    uint32_t type;
    hsa_agent_t agent;
    uint32_t reset_type;
    uint32_t cause;
};

/// ROCR aborts the process unless some handler gives success.
hsa_status_t on_system_event(const hsa_amd_event_t* event, void* list) {
    HardwareException exception{};
    static_assert(sizeof exception <= sizeof *event);
    std::memcpy(&exception, event, sizeof exception);
    const bool is_exception = exception.type == HardwareException::type_code;
    if (!is_exception && exception.type != HSA_AMD_GPU_MEMORY_FAULT_EVENT) return HSA_STATUS_ERROR;
    const auto gpu = std::ranges::find(*static_cast<std::deque<Gpu>*>(list), exception.agent.handle,
                                       [](const Gpu& each) { return each.agent().handle; });
    if (gpu == static_cast<std::deque<Gpu>*>(list)->end()) return HSA_STATUS_ERROR;

    const uint32_t reasons = is_exception ? 0 : event->memory_fault.fault_reason_mask;
    const bool is_ecc = is_exception ? (exception.cause & HardwareException::caused_by_ecc) != 0
                                     : (reasons & (HSA_AMD_MEMORY_FAULT_DRAMECC | HSA_AMD_MEMORY_FAULT_SRAMECC)) != 0;
    // Every process hears of a reset, even of a GPU that it does not use. A fault there is another library's.
    if (is_ecc)
        gpu->fail("its memory has an error that ECC cannot correct");
    else if (is_exception || (reasons & HSA_AMD_MEMORY_FAULT_HANG) != 0)
        gpu->fail("it hung, and was reset");
    else if (gpu->is_claimed())
        gpu->fail(fmt::format("a memory fault at address {:#x}", event->memory_fault.virtual_address));
    else
        return HSA_STATUS_ERROR;
    return HSA_STATUS_SUCCESS;
}

void start_runtime() {
    const hsa_status_t status = api().hsa_init();
    // ROCR says only "out of resources" when it cannot open the kernel's driver.
    if (status != HSA_STATUS_SUCCESS && access("/dev/kfd", R_OK | W_OK) != 0) {
        const int reason = errno;
        throw Error(fmt::format("error: cannot open /dev/kfd: {} ({})", std::generic_category().message(reason),
                                reason == EACCES ? "join the group that owns it, usually `render`"
                                                 : "there is no AMD GPU, or the amdgpu driver is not loaded"));
    }
    check(status, "start the AMD runtime");
    watch_for_exit();
}

std::deque<Gpu>& find_gpus() {
    start_runtime();
    std::vector<hsa_agent_t> agents;
    check(api().hsa_iterate_agents(append<hsa_agent_t>, &agents), "list the AMD runtime's devices");
    const auto is_a = [](hsa_agent_t agent, hsa_device_type_t type) {
        return agent_info<hsa_device_type_t>(agent, HSA_AGENT_INFO_DEVICE) == type;
    };
    const auto host = std::ranges::find_if(agents, [&](hsa_agent_t agent) { return is_a(agent, HSA_DEVICE_TYPE_CPU); });

    auto found = std::make_unique<std::deque<Gpu>>();
    for (const hsa_agent_t agent : agents)
        if (host != agents.end() && is_a(agent, HSA_DEVICE_TYPE_GPU)) found->emplace_back(agent, *host);
    if (found->empty()) throw Error("error: the AMD runtime finds no GPU that it supports");
    check(api().hsa_amd_register_system_event_handler(on_system_event, found.get()), "watch for memory faults");
    return *found.release();
}

} // namespace

Gpu::Gpu(hsa_agent_t agent, hsa_agent_t host)
    : self(agent), pools(find_pools(agent, host)), described(describe_gpu(agent, pools[0])),
      host_atomics(abi::has_atomics_everywhere(described.capabilities.version) || passes_atomics(agent, pools[1])) {}

std::string Gpu::uuid() const { return agent_text(self, HSA_AMD_AGENT_INFO_UUID); }

Block Gpu::try_allocate(uint64_t bytes, Pool pool) const {
    void* first = nullptr;
    const hsa_status_t status =
        api().hsa_amd_memory_pool_allocate(pools[static_cast<size_t>(pool)], std::max<uint64_t>(bytes, 1), 0, &first);
    if (status == HSA_STATUS_ERROR_OUT_OF_RESOURCES || status == HSA_STATUS_ERROR_INVALID_ALLOCATION) return nullptr;
    check(status, "allocate memory for the AMD GPU");
    Block block(static_cast<std::byte*>(first));
    if (pool == Pool::Device && pools[0].handle != pools[1].handle) return block;

    const hsa_status_t shared = api().hsa_amd_agents_allow_access(1, &self, nullptr, first);
    if (shared == HSA_STATUS_ERROR_OUT_OF_RESOURCES) return nullptr;
    check(shared, "share host memory with the AMD GPU");
    return block;
}

Block Gpu::allocate(uint64_t bytes, Pool pool) const {
    if (Block block = try_allocate(bytes, pool)) return block;
    throw Error(fmt::format("error: out of memory: no room for {} bytes for {}", bytes, described.product));
}

bool Gpu::has_cached(Address address) const {
    const auto info = look_up(address);
    return info && info->agentOwner.handle == self.handle &&
           (info->global_flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED) != 0;
}

void Gpu::fail(const std::string& reason) {
    std::call_once(first_failure, [&] {
        failure =
            fmt::format("error: {} has stopped, and this process can no longer use it: {}", described.product, reason);
        failed = true;
    });
}

void Gpu::throw_if_failed() const {
    if (failed) throw Error(failure);
}

std::deque<Gpu>& gpus() {
    static std::deque<Gpu>& all = find_gpus();
    return all;
}

std::optional<hsa_amd_pointer_info_t> look_up(Address address) {
    if (address == 0) return std::nullopt;
    hsa_amd_pointer_info_t info{};
    info.size = sizeof info;
    check(api().hsa_amd_pointer_info(reinterpret_cast<void*>(address), &info, nullptr, nullptr, nullptr),
          "look up an address");
    return info.type == HSA_EXT_POINTER_TYPE_UNKNOWN ? std::nullopt : std::optional(info);
}

} // namespace krn::driver::hsa
