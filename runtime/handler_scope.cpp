#include "runtime/handler_scope.hpp"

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
    if (HandlerScope* scope = of(driver))
        scope->put_off.push_back(std::move(action));
    else
        action();
}

void HandlerScope::refuse() {
    abi::fail("a host function cannot give work to the device that is calling it, or wait for it");
}

} // namespace krn::detail
