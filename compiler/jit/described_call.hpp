// The call that a listing's `values` and `arrays` describe. Both functions throw krn::Error for one that cannot be.
#pragma once

#include "compiler/jit/unit.hpp"
#include "compiler/plan/knowledge.hpp"

namespace krn::compiler {

/// The instance, specialised for the arrays' ranks, layouts and short sizes.
abi::Request request_for(const Unit& unit, const Instance& instance, const abi::Settings& settings,
                         const Listing& listing);
/// What it tells of the host's parameters, or nothing if the listing describes no call.
std::optional<plan::Knowledge> knowledge_of(const array::Kernel& kernel, const Listing& listing);

} // namespace krn::compiler
