// The mid-level IR: scalar values in single-assignment form, inside structured control flow. A value may be used after
// it is defined in its own block and in the blocks nested there; anything else goes through a Variable.
// Every call is inlined, and structs and arrays are taken apart into scalars.
#pragma once

#include "runtime/abi/message.hpp"
#include "runtime/abi/scalar.hpp"

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace krn::ir {

using abi::Location;
using abi::Op;
using abi::Scalar;

enum class Kind : uint8_t {
#define KRN_KIND(id, name, effect) id,
#include "compiler/ir/kinds.def"
};

enum class Effect : uint8_t {
    None,       ///< Its value depends on its operands and its place in the grid alone. It may be moved or dropped.
    Reads,      ///< It may be dropped if unused.
    Writes,     ///< It must run.
    Together,   ///< It must run, and every thread of the group or sub-group must reach it together.
    Structured, ///< It has the effects of its blocks.
};

enum class Order : uint8_t { Relaxed, Acquire, Release, AcquireRelease };
enum class Reach : uint8_t { Group, Device, System };
enum class AtomicOp : uint8_t { Add, Sub, Min, Max, And, Or, Xor, Exchange, CompareExchange, Load, Store };

struct ExternCall;
struct Instr;
using Value = Instr*;
using Values = std::vector<Value>;
using Block = std::vector<Instr*>;

/// An instruction, and the value that it gives. kinds.def says which members each kind uses.
struct Instr {
    Kind kind = Kind::Constant;
    Scalar type = Scalar::Void;
    Op op = Op::Add;
    AtomicOp atomic = AtomicOp::Add;
    Order order = Order::Relaxed;
    Reach reach = Reach::Device;
    /// Proved to meet no special case. Integer Add, Sub, Mul, Neg: no overflow. A division: the dividend is at least 0
    /// and the divisor above 0. A shift or Shuffle: the amount or lane is in range. For: the index cannot overflow.
    bool plain = false;
    bool fast = false; ///< A float operation that may be reassociated or approximated.
    uint32_t id = 0;   ///< Dense within the function, so that analyses can use vectors.
    uint32_t alignment = 0;
    uint64_t number = 0;
    Location where;
    Values operands;
    std::vector<Block> blocks;
    Instr* target = nullptr;
    std::string text;
    std::shared_ptr<const ExternCall> callee;
    std::vector<Scalar> results; ///< Of an instruction that gives several values, each taken with Extract.

    bool is(Op operation) const { return kind == Kind::Compute && op == operation; }
    /// The value of a Constant of an integer type or bool.
    std::optional<int64_t> integer() const;
};

/// The range that an integer parameter is known to lie in, or what is known of a pointer parameter.
struct ParameterFacts {
    int64_t low = INT64_MIN;
    int64_t high = INT64_MAX;
    /// Nothing that is read through this pointer is written during the launch.
    bool read_only = false;
};

/// The host side of a kernel, or the code that one thread of a launch runs.
struct Function {
    std::string name; ///< Of device code, its symbol: ASCII letters, digits and `_`, and unlike any library's.
    Location where;
    Values parameters;
    std::vector<ParameterFacts> facts; ///< One for each parameter.
    Block body;

    uint32_t threads = 1; ///< In a group.
    uint32_t subgroup_size = 1;
    uint32_t cluster = 1;       ///< So many groups in a row along dimension 0 run at once, and can send to each other.
    uint32_t max_registers = 0; ///< 0 for no limit.
    uint64_t shared_bytes = 0;
    Value status = nullptr; ///< The parameter that points to the `abi::Status`, wherever there is a Check.
    Value tag = nullptr;    ///< The u32 parameter that a Check stores there.

    Function() = default;
    Function(Function&&) noexcept = default;
    Function& operator=(Function&&) noexcept = default;

    /// A new instruction that is in no block yet.
    Instr* create(Kind kind, Scalar type, Values operands = {}, Location where = {});
    Value constant(Scalar type, abi::Bits bits);
    Value add_parameter(Scalar type, std::string name, ParameterFacts known = {});
    /// One more than the highest id.
    size_t size() const { return arena.size(); }

private:
    std::deque<Instr> arena;
    std::map<std::pair<Scalar, abi::Bits>, Value> constants;
};

std::string_view name_of(Kind kind);
Effect effect_of(Kind kind);

/// Visits each instruction before the blocks that it holds.
void walk(const Block& block, const std::function<void(Instr*)>& visit);
/// Whether any instruction in the block, at any depth, satisfies `test`.
bool contains(const Block& block, const std::function<bool(const Instr*)>& test);

/// Turns a location into its file and line.
using Locator = std::function<abi::Excerpt(Location)>;

/// With a locator, each run of instructions follows its source line.
std::string print(const Function& function, const Locator& locate = {});
/// Throws a krn::Error that names the first broken rule.
void verify(const Function& function);

} // namespace krn::ir
