#include "compiler/array/gradients/tidy/tidy.hpp"

namespace krn::array {
namespace {

/// Each round makes work for the next, but little after the first few.
constexpr int most_rounds = 5;

/// A gradient of 0 times a slope is tested for NaN only so that it can be differentiated again, which it now is not.
void simplify_masks(const Block& body) {
    ir::walk(body, [](Instr* instr) {
        if (!instr->is(Op::Select) || !instr->operands[0]->is(Op::And)) return;
        const auto is_zero = [](Value value) { return value->kind == Kind::Constant && value->number == 0; };
        Values tests = instr->operands[0]->operands;
        if (tests[0]->is(Op::IsNan)) std::swap(tests[0], tests[1]);
        Value product = instr->operands[2];
        if (is_zero(instr->operands[1]) && product->is(Op::Mul) && tests[1]->is(Op::IsNan) &&
            tests[1]->operands[0] == product && tests[0]->is(Op::Eq) && is_zero(tests[0]->operands[1]) &&
            has(product->operands, tests[0]->operands[0]))
            instr->operands[0] = tests[0];
    });
}

void drop_unused_memory(Kernel& kernel) {
    std::unordered_set<Value> used;
    ir::walk(kernel.host.body,
             [&](const Instr* instr) { used.insert(instr->operands.begin(), instr->operands.end()); });
    const std::function<void(Block&)> sweep = [&](Block& block) {
        std::erase_if(block, [&](Instr* step) { return step->kind == Kind::Allocate && !used.contains(step); });
        for (Instr* step : block)
            if (step->kind != Kind::Stage) std::ranges::for_each(step->blocks, sweep);
    };
    sweep(kernel.host.body);
}

/// Later passes need each root's span, and `Kernel::remove_dead_code` is for when they are done.
void drop_dead_code(Kernel& kernel) {
    Values kept;
    for (const Values& shape : kernel.dimensions) kept.insert(kept.end(), shape.begin(), shape.end());
    for (const auto& [pointer, root] : kernel.roots) kept.push_back(root.span);
    for (const KernelCall& call : kernel.calls) kept.insert(kept.end(), call.terms.begin(), call.terms.end());
    // An argument's own Array says how it lies.
    for (Instr* step : kernel.host.body)
        if (step->kind == Kind::Array && kernel.shape_instrs.contains(step)) kept.push_back(step);
    remove_dead_code(kernel.host.body, kept);
}

} // namespace

bool can_stand_in(const Kernel& kernel, const LiveRoots& liveness, Value root) {
    const auto is_dense = [&](const abi::Parameter& parameter) {
        return parameter.is_array && parameter.first == root->number && parameter.layout.dense;
    };
    return !liveness.pinned.contains(root) && kernel.roots.at(root).aligned &&
           (root->kind == Kind::Allocate || std::ranges::any_of(kernel.signature.parameters, is_dense));
}

bool leaves_block(Instr* step) {
    std::unordered_set<const Instr*> regions;
    return step->kind != Kind::Stage && ir::contains({step}, [&](const Instr* instr) {
               if (instr->kind == Kind::Stage)
                   ir::walk(instr->blocks[0], [&](const Instr* inner) { regions.insert(inner); });
               if (!instr->blocks.empty()) regions.insert(instr);
               return instr->kind == Kind::Exit && !regions.contains(instr) && !regions.contains(instr->target);
           });
}

void tidy(Kernel& kernel, Expendable expendable) {
    const auto survey = [&] {
        drop_dead_code(kernel);
        return drop_dead_steps(kernel, expendable);
    };
    straighten(kernel.host.body);
    for (const Stage& stage : kernel.stages)
        if (expendable.contains(stage.instr)) simplify_masks(stage.body());
    if (kernel.settings.fuse) forward_zeros(kernel);
    LiveRoots liveness = survey();
    for (int round = 0; round < most_rounds; ++round) {
        const bool has_dropped = drop_restores(kernel);
        if (has_dropped) liveness = survey();
        const bool has_promoted = kernel.settings.fuse && promote_memory(kernel, liveness, expendable);
        liveness = survey();
        if (!has_dropped && !has_promoted) break;
    }
    if (kernel.settings.fuse && merge_copies(kernel, liveness)) {
        drop_restores(kernel);
        survey();
    }
    if (kernel.settings.fuse) narrow_memory(kernel);
    drop_dead_code(kernel);
    drop_unused_memory(kernel);
    if (kernel.settings.fuse && !kernel.settings.sanitize) use_spares(kernel, liveness, expendable);
}

} // namespace krn::array
