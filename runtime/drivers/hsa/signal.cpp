#include "runtime/drivers/hsa/signal.hpp"

namespace krn::driver::hsa {
namespace {

uint64_t ticks_per_second() {
    uint64_t frequency = 0;
    check(api().hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &frequency), "read the clock's frequency");
    return frequency;
}

} // namespace

Signal::Signal(const Gpu& gpu) : gpu(gpu) { check(api().hsa_signal_create(0, 0, nullptr, &signal), "create a signal"); }

Signal::~Signal() {
    // After a failure, a stuck copy may poll the signal for ever.
    if (!gpu.has_failed()) release(&Api::hsa_signal_destroy, signal);
}

void Signal::arm() { api().hsa_signal_silent_store_relaxed(signal, 1); }

bool Signal::done() {
    gpu.throw_if_failed();
    return api().hsa_signal_load_scacquire(signal) == 0;
}

void Signal::wait() {
    // A failure completes no signal, so each wait is short.
    while (!done())
        api().hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, ticks_per_second() / 20,
                                        HSA_WAIT_STATE_BLOCKED);
}

uint64_t Signal::completion_time() const {
    hsa_amd_profiling_dispatch_time_t time{};
    check(api().hsa_amd_profiling_get_dispatch_time(gpu.agent(), signal, &time), "read an event's time");
    return time.end;
}

double Signal::milliseconds_since(Event& earlier) {
    const auto ticks = static_cast<int64_t>(completion_time() - static_cast<Signal&>(earlier).completion_time());
    return 1e3 * static_cast<double>(ticks) / static_cast<double>(ticks_per_second());
}

} // namespace krn::driver::hsa
