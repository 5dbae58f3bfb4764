// Instructions that move data between lanes, apart from DPP, which is a way to read an operand.
#include "tests/simulators/hsa/gcn/lanes.hpp"

namespace krn::simulator::gcn {
namespace {

unsigned chosen_lane(const Wave& wave, const Instruction& instruction) {
    return wave.get<u32>(instruction.operands[2]) % wave_size;
}

void read_lane(Wave& wave, const Instruction& instruction) {
    wave.set(instruction.operands[0], read<u32>(wave, instruction.operands[1])[chosen_lane(wave, instruction)]);
}

void read_first_lane(Wave& wave, const Instruction& instruction) {
    wave.set(instruction.operands[0],
             read<u32>(wave, instruction.operands[1])[std::countr_zero(wave.exec()) % wave_size]);
}

void write_lane(Wave& wave, const Instruction& instruction) {
    wave.vectors[instruction.operands[0].index][chosen_lane(wave, instruction)] =
        wave.get<u32>(instruction.operands[1]);
}

/// Counts the bits of one half of a mask that belong to lower lanes.
template <unsigned Shift> void count_lower_lanes(Wave& wave, const Instruction& instruction) {
    const auto masks = read_source<u32>(wave, instruction, 0);
    auto results = read_source<u32>(wave, instruction, 1);
    for (unsigned lane = 0; lane < wave_size; ++lane)
        results[lane] += std::popcount(masks[lane] & field((u64{1} << lane) - 1, Shift, 32));
    write_result(wave, instruction, instruction.operands[0], results);
}

/// These go through the shared memory's crossbar, and so count as its accesses.
void deliver(Wave& wave, const Instruction& instruction, const Lanes<u32>& results) {
    write(wave, instruction.operands[0], results, wave.exec());
    wave.scoreboard.issue(Scoreboard::SharedMemory, instruction.operands[0]);
}

/// An inactive lane gives 0.
template <class F> void gather(Wave& wave, const Instruction& instruction, F source_of) {
    const auto data = read<u32>(wave, instruction.operands.back());
    Lanes<u32> results;
    for (unsigned lane = 0; lane < wave_size; ++lane) {
        const unsigned source = source_of(lane);
        results[lane] = has_lane(wave.exec(), source) ? data[source] : 0;
    }
    deliver(wave, instruction, results);
}

Lanes<u32> addressed_lanes(const Wave& wave, const Instruction& instruction) {
    auto lanes = read<u32>(wave, instruction.operands[1]);
    for (u32& lane : lanes) lane = (lane + instruction.offset) / 4 % wave_size;
    return lanes;
}

void permute_backward(Wave& wave, const Instruction& instruction) {
    const auto sources = addressed_lanes(wave, instruction);
    gather(wave, instruction, [&](unsigned lane) { return sources[lane]; });
}

void permute_forward(Wave& wave, const Instruction& instruction) {
    const auto targets = addressed_lanes(wave, instruction);
    const auto data = read<u32>(wave, instruction.operands[2]);
    Lanes<u32> results{};
    for_each_lane(wave.exec(), [&](unsigned lane) { results[targets[lane]] = data[lane]; });
    deliver(wave, instruction, results);
}

void swizzle(Wave& wave, const Instruction& instruction) {
    const u32 pattern = field(instruction.first_word, 0, 16);
    if (pattern >= 0xc000) unsupported("the rotating and FFT swizzles are not simulated");
    gather(wave, instruction, [&](unsigned lane) {
        if (pattern >= 0x8000) return (lane & ~3U) + field(pattern, 2 * (lane & 3), 2);
        return (lane & 32) | (((lane & field(pattern, 0, 5)) | field(pattern, 5, 5)) ^ field(pattern, 10, 5));
    });
}

} // namespace

void define_cross_lane(Table& table) {
    table["v_readlane_b32"] = {read_lane};
    table["v_readfirstlane_b32"] = {read_first_lane};
    table["v_writelane_b32"] = {write_lane};
    table["v_mbcnt_lo_u32_b32"] = {count_lower_lanes<0>};
    table["v_mbcnt_hi_u32_b32"] = {count_lower_lanes<32>};
    table["ds_bpermute_b32"] = {.run = permute_backward, .space = Space::Shared};
    table["ds_permute_b32"] = {.run = permute_forward, .space = Space::Shared};
    table["ds_swizzle_b32"] = {.run = swizzle, .space = Space::Shared};
}

} // namespace krn::simulator::gcn
