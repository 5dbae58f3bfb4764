#include "compiler/targets/cpu/simd/simd.hpp"

#include "compiler/codegen/llvm/source_lines.hpp"
#include "compiler/targets/cpu/simd/control.hpp"
#include "compiler/targets/cpu/simd/group.hpp"
#include "runtime/abi/targets/cpu.hpp"

#include <llvm/IR/ConstantRange.h>
#include <llvm/IR/Module.h>

namespace krn::codegen::simd {
namespace {

/// The parameters of an `abi::cpu::Entry`. The function that it calls takes the shared memory in place of the
/// arguments, and then each argument.
enum Position : unsigned { Arguments = 0, Shared = 0, Launch, Scratch, FirstX, EndX, Y, Z, FirstParameter };

llvm::Function* declare(Subgroup& subgroup, const std::string& name, llvm::ArrayRef<llvm::Type*> more) {
    Builder& builder = subgroup.builder;
    llvm::SmallVector<llvm::Type*> types(FirstX, builder.getPtrTy());
    types.resize(FirstParameter, builder.getInt32Ty());
    llvm::append_range(types, more);
    llvm::Function* function = llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                                                      llvm::GlobalValue::ExternalLinkage, name, subgroup.unit.module);
    function->setDoesNotThrow();
    function->addFnAttr("prefer-vector-width", std::to_string(subgroup.vectors.bytes * 8));
    function->addFnAttr("probe-stack", "inline-asm");
    // The pool's threads have 4 MiB. The back end refuses a larger frame.
    function->addFnAttr("warn-stack-size", std::to_string(3 << 20));
    builder.SetInsertPoint(llvm::BasicBlock::Create(builder.getContext(), "entry", function));
    subgroup.unit.lines.begin(*function, builder, subgroup.function.where);
    return function;
}

/// The loop over groups is a function of its own because only a parameter can tell LLVM that nothing aliases it.
llvm::Function* emit_groups(Subgroup& subgroup) {
    Builder& builder = subgroup.builder;
    const ir::Function& source = subgroup.function;
    llvm::SmallVector<llvm::Type*> types;
    for (const Instr* parameter : source.parameters) types.push_back(subgroup.types_of(parameter)[0]);
    llvm::Function* function = declare(subgroup, source.name + ".groups", types);
    function->setLinkage(llvm::GlobalValue::InternalLinkage);
    function->addFnAttr(llvm::Attribute::NoInline);
    for (const Instr* parameter : source.parameters) {
        llvm::Argument* argument = function->getArg(FirstParameter + parameter->number);
        argument->setName(parameter->text);
        if (parameter->type == Scalar::Pointer && source.facts[parameter->number].read_only)
            argument->addAttr(llvm::Attribute::NoAlias);
        // A subscript's two tests then become one.
        if (parameter->type == Scalar::I64 && source.facts[parameter->number].low >= 0)
            argument->addAttr(llvm::Attribute::get(
                builder.getContext(), llvm::Attribute::Range,
                llvm::ConstantRange(llvm::APInt::getZero(64), llvm::APInt::getSignedMinValue(64))));
        subgroup.group_values[parameter] = {argument};
    }
    function->addParamAttr(Shared, llvm::Attribute::NoAlias);
    function->addParamAttr(Scratch, llvm::Attribute::NoAlias);
    subgroup.shared = function->getArg(Shared);
    subgroup.launch = function->getArg(Launch);
    subgroup.scratch = function->getArg(Scratch);
    subgroup.abandon = subgroup.new_block("return");

    llvm::BasicBlock* head = subgroup.new_block("group");
    subgroup.enter(head);
    llvm::PHINode* x = builder.CreatePHI(builder.getInt32Ty(), 2, "x");
    subgroup.group[0] = x;
    subgroup.group[1] = function->getArg(Y);
    subgroup.group[2] = function->getArg(Z);
    emit_group(subgroup);
    llvm::BasicBlock* latch = builder.GetInsertBlock();
    llvm::Value* next = builder.CreateNUWAdd(x, builder.getInt32(1));
    x->addIncoming(function->getArg(FirstX), &function->getEntryBlock());
    x->addIncoming(next, latch);
    subgroup.leave_if(builder.CreateICmpULT(next, function->getArg(EndX)), head);
    set_unrolling(latch->getTerminator(), 1);
    subgroup.enter(subgroup.abandon);
    builder.CreateRetVoid();
    return function;
}

void emit_caller(Subgroup& subgroup, llvm::Function* groups, uint64_t shared_bytes) {
    Builder& builder = subgroup.builder;
    llvm::Function* entry = declare(subgroup, subgroup.function.name, {});
    llvm::SmallVector<llvm::Value*> arguments(llvm::make_pointer_range(entry->args()));
    arguments[Shared] = entry->getArg(Scratch);
    arguments[Scratch] = builder.CreatePtrAdd(entry->getArg(Scratch), builder.getInt64(shared_bytes));
    for (const Instr* parameter : subgroup.function.parameters) {
        llvm::Value* slot =
            builder.CreateConstGEP1_64(builder.getInt64Ty(), entry->getArg(Arguments), parameter->number);
        arguments.push_back(
            parameter->type == Scalar::Pointer
                ? builder.CreateLoad(builder.getPtrTy(), slot)
                : subgroup.arithmetic.from_bits(builder.CreateLoad(builder.getInt64Ty(), slot), parameter->type));
    }
    builder.CreateCall(groups, arguments);
    builder.CreateRetVoid();
}

void emit_info(Subgroup& subgroup, uint64_t shared_bytes) {
    Builder& builder = subgroup.builder;
    llvm::Constant* info = llvm::ConstantStruct::getAnon(
        {builder.getInt32(abi::cpu::version), builder.getInt32(subgroup.vectors.level),
         builder.getInt32(subgroup.job.settings.sanitize ? 1 : 0), builder.getInt32(subgroup.width),
         builder.getInt32(subgroup.function.threads), builder.getInt64(shared_bytes + subgroup.scratch_bytes)});
    new llvm::GlobalVariable(subgroup.unit.module, info->getType(), true, llvm::GlobalValue::ExternalLinkage, info,
                             subgroup.function.name + abi::cpu::info_suffix);
}

} // namespace

void emit_entry(Unit unit, Target& target, const VectorUnit& vectors, const ir::Function& function) {
    Builder builder(unit.module.getContext());
    Subgroup subgroup(unit, builder, target, vectors, function);
    const uint64_t shared_bytes = llvm::alignTo(function.shared_bytes, abi::cpu::scratch_alignment);
    emit_caller(subgroup, emit_groups(subgroup), shared_bytes);
    emit_info(subgroup, shared_bytes);
}

} // namespace krn::codegen::simd
