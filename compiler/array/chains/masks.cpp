#include "compiler/array/chains/masks.hpp"

#include "compiler/array/products/foresight.hpp"

#include <algorithm>
#include <cmath>

namespace krn::array::chains {
namespace {

/// Each is worked out for each block.
constexpr size_t most_masks = 4;
constexpr unsigned deepest_logic = 5;

bool is_logic(Value value) { return value->is(Op::And) || value->is(Op::Or); }

/// The value of a Select's condition at which it does not merely fill in a constant, if that can be told.
std::optional<bool> passing_side(Value select) {
    Value yes = select->operands[1];
    Value no = select->operands[2];
    if (yes->kind == Kind::Constant && no->kind == Kind::Constant)
        return abi::to_double(yes->type, yes->number) > abi::to_double(no->type, no->number);
    return no->kind == Kind::Constant    ? std::optional(true)
           : yes->kind == Kind::Constant ? std::optional(false)
                                         : std::nullopt;
}

} // namespace

Masks::Masks(Formulas& formulas, const Sweep& sweep, const Block& checks, IndexSet moving)
    : floor(-HUGE_VAL), leaks(formulas.b.boolean(false)), formulas(formulas) {
    Builder& b = formulas.b;
    Values all;
    for (Value formula : {sweep.level, sweep.weight, sweep.twin ? sweep.twin->weight : nullptr})
        if (formula) all.push_back(formula);
    for (const Sweep::Leaf& leaf : sweep.leaves) all.push_back(leaf.term);
    for (Value part : formulas.parts_of(all)) {
        if (!formulas.owns(part) || !part->is(Op::Select) || !abi::is_float(part->type)) continue;
        Value condition = part->operands[0];
        const std::optional<bool> passes = passing_side(part);
        if (!passes || masks.size() == most_masks || (formulas.depends(condition) & on_scores) != 0 ||
            std::ranges::count(masks, condition, &Mask::condition) != 0)
            continue;
        // The library skips a block only if its exponentials would be 0.
        Substitution shut{formulas, {{condition, b.boolean(!*passes)}, {sweep.decay, b.real(sweep.type, 0)}}};
        const auto adds_nothing = [&](const Sweep::Leaf& leaf) {
            return shut(leaf.term) == leaf.start ||
                   (is_constant(leaf.start, 0) && leaf.joined->is(Op::Add) && is_constant(shut(leaf.term), 0));
        };
        const auto holds = [&](Instr* check) { return shut(check->operands[0])->integer() == 1; };
        Value fill = sweep.level ? shut(sweep.level) : b.real(sweep.type, -HUGE_VAL);
        const double level = fill->kind == Kind::Constant ? abi::to_double(fill->type, fill->number) : NAN;
        Value leak = b.boolean(false);
        const auto vanishes = [&](Value weight) {
            Value rest = shut(weight);
            if (is_constant(rest, 0)) return true;
            leak = b.either(leak, b.ne(rest, b.real(rest->type, 0)));
            const IndexSet others = on_scores | on_results | (moving & ~bit_of(sweep.key));
            return !sweep.level && (formulas.depends(rest) & others) == 0 && (formulas.depends(rest) & on_memory) != 0;
        };
        const bool empties = level < HUGE_VAL && sweep.score_stores.empty() &&
                             (!sweep.weight || vanishes(sweep.weight)) &&
                             (!sweep.twin || vanishes(sweep.twin->weight)) &&
                             std::ranges::all_of(sweep.leaves, adds_nothing) && std::ranges::all_of(checks, holds);
        if (empties) leaks = b.either(leaks, leak);
        if (empties) floor = std::max(floor, level);
        if (empties) find_data(condition, *passes, moving, deepest_logic);
        masks.push_back({condition, *passes, empties});
        depends |= formulas.depends(condition);
    }
}

void Masks::find_data(Value condition, bool wanted, IndexSet moving, unsigned room) {
    Builder& b = formulas.b;
    if (!formulas.owns(condition) || settled.contains(condition)) return;
    if (room > 0 && (condition->is(Op::Not) || (is_logic(condition) && condition->is(Op::And) == wanted))) {
        for (Value part : condition->operands) find_data(part, wanted != condition->is(Op::Not), moving, room - 1);
        return;
    }
    const auto varies = [&](Value part) { return part->kind == Kind::Load && (formulas.depends(part) & moving) != 0; };
    if ((formulas.depends(condition) & on_results) != 0 || std::ranges::none_of(formulas.parts_of({condition}), varies))
        return;
    settled[condition] = b.boolean(wanted);
    surveyed.insert(condition);
    shows = b.both(shows ? shows : b.boolean(true), wanted ? condition : b.negate(condition));
}

// A Bool that is true only if the condition has the wanted value throughout the block. It is false if there is no
// telling.
Value Masks::always(Value condition, bool wanted, Substitution& to_block, Stage& block, unsigned room) {
    Builder& b = formulas.b;
    if (formulas.owns(condition) && room > 0 && condition->is(Op::Not))
        return always(condition->operands[0], !wanted, to_block, block, room - 1);
    if (formulas.owns(condition) && room > 0 && is_logic(condition)) {
        Value first = always(condition->operands[0], wanted, to_block, block, room - 1);
        Value second = always(condition->operands[1], wanted, to_block, block, room - 1);
        return condition->is(Op::And) == wanted ? b.both(first, second) : b.either(first, second);
    }
    // Interval arithmetic knows no `abs`.
    Substitution plainer{formulas, {}, [&](Substitution& self, Value value) -> Value {
                             if (!formulas.owns(value) || !value->is(Op::Abs) || !abi::is_signed(value->type))
                                 return nullptr;
                             Value x = self(value->operands[0]);
                             return b.max(x, b.compute(Op::Neg, {x}));
                         }};
    Value test = plainer(to_block(condition));
    const bool compares = formulas.owns(test) && test->kind == Kind::Compute && abi::is_comparison(test->op) &&
                          abi::is_integer(test->operands[0]->type);
    if (!wanted && compares) {
        const Op opposite = test->op == Op::Lt   ? Op::Ge
                            : test->op == Op::Le ? Op::Gt
                            : test->op == Op::Eq ? Op::Ne
                                                 : Op::Eq;
        test = b.compute(opposite, test->operands);
    } else if (!wanted) {
        test = b.negate(test);
    }
    // What is the same throughout the block is to Foresight as the host's values are.
    Block& body = block.instr->blocks[Stage::Body];
    body.clear();
    std::unordered_set<Value> varying(block.indices.begin(), block.indices.end());
    for (Value part : formulas.parts_of({test})) {
        if (!formulas.owns(part) ||
            std::ranges::none_of(part->operands, [&](Value each) { return varying.contains(each); }))
            continue;
        varying.insert(part);
        body.push_back(part);
    }
    Foresight foresight(b, block);
    return foresight.require(test) ? foresight.conditions : b.boolean(false);
}

// The parts of a mask that are neither foreseen nor surveyed stay in full blocks too.
Value Masks::settle(Value condition, bool wanted, Substitution& to_block, Stage& block, unsigned room) {
    Builder& b = formulas.b;
    const Values& operands = condition->operands;
    if (!formulas.owns(condition)) return b.boolean(true);
    if (surveyed.contains(condition)) return b.boolean(true);
    if (room > 0 && condition->is(Op::Not)) return settle(operands[0], !wanted, to_block, block, room - 1);
    if (room > 0 && is_logic(condition) && condition->is(Op::And) == wanted) {
        Value first = settle(operands[0], wanted, to_block, block, room - 1);
        return b.both(first, settle(operands[1], wanted, to_block, block, room - 1));
    }
    Value holds = always(condition, wanted, to_block, block, room);
    if (holds->integer() == 0) return b.boolean(true);
    settled[condition] = b.boolean(wanted);
    return holds;
}

std::pair<Value, Value> Masks::cover(Substitution& to_block, Stage& block, const Values& usual) {
    Builder& b = formulas.b;
    Value is_empty = b.boolean(false);
    Value is_full = b.boolean(true);
    for (const auto& [condition, passes, empties] : masks) {
        if (empties) is_empty = b.either(is_empty, always(condition, !passes, to_block, block, deepest_logic));
        is_full = b.both(is_full, settle(condition, passes, to_block, block, deepest_logic));
    }
    for (Value condition : usual) is_full = b.both(is_full, settle(condition, true, to_block, block, deepest_logic));
    return {is_empty, is_full};
}

} // namespace krn::array::chains
