#include "runtime/profile/recording.hpp"

#include "runtime/api/internals.hpp"
#include "runtime/call/kernel.hpp"

#include <numeric>

namespace krn::detail {
namespace {

/// Each holds two of the driver's events.
constexpr size_t most_pending = 512;
constexpr size_t most_spans = 1'000'000;
/// The weight of a step that was too quick for the device's clock.
constexpr double least_weight_ms = 1e-6;

void add(std::optional<double>& total, std::optional<double> part, uint64_t count) {
    total = total && part ? std::optional(*total + *part * static_cast<double>(count)) : std::nullopt;
}

} // namespace

Recording::Recording(const Device& device) : device(device), profile{device.name(), device.product()} {
    HandlerScope::forbid(*Internals::state(device)->driver);
    Internals::state(device)->settle();
}

Recording::~Recording() { Internals::state(device)->observers.recount(); }

void Recording::keep(const std::shared_ptr<ModuleState>& module) {
    const std::lock_guard lock(mutex);
    modules.insert(module);
}

void Recording::count_call() {
    const std::lock_guard lock(mutex);
    ++profile.calls;
}

uint32_t Recording::find_row(Profile::Row row) {
    std::string key = abi::concatenate(static_cast<int>(row.kind), " ", row.name, " ", row.schedule);
    for (const Excerpt& line : row.lines) key += abi::concatenate("\n", line.path, ":", line.line, ":", line.text);
    const auto [found, is_new] = row_numbers.try_emplace(key, profile.rows.size());
    if (is_new) profile.rows.push_back(std::move(row));
    return found->second;
}

uint32_t Recording::row_of(Kind kind, const std::string& name, const Excerpt& where) {
    const std::lock_guard lock(mutex);
    return find_row({.kind = kind, .name = name, .lines = std::vector(where.line != 0 ? 1 : 0, where)});
}

const Recording::Site& Recording::site_of(Kind kind, const Visit& visit, uint32_t step) {
    const std::lock_guard lock(mutex);
    if (const auto known = sites.find({&visit, step}); known != sites.end()) return known->second;
    const Program& program = visit.program;
    abi::StepFacts facts = program.specialisation.explain(step);
    const abi::Step& written = program.plan.steps[step];
    if (facts.name.empty() && written.kind == abi::Step::Kind::Launch)
        facts.name = program.plan.entries[written.index].symbol;
    if (facts.lines.empty()) facts.lines = {visit.where};
    const uint32_t row = find_row({.kind = kind, .name = facts.name, .schedule = facts.schedule, .lines = facts.lines});
    return sites[{&visit, step}] = {&program.specialisation, step, std::move(facts), row};
}

Recording::Label Recording::label_of(uint32_t row, const Site* launch, std::vector<abi::Bits> inputs,
                                     const abi::Cost& known) {
    const std::lock_guard lock(mutex);
    const auto [found, is_new] = labels_by_meaning.try_emplace(
        {row, launch, std::move(inputs), known.bytes, known.flops, known.arithmetic}, 2 * (tallies.size() + 1));
    if (is_new) tallies.push_back({&found->first});
    return found->second;
}

double Recording::since_start(Clock::time_point moment) const {
    return std::chrono::duration<double, std::milli>(moment - start).count();
}

Recording::Lane& Recording::lane_of(StreamState& stream) {
    const auto [found, is_new] = lanes.try_emplace(&stream);
    if (is_new) found->second.number = lanes.size() - 1;
    return found->second;
}

void Recording::add_span(const Profile::Span& span) {
    if (profile.spans.size() < most_spans) profile.spans.push_back(span);
}

void Recording::note(StreamState& stream, uint32_t row, Clock::time_point since) {
    const double begin = since_start(since), ms = since_start(Clock::now()) - begin;
    const std::lock_guard lock(mutex);
    Lane& lane = lane_of(stream);
    lane.host[row] += ms;
    if (profile.rows[row].kind == Kind::Host) return;
    ++profile.rows[row].count;
    add_span({row, lane.number, begin, ms});
}

std::shared_ptr<EventState> Recording::mark(StreamState& stream) const {
    auto event = std::make_shared<EventState>(stream.device);
    event->record(stream);
    return event;
}

void Recording::time(StreamState& stream, std::vector<Label> labels, bool follows, const std::function<void()>& queue) {
    const double began = since_start(Clock::now());
    Piece piece{.begin = follows ? nullptr : mark(stream), .labels = std::move(labels)};
    queue();
    // Pieces are listed in the order of their ends, also where threads share the stream.
    const std::lock_guard lock(mutex);
    piece.end = mark(stream);
    if (piece.labels.size() == 1) tally_of(piece.labels[0]).is_timed = true;
    Lane& lane = lane_of(stream);
    if (!lane.last && lane.pending.empty()) lane.last_ms = began;
    piece.before = std::exchange(lane.host, {});
    lane.pending.push_back(std::move(piece));
    if (lane.pending.size() > most_pending) count_oldest(lane);
}

void Recording::repeat(StreamState& stream, const std::vector<Label>& labels, uint64_t rounds) {
    const std::lock_guard lock(mutex);
    std::deque<Piece>& pending = lane_of(stream).pending;
    const auto last = std::ranges::find(pending.rbegin(), pending.rend(), labels, &Piece::labels);
    if (last != pending.rend()) last->rounds = rounds;
}

bool Recording::knows(std::span<const Label> labels) {
    const std::lock_guard lock(mutex);
    return std::ranges::all_of(labels, [&](Label label) { return tally_of(label).is_timed; });
}

// A wait counts only while the device is idle, and the next piece may come long after it.
void Recording::pause(StreamState& stream) {
    std::unique_lock lock(mutex);
    const bool has_waited = std::ranges::any_of(
        lane_of(stream).host, [&](const auto& spent) { return profile.rows[spent.first].kind == Kind::Wait; });
    lock.unlock();
    if (has_waited) time(stream, {}, false, [] {});
}

void Recording::share_gap(const HostTimes& host, double gap) {
    for (const Kind kind : {Kind::Compile, Kind::Host, Kind::Wait}) {
        for (const auto& [row, ms] : host) {
            if (profile.rows[row].kind != kind) continue;
            profile.rows[row].ms += std::min(gap, ms);
            gap -= std::min(gap, ms);
        }
    }
}

void Recording::share_piece(const Lane& lane, std::span<const Label> labels, uint64_t rounds, double ms) {
    if (labels.size() == 1) tally_of(labels[0]).least_ms = std::min(tally_of(labels[0]).least_ms, ms);
    const auto weight = [&](Label label) {
        const double alone = tally_of(label).least_ms;
        return std::isinf(alone) ? least_weight_ms : std::max(alone, least_weight_ms);
    };
    const double whole = std::transform_reduce(labels.begin(), labels.end(), 0.0, std::plus(), weight);
    double at = lane.last_ms;
    for (const Label label : labels) {
        Tally& tally = tally_of(label);
        Profile::Row& row = profile.rows[tally.what->row];
        const double part = ms * weight(label) / whole;
        const uint64_t count = label % 2 == 0 ? rounds : 0;
        tally.count += count;
        row.count += count;
        row.replayed += labels.size() > 1 ? count : 0;
        row.ms += part;
        add_span({tally.what->row, lane.number, std::exchange(at, at + part), part});
    }
}

void Recording::count_oldest(Lane& lane) {
    const Piece piece = std::move(lane.pending.front());
    lane.pending.pop_front();
    piece.end->settle();
    EventState& begin = piece.begin ? *piece.begin : lane.last ? *lane.last : *piece.end;
    const double gap = lane.last && piece.begin ? begin.settled_since(*lane.last) : 0;
    // Another thread's piece may have ended within this one.
    const double ms = std::max(piece.end->settled_since(begin) + std::min(gap, 0.0), 0.0);
    share_gap(piece.before, lane.last ? std::max(gap, 0.0) : HUGE_VAL);
    lane.last_ms += std::max(gap, 0.0);
    share_piece(lane, piece.labels, piece.rounds, ms);
    lane.last_ms += ms;
    lane.last = piece.end;
}

std::vector<Demand> Recording::add_costs() {
    std::vector<Demand> demands(profile.rows.size());
    for (Profile::Row& row : profile.rows)
        if (row.kind < Kind::Wait) row.bytes = row.flops = 0;
    for (Tally& tally : tallies) {
        const uint64_t count = std::exchange(tally.count, 0);
        if (count == 0) continue;
        const auto& [row, launch, inputs, bytes, flops, arithmetic] = *tally.what;
        if (!tally.cost) {
            tally.cost = launch ? launch->owner->cost(launch->step, inputs) : abi::Cost{};
            if (bytes) tally.cost->bytes = bytes;
            if (flops) tally.cost = {tally.cost->bytes, flops, arithmetic};
        }
        add(profile.rows[row].bytes, tally.cost->bytes, count);
        add(profile.rows[row].flops, tally.cost->flops, count);
        demands[row].most_bytes = std::max(demands[row].most_bytes, tally.cost->bytes.value_or(0));
        if (tally.cost->flops > 0) demands[row].arithmetic = tally.cost->arithmetic;
    }
    return demands;
}

Profile Recording::take(bool with_limits) {
    HandlerScope::forbid(*Internals::state(device)->driver);
    const std::lock_guard lock(mutex);
    for (auto& [stream, lane] : lanes) {
        while (!lane.pending.empty()) count_oldest(lane);
        // What the host did after the last launch began is hidden behind that, unless it was the launch's own thread.
        std::erase_if(lane.host, [&](const auto& spent) {
            return profile.rows[spent.first].kind == Kind::Host && !stream->device.is_synchronous();
        });
        share_gap(std::exchange(lane.host, {}), HUGE_VAL);
        lane.last = nullptr;
    }
    const std::vector<Demand> demands = add_costs();
    Profile result{profile.device, profile.product, std::exchange(profile.calls, 0), profile.rows,
                   std::exchange(profile.spans, {})};
    for (Profile::Row& row : profile.rows) row = {row.kind, row.name, row.schedule, row.lines};
    if (with_limits) limits.apply(device, modules, demands, result);

    std::vector<uint32_t> order(result.rows.size()), places(order.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](uint32_t k) { return result.rows[k].count == 0 && result.rows[k].ms == 0; });
    std::ranges::sort(order, {}, [&](uint32_t k) { return std::pair(-result.rows[k].ms, k); });
    const std::vector<Profile::Row> rows = std::exchange(result.rows, {});
    for (const uint32_t k : order) {
        places[k] = result.rows.size();
        result.rows.push_back(rows[k]);
    }
    for (Profile::Span& span : result.spans) span.row = places[span.row];
    return result;
}

} // namespace krn::detail
