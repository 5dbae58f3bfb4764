#include "compiler/targets/wgsl/shape.hpp"

#include "compiler/codegen/llvm/unrolling.hpp"
#include "compiler/ir/cloner.hpp"
#include "compiler/ir/uniformity.hpp"
#include "runtime/abi/status.hpp"

#include <utility>

namespace krn::codegen::wgsl {
namespace {

using namespace ir;
using Set = std::unordered_set<const Instr*>;

/// wgpu puts a counter in every loop, which keeps drivers from unrolling it. These bound the instructions that come of
/// unrolling a loop with no hint, and one with a hint.
constexpr uint64_t most_unasked = 128;
constexpr uint64_t most_asked = 2048;

bool is_loop(const Instr* instr) { return instr->kind == Kind::Loop || instr->kind == Kind::For; }
bool is_region(const Instr* instr) { return is_loop(instr) || instr->kind == Kind::Scope; }

/// Copies a function, with short loops unrolled, and each Check and Poll as a branch.
class Copier {
public:
    Copier(const Function& original, Function& copy)
        : b(copy), cloner(b), over_registers(loops_over_registers(original)) {
        for (size_t k = 0; k < original.parameters.size(); ++k) {
            const Instr* parameter = original.parameters[k];
            Value made = cloner.copies[parameter] =
                copy.add_parameter(parameter->type, parameter->text, original.facts[k]);
            made->alignment = parameter->alignment;
        }
        copy.status = original.status != nullptr ? cloner(original.status) : nullptr;
        copy.tag = original.tag != nullptr ? cloner(original.tag) : nullptr;
        walk(original.body, [&](const Instr* instr) { left_early.insert(instr->target); });
        cloner.outside = [&](Value table) {
            Value made = cloner.copies[table] = copy.create(table->kind, table->type, {}, table->where);
            made->text = table->text;
            return made;
        };
        cloner.intercept = [this](Cloner&, const Instr* instr) { return rewrite(instr); };
        cloner.copy(original.body);
        remove_dead_code(copy.body);
    }

private:
    Builder b;
    Cloner cloner;
    std::vector<bool> over_registers;
    Set left_early;
    std::unordered_map<const Instr*, Instr*> stand_ins; ///< The Scope for each loop that is being unrolled.

    bool unroll(const Instr* loop) {
        const Values range = cloner(loop->operands);
        const auto [begin, end, step] = std::tuple(range[0]->integer(), range[1]->integer(), range[2]->integer());
        if (!begin || !end || !step || *step <= 0) return false;
        const uint64_t trips = *end <= *begin ? 0 : (range[1]->number - range[0]->number - 1) / *step + 1;
        uint64_t size = 1;
        bool nests = false;
        walk(loop->blocks[0], [&](const Instr* instr) { ++size, nests |= is_loop(instr); });
        const uint64_t most = loop->number == 1 || nests ? 0 : loop->number >= trips ? most_asked : most_unasked;
        if (trips > 1 && !over_registers[loop->id] && trips > most / size) return false;
        const auto repeat = [&] {
            for (uint64_t trip = 0; trip < trips; ++trip) {
                cloner.copies[loop] = b.function.constant(loop->type, range[0]->number + trip * range[2]->number);
                cloner.copy(loop->blocks[0]);
            }
        };
        if (!left_early.contains(loop)) return repeat(), true;
        b.region(Kind::Scope, [&](Instr* scope) {
            stand_ins[loop] = scope;
            repeat();
            stand_ins.erase(loop);
        });
        return true;
    }

    bool rewrite(const Instr* instr) {
        switch (instr->kind) {
        case Kind::For: return unroll(instr);
        case Kind::Exit:
            if (!stand_ins.contains(instr->target)) return false;
            b.exit(stand_ins.at(instr->target));
            return true;
        case Kind::Check:
        case Kind::Report: {
            Values operands = cloner(instr->operands);
            b.branch(b.negate(std::exchange(operands[0], b.boolean(false))), [&] {
                b.emit(Kind::Report, Scalar::Void, operands, instr->number);
                if (instr->kind == Kind::Check) b.exit(nullptr);
            });
            return true;
        }
        case Kind::Poll: {
            Value word = b.i64(offsetof(abi::Status, failed) / sizeof(uint32_t));
            Instr* failed = b.emit(Kind::Atomic, Scalar::U32, {b.function.status, word});
            failed->atomic = AtomicOp::Load;
            b.branch(b.ne(failed, b.constant(Scalar::U32, 0)), [&] { b.exit(nullptr); });
            return true;
        }
        case Kind::WorkItem: return true;
        default: return false;
        }
    }
};

/// The instructions that are or hold one that satisfies `test`. It gives whether the block has any.
bool find_holders(const Block& block, const std::function<bool(const Instr*)>& test, Set& holders) {
    bool any = false;
    for (const Instr* instr : block) {
        bool holds = test(instr);
        for (const Block& inner : instr->blocks) holds |= find_holders(inner, test, holders);
        if (holds) holders.insert(instr);
        any |= holds;
    }
    return any;
}

Set barrier_holders(const Function& function) {
    Set holders;
    find_holders(function.body, [](const Instr* instr) { return instr->kind == Kind::Barrier; }, holders);
    return holders;
}

/// WGSL takes all that follows a region for divergent if it has both a `return` and a divergent `break`. So a return
/// that a barrier may follow leaves `whole` instead.
void retarget_returns(const Block& block, bool barrier_follows, const Set& holders, Instr* whole) {
    for (auto next = block.rbegin(); next != block.rend(); ++next) {
        Instr* instr = *next;
        if (instr->kind == Kind::Exit && instr->target == nullptr && barrier_follows) instr->target = whole;
        const bool holds = holders.contains(instr);
        for (const Block& inner : instr->blocks)
            retarget_returns(inner, barrier_follows || (holds && instr->kind != Kind::Scope), holders, whole);
        barrier_follows |= holds;
    }
}

/// WGSL's `break` leaves one region. An Exit that goes further sets a flag, which is tested after each region on its
/// way.
class ExitLowering {
public:
    explicit ExitLowering(Function& function) : function(function) { lower(function.body, nullptr); }

private:
    Function& function;
    std::unordered_map<const Instr*, Value> flags;

    Instr* set(Value flag, bool value) {
        return function.create(Kind::Set, Scalar::Void, {flag, first(), function.constant(Scalar::Bool, value)},
                               flag->where);
    }
    Value first() { return function.constant(Scalar::I32, 0); }

    Value flag_of(const Instr* target) {
        Value& flag = flags[target];
        if (flag == nullptr) (flag = function.create(Kind::Variable, Scalar::Bool, {}, target->where))->number = 1;
        return flag;
    }

    /// Gives the regions beyond `region` that the block may leave.
    std::vector<const Instr*> lower(Block& block, Instr* region) {
        std::vector<const Instr*> beyond;
        const auto note = [](std::vector<const Instr*>& targets, const Instr* target) {
            if (std::ranges::count(targets, target) == 0) targets.push_back(target);
        };
        for (Instr* instr : std::exchange(block, {})) {
            if (instr->kind == Kind::Exit && instr->target != nullptr && instr->target != region) {
                note(beyond, instr->target);
                block.push_back(set(flag_of(std::exchange(instr->target, region)), true));
            }
            std::vector<const Instr*> left;
            for (Block& inner : instr->blocks)
                for (const Instr* target : lower(inner, is_region(instr) ? instr : region)) note(left, target);
            if (flags.contains(instr)) block.insert(block.end(), {flags.at(instr), set(flags.at(instr), false)});
            block.push_back(instr);
            for (const Instr* target : left) {
                if (target != region) note(beyond, target);
                if (!is_region(instr)) continue;
                Instr* leaves = function.create(Kind::Get, Scalar::Bool, {flag_of(target), first()}, instr->where);
                Instr* test = function.create(Kind::If, Scalar::Void, {leaves}, instr->where);
                test->blocks = {{function.create(Kind::Exit, Scalar::Void, {}, instr->where)}, {}};
                test->blocks[0][0]->target = region;
                block.insert(block.end(), {leaves, test});
            }
        }
        return beyond;
    }
};

/// Follows what WGSL can prove uniform, which is less than krn can: nothing that was in writable memory.
class Doubts {
public:
    explicit Doubts(Shaped& shaped)
        : shaped(shaped), uniformity(shaped.function), holders(barrier_holders(shaped.function)) {
        const auto leaves_barriers = [&](const Instr* instr) { return holders.contains(instr->target); };
        find_holders(shaped.function.body, leaves_barriers, deciders);
        walk(shaped.function.body, [&](const Instr* instr) { visit(instr); });
    }

private:
    Shaped& shaped;
    const Uniformity uniformity;
    const Set holders;
    Set deciders; ///< These hold an Exit from a region that has a barrier.
    Set proved;

    bool is_proved(const Instr* value) const {
        if (value->kind == Kind::Parameter)
            return value->type != Scalar::Pointer || shaped.function.facts[value->number].read_only;
        return value->kind == Kind::Constant || proved.contains(value);
    }

    void visit(const Instr* instr) {
        const bool all_proved = std::ranges::all_of(instr->operands, [&](Value value) { return is_proved(value); });
        const bool decides = holders.contains(instr) || (instr->kind == Kind::If && deciders.contains(instr));
        const auto is_uniform = [&](Value value) { return uniformity.of(value) == Level::Group; };
        if (!instr->blocks.empty() && decides && !all_proved && uniformity.control(instr) == Level::Group &&
            std::ranges::all_of(instr->operands, is_uniform))
            shaped.doubted.insert(instr);
        constexpr Kind transparent[] = {Kind::Compute, Kind::Extract, Kind::GroupId, Kind::Load, Kind::For};
        if (std::ranges::count(transparent, instr->kind) > 0 && (all_proved || shaped.doubted.contains(instr)))
            proved.insert(instr);
    }
};

void find_storage_barriers(const Block& block, const Set& touchers, bool& touched, Set& found) {
    for (const Instr* instr : block) {
        if (instr->blocks.empty() || is_loop(instr)) touched |= touchers.contains(instr);
        if (instr->kind == Kind::Barrier && touched) found.insert(instr);
        for (const Block& inner : instr->blocks) find_storage_barriers(inner, touchers, touched, found);
    }
}

} // namespace

Shaped shape(const Function& original) {
    Shaped shaped;
    Function& function = shaped.function;
    function.name = original.name;
    function.where = original.where;
    function.threads = original.threads;
    function.subgroup_size = original.subgroup_size;
    function.shared_bytes = original.shared_bytes;
    const Copier copier(original, function);

    if (contains(function.body, [](const Instr* instr) { return instr->kind == Kind::SubgroupBarrier; })) {
        const Uniformity uniformity(function);
        walk(function.body, [&](Instr* instr) {
            if (instr->kind == Kind::SubgroupBarrier && uniformity.control(instr) == Level::Group)
                instr->kind = Kind::Barrier;
        });
    }

    const Set holders = barrier_holders(function);
    Instr* whole = function.create(Kind::Scope, Scalar::Void, {}, function.where);
    retarget_returns(function.body, false, holders, whole);
    if (contains(function.body, [&](const Instr* instr) { return instr->target == whole; }))
        whole->blocks.push_back(std::exchange(function.body, {whole}));
    const ExitLowering lowering(function);
    if (holders.empty()) return shaped;

    const Doubts doubts(shaped);
    const auto touches_written = [&](const Instr* instr) {
        if (instr->kind != Kind::Load && instr->kind != Kind::Store && instr->kind != Kind::Atomic) return false;
        const Instr* pointer = instr->operands[0];
        return pointer->kind == Kind::Parameter && pointer != function.status &&
               !function.facts[pointer->number].read_only;
    };
    Set touchers;
    find_holders(function.body, touches_written, touchers);
    bool touched = false;
    find_storage_barriers(function.body, touchers, touched, shaped.orders_storage);
    return shaped;
}

} // namespace krn::codegen::wgsl
