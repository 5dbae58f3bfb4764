#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace krn::simulator {

/// Something that hardware would punish, by stopping the queue or with a wrong answer. Here it always stops the queue.
struct Fault : std::runtime_error {
    /// The codes that the packet processor and the trap handler give to ROCR.
    enum class Code : uint32_t {
        Memory = 0, ///< Goes through the kernel's driver instead.
        Dimensions = 2,
        SharedMemory = 4,
        CodeObject = 8,
        Packet = 32,
        GroupSize = 64,
        Instruction = 0x4000'0000,
        Trap = 0x8000'0000,
    };

    Fault(Code code, const std::string& text, uint64_t address = 0)
        : runtime_error(text), code(code), address(address) {}

    Code code;
    uint64_t address;
};

} // namespace krn::simulator
