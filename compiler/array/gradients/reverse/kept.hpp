// The way back runs some steps again: a loop's trip, or all of a kernel whose gradient the host asks for later. What is
// dear to compute again, their first run leaves in a piece of memory, from which the second takes it.
#pragma once

#include "compiler/array/gradients/reverse/shadows.hpp"
#include "compiler/array/gradients/steps/building.hpp"

namespace krn::array {

/// Gives a value that some steps use as it is known before them, or null.
using Foresee = std::function<Value(Value)>;
/// It repeats through `b` the arithmetic on values that are known.
Foresee foreseeing(Builder& b, std::function<bool(Value)> is_known);

class Kept {
public:
    /// Chooses what might be kept. `varying` has the roots that differ each time that the steps run.
    Kept(Shadows& shadows, const Block& steps, const Values& varying, const Foresee& foresee);

    /// Whether that spares a product of matrices or a call.
    bool is_dear() const { return std::ranges::any_of(items, &Item::is_dear); }
    /// Gives each thing its place, with code that may stand before the steps, and gives the bytes for all.
    Value lay_out(Builder& b);
    /// Has a copy of the steps, with the way back through it, take all that it needs from `start` bytes into `memory`.
    /// The rest is no longer kept. A null `start` stands for 0.
    void recall(Block& sweep, const Copies& copies, Value memory, Value start);
    /// Has the steps, or a copy of them, leave there what `recall` needs.
    void record(Block& steps, const Copies& copies, Value memory, Value start) const;
    /// Differs for different choices, most likely. It is 0 if nothing is kept.
    int64_t fingerprint() const;

private:
    struct Item {
        Instr* owner; ///< A stage with one result, an assignment of one scalar, or a temporary.
        Scalar type;
        Values shape;
        bool is_dear = false;
        /// Of a stage: its readers may as well read memory. Of a temporary: nothing reads the zeros that it starts
        /// with.
        bool is_plain = false;
        Instr* last_writer = nullptr; ///< Of a temporary.
        bool is_needed = true;
        Value offset = nullptr;
        Value count = nullptr;
        Instr* bytes = nullptr;
    };
    class Chooser;

    Shadows& shadows;
    Kernel& kernel;
    std::vector<Item> items;

    void drop_needless(const Block& sweep, const Copies& copies);
    Value pointer_for(Builder& b, const Item& item, Value memory, Value start) const;
};

} // namespace krn::array
