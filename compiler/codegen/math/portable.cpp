// libclc's functions are not linked, but transcribed an instruction at a time. That takes away all the freedom that
// they leave to a back end, makes them work on vectors, and keeps to the instructions that every target takes.
#include "compiler/codegen/math/portable.hpp"

#include "compiler/codegen/llvm/arithmetic.hpp"
#include "compiler/codegen/llvm/math_library.hpp"
#include "compiler/codegen/math/exponential.hpp"
#include "compiler/codegen/math/libclc.hpp"
#include "runtime/abi/traits.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IntrinsicInst.h>

namespace krn::codegen {
namespace {

using llvm::Instruction;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

/// A block of more instructions is skipped where no lane needs it. Shorter ones always run.
constexpr size_t longest_unguarded = 24;
/// A function of more instructions is called, since a copy for each use would take long to compile.
constexpr size_t longest_inlined = 130;
constexpr unsigned global_space = 1;

[[noreturn]] void refuse(const Instruction& instruction) {
    std::string text;
    llvm::raw_string_ostream(text) << instruction;
    fail_internally("cannot transcribe libclc's `" + text + "`");
}

Scalar scalar_of(const llvm::Type* type, bool is_signed = false) {
    if (type->isFloatingPointTy()) return type->isFloatTy() ? Scalar::F32 : Scalar::F64;
    switch (type->getIntegerBitWidth()) {
    case 1: return Scalar::Bool;
    case 8: return is_signed ? Scalar::I8 : Scalar::U8;
    case 16: return is_signed ? Scalar::I16 : Scalar::U16;
    case 32: return is_signed ? Scalar::I32 : Scalar::U32;
    default: return is_signed ? Scalar::I64 : Scalar::U64;
    }
}

/// Every lane goes through the blocks in one order, and a phi picks by the way that the lane would have come.
class Transcriber {
public:
    Transcriber(Target& target, llvm::Function& original, llvm::Function& copy)
        : original(original), copy(copy), b(llvm::BasicBlock::Create(copy.getContext(), "", &copy)),
          arithmetic(b, target), on_host(target.job.settings.target.traits().runs_on_host) {}

    void run() {
        // Lanes that are switched off may hold anything.
        for (llvm::Argument& argument : original.args()) {
            Value* own = copy.getArg(argument.getArgNo());
            values[&argument] = on_host ? b.CreateFreeze(own) : own;
        }
        for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal(&original)) transcribe(*block);
        b.CreateRet(result);
    }

private:
    llvm::Function& original;
    llvm::Function& copy;
    Builder b;
    Arithmetic arithmetic;
    const bool on_host;
    llvm::DenseMap<const Value*, Value*> values; ///< For a pointer, its offset in bytes from the start of its table.
    llvm::DenseMap<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>, Value*> edges;
    Value* result = nullptr;

    llvm::Type* shaped(llvm::Type* type) const { return copy.getReturnType()->getWithNewType(type); }
    Value* number(llvm::Type* type, uint64_t value) const { return llvm::ConstantInt::get(shaped(type), value); }

    Value* of(Value* value) {
        if (llvm::isa<llvm::GlobalVariable>(value)) return number(b.getInt32Ty(), 0);
        auto* constant = llvm::dyn_cast<llvm::Constant>(value);
        if (!constant) return values.at(value);
        if (llvm::isa<llvm::UndefValue>(constant)) return llvm::Constant::getNullValue(shaped(value->getType()));
        const auto* vector = llvm::dyn_cast<llvm::VectorType>(copy.getReturnType());
        return vector ? llvm::ConstantVector::getSplat(vector->getElementCount(), constant) : constant;
    }

    void transcribe(llvm::BasicBlock& block) {
        Value* reached = number(b.getInt1Ty(), block.isEntryBlock());
        for (const llvm::BasicBlock* before : llvm::predecessors(&block)) {
            if (!edges.contains({before, &block})) refuse(*before->getTerminator());
            reached = b.CreateOr(edges.at({before, &block}), reached);
        }
        for (llvm::PHINode& phi : block.phis()) {
            Value* picked = of(phi.getIncomingValue(0));
            for (unsigned k = 1; k < phi.getNumIncomingValues(); ++k)
                picked =
                    b.CreateSelect(edges.at({phi.getIncomingBlock(k), &block}), of(phi.getIncomingValue(k)), picked);
            values[&phi] = picked;
        }
        const auto body = llvm::make_range(block.getFirstNonPHIIt(), block.getTerminator()->getIterator());
        const bool is_guarded = !block.isEntryBlock() && block.size() > longest_unguarded &&
                                !llvm::isa<llvm::ReturnInst>(block.getTerminator());
        llvm::BasicBlock* before = b.GetInsertBlock();
        llvm::BasicBlock* after = is_guarded ? add_guard(reached) : nullptr;
        for (Instruction& instruction : body) {
            Value* made = transcribe(instruction);
            values[&instruction] = made;
        }
        if (after) {
            llvm::BasicBlock* inner = b.GetInsertBlock();
            b.CreateBr(after);
            b.SetInsertPoint(after);
            for (Instruction& instruction : body) {
                const auto is_later = [&](const llvm::User* user) {
                    return llvm::cast<Instruction>(user)->getParent() != &block || user == block.getTerminator();
                };
                if (llvm::none_of(instruction.users(), is_later)) continue;
                Value*& made = values[&instruction];
                llvm::PHINode* phi = b.CreatePHI(made->getType(), 2);
                phi->addIncoming(made, inner);
                phi->addIncoming(llvm::Constant::getNullValue(made->getType()), before);
                made = phi;
            }
        }
        leave(*block.getTerminator(), reached);
    }

    /// Goes on in a block that runs if any lane is `reached`, and returns the one after it.
    llvm::BasicBlock* add_guard(Value* reached) {
        auto* inner = llvm::BasicBlock::Create(copy.getContext(), "", &copy);
        auto* after = llvm::BasicBlock::Create(copy.getContext(), "", &copy);
        b.CreateCondBr(reached->getType()->isVectorTy() ? b.CreateOrReduce(reached) : reached, inner, after);
        b.SetInsertPoint(inner);
        return after;
    }

    void leave(Instruction& exit, Value* reached) {
        const auto go = [&](const llvm::BasicBlock* to, Value* if_so) {
            Value*& edge = edges[{exit.getParent(), to}];
            edge = edge ? b.CreateOr(edge, if_so) : if_so;
        };
        const auto split = [&](const llvm::BasicBlock* to, Value* condition) {
            go(to, b.CreateAnd(condition, reached));
            reached = b.CreateAnd(b.CreateNot(condition), reached);
        };
        if (const auto* branch = llvm::dyn_cast<llvm::BranchInst>(&exit)) {
            if (branch->isConditional()) split(branch->getSuccessor(0), of(branch->getCondition()));
            go(branch->getSuccessor(branch->getNumSuccessors() - 1), reached);
        } else if (auto* choice = llvm::dyn_cast<llvm::SwitchInst>(&exit)) {
            for (const auto& each : choice->cases())
                split(each.getCaseSuccessor(), b.CreateICmpEQ(of(choice->getCondition()), of(each.getCaseValue())));
            go(choice->getDefaultDest(), reached);
        } else if (llvm::isa<llvm::ReturnInst>(exit)) {
            Value* own = of(exit.getOperand(0));
            result = result ? b.CreateSelect(reached, own, result) : own;
        }
    }

    Value* transcribe(Instruction& instruction) {
        const auto operand = [&](unsigned k) { return of(instruction.getOperand(k)); };
        llvm::Type* type = instruction.getType();
        const auto shift = [&](Op op, bool is_signed) -> Value* {
            return arithmetic.compute(op, scalar_of(type, is_signed), {operand(0), operand(1)});
        };
        const unsigned code = instruction.getOpcode();
        switch (code) {
        case Instruction::Shl: return shift(Op::Shl, false);
        case Instruction::LShr: return shift(Op::Shr, false);
        case Instruction::AShr: return shift(Op::Shr, true);
        case Instruction::FNeg: return b.CreateFNeg(operand(0));
        case Instruction::Select: return b.CreateSelect(operand(0), operand(1), operand(2));
        case Instruction::FPToSI:
        case Instruction::FPToUI:
            return arithmetic.cast(operand(0), scalar_of(instruction.getOperand(0)->getType()),
                                   scalar_of(type, code == Instruction::FPToSI));
        case Instruction::ICmp:
        case Instruction::FCmp:
            return b.CreateCmp(llvm::cast<llvm::CmpInst>(instruction).getPredicate(), operand(0), operand(1));
        case Instruction::GetElementPtr: return offset_of(llvm::cast<llvm::GetElementPtrInst>(instruction));
        case Instruction::Load: return look_up(llvm::cast<llvm::LoadInst>(instruction));
        case Instruction::Call: return call(llvm::cast<llvm::CallInst>(instruction));
        default: break;
        }
        if (instruction.isCast())
            return b.CreateCast(static_cast<Instruction::CastOps>(code), operand(0), shaped(type));
        if (!instruction.isBinaryOp() ||
            (instruction.isIntDivRem() && !llvm::isa<llvm::Constant>(instruction.getOperand(1))))
            refuse(instruction);
        return b.CreateBinOp(static_cast<Instruction::BinaryOps>(code), operand(0), operand(1));
    }

    Value* call(llvm::CallInst& call) {
        llvm::SmallVector<Value*, 3> operands;
        for (Value* argument : call.args()) operands.push_back(of(argument));
        llvm::Type* type = call.getArgOperand(0)->getType();
        const auto as = [&](Op op, bool is_signed = false) {
            return arithmetic.compute(op, scalar_of(type, is_signed), Operands(operands).take_front(abi::arity_of(op)));
        };
        switch (call.getIntrinsicID()) {
        case intrinsic::assume: return nullptr;
        case intrinsic::fma:
        case intrinsic::fmuladd: return as(Op::Fma);
        case intrinsic::fabs: return as(Op::Abs);
        case intrinsic::copysign: return as(Op::Copysign);
        case intrinsic::sqrt: return as(Op::Sqrt);
        case intrinsic::floor: return as(Op::Floor);
        case intrinsic::trunc: return as(Op::Trunc);
        case intrinsic::rint: return as(Op::Round);
        case intrinsic::minimumnum: return as(Op::FMin);
        case intrinsic::maximumnum: return as(Op::FMax);
        case intrinsic::abs: return as(Op::Abs, true);
        case intrinsic::smin: return as(Op::Min, true);
        case intrinsic::smax: return as(Op::Max, true);
        case intrinsic::umin: return as(Op::Min);
        case intrinsic::umax: return as(Op::Max);
        case intrinsic::ctlz: return as(Op::Clz);
        case intrinsic::fshl: {
            const unsigned width = type->getIntegerBitWidth();
            Value* amount = b.CreateAnd(operands[2], width - 1);
            Value* high = b.CreateShl(operands[0], amount);
            Value* rest = b.CreateSub(number(type, width), amount);
            return b.CreateOr(high, arithmetic.compute(Op::Shr, scalar_of(type), {operands[1], rest}));
        }
        case intrinsic::is_fpclass:
            return is_among(operands[0], llvm::cast<llvm::ConstantInt>(call.getArgOperand(1))->getZExtValue());
        default: refuse(call);
        }
    }

    /// The bits of each class of floats are a range of integers. Both kinds of NaN count as one.
    Value* is_among(Value* x, uint64_t classes) {
        const llvm::fltSemantics& format = x->getType()->getScalarType()->getFltSemantics();
        const uint64_t infinity = llvm::APFloat::getInf(format).bitcastToAPInt().getZExtValue();
        const uint64_t normal = llvm::APFloat::getSmallestNormalized(format).bitcastToAPInt().getZExtValue();
        llvm::Type* integer = b.getIntNTy(x->getType()->getScalarSizeInBits());
        const uint64_t sign = uint64_t{1} << (integer->getIntegerBitWidth() - 1);
        struct Range {
            llvm::FPClassTest positive, negative;
            uint64_t first, past;
        };
        const Range ranges[] = {{llvm::fcPosZero, llvm::fcNegZero, 0, 1},
                                {llvm::fcPosSubnormal, llvm::fcNegSubnormal, 1, normal},
                                {llvm::fcPosNormal, llvm::fcNegNormal, normal, infinity},
                                {llvm::fcPosInf, llvm::fcNegInf, infinity, infinity + 1},
                                {llvm::fcNan, llvm::fcNan, infinity + 1, sign}};
        Value* bits = b.CreateBitCast(x, shaped(integer));
        Value* found = number(b.getInt1Ty(), 0);
        for (const auto& [positive, negative, first, past] : ranges) {
            for (const auto& [wanted, start] : {std::pair(positive, first), std::pair(negative, first + sign)}) {
                if ((classes & wanted) == 0) continue;
                Value* beyond = b.CreateSub(bits, number(integer, start));
                found = b.CreateOr(b.CreateICmpULT(beyond, number(integer, past - first)), found);
            }
        }
        return found;
    }

    Value* offset_of(llvm::GetElementPtrInst& address) {
        llvm::SmallMapVector<Value*, llvm::APInt, 4> terms;
        const llvm::DataLayout& layout = original.getDataLayout();
        const unsigned width = layout.getIndexTypeSizeInBits(address.getType());
        llvm::APInt constant(width, 0);
        if (!address.collectOffset(layout, width, terms, constant)) refuse(address);
        llvm::Type* i32 = b.getInt32Ty();
        const auto narrowed = [&](const llvm::APInt& wide) { return number(i32, wide.extractBitsAsZExtValue(32, 0)); };
        Value* offset = b.CreateAdd(of(address.getPointerOperand()), narrowed(constant));
        for (const auto& [index, scale] : terms)
            offset = b.CreateAdd(offset, b.CreateMul(b.CreateSExtOrTrunc(of(index), shaped(i32)), narrowed(scale)));
        return offset;
    }

    /// The table is made anew with an element for each offset that the load may have, since some are not aligned.
    Value* look_up(llvm::LoadInst& load) {
        Value* start = load.getPointerOperand();
        while (auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(start)) start = address->getPointerOperand();
        auto* source = llvm::dyn_cast<llvm::GlobalVariable>(start);
        if (!source || !source->hasInitializer()) refuse(load);
        const llvm::DataLayout& layout = original.getDataLayout();
        llvm::Type* type = load.getType();
        const uint64_t bytes = layout.getTypeStoreSize(type);
        const uint64_t step = std::min(bytes, load.getAlign().value());
        const uint64_t count = (layout.getTypeStoreSize(source->getValueType()) - bytes) / step + 1;
        const std::string name =
            ("krn_" + source->getName() + "_" + llvm::Twine(bytes) + "_" + llvm::Twine(step)).str();
        llvm::GlobalVariable* table = copy.getParent()->getNamedGlobal(name);
        if (!table) {
            std::vector<llvm::Constant*> elements;
            for (uint64_t k = 0; k < count; ++k)
                elements.push_back(
                    llvm::ConstantFoldLoadFromConst(source->getInitializer(), type, llvm::APInt(64, k * step), layout));
            auto* array = llvm::ArrayType::get(type, count);
            table = new llvm::GlobalVariable(*copy.getParent(), array, true, llvm::GlobalValue::InternalLinkage,
                                             llvm::ConstantArray::get(array, elements), name, nullptr,
                                             llvm::GlobalValue::NotThreadLocal, on_host ? 0 : global_space);
            table->setAlignment(llvm::Align(bytes));
        }
        // It looks up values that it then does not pick, with any index at all.
        Value* index = b.CreateLShr(of(load.getPointerOperand()), llvm::Log2_64(step));
        index = arithmetic.compute(Op::Min, Scalar::U32, {index, number(b.getInt32Ty(), count - 1)});
        Value* address = b.CreateGEP(type, table, index);
        if (index->getType()->isVectorTy()) return b.CreateMaskedGather(shaped(type), address, llvm::Align(bytes));
        return b.CreateAlignedLoad(type, address, llvm::Align(bytes));
    }
};

/// Calls the module's function of this name, for operands of this shape. The first call has `write` fill it.
Value* call_own(Builder& builder, const std::string& name, Operands operands,
                llvm::function_ref<void(llvm::Function&)> write) {
    llvm::Function& caller = *builder.GetInsertBlock()->getParent();
    llvm::Module& module = *caller.getParent();
    llvm::Type* type = operands[0]->getType();
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
    const std::string own_name = name + (vector ? std::to_string(vector->getNumElements()) : "");
    llvm::Function* function = module.getFunction(own_name);
    if (!function) {
        const llvm::SmallVector<llvm::Type*, 2> parameters(operands.size(), type);
        function = llvm::Function::Create(llvm::FunctionType::get(type, parameters, false),
                                          llvm::Function::InternalLinkage, own_name, module);
        // It decides in which registers a core passes vectors.
        if (const llvm::Attribute width = caller.getFnAttribute("prefer-vector-width"); width.isValid())
            function->addFnAttr(width);
        function->setDoesNotAccessMemory();
        function->setDoesNotThrow();
        function->setWillReturn();
        write(*function);
        const bool is_long = function->getInstructionCount() > longest_inlined;
        function->addFnAttr(is_long ? llvm::Attribute::NoInline : llvm::Attribute::AlwaysInline);
    }
    return builder.CreateCall(function, operands);
}

Value* call_transcribed(Builder& builder, Target& target, Op op, Operands operands) {
    const std::string name = opencl_name(c_name(op), operands);
    return call_own(builder, "krn" + name, operands, [&](llvm::Function& copy) {
        const std::unique_ptr<llvm::Module> library = llvm::cantFail(
            llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(embedded_libclc(), "libclc"), copy.getContext()));
        llvm::Function* original = library->getFunction(name);
        if (!original) fail_internally("libclc has no " + name);
        llvm::cantFail(original->materialize());
        Transcriber(target, *original, copy).run();
    });
}

} // namespace

Value* portable_math(Builder& builder, Target& target, Op op, Operands operands) {
    if (op == Op::Exp && operands[0]->getType()->getScalarType()->isFloatTy()) return exp_f32(builder, operands[0]);
    return call_own(builder, "krn_repaired" + opencl_name(c_name(op), operands), operands, [&](llvm::Function& whole) {
        Builder inner(llvm::BasicBlock::Create(whole.getContext(), "", &whole));
        const llvm::SmallVector<Value*, 2> own(llvm::make_pointer_range(whole.args()));
        inner.CreateRet(with_repairs(
            inner, op, own, [&](Op each, Operands given) { return call_transcribed(inner, target, each, given); }));
    });
}

} // namespace krn::codegen
