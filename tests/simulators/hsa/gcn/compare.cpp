// Vector comparisons, which give one bit for each lane.
#include "tests/simulators/hsa/gcn/ieee.hpp"

namespace krn::simulator::gcn {
namespace {

enum Outcome : u32 { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

/// A predicate's place in its list is the set of outcomes for which it holds.
constexpr std::array integer_predicates{"f", "lt", "eq", "le", "gt", "ne", "ge", "t"};
constexpr std::array float_predicates{"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                                      "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};

/// The opcodes are in the same order, so the predicate is the opcode's last bits.
template <class T> u32 outcomes_of(const Instruction& instruction) {
    const bool is_long_form = field(instruction.first_word, 26, 6) == 0b110100;
    return field(instruction.first_word, is_long_form ? 16 : 17, is_float<T> ? 4 : 3);
}

template <bool SetsExec> void deliver(Wave& wave, const Instruction& instruction, const Lanes<bool>& flags) {
    const u64 mask = write_mask(wave, instruction, instruction.operands[0], flags);
    if (SetsExec) wave.set_exec(mask);
}

template <class T, bool SetsExec> void compare(Wave& wave, const Instruction& instruction) {
    const auto a = read_source<T>(wave, instruction, 0);
    const auto b = read_source<T>(wave, instruction, 1);
    const u32 outcomes = outcomes_of<T>(instruction);
    Lanes<bool> flags;
    for (unsigned lane = 0; lane < wave_size; ++lane) {
        const u32 outcome = a[lane] < b[lane]    ? Less
                            : a[lane] == b[lane] ? Equal
                            : a[lane] > b[lane]  ? Greater
                                                 : Unordered;
        flags[lane] = (outcome & outcomes) != 0;
    }
    deliver<SetsExec>(wave, instruction, flags);
}

/// From 0: a signalling NaN, a quiet one, and then the eight classes from -inf to +inf.
template <class T> unsigned class_of(T x) {
    if (is_nan(x)) return is_signalling(x) ? 0 : 1;
    const unsigned size = is_infinite(x) ? 3 : x == 0 ? 0 : is_subnormal(x) ? 1 : 2;
    return is_negative(x) ? 5 - size : 6 + size;
}

template <class T, bool SetsExec> void compare_class(Wave& wave, const Instruction& instruction) {
    const auto test = [](T x, u32 classes) { return field(classes, class_of(x), 1) != 0; };
    deliver<SetsExec>(wave, instruction, compute<decltype(test)>(wave, instruction));
}

template <class T> void define_comparisons(Table& table, const std::string& type) {
    const auto define = [&](const std::string& predicate, Handler plain, Handler setting_exec) {
        table["v_cmp_" + predicate + "_" + type] = {plain};
        table["v_cmpx_" + predicate + "_" + type] = {setting_exec};
    };
    if constexpr (is_float<T>) {
        for (const char* predicate : float_predicates) define(predicate, compare<T, false>, compare<T, true>);
        define("class", compare_class<T, false>, compare_class<T, true>);
    } else {
        for (const char* predicate : integer_predicates) define(predicate, compare<T, false>, compare<T, true>);
    }
}

} // namespace

void define_compare(Table& table) {
    define_comparisons<u16>(table, "u16");
    define_comparisons<i16>(table, "i16");
    define_comparisons<f16>(table, "f16");
    define_comparisons<u32>(table, "u32");
    define_comparisons<i32>(table, "i32");
    define_comparisons<f32>(table, "f32");
    define_comparisons<u64>(table, "u64");
    define_comparisons<i64>(table, "i64");
    define_comparisons<f64>(table, "f64");
}

} // namespace krn::simulator::gcn
