// The CUDA back end, on the stand-in driver.
#include "runtime/cuda/context.hpp"
#include "tests/runtime/vendor_calls.hpp"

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

TEST(CudaDriver, AnyCallMayFail) {
    using test::VendorCalls;
    constexpr cuda::Result unknown = 999;
#define KRN_WATCH(name, symbol, parameters) VendorCalls::watch<&cuda::Api::name, unknown>(cuda::loaded_api(), #name);
    KRN_CUDA_FUNCTIONS(KRN_WATCH)
    // With its context current, no call of the back end needs another before it.
    const cuda::Context context(0);
    context.api.context_push(context.handle);
    VendorCalls::fail_each([] { test::use_driver(cuda_backend(), {".entry f"}, {"f"}, [](uint64_t x) { return x; }); },
                           {{"context_release", "context_retain"},
                            {"context_pop", "context_push"},
                            {"free", "allocate"},
                            {"free_host", "allocate_host"},
                            {"module_unload", "module_load"},
                            {"stream_destroy", "stream_create"},
                            {"event_destroy", "event_create"},
                            {"graph_destroy", "graph_create"},
                            {"executable_destroy", "graph_instantiate"}});
    cuda::ContextHandle popped = nullptr;
    context.api.context_pop(&popped);
}

TEST(VendorLibrary, NamesWhatIsMissing) {
    EXPECT_ERROR(VendorLibrary("libabsent.so.1"), "libabsent.so.1");
    EXPECT_ERROR(VendorLibrary("libcuda.so.1").require<void (*)()>("cuAbsent"), "it has no cuAbsent");
}

} // namespace
} // namespace krn::driver
