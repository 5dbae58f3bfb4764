#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace krn::abi {

/// Its values are named in runtime/abi/targets.
enum class Family : uint8_t;
struct Traits;

/// All that the compiler knows of a device or of a named target.
struct Capabilities {
    Family family{};
    std::string name = "cpu"; ///< As `--target` spells it: `sm_90`, `gfx942`, `spirv`, `cpu`.
    /// On NVIDIA 90 for `sm_90`, on AMD 0x90a for `gfx90a`, on the CPU the x86-64 level (1 to 4).
    uint32_t version = 0;
    uint32_t subgroup_size = 16;
    uint32_t max_group_size = 1024;
    uint64_t max_shared_bytes = 0;
    bool has_f64 = true;

    const Traits& traits() const;
    bool operator==(const Capabilities&) const = default;
};

enum class FloatMode : uint8_t { Default, Strict, Fast, Portable };

/// The options that change generated code.
struct Settings {
    Capabilities target;
    FloatMode floats = FloatMode::Default;
    bool unchecked = false;
    bool sanitize = false;
    bool fuse = true;     ///< Off only to test that fusion changes no result.
    bool optimise = true; ///< Off only to test that proofs and LLVM's optimiser change no result.
    /// Those that `@subgroup_size` may pick: the target has code for them, and the device, if any, runs them.
    std::vector<uint32_t> subgroup_sizes = {8, 16, 32, 64};
    std::string schedule; ///< The schedules that the user chose, as text.
    bool trap_nan = false;
    bool lines = false;         ///< The code has line tables, for debuggers and profilers.
    bool compiles_late = false; ///< The compiler is at hand while the kernel runs.
    bool operator==(const Settings&) const = default;
};

} // namespace krn::abi
