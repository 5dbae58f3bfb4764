// Allocations. Each is a mapping of its own between two pages that fault, and starts full of rubbish.
#include "tests/simulators/ze/simulator.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>

namespace krn::simulators::ze {
namespace {

constexpr uint64_t page = 4096;
/// Enough to show a read of unwritten memory, and little enough to leave a huge allocation untouched.
constexpr uint64_t max_rubbish_bytes = 4 << 20;

struct Mapping {
    std::shared_ptr<Allocation> allocation;
    char* first;
    uint64_t bytes;
};

struct Memory {
    std::mutex lock;
    std::map<const void*, Mapping> mappings;
    uint64_t used = 0;
};

// Never destroyed: callers release memory from their own static destructors.
Memory& memory() {
    static Memory& state = *new Memory;
    return state;
}

uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

bool relaxes_limits(const void* extension) {
    const auto* relaxed = static_cast<const ze_relaxed_allocation_limits_exp_desc_t*>(extension);
    return relaxed && relaxed->stype == ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC &&
           (relaxed->flags & ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE) != 0;
}

ze_result_t allocate(ze_memory_type_t type, const void* extension, uint64_t bytes, uint64_t alignment, void** out) {
    if (bytes > max_plain_allocation && !relaxes_limits(extension)) return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    if (alignment > page) return ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
    const std::lock_guard hold(memory().lock);
    if (bytes > memory_bytes - memory().used) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    const uint64_t usable = round_up(bytes, page);
    void* mapped = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    char* const base = static_cast<char*>(mapped);
    if (mprotect(base + page, usable, PROT_READ | PROT_WRITE) != 0) {
        munmap(base, usable + 2 * page);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    char* const first = base + page + usable - round_up(bytes, std::max<uint64_t>(alignment, 8));
    std::memset(first, 0xa5, std::min(bytes, max_rubbish_bytes));
    memory().mappings[first] = {std::make_shared<Allocation>(Allocation{first, bytes, type}), base, usable + 2 * page};
    memory().used += bytes;
    *out = first;
    return success;
}

ze_result_t release(ze_context_handle_t, void* first) {
    const std::lock_guard hold(memory().lock);
    const auto found = memory().mappings.find(first);
    if (found == memory().mappings.end()) fault("zeMemFree of an address that is not an allocation");
    const Mapping& mapping = found->second;
    if (mapping.allocation.use_count() > 1) fault("zeMemFree of memory that an unfinished command uses");
    munmap(mapping.first, mapping.bytes);
    memory().used -= mapping.allocation->bytes;
    memory().mappings.erase(found);
    return success;
}

} // namespace

std::shared_ptr<Allocation> find_allocation(const void* first, uint64_t bytes) {
    const std::lock_guard hold(memory().lock);
    auto found = memory().mappings.upper_bound(first);
    if (found == memory().mappings.begin()) return nullptr;
    const std::shared_ptr<Allocation>& allocation = (--found)->second.allocation;
    const uint64_t offset = static_cast<const char*>(first) - allocation->first;
    return offset < allocation->bytes && bytes <= allocation->bytes - offset ? allocation : nullptr;
}

KRN_ZE_TABLE(Mem, mem) {
    table->pfnAllocDevice = [](ze_context_handle_t, const ze_device_mem_alloc_desc_t* desc, size_t bytes,
                               size_t alignment, ze_device_handle_t, void** out) {
        return allocate(ZE_MEMORY_TYPE_DEVICE, desc->pNext, bytes, alignment, out);
    };
    table->pfnAllocHost = [](ze_context_handle_t, const ze_host_mem_alloc_desc_t* desc, size_t bytes, size_t alignment,
                             void** out) { return allocate(ZE_MEMORY_TYPE_HOST, desc->pNext, bytes, alignment, out); };
    table->pfnAllocShared = [](ze_context_handle_t, const ze_device_mem_alloc_desc_t* desc,
                               const ze_host_mem_alloc_desc_t*, size_t bytes, size_t alignment, ze_device_handle_t,
                               void** out) {
        return allocate(ZE_MEMORY_TYPE_SHARED, desc->pNext, bytes, alignment, out);
    };
    table->pfnGetAllocProperties = [](ze_context_handle_t, const void* address, ze_memory_allocation_properties_t* out,
                                      ze_device_handle_t*) {
        const auto found = find_allocation(address, 1);
        out->type = found ? found->type : ZE_MEMORY_TYPE_UNKNOWN;
        return success;
    };
    table->pfnFree = release;
    return success;
}

} // namespace krn::simulators::ze
