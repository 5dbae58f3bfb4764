// Devices differ in the sign and payload of the NaNs that their arithmetic makes. Here each becomes the same quiet NaN,
// but only where its bits could be seen. A NaN that is only moved keeps its bits.
#include "compiler/ir/builder.hpp"
#include "compiler/passes/passes.hpp"

#include <cmath>
#include <span>
#include <unordered_set>

namespace krn::passes {

using namespace ir;

namespace {

bool is_arithmetic(const Instr* instr) {
    return instr->kind == Kind::Compute && instr->op != Op::Select && instr->op != Op::Bitcast;
}

/// What the instruction hands its floats on to unchanged, if anything. A Variable stands for what it holds.
const Instr* receiver(const Instr* instr) {
    if (instr->kind == Kind::Set) return instr->operands[0];
    return instr->is(Op::Select) || instr->kind == Kind::Shuffle || instr->kind == Kind::Get ? instr : nullptr;
}

abi::Bits quiet_nan(Scalar type) { return abi::round_to(type, std::nan("")); }

bool has_own_bits(const Instr* instr) {
    if (!abi::is_float(instr->type)) return false;
    if (instr->kind == Kind::Constant)
        return std::isnan(abi::to_double(instr->type, instr->number)) && instr->number != quiet_nan(instr->type);
    const bool is_foreign = instr->kind == Kind::Extract && instr->operands[0]->kind == Kind::Extern;
    return !is_arithmetic(instr) && !is_foreign && !receiver(instr) && instr->kind != Kind::Variable;
}

class Settler {
public:
    explicit Settler(Function& function) : b(function) {
        std::unordered_map<const Instr*, std::vector<const Instr*>> flows;
        std::vector<const Instr*> work;
        walk(function.body, [&](const Instr* instr) {
            for (Value operand : instr->operands) {
                if (has_own_bits(operand)) work.push_back(operand);
                if (receiver(instr) && abi::is_float(operand->type)) flows[operand].push_back(receiver(instr));
            }
        });
        while (!work.empty()) {
            const Instr* next = work.back();
            work.pop_back();
            if (settled.insert(next).second) work.insert(work.end(), flows[next].begin(), flows[next].end());
        }
    }

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* instr : block) {
                b.where = instr->where;
                for (Value& operand : seen_operands(instr))
                    if (abi::is_float(operand->type) && !settled.contains(operand) && operand->kind != Kind::Constant)
                        operand = settle(operand);
                for (Block& inner : instr->blocks) rebuild(inner);
                b.append(instr);
            }
        });
        block = std::move(rebuilt);
    }

private:
    Builder b;
    /// The values that may have been moved from memory or from an integer, and whose bits must therefore stay.
    std::unordered_set<const Instr*> settled;

    std::span<Value> seen_operands(Instr* instr) const {
        if (instr->is(Op::Copysign)) return std::span(instr->operands).subspan(1);
        if (is_arithmetic(instr) || (receiver(instr) && !settled.contains(receiver(instr)))) return {};
        return instr->operands;
    }

    Value settle(Value value) {
        const unsigned bytes = abi::size_of(value->type);
        const Scalar bits = bytes == 2 ? Scalar::U16 : bytes == 4 ? Scalar::U32 : Scalar::U64;
        Value is_nan = b.compute(Op::IsNan, {value});
        Value picked =
            b.select(is_nan, b.function.constant(bits, quiet_nan(value->type)), b.convert(Op::Bitcast, value, bits));
        return b.convert(Op::Bitcast, picked, value->type);
    }
};

} // namespace

void settle_nans(Function& function) { Settler(function).rebuild(function.body); }

} // namespace krn::passes
