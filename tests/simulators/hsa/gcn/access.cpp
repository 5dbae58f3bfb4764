#include "tests/simulators/hsa/gcn/access.hpp"

#include "tests/simulators/hsa/fault.hpp"

#include <atomic>
#include <cstring>
#include <fmt/format.h>
#include <utility>

namespace krn::simulator::gcn {
namespace {

bool is_present(const Operand& operand) { return operand.kind != Operand::Kind::None; }

/// The compiler uses buffer instructions only for private memory, whose descriptor swizzles and adds the lane.
u64 buffer_base(const Wave& wave, const Instruction& instruction) {
    const unsigned descriptor = instruction.operands[Base].index;
    if (field(wave.scalars[descriptor + 1], 31, 1) == 0 || field(wave.scalars[descriptor + 3], 21, 3) != 0b111)
        unsupported("only the buffer of private memory is simulated");
    return (wave.pair(descriptor) << 16 >> 16) + wave.get<u32>(instruction.operands[BufferOffset]);
}

/// Calls `visit(cell, at)` on the widest aligned cells that cover the bytes. The host may be using them too, so
/// `memcpy` will not do: it can write a word twice, and so undo the host's answer to the first write.
void for_each_cell(std::byte* place, u32 bytes, auto visit) {
    u32 at = 0;
    const auto take = [&]<class T>(T /*width*/) {
        if (bytes - at < sizeof(T) || reinterpret_cast<u64>(place + at) % sizeof(T) != 0) return false;
        visit(std::atomic_ref(*reinterpret_cast<T*>(place + at)), at);
        at += sizeof(T);
        return true;
    };
    while (take(u64{}) || take(u32{}) || take(u16{}) || take(uint8_t{})) {
    }
}

} // namespace

void arrange(Instruction& instruction, bool has_result, unsigned data_operands) {
    const std::vector<Operand> given = std::exchange(instruction.operands, std::vector<Operand>(BufferOffset + 1));
    std::vector<MemoryOperand> order;
    if (instruction.space == Space::Buffer) {
        order = {has_result ? Result : Data, Address};
    } else {
        if (has_result) order.push_back(Result);
        order.push_back(Address);
        if (data_operands > 0) order.push_back(Data);
        if (data_operands > 1) order.push_back(SecondData);
    }
    order.insert(order.end(), {Base, BufferOffset});
    for (size_t i = 0; i < given.size(); ++i) instruction.operands[order.at(i)] = given[i];
}

Access::Access(Wave& wave, const Instruction& instruction) : wave(wave), instruction(instruction) {
    const Operand& address = instruction.operands[Address];
    const Operand& base = instruction.operands[Base];
    private_base =
        instruction.space == Space::Buffer ? buffer_base(wave, instruction) : wave.pair(flat_scratch_register);
    if (address.count == 2) {
        addresses = read<u64>(wave, address);
        return;
    }
    u64 start = 0;
    if (is_present(base) && instruction.space == Space::Global) start = wave.get<u64>(base);
    if (is_present(base) && instruction.space == Space::Scratch) start = wave.get<u32>(base);
    addresses.fill(start);
    if (is_present(address))
        for (unsigned lane = 0; lane < wave_size; ++lane) addresses[lane] += wave.vectors[address.index][lane];
}

bool Access::is_private(unsigned lane) const {
    const Space space = space_of(addresses[lane]);
    return space == Space::Scratch || space == Space::Buffer;
}

AddressSpace::Atomics Access::atomics_at(unsigned lane) const {
    if (space_of(addresses[lane]) != Space::Global) return AddressSpace::Atomics::All;
    return wave.memory->find(addresses[lane] + instruction.offset, 1).atomics;
}

std::byte* Access::locate_shared(u32 address, u32 bytes) const {
    if (u64{address} + bytes > wave.shared.size())
        throw Fault(Fault::Code::Trap, fmt::format("address {} is outside the group's {} bytes of shared memory",
                                                   address, wave.shared.size()));
    return wave.shared.data() + address;
}

/// The lanes' private memories are interleaved word by word.
std::byte* Access::locate_private(unsigned lane, u32 address, u32 bytes) const {
    const u64 place = private_base + (u64{address} / 4 * wave_size + lane) * 4 + address % 4;
    if (address % 4 + bytes > 4) unsupported("a wide atomic on private memory is not simulated");
    if (!wave.scratch.holds(place, bytes))
        throw Fault(Fault::Code::Trap, fmt::format("address {} is outside the work-item's private memory", address));
    return wave.memory->at(place, bytes);
}

void Access::load(unsigned lane, i32 offset, void* to, u32 bytes) {
    if (!is_private(lane))
        for_each_cell(locate(lane, offset, bytes), bytes, [&]<class T>(std::atomic_ref<T> cell, u32 at) {
            const T value = cell.load(std::memory_order_acquire);
            std::memcpy(static_cast<std::byte*>(to) + at, &value, sizeof value);
        });
    else
        for (i32 i = 0; i < static_cast<i32>(bytes); ++i) static_cast<std::byte*>(to)[i] = *locate(lane, offset + i, 1);
}

void Access::store(unsigned lane, i32 offset, const void* from, u32 bytes) {
    if (!is_private(lane))
        for_each_cell(locate(lane, offset, bytes), bytes, [&]<class T>(std::atomic_ref<T> cell, u32 at) {
            T value;
            std::memcpy(&value, static_cast<const std::byte*>(from) + at, sizeof value);
            cell.store(value, std::memory_order_release);
        });
    else
        for (i32 i = 0; i < static_cast<i32>(bytes); ++i)
            *locate(lane, offset + i, 1) = static_cast<const std::byte*>(from)[i];
}

void Access::finish() const {
    const bool is_shared = space_of(addresses[std::countr_zero(wave.exec()) % wave_size]) == Space::Shared;
    const Operand& result = instruction.operands[Result];
    // A flat instruction takes a place in both counts, but its result comes back through only one.
    if (instruction.space != Space::Shared)
        wave.scoreboard.issue(Scoreboard::VectorMemory, is_shared ? Operand{} : result);
    if (is_shared) wave.scoreboard.issue(Scoreboard::SharedMemory, result);
}

} // namespace krn::simulator::gcn
