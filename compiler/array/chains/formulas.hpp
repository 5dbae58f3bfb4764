// The bodies of several stages as one graph of formulas over common indices. It has no control flow: a branch becomes a
// Select, so a Load may be made where the program would not make it, and equal formulas are one Value.
#pragma once

#include "compiler/array/accesses.hpp"
#include "compiler/ir/cloner.hpp"

namespace krn::array::chains {

/// Beside the indices, what a formula may depend on.
constexpr IndexSet on_scores = IndexSet{1} << 29;
constexpr IndexSet on_results = IndexSet{1} << 30; ///< Of the sweep that is being put together.
constexpr IndexSet on_memory = IndexSet{1} << 31;
constexpr IndexSet on_indices = on_scores - 1;

inline IndexSet bit_of(const Instr* index) { return IndexSet{1} << index->number; }

inline Value root_of(Value pointer) {
    while (pointer->kind == Kind::Snapshot) pointer = pointer->operands[1];
    return pointer;
}

/// Thrown where a chain cannot be taken. The plan shows the reason.
struct Refusal {
    std::string reason;
};

class Formulas {
public:
    /// `b` must be inside `space.instr`'s block for as long as this is used.
    Formulas(Kernel& kernel, Builder& b, Stage& space);

    Kernel& kernel;
    Builder& b;
    /// It stands in no block. Its indices are the common ones, and its body has the formulas.
    Stage& space;

    /// An instruction of a stage with formulas for operands, and the condition under which the program reaches it.
    struct Guarded {
        Instr* instr;
        Value guard;
    };
    struct Body {
        Values yielded;
        Block stores;
        std::vector<Guarded> checks;
        std::vector<Guarded> loads;
    };
    /// `recall` may give a formula for a Load.
    Body read(const Block& block, const Values& arguments, const Values& given,
              const std::function<Value(Value load)>& recall);

    Value index(Value extent);
    Value extent(Value index) const { return space.extents()[index->number]; }
    /// A value that the library supplies.
    Value unknown(Scalar type, IndexSet depends);
    /// Makes a Load stand for a result of the open sweep, or for memory again.
    void mark_result(Value load, bool is_result);
    IndexSet depends(Value value);
    bool owns(Value value) const;

    Value rebuild(const Instr* formula, const Values& operands);
    /// A Check or a Store that stands in no block.
    Instr* effect(const Instr* like, Values operands);
    /// The formulas that these are made of, each after its operands.
    Values parts_of(const Values& formulas) const;
    /// Copies a formula, and what it needs, to where the cloner writes.
    Value write(Cloner& cloner, Value formula) const;

private:
    const size_t first_id;
    std::unordered_map<Value, IndexSet> declared;
    std::unordered_map<Value, IndexSet> dependence;
};

/// Replaces values within formulas.
struct Substitution {
    Formulas& formulas;
    std::unordered_map<Value, Value> known = {};
    /// It sees each value that is not known, and may give its replacement.
    std::function<Value(Substitution&, Value)> rule = {};

    Value operator()(Value value);
    Values operator()(const Values& values);
};

bool is_constant(Value value, double number);

} // namespace krn::array::chains
