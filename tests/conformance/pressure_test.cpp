// What every back end must do when memory is short. These run with KRN_MEMORY_LIMIT=256M.
#include "tests/conformance/backend.hpp"

#include <krn/chunks.hpp>

#include <random>
#include <thread>

namespace krn::test {
namespace {

constexpr uint64_t mebibyte = 1 << 20;
constexpr uint64_t limit = 256 * mebibyte;

class Pressure : public Backend {
protected:
    void SetUp() override {
        Backend::SetUp();
        if (!IsSkipped() && device().memory().limit != limit) GTEST_SKIP() << "KRN_MEMORY_LIMIT is not 256M";
    }
};
KRN_ON_EACH_BACKEND(Pressure);

constexpr std::string_view source = R"(
kernel mark(k: i64, x: mut i64[n]) { forall i in 0..1 { x[i] = k; x[n - 1] = k; } }
kernel take(x: i64[n], total: mut i64[1]) { forall i in 0..1 { atomic_add(total[i], x[0] + x[n - 1]); } }
kernel number(first: i64, x: out i64[n]) { x[i] = first + i; }
kernel tally(x: i64[n], total: mut i64) { total += sum(x); }
)";

// A block that is handed out while a launch still uses it spoils a total.
TEST_P(Pressure, AHundredThousandAllocationsOverFourStreamsAndThreads) {
    constexpr int64_t rounds = 25'000;
    const Module module = jit(device(), source);
    const std::vector<Stream> streams{device().stream(), device().stream(), device().stream(), device().stream()};
    const auto work = [&](unsigned seed) {
        std::mt19937 random(seed);
        const Kernel mark = module["mark"], take = module["take"];
        const auto total = device().zeros<int64_t>({1});
        std::array<AnyArray, 3> kept;
        for (int64_t k = 1; k <= rounds; ++k) {
            const size_t size = 1 + random() % (random() % 64 == 0 ? 12 * mebibyte / 8 : 4096);
            const AnyArray& array = kept[random() % kept.size()] = device().empty<int64_t>({size});
            const Stream& stream = streams[random() % streams.size()];
            mark.on(stream)(k, array);
            take.on(stream)(array, total);
        }
        EXPECT_EQ(total.to_host()[0], rounds * (rounds + 1));
    };
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(work, seed);
    EXPECT_ERROR(device().empty<uint8_t>({limit + 1}), "of a limit of 268435456 bytes");
    threads.clear();
    EXPECT_EQ(device().memory().used, 0U);
    EXPECT_LE(device().memory().cached, limit);
}

TEST_P(Pressure, AGibibytePassesThrough) {
    constexpr int64_t count = 1024 * mebibyte / 8;
    const Module module = jit(device(), source);
    const Stream stream = device().stream();
    const auto host = device().empty<int64_t>({count}, Memory::Pinned);
    const auto total = device().zeros<int64_t>({});
    for_each_chunk(stream, {{host, Access::Out}},
                   [&](const Chunk& chunk) { module["number"].on(stream)(chunk.first_row, chunk.arrays[0]); });
    EXPECT_EQ(host.data()[count - 1], count - 1);
    for_each_chunk(stream, {{host}}, [&](const Chunk& chunk) { module["tally"].on(stream)(chunk.arrays[0], total); });
    EXPECT_EQ(total.to_host()[0], count * (count - 1) / 2);
    EXPECT_LE(device().memory().peak, limit);
}

} // namespace
} // namespace krn::test
