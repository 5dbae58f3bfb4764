// The pool, and the lives of handles.
#include "runtime/abi/services.hpp"
#include "tests/runtime/fixture.hpp"

#include <krn/chunks.hpp>
#include <krn/graph.hpp>
#include <krn/interop.hpp>

#include <dlpack/dlpack.h>
#include <random>
#include <thread>

namespace krn::test {
namespace {

constexpr uint64_t mebibyte = 1 << 20;

struct Limit {
    explicit Limit(const char* text) { setenv("KRN_MEMORY_LIMIT", text, 1); }
    ~Limit() { unsetenv("KRN_MEMORY_LIMIT"); }
};

TEST_F(Runtime, ReadsTheMemoryLimit) {
    const std::pair<const char*, uint64_t> limits[] = {{"1000", 1000},
                                                       {"2k", 2048},
                                                       {"256M", 256 * mebibyte},
                                                       {"1G", 1024 * mebibyte},
                                                       {"99999999999G", 4096 * mebibyte}};
    for (const auto& [text, bytes] : limits) {
        const Limit limit(text);
        EXPECT_EQ(device().memory().limit, bytes);
        opened.reset();
    }
    for (const char* text : {"M", "-1", "1.5G", "5MB"}) {
        const Limit limit(text);
        EXPECT_ERROR(device(), "KRN_MEMORY_LIMIT is");
    }
}

TEST_F(Runtime, ReusesBlocksWithoutTheDriver) {
    for (int k = 0; k < 100; ++k) device().zeros<int32_t>({1000 + k % 20});
    const MemoryStatistics memory = device().memory();
    EXPECT_EQ(memory.allocations, 100U);
    EXPECT_EQ(memory.driver_allocations, 1U);
    EXPECT_EQ(memory.used, 0U);
    EXPECT_EQ(memory.cached, 4096U);
    EXPECT_EQ(memory.peak, 4096U);
    EXPECT_EQ(machine.finishes + machine.events, 0);
    device().trim();
    EXPECT_EQ(machine.device_bytes, 0U);
}

TEST_F(Runtime, DroppingAnArrayThatAnotherStreamUsesIsSafe) {
    const Kernel axpy = kernel_of(axpy_plan());
    const Stream stream = device().stream();
    for (const Memory memory : {Memory::Device, Memory::Pinned}) {
        const auto y = ints({0, 0});
        auto x = device().upload(Ints{1, 2}, {2}, memory);
        const void* address = x.data();
        axpy.on(stream)(1, x, y);
        x = {};
        const auto other = device().upload(Ints{8, 9}, {2}, memory);
        EXPECT_EQ(other.data(), address);
        EXPECT_EQ(other.to_host(), (Ints{8, 9}));
        EXPECT_EQ(y.to_host(), (Ints{1, 2}));
        device().trim();
    }
}

TEST_F(Runtime, FlushesAndRetriesBeforeItFails) {
    const Limit limit("10M");
    machine.capacity = 8 * mebibyte;
    device().zeros<uint8_t>({5 * mebibyte});
    device().zeros<uint8_t>({4 * mebibyte});
    const auto kept = device().zeros<uint8_t>({7 * mebibyte});
    EXPECT_ERROR(device().empty<uint8_t>({4 * mebibyte}),
                 "error: out of memory on stub:0: 4194304 bytes (4 MiB) requested, with 7340032 bytes (7 MiB) in use "
                 "of a limit of 10485760 bytes (10 MiB)");
    EXPECT_ERROR(device().empty<uint8_t>({2 * mebibyte}), ", but the system has no more to give");
    EXPECT_ERROR(device().empty<uint8_t>({INT64_MAX}), "out of memory");
    machine.capacity = UINT64_MAX;
    EXPECT_EQ(device().empty<uint8_t>({3 * mebibyte}).size(), 3 * mebibyte);
    EXPECT_EQ(device().empty<uint8_t>({20 * mebibyte}, Memory::Pinned).memory(), Memory::Pinned);
}

TEST_F(Runtime, SurvivesMixedAllocationsFromFourThreadsOnFourStreams) {
    const Limit limit("256M");
    const Kernel axpy = kernel_of(axpy_plan());
    const std::vector<Stream> streams{device().stream(), device().stream(), device().stream(), device().stream()};
    const auto work = [&](unsigned seed) {
        std::mt19937 random(seed);
        const auto one = ints({1}), total = ints({0});
        std::array<Array<int32_t>, 4> kept;
        Event last = streams[0].record();
        for (int k = 1; k <= 25000; ++k) {
            const size_t size = 1 + random() % (random() % 64 == 0 ? 3 * mebibyte : 4096);
            const auto array = kept[random() % kept.size()] = device().empty<int32_t>({size});
            const Stream& stream = streams[random() % streams.size()];
            const auto head = array.slice(0, 0, 1);
            stream.zero(head);
            axpy.on(stream)(k, one, head);
            stream.wait(last);
            axpy.on(stream)(1, head, total);
            last = stream.record();
            if (k % 1000 == 0) EXPECT_EQ(total.to_host(), Ints{k * (k + 1) / 2});
        }
    };
    {
        std::vector<std::jthread> threads;
        for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(work, seed);
    }
    const MemoryStatistics memory = device().memory();
    EXPECT_EQ(memory.used, 0U);
    EXPECT_LE(memory.cached, memory.limit);
    EXPECT_LT(memory.driver_allocations, memory.allocations / 10);
}

TEST_F(Runtime, HandlesDieInAnyOrder) {
    std::array<size_t, 5> order{0, 1, 2, 3, 4};
    do {
        std::array<std::shared_ptr<void>, 5> handles;
        {
            const Stream stream = device().stream();
            const Kernel axpy = kernel_of(axpy_plan());
            const auto x = ints({1});
            const Graph graph(stream);
            graph.add(axpy, 1, x, x);
            graph.run();
            axpy(1, ints({1}), ints({2}));
            handles = {std::make_shared<Stream>(stream), std::make_shared<Kernel>(axpy), std::make_shared<AnyArray>(x),
                       std::make_shared<Event>(stream.record()), std::make_shared<Graph>(graph)};
            opened.reset();
        }
        for (const size_t k : order) handles[k].reset();
        ASSERT_EQ(machine.live_objects, 0);
    } while (std::ranges::next_permutation(order).found);
}

class Faults : public Runtime {
protected:
    /// Makes each driver call of the scenario fail in turn. It must then work again, and leave nothing behind.
    void fail_each_call(const std::function<Ints()>& scenario, const Ints& wanted) {
        int failures = 0;
        for (int64_t calls = 0; machine.calls_until_failure < 0; ++calls) {
            machine.calls_until_failure = calls;
            const std::string error = error_of([&] { EXPECT_EQ(scenario(), wanted) << calls; });
            if (error != "no error") EXPECT_TRUE(contains(error, "told to fail"));
            failures += error != "no error";
            if (machine.calls_until_failure < 0) EXPECT_EQ(scenario(), wanted) << calls;
            opened.reset();
            ASSERT_EQ(machine.live_objects + machine.allocations.size(), 0U) << calls;
            ASSERT_EQ(machine.violations, std::vector<std::string>()) << calls;
        }
        EXPECT_GT(failures, 30);
    }
};

TEST_F(Faults, WithCallsAndAGraph) {
    const auto scenario = [&] {
        const Kernel axpy = kernel_of(axpy_plan()), get = kernel_of(get_plan());
        const Stream stream = device().stream();
        const auto x = ints({1, 2, 3}), y = device().zeros<int32_t>({3});
        const Graph graph(stream);
        graph.add(axpy, 1, x, y);
        graph.run();
        graph.set(0, 2, x, y);
        graph.run();
        axpy.on(stream)(1, y.slice(0, 2, -1, -1), y);
        get.on(stream)(y, 0);
        device().default_stream().wait(stream.record());
        return y.to_host();
    };
    fail_each_call(scenario, {12, 12, 12});
}

TEST_F(Faults, WithAHeapAHostFunctionALoopAndChunks) {
    machine.code["grow"] = [](driver::Grid, std::span<const uint64_t> arguments) {
        abi::Heap& heap = *reinterpret_cast<abi::Heap*>(arguments[0]);
        ++*reinterpret_cast<int32_t*>(arguments[1]);
        if (heap.capacity <= mebibyte) heap.wanted = mebibyte + 16;
    };
    PlanBuilder grow("grow");
    grow.launch("grow", {abi::heap_register, grow.array("y", abi::Access::Mut, {"n"})});
    grow.plan.entries[0].allocates = grow.plan.entries[0].calls_host = true;
    grow.plan.entries[0].written = {1};
    grow.plan.host_calls.push_back({.name = "tell", .site = grow.site("")});
    PlanBuilder repeat("repeat");
    const Register y = repeat.array("y", abi::Access::Mut, {"n"}), one = repeat.constant(1);
    repeat.loop(repeat.constant(8), [&] { repeat.launch("axpy", {one, y, one, y, one, repeat.sizes["n"]}); });

    const auto scenario = [&] {
        const Module module = module_of(grow.plan);
        module.bind("tell", [] {});
        const Kernel double_often = kernel_of(repeat.plan);
        const auto host = device().zeros<int32_t>({4}, Memory::Pinned);
        const auto body = [&](const Chunk& chunk) {
            module["grow"](chunk.arrays[0]);
            double_often(chunk.arrays[0]);
        };
        for_each_chunk(device().default_stream(), {{host, Access::Mut}}, body, 1);
        return host.to_host();
    };
    fail_each_call(scenario, Ints(4, 256));
}

TEST_F(Runtime, RecyclesEvents) {
    const Stream a = device().stream(), b = device().stream();
    for (int k = 0; k < 1000; ++k) {
        b.wait(a.record());
        if (k % 10 == 0) b.synchronize(), a.synchronize();
    }
    EXPECT_LT(machine.events, 40);
}

TEST_F(Runtime, ReleasesACallersMemoryAfterItsWork) {
    const Kernel axpy = kernel_of(axpy_plan());
    const Stream theirs = wrap_stream(device(), nullptr);
    const auto y = ints({0});
    int32_t value = 5;
    for (int k = 0; k < 10; ++k) axpy.on(theirs)(1, y, y);
    axpy.on(theirs)(1, wrap(device(), &value, Type::I32, {1}, {}, [&] { value = -1; }), y);
    EXPECT_EQ(value, 5);
    EXPECT_EQ(y.to_host(), Ints{5});
    EXPECT_EQ(value, -1);
    EXPECT_ERROR(wrap(device(), reinterpret_cast<char*>(&value) + 1, Type::I32, {1}), "aligned to 4 bytes");
    EXPECT_ERROR(wrap(device(), nullptr, Type::I32, {1}), "an array of shape [1] cannot be at a null address");
    EXPECT_ERROR(wrap(device(), &value, {2}, {INT64_MAX}), "too large");
    EXPECT_ERROR(wrap_stream(Device::open("cpu"), nullptr),
                 "cpu cannot use another library's stream: only a CUDA device can");
}

TEST(DLPack, SharesMemoryBothWays) {
    static int deleted = 0;
    float values[] = {0, 1, 2, 3, 4, 5, 6};
    int64_t shape[] = {2, 3};
    DLManagedTensor theirs{
        {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 4}, nullptr, [](DLManagedTensor*) { ++deleted; }};
    DLManagedTensor* ours = to_dlpack(from_dlpack(&theirs).transpose());
    EXPECT_EQ(ours->dl_tensor.data, values + 1);
    EXPECT_EQ(ours->dl_tensor.shape[0], 3);
    EXPECT_EQ(ours->dl_tensor.strides[1], 3);
    EXPECT_EQ(ours->dl_tensor.dtype.code, kDLFloat);
    EXPECT_EQ(deleted, 0);
    EXPECT_EQ(from_dlpack(ours).as<float>().to_host(), (std::vector<float>{1, 4, 2, 5, 3, 6}));
    EXPECT_EQ(deleted, 1);
    theirs.dl_tensor.dtype.lanes = 4;
    EXPECT_ERROR(from_dlpack(&theirs), "4 lanes");
    theirs.dl_tensor.device.device_type = kDLVulkan;
    EXPECT_ERROR(from_dlpack(&theirs), "device type 7");
    EXPECT_EQ(deleted, 1);
}

TEST_F(Runtime, StreamsAnArrayLargerThanTheLimit) {
    const Device cpu = Device::open("cpu");
    const Limit limit("64K");
    const Kernel axpy = kernel_of(axpy_plan());
    const Stream stream = device().stream();
    constexpr size_t count = 100003;
    for (const auto& [home, memory] : {std::pair(device(), Memory::Pinned), std::pair(cpu, Memory::Device)}) {
        const auto x = home.upload(iota(count), {count}, memory), y = home.upload(Ints(count, 7), {count}, memory);
        const auto z = home.empty<int32_t>({count}, memory);
        int64_t next = 0;
        for_each_chunk(stream, {{x}, {y, Access::Mut}, {z, Access::Out}}, [&](const Chunk& chunk) {
            EXPECT_EQ(chunk.first_row, next);
            next += chunk.arrays[0].size();
            axpy.on(stream)(1, chunk.arrays[0], chunk.arrays[1]);
            stream.copy(chunk.arrays[2], chunk.arrays[0]);
        });
        EXPECT_EQ(y.to_host(), iota(count, 7));
        EXPECT_EQ(z.to_host(), iota(count));
        EXPECT_ERROR(for_each_chunk(stream, {{x}, {y.slice(0, 0, 5)}}, {}),
                     "and [5] cannot be cut alike: their first sizes differ");
    }
}

} // namespace
} // namespace krn::test
