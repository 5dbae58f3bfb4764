#include "tests/simulators/hsa/gcn/wave.hpp"

#include "tests/simulators/hsa/fault.hpp"

#include <fmt/format.h>

namespace krn::simulator::gcn {
namespace {

/// After `s_set_gpr_idx_on`, m0 is added to the register numbers of some operands of vector instructions.
Instruction with_indexed_vectors(Instruction instruction, uint32_t m0) {
    if (!instruction.text.starts_with("v_")) return instruction;
    for (unsigned i = 0; i < instruction.operands.size() && i < 4; ++i) {
        Operand& operand = instruction.operands[i];
        const bool is_indexed = field(m0, i == 0 ? 15 : 11 + i, 1) != 0;
        if (is_indexed && operand.kind == Operand::Kind::Vector) operand.index += field(m0, 0, 8);
    }
    return instruction;
}

} // namespace

void Scoreboard::reset() { wait(0, 0); }

void Scoreboard::issue(Counter counter, const Operand& result) {
    Stream& stream = streams[counter];
    ++stream.issued;
    // Hardware stalls when a counter is full.
    if (counter != ScalarMemory) stream.allow(counter == VectorMemory ? 63 : 15);
    if (result.count > 0) stream.last_load = stream.issued;
    std::fill_n(stream.writer.begin() + result.index, result.count, stream.issued);
}

void Scoreboard::wait(unsigned vector_memory, unsigned others) {
    streams[VectorMemory].allow(vector_memory);
    streams[SharedMemory].allow(others);
    // Scalar loads return in any order, so only a wait for all of them says anything.
    if (others == 0) streams[ScalarMemory].allow(0);
}

bool Scoreboard::awaits(Counter counter, const Operand& operand) const {
    if (operand.kind != (counter == ScalarMemory ? Operand::Kind::Scalar : Operand::Kind::Vector)) return false;
    const Stream& stream = streams[counter];
    for (unsigned i = 0; i < operand.count; ++i)
        if (stream.writer[operand.index + i] > stream.completed) return true;
    return false;
}

void Scoreboard::check_operands(const Instruction& instruction) const {
    // A load may overwrite the result of an earlier one, since they return in order.
    const size_t first = instruction.space == Space::None ? 0 : 1;
    for (const Counter counter : {VectorMemory, SharedMemory, ScalarMemory})
        for (size_t i = first; is_pending(counter) && i < instruction.operands.size(); ++i)
            if (awaits(counter, instruction.operands[i]))
                throw Fault(Fault::Code::Trap, "a loaded register is used before its s_waitcnt");
}

void Wave::reset() {
    state = State::Running;
    scc = indexes_vectors = false;
    scalars.fill(garbage);
    scoreboard.reset();
    vectors.resize(1);
    vectors[0].fill(garbage);
}

void Wave::make_room(const Instruction& instruction) {
    for (const Operand& operand : instruction.operands) {
        const size_t end = operand.index + operand.count;
        if (operand.kind != Operand::Kind::Vector || end <= vectors.size()) continue;
        if (end > vector_registers) unsupported("a vector register is out of range");
        Lanes<uint32_t> unwritten;
        unwritten.fill(garbage);
        vectors.resize(end, unwritten);
    }
}

void Wave::execute(const Instruction& instruction) {
    if (indexes_vectors || instruction.vectors_needed > vectors.size()) make_room(instruction);
    scoreboard.check(instruction);
    instruction.run(*this, instruction);
}

void Wave::run(CodeCache& code, uint64_t instructions) {
    for (; instructions > 0 && state == State::Running; --instructions) {
        const Instruction& instruction = code.at(pc);
        pc += instruction.bytes;
        try {
            if (indexes_vectors)
                execute(with_indexed_vectors(instruction, scalars[m0_register]));
            else
                execute(instruction);
        } catch (const Fault& fault) {
            throw Fault(fault.code, fmt::format("{}, in `{}`", fault.what(), instruction.text), fault.address);
        }
    }
}

} // namespace krn::simulator::gcn
