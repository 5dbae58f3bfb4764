// Roots as whole arrays, so that they can be copied, and told to be overwritten.
#pragma once

#include "compiler/array/gradients/steps/building.hpp"
#include "compiler/ir/polynomial.hpp"

namespace krn::array {

struct Memory {
    Value pointer = nullptr;
    Values shape;
    Packing packing;
    Value declared = nullptr; ///< The Array of an argument, which need not be dense.

    /// On the host.
    Value array(Builder& b) const;
    /// These two move all the scalars of one element. `array` is its own.
    Values load(Builder& b, Value array, const Values& subscripts) const;
    void store(Builder& b, Value array, const Values& subscripts, const Values& leaves) const;

    /// Whether its shape and its elements are the same.
    bool is_like(const Memory& other) const;
    /// A temporary with the same indices, or with more dimensions in front.
    Memory similar(Kernel& kernel, Builder& b, const std::string& name, const Values& leading = {}) const;
    /// How the derivatives of its scalars of one type lie. It has no pointer.
    Memory derivatives(Scalar type) const;
    /// Appends a stage that gives the same elements to `to`.
    void copy_to(Kernel& kernel, Builder& b, const Memory& to) const;
};

/// The same elements through another pointer.
Value array_over(Builder& b, Value array, Value pointer);

class Memories {
public:
    /// It looks at the host's code as it is now.
    explicit Memories(const Kernel& kernel, const Block& body);

    /// All of a temporary or of an argument. Null if that is not known.
    const Memory* find(Value root);
    /// From now on the root is taken to be this dense Array.
    void narrow_to(Value array);

    /// Whether the Array is all of its root, in any shape.
    bool covers(Value array) const { return covering.contains(array); }

    /// One scalar of the whole array.
    struct Cell {
        Values subscripts;
        size_t leaf;
    };
    /// Nothing unless the access is by the subscripts of the whole array.
    std::optional<Cell> cell_of(const Instr* access);

private:
    const Kernel& kernel;
    std::unordered_map<Value, std::optional<Memory>> known;
    std::unordered_map<Value, Value> first_arrays;
    std::unordered_map<Value, Scalar> types; ///< Void if there are several.
    std::unordered_map<Value, bool> wholes;
    std::unordered_set<Value> covering;
    Polynomials polynomials;

    Packing packing_of(Value root) const;
    void find_covering(const Block& block, std::vector<std::pair<Polynomial, Polynomial>> equal);
    bool is_whole(const Memory& memory, Value array);
};

} // namespace krn::array
