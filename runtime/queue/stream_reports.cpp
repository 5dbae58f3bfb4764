// A stream's status buffer: its failures and printed lines, and interrupting the work that watches it.
#include "runtime/abi/text.hpp"
#include "runtime/queue/device.hpp"

#include <bit>
#include <thread>

namespace krn::detail {
namespace {

/// On the CPU the host writes it, and loops then end as they do for a failure.
constexpr uint32_t interrupted = driver::interrupted;
constexpr std::string_view was_interrupted = "the call was interrupted";
/// A poll fetches the status at least this often, so that serial numbers still tell which call has failed.
constexpr uint64_t most_unread_tickets = serial_count / 4;
/// Clearing these forgets a report. Its values are not read until another has been written.
constexpr uint64_t report_bytes = offsetof(abi::Status, alarm);

Address address_of(const auto& pinned) { return reinterpret_cast<Address>(&pinned); }

} // namespace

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
        if (device.description.has_alarms)
            work.copy(buffer->address + offsetof(abi::Status, alarm), address_of(open_mailbox().alarm_place),
                      sizeof(Address));
        status_buffer = std::move(buffer);
        status_address = status_buffer->address;
    });
    return status_address;
}

StreamState::Mailbox& StreamState::open_mailbox() {
    if (!mailbox) {
        Mailbox& made = *mailbox.emplace(device, sizeof(Mailbox), driver::Memory::Pinned).as<Mailbox>();
        made = {.alarm_place = address_of(made.alarm)};
    }
    return *mailbox->as<Mailbox>();
}

/// Finishes the queue, takes in its status and clears that. Gives the printed lines.
std::vector<std::string> StreamState::collect() {
    refuse_capture();
    if (is_synchronous) take_interruption();
    if (status_unread && queue) queue->copy(address_of(open_mailbox().status), status_address, sizeof(abi::Status));
    finish();
    if (!queue) return std::exchange(undelivered, {});
    // A failed check comes first, since the work that it cut short may leave elements unwritten.
    const abi::Status* status = status_unread ? &open_mailbox().status : nullptr;
    const bool failed = status != nullptr && status->failed != 0 && !(is_synchronous && status->failed == interrupted);
    if (const auto finding = queue->take_finding(); finding && !failure && !failed)
        failure = Outcome::failure(*finding);
    if (status == nullptr) return std::exchange(undelivered, {});
    if (failed) {
        const std::shared_ptr<Outcome> found =
            outcome ? outcome : std::make_shared<Outcome>(device.weak_from_this(), this);
        found->fail(last_sound_ticket(status->tag), status->failed == interrupted
                                                        ? abi::error_at("call-failed", {}, was_interrupted)
                                                        : device.reporter.failure(*status));
        outcome = nullptr;
        keep_failure(found);
    } else if (outcome) {
        outcome->pass(submitted);
    }
    least_began = before_unnumbered = UINT64_MAX;
    if (status->printed_words != 0) {
        const uint64_t words = std::min(status->printed_words, abi::print_capacity_words);
        if (!printed || printed->bytes < 8 * words)
            printed.emplace(device, std::max(std::bit_ceil(8 * words), least_staging_bytes), driver::Memory::Pinned);
        queue->copy(printed->address, status_address + sizeof(abi::Status), 8 * words);
        finish();
    }
    if (failed || status->printed_words != 0) {
        // A replay of a caller's graph may be failing even now, so a failure that was not seen is left alone.
        const uint64_t first = failed ? 0 : offsetof(abi::Status, printed_words);
        queue->zero(status_address + first, failed ? report_bytes : sizeof status->printed_words);
        finish();
    }
    if (const uint64_t claimed = status->printed_words; claimed != 0) {
        const std::span<const uint64_t> words(printed->as<uint64_t>(), std::min(claimed, abi::print_capacity_words));
        if (const auto lost = device.reporter.decode_lines(words, claimed, undelivered))
            keep_failure(Outcome::failure(*lost));
    }
    status_unread = may_report_silently = false;
    open_mailbox().alarm = 0;
    return std::exchange(undelivered, {});
}

void StreamState::settle() {
    std::unique_lock lock(mutex);
    const std::vector<std::string> lines = collect();
    lock.unlock();
    device.reporter.print(lines);
}

void StreamState::conclude(std::unique_lock<StreamMutex>& lock, std::span<const std::string> lines) {
    const std::shared_ptr<Outcome> first = std::exchange(failure, nullptr);
    if (!status_unread) first_unreported = 0;
    lock.unlock();
    device.reporter.print(lines);
    if (first) first->raise();
}

void StreamState::synchronize() {
    std::unique_lock lock(mutex);
    conclude(lock, collect());
}

bool StreamState::attempt(Errand& errand, const std::function<bool(driver::Queue&)>& action) {
    std::unique_lock lock(mutex);
    std::vector<std::string> lines = collect();
    if (failure) conclude(lock, lines);
    undelivered = std::move(lines);
    if (errand.doubt.spoilt()) errand.doubt.outcome->raise();
    if (is_synchronous) may_start(errand);
    expect_report(errand, next_ticket());
    const bool wrote_before = std::exchange(errand.wrote, true);
    bool stands = false;
    try {
        stands = action(*queue);
    } catch (...) {
        // The launch's own report only says that the host refused it.
        ignoring_errors([&] { lines = collect(); });
        if (failure) std::exchange(failure, nullptr)->heard = true;
        conclude(lock, lines);
        throw;
    }
    if (!stands) {
        queue->zero(status_address, report_bytes);
        queue->take_finding();
        errand.wrote = wrote_before;
    }
    if (is_synchronous) examine(errand, true);
    lines = std::exchange(undelivered, {});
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
    const Address word = address_of(open_mailbox().word);
    next_ticket();
    queue->copy(word, from, bytes);
    const std::vector<std::string> lines = collect();
    uint64_t value = 0;
    std::memcpy(&value, reinterpret_cast<const void*>(word), bytes);
    conclude(lock, lines);
    return value;
}

/// As far as is known without asking the driver, which costs more than a launch.
bool StreamState::has_no_news() {
    return !may_report_silently && !failure && undelivered.empty() &&
           submitted - first_unreported < most_unread_tickets && std::atomic_ref(open_mailbox().alarm) == 0;
}

void StreamState::poll() {
    if (first_unreported.load(std::memory_order_acquire) == 0) return;
    std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return;
    if (!status_unread) return conclude(lock, std::exchange(undelivered, {}));
    if (!queue || has_no_news() || capturing()) return;
    std::optional<bool> idle = queue->idle();
    if (!idle) {
        const Mark end{this, submitted};
        lock.unlock();
        idle = end.poll() && lock.try_lock() && submitted == end.ticket;
    }
    if (*idle) conclude(lock, collect());
}

void StreamState::settle_at_exit() noexcept {
    for (int tries = 0; first_unreported != 0 && tries < 1000; ++tries) {
        if (std::unique_lock lock(mutex, std::try_to_lock); lock) {
            try {
                const std::vector<std::string> lines = collect();
                lock.unlock();
                device.reporter.print(lines);
            } catch (...) {
                Outcome::failure(current_error());
            }
            return;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

void StreamState::expect_stray_report() {
    const std::lock_guard lock(mutex);
    expect_report(next_ticket());
}

uint32_t StreamState::number(Errand& errand) const {
    errand.began = submitted.load(std::memory_order_relaxed);
    return *errand.began % serial_count + 1;
}

void StreamState::doubt(Errand& errand, uint64_t ticket) {
    if (errand.began)
        least_began = std::min(least_began, *errand.began);
    else
        before_unnumbered = std::min(before_unnumbered, ticket - 1);
    if (!outcome) outcome = std::make_shared<Outcome>(device.weak_from_this(), this);
    if (errand.doubt.outcome != outcome) {
        if (errand.doubt.spoilt()) return;
        errand.doubt.outcome = outcome;
    }
    errand.doubt.ticket = ticket;
}

/// Serial numbers repeat, so this takes the earliest errand that could have had the tag's.
uint64_t StreamState::last_sound_ticket(uint32_t tag) const {
    const uint64_t serial = tag >> plan_bits;
    const uint64_t found = serial == 0 ? before_unnumbered
                           : least_began == UINT64_MAX
                               ? 0
                               : least_began + (serial - 1 + serial_count - least_began % serial_count) % serial_count;
    return found < submitted ? found : 0;
}

/// A failure behind the first is told only by the arrays that it spoilt, or else to stderr, unless it is the same.
void StreamState::keep_failure(std::shared_ptr<Outcome> found) {
    if (!failure)
        failure = std::move(found);
    else if (failure->error().diagnostics() == found->error().diagnostics())
        found->heard = true;
}

void StreamState::interrupt() noexcept {
    ++interrupts;
    if (uint32_t* word = watched_interrupts) ++std::atomic_ref(*word);
    if (!is_synchronous) return;
    stopping = true;
    uint32_t clear = 0;
    if (abi::Status* status = status_in_place())
        std::atomic_ref(status->failed).compare_exchange_strong(clear, interrupted);
}

std::pair<Address, uint32_t> StreamState::watch_interrupts() {
    const std::lock_guard lock(mutex);
    uint32_t& word = open_mailbox().interrupts;
    watched_interrupts = &word;
    return {address_of(word), std::atomic_ref(word).load()};
}

void StreamState::fail_interrupted(const Errand& errand) {
    abi::fail_at(errand.where != nullptr ? *errand.where : abi::Excerpt{}, was_interrupted);
}

/// Gives whether an interruption has left its traces, and clears them.
bool StreamState::take_interruption() {
    bool found = stopping && stopping.exchange(false);
    abi::Status* status = status_in_place();
    if (status != nullptr && std::atomic_ref(status->failed) == interrupted) {
        std::atomic_ref(status->failed) = 0;
        found = true;
    }
    return found;
}

bool StreamState::may_start(const Errand& errand) {
    take_interruption();
    if (interrupts != errand.interrupts) fail_interrupted(errand);
    return !errand.doubt.outcome;
}

void StreamState::examine(Errand& errand, bool reports) {
    const bool cut_short = take_interruption();
    if (abi::Status* status = status_in_place(); reports && status != nullptr) {
        if (const uint32_t failed = std::atomic_ref(status->failed); failed != 0 && failed != interrupted) {
            errand.doubt = {Outcome::failure(device.reporter.failure(*status))};
            keep_failure(errand.doubt.outcome);
            std::atomic_ref(status->failed) = 0;
        }
        // Lines move out before the buffer fills.
        if (status->printed_words > abi::print_capacity_words / 8) undelivered = collect();
    }
    if (cut_short) fail_interrupted(errand);
}

} // namespace krn::detail
