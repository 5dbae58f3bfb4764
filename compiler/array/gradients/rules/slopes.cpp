#include "compiler/array/gradients/rules/slopes.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace krn::array {
namespace {

using namespace ir;
namespace numbers = std::numbers;

/// `factor / divisor` where `only_if` holds, and 0 elsewhere. A part that is null is left out.
struct Slope {
    Value factor = nullptr;
    Value divisor = nullptr;
    Value only_if = nullptr;
    bool negated = false;
    /// It can be infinite at a finite operand, where a derivative of 0 must stay 0.
    bool is_steep = false;
    /// Stands for a divisor that is one over its square. The derivative takes it twice, which cannot overflow early.
    Value twice = nullptr;
};

/// The slopes of one operation at one point.
class Rules {
public:
    Rules(Builder& b, Op op, const Values& operands) : b(b), op(op), all(operands), first(operands[0]) {
        for (Value& each : all) each = abi::is_float(each->type) ? b.cast(each, derivative_type(each->type)) : each;
        x = all[0];
    }

    Slope along(size_t k) {
        switch (op) {
        case Op::Sub: return {.negated = k == 1};
        case Op::Neg: return {.negated = true};
        case Op::Mul: return {.factor = all[1 - k]};
        case Op::Fma: return {.factor = k == 2 ? nullptr : all[1 - k]};
        case Op::Div:
            return {.factor = k == 0 ? nullptr : result(), .divisor = all[1], .negated = k == 1, .is_steep = true};
        case Op::Rem:
        case Op::Mod:
            if (k == 0) return {};
            return {.factor = f(Op::Round, b.div(b.sub(x, result()), all[1])), .negated = true};
        case Op::Abs: return {.factor = f(Op::Sign, x)};
        case Op::Copysign: return {.factor = b.mul(f(Op::Sign, x), b.compute(Op::Copysign, {real(1), all[1]}))};
        case Op::Min:
        case Op::Max:
        case Op::FMin:
        case Op::FMax: return of_extreme(k);
        case Op::Select: return {.only_if = k == 1 ? x : b.negate(x)};
        case Op::Sqrt: return steep(real(0.5), result());
        case Op::Rsqrt: return {.factor = b.mul(result(), real(-0.5)), .is_steep = true, .twice = result()};
        case Op::Cbrt: return steep(nullptr, b.mul(square(result()), real(3)));
        case Op::Hypot: return {.factor = b.div(all[k], length())};
        case Op::Atan2: return {.factor = b.div(b.div(all[1 - k], length()), length()), .negated = k == 1};
        case Op::Exp: return steep(result());
        case Op::Exp2: return steep(b.mul(result(), real(numbers::ln2)));
        case Op::Expm1: return steep(f(Op::Exp, x));
        case Op::Log: return steep(nullptr, x);
        case Op::Log2: return steep(real(numbers::log2e), x);
        case Op::Log10: return steep(real(numbers::log10e), x);
        case Op::Log1p: return steep(nullptr, b.add(x, real(1)));
        case Op::Pow: return k == 0 ? along_base() : along_exponent();
        case Op::Sin: return {.factor = f(Op::Cos, x)};
        case Op::Cos: return {.factor = f(Op::Sin, x), .negated = true};
        case Op::Tan: return {.factor = one_plus_square(result())};
        case Op::Asin:
        case Op::Acos: return {.divisor = f(Op::Sqrt, one_less_square()), .negated = op == Op::Acos, .is_steep = true};
        case Op::Atan: return {.divisor = one_plus_square(x)};
        case Op::Sinh: return steep(f(Op::Cosh, x));
        case Op::Cosh: return steep(f(Op::Sinh, x));
        case Op::Tanh: return {.factor = of_tanh()};
        case Op::Asinh: return {.divisor = b.compute(Op::Hypot, {x, real(1)})};
        case Op::Acosh: return steep(nullptr, b.mul(f(Op::Sqrt, b.sub(x, real(1))), f(Op::Sqrt, b.add(x, real(1)))));
        case Op::Atanh: return steep(nullptr, one_less_square());
        case Op::Erf:
        case Op::Erfc:
            return {.factor = b.mul(f(Op::Exp, f(Op::Neg, square(x))), real(2 * numbers::inv_sqrtpi)),
                    .negated = op == Op::Erfc};
        case Op::Lgamma: return steep(digamma());
        case Op::Tgamma: return steep(b.mul(result(), digamma()));
        default: return {}; // Add and Cast.
        }
    }

private:
    Builder& b;
    Op op;
    Values all; ///< The operands, with 16-bit floats widened.
    Value x;
    Value first; ///< As it was given.

    static Slope steep(Value factor, Value divisor = nullptr) {
        return {.factor = factor, .divisor = divisor, .is_steep = true};
    }
    Value real(double value) { return b.real(x->type, value); }
    Value f(Op function, Value operand) { return b.compute(function, {operand}); }
    Value result() { return b.compute(op, all); }
    Value square(Value v) { return b.mul(v, v); }
    Value one_plus_square(Value v) { return b.compute(Op::Fma, {v, v, real(1)}); }
    Value one_less_square() { return b.mul(b.sub(real(1), x), b.add(real(1), x)); }

    /// At the origin it is infinite, which gives slopes of 0.
    Value length() {
        Value exact = b.compute(Op::Hypot, all);
        return b.select(b.eq(exact, real(0)), real(INFINITY), exact);
    }

    /// `max(a, b, c)` is a chain, in which this counts the operands that equal the result so far.
    Value ties_in(Value chain, unsigned room) {
        if (!chain->is(op) || room == 0) return real(1);
        const auto counts = [&](size_t k, Value count) {
            return b.select(b.eq(chain->operands[k], chain), count, real(0));
        };
        Value earlier = counts(0, ties_in(chain->operands[0], room - 1));
        return b.add(earlier, counts(1, real(1)));
    }

    Slope of_extreme(size_t k) {
        constexpr unsigned most_operands = 32;
        Value wins = b.eq(all[k], result());
        if (op == Op::Min || op == Op::Max) wins = b.either(wins, f(Op::IsNan, all[k]));
        Value earlier = ties_in(first, most_operands);
        Value share = b.div(k == 0 ? earlier : real(1), b.add(earlier, real(1)));
        return {.factor = b.select(b.eq(x, all[1]), share, real(1)), .only_if = wins};
    }

    Slope along_base() {
        Value power = all[1];
        Value is_flat = b.both(b.eq(x, real(0)), b.eq(power, real(0)));
        return steep(b.mul(power, b.compute(Op::Pow, {b.select(is_flat, real(1), x), b.sub(power, real(1))})));
    }

    Slope along_exponent() {
        Value is_flat = b.both(b.eq(x, real(0)), b.le(real(0), all[1]));
        return steep(b.mul(result(), f(Op::Log, b.select(is_flat, real(1), x))));
    }

    // `1 - tanh(x)^2` cancels for a large x. The slope is even, so it can be taken where the exponential is small.
    Value of_tanh() {
        if (b.fast) return b.sub(real(1), square(result()));
        Value sign = b.select(b.lt(x, real(0)), real(-1), real(1));
        Value small = f(Op::Exp, b.mul(x, b.mul(sign, real(-2))));
        return b.mul(small, square(b.add(b.mul(sign, result()), real(1))));
    }

    // Reflects to the right half, steps up to where the asymptotic series is accurate, and sums that.
    Value digamma() {
        constexpr double bernoulli_terms[] = {1.0 / 12,  -1.0 / 120,     1.0 / 252, -1.0 / 240,
                                              1.0 / 132, -691.0 / 32760, 1.0 / 12};
        const bool is_double = x->type == Scalar::F64;
        const int steps = is_double ? 12 : 6;
        Value is_left = b.lt(x, real(0));
        Value from = b.select(is_left, b.sub(real(1), x), x);
        Value far = b.add(from, real(steps));
        Value inverse = b.div(real(1), far);
        Value series = real(0);
        for (int k = is_double ? 7 : 3; k-- > 0;)
            series = b.mul(b.add(series, real(bernoulli_terms[k])), square(inverse));
        Value less = b.add(series, b.mul(inverse, real(0.5)));
        for (int k = steps; k-- > 0;) less = b.add(less, b.div(real(1), b.add(from, real(k))));
        Value turn = b.select(is_left, b.sub(x, f(Op::Round, x)), real(0.25));
        Value pole = b.div(real(numbers::pi), f(Op::Tan, b.mul(turn, real(numbers::pi))));
        return b.sub(b.sub(f(Op::Log, far), less), b.select(is_left, pole, real(0)));
    }
};

bool is_one(Value value) { return value->kind == Kind::Constant && abi::to_double(value->type, value->number) == 1; }

bool is_ordinary_constant(Value value) {
    return !value || (value->kind == Kind::Constant && std::isnormal(abi::to_double(value->type, value->number)));
}

/// Only a product that is NaN gives way to 0, so that elsewhere it keeps its slope along the derivative.
Value without_false_nan(Builder& b, Value product, Value derivative, const Slope& slope, Mode mode) {
    Value zero = b.real(product->type, 0);
    Value vanishes = b.eq(derivative, zero);
    if (mode == Mode::Forward && slope.is_steep) {
        // What overflowed on the way, as in `1 / (1 + exp(-x))`, is flat again here.
        Value is_flat = slope.factor ? b.eq(slope.factor, zero) : b.boolean(false);
        if (slope.divisor) is_flat = b.either(is_flat, b.compute(Op::IsInf, {slope.divisor}));
        vanishes = b.either(vanishes, b.both(is_flat, b.compute(Op::IsInf, {derivative})));
    }
    return b.select(b.both(vanishes, b.compute(Op::IsNan, {product})), zero, product);
}

} // namespace

bool has_slope(const Instr* operation, size_t operand) {
    if (!abi::is_float(operation->type) || !abi::is_float(operation->operands[operand]->type)) return false;
    constexpr Op steps[] = {Op::FloorDiv, Op::CeilDiv, Op::Sign,  Op::Floor,
                            Op::Ceil,     Op::Trunc,   Op::Round, Op::Bitcast};
    return std::ranges::count(steps, operation->op) == 0 && (operation->op != Op::Copysign || operand == 0);
}

Derivative times_slope(Builder& b, const Instr* operation, const Values& operands, size_t operand,
                       Derivative derivative, Mode mode) {
    if (!derivative.value) return {};
    const Scalar type = derivative_type(mode == Mode::Forward ? operation->type : operands[operand]->type);
    Value given = b.cast(derivative.value, type);
    if (operation->op == Op::Cast) return {given, derivative.masked};

    const bool fast = std::exchange(b.fast, operation->fast);
    const Slope slope = Rules(b, operation->op, operands).along(operand);
    Value product = slope.divisor ? b.div(given, slope.divisor) : given;
    if (slope.twice) product = b.mul(b.mul(product, slope.twice), slope.twice);
    if (slope.factor) product = is_one(product) ? slope.factor : b.mul(product, slope.factor);
    if (slope.negated) product = b.compute(Op::Neg, {product});
    const bool is_tame = slope.only_if || (is_ordinary_constant(slope.factor) && is_ordinary_constant(slope.divisor));
    if (!is_tame && (derivative.masked || slope.is_steep)) product = without_false_nan(b, product, given, slope, mode);
    if (slope.only_if) product = b.select(slope.only_if, product, b.real(type, 0));
    b.fast = fast;
    return {product, derivative.masked || slope.only_if};
}

Value times(Builder& b, Derivative gradient, Value slope) {
    Value given = b.cast(gradient.value, slope->type);
    return without_false_nan(b, b.mul(given, slope), given, {}, Mode::Reverse);
}

Derivative plus(Builder& b, Derivative left, Derivative right) {
    if (!left.value || !right.value) return left.value ? left : right;
    return {b.add(left.value, right.value), left.masked || right.masked};
}

Value or_zero(Builder& b, Derivative derivative, Scalar type) {
    return derivative.value ? b.cast(derivative.value, derivative_type(type)) : b.real(derivative_type(type), 0);
}

} // namespace krn::array
