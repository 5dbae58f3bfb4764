#include "compiler/targets/cpu/math.hpp"

#include "compiler/codegen/llvm/math_library.hpp"
#include "compiler/codegen/math/exponential.hpp"
#include "compiler/targets/cpu/polynomials.hpp"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <numbers>

namespace krn::codegen::cpu {
namespace {

using Values = llvm::SmallVector<llvm::Value*, 2>;

unsigned length_of(llvm::Value* vector) {
    return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

llvm::Value* call(Builder& builder, const std::string& name, Operands operands) {
    llvm::Type* type = operands[0]->getType();
    const llvm::SmallVector<llvm::Type*, 2> types(operands.size(), type);
    llvm::FunctionCallee callee =
        builder.GetInsertBlock()->getModule()->getOrInsertFunction(name, llvm::FunctionType::get(type, types, false));
    llvm::CallInst* result = builder.CreateCall(callee, operands);
    result->setDoesNotAccessMemory();
    result->setDoesNotThrow();
    result->addFnAttr(llvm::Attribute::WillReturn);
    result->addFnAttr(llvm::Attribute::NoBuiltin);
    return result;
}

/// SLEEF's versions of these overflow early, or lose their accuracy for some arguments.
bool needs_c_library(Op op) {
    return op == Op::Rem || op == Op::Sinh || op == Op::Cosh || op == Op::Asinh || op == Op::Acosh ||
           op == Op::Lgamma || op == Op::Tgamma;
}

bool is_periodic(Op op) { return op == Op::Sin || op == Op::Cos || op == Op::Tan; }

llvm::Value* call_c_library(Builder& builder, Op op, Operands operands) {
    llvm::Type* type = operands[0]->getType();
    // Only in long double does it reduce every angle well.
    if (!type->isVectorTy() && is_periodic(op)) {
        llvm::Value* wide = builder.CreateFPExt(operands[0], llvm::Type::getX86_FP80Ty(builder.getContext()));
        return builder.CreateFPTrunc(call(builder, c_name(op) + "l", wide), type);
    }
    if (!type->isVectorTy()) return call(builder, c_name(op) + (type->isFloatTy() ? "f" : ""), operands);
    llvm::Value* result = llvm::PoisonValue::get(type);
    for (uint64_t lane = 0; lane < length_of(operands[0]); ++lane) {
        Values scalars;
        for (llvm::Value* operand : operands) scalars.push_back(builder.CreateExtractElement(operand, lane));
        result = builder.CreateInsertElement(result, call_c_library(builder, op, scalars), lane);
    }
    return result;
}

/// Of operands that fill one register.
llvm::Value* call_sleef(Builder& builder, const simd::VectorUnit& vectors, Op op, Operands operands) {
    const char* type = operands[0]->getType()->getScalarType()->isFloatTy() ? "f" : "d";
    const char* accuracy = op == Op::Hypot ? "_u05" : op == Op::Erfc ? "_u15" : "_u10";
    const unsigned bits = operands[0]->getType()->getPrimitiveSizeInBits();
    const char* extension = bits == 512 ? "avx512f" : bits == 256 ? "avx2" : vectors.level >= 3 ? "avx2128" : "sse2";
    // In the usual forms of these, a large angle changes the last digit in the other lanes.
    const char* form = !is_periodic(op) ? "Sleef_" : vectors.level >= 3 ? "Sleef_finz_" : "Sleef_cinz_";
    return call(builder, form + c_name(op) + type + std::to_string(length_of(operands[0])) + accuracy + extension,
                operands);
}

llvm::Value* by_registers(Builder& builder, const simd::VectorUnit& vectors, Op op, Operands operands) {
    llvm::Type* type = operands[0]->getType();
    const unsigned element_bytes = type->getScalarSizeInBits() / 8;
    if (!type->isVectorTy()) {
        Values copies;
        for (llvm::Value* operand : operands) copies.push_back(builder.CreateVectorSplat(16 / element_bytes, operand));
        return builder.CreateExtractElement(call_sleef(builder, vectors, op, copies), uint64_t{0});
    }
    const unsigned total = length_of(operands[0]);
    const unsigned length = std::min(total, vectors.bytes / element_bytes);
    Values results;
    for (unsigned first = 0; first < total; first += length) {
        Values parts;
        for (llvm::Value* operand : operands)
            parts.push_back(builder.CreateShuffleVector(operand, llvm::createSequentialMask(first, length, 0)));
        results.push_back(call_sleef(builder, vectors, op, parts));
    }
    return results.size() == 1 ? results[0] : llvm::concatenateVectors(builder, results);
}

/// SLEEF's log1p overflows near the top of the range, where scaling the argument only shifts the result.
llvm::Value* log1p(Builder& builder, const simd::VectorUnit& vectors, llvm::Value* x) {
    const auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
    llvm::Value* huge = builder.CreateFCmpOGT(x, real(0x1p120));
    llvm::Value* result = by_registers(builder, vectors, Op::Log1p,
                                       {builder.CreateSelect(huge, builder.CreateFMul(x, real(0x1p-16)), x)});
    return builder.CreateSelect(huge, builder.CreateFAdd(result, real(16 * std::numbers::ln2)), result);
}

/// The lanes where SLEEF's f64 `result` may be wrong. Its exp and pow overflow a little early, and its trigonometry
/// loses digits right beside a large multiple of pi / 2.
llvm::Value* suspects(Builder& builder, Op op, llvm::Value* x, llvm::Value* result) {
    if (op == Op::Pow)
        return builder.CreateAnd(builder.createIsFPClass(result, llvm::fcInf),
                                 builder.createIsFPClass(x, llvm::fcNormal | llvm::fcSubnormal));
    const auto compare = [&](llvm::Value* value, llvm::CmpInst::Predicate how, double size) {
        return builder.CreateFCmp(how, builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value),
                                  llvm::ConstantFP::get(x->getType(), size));
    };
    if (op == Op::Exp)
        return builder.CreateAnd(compare(x, llvm::CmpInst::FCMP_OGT, 709.78),
                                 compare(x, llvm::CmpInst::FCMP_OLT, 709.79));
    llvm::Value* beside = compare(result, llvm::CmpInst::FCMP_OLT, 0x1p-30);
    if (op == Op::Tan) beside = builder.CreateOr(beside, compare(result, llvm::CmpInst::FCMP_OGT, 0x1p30));
    return builder.CreateAnd(beside, compare(x, llvm::CmpInst::FCMP_OGT, 15));
}

/// Calls SLEEF, and then the C library if any lane is suspect. It is a function of its own because it branches.
llvm::Value* with_second_opinion(Builder& builder, const simd::VectorUnit& vectors, Op op, Operands operands) {
    llvm::Type* type = operands[0]->getType();
    const llvm::SmallVector<llvm::Type*, 2> types(operands.size(), type);
    llvm::Function* function =
        llvm::Function::Create(llvm::FunctionType::get(type, types, false), llvm::Function::InternalLinkage,
                               "checked." + c_name(op), builder.GetInsertBlock()->getModule());
    function->addFnAttr(llvm::Attribute::AlwaysInline);
    const auto block = [&] { return llvm::BasicBlock::Create(builder.getContext(), "", function); };
    Builder inner(block());
    Values own;
    for (llvm::Argument& argument : function->args()) own.push_back(inner.CreateFreeze(&argument));
    llvm::Value* result = by_registers(inner, vectors, op, own);
    llvm::Value* suspect = suspects(inner, op, own[0], result);
    llvm::BasicBlock* again = block();
    llvm::BasicBlock* done = block();
    inner.CreateCondBr(type->isVectorTy() ? inner.CreateOrReduce(suspect) : suspect, again, done,
                       llvm::MDBuilder(builder.getContext()).createUnlikelyBranchWeights());
    inner.SetInsertPoint(again);
    inner.CreateRet(inner.CreateSelect(suspect, call_c_library(inner, op, own), result));
    inner.SetInsertPoint(done);
    inner.CreateRet(result);
    return builder.CreateCall(function, operands);
}

} // namespace

llvm::Value* emit_math(Builder& builder, const simd::VectorUnit& vectors, Op op, Operands operands, bool fast) {
    const Builder::FastMathFlagGuard guard(builder);
    builder.clearFastMathFlags();
    llvm::Value* x = operands[0];
    if (op == Op::Rsqrt) {
        builder.getFastMathFlags().setAllowReciprocal(fast);
        return builder.CreateFDiv(llvm::ConstantFP::get(x->getType(), 1),
                                  builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x));
    }
    const bool single = x->getType()->getScalarType()->isFloatTy();
    if (single && vectors.level >= 3) {
        if (op == Op::Exp) return exp_f32(builder, x);
        if (op == Op::Log) return log_f32(builder, x);
        if (op == Op::Tanh) return tanh_f32(builder, x);
        if (op == Op::Erf) return erf_f32(builder, x);
    }
    if ((op == Op::Exp || op == Op::Pow || op == Op::Sin || op == Op::Cos) && !single)
        return with_second_opinion(builder, vectors, op, operands);
    // SLEEF turns the least negative number into +0 in these.
    if (op == Op::Log1p) return pass_tiny(builder, x, log1p(builder, vectors, x));
    if (op == Op::Tan && !single) return pass_tiny(builder, x, with_second_opinion(builder, vectors, op, x));
    return needs_c_library(op) ? call_c_library(builder, op, operands) : by_registers(builder, vectors, op, operands);
}

// The machine's instruction gives its second operand if the two are zeros or unordered. Done in both orders it gives
// both, and merging their bits picks the right zero. Set bits keep a NaN a NaN.
llvm::Value* emit_extreme(Builder& builder, Op op, llvm::Value* a, llvm::Value* b) {
    llvm::Type* type = a->getType();
    llvm::Type* bits = type->getWithNewType(builder.getIntNTy(type->getScalarSizeInBits()));
    const auto first_if_beyond = [&](llvm::Value* x, llvm::Value* y) {
        llvm::Value* beyond = op == Op::Min ? builder.CreateFCmpOLT(x, y) : builder.CreateFCmpOGT(x, y);
        return builder.CreateBitCast(builder.CreateSelect(beyond, x, y), bits);
    };
    llvm::Value* one = first_if_beyond(a, b);
    llvm::Value* other = first_if_beyond(b, a);
    if (op == Op::Min) return builder.CreateBitCast(builder.CreateOr(one, other), type);
    llvm::Value* sign = llvm::ConstantInt::get(bits, llvm::APInt::getSignMask(type->getScalarSizeInBits()));
    llvm::Value* signs_differ = builder.CreateAnd(builder.CreateXor(one, other), sign);
    return builder.CreateBitCast(builder.CreateXor(builder.CreateOr(one, other), signs_differ), type);
}

} // namespace krn::codegen::cpu
