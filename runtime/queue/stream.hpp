// A driver's queue, with its status buffer and a count of how far its work has come.
// No stream's lock is ever held while another's is taken, or while memory is taken from a pool.
#pragma once

#include "runtime/abi/status.hpp"
#include "runtime/memory/view.hpp"
#include "runtime/queue/handler_scope.hpp"
#include "runtime/queue/outcome.hpp"

#include <krn/krn.hpp>

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

namespace krn::detail {

struct Frame;
class Tracker;

/// For destructors, and work that may be left undone. A device that has broken says so again at its next use.
void ignoring_errors(const auto& action) noexcept {
    try {
        action();
    } catch (...) {
        return;
    }
}

/// The point at which a stream has done its first `ticket` pieces of work.
struct Mark {
    StreamState* stream = nullptr;
    uint64_t ticket = 0;

    /// As far as is known without asking the driver.
    bool reached() const;
    /// Asks the driver, but never waits.
    bool poll() const;
    /// Leaves any failure for the stream's next `synchronize`.
    void wait() const;
    /// It is not known to be reached, and its stream is being captured.
    bool is_hidden() const;
};

/// One call, or one run of a graph, as its stream sees it.
struct Errand {
    uint32_t interrupts = 0;       ///< The stream's count when it began.
    std::optional<uint64_t> began; ///< The ticket that its launches' serial number comes from, if they have one.
    Doubt doubt;                   ///< Of its own launches.
    bool wrote = false;            ///< It may have changed an array.
    const abi::Excerpt* where = nullptr;
    Tracker* tracker = nullptr; ///< If the device has observers.
};

/// Memory for the runtime's own use, outside the pools and their limit.
class Allocation {
public:
    Allocation(DeviceState& device, uint64_t bytes, driver::Memory kind);
    Allocation(const Allocation&) = delete;
    ~Allocation() { driver.release(address, kind); }

    template <class T> T* as() const { return reinterpret_cast<T*>(address); }

    driver::Driver& driver;
    const driver::Memory kind;
    const uint64_t bytes;
    const Address address;
};

/// A lock whose holder may wait for the device, and which that device's handlers are therefore refused.
class StreamMutex {
public:
    explicit StreamMutex(const driver::Driver& driver) : driver(driver) {}

    void lock() {
        HandlerScope::forbid(driver);
        mutex.lock();
    }
    bool try_lock() { return HandlerScope::of(driver) == nullptr && mutex.try_lock(); }
    void unlock() { mutex.unlock(); }

private:
    const driver::Driver& driver;
    LongMutex mutex;
};

/// It lives as long as its device, so that marks stay valid, and serves one handle after another.
class StreamState {
public:
    explicit StreamState(DeviceState& device);
    ~StreamState();

    DeviceState& device;
    StreamState* older = nullptr; ///< The next in the device's list.

    /// `borrowed` says that the queue is a caller's stream, which holds work that was never counted here.
    void attach(std::unique_ptr<driver::Queue> new_queue, bool borrowed);
    /// Finishes, leaves any failure to the arrays that it spoilt, and lets a borrowed queue go. Gives whether it still
    /// has a queue.
    bool detach() noexcept;

    /// In a forked child of the CPU's stream: forgets whatever the parent's threads were doing, and its reports.
    void inherit();

    /// Calls `action` with the queue, as one piece of work that runs no kernel.
    Mark submit(const auto& action) {
        const std::lock_guard lock(mutex);
        const uint64_t ticket = next_ticket();
        action(*queue);
        return {this, ticket};
    }
    /// The same for kernels. `reports` says that they may write the status buffer, and `sounds_alarm` that the host
    /// would then hear of it.
    Mark run(Errand& errand, bool reports, const auto& action, bool sounds_alarm = false) {
        const std::lock_guard lock(mutex);
        const uint64_t ticket = next_ticket();
        if (is_synchronous && !may_start(errand)) return {this, ticket};
        if (reports) expect_report(errand, ticket, sounds_alarm);
        errand.wrote = true;
        action(*queue);
        if (is_synchronous) examine(errand, reports);
        return {this, ticket};
    }
    /// Waits for the work so far, and calls `action` with the queue and an empty status. If that gives false, the work
    /// leaves no report and has changed nothing; if it throws, only its printed lines.
    bool attempt(Errand& errand, const std::function<bool(driver::Queue&)>& action);
    void copy(Address to, Address from, uint64_t bytes);
    void zero(Address to, uint64_t bytes);

    Errand new_errand() const { return {.interrupts = interrupts.load()}; }
    /// Gives the errand a serial number, by which a report tells it from the errands before it.
    uint32_t number(Errand& errand) const;
    /// Safe in a signal handler.
    void interrupt() noexcept;
    /// The address of a word of the host's that `interrupt` changes, for the device to read, and its value now.
    std::pair<Address, uint32_t> watch_interrupts();
    void require_uninterrupted(const Errand& errand) const {
        if (interrupts.load(std::memory_order_relaxed) != errand.interrupts) fail_interrupted(errand);
    }

    /// Whether it is a caller's stream, whose work now goes into the caller's graph. The asker holds its handle or
    /// lock.
    bool capturing() const { return is_borrowed.load(std::memory_order_relaxed) && queue->capturing(); }
    /// The same for any asker. False if another thread is using the stream.
    bool seen_capturing();
    void refuse_capture() const;

    /// The end of the work so far.
    Mark mark();
    /// Later work starts after `other`.
    void follow(const Mark& other);

    /// Waits for the work so far and delivers its printed lines. A failure is kept.
    void settle();
    /// As `settle`, and throws the failure.
    void synchronize();
    /// Synchronizes if that needs no wait.
    void poll();
    /// Settles if any work may have reported, unless another thread keeps the stream for long.
    void settle_at_exit() noexcept;
    /// Work that was never counted here has written the status buffer.
    void expect_stray_report();
    /// Synchronizes if work up to `ticket` may have reported something.
    void report_up_to(uint64_t ticket);
    /// Synchronizes, and gives up to 8 bytes of device memory.
    uint64_t read(Address from, unsigned bytes);

    Address status() {
        const Address address = status_address.load(std::memory_order_acquire);
        return address != 0 ? address : create_status();
    }

    // Transfers of pageable memory, in stream order. `upload` returns once `from` may change, `download` when done.
    void upload(Address to, const std::byte* from, uint64_t bytes);
    void download(std::byte* to, Address from, uint64_t bytes);

    /// Working space kept from one call to the next.
    std::atomic<Frame*> spare_frame = nullptr;

private:
    friend Mark;
    friend EventState;

    static constexpr uint64_t least_staging_bytes = 64 << 10;

    struct Mailbox {
        abi::Status status;  ///< A copy.
        uint64_t word;       ///< What `read` fetches.
        uint32_t alarm;      ///< See `abi::Status::alarm`.
        uint32_t interrupts; ///< See `watch_interrupts`.
        Address alarm_place; ///< Its address, for the status buffer to copy.
    };

    struct Staging {
        std::optional<Allocation> memory;
        std::unique_ptr<driver::Event> event;
        bool busy = false;
        void wait();
    };

    uint64_t next_ticket() {
        const uint64_t ticket = submitted.load(std::memory_order_relaxed) + 1;
        submitted.store(ticket, std::memory_order_relaxed);
        return ticket;
    }
    void expect_report(uint64_t ticket, bool sounds_alarm = false) {
        may_report_silently |= !sounds_alarm;
        status_unread = true;
        if (first_unreported.load(std::memory_order_relaxed) == 0) first_unreported.store(ticket);
    }
    void expect_report(Errand& errand, uint64_t ticket, bool sounds_alarm = false) {
        expect_report(ticket, sounds_alarm);
        if (!is_synchronous) doubt(errand, ticket);
    }
    void doubt(Errand& errand, uint64_t ticket);
    uint64_t last_sound_ticket(uint32_t tag) const;
    void keep_failure(std::shared_ptr<Outcome> found);
    // The CPU's work is done when its queue returns, so the host reads the status in place around each launch.
    bool may_start(const Errand& errand);
    void examine(Errand& errand, bool reports);
    bool take_interruption();
    [[noreturn]] static void fail_interrupted(const Errand& errand);
    abi::Status* status_in_place() const { return reinterpret_cast<abi::Status*>(status_address.load()); }
    void advance(uint64_t ticket);
    void finish();
    Address create_status();
    Mailbox& open_mailbox();
    bool has_no_news();
    std::vector<std::string> collect();
    void conclude(std::unique_lock<StreamMutex>& lock, std::span<const std::string> lines);
    Staging& stage(uint64_t bytes);

    std::atomic<uint64_t> submitted = 0;
    std::atomic<uint64_t> completed = 0;
    std::atomic<uint64_t> first_unreported = 0; ///< 0 when there is none.
    std::atomic<Address> status_address = 0;
    std::atomic<bool> is_borrowed = false;
    const bool is_synchronous;
    std::atomic<uint32_t> interrupts = 0;
    std::atomic<uint32_t*> watched_interrupts = nullptr;
    std::atomic<bool> stopping = false; ///< The CPU's running launch is to end.

    StreamMutex staging_mutex; ///< Taken before `mutex`.
    std::array<Staging, 2> staging;
    size_t next_staging = 0;

    StreamMutex mutex;
    std::unique_ptr<Allocation> status_buffer;
    std::optional<Allocation> mailbox; ///< Pinned.
    std::optional<Allocation> printed;
    bool status_unread = false;
    bool may_report_silently = false; ///< Some of the unread work sounds no alarm.
    std::shared_ptr<Outcome> outcome; ///< Of the checked work since the last failure, if there is any.
    // Of the checked work that is unread: the least `began`, and the last ticket before any that has none.
    uint64_t least_began = UINT64_MAX;
    uint64_t before_unnumbered = UINT64_MAX;
    std::shared_ptr<Outcome> failure; ///< The first that no wait has thrown.
    std::vector<std::string> undelivered;
    std::unique_ptr<driver::Event> probe;
    uint64_t probe_ticket = 0; ///< 0 when the probe is not in the queue.
    std::unique_ptr<driver::Queue> queue;
};

inline bool Mark::reached() const { return stream->completed.load(std::memory_order_acquire) >= ticket; }

} // namespace krn::detail
