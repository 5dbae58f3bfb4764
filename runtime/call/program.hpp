#pragma once

#include "runtime/abi/provider.hpp"
#include "runtime/call/batcher.hpp"

namespace krn::detail {

/// A step in the form that the interpreter runs fastest.
struct Instruction {
    /// The arithmetic here is on 64-bit integers, signed where that matters. `Evaluate` covers all the rest of it, and
    /// `Perform` every step that touches memory or the device.
    // clang-format off
    enum class Code : uint8_t {
        Move, Add, Sub, Mul, Div, Rem, CeilDiv, Min, Max, And, Or, Xor, Not, Eq, Ne, Lt, Le, Gt, Ge, Select,
        Evaluate, Jump, JumpUnless, Check, Perform,
    };
    // clang-format on
    Code code = Code::Perform;
    abi::Register result = 0; ///< Or where a jump goes.
    abi::Register a = 0;
    abi::Register b = 0;
    abi::Register c = 0;
};

/// A named size's register until an argument sets it.
constexpr abi::Bits unbound_size = ~abi::Bits{0};

/// One specialisation on one device: its plan, checked and decoded, and the entries loaded so far.
class Program {
public:
    Program(DeviceState& device, std::shared_ptr<abi::Specialisation> source);
    /// The device has been settled.
    ~Program();

    driver::Function& function(uint32_t entry) {
        driver::Function* loaded = entries[entry].load(std::memory_order_acquire);
        return loaded != nullptr ? *loaded : load(entry);
    }

    DeviceState& device;
    const std::shared_ptr<abi::Specialisation> specialisation;
    const abi::Plan& plan;
    std::vector<Instruction> code; ///< One for each step.
    std::vector<abi::Bits> registers;
    std::vector<std::vector<abi::Leaf>> leaves; ///< Of each parameter that is a value.
    bool uses_status = false;
    bool reads_to_host = false; ///< Values in its arrays may reach the host, at kernel level or by a host call.
    bool is_attended = false;   ///< Some launch allocates or calls the host.
    /// For each entry that allocates, the heap that would have suited its last launch.
    std::vector<std::atomic<uint64_t>> heap_bytes;

private:
    driver::Function& load(uint32_t entry);

    uint32_t tag = 0;
    std::vector<std::atomic<driver::Function*>> entries;
    BriefMutex mutex;
    std::map<std::shared_ptr<const abi::Image>, std::unique_ptr<driver::Module>> modules;
    std::vector<std::unique_ptr<driver::Function>> functions;

public:
    /// Present if the plan has a loop, and the device has graphs. It refers to the functions.
    std::optional<Batches> batches;
};

} // namespace krn::detail
