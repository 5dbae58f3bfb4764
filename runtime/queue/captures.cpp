#include "runtime/queue/captures.hpp"

#include "runtime/queue/device.hpp"

namespace krn::detail {

StreamState& Captures::reports() {
    const std::lock_guard lock(creating);
    if (stream != nullptr) return *stream;
    if (!pinned) pinned.emplace(device, sizeof(abi::Status), driver::Memory::Pinned);
    *pinned->as<abi::Status>() = {};
    StreamState& made = device.add_stream();
    made.attach(device.driver->create_queue(), false);
    made.status();
    made.mark().wait();
    stream = &made;
    return made;
}

StreamState* Captures::look() {
    StreamState* const known = stream.load(std::memory_order_acquire);
    if (known == nullptr || HandlerScope::of(*device.driver) != nullptr) return known;
    const std::atomic_ref failed(pinned->as<abi::Status>()->failed);
    const std::atomic_ref printed(pinned->as<abi::Status>()->printed_words);
    if (failed != 0 || printed != 0) {
        failed = printed = 0;
        known->expect_stray_report();
    }
    return known;
}

void Captures::keep(std::shared_ptr<void> kept, std::weak_ptr<void> token) {
    const std::lock_guard lock(mutex);
    held.emplace_back(std::move(kept), std::move(token));
    holds_any = true;
}

void Captures::reap() noexcept {
    if (!holds_any || HandlerScope::of(*device.driver) != nullptr || device.has_capturing_stream()) return;
    std::vector<std::shared_ptr<void>> over;
    const std::lock_guard lock(mutex);
    for (auto& [kept, token] : held)
        if (token.expired()) over.push_back(std::move(kept));
    std::erase_if(held, [](const auto& item) { return !item.first; });
    holds_any = !held.empty();
}

} // namespace krn::detail
