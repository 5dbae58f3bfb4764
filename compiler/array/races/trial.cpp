#include "compiler/array/races/trial.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace krn::array {
namespace {

using Sureness = Guess::Kind;

/// A loop is followed this far, and what it sets is then forgotten.
constexpr int followed_trips = 2;
/// The host's code and each work-item get this many steps for each of their instructions.
constexpr size_t steps_per_instruction = 16;
constexpr size_t most_steps_of_an_item = 20'000;
/// Work-items are taken at the origin, and this far in, past the guards for edges.
constexpr int64_t inner_point = 8;

uint64_t mix(uint64_t a, uint64_t b) {
    const uint64_t product = (a ^ (b + 0x9e3779b97f4a7c15)) * 0xbf58476d1ce4e5b9;
    return (product ^ product >> 29) * 0x94d049bb133111eb + a;
}

Guess known(int64_t value) { return {Sureness::Known, static_cast<uint64_t>(value)}; }
Guess joined(const Guess& a, const Guess& b, Sureness best = Sureness::Exact) {
    return {std::max({a.kind, b.kind, best}), mix(a.bits, b.bits)};
}

/// Fences, ordered atomics and a vendor's instructions may order accesses in ways that a trial does not follow.
bool may_order(const Instr* instr) {
    return instr->kind == Kind::Fence || instr->kind == Kind::Assembly || instr->kind == Kind::Intrinsic ||
           (instr->kind == Kind::Atomic && instr->order != ir::Order::Relaxed);
}

size_t count_instructions(const Block& block) {
    size_t count = 0;
    ir::walk(block, [&](const Instr*) { ++count; });
    return count;
}

class Trial {
public:
    Trial(const Kernel& kernel, const Observer& observer)
        : kernel(kernel), observer(observer), values(kernel.host.size()) {}

    void start(const Sample& arguments) {
        is_possible = arguments.is_possible;
        for (Value parameter : kernel.host.parameters) {
            const std::optional<abi::Bits>& bits = arguments.operands[parameter->number];
            values[parameter->id] =
                bits ? Guess{Sureness::Known, *bits} : Guess{Sureness::Exact, mix(parameter->id, 0)};
        }
        thread.steps = steps_per_instruction * count_instructions(kernel.host.body);
        run(kernel.host.body);
    }

private:
    struct Cells {
        std::map<uint64_t, Guess> at;
        size_t doubt = 0; ///< At its declaration.
    };
    /// Of the host, or of one work-item.
    struct Thread {
        size_t steps = 0;
        int64_t id = 0;
        Touch touch{};
        size_t unknown_branches = 0;
        Guess path = known(0);                            ///< The conditions of those.
        std::vector<const Instr*> maybe_left;             ///< The targets of the exits that data decide.
        std::unordered_map<Value, uint64_t> declarations; ///< Of each shared array, so far.
    };
    /// The target of an exit that was taken. A null one ends the thread.
    using Left = std::optional<const Instr*>;

    const Kernel& kernel;
    const Observer& observer;
    std::vector<Guess> values;
    std::unordered_map<Value, Cells> variables;
    std::unordered_map<const Stage*, int> launches;
    Thread thread;
    bool is_possible = true;
    const Stage* stage = nullptr;
    std::unordered_set<Value> written;
    std::vector<Touch> touches;

    size_t doubt() const { return thread.unknown_branches + thread.maybe_left.size(); }

    Guess peek(Value value) const {
        if (value->kind == Kind::Constant) return {Sureness::Known, value->number};
        return value->kind == Kind::Table ? Guess{Sureness::Exact, value->id} : values[value->id];
    }

    Guess use(Value value) {
        Guess guess = peek(value);
        if (const auto load = std::exchange(guess.load, std::nullopt)) touches[*load].is_used = true;
        return guess;
    }

    Guess from_operands(const Instr* instr, uint64_t operation) {
        Guess result{Sureness::Exact, operation};
        for (Value operand : instr->operands) result = joined(result, use(operand));
        return result;
    }

    Guess compute(const Instr* instr) {
        const Values& operands = instr->operands;
        abi::Bits bits[3] = {};
        size_t count = 0;
        for (size_t k = 0; k < operands.size(); ++k) {
            const Guess guess = peek(operands[k]);
            if (guess.kind != Sureness::Known) continue;
            if (instr->op == Op::Select && k == 0) return peek(operands[guess.bits != 0 ? 1 : 2]);
            if (instr->type == Scalar::Bool && instr->op == (guess.bits != 0 ? Op::Or : Op::And)) return guess;
            bits[k] = guess.bits;
            ++count;
        }
        if (count < operands.size()) return from_operands(instr, static_cast<uint64_t>(instr->op));
        return {Sureness::Known, abi::evaluate(instr->op, instr->type, operands[0]->type, bits[0], bits[1], bits[2])};
    }

    Guess locate(const Instr* element) {
        const Layout layout = Layout::of(element->operands[0]);
        Guess position = peek(layout.offset);
        for (size_t d = 0; d < layout.strides.size(); ++d) {
            const Guess along = use(element->operands[1 + d]);
            const Guess stride = peek(layout.strides[d]);
            if (stride.kind == Sureness::Known && stride.bits == 0) continue;
            const bool is_known = std::max({position.kind, along.kind, stride.kind}) == Sureness::Known;
            position = is_known ? Guess{Sureness::Known, position.bits + along.bits * stride.bits}
                                : joined(position, joined(along, stride));
        }
        return position;
    }

    void set(const Instr* instr) {
        Cells& cells = variables[instr->operands[0]];
        const Guess index = use(instr->operands[1]);
        Value value = instr->operands[2];
        if (index.kind != Sureness::Known) {
            use(value);
            cells.at.clear();
        } else if (cells.doubt == doubt()) {
            cells.at[index.bits] = peek(value);
        } else {
            Guess& cell = cells.at.try_emplace(index.bits, known(0)).first->second;
            if (cell.load) touches[*cell.load].is_used = true;
            cell = joined(joined(cell, use(value)), thread.path, Sureness::Rough);
        }
    }

    Guess get(const Instr* instr) {
        const auto& cells = variables[instr->operands[0]].at;
        const Guess index = use(instr->operands[1]);
        const auto found = cells.find(index.bits);
        return index.kind == Sureness::Known && found != cells.end() ? found->second : Guess{};
    }

    Guess access(const Instr* instr) {
        Value root = instr->operands[0];
        const Guess index = use(instr->operands[1]);
        if (!stage) return {Sureness::Exact, instr->id};
        if (!written.contains(root)) return instr->kind == Kind::Load ? joined(index, known(root->id)) : Guess{};
        const bool stores = instr->kind == Kind::Store;
        Touch touch = thread.touch;
        touch.instr = instr;
        touch.is_certain = doubt() == 0;
        touch.is_used = instr->kind != Kind::Load;
        const Scalar type = instr->type == Scalar::Void ? instr->operands.back()->type : instr->type;
        touch.place = mix(mix(root->id, static_cast<uint64_t>(type)), index.bits);
        if (root->kind == Kind::Shared) touch.place = mix(touch.place, mix(touch.group, thread.declarations[root]));
        if (const auto load = stores ? peek(instr->operands[2]).load : std::nullopt)
            if (touches[*load].place == touch.place && touches[*load].phase == touch.phase) return {};
        for (Value operand : std::span(instr->operands).subspan(2)) touch.value = use(operand);
        if (index.kind > Sureness::Exact) return {};
        touches.push_back(touch);
        return {.load = touches.size() - 1};
    }

    void pass_barrier(const Instr* instr) {
        thread.touch.subgroup_phase = mix(thread.touch.subgroup_phase, instr->id);
        if (instr->kind == Kind::Barrier) thread.touch.phase = mix(thread.touch.phase, instr->id);
    }

    /// Runs a block that the data may skip.
    void run_perhaps(const Block& block, const Guess& condition) {
        const Guess outer = std::exchange(thread.path, joined(thread.path, condition));
        ++thread.unknown_branches;
        if (const Left left = run(block)) thread.maybe_left.push_back(*left);
        --thread.unknown_branches;
        thread.path = outer;
    }

    /// Stands for the trips that are not followed.
    void skip_rest(const Instr* loop) {
        std::unordered_set<const Instr*> seen{loop};
        ir::walk(loop->blocks[0], [&](const Instr* instr) {
            thread.steps -= thread.steps > 0;
            if (!instr->blocks.empty()) seen.insert(instr);
            if (instr->kind == Kind::Exit && !seen.contains(instr->target)) thread.maybe_left.push_back(instr->target);
            if (ir::effect_of(instr->kind) == ir::Effect::Together) pass_barrier(instr);
            if (instr->kind != Kind::Set) return;
            auto& cells = variables[instr->operands[0]].at;
            const auto forget = [&](Guess& cell) { cell = joined(cell, {Sureness::Rough, loop->id}); };
            if (const auto index = instr->operands[1]->integer())
                forget(cells[*index]);
            else if (seen.insert(instr->operands[0]).second)
                for (auto& entry : cells) forget(entry.second);
        });
    }

    Left run_loop(const Instr* loop) {
        const bool counts = loop->kind == Kind::For;
        const Guess range = from_operands(loop, 0);
        const auto is_known = [&](Value bound) { return peek(bound).kind == Sureness::Known; };
        if (counts) values[loop->id] = use(loop->operands[0]);
        if (!std::ranges::all_of(loop->operands, is_known)) {
            run_perhaps(loop->blocks[0], range);
        } else {
            uint64_t& index = values[loop->id].bits;
            for (int trip = 0;; ++trip) {
                if (counts && static_cast<int64_t>(index) >= static_cast<int64_t>(peek(loop->operands[1]).bits))
                    return {};
                if (trip == followed_trips) break;
                if (const Left left = run(loop->blocks[0])) return left;
                if (counts) index += peek(loop->operands[2]).bits;
            }
        }
        skip_rest(loop);
        return {};
    }

    Left run_structured(const Instr* instr) {
        if (instr->kind == Kind::If) {
            const Guess condition = use(instr->operands[0]);
            if (condition.kind == Sureness::Known) return run(instr->blocks[condition.bits != 0 ? 0 : 1]);
            for (const Block& side : instr->blocks) run_perhaps(side, condition);
            return {};
        }
        const Left left = instr->kind == Kind::Scope ? run(instr->blocks[0]) : run_loop(instr);
        const bool may_be_here = std::erase(thread.maybe_left, instr) != 0;
        if (left == instr) return {};
        if (!left || !may_be_here) return left;
        thread.maybe_left.push_back(*left);
        return {};
    }

    Left run(const Block& block) {
        for (Instr* instr : block) {
            if (thread.steps == 0) return nullptr;
            --thread.steps;
            Guess result;
            switch (instr->kind) {
            case Kind::Compute: result = compute(instr); break;
            case Kind::Subscript: result = locate(instr); break;
            case Kind::ThreadId: result = known(thread.id); break;
            case Kind::Variable: variables[instr] = {.doubt = doubt()}; break;
            case Kind::Get: result = get(instr); break;
            case Kind::Set: set(instr); break;
            case Kind::Load:
            case Kind::Store:
            case Kind::Atomic: result = access(instr); break;
            case Kind::Shared: ++thread.declarations[instr]; break;
            case Kind::Exit: return instr->target;
            case Kind::Stage:
                launch(kernel.stage(instr));
                result = {Sureness::Exact, instr->id};
                break;
            case Kind::Call: note_call(instr); break;
            case Kind::Check:
                if (const Guess holds = use(instr->operands[0]); holds.kind == Sureness::Known && holds.bits == 0) {
                    if (stage) return nullptr;
                    is_possible = false;
                }
                break;
            default:
                if (!instr->blocks.empty()) {
                    if (const Left left = run_structured(instr)) return left;
                    continue;
                }
                result = from_operands(instr, instr->number);
                if (ir::effect_of(instr->kind) != ir::Effect::None) result = {};
                if (ir::effect_of(instr->kind) == ir::Effect::Together) pass_barrier(instr);
            }
            values[instr->id] = result;
        }
        return {};
    }

    std::set<std::vector<int64_t>> choose_points(const Stage& launched) const {
        std::vector<int64_t> last;
        for (Value extent : launched.extents())
            last.push_back(peek(extent).kind == Sureness::Known ? static_cast<int64_t>(peek(extent).bits - 1) : 0);
        if (std::ranges::any_of(last, [](int64_t index) { return index < 0; })) return {};
        std::set<std::vector<int64_t>> points;
        const bool is_groups = launched.role == Stage::Role::Groups;
        for (const int64_t start : {int64_t{0}, is_groups ? 0 : inner_point}) {
            std::vector<int64_t> corner;
            for (const int64_t most : last) corner.push_back(std::min(start, most));
            points.insert(corner);
            for (size_t d = 0; d < last.size(); ++d) {
                for (const int64_t along : {start + 1, is_groups ? 1 : start + 2, is_groups ? 1 : last[d]}) {
                    std::vector<int64_t> point = corner;
                    point[d] = std::min(along, last[d]);
                    points.insert(std::move(point));
                }
            }
        }
        return points;
    }

    void note_call(const Instr* call) const {
        Sample sample{.is_possible = is_possible};
        for (Value operand : call->operands) {
            const Guess guess = peek(operand);
            sample.operands.push_back(guess.kind == Sureness::Known ? std::optional(guess.bits) : std::nullopt);
        }
        observer.call(call->number, std::move(sample));
    }

    void launch(const Stage& launched) {
        const bool is_groups = launched.role == Stage::Role::Groups;
        if ((!is_groups && launched.role != Stage::Role::Forall) || !observer.launch ||
            ++launches[&launched] > followed_trips || ir::contains(launched.body(), may_order))
            return;
        written.clear();
        touches.clear();
        ir::walk(launched.body(), [&](const Instr* instr) {
            const bool writes = instr->kind == Kind::Store || instr->kind == Kind::Atomic;
            if (writes && instr->operands[0]->kind != Kind::Alloc) written.insert(instr->operands[0]);
        });
        const int64_t last = is_groups ? launched.threads - 1 : 0;
        std::set<int64_t> threads;
        for (const int64_t id : {int64_t{0}, int64_t{1}, int64_t{2}, int64_t{launched.subgroup_size}, last})
            threads.insert(std::min(id, last));
        const size_t steps =
            std::min(steps_per_instruction * count_instructions(launched.body()), most_steps_of_an_item);

        Thread host = std::move(thread);
        stage = &launched;
        Touch touch{};
        for (const auto& point : choose_points(launched)) {
            for (const int64_t id : threads) {
                for (size_t d = 0; d < point.size(); ++d) values[launched.indices[d]->id] = known(point[d]);
                touch.subgroup = id / launched.subgroup_size;
                thread = {.steps = steps, .id = id, .touch = touch};
                run(launched.body());
                ++touch.item;
            }
            ++touch.group;
        }
        stage = nullptr;
        thread = std::move(host);
        observer.launch({launched, touches, is_possible});
    }
};

} // namespace

Sample made_up_arguments(const Kernel& kernel, const std::function<int64_t(size_t)>& size) {
    std::unordered_set<Value> strides;
    for (const abi::Parameter& parameter : kernel.signature.parameters)
        for (size_t d = 0; d < parameter.dimensions.size(); ++d)
            strides.insert(kernel.host.parameters[parameter.first + 1 + d]);
    Sample sample;
    size_t sizes = 0;
    for (Value parameter : kernel.host.parameters) {
        std::optional<abi::Bits>& bits = sample.operands.emplace_back();
        // Strides that are far apart keep the elements of an array apart.
        if (strides.contains(parameter))
            bits = mix(parameter->id, 0) >> 24;
        else if (abi::is_integer(parameter->type))
            bits = std::min<uint64_t>(size(sizes++), abi::highest(parameter->type));
    }
    return sample;
}

void run_trial(const Kernel& kernel, const Sample& arguments, const Observer& observer) {
    Trial(kernel, observer).start(arguments);
}

} // namespace krn::array
