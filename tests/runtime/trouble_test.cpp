// What is said when memory runs out, or when a device answers with nonsense.
#include "runtime/abi/services.hpp"
#include "tests/runtime/fixture.hpp"

#include <krn/interop.hpp>

#include <atomic>
#include <thread>

namespace krn::test {
namespace {

constexpr int64_t mebibyte = 1 << 20;

class Trouble : public Runtime {
protected:
    /// Runs a kernel that asks the host for the call at `site`. Its only `host fn` is at site 0.
    void call_host(const std::function<void()>& handler, uint32_t site = 0) {
        machine.code["ask"] = [site](driver::Grid, std::span<const uint64_t> arguments) {
            const std::atomic_ref state(reinterpret_cast<abi::Mailbox*>(arguments[0])->states[0]);
            state = abi::Mailbox::FirstRequest + site;
            while (state >= abi::Mailbox::FirstRequest) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        };
        PlanBuilder b("k");
        b.plan.host_calls = {{.name = "f", .site = b.site("")}};
        b.launch("ask", {abi::mailbox_register}, true);
        b.plan.entries[0].calls_host = true;
        const Module module = module_of(b.plan);
        module.bind("f", handler);
        module["k"]();
    }
};

TEST_F(Trouble, ADamagedRequest) {
    EXPECT_ERROR(call_host([] {}, 7), "k.krn:1:1: error: a kernel's request to the host is damaged");
}

TEST_F(Trouble, ADamagedReport) {
    machine.code["get"] = [](driver::Grid, std::span<const uint64_t> arguments) {
        *reinterpret_cast<abi::Status*>(arguments[0]) = {1, static_cast<uint32_t>(arguments[1]), 99};
    };
    kernel_of(get_plan())(ints({1}), 0);
    EXPECT_ERROR(device().synchronize(), "error: a kernel failed, and its report is damaged");
}

// The stub takes no call while a kernel runs, so this waits until the pool gives up. The late block must not leak.
TEST_F(Trouble, ADriverThatWaitsBeforeItAllocates) {
    EXPECT_ERROR(call_host([&] { device().empty<uint8_t>({mebibyte}); }),
                 "the driver does not allocate while a kernel waits for the host: make the array before the call");
}

TEST_F(Trouble, AHandlerThatNeedsTheCachedMemory) {
    machine.description.memory_bytes = 64 * mebibyte;
    device().empty<uint8_t>({48 * mebibyte});
    EXPECT_ERROR(call_host([&] { device().empty<uint8_t>({32 * mebibyte}); }),
                 ", and cached memory cannot be given back during a host call");
}

TEST_F(Trouble, NoRoomForTheCopyThatAHeapNeeds) {
    machine.description.memory_bytes = 64 * mebibyte;
    abi::Plan plan = axpy_plan();
    plan.entries[0].allocates = plan.entries[0].reports = true;
    plan.entries[0].written = {3};
    const auto y = device().empty<int32_t>({10 * mebibyte});
    EXPECT_ERROR(kernel_of(plan)(1, y, y), "k.krn:1:1: error: a launch that uses `alloc` needs a copy of the arrays "
                                           "that it writes: out of memory on stub:0");
}

TEST_F(Trouble, NoRoomForAStreamsReports) {
    machine.capacity = mebibyte;
    EXPECT_ERROR(kernel_of(get_plan())(ints({1}), 0), "error: out of memory on stub:0: no room for a stream's ");
}

TEST_F(Trouble, NoRoomOnTheHost) {
    constexpr int64_t huge = int64_t{1} << 58;
    EXPECT_ERROR(device().empty<int32_t>({huge}, Memory::Pinned), "error: out of pinned host memory: ");
    Machine second;
    const Device other = detail::make_device("stub:1", make_stub_driver(second));
    int32_t first = 0;
    EXPECT_ERROR(
        device().default_stream().copy(wrap(device(), &first, {huge}), other.zeros<int32_t>({1}).broadcast_to({huge})),
        "error: out of host memory: a copy needs 1152921504606846976 bytes");
}

} // namespace
} // namespace krn::test
