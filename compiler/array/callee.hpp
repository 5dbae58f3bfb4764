// A kernel that is compiled apart from its callers, as they see it.
#pragma once

#include "compiler/ir/ir.hpp"

#include <array>
#include <span>

namespace krn::array {

struct Kernel;

struct Callee {
    std::string name;
    std::string key; ///< Callees with equal keys are one instance. It holds addresses, so it is not for showing.
    /// It is lowered only when a call reaches it. The user's own code is not, since its mistakes must show first.
    bool deferred = false;
    bool runs_users_code = false; ///< Also true of a deferred one that is given the user's functions.
    bool asserts = false;
    bool is_observable = false; ///< It may print, or call C or the host.
    /// Fills in a kernel that has only its settings and locator. It may run on any thread, after the caller is gone.
    std::function<void(Kernel&)> lower;
    uint32_t keys = 0; ///< So many of a call's last operands pick the instance, which `tailor` then fills in.
    std::function<void(Kernel&, std::span<const abi::Bits>)> tailor = {};
};

/// The operands that a call had in one trial for races, where the trial knew them.
struct Sample {
    std::vector<std::optional<abi::Bits>> operands;
    bool is_possible = true; ///< The made-up sizes had passed all the host's checks.
};
/// One for each trial that reached the call.
using Samples = std::array<std::optional<Sample>, 3>;

/// What the `number` of a Call finds. Its operands are the callee's host parameters. It may fail, and may read all that
/// a pointer among them leads to.
struct KernelCall {
    Callee callee;
    uint32_t site = 0;
    ir::Values written; ///< The pointers through which it may write.
    Samples samples = {};
    /// Of a product of matrices, for profiles: sizes whose product counts its multiply-adds, and its factors' type.
    ir::Values terms = {};
    ir::Scalar factor = ir::Scalar::Void;
};

} // namespace krn::array
