// Host calls and the heap.
#include "tests/conformance/backend.hpp"

#include <krn/graph.hpp>

#include <thread>

namespace krn::test {
namespace {

/// Whether the device's kernels can wait for the host.
bool calls_host(const Device& device) {
    const Module module = jit(device, "host fn tick(); kernel once() { forall i in 0..1 { tick(); } }");
    module.bind("tick", [] {});
    return !contains(error_of([&] { module["once"](); }), "cannot call host function");
}

class HostCalls : public Backend {
    void SetUp() override {
        Backend::SetUp();
        if (!IsSkipped() && !calls_host(device())) GTEST_SKIP() << "unsupported: this device cannot call the host";
    }
};
KRN_ON_EACH_BACKEND(HostCalls);
class Heap : public Backend {};
KRN_ON_EACH_BACKEND(Heap);

constexpr std::string_view source = R"(struct Pair { tag: u8, weights: f32[2] }
host fn lookup(key: i64) -> i32;
host fn blend(a: i8, b: bool, c: f16, d: c64, e: Pair) -> Pair;
host fn tick();
kernel look(y: out i32[n]) { forall i in 0..n { y[i] = lookup(i); } }
kernel diverge(y: out i32[n]) {
    forall i in 0..n {
        var total: i32 = 0;
        for k in 0..i % 3 { total += lookup(i + k); }
        y[i] = total;
    }
}
kernel rotate(y: out i32[n, 64]) {
    groups g in 0..n threads t in 0..64 {
        shared s: i32[64];
        s[t] = lookup(64 * g + t);
        barrier();
        y[g, t] = s[(t + 1) % 64];
    }
}
kernel mixed(y: mut Pair[1]) { forall i in 0..1 { tick(); y[0] = blend(-3, true, 1.5, c64(2, -4), y[0]); } }

kernel grow(size: i64, x: mut i32[n], count: mut i32[1]) {
    var t: i32[n];
    t = x;
    forall i in 0..n {
        x[i] = 3 * x[i] + 1;
        t[i] += 1;
        atomic_add(count[0], 1);
        if i % 1000 == 0 { print("{}", i); }
        view a = alloc[i32](size);
        view b = alloc[u8](1 + i % 5);
        a[i % size] += i32(i);
        b[i % 5] += 7;
        x[i] += a[i % size] + a[(i + 1) % size] + i32(b[i % 5]);
    }
    x += t;
}
kernel team(size: i64, y: mut i32[n, 64]) {
    groups g in 0..n threads t in 0..64 {
        shared s: i32[64];
        y[g, t] += 1;
        view a = alloc[i32](size);
        a[size - 1] += lookup(64 * g + t);
        s[t] = a[size - 1];
        barrier();
        y[g, t] += s[(t + 1) % 64];
    }
}
kernel overrun(y: mut i32[n]) { forall i in 0..n { view a = alloc[i32](100000); y[i] = a[y[i]]; } }
kernel whole(x: i64[m, n], y: out i64[m]) {
    let base = lookup(100);
    y[i] = sum(lookup(x[i, j]) for j) + base;
    if lookup(0) == 1 { y += 1; }
}
)";

struct Pair {
    uint8_t tag;
    float weights[2];
};

int32_t value_for(int64_t key) { return static_cast<int32_t>(7 * key + 1); }

Ints table(size_t count, const std::function<int32_t(int64_t)>& element) {
    Ints values;
    for (size_t i = 0; i < count; ++i) values.push_back(element(static_cast<int64_t>(i)));
    return values;
}

int32_t next_in_team(int64_t i) { return value_for(i / 64 * 64 + (i + 1) % 64); }

// The second grid is more than any device holds at once.
TEST_P(HostCalls, AnswersAFullGridOnceEach) {
    const Module module = jit(device(), source);
    for (const size_t count : {size_t{100'000}, size_t{4096} * device().processors()}) {
        Ints calls(count);
        module.bind("lookup", [&](int64_t key) { return ++calls.at(key), value_for(key); });
        const auto y = device().empty<int32_t>({count});
        module["look"](y);
        EXPECT_EQ(y.to_host(), table(count, value_for));
        EXPECT_EQ(calls, Ints(count, 1));
    }
}

TEST_P(HostCalls, AnswersDivergentLanesAndGroupsThatMeet) {
    const Module module = jit(device(), source);
    module.bind("lookup", value_for);
    const auto y = device().empty<int32_t>({6400});
    module["diverge"](y);
    EXPECT_EQ(y.to_host(), table(6400, [](int64_t i) {
                  return (i % 3 > 0 ? value_for(i) : 0) + (i % 3 > 1 ? value_for(i + 1) : 0);
              }));
    module["rotate"](y.reshape({100, 64}));
    EXPECT_EQ(y.to_host(), table(6400, next_in_team));
}

TEST_P(HostCalls, PassesEveryKindOfValue) {
    const Module module = jit(device(), source);
    int ticks = 0;
    module.bind("tick", [&] { ++ticks; });
    module.bind("blend", [](int8_t a, bool b, f16 c, std::complex<float> d, const Pair& e) {
        return Pair{static_cast<uint8_t>(e.tag + a + b), {e.weights[0] * float(c), e.weights[1] + d.real() * d.imag()}};
    });
    const auto y = device().upload(std::vector{Pair{200, {2, 5}}});
    module["mixed"](y);
    const Pair got = y.to_host()[0];
    EXPECT_EQ(std::tuple(ticks, got.tag, got.weights[0], got.weights[1]), std::tuple(1, 198, 3.0F, -3.0F));
}

TEST_P(HostCalls, RunsOnceForEachElementOfAnArrayExpression) {
    const Module module = jit(device(), source);
    int calls = 0;
    module.bind("lookup", [&](int64_t key) { return ++calls, value_for(key); });
    const auto y = device().empty<int64_t>({2});
    module["whole"](device().upload(iota<int64_t>(6), {2, 3}), y);
    EXPECT_EQ(y.to_host(), (std::vector<int64_t>{24 + 702, 87 + 702}));
    EXPECT_EQ(calls, 8);
}

TEST_P(HostCalls, ChecksBindingsBeforeTheLaunch) {
    const Module module = jit(device(), source);
    const auto y = device().upload(Ints{5});
    EXPECT_ERROR(module["look"](y), ":5:56: error: host function `lookup` is not bound: a program must bind it to the "
                                    "module, through the C++ or C API");
    module.bind("lookup", [](int32_t key) { return key * 0.5; });
    EXPECT_ERROR(module["look"](y), "`lookup` is (i64) -> i32, but what is bound to it is (i32) -> f64");
    EXPECT_ERROR(module.bind("lookup", std::function<int32_t(int64_t)>()), "is empty");
    EXPECT_EQ(y.to_host(), Ints{5});
}

TEST_P(HostCalls, AHandlerThatThrowsFailsTheCall) {
    const Module module = jit(device(), source);
    const auto y = device().empty<int32_t>({6400});
    int calls = 0;
    module.bind("lookup", [&](int64_t) -> int32_t { return ++calls % 100 != 0 ? 0 : throw std::runtime_error("no"); });
    EXPECT_ERROR(module["look"](y), "host function `lookup` failed: no");
    EXPECT_ERROR(module["rotate"](y.reshape({100, 64})), "host function `lookup` failed: no");
    EXPECT_EQ(calls, 200);
    module.bind("lookup", [](int64_t) -> int32_t { throw 1; });
    EXPECT_ERROR(module["look"](y), "host function `lookup` failed: it threw an exception");
    module.bind("lookup", value_for);
    module["look"](y);
    EXPECT_EQ(y.to_host(), table(6400, value_for));
}

TEST_P(HostCalls, AHandlerMayAllocateAndFree) {
    const Module module = jit(device(), source);
    std::optional<Stream> stream = device().stream();
    std::optional<Module> other = jit(device(), "kernel one(x: out i32[n]) { x = 1; }");
    std::optional<Array<int32_t>> old = device().empty<int32_t>({1000});
    (*other)["one"].on (*stream)(*old);
    std::vector<Array<int32_t>> made;
    module.bind("lookup", [&](int64_t key) {
        old.reset();
        other.reset();
        stream.reset();
        device().zeros<float>({1000 * key});
        made.push_back(made.size() % 2 == 0 ? device().zeros<int32_t>({2}) : device().upload(Ints{3, 4}));
        return value_for(key);
    });
    const auto y = device().empty<int32_t>({100});
    module["look"](y);
    EXPECT_EQ(y.to_host(), table(100, value_for));
    for (size_t k = 0; k < 100; ++k) EXPECT_EQ(made.at(k).to_host(), k % 2 == 0 ? Ints(2) : iota(2, 3));
}

TEST_P(HostCalls, AHandlerCannotWaitForItsDevice) {
    const Module module = jit(device(), source);
    const Kernel look = module["look"];
    const auto y = device().empty<int32_t>({100});
    const Stream stream = device().stream();
    const std::function<void()> waits[] = {[&] { y.to_host(); }, [&] { device().synchronize(); },
                                           [&] { stream.zero(y); }, [&] { look.on(stream)(y); }};
    for (const auto& wait : waits) {
        module.bind("lookup", [&](int64_t) { return wait(), 0; });
        EXPECT_ERROR(look(y), "a host function cannot give work to the device that is calling it, or wait for it");
    }
}

TEST_P(HostCalls, RunsInGraphsAndOnSeveralStreams) {
    const Module module = jit(device(), source);
    const auto x = device().empty<int32_t>({3000}), y = device().empty<int32_t>({3000});
    const Graph graph(device().stream());
    graph.add(module["look"], x);
    module.bind("lookup", value_for);
    std::thread beside([&] { graph.run(); });
    module["look"](y);
    beside.join();
    EXPECT_EQ(x.to_host(), table(3000, value_for));
    EXPECT_EQ(y.to_host(), table(3000, value_for));
}

// The heap starts at 1 MiB, and this needs 50. The second call finds it large already.
TEST_P(Heap, GrowsAndRunsTheLaunchAgainAsIfOnce) {
    constexpr int32_t count = 3200;
    const Kernel grow = jit(device(), source)["grow"];
    for (int call = 0; call < 2; ++call) {
        std::vector<std::string> lines;
        device().on_print([&](std::string_view line) { lines.emplace_back(line); });
        const auto x = device().upload(iota(count)), items = device().zeros<int32_t>({1});
        grow(4096, x, items);
        EXPECT_EQ(x.to_host(), table(count, [](int64_t i) { return (3 * i + 1) + (i + 7) + (i + 1); }));
        EXPECT_EQ(items.to_host(), Ints{count});
        std::ranges::sort(lines);
        EXPECT_EQ(lines, (std::vector<std::string>{"0", "1000", "2000", "3000"}));
        device().on_print({});
    }
}

TEST_P(Heap, RestoresAViewWithGaps) {
    const auto x = device().upload(iota(200)), items = device().zeros<int32_t>({1});
    device().on_print([](std::string_view) {});
    jit(device(), source)["grow"](10'000, x.slice(0, 199, -1, -2), items);
    EXPECT_EQ(x.to_host(), table(200, [](int64_t k) { return k % 2 == 0 ? k : 4 * k + 9 + (199 - k) / 2; }));
    device().on_print({});
}

TEST_P(Heap, GrowsUnderBarriersAndHostCalls) {
    if (!calls_host(device())) GTEST_SKIP() << "unsupported: this device cannot call the host";
    const Module module = jit(device(), source);
    module.bind("lookup", value_for);
    const auto y = device().zeros<int32_t>({10, 64});
    module["team"](2000, y);
    EXPECT_EQ(y.to_host(), table(640, [](int64_t i) { return 1 + next_in_team(i); }));
}

TEST_P(Heap, FailsCleanly) {
    const Module module = jit(device(), source);
    const auto x = device().upload(iota(10)), items = device().zeros<int32_t>({1});
    EXPECT_ERROR(module["grow"](int64_t{1} << 58, x, items), ":31:18: error: the heap cannot grow: out of memory");
    EXPECT_EQ(x.to_host(), iota(10));
    const auto y = device().upload(iota(10, 99'991));
    module["overrun"](y);
    EXPECT_ERROR(y.to_host(), "index 100000 is out of range");
}

} // namespace
} // namespace krn::test
