// A profile counts every step, however it came to be queued. No result is looked at, so a stand-in can run these.
#include "tests/conformance/backend.hpp"

#include <krn/graph.hpp>
#include <krn/profile.hpp>

#include <chrono>

namespace krn::test {
namespace {

using Kind = Profile::Kind;
using Profiles = Backend;

/// A stand-in's launches write nothing, so the branch goes either way there, and must change no count that is checked.
constexpr const char* source = R"(
kernel halve(levels: i64, y: mut f32[n]) {
    y = y * 0.5;
    if levels > 1 { halve(levels - 1, y[0..n / 2]); }
}
kernel steps(trips: i64, y: mut f32[n]) {
    for trip in 0..trips { halve(2, y); }
    if y[0] > 100 { y[0..n / 2] += 1; }
}
)";

/// Of launches, that of `halve`.
Profile::Row only(const Profile& profile, Kind kind) {
    const auto is_it = [&](const Profile::Row& row) {
        return row.kind == kind && (kind != Kind::Launch || row.name == "halve.1");
    };
    EXPECT_EQ(std::ranges::count_if(profile.rows, is_it), 1) << to_text(profile);
    const auto found = std::ranges::find_if(profile.rows, is_it);
    return found != profile.rows.end() ? *found : Profile::Row{};
}

TEST_P(Profiles, FollowCallsLoopsAndReplays) {
    const Module module = jit(device(), source);
    const auto y = device().zeros<float>({64});
    const Profiler profiler(device());
    EXPECT_ERROR(Profiler{device()}, " has a profiler already");
    module["steps"](1, y);
    EXPECT_EQ(only(profiler.take(false), Kind::Compile).name, "steps");

    const auto began = std::chrono::steady_clock::now();
    module["steps"](130, y);
    const Profile profile = profiler.take(false);
    const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - began;
    const Profile::Row launch = only(profile, Kind::Launch);
    EXPECT_EQ(launch.lines.at(0).line, 3);
    EXPECT_EQ(launch.count, 260);
    EXPECT_EQ(launch.bytes, 130 * (64 + 32) * 8);
    EXPECT_EQ(only(profile, Kind::Wait).lines.at(0).line, 8);
    EXPECT_EQ(profile.calls, 1);
    EXPECT_GT(launch.ms, 0);
    EXPECT_LE(profile.run_ms(), spent.count());
    if (GetParam().starts_with("cuda")) {
        EXPECT_EQ(launch.replayed, 120);
        EXPECT_NE(
            to_text(profile).find("note: steps that ran in a graph share its time, in the ratio of their times alone"),
            std::string::npos);
    }
    EXPECT_TRUE(profiler.take(false).rows.empty());
}

TEST_P(Profiles, CoverAGraphThatWasMadeBefore) {
    const Module module = jit(device(), source);
    const auto x = device().zeros<float>({64}), y = device().zeros<float>({64});
    const Graph graph(device().stream());
    graph.add_copy(y, x);
    graph.add(module["halve"], 2, y);
    graph.add(module["steps"], 0, y);
    graph.run();
    for (int round = 0; round < 2; ++round) {
        const Profiler profiler(device());
        for (int k = 0; k < 3; ++k) graph.run();
        const Profile profile = profiler.take(false);
        EXPECT_EQ(profile.calls, 3);
        EXPECT_EQ(only(profile, Kind::Copy).bytes, 3 * 64 * 8);
        EXPECT_EQ(only(profile, Kind::Launch).count, 6);
        EXPECT_EQ(only(profile, Kind::Wait).count, 3);
    }
    graph.run();
    device().synchronize();
}

KRN_ON_EACH_BACKEND(Profiles);

} // namespace
} // namespace krn::test
