#pragma once

#include "runtime/memory/work.hpp"

namespace krn::detail {

/// Where a running plan's work goes. This one queues it at once, and others record it.
class Executor {
public:
    explicit Executor(StreamState& stream, Timing timing = Timing::Now) : stream(stream), timing(timing) {}
    virtual ~Executor() = default;

    StreamState& stream;
    const Timing timing;
    Errand errand = stream.new_errand();

    /// The address that launches report to.
    virtual Address status() { return stream.status(); }
    /// Whether each call's launches may carry a number of their own.
    virtual bool numbers_calls() const { return true; }
    virtual void launch(driver::Function& function, driver::Grid groups, std::span<const uint64_t> arguments,
                        bool reports) {
        const auto start = [&](driver::Queue& queue) { queue.launch(function, groups, arguments); };
        stream.run(errand, reports, start, function.sounds_alarm);
    }
    virtual void copy(Address to, Address from, uint64_t bytes) { stream.copy(to, from, bytes); }
    virtual void zero(Address to, uint64_t bytes) { stream.zero(to, bytes); }

    virtual std::unique_ptr<Block> allocate(uint64_t bytes) {
        return stream.device.pool.take(bytes, driver::Memory::Device, &stream);
    }
    virtual void release(std::unique_ptr<Block> block) noexcept {
        block->users.push_back(&stream);
        stream.device.pool.give(std::move(block));
    }

    /// Starts a round of a loop, and gives whether the device might repeat it.
    virtual bool begin_round() { return false; }
    /// Has the device repeat the work since then until the word at `stop` is not 0. False if it cannot.
    virtual bool repeat_round(Address /*stop*/) { return false; }

    /// Queues whatever it has held back.
    virtual void flush() {}
    /// The stream, with all the work so far in it, for a step that the host must take part in.
    virtual StreamState& caught_up() { return stream; }
};

} // namespace krn::detail
