// A failure goes with the arrays that it spoilt.
#include "tests/conformance/backend.hpp"

#include <krn/chunks.hpp>
#include <krn/graph.hpp>
#include <krn/interop.hpp>

#include <future>
#include <thread>

namespace krn::test {
namespace {

constexpr std::string_view source = R"(
kernel gather(at: i32[m], x: i32[n], y: out i32[m]) { forall i in 0..m { y[i] = x[at[i]]; } }
kernel next(x: i32[n], y: out i32[n]) { y = x + 1; }
kernel stop(x: mut i32[n]) { assert(sum(x) >= 0, "negative"); x = x + 1; assert(x[0] > 9, "too small"); }
kernel first(x: i32[n]) { print("{}", x[0]); }
kernel endless(x: mut i32[n]) { while x[0] >= 0 { x = x / 2; } }
host fn ask(i: i64) -> i32;
kernel grow(y: out i32[n]) {
    forall i in 0..n { let answer = ask(i / 2); view room = alloc[i32](100000); room[i] = answer; y[i] = room[i]; }
}
)";
constexpr const char* failure = "index 99 is out of range for `x`, whose size is 4";

class Failures : public Backend {
protected:
    void SetUp() override {
        Backend::SetUp();
        if (IsSkipped()) return;
        module = jit(device(), source);
        x = device().upload(iota(4, 10));
        y = device().zeros<int32_t>({4});
        z = device().zeros<int32_t>({4});
    }
    Kernel kernel(std::string_view name) const { return (*module)[name]; }
    Array<int32_t> indices(int64_t count, int32_t value) const { return device().upload(Ints(count, value)); }
    void spoil(const Array<int32_t>& array, const Stream& stream) const {
        kernel("gather").on(stream)(indices(array.size(), 99), x, array);
    }
    /// The failure has been heard.
    void spoil(const Array<int32_t>& array) const {
        spoil(array, device().default_stream());
        EXPECT_ERROR(device().synchronize(), failure);
    }

    std::optional<Module> module;
    Array<int32_t> x, y, z;
};
KRN_ON_EACH_BACKEND(Failures);

TEST_P(Failures, OutliveTheStream) {
    testing::internal::CaptureStderr();
    spoil(y, device().stream());
    EXPECT_ERROR(y.to_host(), failure);
    EXPECT_ERROR(y.slice(0, 1, 2).to_host(), failure);
    EXPECT_EQ(x.to_host(), iota(4, 10));
    y = {};
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_P(Failures, StayAfterAnotherThreadHasHeard) {
    spoil(y, device().default_stream());
    std::jthread([&] { EXPECT_ERROR(device().synchronize(), failure); }).join();
    try {
        y.synchronize();
        ADD_FAILURE() << "it was lost";
    } catch (const Error& error) {
        EXPECT_TRUE(contains(error.what(), "note: this earlier failure spoilt the array, which must be written anew"));
    }
}

TEST_P(Failures, FollowCallsAndCopiesOnOtherStreamsAndDevices) {
    const Stream one = device().stream(), two = device().stream();
    const auto copied = device().empty<int32_t>({4});
    spoil(y, one);
    two.wait(one.record());
    kernel("next").on(two)(y, z);
    two.copy(copied, z);
    EXPECT_ERROR(copied.to_host(), failure);
    EXPECT_ERROR(z.to_host(), failure);
    EXPECT_ERROR(one.synchronize(), failure);
    const auto elsewhere = Device::open("cpu").zeros<int32_t>({4});
    error_of([&] { two.copy(elsewhere, z); });
    EXPECT_ERROR(elsewhere.to_host(), failure);
    EXPECT_ERROR(to_dlpack(elsewhere), failure);
    EXPECT_ERROR(to_dlpack(elsewhere, elsewhere.device().stream()), failure);
    EXPECT_ERROR(kernel("first")(z), failure);
}

TEST_P(Failures, SpareEarlierCallsAndUnrelatedOnes) {
    const auto later = device().zeros<int32_t>({4});
    kernel("gather")(indices(4, 1), x, z);
    spoil(y, device().default_stream());
    kernel("next")(z, later);
    EXPECT_ERROR(device().synchronize(), failure);
    EXPECT_EQ(z.to_host(), Ints(4, 11));
    EXPECT_EQ(later.to_host(), Ints(4, 12));
    EXPECT_ERROR(y.to_host(), failure);
}

TEST_P(Failures, AreNotHiddenByAnEarlierOne) {
    spoil(y, device().default_stream());
    spoil(z, device().default_stream());
    EXPECT_ERROR(device().synchronize(), failure);
    EXPECT_ERROR(z.to_host(), failure);
}

TEST_P(Failures, EndWhereElementsAreWrittenAnew) {
    const auto even = y.slice(0, 0, 4, 2), odd = y.slice(0, 1, 4, 2);
    spoil(even);
    EXPECT_EQ(odd.to_host(), (Ints{0, 0}));
    spoil(y);
    even.assign(Ints{1, 3});
    EXPECT_EQ(even.to_host(), (Ints{1, 3}));
    EXPECT_ERROR(y.to_host(), failure);
    device().default_stream().zero(y.slice(0, 1, 2));
    EXPECT_ERROR(odd.to_host(), failure);
    kernel("next")(x.slice(0, 0, 1), y.slice(0, 3, 4));
    EXPECT_EQ(y.to_host(), (Ints{1, 0, 3, 11}));
    spoil(y);
    kernel("next")(y, y);
    EXPECT_ERROR(y.to_host(), failure);
    device().default_stream().copy(y, x);
    EXPECT_EQ(y.to_host(), iota(4, 10));
}

TEST_P(Failures, SurviveManySmallWrites) {
    const auto rows = device().zeros<int32_t>({40});
    for (int k = 0; k < 40; ++k) kernel("gather")(indices(1, k == 20 ? 99 : 0), x, rows.slice(0, k, k + 1));
    EXPECT_ERROR(device().synchronize(), failure);
    EXPECT_ERROR(rows.slice(0, 20, 21).to_host(), failure);
    device().default_stream().zero(rows);
    EXPECT_EQ(rows.to_host(), Ints(40, 0));
}

TEST_P(Failures, ShowThroughAnotherWrapOfTheMemory) {
    const auto alias = wrap(device(), y.data() + 1, {2});
    spoil(y);
    EXPECT_ERROR(alias.to_host(), failure);
    y.assign(iota(4));
    spoil(alias);
    kernel("next")(y, z);
    EXPECT_ERROR(z.to_host(), failure);
    EXPECT_EQ(y.slice(0, 0, 1).to_host(), Ints{0});
}

TEST_P(Failures, FollowGraphsAndChunks) {
    const Stream stream = device().stream();
    const Graph graph(stream);
    const Graph::Task task = graph.add(kernel("gather"), indices(4, 99), x, y);
    graph.add_copy(z, y);
    graph.run();
    EXPECT_ERROR(stream.synchronize(), failure);
    EXPECT_ERROR(z.to_host(), failure);

    const auto host = device().zeros<int32_t>({4}, Memory::Pinned);
    const auto body = [&](const Chunk& chunk) { kernel("next").on(stream)(chunk.arrays[0], chunk.arrays[1]); };
    EXPECT_ERROR(for_each_chunk(stream, {{z}, {host, Access::Out}}, body, 1), failure);
    EXPECT_ERROR(host.to_host(), failure);

    graph.set(task, indices(4, 0), x, y);
    graph.run();
    for_each_chunk(stream, {{z}, {host, Access::Out}}, body, 1);
    EXPECT_EQ(host.to_host(), Ints(4, 11));
}

TEST_P(Failures, OfTheCallSpoilOnlyWhatItHadBegunToWrite) {
    EXPECT_ERROR(kernel("stop")(y), "too small");
    EXPECT_ERROR(y.to_host(), "too small");
    y.assign(Ints(4, -1));
    EXPECT_ERROR(kernel("stop")(y), "negative");
    EXPECT_EQ(y.to_host(), Ints(4, -1));
    EXPECT_ERROR(kernel("next")(x, z.slice(0, 0, 1)), "the size of `y` is 1");
    EXPECT_EQ(z.to_host(), Ints(4, 0));
}

TEST_P(Failures, AreFoundByPolling) {
    spoil(y, device().default_stream());
    std::string error;
    while ((error = error_of([&] { device().poll(); })) == "no error") std::this_thread::yield();
    EXPECT_TRUE(contains(error, failure));
    device().synchronize();
}

TEST_P(Failures, IncludeAnInterruptedLoop) {
    const Stream stream = device().stream();
    // Where the device repeats the loop itself, the call returns at once, and the wait hears of it.
    std::future call = std::async(std::launch::async, [&] {
        return error_of([&] {
            kernel("endless").on(stream)(y);
            stream.synchronize();
        });
    });
    while (call.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) stream.interrupt();
    EXPECT_TRUE(contains(call.get(), "error: the call was interrupted"));
    kernel("gather").on(stream)(indices(4, 2), x, z);
    EXPECT_EQ(z.to_host(), Ints(4, 12));
}

TEST_P(Failures, ANewArrayHoldsNothingOfAnOldOne) {
    for (const Memory memory : {Memory::Device, Memory::Pinned}) {
        const auto fresh = [&] {
            device().upload(Ints(4, 7), {4}, memory);
            return device().empty<int32_t>({4}, memory);
        };
        EXPECT_EQ(fresh().to_host(), Ints(4, 0));
        kernel("next")(fresh(), z);
        EXPECT_EQ(z.to_host(), Ints(4, 1));
        const auto part = fresh();
        device().stream().copy(part.slice(0, 1, 3), x.slice(0, 0, 2));
        EXPECT_EQ(part.to_host(), (Ints{0, 10, 11, 0}));
    }
}

TEST_P(Failures, AHeapThatRunsOutRepeatsNoHostCall) {
    std::vector<int64_t> asked;
    module->bind("ask", [&](int64_t i) { return asked.push_back(i), static_cast<int32_t>(asked.size()); });
    const auto answers = device().zeros<int32_t>({8});
    const std::string error = error_of([&] { kernel("grow")(answers); });
    if (contains(error, "cannot call host function")) GTEST_SKIP() << error;
    ASSERT_EQ(error, "no error");
    const Ints got = answers.to_host();
    EXPECT_TRUE(std::ranges::is_permutation(got, iota(8, 1)));
    ASSERT_EQ(asked.size(), 8U);
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(asked.at(got[i] - 1), static_cast<int64_t>(i / 2));
}

} // namespace
} // namespace krn::test
