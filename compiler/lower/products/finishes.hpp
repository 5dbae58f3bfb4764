// A finish that reads an array like its result is quick only if the loads of neighbouring columns can be joined. That
// needs to know that the array's rows are aligned.
#pragma once

#include "compiler/lower/kernels/handover.hpp"

namespace krn::lower {

/// The library finishes so many neighbouring columns at most, from a multiple of that on.
constexpr int64_t finished_run = 8;

/// Calls `call` with the host's values that the finish may take for multiples of a run. If there are any, that is on
/// one side of a branch, and the other side has a call with none.
void with_aligned_rows(const Kernel& kernel, Builder& b, const Stage& stage,
                       const std::function<void(const Values&)>& call);

/// Before anything is copied into the piece.
void assume_multiples(Piece& piece, Builder& host, const Values& multiples);

} // namespace krn::lower
