// Where the gradients of a region are kept while it is reversed: for each root and each stage, memory with the same
// indices. Most of it is gone again once tidy/ has turned it into values.
#pragma once

#include "compiler/array/gradients/reverse/reverse.hpp"
#include "compiler/array/gradients/rules/flow.hpp"
#include "compiler/array/gradients/steps/memory.hpp"

namespace krn::array {

using Copies = std::unordered_map<const Instr*, Value>;

class Shadows {
public:
    Shadows(Kernel& kernel, Builder& b, const Instr* region);

    Kernel& kernel;
    Builder& b;
    Memories memories;
    /// Within a loop of the host's, the first id that was made for this trip. What is older outlives the trip.
    size_t trip_start = 0;
    Leftovers leftovers;
    std::unordered_set<Value> from_products; ///< The gradients to which a product of matrices added last.
    /// No other derivative is taken of this one.
    bool is_outermost = false;

    /// The active parts of a root or of a stage.
    std::vector<Carrier> active_in(const Instr* owner) const;
    bool is_active(Carrier carrier) const;
    /// Null if nothing has added to it yet.
    const Memory* find(Carrier carrier) const;
    /// The type in which a step takes the gradient of what it gives. That of a 16-bit float is rounded if it
    /// `goes_to_product`, and that of a bf16 also if a product of matrices made it.
    Scalar type_when_taken(Carrier carrier, Scalar primal, bool goes_to_product = false) const;
    /// Makes zeroed gradients for those of its active parts that have none.
    void prepare(Value owner);
    /// What a Load, a Store, an Atomic or an Extract of an Element touches.
    static std::optional<Carrier> carrier_of(const Instr* access);
    /// Fails if the root cannot be copied whole.
    const Memory& memory_of(Value root);
    /// Copies steps so that they can run again, and be reversed. `copies` has what stands for values from before them,
    /// and gains what stands for theirs.
    Block repeat(std::span<Instr* const> steps, Copies& copies);
    std::unordered_set<Value> gradient_roots() const;

private:
    const Flow flow;
    const Values arguments;
    std::unordered_map<const Instr*, const Instr*> originals;
    std::unordered_map<Carrier, Memory, Carrier::Hash> gradients;
};

} // namespace krn::array
