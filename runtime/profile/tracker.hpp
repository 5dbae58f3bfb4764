// Tells a device's observers what one call does. A call that has none has no tracker.
#pragma once

#include "runtime/call/call_tree.hpp"
#include "runtime/call/frame.hpp"
#include "runtime/profile/ranges.hpp"
#include "runtime/profile/recording.hpp"

namespace krn::detail {

class Tracker {
public:
    using Action = std::function<void()>;
    using Kind = Profile::Kind;

    /// Of a call of this kernel, or with none a run of a graph.
    Tracker(StreamState& stream, const KernelState* kernel);
    Tracker(const Tracker&) = delete;
    ~Tracker();

    /// Null if there is no profiler.
    const std::shared_ptr<Recording>& recording() const { return observers.recording; }

    // Each of these runs its action.
    /// `is_direct` says that the launch is not held back, whatever the executor.
    void launch(Executor& executor, const Visit& visit, const abi::Step& step, const Frame& frame, bool is_direct,
                const Action& action);
    /// A copy or a clear. One that is no step of a plan has no `step`, and one of a graph's own has no `visit`.
    void transfer(Executor& executor, Kind kind, const Visit* visit, const abi::Step* step, uint64_t bytes,
                  const Action& action);
    void wait(const Visit& visit, const abi::Step& step, const Action& action);
    void call(const Visit& visit, const abi::Step& step, const Frame& frame, const Action& action);
    /// Commands that were held back: one, or a graph of them. `follows` says that they come straight after others.
    void submit(std::span<const driver::Command> commands, bool follows, const Action& action);
    /// The graph of these that was last submitted has run so many times.
    void repeated(std::span<const driver::Command> commands, uint64_t rounds);

    /// For a command that is being held back.
    uint64_t next_label() { return std::exchange(label, label | 1); }
    /// Whether a graph's time can be shared out among these.
    bool may_replay(std::span<const driver::Command> commands) const;
    /// A loop's step `jump` is about to start another trip.
    void turn(const Visit& visit, uint32_t jump, const Frame& frame, unsigned depth);

private:
    friend class Compiling;
    using Clock = Recording::Clock;

    /// The call of the library that is under way for a product of matrices.
    struct Product {
        uint32_t row;
        abi::Cost cost; ///< Which its first launch takes.
    };

    void queue(Executor& executor, Recording::Label chosen, bool is_direct, const Action& action);
    void time(std::vector<Recording::Label> labels, bool follows, const Action& action);
    void note(uint32_t row);
    void tell();

    StreamState& stream;
    Observers::Present observers;
    Tracker* const outer; ///< This thread's, before this one.
    Progress progress;
    const NamedRange range;
    uint32_t host_row = 0;
    Clock::time_point noted; ///< The host's time is accounted for up to here.
    Recording::Label label = 0;
    std::optional<Product> product;

    /// The outermost loop so far.
    struct Loop {
        unsigned depth = UINT32_MAX;
        const Visit* visit = nullptr;
        uint32_t top = 0;
        uint32_t jump = 0;
        uint64_t turns = 0;
    } loop;
    Clock::time_point told;
};

/// While it lives, this thread compiles or loads code for a kernel.
class Compiling {
public:
    Compiling(DeviceState& device, const std::string& kernel);
    Compiling(const Compiling&) = delete;
    ~Compiling();

private:
    DeviceState& device;
    std::string kernel;
    std::optional<NamedRange> range; ///< Nothing if no one watches, or another such object is doing so.
    Tracker* tracker = nullptr;
    Observers::Present observers;
    Recording::Clock::time_point began;
};

} // namespace krn::detail
