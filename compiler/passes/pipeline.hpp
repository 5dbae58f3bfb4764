// The middle's door: a checked kernel to a launch plan and the device code of its entries.
#pragma once

#include "compiler/array/callee.hpp"
#include "compiler/plan/describe.hpp"
#include "compiler/schedule/menu.hpp"
#include "dsl/checked.hpp"
#include "runtime/abi/capabilities.hpp"
#include "runtime/abi/provider.hpp"

#include <memory>

namespace krn::passes {

/// A lowered kernel. It may be used from several threads at once.
class Lowered {
public:
    /// Throws krn::Error for the mistakes that show only here, such as a barrier that not every thread reaches. Every
    /// callee that is not deferred is lowered too. `request` gives the arrays' layouts. `locate` must outlive this.
    Lowered(std::shared_ptr<const dsl::Checked> program, const abi::Request& request, const abi::Settings& settings,
            ir::Locator locate);
    /// The same, where `lower` fills in a kernel that has only its settings and locator.
    Lowered(const std::function<void(array::Kernel&)>& lower, const abi::Settings& settings, ir::Locator locate);
    ~Lowered();

    /// What the kernel's call `index` runs, which is lowered now if it must be. It is one object for all the calls of
    /// one instance, and lives as long as the kernel that the host calls. Calls may form a cycle.
    const Lowered& callee(uint32_t index) const;
    /// Likewise, for a call whose `keys` pick the instance.
    const Lowered& tailored(uint32_t index, std::span<const abi::Bits> keys) const;
    /// Also lowers the deferred callees that are given the user's functions, to find the mistakes in those.
    void lower_users_code() const;

    const abi::Plan& plan() const;
    /// Builds one of the plan's entries, ready for code generation.
    ir::Function entry(uint32_t index) const;
    /// When the plan picks this entry, in a few words.
    std::string describe_entry(uint32_t index) const;
    // As `abi::Specialisation` has them.
    abi::StepFacts explain(uint32_t step) const;
    abi::Cost cost(uint32_t step, std::span<const abi::Bits> inputs) const;
    /// Each way in which each of its own launches can run.
    const std::vector<schedule::Menu>& menus() const;
    const array::Kernel& kernel() const;
    /// For `plan::describe`. It must not outlive this.
    plan::Scheduled scheduled() const;

private:
    struct State;
    struct Callees;
    std::unique_ptr<Callees> owned; ///< By the kernel that the host calls.
    Callees& callees;
    std::unique_ptr<State> state;

    Lowered(Callees& callees, std::unique_ptr<State> state);
    std::vector<const Lowered*> reach(bool (*follows)(const array::Callee&)) const;
    friend std::vector<const Lowered*> reachable(const Lowered& lowered);
};

/// It, and then each kernel that it calls however indirectly, once.
std::vector<const Lowered*> reachable(const Lowered& lowered);

struct EntryOf {
    const Lowered* owner;
    uint32_t index;
};
/// Those of every kernel that is reachable, in that order.
std::vector<EntryOf> all_entries(const Lowered& lowered);

/// The array IR after fusion, of the kernel and of each callee that is not deferred.
std::string list_arrays(std::shared_ptr<const dsl::Checked> program, const abi::Request& request,
                        const abi::Settings& settings, const ir::Locator& locate, bool with_source);

} // namespace krn::passes
