#include "runtime/drivers/level_zero/api.hpp"

#include <fmt/format.h>

namespace krn::driver::level_zero {
namespace {

std::string reason_for(ze_result_t result) {
    switch (result) {
    case ZE_RESULT_ERROR_DEVICE_LOST: return "the device hung, was reset or was removed";
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY: return "out of host memory";
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY: return "out of device memory";
    case ZE_RESULT_ERROR_MODULE_BUILD_FAILURE: return "the driver's compiler refused it";
    case ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS: return "permission denied; is this user in the group `render`?";
    case ZE_RESULT_ERROR_UNINITIALIZED: return "no Intel GPU was found, or its driver is not installed";
    case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE: return "the driver does not support it";
    case ZE_RESULT_ERROR_INVALID_ARGUMENT: return "an argument is not valid";
    case ZE_RESULT_ERROR_INVALID_KERNEL_NAME: return "the module has no such kernel";
    case ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION: return "the group is too large for this kernel";
    default: return fmt::format("result {:#x}", static_cast<uint32_t>(result));
    }
}

Api start() {
    Api loaded;
    check(loaded.zeInit(ZE_INIT_FLAG_GPU_ONLY), "start");
    return loaded;
}

} // namespace

const Api& api() {
    // Never destroyed: a handle may outlive this file's statics.
    static const Api& loaded = *new Api(start());
    return loaded;
}

void check(ze_result_t result, std::string_view action) {
    if (result != ZE_RESULT_SUCCESS)
        throw Error(fmt::format("error: Level Zero cannot {}: {}", action, reason_for(result)));
}

} // namespace krn::driver::level_zero
