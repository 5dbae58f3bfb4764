// A task on a machine: what every kind of schedule asks, and what it answers.
#pragma once

#include "compiler/schedule/entry.hpp"
#include "compiler/schedule/schedules.hpp"
#include "runtime/abi/traits.hpp"

#include <bit>

namespace krn::schedule {

/// Threads in a group, where nothing speaks for another number.
constexpr uint32_t block_threads = 256;
/// The most instructions, before any are folded away, of a body that is unrolled and of all its copies.
constexpr int64_t largest_unrolled_body = 200;
constexpr int64_t largest_unrolled = 16000;
/// Likewise of a body that is repeated for each element of a vector.
constexpr size_t largest_vector_body = 600;

struct Job {
    Job(Kernel& kernel, Builder& b, Accesses& accesses, std::shared_ptr<const Task> owned);

    Kernel& kernel;
    Builder& b;
    Accesses& accesses;
    const std::shared_ptr<const Task> owned;
    const Task& task;
    const abi::Capabilities& target;
    const abi::MachineModel& machine;
    bool narrow = true;     ///< Its offsets fit 32 bits.
    bool in_pieces = false; ///< Its rows are cut, and its reductions leave their results in `partials`.
    Values partials;
    bool joins = false;           ///< It reduces such results.
    bool online = false;          ///< It is a group's form with fewer sweeps, or a part of that.
    bool has_online_form = false; ///< Such a form takes its rows, if they are too long to hold.

    /// The axis that best follows memory, among the reduced ones if there are any, and another that is not reduced.
    size_t across = 0;
    size_t down = 0;
    // Of a task with reductions.
    Value rows = nullptr;
    Value length = nullptr;       ///< Of a whole row.
    Value down_columns = nullptr; ///< Whether neighbouring threads had better take neighbouring rows.

    Value extent(size_t axis) const { return task.axes[axis].extent; }
    /// All the accesses, but for those of values that stay in registers.
    std::vector<const Access*> in_memory() const;
    /// How many scalars an access moves at each step along an axis, if that is a constant.
    std::optional<int64_t> step_of(const Access& access, size_t axis) const;
    /// The axis along which an access goes on where a whole run along `axis` ends, or else `axis`.
    size_t continuation(const Access& access, size_t axis) const;
    /// Whether its position counts through all the axes as one run.
    bool is_dense(const Access& access) const;
    /// The device's count, times `each`.
    Value processors(int64_t each) const;
    /// At most `wanted` threads, and a power of two. A core runs one vector of them.
    uint32_t group_of(uint32_t wanted) const;
    /// The least number of bits, up to `most`, that can count this many things.
    Value bits_for(Value count, Value most) const;
    /// The widest aligned accesses along an axis, of at most `most` elements.
    Vectors vectors_along(size_t axis, uint32_t most = 8) const;
    Value is_aligned(const Vectors& vectors) const;
    /// Why a group cannot have this many threads, each with accesses of `width` along `axis`, or nothing.
    std::string_view refusal(uint32_t threads, uint32_t width = 1, size_t axis = 0) const;
    /// How many axes of a Task's `window`, which have constant extents, may go without a loop if a thread takes so many
    /// rows. Also gives the number of their points.
    std::pair<uint32_t, int64_t> window(int64_t thread_rows, bool leading = false) const;
};

struct Candidate {
    Schedule schedule;
    /// The host's test that it beats those after it. Without one, it runs only if it is asked for.
    std::function<Value(Job&)> pays = {};
};

/// Whether a core had better take one point at a time than a vector of them.
bool prefers_scalars(const Job& job);

inline Value always(Job& job) { return job.b.boolean(true); }
inline bool is_power_of_two(uint32_t value, uint32_t least, uint32_t most) {
    return std::has_single_bit(value) && value >= least && value <= most;
}

} // namespace krn::schedule
