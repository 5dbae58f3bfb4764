// A loop of the host's, reversed from checkpoints. Griewank's binomial rule places them, for any number of trips and as
// many checkpoints as memory allows. If a trip has dear steps, the last trips also keep their results on a *tape*.
#pragma once

#include "compiler/array/gradients/reverse/kept.hpp"
#include "compiler/array/gradients/reverse/state.hpp"

namespace krn::array {

class ReversedLoop {
public:
    /// Appends the loop, and with it the first checkpoints. `saved` has all of each root that the loop reads and
    /// writes.
    ReversedLoop(Shadows& shadows, Instr* loop, const std::vector<Saved>& saved);

    /// Appends the way back. `reverse` is given a copy of each trip, from the last one, in the state that it began in.
    void emit_reverse(const std::function<void(const Block&)>& reverse);

private:
    /// A root that each trip writes a slab of its own of. No checkpoint holds it, since it holds its own past.
    struct History {
        Saved first;
        size_t dimension;
        Value origin;
        int64_t direction;
    };
    struct Carried {
        Saved first;
        /// Another that has, before each trip, what this one has after it. The two share one array of checkpoints, in
        /// which this one needs none of its own one trip after the other's.
        const Carried* heir_of = nullptr;
        Memory checkpoints = {};
        Value first_slot = nullptr;
    };

    Shadows& shadows;
    Kernel& kernel;
    Builder& b;
    Instr* const loop;
    const Block trip;
    const Touches touches;
    const SavedVariables variables;
    std::vector<History> histories;
    std::vector<Carried> carried;
    Value trips = nullptr;
    Value room = nullptr; ///< How many checkpoints there may be.
    std::optional<Kept> taped;
    Value tape = nullptr;
    Value tape_trips = nullptr; ///< How many it has room for.
    Value trip_bytes = nullptr;
    // The host's Variables.
    Value top = nullptr;                       ///< The last checkpoint's place. They form a stack.
    Value times = nullptr;                     ///< The trip that each is the start of.
    std::vector<std::pair<Value, Value>> kept; ///< Each that the loop assigns, and its values at the checkpoints.
    std::unordered_map<const Instr*, Value> revived;

    bool has_state() const { return !carried.empty() || !kept.empty(); }
    void sort_roots(const std::vector<Saved>& saved);
    void prepend(const Builder::Body& steps);
    void allocate();
    Value advance(Value length, Value free);
    void find_heirs();
    Value slot_for(const Carried& each, Value slot);
    void store(Value slot, bool is_one_trip_on = false);
    void store_variables(Value slot, Value time, const std::unordered_map<const Instr*, Value>& from);
    void load(Value slot);
    void rewind(Value from, Value to);
    void allocate_tape();
    Value place_on_tape(Builder& at, Value time) const;
    Block copy_trip(Value time, Copies& copies);
    void reach(Value time, Value now);
};

/// A trip that reads one checkpoint and writes the next then does so through two pointers, so that fusion sees that
/// they do not meet. No pass on derivatives may follow this.
void read_checkpoints_apart(Kernel& kernel, Builder& b, const Values& checkpoints);

} // namespace krn::array
