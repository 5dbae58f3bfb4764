#include "compiler/targets/cpu/simd/memory.hpp"

#include "compiler/codegen/llvm/atomics.hpp"
#include "compiler/ir/atomics.hpp"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/Transforms/Utils/LowerAtomic.h>

namespace krn::codegen::simd {
namespace {

/// Up to this stride, reading whole vectors and dropping the gaps beats a gather.
constexpr int64_t widest_gap = 4;
constexpr unsigned most_interleaved = 16;

bool is_used(const Subgroup& subgroup, const Instr* instr) {
    return ir::contains(subgroup.function.body,
                        [&](const Instr* user) { return llvm::is_contained(user->operands, instr); });
}

} // namespace

llvm::Type* Memory::element_of(const Instr* instr) const {
    return subgroup.arithmetic.memory_type_of(accessed_type(*instr));
}

bool Memory::has_masks(llvm::Type* type) const {
    const unsigned least = subgroup.vectors.least_masked_bytes;
    return least != 0 && subgroup.bytes_of(type) >= least;
}

llvm::Value* Memory::address(const Instr* instr, llvm::Value* lane) {
    return builder.CreateGEP(element_of(instr), subgroup.pick(subgroup.value(instr->operands[0]), lane),
                             subgroup.pick(subgroup.value(instr->operands[1]), lane));
}

Results Memory::load(const Instr* instr) {
    Results values = access(instr, std::max<unsigned>(instr->results.size(), 1), {});
    for (llvm::Value*& value : values) value = subgroup.arithmetic.from_memory(value, accessed_type(*instr));
    return values;
}

void Memory::store(const Instr* instr) {
    Results values;
    for (const Instr* value : llvm::drop_begin(instr->operands, 2))
        values.push_back(subgroup.arithmetic.to_memory(subgroup.value(value), value->type));
    access(instr, values.size(), values);
}

Results Memory::access(const Instr* instr, unsigned count, Operands values) {
    llvm::Type* type = element_of(instr);
    llvm::Value* pointer = subgroup.value(instr->operands[0]);
    const Instr* index = instr->operands[1];
    const auto anywhere = [&] {
        return scattered(type, builder.CreateGEP(type, pointer, subgroup.value(index)), count, values);
    };
    const std::optional<int64_t> stride = strides.of(index);
    if (!stride || subgroup.varies(instr->operands[0])) return anywhere();
    const Progression progression = strides.follow(index);
    const auto regular = [&] {
        Results loaded = strided({type, builder.CreateGEP(type, pointer, progression.base), *stride, count}, values);
        if (subgroup.varies(index))
            for (llvm::Value*& value : loaded) value = subgroup.spread(value);
        return loaded;
    };
    return subgroup.choose(progression.holds, regular, anywhere);
}

Results Memory::strided(Span span, Operands values) {
    llvm::Type* type = span.type;
    if (span.stride == span.count && span.count <= most_interleaved) return whole_vector(span, values);
    const bool dense = std::abs(span.stride) == 1 || (has_masks(type) && span.stride > 0 && span.stride <= widest_gap);
    if (!dense && span.stride != 0) {
        llvm::Value* addresses =
            builder.CreateGEP(type, span.address, subgroup.ramp(builder.getInt32Ty(), span.stride));
        return scattered(type, addresses, span.count, values);
    }
    Results loaded;
    for (unsigned k = 0; k < span.count; ++k) {
        llvm::Value* address = builder.CreateConstGEP1_64(type, span.address, k);
        if (dense)
            loaded.append(whole_vector({type, address, span.stride, 1}, values.empty() ? values : values.slice(k, 1)));
        else if (values.empty())
            loaded.push_back(builder.CreateLoad(type, address));
        else // Lanes that store different values here race, so any one of them will do.
            builder.CreateStore(subgroup.pick(values[k], subgroup.first_lane(subgroup.mask)), address);
    }
    return loaded;
}

Results Memory::whole_vector(Span span, Operands values) {
    const int width = static_cast<int>(subgroup.width);
    const int pitch = static_cast<int>(std::abs(span.stride));
    const auto place_of = [&](int lane) { return pitch * (span.stride < 0 ? width - 1 - lane : lane); };
    llvm::Value* start = span.address;
    if (span.stride < 0) start = builder.CreateGEP(span.type, start, builder.getInt64(span.stride * (width - 1)));

    // For each element in memory, its lane, and its position among all the lanes' values. A gap has neither.
    llvm::SmallVector<int, 64> lanes(width * pitch, width);
    llvm::SmallVector<int, 64> sources(width * pitch, llvm::PoisonMaskElem);
    for (int lane = 0; lane < width; ++lane)
        for (int k = 0; k < static_cast<int>(span.count); ++k) {
            lanes[place_of(lane) + k] = lane;
            sources[place_of(lane) + k] = k * width + lane;
        }
    const auto rearrange = [&](llvm::Value* vector, llvm::ArrayRef<int> order) {
        return span.stride == 1
                   ? vector
                   : builder.CreateShuffleVector(vector, llvm::Constant::getNullValue(vector->getType()), order);
    };

    auto* type = llvm::FixedVectorType::get(span.type, width * pitch);
    const llvm::Align alignment = alignment_of(span.type);
    Results parts;
    for (llvm::Value* value : values) parts.push_back(subgroup.spread(value));
    llvm::Value* stored = nullptr;
    if (!parts.empty())
        stored = rearrange(parts.size() == 1 ? parts[0] : llvm::concatenateVectors(builder, parts), sources);
    const auto plain = [&]() -> Results {
        if (!stored) return {builder.CreateAlignedLoad(type, start, alignment)};
        builder.CreateAlignedStore(stored, start, alignment);
        return {};
    };
    const auto masked = [&]() -> Results {
        llvm::Value* mask = rearrange(subgroup.mask, lanes);
        if (!stored)
            return {builder.CreateMaskedLoad(type, start, alignment, mask, llvm::Constant::getNullValue(type))};
        builder.CreateMaskedStore(stored, start, alignment, mask);
        return {};
    };

    // Below 512 bits, masked stores are slow on some processors, so it pays to look at the mask first.
    const bool gaps = pitch != static_cast<int>(span.count);
    const bool cheap_mask = has_masks(span.type) && (!stored || subgroup.vectors.bytes >= 64);
    Results loaded;
    if (!gaps && subgroup.all_lanes_on())
        loaded = plain();
    else if (gaps || cheap_mask)
        loaded = masked();
    else
        loaded = subgroup.choose(builder.CreateNot(subgroup.any(builder.CreateNot(subgroup.mask))), plain, masked);
    if (stored) return {};

    Results results;
    for (int k = 0; k < static_cast<int>(span.count); ++k) {
        llvm::SmallVector<int, 64> order;
        for (int lane = 0; lane < width; ++lane) order.push_back(place_of(lane) + k);
        results.push_back(rearrange(loaded[0], order));
    }
    return results;
}

Results Memory::scattered(llvm::Type* type, llvm::Value* addresses, unsigned count, Operands values) {
    llvm::Type* vector = subgroup.vector_of(type);
    Results loaded;
    for (unsigned k = 0; k < count; ++k) {
        llvm::Value* at = k == 0 ? addresses : builder.CreateConstGEP1_64(type, addresses, k);
        if (values.empty())
            loaded.push_back(builder.CreateMaskedGather(vector, at, alignment_of(type), subgroup.mask,
                                                        llvm::Constant::getNullValue(vector)));
        else
            builder.CreateMaskedScatter(subgroup.spread(values[k]), at, alignment_of(type), subgroup.mask);
    }
    return loaded;
}

// Lanes that add to one integer, and never look at its old value, add their sum.
bool Memory::add_once(const Instr* instr) {
    const bool adds = instr->atomic == ir::AtomicOp::Add || instr->atomic == ir::AtomicOp::Sub;
    if (!adds || !abi::is_integer(instr->type) || subgroup.job.settings.sanitize ||
        subgroup.varies(instr->operands[0]) || subgroup.varies(instr->operands[1]) || is_used(subgroup, instr))
        return false;
    llvm::Value* terms = subgroup.vector(instr->operands[2]);
    terms = builder.CreateSelect(subgroup.mask, terms, llvm::Constant::getNullValue(terms->getType()));
    emit_atomic(subgroup.arithmetic, *instr, address(instr, nullptr), {builder.CreateAddReduce(terms)});
    return true;
}

// One thread runs the whole group, so these are plain updates. A whole vector of them needs no loop over its mask.
bool Memory::update_shared(const Instr* instr) {
    if (instr->operands[0]->kind != Kind::Shared || instr->atomic >= ir::AtomicOp::Exchange ||
        abi::size_of(instr->type) < 4 || subgroup.job.settings.sanitize || is_used(subgroup, instr))
        return false;
    const auto update = [&](llvm::Value* lane) {
        llvm::Value* at = address(instr, lane);
        llvm::Value* old = builder.CreateLoad(element_of(instr), at);
        llvm::Value* term = subgroup.pick(subgroup.value(instr->operands[2]), lane);
        const Op op = ir::operation_of(instr->atomic);
        const auto store = [&] {
            builder.CreateStore(subgroup.arithmetic.compute(op, instr->type, {old, term}), at);
            return Results();
        };
        if (!abi::is_float(instr->type) || (op != Op::Min && op != Op::Max)) return store();
        // Most terms plainly lose, and need none of the care for NaN and signed zeros.
        llvm::Value* loses = op == Op::Min ? builder.CreateFCmpOGT(term, old) : builder.CreateFCmpOLT(term, old);
        return subgroup.choose(loses, [] { return Results(); }, store);
    };
    const auto update_all = [&] {
        for (unsigned lane = 0; lane < subgroup.width; ++lane) update(builder.getInt32(lane));
        return Results();
    };
    subgroup.choose(subgroup.all_lanes_on() ? nullptr
                                            : builder.CreateNot(subgroup.any(builder.CreateNot(subgroup.mask))),
                    update_all, [&] { return subgroup.each_lane({}, update); });
    return true;
}

Results Memory::atomic(const Instr* instr, llvm::function_ref<void(llvm::Value*, llvm::Value*)> done) {
    if (add_once(instr) || update_shared(instr)) return {};
    return subgroup.each_lane(subgroup.types_of(instr), [&](llvm::Value* lane) {
        Results operands;
        for (const Instr* operand : llvm::drop_begin(instr->operands, 2))
            operands.push_back(subgroup.pick(subgroup.value(operand), lane));
        llvm::Value* at = address(instr, lane);
        if (instr->operands[0]->kind == Kind::Shared) shared_atomics.push_back(at);
        llvm::Value* old = emit_atomic(subgroup.arithmetic, *instr, at, operands);
        done(lane, old);
        return old ? Results{old} : Results{};
    });
}

// One thread runs the whole group, so its shared memory needs no lock.
void Memory::finish() {
    for (llvm::Value* address : shared_atomics)
        for (llvm::User* user : llvm::to_vector(address->users())) {
            if (auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(user))
                llvm::lowerAtomicRMWInst(update);
            else if (auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(user))
                llvm::lowerAtomicCmpXchgInst(swap);
        }
}

} // namespace krn::codegen::simd
