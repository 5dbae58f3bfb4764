// What a loop leaves in the host's variables is known only on the device. The host need not fetch it for a step that
// merely stores it, or for a branch that holds nothing but launches.
#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// A variable of the host's that idle trips would change, and the memory in which the loop's test keeps its value.
struct Restored {
    Value variable;
    Value memory = nullptr;
};

class Results {
public:
    /// `around` is the block that holds the loop and declares the variables.
    Results(Kernel& kernel, const Block& around, const Instr* loop, std::span<const Restored> restored);

    /// Whether every later use of the variables is such a step or branch.
    bool can_stay_on_device = true;
    /// Makes those read the memory. The builder stands right after the loop.
    void keep_on_device(Builder& b);

private:
    Kernel& kernel;
    std::span<const Restored> restored;
    std::unordered_set<Value> following;
    Values users;

    bool follows(const Instr* instr) const;
    bool is_constant_but_for_them(Value value) const;
    bool may_use_them(const Instr* step) const;
    Value on_device(Builder& b, Value value) const;
};

} // namespace krn::array
