// What a CPU image and its loader agree on. An image is an x86-64 shared object with no undefined symbols. It exports
// an `Entry` under each entry's symbol, an `EntryInfo` under that symbol and `info_suffix`, and perhaps `Import`s.
#pragma once

#include <cstdint>

namespace krn::abi::cpu {

constexpr uint32_t version = 1;
constexpr uint64_t scratch_alignment = 1024;

/// The loader's record of a running launch, which generated code only passes back to it.
struct Launch;

/// Runs the groups from `first_x` up to `end_x` of one row of the grid, each to its end, on the calling thread.
/// `scratch` is that thread's alone, and holds the shared memory and then the large or long-lived private values.
using Entry = void(const uint64_t* arguments, Launch* launch, void* scratch, uint32_t first_x, uint32_t end_x,
                   uint32_t y, uint32_t z);

struct EntryInfo {
    uint32_t version;
    uint32_t level;    ///< Of x86-64, 1 to 4.
    uint32_t sanitize; ///< 1 if it calls the sanitizer, and so runs on one thread.
    uint32_t subgroup_size;
    uint64_t shared_bytes;
    uint64_t scratch_bytes;
};
constexpr const char* info_suffix = ".info";

/// A function that the image calls: from SLEEF, from the C library, for 16-bit floats, or one of those below.
/// The loader fills in `address`. The table ends with a null name.
struct Import {
    void* address;
    const char* name;
};
constexpr const char* imports_symbol = "krn.imports";

/// `void* (Launch*, int64_t bytes)`: zeroed memory that lives until the launch ends, or null.
constexpr const char* allocate_import = "krn_allocate";

/// The x86-64 level of this machine.
uint32_t host_level();
/// The sub-group that fills one vector register with 32-bit values, and is never below 8.
constexpr uint32_t default_subgroup_size(uint32_t level) { return level >= 4 ? 16 : 8; }
constexpr uint64_t max_shared_bytes = uint64_t{1} << 20;

} // namespace krn::abi::cpu
