// The Level Zero loader, opened at run time.
#pragma once

#include "runtime/drivers/vendor_library.hpp"

#include <level_zero/ze_api.h>

#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

namespace krn::driver::level_zero {

// clang-format off
#define KRN_ZE_FUNCTIONS(X)                                                                                            \
    X(zeInit) X(zeDriverGet) X(zeDeviceGet) X(zeDeviceGetProperties) X(zeDeviceGetComputeProperties)                   \
    X(zeDeviceGetModuleProperties) X(zeDeviceGetMemoryProperties) X(zeDeviceGetMemoryAccessProperties)                 \
    X(zeDeviceGetCommandQueueGroupProperties) X(zeContextCreate) X(zeContextDestroy) X(zeMemAllocDevice)               \
    X(zeMemAllocHost) X(zeMemAllocShared) X(zeMemFree) X(zeModuleCreate) X(zeModuleDestroy)                            \
    X(zeModuleBuildLogGetString) X(zeModuleBuildLogDestroy) X(zeKernelCreate) X(zeKernelDestroy)                       \
    X(zeKernelSetGroupSize) X(zeKernelSetArgumentValue) X(zeCommandListCreateImmediate) X(zeCommandListDestroy)        \
    X(zeCommandListAppendBarrier) X(zeCommandListAppendLaunchKernel) X(zeCommandListAppendMemoryCopy)                  \
    X(zeCommandListAppendMemoryFill) X(zeCommandListAppendWaitOnEvents) X(zeCommandListAppendWriteGlobalTimestamp)     \
    X(zeEventPoolCreate) X(zeEventPoolDestroy) X(zeEventCreate) X(zeEventDestroy) X(zeEventHostSynchronize)            \
    X(zeEventQueryStatus) X(zeEventHostReset) X(zeCommandListCreate) X(zeCommandListClose) X(zeCommandQueueCreate)     \
    X(zeCommandQueueDestroy) X(zeCommandQueueExecuteCommandLists) X(zeFenceCreate) X(zeFenceDestroy) X(zeFenceReset)   \
    X(zeFenceQueryStatus) X(zeFenceHostSynchronize) X(zeMemGetAllocProperties)
// clang-format on

struct Api {
    VendorLibrary library{"libze_loader.so.1"};
    KRN_ZE_FUNCTIONS(KRN_VENDOR_FUNCTION)
};

/// Loaded and initialised on first use. Throws the reason if there is no loader or no GPU driver under it.
const Api& api();

/// Throws `error: Level Zero cannot <action>: <reason>` unless the result is success.
void check(ze_result_t result, std::string_view action);

/// Runs a call that takes a count and an array, once for each. Every element starts as `blank`.
template <typename Item, typename Call, typename... Leading>
std::vector<Item> enumerate(std::string_view action, const Item& blank, Call call, Leading... leading) {
    uint32_t count = 0;
    check(call(leading..., &count, nullptr), action);
    std::vector<Item> items(count, blank);
    if (count > 0) check(call(leading..., &count, items.data()), action);
    items.resize(count);
    return items;
}

template <auto destroy> struct Destroyer {
    void operator()(auto* handle) const { (api().*destroy)(handle); }
};
/// A handle that is given to the member `destroy` of `Api` in the end.
template <typename Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

} // namespace krn::driver::level_zero
