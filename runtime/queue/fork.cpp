#include "runtime/queue/fork.hpp"

#include <pthread.h>

namespace krn::detail {
namespace {

/// A fork that waits goes before new holders, or a busy thread could keep it waiting for ever.
const pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
constinit thread_local unsigned depth = 0;

void start_child() {
    gate = open_gate;
    ++forks;
}

/// Handlers run in a child in the order that they were added, and this one must be the first.
void watch_forks() {
    [[maybe_unused]] static const int once =
        pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); }, start_child);
}

[[maybe_unused]] const bool watching = (watch_forks(), true);

} // namespace

void NoFork::enter() noexcept {
    if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void NoFork::leave() noexcept {
    if (--depth == 0) pthread_rwlock_unlock(&gate);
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
