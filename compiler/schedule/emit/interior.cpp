#include "compiler/schedule/emit/interior.hpp"

#include "compiler/ir/cloner.hpp"

#include "compiler/ir/limits.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace krn::schedule {
namespace {

/// A test that changes its outcome further than this from an end of its axis is no edge's.
constexpr int64_t widest_edge = 32;
/// A dividend that grows faster than this with an index may well outgrow 31 bits.
constexpr int64_t steepest_dividend = 16;

Polynomial number(int64_t value) { return Polynomial::of(value); }
Polynomial opposite(const Polynomial& gap) { return number(-1) - gap; }
Polynomial variable_part(const Polynomial& sum) { return sum - number(sum.constant_term()); }

Polynomial term_of(const Values& factors, int64_t coefficient) {
    Polynomial term;
    if (coefficient != 0) term.terms[factors] = coefficient;
    return term;
}

} // namespace

Reciprocal Reciprocal::of(Builder& b, Value divisor) {
    Value n = b.min(b.max(divisor, b.i64(1)), b.i64(narrow_limit));
    Value shift = b.sub(b.i64(64), b.compute(Op::Clz, {b.sub(n, b.i64(1))}));
    Value factor = b.add(b.div(b.compute(Op::Shl, {b.i64(int64_t{1} << 31), shift}), n), b.i64(1));
    return {b.cast(factor, Scalar::U32), b.cast(shift, Scalar::U32)};
}

Value Reciprocal::quotient(Builder& b, Value dividend) const {
    Value own = b.cast(dividend, Scalar::U32);
    Value high = b.compute(Op::MulHi, {b.add(own, own), factor});
    return b.compute(Op::Shr, {high, b.both(shift, b.constant(Scalar::U32, 31))});
}

bool Interior::Before::operator()(const Terms& a, const Terms& b) const {
    return std::ranges::lexicographical_compare(a, b, [](const auto& x, const auto& y) {
        return x.first != y.first ? Polynomial::Earlier()(x.first, y.first) : x.second < y.second;
    });
}

Interior::Interior(Builder& b, std::vector<Axis> axes, Value lane)
    : b(b), axes(std::move(axes)), lane(lane), intervals(b.function), first_id(b.function.size()),
      polynomials([this](Value value) { return axis_of(value) ? value : nullptr; }) {}

const Interior::Axis* Interior::axis_of(Value atom) const {
    const auto found = std::ranges::find(axes, atom, &Axis::atom);
    return found == axes.end() || atom->integer() ? nullptr : &*found;
}

bool Interior::moves(Value value) {
    if (const auto found = moving.find(value); found != moving.end()) return found->second;
    const bool result =
        axis_of(value) || std::ranges::any_of(value->operands, [&](Value operand) { return moves(operand); });
    return moving[value] = result;
}

// A polynomial is right modulo 2^64, and so is the value itself if it cannot be that large.
bool Interior::is_exact(const Polynomial& sum) const {
    double most = 0;
    for (const auto& [factors, coefficient] : sum.terms) {
        double term = std::abs(static_cast<double>(static_cast<int64_t>(coefficient)));
        for (Value factor : factors) {
            const Interval range = intervals.of(factor);
            const bool is_small = axis_of(factor) || factor == lane || results.contains(factor);
            term *= is_small ? 0x1p31 : static_cast<double>(std::max(-range.low, range.high));
        }
        most += term;
    }
    return most < 0x1p61;
}

/// As it is for large sizes, where a slice's `max(n - 1, 1)` is `n - 1`.
Polynomial Interior::roughly(const Polynomial& sum) {
    Polynomial result;
    for (const auto& [factors, coefficient] : sum.terms) {
        Polynomial term = number(static_cast<int64_t>(coefficient));
        for (Value factor : factors) {
            const bool is_floored = factor->is(Op::Max) && factor->operands[1]->integer() && !moves(factor);
            term = term * (is_floored ? roughly(polynomial(factor->operands[0])) : Polynomial::of(factor));
        }
        result = result + term;
    }
    return result;
}

/// Whether it is at least 0 but in a thin layer, judged at the corner where it is least.
bool Interior::is_usual(const Polynomial& exact_gap) {
    // A quotient such as `i / 2` moves by a fraction at each step.
    int64_t scale = 1;
    for (const auto& [factors, coefficient] : exact_gap.terms)
        if (const Axis* axis = factors.size() == 1 ? axis_of(factors[0]) : nullptr)
            scale =
                std::lcm(scale, axis->scale / std::gcd(axis->scale, static_cast<int64_t>(coefficient % axis->scale)));
    const Polynomial gap = exact_gap * number(scale);
    Polynomial least;
    int64_t edge = -1;
    for (const auto& [factors, unsigned_coefficient] : gap.terms) {
        const auto coefficient = static_cast<int64_t>(unsigned_coefficient);
        if (std::ranges::count(factors, lane) != 0) continue;
        if (std::ranges::none_of(factors, [&](Value factor) { return moves(factor); })) {
            least = least + term_of(factors, coefficient);
            continue;
        }
        const Axis* axis = factors.size() == 1 ? axis_of(factors[0]) : nullptr;
        if (!axis) return false;
        const int64_t slope = coefficient / axis->scale;
        const int64_t layer = std::min(widest_edge, axis->extent->integer().value_or(INT64_MAX) / 4);
        edge = std::max(edge, std::abs(slope) * layer);
        if (slope < 0) least = least + number(slope) * (polynomial(axis->extent) - number(axis->size));
    }
    if (edge < 0) return false;
    least = roughly(least);
    if (least.constant()) return least.constant_term() >= -edge;
    return std::ranges::all_of(variable_part(least).terms, [&](const auto& term) {
        const auto is_size = [&](Value factor) { return intervals.of(factor).low >= 0; };
        return static_cast<int64_t>(term.second) > 0 && std::ranges::all_of(term.first, is_size);
    });
}

bool Interior::is_certain(const Polynomial& gap) const {
    if (gap.constant()) return gap.constant_term() >= 0;
    const auto found = certain.find(variable_part(gap).terms);
    return found != certain.end() && found->second <= gap.constant_term();
}

void Interior::assume(const Polynomial& gap) {
    if (is_certain(gap)) return;
    int64_t& least = assumed.try_emplace(variable_part(gap).terms, INT64_MAX).first->second;
    least = std::min(least, gap.constant_term());
}

std::optional<bool> Interior::decide(const Polynomial& gap) {
    for (const bool truth : {true, false})
        if (is_certain(truth ? gap : opposite(gap))) return truth;
    for (const bool truth : {true, false}) {
        if (!is_usual(truth ? gap : opposite(gap))) continue;
        assume(truth ? gap : opposite(gap));
        return truth;
    }
    return std::nullopt;
}

/// `gap` is the right side less the left.
Value Interior::compare(Op op, const Polynomial& gap) {
    if (op == Op::Lt || op == Op::Le) {
        const auto truth = decide(gap - number(op == Op::Lt));
        return truth ? b.boolean(*truth) : nullptr;
    }
    if (gap.constant() == 0) return b.boolean(op == Op::Eq);
    for (const Polynomial& apart : {gap - number(1), opposite(gap)})
        if ((is_certain(apart) || is_usual(apart)) && decide(apart) == true) return b.boolean(op == Op::Ne);
    return nullptr;
}

std::optional<Interior::Division> Interior::divide(Op op, Value dividend, Value divisor) {
    const Polynomial a = polynomial(dividend);
    const Polynomial n = polynomial(divisor);
    const bool truncates = op == Op::Div || op == Op::Rem;
    if (!moves(dividend) || moves(divisor)) return std::nullopt;
    // Neighbouring points of `i / 2` and `i % 2` differ by constants.
    const int64_t by = divisor->integer().value_or(0);
    const auto is_multiple = [&](const auto& term) { return static_cast<int64_t>(term.second) % by == 0; };
    if (by > 0 && std::ranges::all_of(variable_part(a).terms, is_multiple) && (!truncates || decide(a) == true)) {
        const int64_t rest = (a.constant_term() % by + by) % by;
        Polynomial quotient = a - number(rest);
        for (auto& term : quotient.terms) term.second = static_cast<int64_t>(term.second) / by;
        return Division{build(quotient), b.i64(rest)};
    }
    for (const int64_t turns : {0, 1, -1}) {
        const Polynomial rest = a - n * number(turns);
        if (!is_exact(n) || (turns < 0 && truncates) || !is_usual(rest) || !is_usual(n + opposite(rest))) continue;
        assume(rest);
        assume(n + opposite(rest));
        return Division{b.i64(turns), build(rest)};
    }
    return divide_by_reciprocal(op, dividend, divisor);
}

std::optional<Interior::Division> Interior::divide_by_reciprocal(Op op, Value dividend, Value divisor) {
    const auto found = reciprocals.find(divisor);
    if (found == reciprocals.end()) return std::nullopt;
    bool may_be_negative = polynomial(dividend).constant_term() < -widest_edge;
    for (const auto& [factors, coefficient] : variable_part(polynomial(dividend)).terms) {
        const Axis* axis = axis_of(factors[0]);
        const int64_t slope = static_cast<int64_t>(coefficient) / (axis ? axis->scale : 1);
        if (factors.size() > 1 || std::abs(slope) > steepest_dividend) return std::nullopt;
        may_be_negative |= slope < 0 || (!moves(factors[0]) && factors[0] != lane && intervals.of(factors[0]).low < 0);
    }
    if (may_be_negative && op != Op::Mod) return std::nullopt;
    const auto narrowly = [&, reciprocal = found->second](Value whole) {
        Value quotient = reciprocal.quotient(b, whole);
        Value rest = b.sub(b.cast(whole, Scalar::U32), b.mul(quotient, b.cast(divisor, Scalar::U32)));
        const auto widened = [&](Value value) { return b.cast(b.cast(value, Scalar::I32), Scalar::I64); };
        return Division{widened(quotient), widened(rest)};
    };
    require(b.both(b.le(b.i64(1), divisor), b.le(divisor, b.i64(narrow_limit))));
    if (may_be_negative) { // A multiple of the divisor changes no `mod`.
        Value rest = narrowly(b.i64(narrow_limit)).rest;
        results.insert(rest);
        dividend = b.add(dividend, b.sub(b.i64(narrow_limit), rest));
    }
    assume(polynomial(dividend));
    assume(number(INT32_MAX) - polynomial(dividend));
    const Division result = narrowly(dividend);
    results.insert({result.quotient, result.rest});
    certain[polynomial(result.quotient).terms] = certain[polynomial(result.rest).terms] = 0;
    if (const Polynomial under = polynomial(divisor) + opposite(polynomial(result.rest)); is_exact(under))
        certain[variable_part(under).terms] = under.constant_term();
    return result;
}

Value Interior::simplify(Op op, const Values& operands) {
    const bool picks = op == Op::Min || op == Op::Max;
    const bool divides = abi::is_division(op) && op != Op::CeilDiv;
    if (operands[0]->type != Scalar::I64 || !(picks || divides || abi::is_comparison(op) || op == Op::Abs) ||
        !is_exact(polynomial(operands[0])))
        return nullptr;
    if (op == Op::Gt || op == Op::Ge) return simplify(op == Op::Gt ? Op::Lt : Op::Le, {operands[1], operands[0]});
    if (divides) {
        const auto result = divide(op, operands[0], operands[1]);
        return !result ? nullptr : op == Op::Rem || op == Op::Mod ? result->rest : result->quotient;
    }
    if (op == Op::Abs) {
        const auto stays = decide(polynomial(operands[0]));
        return !stays ? nullptr : *stays ? operands[0] : b.compute(Op::Neg, operands);
    }
    if (!is_exact(polynomial(operands[1]))) return nullptr;
    const Polynomial gap = polynomial(operands[1]) - polynomial(operands[0]);
    if (!picks) return compare(op, gap);
    // Where the two are equal either will do.
    for (const bool rises : {true, false}) {
        const Polynomial slack = rises ? gap : Polynomial() - gap;
        if ((is_certain(slack) || is_usual(slack)) && decide(slack) == true) return operands[rises != (op == Op::Min)];
    }
    return nullptr;
}

void Interior::require(Value condition) {
    if (condition->integer() == 1) return;
    const Values& sides = condition->operands;
    if (condition->is(Op::And)) {
        for (Value part : sides) require(part);
    } else if ((condition->is(Op::Lt) || condition->is(Op::Le)) && sides[0]->type == Scalar::I64 &&
               is_exact(polynomial(sides[0])) && is_exact(polynomial(sides[1]))) {
        assume(polynomial(sides[1]) - polynomial(sides[0]) - number(condition->is(Op::Lt)));
    } else if (std::ranges::count(required, condition) == 0) {
        required.push_back(condition);
    }
}

Value Interior::build(const Polynomial& sum) {
    Value total = b.i64(0);
    for (const auto& [factors, coefficient] : variable_part(sum).terms)
        total = b.add(total, b.mul(b.product(factors), b.i64(static_cast<int64_t>(coefficient))));
    return b.add(total, b.i64(sum.constant_term()));
}

Value Interior::copy_out(Value value) {
    if (value->id < first_id || value->kind != Kind::Compute) return value;
    if (const auto found = copies.find(value); found != copies.end()) return found->second;
    Values operands;
    for (Value operand : value->operands) operands.push_back(copy_out(operand));
    if (abi::is_approximate(value->op)) return copies[value] = Cloner(b).copy_onto(value, operands);
    const bool converts = value->op == Op::Cast || value->op == Op::Bitcast;
    return copies[value] = converts ? b.convert(value->op, operands[0], value->type) : b.compute(value->op, operands);
}

Value Interior::guard() {
    Value all = b.boolean(true);
    for (const auto& [terms, constant] : assumed) {
        Polynomial sum = number(constant);
        for (const auto& [factors, coefficient] : terms) {
            const auto slope = static_cast<int64_t>(coefficient);
            Polynomial term = number(slope);
            if (factors == Values{lane})
                term = number(std::min<int64_t>(slope * (b.function.threads - 1), 0));
            else
                for (Value factor : factors) term = term * Polynomial::of(copy_out(factor));
            sum = sum + term;
        }
        all = b.both(all, b.le(b.i64(0), build(sum)));
    }
    for (Value condition : required) all = b.both(all, copy_out(condition));
    return all;
}

} // namespace krn::schedule
