#include "compiler/ir/builder.hpp"

#include <krn/error.hpp>

#include <gtest/gtest.h>

namespace krn::ir {

TEST(Builder, EqualComputationsAreOneValue) {
    Function function;
    Builder b(function);
    Value n = function.add_parameter(Scalar::I64, "n");
    Value m = function.add_parameter(Scalar::I64, "m");
    EXPECT_EQ(b.mul(n, m), b.mul(m, n));
    EXPECT_EQ(b.add(b.sub(n, b.i64(1)), b.i64(1)), n);
    EXPECT_EQ(b.div(b.i64(INT64_MIN), b.i64(-1)), b.i64(INT64_MIN));
}

TEST(Builder, AddingZeroToAFloatIsKept) {
    Function function;
    Builder b(function);
    Value x = function.add_parameter(Scalar::F32, "x");
    EXPECT_NE(b.add(x, b.real(Scalar::F32, 0)), x);
}

TEST(Verifier, RefusesAValueFromAnInnerBlock) {
    Function function;
    Builder b(function);
    Value n = function.add_parameter(Scalar::I64, "n");
    Value inner = nullptr;
    b.branch(b.lt(n, b.i64(3)), [&] { inner = b.mul(n, n); });
    verify(function);
    b.add(inner, n);
    EXPECT_THROW(verify(function), Error);
}

} // namespace krn::ir
