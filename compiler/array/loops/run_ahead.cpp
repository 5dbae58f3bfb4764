// A loop that ends on a device value waits for the device at each trip. Here the test stays on the device, and records
// the turn at which it first held. The launches of later turns do nothing, so the host need look only now and then.
// Where the trips' launches repeat, the host hands a round of them to the device, and does not look at all.
#include "compiler/array/loops/counters.hpp"
#include "compiler/array/loops/results.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/array/steps.hpp"
#include "compiler/ir/cloner.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::array {
namespace {

/// The host runs ahead by up to half the trips so far, and by this many at most.
constexpr int64_t longest_lead = 48;
/// Each costs a read after the loop.
constexpr size_t most_restored = 8;
/// The trips in a round. Buffers that take turns are back in place after so many, and idle ones cost little.
constexpr int64_t round_trips = 6;
constexpr const char* ended = "the device has ended the loop";

class Runner {
public:
    Runner(Kernel& kernel, Builder& b, Instr* loop, const Block& around)
        : kernel(kernel), b(b), loop(loop), around(around), body(loop->blocks[0]) {
        ir::walk({loop}, [&](Instr* instr) { inside.insert(instr); });
    }

    /// Appends the loop, with what it needs before and after it, unless it must wait at each trip.
    bool run() {
        if (!find_test() || !may_run_idle(body) || !find_restored()) return false;
        Values limits;
        find_limits(result(), limits);
        counters.emplace(kernel, loop, test->instr, branch->blocks[0], limits);
        repeats = may_repeat();
        Results results(kernel, around, loop, restored);
        const bool stays_on_device = repeats && results.can_stay_on_device && count_exits() == 1;
        declare();
        if (stays_on_device && is_counted() && !restored.empty())
            b.branch(b.le(loop->operands[1], loop->operands[0]), [&] { store_restored(); }, {}, "it has no trips");
        rebuild_body();
        b.append(loop);
        kernel.gates.push_back({loop, stop, turn});
        b.where = test->instr->where;
        if (stays_on_device) {
            results.keep_on_device(b);
        } else if (!restored.empty()) {
            const auto restore = [&] {
                for (const Restored& each : restored)
                    b.set(each.variable, b.load(each.variable->type, each.memory, b.i64(0)));
            };
            b.branch(b.ne(b.load(Scalar::I64, stop, b.i64(0)), b.i64(0)), restore, {}, ended);
        }
        return true;
    }

private:
    Kernel& kernel;
    Builder& b;
    Instr* loop;
    const Block& around;
    Block& body;
    std::unordered_set<Value> inside;
    // These stand together in the body: the stage, the read of its result, perhaps a Not, and the branch that leaves.
    const Stage* test = nullptr;
    Block::iterator first, past;
    Instr* read = nullptr;
    Instr* branch = nullptr;
    std::vector<Restored> restored;
    std::optional<Counters> counters;
    bool repeats = false; ///< The launches may be the same in each round.
    Value stop = nullptr; ///< Its second word counts the rounds, and its third the tests.
    Values saved;         ///< The counters' `others`, as the round began.
    // The host's variables.
    Value turn =
        nullptr; ///< It starts again whenever the host has looked, so that launches repeat and can be replayed.
    Value tests = nullptr;
    Value due = nullptr; ///< The count of tests at which the host looks next.

    bool stops_if_false() const { return branch->operands[0] != read; }
    Value result() const { return test->body().back()->operands[2]; }

    size_t count_uses(Value value) const {
        size_t uses = 0;
        ir::walk(body, [&](const Instr* instr) {
            uses += instr->kind != Kind::Array && std::ranges::count(instr->operands, value);
        });
        return uses;
    }

    bool find_test() {
        auto at = std::ranges::find(body, Kind::Load, &Instr::kind);
        if (at == body.begin() || body.end() - at < 2 || at[-1]->kind != Kind::Stage) return false;
        first = at - 1;
        test = &kernel.stage(*first);
        Value condition = read = *at++;
        if ((*at)->is(Op::Not) && (*at)->operands[0] == read) condition = *at++;
        if (at == body.end()) return false;
        branch = *at;
        past = at + 1;
        if (branch->kind != Kind::If || branch->operands[0] != condition || !branch->blocks[1].empty()) return false;
        const Block& leaving = branch->blocks[0];
        const auto acts = [](const Instr* instr) { return instr->kind != Kind::Compute && instr->kind != Kind::Set; };
        Value memory = read->operands[0];
        return std::ranges::count_if(leaving, acts) == 1 && leaving.back()->kind == Kind::Exit &&
               leaving.back()->target == loop && test->role == Stage::Role::Update && test->indices.empty() &&
               !test->has_effects && !test->body().empty() && test->body().back()->kind == Kind::Store &&
               test->body().back()->operands[0] == memory && std::find(body.begin(), first, memory) != first &&
               count_uses(memory) == 2 && count_uses(read) == 1 && count_uses(condition) == 1;
    }

    bool is_invariant(Value value, unsigned room = 12) const {
        return !inside.contains(value) || value->kind == Kind::Reserved ||
               (room > 0 && value->kind == Kind::Compute && has_invariant_operands(value, room - 1));
    }
    bool has_invariant_operands(const Instr* instr, unsigned room = 12) const {
        return std::ranges::all_of(instr->operands, [&](Value operand) { return is_invariant(operand, room); });
    }

    /// Whether a trip whose launches do nothing leaves no trace but in the host's variables.
    bool may_run_idle(const Block& block) const {
        return std::ranges::all_of(block, [&](Instr* instr) {
            switch (instr->kind) {
            case Kind::Stage: return kernel.stage(instr).role != Stage::Role::Product;
            case Kind::Load: return instr == read;
            case Kind::Exit: return inside.contains(instr->target);
            case Kind::Zero: return inside.contains(instr->operands[0]);
            case Kind::Allocate: return has_invariant_operands(instr);
            case Kind::For: return has_invariant_operands(instr) && may_run_idle(instr->blocks[0]);
            case Kind::If: return may_run_idle(instr->blocks[0]) && may_run_idle(instr->blocks[1]);
            case Kind::Scope: return may_run_idle(instr->blocks[0]);
            case Kind::Compute:
            case Kind::Array:
            case Kind::Reserved:
            case Kind::Variable:
            case Kind::Get:
            case Kind::Set:
            case Kind::Check: return true;
            default: return false;
            }
        });
    }

    bool find_restored() {
        std::unordered_set<Value> read_later;
        ir::walk(kernel.host.body, [&](Instr* instr) {
            if (instr->kind == Kind::Get && !inside.contains(instr)) read_later.insert(instr->operands[0]);
        });
        ir::walk(body, [&](const Instr* instr) {
            if (instr->kind != Kind::Set) return;
            Value variable = instr->operands[0];
            // One that is declared further out may be read when the loop is next reached.
            const bool matters = read_later.contains(variable) || std::ranges::count(around, variable) == 0;
            if (!inside.contains(variable) && matters &&
                std::ranges::count(restored, variable, &Restored::variable) == 0)
                restored.push_back({variable});
        });
        return restored.size() <= most_restored &&
               std::ranges::all_of(restored, [](const Restored& each) { return each.variable->number == 1; });
    }

    void find_limits(Value value, Values& limits, unsigned room = 8) const {
        limits.push_back(value);
        if (room > 0 && value->is(stops_if_false() ? Op::And : Op::Or))
            for (Value part : value->operands) find_limits(part, limits, room - 1);
    }

    bool may_repeat() const {
        const auto is_comparable = [](Value variable) {
            return variable->number == 1 && !abi::is_float(variable->type);
        };
        const auto is_set_late = [&](const Restored& each) { return counters->set_after_test.contains(each.variable); };
        return counters->are_private && std::ranges::all_of(counters->others, is_comparable) &&
               (loop->kind == Kind::Loop || std::ranges::none_of(restored, is_set_late));
    }

    /// Whether the test also ends a `for` at its last trip. Each trip then starts with a turn of its own.
    bool is_counted() const { return repeats && loop->kind == Kind::For; }

    size_t count_exits() const {
        size_t exits = 0;
        ir::walk(body, [&](const Instr* instr) { exits += instr->kind == Kind::Exit && instr->target == loop; });
        return exits;
    }

    void declare() {
        b.where = test->instr->where;
        stop = kernel.allocate(b, "last turn", {b.i64(3)}, sizeof(int64_t), sizeof(int64_t));
        b.emit(Kind::Zero, Scalar::Void, {stop});
        for (Restored& each : restored) {
            const uint64_t bytes = abi::size_of(each.variable->type);
            each.memory =
                kernel.allocate(b, each.variable->text.empty() ? "" : "last " + each.variable->text, {}, bytes, bytes);
        }
        for (const auto& [variable, name] :
             {std::pair(&turn, "turn"), std::pair(&tests, "tests"), std::pair(&due, "due")}) {
            *variable = b.variable(Scalar::I64, 1, name);
            b.set(*variable, b.i64(0));
        }
        if (!repeats) return;
        counters->begin(b);
        for (Value variable : counters->others) b.set(saved.emplace_back(b.variable(variable->type)), b.get(variable));
    }

    void store_restored() {
        Values values;
        for (const Restored& each : restored) values.push_back(b.get(each.variable));
        Stage& stage = kernel.derive_stage(Stage::Role::Update, {}, *test);
        b.inside(stage.instr->blocks[Stage::Body], [&] {
            for (size_t k = 0; k < values.size(); ++k) b.store(restored[k].memory, b.i64(0), values[k]);
        });
        b.append(stage.instr);
    }

    void leave_if_stopped() {
        Value last = b.load(Scalar::I64, stop, b.i64(0));
        Value is_over = b.both(b.ne(last, b.i64(0)), is_counted() ? b.le(last, b.get(turn)) : b.boolean(true));
        b.branch(is_over, [&] { b.exit(loop); }, {}, ended);
    }

    /// The first trip may differ from the others, so the round starts with the second.
    void add_rounds() {
        b.where = branch->where;
        b.region(Kind::Scope, [&](Instr*) {
            if (is_counted()) b.set(turn, b.add(b.get(turn), b.i64(1)));
            const auto begin = [&] {
                b.set(due, b.select(b.emit(Kind::Repeat, Scalar::Bool), b.i64(round_trips + 2), b.get(due)));
                for (size_t k = 0; k < saved.size(); ++k) b.set(saved[k], b.get(counters->others[k]));
            };
            b.branch(b.le(b.get(tests), b.i64(1)), begin);
            Value is_round = b.eq(b.get(tests), b.i64(round_trips + 1));
            for (size_t k = 0; k < saved.size(); ++k)
                is_round = b.both(is_round, b.eq(b.get(saved[k]), b.get(counters->others[k])));
            const auto hand_over = [&] {
                b.branch(b.emit(Kind::Repeat, Scalar::Bool, {stop}), [&] { b.exit(loop); }, {}, "it can");
            };
            b.branch(is_round, hand_over, {}, "a round of trips is queued");
        });
    }

    /// `host` gives the value that stands for each of the host's.
    void add_test(const std::function<Value(Value)>& host) {
        std::unordered_map<Value, Value> given;
        const auto is_counter = [&](Value value) { return repeats && counters->is_followed_by(value); };
        std::unordered_set<Value> own;
        ir::walk(test->body(), [&](Instr* instr) {
            own.insert(instr);
            for (Value operand : instr->operands)
                if (!own.contains(operand) && !given.contains(operand) && !is_counter(operand))
                    given[operand] = host(operand);
        });
        // The host compares its own counts, so that the launch's arguments stay the same from trip to trip.
        Block rest;
        for (Instr* instr : std::span(test->body()).first(test->body().size() - 1)) {
            const auto is_given = [&](Value operand) {
                return given.contains(operand) && !abi::is_float(operand->type);
            };
            if (instr->kind != Kind::Compute || abi::is_division(instr->op) ||
                !std::ranges::all_of(instr->operands, is_given)) {
                rest.push_back(instr);
                continue;
            }
            Values operands;
            for (Value operand : instr->operands) operands.push_back(given.at(operand));
            given[instr] = Cloner(b).copy_onto(instr, operands);
        }
        std::unordered_map<Value, Value> left, held;
        Cloner leaving(b);
        for (Instr* instr : branch->blocks[0]) {
            if (instr->kind == Kind::Compute && !is_counter(instr)) leaving.copy(instr);
            if (instr->kind == Kind::Set) left[instr->operands[0]] = instr->operands[2];
        }
        for (const Restored& each : restored) held[each.variable] = b.get(each.variable);
        Value next = b.add(b.get(turn), b.i64(1));

        Stage& stage = kernel.derive_stage(Stage::Role::Update, {}, *test);
        stage.inlined = test->inlined;
        b.inside(stage.instr->blocks[Stage::Body], [&] {
            Value trip = repeats && !counters->is_empty() ? b.load(Scalar::I64, stop, b.i64(2)) : nullptr;
            if (trip) b.store(stop, b.i64(2), b.add(trip, b.i64(1)));
            const auto other = [&](Value value) { return host(leaving(value)); };
            const auto work_out = [&](Value value) { return counters->work_out(b, value, trip, other); };
            Cloner cloner(b);
            cloner.outside = [&](Value value) { return is_counter(value) ? work_out(value) : given.at(value); };
            cloner.copy(rest);
            Value ends = stops_if_false() ? b.negate(cloner(result())) : cloner(result());
            Value otherwise = b.i64(0);
            if (is_counted()) {
                Value remaining = b.cast(b.sub(loop->operands[1], work_out(loop)), Scalar::U64);
                Value is_last = b.le(remaining, b.cast(loop->operands[2], Scalar::U64));
                otherwise = b.select(is_last, b.add(next, b.i64(1)), otherwise);
            }
            b.store(stop, b.i64(0), b.select(ends, next, otherwise));
            for (const auto& [variable, memory] : restored) {
                Value value =
                    repeats && counters->has(variable) ? counters->at_test(b, variable, trip) : held[variable];
                if (Value set = left[variable])
                    value = b.select(ends, is_counter(set) ? work_out(set) : leaving(set), value);
                b.store(memory, b.i64(0), value);
            }
        });
        remove_dead_code(stage.instr->blocks[Stage::Body]);
        b.append(stage.instr);
    }

    /// The host's own copy of one of the test's values, or null if that needs the device.
    Value on_host(Value value, unsigned room = 8) {
        if (!ir::contains(test->body(), [&](const Instr* instr) { return instr == value; })) return value;
        if (room == 0 || value->kind != Kind::Compute) return nullptr;
        Values operands;
        for (Value operand : value->operands)
            if (!operands.emplace_back(on_host(operand, room - 1))) return nullptr;
        return Cloner(b).copy_onto(value, operands);
    }

    /// True where the host can tell by itself that the test holds, as from a limit on the trips.
    Value surely_stops(Value value, unsigned room = 8) {
        if (Value known = on_host(value)) return stops_if_false() ? b.negate(known) : known;
        if (room == 0 || !value->is(stops_if_false() ? Op::And : Op::Or)) return b.boolean(false);
        Value left = surely_stops(value->operands[0], room - 1);
        return b.either(left, surely_stops(value->operands[1], room - 1));
    }

    /// No step passes this scope, so all the launches between two of them have one turn.
    void next_turn() {
        b.where = branch->where;
        b.region(Kind::Scope, [&](Instr*) {
            Value now = b.add(b.get(tests), b.i64(1));
            b.set(tests, now);
            b.set(turn, b.add(b.get(turn), b.i64(1)));
            b.branch(surely_stops(result()), [&] { b.exit(loop); }, {}, "the host's part of the test ends it");
            const auto look = [&] {
                leave_if_stopped();
                b.set(turn, b.i64(0));
                Value half = b.compute(Op::Shr, {b.i64(int64_t{1} << 62), b.compute(Op::Clz, {now})});
                b.set(due, b.add(now, b.min(half, b.i64(longest_lead))));
            };
            b.branch(b.le(b.get(due), now), look, {}, "the host has run far enough ahead");
        });
    }

    /// An idle trip may fail a check that no real one would reach.
    void add_step(Instr* step, bool is_nested) {
        if (step->kind == Kind::Check && (is_nested || !is_invariant(step->operands[0]))) {
            b.where = step->where;
            b.branch(b.negate(step->operands[0]), [&] { leave_if_stopped(); }, {}, "a check fails");
        }
        for (Block& inner : step->kind == Kind::Stage ? std::span<Block>() : step->blocks) {
            Block rebuilt;
            b.inside(rebuilt, [&] {
                for (Instr* instr : inner) add_step(instr, true);
            });
            inner = std::move(rebuilt);
        }
        b.append(step);
    }

    /// Whether the test opens the trip, and so can be made at the end of the one before, where it fuses.
    bool may_move_up() const {
        const auto only_computes = [&](const Instr* instr) {
            if (instr->kind == Kind::Compute && instr->type == Scalar::Pointer) return !uses(instr);
            return instr->kind == Kind::Compute || instr->kind == Kind::Get || instr->kind == Kind::Array ||
                   instr == read->operands[0];
        };
        return loop->kind == Kind::Loop && branch->blocks[0].size() == 1 && body.back()->kind != Kind::Exit &&
               std::all_of(body.begin(), first, only_computes);
    }

    bool uses(const Instr* value) const {
        return ir::contains(test->body(),
                            [&](const Instr* instr) { return std::ranges::count(instr->operands, value) != 0; });
    }

    /// Whether the step does no more than prepare a scalar temporary, and cannot fail.
    bool is_harmless(const Instr* step) const {
        if (step->kind != Kind::Stage)
            return step->kind == Kind::Compute || step->kind == Kind::Array || step->kind == Kind::Allocate;
        const Stage& stage = kernel.stage(step);
        return stage.role == Stage::Role::Update && stage.indices.empty() &&
               !ir::contains(stage.body(), [&](const Instr* instr) {
                   if (instr->kind == Kind::Subscript) return instr->operands.size() != 1;
                   if (instr->kind == Kind::Compute) return !abi::is_float(instr->type);
                   if (instr->kind != Kind::Load && instr->kind != Kind::Store) return true;
                   const auto root = kernel.roots.find(instr->operands[0]);
                   return root == kernel.roots.end() || instr->operands[1]->kind != Kind::Subscript ||
                          (instr->kind == Kind::Store &&
                           !(root->second.made_by_compiler && inside.contains(root->first)));
               });
    }

    /// Such stages that follow the test go before it, where they fuse.
    void add_harmless_steps() {
        auto end = std::find_if_not(past, body.end(), [&](const Instr* step) { return is_harmless(step); });
        while (end != past && end[-1]->kind != Kind::Stage) --end;
        for (; past != end; ++past) b.append(*past);
    }

    void rebuild_body() {
        const bool moves_up = may_move_up();
        Value memory = read->operands[0];
        const auto is_memory = [&](const Instr* instr) {
            return instr == memory || (instr->kind == Kind::Array && instr->operands[0] == memory);
        };
        Block rebuilt;
        b.inside(rebuilt, [&] {
            if (repeats) add_rounds();
            for (Instr* step : std::span(body.begin(), first))
                if (!is_memory(step)) add_step(step, false);
            if (!moves_up) add_harmless_steps();
            b.where = test->instr->where;
            b.branch(
                moves_up ? b.eq(b.get(tests), b.i64(0)) : b.boolean(true), [&] { add_test(std::identity()); }, {},
                "this is the first trip");
            next_turn();
            for (Instr* step : std::span(past, body.end())) add_step(step, false);
            if (!moves_up) return;
            Cloner again(b);
            for (const Instr* instr : std::span(body.begin(), first))
                if (!is_memory(instr) && instr->type != Scalar::Pointer) again.copy(instr);
            add_test([&](Value value) { return again(value); });
        });
        body = std::move(rebuilt);
    }
};

} // namespace

void run_ahead(Kernel& kernel) {
    const abi::Capabilities& target = kernel.settings.target;
    if (!kernel.settings.fuse || target.traits().runs_on_host) return;
    Builder b(kernel.host);
    rebuild_steps(b, kernel.host.body, [&](Instr* step, const Block& around) {
        const bool is_loop = step->kind == Kind::For || step->kind == Kind::Loop;
        if (!is_loop || !Runner(kernel, b, step, around).run()) b.append(step);
    });
}

} // namespace krn::array
