#include "compiler/ir/prover.hpp"

#include <algorithm>
#include <utility>

namespace krn::ir {

using namespace ir;
using Linear = Prover::Linear;

namespace {

constexpr unsigned steps_for_a_proof = 300;
constexpr unsigned deepest_proof = 14;
constexpr unsigned deepest_nesting = 64;
// Small enough that no sum of products of coefficients and 64-bit values overflows.
constexpr Wide largest_coefficient = Wide{1} << 28;
constexpr Wide largest_constant = Wide{1} << 94;
constexpr size_t most_terms = 12;

Linear single(Value value) { return {{{value, 1}}, 0}; }
Linear number(Wide constant) { return {{}, constant}; }
Wide magnitude(Wide value) { return value < 0 ? -value : value; }

bool is_tame(const Linear& sum) {
    return sum.terms.size() <= most_terms && magnitude(sum.constant) < largest_constant &&
           std::ranges::all_of(
               sum.terms, [](const auto& term) { return magnitude(term.second) < largest_coefficient; });
}

/// Divides `sum >= 0` by its common factor, rounding as integers allow.
void tighten(Linear& sum) {
    Wide factor = 0;
    for (const auto& term : sum.terms)
        for (Wide other = magnitude(term.second); other != 0; std::swap(factor, other)) factor %= other;
    if (factor <= 1) return;
    for (auto& term : sum.terms) term.second /= factor;
    sum.constant = (sum.constant - ((sum.constant % factor) + factor) % factor) / factor;
}

/// Newest first. Of many, only the newest and the oldest, which give an index's range, so that a proof's cost does not
/// grow with the number of checks before it.
std::vector<size_t> worth_trying(const std::vector<size_t>& facts) {
    constexpr ptrdiff_t newest = 48;
    constexpr ptrdiff_t oldest = 16;
    if (std::ssize(facts) <= newest + oldest) return {facts.rbegin(), facts.rend()};
    std::vector<size_t> chosen(facts.rbegin(), facts.rbegin() + newest);
    chosen.insert(chosen.end(), facts.rend() - oldest, facts.rend());
    return chosen;
}

bool compares_integers(Value condition) {
    return condition->kind == Kind::Compute && abi::is_comparison(condition->op) &&
           abi::is_integer(condition->operands[0]->type);
}

} // namespace

Linear Linear::plus(const Linear& other, Wide scale, Wide own) const {
    Linear sum{terms, constant * own + other.constant * scale};
    for (auto& term : sum.terms) term.second *= own;
    for (const auto& [value, factor] : other.terms) {
        const auto at =
            std::ranges::lower_bound(sum.terms, value->id, {}, [](const auto& term) { return term.first->id; });
        if (at != sum.terms.end() && at->first == value)
            at->second += factor * scale;
        else
            sum.terms.emplace(at, value, factor * scale);
    }
    const auto cancelled = std::ranges::remove(sum.terms, 0, &std::pair<Value, Wide>::second);
    sum.terms.erase(cancelled.begin(), cancelled.end());
    return sum;
}

Wide Linear::coefficient(Value value) const {
    const auto found = std::ranges::find(terms, value, &std::pair<Value, Wide>::first);
    return found == terms.end() ? 0 : found->second;
}

Prover::Scope::~Scope() {
    for (; prover.facts.size() > facts; prover.facts.pop_back())
        prover.facts_by_last_term[prover.facts.back().terms.back().first].pop_back();
    prover.truths.resize(truths);
}

/// Renews the budget, unless it is within another: a proof's own proofs share it, and so do all that one fact leads to.
class Prover::Effort {
public:
    explicit Effort(Prover& prover) : prover(prover), within(std::exchange(prover.proving, true)) {
        if (!within) prover.budget = steps_for_a_proof;
    }
    Effort(const Effort&) = delete;
    ~Effort() { prover.proving = within; }

private:
    Prover& prover;
    bool within;
};

const Linear& Prover::linear(Value value) {
    if (const auto found = linears.find(value); found != linears.end()) return found->second;
    Linear sum = single(value);
    const Values& operands = value->operands;
    if (value->kind == Kind::Constant) {
        sum = number(intervals.of(value).low);
    } else if (value->kind == Kind::Compute && abi::is_integer(operands[0]->type) && nesting < deepest_nesting &&
               intervals.is_exact(value)) {
        ++nesting;
        const auto by = operands.back()->integer();
        if (value->op == Op::Cast) sum = linear(operands[0]);
        if (value->op == Op::Neg) sum = number(0).plus(linear(operands[0]), -1);
        if (value->op == Op::Add || value->op == Op::Sub)
            sum = linear(operands[0]).plus(linear(operands[1]), value->op == Op::Add ? 1 : -1);
        if (value->op == Op::Mul && by && magnitude(intervals.of(operands[1]).low) < largest_coefficient)
            sum = number(0).plus(linear(operands[0]), *by);
        if (value->op == Op::Shl && by && *by < 28) sum = number(0).plus(linear(operands[0]), Wide{1} << *by);
        --nesting;
    }
    return linears.emplace(value, is_tame(sum) ? sum : single(value)).first->second;
}

// What is at least 0 when an Lt or Le has this truth.
Linear Prover::slack(Value comparison, bool truth) {
    const Linear gap = linear(comparison->operands[1]).plus(linear(comparison->operands[0]), -1);
    const bool strict = (comparison->op == Op::Lt) == truth;
    return number(strict ? -1 : 0).plus(gap, truth ? 1 : -1);
}

void Prover::add_fact(Linear fact) {
    const Effort effort(*this);
    tighten(fact);
    if (fact.terms.empty() || !is_tame(fact)) return;
    facts_by_last_term[fact.terms.back().first].push_back(facts.size());
    facts.push_back(fact);
    project(fact);
    for (const auto& [value, factor] : fact.terms) {
        const bool each = value->is(factor > 0 ? Op::Min : Op::Max);
        if (!each && !value->is(factor > 0 ? Op::Max : Op::Min)) continue;
        // The fact holds of both sides, or else of one: the other, if this one would make it false.
        const auto with = [&](size_t side) {
            return fact.plus(single(value), -factor).plus(linear(value->operands[side]), factor);
        };
        ++nesting;
        for (const size_t side : {0, 1})
            if (nesting < 4 && (each || prove(number(-1).plus(with(1 - side), -1)))) add_fact(with(side));
        --nesting;
    }
}

// A search meets a fact only at its last term, so what the fact says of the earlier terms is recorded too.
void Prover::project(const Linear& fact) {
    const auto [value, factor] = fact.terms.back();
    const Interval range = intervals.of(value);
    std::vector<Linear> bounds{factor > 0 ? number(range.high).plus(single(value), -1)
                                          : single(value).plus(number(range.low), -1)};
    if (value->kind == Kind::Compute && abi::is_division(value->op))
        for (const Linear& bound : definitions(value, 0)) bounds.push_back(bound);
    for (const Linear& bound : bounds) {
        const Wide own = bound.coefficient(value);
        if (own == 0 || (own > 0) == (factor > 0) || !is_tame(bound)) continue;
        const Linear rest = fact.plus(bound, magnitude(factor), magnitude(own));
        if (!rest.terms.empty() && rest.terms.back().first->id < value->id && !search(rest, 0)) add_fact(rest);
    }
}

void Prover::assume(Value condition, bool truth) {
    truths.emplace_back(condition, truth);
    if (condition->kind != Kind::Compute) return;
    if (condition->op == Op::Not) assume(condition->operands[0], !truth);
    if (condition->op == (truth ? Op::And : Op::Or))
        for (Value part : condition->operands) assume(part, truth);
    if (!compares_integers(condition)) return;
    if (condition->op == Op::Lt || condition->op == Op::Le) {
        add_fact(slack(condition, truth));
        return;
    }
    const Linear gap = linear(condition->operands[0]).plus(linear(condition->operands[1]), -1);
    for (const Wide sign : {1, -1}) {
        if ((condition->op == Op::Eq) == truth)
            add_fact(number(0).plus(gap, sign));
        else if (prove(number(0).plus(gap, sign)))
            add_fact(number(-1).plus(gap, sign));
    }
}

void Prover::assume_between(Value value, Value low, Value high) {
    add_fact(linear(value).plus(linear(low), -1));
    add_fact(linear(high).plus(linear(value), -1));
}

void Prover::assume_index(Value loop) {
    const Linear begin = linear(loop->operands[0]);
    const Linear last = linear(loop->operands[1]).plus(number(1), -1);
    add_fact(single(loop).plus(begin, -1));
    add_fact(last.plus(single(loop), -1));
    // With a constant step and end, the index moves only so far from its first value.
    const auto step = loop->operands[2]->integer();
    if (!step || *step == 1 || !last.terms.empty()) return;
    const Interval first = intervals.of(loop->operands[0]);
    if (first.low > last.constant) return;
    add_fact(begin.plus(number((last.constant - first.low) / *step * *step), 1).plus(single(loop), -1));
}

// What follows from how the value was made. Each is at least 0.
std::vector<Linear> Prover::definitions(Value value, unsigned depth) {
    const Linear self = single(value);
    const Values& operands = value->operands;
    if (value->kind != Kind::Compute || operands.size() != 2 || !abi::is_integer(operands[0]->type)) return {};
    const Linear a = linear(operands[0]);
    const Linear b = linear(operands[1]);
    if (value->op == Op::Min) return {a.plus(self, -1), b.plus(self, -1)};
    if (value->op == Op::Max) return {self.plus(a, -1), self.plus(b, -1)};
    if (value->op == Op::And) {
        std::vector<Linear> bounds;
        for (const Linear& side : {a, b})
            if (search(side, depth)) bounds.insert(bounds.end(), {self, side.plus(self, -1)});
        return bounds;
    }
    if (value->op == Op::Rem || value->op == Op::Mod) {
        if (!search(b.plus(number(1), -1), depth)) return {};
        const Linear under = b.plus(self, -1).plus(number(1), -1);
        if (search(a, depth)) return {self, under, a.plus(self, -1)};
        return value->op == Op::Mod ? std::vector{self, under} : std::vector{under};
    }
    Wide divisor = b.terms.empty() ? b.constant : 0;
    if (value->op == Op::Shr) divisor = b.terms.empty() && divisor >= 0 && divisor < 8 ? Wide{1} << divisor : 0;
    if ((!abi::is_division(value->op) && value->op != Op::Shr) || divisor <= 0 || divisor >= largest_coefficient)
        return {};
    if (value->op == Op::Div && !search(a, depth)) return {};
    const Linear rest = value->op == Op::CeilDiv ? number(0).plus(a, -1).plus(self, divisor) : a.plus(self, -divisor);
    return {rest, number(divisor - 1).plus(rest, -1)};
}

bool Prover::split_cases(const Linear& goal, unsigned depth) {
    const auto [value, factor] = goal.terms.back();
    if (!value->is(Op::Select) && !value->is(Op::Min) && !value->is(Op::Max)) return false;
    const size_t first = value->is(Op::Select) ? 1 : 0;
    for (const size_t side : {0, 1}) {
        const Scope scope(*this);
        if (first == 1) {
            if (holds(value->operands[0], side == 1)) continue;
            assume(value->operands[0], side == 0);
        }
        const Linear& chosen = linear(value->operands[first + side]);
        if (!search(goal.plus(single(value), -factor).plus(chosen, factor), depth)) return false;
    }
    return true;
}

// Eliminates the last term with each bound known of it, until the rest is plainly not negative.
bool Prover::search(Linear goal, unsigned depth) {
    if (!is_tame(goal)) return false;
    tighten(goal);
    Wide least = goal.constant;
    for (const auto& [value, factor] : goal.terms)
        least += factor * (factor > 0 ? intervals.of(value).low : intervals.of(value).high);
    if (least >= 0) return true;
    if (goal.terms.empty() || depth == 0 || budget == 0) return false;
    --budget;
    const auto [value, factor] = goal.terms.back();
    const auto works = [&](const Linear& bound) {
        const Wide own = bound.coefficient(value);
        if (own == 0 || (own > 0) != (factor > 0) || !is_tame(bound)) return false;
        // A multiple of `own` is not negative if it is above `-own`.
        Linear rest = goal.plus(bound, -magnitude(factor), magnitude(own));
        rest.constant += magnitude(own) - 1;
        return search(std::move(rest), depth - 1);
    };
    for (const size_t k : worth_trying(facts_by_last_term[value]))
        if (works(facts[k])) return true;
    if (std::ranges::any_of(definitions(value, depth / 2), works) || split_cases(goal, depth - 1)) return true;
    const Interval range = intervals.of(value);
    return works(factor > 0 ? single(value).plus(number(range.low), -1) : number(range.high).plus(single(value), -1));
}

bool Prover::prove(const Linear& goal) {
    const Effort effort(*this);
    return search(goal, deepest_proof);
}

bool Prover::at_least(Value value, Wide bound) { return prove(linear(value).plus(number(bound), -1)); }

bool Prover::below(Value value, Wide bound) { return prove(number(bound - 1).plus(linear(value), -1)); }

bool Prover::holds(Value condition, bool wanted) {
    if (const auto known = condition->integer()) return (*known != 0) == wanted;
    const auto recent = truths.end() - static_cast<ptrdiff_t>(std::min<size_t>(truths.size(), 256));
    if (std::find(recent, truths.end(), std::pair(condition, wanted)) != truths.end()) return true;
    if (condition->kind != Kind::Compute || nesting > 8) return false;
    const Values& parts = condition->operands;
    if (condition->op == Op::Not) return holds(parts[0], !wanted);
    if (condition->op == Op::And || condition->op == Op::Or) {
        ++nesting;
        const bool needs_both = (condition->op == Op::And) == wanted;
        bool result = holds(parts[0], wanted);
        if (result == needs_both) {
            const Scope scope(*this);
            if (!needs_both) assume(parts[0], !wanted);
            result = holds(parts[1], wanted);
        }
        --nesting;
        return result;
    }
    if (!compares_integers(condition)) return false;
    if (condition->op == Op::Lt || condition->op == Op::Le) return prove(slack(condition, wanted));
    const Linear gap = linear(parts[0]).plus(linear(parts[1]), -1);
    if ((condition->op == Op::Eq) == wanted) return prove(gap) && prove(number(0).plus(gap, -1));
    return prove(number(-1).plus(gap, 1)) || prove(number(-1).plus(gap, -1));
}

} // namespace krn::ir
