// A read counts only if the step that makes it is needed, so a loop that only feeds itself goes too.
#include "compiler/array/gradients/tidy/tidy.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/array/products/foresight.hpp"

#include <utility>

namespace krn::array {
namespace {

using Role = Stage::Role;
/// Roots and stages.
using Live = std::unordered_set<Value>;

bool is_observable(const Instr* instr) {
    constexpr Kind kinds[] = {Kind::Print, Kind::HostCall, Kind::Extern, Kind::Assembly, Kind::Intrinsic};
    return std::ranges::count(kinds, instr->kind) != 0;
}

void erase_all(Block& block, const std::function<bool(const Instr*)>& test) {
    std::erase_if(block, test);
    for (Instr* instr : block)
        for (Block& inner : instr->blocks) erase_all(inner, test);
}

class Pruner {
public:
    Pruner(Kernel& kernel, const Block& steps, Memories& memories, const Expendable& expendable)
        : kernel(kernel), b(kernel.host), memories(memories), expendable(expendable) {
        ir::walk(steps, [&](Instr* instr) {
            if (instr->is(Op::Add) && instr->type == Scalar::Pointer) found.pinned.insert(instr);
            if (instr->kind == Kind::Address) found.pinned.insert(instr->operands[0]);
            if (instr->kind == Kind::Snapshot) found.pinned.insert({instr, instr->operands[1]});
            used.insert(instr->operands.begin(), instr->operands.end());
        });
    }

    LiveRoots run() {
        const Live& results = at_exit[nullptr] = Live(kernel.host.parameters.begin(), kernel.host.parameters.end());
        through(kernel.host.body, results, true);
        return std::move(found);
    }

    Live before(Instr* step, Live live) {
        Block alone{step};
        return through(alone, std::move(live), false);
    }

private:
    struct Facts {
        Touches touches;
        Value fills = nullptr;
        bool is_observable = false;
        bool reads_own_writes = false;
        /// What must run if nothing reads its results. It is made when that is first so.
        std::optional<Block> checks = {};
    };

    Kernel& kernel;
    Builder b;
    Memories& memories;
    const Expendable& expendable;
    LiveRoots found;
    std::unordered_set<const Instr*> used;
    std::unordered_map<const Instr*, Facts> facts;
    std::unordered_map<const Instr*, Live> at_exit;
    std::unordered_map<const Instr*, Live> at_head;

    bool is_live(const Live& live, Value root) const { return live.contains(root) || found.pinned.contains(root); }

    static void add_reads(Live& live, const Touches& touches) {
        live.insert(touches.reads.begin(), touches.reads.end());
        live.insert(touches.stages.begin(), touches.stages.end());
    }

    /// Gives what is live before the block. With `drops`, that is final.
    Live through(Block& block, Live live, bool drops) {
        if (drops) found.after[&block] = live;
        Block kept;
        for (size_t k = block.size(); k-- > 0;) {
            if (block[k]->kind == Kind::Stage) {
                const Block steps = through_stage(kernel.stage(block[k]), live, drops);
                kept.insert(kept.end(), steps.rbegin(), steps.rend());
            } else if (through_step(block[k], live, drops)) {
                kept.push_back(block[k]);
            }
        }
        if (drops) block.assign(kept.rbegin(), kept.rend());
        return live;
    }

    bool through_step(Instr* step, Live& live, bool drops) {
        const Values& operands = step->operands;
        switch (step->kind) {
        case Kind::Allocate: live.erase(step); break;
        case Kind::Zero: return live.erase(operands[0]) != 0 || found.pinned.contains(operands[0]);
        case Kind::Load:
        case Kind::Element: live.insert(operands[0]); break;
        case Kind::Exit: live = at_exit.at(step->target); break;
        case Kind::Call: {
            const KernelCall& call = kernel.calls[step->number];
            if (expendable.contains(step) && !call.callee.is_observable &&
                std::ranges::none_of(call.written, [&](Value root) { return is_live(live, root); }))
                return false;
            add_reads(live, Touches(kernel, step));
            break;
        }
        case Kind::If: {
            const Live other = through(step->blocks[1], live, drops);
            live = through(step->blocks[0], std::move(live), drops);
            live.insert(other.begin(), other.end());
            break;
        }
        case Kind::KernelRule: live = through(step->blocks[0], std::move(live), drops); break;
        case Kind::Scope: live = through(step->blocks[0], at_exit[step] = live, drops); break;
        case Kind::For:
        case Kind::Loop: through_loop(step, live, drops); break;
        default: break;
        }
        return true;
    }

    void through_loop(Instr* loop, Live& live, bool drops) {
        at_exit[loop] = live;
        Live& head = at_head[loop];
        if (loop->kind == Kind::For) head.insert(live.begin(), live.end());
        for (size_t before = SIZE_MAX; std::exchange(before, head.size()) != head.size();)
            head.merge(through(loop->blocks[0], head, false));
        if (drops) through(loop->blocks[0], head, true);
        live = head;
    }

    Facts& facts_of(const Stage& stage) {
        if (const auto known = facts.find(stage.instr); known != facts.end()) return known->second;
        Facts own{Touches(kernel, stage.instr), filled_root(kernel, memories, stage),
                  ir::contains({stage.instr}, is_observable)};
        own.reads_own_writes = stage.has_effects && ir::contains({stage.instr}, [&](const Instr* instr) {
                                   return (instr->kind == Kind::Load || instr->kind == Kind::Atomic) &&
                                          used.contains(instr) && has(own.touches.writes, instr->operands[0]);
                               });
        return facts.emplace(stage.instr, std::move(own)).first->second;
    }

    Block through_stage(Stage& stage, Live& live, bool drops) {
        Facts& own = facts_of(stage);
        const auto matters = [&](Value root) { return is_live(live, root); };
        if (live.erase(stage.instr) != 0 || own.is_observable || std::ranges::any_of(own.touches.writes, matters)) {
            if (drops && stage.role != Role::Update && !own.reads_own_writes)
                drop_writes(stage, [&](Value root) { return !matters(root); });
            live.erase(own.fills);
            add_reads(live, own.touches);
            return {stage.instr};
        }
        if (!own.checks) own.checks = checks_of(stage, own);
        for (Instr* step : *own.checks) add_reads(live, Touches(kernel, step));
        return *own.checks;
    }

    void drop_writes(Stage& stage, const std::function<bool(Value root)>& is_dead) {
        Block& body = stage.instr->blocks[Stage::Body];
        erase_all(body, [&](const Instr* instr) {
            return (instr->kind == Kind::Store || instr->kind == Kind::Atomic) && !used.contains(instr) &&
                   kernel.roots.contains(instr->operands[0]) && is_dead(instr->operands[0]);
        });
        remove_dead_code(body);
    }

    /// The steps that make a stage's checks and nothing else.
    Block checks_of(const Stage& stage, const Facts& own) {
        if (expendable.contains(stage.instr) || !may_fail(kernel, stage)) return {};
        const bool gives_nothing = stage.instr->results.empty() && own.touches.writes.empty();
        const auto is_check = [](const Instr* instr) { return instr->kind == Kind::Check; };
        if (gives_nothing || own.reads_own_writes ||
            (stage.role == Role::Reduce && (ir::contains(stage.instr->blocks[Stage::Combine], is_check) ||
                                            ir::contains(stage.instr->blocks[Stage::Identity], is_check))))
            return {stage.instr};
        b.where = stage.instr->where;
        const auto copy = [&] {
            Stage& made = kernel.stage(StepCopier(kernel, b, false).copy({&stage.instr, 1}).back());
            made.order = stage.order;
            Block& body = made.instr->blocks[Stage::Body];
            if (made.role != Role::Forall && made.role != Role::Groups) {
                if (body.back()->kind == Kind::Yield) body.pop_back();
                body.push_back(kernel.host.create(Kind::Yield, Scalar::Void));
                made = {.instr = made.instr,
                        .name = made.name,
                        .indices = made.indices,
                        .outer = made.indices.size(),
                        .order = made.order};
                made.instr->results.clear();
                made.instr->blocks.resize(1);
            }
            drop_writes(made, [](Value) { return true; });
            return &made;
        };
        Stage& checks = *copy();
        Block steps;
        b.inside(steps, [&] {
            if (checks.role == Role::Groups) return b.append(checks.instr);
            shorten(checks, *copy());
            Foresight foresight(b, checks);
            const bool is_foreseen = !ir::contains(checks.body(), [&](const Instr* instr) {
                return is_check(instr) && !foresight.require(instr->operands[0]);
            });
            b.branch(
                is_foreseen ? b.negate(foresight.conditions) : b.boolean(true), [&] { b.append(checks.instr); }, {},
                "a check may fail");
        });
        return steps;
    }

    /// Leaves one point along each index that decides no check. `scratch` is a copy of the stage.
    void shorten(Stage& checks, Stage& scratch) {
        Block& body = scratch.instr->blocks[Stage::Body];
        ir::walk(body, [](Instr* instr) {
            if (instr->kind == Kind::Check) instr->operands.resize(1);
        });
        remove_dead_code(body);
        std::unordered_set<Value> deciding;
        ir::walk(body, [&](const Instr* instr) { deciding.insert(instr->operands.begin(), instr->operands.end()); });
        for (size_t d = 0; d < checks.indices.size(); ++d)
            if (Value& extent = checks.instr->operands[d]; !deciding.contains(scratch.indices[d]))
                extent = b.min(extent, b.i64(1));
    }
};

} // namespace

LiveRoots drop_dead_steps(Kernel& kernel, const Expendable& expendable) {
    Memories memories(kernel, kernel.host.body);
    return Pruner(kernel, kernel.host.body, memories, expendable).run();
}

void follow_needs(Kernel& kernel, const Block& steps, Memories& memories, Live live,
                  const std::function<bool(Instr*, Live&)>& skips) {
    Expendable all;
    ir::walk(steps, [&](const Instr* instr) {
        if (instr->kind == Kind::Stage || instr->kind == Kind::Call) all.insert(instr);
    });
    Pruner pruner(kernel, steps, memories, all);
    for (size_t k = steps.size(); k-- > 0;)
        if (!skips(steps[k], live)) live = pruner.before(steps[k], std::move(live));
}

} // namespace krn::array
