// Where each of two arrays is computed from the other, one of them would have to be stored twice. In a loop it is
// better to write the new versions to spares, and exchange those with the arrays, which `take_turns` does for nothing.
#include "compiler/array/buffers/exchanges.hpp"
#include "compiler/array/gradients/tidy/tidy.hpp"
#include "compiler/array/steps.hpp"

namespace krn::array {
namespace {

class Spares {
public:
    Spares(Kernel& kernel, const LiveRoots& liveness, const Expendable& expendable)
        : kernel(kernel), b(kernel.host), memories(kernel, kernel.host.body), liveness(liveness),
          expendable(expendable) {}

    void visit(Block& block) {
        rebuild_steps(b, block, [&](Instr* step, const Block&) {
            if (step->kind == Kind::For && std::ranges::none_of(step->blocks[0], leaves_block))
                for (const Instr* assignment : too_early(step->blocks[0])) give_spare(step->blocks[0], assignment);
            b.append(step);
        });
    }

private:
    Kernel& kernel;
    Builder b;
    Memories memories;
    const LiveRoots& liveness;
    const Expendable& expendable;

    bool may_take_turns(Value root, const Block& trip) {
        const Packing& packing = memories.find(root)->packing;
        const Scalar type = packing.leaves[0].type;
        const int64_t filled = std::ranges::count(packing.leaves, type, &abi::Leaf::type) * abi::size_of(type);
        return !has(trip, root) && can_stand_in(kernel, liveness, root) && !memories.find(root)->shape.empty() &&
               filled == static_cast<int64_t>(packing.bytes);
    }

    /// The assignments that overwrite a whole array while something is still to be computed from it.
    Values too_early(const Block& trip) {
        std::unordered_map<Value, std::unordered_set<Value>> sources; // The roots that each Value is computed from.
        std::unordered_map<Value, size_t> last_needed;
        for (size_t k = 0; k < trip.size(); ++k) {
            const Touches touches(kernel, trip[k]);
            std::unordered_set<Value> roots(touches.reads.begin(), touches.reads.end());
            for (Value stage : touches.stages)
                for (Value root : sources[stage]) {
                    roots.insert(root);
                    last_needed[root] = k;
                }
            if (trip[k]->kind == Kind::Stage && kernel.stage(trip[k]).role == Stage::Role::Value)
                sources[trip[k]] = std::move(roots);
        }
        Values found;
        std::unordered_set<Value> seen;
        for (size_t k = 0; k < trip.size(); ++k) {
            if (trip[k]->kind != Kind::Stage || !expendable.contains(trip[k])) continue;
            Value root = filled_root(kernel, memories, kernel.stage(trip[k]));
            if (root && last_needed[root] > k && may_take_turns(root, trip) && seen.insert(root).second)
                found.push_back(trip[k]);
        }
        return found;
    }

    /// The builder stands before the loop.
    void give_spare(Block& trip, const Instr* assignment) {
        const Stage& stage = kernel.stage(assignment);
        Value root = stage.body().back()->operands[0];
        b.where = assignment->where;
        const Memory spare = memories.find(root)->similar(kernel, b, "spare " + kernel.roots.at(root).name);
        kernel.roots.at(spare.pointer).span = kernel.roots.at(root).span;
        const auto first = std::ranges::find(trip, assignment);
        for (Instr* store : final_stores(stage)) store->operands[0] = spare.pointer;
        ir::walk({first + 1, trip.end()}, [&](Instr* instr) {
            if (instr->kind != Kind::Array) std::ranges::replace(instr->operands, root, spare.pointer);
            if (instr->kind == Kind::Call)
                std::ranges::replace(kernel.calls[instr->number].written, root, spare.pointer);
        });
        b.inside(trip, [&] { emit_exchange(kernel, b, {root, spare.pointer, spare.packing.leaves[0].type}, stage); });
    }
};

} // namespace

void use_spares(Kernel& kernel, const LiveRoots& liveness, const Expendable& expendable) {
    Spares(kernel, liveness, expendable).visit(kernel.host.body);
}

} // namespace krn::array
