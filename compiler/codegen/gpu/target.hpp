// What the GPU targets share: each thread of the hardware runs one thread of the IR.
#pragma once

#include "compiler/codegen/target.hpp"

namespace krn::codegen {

/// The same on all three.
constexpr unsigned global_space = 1;
constexpr unsigned shared_space = 3;

/// A lane that is the caller's own, changed in a way that some chips have an instruction for.
struct LaneMove {
    enum Kind : uint8_t { Xor, Up, Down };
    Kind kind;
    llvm::Value* amount; ///< An i32 below the sub-group's size.
};

class GpuTarget : public Target {
public:
    using Target::Target;

    abi::Image::Symbol emit(Unit unit, const ir::Function& function) final;
    void legalise(llvm::Module& module) override;

    /// What is emitted in the place of a function that has passed the target's limits, or null.
    virtual const ir::Function* adapted(const ir::Function& /*function*/) { return nullptr; }
    /// Gives the kernel its calling convention and attributes.
    virtual void describe(llvm::Function& kernel, const ir::Function& function) = 0;
    /// Whether the unused upper half of an 8-byte argument would cost a register.
    virtual bool keeps_arguments_in_registers() const { return false; }
    /// Above this, the launch must ask for the shared memory.
    virtual uint64_t max_static_shared_bytes() const { return UINT64_MAX; }

    /// Both give an i32.
    virtual llvm::Value* thread_id(Builder& builder) = 0;
    virtual llvm::Value* group_id(Builder& builder, unsigned dimension) = 0;

    virtual void barrier(Builder& builder) = 0;
    virtual void subgroup_barrier(Builder& builder) = 0;
    /// The i32 `word` of another lane, which is in range.
    virtual llvm::Value* shuffle(Builder& builder, llvm::Value* word, llvm::Value* lane) = 0;
    /// The same, or the caller's own `word` if the move leaves the sub-group. Null if there is no such instruction.
    virtual llvm::Value* shuffle_by(Builder& /*builder*/, llvm::Value* /*word*/, LaneMove /*move*/) { return nullptr; }
    /// An integer of at least as many bits as there are lanes.
    virtual llvm::Value* ballot(Builder& builder, llvm::Value* condition, llvm::Value* own_lane) = 0;
    virtual void prefetch(Builder& /*builder*/, llvm::Value* /*place*/) {}
    /// Any of the instructions for clusters. Only a target whose machine model has those gets them.
    virtual void in_cluster(Builder& /*builder*/, const ir::Instr& /*instr*/, Operands /*operands*/) {}

    /// Whether a thread that leaves early is held back until the rest of its sub-group ends.
    virtual bool runs_in_lockstep() const { return false; }
    /// Ends a failed thread at once, or in lockstep its whole sub-group. Without this, the thread returns.
    virtual void halt(Builder& /*builder*/) {}
    /// Whether a failure also sets the word at `abi::Status::alarm`.
    virtual bool sounds_alarm() const { return false; }
};

/// The size of the hardware's sub-groups: the function's own, or the target's if it names none.
uint32_t lanes_of(const Job& job, const ir::Function& function);

/// Throws unless `asked` is 0 or among `sizes`, of which the first is the default. Gives the size to use.
uint32_t choose_subgroup_size(const std::string& target, uint32_t asked, llvm::ArrayRef<uint32_t> sizes);

llvm::MDNode* integers_node(llvm::LLVMContext& context, llvm::ArrayRef<uint32_t> numbers);
/// Fixes a kernel's group size, in the way of OpenCL.
void require_group_size(llvm::Function& kernel, uint32_t threads);

/// Adds a block at the end of the function that the builder is in.
llvm::BasicBlock* add_block(Builder& builder, const llvm::Twine& name);

} // namespace krn::codegen
