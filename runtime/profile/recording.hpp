// What a profiler has seen. Work on the device is timed by events. A gap between two pieces of it goes to whatever the
// host did meanwhile within a call, so the rows add up to the calls' time, and count nothing twice.
#pragma once

#include "runtime/abi/provider.hpp"
#include "runtime/profile/limits.hpp"
#include "runtime/queue/device.hpp"

#include <chrono>
#include <cmath>
#include <set>

namespace krn::detail {

class Visit;

/// Any thread may use it. Its lock is taken before a stream's.
class Recording {
public:
    using Kind = Profile::Kind;
    using Clock = std::chrono::steady_clock;
    /// Stands for a row and a cost. It is even, and one more marks a further command of the same step.
    using Label = uint64_t;

    /// One step of a plan, as it is reached from one call.
    struct Site {
        const abi::Specialisation* owner = nullptr;
        uint32_t step = 0;
        abi::StepFacts facts;
        uint32_t row = 0;
    };

    explicit Recording(const Device& device);
    ~Recording();

    /// Keeps alive all that sites refer to.
    void keep(const std::shared_ptr<ModuleState>& module);
    void count_call();

    uint32_t row_of(Kind kind, const std::string& name, const Excerpt& where);
    const Site& site_of(Kind kind, const Visit& visit, uint32_t step);
    /// The cost of a launch is worked out at the end. `known` takes the place of any part that it has.
    Label label_of(uint32_t row, const Site* launch, std::vector<abi::Bits> inputs, const abi::Cost& known);

    /// The host has been busy with `row` from `since` until now.
    void note(StreamState& stream, uint32_t row, Clock::time_point since);
    /// Times what `queue` puts on the stream. With `follows`, that starts as the last piece ends.
    void time(StreamState& stream, std::vector<Label> labels, bool follows, const std::function<void()>& queue);
    /// The last piece that has these labels ran them so many times.
    void repeat(StreamState& stream, const std::vector<Label>& labels, uint64_t rounds);
    /// Whether each has been timed by itself, and so has a share in the time of a graph.
    bool knows(std::span<const Label> labels);
    /// The host leaves the stream for a while.
    void pause(StreamState& stream);

    Profile take(bool with_limits);

private:
    struct Labelled {
        uint32_t row = 0;
        const Site* launch = nullptr;
        std::vector<abi::Bits> inputs;
        std::optional<double> bytes;
        std::optional<double> flops;
        abi::Scalar arithmetic = abi::Scalar::Void;
        auto operator<=>(const Labelled&) const = default;
    };
    struct Tally {
        const Labelled* what = nullptr;
        uint64_t count = 0;
        bool is_timed = false;
        double least_ms = HUGE_VAL;
        std::optional<abi::Cost> cost;
    };
    /// Milliseconds by row.
    using HostTimes = std::map<uint32_t, double>;
    struct Piece {
        std::shared_ptr<EventState> begin;
        std::shared_ptr<EventState> end;
        std::vector<Label> labels;
        HostTimes before;
        uint64_t rounds = 1;
    };
    struct Lane {
        uint32_t number = 0;
        HostTimes host; ///< Since the last piece was queued.
        std::deque<Piece> pending;
        std::shared_ptr<EventState> last; ///< The end of the last piece that was counted,
        double last_ms = 0;               ///< and its time.
    };

    uint32_t find_row(Profile::Row row);
    Lane& lane_of(StreamState& stream);
    std::shared_ptr<EventState> mark(StreamState& stream) const;
    double since_start(Clock::time_point moment) const;
    void add_span(const Profile::Span& span);
    void count_oldest(Lane& lane);
    void share_gap(const HostTimes& host, double gap);
    void share_piece(const Lane& lane, std::span<const Label> labels, uint64_t rounds, double ms);
    Tally& tally_of(Label label) { return tallies[label / 2 - 1]; }
    std::vector<Demand> add_costs();

    const Device device;
    const Clock::time_point start = Clock::now();
    LongMutex mutex;
    std::set<std::shared_ptr<ModuleState>> modules;
    Limits limits;
    std::map<std::string, uint32_t> row_numbers;
    std::map<std::pair<const Visit*, uint32_t>, Site> sites;
    std::map<Labelled, Label> labels_by_meaning;
    std::vector<Tally> tallies;
    std::map<StreamState*, Lane> lanes;
    Profile profile; ///< It has every row that was ever seen.
};

} // namespace krn::detail
