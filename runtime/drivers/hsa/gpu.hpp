// The AMD GPUs of this process, and their memory.
#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/hsa/api.hpp"

#include <atomic>
#include <deque>
#include <mutex>

namespace krn::driver::hsa {

struct FreeBlock {
    void operator()(std::byte* block) const { hsa::release(&Api::hsa_amd_memory_pool_free, block); }
};
using Block = std::unique_ptr<std::byte, FreeBlock>;

/// It lives as long as the process, since ROCR's threads may report a failure at any time.
class Gpu {
public:
    enum class Pool : uint8_t { Device, Host, Arguments };

    Gpu(hsa_agent_t agent, hsa_agent_t host);

    hsa_agent_t agent() const { return self; }
    const Description& description() const { return described; }

    /// `GPU-` and 16 hexadecimal digits.
    std::string uuid() const;

    /// Null when there is no room.
    Block try_allocate(uint64_t bytes, Pool pool) const;
    Block allocate(uint64_t bytes, Pool pool) const;

    /// Whether the address is in this GPU's own coarse-grained memory, where every atomic instruction works.
    bool has_cached(Address address) const;
    /// Whether atomics reach the host's memory at all. Not every PCIe slot, switch or hypervisor passes them on.
    bool has_host_atomics() const { return host_atomics; }

    /// From now on a memory fault on this GPU is an error, where ROCR would abort the process.
    void claim() { claimed = true; }
    bool is_claimed() const { return claimed; }

    /// A failure is final. The failed queue's signals never complete, and so whatever waits for them is stuck too,
    /// including the copy queues that ROCR shares between all users of the GPU.
    void fail(const std::string& reason);
    bool has_failed() const { return failed; }
    void throw_if_failed() const;

private:
    hsa_agent_t self;
    std::array<hsa_amd_memory_pool_t, 3> pools;
    Description described;
    bool host_atomics;
    std::atomic<bool> claimed = false;
    std::atomic<bool> failed = false;
    std::once_flag first_failure;
    std::string failure;
};

/// Starts ROCR. Throws the reason if there is no GPU.
std::deque<Gpu>& gpus();

/// What ROCR knows of an address. Nothing if it did not allocate or lock that memory.
std::optional<hsa_amd_pointer_info_t> look_up(Address address);

} // namespace krn::driver::hsa
