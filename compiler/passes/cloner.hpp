#pragma once

#include "compiler/ir/builder.hpp"

namespace krn::passes {

/// Copies instructions through a builder, which folds and reuses what it can.
class Cloner {
public:
    explicit Cloner(ir::Builder& builder) : b(builder) {}

    std::unordered_map<const ir::Instr*, ir::Value> copies;
    /// Gives the value that stands for one defined outside what is copied. Without it, each stands for itself.
    std::function<ir::Value(ir::Value)> outside;
    /// Sees each instruction first, and returns true if it has dealt with it.
    std::function<bool(Cloner&, const ir::Instr*)> intercept;
    /// The operands of the last Yield, which is not copied.
    ir::Values yielded;

    ir::Value operator()(ir::Value original);
    ir::Values operator()(const ir::Values& originals);
    void copy(const ir::Block& block);
    void copy(const ir::Instr* instr);
    /// Copies one instruction onto these operands, without asking `intercept`.
    ir::Value copy_onto(const ir::Instr* instr, ir::Values operands);

private:
    ir::Builder& b;
};

/// Whether the instruction does anything besides giving a value.
bool must_run(const ir::Instr* instr);
/// Drops what nothing uses, Variables that are never read included. `also_used` are kept.
void remove_dead_code(ir::Block& block, const ir::Values& also_used = {});

} // namespace krn::passes
