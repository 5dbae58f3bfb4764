#pragma once

#include "runtime/memory/buffer.hpp"

namespace krn::detail {

/// When work that is being handed over will run.
enum class Timing : uint8_t {
    Now,
    Recorded, ///< In each run of a graph, which takes account of it then.
    Captured, ///< In replays of the caller's own graph, which krn never sees.
};

/// Stands around whatever reads or writes arrays. It makes them ready, and afterwards notes what became of them.
class Work {
public:
    /// With no stream, the host does the work, as it does for arrays of another device.
    Work(std::span<const Use> uses, StreamState* stream, Timing timing = Timing::Now);
    Work(const Work&) = delete;
    ~Work();

    /// On the CPU, a failure that has spoilt an input and that nobody has heard. Code that ran on might never end.
    Doubt unheard;

    /// All of it has been queued.
    void done(const Doubt& doubt = {}, bool is_kernel = false) const;
    /// It ended with the exception in flight, after it had begun to write.
    void failed() const;

private:
    const std::span<const Use> uses;
    const Timing timing;
    bool counted = false;
};

} // namespace krn::detail
