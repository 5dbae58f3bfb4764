#include "compiler/codegen/math/exponential.hpp"

#include <numbers>

namespace krn::codegen {

// exp(x) = 2^n exp(r), where r = x - n ln 2 is at most 0.35 in size, and Taylor's series to r^7 is good to 0.1 ULP.
llvm::Value* exp_f32(Builder& builder, llvm::Value* x) {
    llvm::Type* type = x->getType();
    llvm::Type* integers = type->getWithNewType(builder.getInt32Ty());
    const auto real = [&](double value) { return llvm::ConstantFP::get(type, static_cast<float>(value)); };
    const auto fma = [&](llvm::Value* a, llvm::Value* b, llvm::Value* c) {
        return builder.CreateIntrinsic(llvm::Intrinsic::fma, {type}, {a, b, c});
    };
    // Beyond these the result is 0 or infinite. A NaN passes through.
    x = builder.CreateSelect(builder.CreateFCmpOGT(real(-104), x), real(-104), x);
    x = builder.CreateSelect(builder.CreateFCmpOLT(real(89), x), real(89), x);

    // Adding this rounds to an integer, and leaves it in the low bits.
    llvm::Value* shift = real(0x1.8p23);
    llvm::Value* shifted = fma(x, real(std::numbers::log2e), shift);
    llvm::Value* n = builder.CreateFSub(shifted, shift);
    constexpr double ln2_high = static_cast<float>(std::numbers::ln2);
    llvm::Value* r = fma(n, real(ln2_high - std::numbers::ln2), fma(n, real(-ln2_high), x));
    llvm::Value* sum = real(1.0 / 5040);
    for (const double factorial : {720, 120, 24, 6, 2, 1, 1}) sum = fma(sum, r, real(1 / factorial));

    // 2^n may be out of range though the result is not, so it is applied in two halves.
    llvm::Value* power =
        builder.CreateSub(builder.CreateBitCast(shifted, integers), builder.CreateBitCast(shift, integers));
    llvm::Value* half = builder.CreateAShr(power, 1);
    for (llvm::Value* part : {half, builder.CreateSub(power, half)}) {
        llvm::Value* exponent = builder.CreateAdd(part, llvm::ConstantInt::get(integers, 127));
        sum = builder.CreateFMul(sum, builder.CreateBitCast(builder.CreateShl(exponent, 23), type));
    }
    return sum;
}

} // namespace krn::codegen
