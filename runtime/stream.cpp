#include "runtime/stream.hpp"

#include "runtime/abi/text.hpp"
#include "runtime/device.hpp"
#include "runtime/frame.hpp"

#include <bit>

namespace krn::detail {
namespace {

constexpr uint64_t least_staging_bytes = 64 << 10;
constexpr uint64_t most_staging_bytes = 4 << 20;

} // namespace

bool Mark::poll() const {
    if (reached()) return true;
    const std::unique_lock lock(stream->mutex, std::try_to_lock);
    if (!lock || reached()) return reached();
    const auto check_probe = [&] {
        if (stream->probe_ticket != 0 && stream->probe->done()) stream->advance(std::exchange(stream->probe_ticket, 0));
    };
    check_probe();
    if (!reached() && stream->probe_ticket == 0) {
        if (!stream->probe) stream->probe = stream->device.driver->create_event();
        stream->queue->record(*stream->probe);
        stream->probe_ticket = stream->submitted;
        check_probe();
    }
    return reached();
}

void Mark::wait() const {
    if (reached()) return;
    const std::lock_guard lock(stream->mutex);
    if (!reached()) stream->finish();
}

Allocation::Allocation(DeviceState& device, uint64_t bytes, driver::Memory kind)
    : driver(*device.driver), kind(kind), bytes(bytes), address(driver.allocate(bytes, kind)) {
    if (address == 0) abi::fail("out of memory on ", device.name, ": no room for a stream's ", bytes, " bytes");
}

StreamState::StreamState(DeviceState& device) : device(device), staging_mutex(*device.driver), mutex(*device.driver) {}

StreamState::~StreamState() { delete spare_frame.load(); }

void StreamState::attach(std::unique_ptr<driver::Queue> new_queue, bool borrowed) {
    const std::lock_guard lock(mutex);
    queue = std::move(new_queue);
    is_borrowed = borrowed;
}

bool StreamState::detach() noexcept {
    ignoring_errors([&] { synchronize(); });
    const std::lock_guard lock(mutex);
    advance(submitted);
    failure.clear();
    if (is_borrowed.exchange(false)) queue.reset();
    return queue != nullptr;
}

void StreamState::copy(Address to, Address from, uint64_t bytes) {
    if (bytes > 0) submit([&](driver::Queue& work) { work.copy(to, from, bytes); });
}

void StreamState::zero(Address to, uint64_t bytes) {
    if (bytes > 0) submit([&](driver::Queue& work) { work.zero(to, bytes); });
}

Mark StreamState::mark() {
    if (is_borrowed) {
        const std::lock_guard lock(mutex);
        if (queue) next_ticket();
    }
    return {this, submitted.load(std::memory_order_relaxed)};
}

void StreamState::follow(const Mark& other) {
    if (other.stream == this || other.reached()) return;
    EventState event(device);
    if (event.record(*other.stream)) event.hold_back(*this);
}

void StreamState::advance(uint64_t ticket) {
    uint64_t known = completed.load();
    while (known < ticket && !completed.compare_exchange_weak(known, ticket)) continue;
}

void StreamState::finish() {
    if (queue) queue->finish();
    probe_ticket = 0;
    advance(submitted);
}

Address StreamState::create_status() {
    const auto allocate = [&] {
        return std::make_unique<Allocation>(device, sizeof(abi::Status) + 8 * abi::print_capacity_words,
                                            driver::Memory::Device);
    };
    std::unique_ptr<Allocation> buffer;
    try {
        buffer = allocate();
    } catch (const Error&) {
        device.pool.flush();
        buffer = allocate();
    }
    submit([&](driver::Queue& work) {
        if (status_buffer) return;
        work.zero(buffer->address, sizeof(abi::Status));
        status_buffer = std::move(buffer);
        status_address = status_buffer->address;
    });
    return status_address;
}

Address StreamState::mailbox_address() {
    if (!mailbox) mailbox.emplace(device, sizeof(abi::Status) + sizeof(uint64_t), driver::Memory::Pinned);
    return mailbox->address;
}

/// Finishes the queue, takes in its status and clears that. Gives the printed lines.
std::vector<std::string> StreamState::collect() {
    std::vector<std::string> lines;
    if (status_unread && queue) queue->copy(mailbox_address(), status_address, sizeof(abi::Status));
    finish();
    if (!queue) return lines;
    // A failed check comes first, since the work that it cut short may leave elements unwritten.
    const bool check_failed = status_unread && mailbox->as<abi::Status>()->failed != 0;
    if (std::string finding = queue->take_finding(); failure.empty() && !check_failed) failure = std::move(finding);
    if (!status_unread) return lines;
    const abi::Status& status = *mailbox->as<abi::Status>();
    if (status.failed != 0 && failure.empty()) failure = device.reporter.failure(status);
    if (status.printed_words != 0) {
        const uint64_t words = std::min(status.printed_words, abi::print_capacity_words);
        if (!printed || printed->bytes < 8 * words)
            printed.emplace(device, std::max(std::bit_ceil(8 * words), least_staging_bytes), driver::Memory::Pinned);
        queue->copy(printed->address, status_address + sizeof(abi::Status), 8 * words);
        finish();
        device.reporter.decode_lines({printed->as<uint64_t>(), words}, status.printed_words, lines);
    }
    if (status.failed != 0 || status.printed_words != 0) {
        queue->zero(status_address, sizeof(abi::Status));
        finish();
    }
    status_unread = false;
    return lines;
}

void StreamState::settle() {
    std::unique_lock lock(mutex);
    const std::vector<std::string> lines = collect();
    lock.unlock();
    device.reporter.print(lines);
}

void StreamState::conclude(std::unique_lock<StreamMutex>& lock, std::span<const std::string> lines) {
    const std::string message = std::exchange(failure, {});
    first_unreported = 0;
    lock.unlock();
    device.reporter.print(lines);
    if (!message.empty()) throw Error(message);
}

void StreamState::synchronize() {
    std::unique_lock lock(mutex);
    conclude(lock, collect());
}

bool StreamState::attempt(const std::function<bool(driver::Queue&)>& action) {
    std::unique_lock lock(mutex);
    std::vector<std::string> lines = collect();
    if (!failure.empty()) conclude(lock, lines);
    expect_report(next_ticket());
    bool stands = false;
    try {
        stands = action(*queue);
    } catch (...) {
        ignoring_errors([&] { std::ranges::move(collect(), std::back_inserter(lines)); });
        failure.clear();
        conclude(lock, lines);
        throw;
    }
    if (!stands) {
        queue->zero(status_address, sizeof(abi::Status));
        queue->take_finding();
    }
    lock.unlock();
    device.reporter.print(lines);
    return stands;
}

void StreamState::report_up_to(uint64_t ticket) {
    const uint64_t first = first_unreported;
    if (first != 0 && first <= ticket) synchronize();
}

uint64_t StreamState::read(Address from, unsigned bytes) {
    std::unique_lock lock(mutex);
    const Address word = mailbox_address() + sizeof(abi::Status);
    next_ticket();
    queue->copy(word, from, bytes);
    const std::vector<std::string> lines = collect();
    uint64_t value = 0;
    std::memcpy(&value, reinterpret_cast<const void*>(word), bytes);
    conclude(lock, lines);
    return value;
}

void StreamState::Staging::wait() {
    if (busy) event->wait();
    busy = false;
}

StreamState::Staging& StreamState::stage(uint64_t bytes) {
    Staging& slot = staging[next_staging++ % staging.size()];
    slot.wait();
    if (!slot.event) slot.event = device.driver->create_event();
    if (!slot.memory || slot.memory->bytes < bytes)
        slot.memory.emplace(device, std::max(std::bit_ceil(bytes), least_staging_bytes), driver::Memory::Pinned);
    return slot;
}

void StreamState::upload(Address to, const std::byte* from, uint64_t bytes) {
    const std::lock_guard lock(staging_mutex);
    for (uint64_t at = 0; at < bytes; at += most_staging_bytes) {
        const uint64_t piece = std::min(bytes - at, most_staging_bytes);
        Staging& slot = stage(piece);
        std::memcpy(slot.memory->as<void>(), from + at, piece);
        submit([&](driver::Queue& work) {
            work.copy(to + at, slot.memory->address, piece);
            work.record(*slot.event);
        });
        slot.busy = true;
    }
}

void StreamState::download(std::byte* to, Address from, uint64_t bytes) {
    const std::lock_guard lock(staging_mutex);
    // Each piece is asked for before the one before it is copied out.
    Staging* previous = nullptr;
    uint64_t received = 0;
    for (uint64_t at = 0; received < bytes; at += most_staging_bytes) {
        Staging* slot = nullptr;
        if (at < bytes) {
            const uint64_t piece = std::min(bytes - at, most_staging_bytes);
            slot = &stage(piece);
            submit([&](driver::Queue& work) {
                work.copy(slot->memory->address, from + at, piece);
                work.record(*slot->event);
            });
            slot->busy = true;
        }
        if (previous != nullptr) {
            const uint64_t piece = std::min(bytes - received, most_staging_bytes);
            previous->wait();
            std::memcpy(to + received, previous->memory->as<void>(), piece);
            received += piece;
        }
        previous = slot;
    }
}

} // namespace krn::detail
