#include "compiler/targets/cpu/selects.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsX86.h>

namespace krn::codegen::cpu {
namespace {

void blend(llvm::FCmpInst* condition) {
    llvm::Type* type = condition->getOperand(0)->getType();
    if (!type->isFloatTy() && !type->isDoubleTy()) return;
    llvm::SmallVector<llvm::SelectInst*> selects;
    for (llvm::User* user : condition->users())
        if (auto* select = llvm::dyn_cast<llvm::SelectInst>(user); select && select->getType() == type)
            selects.push_back(select);
    if (selects.size() < 2) return;
    llvm::IRBuilder<> builder(condition->getNextNode());
    auto* vector = llvm::FixedVectorType::get(type, type->isFloatTy() ? 4 : 2);
    const auto widened = [&](llvm::Value* scalar) { return builder.CreateInsertElement(vector, scalar, uint64_t{0}); };
    // The empty assembly keeps the blends from being turned back into selects.
    llvm::Value* sign =
        builder.CreateSelect(condition, llvm::ConstantFP::getAllOnesValue(type), llvm::ConstantFP::getZero(type));
    llvm::Value* mask = builder.CreateCall(
        llvm::InlineAsm::get(llvm::FunctionType::get(vector, {vector}, false), "", "=x,0", false), widened(sign));
    for (llvm::SelectInst* select : selects) {
        builder.SetInsertPoint(select);
        llvm::Value* chosen = builder.CreateIntrinsic(
            type->isFloatTy() ? llvm::Intrinsic::x86_sse41_blendvps : llvm::Intrinsic::x86_sse41_blendvpd,
            {widened(select->getFalseValue()), widened(select->getTrueValue()), mask});
        select->replaceAllUsesWith(builder.CreateExtractElement(chosen, uint64_t{0}));
        select->eraseFromParent();
    }
}

} // namespace

void blend_shared_selects(llvm::Module& module) {
    llvm::SmallVector<llvm::FCmpInst*> conditions;
    for (llvm::Function& function : module)
        for (llvm::Instruction& instruction : llvm::instructions(function))
            if (auto* condition = llvm::dyn_cast<llvm::FCmpInst>(&instruction)) conditions.push_back(condition);
    llvm::for_each(conditions, blend);
}

} // namespace krn::codegen::cpu
