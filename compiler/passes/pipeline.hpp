// The middle's door: a checked kernel to a launch plan and the device code of its entries.
#pragma once

#include "compiler/ir/ir.hpp"
#include "dsl/checked.hpp"
#include "runtime/abi/capabilities.hpp"
#include "runtime/abi/plan.hpp"

#include <memory>

namespace krn::passes {

/// A lowered kernel. It refers to nothing in the checked program, and may be used from several threads at once.
class Lowered {
public:
    /// Throws krn::Error for the mistakes that show only here, such as a barrier that not every thread reaches.
    /// `request` gives the arrays' layouts. `locate` must outlive this.
    Lowered(const dsl::Checked& program, const abi::Request& request, const abi::Settings& settings,
            ir::Locator locate);
    ~Lowered();

    const abi::Plan& plan() const;
    /// Builds one of the plan's entries, ready for code generation.
    ir::Function entry(uint32_t index) const;
    /// When the plan picks this entry, in a few words.
    std::string describe_entry(uint32_t index) const;
    /// The plan in words: each launch and the source lines in it, each temporary and each wait.
    std::string describe_plan() const;

private:
    struct State;
    std::unique_ptr<State> state;
};

} // namespace krn::passes
