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

    /// Adds each part of the condition to those to test in the first trip or the last, if it then holds in all.
    bool split(Value condition, Value loop, const Set& moving, std::array<Values, 2>& tests) {
        const Values& sides = condition->operands;
        if (!moving.contains(condition)) {
            tests[0].push_back(condition);
            return true;
        }
        if (condition->is(Op::And)) return split(sides[0], loop, moving, tests) && split(sides[1], loop, moving, tests);
        if ((!condition->is(Op::Lt) && !condition->is(Op::Le)) || !abi::is_integer(sides[0]->type)) return false;
        const Prover::Linear gap = prover.linear(sides[1]).plus(prover.linear(sides[0]), -1);
        tests[gap.coefficient(loop) < 0].push_back(condition);
        return std::ranges::none_of(
            gap.terms, [&](const auto& term) { return term.first != loop && moving.contains(term.first); });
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
        std::array<Values, 2> tests;
        for (Instr* instr : body) {
            if (uses(instr, moving)) moving.insert(instr);
            if (instr->kind == Kind::Compute && !uses(instr, opaque)) {
                arithmetic.push_back(instr);
                continue;
            }
            opaque.insert(instr);
            if (auto more = tests; instr->kind == Kind::Check && !opaque.contains(instr->operands[0]) &&
                                   split(instr->operands[0], loop, moving, more)) {
                checks.push_back(instr);
                tests = more;
            }
        }
        if (checks.empty()) return false;

        b.where = loop->where;
        Value holds = b.boolean(true);
        for (const size_t end : {0, 1}) {
            Cloner at(b);
            at.copies[loop] = b.sub(loop->operands[end], b.constant(loop->type, static_cast<int64_t>(end)));
            for (const Instr* instr : arithmetic) {
                // What was proved inside the loop need not hold before it.
                Instr unproved = *instr;
                unproved.plain = false;
                at.copies[instr] = at.copy_onto(&unproved, at(instr->operands));
            }
            for (Value test : tests[end]) holds = b.both(holds, at(test));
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
