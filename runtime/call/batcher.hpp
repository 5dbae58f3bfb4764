// Speeds up kernel-level loops of small launches. Their work is gathered in batches, and a batch that has been seen
// before runs as a driver's graph.
#pragma once

#include "runtime/queue/commands.hpp"

#include <list>

namespace krn::detail {

/// What one program remembers of its batches. One call uses it at a time.
struct Batches {
    std::mutex mutex;
    std::list<Replay> recent; ///< The most recently used first.
    std::vector<driver::Command> storage;
    /// Released temporaries, which commands that are not yet queued may use.
    std::vector<std::unique_ptr<Block>> held;
};

class Batcher final : public Scribe {
public:
    Batcher(StreamState& stream, Batches& batches) : Scribe(stream, batches.storage, Timing::Now), batches(batches) {}
    /// Drops what was not flushed.
    ~Batcher() override;

    bool begin_round() override;
    bool repeat_round(Address stop) override;
    void flush() override;

    std::unique_ptr<Block> allocate(uint64_t bytes) override;
    void release(std::unique_ptr<Block> block) noexcept override { batches.held.push_back(std::move(block)); }
    StreamState& caught_up() override;

private:
    void make_room() override;
    void release_held() noexcept;

    Replay* find(std::span<const driver::Command> commands);
    Replay& remember(std::span<const driver::Command> commands);

    Batches& batches;
    bool is_in_round = false; ///< The commands are all those since `begin_round`.
};

} // namespace krn::detail
