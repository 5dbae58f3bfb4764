// Finding and opening devices.
#include "runtime/api/backends.hpp"

#include "runtime/api/hooks.hpp"
#include "runtime/api/internals.hpp"
#include "runtime/drivers/backends.hpp"

#include <krn/reflect.hpp>

#include <charconv>

namespace krn {
namespace {

using detail::Internals;
using driver::all_backends;

struct Registry {
    detail::BriefMutex mutex;
    std::map<std::string, std::weak_ptr<detail::DeviceState>> devices;
    std::map<std::string_view, uint32_t> started; ///< For each GPU driver, the count of forks when it first answered.
};
/// Never destroyed, so that a device can be opened while the process exits.
Registry& registry = *new Registry;

/// No vendor's driver survives a fork.
void require_own(const driver::Backend& backend) {
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.started.find(backend.name);
    if (found != registry.started.end() && found->second != detail::forks) detail::refuse_forked_gpu();
}

unsigned count_of(const driver::Backend& backend) {
    const detail::NoFork whole;
    require_own(backend);
    const unsigned count = backend.count();
    const std::lock_guard lock(registry.mutex);
    if (!backend.is_host) registry.started[backend.name] = detail::forks;
    return count;
}

std::string name_of(const driver::Backend& backend, unsigned index) {
    return backend.is_host && index == 0 ? std::string(backend.name) : abi::concatenate(backend.name, ":", index);
}

/// Lists the devices that krn supports, each under its own number.
BackendInfo survey(const driver::Backend& backend) {
    BackendInfo info{std::string(backend.name)};
    const auto attempt = [&](const auto& action) {
        try {
            action();
        } catch (const Error& error) {
            if (info.reason.empty()) info.reason = abi::reason_of(error);
        }
    };
    unsigned count = 0;
    attempt([&] { count = count_of(backend); });
    for (unsigned index = 0; index < count; ++index)
        attempt([&] {
            backend.require_supported(index);
            info.devices.push_back(name_of(backend, index));
        });
    if (!info.devices.empty()) info.reason.clear();
    return info;
}

/// Of a name such as `cuda`, `cuda:1` or `cpu`.
std::pair<driver::Backend, unsigned> parse(std::string_view name) {
    const size_t colon = name.find(':');
    const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
    unsigned index = 0;
    const auto [rest, fault] = std::from_chars(number.data(), number.data() + number.size(), index);
    const std::vector<driver::Backend> list = all_backends();
    const auto backend = std::ranges::find(list, name.substr(0, colon), &driver::Backend::name);
    if (backend == list.end() || fault != std::errc() || rest != number.data() + number.size())
        abi::fail("unknown device `", name, "`: use ", driver::device_names);
    return {*backend, index};
}

unsigned count_for(const driver::Backend& backend, std::string_view name) {
    require_own(backend);
    try {
        return count_of(backend);
    } catch (const Error& error) {
        abi::fail("device `", name, "` is missing: ", abi::reason_of(error));
    }
}

Device open_device(const driver::Backend& backend, unsigned index) {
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
    std::exception_ptr first_failure;
    for (const driver::Backend& backend : all_backends()) {
        // A GPU that krn supports and cannot open is busy or broken, and taking the CPU would hide that.
        if (first_failure && backend.is_host) break;
        if (!backend.is_worth_trying()) continue;
        require_own(backend);
        for (const std::string& name : survey(backend).devices) {
            try {
                if (const unsigned index = parse(name).second; backend.may_be_best(index))
                    return open_device(backend, index);
            } catch (const Error&) {
                if (!first_failure) first_failure = std::current_exception();
            }
        }
    }
    if (first_failure) std::rethrow_exception(first_failure);
    abi::fail("there is no device");
}

Device Device::open(std::string_view name) {
    const auto [backend, index] = parse(name);
    if (const unsigned count = count_for(backend, name); index >= count) {
        std::vector<std::string> names;
        for (unsigned other = 0; other < count; ++other) names.push_back(name_of(backend, other));
        abi::fail("device `", name, "` is missing: there is only ", abi::listed(names));
    }
    backend.require_supported(index);
    return open_device(backend, index);
}

Device detail::device_holding(std::string_view backend_name, driver::Address address, int vendor_index) {
    const std::string name = abi::concatenate(backend_name, ":", vendor_index);
    const driver::Backend backend = parse(name).first;
    const unsigned count = count_for(backend, name);
    if (const auto owner = backend.owner(address)) return Device::open(name_of(backend, *owner));
    for (unsigned index = 0; index < count; ++index)
        if (backend.vendor_index(index) == static_cast<unsigned>(vendor_index))
            return Device::open(name_of(backend, index));
    if (static_cast<unsigned>(vendor_index) >= count) return Device::open(name);
    abi::fail(backend.vendor_runtime, " has no device ", vendor_index, ": see ", backend.vendor_runtime,
              "_VISIBLE_DEVICES");
}

int detail::vendor_index(const Device& device) {
    const auto [backend, index] = parse(device.name());
    if (const auto found = backend.vendor_index(index)) return static_cast<int>(*found);
    abi::fail("DLPack cannot name ", device.name(), ", since ", backend.vendor_runtime, " does not see it: see ",
              backend.vendor_runtime, "_VISIBLE_DEVICES");
}

// krn/mpi.hpp declares this.
namespace detail {
KRN_API std::shared_ptr<void> make_current(const Device& device) {
    return Internals::state(device)->driver->make_current();
}
} // namespace detail

} // namespace krn
