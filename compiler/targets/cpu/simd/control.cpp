#include "compiler/targets/cpu/simd/control.hpp"

#include "compiler/codegen/llvm/source_lines.hpp"
#include "compiler/ir/likelihood.hpp"

#include <llvm/IR/MDBuilder.h>

namespace krn::codegen::simd {
namespace {

/// A side of a branch that is this short is run with no test for an empty mask.
constexpr size_t most_speculated = 16;
/// With much longer odds, LLVM spills the registers of the loops on the rare side.
constexpr uint32_t usual_odds = 200;
/// A short loop of scalars is a fifth slower if it lies across two of the blocks in which a core fetches code.
constexpr uint64_t fetched_bytes = 64;

/// Whether the trip after `index` is in the range too. `index` is below `end`.
llvm::Value* goes_on(Builder& builder, const Instr* loop, llvm::Value* index, llvm::Value* end, llvm::Value* step) {
    if (!loop->plain && loop->operands[2]->integer() != 1)
        return builder.CreateICmpUGT(builder.CreateSub(end, index), step);
    return builder.CreateICmpSLT(builder.CreateAdd(index, step, "", false, !index->getType()->isVectorTy()), end);
}

/// A `number` of 1 is left out.
void add_hint(llvm::Instruction* latch, const char* name, uint64_t number) {
    llvm::LLVMContext& context = latch->getContext();
    llvm::SmallVector<llvm::Metadata*, 2> hint = {llvm::MDString::get(context, name)};
    if (number > 1) hint.push_back(llvm::ConstantAsMetadata::get(Builder(context).getInt32(number)));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, llvm::MDNode::get(context, hint)});
    loop->replaceOperandWith(0, loop);
    latch->setMetadata(llvm::LLVMContext::MD_loop, loop);
}

/// A loop of more trips than this, with those of the loops inside it, counts as long.
constexpr uint64_t most_short_trips = 1 << 14;

/// Any count above `most_short_trips` stands for all such.
uint64_t most_trips(const Instr* instr) {
    uint64_t inner = 1;
    for (const ir::Block& block : instr->blocks)
        for (const Instr* each : block) inner = std::max(inner, most_trips(each));
    if (instr->kind != Kind::For) return inner;
    const std::optional<int64_t> begin = instr->operands[0]->integer(), end = instr->operands[1]->integer();
    if (!begin || !end || inner > most_short_trips) return most_short_trips + 1;
    const uint64_t step = std::max<int64_t>(instr->operands[2]->integer().value_or(1), 1);
    return std::min((static_cast<uint64_t>(std::max(*begin, *end)) - *begin) / step, most_short_trips + 1) * inner;
}

/// Whether each trip moves on through an array, so that the array's size bounds the trips.
bool walks_memory(const Instr* loop) {
    llvm::DenseSet<const Instr*> moving = {loop};
    const auto moves = [&](const Instr* value) { return moving.contains(value); };
    bool walks = false;
    ir::walk(loop->blocks[0], [&](const Instr* instr) {
        if (instr->kind == Kind::Load || instr->kind == Kind::Store) walks |= moves(instr->operands[1]);
        if (instr->kind == Kind::Compute && llvm::any_of(instr->operands, moves) &&
            llvm::is_contained({Op::Add, Op::Sub, Op::Mul, Op::Shl, Op::Neg, Op::Cast}, instr->op))
            moving.insert(instr);
    });
    return walks;
}

/// Whether each trip should look for a request to stop. One sweep of an array soon ends, and cannot spare the time.
bool may_run_long(const Instr* loop) {
    const auto is_long = [](const Instr* instr) { return most_trips(instr) > most_short_trips; };
    return is_long(loop) && (llvm::any_of(loop->blocks[0], is_long) || !walks_memory(loop));
}

/// The load is volatile where an atomic one would keep other loads inside the loop.
void stop_if_asked(Subgroup& subgroup) {
    // The flag is found in the function's first block, since LLVM would leave that in the loop.
    Builder builder(subgroup.builder.GetInsertBlock()->getParent()->getEntryBlock().getTerminator());
    llvm::Module& module = subgroup.unit.module;
    llvm::Constant* zeros = module.getOrInsertGlobal("never_stop", builder.getInt64Ty(), [&] {
        return new llvm::GlobalVariable(module, builder.getInt64Ty(), true, llvm::GlobalValue::PrivateLinkage,
                                        builder.getInt64(0), "never_stop");
    });
    llvm::Value* is_given = builder.CreateIsNotNull(subgroup.launch);
    llvm::LoadInst* given =
        builder.CreateLoad(builder.getPtrTy(), builder.CreateSelect(is_given, subgroup.launch, zeros));
    given->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(builder.getContext(), {}));
    llvm::Value* flag = builder.CreateSelect(is_given, given, zeros);
    llvm::Value* asked = subgroup.builder.CreateLoad(builder.getInt8Ty(), flag, true);
    subgroup.leave_if(subgroup.builder.CreateIsNotNull(asked), subgroup.abandon, true);
}

/// An Exit is a plain jump unless it would pass an instruction at whose end other lanes wait. Then it only turns its
/// lanes off, until the end of its target.
class MaskedExits {
public:
    MaskedExits(const Subgroup& subgroup, const ir::Block& region) {
        std::vector<const Instr*> open;
        collect(subgroup, region, open);
        for (bool changed = true; changed;) {
            changed = false;
            for (const auto& [exit, passed] : exits) {
                if (masked.contains(exit) || llvm::none_of(passed, [&](const Instr* i) { return waiting.contains(i); }))
                    continue;
                changed = true;
                masked.insert(exit);
                waiting.insert(exit->target);
                for (const Instr* instr : passed)
                    if (!llvm::is_contained(escaping[instr], exit->target)) escaping[instr].push_back(exit->target);
            }
        }
    }

    using Targets = llvm::SmallVector<const Instr*, 2>;
    llvm::DenseSet<const Instr*> masked;
    llvm::DenseSet<const Instr*> waiting;           ///< At whose ends lanes may wait.
    llvm::DenseMap<const Instr*, Targets> escaping; ///< The targets beyond an instruction of the masked exits in it.

private:
    /// Each Exit, with the instructions between it and its target.
    std::vector<std::pair<const Instr*, std::vector<const Instr*>>> exits;

    void collect(const Subgroup& subgroup, const ir::Block& block, std::vector<const Instr*>& open) {
        for (const Instr* instr : block) {
            if (instr->kind == Kind::Exit)
                exits.emplace_back(instr,
                                   std::vector(open.rbegin(), std::find(open.rbegin(), open.rend(), instr->target)));
            if (instr->blocks.empty()) continue;
            if (llvm::any_of(instr->operands, [&](const Instr* v) { return subgroup.varies(v); }))
                waiting.insert(instr);
            open.push_back(instr);
            for (const ir::Block& inner : instr->blocks) collect(subgroup, inner, open);
            open.pop_back();
        }
    }
};

class RegionEmitter {
public:
    RegionEmitter(Subgroup& subgroup, Strides& strides, Surroundings& surroundings, const ir::Block& region)
        : subgroup(subgroup), builder(subgroup.builder), strides(strides), surroundings(surroundings),
          exits(subgroup, region), region_end(subgroup.new_block("region.end")) {
        for (const Instr* instr : region)
            for (const Instr* target : exits.escaping.lookup(instr)) clear(target);
        block(region);
        subgroup.enter(region_end);
    }

private:
    Subgroup& subgroup;
    Builder& builder;
    Strides& strides;
    Surroundings& surroundings;
    MaskedExits exits;
    llvm::BasicBlock* region_end;
    llvm::DenseMap<const Instr*, llvm::BasicBlock*> ends;
    llvm::DenseMap<const Instr*, llvm::Value*> departed; ///< For each target, the lanes that wait for its end.

    void clear(const Instr* target) {
        if (!departed.contains(target)) departed[target] = subgroup.on_stack(subgroup.mask_type());
        subgroup.write(llvm::Constant::getNullValue(subgroup.mask_type()), departed[target]);
    }

    llvm::Value* without(llvm::Value* lanes, llvm::ArrayRef<const Instr*> targets) {
        for (const Instr* target : targets)
            lanes = builder.CreateAnd(lanes, builder.CreateNot(subgroup.read(subgroup.mask_type(), departed[target])));
        return lanes;
    }

    void block(const ir::Block& instrs) {
        llvm::Value* const entry_mask = subgroup.mask;
        llvm::BasicBlock* end = nullptr;
        for (const Instr* instr : instrs) {
            subgroup.unit.lines.set(builder, instr->where);
            statement(instr);
            const MaskedExits::Targets escaping = exits.escaping.lookup(instr);
            if (escaping.empty() || instr == instrs.back()) continue;
            if (!end) end = subgroup.new_block("block.end");
            subgroup.mask = without(subgroup.mask, escaping);
            subgroup.leave_if(builder.CreateNot(subgroup.any(subgroup.mask)), end);
        }
        if (end) subgroup.enter(end);
        subgroup.mask = entry_mask;
    }

    void statement(const Instr* instr) {
        switch (instr->kind) {
        case Kind::If: return subgroup.varies(instr->operands[0]) ? masked_branch(instr) : uniform_branch(instr);
        case Kind::Scope:
        case Kind::Loop:
        case Kind::For: return target(instr);
        case Kind::Exit: return leave(instr);
        default: return surroundings.define(instr);
        }
    }

    void uniform_branch(const Instr* instr) {
        llvm::BasicBlock* otherwise = subgroup.new_block("else");
        llvm::BasicBlock* end = subgroup.new_block("if.end");
        subgroup.leave_if(builder.CreateNot(subgroup.value(instr->operands[0])), otherwise);
        if (instr->text == ir::usually)
            builder.GetInsertBlock()->getSinglePredecessor()->getTerminator()->setMetadata(
                llvm::LLVMContext::MD_prof, llvm::MDBuilder(builder.getContext()).createBranchWeights(1, usual_odds));
        block(instr->blocks[0]);
        builder.CreateBr(end);
        builder.SetInsertPoint(otherwise);
        block(instr->blocks[1]);
        subgroup.enter(end);
    }

    static bool is_harmless(const Instr* instr) {
        if (instr->kind == Kind::Get || instr->kind == Kind::Set) {
            const Instr* index = instr->operands[1];
            return index->integer() && index->number < instr->operands[0]->number;
        }
        if (instr->kind == Kind::Compute) return !abi::is_division(instr->op) && !abi::is_approximate(instr->op);
        return instr->kind == Kind::Exit;
    }

    void masked_branch(const Instr* instr) {
        llvm::Value* const entry_mask = subgroup.mask;
        llvm::Value* condition = subgroup.value(instr->operands[0]);
        for (const ir::Block& side : instr->blocks) {
            if (side.empty()) continue;
            subgroup.mask =
                subgroup.where(entry_mask, &side == &instr->blocks[0] ? condition : builder.CreateNot(condition));
            if (side.size() <= most_speculated && llvm::all_of(side, is_harmless)) {
                block(side);
                continue;
            }
            llvm::BasicBlock* end = subgroup.new_block("side.end");
            subgroup.leave_if(builder.CreateNot(subgroup.any(subgroup.mask)), end);
            block(side);
            subgroup.enter(end);
        }
        subgroup.mask = entry_mask;
    }

    void leave(const Instr* exit) {
        llvm::BasicBlock* end = ends.lookup(exit->target);
        if (!end) surroundings.leave(exit);
        if (exits.masked.contains(exit)) {
            llvm::Value* lanes = departed[exit->target];
            subgroup.write(builder.CreateOr(subgroup.read(subgroup.mask_type(), lanes), subgroup.mask), lanes);
            return;
        }
        builder.CreateBr(end ? end : region_end);
        builder.SetInsertPoint(subgroup.new_block("unreached"));
    }

    void target(const Instr* instr) {
        llvm::BasicBlock* end = ends[instr] = subgroup.new_block("end");
        const bool waits = exits.waiting.contains(instr);
        if (waits) clear(instr);
        if (instr->kind == Kind::Scope) {
            block(instr->blocks[0]);
        } else if (waits || exits.escaping.contains(instr)) {
            masked_loop(instr, end);
        } else if (instr->kind == Kind::For) {
            emit_uniform_for(subgroup, instr, end, [&](llvm::Value* index) {
                subgroup.values[instr] = {index};
                block(instr->blocks[0]);
            });
        } else {
            llvm::BasicBlock* head = subgroup.new_block("loop");
            subgroup.enter(head);
            block(instr->blocks[0]);
            builder.CreateBr(head);
            builder.SetInsertPoint(subgroup.new_block("unreached"));
        }
        subgroup.enter(end);
    }

    /// A Loop or For that the lanes leave at different times.
    void masked_loop(const Instr* loop, llvm::BasicBlock* end) {
        const bool counts = loop->kind == Kind::For;
        const auto operand = [&](size_t k) { return subgroup.value(loop->operands[k]); };
        llvm::Value* const entry_mask = subgroup.mask;
        llvm::Value* first_mask = entry_mask;
        if (counts) {
            first_mask = subgroup.where(
                entry_mask, builder.CreateICmpSLT(subgroup.spread(operand(0)), subgroup.spread(operand(1))));
            subgroup.leave_if(builder.CreateNot(subgroup.any(first_mask)), end);
        }
        llvm::BasicBlock* before = builder.GetInsertBlock();
        llvm::BasicBlock* head = subgroup.new_block("masked.loop");
        subgroup.enter(head);
        llvm::PHINode* running = builder.CreatePHI(subgroup.mask_type(), 2);
        running->addIncoming(first_mask, before);
        llvm::PHINode* distance = counts ? start_trip(loop, before) : nullptr;

        subgroup.mask = running;
        block(loop->blocks[0]);
        llvm::Value* next = without(running, exits.escaping.lookup(loop));
        if (exits.waiting.contains(loop)) next = without(next, {loop});
        if (counts) {
            if (may_run_long(loop)) stop_if_asked(subgroup);
            next = subgroup.where(next, goes_on(builder, loop, subgroup.vector(loop), subgroup.spread(operand(1)),
                                                subgroup.spread(operand(2))));
            distance->addIncoming(builder.CreateAdd(distance, operand(2)), builder.GetInsertBlock());
        }
        llvm::BasicBlock* latch = builder.GetInsertBlock();
        running->addIncoming(next, latch);
        subgroup.leave_if(subgroup.any(next), head);
        set_unrolling(latch->getTerminator(), loop->number);
        subgroup.mask = entry_mask;
    }

    /// The index is its start plus a distance, which stays a scalar if the step is one.
    llvm::PHINode* start_trip(const Instr* loop, llvm::BasicBlock* before) {
        llvm::Value* begin = subgroup.value(loop->operands[0]);
        llvm::Type* type = subgroup.value(loop->operands[2])->getType();
        llvm::PHINode* distance = builder.CreatePHI(type, 2);
        distance->addIncoming(llvm::Constant::getNullValue(type), before);
        if (!type->isVectorTy()) strides.distances[loop] = builder.CreateZExt(distance, builder.getInt64Ty());
        subgroup.values[loop] = {subgroup.varies(loop)
                                     ? builder.CreateAdd(subgroup.spread(begin), subgroup.spread(distance))
                                     : builder.CreateAdd(begin, distance)};
        return distance;
    }
};

} // namespace

void emit_region(Subgroup& subgroup, Strides& strides, Surroundings& surroundings, const ir::Block& region) {
    const RegionEmitter emitter(subgroup, strides, surroundings, region);
}

void emit_uniform_for(Subgroup& subgroup, const Instr* loop, llvm::BasicBlock* after,
                      llvm::function_ref<void(llvm::Value*)> body) {
    Builder& builder = subgroup.builder;
    llvm::Value* begin = subgroup.value(loop->operands[0]);
    llvm::Value* end = subgroup.value(loop->operands[1]);
    llvm::Value* step = subgroup.value(loop->operands[2]);
    subgroup.leave_if(builder.CreateICmpSGE(begin, end), after);
    llvm::BasicBlock* before = builder.GetInsertBlock();
    llvm::BasicBlock* head = subgroup.new_block("for");
    subgroup.enter(head);
    llvm::PHINode* index = builder.CreatePHI(begin->getType(), 2);
    index->addIncoming(begin, before);
    body(index);
    subgroup.unit.lines.set(builder, loop->where);
    if (may_run_long(loop)) stop_if_asked(subgroup);
    llvm::BasicBlock* latch = builder.GetInsertBlock();
    index->addIncoming(builder.CreateNSWAdd(index, step), latch);
    subgroup.leave_if(goes_on(builder, loop, index, end, step), head);
    if (subgroup.function.threads == 1) add_hint(latch->getTerminator(), "llvm.loop.align", fetched_bytes);
    set_unrolling(latch->getTerminator(), loop->number);
}

void set_unrolling(llvm::Instruction* latch, uint64_t count) {
    if (count != 0) add_hint(latch, count == 1 ? "llvm.loop.unroll.disable" : "llvm.loop.unroll.count", count);
}

} // namespace krn::codegen::simd
