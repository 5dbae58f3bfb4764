// The integers that grow by a fixed amount at each trip of a loop. If only the loop's test uses them, the device can
// work them out from a count of its own, and the launches of one trip are then those of the next.
#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

class Counters {
public:
    /// `test` is a stage of the loop, and `leaving` the block that ends the loop if the test holds. Each of `limits`
    /// is a part of the test that can end the loop by itself, as `k < 100` is in `k < 100 && max(x) > 0`.
    Counters(const Kernel& kernel, Instr* loop, const Instr* test, const Block& leaving, const Values& limits);

    /// Whether nothing depends on them but the test, what `leaving` sets, and work for the test that a limit skips.
    bool are_private = true;
    /// The other variables that outlive a trip, and that a trip may set.
    Values others;
    /// Every variable that a trip may set after the test.
    std::unordered_set<Value> set_after_test;

    bool is_empty() const { return following.empty() && counters.empty(); }
    bool has(Value variable) const { return counters.contains(variable); }
    /// Whether this value of the host's depends on one.
    bool is_followed_by(Value value) const { return following.contains(value); }

    /// Reads their first values. The builder stands before the loop.
    void begin(Builder& b);
    /// What a value that follows them is in this trip, counted from 0. `other` gives any value that does not.
    Value work_out(Builder& b, Value value, Value trip, const std::function<Value(Value)>& other) const;
    /// What one holds at the test.
    Value at_test(Builder& b, Value variable, Value trip) const;

private:
    struct Counter {
        Value variable;
        const Instr* set;
        Value step;
        Value first = nullptr;
    };

    Instr* loop;
    std::unordered_map<Value, Counter> counters;
    Values in_order;
    std::unordered_set<Value> following;
    std::unordered_set<Value> late_gets; ///< They come after their counter has grown.

    bool are_alike(Value a, Value b) const;
    Value after(Builder& b, Value variable, Value trip, bool has_grown) const;
};

} // namespace krn::array
