// Graphs as recorded command lists. An immediate list cannot run one, so it goes to a command queue, and events tie
// that to the stream.
#pragma once

#include "runtime/drivers/level_zero/event.hpp"
#include "runtime/drivers/level_zero/list.hpp"

#include <list>

namespace krn::driver::level_zero {

using CommandQueue = std::shared_ptr<std::remove_pointer_t<ze_command_queue_handle_t>>;
CommandQueue create_command_queue(const Device& device);

/// A closed list of a graph's commands. It may run again only once its last run has ended.
class Recording {
public:
    Recording(EventPool& events, CommandQueue queue, const WaveGraph& waves);
    ~Recording();

    bool is_idle();
    /// A list refers to allocations, not addresses, so it is spoilt even if what was freed has come back.
    bool is_stale() const { return device.releases != releases; }
    /// Runs as one command of that immediate list.
    void run(OrderedList& stream);

private:
    void wait();

    const Device& device;
    const uint64_t releases;
    const CommandQueue queue;
    TimedEvent start;  ///< The stream has reached the run.
    TimedEvent end;    ///< The commands are done.
    TimedEvent passed; ///< The stream has seen that.
    OrderedList list;
    Owned<ze_fence_handle_t, &Api::zeFenceDestroy> fence;
    bool submitted = false;
};

class RecordedGraph final : public Graph {
public:
    RecordedGraph(EventPool& events, std::span<const Command> commands) : events(events), waves(commands) {}

    /// `queue` is made if it is needed and still null.
    void run(OrderedList& stream, CommandQueue& queue);

private:
    Recording* find_idle(CommandQueue& queue);

    EventPool& events;
    const WaveGraph waves;
    std::list<Recording> recordings;
};

} // namespace krn::driver::level_zero
