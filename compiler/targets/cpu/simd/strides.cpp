#include "compiler/targets/cpu/simd/strides.hpp"

namespace krn::codegen::simd {
namespace {

using Stride = std::optional<int64_t>;

/// Small enough that all the lanes' offsets fit in an i32.
constexpr int64_t largest_stride = int64_t{1} << 24;
constexpr unsigned deepest_trace = 32;

Stride bounded(int64_t stride) {
    return stride >= -largest_stride && stride <= largest_stride ? Stride(stride) : Stride();
}

Stride scaled(Stride stride, int64_t factor) {
    return stride && bounded(factor) ? bounded(*stride * factor) : std::nullopt;
}

/// Of two values that a lane may take, the one that moves is the usual one: the other is an edge's.
Stride likelier(Stride a, Stride b) { return a.value_or(0) != 0 ? a : b.value_or(0) != 0 || a ? b : a; }

bool is_narrow(Scalar type) { return abi::size_of(type) < 8; }

} // namespace

Strides::Strides(Subgroup& subgroup)
    : subgroup(subgroup), builder(subgroup.builder), strides(subgroup.function.size()) {
    ir::walk(subgroup.function.body, [&](const Instr* instr) {
        if (instr->kind == Kind::Set) {
            Stride& held = strides[instr->operands[0]->id];
            if (!held && of(instr->operands[2]).value_or(0) != 0) held = of(instr->operands[2]);
        } else if (abi::is_integer(instr->type) && subgroup.varies(instr)) {
            strides[instr->id] = guess(instr);
        }
    });
}

Stride Strides::of(const Instr* value) const {
    if (!abi::is_integer(value->type)) return std::nullopt;
    return subgroup.varies(value) ? strides[value->id] : 0;
}

Stride Strides::guess(const Instr* instr) const {
    if (ir::counts_lanes(instr, subgroup.width)) return 1;
    switch (instr->kind) {
    case Kind::Get: return strides[instr->operands[0]->id];
    case Kind::For: return subgroup.varies(instr->operands[2]) ? std::nullopt : of(instr->operands[0]);
    case Kind::Compute: return guess_operation(instr);
    default: return std::nullopt;
    }
}

Stride Strides::guess_operation(const Instr* instr) const {
    const Stride a = of(instr->operands[0]);
    if (instr->op == Op::Cast) return a;
    if (instr->op == Op::Neg) return scaled(a, -1);
    if (instr->op == Op::Select) return likelier(of(instr->operands[1]), of(instr->operands[2]));
    if (instr->operands.size() != 2) return std::nullopt;
    const Stride b = of(instr->operands[1]);
    if (!a || !b) return std::nullopt;
    if (*a == 0 && *b == 0) return 0;
    const std::optional<int64_t> known = instr->operands[1]->integer();
    const int64_t span = std::abs(*a) * subgroup.width;
    const bool seldom_wraps = *b == 0 && known.value_or(span) >= span - 1;
    switch (instr->op) {
    case Op::Add: return bounded(*a + *b);
    case Op::Sub: return bounded(*a - *b);
    case Op::Min:
    case Op::Max: return likelier(a, b);
    case Op::Shl: return known && *known >= 0 && *known < 8 ? scaled(a, int64_t{1} << *known) : std::nullopt;
    case Op::Mul:
        // A factor that is not known may be a view's stride, which is often 1.
        if (known) return scaled(a, *known);
        return subgroup.varies(instr->operands[0]) && subgroup.varies(instr->operands[1]) ? Stride() : likelier(a, b);
    case Op::Rem:
    case Op::Mod:
    case Op::And: return seldom_wraps ? a : std::nullopt;
    case Op::MulHi: // It mostly stands for a division.
    case Op::Div:
    case Op::FloorDiv: return seldom_wraps ? Stride(0) : std::nullopt;
    default: return std::nullopt;
    }
}

Progression Strides::follow(const Instr* index) {
    followed.clear();
    Progression progression = trace(index, 0);
    // An I32 index is never so near the ends of its type that the lanes could wrap around between them.
    if (progression.wraps && std::abs(*of(index)) * subgroup.width > 1024) return unwrapped(progression, index);
    if (progression.wraps) progression.base = extend(progression.base, index->type);
    return progression;
}

Progression Strides::trace(const Instr* value, unsigned depth) {
    if (!subgroup.varies(value)) return {extend(subgroup.value(value), value->type)};
    if (ir::counts_lanes(value, subgroup.width)) return {extend(subgroup.lane_zero(value), value->type)};
    if (const auto found = followed.find(value); found != followed.end()) return found->second;
    std::optional<Progression> result;
    if (depth < deepest_trace && llvm::all_of(value->operands, [&](const Instr* v) { return subgroup.has(v); })) {
        if (value->kind == Kind::Compute) result = trace_operation(value, depth + 1);
        if (value->kind == Kind::For) {
            result = trace(value->operands[0], depth + 1);
            result->base = builder.CreateAdd(result->base, distances.lookup(value));
        }
    }
    if (!result) result = compare_lanes(value);
    return followed[value] = *result;
}

std::optional<Progression> Strides::trace_operation(const Instr* instr, unsigned depth) {
    const Instr* left = instr->operands[0];
    const Instr* right = instr->operands.back();
    const auto combine = [&](llvm::Instruction::BinaryOps operation) {
        const Progression a = trace(left, depth);
        const Progression b = trace(right, depth);
        return Progression{builder.CreateBinOp(operation, a.base, b.base), both(a.holds, b.holds),
                           is_narrow(instr->type) && (a.wraps || b.wraps || !instr->plain || instr->op == Op::Shl)};
    };
    switch (instr->op) {
    case Op::Add: return combine(llvm::Instruction::Add);
    case Op::Sub: return combine(llvm::Instruction::Sub);
    case Op::Shl:
        return right->integer() && right->number < 8 ? std::optional(combine(llvm::Instruction::Shl)) : std::nullopt;
    case Op::Mul: {
        if (right->integer() || of(instr) == 0) return combine(llvm::Instruction::Mul);
        if (!subgroup.varies(left)) std::swap(left, right);
        Progression result = trace(left, depth);
        result.holds = both(result.holds, builder.CreateICmpEQ(trace(right, depth).base, builder.getInt64(1)));
        return result;
    }
    case Op::Cast: {
        Progression result = trace(left, depth);
        const bool widens = abi::size_of(instr->type) > abi::size_of(left->type);
        if (widens) result = unwrapped(result, left);
        const bool keeps_value = widens && (abi::is_signed(instr->type) || abi::is_unsigned(left->type));
        result.wraps = is_narrow(instr->type) && !keeps_value;
        return result;
    }
    case Op::Min:
    case Op::Max:
        if (!subgroup.varies(left)) std::swap(left, right);
        if (subgroup.varies(right) || instr->type == Scalar::U64) return std::nullopt;
        return clamp(instr, left, right, depth);
    default: return std::nullopt;
    }
}

Progression Strides::clamp(const Instr* instr, const Instr* moving, const Instr* limit, unsigned depth) {
    Progression result = unwrapped(trace(moving, depth), moving);
    llvm::Value* low = result.base;
    llvm::Value* high = last_lane(result, moving);
    if (*of(moving) < 0) std::swap(low, high);
    llvm::Value* bound = trace(limit, depth).base;
    llvm::Value* inside = instr->op == Op::Min ? builder.CreateICmpSLE(high, bound) : builder.CreateICmpSGE(low, bound);
    result.holds = both(result.holds, is_narrow(instr->type) ? inside : both(inside, builder.CreateICmpSLE(low, high)));
    return result;
}

Progression Strides::compare_lanes(const Instr* value) {
    llvm::Value* lanes = builder.CreateFreeze(subgroup.value(value));
    llvm::Value* first = builder.CreateExtractElement(lanes, uint64_t{0});
    llvm::Value* expected = builder.CreateAdd(subgroup.spread(first), subgroup.ramp(first->getType(), *of(value)));
    llvm::Value* astray = subgroup.where(subgroup.mask, builder.CreateICmpNE(lanes, expected));
    return {extend(first, value->type), builder.CreateNot(subgroup.any(astray)), is_narrow(value->type)};
}

Progression Strides::unwrapped(Progression progression, const Instr* value) {
    if (!progression.wraps) return progression;
    progression.base = extend(progression.base, value->type);
    llvm::Value* last = last_lane(progression, value);
    return {progression.base, both(progression.holds, builder.CreateICmpEQ(extend(last, value->type), last))};
}

llvm::Value* Strides::last_lane(const Progression& progression, const Instr* value) {
    return builder.CreateAdd(progression.base, builder.getInt64(*of(value) * (subgroup.width - 1)));
}

llvm::Value* Strides::extend(llvm::Value* value, Scalar type) {
    llvm::Value* own_bits = builder.CreateTrunc(value, subgroup.arithmetic.type_of(type));
    return builder.CreateIntCast(own_bits, builder.getInt64Ty(), abi::is_signed(type));
}

llvm::Value* Strides::both(llvm::Value* a, llvm::Value* b) { return a && b ? builder.CreateAnd(a, b) : a ? a : b; }

} // namespace krn::codegen::simd
