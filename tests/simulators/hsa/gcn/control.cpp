// Branches, calls, barriers, waits and the mode register.
#include "tests/simulators/hsa/fault.hpp"
#include "tests/simulators/hsa/gcn/bits.hpp"

#include <chrono>
#include <utility>

namespace krn::simulator::gcn {
namespace {

constexpr u32 mode_id = 1;
constexpr u32 apertures_id = 15;

u32 immediate(const Instruction& instruction) { return field(instruction.first_word, 0, 16); }

template <class F> Definition branch_if(F /*condition*/) {
    return {[](Wave& wave, const Instruction& instruction) {
        if (F{}(wave)) wave.pc += 4 * i64{static_cast<i16>(immediate(instruction))};
    }};
}

/// `hwreg(id, offset, width)`
struct HardwareField {
    explicit HardwareField(const Instruction& instruction)
        : id(field(instruction.first_word, 0, 6)), offset(field(instruction.first_word, 6, 5)),
          width(field(instruction.first_word, 11, 5) + 1) {}
    u32 id, offset, width;
};

void get_hardware_register(Wave& wave, const Instruction& instruction) {
    const HardwareField place(instruction);
    if (place.id != mode_id && place.id != apertures_id) unsupported("this hardware register is not simulated");
    const u32 apertures = private_aperture >> 48 | shared_aperture >> 32;
    wave.set(instruction.operands[0], field(place.id == mode_id ? wave.mode : apertures, place.offset, place.width));
}

void set_hardware_register(Wave& wave, const Instruction& instruction) {
    const HardwareField place(instruction);
    if (place.id != mode_id) unsupported("this hardware register is not simulated");
    const u32 mask = field(~0U, 0, place.width) << place.offset;
    wave.mode = (wave.mode & ~mask) | (wave.get<u32>(instruction.operands[0]) << place.offset & mask);
}

void wait_for_counters(Wave& wave, const Instruction& instruction) {
    const u32 counts = immediate(instruction);
    wave.scoreboard.wait(field(counts, 0, 4) | field(counts, 14, 2) << 4, field(counts, 8, 4));
}

void start_indexing(Wave& wave, const Instruction& instruction) {
    wave.scalars[m0_register] =
        field(wave.get<u32>(instruction.operands[0]), 0, 8) | field(instruction.first_word, 8, 4) << 12;
    wave.indexes_vectors = true;
}

template <class T, size_t Relative> void move_relative(Wave& wave, const Instruction& instruction) {
    std::array operands{instruction.operands[0], instruction.operands[1]};
    const u64 index = u64{operands[Relative].index} + wave.scalars[m0_register];
    if (index + operands[Relative].count > scalar_registers) unsupported("a scalar register is out of range");
    operands[Relative].index = static_cast<u16>(index);
    wave.set(operands[0], wave.get<T>(operands[1]));
}

void read_clock(Wave& wave, const Instruction& instruction) {
    wave.set<u64>(instruction.operands[0], std::chrono::steady_clock::now().time_since_epoch().count());
    wave.scoreboard.issue(Scoreboard::ScalarMemory, instruction.operands[0]);
}

} // namespace

void define_control(Table& table) {
    table["s_branch"] = branch_if([](const Wave&) { return true; });
    table["s_cbranch_scc0"] = branch_if([](const Wave& wave) { return !wave.scc; });
    table["s_cbranch_scc1"] = branch_if([](const Wave& wave) { return wave.scc; });
    table["s_cbranch_vccz"] = branch_if([](const Wave& wave) { return wave.pair(vcc_register) == 0; });
    table["s_cbranch_vccnz"] = branch_if([](const Wave& wave) { return wave.pair(vcc_register) != 0; });
    table["s_cbranch_execz"] = branch_if([](const Wave& wave) { return wave.exec() == 0; });
    table["s_cbranch_execnz"] = branch_if([](const Wave& wave) { return wave.exec() != 0; });
    table["s_getpc_b64"] = {[](Wave& wave, const Instruction& in) { wave.set(in.operands[0], wave.pc); }};
    table["s_setpc_b64"] = {[](Wave& wave, const Instruction& in) { wave.pc = wave.get<u64>(in.operands[0]); }};
    table["s_swappc_b64"] = {[](Wave& wave, const Instruction& in) {
        wave.set(in.operands[0], std::exchange(wave.pc, wave.get<u64>(in.operands[1])));
    }};
    table["s_endpgm"] = {[](Wave& wave, const Instruction&) { wave.state = Wave::State::Ended; }};
    table["s_barrier"] = {[](Wave& wave, const Instruction&) { wave.state = Wave::State::AtBarrier; }};
    table["s_trap"] = {[](Wave&, const Instruction&) { throw Fault(Fault::Code::Trap, "the kernel trapped"); }};
    table["s_waitcnt"] = {wait_for_counters};
    table["s_getreg_b32"] = {get_hardware_register};
    table["s_setreg_b32"] = table["s_setreg_imm32_b32"] = {set_hardware_register};
    table["s_set_gpr_idx_on"] = {start_indexing};
    table["s_set_gpr_idx_off"] = {[](Wave& wave, const Instruction&) { wave.indexes_vectors = false; }};
    table["s_movrels_b32"] = {move_relative<u32, 1>};
    table["s_movrels_b64"] = {move_relative<u64, 1>};
    table["s_movreld_b32"] = {move_relative<u32, 0>};
    table["s_movreld_b64"] = {move_relative<u64, 0>};
    table["s_memtime"] = table["s_memrealtime"] = {read_clock};

    // There are no caches, priorities or pipeline hazards.
    for (const char* name : {"s_nop", "v_nop", "s_sleep", "s_setprio", "s_dcache_inv", "s_dcache_wb", "buffer_wbl2",
                             "buffer_invl2", "buffer_wbinvl1", "buffer_wbinvl1_vol"})
        table[name] = {[](Wave&, const Instruction&) {}};
}

} // namespace krn::simulator::gcn
