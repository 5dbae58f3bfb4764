// A launch that calls the host cannot end before its handlers do. So a handler must never wait for that device, and
// that includes giving anything back to its driver, which may wait for all of its work.
// A forked child must leave its parent's GPUs alone likewise, so there each is in a handler that never ends.
#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/queue/fork.hpp"

#include <functional>

namespace krn::detail {

/// The handlers of one launch, of which one runs at a time.
class HandlerScope {
public:
    explicit HandlerScope(const driver::Driver& driver) : driver(driver), outer(current) {}
    HandlerScope(const HandlerScope&) = delete;

    /// Calls `handler` in this scope.
    void run(const std::function<void()>& handler);
    /// Does what the handlers have put off. The launch has ended, and no lock is held.
    void catch_up();

    /// The scope in which this thread keeps that device waiting, if any.
    static HandlerScope* of(const driver::Driver& driver) {
        if (HandlerScope* scope = inherited(driver)) return scope;
        HandlerScope* scope = current;
        while (scope != nullptr && &scope->driver != &driver) scope = scope->outer;
        return scope;
    }
    /// Fails in a handler of that device.
    static void forbid(const driver::Driver& driver) {
        if (of(driver) != nullptr) refuse(driver);
    }
    /// Fails for a parent's GPU.
    static void forbid_inherited(const driver::Driver& driver) {
        if (inherited(driver) != nullptr) refuse(driver);
    }
    /// Called as a child starts, for each GPU that was open.
    static void inherit(const driver::Driver& driver);
    /// Does `action` now, or in a handler of that device once the launch has ended.
    static void outside(const driver::Driver& driver, std::function<void()> action);

private:
    [[noreturn]] static void refuse(const driver::Driver& driver);
    static HandlerScope* inherited(const driver::Driver& driver) {
        HandlerScope* scope = endless;
        while (scope != nullptr && &scope->driver != &driver) scope = scope->outer;
        return scope;
    }

    static inline constinit HandlerScope* endless = nullptr;
    static inline constinit thread_local HandlerScope* current = nullptr;
    const driver::Driver& driver;
    HandlerScope* outer;
    std::vector<std::function<void()>> put_off;
};

/// As `std::make_shared`, for what waits for the device when it is destroyed.
template <class T, class... Arguments>
std::shared_ptr<T> make_waiting(const driver::Driver& driver, Arguments&&... arguments) {
    return {new T(std::forward<Arguments>(arguments)...),
            [&driver](T* dropped) { HandlerScope::outside(driver, [dropped] { delete dropped; }); }};
}

/// What a child is told when it turns to a GPU whose driver its parent had started.
[[noreturn]] void refuse_forked_gpu();

} // namespace krn::detail
