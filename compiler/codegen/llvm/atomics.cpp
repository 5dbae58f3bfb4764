#include "compiler/codegen/llvm/atomics.hpp"

#include <cmath>

namespace krn::codegen {
namespace {

using ir::AtomicOp;
using llvm::AtomicOrdering;
using llvm::AtomicRMWInst;
using llvm::Value;

AtomicOrdering ordering(ir::Order order, bool reads, bool writes) {
    const bool acquires = reads && (order == ir::Order::Acquire || order == ir::Order::AcquireRelease);
    const bool releases = writes && (order == ir::Order::Release || order == ir::Order::AcquireRelease);
    if (acquires) return releases ? AtomicOrdering::AcquireRelease : AtomicOrdering::Acquire;
    return releases ? AtomicOrdering::Release : AtomicOrdering::Monotonic;
}

AtomicRMWInst::BinOp integer_operation(AtomicOp op, bool is_signed) {
    switch (op) {
    case AtomicOp::Add: return AtomicRMWInst::Add;
    case AtomicOp::Sub: return AtomicRMWInst::Sub;
    case AtomicOp::Min: return is_signed ? AtomicRMWInst::Min : AtomicRMWInst::UMin;
    case AtomicOp::Max: return is_signed ? AtomicRMWInst::Max : AtomicRMWInst::UMax;
    case AtomicOp::And: return AtomicRMWInst::And;
    case AtomicOp::Or: return AtomicRMWInst::Or;
    case AtomicOp::Xor: return AtomicRMWInst::Xor;
    default: return AtomicRMWInst::Xchg;
    }
}

/// Works on integers of the accessed width, or on the word around one where the target has no narrower atomics.
class Atomic {
public:
    Atomic(Arithmetic& arithmetic, const ir::Instr& instr, Value* address, Operands operands)
        : arithmetic(arithmetic), builder(arithmetic.builder), instr(instr), type(accessed_type(instr)),
          address(address), operands(operands), own(builder.getIntNTy(8 * abi::size_of(type))), word(own),
          scope(builder.getContext().getOrInsertSyncScopeID(arithmetic.target.scope(instr.reach))) {
        if (own->getBitWidth() < 32 && !arithmetic.target.native.narrow_atomics) move_to_word();
    }

    Value* emit() {
        const AtomicOp op = instr.atomic;
        if (op == AtomicOp::Load) return value_in(load(ordering(instr.order, true, false)));
        if (shift) return update_in_loop();
        if (op == AtomicOp::Store) {
            builder.CreateAlignedStore(bits_of(operands[0]), address, alignment())
                ->setAtomic(ordering(instr.order, false, true), scope);
            return nullptr;
        }
        if (op == AtomicOp::CompareExchange) {
            Value* expected = bits_of(operands[0]);
            return value_in(swap(expected, bits_of(operands[1])));
        }
        const bool adds = op == AtomicOp::Add || op == AtomicOp::Sub;
        if (!abi::is_float(type) || !(adds || op == AtomicOp::Min || op == AtomicOp::Max))
            return value_in(modify(integer_operation(op, abi::is_signed(type)), bits_of(operands[0])));
        // No chip's float minimum lets NaN win.
        if (!adds || !operands[0]->getType()->isFloatingPointTy() || !arithmetic.target.adds_atomically(type))
            return update_in_loop();
        return modify(AtomicRMWInst::FAdd, op == AtomicOp::Add ? operands[0] : builder.CreateFNeg(operands[0]));
    }

private:
    Arithmetic& arithmetic;
    Builder& builder;
    const ir::Instr& instr;
    Scalar type;
    Value* address;
    Operands operands;
    llvm::IntegerType* own;
    llvm::IntegerType* word;
    llvm::SyncScope::ID scope;
    Value* shift = nullptr; ///< Where the value lies in a wider word.

    void move_to_word() {
        word = builder.getInt32Ty();
        Value* offset = builder.CreateAnd(builder.CreatePtrToInt(address, builder.getInt64Ty()), 3);
        address = builder.CreatePtrAdd(address, builder.CreateNeg(offset));
        shift = builder.CreateShl(builder.CreateTrunc(offset, word), 3);
    }

    llvm::Align alignment() const { return llvm::Align(word->getBitWidth() / 8); }

    Value* bits_of(Value* value) { return builder.CreateBitCast(arithmetic.to_memory(value, type), own); }

    Value* bits_in(Value* whole) { return shift ? builder.CreateTrunc(builder.CreateLShr(whole, shift), own) : whole; }

    Value* value_of(Value* bits) {
        return arithmetic.from_memory(builder.CreateBitCast(bits, arithmetic.memory_type_of(type)), type);
    }

    Value* value_in(Value* whole) { return value_of(bits_in(whole)); }

    Value* load(AtomicOrdering order) {
        llvm::LoadInst* loaded = builder.CreateAlignedLoad(word, address, alignment());
        loaded->setAtomic(order, scope);
        return loaded;
    }

    Value* modify(AtomicRMWInst::BinOp op, Value* value) {
        return builder.CreateAtomicRMW(op, address, value, alignment(), ordering(instr.order, true, true), scope);
    }

    Value* swap(Value* expected, Value* desired) {
        Value* pair =
            builder.CreateAtomicCmpXchg(address, expected, desired, alignment(), ordering(instr.order, true, true),
                                        ordering(instr.order, true, false), scope);
        return builder.CreateExtractValue(pair, 0);
    }

    Value* updated(Value* old) {
        Value* given = bits_of(operands.back());
        const auto combine = [&](Op op) {
            Value* result = arithmetic.compute(op, type, {value_of(old), operands[0]});
            if (!abi::is_float(type) || arithmetic.target.job.settings.floats != abi::FloatMode::Portable)
                return bits_of(result);
            return builder.CreateSelect(arithmetic.compute(Op::IsNan, type, {result}),
                                        llvm::ConstantInt::get(own, abi::round_to(type, NAN)), bits_of(result));
        };
        switch (instr.atomic) {
        case AtomicOp::Add: return combine(Op::Add);
        case AtomicOp::Sub: return combine(Op::Sub);
        case AtomicOp::Min: return combine(Op::Min);
        case AtomicOp::Max: return combine(Op::Max);
        case AtomicOp::And: return builder.CreateAnd(old, given);
        case AtomicOp::Or: return builder.CreateOr(old, given);
        case AtomicOp::Xor: return builder.CreateXor(old, given);
        case AtomicOp::CompareExchange:
            return builder.CreateSelect(builder.CreateICmpEQ(old, bits_of(operands[0])), given, old);
        default: return given;
        }
    }

    Value* update_in_loop() {
        llvm::BasicBlock* before = builder.GetInsertBlock();
        const auto new_block = [&](const char* name) {
            return llvm::BasicBlock::Create(builder.getContext(), name, before->getParent());
        };
        llvm::BasicBlock* retry = new_block("atomic.retry");
        llvm::BasicBlock* attempt = new_block("atomic.swap");
        llvm::BasicBlock* done = new_block("atomic.done");
        Value* first = load(AtomicOrdering::Monotonic);
        builder.CreateBr(retry);

        builder.SetInsertPoint(retry);
        llvm::PHINode* seen = builder.CreatePHI(word, 2);
        seen->addIncoming(first, before);
        Value* old = bits_in(seen);
        Value* desired = updated(old);
        if (shift) {
            Value* change = builder.CreateZExt(builder.CreateXor(old, desired), word);
            desired = builder.CreateXor(seen, builder.CreateShl(change, shift));
        }
        // Most attempts at a minimum or maximum change nothing, and then need not contend for the word.
        const bool extreme = instr.atomic == AtomicOp::Min || instr.atomic == AtomicOp::Max;
        if (extreme && instr.order == ir::Order::Relaxed)
            builder.CreateCondBr(builder.CreateICmpEQ(desired, seen), done, attempt);
        else
            builder.CreateBr(attempt);

        builder.SetInsertPoint(attempt);
        Value* found = swap(seen, desired);
        seen->addIncoming(found, attempt);
        builder.CreateCondBr(builder.CreateICmpEQ(found, seen), done, retry);

        builder.SetInsertPoint(done);
        return instr.atomic == AtomicOp::Store ? nullptr : value_of(old);
    }
};

} // namespace

Scalar accessed_type(const ir::Instr& instr) {
    const bool stores =
        instr.kind == ir::Kind::Store || (instr.kind == ir::Kind::Atomic && instr.atomic == AtomicOp::Store);
    if (stores) return instr.operands.back()->type;
    return instr.results.empty() ? instr.type : instr.results[0];
}

Value* emit_atomic(Arithmetic& arithmetic, const ir::Instr& instr, Value* address, Operands operands) {
    return Atomic(arithmetic, instr, address, operands).emit();
}

void emit_fence(Builder& builder, const Target& target, ir::Order order, ir::Reach reach) {
    if (order == ir::Order::Relaxed) return;
    builder.CreateFence(ordering(order, true, true), builder.getContext().getOrInsertSyncScopeID(target.scope(reach)));
}

} // namespace krn::codegen
