// Small kernels built straight in the IR, and the vendors' tools that check what is made of them.
#pragma once

#include "compiler/codegen/codegen.hpp"
#include "compiler/ir/builder.hpp"

#include <array>

namespace krn::test {

using abi::Bits;
using abi::Op;
using abi::Scalar;
using ir::Kind;

/// A kernel of 64 threads with the parameters `x` (read-only), `y`, a status and its tag. All is on line 1 at first.
struct Kernel {
    explicit Kernel(const std::string& target, uint32_t subgroup_size = 0)
        : Kernel(codegen::find_target(target, subgroup_size)) {}
    explicit Kernel(const abi::Capabilities& target);

    abi::Settings settings;
    ir::Function function;
    ir::Builder b{function};
    ir::Value x;
    ir::Value y;
    ir::Value thread;

    /// A value that the optimiser knows nothing of.
    ir::Value input(Scalar type);
    /// Keeps a value alive.
    void output(ir::Value value);
    /// An index into `x` or `y` that no other access has.
    ir::Value new_index();
    ir::Values foreign(Kind kind, std::string text, const std::vector<Scalar>& results, ir::Values operands);

    codegen::Job job() const;
    std::string assembly() const { return codegen::list(job(), codegen::Listing::Assembly); }
    /// The message with which compiling it fails, or "".
    std::string failure() const;

private:
    int accesses = 0;
};

struct Operation {
    Op op;
    Scalar from;
    Scalar result;

    Bits reference(std::array<Bits, 3> given) const;
    /// Whether `got` is the reference, or differs only where the rules leave the result open.
    bool allows(std::array<Bits, 3> given, Bits got) const;
    std::string describe(std::array<Bits, 3> given, Bits got) const;
};

std::vector<Scalar> all_scalars();
/// The edges of the type, and values just beside the midpoints of narrower ones.
std::vector<Bits> awkward_values(Scalar type);
/// Every operation, on every type that it takes.
std::vector<Operation> all_operations();

/// Compiles the kernel, and gives what ptxas, spirv-val or ocloc has against it, or "". Linking is AMD's check.
std::string complaints(const Kernel& kernel);
bool has_ptxas();

size_t count(std::string_view text, std::string_view part);

} // namespace krn::test
