#include "runtime/hsa/gpu.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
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

hsa_amd_memory_pool_t find_pool(hsa_agent_t agent, hsa_amd_segment_t segment, uint32_t flags = 0) {
    std::vector<hsa_amd_memory_pool_t> pools;
    check(api().hsa_amd_agent_iterate_memory_pools(agent, append<hsa_amd_memory_pool_t>, &pools), "list memory pools");
    for (const hsa_amd_memory_pool_t pool : pools) {
        if (pool_info<hsa_amd_segment_t>(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT) != segment) continue;
        if (segment != HSA_AMD_SEGMENT_GLOBAL) return pool;
        if (pool_info<bool>(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED) &&
            (pool_info<uint32_t>(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS) & flags) == flags)
            return pool;
    }
    throw Error("error: " + agent_text(agent, HSA_AGENT_INFO_NAME) + " lacks a kind of memory that krn needs");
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
    return result;
}

hsa_status_t on_system_event(const hsa_amd_event_t* event, void* list) {
    if (event->event_type != HSA_AMD_GPU_MEMORY_FAULT_EVENT) return HSA_STATUS_ERROR;
    for (Gpu& gpu : *static_cast<std::deque<Gpu>*>(list)) {
        if (!gpu.is_claimed() || gpu.agent().handle != event->memory_fault.agent.handle) continue;
        gpu.fail(fmt::format("a memory fault at address {:#x}", event->memory_fault.virtual_address));
        return HSA_STATUS_SUCCESS;
    }
    return HSA_STATUS_ERROR;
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
    : self(agent), pools{find_pool(agent, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED),
                         find_pool(host, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED),
                         find_pool(host, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT)},
      described(describe_gpu(agent, pools[0])) {}

Block Gpu::try_allocate(uint64_t bytes, Pool pool) const {
    void* first = nullptr;
    const hsa_status_t status =
        api().hsa_amd_memory_pool_allocate(pools[static_cast<size_t>(pool)], std::max<uint64_t>(bytes, 1), 0, &first);
    if (status == HSA_STATUS_ERROR_OUT_OF_RESOURCES || status == HSA_STATUS_ERROR_INVALID_ALLOCATION) return nullptr;
    check(status, "allocate memory for the AMD GPU");
    Block block(static_cast<std::byte*>(first));
    if (pool == Pool::Device) return block;

    const hsa_status_t shared = api().hsa_amd_agents_allow_access(1, &self, nullptr, first);
    if (shared == HSA_STATUS_ERROR_OUT_OF_RESOURCES) return nullptr;
    check(shared, "share host memory with the AMD GPU");
    return block;
}

Block Gpu::allocate(uint64_t bytes, Pool pool) const {
    if (Block block = try_allocate(bytes, pool)) return block;
    throw Error(fmt::format("error: out of memory: no room for {} bytes for {}", bytes, described.product));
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

} // namespace krn::driver::hsa
