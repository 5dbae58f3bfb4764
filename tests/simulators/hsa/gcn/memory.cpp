// Loads, stores and atomics, in every address space.
#include "tests/simulators/hsa/fault.hpp"
#include "tests/simulators/hsa/gcn/access.hpp"
#include "tests/simulators/hsa/gcn/ieee.hpp"

#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>

namespace krn::simulator::gcn {
namespace {

constexpr std::pair<const char*, Space> vector_spaces[] = {
    {"global_", Space::Global}, {"flat_", Space::Flat}, {"scratch_", Space::Scratch}, {"buffer_", Space::Buffer}};

template <bool HasResult, unsigned DataOperands> void arranged(Instruction& instruction) {
    arrange(instruction, HasResult, DataOperands);
}

void load_scalars(Wave& wave, const Instruction& instruction) {
    const std::vector<Operand>& operands = instruction.operands;
    const bool is_immediate = operands[2].kind == Operand::Kind::Constant;
    const u64 address = wave.get<u64>(operands[1]) + (is_immediate ? operands[2].as_i64 : wave.get<u32>(operands[2])) +
                        instruction.offset;
    if (address % 4 != 0) throw Fault(Fault::Code::Trap, "a scalar load would drop the last bits of its address");
    const size_t bytes = operands[0].count * sizeof(u32);
    std::memcpy(&wave.scalars[operands[0].index], wave.memory->at(address, bytes), bytes);
    wave.scoreboard.issue(Scoreboard::ScalarMemory, operands[0]);
}

void load_run(Wave& wave, Access& access, unsigned first_register, unsigned words, i32 offset) {
    for_each_lane(wave.exec(), [&](unsigned lane) {
        std::array<u32, 4> data;
        access.load(lane, offset, data.data(), words * sizeof(u32));
        for (unsigned i = 0; i < words; ++i) wave.vectors[first_register + i][lane] = data[i];
    });
}

void store_run(Wave& wave, Access& access, const Operand& source, i32 offset) {
    for_each_lane(wave.exec(), [&](unsigned lane) {
        std::array<u32, 4> data;
        for (unsigned i = 0; i < source.count; ++i) data[i] = wave.vectors[source.index + i][lane];
        access.store(lane, offset, data.data(), source.count * sizeof(u32));
    });
}

void load_words(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    load_run(wave, access, instruction.operands[Result].index, instruction.operands[Result].count, instruction.offset);
    access.finish();
}

void store_words(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    store_run(wave, access, instruction.operands[Data], instruction.offset);
    access.finish();
}

/// The two offsets count elements, times Stride.
template <int Stride> void load_two(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    const Operand& result = instruction.operands[Result];
    const int words = result.count / 2;
    load_run(wave, access, result.index, words, instruction.offset * 4 * words * Stride);
    load_run(wave, access, result.index + words, words, instruction.second_offset * 4 * words * Stride);
    access.finish();
}

template <int Stride> void store_two(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    const int words = instruction.operands[Data].count;
    store_run(wave, access, instruction.operands[Data], instruction.offset * 4 * words * Stride);
    store_run(wave, access, instruction.operands[SecondData], instruction.second_offset * 4 * words * Stride);
    access.finish();
}

template <class T> void load_part(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    Lanes<i32> values{};
    for_each_lane(wave.exec(), [&](unsigned lane) {
        T value;
        access.load(lane, instruction.offset, &value, sizeof value);
        values[lane] = value; // NOLINT(bugprone-signed-char-misuse)
    });
    write(wave, instruction.operands[Result], values, wave.exec());
    access.finish();
}

template <class T> void store_part(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    const auto values = read<u32>(wave, instruction.operands[Data]);
    for_each_lane(wave.exec(),
                  [&](unsigned lane) { access.store(lane, instruction.offset, &values[lane], sizeof(T)); });
    access.finish();
}

/// The `d16` forms use one half of the register.
template <bool IsLoad, unsigned Shift> void arranged_in_half(Instruction& instruction) {
    arrange(instruction, IsLoad, IsLoad ? 0 : 1);
    Operand& operand = instruction.operands[IsLoad ? Result : Data];
    operand.shift = Shift;
    operand.width = 16;
    operand.rest = Operand::Rest::Preserve;
}

/// An instruction under its name for the vector spaces, and its name for shared memory.
void define(Table& table, const std::string& name, const std::string& shared_name, Definition definition) {
    for (const auto& [prefix, space] : vector_spaces)
        table[prefix + name] = {definition.run, definition.prepare, space};
    table["ds_" + shared_name] = {definition.run, definition.prepare, Space::Shared};
}

template <class T> void define_part_load(Table& table, const std::string& name, const std::string& shared_name) {
    define(table, name, shared_name, {load_part<T>, arranged<true, 0>});
    const std::string half_name = sizeof(T) == 2 ? "load_short" : name;
    define(table, half_name + "_d16", shared_name + "_d16", {load_part<T>, arranged_in_half<true, 0>});
    define(table, half_name + "_d16_hi", shared_name + "_d16_hi", {load_part<T>, arranged_in_half<true, 16>});
}

template <class T> void define_part_store(Table& table, const std::string& name, const std::string& shared_name) {
    define(table, name, shared_name, {store_part<T>, arranged<false, 1>});
    define(table, name + "_d16_hi", shared_name + "_d16_hi", {store_part<T>, arranged_in_half<false, 16>});
}

/// The hardware says nothing, and gives the lane 0.
void report_dropped_atomic() {
    static std::once_flag once;
    std::call_once(once, [] { std::fputs("simulated gfx90a: an atomic in host memory did nothing\n", stderr); });
}

/// F takes the old value, `Data` and `SecondData`. The host may be using the same memory.
template <class T, class F, bool PcieHasIt = false> void update_atomically(Wave& wave, const Instruction& instruction) {
    Access access(wave, instruction);
    const std::vector<Operand>& operands = instruction.operands;
    const auto data = read<T>(wave, operands[Data]);
    const auto second = operands[SecondData].count > 0 ? read<T>(wave, operands[SecondData]) : data;
    Lanes<BitsOf<T>> old{};
    for_each_lane(wave.exec(), [&](unsigned lane) {
        std::byte* place = access.locate(lane, instruction.offset, sizeof(T));
        if (reinterpret_cast<u64>(place) % sizeof(T) != 0) throw Fault(Fault::Code::Trap, "an atomic is not aligned");
        using enum AddressSpace::Atomics;
        if (const auto reach = access.atomics_at(lane); reach == None || (reach == OfPcie && !PcieHasIt))
            return report_dropped_atomic();
        const std::atomic_ref cell(*reinterpret_cast<BitsOf<T>*>(place));
        old[lane] = cell.load();
        while (!cell.compare_exchange_weak(old[lane],
                                           bits_of<T>(F{}(std::bit_cast<T>(old[lane]), data[lane], second[lane])))) {
        }
    });
    if (operands[Result].count > 0) write(wave, operands[Result], old, wave.exec());
    access.finish();
}

void arrange_atomic(Instruction& instruction) { arrange(instruction, instruction.returns_old, 1); }

/// One run of registers holds the new value and then the expected one. Shared memory takes them the other way round.
void arrange_compare_and_swap(Instruction& instruction) {
    arrange_atomic(instruction);
    Operand& expected = instruction.operands[Data];
    expected.count /= 2;
    instruction.operands[SecondData] = expected;
    expected.index += expected.count;
}

template <class T, unsigned DataOperands = 1, class F>
void define_atomic(Table& table, const std::string& name, const std::string& shared_name, const std::string& type,
                   F /*function*/) {
    const bool pcie_has_it = !is_float<T> && (name == "add" || name == "swap" || name == "cmpswap");
    const Handler run = pcie_has_it ? update_atomically<T, F, true> : update_atomically<T, F>;
    const std::string suffix = is_float<T> ? "_" + type : sizeof(T) == 8 ? "_x2" : "";
    const auto prepare = DataOperands == 2 ? arrange_compare_and_swap : arrange_atomic;
    table["global_atomic_" + name + suffix] = {run, prepare, Space::Global};
    table["flat_atomic_" + name + suffix] = {run, prepare, Space::Flat};
    table["ds_" + shared_name + "_" + type] = {run, arranged<false, DataOperands>, Space::Shared};
    table["ds_" + shared_name + "_rtn_" + type] = {run, arranged<true, DataOperands>, Space::Shared};
}

template <class T> void define_atomic_extremes(Table& table, const std::string& sign, const std::string& type) {
    define_atomic<T>(table, sign + "min", "min", type, [](T old, T a, T) { return minimum(old, a); });
    define_atomic<T>(table, sign + "max", "max", type, [](T old, T a, T) { return maximum(old, a); });
}

template <class T, class Float> void define_atomics(Table& table) {
    const std::string bits = std::to_string(8 * sizeof(T));
    define_atomic<T>(table, "swap", "wrxchg", "b" + bits, [](T, T a, T) { return a; });
    define_atomic<T, 2>(table, "cmpswap", "cmpst", "b" + bits,
                        [](T old, T expected, T a) { return old == expected ? a : old; });
    define_atomic<T>(table, "add", "add", "u" + bits, [](T old, T a, T) { return old + a; });
    define_atomic<T>(table, "sub", "sub", "u" + bits, [](T old, T a, T) { return old - a; });
    define_atomic<T>(table, "and", "and", "b" + bits, [](T old, T a, T) { return old & a; });
    define_atomic<T>(table, "or", "or", "b" + bits, [](T old, T a, T) { return old | a; });
    define_atomic<T>(table, "xor", "xor", "b" + bits, [](T old, T a, T) { return old ^ a; });
    define_atomic<T>(table, "inc", "inc", "u" + bits, [](T old, T a, T) { return old >= a ? 0 : old + 1; });
    define_atomic<T>(table, "dec", "dec", "u" + bits, [](T old, T a, T) { return old == 0 || old > a ? a : old - 1; });
    define_atomic<Float>(table, "add", "add", "f" + bits, [](Float old, Float a, Float) { return old + a; });
    define_atomic_extremes<T>(table, "u", "u" + bits);
    define_atomic_extremes<std::make_signed_t<T>>(table, "s", "i" + bits);
    define_atomic_extremes<Float>(table, "", "f" + bits);
}

} // namespace

void define_memory(Table& table) {
    for (const char* size : {"", "x2", "x4", "x8", "x16"})
        table[std::string("s_load_dword") + size] = {.run = load_scalars, .space = Space::Constant};
    for (int words = 1; words <= 4; ++words) {
        const std::string name = words == 1 ? "dword" : "dwordx" + std::to_string(words);
        const std::string bits = "_b" + std::to_string(32 * words);
        define(table, "load_" + name, "read" + bits, {load_words, arranged<true, 0>});
        define(table, "store_" + name, "write" + bits, {store_words, arranged<false, 1>});
        if (words > 2) continue;
        table["ds_read2" + bits] = {load_two<1>, arranged<true, 0>, Space::Shared};
        table["ds_read2st64" + bits] = {load_two<64>, arranged<true, 0>, Space::Shared};
        table["ds_write2" + bits] = {store_two<1>, arranged<false, 2>, Space::Shared};
        table["ds_write2st64" + bits] = {store_two<64>, arranged<false, 2>, Space::Shared};
    }
    define_part_load<uint8_t>(table, "load_ubyte", "read_u8");
    define_part_load<int8_t>(table, "load_sbyte", "read_i8");
    define_part_load<u16>(table, "load_ushort", "read_u16");
    define_part_load<i16>(table, "load_sshort", "read_i16");
    define_part_store<uint8_t>(table, "store_byte", "write_b8");
    define_part_store<u16>(table, "store_short", "write_b16");

    define_atomics<u32, f32>(table);
    define_atomics<u64, f64>(table);
    const auto add_halves = [](u32 old, u32 a, u32) {
        const auto sum = [&](unsigned shift) {
            return u32{bits_of<f16>(from_bits<f16>(old >> shift) + from_bits<f16>(a >> shift))} << shift;
        };
        return sum(0) | sum(16);
    };
    table["global_atomic_pk_add_f16"] = {update_atomically<u32, decltype(add_halves)>, arrange_atomic, Space::Global};
}

} // namespace krn::simulator::gcn
