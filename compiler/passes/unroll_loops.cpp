#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace krn::passes {
namespace {

constexpr size_t longest_body = 40;
constexpr uint64_t copies = 4;

// LLVM itself unrolls loops whose count of trips is constant, and gains nothing from copies with a branch between them.
bool gains(const Instr* loop) {
    const Block& body = loop->blocks[0];
    if (loop->number != 0 || body.size() > longest_body ||
        (loop->operands[0]->integer() && loop->operands[1]->integer()))
        return false;
    const auto stands_between = [](const Instr* instr) {
        return !instr->blocks.empty() || instr->kind == Kind::Check ||
               ir::effect_of(instr->kind) == ir::Effect::Together;
    };
    const auto loads = [](const Instr* instr) {
        return instr->kind == Kind::Load && instr->operands[0]->kind == Kind::Parameter;
    };
    return std::ranges::none_of(body, stands_between) && std::ranges::any_of(body, loads);
}

} // namespace

void unroll_loops(ir::Function& function) {
    ir::walk(function.body, [](Instr* instr) {
        if (instr->kind == Kind::For && gains(instr)) instr->number = copies;
    });
}

} // namespace krn::passes
