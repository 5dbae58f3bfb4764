#pragma once

#include "compiler/codegen/codegen.hpp"
#include "compiler/targets/wgsl/lines.hpp"

namespace krn::codegen::wgsl {

/// Writes an entry point and its bindings.
void write_entry(const Job& job, const ir::Function& function, Lines& out);

} // namespace krn::codegen::wgsl
