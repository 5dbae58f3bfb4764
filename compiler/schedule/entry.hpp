// One function of device code, and how the host starts it.
#pragma once

#include "compiler/schedule/task.hpp"

namespace krn::schedule {

class Emitter;
struct Job;

/// A thread takes `width` neighbours in one access, which must divide each of the host's `multiples`.
struct Vectors {
    uint32_t width = 1;
    Values multiples;
};

/// What a schedule makes of a job.
struct Launch {
    uint32_t threads = 1; ///< In a group.
    Values groups;        ///< Along up to three dimensions.
    std::function<void(Emitter&)> emit;
    Vectors vectors;
    /// Host values that steer the code: logarithms of numbers of threads, and then counts from 1 up, and pointers.
    Values bits;
    Values knobs;
    Value pieces = nullptr; ///< Into how many each row is cut.
    /// Its threads never wait for each other, so on every target one that fails a check simply ends.
    bool threads_end_alone = false;
    /// Those that follow it, and take the work that it leaves.
    std::vector<Launch> sequels;
};

struct Entry {
    std::shared_ptr<const Task> task;
    Launch launch;
    std::string symbol;
    std::string name;                     ///< Of its fused group, as users name that to pick a schedule: `softmax.1`.
    std::string schedule;                 ///< As users write it.
    std::string summary;                  ///< The same in words.
    uint32_t threads = 1;                 ///< In a group.
    bool narrow = true;                   ///< Its offsets fit 32 bits.
    bool is_sequel = false;               ///< Its work is counted with the launch before.
    Values arguments;                     ///< The host's values, in the order of the entry's parameters.
    std::unordered_set<Value> recomputed; ///< Host values that it computes from those.
    std::unordered_set<Value> small;      ///< Arguments that a narrow entry knows to be below `narrow_limit`.
    bool reports = false;
    bool allocates = false;
    bool calls_host = false;
};

/// The host's test that the job's offsets, and the values in `bounded`, fit 32 bits.
Value fits_32_bits(const Job& job, Values bounded = {});
/// Writes the host's step that starts entry `number`, and gives that entry.
Entry start(const Job& job, Launch launch, size_t number);
/// The code of one entry, before any proof or optimisation.
ir::Function build_entry(const Kernel& kernel, const Entry& entry);

} // namespace krn::schedule
