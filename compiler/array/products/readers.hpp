// A product can have only one stage as its epilogue, so the stages that take up its elements one by one are made one.
#pragma once

#include "compiler/array/accesses.hpp"

namespace krn::array {

/// For each temporary, the stages and the host's instructions that touch it.
using Users = std::unordered_map<Value, std::unordered_set<Instr*>>;
Users find_users(const Kernel& kernel);

/// Whether the library can run this stage for each element of a product. It ends in its main store, and any others go
/// to arrays that it does not otherwise touch.
bool suits_epilogue(const Stage& stage, const StageAccesses& own);

/// The Add of an element of each of the two arrays, if the stage uses them for nothing else. Otherwise null.
Instr* sum_of_two(const Stage& stage, Value first, Value second);

/// For products of 16 bits or fewer on a GPU, where a sweep through the result takes a good part of the time.
void join_readers(Kernel& kernel);

} // namespace krn::array
