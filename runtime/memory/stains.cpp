#include "runtime/memory/stains.hpp"

#include "runtime/memory/buffer.hpp"

#include <pthread.h>
#include <thread>

namespace krn::detail {
namespace {

using abi::Access;

/// Room for this many is taken at once, so that later calls allocate nothing.
constexpr size_t usual_count = 4;
/// Beyond these counts a buffer's stains are merged, gaps and all, so that work on it stays cheap.
constexpr size_t most_pending_stains = 6;
constexpr size_t most_stains = 256;
/// A view in more pieces than this mends a stain only by covering all of it. The lesser count holds until a failure.
constexpr int64_t most_mended_runs = 1 << 22;
constexpr int64_t most_pending_runs = 64;

struct Source {
    Outcome* outcome;
    uint64_t ticket;
};

/// Each checked call on a GPU takes this lock, for a few instructions, so it costs just one atomic exchange.
class SpinLock {
public:
    void lock() {
        while (held.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { held.clear(std::memory_order_release); }

private:
    std::atomic_flag held;
};
constinit SpinLock mutex;

// Never destroyed, since handles may outlive every static object.
std::vector<Source>& sources = *new std::vector<Source>;
Stains* newest = nullptr;
size_t foreign_count = 0; ///< In the list.
uint64_t passes = 0;

View bytes_in(Extent extent) { return {extent.low, 1, 1, {static_cast<int64_t>(extent.bytes())}, {1}}; }

/// Gives whether the doubt is known to be spoilt, after which no other matters.
bool add_source(const Doubt& doubt) {
    const bool spoilt = doubt.spoilt();
    if (spoilt) sources.clear();
    const auto same = std::ranges::find(sources, doubt.outcome.get(), &Source::outcome);
    if (same == sources.end())
        sources.push_back({doubt.outcome.get(), doubt.ticket});
    else
        same->ticket = std::max(same->ticket, doubt.ticket);
    return spoilt;
}

void hold(auto& mutex) {
    if (!is_drivers_fork()) mutex.lock();
}

void let_go(auto& mutex) {
    if (!is_drivers_fork()) mutex.unlock();
}

} // namespace

// A fork takes the lock before it waits for `NoFork`s, since its handlers are added later. No holder of one comes here.
const bool Stains::watches_forks =
    in_each_child([] { ++generation; }) &&
    pthread_atfork([] { hold(mutex); }, [] { let_go(mutex); }, [] { let_go(mutex); }) == 0;

bool Stains::Stain::touches(const View& other) const {
    if (!share_a_byte(view, other)) return false;
    if (mended.empty() || count_runs(other, other) > most_mended_runs) return true;
    bool found = false;
    for_each_run(other, other, [&](Address low, Address, uint64_t bytes) {
        const Address high = low + bytes;
        for (auto gap = std::ranges::upper_bound(mended, low, {}, &Extent::high); low < high && !found; ++gap) {
            const bool last = gap == mended.end() || gap->low >= high;
            const Address end = last ? high : gap->low;
            found = low < end && share_a_byte(view, bytes_in({low, end}));
            if (last) break;
            low = gap->high;
        }
    });
    return found;
}

bool Stains::Stain::mend(const View& written, bool is_kernel) {
    const Extent span = extent_of(written);
    if (!span.meets(extent)) return false;
    if (span.bytes() == written.bytes() && span.low <= extent.low && extent.high <= span.high) return true;
    if (same_elements(written, view)) return true;
    // A call must not allocate for a failure that will most likely never come.
    const int64_t most = doubt.spoilt() ? most_mended_runs : is_kernel ? 0 : most_pending_runs;
    if (most == 0 || count_runs(written, written) > most) return false;
    std::vector<Extent> all = std::exchange(mended, {});
    for_each_run(written, written, [&](Address low, Address, uint64_t bytes) { all.push_back({low, low + bytes}); });
    std::ranges::sort(all, {}, &Extent::low);
    for (const Extent& piece : all) {
        if (mended.empty() || mended.back().high < piece.low) mended.push_back(piece);
        mended.back().high = std::max(mended.back().high, piece.high);
    }
    return count_runs(view, view) <= most && !touches(view);
}

Stains::~Stains() {
    if (!ever_joined.load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(mutex);
    leave();
}

void Stains::join() {
    if (joined != 0) return;
    ever_joined.store(true, std::memory_order_relaxed);
    joined = ++generation;
    foreign_count += foreign;
    older = std::exchange(newest, this);
    if (older != nullptr) older->newer = this;
}

void Stains::leave() {
    if (std::exchange(joined, 0) == 0) return;
    foreign_count -= foreign;
    if (older != nullptr) older->newer = newer;
    (newer != nullptr ? newer->older : newest) = older;
    older = newer = nullptr;
}

/// Drops the stains that have turned out sound, and looks for aliases among the buffers that are new to the list.
void Stains::refresh() {
    const auto prune = [](Stains& holder) {
        std::erase_if(holder.stains, [](const Stain& stain) { return stain.doubt.sound(); });
    };
    if (std::exchange(process, forks.load(std::memory_order_relaxed)) != process && writers.exchange(0) > 0)
        add(bytes_in(extent),
            *Outcome::failure(Error("error: another thread was writing this array when the process forked"), true),
            UINT64_MAX, true);
    prune(*this);
    const uint64_t now = generation.load(std::memory_order_relaxed);
    const uint64_t before = std::exchange(seen, now);
    if (before == now || (!foreign && foreign_count == 0)) return;
    for (Stains* next = newest; next != nullptr && next->joined > before;) {
        Stains& other = *std::exchange(next, next->older);
        if (&other == this) continue;
        prune(other);
        if (other.stains.empty())
            other.leave();
        else
            aliased |= other.extent.meets(extent);
    }
}

void Stains::rest() { quiet_at.store(stains.empty() && !aliased ? seen : 0, std::memory_order_release); }

void Stains::for_each_holder(const auto& visit) {
    visit(*this);
    if (!aliased) return;
    for (Stains* other = newest; other != nullptr; other = other->older)
        if (other != this && other->extent.meets(extent)) visit(*other);
}

void Stains::add(const View& view, Outcome& outcome, uint64_t ticket, bool anew) {
    size_t pending = 0;
    for (Stain& stain : stains) {
        pending += !stain.doubt.outcome->has_failed();
        if (stain.doubt.outcome.get() != &outcome || !same_elements(stain.view, view)) continue;
        stain.doubt.ticket = anew ? ticket : std::max(stain.doubt.ticket, ticket);
        stain.pass = passes;
        stain.mended.clear();
        return;
    }
    if (pending >= most_pending_stains || stains.size() >= most_stains) merge();
    stains.reserve(usual_count);
    stains.push_back({view, extent_of(view), {outcome.shared_from_this(), ticket}, passes});
    join();
}

/// Leaves one stain for each outcome that is not known, and if there are many, one for all the failures.
void Stains::merge() {
    const bool failures_too = stains.size() >= most_stains;
    for (auto kept = stains.begin(); kept != stains.end(); ++kept) {
        const auto absorb = [&](const Stain& other) {
            const bool alike = kept->doubt.outcome->has_failed()
                                   ? failures_too && kept->doubt.spoilt() && other.doubt.spoilt()
                                   : other.doubt.outcome == kept->doubt.outcome;
            // A source's outcome must outlive this pass.
            if (!alike || (other.doubt.outcome != kept->doubt.outcome &&
                           std::ranges::count(sources, other.doubt.outcome.get(), &Source::outcome) > 0))
                return false;
            kept->extent = {std::min(kept->extent.low, other.extent.low),
                            std::max(kept->extent.high, other.extent.high)};
            kept->view = bytes_in(kept->extent);
            kept->doubt.ticket = std::max(kept->doubt.ticket, other.doubt.ticket);
            kept->pass = std::max(kept->pass, other.pass);
            kept->mended.clear();
            return true;
        };
        stains.erase(std::remove_if(kept + 1, stains.end(), absorb), stains.end());
    }
}

bool Stains::all_quiet(std::span<const Use> uses) {
    return std::ranges::all_of(uses, [](const Use& use) { return use.buffer->stains.quiet(); });
}

void Stains::spread(std::span<const Use> uses, const Doubt& doubt, bool is_kernel) {
    if (doubt.sound() && all_quiet(uses)) return;
    const std::lock_guard lock(mutex);
    // A loop of checked calls on the same arrays only moves their stains on to the latest ticket.
    const auto repeats = [&](const Use& use) {
        const Stains& own = use.buffer->stains;
        if (own.quiet()) return use.access == Access::Read;
        if (own.aliased || own.seen != generation.load(std::memory_order_relaxed) || own.stains.size() != 1)
            return false;
        const Stain& only = own.stains[0];
        return only.doubt.outcome == doubt.outcome && only.doubt.ticket <= doubt.ticket &&
               (use.access == Access::Read || (only.mended.empty() && same_elements(only.view, *use.view)));
    };
    if (std::ranges::all_of(uses, repeats)) {
        for (const Use& use : uses)
            if (use.access != Access::Read) use.buffer->stains.stains[0].doubt.ticket = doubt.ticket;
        return;
    }
    for (const Use& use : uses)
        if (!use.buffer->stains.quiet()) use.buffer->stains.refresh();
    ++passes;
    sources.clear();
    sources.reserve(usual_count);
    bool spoilt = !doubt.sound() && add_source(doubt);
    for (const Use& use : uses) {
        if (use.access == Access::Out) continue;
        use.buffer->stains.for_each_holder([&](const Stains& holder) {
            for (const Stain& stain : holder.stains)
                if (!spoilt && stain.touches(*use.view)) spoilt = add_source(stain.doubt);
        });
    }
    for (const Use& use : uses) {
        if (use.access == Access::Read || use.view->bytes() == 0) continue;
        // A known failure replaces the stains that it covers, or they would pile up.
        const bool anew = use.access == Access::Out || spoilt;
        for (const auto& [outcome, ticket] : sources) use.buffer->stains.add(*use.view, *outcome, ticket, anew);
        if (!anew) continue;
        use.buffer->stains.for_each_holder([&](Stains& holder) {
            for (size_t k = holder.stains.size(); k-- > 0;)
                if (holder.stains[k].pass != passes && holder.stains[k].mend(*use.view, is_kernel))
                    holder.stains.erase(holder.stains.begin() + static_cast<ptrdiff_t>(k));
        });
    }
    for (const Use& use : uses) use.buffer->stains.rest();
}

Doubt Stains::unheard(std::span<const Use> uses) {
    Doubt found;
    if (all_quiet(uses)) return found;
    const std::lock_guard lock(mutex);
    for (const Use& use : uses) {
        Stains& own = use.buffer->stains;
        own.refresh();
        own.for_each_holder([&](const Stains& holder) {
            for (const Stain& stain : holder.stains)
                if (use.access != Access::Out && stain.doubt.spoilt() && !stain.doubt.outcome->heard &&
                    stain.touches(*use.view))
                    found = stain.doubt;
        });
        own.rest();
    }
    return found;
}

void Stains::require_sound(const View& view) {
    if (quiet()) return;
    std::vector<Doubt> doubts;
    {
        const std::lock_guard lock(mutex);
        refresh();
        for_each_holder([&](const Stains& holder) {
            for (const Stain& stain : holder.stains)
                if (stain.touches(view)) doubts.push_back(stain.doubt);
        });
        rest();
    }
    for (const Doubt& doubt : doubts) {
        while (!doubt.sound() && !doubt.spoilt()) doubt.outcome->await();
        if (!doubt.spoilt()) continue;
        if (!doubt.outcome->heard) doubt.outcome->raise();
        std::vector<Diagnostic> earlier = doubt.outcome->error().diagnostics();
        earlier.back().notes.push_back({{}, "this earlier failure spoilt the array, which must be written anew"});
        throw abi::error_of(std::move(earlier));
    }
}

} // namespace krn::detail
