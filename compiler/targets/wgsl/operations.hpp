// Scalars and their operations as WGSL's expressions. Operands are names or literals, so they may be repeated.
// `zero` must name a u32 that is 0, though no compiler can tell.
#pragma once

#include "compiler/ir/ir.hpp"

#include <span>

namespace krn::codegen::wgsl {

/// The type that carries a scalar: `i32` or `u32` for a narrower integer, `vec2u` for one of 64 bits, and `u32` for the
/// bits of a 16-bit float.
std::string_view carrier(ir::Scalar type);
std::string literal(ir::Scalar type, abi::Bits bits);

/// A `u32` with zeros above the scalar's bits, or a `vec2u` for 8 bytes.
std::string to_bits(ir::Scalar type, const std::string& value);
/// It ignores what lies above the scalar's bits.
std::string from_bits(ir::Scalar type, const std::string& bits);

std::string convert(ir::Scalar to, ir::Scalar from, const std::string& value);
/// An operation whose operands all have this type, and of which nothing has been proved.
std::string compute(ir::Op op, ir::Scalar type, std::span<const std::string> operands);
/// `fuses` says that the device's `fma` rounds once.
std::string compute(const ir::Instr& instr, std::span<const std::string> operands, bool fuses);

} // namespace krn::codegen::wgsl
