// A branch that ends the thread keeps the loads on its two sides apart. So code whose loads are to be in flight
// together only notes a failure, and is run again to report it.
#pragma once

#include "compiler/ir/cloner.hpp"

namespace krn::ir {

/// The start of a reduction's loop body, which does not yet touch the running result, and then the rest.
std::pair<Block, Block> split_at_running_result(const Block& body);
/// Whether the code does no harm after a failed check, if it skips its loads.
bool may_go_on(const Block& code);
/// Copies an instruction of such code. A check only leaves its outcome in `is_sound`, on which later loads depend.
void copy_with_no_exit(Builder& b, Cloner& cloner, const Instr* instr, Value& is_sound);

} // namespace krn::ir
