// The passes on one entry's device code, most in the file of their name. entry_passes.hpp has their order.
#pragma once

#include "compiler/ir/builder.hpp"
#include "compiler/ir/limits.hpp"
#include "runtime/abi/capabilities.hpp"

namespace krn::passes {

using namespace ir;

/// Makes a loop such as `for r in t..32 step 8`, whose trips are as many in every thread, count them from 0.
void count_loops(ir::Function& function);
/// Ends a loop where a check on its index would first fail, so that the check is made once, after it.
void hoist_checks(ir::Function& function);
/// Runs both sides of a loop's branch on floats if they are short, and selects, so that a core has nothing to guess.
void flatten_branches(ir::Function& function);
/// Gives a short loop a copy without the checks on its index, which runs if they hold in its first and last trips.
void version_loops(ir::Function& function);
/// Makes a lane load the terms of several trips of its share before it adds the first.
void overlap_trips(ir::Function& function);
/// Asks for short loops that wait on global memory to be unrolled, so that several loads are in flight.
void unroll_loops(ir::Function& function);
/// Makes a run of exact divisions by one `f32` share its reciprocal. The bits stay the same.
void share_divisors(ir::Function& function);
/// Joins neighbouring loads or stores into aligned accesses of up to 16 bytes.
void merge_accesses(ir::Function& function);
/// Writes out a loop of a few trips that reaches memory.
void unroll_points(ir::Function& function);
/// Joins the accesses of all the components of a point, which a core's lanes then make as whole vectors.
void merge_components(ir::Function& function);
/// Computes in 32 bits what is known to fit. With `small_offsets`, so does every index into global memory.
void narrow_indices(ir::Function& function, bool small_offsets);
/// Gives every NaN that arithmetic makes the same bits.
void settle_nans(ir::Function& function);
/// Turns each Print into writes to the status buffer, and drops each Assume.
void expand_prints(ir::Function& function);
/// Adds a parameter for the `abi::Heap`, and turns each Alloc into a run of its bytes.
void expand_allocs(ir::Function& function);
/// Adds parameters for the `abi::SlotLocks` and the `abi::Mailbox`, and turns each HostCall into an exchange there.
void expand_host_calls(ir::Function& function, const abi::Settings& settings);

} // namespace krn::passes
