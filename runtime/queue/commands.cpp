#include "runtime/queue/commands.hpp"

#include "runtime/profile/tracker.hpp"

namespace krn::detail {

using driver::Command;

namespace {

bool updatable(const Command& old, const Command& wanted) {
    if (old.kind != Command::Kind::Launch) return old == wanted;
    return old.kind == wanted.kind && old.function == wanted.function && old.after == wanted.after;
}

void queue_all(StreamState& stream, Errand& errand, std::span<const Command> commands, bool reports) {
    stream.run(errand, reports, [&](driver::Queue& queue) {
        for (const Command& command : commands) {
            switch (command.kind) {
            case Command::Kind::Launch: queue.launch(*command.function, command.groups, command.arguments); break;
            case Command::Kind::Copy: queue.copy(command.to, command.from, command.bytes); break;
            case Command::Kind::Zero: queue.zero(command.to, command.bytes); break;
            }
        }
    });
}

} // namespace

void issue(StreamState& stream, Errand& errand, std::span<const Command> commands, bool reports) {
    if (commands.empty()) return;
    if (errand.tracker == nullptr) return queue_all(stream, errand, commands, reports);
    for (size_t k = 0; k < commands.size(); ++k) {
        const auto one = commands.subspan(k, 1);
        errand.tracker->submit(one, k > 0, [&] { queue_all(stream, errand, one, reports); });
    }
}

void Replay::drop_graph() noexcept {
    if (graph && !last_run.reached()) stream.device.defer({last_run}, [kept = std::move(graph)] {});
    graph = nullptr;
}

void Replay::assign(std::vector<Command> commands) {
    if (graph && !(std::ranges::equal(list, commands, updatable) && graph->update(commands))) drop_graph();
    asked = graph != nullptr;
    list = std::move(commands);
}

bool Replay::has_graph() {
    // A graph only saves time, so commands that the driver will not take as one are queued singly.
    if (!list.empty() && !std::exchange(asked, true))
        ignoring_errors([&] { graph = stream.device.driver->create_graph(list); });
    return graph != nullptr;
}

void Replay::run(Errand& errand, bool reports) {
    Tracker* const tracker = errand.tracker;
    if (!has_graph() || (tracker != nullptr && !tracker->may_replay(list))) return issue(stream, errand, list, reports);
    const auto replay = [&] {
        last_run = stream.run(errand, reports, [&](driver::Queue& queue) { queue.replay(*graph); });
    };
    tracker != nullptr ? tracker->submit(list, false, replay) : replay();
}

Command& Scribe::next(Command::Kind kind) {
    make_room();
    if (count == storage.size()) storage.emplace_back();
    Command& command = storage[count];
    command = {.kind = kind, .arguments = std::move(command.arguments), .after = std::move(command.after)};
    command.arguments.clear();
    command.after.assign(count == 0 ? 0 : 1, count - 1);
    if (errand.tracker != nullptr) command.label = errand.tracker->next_label();
    ++count;
    return command;
}

void Scribe::launch(driver::Function& function, driver::Grid groups, std::span<const uint64_t> arguments,
                    bool may_report) {
    Command& command = next(Command::Kind::Launch);
    command.function = &function;
    command.groups = groups;
    command.arguments.assign(arguments.begin(), arguments.end());
    reports |= may_report;
}

void Scribe::copy(Address to, Address from, uint64_t bytes) {
    if (bytes == 0) return;
    Command& command = next(Command::Kind::Copy);
    command.to = to;
    command.from = from;
    command.bytes = bytes;
}

void Scribe::zero(Address to, uint64_t bytes) {
    if (bytes == 0) return;
    Command& command = next(Command::Kind::Zero);
    command.to = to;
    command.bytes = bytes;
}

} // namespace krn::detail
