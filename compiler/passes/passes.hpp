// The passes, each in the file of its name. pipeline.cpp runs them in order.
#pragma once

#include "compiler/passes/kernel.hpp"

namespace krn::passes {

// ---- On a kernel.

/// Splits each fused product that meets a `min` or `max` of the same product, so that the two cancel.
void round_products(Kernel& kernel);
/// Fails at a write in a `forall` or `groups` that is sure to race.
void refuse_races(Kernel& kernel);
/// Whether the stage has a check that cannot be proved to hold.
bool may_fail(const Kernel& kernel, const Stage& stage);
/// Computes each `let` where it is used, if that is legal and cheaper, and gives the others and all reductions memory.
/// Every element's checks are made either way. Afterwards no Element is left, and stages meet only through memory.
void place_values(Kernel& kernel);
/// Sets `abi::Parameter::filled`.
void find_filled(Kernel& kernel);
/// Sends an assignment through a temporary if it reads its destination at another position.
void protect_updates(Kernel& kernel);
/// Gives each `shared` array its offset, and adds the barriers that reusing memory needs.
void place_shared(Kernel& kernel);
/// Gives back each temporary after its last use.
void release_temporaries(Kernel& kernel);

// ---- On one entry's device code.

/// Makes a loop such as `for r in t..32 step 8`, whose trips are as many in every thread, count them from 0.
void count_loops(ir::Function& function);
/// Removes the checks that cannot fail, and marks the operations that meet no special case.
/// Where a failed thread may go on, a check that has passed teaches nothing.
void prove_bounds(ir::Function& function, bool checks_end_threads);
/// Ends a loop where a check on its index would first fail, so that the check is made once, after it.
void hoist_checks(ir::Function& function);
/// Asks for short loops that wait on global memory to be unrolled, so that several loads are in flight.
void unroll_loops(ir::Function& function);
/// Joins neighbouring loads or stores into aligned accesses of up to 16 bytes.
void merge_accesses(ir::Function& function);
/// Computes in 32 bits what is known to fit. With `small_offsets`, so does every index into global memory.
void narrow_indices(ir::Function& function, bool small_offsets);
/// Turns each Print into writes to the status buffer, and drops each Assume.
void expand_prints(ir::Function& function);
/// Adds a parameter for the `abi::Heap`, and turns each Alloc into a run of its bytes.
void expand_allocs(ir::Function& function);
/// Adds parameters for the `abi::SlotLocks` and the `abi::Mailbox`, and turns each HostCall into an exchange there.
void expand_host_calls(ir::Function& function, const abi::Settings& settings);

} // namespace krn::passes
