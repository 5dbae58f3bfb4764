#include "compiler/codegen/gpu/walker.hpp"

#include "compiler/codegen/foreign/foreign.hpp"
#include "compiler/codegen/gpu/reports.hpp"
#include "compiler/codegen/gpu/shuffles.hpp"
#include "compiler/codegen/llvm/atomics.hpp"
#include "compiler/codegen/llvm/source_lines.hpp"
#include "compiler/codegen/llvm/unrolling.hpp"

#include <bit>
#include <llvm/IR/ConstantRange.h>

namespace krn::codegen {
namespace {

using ir::Instr;
using ir::Kind;
using llvm::BasicBlock;
using llvm::Value;

constexpr llvm::StringLiteral narrowing_prefix = "krn.parameter.";
constexpr unsigned shared_alignment = 1024;
constexpr unsigned table_alignment = 16;
constexpr size_t longest_vector = 16;
/// No GPU gives a thread more.
constexpr uint64_t max_variable_bytes = 512 * 1024;
/// A longer array is unlikely to end up in registers.
constexpr uint64_t longest_forgotten_variable = 64;

/// The facts as a range of the parameter's own width, if they say anything.
std::optional<llvm::ConstantRange> range_of(Scalar type, ir::ParameterFacts facts) {
    if (type == Scalar::U64 && facts.low < 0) return std::nullopt;
    const unsigned width = 8 * abi::size_of(type);
    const int64_t low = std::max(facts.low, static_cast<int64_t>(abi::lowest(type)));
    const int64_t high = width == 64 ? facts.high : std::min(facts.high, static_cast<int64_t>(abi::highest(type)));
    if (low > high) return std::nullopt;
    const auto bound = [&](int64_t value) { return llvm::APInt(64, value, true).trunc(width); };
    const auto range = llvm::ConstantRange::getNonEmpty(bound(low), bound(high) + 1);
    return range.isFullSet() ? std::nullopt : std::optional(range);
}

/// Whether stepping past the last index stays within the type.
bool cannot_overflow(const Instr& loop) {
    const auto end = loop.operands[1]->integer();
    const auto step = loop.operands[2]->integer();
    return loop.plain || step == 1 || (end && step && *end <= static_cast<int64_t>(abi::highest(loop.type)) - *step);
}

/// A count of 0 unrolls the whole loop.
llvm::MDNode* unroll_hint(Builder& builder, uint64_t count) {
    llvm::LLVMContext& context = builder.getContext();
    llvm::SmallVector<llvm::Metadata*, 2> hint = {llvm::MDString::get(context, count == 0 ? "llvm.loop.unroll.full"
                                                                               : count == 1
                                                                                   ? "llvm.loop.unroll.disable"
                                                                                   : "llvm.loop.unroll.count")};
    if (count > 1) hint.push_back(llvm::ConstantAsMetadata::get(builder.getInt32(std::min<uint64_t>(count, 1024))));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, llvm::MDNode::get(context, hint)});
    loop->replaceOperandWith(0, loop);
    return loop;
}

class Walker {
public:
    Walker(GpuTarget& target, Unit unit, const ir::Function& function)
        : target(target), unit(unit), function(function), builder(unit.module.getContext()),
          arithmetic(builder, target), values(function.size()), several(function.size()), ends(function.size()),
          unrolled(loops_over_registers(function)) {}

    void run() {
        declare();
        BasicBlock* start = add_block(builder, "start");
        builder.CreateBr(start);
        builder.SetInsertPoint(start);
        for (const ir::Value parameter : function.parameters) values[parameter->id] = read_parameter(*parameter);
        reports.emplace(arithmetic, target, function, function.status ? value_of(function.status) : nullptr,
                        function.tag ? value_of(function.tag) : nullptr);
        if (block(function.body)) builder.CreateRetVoid();
    }

private:
    GpuTarget& target;
    Unit unit;
    const ir::Function& function;
    Builder builder;
    Arithmetic arithmetic;
    std::optional<GpuReports> reports;
    llvm::Function* kernel = nullptr;
    llvm::GlobalVariable* shared_memory = nullptr;
    // These four are indexed by id.
    std::vector<Value*> values;
    std::vector<std::vector<Value*>> several;
    std::vector<BasicBlock*> ends; ///< Where an Exit from each region goes.
    std::vector<bool> unrolled;
    std::vector<unsigned> arguments; ///< Each parameter's position among LLVM's.
    unsigned loop_depth = 0;

    /// Whether the parameter is declared as two words, of which only the low one is read.
    bool is_halved(const Instr& parameter) const {
        const ir::ParameterFacts facts = function.facts[parameter.number];
        const bool is_small = parameter.type == Scalar::I64 && facts.low >= INT32_MIN && facts.high <= INT32_MAX;
        return target.keeps_arguments_in_registers() && (is_small || abi::size_of(parameter.type) <= 4);
    }

    void declare() {
        std::vector<llvm::Type*> types;
        for (const ir::Value parameter : function.parameters) {
            arguments.push_back(types.size());
            if (parameter->type == Scalar::Pointer)
                types.push_back(builder.getPtrTy(global_space));
            else if (is_halved(*parameter))
                types.insert(types.end(), 2, builder.getInt32Ty());
            else
                types.push_back(builder.getInt64Ty());
        }
        kernel = llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                                        llvm::Function::ExternalLinkage, function.name, unit.module);
        kernel->setConvergent();
        kernel->setDoesNotThrow();
        kernel->setDoesNotRecurse();
        target.describe(*kernel, function);
        builder.SetInsertPoint(BasicBlock::Create(builder.getContext(), "entry", kernel));
        unit.lines.begin(*kernel, builder, function.where);
    }

    Value* read_parameter(const Instr& parameter) {
        llvm::Argument* argument = kernel->getArg(arguments[parameter.number]);
        const ir::ParameterFacts facts = function.facts[parameter.number];
        llvm::LLVMContext& context = builder.getContext();
        argument->setName(parameter.text);
        argument->addAttr(llvm::Attribute::NoUndef);
        if (parameter.type == Scalar::Pointer) {
            if (parameter.alignment != 0)
                argument->addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(parameter.alignment)));
            if (facts.read_only) {
                argument->addAttr(llvm::Attribute::NoAlias);
                argument->addAttr(llvm::Attribute::ReadOnly);
            }
            return argument;
        }
        if (is_halved(parameter)) {
            if (const auto range = range_of(Scalar::I32, facts); range && parameter.type == Scalar::I64)
                argument->addAttr(llvm::Attribute::get(context, llvm::Attribute::Range, *range));
            return arithmetic.from_bits(builder.CreateSExt(argument, builder.getInt64Ty()), parameter.type);
        }
        if (!abi::is_integer(parameter.type)) return arithmetic.from_bits(argument, parameter.type);
        const auto range = range_of(parameter.type, facts);
        if (abi::size_of(parameter.type) == 8) {
            if (range) argument->addAttr(llvm::Attribute::get(context, llvm::Attribute::Range, *range));
            return argument;
        }
        const std::string name = narrowing_prefix.str() + std::string(abi::name_of(parameter.type));
        llvm::CallInst* narrow = builder.CreateCall(
            unit.module.getOrInsertFunction(name, arithmetic.type_of(parameter.type), builder.getInt64Ty()), argument);
        narrow->setDoesNotAccessMemory();
        narrow->setDoesNotThrow();
        narrow->addFnAttr(llvm::Attribute::WillReturn);
        narrow->addRetAttr(llvm::Attribute::NoUndef);
        if (range) narrow->addRangeRetAttr(*range);
        return narrow;
    }

    Value* value_of(ir::Value value) {
        Value*& known = values[value->id];
        if (!known && value->kind == Kind::Constant) known = arithmetic.constant(value->type, value->number);
        if (!known && value->kind == Kind::Table) known = table(*value);
        if (!known) fail_internally("`" + std::string(ir::name_of(value->kind)) + "` is used where it has no value");
        return known;
    }

    llvm::SmallVector<Value*, 4> operands_of(const Instr& instr, size_t first = 0) {
        llvm::SmallVector<Value*, 4> operands;
        for (size_t k = first; k < instr.operands.size(); ++k) operands.push_back(value_of(instr.operands[k]));
        return operands;
    }

    // ---- Memory.

    Value* table(const Instr& instr) {
        llvm::Constant* bytes =
            llvm::ConstantDataArray::getString(builder.getContext(), instr.text, instr.text.empty());
        auto* global = new llvm::GlobalVariable(unit.module, bytes->getType(), true, llvm::GlobalValue::InternalLinkage,
                                                bytes, function.name + "_table" + std::to_string(instr.id), nullptr,
                                                llvm::GlobalValue::NotThreadLocal, global_space);
        global->setAlignment(llvm::Align(table_alignment));
        return global;
    }

    Value* shared(const Instr& instr) {
        if (!shared_memory) {
            const bool dynamic = function.shared_bytes > target.max_static_shared_bytes();
            const uint64_t words = std::max<uint64_t>(1, llvm::divideCeil(function.shared_bytes, 4));
            llvm::Type* type = llvm::ArrayType::get(builder.getInt32Ty(), dynamic ? 0 : words);
            shared_memory = new llvm::GlobalVariable(
                unit.module, type, false,
                dynamic ? llvm::GlobalValue::ExternalLinkage : llvm::GlobalValue::InternalLinkage,
                dynamic ? nullptr : llvm::UndefValue::get(type), function.name + "_shared", nullptr,
                llvm::GlobalValue::NotThreadLocal, shared_space);
            shared_memory->setAlignment(llvm::Align(shared_alignment));
        }
        // Not a constant expression, which the SPIR-V back end mistypes.
        return builder.Insert(
            llvm::GetElementPtrInst::CreateInBounds(builder.getInt8Ty(), shared_memory, builder.getInt32(instr.number)),
            instr.text);
    }

    /// A lone Bool stays an i1, since it never stays in memory.
    llvm::Type* slot_type(const Instr& variable) const {
        return variable.number == 1 ? arithmetic.type_of(variable.type) : arithmetic.memory_type_of(variable.type);
    }

    Value* slot(const Instr& variable, Value* index) {
        auto* storage = llvm::cast<llvm::AllocaInst>(values[variable.id]);
        if (variable.number == 1) return storage;
        return builder.CreateInBoundsGEP(storage->getAllocatedType(), storage, {builder.getInt32(0), index});
    }

    Value* variable(const Instr& instr) {
        if (instr.number > max_variable_bytes / abi::size_of(instr.type))
            fail(target.job, instr.where,
                 "this array is too large for one thread of a GPU; declare it at kernel level");
        llvm::Type* type = slot_type(instr);
        Builder entry(kernel->getEntryBlock().getTerminator());
        values[instr.id] = entry.CreateAlloca(
            instr.number == 1 ? type : llvm::ArrayType::get(type, std::max<uint64_t>(instr.number, 1)), nullptr,
            instr.text);
        // Otherwise the last trip's values would hold registers all around the loop.
        if (loop_depth > 0 && instr.number <= longest_forgotten_variable)
            for (uint32_t k = 0; k < instr.number; ++k)
                builder.CreateStore(llvm::UndefValue::get(type), slot(instr, builder.getInt32(k)));
        return values[instr.id];
    }

    Value* get(const Instr& instr) {
        const Instr& variable = *instr.operands[0];
        Value* stored = builder.CreateLoad(slot_type(variable), slot(variable, value_of(instr.operands[1])));
        return variable.number == 1 ? stored : arithmetic.from_memory(stored, variable.type);
    }

    void set(const Instr& instr) {
        const Instr& variable = *instr.operands[0];
        Value* value = value_of(instr.operands[2]);
        if (variable.number != 1) value = arithmetic.to_memory(value, variable.type);
        builder.CreateStore(value, slot(variable, value_of(instr.operands[1])));
    }

    Value* address_of(const Instr& access) {
        return builder.CreateInBoundsGEP(arithmetic.memory_type_of(accessed_type(access)), value_of(access.operands[0]),
                                         value_of(access.operands[1]));
    }

    struct Piece {
        size_t first;
        size_t count;
        llvm::Type* type;
        Value* address;
        llvm::Align alignment;
    };

    /// Cuts an access into vectors whose lengths every back end takes.
    std::vector<Piece> pieces_of(const Instr& access, size_t count) {
        const size_t size = abi::size_of(accessed_type(access));
        llvm::Type* element = arithmetic.memory_type_of(accessed_type(access));
        const llvm::Align known(std::max<size_t>(access.alignment, size));
        Value* start = address_of(access);
        std::vector<Piece> pieces;
        for (size_t first = 0; first < count; first += pieces.back().count) {
            const llvm::Align alignment = llvm::commonAlignment(known, first * size);
            const size_t length = std::min({std::bit_floor(count - first), longest_vector, alignment.value() / size});
            pieces.push_back({first, length, length == 1 ? element : llvm::FixedVectorType::get(element, length),
                              first == 0 ? start : builder.CreateConstInBoundsGEP1_32(element, start, first),
                              alignment});
        }
        return pieces;
    }

    Value* load(const Instr& instr) {
        std::vector<Value*>& loaded = several[instr.id];
        for (const Piece& piece : pieces_of(instr, std::max<size_t>(instr.results.size(), 1))) {
            Value* whole = builder.CreateAlignedLoad(piece.type, piece.address, piece.alignment);
            for (size_t k = 0; k < piece.count; ++k)
                loaded.push_back(arithmetic.from_memory(
                    piece.count == 1 ? whole : builder.CreateExtractElement(whole, k), accessed_type(instr)));
        }
        return loaded[0];
    }

    void store(const Instr& instr) {
        const auto stored = operands_of(instr, 2);
        for (const Piece& piece : pieces_of(instr, stored.size())) {
            Value* whole = llvm::PoisonValue::get(piece.type);
            for (size_t k = 0; k < piece.count; ++k) {
                Value* part = arithmetic.to_memory(stored[piece.first + k], accessed_type(instr));
                whole = piece.count == 1 ? part : builder.CreateInsertElement(whole, part, k);
            }
            builder.CreateAlignedStore(whole, piece.address, piece.alignment);
        }
    }

    // ---- Control.

    /// Gives whether control reaches the end.
    bool block(const ir::Block& instrs) {
        for (const Instr* instr : instrs) {
            unit.lines.set(builder, instr->where);
            if (instr->kind == Kind::Exit) {
                if (instr->target)
                    builder.CreateBr(ends[instr->target->id]);
                else
                    builder.CreateRetVoid();
                return false;
            }
            require_supported_types(*instr);
            values[instr->id] = emit(*instr);
        }
        return true;
    }

    void go_on_in(BasicBlock* next) {
        next->moveAfter(&kernel->back());
        builder.SetInsertPoint(next);
    }

    void fill(BasicBlock* start, const ir::Block& instrs, BasicBlock* next) {
        go_on_in(start);
        if (block(instrs)) builder.CreateBr(next);
    }

    void branch(const Instr& instr) {
        BasicBlock* yes = add_block(builder, "then");
        BasicBlock* end = add_block(builder, "if.end");
        BasicBlock* no = instr.blocks[1].empty() ? end : add_block(builder, "else");
        builder.CreateCondBr(value_of(instr.operands[0]), yes, no);
        fill(yes, instr.blocks[0], end);
        if (no != end) fill(no, instr.blocks[1], end);
        go_on_in(end);
    }

    void region(const Instr& instr) {
        const bool repeats = instr.kind == Kind::Loop;
        BasicBlock* body = add_block(builder, repeats ? "loop" : "scope");
        BasicBlock* end = ends[instr.id] = add_block(builder, repeats ? "loop.end" : "scope.end");
        builder.CreateBr(body);
        loop_depth += repeats;
        fill(body, instr.blocks[0], repeats ? body : end);
        loop_depth -= repeats;
        go_on_in(end);
    }

    void counted_loop(const Instr& instr) {
        Value* first = value_of(instr.operands[0]);
        Value* limit = value_of(instr.operands[1]);
        Value* step = value_of(instr.operands[2]);
        BasicBlock* body = add_block(builder, "for");
        BasicBlock* latch = add_block(builder, "for.next");
        BasicBlock* end = ends[instr.id] = add_block(builder, "for.end");
        BasicBlock* before = builder.GetInsertBlock();
        builder.CreateCondBr(builder.CreateICmpSLT(first, limit), body, end);
        builder.SetInsertPoint(body);
        llvm::PHINode* index = builder.CreatePHI(first->getType(), 2, instr.text);
        index->addIncoming(first, before);
        values[instr.id] = index;
        ++loop_depth;
        fill(body, instr.blocks[0], latch);
        --loop_depth;

        go_on_in(latch);
        unit.lines.set(builder, instr.where);
        Value* next = builder.CreateNSWAdd(index, step);
        index->addIncoming(next, latch);
        Value* more = cannot_overflow(instr) ? builder.CreateICmpSLT(next, limit)
                                             : builder.CreateICmpUGT(builder.CreateSub(limit, index), step);
        llvm::Instruction* back = builder.CreateCondBr(more, body, end);
        if (instr.number != 0 || unrolled[instr.id])
            back->setMetadata(llvm::LLVMContext::MD_loop, unroll_hint(builder, instr.number));
        go_on_in(end);
    }

    // ---- Every kind.

    void require_supported_types(const Instr& instr) const {
        const abi::Capabilities& device = target.job.settings.target;
        if (device.has_f64) return;
        const auto is_f64 = [](const Instr* value) { return value->type == Scalar::F64; };
        if (is_f64(&instr) || llvm::any_of(instr.operands, is_f64) || llvm::is_contained(instr.results, Scalar::F64))
            fail(target.job, instr.where, "this device has no f64 arithmetic; use f32");
    }

    Value* thread_id() {
        Value* id = target.thread_id(builder);
        if (auto* call = llvm::dyn_cast<llvm::CallInst>(id))
            call->addRangeRetAttr(llvm::ConstantRange(llvm::APInt(32, 0), llvm::APInt(32, function.threads)));
        return id;
    }

    Value* ballot(const Instr& instr) {
        Value* bits = target.ballot(builder, value_of(instr.operands[0]), own_lane(builder, target, function));
        return builder.CreateZExt(bits, builder.getInt64Ty());
    }

    Value* emit(const Instr& instr) {
        switch (instr.kind) {
        case Kind::Compute: return arithmetic.compute(instr, operands_of(instr));
        case Kind::Extract: return several[instr.operands[0]->id].at(instr.number);
        case Kind::ThreadId: return thread_id();
        case Kind::GroupId: return target.group_id(builder, instr.number);
        case Kind::Variable: return variable(instr);
        case Kind::Get: return get(instr);
        case Kind::Set: set(instr); break;
        case Kind::Shared: return shared(instr);
        case Kind::Load: return load(instr);
        case Kind::Store: store(instr); break;
        case Kind::Atomic: return emit_atomic(arithmetic, instr, address_of(instr), operands_of(instr, 2));
        case Kind::Fence: emit_fence(builder, target, instr.order, instr.reach); break;
        case Kind::Address:
            return builder.CreatePtrToInt(
                builder.CreatePtrAdd(value_of(instr.operands[0]), value_of(instr.operands[1])), builder.getInt64Ty());
        case Kind::Prefetch:
            target.prefetch(builder, builder.CreatePtrAdd(value_of(instr.operands[0]), value_of(instr.operands[1])));
            break;
        case Kind::Barrier: target.barrier(builder); break;
        case Kind::SubgroupBarrier: target.subgroup_barrier(builder); break;
        case Kind::Shuffle:
            return emit_shuffle(builder, target, function, instr, [this](ir::Value value) { return value_of(value); });
        case Kind::Ballot: return ballot(instr);
        case Kind::ClusterStart:
        case Kind::ClusterSend:
        case Kind::ClusterWait: target.in_cluster(builder, instr, operands_of(instr)); break;
        case Kind::Extern:
        case Kind::Intrinsic:
        case Kind::Assembly: several[instr.id] = emit_foreign(arithmetic, instr, operands_of(instr)); break;
        case Kind::If: branch(instr); break;
        case Kind::Scope:
        case Kind::Loop: region(instr); break;
        case Kind::For: counted_loop(instr); break;
        case Kind::Check:
        case Kind::Report: reports->check(instr, operands_of(instr)); break;
        case Kind::Poll: reports->poll(); break;
        case Kind::WorkItem: break;
        default: fail_internally("`" + std::string(ir::name_of(instr.kind)) + "` reached code generation");
        }
        return nullptr;
    }
};

} // namespace

void emit_gpu_kernel(GpuTarget& target, Unit unit, const ir::Function& function) {
    Walker(target, unit, function).run();
}

void reveal_narrow_parameters(llvm::Module& module) {
    for (llvm::Function& opaque : llvm::make_early_inc_range(module)) {
        if (!opaque.getName().starts_with(narrowing_prefix)) continue;
        for (llvm::User* user : llvm::make_early_inc_range(opaque.users())) {
            auto* call = llvm::cast<llvm::CallInst>(user);
            call->replaceAllUsesWith(Builder(call).CreateTrunc(call->getArgOperand(0), call->getType()));
            call->eraseFromParent();
        }
        opaque.eraseFromParent();
    }
}

} // namespace krn::codegen
