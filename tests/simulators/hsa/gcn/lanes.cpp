#include "tests/simulators/hsa/gcn/lanes.hpp"

#include "tests/simulators/hsa/gcn/ieee.hpp"

namespace krn::simulator::gcn {
namespace {

template <class T> using Register = std::conditional_t<sizeof(T) == 8, u64, u32>;

template <class T> Register<T> uniform_bits(const Wave& wave, const Operand& operand) {
    if (operand.kind == Operand::Kind::Constant && std::is_same_v<T, f16>) return operand.as_f16;
    if (operand.kind == Operand::Kind::Constant && std::is_same_v<T, f64>)
        return static_cast<Register<T>>(operand.as_f64);
    return wave.get<Register<T>>(operand);
}

template <class T> Lanes<Register<T>> read_registers(const Wave& wave, const Operand& operand) {
    Lanes<Register<T>> bits;
    if (operand.kind != Operand::Kind::Vector) {
        bits.fill(uniform_bits<T>(wave, operand));
    } else if constexpr (sizeof(T) == 8) {
        const auto& low = wave.vectors[operand.index];
        const auto& high = wave.vectors[operand.index + 1];
        for (unsigned lane = 0; lane < wave_size; ++lane) bits[lane] = low[lane] | u64{high[lane]} << 32;
    } else {
        bits = wave.vectors[operand.index];
    }
    return bits;
}

u32 sign_extend(u32 bits, unsigned width) {
    return static_cast<u32>(static_cast<i32>(bits << (32 - width)) >> (32 - width));
}

template <class T> Lanes<T> interpret(const Wave& wave, const Operand& operand, Lanes<Register<T>>& bits) {
    if (operand.width < 32)
        for (auto& word : bits) {
            const u32 part = field(word, operand.shift, operand.width);
            word = operand.sign_extend ? sign_extend(part, operand.width) : part;
        }
    const BitsOf<T> keep = operand.absolute ? sign_bit<T> - 1 : ~BitsOf<T>{};
    const BitsOf<T> flip = operand.negate ? sign_bit<T> : 0;
    Lanes<T> values;
    for (unsigned lane = 0; lane < wave_size; ++lane)
        values[lane] = std::bit_cast<T>(static_cast<BitsOf<T>>((bits[lane] & keep) ^ flip));
    if constexpr (is_float<T>)
        if (wave.flushes(sizeof(T), false))
            for (T& value : values) value = flush(value);
    return values;
}

/// To DPP, an inactive lane is as missing as one outside the row.
bool has_dpp_source(const Wave& wave, const Dpp& dpp, unsigned lane) {
    return dpp.source[lane] != Dpp::no_lane && has_lane(wave.exec(), dpp.source[lane]);
}

void write_register(Lanes<u32>& target, const Lanes<u32>& bits, u64 mask) {
    if (mask == ~u64{0})
        target = bits;
    else
        for_each_lane(mask, [&](unsigned lane) { target[lane] = bits[lane]; });
}

void place_parts(const Operand& operand, const Lanes<u32>& old, Lanes<u32>& bits) {
    const u32 place = field(~u32{0}, 0, operand.width) << operand.shift;
    for (unsigned lane = 0; lane < wave_size; ++lane) {
        u32& word = bits[lane];
        word = word << operand.shift & place;
        if (operand.rest == Operand::Rest::SignExtend) word = sign_extend(word, operand.shift + operand.width);
        if (operand.rest == Operand::Rest::Preserve) word |= old[lane] & ~place;
    }
}

} // namespace

u64 written_lanes(const Wave& wave, const Instruction& instruction) {
    if (!instruction.has_dpp) return wave.exec();
    u64 mask = wave.exec() & instruction.dpp.enabled;
    for (unsigned lane = 0; lane < wave_size && !instruction.dpp.zero_if_missing; ++lane)
        if (!has_dpp_source(wave, instruction.dpp, lane)) mask &= ~(u64{1} << lane);
    return mask;
}

template <class T> Lanes<T> read(const Wave& wave, const Operand& operand) {
    auto bits = read_registers<T>(wave, operand);
    return interpret<T>(wave, operand, bits);
}

template <class T> Lanes<T> read_source(const Wave& wave, const Instruction& instruction, size_t source, size_t first) {
    const Operand& operand = instruction.operands[first + source];
    if (source > 0 || !instruction.has_dpp) return read<T>(wave, operand);
    const auto bits = read_registers<T>(wave, operand);
    Lanes<Register<T>> moved{};
    for (unsigned lane = 0; lane < wave_size; ++lane)
        if (has_dpp_source(wave, instruction.dpp, lane)) moved[lane] = bits[instruction.dpp.source[lane]];
    return interpret<T>(wave, operand, moved);
}

template <class T> void write(Wave& wave, const Operand& operand, const Lanes<T>& values, u64 mask) {
    Lanes<u32> bits;
    for (unsigned lane = 0; lane < wave_size; ++lane) bits[lane] = static_cast<u32>(bits_of(values[lane]));
    if (operand.width < 32) place_parts(operand, wave.vectors[operand.index], bits);
    write_register(wave.vectors[operand.index], bits, mask);
    if constexpr (sizeof(T) == 8) {
        for (unsigned lane = 0; lane < wave_size; ++lane) bits[lane] = static_cast<u32>(bits_of(values[lane]) >> 32);
        write_register(wave.vectors[operand.index + 1], bits, mask);
    }
}

template <class T>
void write_result(Wave& wave, const Instruction& instruction, const Operand& operand, Lanes<T>& values) {
    if constexpr (is_float<T>) {
        if (field(wave.mode, 0, 4) != 0) unsupported("only rounding to nearest is simulated");
        if (instruction.output_scale != 1)
            for (T& value : values) value = static_cast<T>(value * instruction.output_scale);
        if (instruction.clamp)
            for (T& value : values) value = value > 0 ? std::min(value, T{1}) : T{0};
        if (wave.flushes(sizeof(T), true))
            for (T& value : values) value = flush(value);
    }
    write(wave, operand, values, written_lanes(wave, instruction));
}

#define KRN_INSTANTIATE(T)                                                                                             \
    template Lanes<T> read(const Wave&, const Operand&);                                                               \
    template Lanes<T> read_source(const Wave&, const Instruction&, size_t, size_t);                                    \
    template void write(Wave&, const Operand&, const Lanes<T>&, u64);                                                  \
    template void write_result(Wave&, const Instruction&, const Operand&, Lanes<T>&);
// clang-format off
KRN_INSTANTIATE(u16) KRN_INSTANTIATE(i16) KRN_INSTANTIATE(f16)
KRN_INSTANTIATE(u32) KRN_INSTANTIATE(i32) KRN_INSTANTIATE(f32)
KRN_INSTANTIATE(u64) KRN_INSTANTIATE(i64) KRN_INSTANTIATE(f64)
// clang-format on
#undef KRN_INSTANTIATE

        u64 write_mask(Wave& wave, const Instruction& instruction, const Operand& operand, const Lanes<bool>& flags) {
    u64 mask = 0;
    for (unsigned lane = 0; lane < wave_size; ++lane) mask |= u64{flags[lane]} << lane;
    mask &= written_lanes(wave, instruction);
    wave.set(operand, mask);
    return mask;
}

void select_halves(Instruction& instruction) {
    const size_t count = instruction.operands.size();
    for (size_t bit = 0; bit < count; ++bit) {
        if (field(instruction.op_sel, bit, 1) == 0) continue;
        Operand& operand = instruction.operands[(bit + 1) % count];
        operand.shift = operand.width = 16;
    }
}

void keep_other_half(Instruction& instruction) {
    select_halves(instruction);
    instruction.operands[0].width = 16;
    instruction.operands[0].rest = Operand::Rest::Preserve;
}

void accumulate(Instruction& instruction) { instruction.operands.push_back(instruction.operands[0]); }

} // namespace krn::simulator::gcn
