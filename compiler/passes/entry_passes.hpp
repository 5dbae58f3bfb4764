// The passes that each entry's code goes through, in their order.
#pragma once

#include "compiler/ir/cloner.hpp"
#include "compiler/ir/prover.hpp"
#include "compiler/passes/contain_failures.hpp"
#include "compiler/passes/passes.hpp"
#include "runtime/abi/traits.hpp"

namespace krn::passes {

/// An entry's code, with what its passes need to know of the launch. The flags are those of `schedule::Entry`.
struct EntryCode {
    ir::Function function;
    const abi::Settings& settings;
    bool narrow = false;
    bool threads_end_alone = false;
    bool allocates = false;
    bool calls_host = false;

    const abi::Traits& traits() const { return settings.target.traits(); }
};

struct EntryPass {
    std::string_view name;
    void (*run)(EntryCode&);
    bool (*applies)(const EntryCode&) = [](const EntryCode&) { return true; };
};

inline bool optimises(const EntryCode& code) { return code.settings.optimise; }
inline bool optimises_for_core(const EntryCode& code) {
    return optimises(code) && code.traits().runs_on_host && !code.settings.sanitize;
}
inline bool optimises_scalars(const EntryCode& code) { return optimises_for_core(code) && code.function.threads == 1; }
inline bool optimises_lanes(const EntryCode& code) { return optimises_for_core(code) && code.function.threads > 1; }
template <void (*pass)(ir::Function&)> void on_function(EntryCode& code) { pass(code.function); }
inline void drop_dead_code(EntryCode& code) { remove_dead_code(code.function.body); }

constexpr EntryPass entry_passes[] = {
    {"remove_dead_code", drop_dead_code},
    {"count_loops", on_function<count_loops>, optimises},
    {"prove_bounds",
     [](EntryCode& code) {
         prove_bounds(code.function, code.traits().threads_may_end_early || code.threads_end_alone);
     },
     optimises},
    {"flatten_branches", on_function<flatten_branches>, optimises_scalars},
    {"hoist_checks", on_function<hoist_checks>, optimises},
    {"version_loops", on_function<version_loops>, optimises_scalars},
    {"remove_dead_code", drop_dead_code, optimises},
    {"overlap_trips", on_function<overlap_trips>, optimises},
    {"unroll_loops", on_function<unroll_loops>,
     [](const EntryCode& code) { return optimises(code) && code.traits().unrolls_loads; }},
    {"merge_accesses", on_function<merge_accesses>,
     [](const EntryCode& code) { return optimises(code) && code.traits().merges_accesses; }},
    {"unroll_points", on_function<unroll_points>, optimises_lanes},
    {"merge_components", on_function<merge_components>, optimises_lanes},
    {"narrow_indices", [](EntryCode& code) { narrow_indices(code.function, code.narrow); }, optimises},
    {"share_divisors", on_function<share_divisors>,
     [](const EntryCode& code) { return optimises(code) && code.traits().divides_slowly; }},
    {"settle_nans", on_function<settle_nans>,
     [](const EntryCode& code) { return code.settings.floats == abi::FloatMode::Portable; }},
    {"expand_prints", on_function<expand_prints>},
    {"expand_allocs", on_function<expand_allocs>, [](const EntryCode& code) { return code.allocates; }},
    {"expand_host_calls", [](EntryCode& code) { expand_host_calls(code.function, code.settings); },
     [](const EntryCode& code) { return code.calls_host; }},
    {"remove_dead_code", drop_dead_code},
    {"contain_failures", on_function<contain_failures>,
     [](const EntryCode& code) { return !code.traits().threads_may_end_early; }},
};

} // namespace krn::passes
