#include "runtime/drivers/opencl/api.hpp"

#include "runtime/abi/text.hpp"

namespace krn::driver::opencl {
namespace {

std::string reason_for(cl_int result) {
    switch (result) {
    case CL_DEVICE_NOT_AVAILABLE: return "the device is not available";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return "out of device memory";
    case CL_OUT_OF_RESOURCES: return "the device faulted, or is out of resources";
    case CL_OUT_OF_HOST_MEMORY: return "out of host memory";
    case CL_BUILD_PROGRAM_FAILURE: return "the driver's compiler refused it";
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: return "earlier work failed";
    case CL_INVALID_COMMAND_QUEUE: return "a kernel faulted, and its queue is lost";
    case CL_INVALID_VALUE: return "an argument is not valid";
    case CL_INVALID_BINARY: return "the driver cannot read it";
    case CL_INVALID_KERNEL_NAME: return "the module has no such kernel";
    case CL_INVALID_WORK_GROUP_SIZE: return "the group is too large for this kernel";
    default: return abi::concatenate("error ", result);
    }
}

} // namespace

const Api& api() {
    // Never destroyed: a handle may outlive this file's statics.
    static const Api& loaded = *new Api;
    return loaded;
}

void check(cl_int result, std::string_view action) {
    if (result != CL_SUCCESS) abi::fail("OpenCL cannot ", action, ": ", reason_for(result));
}

} // namespace krn::driver::opencl
