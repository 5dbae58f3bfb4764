#include "compiler/targets/nvptx/pairs.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Transforms/Utils/Local.h>

#include <optional>

namespace krn::codegen::nvptx {
namespace {

using llvm::Value;
using namespace llvm::PatternMatch;

constexpr unsigned deepest = 8;
/// From this f32 on, floats count in ones. So do those of bf16 from 128 on.
constexpr int64_t f32_ones = 0x4b400000;
constexpr uint32_t bf16_ones = 0x4300;

/// `(bytes[index] >> shift & mask) ^ flipped`.
struct Field {
    Value* bytes = nullptr;
    uint64_t index = 0;
    uint64_t shift = 0;
    uint64_t mask = 0xff;
    uint64_t flipped = 0;
};

std::optional<Field> field_of(Value* byte) {
    Field field;
    Value* inner = nullptr;
    uint64_t constant = 0;
    if (!byte->getType()->isIntegerTy(8)) return {};
    if (match(byte, m_Xor(m_Value(inner), m_ConstantInt(constant)))) byte = inner, field.flipped = constant;
    if (match(byte, m_And(m_Value(inner), m_ConstantInt(constant)))) byte = inner, field.mask = constant;
    if (match(byte, m_LShr(m_Value(inner), m_ConstantInt(constant))) && constant < 8)
        byte = inner, field.shift = constant;
    field.mask &= 0xff >> field.shift;
    if (!match(byte, m_ExtractElt(m_Value(field.bytes), m_ConstantInt(field.index)))) return {};
    const unsigned count = llvm::cast<llvm::FixedVectorType>(field.bytes->getType())->getNumElements();
    return count % 4 == 0 && field.index < count ? std::optional(field) : std::nullopt;
}

/// The bits of a bf16 that is a field plus `offset`, found as the top of the f32 with that value.
struct Whole {
    Field field;
    bool is_signed;
    int64_t offset;
};

std::optional<Whole> whole_of(Value* value) {
    Value* wide = nullptr;
    Value* byte = nullptr;
    uint64_t base = 0;
    const auto exact = m_FAdd(m_BitCast(m_AddLike(m_Value(wide), m_ConstantInt(base))), m_SpecificFP(-double{3 << 22}));
    const auto top = m_Trunc(m_LShr(m_BitCast(exact), m_SpecificInt(16)));
    if (!match(value, m_CombineOr(m_BitCast(top), top)) || !wide->getType()->isIntegerTy(32) ||
        !match(wide, m_ZExtOrSExt(m_Value(byte))))
        return {};
    const std::optional<Field> field = field_of(byte);
    if (!field) return {};
    const Whole whole{*field, (field->mask | field->flipped) >= 0x80, static_cast<int64_t>(base) - f32_ones};
    const bool fits =
        whole.is_signed ? llvm::isa<llvm::SExtInst>(wide) && whole.offset == 0 : std::abs(whole.offset) <= 128;
    return fits ? std::optional(whole) : std::nullopt;
}

class Pairer {
public:
    explicit Pairer(llvm::Instruction* before) : b(before) {}

    /// Null if it would only put the two side by side.
    Value* together(Value* low, Value* high, unsigned room = deepest) {
        llvm::Type* type = llvm::FixedVectorType::get(low->getType(), 2);
        if (const auto x = whole_of(low), y = whole_of(high); x && y && x->is_signed == y->is_signed)
            return b.CreateBitCast(wholes(*x, *y), type);
        auto* first = llvm::dyn_cast<llvm::Instruction>(low);
        auto* second = llvm::dyn_cast<llvm::Instruction>(high);
        const auto is_near = [&](const llvm::Instruction* each) {
            return each && each->getParent() == b.GetInsertBlock() && each->hasOneUse();
        };
        if (room == 0 || !is_near(first) || !is_near(second) || !first->isSameOperationAs(second)) return nullptr;
        const auto operand = [&](unsigned k) { return pair(first->getOperand(k), second->getOperand(k), room - 1); };
        switch (first->getOpcode()) {
        case llvm::Instruction::ZExt: {
            const auto x = field_of(first->getOperand(0));
            const auto y = field_of(second->getOperand(0));
            return x && y ? b.CreateBitCast(fields(*x, *y), type) : nullptr;
        }
        case llvm::Instruction::BitCast: {
            llvm::Type* from = first->getOperand(0)->getType();
            Value* inner =
                from->isVectorTy() ? nullptr : together(first->getOperand(0), second->getOperand(0), room - 1);
            return inner ? b.CreateBitCast(inner, type) : nullptr;
        }
        case llvm::Instruction::And:
        case llvm::Instruction::Or:
        case llvm::Instruction::Xor:
        case llvm::Instruction::FAdd:
        case llvm::Instruction::FSub:
        case llvm::Instruction::FMul: {
            Value* left = operand(0);
            return b.CreateBinOp(static_cast<llvm::Instruction::BinaryOps>(first->getOpcode()), left, operand(1));
        }
        default: return nullptr;
        }
    }

private:
    llvm::IRBuilder<> b;

    Value* pair(Value* low, Value* high, unsigned room) {
        if (Value* both = together(low, high, room)) return both;
        Value* half = b.CreateInsertElement(llvm::FixedVectorType::get(low->getType(), 2), low, uint64_t{0});
        return b.CreateInsertElement(half, high, 1);
    }

    /// A word with a field in each half.
    Value* fields(const Field& low, const Field& high) {
        const auto word_of = [&](const Field& field) {
            const unsigned count = llvm::cast<llvm::FixedVectorType>(field.bytes->getType())->getNumElements();
            Value* words = b.CreateBitCast(field.bytes, llvm::FixedVectorType::get(b.getInt32Ty(), count / 4));
            return b.CreateLShr(b.CreateExtractElement(words, field.index / 4), field.shift);
        };
        Value* picked =
            b.CreateIntrinsic(llvm::Intrinsic::nvvm_prmt,
                              {word_of(low), word_of(high), b.getInt32(low.index % 4 | (4 + high.index % 4) << 8)});
        return b.CreateXor(b.CreateAnd(picked, low.mask | high.mask << 16), low.flipped | high.flipped << 16);
    }

    /// The low seven bits go on top of 128. What is then taken away is 256 for a negative byte.
    Value* wholes(const Whole& low, const Whole& high) {
        llvm::Type* type = llvm::FixedVectorType::get(b.getBFloatTy(), 2);
        Value* both = fields(low.field, high.field);
        const auto counted = [&](uint32_t mask) {
            return b.CreateBitCast(b.CreateOr(b.CreateAnd(both, mask * 0x10001), bf16_ones * 0x10001), type);
        };
        const auto excess = [&](const Whole& each) {
            return llvm::ConstantFP::get(b.getBFloatTy(), static_cast<double>(128 - each.offset));
        };
        Value* sum = counted(0x7f);
        return b.CreateFSub(sum,
                            low.is_signed ? counted(0x80) : llvm::ConstantVector::get({excess(low), excess(high)}));
    }
};

} // namespace

void compute_in_pairs(llvm::Function& function) {
    llvm::SmallVector<llvm::WeakTrackingVH> replaced;
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
        Value* low = nullptr;
        Value* high = nullptr;
        if (!match(&instruction,
                   m_InsertElt(m_InsertElt(m_Poison(), m_Value(low), m_Zero()), m_Value(high), m_One())) ||
            low->getType()->getPrimitiveSizeInBits() != 16 ||
            llvm::cast<llvm::FixedVectorType>(instruction.getType())->getNumElements() != 2)
            continue;
        if (Value* both = Pairer(&instruction).together(low, high)) {
            instruction.replaceAllUsesWith(both);
            replaced.emplace_back(&instruction);
        }
    }
    llvm::RecursivelyDeleteTriviallyDeadInstructions(replaced);
}

} // namespace krn::codegen::nvptx
