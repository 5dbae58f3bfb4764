#include "runtime/memory/pool.hpp"

#include "runtime/abi/text.hpp"

#include <bit>
#include <charconv>
#include <future>

namespace krn::detail {
namespace {

constexpr uint64_t smallest_block = 256;
constexpr uint64_t mebibyte = 1 << 20;
/// The cache may hold twice the peak of use, and this much more.
constexpr uint64_t cache_allowance = 64 * mebibyte;
/// How many blocks of one size are tried in search of one that needs no wait.
constexpr size_t search_depth = 16;

/// `unit` is a power of two.
uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) & -unit; }

uint64_t exact_size(uint64_t bytes) { return round_up(std::max<uint64_t>(bytes, 1), smallest_block); }

/// Four sizes for each power of two, but never more than 2 MiB apart.
uint64_t size_class(uint64_t bytes) {
    return round_up(exact_size(bytes), std::clamp(std::bit_floor(bytes) / 4, smallest_block, 2 * mebibyte));
}

uint64_t largest_suitable(uint64_t bytes) { return size_class(bytes) + size_class(bytes) / 8; }

std::string in_words(uint64_t bytes) {
    if (bytes < mebibyte) return abi::counted(bytes, "byte");
    return abi::concatenate(bytes, " bytes (", bytes / mebibyte + (bytes % mebibyte >= mebibyte / 2), " MiB)");
}

/// A driver may wait for the device before it allocates, so a handler asks on another thread, and can give up.
Address allocate(driver::Driver& driver, uint64_t bytes, driver::Memory kind) {
    constexpr std::chrono::seconds patience{10};
    if (HandlerScope::of(driver) == nullptr) return driver.allocate(bytes, kind);
    const auto answer =
        std::async(std::launch::async, [&driver, bytes, kind] { return driver.allocate(bytes, kind); }).share();
    if (answer.wait_for(patience) == std::future_status::ready) return answer.get();
    HandlerScope::outside(driver, [&driver, answer, kind] {
        if (answer.get() != 0) driver.release(answer.get(), kind);
    });
    abi::fail("the driver does not allocate while a kernel waits for the host: make the array before the call");
}

} // namespace

bool Block::suits(uint64_t wanted) const { return wanted <= bytes && bytes <= largest_suitable(wanted); }

void Block::retire_users() {
    if (users.empty()) return;
    pending.clear();
    for (StreamState* user : users) pending.push_back(user->mark());
    users.clear();
}

bool Block::ready_for(const StreamState* stream) const {
    return std::ranges::all_of(pending, [&](const Mark& mark) { return mark.stream == stream || mark.reached(); });
}

Pool::Pool(driver::Driver& driver, std::string label, uint64_t limit) : driver(driver), label(std::move(label)) {
    counts.limit = limit;
}

Pool::~Pool() { flush(); }

std::unique_ptr<Block> Pool::take(uint64_t bytes, driver::Memory kind, const StreamState* stream) {
    bool bloated = false;
    {
        const std::lock_guard lock(mutex);
        ++counts.allocations;
        if (bytes > std::min<uint64_t>(counts.limit, INT64_MAX)) exhausted(bytes, "");
        if (auto block = reuse(bytes, kind, stream)) return block;
        bloated = counts.cached > 2 * counts.peak + cache_allowance;
    }
    if (bloated) flush();
    return create(bytes, kind);
}

std::unique_ptr<Block> Pool::reuse(uint64_t bytes, driver::Memory kind, const StreamState* stream) {
    const Cache::key_type largest{kind, largest_suitable(bytes)};
    for (auto at = cache.lower_bound({kind, bytes}); at != cache.end() && at->first <= largest; ++at) {
        auto& blocks = at->second;
        const auto end = blocks.rbegin() + static_cast<ptrdiff_t>(std::min(blocks.size(), search_depth));
        auto found = std::find_if(blocks.rbegin(), end, [&](const auto& block) { return block->ready_for(stream); });
        if (found == end && stream == nullptr && HandlerScope::of(driver) == nullptr) found = blocks.rbegin();
        if (found == end) continue;
        std::unique_ptr<Block> block = std::move(*found);
        blocks.erase(std::next(found).base());
        counts.cached -= block->bytes;
        counts.used += block->bytes;
        counts.peak = std::max(counts.peak, counts.used);
        return block;
    }
    return nullptr;
}

/// Counts a new block as used, and gives its size.
uint64_t Pool::reserve(uint64_t bytes) {
    for (;; flush()) {
        const std::lock_guard lock(mutex);
        const uint64_t room = counts.limit - counts.used;
        if (bytes > room) exhausted(bytes, "");
        const uint64_t size = size_class(bytes) <= room ? size_class(bytes) : std::min(exact_size(bytes), room);
        if (size == 0) exhausted(bytes, "");
        if (size > room - counts.cached) {
            if (HandlerScope::of(driver) == nullptr) continue;
            exhausted(bytes, ", and cached memory cannot be given back during a host call");
        }
        counts.used += size;
        return size;
    }
}

std::unique_ptr<Block> Pool::create(uint64_t bytes, driver::Memory kind) {
    auto block = std::make_unique<Block>();
    block->kind = kind;
    block->bytes = reserve(bytes);
    try {
        block->address = allocate(driver, block->bytes, kind);
        if (block->address == 0) {
            flush();
            block->address = allocate(driver, block->bytes, kind);
        }
    } catch (...) {
        const std::lock_guard lock(mutex);
        counts.used -= block->bytes;
        throw;
    }
    const std::lock_guard lock(mutex);
    if (block->address == 0) {
        counts.used -= block->bytes;
        exhausted(bytes, ", but the system has no more to give");
    }
    ++counts.driver_allocations;
    counts.peak = std::max(counts.peak, counts.used);
    return block;
}

void Pool::give(std::unique_ptr<Block> block) noexcept {
    block->retire_users();
    const std::lock_guard lock(mutex);
    counts.used -= block->bytes;
    counts.cached += block->bytes;
    auto& blocks = cache[{block->kind, block->bytes}];
    blocks.push_back(std::move(block));
}

void Pool::flush() {
    if (HandlerScope::of(driver) != nullptr) return;
    // A second caller must not go on until the first one's blocks are really gone.
    const std::lock_guard only(flushing);
    Cache taken;
    {
        const std::lock_guard lock(mutex);
        taken.swap(cache);
        // In a forked child, the count may include blocks that a thread of the parent was releasing.
        counts.cached = 0;
        for (const auto& [key, blocks] : taken) counts.cached += key.second * blocks.size();
    }
    for (const auto& [key, blocks] : taken) {
        for (const auto& block : blocks) {
            for (const Mark& mark : block->pending) ignoring_errors([&] { mark.wait(); });
            driver.release(block->address, block->kind);
            const std::lock_guard lock(mutex);
            counts.cached -= block->bytes;
        }
    }
}

MemoryStatistics Pool::statistics() const {
    const std::lock_guard lock(mutex);
    return counts;
}

void Pool::exhausted(uint64_t bytes, std::string_view cause) const {
    const std::string limit = counts.limit == UINT64_MAX ? "" : " of a limit of " + in_words(counts.limit);
    abi::fail("out of ", label, ": ", in_words(bytes), " requested, with ", in_words(counts.used), " in use", limit,
              cause);
}

uint64_t memory_limit(uint64_t capacity) {
    if (capacity == 0) capacity = UINT64_MAX;
    const char* variable = std::getenv("KRN_MEMORY_LIMIT");
    const std::string_view text = variable == nullptr ? "" : variable;
    if (text.empty()) return capacity;
    uint64_t count = 0;
    const auto [rest, fault] = std::from_chars(text.data(), text.data() + text.size(), count);
    const std::string_view suffix = text.substr(rest - text.data());
    const size_t unit = suffix.size() == 1 ? std::string_view("KMGkmg").find(suffix) : std::string_view::npos;
    if (fault != std::errc() || (!suffix.empty() && unit == std::string_view::npos))
        abi::fail("KRN_MEMORY_LIMIT is `", text, "`: give bytes, or a whole number with K, M or G, such as 256M");
    const unsigned shift = suffix.empty() ? 0 : 10 * (unit % 3 + 1);
    return count > capacity >> shift ? capacity : count << shift;
}

} // namespace krn::detail
