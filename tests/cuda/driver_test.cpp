// The CUDA back end, on the stand-in driver.
#include "runtime/cuda/context.hpp"
#include "tests/runtime/error_of.hpp"

namespace krn::driver {
namespace {

TEST(CudaDriver, LeavesTheCallersContextAsItWas) {
    const cuda::Api& api = cuda::loaded_api();
    int theirs = 0;
    for (const cuda::ContextHandle before : {cuda::ContextHandle{}, reinterpret_cast<cuda::ContextHandle>(&theirs)}) {
        api.context_push(before);
        cuda_backend().open(0)->create_queue()->finish();
        cuda::ContextHandle after = nullptr;
        api.context_pop(&after);
        EXPECT_EQ(after, before);
    }
}

TEST(CudaDriver, ShowsTheAssemblersLog) {
    try {
        cuda_backend().open(0)->load({"nonsense"});
        ADD_FAILURE() << "it loaded";
    } catch (const Error& error) {
        EXPECT_TRUE(test::contains(error.what(), "line 1: no entry"));
    }
}

TEST(CudaDriver, AsksForSharedMemoryAndChecksTheGroupSize) {
    const auto driver = cuda_backend().open(0);
    EXPECT_EQ(driver->description().capabilities.name, "sm_90");
    const auto module = driver->load({".entry f"});
    EXPECT_NO_THROW(driver->create_queue()->launch(*module->function({"f"}, {"f", 100 << 10}), {1, 1, 1}, {}));
    EXPECT_ERROR(module->function({"f", {}, 1024}, {"f"}), "room for only 512");
}

TEST(VendorLibrary, NamesWhatIsMissing) {
    EXPECT_ERROR(VendorLibrary("libabsent.so.1"), "libabsent.so.1");
    EXPECT_ERROR(VendorLibrary("libcuda.so.1").require<void (*)()>("cuAbsent"), "it has no cuAbsent");
}

} // namespace
} // namespace krn::driver
