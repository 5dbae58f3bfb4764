// The scalar unit's arithmetic.
#include "tests/simulators/hsa/gcn/bits.hpp"

#include <functional>

namespace krn::simulator::gcn {
namespace {

/// A result, and the new value of scc.
template <class T> struct Flagged {
    T value;
    bool scc;
};

template <class T> Flagged<T> nonzero(T value) { return {value, value != 0}; }
Flagged<u32> with_carry(u64 exact) { return {static_cast<u32>(exact), exact >> 32 != 0}; }
Flagged<i32> with_overflow(i64 exact) { return {static_cast<i32>(exact), exact != static_cast<i32>(exact)}; }

/// A parameter of type bool is scc.
template <class T> T argument(const Wave& wave, const Instruction& instruction, size_t index) {
    if constexpr (std::is_same_v<T, bool>)
        return wave.scc;
    else
        return wave.get<T>(instruction.operands[index]);
}

template <class T> void deliver(Wave& wave, const Operand& target, T value) { wave.set(target, value); }
void deliver(Wave& wave, const Operand& /*target*/, bool condition) { wave.scc = condition; }
template <class T> void deliver(Wave& wave, const Operand& target, Flagged<T> result) {
    wave.set(target, result.value);
    wave.scc = result.scc;
}

/// The sources start at operand First, which is 0 for comparisons and for updates in place.
template <size_t First = 1, class F> Definition scalar(F /*function*/) {
    return {[](Wave& wave, const Instruction& instruction) {
        [&]<size_t... I>(std::index_sequence<I...>) {
            deliver(wave, instruction.operands[0], F{}(argument<ArgumentOf<F, I>>(wave, instruction, First + I)...));
        }(typename SignatureOf<F>::Indices{});
    }};
}

/// The immediate of an `s_*k` instruction, extended as T is.
template <class T> T immediate(u32 bits) { return extract(static_cast<T>(bits), 0, 16); }

template <class F> void define_logic(Table& table, const std::string& name, F /*function*/) {
    table["s_" + name + "_b32"] = scalar([](u32 a, u32 b) { return nonzero(static_cast<u32>(F{}(a, b))); });
    table["s_" + name + "_b64"] = scalar([](u64 a, u64 b) { return nonzero(F{}(a, b)); });
    table["s_" + name + "_saveexec_b64"] = {[](Wave& wave, const Instruction& instruction) {
        const u64 old = wave.exec();
        wave.set_exec(F{}(wave.get<u64>(instruction.operands[1]), old));
        wave.set(instruction.operands[0], old);
        wave.scc = wave.exec() != 0;
    }};
}

template <class T> void define_bitwise(Table& table) {
    using Signed = std::make_signed_t<T>;
    const std::string bits = std::to_string(width_of<T>);
    table["s_mov_b" + bits] = scalar([](T a) { return a; });
    table["s_cmov_b" + bits] = scalar<0>([](T old, T a, bool scc) { return scc ? a : old; });
    table["s_cselect_b" + bits] = scalar([](T a, T b, bool scc) { return scc ? a : b; });
    table["s_not_b" + bits] = scalar([](T a) { return nonzero(~a); });
    table["s_lshl_b" + bits] = scalar([](T a, u32 b) { return nonzero(shift_left(a, b)); });
    table["s_lshr_b" + bits] = scalar([](T a, u32 b) { return nonzero(shift_right(a, b)); });
    table["s_ashr_i" + bits] = scalar([](Signed a, u32 b) { return nonzero(shift_right(a, b)); });
    table["s_bfe_u" + bits] = scalar([](T a, u32 b) { return nonzero(extract(a, b, field(b, 16, 7))); });
    table["s_bfe_i" + bits] = scalar([](Signed a, u32 b) { return nonzero(extract(a, b, field(b, 16, 7))); });
    table["s_bfm_b" + bits] = scalar([](u32 width, u32 offset) { return field_mask<T>(width, offset); });
    table["s_brev_b" + bits] = scalar([](T a) { return reverse_bits(a); });
    table["s_bcnt0_i32_b" + bits] = scalar([](T a) { return nonzero(std::popcount(~a)); });
    table["s_bcnt1_i32_b" + bits] = scalar([](T a) { return nonzero(std::popcount(a)); });
    table["s_ff0_i32_b" + bits] = scalar([](T a) { return first_one_from_bottom(~a); });
    table["s_ff1_i32_b" + bits] = scalar([](T a) { return first_one_from_bottom(a); });
    table["s_flbit_i32_b" + bits] = scalar([](T a) { return first_one_from_top(a); });
    table[sizeof(T) == 8 ? "s_flbit_i32_i64" : "s_flbit_i32"] = scalar([](Signed a) { return first_unlike_sign(a); });
    table["s_bitset0_b" + bits] = scalar<0>([](T a, u32 bit) { return a & ~shift_left<T>(1, bit); });
    table["s_bitset1_b" + bits] = scalar<0>([](T a, u32 bit) { return a | shift_left<T>(1, bit); });
    table["s_bitcmp0_b" + bits] = scalar<0>([](T a, u32 bit) { return extract(a, bit, 1) == 0; });
    table["s_bitcmp1_b" + bits] = scalar<0>([](T a, u32 bit) { return extract(a, bit, 1) == 1; });
}

template <class T, class F> void define_comparison(Table& table, const std::string& suffix) {
    table["s_cmp_" + suffix] = scalar<0>([](T a, T b) { return F{}(a, b); });
    table["s_cmpk_" + suffix] = scalar<0>([](T a, u32 k) { return F{}(a, immediate<T>(k)); });
}

template <class T> void define_ordered(Table& table, const std::string& type) {
    define_comparison<T, std::equal_to<>>(table, "eq_" + type);
    define_comparison<T, std::not_equal_to<>>(table, "lg_" + type);
    define_comparison<T, std::less<>>(table, "lt_" + type);
    define_comparison<T, std::less_equal<>>(table, "le_" + type);
    define_comparison<T, std::greater<>>(table, "gt_" + type);
    define_comparison<T, std::greater_equal<>>(table, "ge_" + type);
    table["s_min_" + type] = scalar([](T a, T b) { return Flagged<T>{std::min(a, b), a < b}; });
    table["s_max_" + type] = scalar([](T a, T b) { return Flagged<T>{std::max(a, b), a > b}; });
    table["s_mul_hi_" + type] = scalar([](T a, T b) { return multiply_high(a, b); });
}

u32 magnitude(u32 bits) { return static_cast<i32>(bits) < 0 ? -bits : bits; }

void define_arithmetic(Table& table) {
    table["s_add_u32"] = scalar([](u32 a, u32 b) { return with_carry(u64{a} + b); });
    table["s_sub_u32"] = scalar([](u32 a, u32 b) { return with_carry(u64{a} - b); });
    table["s_addc_u32"] = scalar([](u32 a, u32 b, bool scc) { return with_carry(u64{a} + b + u64{scc}); });
    table["s_subb_u32"] = scalar([](u32 a, u32 b, bool scc) { return with_carry(u64{a} - b - u64{scc}); });
    table["s_add_i32"] = scalar([](i32 a, i32 b) { return with_overflow(i64{a} + b); });
    table["s_sub_i32"] = scalar([](i32 a, i32 b) { return with_overflow(i64{a} - b); });
    table["s_mul_i32"] = scalar([](u32 a, u32 b) { return a * b; });
    table["s_abs_i32"] = scalar([](u32 a) { return nonzero(magnitude(a)); });
    table["s_absdiff_i32"] = scalar([](u32 a, u32 b) { return nonzero(magnitude(a - b)); });
    table["s_lshl1_add_u32"] = scalar([](u32 a, u32 b) { return with_carry((u64{a} << 1) + b); });
    table["s_lshl2_add_u32"] = scalar([](u32 a, u32 b) { return with_carry((u64{a} << 2) + b); });
    table["s_lshl3_add_u32"] = scalar([](u32 a, u32 b) { return with_carry((u64{a} << 3) + b); });
    table["s_lshl4_add_u32"] = scalar([](u32 a, u32 b) { return with_carry((u64{a} << 4) + b); });
    table["s_movk_i32"] = scalar([](u32 k) { return immediate<i32>(k); });
    table["s_cmovk_i32"] = scalar<0>([](i32 old, u32 k, bool scc) { return scc ? immediate<i32>(k) : old; });
    table["s_addk_i32"] = scalar<0>([](i32 a, u32 k) { return with_overflow(i64{a} + immediate<i32>(k)); });
    table["s_mulk_i32"] = scalar<0>([](u32 a, u32 k) { return a * static_cast<u32>(immediate<i32>(k)); });
    table["s_sext_i32_i8"] = scalar([](i32 a) { return extract(a, 0, 8); });
    table["s_sext_i32_i16"] = scalar([](i32 a) { return extract(a, 0, 16); });
    table["s_pack_ll_b32_b16"] = scalar([](u32 a, u32 b) { return (a & 0xffff) | b << 16; });
    table["s_pack_lh_b32_b16"] = scalar([](u32 a, u32 b) { return (a & 0xffff) | (b & 0xffff0000); });
    table["s_pack_hh_b32_b16"] = scalar([](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); });
    table["s_cmp_eq_u64"] = scalar<0>([](u64 a, u64 b) { return a == b; });
    table["s_cmp_lg_u64"] = scalar<0>([](u64 a, u64 b) { return a != b; });
}

} // namespace

void define_scalar(Table& table) {
    define_arithmetic(table);
    define_ordered<i32>(table, "i32");
    define_ordered<u32>(table, "u32");
    define_bitwise<u32>(table);
    define_bitwise<u64>(table);
    define_logic(table, "and", [](u64 a, u64 b) { return a & b; });
    define_logic(table, "or", [](u64 a, u64 b) { return a | b; });
    define_logic(table, "xor", [](u64 a, u64 b) { return a ^ b; });
    define_logic(table, "andn1", [](u64 a, u64 b) { return ~a & b; });
    define_logic(table, "andn2", [](u64 a, u64 b) { return a & ~b; });
    define_logic(table, "orn1", [](u64 a, u64 b) { return ~a | b; });
    define_logic(table, "orn2", [](u64 a, u64 b) { return a | ~b; });
    define_logic(table, "nand", [](u64 a, u64 b) { return ~(a & b); });
    define_logic(table, "nor", [](u64 a, u64 b) { return ~(a | b); });
    define_logic(table, "xnor", [](u64 a, u64 b) { return ~(a ^ b); });
}

} // namespace krn::simulator::gcn
