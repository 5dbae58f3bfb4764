// Listings for a call that is only described.
#include "tests/runtime/error_of.hpp"

#include <krn/compiler.hpp>

namespace krn::test {
namespace {

std::string plan_for(std::map<std::string, std::string> values, std::map<std::string, ArrayLayout> arrays = {}) {
    const Program program("k.krn", R"(
        kernel k(count: u8, x: f32[m, n], edges: f32[m + 1], y: out f32[m, n]) { if count > 0 { y = x; } })");
    return program.inspect({.kernel = "k"}, "sm_90",
                           {.stage = Stage::Plan, .values = std::move(values), .arrays = std::move(arrays)});
}

TEST(Inspect, AnArrayGivesItsSizesAndItsLayout) {
    const std::string dense = plan_for({{"count", "1"}}, {{"x", {.shape = {1000, 2000}}}});
    EXPECT_EQ(dense, plan_for({{"count", "1"}, {"m", "1000"}, {"n", "2000"}}));
    EXPECT_NE(dense.find("moves about 16 MB"), std::string::npos) << dense;
    EXPECT_NE(dense, plan_for({{"count", "1"}}, {{"x", {.shape = {1000, 2000}, .strides = {1, 1000}}}}));
    EXPECT_NE(dense, plan_for({{"count", "1"}}, {{"x", {.shape = {1000, 2000}, .aligned = false}}}));
    const std::string repeated = plan_for({{"count", "1"}}, {{"x", {.shape = {1000, 2000}, .strides = {0, 1}}}});
    EXPECT_NE(repeated.find("moves about 8.01 MB"), std::string::npos) << repeated;
}

TEST(Inspect, ALargeArraysShortLastSizeIsAConstant) {
    const auto plan = [](const std::string& size, std::map<std::string, std::string> values) {
        const Program program("k.krn", "kernel k(x: f32[n, " + size +
                                           "], y: out f32[n]) {\n"
                                           "y[i] = sum(x[i, c] for c); }");
        return program.inspect({.kernel = "k"}, "sm_90", {.stage = Stage::Plan, .values = std::move(values)});
    };
    EXPECT_EQ(plan("d", {{"n", "1000000"}, {"d", "3"}}), plan("3", {{"n", "1000000"}}));
    EXPECT_NE(plan("d", {{"n", "600"}, {"d", "3"}}), plan("3", {{"n", "600"}}));
}

TEST(Inspect, RefusesACallThatCannotBe) {
    EXPECT_ERROR(plan_for({{"q", "1"}}), "has no size or scalar parameter named `q`");
    EXPECT_ERROR(plan_for({{"n", "-1"}}), "the size `n` cannot be `-1`");
    EXPECT_ERROR(plan_for({{"count", "256"}}), "`count` has the type u8, so it cannot be `256`");
    EXPECT_ERROR(plan_for({{"x", "1"}}), "is no scalar that is passed by value, so it cannot be given as");
    EXPECT_ERROR(plan_for({}, {{"count", {}}}), "has no array parameter named `count`");
    EXPECT_ERROR(plan_for({}, {{"x", {.shape = {4}}}}), "`x` has 2 dimensions, not 1");
    EXPECT_ERROR(plan_for({}, {{"x", {{4, 4}, {1}}}}), "no array has the shape and strides that are given for `x`");
    EXPECT_ERROR(plan_for({{"n", "3"}}, {{"x", {{4, 4}}}}), "dimension 1 of `x` is given as 4, but `n` is 3");
    EXPECT_ERROR(plan_for({{"m", "4"}}, {{"edges", {{4}}}}), "but `m + 1` is 5");
}

} // namespace
} // namespace krn::test
