#include "runtime/queue/fork.hpp"

#include <algorithm>
#include <functional>
#include <pthread.h>
#include <thread>
#include <vector>

namespace krn::detail {
namespace {

/// A fork that waits goes before new holders, or a busy thread could keep it waiting for ever.
const pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
constinit thread_local unsigned depth = 0;

constinit BriefMutex listing;

std::vector<HotMutex*>& hot_mutexes() {
    static auto& all = *new std::vector<HotMutex*>;
    return all;
}

void close_gate() {
    if (is_drivers_fork()) return;
    for (;; std::this_thread::yield()) {
        pthread_rwlock_wrlock(&gate);
        const auto busy = std::ranges::find_if_not(hot_mutexes(), &HotMutex::try_lock);
        if (busy == hot_mutexes().end()) return;
        // Its holder may be waiting at the gate.
        std::for_each(hot_mutexes().begin(), busy, std::mem_fn(&HotMutex::unlock));
        pthread_rwlock_unlock(&gate);
    }
}

void resume_parent() {
    if (is_drivers_fork()) return;
    std::ranges::for_each(hot_mutexes(), &HotMutex::unlock);
    pthread_rwlock_unlock(&gate);
}

void start_child() {
    if (!is_drivers_fork()) std::ranges::for_each(hot_mutexes(), &HotMutex::unlock);
    gate = open_gate;
    ++forks;
}

/// Handlers run in a child in the order that they were added, and this one must be the first.
void watch_forks() { [[maybe_unused]] static const int once = pthread_atfork(close_gate, resume_parent, start_child); }

[[maybe_unused]] const bool watching = (watch_forks(), true);

} // namespace

bool is_drivers_fork() { return depth > 0; }

void NoFork::enter() noexcept {
    if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void NoFork::leave() noexcept {
    if (--depth == 0) pthread_rwlock_unlock(&gate);
}

HotMutex::HotMutex() {
    const std::lock_guard adding(listing);
    hot_mutexes().push_back(this);
}

HotMutex::~HotMutex() {
    const std::lock_guard removing(listing);
    std::erase(hot_mutexes(), this);
}

void LongMutex::inherit() {
    static constinit BriefMutex one_heir;
    const std::lock_guard lock(one_heir);
    if (process == forks) return;
    new (&mutex) std::mutex;
    process = forks.load();
}

bool in_each_child(void (*action)()) {
    watch_forks();
    return pthread_atfork(nullptr, nullptr, action) == 0;
}

} // namespace krn::detail
