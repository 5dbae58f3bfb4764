#include "runtime/call/batcher.hpp"

namespace krn::detail {
namespace {

/// Loops of 1 to 6 steps, and of many other lengths, repeat exactly from one batch to the next.
constexpr size_t largest_batch = 120;
constexpr size_t smallest_graph = 8;
constexpr size_t remembered_batches = 16;

} // namespace

Batcher::~Batcher() { release_held(); }

void Batcher::flush() {
    const std::span<const driver::Command> commands(storage.data(), std::exchange(count, 0));
    const bool may_report = std::exchange(reports, false);
    if (commands.size() < smallest_graph) return issue(stream, errand, commands, may_report);
    auto& recent = batches.recent;
    const auto known = std::ranges::find_if(recent, [&](const Replay& replay) {
        return &replay.stream == &stream && std::ranges::equal(replay.commands(), commands);
    });
    if (known != recent.end()) {
        recent.splice(recent.begin(), recent, known);
        return known->run(errand, may_report);
    }
    issue(stream, errand, commands, may_report);
    if (recent.size() == remembered_batches) recent.pop_back();
    recent.emplace_front(stream).assign({commands.begin(), commands.end()});
}

void Batcher::make_room() {
    if (count == largest_batch) flush();
}

void Batcher::release_held() noexcept {
    for (std::unique_ptr<Block>& block : batches.held) Executor::release(std::move(block));
    batches.held.clear();
}

std::unique_ptr<Block> Batcher::allocate(uint64_t bytes) {
    auto& held = batches.held;
    const auto found = std::ranges::find_if(held, [&](const auto& block) { return block->suits(bytes); });
    if (found != held.end()) {
        std::unique_ptr<Block> block = std::move(*found);
        held.erase(found);
        return block;
    }
    if (!held.empty()) {
        flush();
        release_held();
    }
    return Executor::allocate(bytes);
}

StreamState& Batcher::caught_up() {
    flush();
    return stream;
}

} // namespace krn::detail
