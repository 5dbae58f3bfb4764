// The OpenCL loader, opened at run time.
#pragma once

#include "runtime/drivers/vendor_library.hpp"

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_ext.h>

#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

namespace krn::driver::opencl {

// clang-format off
#define KRN_CL_FUNCTIONS(X)                                                                                            \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) X(clReleaseContext)                    \
    X(clCreateCommandQueueWithProperties) X(clReleaseCommandQueue) X(clSVMAlloc) X(clSVMFree) X(clCreateBuffer)        \
    X(clReleaseMemObject) X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject) X(clCreateProgramWithIL)                    \
    X(clCreateProgramWithBinary) X(clBuildProgram) X(clGetProgramBuildInfo) X(clReleaseProgram) X(clCreateKernel)      \
    X(clGetKernelWorkGroupInfo) X(clSetKernelArg) X(clSetKernelArgSVMPointer) X(clReleaseKernel)                       \
    X(clEnqueueNDRangeKernel) X(clEnqueueSVMMemcpy) X(clEnqueueSVMMemFill) X(clEnqueueMarkerWithWaitList)              \
    X(clEnqueueBarrierWithWaitList) X(clFlush) X(clFinish) X(clGetEventInfo) X(clGetEventProfilingInfo)                \
    X(clWaitForEvents) X(clReleaseEvent)
// clang-format on

struct Api {
    VendorLibrary library{"libOpenCL.so.1"};
    KRN_CL_FUNCTIONS(KRN_VENDOR_FUNCTION)
};

/// Loaded on first use. Throws the reason if there is no loader.
const Api& api();

/// Throws `error: OpenCL cannot <action>: <reason>` unless the result is success.
void check(cl_int result, std::string_view action);

/// Runs a call that takes a size in bytes, a buffer and a place for the size. It gives nothing if the call fails.
template <typename Item, typename Call, typename... Leading> std::vector<Item> items_of(Call call, Leading... leading) {
    size_t bytes = 0;
    if (call(leading..., 0, nullptr, &bytes) != CL_SUCCESS) return {};
    std::vector<Item> items(bytes / sizeof(Item));
    if (call(leading..., items.size() * sizeof(Item), items.data(), nullptr) != CL_SUCCESS) return {};
    return items;
}

template <typename Call, typename... Leading> std::string text_of(Call call, Leading... leading) {
    const std::vector<char> letters = items_of<char>(call, leading...);
    std::string text(letters.begin(), letters.end());
    text.erase(text.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
    return text;
}

template <auto release> struct Releaser {
    void operator()(auto* handle) const { (api().*release)(handle); }
};
/// A handle that is given to the member `release` of `Api` in the end.
template <typename Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<release>>;

/// Runs a call that gives a handle, and takes a place for its result last.
template <typename Call, typename... Leading> auto create(std::string_view action, Call call, Leading... leading) {
    cl_int result = CL_SUCCESS;
    const auto handle = call(leading..., &result);
    check(result, action);
    return handle;
}

} // namespace krn::driver::opencl
