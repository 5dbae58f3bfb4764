// Making and copying the host's steps.
#pragma once

#include "compiler/array/kernel.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {

using AtPoint = std::function<Values(const Values& indices)>;

/// Each of these appends a stage at `b.where`.
Stage& emit_value(Kernel& kernel, Builder& b, const Values& extents, const std::string& name, const AtPoint& element);
Stage& emit_update(Kernel& kernel, Builder& b, const Values& extents, const std::function<void(const Values&)>& store);
/// A Sum or a Prod over the extents from `outer` on. With `of_products`, the terms are two factors.
Stage& emit_reduction(Kernel& kernel, Builder& b, Operation operation, const Values& extents, size_t outer,
                      const std::string& name, const AtPoint& terms, bool of_products = false);

Values elements_of(Builder& b, const Stage& stage, const Values& indices);
/// What `body` gives if the condition holds, and else what `otherwise` does, or zeros.
Values only_if(Builder& b, Value condition, const std::function<Values()>& body,
               const std::function<Values()>& otherwise = {});
/// 0 <= value < size
Value is_within(Builder& b, Value value, Value size);

/// Copies a stage's arithmetic on its indices to another point, as far as it is asked for.
class Arithmetic {
public:
    Arithmetic(Builder& b, const Stage& stage, const Values& point);
    Cloner copy;

private:
    std::unordered_set<const Instr*> own;
};

/// The body's results at another point, or other values from its top level.
Values body_at(const Kernel& kernel, Builder& b, const Stage& stage, const Values& point, const Values& wanted = {});
/// The stores that end an Update.
std::span<Instr* const> final_stores(const Stage& stage);
/// Whether it is an Update whose only writes are those.
bool is_assignment(const Kernel& kernel, const Stage& stage);
/// Within each block, uses floats directly where they pass through a Variable, and drops the checks and the tests that
/// repeat a check.
void straighten(Block& block);
/// Drops dead code from device code that repeats what has run before, and the checks of subscripts that it no longer
/// uses.
void trim(const Kernel& kernel, Block& block, const Values& also_used = {});

/// Copies steps, with stages, temporaries and calls of their own.
class StepCopier {
public:
    StepCopier(Kernel& kernel, Builder& b, bool prints);
    StepCopier(const StepCopier&) = delete;

    Cloner cloner;
    /// The copies, in no block yet.
    Block copy(std::span<Instr* const> steps);

private:
    Kernel& kernel;
    Builder& b;
    const bool prints;
    bool on_host = true;

    bool intercept(const Instr* instr);
    void copy_stage(const Stage& stage);
};

/// What a step uses and changes of the world around it. Each list is in the order of first use.
struct Touches {
    Touches(const Kernel& kernel, Instr* step);

    Values reads; ///< Roots.
    Values writes;
    Values stages;    ///< Whose elements it reads.
    Values variables; ///< Of the host's.
    Values assigned;
};

inline bool has(const Values& values, Value value) { return std::ranges::find(values, value) != values.end(); }

} // namespace krn::array
