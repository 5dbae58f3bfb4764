// The functions of ROCR that this back end calls.
#pragma once

#include "runtime/drivers/vendor_library.hpp"

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <string_view>

namespace krn::driver::hsa {

// clang-format off
#define KRN_HSA_FUNCTIONS(X)                                                                                           \
    X(hsa_init) X(hsa_status_string) X(hsa_system_get_info) X(hsa_iterate_agents) X(hsa_agent_get_info)                \
    X(hsa_amd_register_system_event_handler) X(hsa_amd_agent_iterate_memory_pools) X(hsa_amd_memory_pool_get_info)     \
    X(hsa_amd_memory_pool_allocate) X(hsa_amd_memory_pool_free) X(hsa_amd_agents_allow_access)                         \
    X(hsa_amd_pointer_info) X(hsa_amd_memory_async_copy) X(hsa_amd_memory_fill) X(hsa_amd_agent_memory_pool_get_info)  \
    X(hsa_signal_create) X(hsa_signal_destroy) X(hsa_signal_load_scacquire) X(hsa_signal_wait_scacquire)               \
    X(hsa_signal_silent_store_relaxed) X(hsa_signal_store_screlease)                                                   \
    X(hsa_queue_create) X(hsa_queue_destroy) X(hsa_queue_add_write_index_relaxed)                                      \
    X(hsa_queue_load_read_index_scacquire)                                                                             \
    X(hsa_amd_profiling_set_profiler_enabled) X(hsa_amd_profiling_get_dispatch_time)                                   \
    X(hsa_code_object_reader_create_from_memory) X(hsa_code_object_reader_destroy)                                     \
    X(hsa_executable_create_alt) X(hsa_executable_destroy) X(hsa_executable_load_agent_code_object)                    \
    X(hsa_executable_freeze) X(hsa_executable_get_symbol_by_name) X(hsa_executable_symbol_get_info)
// clang-format on

/// `$ROCM_PATH/lib`, or nothing. Installing ROCm does not put that folder on the loader's path.
std::string chosen_rocm_folder();

struct Api {
    VendorLibrary library{"libhsa-runtime64.so.1", chosen_rocm_folder(), "/opt/rocm/lib"};
    KRN_HSA_FUNCTIONS(KRN_VENDOR_FUNCTION)
};

/// Throws if the library or one of its functions is missing.
const Api& api();

/// From now on, `release` does nothing once the process exits. A device in a static variable may outlive ROCR's own
/// statics, whose locks its destroying functions take.
void watch_for_exit();
bool is_exiting();

/// Gives something back through one of ROCR's destroying functions.
void release(auto Api::* destroy, auto object) {
    if (!is_exiting()) (api().*destroy)(object);
}

std::string describe(hsa_status_t status);

/// Throws `error: cannot <action>: <reason>` unless the call succeeded.
void check(hsa_status_t status, std::string_view action);

/// One attribute of an agent, a pool or a symbol, through that kind's `get_info` function.
template <class T, class Object, class Attribute, class Key>
T query(hsa_status_t (*get_info)(Object, Attribute, void*), Object object, Key key) {
    T value{};
    check(get_info(object, static_cast<Attribute>(key), &value), "query the AMD runtime");
    return value;
}

} // namespace krn::driver::hsa
