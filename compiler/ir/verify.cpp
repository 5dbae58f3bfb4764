#include "compiler/ir/ir.hpp"

#include <krn/error.hpp>

#include <algorithm>
#include <fmt/format.h>

namespace krn::ir {
namespace {

bool is_index(Value value) { return value->type == Scalar::I32 || value->type == Scalar::I64; }

bool operation_is_typed(const Instr* instr) {
    const Values& operands = instr->operands;
    if (operands.size() != abi::arity_of(instr->op)) return false;
    const Scalar first = operands[0]->type;
    switch (instr->op) {
    case Op::Cast: return first <= Scalar::F64 && instr->type <= Scalar::F64;
    case Op::Bitcast: return abi::size_of(first) == abi::size_of(instr->type);
    case Op::Select:
        return first == Scalar::Bool && operands[1]->type == instr->type && operands[2]->type == instr->type;
    case Op::Shl:
    case Op::Shr: return first == instr->type && abi::is_integer(first) && abi::is_integer(operands[1]->type);
    default:
        return std::ranges::all_of(operands, [&](Value operand) { return operand->type == first; }) &&
               (instr->type == first || instr->type == Scalar::Bool);
    }
}

bool is_typed(const Instr* instr) {
    const Values& operands = instr->operands;
    switch (instr->kind) {
    case Kind::Compute: return operation_is_typed(instr);
    case Kind::Extract: return instr->number < operands[0]->results.size();
    case Kind::Get: return operands[0]->kind == Kind::Variable && is_index(operands[1]);
    case Kind::Set:
        return operands[0]->kind == Kind::Variable && is_index(operands[1]) && operands[2]->type == operands[0]->type;
    case Kind::Load:
    case Kind::Store:
    case Kind::Atomic:
    case Kind::Address: return operands[0]->type == Scalar::Pointer && is_index(operands[1]);
    case Kind::Shuffle: return operands[0]->type == instr->type && is_index(operands[1]);
    case Kind::If: return operands[0]->type == Scalar::Bool && instr->blocks.size() == 2;
    case Kind::Ballot:
    case Kind::Check:
    case Kind::Report: return operands[0]->type == Scalar::Bool;
    case Kind::For:
        return is_index(operands[0]) && std::ranges::all_of(operands, [&](Value v) { return v->type == instr->type; });
    default: return true;
    }
}

class Verifier {
public:
    explicit Verifier(const Function& function) : function(function), visible(function.size()), open(function.size()) {
        block(function.body);
    }

private:
    const Function& function;
    std::vector<bool> visible;
    std::vector<bool> open;

    void require(bool holds, const Instr* instr, std::string_view rule) const {
        if (holds) return;
        throw Error(fmt::format("error: internal compiler error: in `{}`, `{}` from line {} {}", function.name,
                                instr->kind == Kind::Compute ? name_of(instr->op) : name_of(instr->kind),
                                instr->where.line, rule));
    }

    void block(const Block& instrs) {
        for (const Instr* instr : instrs) {
            for (Value operand : instr->operands)
                require(operand && operand->id < visible.size() &&
                            (operand->kind <= Kind::Table || visible[operand->id]),
                        instr, "uses a value that is not in scope");
            require(is_typed(instr), instr, "has operands of the wrong types");
            if (instr->kind == Kind::Exit) {
                require(instr == instrs.back(), instr, "does not end its block");
                require(!instr->target || open[instr->target->id], instr, "leaves something that it is not in");
            }
            visible[instr->id] = open[instr->id] = true;
            for (const Block& inner : instr->blocks) block(inner);
            open[instr->id] = false;
            if (instr->kind == Kind::For) visible[instr->id] = false;
        }
        for (const Instr* instr : instrs) visible[instr->id] = false;
    }
};

} // namespace

void verify(const Function& function) { const Verifier verifier(function); }

} // namespace krn::ir
