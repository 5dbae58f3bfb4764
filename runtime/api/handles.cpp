// The public faces of devices, streams and events.
#include "runtime/api/hooks.hpp"
#include "runtime/api/internals.hpp"
#include "runtime/memory/transfer.hpp"
#include "runtime/queue/process.hpp"

namespace krn {

using detail::Internals;

const driver::Description& detail::describe(const Device& device) { return Internals::state(device)->description; }

Device detail::make_device(std::string name, std::unique_ptr<driver::Driver> driver) {
    auto device = std::make_shared<DeviceState>(std::move(name), std::move(driver));
    watch_over(device);
    return Internals::wrap<Device>(std::move(device));
}

const std::string& Device::name() const { return Internals::state(*this)->name; }
const std::string& Device::product() const { return detail::describe(*this).product; }
const std::string& Device::target() const { return detail::describe(*this).capabilities.name; }
unsigned Device::subgroup_size() const { return detail::describe(*this).capabilities.subgroup_size; }
unsigned Device::processors() const { return detail::describe(*this).processors; }

Stream Device::default_stream() const {
    const auto& device = Internals::state(*this);
    return Internals::wrap<Stream>(std::shared_ptr<detail::StreamState>(device, &device->default_stream));
}

Stream Device::stream() const { return Internals::wrap<Stream>(Internals::state(*this)->open_stream()); }

void Device::synchronize() const { Internals::state(*this)->synchronize(); }

void Device::poll() const {
    detail::DeviceState& device = *Internals::state(*this);
    detail::HandlerScope::forbid_inherited(*device.driver);
    device.for_each_stream([](detail::StreamState& stream) { stream.poll(); });
    device.captures.raise();
}

MemoryStatistics Device::memory() const {
    MemoryStatistics statistics = Internals::state(*this)->pool.statistics();
    const MemoryStatistics pinned = state->pinned_pool.statistics();
    statistics.pinned = pinned.used + pinned.cached;
    return statistics;
}

void Device::trim() const {
    Internals::state(*this)->settle();
    state->reap();
    state->captures.reap();
    state->pool.flush();
    state->pinned_pool.flush();
}

void Device::on_print(std::function<void(std::string_view)> sink) const {
    Internals::state(*this)->reporter.set_sink(std::move(sink));
    detail::report_first_at_exit();
}

Device Stream::device() const { return Internals::wrap<Device>(Internals::state(*this)->device.shared_from_this()); }

void Stream::synchronize() const {
    Internals::state(*this)->synchronize();
    state->device.reap();
    state->device.captures.raise();
    state->device.captures.reap();
}

void Stream::interrupt() const noexcept {
    if (state) state->interrupt();
}

Event Stream::record() const {
    struct Owned {
        std::shared_ptr<detail::DeviceState> device;
        detail::EventState event{*device};
        explicit Owned(detail::DeviceState& owner) : device(owner.shared_from_this()) {}
    };
    detail::HandlerScope::forbid_inherited(*Internals::state(*this)->device.driver);
    const auto owned = std::make_shared<Owned>(Internals::state(*this)->device);
    owned->event.record(*state);
    return Internals::wrap<Event>(std::shared_ptr<detail::EventState>(owned, &owned->event));
}

void Stream::wait(const Event& event) const {
    detail::EventState& other = *Internals::state(event);
    // Drivers cannot wait for one another's events, so the host does.
    &other.device == &Internals::state(*this)->device ? other.hold_back(*state) : other.wait();
}

void Stream::copy(const AnyArray& to, const AnyArray& from) const { detail::copy(*Internals::state(*this), to, from); }

void Stream::zero(const AnyArray& array) const { detail::zero(*Internals::state(*this), array); }

bool Event::done() const { return Internals::state(*this)->done(); }

void Event::wait() const { Internals::state(*this)->wait(); }

double Event::milliseconds_since(const Event& earlier) const {
    if (&Internals::state(*this)->device != &Internals::state(earlier)->device)
        abi::fail("cannot measure the time between events of two devices");
    return state->milliseconds_since(*earlier.state);
}

} // namespace krn
