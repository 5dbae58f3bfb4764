#include "runtime/queue/handler_scope.hpp"

#include "runtime/abi/text.hpp"

#include <exception>
#include <utility>

namespace krn::detail {

void HandlerScope::run(const std::function<void()>& handler) {
    struct Restore {
        HandlerScope* before;
        ~Restore() { current = before; }
    } const restore{std::exchange(current, this)};
    handler();
}

void HandlerScope::catch_up() {
    std::exception_ptr failure;
    for (const auto& action : std::exchange(put_off, {})) {
        try {
            action();
        } catch (...) {
            failure = std::current_exception();
        }
    }
    if (failure) std::rethrow_exception(failure);
}

void HandlerScope::outside(const driver::Driver& driver, std::function<void()> action) {
    HandlerScope* scope = of(driver);
    if (scope == nullptr) return action();
    static constinit BriefMutex mutex; // All the threads of a child share an endless scope.
    const std::lock_guard lock(mutex);
    scope->put_off.push_back(std::move(action));
}

void HandlerScope::inherit(const driver::Driver& driver) {
    auto* scope = new HandlerScope(driver);
    scope->outer = std::exchange(endless, scope);
}

void refuse_forked_gpu() {
    abi::fail("a forked process cannot use a GPU whose driver its parent had started: use the CPU, or start a new "
              "program, as the `spawn` method of Python's multiprocessing does");
}

void HandlerScope::refuse(const driver::Driver& driver) {
    if (inherited(driver) != nullptr) refuse_forked_gpu();
    abi::fail("a host function cannot give work to the device that is calling it, or wait for it");
}

} // namespace krn::detail
