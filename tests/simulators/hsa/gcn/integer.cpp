// Vector moves, integer arithmetic and bit operations.
#include "tests/simulators/hsa/gcn/bits.hpp"
#include "tests/simulators/hsa/gcn/ieee.hpp"

namespace krn::simulator::gcn {
namespace {

u64 low24(u32 value) { return extract(value, 0, 24); }
i64 low24(i32 value) { return extract(value, 0, 24); }

/// `result, carry out, a, b[, carry in]`. F gives the exact sum, whose upper half shows the carry.
template <class F> Definition with_carry(F /*function*/) {
    return {[](Wave& wave, const Instruction& instruction) {
        if (instruction.clamp) unsupported("clamp is not simulated here");
        const auto a = read_source<u32>(wave, instruction, 0, 2);
        const auto b = read_source<u32>(wave, instruction, 1, 2);
        const u64 carry_in = instruction.operands.size() > 4 ? wave.get<u64>(instruction.operands[4]) : 0;
        Lanes<u32> results;
        Lanes<bool> carries;
        for (unsigned lane = 0; lane < wave_size; ++lane) {
            const u64 exact = F{}(a[lane], b[lane], carry_in >> lane & 1);
            results[lane] = static_cast<u32>(exact);
            carries[lane] = exact >> 32 != 0;
        }
        write_result(wave, instruction, instruction.operands[0], results);
        write_mask(wave, instruction, instruction.operands[1], carries);
    }};
}

/// `result, bit 64 of the result, a, b, c`
template <class Narrow, class Wide> void multiply_add_wide(Wave& wave, const Instruction& instruction) {
    const auto exact = [](Narrow a, Narrow b, Wide c) { return __int128{Wide{a} * b} + c; };
    using Exact = decltype(exact);
    const auto low = [](Narrow a, Narrow b, Wide c) { return static_cast<Wide>(Exact{}(a, b, c)); };
    const auto carry = [](Narrow a, Narrow b, Wide c) { return (Exact{}(a, b, c) >> 64 & 1) != 0; };
    auto results = compute<decltype(low)>(wave, instruction, 2);
    const auto carries = compute<decltype(carry)>(wave, instruction, 2);
    write_result(wave, instruction, instruction.operands[0], results);
    write_mask(wave, instruction, instruction.operands[1], carries);
}

void select_by_mask(Wave& wave, const Instruction& instruction) {
    auto results = read_source<u32>(wave, instruction, 0);
    const auto chosen = read_source<u32>(wave, instruction, 1);
    const u64 mask = wave.get<u64>(instruction.operands[3]);
    for (unsigned lane = 0; lane < wave_size; ++lane)
        results[lane] = has_lane(mask, lane) ? chosen[lane] : results[lane];
    write_result(wave, instruction, instruction.operands[0], results);
}

void swap_registers(Wave& wave, const Instruction& instruction) {
    const auto first = read<u32>(wave, instruction.operands[0]);
    write(wave, instruction.operands[0], read<u32>(wave, instruction.operands[1]), wave.exec());
    write(wave, instruction.operands[1], first, wave.exec());
}

u32 permute_bytes(u32 high, u32 low, u32 selectors) {
    const u64 bytes = u64{high} << 32 | low;
    u32 result = 0;
    for (unsigned place = 0; place < 32; place += 8) {
        const u32 selector = field(selectors, place, 8);
        u32 byte = selector == 12 ? 0 : 0xff;
        if (selector < 8)
            byte = field(bytes, 8 * selector, 8);
        else if (selector < 12)
            byte *= field(bytes, 16 * (selector - 8) + 15, 1);
        result |= byte << place;
    }
    return result;
}

u32 distance(u32 a, u32 b) { return a > b ? a - b : b - a; }

u32 sum_of_distances(u32 a, u32 b, u32 total, unsigned width) {
    for (unsigned place = 0; place < 32; place += width)
        total += distance(field(a, place, width), field(b, place, width));
    return total;
}

template <class T> void define_arithmetic(Table& table, const std::string& type) {
    const auto newer = sizeof(T) == 2 ? keep_other_half : select_halves;
    const auto prepare = std::is_signed_v<T> ? newer : select_halves;
    table["v_add_" + type] = lanewise([](T a, T b) { return Saturating<T>{i64{a} + b}; }, prepare);
    table["v_sub_" + type] = lanewise([](T a, T b) { return Saturating<T>{i64{a} - b}; }, prepare);
    table["v_subrev_" + type] = lanewise([](T a, T b) { return Saturating<T>{i64{b} - a}; }, prepare);
    define_extremes<T>(table, type);
    if constexpr (sizeof(T) == 2) {
        using Wide = std::conditional_t<std::is_signed_v<T>, i32, u32>;
        const auto multiply_add = [](T a, T b, T c) { return Saturating<T>{i64{a} * b + c}; };
        table["v_mad_" + type] = lanewise(multiply_add, keep_other_half);
        table["v_mad_legacy_" + type] = lanewise(multiply_add);
        table["v_mad_" + type.substr(0, 1) + "32_" + type] =
            lanewise([](T a, T b, Wide c) { return Saturating<Wide>{i64{a} * b + c}; });
    } else {
        const std::string product = type + "_" + type.substr(0, 1) + "24";
        table["v_mul_" + product] = lanewise([](T a, T b) { return static_cast<T>(low24(a) * low24(b)); });
        table["v_mul_hi_" + product] = lanewise([](T a, T b) { return static_cast<T>(low24(a) * low24(b) >> 32); });
        table["v_mad_" + product] = lanewise([](T a, T b, T c) { return static_cast<T>(low24(a) * low24(b) + c); });
        table["v_mul_hi_" + type] = lanewise([](T a, T b) { return multiply_high(a, b); });
        table["v_bfe_" + type] = lanewise([](T a, u32 offset, u32 width) { return extract(a, offset, width % 32); });
    }
}

template <class T> void define_shifts(Table& table) {
    const std::string bits = std::to_string(width_of<T>);
    table["v_lshlrev_b" + bits] = lanewise([](u32 amount, T a) { return shift_left(a, amount); });
    table["v_lshrrev_b" + bits] = lanewise([](u32 amount, T a) { return shift_right(a, amount); });
    table["v_ashrrev_i" + bits] = lanewise([](u32 amount, std::make_signed_t<T> a) { return shift_right(a, amount); });
}

void define_bitwise(Table& table) {
    table["v_not_b32"] = lanewise([](u32 a) { return ~a; });
    table["v_and_b32"] = lanewise([](u32 a, u32 b) { return a & b; });
    table["v_or_b32"] = lanewise([](u32 a, u32 b) { return a | b; });
    table["v_xor_b32"] = lanewise([](u32 a, u32 b) { return a ^ b; });
    table["v_xnor_b32"] = lanewise([](u32 a, u32 b) { return ~(a ^ b); });
    table["v_or3_b32"] = lanewise([](u32 a, u32 b, u32 c) { return a | b | c; });
    table["v_and_or_b32"] = lanewise([](u32 a, u32 b, u32 c) { return (a & b) | c; });
    table["v_lshl_or_b32"] = lanewise([](u32 a, u32 b, u32 c) { return shift_left(a, b) | c; });
    table["v_bfi_b32"] = lanewise([](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); });
    table["v_bfm_b32"] = lanewise([](u32 width, u32 offset) { return field_mask<u32>(width, offset); });
    table["v_bfrev_b32"] = lanewise([](u32 a) { return reverse_bits(a); });
    table["v_bcnt_u32_b32"] = lanewise([](u32 a, u32 b) { return std::popcount(a) + b; });
    table["v_ffbh_u32"] = lanewise([](u32 a) { return first_one_from_top(a); });
    table["v_ffbl_b32"] = lanewise([](u32 a) { return first_one_from_bottom(a); });
    table["v_ffbh_i32"] = lanewise([](i32 a) { return first_unlike_sign(a); });
    table["v_alignbit_b32"] = lanewise([](u32 a, u32 b, u32 c) { return field(u64{a} << 32 | b, c % 32, 32); });
    table["v_alignbyte_b32"] = lanewise([](u32 a, u32 b, u32 c) { return field(u64{a} << 32 | b, c % 4 * 8, 32); });
    table["v_perm_b32"] = lanewise([](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); });
}

} // namespace

void define_integer(Table& table) {
    for (const char* name : {"v_mov_b32", "v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"})
        table[name] = lanewise([](u32 a) { return a; });
    table["v_cndmask_b32"] = {select_by_mask};
    table["v_swap_b32"] = {swap_registers};

    define_arithmetic<u16>(table, "u16");
    define_arithmetic<i16>(table, "i16");
    define_arithmetic<u32>(table, "u32");
    define_arithmetic<i32>(table, "i32");
    define_shifts<u16>(table);
    define_shifts<u32>(table);
    define_shifts<u64>(table);
    define_bitwise(table);

    table["v_add_co_u32"] = table["v_addc_co_u32"] = with_carry([](u64 a, u64 b, u64 c) { return a + b + c; });
    table["v_sub_co_u32"] = table["v_subb_co_u32"] = with_carry([](u64 a, u64 b, u64 c) { return a - b - c; });
    table["v_subrev_co_u32"] = table["v_subbrev_co_u32"] = with_carry([](u64 a, u64 b, u64 c) { return b - a - c; });
    table["v_mad_u64_u32"] = {multiply_add_wide<u32, u64>};
    table["v_mad_i64_i32"] = {multiply_add_wide<i32, i64>};
    table["v_mul_lo_u16"] = lanewise([](u16 a, u16 b) { return static_cast<u16>(u32{a} * b); });
    table["v_mul_lo_u32"] = lanewise([](u32 a, u32 b) { return a * b; });
    table["v_add3_u32"] = lanewise([](u32 a, u32 b, u32 c) { return a + b + c; });
    table["v_xad_u32"] = lanewise([](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
    table["v_lshl_add_u32"] = lanewise([](u32 a, u32 b, u32 c) { return shift_left(a, b) + c; });
    table["v_add_lshl_u32"] = lanewise([](u32 a, u32 b, u32 c) { return shift_left(a + b, c); });
    table["v_sad_u8"] = lanewise([](u32 a, u32 b, u32 c) { return sum_of_distances(a, b, c, 8); });
    table["v_sad_u16"] = lanewise([](u32 a, u32 b, u32 c) { return sum_of_distances(a, b, c, 16); });
    table["v_sad_u32"] = lanewise([](u32 a, u32 b, u32 c) { return distance(a, b) + c; });
    table["v_cvt_pk_u16_u32"] =
        lanewise([](u32 a, u32 b) { return std::min(a, 0xffffU) | std::min(b, 0xffffU) << 16; });
    table["v_cvt_pk_i16_i32"] = lanewise([](i32 a, i32 b) {
        return bits_of(Saturating<i16>{a}.narrow(true)) | u32{bits_of(Saturating<i16>{b}.narrow(true))} << 16;
    });
}

} // namespace krn::simulator::gcn
