#include "runtime/queue/device.hpp"

namespace krn::detail {

DeviceState::DeviceState(std::string name, std::unique_ptr<driver::Driver> opened)
    : name(std::move(name)), driver(std::move(opened)), description(driver->description()),
      default_stream(add_stream()), pool(*driver, "memory on " + this->name, memory_limit(description.memory_bytes)),
      pinned_pool(*driver, "pinned host memory", UINT64_MAX) {
    default_stream.attach(driver->create_queue(), false);
}

DeviceState::~DeviceState() {
    ignoring_errors([&] { captures.look(); });
    for (const auto& stream : streams) stream->detach();
    reap();
}

StreamState& DeviceState::add_stream() {
    const std::lock_guard lock(mutex);
    StreamState& stream = *streams.emplace_back(std::make_unique<StreamState>(*this));
    stream.older = newest_stream;
    newest_stream = &stream;
    return stream;
}

bool DeviceState::has_capturing_stream() const {
    bool found = false;
    for_each_stream([&](StreamState& stream) { ignoring_errors([&] { found |= stream.seen_capturing(); }); });
    return found;
}

std::shared_ptr<StreamState> DeviceState::open_stream(std::unique_ptr<driver::Queue> borrowed) {
    HandlerScope::forbid(*driver);
    const auto pop = [&](std::vector<StreamState*>& list) -> StreamState* {
        const std::lock_guard lock(mutex);
        if (list.empty()) return nullptr;
        StreamState* last = list.back();
        list.pop_back();
        return last;
    };
    StreamState* stream = borrowed ? nullptr : pop(idle_streams);
    if (stream == nullptr) {
        const bool is_borrowed = borrowed != nullptr;
        std::unique_ptr<driver::Queue> queue = is_borrowed ? std::move(borrowed) : driver->create_queue();
        stream = pop(queueless_streams);
        if (stream == nullptr) stream = &add_stream();
        stream->attach(std::move(queue), is_borrowed);
    }
    return {stream, [device = shared_from_this()](StreamState* closed) {
                HandlerScope::outside(*device->driver, [device, closed] { device->close_stream(*closed); });
            }};
}

void DeviceState::close_stream(StreamState& stream) noexcept {
    const bool has_queue = stream.detach();
    reap();
    const std::lock_guard lock(mutex);
    (has_queue ? idle_streams : queueless_streams).push_back(&stream);
}

void DeviceState::settle() noexcept {
    ignoring_errors([&] { captures.look(); });
    for_each_stream([](StreamState& stream) { ignoring_errors([&] { stream.settle(); }); });
}

void DeviceState::synchronize() {
    settle();
    reap();
    captures.reap();
    for_each_stream([](StreamState& stream) { stream.synchronize(); });
}

void DeviceState::defer(std::vector<Mark> work, std::function<void()> release) noexcept {
    {
        const std::lock_guard lock(mutex);
        deferred.push_back({std::move(work), std::move(release)});
        has_deferred = true;
    }
    reap();
}

void DeviceState::reap() noexcept {
    if (!has_deferred.load(std::memory_order_acquire) || HandlerScope::of(*driver) != nullptr) return;
    std::unique_lock lock(mutex);
    std::vector<Deferred> waiting = std::exchange(deferred, {});
    lock.unlock();
    std::erase_if(waiting, [](const Deferred& item) {
        bool done = false;
        ignoring_errors([&] { done = std::ranges::all_of(item.work, &Mark::poll); });
        if (done) ignoring_errors(item.release);
        return done;
    });
    lock.lock();
    std::ranges::move(waiting, std::back_inserter(deferred));
    has_deferred = !deferred.empty();
}

} // namespace krn::detail
