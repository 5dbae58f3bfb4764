#include "compiler/ir/builder.hpp"
#include "compiler/ir/limits.hpp"
#include "compiler/ir/prover.hpp"

namespace krn::ir {
namespace {

class Proofs {
public:
    Proofs(Function& function, bool checks_end_threads)
        : function(function), intervals(function), prover(intervals), checks_end_threads(checks_end_threads) {}

    void visit(Block& block) {
        Block kept;
        for (Instr* instr : block) {
            if (instr->kind == Kind::Check && !keep_check(instr)) continue;
            visit(instr);
            kept.push_back(instr);
        }
        block = std::move(kept);
    }

private:
    Function& function;
    Intervals intervals;
    Prover prover;
    bool checks_end_threads;

    bool keep_check(Instr* check) {
        Value& condition = check->operands[0];
        if (prover.holds(condition)) return false;
        if (condition->is(Op::And)) {
            const Values parts = condition->operands;
            condition = prover.holds(parts[0]) ? parts[1] : prover.holds(parts[1]) ? parts[0] : condition;
        }
        if (checks_end_threads) prover.assume(condition);
        return true;
    }

    void visit_branch(Instr* branch) {
        Value& condition = branch->operands[0];
        for (const bool truth : {true, false})
            if (prover.holds(condition, truth)) condition = function.constant(Scalar::Bool, truth);
        for (const size_t side : {0, 1}) {
            if (branch->blocks[side].empty()) continue;
            const Prover::Scope scope(prover);
            prover.assume(condition, side == 0);
            visit(branch->blocks[side]);
        }
        for (const size_t side : {0, 1})
            if (!branch->blocks[side].empty() && branch->blocks[side].back()->kind == Kind::Exit)
                prover.assume(condition, side != 0);
    }

    bool is_plain(Instr* instr) {
        const Values& operands = instr->operands;
        if (abi::is_division(instr->op)) return prover.at_least(operands[0], 0) && prover.at_least(operands[1], 1);
        if (instr->op == Op::Shl || instr->op == Op::Shr)
            return prover.at_least(operands[1], 0) && prover.below(operands[1], 8 * abi::size_of(instr->type));
        const bool may_wrap =
            instr->op == Op::Add || instr->op == Op::Sub || instr->op == Op::Mul || instr->op == Op::Neg;
        return may_wrap && intervals.is_exact(instr);
    }

    void visit(Instr* instr) {
        const Values& operands = instr->operands;
        switch (instr->kind) {
        case Kind::Compute:
            if (!abi::is_approximate(instr->op)) instr->plain = abi::is_integer(instr->type) && is_plain(instr);
            break;
        case Kind::Shuffle:
            instr->plain = prover.at_least(operands[1], 0) && prover.below(operands[1], function.subgroup_size);
            break;
        case Kind::Assume: prover.assume_between(operands[0], operands[1], operands[2]); break;
        case Kind::If: visit_branch(instr); break;
        default: {
            const Prover::Scope scope(prover);
            if (instr->kind == Kind::For) {
                instr->plain =
                    intervals.of(operands[1]).high + intervals.of(operands[2]).high <= Interval::of(instr->type).high;
                prover.assume_index(instr);
            }
            for (Block& inner : instr->blocks) visit(inner);
        }
        }
    }
};

} // namespace

void prove_bounds(Function& function, bool checks_end_threads) {
    Proofs(function, checks_end_threads).visit(function.body);
}

} // namespace krn::ir
