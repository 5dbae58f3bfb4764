// What the files of Rows share: the choice among its ways, their limits and launches, and the device's code.
#pragma once

#include "compiler/schedule/emit/run.hpp"
#include "compiler/schedule/emit/sweeps.hpp"
#include "compiler/schedule/job.hpp"

namespace krn::schedule {

/// Shared memory that a parked row leaves for joining totals.
constexpr uint64_t spare_bytes = 4096;
/// A shorter band moves too many totals for the reads that it saves, and a longer one's plain sums lose accuracy.
constexpr int64_t shortest_band = 8;
constexpr int64_t longest_band = 256;
/// Of a row, in each thread's registers, if a processor is to hold a thousand threads.
constexpr uint32_t most_held_words = 32;

/// Each set is the loads of one element in several sweeps.
using RepeatedLoads = std::vector<std::vector<const Instr*>>;

RepeatedLoads repeated_loads(const Job& job);
/// For each column.
uint64_t parked_bytes(const Job& job);
/// The registers in which a thread keeps its share of a row.
uint32_t held_words(const Job& job, const Rows& rows);
/// Whether it has so many sweeps, through which a team may hold its row. That reads past the end of the row by
/// repeating its last element, which must be harmless.
bool may_hold(const Job& job, size_t least_sweeps = 2);
/// Whether a thread may hold several rows.
bool may_deepen(const Job& job);
/// Whether the groups of a cluster are sure to end together.
bool may_cluster(const Job& job);
/// The widest vectors of the dense arrays, if rows that start anywhere can be peeled to fit those.
uint32_t peeled_width(const Job& job);

/// What the sweeps over a row do.
struct RowWork {
    explicit RowWork(const Job& job);

    size_t sweeps = 0;
    size_t instructions = 0;
    bool has_effects = false;
    bool relies = false;    ///< On totals, in any stage after the first sweep.
    bool may_repeat = true; ///< A GPU's thread past the end may run them again at the last element.
};

struct RowCode {
    Rows schedule;
    size_t across;
    Value team_bits; ///< The host's, if the team adapts.
    Cut cut;
    /// The first of each set leaves its value in shared memory, where the others find it.
    RepeatedLoads parked;
    uint32_t registers = 0;
    std::optional<Run> all_rows; ///< If a thread takes several.
    Value band = nullptr; ///< The host's count of the rows that a team takes, if it keeps the totals of their columns.
    Values partials;      ///< Where it leaves those.
    bool prefetches = false; ///< Each row of a band asks for the next.

    void operator()(Emitter& e) const;
};

} // namespace krn::schedule
