#include "compiler/targets/nvptx/requests.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace krn::codegen::nvptx {
namespace {

using llvm::Value;

// A quotient of two f32 that is no midpoint of two others lies at least 2^-49 of itself from one. This one is within an
// f64's last place, and exact if it can be, so it rounds as the true one does.
Value* quotient_by_doubles(llvm::IRBuilder<>& b, Value* dividend, Value* divisor) {
    llvm::Type* type = b.getDoubleTy();
    Value* x = b.CreateFPExt(dividend, type);
    Value* y = b.CreateFPExt(divisor, type);
    Value* negated = b.CreateFNeg(y);
    Value* rough = b.CreateIntrinsic(llvm::Intrinsic::nvvm_rcp_approx_ftz_d, {y});
    Value* reciprocal = b.CreateFMA(rough, b.CreateFMA(negated, rough, llvm::ConstantFP::get(type, 1)), rough);
    Value* first = b.CreateFMul(x, reciprocal);
    Value* refined = b.CreateFMA(b.CreateFMA(negated, first, x), reciprocal, first);
    // With a zero or an infinity, refining loses the sign or makes a NaN.
    Value* is_ordinary = b.CreateFCmpONE(refined, llvm::ConstantFP::get(type, 0));
    return b.CreateFPTrunc(b.CreateSelect(is_ordinary, refined, b.CreateFMul(x, rough)), dividend->getType());
}

void divide_without_branches(llvm::Function& function) {
    for (llvm::Instruction& division : llvm::make_early_inc_range(llvm::instructions(function))) {
        if (division.getOpcode() != llvm::Instruction::FDiv || !division.getType()->isFloatTy() ||
            division.hasApproxFunc())
            continue;
        llvm::IRBuilder<> b(&division);
        division.replaceAllUsesWith(quotient_by_doubles(b, division.getOperand(0), division.getOperand(1)));
        division.eraseFromParent();
    }
}

} // namespace

void grant_requests(llvm::Function& function) {
    bool is_branchless = false;
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
        const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
        if (!call || !call->isInlineAsm() || !call->use_empty()) continue;
        llvm::StringRef text = llvm::cast<llvm::InlineAsm>(call->getCalledOperand())->getAsmString();
        unsigned groups = 0;
        if (text == ".pragma \"branchless_division\";")
            is_branchless = true;
        else if (text.consume_front(".reqnctapercluster ") && !text.getAsInteger(10, groups))
            function.addFnAttr("nvvm.cluster_dim", std::to_string(groups) + ",1,1");
        else
            continue;
        instruction.eraseFromParent();
    }
    if (is_branchless) divide_without_branches(function);
}

} // namespace krn::codegen::nvptx
