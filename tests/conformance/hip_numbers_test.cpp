// DLPack gives an AMD GPU the number that HIP does, which need not be krn's.
#include "tests/conformance/backend.hpp"

#include <krn/interop.hpp>

#include <dlpack/dlpack.h>

namespace krn::test {
namespace {

class HipNumbers : public Backend {
protected:
    void SetUp() override {
        if (GetParam() != "hsa" && GetParam() != "hsa:0") GTEST_SKIP() << "it is for the first AMD GPU";
        Backend::SetUp();
    }
    void TearDown() override { unsetenv("HIP_VISIBLE_DEVICES"); }

    static AnyArray take(void* data, DLDeviceType type, int number) {
        static int64_t size = 2;
        const auto destroy = [](DLManagedTensor* tensor) { delete tensor; };
        std::unique_ptr<DLManagedTensor> tensor(
            new DLManagedTensor{{data, {type, number}, 1, {kDLInt, 32, 1}, &size}, nullptr, destroy});
        AnyArray array = from_dlpack(tensor.get());
        std::ignore = tensor.release();
        return array;
    }
};
KRN_ON_EACH_BACKEND(HipNumbers);

TEST_P(HipNumbers, ATensorGoesToTheGpuThatOwnsIt) {
    const auto x = device().upload(Ints{4, 5});
    device().synchronize();
    const AnyArray taken = take(x.data(), kDLROCM, 3);
    EXPECT_EQ(taken.device(), device());
    EXPECT_EQ(Array<int32_t>(taken).to_host(), (Ints{4, 5}));
}

TEST_P(HipNumbers, AGpuThatHipHidesHasNone) {
    const auto x = device().upload(Ints{4, 5}), pinned = device().upload(Ints{4, 5}, {2}, Memory::Pinned);
    setenv("HIP_VISIBLE_DEVICES", "-1", 1);
    EXPECT_ERROR(to_dlpack(x), "DLPack cannot name hsa:0, since HIP does not see it: see HIP_VISIBLE_DEVICES");
    EXPECT_ERROR(take(pinned.data(), kDLROCMHost, 0), "HIP has no device 0: see HIP_VISIBLE_DEVICES");
}

} // namespace
} // namespace krn::test
