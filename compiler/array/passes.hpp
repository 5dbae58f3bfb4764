// The passes on the array IR, each in the file of its name.
#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// Splits each fused product that meets a `min` or `max` of the same product, so that the two cancel.
void round_products(Kernel& kernel);
/// Replaces each region that is to be differentiated with plain stages. It is in gradients/.
void differentiate(Kernel& kernel);
/// Fails at a write in a `forall` or `groups` that is sure to race.
void refuse_races(Kernel& kernel);
/// On a target with no 64-bit atomics, checks that each one whose two words must change together changes only the low.
void guard_wide_atomics(Kernel& kernel);
/// Under `--fp portable`, takes away the choices that would change bits: a sum of float products becomes a sum of
/// rounded ones, which no library will take, and a math function is marked `plain`, so that no copy of it is folded.
void fix_rounding(Kernel& kernel);
/// Likewise, turns atomic additions of floats into ones of integers, whose order does not matter.
void bin_atomics(Kernel& kernel);
/// Under `trap_nan`, checks each operation that may make a NaN from numbers.
void trap_nans(Kernel& kernel);
/// Makes one stage of the three by which a loop swaps two whole arrays.
void find_exchanges(Kernel& kernel);
/// Puts the steps in an order that follows from their graph alone, so that the source's order decides nothing later.
void sort_steps(Kernel& kernel);
/// Gives one thread all the components along a dimension of a few elements, where they share work.
void unroll_components(Kernel& kernel);
/// Computes each `let` where it is used, if that is legal and cheaper, and stores the others and all reductions.
/// Every element's checks are made either way. Afterwards no Element is left, and stages meet only through arrays.
void place_values(Kernel& kernel);
/// Makes a loop that repeats one stencil in place take several steps in each sweep through memory.
void join_steps(Kernel& kernel);
/// Lets the host queue the trips of a loop that ends on a device value, and wait only now and then.
void run_ahead(Kernel& kernel);
/// Where the host waits for a scalar that follows from one element, has it read that and do the rest, with no launch.
void compute_on_host(Kernel& kernel);
/// Drops the clearing of a temporary whose zeros nothing reads.
void drop_clears(Kernel& kernel);
/// Keeps each thread from copying an array of the host's values, such as an argument's, in order to index it.
void place_tables(Kernel& kernel);
/// Lets the arrays that a loop swaps take turns in one another's memory, so that no data moves.
void take_turns(Kernel& kernel);
/// In a loop, lets an assignment that reads its destination at another position write a spare, which takes its place.
void swap_buffers(Kernel& kernel);
/// Gives an assignment that reads its destination at another position a temporary for the new version.
void protect_updates(Kernel& kernel);
/// Gives each product of matrices a branch in which the library runs it, with its reader as the epilogue.
void choose_products(Kernel& kernel);
/// Gives each `shared` array its offset, and adds the barriers that reusing memory needs.
void place_shared(Kernel& kernel);
/// Sets each stage's group and phase, and brings each group's stages together.
void fuse(Kernel& kernel);
/// Sets `abi::Parameter::filled`.
void find_filled(Kernel& kernel);
/// Marks as `plain` each load that is in range wherever the checks of its own subscripts hold, whatever guards it.
void bound_loads(Kernel& kernel);
/// Turns each Subscript into arithmetic on strides.
void flatten_subscripts(Kernel& kernel);
/// Decides which temporaries need memory and from when, and which arguments may be written where they are read.
void assign_buffers(Kernel& kernel);
/// Gives back each temporary after its last use. It runs once the stages have become launches.
void release_temporaries(Kernel& kernel);

/// Whether the stage has a check that cannot be proved to hold.
bool may_fail(const Kernel& kernel, const Stage& stage);

struct Pass {
    std::string_view name;
    void (*run)(Kernel&);
};

/// From lowering until the groups are known.
constexpr Pass fusion_passes[] = {
    {"round_products", round_products},
    {"differentiate", differentiate},
    {"refuse_races", refuse_races},
    {"guard_wide_atomics", guard_wide_atomics},
    // No later pass may make a sum of products or an atomic sum.
    {"fix_rounding", fix_rounding},
    {"bin_atomics", bin_atomics},
    {"trap_nans", trap_nans},
    {"find_exchanges", find_exchanges},
    {"sort_steps", sort_steps},
    {"unroll_components", unroll_components},
    {"place_values", place_values},
    {"drop_clears", drop_clears},
    {"join_steps", join_steps},
    {"take_turns", take_turns},
    {"swap_buffers", swap_buffers},
    {"protect_updates", protect_updates},
    {"choose_products", choose_products},
    {"place_tables", place_tables},
    {"run_ahead", run_ahead},
    {"compute_on_host", compute_on_host},
    {"place_shared", place_shared},
    {"fuse", fuse},
};
/// From then until scheduling.
constexpr Pass buffer_passes[] = {
    {"bound_loads", bound_loads},
    {"flatten_subscripts", flatten_subscripts},
    {"find_filled", find_filled},
    {"assign_buffers", assign_buffers},
};

} // namespace krn::array
