#include "tests/conformance/backend.hpp"

namespace krn::test {
namespace {

const char* chosen() { return std::getenv("KRN_TEST_DEVICE"); }

} // namespace

std::vector<std::string> device_names() {
    if (chosen() != nullptr) return {chosen()};
    return {"cpu", "cuda", "hsa", "ze", "cl", "wgpu"};
}

void Backend::SetUp() {
    // These stay open for speed, and so that each back end is also closed while the process exits.
    static std::map<std::string, Device> devices;
    if (!devices.contains(GetParam())) {
        if (chosen() == nullptr)
            for (const BackendInfo& backend : backends())
                if (backend.name == GetParam() && backend.devices.empty()) GTEST_SKIP() << backend.reason;
        devices.emplace(GetParam(), Device::open(GetParam()));
    }
    opened = &devices.at(GetParam());
}

} // namespace krn::test
