// A failure stops the GPU for the rest of the process, so each of these runs in a process of its own.
#include "runtime/drivers/backends.hpp"
#include "runtime/drivers/hsa/module.hpp"
#include "tests/drivers/hsa/fixture.hpp"
#include "tests/runtime/vendor_calls.hpp"

#include <atomic>
#include <fcntl.h>
#include <unistd.h>

namespace {
int kernel_driver_error = ENOENT;
}

/// Hides whether this machine has the kernel's driver.
extern "C" int access(const char* name, int type) noexcept {
    if (std::string_view(name) != "/dev/kfd") return faccessat(AT_FDCWD, name, type, 0);
    errno = kernel_driver_error;
    return errno == 0 ? 0 : -1;
}

namespace krn::driver {
namespace {

class HsaFailure : public Hsa {
protected:
    HsaFailure() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

    /// Prints the errors of a queue whose work fails, and of a second one that waits for it. Neither may hang.
    template <class F> [[noreturn]] void report(F fail) {
        const Address x = allocate(8);
        auto other = driver->create_queue();
        const auto event = driver->create_event();
        const std::string first = error_of([&] {
            fail();
            queue->record(*event);
            other->wait(*event);
            other->zero(x, 8);
            queue->finish();
        });
        const bool is_final =
            error_of([&] { other->finish(); }) == first && error_of([] { hsa_backend().open(0); }) == first;
        other.reset();
        queue.reset();
        std::fprintf(stderr, "%s\n", first.c_str());
        std::_Exit(is_final ? 0 : 1);
    }

    template <class F> void expect_failure(F fail, const std::string& detail, const std::string& reason = "") {
        EXPECT_EXIT(report(fail), testing::ExitedWithCode(0),
                    detail + ".*error: Simulated gfx90a has stopped, and this process can no longer use it: .*" +
                        reason);
    }

    void expect_failure_of(const std::string& name, uint64_t argument, const std::string& detail,
                           const std::string& reason = "") {
        expect_failure([&] { launch(kernel(name), one_group, {argument, 0}); }, detail, reason);
    }

    /// Submits a dispatch that the back end would never write.
    void submit(hsa_kernel_dispatch_packet_t packet, uint32_t& has_started) {
        hsa::Gpu& gpu = hsa::gpus()[0];
        const auto on_error = [](hsa_status_t status, hsa_queue_t*, void*) {
            hsa::gpus()[0].fail(hsa::describe(status));
        };
        hsa_queue_t* raw = nullptr;
        hsa::check(hsa::api().hsa_queue_create(gpu.agent(), 64, HSA_QUEUE_TYPE_SINGLE, on_error, nullptr, 0, 0, &raw),
                   "create");
        *static_cast<hsa_kernel_dispatch_packet_t*>(raw->base_address) = packet;
        hsa::api().hsa_queue_add_write_index_relaxed(raw, 1);
        hsa::api().hsa_signal_store_screlease(raw->doorbell_signal, 0);
        // The read index may not move until the packet ends.
        while (std::atomic_ref(has_started) == 0) gpu.throw_if_failed();
    }

    hsa_kernel_dispatch_packet_t packet_for(const std::string& name, Address arguments) {
        hsa_kernel_dispatch_packet_t packet{.header = HSA_PACKET_TYPE_KERNEL_DISPATCH, .setup = 1};
        packet.workgroup_size_x = packet.workgroup_size_y = packet.workgroup_size_z = 1;
        packet.grid_size_x = packet.grid_size_y = packet.grid_size_z = 1;
        packet.kernel_object = static_cast<hsa::Kernel&>(kernel(name)).descriptor;
        packet.kernarg_address = reinterpret_cast<void*>(arguments);
        return packet;
    }
};

// ROCR's statics are gone before one of the caller's that is older than they are.
TEST(HsaExit, LeavesRocrAloneOnceItsStaticsAreGone) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto exit_with_a_queue = [] {
        static std::unique_ptr<Driver> driver;
        static std::unique_ptr<Queue> queue;
        driver = hsa_backend().open(0);
        queue = driver->create_queue();
        const_cast<hsa::Api&>(hsa::api()).hsa_queue_destroy = [](hsa_queue_t*) -> hsa_status_t { std::_Exit(1); };
        std::exit(0);
    };
    EXPECT_EXIT(exit_with_a_queue(), testing::ExitedWithCode(0), "");
}

template <auto member> std::string why_no_gpu(auto replacement) {
    const test::Instead<member> instead(hsa::api(), replacement);
    return error_of(hsa_backend().count) + "\n";
}

[[noreturn]] void print_reasons_for_no_gpu() {
    using hsa::Api;
    const auto fail = [](auto...) { return HSA_STATUS_ERROR; };
    const auto list_nothing = [](auto...) { return HSA_STATUS_SUCCESS; };
    std::string text;
    for (const int error : {ENOENT, EACCES, 0}) {
        kernel_driver_error = error;
        text += why_no_gpu<&Api::hsa_init>(fail);
    }
    text += why_no_gpu<&Api::hsa_iterate_agents>(fail);
    text += why_no_gpu<&Api::hsa_iterate_agents>(list_nothing);
    text += why_no_gpu<&Api::hsa_amd_agent_iterate_memory_pools>(fail);
    text += why_no_gpu<&Api::hsa_amd_agent_iterate_memory_pools>(list_nothing);
    text += why_no_gpu<&Api::hsa_amd_register_system_event_handler>(fail);
    std::fputs(text.c_str(), stderr);
    std::_Exit(hsa_backend().count() == 1 ? 0 : 1);
}

// The GPUs are sought only until they are found.
TEST(HsaStart, SaysWhyItFindsNoGpu) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(print_reasons_for_no_gpu(), testing::ExitedWithCode(0),
                "error: cannot open /dev/kfd: No such .*there is no AMD GPU, or the amdgpu driver is not loaded.\n"
                "error: cannot open /dev/kfd: Permission denied .join the group that owns it, usually `render`.\n"
                "error: cannot start the AMD runtime: .*\n"
                "error: cannot list the AMD runtime's devices: HSA_STATUS_ERROR.*\n"
                "error: the AMD runtime finds no GPU that it supports\n"
                "error: cannot list memory pools: HSA_STATUS_ERROR.*\n"
                "error: gfx90a lacks a kind of memory that krn needs\n"
                "error: cannot watch for memory faults: HSA_STATUS_ERROR");
}

TEST_F(HsaFailure, Trap) { expect_failure_of("trap", 0, "the kernel trapped", "HSA_STATUS_ERROR_EXCEPTION"); }

TEST_F(HsaFailure, UnknownInstruction) {
    expect_failure_of("unknown_instruction", 0, "unknown instruction v_cubeid_f32");
}

TEST_F(HsaFailure, MissingWait) {
    expect_failure_of("forget_to_wait", allocate(8), "used before its s_waitcnt, in `v_mov_b32");
}

TEST_F(HsaFailure, SharedMemoryOverrun) {
    expect_failure_of("overrun_shared_memory", 4, "outside the group's 16 bytes");
}

TEST_F(HsaFailure, MemoryThatTheGpuWasNotGiven) {
    std::vector<uint64_t> on_host(64);
    expect_failure_of("mix_in", reinterpret_cast<Address>(on_host.data()), "was not given",
                      "a memory fault at address 0x");
}

TEST_F(HsaFailure, FreedMemory) {
    Function& mix_in = kernel("mix_in");
    const auto use_after_release = [&] {
        const Address x = driver->allocate(512, Memory::Device);
        driver->release(x, Memory::Device);
        launch(mix_in, one_group, {x, 0});
        queue->finish();
    };
    expect_failure(use_after_release, "was not given", "a memory fault");
}

TEST_F(HsaFailure, MalformedPacket) {
    auto packet = packet_for("reverse_in_group", allocate(16));
    uint32_t has_started = 0;
    expect_failure([&] { submit(packet, has_started); }, "malformed packet: it asks for less shared memory");
}

TEST_F(HsaFailure, ArgumentsReusedTooEarly) {
    const Address flag = pinned(std::vector<uint32_t>{0, 0});
    const Address arguments = pinned(std::vector<uint64_t>{flag, 0});
    const auto reuse = [&] {
        submit(packet_for("start_and_wait", arguments), reinterpret_cast<uint32_t*>(flag)[1]);
        *reinterpret_cast<uint64_t*>(arguments) += 4;
        std::atomic_ref(*reinterpret_cast<uint64_t*>(flag)) = ~uint64_t{0};
        while (true) hsa::gpus()[0].throw_if_failed();
    };
    expect_failure(reuse, "were reused before it completed");
}

} // namespace
} // namespace krn::driver
