// Callers' streams that are being captured, and GPUs in a forked child.
#include "tests/runtime/fixture.hpp"

#include <krn/graph.hpp>
#include <krn/interop.hpp>

#include <sys/wait.h>
#include <unistd.h>

namespace krn::test {
namespace {

using driver::Address;

struct CallersGraph {
    bool capturing = false;
    std::vector<std::function<void(driver::Queue&)>> work;
    std::vector<std::shared_ptr<void>> tokens;
};

struct CapturedQueue final : driver::Queue {
    CapturedQueue(std::unique_ptr<driver::Queue> inner, CallersGraph& graph) : inner(std::move(inner)), graph(graph) {}

    void queue(const std::function<void(Queue&)>& action) {
        graph.capturing ? graph.work.push_back(action) : action(*inner);
    }
    Queue& uncaptured() {
        EXPECT_FALSE(graph.capturing);
        return *inner;
    }
    void launch(driver::Function& function, driver::Grid groups, std::span<const uint64_t> arguments) override {
        queue([&function, groups, kept = std::vector(arguments.begin(), arguments.end())](Queue& on) {
            on.launch(function, groups, kept);
        });
    }
    void copy(Address to, Address from, uint64_t bytes) override {
        queue([=](Queue& on) { on.copy(to, from, bytes); });
    }
    void zero(Address to, uint64_t bytes) override {
        queue([=](Queue& on) { on.zero(to, bytes); });
    }
    void record(driver::Event& event) override { uncaptured().record(event); }
    void wait(driver::Event& event) override { uncaptured().wait(event); }
    void finish() override { uncaptured().finish(); }
    bool capturing() const override { return graph.capturing; }
    void keep(const std::shared_ptr<void>& token) override { graph.tokens.push_back(token); }

    std::unique_ptr<driver::Queue> inner;
    CallersGraph& graph;
};

/// The stub, where a caller's stream is a `CallersGraph`.
struct CapturingDriver final : driver::Driver {
    explicit CapturingDriver(Machine& machine) : inner(make_stub_driver(machine)) {}

    const driver::Description& description() const override { return inner->description(); }
    Address allocate(uint64_t bytes, driver::Memory kind) override { return inner->allocate(bytes, kind); }
    void release(Address address, driver::Memory kind) noexcept override { inner->release(address, kind); }
    std::unique_ptr<driver::Module> load(const abi::Image& image) override { return inner->load(image); }
    std::unique_ptr<driver::Queue> create_queue() override { return inner->create_queue(); }
    std::unique_ptr<driver::Event> create_event() override { return inner->create_event(); }
    std::unique_ptr<driver::Queue> adopt_queue(void* handle) override {
        return std::make_unique<CapturedQueue>(create_queue(), *static_cast<CallersGraph*>(handle));
    }

    std::unique_ptr<driver::Driver> inner;
};

class Capture : public Runtime {
protected:
    Capture() {
        opened = detail::make_device("stub:0", std::make_unique<CapturingDriver>(machine));
        stream = wrap_stream(device(), &graph);
    }
    void TearDown() override {
        graph = {};
        device().synchronize();
        stream.reset();
        Runtime::TearDown();
    }
    void replay() {
        graph.capturing = false;
        const auto elsewhere = make_stub_driver(machine)->create_queue();
        for (const auto& action : graph.work) action(*elsewhere);
        elsewhere->finish();
    }

    CallersGraph graph;
    std::optional<Stream> stream;
};

TEST_F(Capture, KeepsCodeAndTemporariesAsLongAsTheGraph) {
    PlanBuilder b("k");
    const Register x = b.array("x", abi::Access::Read, {"n"}), y = b.array("y", abi::Access::Mut, {"n"});
    const Register one = b.constant(1), n = b.sizes["n"], t = b.step(Kind::Allocate, {n, b.constant(4)}, b.site(""));
    b.step(Kind::Zero, {t});
    b.launch("axpy", {b.constant(2), x, one, t, one, n});
    b.launch("axpy", {one, t, one, y, one, n});
    const auto from = ints({1, 2}), to = device().empty<int32_t>({2});
    graph.capturing = true;
    kernel_of(b.plan).on (*stream)(from, to);
    device().poll();
    graph.capturing = false;
    device().trim();
    EXPECT_EQ(device().memory().used, 3 * 256U);
    replay();
    replay();
    EXPECT_EQ(to.to_host(), (Ints{4, 8}));
    graph = {};
    device().synchronize();
    EXPECT_EQ(device().memory().used, 2 * 256U);
}

TEST_F(Capture, ReportsEachReplaysFailure) {
    const auto x = ints({1});
    graph.capturing = true;
    kernel_of(get_plan()).on (*stream)(x, 5);
    replay();
    EXPECT_ERROR(stream->synchronize(), "index 5");
    device().synchronize();
    replay();
    EXPECT_ERROR(device().poll(), "index 5");
    replay();
    EXPECT_ERROR(x.to_host(), "index 5");
}

TEST_F(Capture, RefusesWhatNeedsTheHostAndLeavesTheCaptureWhole) {
    PlanBuilder b("k");
    b.step(Kind::Print, {}, b.site("hello"));
    const Graph tasks(*stream);
    graph.capturing = true;
    EXPECT_ERROR(kernel_of(b.plan).on(*stream)(),
                 "k.krn:1:1: error: this call cannot be captured in a graph, since the host takes part in it: it reads "
                 "device data or prints at kernel level, calls a host function or uses `alloc`");
    EXPECT_ERROR(stream->synchronize(),
                 "this needs a wait or an event on a stream that is being captured: do it before or after");
    EXPECT_ERROR(stream->record(), "a stream that is being captured");
    EXPECT_ERROR(tasks.run(), "a task graph cannot run on a stream that is being captured: make its calls instead");
    wrap_stream(device(), &graph);
    graph.capturing = false;
}

TEST_F(Runtime, AForkedChildIsRefusedItsParentsGpu) {
    std::optional axpy = kernel_of(axpy_plan());
    auto x = ints({1});
    (*axpy)(1, x, x);
    const pid_t child = fork();
    if (child == 0) {
        machine.calls_until_failure = 1'000'000;
        const auto refused = [](const std::function<void()>& action) {
            return error_of(action) ==
                   "error: a forked process cannot use a GPU whose driver its parent had started: use the CPU, or "
                   "start a new program, as the `spawn` method of Python's multiprocessing does";
        };
        const bool all = refused([&] { (*axpy)(1, x, x); }) && refused([&] { x.to_host(); }) &&
                         refused([&] { ints({1}); }) && refused([&] { device().synchronize(); });
        const int objects = machine.live_objects;
        axpy.reset();
        x = {};
        opened.reset();
        _exit(all && machine.calls_until_failure == 1'000'000 && machine.live_objects == objects ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(x.to_host(), Ints{2});
}

} // namespace
} // namespace krn::test
