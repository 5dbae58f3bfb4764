#include "tests/runtime/fixture.hpp"

namespace krn::test {
namespace {

TEST_F(Runtime, RefusesWrongViewsAndCopies) {
    const auto x = device().upload(iota(6), {2, 3});
    EXPECT_ERROR(x.slice(2, 0, 1), "cannot slice dimension 2 of an array of shape [2, 3]");
    EXPECT_ERROR(x.slice(1, 1, 4), "the slice 1..4 is out of range for size 3");
    EXPECT_ERROR(x.slice(1, 2, -2, -1), "step -1 is out of range");
    EXPECT_ERROR(x.slice(1, INT64_MIN, INT64_MAX), "out of range");
    EXPECT_ERROR(x.slice(0, 0, 1, 0), "step cannot be 0");
    EXPECT_EQ(x.slice(1, 9, 5).shape(), (Shape{2, 0}));
    EXPECT_EQ(x.slice(1, 1, INT64_MAX, INT64_MAX).to_host(), (Ints{1, 4}));
    EXPECT_ERROR(x.permute({0, 0}), "[0, 0] is not an order of 2 dimensions");
    EXPECT_ERROR(x.reshape({4}), "cannot reshape [2, 3] to [4]");
    EXPECT_ERROR(x.transpose().reshape({6}), "not dense");
    EXPECT_ERROR(x.broadcast_to({4, 3}), "cannot broadcast [2, 3] to [4, 3]");
    EXPECT_ERROR(x.broadcast_to({2, 2, 3}).assign(iota(12)), "broadcast view");
    EXPECT_ERROR(x.as<float>(), "holds i32, not f32");
    EXPECT_ERROR(x.assign(iota(5)), "holds 6 elements, but the host's data has 5");
    EXPECT_ERROR(device().upload(iota(5), {2, 2}), "holds 4 elements");
    EXPECT_ERROR(device().empty<float>({-1}), "an array cannot have shape [-1]: a size is negative");
    EXPECT_ERROR(device().empty<float>({INT64_MAX, 2}), "too large");
    EXPECT_ERROR(device().default_stream().copy(x, x.transpose()), "cannot copy i32[3, 2] to i32[2, 3]");
    EXPECT_ERROR(Array<float>().to_host(), "before it was made");
}

TEST_F(Runtime, StagesTransfersOfSeveralPieces) {
    const Ints values = iota(5'000'001);
    const auto x = ints(values);
    EXPECT_EQ(x.to_host(), values);
    EXPECT_EQ(x.slice(0, 5'000'000, -1, -2'500'000).to_host(), (Ints{5'000'000, 2'500'000, 0}));
}

TEST_F(Runtime, CopiesBetweenTwoDevices) {
    Machine second;
    const Device other = detail::make_device("stub:1", make_stub_driver(second));
    const auto x = device().upload(iota(6), {2, 3});
    const auto y = other.zeros<int32_t>({3, 2}), z = other.zeros<int32_t>({6});
    device().default_stream().copy(y, x.transpose());
    other.default_stream().wait(device().default_stream().record());
    other.default_stream().copy(z, x.reshape({6}));
    EXPECT_EQ(y.to_host(), (Ints{0, 3, 1, 4, 2, 5}));
    EXPECT_EQ(z.to_host(), iota(6));
    EXPECT_TRUE(second.violations.empty());
}

TEST(Devices, AreOpenedByName) {
    EXPECT_EQ(Device::open("cpu"), Device::open("cpu:0"));
    for (const char* name : {"", "gpu", "cuda:", "cuda:x", "cpu:-1"})
        EXPECT_ERROR(Device::open(name), "unknown device");
    EXPECT_ERROR(Device::open("cpu:1"), "device `cpu:1` is missing: there is only cpu");
    for (const BackendInfo& backend : backends()) {
        EXPECT_NE(backend.devices.empty(), backend.reason.empty());
        if (backend.devices.empty()) EXPECT_ERROR(Device::open(backend.name), backend.reason);
    }
}

} // namespace
} // namespace krn::test
