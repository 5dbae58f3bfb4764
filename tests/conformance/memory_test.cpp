// What every back end must do with memory, streams and events.
#include "tests/conformance/backend.hpp"

#include <krn/graph.hpp>

#include <thread>

namespace krn::test {
namespace {

class Transfers : public Backend {};
KRN_ON_EACH_BACKEND(Transfers);

TEST_P(Transfers, DescribesItself) {
    EXPECT_FALSE(device().product().empty());
    EXPECT_FALSE(device().target().empty());
    EXPECT_GE(device().subgroup_size(), 8U);
    EXPECT_GE(device().processors(), 1U);
    EXPECT_EQ(Device::open(device().name()), device());
}

TEST_P(Transfers, AlignsAndKeepsMemory) {
    for (const size_t count : {0, 1, 63, 1025, 2'500'000}) {
        for (const Memory memory : {Memory::Device, Memory::Pinned}) {
            const auto x = device().upload(iota(count), {count}, memory);
            EXPECT_EQ(reinterpret_cast<uintptr_t>(x.data()) % 256, 0U);
            EXPECT_TRUE(x.to_host() == iota(count)) << count;
        }
        EXPECT_TRUE(device().zeros<int32_t>({count}).to_host() == Ints(count)) << count;
    }
    EXPECT_EQ(device().upload(std::vector<bool>{true, false}).to_host(), (std::vector<bool>{true, false}));
}

TEST_P(Transfers, KeepsManySmallArraysApart) {
    std::vector<Array<int32_t>> arrays;
    for (int32_t k = 0; k < 60; ++k) {
        arrays.push_back(device().upload(iota(k % 2 == 0 ? 100 : 50'000, k)));
        if (k % 7 != 6) continue;
        arrays.erase(arrays.begin() + k / 2);
        device().trim();
    }
    for (const Array<int32_t>& array : arrays) {
        const Ints held = array.to_host();
        EXPECT_EQ(held, iota(held[0] % 2 == 0 ? 100 : 50'000, held[0]));
    }
}

TEST_P(Transfers, CopiesAndClearsAtAnyAlignment) {
    const Stream stream = device().default_stream();
    for (const Memory memory : {Memory::Device, Memory::Pinned}) {
        const auto source = device().upload(iota<uint8_t>(200, 1));
        for (const auto& [to, from, count] : {std::array{1, 2, 1}, {3, 0, 61}, {4, 9, 130}, {16, 32, 64}}) {
            std::vector<uint8_t> wanted(200, 255);
            const auto target = device().upload(wanted, {200}, memory);
            stream.copy(target.slice(0, to, to + count), source.slice(0, from, from + count));
            stream.zero(target.slice(0, to + count + 1, to + count + 2 + count / 3));
            std::iota(wanted.begin() + to, wanted.begin() + to + count, from + 1);
            std::fill_n(wanted.begin() + to + count + 1, 1 + count / 3, 0);
            EXPECT_EQ(target.to_host(), wanted);
        }
    }
}

TEST_P(Transfers, TransfersViews) {
    const Stream stream = device().default_stream();
    const auto x = device().upload(iota(6), {2, 3});
    EXPECT_EQ(x.transpose().to_host(), (Ints{0, 3, 1, 4, 2, 5}));
    EXPECT_EQ(x.slice(1, 2, -1, -2).to_host(), (Ints{2, 0, 5, 3}));
    EXPECT_EQ(x.slice(1, 1, 2).broadcast_to({2, 2, 2}).to_host(), (Ints{1, 1, 4, 4, 1, 1, 4, 4}));
    x.transpose().assign(iota(6, 10));
    x.slice(1, 0, 3, 2).slice(0, 1, 2).assign(Ints{-1, -2});
    EXPECT_EQ(x.to_host(), (Ints{10, 12, 14, -1, 13, -2}));
    const auto flat = x.reshape({6});
    stream.copy(flat.slice(0, 1, 6), flat.slice(0, 0, 5));
    stream.zero(x.slice(1, 2, 3));
    EXPECT_EQ(x.to_host(), (Ints{10, 10, 0, 14, -1, 0}));

    const auto square = device().upload(iota(900), {30, 30}), turned = device().empty<int32_t>({30, 30});
    stream.copy(turned, square.transpose());
    EXPECT_EQ(turned.transpose().to_host(), iota(900));
}

TEST_P(Transfers, SharesUnifiedMemoryWithTheHost) {
    if (contains(error_of([&] { device().empty<int32_t>({1}, Memory::Unified); }), "has no unified memory"))
        GTEST_SKIP() << "unsupported: this device cannot move pages on demand";
    const auto x = device().zeros<int32_t>({2}, Memory::Unified), y = device().empty<int32_t>({2});
    x.data()[1] = 7;
    device().default_stream().copy(y, x);
    device().default_stream().copy(x.slice(0, 0, 1), y.slice(0, 1, 2));
    device().synchronize();
    EXPECT_EQ(x.data()[0], 7);
}

TEST_P(Transfers, RefusesAnImpossibleRequestAndGoesOn) {
    EXPECT_ERROR(device().empty<uint8_t>({int64_t{1} << 60}), "out of memory");
    device().trim();
    EXPECT_EQ(device().memory().cached, 0U);
    EXPECT_EQ(device().upload(iota(3)).to_host(), iota(3));
}

TEST_P(Transfers, OrdersStreamsByEvents) {
    const Stream streams[] = {device().stream(), device().stream(), device().default_stream()};
    const auto x = device().zeros<int32_t>({201, 64});
    x.slice(0, 0, 1).assign(iota(64));
    const Event start = streams[0].record();
    Event last = start;
    for (int row = 1; row <= 200; ++row) {
        const Stream& stream = streams[row % 3];
        stream.wait(last);
        stream.copy(x.slice(0, row, row + 1), x.slice(0, row - 1, row));
        last = stream.record();
    }
    while (!last.done()) std::this_thread::yield();
    EXPECT_TRUE(start.done());
    EXPECT_GE(last.milliseconds_since(start), 0);
    EXPECT_EQ(x.slice(0, 200, 201).to_host(), iota(64));
}

TEST_P(Transfers, CopiesToAndFromTheCpu) {
    const Device cpu = Device::open("cpu");
    const auto here = device().empty<int32_t>({100}), back = cpu.empty<int32_t>({100});
    const Stream stream = device().stream();
    stream.copy(here, cpu.upload(iota(100)));
    stream.copy(back, here);
    EXPECT_EQ(back.to_host(), iota(100));
}

TEST_P(Transfers, ReplaysCopies) {
    const auto a = device().upload(iota(8)), b = device().empty<int32_t>({8});
    const auto host = device().empty<int32_t>({8}, Memory::Pinned);
    const Graph graph(device().stream());
    graph.add_copy(b, a);
    graph.add_zero(a.slice(0, 1, 8));
    graph.add_copy(host, b);
    graph.run();
    EXPECT_EQ(host.to_host(), iota(8));
    graph.run();
    EXPECT_EQ(host.to_host(), Ints(8));
}

} // namespace
} // namespace krn::test
