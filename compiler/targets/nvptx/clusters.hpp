#pragma once

#include "compiler/codegen/gpu/target.hpp"

namespace krn::codegen::nvptx {

/// The first version of PTX that has `st.async`.
constexpr unsigned cluster_ptx_version = 81;

/// One of the IR's instructions for clusters. A counter is an `mbarrier`, which is used for one phase.
void emit_in_cluster(Builder& builder, GpuTarget& target, const ir::Instr& instr, Operands operands);

} // namespace krn::codegen::nvptx
