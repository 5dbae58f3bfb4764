// Sums of floats that do not depend on the order of their terms, after Demmel and Nguyen.
//
// The range of the exponent is cut into bins, and a term into one integer digit for each bin that it reaches. An
// element has a few slots. Each adds up the digits of one bin: the highest, of those that take turns in that slot,
// which any term has reached. So the highest few bins are summed exactly, and a second launch adds them to the element.
#include "compiler/array/passes.hpp"
#include "compiler/array/steps.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace krn::array {
namespace {

constexpr int64_t digit_bits = 24;
/// A slot has one more than its bin from this bit up, and 0 if it is empty. Below is the sum, which starts at `middle`
/// so that it borrows nothing. That has room for 2^32 digits.
constexpr int64_t tag_shift = 57;
constexpr int64_t middle = int64_t{1} << (tag_shift - 1);
/// In the first slot it stands for +infinity, in the second for -infinity, and in both for NaN.
constexpr int64_t infinite_tag = 127;

struct Format {
    Scalar real;
    Scalar bits;
    int64_t fraction_bits;
    int64_t highest_exponent;
    /// All but the highest of them together have more bits than the float. No term has more digits.
    int64_t slots;

    static Format of(Scalar type) {
        return type == Scalar::F64 ? Format{type, Scalar::U64, 52, 2047, 4}
                                   : Format{Scalar::F32, Scalar::U32, 23, 255, 3};
    }
};

bool adds_floats(const Instr* instr) {
    return instr->kind == Kind::Atomic && abi::is_float(instr->type) &&
           (instr->atomic == AtomicOp::Add || instr->atomic == AtomicOp::Sub);
}

class Binner {
public:
    Binner(Kernel& kernel, Builder& b, Stage& stage) : kernel(kernel), b(b), stage(stage) {}

    /// Appends the stage, with what it needs before and after it.
    void run() {
        if (ir::contains(stage.body(), adds_floats)) remove_dead_code(stage.instr->blocks[Stage::Body]);
        ir::walk({stage.instr}, [&](const Instr* instr) {
            if (adds_floats(instr)) prepare(instr);
        });
        if (!arrays.empty())
            for (Block& block : stage.instr->blocks) rebuild(block);
        b.append(stage.instr);
        for (const Binned& array : arrays) conclude(array);
    }

private:
    struct Binned {
        Value root;
        Scalar type;
        Location where;
        Value below; ///< How many of its elements may have negative indices.
        Value count;
        Value slots;
    };

    Kernel& kernel;
    Builder& b;
    Stage& stage;
    std::vector<Binned> arrays;

    Value u64(int64_t value) { return b.constant(Scalar::U64, value); }
    Value shl(Value value, Value amount) { return b.compute(Op::Shl, {value, b.cast(amount, value->type)}); }
    Value shr(Value value, Value amount) { return b.compute(Op::Shr, {value, b.cast(amount, value->type)}); }
    Value tag_of(Value slot) { return shr(slot, u64(tag_shift)); }

    const Binned* find(const Instr* add) const {
        const auto found = std::ranges::find_if(
            arrays, [&](const Binned& each) { return each.root == add->operands[0] && each.type == add->type; });
        return found == arrays.end() ? nullptr : &*found;
    }

    std::string_view obstacle(const Instr* add) const {
        Value root = add->operands[0];
        if (!kernel.roots.contains(root)) return "it is in the memory of a group or of the heap";
        if (add->order != Order::Relaxed || add->reach == Reach::System)
            return "it has an `order` or the system's `scope`";
        const auto any = [&](const auto& test) { return ir::contains({stage.instr}, test); };
        if (any([&](const Instr* other) { return std::ranges::count(other->operands, add) != 0; }))
            return "its result is used";
        if (any([&](const Instr* other) {
                return !adds_floats(other) && other->kind != Kind::Array &&
                       std::ranges::count(other->operands, root) != 0;
            }))
            return "the launch also uses that array in another way";
        return {};
    }

    void prepare(const Instr* add) {
        if (const std::string_view reason = obstacle(add); !reason.empty())
            kernel.fail(add->where,
                        fmt::format("this needs an atomic sum of floats, which `--fp portable` cannot put in "
                                    "a fixed order, since {}",
                                    reason));
        if (find(add)) return;
        b.where = add->where;
        Value root = add->operands[0];
        Value span = kernel.roots.at(root).span;
        Value below = root->kind == Kind::Allocate ? b.i64(0) : span;
        Value count = b.add(below, span);
        Value slots = kernel.allocate(b, "bins", {count, b.i64(Format::of(add->type).slots)}, 8, 8);
        b.emit(Kind::Zero, Scalar::Void, {slots});
        arrays.push_back({root, add->type, add->where, below, count, slots});
    }

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* instr : block) {
                for (Block& inner : instr->blocks) rebuild(inner);
                adds_floats(instr) ? add_term(instr) : b.append(instr);
            }
        });
        block = std::move(rebuilt);
    }

    void add_term(const Instr* add) {
        b.where = add->where;
        const Binned& array = *find(add);
        const Format format = Format::of(add->type);
        Value term = b.cast(add->operands[2], format.real);
        Value bits = b.cast(b.convert(Op::Bitcast, term, format.bits), Scalar::U64);
        Value exponent = b.both(shr(bits, u64(format.fraction_bits)), u64(format.highest_exponent));
        Value unit = u64(int64_t{1} << format.fraction_bits);
        Value digits = b.either(b.both(bits, b.sub(unit, u64(1))), b.select(b.eq(exponent, u64(0)), u64(0), unit));
        Value zero = b.real(format.real, 0);
        Value is_negative = add->atomic == AtomicOp::Add ? b.lt(term, zero) : b.lt(zero, term);
        Value is_nan = b.compute(Op::IsNan, {term});
        Value is_infinite = b.eq(exponent, u64(format.highest_exponent));
        // That of its lowest digit, counted from the smallest subnormal's.
        Value place = b.cast(b.sub(b.max(exponent, u64(1)), u64(1)), Scalar::I32);
        const auto i32 = [&](int64_t value) { return b.constant(Scalar::I32, value); };
        Value first_bin = b.cast(b.div(place, i32(digit_bits)), Scalar::I64);
        Value shift = b.cast(b.rem(place, i32(digit_bits)), Scalar::I64);
        Value first_slot = b.mul(b.add(add->operands[1], array.below), b.i64(format.slots));
        const int64_t most_digits = (format.fraction_bits + 2 * digit_bits - 1) / digit_bits;
        b.loop(b.i64(0), b.i64(most_digits), b.i64(1), [&](Value k) {
             Value moved = b.select(b.eq(k, b.i64(0)), shl(digits, shift),
                                    shr(digits, b.sub(b.mul(k, b.i64(digit_bits)), shift)));
             Value digit = b.both(moved, u64((int64_t{1} << digit_bits) - 1));
             Value marks = b.both(b.lt(k, b.i64(2)), b.either(is_nan, b.eq(k, b.cast(is_negative, Scalar::I64))));
             b.branch(b.select(is_infinite, marks, b.ne(digit, u64(0))), [&] {
                 Value bin = b.add(first_bin, k);
                 Value slot =
                     b.select(is_infinite, k, b.cast(b.rem(b.cast(bin, Scalar::I32), i32(format.slots)), Scalar::I64));
                 Value tag = b.select(is_infinite, u64(infinite_tag), b.cast(b.add(bin, b.i64(1)), Scalar::U64));
                 Value amount = b.select(is_negative, b.compute(Op::Neg, {digit}), digit);
                 add_digit(array.slots, b.add(first_slot, slot), tag, b.select(is_infinite, u64(0), amount));
             });
         })->number = 1;
    }

    void add_digit(Value slots, Value index, Value tag, Value amount) {
        const auto atomic = [&](AtomicOp op, Values operands) {
            operands.insert(operands.begin(), {slots, index});
            Instr* made = b.emit(Kind::Atomic, Scalar::U64, std::move(operands));
            made->atomic = op;
            return made;
        };
        const auto variable = [&](Value first) {
            Value made = b.variable(first->type);
            b.set(made, first);
            return made;
        };
        // The slot passes to this bin, unless it has this or a higher one.
        Value seen = variable(atomic(AtomicOp::Load, {}));
        b.region(Kind::Loop, [&](Instr* loop) {
            Value expected = b.get(seen);
            b.branch(b.le(tag, tag_of(expected)), [&] { b.exit(loop); });
            Value fresh = b.either(shl(tag, u64(tag_shift)), u64(middle));
            Value found = atomic(AtomicOp::CompareExchange, {expected, fresh});
            b.set(seen, b.select(b.eq(found, expected), fresh, found));
        });
        // If it has just passed on again, the digit lands in the wrong bin and is taken back. So may that correction,
        // but a slot passes on only a few times.
        b.branch(b.eq(tag_of(b.get(seen)), tag), [&] {
            Value meant = variable(tag);
            Value change = variable(amount);
            b.region(Kind::Loop, [&](Instr* loop) {
                Value given = b.get(change);
                Value reached = tag_of(atomic(AtomicOp::Add, {given}));
                b.branch(b.eq(reached, b.get(meant)), [&] { b.exit(loop); });
                b.set(meant, reached);
                b.set(change, b.compute(Op::Neg, {given}));
            });
        });
    }

    /// A slot's sum as a float. Its unit may be out of range though the sum is not, so that is applied in two halves.
    Value value_of(Value slot, const Format& format) {
        Value sum = b.sub(b.cast(b.both(slot, u64(2 * middle - 1)), Scalar::I64), b.i64(middle));
        const int64_t bias = format.highest_exponent / 2;
        Value bin = b.sub(b.cast(tag_of(slot), Scalar::I64), b.i64(1));
        Value power = b.sub(b.mul(bin, b.i64(digit_bits)), b.i64(bias - 1 + format.fraction_bits));
        Value half = shr(power, b.i64(1));
        Value value = b.cast(sum, format.real);
        for (Value part : {half, b.sub(power, half)}) {
            Value bits = shl(b.cast(b.add(part, b.i64(bias)), format.bits), u64(format.fraction_bits));
            value = b.mul(value, b.convert(Op::Bitcast, bits, format.real));
        }
        return b.select(b.eq(slot, u64(0)), b.real(format.real, 0), value);
    }

    void conclude(const Binned& array) {
        const Format format = Format::of(array.type);
        b.where = array.where;
        Stage& last = kernel.derive_stage(Stage::Role::Forall, {array.count}, stage);
        last.has_effects = true;
        last.subgroup_size = kernel.settings.target.subgroup_size;
        last.note = "the second half of atomic sums, which `--fp portable` makes with integers";
        b.inside(last.instr->blocks[Stage::Body], [&] {
            Values slots;
            Value any = u64(0);
            for (int64_t k = 0; k < format.slots; ++k) {
                Value index = b.add(b.mul(last.indices[0], b.i64(format.slots)), b.i64(k));
                any = b.either(any, slots.emplace_back(b.load(Scalar::U64, array.slots, index)));
            }
            // What lies between the elements of a strided array must not be touched.
            b.branch(b.ne(any, u64(0)), [&] {
                Value total = b.real(format.real, 0);
                for (size_t k = 0; k < slots.size(); ++k) {
                    Value infinity = b.real(format.real, k == 0 ? HUGE_VAL : -HUGE_VAL);
                    Value is_infinite = b.eq(tag_of(slots[k]), u64(infinite_tag));
                    total = b.add(total, b.select(is_infinite, infinity, value_of(slots[k], format)));
                }
                Value index = b.sub(last.indices[0], array.below);
                Value before = b.cast(b.load(array.type, array.root, index), format.real);
                b.store(array.root, index, b.cast(b.add(before, total), array.type));
            });
        });
        b.append(last.instr);
    }
};

} // namespace

void bin_atomics(Kernel& kernel) {
    if (kernel.settings.floats != abi::FloatMode::Portable || !ir::contains(kernel.host.body, adds_floats)) return;
    Builder b(kernel.host);
    rebuild_steps(b, kernel.host.body, [&](Instr* step, const Block&) {
        step->kind == Kind::Stage ? Binner(kernel, b, kernel.stage(step)).run() : b.append(step);
    });
}

} // namespace krn::array
