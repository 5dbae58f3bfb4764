// Kernels that call kernels: cycles, attributes, and the calls that the compiler itself makes.
#include "dsl/library.hpp"
#include "tests/dsl/support.hpp"

#include <gtest/gtest.h>

namespace krn::dsl::test {
namespace {

std::unique_ptr<Checked> checked_k(const std::string& source) {
    return Program("k.krn", source).instantiate({"k"}, {});
}

/// Each instance of a kernel, with a star if it lies on a cycle.
std::string kernels_of(const std::string& source) {
    std::string names;
    const auto checked = checked_k(source);
    for (const Function& function : checked->functions)
        if (function.kind == Function::Kind::Kernel) names += function.name + (function.is_recursive ? "* " : " ");
    return names;
}

TEST(Recursion, MarksJustTheKernelsOnACycle) {
    EXPECT_EQ(kernels_of("kernel k() { k(); leaf(); } kernel leaf() {}"), "k* leaf ");
    EXPECT_EQ(kernels_of("kernel k() { a(); d(); } kernel a() { b(); c(); } kernel b() { a(); } kernel c() { b(); }"
                         "kernel d() { b(); }"),
              "k a* b* c* d ");
    EXPECT_EQ(kernels_of("kernel k() { a(); c(); } kernel a() { b(); k(); } kernel b() { a(); } kernel c() { b(); }"),
              "k* a* b* c* ");
    EXPECT_EQ(kernels_of("kernel k() { down[2](); } kernel down[const N]() { const if N > 0 { down[N - 1](); } }"),
              "k down down down ");
}

TEST(Recursion, AFunctionThatIsPassedOnGivesTheSameInstance) {
    const std::string k = "kernel k(by: i64, y: mut i64[n]) { a(|i| i + by, y); }";
    EXPECT_EQ(kernels_of(k + "kernel a[T](f: fn(T) -> T, y: mut T[n]) { y[i] = f(i); a(f, y); }"), "k a* ");
    EXPECT_EQ(kernels_of(k + "kernel a(f: fn(i64) -> i64, y: mut i64[n]) { b(f, y); }"
                             "kernel b(g: fn(i64) -> i64, y: mut i64[n]) { a(g, y); }"),
              "k a* b* ");
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "nests deeper",
                        errors_in(k + "kernel a(f: fn(i64) -> i64, y: mut i64[n]) { a(|i| f(i) + 1, y); }"));
}

TEST(Recursion, ConstantSizesMakeNoInstanceOfTheirOwn) {
    EXPECT_EQ(
        kernels_of("kernel k(x: mut f32[8], y: mut f32[n]) { a(x); a(y); a(x[0..4]); } kernel a(x: mut f32[n]) {}"),
        "k a ");
}

TEST(Recursion, AKernelNamedLikeABuiltInCallsTheBuiltIn) {
    const auto checked = Program("k.krn", "kernel print() { print(\"a\"); }").instantiate({"print"}, {});
    EXPECT_FALSE(checked->kernel->is_recursive);
    EXPECT_NE(checked->kernel->body[0]->as<stmt::Evaluate>()->value->as<expr::Builtin>(), nullptr);
}

TEST(Attributes, ReachTheCheckedProgram) {
    const auto checked =
        checked_k("@exclusive(2) @precise kernel k(y: mut i64[n]) { @plain y = 0; a(|i| (|j| j)(i), y); }"
                  "@exclusive kernel a(f: fn(i64) -> i64, y: mut i64[n]) { y[i] = f(i); }");
    const Function& k = *checked->kernel;
    EXPECT_TRUE(k.attributes.precise && !k.attributes.plain && k.body[0]->attributes.plain);
    EXPECT_EQ(k.attributes.exclusive, 2);
    EXPECT_EQ(checked->functions[1].attributes.exclusive, 0);
    EXPECT_EQ(checked->functions[2].written_in, k.where);
    EXPECT_EQ(checked->functions[3].written_in, k.where);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "`@exclusive` belongs on a kernel", errors_in("@exclusive fn f() {}"));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "at most one constant", errors_in("@exclusive(1, 2) kernel k() {}"));
}

TEST(LibraryCall, BecomesAKernelOfItsData) {
    const auto f32 = abi::DataType::of(abi::Scalar::F32), i64 = abi::DataType::of(abi::Scalar::I64);
    const LibraryCall::Data matrix{f32, {std::nullopt, std::nullopt}};
    LibraryCall call{"std.linalg",
                     "matmul_then",
                     {{"T", "f32"}},
                     {LibraryCall::Supplied{{{f32}, {i64}, {i64}, {i64}}, {f32}, {{f32}, {f32, {4}}}}, matrix, matrix,
                      matrix, LibraryCall::Supplied{{{i64}, {i64}, {i64}}, {abi::DataType::of(abi::Scalar::U64), {2}}}},
                     {0, 7, 3, 1}};
    const Locate locate = [](Location where) { return abi::Excerpt{"user.krn", where.line, where.column}; };
    const auto checked = instantiate_library(call, {}, locate);
    std::string parameters;
    for (const Parameter& each : checked->kernel->parameters)
        parameters +=
            each.variable->name + (each.is_array ? "[]" : "") + (each.access == abi::Access::Mut ? "! " : " ");
    EXPECT_EQ(parameters, "finish.0 finish.1[] a[] b[] c[]! ");
    EXPECT_EQ(checked->functions[1].kind, Function::Kind::Supplied);
    EXPECT_EQ(checked->functions[1].captured.at(1), checked->kernel->parameters[1].variable);

    call.generics["T"] = "f64";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "user.krn:7:3: error: expected f64",
                        error_of([&] { instantiate_library(call, {}, locate); }));
    call.kernel = "_solve";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "is private", error_of([&] { instantiate_library(call, {}, locate); }));
}

} // namespace
} // namespace krn::dsl::test
