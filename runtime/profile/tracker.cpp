#include "runtime/profile/tracker.hpp"

#include "runtime/call/kernel.hpp"

namespace krn::detail {
namespace {

constexpr std::chrono::milliseconds between_tellings{100};

thread_local Tracker* current = nullptr;
thread_local bool is_compiling = false;

uint32_t number_of(const Visit& visit, const abi::Step& step) { return &step - visit.program.plan.steps.data(); }

std::vector<abi::Bits> values_of(std::span<const abi::Register> registers, const Frame& frame) {
    std::vector<abi::Bits> values;
    for (const abi::Register r : registers) values.push_back(frame.registers[r]);
    return values;
}

std::vector<Recording::Label> labels_of(std::span<const driver::Command> commands) {
    std::vector<Recording::Label> labels;
    for (const driver::Command& command : commands)
        if (command.label != 0) labels.push_back(command.label);
    return labels;
}

} // namespace

Tracker::Tracker(StreamState& stream, const KernelState* kernel)
    : stream(stream), observers(stream.device.observers.present()), outer(current),
      progress{.kernel = kernel != nullptr ? kernel->name : "graph"}, range(progress.kernel) {
    // Work that goes into a caller's graph does not run now, and can have no events.
    if (stream.capturing()) observers.recording = nullptr;
    if (recording()) {
        const bool is_within_graph = outer != nullptr && &outer->stream == &stream && outer->recording();
        is_within_graph ? outer->note(outer->host_row) : recording()->count_call();
        if (kernel != nullptr) recording()->keep(kernel->module.shared_from_this());
        host_row = recording()->row_of(Kind::Host, progress.kernel, {});
    }
    tell();
    noted = told = Clock::now();
    current = this;
}

Tracker::~Tracker() {
    current = outer;
    if (!recording()) return;
    ignoring_errors([&] {
        note(host_row);
        recording()->pause(stream);
    });
    if (outer != nullptr && &outer->stream == &stream) outer->noted = Clock::now();
}

void Tracker::note(uint32_t row) {
    recording()->note(stream, row, noted);
    noted = Clock::now();
}

void Tracker::tell() {
    if (observers.listener) ignoring_errors([&] { (*observers.listener)(progress); });
}

void Tracker::time(std::vector<Recording::Label> labels, bool follows, const Action& action) {
    if (!follows) note(host_row);
    recording()->time(stream, std::move(labels), follows, action);
    noted = Clock::now();
}

void Tracker::queue(Executor& executor, Recording::Label chosen, bool is_direct, const Action& action) {
    label = chosen;
    if (dynamic_cast<Scribe*>(&executor) != nullptr && !is_direct) return action();
    executor.caught_up();
    time({chosen}, false, action);
}

void Tracker::launch(Executor& executor, const Visit& visit, const abi::Step& step, const Frame& frame, bool is_direct,
                     const Action& action) {
    if (!recording()) return action();
    const Clock::time_point began = Clock::now();
    const Recording::Site& site = recording()->site_of(Kind::Launch, visit, number_of(visit, step));
    const Recording::Label chosen =
        recording()->label_of(product ? product->row : site.row, &site, values_of(site.facts.inputs, frame),
                              product ? std::exchange(product->cost, {.flops = 0}) : abi::Cost{});
    noted += Clock::now() - began; // That was the profiler's own time.
    queue(executor, chosen, is_direct, action);
}

void Tracker::transfer(Executor& executor, Kind kind, const Visit* visit, const abi::Step* step, uint64_t bytes,
                       const Action& action) {
    if (!recording() || bytes == 0) return action();
    const uint32_t row = step != nullptr ? recording()->site_of(kind, *visit, number_of(*visit, *step)).row
                                         : recording()->row_of(kind, "", visit != nullptr ? visit->where : Excerpt{});
    const abi::Cost cost{.bytes = static_cast<double>(kind == Kind::Copy ? 2 * bytes : bytes), .flops = 0};
    queue(executor, recording()->label_of(row, nullptr, {}, cost), false, action);
}

void Tracker::wait(const Visit& visit, const abi::Step& step, const Action& action) {
    if (!recording()) return action();
    note(host_row);
    const uint32_t row = recording()->site_of(Kind::Wait, visit, number_of(visit, step)).row;
    action();
    note(row);
}

void Tracker::call(const Visit& visit, const abi::Step& step, const Frame& frame, const Action& action) {
    if (!recording() || product) return action();
    const Recording::Site& site = recording()->site_of(Kind::Launch, visit, number_of(visit, step));
    if (site.facts.inputs.empty()) return action();
    product = {site.row, site.owner->cost(site.step, values_of(site.facts.inputs, frame))};
    action();
    product.reset();
}

void Tracker::submit(std::span<const driver::Command> commands, bool follows, const Action& action) {
    recording() ? time(labels_of(commands), follows, action) : action();
}

void Tracker::repeated(std::span<const driver::Command> commands, uint64_t rounds) {
    recording()->repeat(stream, labels_of(commands), std::max<uint64_t>(rounds, 1));
}

bool Tracker::may_replay(std::span<const driver::Command> commands) const {
    return !recording() || recording()->knows(labels_of(commands));
}

void Tracker::turn(const Visit& visit, uint32_t jump, const Frame& frame, unsigned depth) {
    if (!observers.listener || depth > loop.depth) return;
    const uint32_t top = visit.program.plan.steps[jump].index;
    if (&visit == loop.visit && top >= loop.top && jump < loop.jump) return;
    if (&visit != loop.visit || jump != loop.jump) loop = {depth, &visit, top, jump};
    ++loop.turns;
    const Clock::time_point now = Clock::now();
    if (now - told < between_tellings) return;
    told = now;
    const abi::StepFacts facts = visit.program.specialisation.explain(jump);
    progress.loop = facts.lines.empty() ? visit.where : facts.lines[0];
    progress.trips_done = loop.turns;
    progress.trips.reset();
    if (const std::vector<abi::Bits> values = values_of(facts.inputs, frame); !values.empty()) {
        const auto [index, begin, end, stride] = std::tie(values[0], values[1], values[2], values[3]);
        progress.trips_done = (index - begin) / stride;
        progress.trips = (end - begin - 1) / stride + 1;
    }
    tell();
}

Compiling::Compiling(DeviceState& device, const std::string& name) : device(device) {
    if (!device.observers.any() || is_compiling) return;
    tracker = current != nullptr && &current->stream.device == &device ? current : nullptr;
    observers = tracker != nullptr ? tracker->observers : device.observers.present();
    kernel = tracker != nullptr ? tracker->progress.kernel : name;
    if (tracker != nullptr && observers.recording) tracker->note(tracker->host_row);
    if (observers.listener) ignoring_errors([&] { (*observers.listener)({kernel, true}); });
    began = Recording::Clock::now();
    range.emplace("compile " + kernel);
    is_compiling = true;
}

Compiling::~Compiling() {
    if (!range) return;
    is_compiling = false;
    ignoring_errors([&] {
        if (const auto& recording = observers.recording)
            recording->note(tracker != nullptr ? tracker->stream : device.default_stream,
                            recording->row_of(Profile::Kind::Compile, kernel, {}), began);
        if (tracker != nullptr) tracker->noted = Recording::Clock::now();
        if (observers.listener) (*observers.listener)(tracker != nullptr ? tracker->progress : Progress{kernel});
    });
}

} // namespace krn::detail
