#pragma once

#include "compiler/ir/ir.hpp"

#include <unordered_map>

namespace krn::passes {

using Wide = __int128;

struct Interval {
    Wide low;
    Wide high;
    static Interval of(ir::Scalar type);
    bool within(const Interval& outer) const { return low >= outer.low && high <= outer.high; }
};

/// The range of each integer in a function, wherever it is used.
class Intervals {
public:
    explicit Intervals(const ir::Function& function);
    Interval of(ir::Value value) const;
    /// Whether this Add, Sub, Mul, Neg, Shl or Cast gives its mathematical result.
    bool is_exact(ir::Value value) const;
    bool fits(ir::Value value, ir::Scalar type) const { return of(value).within(Interval::of(type)); }

private:
    const ir::Function& function;
    std::unordered_map<ir::Value, Interval> known;
    std::optional<Interval> unwrapped(const ir::Instr* instr) const;
};

} // namespace krn::passes
