#include "runtime/drivers/webgpu/api.hpp"

#include "runtime/abi/text.hpp"

#include <cstdlib>

namespace krn::driver::webgpu {

VendorLibrary find_library(const char* name) {
    const char* chosen = std::getenv("KRN_WGPU_DIR");
    const char* conda = std::getenv("CONDA_PREFIX");
    return VendorLibrary(name, chosen != nullptr ? chosen : "", conda != nullptr ? conda + std::string("/lib") : "");
}

VendorLibrary open_library() {
    VendorLibrary library = find_library("libwgpu_native.so");
    const uint32_t release = library.require<uint32_t (*)()>("wgpuGetVersion")() >> 24;
    if (release != known_release)
        abi::fail("libwgpu_native.so is release ", release, ", and krn needs release ", known_release);
    return library;
}

const Api& api() {
    static const Api& loaded = *new Api;
    return loaded;
}

} // namespace krn::driver::webgpu
