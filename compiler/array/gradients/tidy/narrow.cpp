// A gradient that stays in memory has 32 bits. Where each reader rounds it to 16, its writer may as well.
#include "compiler/array/gradients/steps/building.hpp"
#include "compiler/array/gradients/tidy/tidy.hpp"

namespace krn::array {
namespace {

/// For each root that is only stored to and loaded from, the 16-bit type that all its loads are cast to.
std::unordered_map<Value, Scalar> find_rounded(const Kernel& kernel) {
    std::unordered_map<Value, Scalar> types;
    const auto note = [&](Value root, Scalar type) {
        Scalar& known = types.try_emplace(root, type).first->second;
        if (known != type) known = Scalar::Void;
    };
    ir::walk(kernel.host.body, [&](const Instr* instr) {
        const bool rounds = instr->is(Op::Cast) && (instr->type == Scalar::F16 || instr->type == Scalar::BF16);
        const bool only_moves = instr->kind == Kind::Array || instr->kind == Kind::Load || instr->kind == Kind::Store ||
                                instr->kind == Kind::Zero;
        for (Value operand : instr->operands) {
            if (operand->kind == Kind::Load) note(operand->operands[0], rounds ? instr->type : Scalar::Void);
            if (operand->kind == Kind::Allocate && !only_moves) note(operand, Scalar::Void);
        }
    });
    std::erase_if(types, [&](const auto& each) {
        const auto& [pointer, type] = each;
        if (type == Scalar::Void || pointer->kind != Kind::Allocate) return true;
        const Root& root = kernel.roots.at(pointer);
        return !root.made_by_compiler || root.packing.leaves.size() != 1 ||
               root.packing.leaves[0].type != Scalar::F32 || root.packing.bytes != abi::size_of(Scalar::F32);
    });
    return types;
}

void narrow(Kernel& kernel, Block& block, const std::unordered_map<Value, Scalar>& types,
            std::unordered_map<Value, Value>& replaced) {
    for (size_t k = 0; k < block.size(); ++k) {
        Instr* instr = block[k];
        for (Value& operand : instr->operands)
            if (const auto found = replaced.find(operand); found != replaced.end()) operand = found->second;
        for (Block& inner : instr->blocks) narrow(kernel, inner, types, replaced);
        if (instr->operands.empty()) continue;
        if (types.contains(instr)) {
            instr->operands.back() = kernel.host.constant(Scalar::I64, abi::size_of(types.at(instr)));
            kernel.roots.at(instr).packing = Packing::of(types.at(instr));
        }
        Value first = instr->operands[0];
        if (instr->is(Op::Cast) && first->kind == Kind::Load && types.contains(first->operands[0]))
            replaced[instr] = first;
        if (!types.contains(first)) continue;
        if (instr->kind == Kind::Load) instr->type = types.at(first);
        if (instr->kind != Kind::Store) continue;
        // An assignment ends with its stores.
        auto place = block.begin() + static_cast<ptrdiff_t>(k++);
        while (place != block.begin() && place[-1]->kind == Kind::Store) --place;
        instr->operands[2] = kernel.host.create(Kind::Compute, types.at(first), {instr->operands[2]}, instr->where);
        instr->operands[2]->op = Op::Cast;
        block.insert(place, instr->operands[2]);
    }
}

} // namespace

void narrow_memory(Kernel& kernel) {
    const std::unordered_map<Value, Scalar> types = find_rounded(kernel);
    std::unordered_map<Value, Value> replaced;
    if (!types.empty()) narrow(kernel, kernel.host.body, types, replaced);
}

} // namespace krn::array
