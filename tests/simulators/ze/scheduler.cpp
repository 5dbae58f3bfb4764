#include "tests/simulators/ze/scheduler.hpp"

#include "tests/simulators/ze/simulator.hpp"

#include <algorithm>
#include <thread>

namespace krn::simulators::ze {
namespace {

/// How long commands gather while the host waits for none.
constexpr std::chrono::milliseconds delay{20};
/// How many commands of one list may be in flight together.
constexpr size_t window = 64;

} // namespace

// Never destroyed: callers finish their lists from their own static destructors.
Scheduler& Scheduler::instance() {
    static Scheduler& scheduler = *new Scheduler;
    return scheduler;
}

Scheduler::Scheduler() : random(settings().seed) {
    std::thread([this] { serve(); }).detach();
}

void Scheduler::add(CommandList& list) {
    const std::lock_guard hold(lock);
    lists.push_back(&list);
}

void Scheduler::remove(CommandList& list) {
    const std::lock_guard hold(lock);
    if (std::ranges::any_of(list.unfinished, [](const Command& command) { return command.work || command.signal; }))
        fault("zeCommandListDestroy of a list with unfinished commands");
    std::erase(lists, &list);
}

void Scheduler::append(CommandList& list, Command command) {
    const std::lock_guard hold(lock);
    if (command.signal && command.signal->signalled) fault("a command signals an event that was not reset");
    if (command.signal) ++command.signal->unfinished_uses;
    for (Event* event : command.waits) ++event->unfinished_uses;
    if (list.unfinished.empty()) work_changed.notify_one();
    list.unfinished.push_back(std::move(command));
}

bool Scheduler::wait(const Event& event, uint64_t nanoseconds) {
    std::unique_lock hold(lock);
    if (event.signalled || nanoseconds == 0) return event.signalled;
    const auto signalled = [&] { return event.signalled; };
    awaited.push_back(&event);
    work_changed.notify_one();
    if (nanoseconds == UINT64_MAX)
        command_finished.wait(hold, signalled);
    else
        command_finished.wait_for(hold, std::chrono::nanoseconds(nanoseconds), signalled);
    awaited.erase(std::ranges::find(awaited, &event));
    return event.signalled;
}

void Scheduler::reset(Event& event) {
    const std::lock_guard hold(lock);
    if (event.unfinished_uses != 0) fault("an event is reset or destroyed while an unfinished command uses it");
    event.signalled = false;
}

std::vector<Scheduler::Choice> Scheduler::ready() const {
    std::vector<Choice> choices;
    for (CommandList* list : lists) {
        for (size_t position = 0; position < std::min(list->unfinished.size(), window); ++position) {
            const Command& command = list->unfinished[position];
            if ((position == 0 || !command.follows_earlier) && std::ranges::all_of(command.waits, &Event::signalled))
                choices.push_back({list, position});
            if (command.holds_later) break;
        }
    }
    return choices;
}

bool Scheduler::host_is_waiting() const { return !std::ranges::all_of(awaited, &Event::signalled); }

void Scheduler::run(std::unique_lock<std::mutex>& hold, Choice choice) {
    std::deque<Command>& unfinished = choice.list->unfinished;
    Command& command = unfinished[choice.position];
    if (command.work) {
        hold.unlock();
        command.work();
        hold.lock();
    }
    for (Event* event : command.waits) --event->unfinished_uses;
    if (Event* event = command.signal) {
        --event->unfinished_uses;
        event->signalled = true;
        command_finished.notify_all();
    }
    unfinished.erase(unfinished.begin() + static_cast<ptrdiff_t>(choice.position));
}

// A host that waits gets just enough work done to signal its event. All else runs only after a delay.
void Scheduler::serve() {
    std::unique_lock hold(lock);
    while (true) {
        work_changed.wait(hold, [&] { return !ready().empty(); });
        const bool hurried = work_changed.wait_for(hold, delay, [&] { return host_is_waiting(); });
        for (auto choices = ready(); !choices.empty() && (!hurried || host_is_waiting()); choices = ready())
            run(hold, choices[random() % choices.size()]);
    }
}

} // namespace krn::simulators::ze
