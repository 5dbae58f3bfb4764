#include "tests/runtime/fixture.hpp"

#include <krn/graph.hpp>

#include <random>

namespace krn::test {
namespace {

using After = std::vector<uint32_t>;

TEST_F(Runtime, AGraphTakesItsDependenciesFromTheArrays) {
    const Kernel axpy = kernel_of(axpy_plan());
    const auto x = ints({1, 2}), y = ints({9, 9, 9, 9}), z = ints({0, 0});
    const auto even = y.slice(0, 0, 4, 2), odd = y.slice(0, 1, 4, 2);
    const Graph graph(device().stream());
    graph.add_zero(y);
    graph.add(axpy, 1, x, even);
    const Graph::Task scale = graph.add(axpy, 10, x, odd);
    graph.add_copy(z, y.slice(0, 2, 4));
    EXPECT_ERROR(graph.add(axpy, 1, x, y), "the size of `y` is 4");
    EXPECT_EQ(machine.launches, 0);
    graph.run();
    ASSERT_EQ(machine.last_graph.size(), 4U);
    EXPECT_EQ(machine.last_graph[1].after, After{0});
    EXPECT_EQ(machine.last_graph[2].after, After{0});
    EXPECT_EQ(machine.last_graph[3].after, (After{2, 1}));
    EXPECT_EQ(z.to_host(), (Ints{2, 20}));

    graph.set(scale, 3, ints({5, 6}), odd);
    EXPECT_ERROR(graph.set(scale, 3, y, odd), "the size of `y` is 2");
    EXPECT_ERROR(graph.set(4), "there is no task 4: the graph has 4");
    EXPECT_ERROR(graph.set(3, z), "a copy takes two arrays");
    graph.run();
    EXPECT_EQ(z.to_host(), (Ints{2, 18}));
    EXPECT_EQ(machine.graphs, 1);
    EXPECT_EQ(machine.updates, 1);
    EXPECT_EQ(machine.launches, 0);
}

TEST_F(Runtime, RandomGraphsAgreeWithSingleCalls) {
    for (const bool has_graphs : {true, false}) {
        opened.reset();
        machine.description.has_graphs = has_graphs;
        const Kernel axpy = kernel_of(axpy_plan());
        std::mt19937 random(3); // NOLINT(bugprone-random-generator-seed): a test must repeat.
        const auto recorded = ints(iota(64)), direct = ints(iota(64));
        const auto part = [](const Array<int32_t>& all, int64_t at) { return all.slice(0, at, at + 4); };
        std::vector<std::pair<int64_t, int64_t>> tasks(100);
        const Graph graph(device().stream());
        for (auto& [from, to] : tasks) {
            from = random() % 60, to = random() % 60;
            graph.add(axpy, 3, part(recorded, from), part(recorded, to));
        }
        for (int round = 0; round < 20; ++round) {
            graph.run();
            for (const auto& [from, to] : tasks) axpy(3, part(direct, from), part(direct, to));
            const size_t k = random() % tasks.size();
            tasks[k].first = random() % 60;
            graph.set(k, 3, part(recorded, tasks[k].first), part(recorded, tasks[k].second));
        }
        EXPECT_EQ(recorded.to_host(), direct.to_host());
    }
}

TEST_F(Runtime, AGraphRunsTasksThatNeedTheHostAndReportsFailures) {
    PlanBuilder b("show");
    const Register value = b.step(Kind::Read, {b.array("x", abi::Access::Read, {"n"}), b.constant(0)});
    b.plan.steps.back().type = Scalar::I32;
    b.step(Kind::Print, {value}, b.site("{}", {Scalar::I32}));
    const auto x = ints({1}), host = Device::open("cpu").zeros<int32_t>({1});
    const Graph graph(device().default_stream());
    graph.add(kernel_of(axpy_plan()), 1, x, x);
    graph.add(kernel_of(b.plan), x);
    graph.add_copy(host, x);
    const Graph::Task get = graph.add(kernel_of(get_plan()), x, 0);
    graph.run();
    graph.set(get, x, 7);
    graph.run();
    EXPECT_ERROR(device().synchronize(), "index 7");
    EXPECT_EQ(lines, (std::vector<std::string>{"2", "x[0] =   2", "4"}));
    EXPECT_EQ(host.to_host(), Ints{4});
}

TEST_F(Runtime, ALoopOfLaunchesBecomesAGraphUnasked) {
    PlanBuilder b("repeat");
    const Register count = b.value("count", Scalar::I64), one = b.constant(1);
    const Register x = b.array("x", abi::Access::Read, {"n"}), y = b.array("y", abi::Access::Mut, {"n"});
    b.loop(count, [&] {
        const Register t = b.step(Kind::Allocate, {b.sizes["n"], b.constant(4)}, b.site(""));
        b.step(Kind::Zero, {t});
        b.launch("axpy", {one, x, one, t, one, b.sizes["n"]});
        b.launch("axpy", {one, t, one, y, one, b.sizes["n"]});
        b.step(Kind::Release, {t});
    });
    const Kernel repeat = kernel_of(b.plan);
    const auto step = ints({1, 2}), total = ints({0, 0});
    repeat(1001, step, total);
    EXPECT_EQ(machine.graphs, 1);
    EXPECT_EQ(machine.replays, 24);
    EXPECT_EQ(machine.launches, 82);
    int sum = 1001;
    for (int k = 0; k < 30; ++k, sum += 2 * (k - 1)) {
        repeat(k, step, total);
        repeat(k, step, total);
    }
    EXPECT_EQ(total.to_host(), (Ints{sum, 2 * sum}));
    EXPECT_EQ(device().memory().peak, 3 * 256U);
}

} // namespace
} // namespace krn::test
