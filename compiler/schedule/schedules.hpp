// The ways to spread a task over threads. Each is a value, which users can print and change. A kind's code is in the
// file of its name in kinds/, and has these parts:
//   list     its candidates for a job, the best first, each with the sizes at which it pays on the job's machine
//   refusal  why it can never run this job, or nothing
//   fits     the host's test that it can run these sizes
//   launch   its grid, and the way to its device code
#pragma once

#include "compiler/ir/ir.hpp"

#include <variant>

namespace krn::schedule {

struct Candidate;
struct Job;
struct Launch;
using Candidates = std::vector<Candidate>;
using Fields = std::vector<std::pair<std::string_view, uint32_t*>>;

/// A group takes a band of columns through all the rows, so that updates which keep to their column need no atomics.
struct Owners {
    uint32_t threads = 8;

    static constexpr std::string_view name = "owners";
    Fields fields() { return {{"threads", &threads}}; }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// A few groups loop over the points. Each combines its atomics in registers or shared memory, and merges at its end.
struct Tallies {
    uint32_t threads = 512;
    uint32_t kib = 32;    ///< Of shared memory.
    uint32_t width = 1;   ///< Neighbours in memory.
    uint32_t depth = 1;   ///< Such runs that a thread loads together.
    uint32_t stacked = 0; ///< They lie in as many rows, since those are short.

    static constexpr std::string_view name = "tallies";
    Fields fields() {
        return {{"threads", &threads}, {"kib", &kib}, {"width", &width}, {"depth", &depth}, {"stacked", &stacked}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// As the user wrote it.
struct Groups {
    static constexpr std::string_view name = "groups";
    Fields fields() { return {}; }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// A thread runs a block of points as straight code, apart from the edges.
struct Patches {
    uint32_t threads = 128;
    uint32_t width = 1; ///< Neighbours in memory.
    uint32_t depth = 1; ///< Rows along the axis `deep`.
    uint32_t deep = 0;
    uint32_t broad = 0;    ///< A group has its threads side by side along memory, and then along this axis.
    uint32_t lanes = 32;   ///< How many it has side by side, unless the rows are short.
    uint32_t together = 1; ///< So many rows make all their loads before any stores.
    uint32_t aligned = 0;  ///< The sizes must let a row's loads and stores be vectors.

    static constexpr std::string_view name = "patches";
    Fields fields() {
        return {{"threads", &threads}, {"width", &width}, {"depth", &depth},       {"deep", &deep},
                {"broad", &broad},     {"lanes", &lanes}, {"together", &together}, {"aligned", &aligned}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// A square of points, whose strided loads turn round in shared memory.
struct Tiles {
    uint32_t threads = 256;
    uint32_t side = 32;
    uint32_t spans = 1; ///< A side runs through up to this many axes, as memory does.
    uint32_t skew = 0;  ///< If not 0, each line of stores is moved back to a multiple of this in memory.

    static constexpr std::string_view name = "tiles";
    Fields fields() { return {{"threads", &threads}, {"side", &side}, {"spans", &spans}, {"skew", &skew}}; }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// One vector of threads loops over a run of points.
struct Chunks {
    uint32_t threads = 8;
    uint32_t longest = 8192;

    static constexpr std::string_view name = "chunks";
    Fields fields() { return {{"threads", &threads}, {"longest", &longest}}; }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// Threads go through all the axes as one run.
struct Flat {
    uint32_t threads = 256;
    uint32_t width = 1; ///< Neighbours in the run.
    uint32_t depth = 1; ///< So many times.

    static constexpr std::string_view name = "flat";
    Fields fields() { return {{"threads", &threads}, {"width", &width}, {"depth", &depth}}; }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
    /// Whether it takes all the sizes at which Points would have no vectors.
    static bool takes_odd_rows(Job& job);
};

/// A thread takes a few points, and a group is a block of such threads.
struct Points {
    uint32_t threads = 256;
    uint32_t width = 1;       ///< Neighbours in memory.
    uint32_t depth = 1;       ///< Rows, or blocks if there is one axis.
    uint32_t interleaved = 0; ///< A thread's rows lie a block apart, and any but the first may be missing.

    static constexpr std::string_view name = "points";
    Fields fields() {
        return {{"threads", &threads}, {"width", &width}, {"depth", &depth}, {"interleaved", &interleaved}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// A thread reduces several rows, which share their loads.
struct Strips {
    uint32_t threads = 128;
    uint32_t depth = 4; ///< Rows along the axis `deep`.
    uint32_t deep = 0;
    uint32_t breadth = 1; ///< It has those this many times along the axis `broad`.
    uint32_t broad = 0;
    uint32_t width = 1;    ///< Neighbours within a row.
    uint32_t unrolled = 0; ///< This many of the last axes get no loop.
    uint32_t cut = 0;      ///< As in Rows.
    uint32_t online = 0;   ///< Likewise.
    uint32_t leading = 0;  ///< The axes with no loop are the first that it reduces over instead.

    static constexpr std::string_view name = "strips";
    Fields fields() {
        return {{"threads", &threads}, {"depth", &depth},    {"deep", &deep},         {"breadth", &breadth},
                {"broad", &broad},     {"width", &width},    {"unrolled", &unrolled}, {"cut", &cut},
                {"online", &online},   {"leading", &leading}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
    /// Whether these would fill the device if the rows were cut, and not otherwise.
    static ir::Value want_pieces(Job job);
};

/// Neighbouring threads reduce neighbouring rows.
struct Columns {
    uint32_t threads = 256;
    uint32_t team = 1;     ///< The most threads that share a row. The call picks how many do.
    uint32_t width = 1;    ///< Rows for each thread.
    uint32_t unrolled = 0; ///< As in Strips.
    uint32_t cut = 0;      ///< As in Rows.
    uint32_t online = 0;   ///< Likewise.

    static constexpr std::string_view name = "columns";
    Fields fields() {
        return {{"threads", &threads},   {"team", &team}, {"width", &width},
                {"unrolled", &unrolled}, {"cut", &cut},   {"online", &online}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
    /// Into how many pieces the best of these would cut each row, to fill the device.
    static ir::Value wanted_pieces(Job& job);
    /// Whether a core had better cut every row, so that it reads memory a band at a time.
    static ir::Value want_bands(Job& job);
};

/// A team takes each ragged range, and leaves one that is far longer than the host guessed to more threads.
struct Ranges {
    uint32_t threads = 256;
    uint32_t team = 32;  ///< The most at first. Up to a sub-group, the call picks how many.
    uint32_t spread = 0; ///< A second launch takes the longest ranges, and cuts them across groups.

    static constexpr std::string_view name = "ranges";
    Fields fields() { return {{"threads", &threads}, {"team", &team}, {"spread", &spread}}; }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
};

/// A team of neighbouring threads runs along each row.
struct Rows {
    uint32_t threads = 256;
    uint32_t team = 1;
    uint32_t width = 1;  ///< Neighbours for each thread.
    uint32_t kept = 0;   ///< A thread keeps this many runs of `width` in registers through every sweep, or else loops.
    uint32_t parked = 0; ///< Shared memory keeps this many columns for the later sweeps.
    uint32_t adapts = 0; ///< `team` is the most, and the call picks how many.
    uint32_t folds = 0;  ///< The lines are short, so a team spreads over several at once.
    uint32_t cut = 0;    ///< If not 0, rows are cut into pieces of at least this length, which another launch joins.
    uint32_t online = 0; ///< A sum shares the sweep of the reduction that it depends on, and is corrected afterwards.
    /// If not 0, it also makes a neighbouring launch's reductions down the columns. Each processor gets this many
    /// groups, which take a band of rows each.
    uint32_t bands = 0;
    uint32_t cluster = 1; ///< So many groups each take a part of a row, and pass their totals to each other.
    uint32_t peels = 0;   ///< Rows need not start on a vector's boundary: the columns at their ends go singly.
    uint32_t depth = 1;   ///< Rows for each team, if those are tiny.

    /// A group's part of a row is a multiple of this, so that parts start on a cache line.
    static constexpr int64_t vectors_in_a_share = 8;
    static constexpr std::string_view name = "rows";
    Fields fields() {
        return {{"threads", &threads}, {"team", &team},   {"width", &width}, {"kept", &kept},     {"parked", &parked},
                {"adapts", &adapts},   {"folds", &folds}, {"cut", &cut},     {"online", &online}, {"bands", &bands},
                {"cluster", &cluster}, {"peels", &peels}, {"depth", &depth}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
    /// Whether a thread had better take several rows.
    static ir::Value are_tiny(Job& job);
    /// Whether one of these would keep each row through several sweeps, in registers or a cluster's shared memory.
    static ir::Value are_held(Job& job);
};

/// Neighbouring terms meet first, then neighbouring pairs, and so on. No field changes the bits of a result.
struct Tree {
    uint32_t threads = 256;
    uint32_t team = 1;
    uint32_t width = 1; ///< Neighbours for each thread.
    uint32_t depth = 1; ///< Such runs that a thread loads together.
    uint32_t held = 0;  ///< So many teams keep the whole row in registers through every sweep. Several are a cluster.
    uint32_t cut = 0;   ///< As in Rows.

    static constexpr std::string_view name = "tree";
    Fields fields() {
        return {{"threads", &threads}, {"team", &team}, {"width", &width},
                {"depth", &depth},     {"held", &held}, {"cut", &cut}};
    }
    std::string summary(const Job& job) const;
    static void list(Job& job, Candidates& candidates);
    std::string_view refusal(Job& job) const;
    ir::Value fits(Job& job) const;
    Launch launch(Job& job) const;
    /// Whether no other kind may run the job.
    static bool is_required(const Job& job);
};

/// The kinds, in the order in which they are tried.
using Schedule =
    std::variant<Groups, Owners, Tallies, Patches, Flat, Tiles, Chunks, Points, Strips, Columns, Ranges, Rows, Tree>;

/// Calls `visit` with the default value of each kind.
template <size_t K = 0> void for_each_kind(const auto& visit) {
    visit(std::variant_alternative_t<K, Schedule>());
    if constexpr (K + 1 < std::variant_size_v<Schedule>) for_each_kind<K + 1>(visit);
}

/// `rows(threads=128, team=32)`. Fields that have their defaults are left out.
std::string print(Schedule schedule);

/// `softmax.1=rows(team=32)`, which must be obeyed, or `sm_90:softmax.1[T=f32, n=4096]=rows(team=32)`, which is
/// preferred on that target, for those generics, and for sizes with as many bits as those.
struct Choice {
    std::string launch;
    Schedule schedule;
    std::string target; ///< Empty unless it is only preferred.
    std::map<std::string, std::string> where;
};
/// Of choices between semicolons or on lines of their own. Throws a krn::Error that cites `origin`.
std::vector<Choice> parse_choices(std::string_view text, const std::string& origin = "<schedule>");

} // namespace krn::schedule
