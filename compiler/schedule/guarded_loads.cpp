#include "compiler/schedule/guarded_loads.hpp"

#include "compiler/array/passes.hpp"

#include <algorithm>

namespace krn::schedule {

using namespace ir;

std::vector<GuardedLoad> find_guarded_loads(const array::Kernel& kernel, const array::Stage& stage,
                                            const std::unordered_set<Value>& written) {
    std::vector<GuardedLoad> found;
    std::unordered_set<const Instr*> late; // Not to be had before the branch.
    GuardedLoad path{};
    const std::function<void(const Instr*)> enter = [&](const Instr* branch) {
        for (const size_t side : {0, 1}) {
            path.conditions.emplace_back(branch->operands[0], side == 0);
            for (const Instr* instr : branch->blocks[side]) {
                const bool is_early =
                    std::ranges::none_of(instr->operands, [&](Value of) { return late.contains(of); });
                if (!is_early || instr->kind != Kind::Compute || abi::is_division(instr->op)) late.insert(instr);
                if (is_early && instr->kind == Kind::If) enter(instr);
                if (is_early && instr->kind == Kind::Load && kernel.roots.contains(instr->operands[0]) &&
                    !written.contains(instr->operands[0])) {
                    const auto computes = [&](const Instr* user) {
                        return user->kind == Kind::Compute && std::ranges::count(user->operands, instr) != 0;
                    };
                    found.push_back(
                        {instr, path.branch, path.conditions, ir::contains(branch->blocks[side], computes)});
                }
            }
            path.conditions.pop_back();
        }
    };
    const auto leaves = [](const Instr* instr) { return instr->kind == Kind::Exit; };
    for (Instr* instr : stage.body())
        if (instr->kind == Kind::If && !ir::contains({instr}, leaves)) enter(path.branch = instr);
    if (!found.empty() && (stage.role == array::Stage::Role::Groups || array::may_fail(kernel, stage))) found.clear();
    return found;
}

} // namespace krn::schedule
