#include "runtime/drivers/cpu/launch.hpp"

#include "runtime/drivers/cpu/sanitizer.hpp"

#include <krn/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <future>
#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>
#include <sched.h>
#include <xmmintrin.h>

namespace krn::driver::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Waking other threads costs more than it saves on work shorter than this.
constexpr float least_shared_seconds = 10e-6F;
constexpr uint64_t least_shared_bytes = uint64_t{1} << 20;

/// A running launch looks this often at whether it should stop.
constexpr float seconds_between_looks = 1e-3F;
constexpr uint64_t most_groups_between_looks = 1024;

/// TBB cannot be used after a fork: its threads are gone, and may have held its locks.
bool is_forked = false;

/// Taken for a fork. The child never gives it back, or TBB would try to end the missing threads at exit, and abort.
struct Hold {
    tbb::task_scheduler_handle threads{tbb::attach()};
    tbb::task_arena arena{tbb::attach()};
};
constinit thread_local Hold* hold = nullptr;

[[maybe_unused]] const int watches_forks = pthread_atfork([] { hold = is_forked ? nullptr : new (std::nothrow) Hold; },
                                                          [] { delete hold; }, [] { is_forked = true; });

/// For a forked child. Pieces start in order, on threads that last only for this work and come only if it is long.
void spread_without_pool(uint64_t first, uint64_t end, uint64_t least,
                         const std::function<void(uint64_t, uint64_t)>& work) {
    constexpr uint64_t pieces_per_thread = 16;
    constexpr std::chrono::microseconds worth_a_thread{200};
    const uint64_t threads = thread_count();
    const uint64_t piece = std::max(least, (end - first) / (pieces_per_thread * threads));
    const uint64_t count = (end - first + piece - 1) / piece;
    std::atomic<uint64_t> next = 0;
    const auto take_piece = [&] {
        const uint64_t k = next++;
        if (k < count) work(first + k * piece, std::min(end, first + (k + 1) * piece));
        return k + 1 < count;
    };
    const auto take_all = [&] {
        while (take_piece()) continue;
    };
    const Clock::time_point start = Clock::now();
    if (!take_piece()) return;
    std::vector<std::future<void>> helpers;
    const uint64_t wanted =
        std::min<uint64_t>((Clock::now() - start) * (count - 1) / worth_a_thread, std::min(threads, count - 1));
    // With no thread to be had, a helper is deferred, and finds nothing left.
    while (helpers.size() + 1 < wanted)
        helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_all));
    take_all();
    for (std::future<void>& helper : helpers) helper.get();
}

/// Calls `work(first, end)` on pieces of the range. While it waits, the caller takes none of its program's tasks.
template <class Work> void spread(uint64_t first, uint64_t end, uint64_t least, const Work& work) {
    if (end - first <= least) return work(first, end);
    if (is_forked) return spread_without_pool(first, end, least, work);
    tbb::this_task_arena::isolate([&] {
        tbb::parallel_for(tbb::blocked_range<uint64_t>(first, end, least),
                          [&](const tbb::blocked_range<uint64_t>& piece) { work(piece.begin(), piece.end()); });
    });
}

/// The host program may flush subnormals or round otherwise; kernels do not.
class IeeeArithmetic {
public:
    IeeeArithmetic() {
        if (differs()) _mm_setcsr(standard);
    }
    IeeeArithmetic(const IeeeArithmetic&) = delete;
    ~IeeeArithmetic() {
        if (differs()) _mm_setcsr(saved);
    }

private:
    static constexpr unsigned standard = _MM_MASK_MASK;
    unsigned saved = _mm_getcsr();

    bool differs() const { return (saved & ~unsigned{_MM_EXCEPT_MASK}) != standard; }
};

void* thread_scratch(uint64_t bytes) {
    struct Scratch {
        void* block = nullptr;
        uint64_t bytes = 0;
        ~Scratch() { std::free(block); }
    };
    thread_local Scratch scratch;
    if (bytes <= scratch.bytes) return scratch.block;
    void* larger = nullptr;
    if (posix_memalign(&larger, abi::cpu::scratch_alignment, bytes) != 0)
        throw Error("error: out of memory: a group's variables need " + std::to_string(bytes) + " bytes");
    std::free(scratch.block);
    scratch.block = larger;
    scratch.bytes = bytes;
    return larger;
}

uint64_t count_of(Grid groups) { return uint64_t{groups[0]} * groups[1] * groups[2]; }

void run_range(const Function& function, Grid groups, const uint64_t* arguments, abi::cpu::Launch& launch,
               const std::atomic<bool>& stop, uint64_t first, uint64_t end) {
    const IeeeArithmetic arithmetic;
    void* scratch = thread_scratch(function.info.scratch_bytes);
    const float seconds = function.seconds_per_group.load(std::memory_order_relaxed);
    const uint64_t most = end - first == 1 || seconds * most_groups_between_looks <= seconds_between_looks
                              ? most_groups_between_looks
                              : 1 + static_cast<uint64_t>(seconds_between_looks / seconds);
    while (first < end && !stop.load(std::memory_order_relaxed)) {
        // Most grids have one row, and need no division.
        const uint64_t row = first < groups[0] ? 0 : first / groups[0];
        const uint64_t plane = row < groups[1] ? 0 : row / groups[1];
        const uint64_t x = first - row * groups[0];
        const uint64_t count = std::min({end - first, groups[0] - x, most});
        function.entry(arguments, &launch, scratch, x, x + count, row - plane * groups[1], plane);
        first += count;
    }
}

float seconds_since(Clock::time_point start) { return std::chrono::duration<float>(Clock::now() - start).count(); }

} // namespace

unsigned thread_count() {
    if (!is_forked) return static_cast<unsigned>(tbb::this_task_arena::max_concurrency());
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void run_groups(Function& function, Grid groups, const uint64_t* arguments, const std::atomic<bool>& stop) {
    abi::cpu::Launch launch{&stop};
    const auto run = [&](uint64_t first, uint64_t end) {
        run_range(function, groups, arguments, launch, stop, first, end);
    };
    const uint64_t total = count_of(groups);
    if (total <= 1) return run(0, total);

    // A launch that looks short starts on this thread, and stays there if its first group was indeed short.
    const auto is_short = [&](float seconds) { return seconds * static_cast<float>(total) < least_shared_seconds; };
    const Clock::time_point start = Clock::now();
    const uint64_t tried = is_short(function.seconds_per_group.load(std::memory_order_relaxed)) ? 1 : 0;
    if (tried != 0) run(0, tried);
    const bool alone = tried != 0 && is_short(seconds_since(start) / 4);
    spread(tried, total, alone ? total : 1, run);
    function.seconds_per_group.store(seconds_since(start) / static_cast<float>(total), std::memory_order_relaxed);
}

void run_observed(Function& function, Grid groups, const uint64_t* arguments, Sanitizer& sanitizer,
                  const std::atomic<bool>& stop) {
    abi::cpu::Launch launch{&stop, &sanitizer};
    for (uint64_t group = 0; group < count_of(groups) && !stop; ++group) {
        sanitizer.start_group();
        run_range(function, groups, arguments, launch, stop, group, group + 1);
    }
}

// A handler that waits for tasks of its own must not be given this launch's groups to run meanwhile.
void serve(abi::Mailbox* mailbox, uint32_t slot) {
    if (is_forked) return mailbox->serve(mailbox->server, slot);
    tbb::this_task_arena::isolate([&] { mailbox->serve(mailbox->server, slot); });
}

void copy_bytes(std::byte* to, const std::byte* from, uint64_t bytes) {
    const bool overlap = to < from + bytes && from < to + bytes;
    spread(0, bytes, overlap ? bytes : least_shared_bytes,
           [&](uint64_t first, uint64_t end) { std::memmove(to + first, from + first, end - first); });
}

void zero_bytes(std::byte* to, uint64_t bytes) {
    spread(0, bytes, least_shared_bytes,
           [&](uint64_t first, uint64_t end) { std::memset(to + first, 0, end - first); });
}

} // namespace krn::driver::cpu
