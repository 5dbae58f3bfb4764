// A Level Zero driver for tests. It presents one GPU, runs SPIR-V on a CPU OpenCL runtime, and takes every liberty that
// the specification gives a driver. Each file implements one family of calls.
#pragma once

#include "tests/simulators/ze/scheduler.hpp"

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <level_zero/ze_ddi.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace krn::simulators::ze {

constexpr ze_result_t success = ZE_RESULT_SUCCESS;
/// As on real devices, a larger allocation must ask for relaxed limits, and its kernels for 64-bit offsets.
constexpr uint64_t max_plain_allocation = (uint64_t{1} << 32) - 4096;
constexpr uint64_t memory_bytes = uint64_t{16} << 30;
constexpr uint32_t compute_queue_group = 1;
constexpr uint32_t max_group_size = 1024;
constexpr uint32_t max_shared_bytes = 64 << 10;
constexpr uint32_t max_groups[3] = {UINT32_MAX, 65535, 65535};
constexpr uint64_t ticks_per_second = 19'200'000;
constexpr uint32_t timestamp_bits = 36;

/// Read from the environment; environment.sh describes each.
struct Settings {
    uint64_t seed = 0;
    bool has_f64 = true;
    bool ignores_barriers = false;
    std::string concurrent_memory; ///< `host`, `shared`, `system`, or empty.
    std::string cache_folder;
};
const Settings& settings();

struct OpenCl {
    cl_device_id device = nullptr;
    cl_context context = nullptr;
    cl_command_queue queue = nullptr;
};
const OpenCl& opencl();

/// Stops the process, for a misuse that a real driver would accept and hardware would punish.
[[noreturn]] void fault(const std::string& what);
void require(cl_int status, const char* call);

/// Whoever holds one of these has work that still uses the memory.
struct Allocation {
    char* first;
    uint64_t bytes;
    ze_memory_type_t type;
};
/// The allocation that holds all of these bytes, if one does.
std::shared_ptr<Allocation> find_allocation(const void* first, uint64_t bytes);

/// A launch of the kernel with the arguments and the group size that it has now.
Command prepare_launch(ze_kernel_handle_t kernel, const ze_group_count_t& groups);

/// An immediate list, or one that is recorded for a command queue.
struct List {
    /// A command that does not keep its kernel and memory from being freed.
    struct Recorded {
        Command command;
        std::vector<std::weak_ptr<const void>> uses;
    };
    std::unique_ptr<CommandList> immediate;
    std::vector<Recorded> recorded;
    bool closed = false;
    Event ended{.signalled = true}; ///< Its latest run has.
};
inline List& list_of(ze_command_list_handle_t handle) { return *reinterpret_cast<List*>(handle); }

} // namespace krn::simulators::ze

/// Defines the function through which the loader asks for one table of calls.
#define KRN_ZE_TABLE(Name, name)                                                                                       \
    extern "C" ze_result_t zeGet##Name##ProcAddrTable(ze_api_version_t, ze_##name##_dditable_t* table)
