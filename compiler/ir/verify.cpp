#include "compiler/ir/verify.hpp"

#include <krn/error.hpp>

#include <algorithm>
#include <fmt/format.h>

namespace krn::ir {
namespace {

bool is_index(Value value) { return value->type == Scalar::I32 || value->type == Scalar::I64; }

bool has_its_operands(const Instr* instr) {
    const size_t count = instr->operands.size();
    switch (instr->kind) {
    case Kind::Compute: return count == abi::arity_of(instr->op);
    case Kind::Extract:
    case Kind::Shared:
    case Kind::Alloc:
    case Kind::Ballot:
    case Kind::If:
    case Kind::Zero:
    case Kind::Release: return count == 1;
    case Kind::Get:
    case Kind::Load:
    case Kind::Address:
    case Kind::Prefetch:
    case Kind::Shuffle: return count == 2;
    case Kind::Product: return count == 2 || count == 4;
    case Kind::Set:
    case Kind::For:
    case Kind::Assume: return count == 3;
    case Kind::Atomic:
        return count == (instr->atomic == AtomicOp::Load ? 2U : instr->atomic == AtomicOp::CompareExchange ? 4U : 3U);
    case Kind::Check:
    case Kind::Report:
    case Kind::Element:
    case Kind::Subscript: return count >= 1;
    case Kind::ClusterStart: return count >= 2;
    case Kind::ClusterSend: return count == 6;
    case Kind::ClusterWait: return count == 0 || count == 2;
    case Kind::Detach: return count == 1 || count == 2;
    case Kind::Input: return count <= 1;
    case Kind::Backward:
    case Kind::Tangent:
    case Kind::KernelRule:
        return count >= 2 * instr->results.size() &&
               std::ranges::all_of(instr->operands, [](Value operand) { return operand->kind == Kind::Array; });
    case Kind::Array: return count >= 2 && count % 2 == 0;
    case Kind::Snapshot:
    case Kind::Store:
    case Kind::Launch: return count >= 3;
    default: return true;
    }
}

bool has_its_blocks(const Instr* instr) {
    if (instr->kind == Kind::Stage) return !instr->blocks.empty();
    const bool has_two = instr->kind == Kind::If || instr->kind == Kind::Rule || instr->kind == Kind::KernelRule;
    return instr->blocks.size() == (has_two ? 2U : effect_of(instr->kind) == Effect::Structured);
}

bool operation_is_typed(const Instr* instr) {
    const Values& operands = instr->operands;
    const Scalar first = operands[0]->type;
    // The host may move a pointer on by some bytes.
    if (instr->op == Op::Add && first == Scalar::Pointer)
        return instr->type == first && operands[1]->type == Scalar::I64;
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
    case Kind::Prefetch:
    case Kind::Address: return operands[0]->type == Scalar::Pointer && is_index(operands[1]);
    case Kind::Shuffle: return operands[0]->type == instr->type && is_index(operands[1]);
    case Kind::If:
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
    Verifier(const Function& function, const Supplier& supplied)
        : supplied(supplied), visible(function.size()), open(function.size()) {}

    std::optional<Breach> check(const Block& block) {
        for (const Instr* instr : block) {
            if (const std::string_view rule = broken_rule(instr, block); !rule.empty()) return Breach{instr, rule};
            visible[instr->id] = open[instr->id] = true;
            for (size_t k = 0; k < instr->blocks.size(); ++k) {
                const Values arguments = supplied ? supplied(instr, k) : Values();
                for (Value argument : arguments) visible[argument->id] = true;
                if (const auto breach = check(instr->blocks[k])) return breach;
                for (Value argument : arguments) visible[argument->id] = false;
            }
            open[instr->id] = false;
            if (instr->kind == Kind::For) visible[instr->id] = false;
        }
        for (const Instr* instr : block) visible[instr->id] = false;
        return std::nullopt;
    }

private:
    const Supplier& supplied;
    std::vector<bool> visible;
    std::vector<bool> open;

    std::string_view broken_rule(const Instr* instr, const Block& block) const {
        if (instr->kind <= Kind::Table || instr->kind == Kind::Argument) return "belongs in no block";
        for (Value operand : instr->operands)
            if (!operand || operand->id >= visible.size() || (operand->kind > Kind::Table && !visible[operand->id]))
                return "uses a value that is not in scope";
        if (!has_its_operands(instr)) return "has the wrong number of operands";
        if (!has_its_blocks(instr)) return "has the wrong number of blocks";
        if (!is_typed(instr)) return "has operands of the wrong types";
        if (instr->kind == Kind::Extern && !instr->callee) return "names no function";
        if (instr->kind != Kind::Exit) return {};
        if (instr != block.back()) return "does not end its block";
        return !instr->target || open[instr->target->id] ? "" : "leaves something that it is not in";
    }
};

} // namespace

std::string Breach::message() const {
    return fmt::format("`{}` {}", instr->kind == Kind::Compute ? name_of(instr->op) : name_of(instr->kind), rule);
}

std::optional<Breach> find_breach(const Function& function, const Supplier& supplied) {
    return Verifier(function, supplied).check(function.body);
}

void blame_compiler(const Function& function, const Breach& breach) {
    throw abi::error_at("internal", {},
                        fmt::format("internal compiler error: in `{}`, from line {}, {}", function.name,
                                    breach.instr->where.line, breach.message()));
}

void verify(const Function& function) {
    if (const auto breach = find_breach(function)) blame_compiler(function, *breach);
}

} // namespace krn::ir
