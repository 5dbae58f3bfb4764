// Which elements a failure has spoilt, or may yet turn out to have. What is computed from them is stained in turn, as
// its work is queued, so the host needs no wait to follow a failure through other streams and devices.
#pragma once

#include "runtime/memory/view.hpp"
#include "runtime/queue/outcome.hpp"

namespace krn::detail {

class Buffer;

/// What one piece of work does with an array.
struct Use {
    Buffer* buffer;
    const View* view;
    abi::Access access; ///< `Out` writes it anew.
    bool fills = false; ///< Every element is sure to be written.
};

/// Of one buffer. They also count for any other that wraps the same memory, while this one lives.
class Stains {
public:
    Stains(Extent extent, bool foreign) : extent(extent), foreign(foreign) {}
    Stains(const Stains&) = delete;
    ~Stains();

    /// Notes work that has been queued: what it writes is sound only if `doubt` and all that it reads are.
    static void spread(std::span<const Use> uses, const Doubt& doubt, bool is_kernel);
    /// A failure that nobody has heard, in what the work would read.
    static Doubt unheard(std::span<const Use> uses);

    /// Throws the failure that has spoilt any of the view, after waiting for the work that may have.
    void require_sound(const View& view);

    /// The CPU's calls that are writing this memory. A forked child finds it spoilt if there were any.
    std::atomic<int32_t> writers = 0;

private:
    struct Stain {
        View view;
        Extent extent;
        Doubt doubt;
        uint64_t pass = 0;          ///< The latest `spread` that set it.
        std::vector<Extent> mended; ///< Written anew since: in order, and apart.

        bool touches(const View& other) const;
        /// Gives whether nothing of it is left.
        bool mend(const View& written, bool is_kernel);
    };

    static bool all_quiet(std::span<const Use> uses);
    bool quiet() const {
        return quiet_at.load(std::memory_order_acquire) == generation.load(std::memory_order_relaxed);
    }
    void refresh();
    void rest();
    void for_each_holder(const auto& visit);
    void add(const View& view, Outcome& outcome, uint64_t ticket, bool anew);
    void merge();
    void join();
    void leave();

    /// Grows when a buffer joins the list of those with stains, and at a fork.
    static inline constinit std::atomic<uint64_t> generation = 1;
    static const bool watches_forks;

    const Extent extent;
    const bool foreign;
    std::atomic<uint64_t> quiet_at = 0; ///< The generation in which it was seen to have no stain, and no alias.
    std::atomic<bool> ever_joined = false;

    // The rest is under one lock for all buffers.
    std::vector<Stain> stains;
    uint32_t process = forks.load(std::memory_order_relaxed);
    uint64_t seen = 0;    ///< The generation up to which it has looked for aliases.
    bool aliased = false; ///< A buffer in the list may share its memory.
    uint64_t joined = 0;  ///< The generation that it began, or 0 outside the list.
    Stains* older = nullptr;
    Stains* newer = nullptr;
};

} // namespace krn::detail
