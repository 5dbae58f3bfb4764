#include "runtime/call/batcher.hpp"

#include "runtime/profile/tracker.hpp"
#include "runtime/queue/device.hpp"

namespace krn::detail {
namespace {

/// Loops of 1 to 6 steps, and of many other lengths, repeat exactly from one batch to the next.
constexpr size_t largest_batch = 120;
constexpr size_t largest_round = 1024;
constexpr size_t smallest_graph = 8;
constexpr size_t remembered_batches = 16;

} // namespace

Batcher::~Batcher() { release_held(); }

/// Makes it the most recent.
Replay* Batcher::find(std::span<const driver::Command> commands) {
    auto& recent = batches.recent;
    const auto known = std::ranges::find_if(recent, [&](const Replay& replay) {
        return &replay.stream == &stream && std::ranges::equal(replay.commands(), commands);
    });
    if (known == recent.end()) return nullptr;
    recent.splice(recent.begin(), recent, known);
    if (errand.tracker != nullptr) known->assign({commands.begin(), commands.end()});
    return &*known;
}

Replay& Batcher::remember(std::span<const driver::Command> commands) {
    auto& recent = batches.recent;
    // A round needs its graph at once, and an old one may only need other arguments.
    if (recent.size() == remembered_batches && is_in_round && &recent.back().stream == &stream) {
        recent.splice(recent.begin(), recent, std::prev(recent.end()));
    } else {
        if (recent.size() == remembered_batches) recent.pop_back();
        recent.emplace_front(stream);
    }
    recent.front().assign({commands.begin(), commands.end()});
    return recent.front();
}

void Batcher::flush() {
    is_in_round = false;
    const std::span<const driver::Command> commands(storage.data(), std::exchange(count, 0));
    const bool may_report = std::exchange(reports, false);
    if (commands.size() < smallest_graph) return issue(stream, errand, commands, may_report);
    if (Replay* known = find(commands)) return known->run(errand, may_report);
    issue(stream, errand, commands, may_report);
    remember(commands);
}

// A display of progress follows the trips.
bool Batcher::begin_round() {
    if ((errand.tracker != nullptr && !errand.tracker->recording()) || stream.device.driver->relay() == nullptr)
        return false;
    flush();
    return is_in_round = true;
}

bool Batcher::repeat_round(Address stop) {
    if (!is_in_round || count >= largest_round) return false;
    Tracker* const tracker = errand.tracker;
    if (tracker != nullptr && !tracker->may_replay(std::span(storage).first(count))) return false;
    const auto [word, seen] = stream.watch_interrupts();
    stream.require_uninterrupted(errand);
    const uint64_t ends[] = {stop, stream.status(), word, seen};
    launch(*stream.device.driver->relay(), {1, 1, 1}, ends, false);
    storage[count - 1].label = 0;
    // Whatever happens, the relay is never queued by itself.
    const std::span<const driver::Command> commands(storage.data(), count--);
    Replay* const known = find(commands);
    Replay& replay = known != nullptr ? *known : remember(commands);
    if (!replay.has_graph()) return false;
    count = 0;
    is_in_round = reports = false;
    replay.run(errand, true);
    if (tracker == nullptr) return true;
    // The relay counts the rounds in the word after. No copy waits beside the loop when there is no profiler, so none
    // does now.
    replay.wait();
    tracker->repeated(commands, stream.read(stop + sizeof(uint64_t), sizeof(uint64_t)));
    return true;
}

void Batcher::make_room() {
    if (count >= (is_in_round ? largest_round : largest_batch)) flush();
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
    if (!held.empty() && !is_in_round) {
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
