// Element types as callers and as plans know them.
#pragma once

#include "runtime/abi/signature.hpp"

#include <krn/types.hpp>

#include <span>

namespace krn::detail {

/// A struct becomes opaque.
abi::DataType to_data_type(Type type);
Type to_type(const abi::DataType& type);

/// A struct matches any other of its size, unless a field that is known differs.
bool matches(Type given, const abi::DataType& wanted);

/// Whether a value of type `given` may stand for a `wanted`, if it fits.
bool convertible(Type given, const abi::DataType& wanted);

/// Sets one register for each leaf of the parameter, whose type `given` is convertible to. Fails if it does not fit.
void load_value(Type given, const std::byte* value, const abi::Parameter& parameter, std::span<const abi::Leaf> leaves,
                abi::Bits* registers);

} // namespace krn::detail
