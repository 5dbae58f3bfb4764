// The state of 64 lanes that run in step.
#pragma once

#include "tests/simulators/hsa/gcn/decode.hpp"

#include <span>

namespace krn::simulator::gcn {

/// What registers and memory hold before they are written.
constexpr uint32_t garbage = 0xdededede;

template <class T> using Lanes = std::array<T, wave_size>;

/// Loads complete at once here, but on hardware a register is valid only after `s_waitcnt`. This tracks which are not.
class Scoreboard {
public:
    enum Counter : uint8_t { VectorMemory, SharedMemory, ScalarMemory };

    void reset();
    /// Counts one access, whose `result` may be no operand.
    void issue(Counter counter, const Operand& result);
    void wait(unsigned vector_memory, unsigned others);
    /// Throws if the instruction uses a register that a load may still write.
    void check(const Instruction& instruction) const {
        if (is_pending(VectorMemory) || is_pending(SharedMemory) || is_pending(ScalarMemory))
            check_operands(instruction);
    }

private:
    /// Accesses are numbered from 1 in the order of issue, and never renumbered, so `reset` has nothing to clear.
    struct Stream {
        uint64_t issued = 0;
        uint64_t completed = 0;
        uint64_t last_load = 0;
        std::array<uint64_t, vector_registers> writer{};

        void allow(uint64_t outstanding) { completed = std::max(completed, issued - std::min(issued, outstanding)); }
    };

    bool is_pending(Counter counter) const { return streams[counter].last_load > streams[counter].completed; }
    bool awaits(Counter counter, const Operand& operand) const;
    void check_operands(const Instruction& instruction) const;

    std::array<Stream, 3> streams;
};

struct Wave {
    enum class State : uint8_t { Running, AtBarrier, Ended };

    void reset();
    /// Stops early at a barrier or at the end.
    void run(CodeCache& code, uint64_t instructions);

    uint64_t pair(unsigned index) const { return scalars[index] | uint64_t{scalars[index + 1]} << 32; }
    void set_pair(unsigned index, uint64_t value) {
        scalars[index] = static_cast<uint32_t>(value);
        scalars[index + 1] = static_cast<uint32_t>(value >> 32);
    }
    uint64_t exec() const { return pair(exec_register); }
    void set_exec(uint64_t mask) { set_pair(exec_register, mask); }

    /// A scalar register or a constant, as an integer of 32 or 64 bits.
    template <class T> T get(const Operand& operand) const {
        if (operand.kind == Operand::Kind::Constant)
            return static_cast<T>(sizeof(T) == 8 ? operand.as_i64 : operand.as_32);
        return static_cast<T>(sizeof(T) == 8 ? pair(operand.index) : scalars[operand.index]);
    }
    template <class T> void set(const Operand& operand, T value) {
        if constexpr (sizeof(T) == 8)
            set_pair(operand.index, value);
        else
            scalars[operand.index] = value;
    }

    /// Whether the mode register flushes subnormal inputs or results of a float type with this many bytes.
    bool flushes(size_t bytes, bool results) const {
        return field(mode, (bytes == 4 ? 4 : 6) + (results ? 1 : 0), 1) == 0;
    }

    State state = State::Ended;
    uint64_t pc = 0;
    bool scc = false;
    bool indexes_vectors = false;
    uint32_t mode = 0;
    std::array<uint32_t, scalar_registers> scalars{};
    std::vector<Lanes<uint32_t>> vectors; ///< Grows as far as instructions reach.
    Scoreboard scoreboard;

    AddressSpace* memory = nullptr;
    std::span<std::byte> shared;
    AddressSpace::Range scratch;

private:
    void execute(const Instruction& instruction);
    void make_room(const Instruction& instruction);
};

} // namespace krn::simulator::gcn
