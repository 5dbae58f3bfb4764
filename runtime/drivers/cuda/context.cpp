#include "runtime/drivers/cuda/context.hpp"

#include "runtime/abi/text.hpp"

namespace krn::driver::cuda {

const Api& loaded_api() {
    // Never destroyed, since handles may outlive every static object.
    static const Api& api = *new Api;
    if (const Result result = api.init(0); result != success) throw_result(api, result, "start");
    return api;
}

std::string describe_result(const Api& api, Result result) {
    const char* name = nullptr;
    const char* meaning = nullptr;
    if (api.error_name(result, &name) != success || api.error_string(result, &meaning) != success)
        return abi::concatenate("error ", result);
    return abi::concatenate(meaning, " (", name, ")");
}

void throw_result(const Api& api, Result result, const char* action) {
    abi::fail("CUDA could not ", action, ": ", describe_result(api, result));
}

Context::Context(unsigned index) : api(loaded_api()) {
    check(api.device_get(&device, static_cast<int>(index)), "find the device");
    check(api.context_retain(&handle, device), "open the device");
}

} // namespace krn::driver::cuda
