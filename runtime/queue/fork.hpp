// What lets a forked child go on, whatever the parent's other threads were doing. A fork waits until no thread holds a
// `BriefMutex`, a `HotMutex` or a `NoFork`. It does not wait for a `LongMutex`, which the child finds free.
#pragma once

#include <krn/error.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace krn::detail {

/// How many forks lie between this process and the one that loaded the runtime.
inline constinit std::atomic<uint32_t> forks = 0;

/// Holds forks off while it lives. Its holder takes no `LongMutex`, and runs no kernel or callback.
class KRN_API NoFork {
public:
    NoFork() { enter(); }
    NoFork(const NoFork&) = delete;
    ~NoFork() { leave(); }

    static void enter() noexcept;
    static void leave() noexcept;
};

/// In a handler: whether the thread that forks holds a `NoFork`. Only a driver does that, to start a program of its
/// own as it loads code. The child will not use krn, so such a fork waits for nothing.
bool is_drivers_fork();

/// Its holder keeps the rules of `NoFork`.
class BriefMutex {
public:
    void lock() {
        NoFork::enter();
        mutex.lock();
    }
    void unlock() {
        mutex.unlock();
        NoFork::leave();
    }

private:
    std::mutex mutex;
};

/// As a `BriefMutex`, but cheaper to lock and dearer to make, since a fork takes each of these itself.
class HotMutex : public std::mutex {
public:
    HotMutex();
    ~HotMutex();
};

/// Its holder may run a kernel or wait for one. Whatever a child could not use half done, it does under `NoFork`.
class LongMutex {
public:
    void lock() { own().lock(); }
    bool try_lock() { return own().try_lock(); }
    void unlock() { mutex.unlock(); }

private:
    std::mutex& own() {
        if (process.load(std::memory_order_acquire) != forks.load(std::memory_order_relaxed)) inherit();
        return mutex;
    }
    void inherit();

    std::mutex mutex;
    std::atomic<uint32_t> process = forks.load(std::memory_order_relaxed);
};

/// `action` runs in each child as it starts, with no other thread alive. It is for static initialisers.
bool in_each_child(void (*action)());

} // namespace krn::detail
