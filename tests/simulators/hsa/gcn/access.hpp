// Where each lane of a memory instruction points.
#pragma once

#include "tests/simulators/hsa/gcn/lanes.hpp"

namespace krn::simulator::gcn {

/// The places of a vector memory instruction's operands after `arrange`. Any may be absent.
enum MemoryOperand : uint8_t { Result, Address, Data, SecondData, Base, BufferOffset };

/// Puts the operands in that order.
void arrange(Instruction& instruction, bool has_result, unsigned data_operands);

/// One execution of a memory instruction. Any access outside what the wave was given throws.
class Access {
public:
    Access(Wave& wave, const Instruction& instruction);

    /// `bytes` in a row, at `offset` from the lane's address. In private memory they must lie in one word.
    std::byte* locate(unsigned lane, i32 offset, u32 bytes) {
        const Space space = space_of(addresses[lane]);
        if (space == Space::Global) return wave.memory->at(addresses[lane] + offset, bytes);
        const u32 address = static_cast<u32>(addresses[lane]) + offset;
        return space == Space::Shared ? locate_shared(address, bytes) : locate_private(lane, address, bytes);
    }

    void load(unsigned lane, i32 offset, void* to, u32 bytes);
    void store(unsigned lane, i32 offset, const void* from, u32 bytes);
    AddressSpace::Atomics atomics_at(unsigned lane) const;

    /// Counts the instruction for `s_waitcnt`.
    void finish() const;

private:
    Space space_of(u64 address) const {
        if (instruction.space != Space::Flat) return instruction.space;
        if (address >> 32 == shared_aperture >> 32) return Space::Shared;
        return address >> 32 == private_aperture >> 32 ? Space::Scratch : Space::Global;
    }
    bool is_private(unsigned lane) const;
    std::byte* locate_shared(u32 address, u32 bytes) const;
    std::byte* locate_private(unsigned lane, u32 address, u32 bytes) const;

    Wave& wave;
    const Instruction& instruction;
    Lanes<u64> addresses;
    u64 private_base = 0;
};

} // namespace krn::simulator::gcn
