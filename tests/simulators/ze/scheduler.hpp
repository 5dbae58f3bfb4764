// Runs the commands of all lists on one thread: late, and in a seeded random order wherever nothing orders them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

namespace krn::simulators::ze {

struct Event {
    bool signalled = false;
    unsigned unfinished_uses = 0;
};

struct Command {
    std::function<void()> work;
    std::vector<std::shared_ptr<const void>> uses; ///< Its kernel and memory, which must not be freed before it ends.
    Event* signal = nullptr;
    std::vector<Event*> waits;
    bool follows_earlier = false;
    bool holds_later = false;
};

struct CommandList {
    std::deque<Command> unfinished;
};

class Scheduler {
public:
    static Scheduler& instance();

    void add(CommandList& list);
    void remove(CommandList& list);
    void append(CommandList& list, Command command);
    /// Whether the event was signalled within that time.
    bool wait(const Event& event, uint64_t nanoseconds);
    void reset(Event& event);

private:
    struct Choice {
        CommandList* list;
        size_t position;
    };

    std::mutex lock;
    std::condition_variable work_changed;
    std::condition_variable command_finished;
    std::vector<CommandList*> lists;
    std::vector<const Event*> awaited;
    std::mt19937_64 random;

    Scheduler();
    std::vector<Choice> ready() const;
    bool host_is_waiting() const;
    void run(std::unique_lock<std::mutex>& hold, Choice choice);
    [[noreturn]] void serve();
};

} // namespace krn::simulators::ze
