#include "compiler/array/chains/safety.hpp"

#include "compiler/array/products/foresight.hpp"

#include <bit>

namespace krn::array::chains {
namespace {

/// A field lies at a constant distance from its element.
Value element_of(Value position) {
    for (const Op op : {Op::Add, Op::Mul})
        if (position->is(op) && position->operands[1]->integer()) position = position->operands[0];
    return position;
}

Value within(Builder& b, Value subscript, Value size) {
    return b.select(b.lt(b.cast(subscript, Scalar::U64), b.cast(size, Scalar::U64)), subscript,
                    b.constant(subscript->type, 0));
}

} // namespace

Safety::Safety(Formulas& formulas, Builder& host, const std::vector<Formulas::Guarded>& accesses,
               const std::vector<Formulas::Guarded>& checks)
    : conditions(host.boolean(true)), formulas(formulas) {
    struct Wanted {
        Value subscript;
        Value size;
        Value holds;
    };
    Builder& b = formulas.b;
    std::vector<Wanted> wanted;
    for (const auto& [access, guard] : accesses) {
        Value element = element_of(access->operands[1]);
        if (element->kind != Kind::Subscript) {
            if (access->operands[0]->kind != Kind::Table && (formulas.depends(element) != 0 || guard->integer() != 1))
                throw Refusal{"it reads through a view whose bounds it cannot see"};
            continue;
        }
        const Values shape = Layout::of(element->operands[0]).shape;
        for (size_t d = 0; d < shape.size(); ++d) {
            Value subscript = element->operands[d + 1];
            conditions = host.both(conditions, host.lt(host.i64(0), shape[d]));
            if (is_worth_foreseeing(subscript, guard))
                wanted.push_back({subscript, shape[d], b.both(b.le(b.i64(0), subscript), b.lt(subscript, shape[d]))});
        }
    }
    Foresight foresight(host, formulas.space);
    for (const auto& [subscript, size, holds] : wanted)
        if (foresight.require(holds)) inside.emplace(subscript, size);
    for (const auto& [check, guard] : checks) {
        Value holds = check->operands[0];
        if (is_worth_foreseeing(holds, guard) && foresight.require(holds)) foreseen.insert(holds);
        if (guard->integer() == 1) always_checked.insert(holds);
    }
    conditions = host.both(conditions, foresight.conditions);
}

// If the guard is what keeps it in range, the host would never find that it holds everywhere.
bool Safety::is_worth_foreseeing(Value value, Value guard) const {
    const IndexSet own = formulas.depends(value) & on_indices;
    const IndexSet guarded = formulas.depends(guard) & on_indices;
    return (own & guarded) == 0 || (std::has_single_bit(own) && own != guarded);
}

Instr* Safety::remaining(const Formulas::Guarded& check) const {
    Values operands = check.instr->operands;
    if (foreseen.contains(operands[0]) || (check.guard->integer() != 1 && always_checked.contains(operands[0])))
        return nullptr;
    operands[0] = formulas.b.either(formulas.b.negate(check.guard), operands[0]);
    return formulas.effect(check.instr, operands);
}

// The library learns which accesses are aligned from the constant factors of the strides.
Value Safety::with_factors(Value size, unsigned room) const {
    if (!size->is(Op::Mul) || room == 0) return size;
    return formulas.b.mul(with_factors(size->operands[0], room - 1), with_factors(size->operands[1], room - 1));
}

Value Safety::position(Substitution& substitution, Value value, const std::function<void(Values&)>& amend) const {
    Builder& b = formulas.b;
    if (value->kind == Kind::Load && formulas.owns(value) && value->operands[0]->kind == Kind::Table) {
        Value table = value->operands[0];
        Value count = b.i64(std::ssize(table->text) / abi::size_of(value->type));
        return formulas.rebuild(value, {table, within(b, substitution(value->operands[1]), count)});
    }
    if (value->kind != Kind::Subscript || !formulas.owns(value)) return nullptr;
    Layout layout = Layout::of(value->operands[0]);
    Values subscripts;
    for (size_t d = 0; d < layout.shape.size(); ++d) {
        Value given = value->operands[d + 1];
        subscripts.push_back(is_inside(given, layout.shape[d]) ? substitution(given)
                                                               : within(b, substitution(given), layout.shape[d]));
        layout.strides[d] = with_factors(layout.strides[d], abi::max_rank);
    }
    layout.offset = with_factors(layout.offset, abi::max_rank);
    if (amend) amend(subscripts);
    return layout.position(b, subscripts);
}

} // namespace krn::array::chains
