// Instructions on two values in each operand, on mixed precisions, and dot products.
#include "tests/simulators/hsa/gcn/bits.hpp"
#include "tests/simulators/hsa/gcn/ieee.hpp"

namespace krn::simulator::gcn {
namespace {

/// One of the two T in an operand: half a register, or one register of a pair.
template <class T> Operand half_of(Operand operand, bool upper) {
    if constexpr (sizeof(T) == 2) {
        operand.shift = upper ? 16 : 0;
        operand.width = 16;
        operand.rest = Operand::Rest::Preserve;
    } else if (upper) {
        ++operand.index;
        // An integer constant is extended, and a float constant has nothing above it.
        operand.as_32 = operand.as_32 == static_cast<u32>(operand.as_i64) ? static_cast<u32>(operand.as_i64 >> 32) : 0;
    }
    return operand;
}

/// What a source gives to the lower or the upper result.
template <class T> Lanes<T> read_half(const Wave& wave, const Instruction& instruction, unsigned source, bool upper) {
    Operand half = half_of<T>(instruction.operands[1 + source],
                              field(upper ? instruction.op_sel_hi : instruction.op_sel, source, 1) != 0);
    half.negate = field(upper ? instruction.neg_hi : instruction.neg_lo, source, 1) != 0;
    return read<T>(wave, half);
}

void default_to_upper_halves(Instruction& instruction) {
    if (!instruction.has_op_sel_hi) instruction.op_sel_hi = 0b111;
}

void accumulate_halves(Instruction& instruction) {
    default_to_upper_halves(instruction);
    accumulate(instruction);
}

template <class F> Definition packed(F /*function*/, void (*prepare)(Instruction&) = default_to_upper_halves) {
    return {[](Wave& wave, const Instruction& instruction) {
                using T = ArgumentOf<F, 0>;
                const auto compute_half = [&]<size_t... I>(bool upper, std::index_sequence<I...>) {
                    return map_lanes<F>(instruction, read_half<T>(wave, instruction, I, upper)...);
                };
                auto lower = compute_half(false, typename SignatureOf<F>::Indices{});
                auto upper = compute_half(true, typename SignatureOf<F>::Indices{});
                write_result(wave, instruction, half_of<T>(instruction.operands[0], false), lower);
                write_result(wave, instruction, half_of<T>(instruction.operands[0], true), upper);
            },
            prepare};
}

/// Each half of the result comes from its own source, in the half that `op_sel` names.
void move_pair(Wave& wave, const Instruction& instruction) {
    const auto lower = read_half<u32>(wave, instruction, 0, false);
    const auto upper = read_half<u32>(wave, instruction, 1, false);
    write(wave, half_of<u32>(instruction.operands[0], false), lower, wave.exec());
    write(wave, half_of<u32>(instruction.operands[0], true), upper, wave.exec());
}

/// Here `op_sel_hi` marks the sources that are f16.
Lanes<f32> read_mixed(const Wave& wave, const Instruction& instruction, unsigned source) {
    const Operand& operand = instruction.operands[1 + source];
    if (field(instruction.op_sel_hi, source, 1) == 0) return read<f32>(wave, operand);
    Lanes<f32> values;
    std::ranges::copy(read<f16>(wave, half_of<f16>(operand, field(instruction.op_sel, source, 1) != 0)),
                      values.begin());
    return values;
}

/// An f16 result is rounded to f32 first.
template <class T, bool Upper = false> void mixed_fma(Wave& wave, const Instruction& instruction) {
    const auto fma = [](f32 a, f32 b, f32 c) { return static_cast<T>(fused(a, b, c)); };
    auto results = map_lanes<decltype(fma)>(instruction, read_mixed(wave, instruction, 0),
                                            read_mixed(wave, instruction, 1), read_mixed(wave, instruction, 2));
    write_result(wave, instruction, half_of<T>(instruction.operands[0], Upper), results);
}

void dot_of_halves(Wave& wave, const Instruction& instruction) {
    const auto add = [](f16 a, f16 b, f16 c, f16 d, f32 total) {
        return static_cast<f32>(f64{a} * b + f64{c} * d + total);
    };
    auto results = map_lanes<decltype(add)>(
        instruction, read_half<f16>(wave, instruction, 0, false), read_half<f16>(wave, instruction, 1, false),
        read_half<f16>(wave, instruction, 0, true), read_half<f16>(wave, instruction, 1, true),
        read_half<f32>(wave, instruction, 2, false));
    write_result(wave, instruction, instruction.operands[0], results);
}

void refuse_selection(Instruction& instruction) {
    if (instruction.op_sel != 0 || instruction.has_op_sel_hi)
        unsupported("op_sel is not simulated in " + instruction.text);
}

template <class T, u32 Width> void define_dot(Table& table, const std::string& sign) {
    const auto dot = [](T a, T b, T c) {
        i64 total = c;
        for (u32 place = 0; place < 32; place += Width)
            total += i64{extract(a, place, Width)} * extract(b, place, Width);
        return Saturating<T>{total};
    };
    const std::string stem = "v_dot" + std::to_string(32 / Width);
    const std::string types = "_" + sign + "32_" + sign + std::to_string(Width);
    table[stem + types] = lanewise(dot, refuse_selection);
    table[stem + "c" + types] = lanewise(dot, accumulate);
}

template <class T> void define_integers(Table& table, const std::string& sign) {
    const std::string type = sign + "16";
    table["v_pk_add_" + type] = packed([](T a, T b) { return Saturating<T>{i64{a} + b}; });
    table["v_pk_sub_" + type] = packed([](T a, T b) { return Saturating<T>{i64{a} - b}; });
    table["v_pk_mad_" + type] = packed([](T a, T b, T c) { return Saturating<T>{i64{a} * b + c}; });
    table["v_pk_min_" + type] = packed([](T a, T b) { return minimum(a, b); });
    table["v_pk_max_" + type] = packed([](T a, T b) { return maximum(a, b); });
    using Wide = std::conditional_t<std::is_signed_v<T>, i32, u32>;
    define_dot<Wide, 16>(table, sign);
    define_dot<Wide, 8>(table, sign);
    define_dot<Wide, 4>(table, sign);
}

template <class T> void define_floats(Table& table, const std::string& type) {
    const auto fma = [](T a, T b, T c) { return fused(a, b, c); };
    table["v_pk_add_" + type] = packed([](T a, T b) -> T { return a + b; });
    table["v_pk_mul_" + type] = packed([](T a, T b) -> T { return a * b; });
    table["v_pk_fma_" + type] = packed(fma);
    table["v_pk_fmac_" + type] = packed(fma, accumulate_halves);
}

} // namespace

void define_packed(Table& table) {
    define_integers<u16>(table, "u");
    define_integers<i16>(table, "i");
    table["v_pk_mul_lo_u16"] = packed([](u16 a, u16 b) { return static_cast<u16>(u32{a} * b); });
    table["v_pk_lshlrev_b16"] = packed([](u16 amount, u16 a) { return shift_left(a, amount); });
    table["v_pk_lshrrev_b16"] = packed([](u16 amount, u16 a) { return shift_right(a, amount); });
    table["v_pk_ashrrev_i16"] = packed([](i16 amount, i16 a) { return shift_right(a, amount); });
    table["v_pk_mov_b32"] = {move_pair};

    define_floats<f16>(table, "f16");
    define_floats<f32>(table, "f32");
    table["v_pk_min_f16"] = packed([](f16 a, f16 b) { return minimum(a, b); });
    table["v_pk_max_f16"] = packed([](f16 a, f16 b) { return maximum(a, b); });
    table["v_fma_mix_f32"] = {mixed_fma<f32>};
    table["v_fma_mixlo_f16"] = {mixed_fma<f16>};
    table["v_fma_mixhi_f16"] = {mixed_fma<f16, true>};
    table["v_dot2_f32_f16"] = {dot_of_halves, default_to_upper_halves};
    table["v_dot2c_f32_f16"] = {dot_of_halves, accumulate_halves};
}

} // namespace krn::simulator::gcn
