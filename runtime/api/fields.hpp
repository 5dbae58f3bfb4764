// Callers' structs, as far as their fields are known.
#pragma once

#include "runtime/abi/signature.hpp"

#include <krn/types.hpp>

namespace krn::detail {

/// The same type, in a form that outlives the library that described it.
inline Type canonical(Type type) {
    if (type.fields != nullptr) type.fields = type.fields->canonical(type.fields);
    return type;
}

/// One number for each list of fields, from 1. It is 0 if they are not known.
KRN_API uint32_t number_of_fields(Type type);
KRN_API std::optional<Type> struct_with_number(uint32_t number);

/// Whether this stands for a caller's struct that a generic took.
bool is_callers_struct(const abi::DataType& type);

// These compare structs of one size. They give nothing if no known field differs, and else a clause that names one.
std::string difference(Type given, const abi::DataType& wanted);
std::string difference(Type one, Type other);

} // namespace krn::detail
