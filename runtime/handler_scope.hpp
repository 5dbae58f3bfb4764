// A launch that calls the host cannot end before its handlers do. So a handler must never wait for that device, and
// that includes giving anything back to its driver, which may wait for all of its work.
#pragma once

#include "runtime/driver.hpp"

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
        HandlerScope* scope = current;
        while (scope != nullptr && &scope->driver != &driver) scope = scope->outer;
        return scope;
    }
    /// Fails in a handler of that device.
    static void forbid(const driver::Driver& driver) {
        if (of(driver) != nullptr) refuse();
    }
    /// Does `action` now, or in a handler of that device once the launch has ended.
    static void outside(const driver::Driver& driver, std::function<void()> action);

private:
    [[noreturn]] static void refuse();

    static inline constinit thread_local HandlerScope* current = nullptr;
    const driver::Driver& driver;
    HandlerScope* const outer;
    std::vector<std::function<void()>> put_off;
};

/// As `std::make_shared`, for what waits for the device when it is destroyed.
template <class T, class... Arguments>
std::shared_ptr<T> make_waiting(const driver::Driver& driver, Arguments&&... arguments) {
    return {new T(std::forward<Arguments>(arguments)...),
            [&driver](T* dropped) { HandlerScope::outside(driver, [dropped] { delete dropped; }); }};
}

} // namespace krn::detail
