#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace krn::compiler {

constexpr size_t digest_length = 64;

/// A BLAKE3 hash of the parts and of where each ends, in hexadecimal.
std::string digest(std::initializer_list<std::string_view> parts);

/// Differs between any two builds of the compiler. It is empty if the linker recorded none.
std::string_view build_id();

} // namespace krn::compiler
