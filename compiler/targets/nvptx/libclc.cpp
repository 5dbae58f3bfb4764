#include "compiler/targets/nvptx/libclc.hpp"

#include "compiler/codegen/math_library.hpp"

#include <cmath>
#include <llvm/IR/InstIterator.h>

namespace krn::codegen::nvptx {
namespace {

using llvm::Value;

Value* real(const Value* like, double value) { return llvm::ConstantFP::get(like->getType(), value); }

Value* call(Builder& builder, Op op, Operands operands) {
    return call_math(builder, opencl_name(c_name(op), operands), operands);
}

Value* call_in_f64(Builder& builder, Op op, Operands operands) {
    llvm::SmallVector<Value*, 2> wide;
    for (Value* operand : operands) wide.push_back(builder.CreateFPExt(operand, builder.getDoubleTy()));
    return builder.CreateFPTrunc(call_libclc(builder, op, wide), builder.getFloatTy());
}

/// The f32 forms flush subnormal results, so those are made by squaring.
Value* exponential(Builder& builder, Op op, Value* x) {
    Value* tiny = builder.CreateFCmpOLT(x, real(x, op == Op::Exp ? -87.33 : -126));
    Value* root = call(builder, op, builder.CreateSelect(tiny, builder.CreateFMul(x, real(x, 0.5)), x));
    return builder.CreateSelect(tiny, builder.CreateFMul(root, root), root);
}

/// Vast exponents overflow inside it. Beyond 2^64, they all give the same result.
Value* power(Builder& builder, Value* x, Value* y) {
    Value* vast = builder.CreateFCmpOGT(builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, y), real(y, 0x1p64));
    return call(builder, Op::Pow, {x, builder.CreateSelect(vast, builder.CreateCopySign(real(y, 0x1p64), y), y)});
}

/// It gives infinity for negative operands that are very small or very large.
Value* gamma(Builder& builder, Value* x) {
    const auto floor = [&](Value* value) { return builder.CreateUnaryIntrinsic(llvm::Intrinsic::floor, value); };
    Value* result = call(builder, Op::Tgamma, x);
    Value* half = builder.CreateFMul(x, real(x, 0.5));
    Value* positive = builder.CreateFCmpOLT(builder.CreateFSub(half, floor(half)), real(x, 0.5));
    Value* zero = builder.CreateSelect(positive, real(x, 0.0), real(x, -0.0));
    Value* vanished = builder.CreateSelect(builder.CreateFCmpOEQ(floor(x), x), real(x, NAN), zero);
    result = builder.CreateSelect(builder.CreateFCmpOLT(x, real(x, -184)), vanished, result);
    Value* tiny = builder.CreateFCmpOLT(builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), real(x, 0x1p-60));
    return builder.CreateSelect(tiny, builder.CreateFDiv(real(x, 1), x), result);
}

/// It indexes tables with floats that it has cast to integers, even when they are NaN or out of range.
void saturate_casts(llvm::Function& function) {
    for (llvm::Instruction& cast : llvm::make_early_inc_range(llvm::instructions(function))) {
        if (!llvm::isa<llvm::FPToSIInst, llvm::FPToUIInst>(cast)) continue;
        const auto id = llvm::isa<llvm::FPToSIInst>(cast) ? llvm::Intrinsic::fptosi_sat : llvm::Intrinsic::fptoui_sat;
        cast.replaceAllUsesWith(Builder(&cast).CreateIntrinsic(cast.getType(), id, {cast.getOperand(0)}));
        cast.eraseFromParent();
    }
}

} // namespace

Value* call_libclc(Builder& builder, Op op, Operands operands) {
    if (operands[0]->getType()->isDoubleTy()) {
        if (op == Op::Pow) return power(builder, operands[0], operands[1]);
        return op == Op::Tgamma ? gamma(builder, operands[0]) : call(builder, op, operands);
    }
    if (op == Op::Exp || op == Op::Exp2) return exponential(builder, op, operands[0]);
    // In f32, these are wrong for subnormal operands or results.
    if (op == Op::Rem || op == Op::Erfc || op == Op::Lgamma || op == Op::Tgamma)
        return call_in_f64(builder, op, operands);
    return call(builder, op, operands);
}

void link_libclc(llvm::Module& module) {
    link_library(module, embedded_libclc(), "libclc");
    for (llvm::Function& function : module)
        if (function.hasLocalLinkage()) saturate_casts(function);
}

} // namespace krn::codegen::nvptx
