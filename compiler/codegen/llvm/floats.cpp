// The operations on f32 and f64.
#include "compiler/codegen/llvm/arithmetic.hpp"
#include "compiler/codegen/math/portable.hpp"

#include <cmath>

namespace krn::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* real(const Value* like, double value) { return llvm::ConstantFP::get(like->getType(), value); }

llvm::CmpInst::Predicate predicate(Op op) {
    switch (op) {
    case Op::Eq: return llvm::CmpInst::FCMP_OEQ;
    case Op::Ne: return llvm::CmpInst::FCMP_UNE;
    case Op::Lt: return llvm::CmpInst::FCMP_OLT;
    case Op::Le: return llvm::CmpInst::FCMP_OLE;
    case Op::Gt: return llvm::CmpInst::FCMP_OGT;
    default: return llvm::CmpInst::FCMP_OGE;
    }
}

/// NaN and infinity keep their meaning: without it they would be poison, and could defeat a bounds check.
llvm::FastMathFlags relaxed_rules() {
    llvm::FastMathFlags flags = llvm::FastMathFlags::getFast();
    flags.setNoNaNs(false);
    flags.setNoInfs(false);
    return flags;
}

intrinsic::ID extreme_intrinsic(Op op) {
    switch (op) {
    case Op::Min: return intrinsic::minimum;
    case Op::Max: return intrinsic::maximum;
    case Op::FMin: return intrinsic::minimumnum;
    default: return intrinsic::maximumnum;
    }
}

Value* extreme_by_comparison(Builder& builder, Op op, Value* a, Value* b) {
    const bool low = op == Op::Min || op == Op::FMin;
    const bool nan_wins = op == Op::Min || op == Op::Max;
    llvm::Type* bits = Arithmetic::shaped(builder.getIntNTy(a->getType()->getScalarSizeInBits()), a);
    Value* negative = builder.CreateIsNeg(builder.CreateBitCast(a, bits));
    Value* equal = builder.CreateFCmpOEQ(a, b);
    Value* by_sign = builder.CreateAnd(equal, low ? negative : builder.CreateNot(negative));
    Value* by_value = low ? builder.CreateFCmpOLT(a, b) : builder.CreateFCmpOGT(a, b);
    Value* by_nan = nan_wins ? builder.CreateFCmpUNO(a, a) : builder.CreateFCmpUNO(b, b);
    return builder.CreateSelect(builder.CreateOr({by_value, by_sign, by_nan}), a, b);
}

/// LLVM takes a choice between a NaN and the root of a negative number for the root, whose NaN is the hardware's.
Value* disguised_root(Builder& builder, Value* x) {
    Value* root = builder.CreateUnaryIntrinsic(intrinsic::sqrt, builder.CreateUnaryIntrinsic(intrinsic::fabs, x));
    return builder.CreateSelect(builder.CreateFCmpOLT(x, real(x, 0)), real(x, NAN), builder.CreateCopySign(root, x));
}

Value* follow_divisor(Builder& builder, Value* rest, Value* divisor) {
    Value* zero = real(rest, 0);
    Value* rest_is_negative = builder.CreateFCmpOLT(rest, zero);
    Value* signs_differ = builder.CreateXor(rest_is_negative, builder.CreateFCmpOLT(divisor, zero));
    Value* moved = builder.CreateSelect(signs_differ, builder.CreateFAdd(rest, divisor), rest);
    Value* signed_zero = builder.CreateCopySign(zero, divisor);
    return builder.CreateSelect(builder.CreateFCmpOEQ(rest, zero), signed_zero, moved);
}

Value* floored_quotient(Builder& builder, Value* a, Value* b, Value* rest) {
    Value* zero = real(a, 0);
    Value* one = real(a, 1);
    Value* signs_differ = builder.CreateXor(builder.CreateFCmpOLT(rest, zero), builder.CreateFCmpOLT(b, zero));
    Value* borrow = builder.CreateSelect(builder.CreateAnd(builder.CreateFCmpUNE(rest, zero), signs_differ), one, zero);
    Value* quotient = builder.CreateFSub(builder.CreateFDiv(builder.CreateFSub(a, rest), b), borrow);
    Value* whole = builder.CreateUnaryIntrinsic(intrinsic::floor, quotient);
    Value* fell_short = builder.CreateFCmpOGT(builder.CreateFSub(quotient, whole), real(a, 0.5));
    whole = builder.CreateSelect(fell_short, builder.CreateFAdd(whole, one), whole);
    Value* plain = builder.CreateFDiv(a, b);
    whole = builder.CreateSelect(builder.CreateFCmpOEQ(quotient, zero), builder.CreateCopySign(zero, plain), whole);
    return builder.CreateSelect(builder.CreateFCmpOEQ(b, zero), plain, whole);
}

} // namespace

Value* Arithmetic::float_operation(Op op, Scalar type, Operands operands, bool fast) {
    Value* a = operands[0];
    Value* b = operands.size() > 1 ? operands[1] : nullptr;
    if (abi::is_comparison(op)) return builder.CreateFCmp(predicate(op), a, b);
    const bool is_portable = target.job.settings.floats == abi::FloatMode::Portable;
    if (abi::is_approximate(op) && is_portable) return portable_math(builder, target, op, operands);
    if (abi::is_approximate(op) || op == Op::Rem) return target.math(builder, op, operands, fast && op != Op::Rem);
    const llvm::FastMathFlags rules = fast ? relaxed_rules() : llvm::FastMathFlags();
    switch (op) {
    case Op::Add: return builder.CreateFAddFMF(a, b, rules);
    case Op::Sub: return builder.CreateFSubFMF(a, b, rules);
    case Op::Mul: return builder.CreateFMulFMF(a, b, rules);
    case Op::Div: return builder.CreateFDivFMF(a, b, rules);
    case Op::Fma: return builder.CreateFMA(a, b, operands[2], rules);
    case Op::Sqrt:
        return is_portable ? disguised_root(builder, a) : builder.CreateUnaryIntrinsic(intrinsic::sqrt, a, rules);
    case Op::FloorDiv: return floored_quotient(builder, a, b, compute(Op::Rem, type, operands));
    case Op::CeilDiv: return builder.CreateFNeg(compute(Op::FloorDiv, type, {builder.CreateFNeg(a), b}));
    case Op::Mod: return follow_divisor(builder, compute(Op::Rem, type, operands), b);
    case Op::Neg: return builder.CreateFNeg(a);
    case Op::Abs: return builder.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Op::Sign: {
        Value* unit = builder.CreateCopySign(real(a, 1), a);
        return builder.CreateSelect(builder.CreateFCmpONE(a, real(a, 0)), unit, a);
    }
    case Op::Min:
    case Op::Max:
    case Op::FMin:
    case Op::FMax:
        if (op == Op::Min || op == Op::Max ? target.native.min_max : target.native.fmin_fmax)
            return builder.CreateBinaryIntrinsic(extreme_intrinsic(op), a, b);
        return extreme_by_comparison(builder, op, a, b);
    case Op::Floor: return builder.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::Ceil: return builder.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::Trunc: return builder.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Op::Round: return builder.CreateUnaryIntrinsic(intrinsic::roundeven, a);
    case Op::Copysign: return builder.CreateCopySign(a, b);
    case Op::IsNan: return builder.CreateFCmpUNO(a, a);
    case Op::IsInf: return builder.CreateFCmpOEQ(builder.CreateUnaryIntrinsic(intrinsic::fabs, a), real(a, INFINITY));
    default: fail_internally("a float has no `" + std::string(abi::name_of(op)) + "`");
    }
}

Value* Arithmetic::float_to_integer(Value* value, Scalar to) {
    const bool is_signed = abi::is_signed(to);
    llvm::Type* result = shaped(type_of(to), value);
    if (target.native.saturating_casts)
        return builder.CreateIntrinsic(result, is_signed ? intrinsic::fptosi_sat : intrinsic::fptoui_sat, {value});
    // Both limits are 0 or powers of two, so every float type holds them exactly.
    const double above = std::ldexp(1, static_cast<int>(8 * abi::size_of(to)) - is_signed);
    const auto limit = [&](abi::Bits bits) { return llvm::ConstantInt::get(result, bits, is_signed); };
    Value* integer = is_signed ? builder.CreateFPToSI(value, result) : builder.CreateFPToUI(value, result);
    integer = builder.CreateSelect(builder.CreateFCmpOLE(value, real(value, is_signed ? -above : 0)),
                                   limit(abi::lowest(to)), integer);
    integer = builder.CreateSelect(builder.CreateFCmpOGE(value, real(value, above)), limit(abi::highest(to)), integer);
    return builder.CreateSelect(builder.CreateFCmpUNO(value, value), limit(0), integer);
}

} // namespace krn::codegen
