#pragma once

#include <string>

namespace krn::codegen::wgsl {

/// The declarations in library/ that `code` needs, directly or not. One whose name ends in `_T` serves for `_f32` and
/// `_f64`, with `T` the float, and `U` and `S` the unsigned and signed integers of its size. One with `_I` serves for
/// `_i32` and `_u32`.
std::string library_for(std::string_view code, bool fuses);

} // namespace krn::codegen::wgsl
