// Derivatives are first written plainly, with memory for every gradient, and copies of all that is overwritten. These
// passes leave only the work that some result needs, and turn memory into values, which fusion can then place freely.
#pragma once

#include "compiler/array/gradients/steps/copies.hpp"

namespace krn::array {

/// The stages and calls that need not run for their checks alone, since they only repeat those of others.
using Expendable = std::unordered_set<const Instr*>;

/// Which roots may still be read when each of the host's blocks ends.
struct LiveRoots {
    std::unordered_map<const Block*, std::unordered_set<Value>> after;
    std::unordered_set<Value> pinned; ///< Known by their addresses, and so always live.
};

/// Drops the steps and the stores whose results nothing reads.
LiveRoots drop_dead_steps(Kernel& kernel, const Expendable& expendable);
/// Goes back from `live` over steps that all only repeat others. `skips` sees what is live after each, may take from
/// that, and says whether the step is to be passed over.
void follow_needs(Kernel& kernel, const Block& steps, Memories& memories, std::unordered_set<Value> live,
                  const std::function<bool(Instr*, std::unordered_set<Value>&)>& skips);
/// Lets the first addition to a gradient that was cleared assign instead, through whatever view.
void forward_zeros(Kernel& kernel);
/// Drops each assignment that puts back what is still there. These give whether they changed anything.
bool drop_restores(Kernel& kernel);
/// Turns each assignment that is only read back, and then overwritten or left, into a Value.
bool promote_memory(Kernel& kernel, const LiveRoots& liveness, Expendable& expendable);
/// Lets a temporary that is copied from another array, or to one, be that array.
bool merge_copies(Kernel& kernel, const LiveRoots& liveness);
/// Gives 16 bits to each temporary of the compiler's whose readers all round it.
void narrow_memory(Kernel& kernel);
/// In a loop, lets an assignment write a spare if the array's last version is still needed. It must come last.
void use_spares(Kernel& kernel, const LiveRoots& liveness, const Expendable& expendable);

void tidy(Kernel& kernel, Expendable expendable);

/// Whether the root lies as a temporary would, and nothing depends on where.
bool can_stand_in(const Kernel& kernel, const LiveRoots& liveness, Value root);
/// Whether the step may jump past those that follow it.
bool leaves_block(Instr* step);

} // namespace krn::array
