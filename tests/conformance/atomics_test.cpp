// Atomics in memory that the host can use too. Vendors' hardware has fewer of them there.
#include "tests/conformance/backend.hpp"

#include <krn/graph.hpp>

#include <thread>

namespace krn::test {
namespace {

class Atomics : public Backend {
protected:
    std::vector<Memory> kinds() const {
        const bool has_unified = error_of([&] { device().empty<int32_t>({1}, Memory::Unified); }) == "no error";
        if (has_unified) return {Memory::Device, Memory::Pinned, Memory::Unified};
        return {Memory::Device, Memory::Pinned};
    }
};
KRN_ON_EACH_BACKEND(Atomics);

constexpr std::string_view source = R"(
kernel every[T, F](x: mut T[8], sum: mut f32, wide: mut F) {
    forall i in 0..100 {
        atomic_add(x[0], T(i));
        atomic_sub(x[1], T(i));
        atomic_min(x[2], T(i) + 3);
        atomic_max(x[3], T(i));
        atomic_and(x[4], ~(T(1) << (i % 4)));
        atomic_or(x[5], T(1) << (i % 8), scope: system);
        atomic_xor(x[6], T(i + 1));
        atomic_exchange(x[7], 9);
        atomic_add(sum, f32(i));
        atomic_sub(wide, 0.5);
    }
}
kernel count(x: mut f32[n]) { forall i in 0..64 * n { atomic_add(x[i % n], 1); } }
kernel twice(rounds: i64, x: mut f32[n]) {
    for k in 0..rounds {
        forall i in 0..n { atomic_add(x[i], 1); }
        x = 2 * x;
    }
}
)";

template <class T, class F = double> void check_every_operation(const Device& device, Memory kind) {
    const auto x = device.upload(std::vector<T>(8, 63), {8}, kind);
    const auto sum = device.zeros<float>({}, kind);
    const auto wide = device.zeros<F>({}, kind);
    jit(device, source)["every"](x, sum, wide);
    EXPECT_EQ(x.to_host(), (std::vector<T>{63 + 4950, static_cast<T>(63 - 4950), 3, 99, 48, 255, 63 ^ 100, 9}));
    EXPECT_EQ(sum.to_host()[0], 4950);
    EXPECT_EQ(wide.to_host()[0], -50);
}

TEST_P(Atomics, WorkInEveryKindOfMemory) {
    for (const Memory kind : kinds()) {
        SCOPED_TRACE(static_cast<int>(kind));
        // WebGPU refuses most atomics of 64 bits.
        if (device().target() == "wgsl") {
            check_every_operation<int32_t, float>(device(), kind);
            continue;
        }
        check_every_operation<int32_t>(device(), kind);
        check_every_operation<uint64_t>(device(), kind);
    }
}

TEST_P(Atomics, LeaveTheGapsOfAViewAlone) {
    const Kernel count = jit(device(), source)["count"];
    for (const Memory kind : kinds()) {
        const auto x = device().upload(iota<float>(7), {7}, kind);
        count(x.slice(0, 5, 0, -2));
        count(x.slice(0, 0, 0));
        EXPECT_EQ(x.to_host(), (std::vector<float>{0, 65, 2, 67, 4, 69, 6}));
    }
}

TEST_P(Atomics, FromSeveralStreamsAllCount) {
    const Kernel count = jit(device(), source)["count"];
    const auto x = device().upload(std::vector<float>(3), {3}, Memory::Pinned);
    std::vector<std::jthread> threads;
    for (int k = 0; k < 3; ++k)
        threads.emplace_back([&] {
            const Stream stream = device().stream();
            for (int round = 0; round < 4; ++round) count.on(stream)(x);
            stream.synchronize();
        });
    threads.clear();
    EXPECT_EQ(x.to_host(), std::vector<float>(3, 3 * 4 * 64));
}

TEST_P(Atomics, SayWhenThereIsNoRoomForACopy) {
    constexpr int64_t limit = 32 << 20;
    if (device().memory().limit != limit)
        GTEST_SKIP() << "it is for a device with no atomics in pinned memory, and 32M";
    const auto x = device().zeros<float>({limit / 2}, Memory::Pinned);
    EXPECT_ERROR(jit(device(), source)["count"](x), "this device's atomics need a copy of a pinned array: ");
    EXPECT_EQ(x.slice(0, 0, 1).to_host()[0], 0);
}

TEST_P(Atomics, WorkInLoopsAndGraphs) {
    const Kernel twice = jit(device(), source)["twice"];
    const auto x = device().zeros<float>({2}, Memory::Pinned);
    twice(10, x);
    const Graph graph(device().default_stream());
    graph.add(twice, 2, x);
    graph.run();
    graph.run();
    EXPECT_EQ(x.to_host(), std::vector<float>(2, (1 << 15) - 2));
}

} // namespace
} // namespace krn::test
