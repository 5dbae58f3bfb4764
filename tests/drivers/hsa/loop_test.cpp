// Loops that go on by a kernel writing packets.
#include "runtime/abi/status.hpp"
#include "tests/drivers/hsa/fixture.hpp"

#include <atomic>
#include <thread>

namespace krn::driver {
namespace {

class HsaLoop : public Hsa {
protected:
    /// In pinned memory. The relay counts `rounds`, and `count_round` sets `stop` in the one that is `wanted`.
    struct Words {
        uint64_t stop = 0;
        uint64_t rounds = 0;
        uint64_t wanted = 0;
        uint32_t interrupts = 0;
        abi::Status status{};
    };

    Words& words_for(uint64_t wanted) {
        return *reinterpret_cast<Words*>(pinned(std::vector{Words{.wanted = wanted}}));
    }
    static Address address(const auto& place) { return reinterpret_cast<Address>(&place); }

    Graph* loop(Words& words, std::vector<Command> round = {}) {
        round.push_back({.function = &kernel("count_round", 1), .groups = one_group, .arguments = {address(words)}});
        round.push_back({.function = driver->relay(),
                         .groups = one_group,
                         .arguments = {address(words.stop), address(words.status), address(words.interrupts), 0}});
        return graphs.emplace_back(driver->create_graph(round)).get();
    }

    static void await_rounds(Words& words) {
        while (std::atomic_ref(words.rounds) < 20) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }

    std::vector<std::unique_ptr<Graph>> graphs;
};

TEST_F(HsaLoop, GoesRoundItsRingAndKeepsItsPlaceInTheStream) {
    Function& mix = kernel("mix_in", 1);
    const Address x = upload(std::vector<uint64_t>{1});
    Words& words = words_for(3000);
    launch(mix, one_group, {x, 5});
    queue->replay(*loop(words, {{.function = &mix, .groups = one_group, .arguments = {x, 7}}}));
    launch(mix, one_group, {x, 11});
    uint64_t wanted = 1 * 3 + 5;
    for (int k = 0; k < 3000; ++k) wanted = wanted * 3 + 7;
    EXPECT_EQ(download<uint64_t>(x, 1)[0], wanted * 3 + 11);
    EXPECT_EQ(words.rounds, 3000U);
}

TEST_F(HsaLoop, TakesTurnsWithThoseOfOtherStreams) {
    std::vector<std::unique_ptr<Queue>> streams(6);
    for (auto& stream : streams) stream = driver->create_queue();
    std::vector<Words*> all;
    for (int again = 0; again < 2; ++again)
        for (const auto& stream : streams) {
            all.push_back(&words_for(1 + 3 * all.size()));
            stream->replay(*loop(*all.back()));
        }
    streams.clear();
    for (const Words* words : all) EXPECT_EQ(words->rounds, words->wanted);
}

TEST_F(HsaLoop, ServesAnyStreamAgain) {
    Words& words = words_for(4);
    Graph& graph = *loop(words);
    const auto other = driver->create_queue();
    for (Queue* each : {queue.get(), other.get(), queue.get()}) {
        words.stop = words.rounds = 0;
        each->replay(graph);
        each->finish();
        EXPECT_EQ(words.rounds, 4U);
    }
}

TEST_F(HsaLoop, ClearsMemoryButDoesNotCopy) {
    std::vector<uint8_t> bytes(5000, 9);
    const Address x = upload(bytes);
    queue->replay(*loop(words_for(2), {{.kind = Command::Kind::Zero, .to = x + 3, .bytes = 4133}}));
    std::fill_n(bytes.begin() + 3, 4133, 0);
    EXPECT_EQ(download<uint8_t>(x, bytes.size()), bytes);
    EXPECT_EQ(loop(words_for(2), {{.kind = Command::Kind::Copy, .to = x, .from = x + 8, .bytes = 8}}), nullptr);
}

TEST_F(HsaLoop, EndsAtAFailedCheckOrAnInterruption) {
    for (const bool fails : {true, false}) {
        Words& words = words_for(UINT64_MAX);
        queue->replay(*loop(words));
        await_rounds(words);
        std::atomic_ref(fails ? words.status.failed : words.interrupts) = 1;
        queue->finish();
        EXPECT_EQ(words.status.failed, fails ? 1 : interrupted);
    }
}

TEST_F(HsaLoop, ReportsAFaultWithNoHang) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto fault_in = [&](const std::string& name) {
        queue->replay(*loop(words_for(9), {{.function = &kernel(name), .groups = one_group, .arguments = {4096, 0}}}));
        std::fprintf(stderr, "%s\n", error_of([&] { queue->finish(); }).c_str());
        queue.reset();
        std::_Exit(0);
    };
    EXPECT_EXIT(fault_in("trap"), testing::ExitedWithCode(0), "has stopped");
    EXPECT_EXIT(fault_in("mix_in"), testing::ExitedWithCode(0), "has stopped.*a memory fault at address 0x1000");
}

TEST(HsaDoorbells, ThatTheGpuCannotReachLeaveLoopsToTheHost) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto ask = [] {
        setenv("KRN_SIMULATOR_HOST_DOORBELLS", "1", 1);
        const auto driver = hsa_backend().open(0);
        const auto queue = driver->create_queue();
        std::_Exit(driver->relay() == nullptr ? 0 : 1);
    };
    EXPECT_EXIT(ask(), testing::ExitedWithCode(0), "");
}

} // namespace
} // namespace krn::driver
