// Each polynomial is a minimax fit of the result's relative error, whose coefficients were rounded to f32 one at a
// time, from the lowest. They are listed from the highest.
#include "compiler/targets/cpu/polynomials.hpp"

#include "compiler/codegen/math/exponential.hpp"

#include <cmath>
#include <numbers>

namespace krn::codegen::cpu {
namespace {

using llvm::Value;

Value* real(Value* like, double value) { return llvm::ConstantFP::get(like->getType(), static_cast<float>(value)); }

Value* fma(Builder& builder, Value* a, Value* b, Value* c) {
    return builder.CreateIntrinsic(llvm::Intrinsic::fma, {a->getType()}, {a, b, c});
}

Value* horner(Builder& builder, Value* x, std::initializer_list<double> coefficients) {
    Value* sum = nullptr;
    for (const double each : coefficients) sum = sum ? fma(builder, sum, x, real(x, each)) : real(x, each);
    return sum;
}

} // namespace

// x = 2^n (1 + f), where 1 + f is within a factor of the root of 2 of 1.
Value* log_f32(Builder& builder, Value* x) {
    llvm::Type* integers = x->getType()->getWithNewType(builder.getInt32Ty());
    Value* is_tiny = builder.CreateFCmpOLT(x, real(x, 0x1p-126));
    Value* bits =
        builder.CreateBitCast(builder.CreateSelect(is_tiny, builder.CreateFMul(x, real(x, 0x1p23)), x), integers);
    Value* least = builder.CreateBitCast(real(x, std::numbers::sqrt2 / 2), integers);
    Value* power = builder.CreateAShr(builder.CreateSub(bits, least), 23);
    Value* scaled = builder.CreateBitCast(builder.CreateSub(bits, builder.CreateShl(power, 23)), x->getType());
    Value* f = builder.CreateFSub(scaled, real(x, 1));
    Value* n = builder.CreateFSub(builder.CreateSIToFP(power, x->getType()),
                                  builder.CreateSelect(is_tiny, real(x, 23), real(x, 0)));
    Value* rest = horner(builder, f,
                         {-0.0763643906, 0.127622172, -0.131596103, 0.1420158, -0.166234091, 0.200012416, -0.250008196,
                          0.333333313, -0.5});
    Value* result = fma(builder, n, real(x, std::numbers::ln2), fma(builder, builder.CreateFMul(rest, f), f, f));
    result = builder.CreateSelect(builder.CreateFCmpOLT(x, real(x, HUGE_VAL)), result, x);
    result = builder.CreateSelect(builder.CreateFCmpOLT(x, real(x, 0)), real(x, NAN), result);
    return builder.CreateSelect(builder.CreateFCmpOEQ(x, real(x, 0)), real(x, -HUGE_VAL), result);
}

Value* tanh_f32(Builder& builder, Value* x) {
    Value* size = builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
    Value* square = builder.CreateFMul(x, x);
    Value* rest = horner(builder, square, {-0.00571535481, 0.0206490103, -0.0537429899, 0.133314848, -0.333332837});
    Value* near = fma(builder, builder.CreateFMul(rest, square), size, size);
    Value* below = builder.CreateFAdd(exp_f32(builder, builder.CreateFAdd(size, size)), real(x, 1));
    Value* far = builder.CreateFSub(real(x, 1), builder.CreateFDiv(real(x, 2), below));
    return builder.CreateCopySign(builder.CreateSelect(builder.CreateFCmpOLT(size, real(x, 0.625)), near, far), x);
}

// From 1 on, the polynomial is the logarithm of erfc. From 4 on, that is too small to count.
Value* erf_f32(Builder& builder, Value* x) {
    Value* size = builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
    Value* rest =
        horner(builder, builder.CreateFMul(x, x),
               {7.80690316e-05, -0.00079978531, 0.0051871622, -0.0268533472, 0.112835787, -0.37612626, 0.128379166});
    Value* beyond =
        builder.CreateFSub(builder.CreateSelect(builder.CreateFCmpOGT(size, real(x, 4)), real(x, 4), size), real(x, 1));
    Value* tail =
        horner(builder, beyond,
               {8.99247971e-05, -0.00148067914, 0.00945243984, -0.0412621647, -0.843172371, -2.63896275, -1.84960556});
    Value* far = builder.CreateFSub(real(x, 1), exp_f32(builder, tail));
    return builder.CreateCopySign(
        builder.CreateSelect(builder.CreateFCmpOLT(size, real(x, 1)), fma(builder, rest, size, size), far), x);
}

} // namespace krn::codegen::cpu
