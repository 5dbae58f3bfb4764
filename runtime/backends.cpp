// Finding and opening devices.
#include "runtime/hooks.hpp"
#include "runtime/internals.hpp"

#include <krn/reflect.hpp>

#include <charconv>

namespace krn {
namespace {

using detail::Internals;

/// The back ends of this build, in order of preference.
std::vector<driver::Backend> all_backends() {
    std::vector<driver::Backend> list;
#ifdef KRN_HAS_DRIVER_cuda
    list.push_back(driver::cuda_backend());
#endif
#ifdef KRN_HAS_DRIVER_hsa
    list.push_back(driver::hsa_backend());
#endif
#ifdef KRN_HAS_DRIVER_level_zero
    list.push_back(driver::level_zero_backend());
#endif
#ifdef KRN_HAS_DRIVER_cpu
    list.push_back(driver::cpu_backend());
#endif
    return list;
}

std::string name_of(const driver::Backend& backend, unsigned index) {
    return backend.name == "cpu" && index == 0 ? "cpu" : abi::concatenate(backend.name, ":", index);
}

BackendInfo survey(const driver::Backend& backend) {
    BackendInfo info{std::string(backend.name)};
    try {
        for (unsigned index = 0, count = backend.count(); index < count; ++index)
            info.devices.push_back(name_of(backend, index));
    } catch (const Error& error) {
        info.reason = abi::reason_of(error);
    }
    return info;
}

Device open_device(const driver::Backend& backend, unsigned index) {
    struct Registry {
        std::mutex mutex;
        std::map<std::string, std::weak_ptr<detail::DeviceState>> devices;
    };
    // Never destroyed, so that a device can be opened while the process exits.
    static Registry& registry = *new Registry;
    const std::string name = name_of(backend, index);
    const std::lock_guard lock(registry.mutex);
    if (auto open = registry.devices[name].lock()) return Internals::wrap<Device>(std::move(open));
    Device device = detail::make_device(name, backend.open(index));
    registry.devices[name] = Internals::state(device);
    return device;
}

} // namespace

std::vector<BackendInfo> backends() {
    std::vector<BackendInfo> list;
    for (const driver::Backend& backend : all_backends()) list.push_back(survey(backend));
    return list;
}

Device Device::best() {
    if (const char* name = std::getenv("KRN_DEVICE"); name != nullptr && *name != '\0') return open(name);
    for (const driver::Backend& backend : all_backends())
        if (!survey(backend).devices.empty()) return open_device(backend, 0);
    abi::fail("there is no device");
}

Device Device::open(std::string_view name) {
    const size_t colon = name.find(':');
    const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
    unsigned index = 0;
    const auto [rest, fault] = std::from_chars(number.data(), number.data() + number.size(), index);
    const std::vector<driver::Backend> list = all_backends();
    const auto backend = std::ranges::find(list, name.substr(0, colon), &driver::Backend::name);
    if (backend == list.end() || fault != std::errc() || rest != number.data() + number.size())
        abi::fail("unknown device `", name, "`: use cpu, cuda[:N], hsa[:N] or ze[:N]");
    const BackendInfo info = survey(*backend);
    if (index >= info.devices.size())
        abi::fail("device `", name,
                  "` is missing: ", info.devices.empty() ? info.reason : "there is only " + abi::listed(info.devices));
    return open_device(*backend, index);
}

} // namespace krn
