#include "compiler/array/gradients/steps/copies.hpp"

#include <set>

namespace krn::array {

Value filled_root(const Kernel& kernel, Memories& memories, const Stage& stage) {
    if (!is_assignment(kernel, stage)) return nullptr;
    Value root = stage.body().back()->operands[0];
    if (const Instr* place = stage.body().back()->operands[1]; place->kind == Kind::Subscript &&
                                                               memories.covers(place->operands[0]) &&
                                                               place->operands[0]->operands[0] == root) {
        const auto subscripts = std::span(place->operands).subspan(1);
        const auto extent_of = [&](Value index) { return stage.extents()[index->number]; };
        if (std::ranges::is_permutation(subscripts, stage.indices) &&
            std::ranges::equal(subscripts, Layout::of(place->operands[0]).shape, {}, extent_of))
            return root;
    }
    std::set<size_t> leaves;
    for (const Instr* store : final_stores(stage)) {
        const auto cell = memories.cell_of(store);
        if (!cell || !std::ranges::is_permutation(cell->subscripts, stage.indices)) return nullptr;
        for (size_t d = 0; d < cell->subscripts.size(); ++d)
            if (stage.extents()[cell->subscripts[d]->number] != memories.find(root)->shape[d]) return nullptr;
        leaves.insert(cell->leaf);
    }
    return leaves.size() == memories.find(root)->packing.leaves.size() ? root : nullptr;
}

Value CopyFinder::source_of(Instr* step) {
    Value source = nullptr;
    Value origin = nullptr;
    if (step->kind == Kind::Stage) {
        const Stage& stage = kernel.stage(step);
        if (stage.role == Stage::Role::Value) {
            Value owner = owner_of(stage, stage.body().back()->operands);
            origins[step] = origin_of(owner);
            if (Value root = root_for(owner)) mirrors[step] = {root, versions[root]};
        } else if (Value owner = is_assignment(kernel, stage) ? stored_by(stage) : nullptr) {
            source = root_for(owner);
            if (filled_root(kernel, memories, stage)) origin = origin_of(owner);
        }
    }
    if (step->blocks.empty() && !must_run(step)) return nullptr;
    for (Value root : Touches(kernel, step).writes) {
        ++versions[root];
        origins[root] = origin;
    }
    return source;
}

Value CopyFinder::origin_of(Value owner) const {
    if (const auto found = origins.find(owner); found != origins.end()) return found->second;
    return owner && owner->type == Scalar::Pointer ? owner : nullptr;
}

Value CopyFinder::root_for(Value owner) {
    if (!owner || owner->type == Scalar::Pointer) return owner;
    const auto found = mirrors.find(owner);
    return found != mirrors.end() && found->second.second == versions[found->second.first] ? found->second.first
                                                                                           : nullptr;
}

/// The root or the stage of whose element at the stage's point these are the scalars, in order.
Value CopyFinder::owner_of(const Stage& stage, const Values& leaves) {
    Value owner = nullptr;
    for (size_t k = 0; k < leaves.size(); ++k) {
        Value own = nullptr;
        if (leaves[k]->kind == Kind::Load && has(stage.body(), leaves[k])) {
            const auto cell = memories.cell_of(leaves[k]);
            if (cell && cell->subscripts == stage.indices && cell->leaf == k) own = leaves[k]->operands[0];
        } else if (leaves[k]->kind == Kind::Extract && leaves[k]->operands[0]->kind == Kind::Element) {
            const Values& element = leaves[k]->operands[0]->operands;
            if (leaves[k]->number == k && std::ranges::equal(std::span(element).subspan(1), stage.indices))
                own = element[0];
        }
        if (!own || (owner && own != owner)) return nullptr;
        owner = own;
    }
    return owner;
}

Value CopyFinder::stored_by(const Stage& stage) {
    const auto does_more = [](const Instr* instr) {
        return !instr->blocks.empty() || (must_run(instr) && instr->kind != Kind::Store);
    };
    if (std::ranges::any_of(stage.body(), does_more)) return nullptr;
    Values leaves;
    for (const Instr* store : final_stores(stage)) {
        const auto cell = memories.cell_of(store);
        if (!cell || cell->subscripts != stage.indices || cell->leaf != leaves.size()) return nullptr;
        leaves.push_back(store->operands[2]);
    }
    return owner_of(stage, leaves);
}

} // namespace krn::array
