#include "compiler/lower/kernels/chains.hpp"

#include "compiler/array/chains/chains.hpp"
#include "compiler/lower/kernels/handover.hpp"

namespace krn::lower {

using namespace chains;

namespace {

void pass_routine(Handover& handover, const Formulas& formulas, const Routine& routine) {
    Piece piece(formulas.kernel);
    for (const auto& [type, leaves] : routine.parameters) {
        // Each of several scalars is a parameter.
        Values own;
        while (own.size() < leaves.size()) std::ranges::copy(piece.parameter(type), std::back_inserter(own));
        for (size_t k = 0; k < own.size(); ++k) piece.copy.copies[leaves[k]] = own[k];
    }
    for (const Instr* effect : routine.loads_first ? routine.effects : Block())
        for (Value operand : effect->operands) formulas.write(piece.copy, operand);
    for (Instr* effect : routine.effects) formulas.write(piece.copy, effect);
    if (routine.result) {
        Values leaves;
        for (Value leaf : routine.result->leaves) leaves.push_back(formulas.write(piece.copy, leaf));
        piece.give(routine.result->type, leaves);
    } else {
        piece.give_nothing();
    }
    handover.pass(piece);
}

} // namespace

void call_chains(Kernel& kernel) {
    choose_chains(kernel, [&](Builder& b, const Formulas& formulas, const SweepCall& call) {
        Handover handover(kernel, b, call.module, "sweep");
        for (const auto& [generic, text] : call.generics) handover.set(generic, text);
        for (const Routine& routine : call.routines) pass_routine(handover, formulas, routine);
        for (const auto& [type, leaves] : call.scalars) handover.pass_value(type, leaves);
        Value terms = b.add(b.mul(call.depth, b.i64(static_cast<int64_t>(call.products))),
                            b.mul(call.width, b.i64(static_cast<int64_t>(call.second_products))));
        KernelCall& made = handover.emit();
        made.terms = {call.batches, call.rows, call.keys, terms};
        made.factor = call.factor;
    });
}

} // namespace krn::lower
