#include "compiler/ir/cloner.hpp"
#include "compiler/ir/likelihood.hpp"
#include "compiler/ir/prover.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>
#include <unordered_set>

namespace krn::passes {
namespace {

/// In a longer body a check or two count for little.
constexpr size_t longest_body = 120;

using Set = std::unordered_set<const Instr*>;

bool uses(const Instr* instr, const Set& set) {
    return std::ranges::any_of(instr->operands, [&](Value operand) { return set.contains(operand); });
}

class Versioner {
public:
    explicit Versioner(ir::Function& function) : b(function), intervals(function), prover(intervals) {}

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* instr : block) {
                for (Block& inner : instr->blocks) rebuild(inner);
                if (instr->kind != Kind::For || !version(instr)) b.append(instr);
            }
        });
        block = std::move(rebuilt);
    }

private:
    Builder b;
    Intervals intervals;
    Prover prover;

    /// Whether the condition holds in every trip between two in which it does.
    bool is_convex(Value condition, const Instr* loop, const Set& moving) {
        if (!moving.contains(condition)) return true;
        const Values& sides = condition->operands;
        if (condition->is(Op::And)) return is_convex(sides[0], loop, moving) && is_convex(sides[1], loop, moving);
        if ((!condition->is(Op::Lt) && !condition->is(Op::Le)) || !abi::is_integer(sides[0]->type)) return false;
        return std::ranges::none_of(
            prover.linear(sides[1]).plus(prover.linear(sides[0]), -1).terms,
            [&](const auto& term) { return term.first != loop && moving.contains(term.first); });
    }

    bool version(Instr* loop) {
        const Block& body = loop->blocks[0];
        size_t size = 0;
        const bool is_unfit = ir::contains(body, [&](const Instr* instr) {
            return ++size > longest_body || instr->kind == Kind::For || instr->kind == Kind::Loop ||
                   instr->kind == Kind::Assume;
        });
        if (is_unfit || loop->operands[2]->integer() != 1 || loop->operands[1]->integer()) return false;
        Set moving{loop};
        Set opaque; // Not computable outside the loop.
        Block arithmetic;
        Block checks;
        for (Instr* instr : body) {
            if (uses(instr, moving)) moving.insert(instr);
            if (instr->kind == Kind::Compute && !uses(instr, opaque))
                arithmetic.push_back(instr);
            else if (instr->kind == Kind::Check && !opaque.contains(instr->operands[0]) &&
                     is_convex(instr->operands[0], loop, moving))
                checks.push_back(instr);
            else
                opaque.insert(instr);
        }
        if (checks.empty()) return false;

        b.where = loop->where;
        Value holds = b.boolean(true);
        for (Value index : {loop->operands[0], b.sub(loop->operands[1], b.constant(loop->type, 1))}) {
            Cloner at(b);
            at.copies[loop] = index;
            for (const Instr* instr : arithmetic) {
                // What was proved inside the loop need not hold before it.
                Instr unproved = *instr;
                unproved.plain = false;
                at.copies[instr] = at.copy_onto(&unproved, at(instr->operands));
            }
            for (const Instr* check : checks) holds = b.both(holds, at(check->operands[0]));
        }
        Cloner unchecked(b);
        unchecked.intercept = [&](Cloner&, const Instr* instr) { return std::ranges::count(checks, instr) != 0; };
        b.branch(holds, [&] { unchecked.copy(loop); }, [&] { b.append(loop); }, usually);
        return true;
    }
};

} // namespace

void version_loops(ir::Function& function) { Versioner(function).rebuild(function.body); }

} // namespace krn::passes
