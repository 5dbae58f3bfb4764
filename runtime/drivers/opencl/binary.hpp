// SPIR-V, taken apart for rewriting.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace krn::driver::opencl {

/// The numbers are those of the SPIR-V specification.
enum class Op : uint16_t {
    Undef = 1,
    ExtInst = 12,
    EntryPoint = 15,
    ExecutionMode = 16,
    Capability = 17,
    TypeBool = 20,
    TypeInt = 21,
    TypeFloat = 22,
    TypeVector = 23,
    TypePointer = 32,
    ConstantFalse = 42,
    Constant = 43,
    ConstantNull = 46,
    Function = 54,
    FunctionParameter = 55,
    Variable = 59,
    Load = 61,
    PtrAccessChain = 67,
    InBoundsPtrAccessChain = 70,
    Decorate = 71,
    CompositeExtract = 81,
    Bitcast = 124,
    FNegate = 127,
    FSub = 131,
    FMul = 133,
    FDiv = 136,
    Select = 169,
    IEqual = 170,
    ControlBarrier = 224,
    AtomicLoad = 227,
    AtomicStore = 228,
    AtomicXor = 242,
    Phi = 245,
    LoopMerge = 246,
    SelectionMerge = 247,
    Label = 248,
    Branch = 249,
    BranchConditional = 250,
    Switch = 251,
    AtomicFAdd = 6035,
};

using Words = std::vector<uint32_t>;

struct Instruction {
    Op op;
    Words operands;
};

Words words_of(std::string_view bytes);

/// A valid SPIR-V module, split into its instructions.
struct Binary {
    explicit Binary(const Words& words);
    std::string bytes() const;
    uint32_t new_id();

    Words header;
    std::vector<Instruction> code;
};

} // namespace krn::driver::opencl
