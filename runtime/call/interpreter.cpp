#include "runtime/call/interpreter.hpp"

#include "runtime/abi/text.hpp"
#include "runtime/call/attended_launch.hpp"
#include "runtime/call/staged_launch.hpp"
#include "runtime/profile/tracker.hpp"

namespace krn::detail {

using abi::Bits;
using abi::Step;

namespace {

/// How many are compiled before Ctrl-C is looked for again.
constexpr size_t entries_between_interrupts = 16;

/// An old bundle may not say what an entry writes.
bool writes_only_temporaries(const abi::Entry& entry, const Step& step, const Frame& frame) {
    return !entry.written.empty() && std::ranges::all_of(entry.written, [&](uint32_t k) {
        return frame.temporary_at(frame.registers[step.operands[3 + k]]) != nullptr;
    });
}

} // namespace

Interpreter::~Interpreter() {
    for (; !frame.temporaries.empty(); frame.temporaries.pop_back())
        executor.release(std::move(frame.temporaries.back().block));
}

void Interpreter::run(size_t at, size_t end) {
    using Code = Instruction::Code;
    const Instruction* const code = program.code.data();
    Bits* const registers = frame.registers.data();
    while (at < end) {
        const Instruction& now = code[at++];
        const Bits a = registers[now.a];
        const Bits b = registers[now.b];
        const auto x = static_cast<int64_t>(a);
        const auto y = static_cast<int64_t>(b);
        const auto step = [&]() -> const Step& { return program.plan.steps[at - 1]; };
        // Every kind of integer division agrees on such operands, and is quickest in 32 bits.
        const auto small = [&] { return (a | b) <= INT32_MAX && b != 0; };
        const auto quotient = [](Bits top, Bits bottom) {
            return static_cast<uint32_t>(top) / static_cast<uint32_t>(bottom);
        };
        Bits value = 0;
        switch (now.code) {
        case Code::Move: value = a; break;
        case Code::Add: value = a + b; break;
        case Code::Sub: value = a - b; break;
        case Code::Mul: value = a * b; break;
        case Code::Div: value = small() ? quotient(a, b) : evaluate(step()); break;
        case Code::Rem: value = small() ? a - quotient(a, b) * b : evaluate(step()); break;
        case Code::CeilDiv: value = small() ? quotient(a + b - 1, b) : evaluate(step()); break;
        case Code::Min: value = std::min(x, y); break;
        case Code::Max: value = std::max(x, y); break;
        case Code::And: value = a & b; break;
        case Code::Or: value = a | b; break;
        case Code::Xor: value = a ^ b; break;
        case Code::Not: value = a ^ 1; break;
        case Code::Eq: value = a == b; break;
        case Code::Ne: value = a != b; break;
        case Code::Lt: value = x < y; break;
        case Code::Le: value = x <= y; break;
        case Code::Gt: value = x > y; break;
        case Code::Ge: value = x >= y; break;
        case Code::Select: value = a != 0 ? b : registers[now.c]; break;
        case Code::Evaluate: value = evaluate(step()); break;
        case Code::JumpUnless:
            if (a != 0) continue;
            [[fallthrough]];
        case Code::Jump:
            if (now.result < at) {
                take_turn();
                if (tracker() != nullptr) tracker()->turn(visit, at - 1, frame, depth);
            }
            at = now.result;
            continue;
        case Code::Check:
            if (a == 0) fail_check(step());
            continue;
        case Code::Perform: perform(step()); continue;
        }
        registers[now.result] = value;
    }
}

void Interpreter::take_turn() {
    executor.stream.require_uninterrupted(executor.errand);
    if (rehearsal != nullptr) rehearsal->spend();
}

std::optional<Compiling> Interpreter::begin_compiling() const {
    if (tracker() == nullptr && executor.timing != Timing::Recorded) return std::nullopt;
    return std::optional<Compiling>(std::in_place, program.device, tree.signature.kernel);
}

/// `action` takes the stream, and waits for it.
void Interpreter::wait(const Step& step, const auto& action) {
    StreamState& stream = executor.caught_up();
    tracker() != nullptr ? tracker()->wait(visit, step, [&] { action(stream); }) : action(stream);
}

void Interpreter::rehearse(size_t at) {
    const std::optional<Compiling> compiling = begin_compiling();
    Rehearsal stand_in(executor);
    Frame copy{.registers = frame.registers};
    try {
        Interpreter ahead(tree, visit, copy, stand_in);
        ahead.rehearsal = &stand_in;
        ahead.depth = depth;
        ahead.run(at, program.code.size());
    } catch (const std::exception&) {
        if (stand_in.mistake) std::rethrow_exception(stand_in.mistake);
    }
    for (std::span rest(stand_in.wanted); !rest.empty();) {
        executor.stream.require_uninterrupted(executor.errand);
        const auto some = rest.first(std::min(rest.size(), entries_between_interrupts));
        program.specialisation.prepare(some);
        rest = rest.subspan(some.size());
    }
}

Visit& Interpreter::resolve(const Step& step, std::span<const Bits> keys) {
    if (rehearsal == nullptr) rehearse(&step - program.plan.steps.data());
    try {
        return tree.resolve(visit, step, keys);
    } catch (const Error&) {
        if (rehearsal != nullptr) rehearsal->mistake = std::current_exception();
        throw;
    }
}

void Interpreter::call(const Step& step) {
    take_turn();
    if (depth == abi::max_call_depth)
        abi::fail_at(visit.place_of(program.plan.kernel_calls[step.index].site), "calls of kernels nest more than ",
                     abi::max_call_depth, " deep here");
    const auto arguments =
        std::span(step.operands).first(step.operands.size() - program.plan.kernel_calls[step.index].keys);
    const std::span<const Bits> keys = gather(std::span(step.operands).subspan(arguments.size()));
    Visit* const known = visit.known_callee(step.index, keys);
    Visit& callee = known != nullptr ? *known : resolve(step, keys);

    if (!frame.callee) frame.callee = std::make_unique<Frame>();
    Frame& inner = *frame.callee;
    inner.caller = &frame;
    inner.registers = callee.program.registers;
    inner.registers[abi::status_register] = frame.registers[abi::status_register];
    // The serial number is the whole call's.
    inner.registers[abi::tag_register] = frame.registers[abi::tag_register] >> plan_bits << plan_bits | callee.tag;
    std::ranges::transform(arguments, inner.registers.begin() + abi::reserved_registers,
                           [&](abi::Register r) { return frame.registers[r]; });

    Interpreter within(tree, callee, inner, executor);
    within.hosts = hosts;
    within.rehearsal = rehearsal;
    within.depth = depth + 1;
    const auto run_within = [&] { within.run(0, callee.program.code.size()); };
    tracker() != nullptr ? tracker()->call(visit, step, frame, run_within) : run_within();
}

driver::Function& Interpreter::load(const Step& step) {
    if (!program.is_foreseen(step.index)) rehearse(&step - program.plan.steps.data());
    const std::optional<Compiling> compiling = begin_compiling();
    return program.load(step.index, visit.where);
}

Bits Interpreter::evaluate(const Step& step) const {
    const auto operand = [&](size_t k) { return k < step.operands.size() ? frame.registers[step.operands[k]] : 0; };
    return abi::evaluate(step.op, step.type, step.from, operand(0), operand(1), operand(2));
}

// Another thread may have been thrown the failure first.
void Interpreter::require_sound() const {
    if (executor.errand.doubt.spoilt()) executor.errand.doubt.outcome->raise();
}

void Interpreter::fail_check(const Step& step) {
    abi::fail_at(visit.place_of(step.index),
                 format_site(program.plan.sites[step.index], gather(step.operands).subspan(1)));
}

std::span<const uint64_t> Interpreter::gather(std::span<const abi::Register> operands) {
    if (frame.gathered.size() < operands.size()) frame.gathered.resize(operands.size());
    std::ranges::transform(operands, frame.gathered.begin(), [&](abi::Register r) { return frame.registers[r]; });
    return {frame.gathered.data(), operands.size()};
}

abi::Register Interpreter::element_of(abi::Register first, Bits index, uint32_t count) const {
    if (index >= count)
        abi::fail_at(visit.where, "index ", static_cast<int64_t>(index), " is out of range for size ", count);
    return first + index;
}

/// Reads a view from the front of `values`, and drops it from them.
View Interpreter::take_view(std::span<const uint64_t>& values) const {
    if (values.size() < 4 || values[3] > abi::max_rank || values.size() < 4 + 2 * values[3])
        abi::fail("the launch plan of `", program.plan.signature.kernel, "` is not valid: a view lacks operands");
    View view{values[0] + values[1], static_cast<int64_t>(values[2]), static_cast<unsigned>(values[3])};
    std::copy_n(values.begin() + 4, view.rank, view.sizes.begin());
    std::copy_n(values.begin() + 4 + view.rank, view.rank, view.strides.begin());
    values = values.subspan(4 + 2 * view.rank);
    return view;
}

Frame::Temporary& Interpreter::allocate(uint64_t bytes, abi::Register holder, const abi::Excerpt& where) {
    frame.temporaries.reserve(frame.temporaries.size() + 1);
    try {
        std::unique_ptr<Block> block = executor.allocate(bytes);
        const Address address = block->address;
        return frame.temporaries.emplace_back(Frame::Temporary{holder, address, bytes, std::move(block)});
    } catch (const Error& error) {
        abi::fail_at(where, "cannot make a temporary array: ", abi::reason_of(error));
    }
}

Address Interpreter::snapshot(const View& view, uint64_t offset, abi::Register holder, const abi::Excerpt& where,
                              const Step* step) {
    const Extent extent = extent_of(view);
    const Address base = view.first - offset;
    Extent room = extent;
    if (program.device.description.needs_inner_pointers && extent.bytes() > 0)
        room = {std::min(room.low, base), std::max(room.high, base + 1)};
    room.low -= room.low % 16;
    Frame::Temporary& temporary = allocate(room.bytes(), holder, where);
    const uint64_t shift = temporary.block->address - room.low;
    const auto copy = [&] { executor.copy(extent.low + shift, extent.low, extent.bytes()); };
    tracker() != nullptr ? tracker()->transfer(executor, Profile::Kind::Copy, &visit, step, extent.bytes(), copy)
                         : copy();
    return temporary.value = base + shift;
}

void Interpreter::launch(const Step& step) {
    for (size_t d = 0; d < 3; ++d)
        if (static_cast<int64_t>(frame.registers[step.operands[d]]) < 1) return;
    if (rehearsal != nullptr) return rehearsal->note(program, step.index);
    const abi::Entry& entry = program.plan.entries[step.index];
    driver::Function* const loaded = program.function(step.index);
    driver::Function& function = loaded != nullptr ? *loaded : load(step);
    const auto give = [&](Executor& taker) {
        if (!entry.allocates && !entry.calls_host) return dispatch(step, function, taker);
        HostCalls* const calls = entry.calls_host ? &hosts->at(&program.plan) : nullptr;
        AttendedLaunch(program, step, frame, taker.caught_up(), taker.errand, calls).run([&](Executor& receiver) {
            dispatch(step, function, receiver);
        });
    };
    // An executor that holds launches back may queue earlier ones now.
    const bool spares_arrays = !executor.errand.wrote && (!frame.temporaries.empty() || depth > 0) &&
                               executor.numbers_calls() && writes_only_temporaries(entry, step, frame);
    const auto start = [&] {
        function.restricted_arguments.empty() ? give(executor)
                                              : launch_staged(program, step, function, frame, executor, give);
    };
    tracker() != nullptr ? tracker()->launch(executor, visit, step, frame, entry.allocates || entry.calls_host, start)
                         : start();
    if (spares_arrays) executor.errand.wrote = false;
}

void Interpreter::dispatch(const Step& step, driver::Function& function, Executor& receiver) {
    const abi::Entry& entry = program.plan.entries[step.index];
    const driver::Description& device = program.device.description;
    Bits* const registers = frame.registers.data();
    std::array<uint64_t, 3> groups{};
    bool fits = true;
    for (size_t d = 0; d < 3; ++d) {
        groups[d] = registers[step.operands[d]];
        fits &= groups[d] <= device.max_groups[d];
    }
    const auto arguments = std::span(step.operands).subspan(3);
    const auto grid = [](uint64_t x, uint64_t y, uint64_t z) {
        return driver::Grid{static_cast<uint32_t>(x), static_cast<uint32_t>(y), static_cast<uint32_t>(z)};
    };
    if (fits && groups[0] * entry.threads <= device.max_work_items)
        return receiver.launch(function, grid(groups[0], groups[1], groups[2]), gather(arguments), entry.reports);

    driver::Grid most = device.max_groups;
    most[0] = std::clamp<uint64_t>(device.max_work_items / entry.threads, 1, most[0]);
    Bits* const first = registers + abi::first_group_register;
    const auto piece = [&](size_t d) { return std::min<uint64_t>(most[d], groups[d] - first[d]); };
    for (first[2] = 0; first[2] < groups[2]; first[2] += most[2])
        for (first[1] = 0; first[1] < groups[1]; first[1] += most[1])
            for (first[0] = 0; first[0] < groups[0]; first[0] += most[0])
                receiver.launch(function, grid(piece(0), piece(1), piece(2)), gather(arguments), entry.reports);
    std::fill_n(first, 3, 0);
}

void Interpreter::perform(const Step& step) {
    if (step.kind == Step::Kind::Launch) return launch(step);
    if (step.kind == Step::Kind::Call) return call(step);
    const abi::Plan& plan = program.plan;
    std::span<const uint64_t> values = gather(step.operands);
    Bits& result = frame.registers[step.result];
    switch (step.kind) {
    case Step::Kind::Get: result = frame.registers[element_of(step.operands[0], values[1], step.index)]; break;
    case Step::Kind::Set: frame.registers[element_of(step.result, values[0], step.index)] = values[1]; break;
    case Step::Kind::Print: {
        if (rehearsal != nullptr) break;
        const std::string line = format_site(plan.sites[step.index], values);
        wait(step, [](StreamState& stream) { stream.synchronize(); });
        require_sound();
        program.device.reporter.print({&line, 1});
        break;
    }
    case Step::Kind::Allocate: {
        const abi::Excerpt& where = visit.place_of(step.index);
        int64_t bytes = std::ranges::count(values, 0) > 0 ? 0 : 1;
        for (const uint64_t value : values) {
            const auto factor = static_cast<int64_t>(value);
            if (factor < 0) abi::fail_at(where, "a temporary array cannot have size ", factor);
            if (__builtin_mul_overflow(bytes, factor, &bytes)) abi::fail_at(where, "a temporary array is too large");
        }
        result = allocate(bytes, step.result, where).value;
        break;
    }
    case Step::Kind::Zero:
        for (const Frame::Temporary& temporary : frame.temporaries) {
            if (temporary.block->address != values[0]) continue;
            const auto clear = [&] { executor.zero(values[0], temporary.bytes); };
            tracker() != nullptr
                ? tracker()->transfer(executor, Profile::Kind::Clear, &visit, &step, temporary.bytes, clear)
                : clear();
        }
        break;
    case Step::Kind::Release: {
        // A snapshot that made no copy holds another temporary's address, so the register must match too.
        const auto found = std::ranges::find_if(frame.temporaries, [&](const Frame::Temporary& temporary) {
            return temporary.holder == step.operands[0] && temporary.value == values[0];
        });
        if (found == frame.temporaries.end()) break;
        executor.release(std::move(found->block));
        frame.temporaries.erase(found);
        break;
    }
    case Step::Kind::Read: {
        const unsigned size = abi::size_of(step.type);
        wait(step, [&](StreamState& stream) {
            result = abi::normalise(step.type, stream.read(values[0] + values[1] * size, size));
        });
        require_sound();
        break;
    }
    case Step::Kind::Repeat: result = values.empty() ? executor.begin_round() : executor.repeat_round(values[0]); break;
    case Step::Kind::Room: {
        const MemoryStatistics memory = program.device.pool.statistics();
        result = std::min<uint64_t>(memory.limit - std::min(memory.used, memory.limit), INT64_MAX);
        break;
    }
    case Step::Kind::Overlaps: {
        const View first = take_view(values);
        result = share_a_byte(first, take_view(values));
        break;
    }
    case Step::Kind::Snapshot: {
        std::span<const uint64_t> rest = values.subspan(1);
        result = values[0] == 0 ? values[1] : snapshot(take_view(rest), values[2], step.result, visit.where, &step);
        break;
    }
    default: break;
    }
}

} // namespace krn::detail
