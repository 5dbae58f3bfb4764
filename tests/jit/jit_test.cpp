#include <krn/compiler.hpp>

#include <gtest/gtest.h>

#include <cfenv>
#include <dlfcn.h>
#include <numeric>
#include <thread>

namespace {

constexpr const char* saxpy = "kernel saxpy(a: f32, x: f32[n], y: mut f32[n]) { y = a * x + y; }";
const krn::Options uncached{.cache = false};

template <class Work> std::string failure_of(const Work& work) {
    try {
        work();
    } catch (const krn::Error& error) {
        return error.what();
    }
    return "no failure";
}

#define EXPECT_FAILURE(statement, phrase)                                                                              \
    EXPECT_PRED_FORMAT2(testing::IsSubstring, phrase, failure_of([&] { statement; }))

void expect_saxpy_works(const krn::Module& module) {
    const auto x = module.device().upload(std::vector<float>{1, 2, 3});
    const auto y = module.device().zeros<float>({3});
    module["saxpy"](2.0F, x, y);
    EXPECT_EQ(y.to_host(), (std::vector<float>{2, 4, 6}));
}

class Jit : public testing::Test {
protected:
    krn::Device device = krn::Device::best();
};

TEST_F(Jit, RunsAKernel) { expect_saxpy_works(krn::jit(device, saxpy)); }

TEST_F(Jit, SpecialisesForTypesGenericsAndLayouts) {
    const krn::Kernel add =
        krn::jit(device, "kernel add[T, const K = 1](x: T[..s], y: out T[..s]) { y = x + T(K); }")["add"];
    const auto x = device.upload(std::vector<int16_t>{1, 2, 3, 4, 5, 6}, {2, 3});
    const auto y = device.zeros<int16_t>({3, 2});
    add.with("K", 10)(x.transpose(), y);
    EXPECT_EQ(y.to_host(), (std::vector<int16_t>{11, 14, 12, 15, 13, 16}));

    const auto z = device.upload(std::vector<double>{1, 2, 3});
    add(z.slice(0, 2, -1, -1), z);
    EXPECT_EQ(z.to_host(), (std::vector<double>{4, 3, 2}));
}

TEST_F(Jit, OneKernelServesShortLastSizesInTurn) {
    const krn::Kernel shift = krn::jit(device, R"(
        kernel shift(by: i32[d], x: i32[n, d], y: out i32[n, d], last: out i32[2 * d]) {
            y[i, c] = x[i, c] + by[c];
            last = i32(d);
        })")["shift"];
    for (const auto& [n, d] : {std::pair(9001, 3), {9001, 2}, {5, 3}, {9001, 5}, {9001, 4}, {7000, 3}}) {
        std::vector<int32_t> by(d), x(n * d), wanted(n * d);
        std::iota(by.begin(), by.end(), 100);
        std::iota(x.begin(), x.end(), 0);
        for (int k = 0; k < n * d; ++k) wanted[k] = k + by[k % d];
        const auto y = device.zeros<int32_t>({n, d}), last = device.zeros<int32_t>({2 * d});
        shift(device.upload(by), device.upload(x, {n, d}), y, last);
        EXPECT_EQ(y.to_host(), wanted) << n << " x " << d;
        EXPECT_EQ(last.to_host(), std::vector<int32_t>(2 * d, d));
    }
    const auto ints = [&](const krn::Shape& shape) { return device.zeros<int32_t>(shape); };
    EXPECT_FAILURE(shift(ints({3}), ints({9001, 3}), ints({9001, 2}), ints({6})), "is 2, but `d` is 3");
    EXPECT_FAILURE(shift(ints({7}), ints({9001, 3}), ints({9001, 3}), ints({6})), "is 3, but `d` is 7");
}

TEST_F(Jit, ArgumentsOutrankADefaultAndMismatchesAreNamed) {
    const krn::Kernel copy = krn::jit(device, "kernel copy[T = f32](x: T[n], y: out T[n]) { y = x; }")["copy"];
    const auto x = device.upload(std::vector<double>{0.1});
    const auto y = device.zeros<double>({1});
    copy(x, y);
    EXPECT_EQ(y.to_host()[0], 0.1);
    EXPECT_FAILURE(copy(x, device.zeros<float>({1})), "f64");
    EXPECT_FAILURE(copy(x), "`y` of `copy` is missing");
    EXPECT_FAILURE(copy(x, y, y), "2 arguments");
    EXPECT_FAILURE(copy(x, 1.0), "`y`");
}

TEST_F(Jit, AFailedCompileFailsAgainAndHarmsNoOtherKernel) {
    const krn::Module module = krn::jit(device, std::string("kernel bad(y: out f32[n]) { y = nothing; }\n") + saxpy);
    const auto y = device.zeros<float>({1});
    const std::string first = failure_of([&] { module["bad"](y); });
    EXPECT_TRUE(first.starts_with("<source>:1:33: error: ")) << first;
    EXPECT_EQ(failure_of([&] { module["bad"](y); }), first);
    expect_saxpy_works(module);
}

TEST_F(Jit, ReportsBadSourceAndOptions) {
    EXPECT_FAILURE(krn::jit(device, "kernel ("), "<source>:1:8: error: ");
    EXPECT_FAILURE(krn::jit_file(device, "absent.krn"), "absent.krn");
    EXPECT_FAILURE(krn::jit(device, saxpy, {.subgroup_size = 5}), "cpu has no sub-groups of 5 threads; it has 8");
}

TEST_F(Jit, TheDeviceWorksAfterAFailedLaunch) {
    const krn::Kernel poke =
        krn::jit(device, "kernel poke(y: mut i32[n]) { forall i in 0..n { y[y[i]] = 9; } }")["poke"];
    const auto y = device.upload(std::vector<int32_t>{7});
    EXPECT_FAILURE((poke(y), device.synchronize()), "<source>:1:");
    expect_saxpy_works(krn::jit(device, saxpy));
}

TEST_F(Jit, SanitizingMovesToTheCpuAndKeepsTheSubgroupSize) {
    const krn::Module module = krn::jit(device, "kernel width(y: out i64) { y = subgroup_size; }", {.sanitize = true});
    EXPECT_EQ(module.device(), krn::Device::open("cpu"));
    const auto y = module.device().zeros<int64_t>({});
    module["width"](y);
    EXPECT_EQ(y.to_host()[0], device.subgroup_size());
}

TEST_F(Jit, ThreadsShareAModuleAndCompileTheirOwn) {
    const krn::Module shared = krn::jit(device, saxpy, uncached);
    std::vector<std::jthread> threads;
    for (int k = 0; k < 4; ++k)
        threads.emplace_back([&] {
            expect_saxpy_works(shared);
            expect_saxpy_works(krn::jit(device, saxpy, uncached));
        });
}

TEST_F(Jit, CompilesFromAThreadWithASmallStack) {
    const auto work = [](void* device) -> void* {
        std::string sum = "a * x";
        for (int k = 0; k < 100; ++k) sum = "(" + sum + " + y)";
        const std::string source = "kernel saxpy(a: f32, x: f32[n], y: mut f32[n]) { y = " + sum + "; }";
        expect_saxpy_works(krn::jit(*static_cast<krn::Device*>(device), source, uncached));
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 96 << 10);
    pthread_t thread;
    ASSERT_EQ(pthread_create(&thread, &attributes, work, &device), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
}

TEST(Program, IgnoresAndKeepsTheCallersRoundingMode) {
    const krn::Program program("third.krn", "kernel k(y: out f32[n]) { y = f32(1) / f32(3); }");
    const krn::Instance instances[] = {{.kernel = "k"}};
    const std::string usual = program.compile(instances, "sm_90");
    std::fesetround(FE_DOWNWARD);
    const std::string other = program.compile(instances, "sm_90");
    EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(other, usual);
}

TEST(Program, HintsSettleGenerics) {
    const krn::Program program("copy.krn", "kernel copy[T](x: T[..s], y: out T[..s]) { y = x; }");
    const krn::KernelInfo info = program.outline({.kernel = "copy", .hints = {{krn::Type::U16, 2}}});
    EXPECT_EQ(info.parameters.at(1).element->name, "u16");
    EXPECT_EQ(info.parameters.at(1).rank, 2U);
    EXPECT_FAILURE(program.inspect({.kernel = "copy"}, "sm_90"), "`T`");
}

// PoCL links its own LLVM, whose symbols and options would clash with any that krn showed.
TEST_F(Jit, WorksBesideAnotherLlvm) {
    void* pocl = dlopen("libpocl.so.2", RTLD_NOW | RTLD_GLOBAL);
    if (!pocl) GTEST_SKIP() << dlerror();
    ASSERT_NE(dlsym(RTLD_DEFAULT, "LLVMContextCreate"), nullptr);
    expect_saxpy_works(krn::jit(device, saxpy, uncached));
}

} // namespace
