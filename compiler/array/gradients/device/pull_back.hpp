// Reverse mode of device code. It computes the forward values again, and then goes back through them.
#pragma once

#include "compiler/array/gradients/rules/slopes.hpp"
#include "compiler/array/kernel.hpp"

namespace krn::array {

/// How a block of device code meets what lies around it.
struct Border {
    /// The value that stands for one defined outside the block. Without it, each stands for itself.
    std::function<Value(Value)> outside;
    /// Whether a gradient is wanted for a Load, a Store or an Atomic of global memory, an Extract of an Element, an
    /// Input at the top of the block, or a float that is defined outside it.
    std::function<bool(const Instr*)> is_active;
    /// Takes a gradient of an active read. `operands` are those of the Load or of the Element, as computed again. The
    /// builder stands under the branches and loops that the read stood under. A read in a short loop comes once a trip.
    std::function<void(const Instr* read, const Values& operands, Derivative gradient)> add;
    /// Gives the gradient of what an active Store or Atomic wrote. `operands` are its pointer, its index, and the
    /// gradient that `take_gradient` is to leave.
    std::function<Value(const Instr* write, const Values& operands)> take;
    const Stage* stage = nullptr; ///< That the block is in. Only that of `groups` matters.
    /// The block is not run otherwise, so this also has its effects.
    bool runs_it = false;
};

/// For a block that ends in a Yield, given a gradient for each of its operands. It repeats the block's checks.
void pull_back(Kernel& kernel, Builder& b, const Block& block, const Border& border,
               const std::vector<Derivative>& seeds);

/// The same, for the block's `count` Inputs alone. One with no operand is 1, since a rule may leave out its work
/// for a gradient of 0. Gives their gradients, or null for 0.
Values pull_back_to_inputs(Kernel& kernel, Builder& b, const Block& block, Border border,
                           const std::vector<Derivative>& seeds, size_t count);
/// Reads the gradient of what a Store or an Atomic wrote, and puts `rest` in its place unless that was an
/// addition. With `is_private`, no other thread uses that element.
Value take_gradient(Builder& b, const Instr* write, Value pointer, Value index, Value rest, bool is_private);

/// How a `forall` or `groups` meets what lies around it. These are called with the builder on the host, or before it.
struct LaunchBorder {
    /// The value that stands for one of the host's. A root that the launch both reads and writes must become a copy
    /// of what it held before the launch, which this may overwrite. Other roots are not written.
    std::function<Value(Value)> outside;
    /// The pointer to a root's gradient for scalars of this type, which has the same indices. Null if it has none.
    std::function<Value(Value root, Scalar type)> gradient_of;
    /// The dense Array, with the stage's shape, that holds the gradient of one result of a stage. Null if it has none.
    std::function<Value(const Instr* stage, size_t result)> gradient_of_result;
};

/// Appends the launch that turns the gradients of what `launch` leaves in memory into those of what it found there.
void pull_back_launch(Kernel& kernel, Builder& b, const Stage& launch, const LaunchBorder& border);

/// Gives the results of a Gradient, which stands in `stage`.
Values expand_gradient(Kernel& kernel, Builder& b, Instr* gradient, const Stage* stage);

} // namespace krn::array
