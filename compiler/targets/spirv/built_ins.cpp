#include "compiler/targets/spirv/built_ins.hpp"

#include <llvm/IR/InstIterator.h>

namespace krn::codegen::spirv {
namespace {

using llvm::AtomicRMWInst;
using llvm::Value;

const char* mangled(const llvm::Type* type) { return type->isFloatTy() ? "f" : type->isIntegerTy(64) ? "m" : "j"; }

Scope scope_of(const llvm::Instruction& atomic) {
    const auto name = atomic.getContext().getSyncScopeName(*llvm::getAtomicSyncScopeID(&atomic));
    return name == "workgroup" ? Workgroup : name == "device" ? Device : CrossDevice;
}

const char* name_of(AtomicRMWInst::BinOp op) {
    switch (op) {
    case AtomicRMWInst::Add: return "__spirv_AtomicIAdd";
    case AtomicRMWInst::Sub: return "__spirv_AtomicISub";
    case AtomicRMWInst::Min: return "__spirv_AtomicSMin";
    case AtomicRMWInst::Max: return "__spirv_AtomicSMax";
    case AtomicRMWInst::UMin: return "__spirv_AtomicUMin";
    case AtomicRMWInst::UMax: return "__spirv_AtomicUMax";
    case AtomicRMWInst::And: return "__spirv_AtomicAnd";
    case AtomicRMWInst::Or: return "__spirv_AtomicOr";
    case AtomicRMWInst::Xor: return "__spirv_AtomicXor";
    case AtomicRMWInst::FAdd: return "__spirv_AtomicFAddEXT";
    default: return "__spirv_AtomicExchange";
    }
}

void rewrite(llvm::Instruction& atomic) {
    Builder builder(&atomic);
    Value* scope = builder.getInt32(scope_of(atomic));
    const auto order = [&](llvm::AtomicOrdering ordering) { return builder.getInt32(semantics(ordering)); };
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(&atomic)) {
        atomic.replaceAllUsesWith(call_built_in(builder, load->getType(), "__spirv_AtomicLoad",
                                                {load->getPointerOperand(), scope, order(load->getOrdering())}));
    } else if (auto* store = llvm::dyn_cast<llvm::StoreInst>(&atomic)) {
        call_built_in(builder, builder.getVoidTy(), "__spirv_AtomicStore",
                      {store->getPointerOperand(), scope, order(store->getOrdering()), store->getValueOperand()});
    } else if (auto* update = llvm::dyn_cast<AtomicRMWInst>(&atomic)) {
        atomic.replaceAllUsesWith(
            call_built_in(builder, update->getType(), name_of(update->getOperation()),
                          {update->getPointerOperand(), scope, order(update->getOrdering()), update->getValOperand()}));
    } else if (auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(&atomic)) {
        Value* expected = swap->getCompareOperand();
        Value* old = call_built_in(builder, expected->getType(), "__spirv_AtomicCompareExchange",
                                   {swap->getPointerOperand(), scope, order(swap->getSuccessOrdering()),
                                    order(swap->getFailureOrdering()), swap->getNewValOperand(), expected});
        for (llvm::User* user : llvm::make_early_inc_range(swap->users())) {
            auto* part = llvm::cast<llvm::ExtractValueInst>(user);
            part->replaceAllUsesWith(part->getIndices()[0] == 0 ? old : builder.CreateICmpEQ(old, expected));
            part->eraseFromParent();
        }
    } else {
        call_built_in(builder, builder.getVoidTy(), "__spirv_MemoryBarrier",
                      {scope, order(llvm::cast<llvm::FenceInst>(atomic).getOrdering())});
    }
    atomic.eraseFromParent();
}

} // namespace

uint32_t semantics(llvm::AtomicOrdering order) {
    constexpr uint32_t shared_and_global = 0x300;
    switch (order) {
    case llvm::AtomicOrdering::Monotonic: return 0;
    case llvm::AtomicOrdering::Acquire: return shared_and_global | 0x2;
    case llvm::AtomicOrdering::Release: return shared_and_global | 0x4;
    default: return shared_and_global | 0x8;
    }
}

llvm::CallInst* call_built_in(Builder& builder, llvm::Type* result, llvm::StringRef name, Operands operands) {
    std::string symbol = "_Z" + std::to_string(name.size()) + name.str();
    std::vector<llvm::Type*> parameters;
    for (const Value* operand : operands) {
        llvm::Type* type = parameters.emplace_back(operand->getType());
        if (type->isPointerTy()) {
            symbol += "PU3AS" + std::to_string(type->getPointerAddressSpace());
            type = result->isVoidTy() ? operands.back()->getType() : result;
        }
        symbol += mangled(type);
    }
    llvm::FunctionCallee callee = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
        symbol, llvm::FunctionType::get(result, parameters, false));
    return use_spir_convention(builder.CreateCall(callee, operands));
}

llvm::CallInst* use_spir_convention(llvm::CallInst* call) {
    call->getCalledFunction()->setCallingConv(llvm::CallingConv::SPIR_FUNC);
    call->setCallingConv(llvm::CallingConv::SPIR_FUNC);
    call->setDoesNotThrow();
    return call;
}

void rewrite_atomics(llvm::Function& function) {
    std::vector<llvm::Instruction*> atomics;
    for (llvm::Instruction& instruction : llvm::instructions(function))
        if (instruction.isAtomic()) atomics.push_back(&instruction);
    for (llvm::Instruction* atomic : atomics) rewrite(*atomic);
}

} // namespace krn::codegen::spirv
