// Work that is written down before it is queued.
#pragma once

#include "runtime/call/executor.hpp"

namespace krn::detail {

/// Commands for one stream, and the driver's graph of them if it has one.
class Replay {
public:
    explicit Replay(StreamState& stream) : stream(stream) {}
    Replay(const Replay&) = delete;
    ~Replay() { drop_graph(); }

    StreamState& stream;

    const std::vector<driver::Command>& commands() const { return list; }
    /// The driver's graph is kept if it can be updated.
    void assign(std::vector<driver::Command> commands);
    /// Asks the driver for one, unless it has been asked.
    bool has_graph();
    /// `reports` says that a launch may write the status buffer.
    void run(Errand& errand, bool reports);
    /// For the graph's last run.
    void wait() const { last_run.wait(); }

private:
    void drop_graph() noexcept;

    std::vector<driver::Command> list;
    std::shared_ptr<driver::Graph> graph;
    bool asked = false; ///< The driver has been asked for a graph of `list`.
    Mark last_run{&stream};
};

/// Queues the commands one by one.
void issue(StreamState& stream, Errand& errand, std::span<const driver::Command> commands, bool reports);

/// Writes down a plan's work as a chain of commands.
class Scribe : public Executor {
public:
    /// The first `count` of `storage` are the commands. The others keep their memory for reuse.
    Scribe(StreamState& stream, std::vector<driver::Command>& storage, Timing timing)
        : Executor(stream, timing), storage(storage) {}

    /// Commands are worth writing down only if they can repeat exactly.
    bool numbers_calls() const final { return false; }
    void launch(driver::Function& function, driver::Grid groups, std::span<const uint64_t> arguments,
                bool may_report) final;
    void copy(Address to, Address from, uint64_t bytes) final;
    void zero(Address to, uint64_t bytes) final;

    size_t count = 0;
    bool reports = false;

protected:
    /// Called before each command is written.
    virtual void make_room() = 0;

    std::vector<driver::Command>& storage;

private:
    driver::Command& next(driver::Command::Kind kind);
};

} // namespace krn::detail
