#include "runtime/buffer.hpp"

namespace krn::detail {
namespace {

void give_back(DeviceState& device, bool pooled, std::unique_ptr<Block> block, std::function<void()> release) {
    if (pooled) {
        Pool& pool = device.pool_of(block->kind);
        pool.give(std::move(block));
    } else if (release) {
        block->retire_users();
        device.defer(std::move(block->pending), std::move(release));
    }
}

} // namespace

Buffer::Buffer(std::shared_ptr<DeviceState> owner, uint64_t bytes, driver::Memory kind)
    : device(std::move(owner)), pooled(true), block(device->pool_of(kind).take(bytes, kind)) {
    // The host may write through `data()` at once.
    if (host_visible())
        for (const Mark& mark : block->pending) ignoring_errors([&] { mark.wait(); });
}

Buffer::Buffer(std::shared_ptr<DeviceState> owner, driver::Memory kind, std::function<void()> release)
    : device(std::move(owner)), pooled(false), block(std::make_unique<Block>()), release(std::move(release)) {
    block->kind = kind;
}

Buffer::~Buffer() {
    if (HandlerScope::of(*device->driver) == nullptr || (pooled && block->users.empty())) {
        give_back(*device, pooled, std::move(block), std::move(release));
        return;
    }
    auto later = [owner = device, pooled = pooled, kept = block.release(), release = release] {
        give_back(*owner, pooled, std::unique_ptr<Block>(kept), release);
    };
    HandlerScope::outside(*device->driver, std::move(later));
}

void Buffer::add_user(StreamState& stream) {
    HandlerScope::forbid(*device->driver);
    const std::lock_guard lock(mutex);
    if (std::ranges::find(block->users, &stream) == block->users.end()) {
        for (const Mark& mark : block->pending) stream.follow(mark);
        block->users.push_back(&stream);
    }
    last_user.store(&stream, std::memory_order_release);
}

void Buffer::publish() {
    block->retire_users();
    last_user = nullptr;
}

void Buffer::hand_to(StreamState& stream) {
    use(stream);
    const std::lock_guard lock(mutex);
    for (StreamState* user : block->users)
        if (user != &stream) stream.follow(user->mark());
}

void Buffer::synchronize() {
    HandlerScope::forbid(*device->driver);
    std::unique_lock lock(mutex);
    const std::vector<StreamState*> users = block->users;
    lock.unlock();
    for (const Mark& mark : block->pending) mark.wait();
    for (StreamState* user : users) user->synchronize();
}

} // namespace krn::detail
