// What every back end must do with compiled kernels.
#include "tests/conformance/backend.hpp"

#include <krn/chunks.hpp>
#include <krn/graph.hpp>

#include <thread>

namespace krn::test {
namespace {

class Kernels : public Backend {};
KRN_ON_EACH_BACKEND(Kernels);

constexpr std::string_view source = R"(
kernel axpy(a: i32, x: i32[n], y: mut i32[n]) { y = a * x + y; }
kernel mix(k: u32, x: mut u32[n]) { x = x * 31 + k; }
kernel gather(at: i32[m], x: i32[n], y: out i32[m]) { forall i in 0..m { y[i] = x[at[i]]; } }
kernel say(x: i32[n]) { forall i in 0..n { print("x={}", x[i]); } }
kernel repeat(count: i64, x: mut u32[n]) {
    for k in 0..count { forall i in 0..n { x[i] = x[i] * 31 + 1; } }
}
kernel halve(x: mut i32[1], steps: mut i32) {
    while x[0] > 1 { x = x / 2; steps = steps + 1; }
}
kernel values(a: i8, b: f32, c: u16, d: bool, e: i64, y: out i64[5]) {
    forall i in 0..1 { y[0] = i64(a); y[1] = i64(b); y[2] = i64(c); y[3] = i64(d); y[4] = e; }
}
)";

TEST_P(Kernels, PassesValuesOfEverySize) {
    const auto y = device().empty<int64_t>({5});
    jit(device(), source)["values"](-3, 2.5e9, 65535, true, INT64_MIN, y);
    EXPECT_EQ(y.to_host(), (std::vector<int64_t>{-3, 2'500'000'000, 65535, 1, INT64_MIN}));
}

TEST_P(Kernels, RunsOnViewsAndPinnedMemory) {
    const Kernel axpy = jit(device(), source)["axpy"];
    const auto x = device().upload(iota(6, 1), {6}, Memory::Pinned), y = device().upload(iota(6, 1));
    axpy(10, x.slice(0, 5, -1, -1), y);
    axpy(1, y.slice(0, 0, 5), y.slice(0, 1, 6));
    axpy(1, x.slice(0, 0, 0), y.slice(0, 0, 0));
    EXPECT_EQ(y.to_host(), (Ints{61, 113, 95, 77, 59, 41}));
}

TEST_P(Kernels, RunsTenThousandDependentLaunchesInOrder) {
    const Kernel mix = jit(device(), source)["mix"];
    const auto x = device().zeros<uint32_t>({1});
    uint32_t wanted = 0;
    for (uint32_t k = 0; k < 10000; wanted = wanted * 31 + k++) mix(k, x);
    EXPECT_EQ(x.to_host()[0], wanted);
}

TEST_P(Kernels, OrdersLaunchesAcrossStreams) {
    const Kernel mix = jit(device(), source)["mix"];
    const Stream streams[] = {device().stream(), device().stream()};
    const auto x = device().zeros<uint32_t>({100});
    uint32_t wanted = 0;
    for (uint32_t k = 0; k < 200; wanted = wanted * 31 + k++) {
        mix.on(streams[k % 2])(k, x);
        streams[1 - k % 2].wait(streams[k % 2].record());
    }
    EXPECT_EQ(x.to_host(), std::vector<uint32_t>(100, wanted));
}

TEST_P(Kernels, StaysUsableAfterAFailure) {
    const Kernel gather = jit(device(), source)["gather"];
    const auto x = device().upload(iota(17, 100)), y = device().empty<int32_t>({3});
    for (int round = 0; round < 3; ++round) {
        gather(device().upload(Ints{0, 99, 1}), x, y);
        const std::string error = error_of([&] { y.to_host(); });
        for (const char* part : {":4:", "99", "17", "i = 1"}) EXPECT_TRUE(contains(error, part));
        gather(device().upload(Ints{16, 0, 1}), x, y);
        EXPECT_EQ(y.to_host(), (Ints{116, 100, 101}));
    }
}

TEST_P(Kernels, DeliversPrintedLinesOnce) {
    std::vector<std::string> lines;
    const Kernel say = jit(device(), source)["say"];
    device().on_print([&](std::string_view line) { lines.emplace_back(line); });
    say(device().upload(Ints{-1}));
    say(device().upload(Ints{2, 2}));
    device().synchronize();
    device().synchronize();
    device().on_print({});
    EXPECT_EQ(lines, (std::vector<std::string>{"x=-1", "x=2", "x=2"}));
}

TEST_P(Kernels, RunsKernelLevelLoops) {
    const Module module = jit(device(), source);
    const auto x = device().zeros<uint32_t>({3});
    uint32_t wanted = 0;
    for (const int count : {500, 20, 20, 20}) {
        module["repeat"](count, x);
        for (int k = 0; k < count; ++k) wanted = wanted * 31 + 1;
    }
    EXPECT_EQ(x.to_host(), std::vector<uint32_t>(3, wanted));
    const auto steps = device().zeros<int32_t>({});
    module["halve"](device().upload(Ints{1000}), steps);
    EXPECT_EQ(steps.to_host(), Ints{9});
}

TEST_P(Kernels, ReplaysAGraphWithNewArguments) {
    const Module module = jit(device(), source);
    const auto x = device().upload(iota(4)), y = device().empty<int32_t>({4}), z = device().zeros<int32_t>({4});
    const Graph graph(device().stream());
    graph.add_zero(y);
    const Graph::Task scale = graph.add(module["axpy"], 2, x, y);
    graph.add(module["axpy"], 1, x, z);
    graph.add(module["axpy"], 1, y, z);
    graph.run();
    graph.set(scale, 100, device().upload(Ints(4, 1)), y);
    graph.run();
    EXPECT_EQ(z.to_host(), (Ints{100, 104, 108, 112}));
    graph.add(module["gather"], z, x, y);
    graph.run();
    EXPECT_ERROR(device().synchronize(), "out of range");
}

// `mix` does not commute, and the chains' lengths differ, so any launch that runs out of turn shows.
TEST_P(Kernels, OverlapsOnlyAGraphsIndependentTasks) {
    const Kernel mix = jit(device(), source)["mix"];
    const Graph graph(device().stream());
    std::vector<Array<uint32_t>> arrays;
    std::vector<uint32_t> wanted(8);
    for (size_t k = 0; k < wanted.size(); ++k) arrays.push_back(device().zeros<uint32_t>({k % 2 == 0 ? 5000 : 1}));
    std::vector<std::pair<size_t, uint32_t>> steps;
    for (size_t k = 0; k < wanted.size(); ++k)
        for (uint32_t step = 1; step <= 3 + k % 3; ++step) steps.emplace_back(k, step);
    for (const auto& [k, step] : steps) graph.add(mix, step, arrays[k]);
    graph.add_copy(arrays[1], arrays[2].slice(0, 4999, 5000));
    for (int run = 0; run < 20; ++run) {
        graph.run();
        for (const auto& [k, step] : steps) wanted[k] = wanted[k] * 31 + step;
        wanted[1] = wanted[2];
    }
    for (size_t k = 0; k < wanted.size(); ++k) EXPECT_EQ(arrays[k].to_host(), std::vector(arrays[k].size(), wanted[k]));
}

TEST_P(Kernels, StreamsChunks) {
    const Kernel axpy = jit(device(), source)["axpy"];
    const Stream stream = device().stream();
    const auto x = Device::open("cpu").upload(iota(1000)), y = device().upload(Ints(1000, 5), {1000}, Memory::Pinned);
    const auto body = [&](const Chunk& chunk) { axpy.on(stream)(1, chunk.arrays[0], chunk.arrays[1]); };
    for_each_chunk(stream, {{x}, {y, Access::Mut}}, body, 96);
    EXPECT_EQ(y.to_host(), iota(1000, 5));
}

TEST(AllDevices, PassAnArrayAlong) {
    Array<int32_t> x = Device::open("cpu").upload(iota(100));
    Ints wanted = iota(100);
    std::string route;
    for (const BackendInfo& backend : backends()) {
        for (const std::string& name : backend.devices) {
            const Device device = Device::open(name);
            const auto y = device.empty<int32_t>({100});
            device.default_stream().copy(y, x);
            jit(device, source)["axpy"](2, y, y);
            x = y;
            for (int32_t& value : wanted) value *= 3;
            route += " " + name;
        }
    }
    ASSERT_EQ(x.to_host(), wanted);
    std::cout << "It came through" << route << '\n';
}

TEST_P(Kernels, ServesSeveralThreads) {
    const Kernel axpy = jit(device(), source)["axpy"];
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
        threads.emplace_back([&, thread] {
            const Kernel own = thread < 2 ? axpy : axpy.on(device().stream());
            const auto total = device().zeros<int32_t>({8});
            for (int k = 1; k <= 50; ++k) own(thread, device().upload(Ints(8, k)), total);
            EXPECT_EQ(total.to_host(), Ints(8, thread * 1275));
        });
    }
}

} // namespace
} // namespace krn::test
