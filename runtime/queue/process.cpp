#include "runtime/queue/process.hpp"

namespace krn::detail {
namespace {

// Never destroyed, since handles may outlive every static object.
BriefMutex& mutex = *new BriefMutex;
auto& devices = *new std::vector<std::weak_ptr<DeviceState>>;
auto& parents_gpus = *new std::vector<std::shared_ptr<DeviceState>>;

void report() {
    std::unique_lock lock(mutex);
    const std::vector<std::weak_ptr<DeviceState>> open = devices;
    lock.unlock();
    for (const std::weak_ptr<DeviceState>& weak : open) {
        const std::shared_ptr<DeviceState> device = weak.lock();
        if (!device || HandlerScope::of(*device->driver) != nullptr) continue;
        ignoring_errors([&] { device->captures.look(); });
        device->for_each_stream([](StreamState& stream) { stream.settle_at_exit(); });
    }
    Outcome::tell_unheard();
}

void start_child() {
    if (is_drivers_fork()) return;
    std::erase_if(devices, [](const std::weak_ptr<DeviceState>& weak) {
        std::shared_ptr<DeviceState> device = weak.lock();
        if (!device) return true;
        if (device->description.survives_fork) {
            device->for_each_stream([](StreamState& stream) { stream.inherit(); });
            return false;
        }
        HandlerScope::inherit(*device->driver);
        parents_gpus.push_back(std::move(device));
        return true;
    });
}

[[maybe_unused]] const bool watches_forks = in_each_child(start_child);

} // namespace

void watch_over(const std::shared_ptr<DeviceState>& device) {
    report_first_at_exit();
    const std::lock_guard lock(mutex);
    std::erase_if(devices, [](const std::weak_ptr<DeviceState>& weak) { return weak.expired(); });
    devices.push_back(device);
}

// Exit handlers run latest first. Each takes a little memory for good, so their number is bounded.
void report_first_at_exit() {
    constexpr uint64_t most_handlers = 1000;
    static constinit std::atomic<uint64_t> count = 0;
    const NoFork whole;
    if (count++ < most_handlers) std::atexit(report);
}

} // namespace krn::detail
