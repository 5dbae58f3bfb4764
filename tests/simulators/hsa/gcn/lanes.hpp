// Turns a function of one lane's values into a vector instruction. Reading and writing apply every modifier: SDWA,
// DPP, `op_sel`, negation, clamping, and the flushing of subnormals.
#pragma once

#include "tests/simulators/hsa/gcn/wave.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>

namespace krn::simulator::gcn {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f16 = _Float16;
using f32 = float;
using f64 = double;

template <class T> constexpr bool is_float = !std::is_integral_v<T>;
template <class T> using BitsOf = std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>;
template <class T> constexpr BitsOf<T> bits_of(T value) { return std::bit_cast<BitsOf<T>>(value); }
template <class T> constexpr BitsOf<T> sign_bit = BitsOf<T>{1} << (8 * sizeof(T) - 1);

constexpr bool has_lane(u64 mask, unsigned lane) { return (mask >> lane & 1) != 0; }

template <class F> void for_each_lane(u64 mask, F action) {
    for (; mask != 0; mask &= mask - 1) action(static_cast<unsigned>(std::countr_zero(mask)));
}

/// The lanes that an instruction writes.
u64 written_lanes(const Wave& wave, const Instruction& instruction);

template <class T> Lanes<T> read(const Wave& wave, const Operand& operand);
/// Source number `source` of an instruction whose sources start at operand `first`.
template <class T>
Lanes<T> read_source(const Wave& wave, const Instruction& instruction, size_t source, size_t first = 1);
template <class T> void write(Wave& wave, const Operand& operand, const Lanes<T>& values, u64 mask);
template <class T>
void write_result(Wave& wave, const Instruction& instruction, const Operand& operand, Lanes<T>& values);

/// An integer result that wraps, or saturates under `clamp`.
template <class T> struct Saturating {
    i64 exact;

    T narrow(bool clamp) const {
        return static_cast<T>(
            clamp ? std::clamp<i64>(exact, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()) : exact);
    }
};

template <class T> T narrow(T value, bool /*clamp*/) { return value; }
template <class T> T narrow(Saturating<T> value, bool clamp) { return value.narrow(clamp); }

/// Stands for the types of a lambda's parameters.
template <class Method> struct Signature;
template <class F, class R, class... A> struct Signature<R (F::*)(A...) const> {
    using Result = R;
    using Arguments = std::tuple<A...>;
    using Indices = std::index_sequence_for<A...>;
};
template <class F> using SignatureOf = Signature<decltype(&F::operator())>;
template <class F, size_t I> using ArgumentOf = std::tuple_element_t<I, typename SignatureOf<F>::Arguments>;

/// Applies F in every lane, active or not, which is why F must not trap.
template <class F, class... T> auto map_lanes(const Instruction& instruction, const Lanes<T>&... sources) {
    using Result = typename SignatureOf<F>::Result;
    const bool clamp = instruction.clamp;
    if (std::is_integral_v<Result> && clamp) unsupported("clamp is not simulated here");
    Lanes<decltype(narrow(Result{}, false))> results;
    for (unsigned lane = 0; lane < wave_size; ++lane) results[lane] = narrow(F{}(sources[lane]...), clamp);
    return results;
}

template <class F> auto compute(const Wave& wave, const Instruction& instruction, size_t first = 1) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
        return map_lanes<F>(instruction, read_source<ArgumentOf<F, I>>(wave, instruction, I, first)...);
    }(typename SignatureOf<F>::Indices{});
}

/// Outside the packed instructions, `op_sel` picks the upper half of each source, and then of the result.
void select_halves(Instruction& instruction);
/// For the 16-bit instructions that gfx9 added, which leave the other half of the result's register alone.
void keep_other_half(Instruction& instruction);
/// For instructions whose result is also their last source.
void accumulate(Instruction& instruction);

template <class F> Definition lanewise(F /*function*/, void (*prepare)(Instruction&) = select_halves) {
    return {[](Wave& wave, const Instruction& instruction) {
                auto results = compute<F>(wave, instruction);
                write_result(wave, instruction, instruction.operands[0], results);
            },
            prepare};
}

/// Writes one bit for each active lane to a pair of scalar registers, and returns them.
u64 write_mask(Wave& wave, const Instruction& instruction, const Operand& operand, const Lanes<bool>& flags);

} // namespace krn::simulator::gcn
