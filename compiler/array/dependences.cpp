#include "compiler/array/dependences.hpp"

#include <algorithm>
#include <list>

namespace krn::array {
namespace {

Value root_of(Value pointer) {
    while (pointer->kind == Kind::Snapshot) pointer = pointer->operands[1];
    return pointer;
}

class Survey {
public:
    Survey(const Kernel& kernel, Effects& effects) : kernel(kernel), effects(effects) {}

    void visit(Instr* instr, bool on_host) {
        note(instr, on_host);
        if (!instr->blocks.empty()) regions.insert(instr);
        for (const Block& block : instr->blocks)
            for (Instr* inner : block) visit(inner, on_host && instr->kind != Kind::Stage);
    }

private:
    const Kernel& kernel;
    Effects& effects;
    std::unordered_set<Value> regions;

    void touch(Value pointer, bool writes) {
        if (!kernel.roots.contains(pointer)) return;
        (writes ? effects.writes : effects.reads).insert(root_of(pointer));
        effects.is_step = true;
    }

    void note_call(const Instr* instr) {
        const KernelCall& call = kernel.calls[instr->number];
        for (Value operand : instr->operands) touch(operand, false);
        for (Value root : call.written) touch(root, true);
        effects.is_step = true;
        effects.asserts |= call.callee.asserts;
        effects.is_barrier |= call.callee.is_observable;
    }

    void note(const Instr* instr, bool on_host) {
        const Values& operands = instr->operands;
        switch (instr->kind) {
        case Kind::Stage: effects.is_step = true; break;
        case Kind::Load: touch(operands[0], false); break;
        case Kind::Snapshot: touch(operands[1], false); break;
        // Of two buffers that swap. What is done through this pointer is done to either.
        case Kind::Compute:
            if (instr->type == Scalar::Pointer)
                for (Value pointer : operands) touch(pointer, true);
            break;
        case Kind::Scope: // Of a gate.
            if (!operands.empty()) touch(operands[0], false);
            break;
        case Kind::Product:
            for (Value factor : operands)
                if (factor->kind == Kind::Array) touch(factor->operands[0], false);
            break;
        case Kind::Store:
        case Kind::Atomic:
        case Kind::Address:
        case Kind::Zero:
        case Kind::Release: touch(operands[0], true); break;
        case Kind::Get:
        case Kind::Set:
            if (on_host) (instr->kind == Kind::Get ? effects.reads : effects.writes).insert(operands[0]);
            break;
        case Kind::Check:
            effects.checks |= on_host;
            effects.asserts |= on_host && instr->text == asserted;
            break;
        case Kind::Exit: effects.is_barrier |= on_host && !regions.contains(instr->target); break;
        case Kind::Call: note_call(instr); break;
        case Kind::Repeat:
        case Kind::Print:
        case Kind::HostCall:
        case Kind::Extern:
        case Kind::Assembly:
        case Kind::Intrinsic: effects.is_barrier = true; break;
        default: break;
        }
    }
};

/// Gathers instructions into a graph, and gives them back in a new order.
class Run {
public:
    Graph graph;

    void add(Instr* instr, Effects effects) {
        StepSet after = ir::effect_of(instr->kind) == ir::Effect::None ? StepSet() : checked;
        ir::walk({instr}, [&](const Instr* inner) {
            for (Value operand : inner->operands)
                if (const auto found = sources.find(operand); found != sources.end()) after |= found->second;
        });
        for (Value read : effects.reads) after |= versions[read].writer;
        for (Value written : effects.writes) after |= versions[written].writer | versions[written].readers;

        StepSet through = after;
        if (effects.is_step) through.set(graph.size());
        if (through.any()) sources[instr] = through;
        for (Value read : effects.reads) versions[read].readers |= through;
        for (Value written : effects.writes) versions[written] = {through, {}};
        // The other checks within a step protect that step alone.
        if (effects.is_step ? effects.asserts : effects.checks) checked |= through;
        if (effects.is_step)
            graph.push_back({instr, std::move(effects), after});
        else
            others.push_back({instr, after, graph.size()});
    }

    void write(const std::vector<size_t>& order, Block& block) {
        StepSet done;
        for (const size_t step : order) {
            for (auto other = others.begin(); other != others.end() && other->next_step <= step;) {
                const bool is_ready = (other->after & ~done).none();
                if (is_ready) block.push_back(other->instr);
                other = is_ready ? others.erase(other) : std::next(other);
            }
            block.push_back(graph[step].instr);
            done.set(step);
        }
        for (const Other& other : others) block.push_back(other.instr);
    }

private:
    struct Other {
        Instr* instr;
        StepSet after;
        size_t next_step;
    };
    struct Version {
        StepSet writer;
        StepSet readers;
    };
    std::list<Other> others;
    std::unordered_map<Value, StepSet> sources;
    std::unordered_map<Value, Version> versions;
    StepSet checked;
};

void rearrange(Kernel& kernel, Block& block, const std::function<std::vector<size_t>(const Graph&)>& order_of) {
    Block arranged;
    Run run;
    const auto finish = [&] {
        run.write(run.graph.empty() ? std::vector<size_t>() : order_of(run.graph), arranged);
        run = {};
    };
    for (Instr* instr : block) {
        Effects effects(kernel, instr);
        const bool is_barrier = effects.is_barrier;
        if (instr->kind != Kind::Stage && effects.is_step)
            for (Block& inner : instr->blocks) rearrange(kernel, inner, order_of);
        if (is_barrier) finish();
        run.add(instr, std::move(effects));
        if (is_barrier || run.graph.size() == most_steps) finish();
    }
    finish();
    block = std::move(arranged);
}

} // namespace

Effects::Effects(const Kernel& kernel, Instr* instr) { Survey(kernel, *this).visit(instr, true); }

bool Effects::overwrites(const Effects& reader) const {
    return std::ranges::any_of(writes, [&](Value root) { return reader.reads.contains(root); });
}

void rearrange(Kernel& kernel, const std::function<std::vector<size_t>(const Graph&)>& order_of) {
    rearrange(kernel, kernel.host.body, order_of);
}

} // namespace krn::array
