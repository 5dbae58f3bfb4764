#include "compiler/array/loops/results.hpp"

#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {

Results::Results(Kernel& kernel, const Block& around, const Instr* loop, std::span<const Restored> restored)
    : kernel(kernel), restored(restored) {
    for (const Restored& each : restored) can_stay_on_device &= std::ranges::count(around, each.variable) != 0;
    for (Instr* step : std::span(std::ranges::find(around, loop) + 1, around.end())) {
        if (!ir::contains({step}, [&](const Instr* instr) { return follows(instr); })) continue;
        if (step->kind == Kind::Get ||
            (step->kind == Kind::Compute && step->type != Scalar::Pointer && !abi::is_approximate(step->op))) {
            following.insert(step);
        } else {
            can_stay_on_device &= may_use_them(step);
            users.push_back(step);
        }
    }
}

bool Results::follows(const Instr* instr) const {
    return std::ranges::any_of(instr->operands, [&](Value operand) {
        return following.contains(operand) || std::ranges::count(restored, operand, &Restored::variable) != 0;
    });
}

bool Results::is_constant_but_for_them(Value value) const {
    if (!following.contains(value)) return value->kind == Kind::Constant;
    return value->kind == Kind::Get ||
           std::ranges::all_of(value->operands, [&](Value operand) { return is_constant_but_for_them(operand); });
}

bool Results::may_use_them(const Instr* step) const {
    if (step->kind == Kind::Stage) {
        return kernel.stage(step).role == Stage::Role::Update && kernel.stage(step).indices.empty() &&
               !ir::contains(step->blocks[0], [&](const Instr* instr) {
                   return follows(instr) && instr->kind != Kind::Compute &&
                          (instr->kind != Kind::Store || following.contains(instr->operands[1]));
               });
    }
    const auto only_launches = [&](const Instr* instr) {
        return instr->kind == Kind::Stage ? kernel.stage(instr).role == Stage::Role::Update
                                          : instr->kind == Kind::Compute || instr->kind == Kind::Array;
    };
    return step->kind == Kind::If && step->blocks[1].empty() && is_constant_but_for_them(step->operands[0]) &&
           std::ranges::all_of(step->blocks[0], only_launches) &&
           !ir::contains(step->blocks[0], [&](const Instr* instr) { return follows(instr); });
}

Value Results::on_device(Builder& b, Value value) const {
    Cloner cloner(b);
    cloner.outside = [&](Value each) {
        if (!following.contains(each)) return each;
        if (each->kind != Kind::Get) return cloner.copies[each] = cloner.copy_onto(each, cloner(each->operands));
        return b.load(each->type, std::ranges::find(restored, each->operands[0], &Restored::variable)->memory,
                      b.i64(0));
    };
    return cloner(value);
}

void Results::keep_on_device(Builder& b) {
    for (Instr* step : users) {
        b.where = step->where;
        if (step->kind == Kind::Stage) {
            Block loads;
            b.inside(loads, [&] {
                ir::walk(step->blocks[0], [&](Instr* instr) {
                    for (Value& operand : instr->operands) operand = on_device(b, operand);
                });
            });
            step->blocks[0].insert(step->blocks[0].begin(), loads.begin(), loads.end());
            continue;
        }
        // The branch becomes a gate, whose only turn is the one at which it stops.
        Value stop = kernel.allocate(b, "is skipped", {}, sizeof(int64_t), sizeof(int64_t));
        Value turn = b.variable(Scalar::I64, 1, "turn");
        b.set(turn, b.i64(1));
        Stage& stage = kernel.add_stage(Stage::Role::Update, {}, b.where);
        b.inside(stage.instr->blocks[Stage::Body],
                 [&] { b.store(stop, b.i64(0), b.select(on_device(b, step->operands[0]), b.i64(0), b.i64(1))); });
        b.append(stage.instr);
        step->kind = Kind::Scope;
        step->operands = {stop}; // So the passes see that it reads that.
        step->blocks.pop_back();
        kernel.gates.push_back({step, stop, turn});
    }
}

} // namespace krn::array
