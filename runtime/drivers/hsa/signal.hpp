#pragma once

#include "runtime/drivers/hsa/gpu.hpp"

namespace krn::driver::hsa {

/// An HSA signal that holds 1 while its work is pending, and 0 otherwise.
class Signal final : public Event {
public:
    explicit Signal(const Gpu& gpu);
    Signal(const Signal&) = delete;
    Signal& operator=(const Signal&) = delete;
    ~Signal() override;

    hsa_signal_t handle() const { return signal; }
    void arm();

    bool done() override;
    void wait() override;
    double milliseconds_since(Event& earlier) override;

private:
    uint64_t completion_time() const;

    const Gpu& gpu;
    hsa_signal_t signal{};
};

} // namespace krn::driver::hsa
