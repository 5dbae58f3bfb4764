// A launch plan: the host side of one specialised kernel, as a program for a machine with 64-bit registers.
#pragma once

#include "runtime/abi/signature.hpp"

namespace krn::abi {

// Registers that the runtime sets for each launch. A launch that needs one lists it like any other argument.
constexpr Register status_register = 0; ///< The address of the stream's `Status`.
constexpr Register tag_register = 1;    ///< A 32-bit number by which the runtime knows this plan in a report.
/// Three registers. A grid too large for the device runs in pieces, and these hold each piece's first group.
constexpr Register first_group_register = 2;
constexpr Register processors_register = 5; ///< The device's multiprocessors, compute units or cores.
// The addresses of the launch's `Heap`, `SlotLocks` and `Mailbox`.
constexpr Register heap_register = 6;
constexpr Register locks_register = 7;
constexpr Register mailbox_register = 8;
constexpr Register reserved_registers = 9;

/// A place that can fail or print.
struct Site {
    Excerpt where;
    /// In fmt's syntax, with one field for each value: `index {} is out of range for size {}`.
    std::string message;
    std::vector<Scalar> values;
    /// A failure in a launch gives one more i64 after `values` for each of these: the work-item's indices.
    std::vector<std::string> indices;
};

/// A function of device code. Every argument takes 8 bytes, and holds `Bits` or an address.
struct Entry {
    std::string symbol;
    std::vector<Scalar> parameters;
    uint32_t threads = 1; ///< In a group, which has one dimension.
    bool reports = false; ///< It may write a failure or a printed line to the status buffer.
    bool allocates = false;
    bool calls_host = false;
    /// The positions of the pointers through which it may write. A stored bundle may list them only if it allocates.
    std::vector<uint32_t> written;
};

/// A place that calls a `host fn`.
struct HostCall {
    std::string name;
    std::vector<DataType> parameters;
    std::optional<DataType> result;
    uint32_t site = 0;
};

/// How many calls of kernels may be under way, one within another, not counting those that were inlined.
constexpr unsigned max_call_depth = 256;

/// A place that calls a kernel which has a plan of its own.
struct KernelCall {
    uint32_t callee = 0; ///< For `Specialisation::callee`.
    uint32_t site = 0;   ///< Where the call is written. A callee's site that has no line is shown here.
    /// The callee is asked for only when a call reaches it, so it may not use `alloc` or call the host.
    bool deferred = false;
    uint32_t keys =
        0; ///< So many of the step's last operands are not passed, but pick the instance. Never in a bundle.
};

struct Step {
    // A "view" below is a run of operands: address, offset from it in bytes, element size in bytes, rank, the sizes,
    // and the strides in bytes.
    enum class Kind : uint8_t {
        Compute,    ///< result = evaluate(op, type, from, operands...)
        Move,       ///< result = operands[0]
        Get,        ///< result = register[operands[0] + value of operands[1]], in a run of `index` registers
        Set,        ///< register[result + value of operands[0]] = operands[1], in a run of `index` registers
        Jump,       ///< Goes to step `index`, which may be the end.
        JumpUnless, ///< Goes to step `index` if operands[0] is 0.
        Check,      ///< Fails with site `index` if operands[0] is 0. The other operands are the site's values.
        Print,      ///< Writes site `index` with the operands, after all that earlier launches print.
        Allocate,   ///< result = a 256-byte aligned temporary, as many bytes as the operands' product. Fails at site
                    ///< `index`.
        Zero,       ///< Clears the whole temporary operands[0].
        Release,    ///< Gives back what operands[0] got from Allocate or Snapshot. The rest go back when the call ends.
        Read,       ///< Waits for the stream. result = element operands[1] of the `type` array at operands[0].
        Launch,   ///< Runs entry `index`. Operands: the group counts x, y, z (none runs if one is < 1), the arguments.
        Overlaps, ///< result = whether the two views share a byte.
        /// If operands[0] is 0, result = the address of the view that follows. Otherwise the bytes that the view spans
        /// are copied, and result = the address at which the same offset and strides find the copy, congruent to the
        /// original modulo 16.
        Snapshot,
        /// Runs the plan of kernel call `index` from its first step, with the operands in the registers that follow
        /// the reserved ones. Its temporaries go back when it ends.
        Call,
        Room, ///< result = the bytes that temporaries may still take on the device.
        /// With no operands, starts to write down work. With one, has the device repeat that work until the word at
        /// that address is not 0. Either gives whether the device can.
        Repeat,
    };
    Kind kind = Kind::Move;
    Op op = Op::Add;
    Scalar type = Scalar::I64;
    Scalar from = Scalar::I64;
    Register result = 0;
    uint32_t index = 0;
    std::vector<Register> operands;
};

/// To run one: start from `registers`; set the parameters' registers and the sizes; run the first `shape_steps`
/// steps, which touch no device and compute the other dimensions; compare every dimension; refuse written arguments
/// that share an element, and copy read-only ones that overlap a written one; then run the remaining steps.
/// A plan that only other plans call has no parameters and no shape steps: its callers have seen to all that.
struct Plan {
    Signature signature;
    std::vector<Bits> registers;
    std::vector<Step> steps;
    uint32_t shape_steps = 0;
    std::vector<Site> sites;
    std::vector<Entry> entries;
    std::vector<HostCall> host_calls;
    std::vector<KernelCall> kernel_calls;
};

/// Loadable code for some entries: PTX, an AMDGPU code object, SPIR-V, or a shared object for the CPU.
struct Image {
    struct Symbol {
        std::string name;
        uint64_t dynamic_shared_bytes = 0; ///< Shared memory that the launch must ask for.
        uint32_t subgroup_size = 0;
    };
    std::string bytes;
    std::vector<Symbol> symbols;
    /// If not empty, a file that has the same bytes, for tools that read them after the process has ended.
    std::string file = {};
};

} // namespace krn::abi
