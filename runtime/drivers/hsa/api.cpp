#include "runtime/drivers/hsa/api.hpp"

#include <atomic>
#include <cstdlib>

namespace krn::driver::hsa {
namespace {

std::atomic<bool> exiting = false;

} // namespace

void watch_for_exit() {
    std::atexit([] { exiting = true; });
}

bool is_exiting() { return exiting; }

std::string chosen_rocm_folder() {
    const char* root = secure_getenv("ROCM_PATH");
    return root != nullptr && *root != '\0' ? std::string(root) + "/lib" : "";
}

const Api& api() {
    // Never destroyed: a device in a static variable may outlive it.
    static const Api& loaded = *new Api;
    return loaded;
}

std::string describe(hsa_status_t status) {
    const char* text = nullptr;
    if (api().hsa_status_string(status, &text) == HSA_STATUS_SUCCESS && text != nullptr) return text;
    return "HSA status " + std::to_string(status);
}

void check(hsa_status_t status, std::string_view action) {
    if (status != HSA_STATUS_SUCCESS) throw Error("error: cannot " + std::string(action) + ": " + describe(status));
}

} // namespace krn::driver::hsa
