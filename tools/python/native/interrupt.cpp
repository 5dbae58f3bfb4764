// Python's own handler of SIGINT only sets a flag, which nothing reads while a kernel runs. Ours stands in front of it.
#include "tools/python/native/interrupt.hpp"

#include <atomic>
#include <chrono>
#include <csignal>
#include <pthread.h>
#include <sys/syscall.h>

namespace krn::python {
namespace {

std::atomic<const krn_stream*> watched = nullptr;
bool is_in_call = false; ///< Of the main thread.
/// How many more signals the call survives. A program with a handler of its own may mean to finish its step first.
std::atomic<int> signals_to_spare = 0;
bool has_own_handler = false;
struct sigaction next_action;

void on_signal(int number, siginfo_t* info, void* context) {
    // Another library's handler may have been put in front of ours, and then ours in front of that again.
    static std::atomic<bool> is_passing_on = false;
    if (is_passing_on.exchange(true)) {
        PyErr_SetInterruptEx(number);
        return;
    }
    (next_action.sa_flags & SA_SIGINFO) != 0 ? next_action.sa_sigaction(number, info, context)
                                             : next_action.sa_handler(number);
    is_passing_on = false;
    if (const krn_stream* stream = watched; stream != nullptr && signals_to_spare-- <= 0) krn_stream_interrupt(stream);
}

/// Each `signal.signal` takes ours away, and notebooks call that before every cell.
void stand_in_front() {
    struct sigaction current;
    sigaction(SIGINT, nullptr, &current);
    if (current.sa_sigaction == on_signal || current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN) return;
    const Object module(PyImport_ImportModule("signal"));
    has_own_handler = Object(PyObject_CallMethod(module.get(), "getsignal", "i", SIGINT)).get() !=
                      Object(PyObject_GetAttrString(module.get(), "default_int_handler")).get();
    next_action = current;
    current.sa_sigaction = on_signal;
    current.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &current, nullptr);
}

thread_local bool is_main_thread = syscall(SYS_gettid) == getpid();
[[maybe_unused]] const int after_fork = pthread_atfork(nullptr, nullptr, [] {
    is_main_thread = true;
    watched = nullptr;
    is_in_call = false;
});

} // namespace

Interruptible::Interruptible(const krn_stream* stream, bool on_cpu) : lingers(!on_cpu) {
    if (!is_main_thread || is_in_call) return;
    // Looking is a system call, which a run of small launches on a GPU cannot afford each time.
    static std::chrono::steady_clock::time_point next_look;
    if (const auto now = std::chrono::steady_clock::now(); on_cpu || now >= next_look) {
        stand_in_front();
        next_look = on_cpu ? now : now + std::chrono::microseconds(200);
    }
    checked(PyErr_CheckSignals());
    signals_to_spare.store(has_own_handler ? 1 : 0, std::memory_order_relaxed);
    watched.store(stream, std::memory_order_release);
    is_watching = is_in_call = true;
}

Interruptible::~Interruptible() {
    if (!is_watching) return;
    is_in_call = false;
    if (!lingers) watched.store(nullptr, std::memory_order_release);
}

void free_stream(krn_stream* stream) {
    const krn_stream* expected = stream;
    watched.compare_exchange_strong(expected, nullptr);
    krn_stream_free(stream);
}

} // namespace krn::python
