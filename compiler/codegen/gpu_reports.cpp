#include "compiler/codegen/gpu_reports.hpp"

#include "runtime/abi/status.hpp"

#include <llvm/IR/MDBuilder.h>

namespace krn::codegen {
namespace {

void branch_rarely(Builder& builder, llvm::Value* holds, llvm::BasicBlock* usual, llvm::BasicBlock* rare) {
    builder.CreateCondBr(holds, usual, rare, llvm::MDBuilder(builder.getContext()).createLikelyBranchWeights());
}

bool polls(const ir::Function& function) {
    return ir::contains(function.body, [](const ir::Instr* instr) { return instr->kind == ir::Kind::Poll; });
}

} // namespace

// In lockstep, a failed thread would reach the shared code only after its neighbours end, and they may be polling for
// that very failure.
GpuReports::GpuReports(Arithmetic& arithmetic, GpuTarget& target, const ir::Function& function, llvm::Value* status,
                       llvm::Value* tag)
    : arithmetic(arithmetic), builder(arithmetic.builder), target(target), status(status), tag(tag),
      halts_in_place(target.runs_in_lockstep() && polls(function)) {}

llvm::Value* GpuReports::field(size_t offset) {
    if (!status) fail_internally("a function that can fail has no status parameter");
    return builder.CreateInBoundsPtrAdd(status, builder.getInt64(offset));
}

llvm::SyncScope::ID GpuReports::device_scope() const {
    return builder.getContext().getOrInsertSyncScopeID(target.scope(ir::Reach::Device));
}

void GpuReports::record(llvm::Value* site, Operands values) {
    llvm::BasicBlock* first = add_block(builder, "failure.first");
    llvm::BasicBlock* done = add_block(builder, "failure.done");
    llvm::Value* earlier =
        builder.CreateAtomicRMW(llvm::AtomicRMWInst::Xchg, field(offsetof(abi::Status, failed)), builder.getInt32(1),
                                llvm::Align(4), llvm::AtomicOrdering::Monotonic, device_scope());
    builder.CreateCondBr(builder.CreateIsNull(earlier), first, done);
    builder.SetInsertPoint(first);
    builder.CreateStore(tag, field(offsetof(abi::Status, tag)));
    builder.CreateStore(site, field(offsetof(abi::Status, site)));
    for (size_t k = 0; k < values.size(); ++k)
        builder.CreateStore(values[k], field(offsetof(abi::Status, values) + k * sizeof(abi::Bits)));
    builder.CreateBr(done);
    builder.SetInsertPoint(done);
}

void GpuReports::check(const ir::Instr& instr, Operands operands) {
    llvm::BasicBlock* failed = add_block(builder, "check.failed");
    llvm::BasicBlock* passed = add_block(builder, "check.passed");
    branch_rarely(builder, operands[0], passed, failed);
    builder.SetInsertPoint(failed);
    Failure failure{failed, builder.getInt32(instr.number), {}};
    for (size_t k = 1; k < operands.size() && k <= abi::max_failure_values; ++k)
        failure.values.push_back(arithmetic.to_bits(operands[k], instr.operands[k]->type));
    if (instr.kind == ir::Kind::Check && !halts_in_place) {
        failures.push_back(std::move(failure));
    } else {
        record(failure.site, failure.values);
        if (instr.kind == ir::Kind::Check) target.halt(builder);
        builder.CreateBr(passed);
    }
    builder.SetInsertPoint(passed);
}

void GpuReports::poll() {
    llvm::BasicBlock* leave = add_block(builder, "poll.leave");
    llvm::BasicBlock* stay = add_block(builder, "poll.stay");
    llvm::LoadInst* failed = builder.CreateLoad(builder.getInt32Ty(), field(offsetof(abi::Status, failed)));
    failed->setAtomic(llvm::AtomicOrdering::Monotonic, device_scope());
    branch_rarely(builder, builder.CreateIsNull(failed), stay, leave);
    builder.SetInsertPoint(leave);
    builder.CreateRetVoid();
    builder.SetInsertPoint(stay);
}

void GpuReports::finish() {
    if (failures.empty()) return;
    llvm::BasicBlock* tail = add_block(builder, "failure");
    size_t most_values = 0;
    for (const Failure& failure : failures) {
        builder.SetInsertPoint(failure.from);
        builder.CreateBr(tail);
        most_values = std::max(most_values, failure.values.size());
    }
    builder.SetInsertPoint(tail);
    llvm::PHINode* site = builder.CreatePHI(builder.getInt32Ty(), failures.size(), "site");
    for (const Failure& failure : failures) site->addIncoming(failure.site, failure.from);
    std::vector<llvm::Value*> values;
    for (size_t k = 0; k < most_values; ++k) {
        llvm::PHINode* value = builder.CreatePHI(builder.getInt64Ty(), failures.size());
        for (const Failure& failure : failures)
            value->addIncoming(k < failure.values.size() ? failure.values[k] : builder.getInt64(0), failure.from);
        values.push_back(value);
    }
    record(site, values);
    builder.CreateRetVoid();
}

} // namespace krn::codegen
