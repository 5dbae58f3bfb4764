// Assignments that copy one whole array to another, or to itself.
#include "compiler/array/gradients/steps/copies.hpp"
#include "compiler/array/gradients/tidy/tidy.hpp"

namespace krn::array {
namespace {

/// A merge looks at all the steps of its block, so this keeps the time in step with a long kernel's length.
constexpr size_t most_merges = 256;

Value destination_of(const Instr* assignment) { return assignment->blocks[0].back()->operands[0]; }

bool drop_restores(const Kernel& kernel, Memories& memories, Block& block) {
    CopyFinder copies(kernel, memories);
    bool changed = false;
    for (Instr*& step : block) {
        if (step->kind != Kind::Stage)
            for (Block& inner : step->blocks) changed |= drop_restores(kernel, memories, inner);
        if (Value source = copies.source_of(step); source && source == destination_of(step)) step = nullptr;
    }
    return std::erase(block, nullptr) != 0 || changed;
}

void forward_zeros(Kernel& kernel, const Block& block) {
    std::unordered_set<Value> cleared;
    for (Instr* step : block) {
        if (step->kind == Kind::Zero && kernel.roots.at(step->operands[0]).made_by_compiler) {
            cleared.insert(step->operands[0]);
            continue;
        }
        if (step->kind != Kind::Stage)
            for (const Block& inner : step->blocks) forward_zeros(kernel, inner);
        if (step->kind == Kind::Stage && is_assignment(kernel, kernel.stage(step)) &&
            cleared.contains(destination_of(step))) {
            const auto is_zero = [&](Value value) {
                return value->kind == Kind::Load && value->operands[0] == destination_of(step);
            };
            // Adding a gradient to 0 could only change the sign of a zero.
            for (Instr* store : final_stores(kernel.stage(step)))
                if (Value& sum = store->operands[2]; sum->is(Op::Add) && std::ranges::any_of(sum->operands, is_zero))
                    sum = sum->operands[is_zero(sum->operands[0]) ? 1 : 0];
            remove_dead_code(step->blocks[Stage::Body]);
        }
        if (!cleared.empty() && (must_run(step) || !step->blocks.empty()))
            for (Value root : Touches(kernel, step).writes) cleared.erase(root);
    }
}

class Merger {
public:
    Merger(Kernel& kernel, const LiveRoots& liveness)
        : kernel(kernel), b(kernel.host), memories(kernel, kernel.host.body), liveness(liveness) {}

    bool visit(Block& block) {
        bool changed = false;
        for (Instr* step : block)
            if (step->kind != Kind::Stage)
                for (Block& inner : step->blocks) changed |= visit(inner);
        while (merges < most_merges && merge_one(block)) {
            ++merges;
            changed = true;
        }
        return changed;
    }

private:
    /// The places in a block of the steps that use a root.
    struct Uses {
        std::vector<size_t> all;
        std::vector<size_t> writes;
    };

    Kernel& kernel;
    Builder b;
    Memories memories;
    const LiveRoots& liveness;
    size_t merges = 0;

    bool lies_alike(Value temporary, Value other) {
        return !liveness.pinned.contains(temporary) && can_stand_in(kernel, liveness, other) &&
               memories.find(temporary)->is_like(*memories.find(other));
    }

    bool merge_one(Block& block) {
        CopyFinder copies(kernel, memories);
        std::vector<Value> sources;
        std::unordered_map<Value, Uses> uses;
        std::unordered_map<Value, size_t> made;
        std::vector<size_t> exits;
        for (size_t k = 0; k < block.size(); ++k) {
            Instr* step = block[k];
            Value source = copies.source_of(step);
            const bool is_whole = source && filled_root(kernel, memories, kernel.stage(step));
            sources.push_back(is_whole && source != destination_of(step) ? source : nullptr);
            if (step->kind == Kind::Allocate) made[step] = k;
            if (leaves_block(step)) exits.push_back(k);
            const Touches touches(kernel, step);
            for (Value root : touches.reads) uses[root].all.push_back(k);
            for (Value root : touches.writes) uses[root].all.push_back(k);
            for (Value root : touches.writes) uses[root].writes.push_back(k);
        }
        const auto any_within = [](const std::vector<size_t>& places, size_t first, size_t end) {
            const auto next = std::ranges::lower_bound(places, first);
            return next != places.end() && *next < end;
        };
        const auto can_stand_for = [&](Value root, Value temporary) {
            return made.contains(temporary) && (!made.contains(root) || made.at(root) < made.at(temporary)) &&
                   lies_alike(temporary, root);
        };
        for (size_t k = 0; k < block.size(); ++k) {
            if (!sources[k]) continue;
            Value from = sources[k];
            Value to = destination_of(block[k]);
            const Uses& source = uses[from];
            const Uses& copy = uses[to];
            // A copy that is only read, or whose source is then done with.
            const bool is_unchanged = copy.writes.size() == 1 && !any_within(source.writes, k, copy.all.back() + 1);
            const bool takes_over = made.contains(from) && source.all.back() <= k;
            if (copy.all.front() == k && (is_unchanged || takes_over) && can_stand_for(from, to))
                return rename(block, k, to, from);
            // A result that is worked out in a temporary, which may start as a copy of its destination.
            const size_t first = source.all.front() + (sources[source.all.front()] == to ? 1 : 0);
            if (source.all.back() <= k && !any_within(copy.all, first, k) && can_stand_for(to, from) &&
                !any_within(exits, first, k))
                return rename(block, k, from, to);
        }
        return false;
    }

    /// Also drops the copy at `copy`.
    bool rename(Block& block, size_t copy, Value temporary, Value root) {
        block.erase(block.begin() + static_cast<ptrdiff_t>(copy));
        ir::walk(block, [&](Instr* instr) {
            std::ranges::replace(instr->operands, temporary, root);
            if (instr->kind == Kind::Call) std::ranges::replace(kernel.calls[instr->number].written, temporary, root);
        });
        if (root->kind == Kind::Parameter) clear_by_stage(block, root);
        return true;
    }

    /// Only a temporary can be cleared whole.
    void clear_by_stage(Block& block, Value root) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* step : block) {
                if (step->kind != Kind::Stage)
                    for (Block& inner : step->blocks) clear_by_stage(inner, root);
                if (step->kind != Kind::Zero || step->operands[0] != root) {
                    b.append(step);
                    continue;
                }
                const Memory& memory = *memories.find(root);
                Values zeros;
                for (const abi::Leaf& leaf : memory.packing.leaves) zeros.push_back(b.constant(leaf.type, 0));
                b.where = step->where;
                emit_update(kernel, b, memory.shape,
                            [&](const Values& at) { memory.store(b, memory.declared, at, zeros); });
            }
        });
        block = std::move(rebuilt);
    }
};

} // namespace

void forward_zeros(Kernel& kernel) { forward_zeros(kernel, kernel.host.body); }

bool drop_restores(Kernel& kernel) {
    Memories memories(kernel, kernel.host.body);
    return drop_restores(kernel, memories, kernel.host.body);
}

bool merge_copies(Kernel& kernel, const LiveRoots& liveness) {
    return Merger(kernel, liveness).visit(kernel.host.body);
}

} // namespace krn::array
