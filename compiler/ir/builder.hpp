#pragma once

#include "compiler/ir/ir.hpp"

#include <array>
#include <memory_resource>
#include <unordered_map>

namespace krn::ir {

/// Appends instructions to a block. It folds constants and reuses equal values, so that two sizes or indices that were
/// computed alike are one Value.
class Builder {
public:
    using Body = std::function<void()>;

    /// Appends to the function's body.
    explicit Builder(Function& function);

    Function& function;
    Location where;    ///< Given to each new instruction.
    bool fast = false; ///< Given to each new float operation.

    Value constant(Scalar type, int64_t value) { return constant_of(type, static_cast<abi::Bits>(value)); }
    Value i64(int64_t value) { return constant(Scalar::I64, value); }
    Value boolean(bool value) { return constant(Scalar::Bool, value); }
    Value real(Scalar type, double value) { return function.constant(type, abi::round_to(type, value)); }

    /// Any operation but Cast and Bitcast.
    Value compute(Op op, Values operands);
    Value cast(Value value, Scalar type) { return convert(Op::Cast, value, type); }
    Value convert(Op op, Value value, Scalar type);
    Value add(Value a, Value b) { return compute(Op::Add, {a, b}); }
    Value sub(Value a, Value b) { return compute(Op::Sub, {a, b}); }
    Value mul(Value a, Value b) { return compute(Op::Mul, {a, b}); }
    Value div(Value a, Value b) { return compute(Op::Div, {a, b}); }
    Value rem(Value a, Value b) { return compute(Op::Rem, {a, b}); }
    Value cdiv(Value a, Value b) { return compute(Op::CeilDiv, {a, b}); }
    Value min(Value a, Value b) { return compute(Op::Min, {a, b}); }
    Value max(Value a, Value b) { return compute(Op::Max, {a, b}); }
    Value eq(Value a, Value b) { return compute(Op::Eq, {a, b}); }
    Value ne(Value a, Value b) { return compute(Op::Ne, {a, b}); }
    Value lt(Value a, Value b) { return compute(Op::Lt, {a, b}); }
    Value le(Value a, Value b) { return compute(Op::Le, {a, b}); }
    Value both(Value a, Value b) { return compute(Op::And, {a, b}); }
    Value either(Value a, Value b) { return compute(Op::Or, {a, b}); }
    Value negate(Value a) { return compute(Op::Not, {a}); }
    Value select(Value condition, Value yes, Value no) { return compute(Op::Select, {condition, yes, no}); }
    Value product(const Values& factors);

    /// An instruction with no effect: an equal one is reused.
    Value pure(Kind kind, Scalar type, Values operands, uint64_t number = 0);
    Value extract(Value several, unsigned index);
    Values extract_all(Value several);
    /// A new instruction, always.
    Instr* emit(Kind kind, Scalar type, Values operands = {}, uint64_t number = 0);
    /// Appends an instruction that was made elsewhere.
    void append(Instr* instr);

    Value variable(Scalar type, uint64_t count = 1, std::string name = {});
    Value get(Value variable, Value index = nullptr);
    void set(Value variable, Value value, Value index = nullptr);
    Value load(Scalar type, Value pointer, Value index) { return emit(Kind::Load, type, {pointer, index}); }
    void store(Value pointer, Value index, Value value) { emit(Kind::Store, Scalar::Void, {pointer, index, value}); }

    /// With a constant condition only the side taken is built, and in the current block.
    /// `meaning`, if given, is the condition in words.
    void branch(Value condition, const Body& yes, const Body& no = {}, std::string meaning = {});
    /// A Scope or a Loop, which `body` is given so that it can leave.
    void region(Kind kind, const std::function<void(Instr*)>& body);
    Instr* loop(Value begin, Value end, Value step, const std::function<void(Value)>& body);
    void exit(Instr* target);

    /// Builds into `block` for the time of `body`.
    void inside(Block& block, const Body& body);
    /// Builds into the enclosing block at `level`, before the instruction that is being filled there.
    void outside(size_t level, const Body& body);
    /// How many blocks enclose the current one.
    size_t level() const { return frames.size() - 1; }
    /// Names the current block. What is defined there can be used for as long as `is_open` holds.
    size_t block_id() const { return frames.back().id; }
    bool is_open(size_t block_id) const;
    /// Whether the current block has ended in an Exit. What is built after that is dropped.
    bool ended() const;

private:
    struct Key;
    struct Frame {
        Block* block;
        size_t id;
        std::pmr::unordered_multimap<size_t, Value> known; ///< By the hash of its Key.
    };
    /// Holds what the frames know, since freeing each entry would take longer than making it.
    std::pmr::monotonic_buffer_resource memory;
    std::vector<Frame> frames;
    size_t blocks_opened = 0;
    /// Unrolling asks for the same few indices millions of times.
    std::array<Value, 128> small_indices{};

    void open(Block& block);
    Value constant_of(Scalar type, abi::Bits bits);
    Value reuse(Key key);
    Value simplify(Op op, Values& operands);
};

} // namespace krn::ir
