// Forks, signals and the end of the process, on the CPU.
#include "tests/runtime/error_of.hpp"

#include <krn/krn.hpp>

#include <csignal>
#include <future>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace krn::test {
namespace {

using Ints = std::vector<int32_t>;

constexpr std::string_view source = R"(
host fn hold();
kernel held(y: out i32[n]) { forall i in 0..n { if i == 0 { hold(); } y[i] = 1; } }
kernel next(x: mut i32[n]) { x = x + 1; }
kernel poke(k: i64, y: mut i32[n]) { forall i in 0..1 { print("poking {}", k); y[k] = 1; } }
kernel spin(y: mut i32[n]) { forall i in 0..n { while y[i] >= 0 { y[i] = y[i] / 2; } } }
kernel long(y: mut i32[n]) { forall i in 0..(i64(1) << 44) { atomic_add(y[0], 1); } }
)";

/// The status with which a child ends. It is killed if it hangs.
int in_child(const std::function<bool()>& action) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        alarm(120);
        std::exit(action() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

class Process : public testing::Test {
protected:
    bool works(const Module& with) const {
        const auto x = device.zeros<int32_t>({1 << 20});
        with["next"](x);
        return x.to_host() == Ints(1 << 20, 1);
    }

    Device device = Device::open("cpu");
    Module module = jit(device, source);
};

TEST_F(Process, AChildWorksWhileAnotherThreadIsInAKernel) {
    std::promise<void> entered, released;
    module.bind("hold", [&] { entered.set_value(), released.get_future().wait(); });
    const auto y = device.zeros<int32_t>({1 << 20}), other = device.upload(Ints{5});
    ASSERT_TRUE(works(module));
    std::jthread worker([&] { module["held"](y); });
    entered.get_future().wait();
    EXPECT_EQ(in_child([&] {
                  return works(module) && works(jit(device, source, {.cache = false})) && other.to_host() == Ints{5} &&
                         contains(error_of([&] { y.to_host(); }),
                                  "error: another thread was writing this array when the process forked");
              }),
              0);
    released.set_value();
    worker.join();
    EXPECT_EQ(y.to_host(), Ints(1 << 20, 1));
}

TEST_F(Process, AChildWorksWhileOtherThreadsCompileAndAllocate) {
    const auto repeat = [](std::function<void()> action) {
        return std::jthread([action = std::move(action)](const std::stop_token& stop) {
            while (!stop.stop_requested()) action();
        });
    };
    const std::jthread compiler = repeat([&] { EXPECT_TRUE(works(jit(device, source, {.cache = false}))); });
    const std::jthread caller = repeat([&] { module["next"].on(device.stream())(device.zeros<int32_t>({8})); });
    for (int round = 0; round < 4; ++round)
        EXPECT_EQ(in_child([&] { return works(module) && works(jit(Device::open("cpu"), source, {.cache = false})); }),
                  0);
}

TEST_F(Process, AChildExitsCleanlyOnceTheParentsThreadsAreIdle) {
    std::jthread([&] { EXPECT_TRUE(works(module)); }).join();
    ASSERT_TRUE(works(module));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(in_child([] { return true; }), 0);
}

TEST_F(Process, TheExitDeliversLinesAndTellsFailures) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const auto y = device.zeros<int32_t>({1});
    const int status = in_child([&] { return module["poke"](7, y), true; });
    const std::string told = testing::internal::GetCapturedStderr();
    EXPECT_EQ(testing::internal::GetCapturedStdout(), "poking 7\n");
    EXPECT_TRUE(contains(told, "error: index 7 is out of range for `y`"));
    EXPECT_EQ(status, 0);
}

TEST_F(Process, AChildDoesNotRepeatItsParentsReports) {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const auto y = device.zeros<int32_t>({1});
    module["poke"](7, y);
    const int status = in_child([&] { return works(module); });
    const std::string error = error_of([&] { device.synchronize(); });
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    EXPECT_EQ(testing::internal::GetCapturedStdout(), "poking 7\n");
    EXPECT_TRUE(contains(error, "index 7"));
    EXPECT_EQ(status, 0);
}

TEST_F(Process, ASignalHandlerStopsALongLaunch) {
    static const Stream* watched = nullptr;
    const Stream stream = device.default_stream();
    watched = &stream;
    const auto ring_every = [](suseconds_t microseconds) {
        const itimerval timer{{0, microseconds}, {0, microseconds}};
        setitimer(ITIMER_REAL, &timer, nullptr);
    };
    const auto before = std::signal(SIGALRM, [](int) { watched->interrupt(); });
    for (const char* name : {"spin", "long"}) {
        const auto y = device.zeros<int32_t>({1});
        // A call that is interrupted while it compiles writes nothing.
        while (error_of([&] { y.to_host(); }) == "no error") {
            ring_every(20'000);
            EXPECT_ERROR(module[name](y), "error: the call was interrupted");
            ring_every(0);
        }
        EXPECT_ERROR(y.to_host(), "error: the call was interrupted");
        stream.interrupt();
        EXPECT_TRUE(works(module));
    }
    std::signal(SIGALRM, before);
}

} // namespace
} // namespace krn::test
