#include "compiler/codegen/math/libclc.hpp"

#include "compiler/codegen/llvm/embedded.hpp"
#include "compiler/codegen/llvm/math_library.hpp"

#include <cmath>
#include <llvm/IR/InstIterator.h>
#include <numbers>

namespace krn::codegen {

KRN_EMBED(libclc)

namespace {

using llvm::Value;

Value* real(const Value* like, double value) { return llvm::ConstantFP::get(like->getType(), value); }

Value* magnitude(Builder& builder, Value* x) { return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }

/// The f32 forms flush subnormal results, so those are made by squaring.
Value* exponential(Builder& builder, LibraryCall call, Op op, Value* x) {
    Value* tiny = builder.CreateFCmpOLT(x, real(x, op == Op::Exp ? -87.33 : -126));
    Value* root = call(op, builder.CreateSelect(tiny, builder.CreateFMul(x, real(x, 0.5)), x));
    return builder.CreateSelect(tiny, builder.CreateFMul(root, root), root);
}

/// Vast exponents overflow inside it. Beyond 2^64, they all give the same result.
Value* power(Builder& builder, LibraryCall call, Value* x, Value* y) {
    Value* vast = builder.CreateFCmpOGT(magnitude(builder, y), real(y, 0x1p64));
    return call(Op::Pow, {x, builder.CreateSelect(vast, builder.CreateCopySign(real(y, 0x1p64), y), y)});
}

/// It overflows as it scales a subnormal divisor up to the largest dividends, so those are halved.
Value* remainder(Builder& builder, LibraryCall call, Value* x, Value* y) {
    Value* divisor = magnitude(builder, y);
    Value* vast = builder.CreateAnd(builder.CreateFCmpOGE(magnitude(builder, x), real(x, 0x1p1023)),
                                    builder.CreateFCmpOLT(divisor, real(y, 0x1p-1022)));
    Value* rest = call(Op::Rem, {builder.CreateSelect(vast, builder.CreateFMul(x, real(x, 0.5)), x), y});
    Value* size = magnitude(builder, rest);
    Value* twice = builder.CreateFAdd(size, size);
    twice = builder.CreateSelect(builder.CreateFCmpOGE(twice, divisor), builder.CreateFSub(twice, divisor), twice);
    return builder.CreateSelect(vast, builder.CreateCopySign(twice, x), rest);
}

/// Its own is exp(lgamma(x)), which is only accurate where lgamma(x) is small.
Value* gamma(Builder& builder, LibraryCall call, Value* x) {
    using std::numbers::pi;
    const auto number = [&](double value) { return real(x, value); };
    const auto times = [&](Value* a, Value* b) { return builder.CreateFMul(a, b); };
    constexpr int reach = 23; // Factorials are exact this far.
    Value* whole = builder.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, x);
    Value* fraction = builder.CreateFSub(x, whole);
    Value* z = magnitude(builder, x);
    Value* is_near = builder.CreateFCmpOLE(z, number(reach));

    // Near 0, exact steps of 1 lead to gamma(1 + fraction).
    Value* above = builder.CreateFCmpOGT(whole, number(0));
    Value* count = builder.CreateSelect(above, builder.CreateFSub(whole, number(1)), builder.CreateFNeg(whole));
    Value* steps = builder.CreateSelect(above, number(1), z);
    for (int k = 1; k <= reach; ++k)
        steps = builder.CreateSelect(builder.CreateFCmpOLE(number(k), count),
                                     times(steps, builder.CreateFSub(z, number(k))), steps);
    Value* base = call(Op::Exp, call(Op::Lgamma, builder.CreateFAdd(fraction, number(1))));
    Value* near = builder.CreateSelect(above, times(base, steps), builder.CreateFDiv(base, steps));

    // Further out is Stirling's series, with z^z in two halves that do not overflow. Past 200 nothing changes.
    z = builder.CreateSelect(builder.CreateFCmpOGT(z, number(200)), number(200), z);
    Value* inverse = builder.CreateFDiv(number(1), z);
    Value* series = number(1.0 / 1188);
    for (const double term : {-1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12})
        series = builder.CreateFMA(series, times(inverse, inverse), number(term));
    Value* root = call(Op::Pow, {z, times(z, number(0.5))});
    Value* rest =
        times(times(root, call(Op::Exp, builder.CreateFNeg(z))),
              times(builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, builder.CreateFDiv(number(2 * pi), z)),
                    call(Op::Exp, times(series, inverse))));
    Value* sine = call(Op::Sin, times(fraction, number(pi)));
    Value* reflected = builder.CreateFDiv(builder.CreateFDiv(number(pi), times(times(z, sine), rest)), root);
    Value* negative = builder.CreateFCmpOLT(x, number(0));
    Value* result = builder.CreateSelect(is_near, near, builder.CreateSelect(negative, reflected, times(rest, root)));
    Value* pole = builder.CreateAnd(negative, builder.CreateFCmpOEQ(whole, x));
    return builder.CreateSelect(pole, number(NAN), with_sign_of_gamma(builder, x, result));
}

Value* call_f64(Builder& builder, LibraryCall call, Op op, Operands operands) {
    Value* x = operands[0];
    switch (op) {
    case Op::Rem: return remainder(builder, call, x, operands[1]);
    case Op::Pow: return power(builder, call, x, operands[1]);
    case Op::Tgamma: return gamma(builder, call, x);
    // These lose the sign of -0.
    case Op::Expm1:
    case Op::Sin:
    case Op::Tan:
    case Op::Asin:
    case Op::Atan: return pass_tiny(builder, x, call(op, x));
    case Op::Erf: return builder.CreateCopySign(call(op, x), x);
    default: return call(op, operands);
    }
}

Value* call_in_f64(Builder& builder, LibraryCall call, Op op, Operands operands) {
    llvm::SmallVector<Value*, 2> wide;
    llvm::Type* narrow = operands[0]->getType();
    for (Value* operand : operands)
        wide.push_back(builder.CreateFPExt(operand, narrow->getWithNewType(builder.getDoubleTy())));
    Value* result = op == Op::Tgamma ? gamma(builder, call, wide[0]) : call(op, wide);
    return builder.CreateFPTrunc(result, narrow);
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

Value* with_repairs(Builder& builder, Op op, Operands operands, LibraryCall call) {
    if (operands[0]->getType()->getScalarType()->isDoubleTy()) return call_f64(builder, call, op, operands);
    if (op == Op::Exp || op == Op::Exp2) return exponential(builder, call, op, operands[0]);
    // In f32, these are wrong for subnormal operands or results.
    if (op == Op::Rem || op == Op::Erfc || op == Op::Lgamma || op == Op::Tgamma)
        return call_in_f64(builder, call, op, operands);
    return call(op, operands);
}

Value* call_libclc(Builder& builder, Op op, Operands operands) {
    return with_repairs(builder, op, operands, [&](Op each, Operands given) -> Value* {
        return call_math(builder, opencl_name(c_name(each), given), given);
    });
}

void link_libclc(llvm::Module& module) {
    link_library(module, embedded_libclc(), "libclc");
    for (llvm::Function& function : module)
        if (function.hasLocalLinkage()) saturate_casts(function);
}

} // namespace krn::codegen
