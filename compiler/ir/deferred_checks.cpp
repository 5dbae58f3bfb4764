#include "compiler/ir/deferred_checks.hpp"

#include <algorithm>

namespace krn::ir {

std::pair<Block, Block> split_at_running_result(const Block& body) {
    const auto rest = std::ranges::find_if(body, [](const Instr* instr) {
        return instr->kind == Kind::Variable || instr->kind == Kind::Get || instr->kind == Kind::Set ||
               !instr->blocks.empty();
    });
    return {{body.begin(), rest}, {rest, body.end()}};
}

bool may_go_on(const Block& code) {
    return std::ranges::all_of(code, [](const Instr* instr) {
        if (instr->kind != Kind::Compute)
            return instr->kind == Kind::Check || (instr->kind == Kind::Load && instr->results.empty());
        return !abi::is_division(instr->op) || abi::is_float(instr->type) || instr->operands[1]->integer() > 0;
    });
}

void copy_with_no_exit(Builder& b, Cloner& cloner, const Instr* instr, Value& is_sound) {
    if (instr->kind == Kind::Check) {
        is_sound = b.select(is_sound, cloner(instr->operands[0]), b.boolean(false));
    } else if (instr->kind != Kind::Load || is_sound->integer() == 1) {
        cloner.copy(instr);
    } else {
        Value loaded = b.variable(instr->type);
        b.set(loaded, b.constant(instr->type, 0));
        b.branch(is_sound, [&] { b.set(loaded, cloner.copy_onto(instr, cloner(instr->operands))); });
        cloner.copies[instr] = b.get(loaded);
    }
}

} // namespace krn::ir
