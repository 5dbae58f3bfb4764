// What the writer of WGSL and its driver agree on. An image is the text of one module.
#pragma once

#include "runtime/abi/text.hpp"

namespace krn::abi::wgsl {

/// The bits of `Capabilities::version`. The target `wgsl` has none, and is what a browser takes.
enum Feature : uint32_t {
    /// The code is for wgpu on Vulkan, which stores one part of a vector without the rest.
    Native = 1,
    /// The device's `fma` rounds twice, so the code builds its own.
    UnfusedFma = 2,
    /// It has wgpu's sub-groups, of at least `subgroup_size` consecutive threads. Otherwise they meet in shared memory.
    Subgroups = 4,
};

/// The shared memory that is kept from a program whose sub-groups meet there. It is enough for a group of 256.
constexpr uint64_t exchange_bytes = 8 * 256 + 32;

/// The arguments are 8 bytes of zeros, and then 8 bytes each. The low half of a pointer is its offset in its binding.
constexpr std::string_view arguments_type = "struct Arguments { words: array<vec4u, ";
constexpr std::string_view arguments_space = "@group(0) @binding(0) var<uniform>";

constexpr std::string_view read_space = "var<storage, read> ";
constexpr std::string_view written_space = "var<storage, read_write> ";

/// Each pointer that an entry reaches memory through has a binding of its own.
constexpr uint32_t binding_of(size_t position) { return position + 1; }
inline std::string binding_name(std::string_view entry, size_t position) {
    return concatenate(entry, "_binding", binding_of(position));
}

} // namespace krn::abi::wgsl
