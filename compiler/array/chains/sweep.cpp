#include "compiler/array/chains/sweep.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace krn::array::chains {
namespace {

/// Null stands for 1.
Value times(Builder& b, Value x, Value y) { return x && y ? b.mul(x, y) : x ? x : y; }
Value over(Builder& b, Value x, Value y) { return y ? b.div(x ? x : b.real(y->type, 1), y) : x; }

/// A Select that gives zero on one side.
struct Gate {
    Value condition; ///< For the other side.
    Value passed;

    static std::optional<Gate> of(Builder& b, Value value) {
        if (!value->is(Op::Select)) return std::nullopt;
        const Values& operands = value->operands;
        if (is_constant(operands[2], 0)) return Gate{operands[0], operands[1]};
        if (is_constant(operands[1], 0)) return Gate{b.negate(operands[0]), operands[2]};
        return std::nullopt;
    }
    Value apply(Builder& b, Value value) const { return b.select(condition, value, b.constant(value->type, 0)); }
};

/// The sum of some term is `factor` times the sum of `inner`.
struct Factored {
    Value inner = nullptr;
    Value factor = nullptr;
    bool decays = false;

    Value whole(Builder& b, Value sum) const { return factor ? scaled(b, sum, factor) : sum; }

private:
    /// Without a maximum a divisor may be so small that it has no reciprocal.
    Value scaled(Builder& b, Value sum, Value by) const {
        const Values& parts = by->operands;
        if (!decays && by->is(Op::Select))
            return b.select(parts[0], scaled(b, sum, parts[1]), scaled(b, sum, parts[2]));
        if (!decays && by->is(Op::Div) && is_constant(parts[0], 1)) return b.div(sum, b.cast(parts[1], sum->type));
        return b.mul(sum, b.cast(by, sum->type));
    }
};

class Factoriser {
public:
    Factoriser(Formulas& formulas, Sweep& sweep) : formulas(formulas), b(formulas.b), sweep(sweep) {}

    std::optional<Factored> factorise(Value term) {
        if ((formulas.depends(term) & on_results) == 0) return Factored{term};
        const bool fits = abi::is_float(term->type) && abi::size_of(term->type) <= abi::size_of(sweep.type);
        if (!fits || ++visits > most_visits) return std::nullopt;
        if (!varies(term)) return Factored{nullptr, b.cast(term, sweep.type)};
        if (term->is(Op::Exp) || term->is(Op::Exp2)) return exponential(term);
        if (const auto gate = Gate::of(b, term)) return gated(*gate);
        const bool is_unary = term->is(Op::Neg) || term->is(Op::Cast);
        if (!is_unary && !term->is(Op::Mul) && !term->is(Op::Div)) return std::nullopt;
        std::optional<Factored> x = factorise(term->operands[0]);
        if (x && is_unary) {
            // Without its factor, a term that no maximum bounds might not fit.
            if (term->type == Scalar::F16 && !x->decays) return std::nullopt;
            x->inner = formulas.rebuild(term, {x->inner});
            return x;
        }
        const std::optional<Factored> y = x ? factorise(term->operands[1]) : std::nullopt;
        if (!y || (y->decays && (x->decays || term->is(Op::Div)))) return std::nullopt;
        const auto combine = term->is(Op::Mul) ? times : over;
        return Factored{combine(b, x->inner, y->inner), combine(b, x->factor, y->factor), x->decays || y->decays};
    }

private:
    /// The graph shares formulas, so its paths may be many.
    static constexpr size_t most_visits = 400;

    Formulas& formulas;
    Builder& b;
    Sweep& sweep;
    Values assumed; ///< The conditions of the gates around the term.
    size_t visits = 0;

    bool varies(Value value) { return (formulas.depends(value) & bit_of(sweep.key)) != 0; }

    std::optional<Factored> gated(const Gate& gate) {
        const bool is_of_row = !varies(gate.condition);
        if (!is_of_row && (formulas.depends(gate.condition) & on_results) != 0) return std::nullopt;
        if (!is_of_row) assumed.push_back(gate.condition);
        std::optional<Factored> x = factorise(gate.passed);
        if (!x || !x->inner || (is_of_row && !x->decays)) return std::nullopt;
        if (is_of_row) {
            // In a row that is shut, only the other factors may make a NaN.
            Value bounded = b.compute(Op::FMin, {sweep.decay, b.real(sweep.type, 1)});
            return Factored{Substitution{formulas, {{sweep.decay, bounded}}}(x->inner), gate.apply(b, x->factor), true};
        }
        Value passes = b.boolean(true);
        for (Value condition : assumed) passes = b.both(passes, condition);
        assumed.pop_back();
        // A factor that is not finite must not reach a row in which no term has met it.
        if (x->factor) x->factor = b.select(sweep.add_leaf(formulas, Op::Or, passes), x->factor, b.real(sweep.type, 1));
        x->inner = gate.apply(b, x->inner);
        return x;
    }

    bool equals(Value value, Value level) {
        if (value == level) return true;
        if (!level->is(Op::Select)) return false;
        Value condition = level->operands[0];
        return (std::ranges::count(assumed, condition) != 0 && equals(value, level->operands[1])) ||
               (std::ranges::count(assumed, b.negate(condition)) != 0 && equals(value, level->operands[2]));
    }

    /// `rate * level`, plus what is the same along the row. A null rate is 0.
    struct Linear {
        Value rate;
        Value at_top;
    };

    std::optional<Linear> linear(Value value, Value level, Value top) {
        if (equals(value, level)) return Linear{b.real(sweep.type, 1), top};
        if (!varies(value)) return Linear{nullptr, value};
        if (value->kind != Kind::Compute || !abi::is_float(value->type) || ++visits > most_visits) return std::nullopt;
        Values rates;
        Values operands;
        for (Value operand : value->operands) {
            const std::optional<Linear> part = linear(operand, level, top);
            if (!part) return std::nullopt;
            rates.push_back(part->rate);
            operands.push_back(part->at_top);
        }
        const auto plus = [&](Value x, Value y) { return x && y ? b.add(x, y) : x ? x : y; };
        const auto minus = [&](Value x) { return x ? b.compute(Op::Neg, {x}) : nullptr; };
        Value rate = rates[0];
        switch (value->op) {
        case Op::Cast: break;
        case Op::Neg: rate = minus(rate); break;
        case Op::Add: rate = plus(rate, rates[1]); break;
        case Op::Sub: rate = plus(rate, minus(rates[1])); break;
        case Op::Mul:
        case Op::Div:
        case Op::Fma: {
            rate = plus(rate, rates[1]);
            Value scale = value->operands[rates[0] ? 1 : 0];
            // The host must know the rate's sign.
            if (rate && (formulas.depends(scale) != 0 || (value->op == Op::Div && rates[1]))) return std::nullopt;
            if (rate) rate = b.compute(value->op == Op::Div ? Op::Div : Op::Mul, {rate, b.cast(scale, sweep.type)});
            if (value->op == Op::Fma) rate = plus(rate, rates[2]);
            break;
        }
        default: return std::nullopt;
        }
        return Linear{rate, formulas.rebuild(value, operands)};
    }

    std::optional<Factored> exponential(Value term) {
        if (sweep.column && !sweep.level) return std::nullopt;
        for (const auto& [level, top] : sweep.maxima) {
            const std::optional<Linear> exponent = linear(term->operands[0], level, top);
            if (!exponent || !exponent->rate || (sweep.top && sweep.top != top)) continue;
            Value rate =
                term->is(Op::Exp) ? exponent->rate : b.mul(exponent->rate, b.real(sweep.type, std::numbers::ln2));
            // Another result could be infinite beside finite levels, and then the greatest would not speak for them
            // all.
            const auto strays = [&](Value part) {
                return sweep.results.contains(part) && part != top && !sweep.decaying.contains(part);
            };
            if (b.lt(b.real(sweep.type, 0), rate)->integer() == 0 || (sweep.rate && sweep.rate != rate) ||
                std::ranges::any_of(formulas.parts_of({exponent->at_top}), strays))
                continue;
            sweep.level = level;
            sweep.top = top;
            sweep.rate = rate;
            return Factored{b.cast(sweep.decay, term->type),
                            b.cast(formulas.rebuild(term, {exponent->at_top}), sweep.type), true};
        }
        return std::nullopt;
    }
};

constexpr unsigned most_factors = 6;

/// The weight and the value of a second product's term. Only the value depends on the column.
std::pair<Value, Value> separate(Formulas& formulas, Value term, IndexSet column, Values& includes, unsigned room) {
    Builder& b = formulas.b;
    const IndexSet depends = formulas.depends(term);
    if ((depends & column) == 0) return {term, nullptr};
    if ((depends & (on_scores | on_results)) == 0) return {nullptr, term};
    // A condition around only some of the factors would not keep the others out.
    const bool is_whole = room == most_factors;
    const std::optional<Gate> gate = Gate::of(b, term);
    if (room == 0 || (!gate && !term->is(Op::Mul) && !term->is(Op::Div)) ||
        (gate && (!is_whole || (formulas.depends(gate->condition) & column) != 0)))
        throw Refusal{"a sum with a further index is not a product of weights and values"};
    if (gate) includes.push_back(gate->condition);
    const auto [weight, value] =
        separate(formulas, gate ? gate->passed : term->operands[0], column, includes, room - !gate);
    if (gate) return {gate->apply(b, weight ? weight : b.real(term->type, 1)), value};
    const auto [other_weight, other_value] = separate(formulas, term->operands[1], column, includes, room - 1);
    const auto combine = term->is(Op::Mul) ? times : over;
    return {combine(b, weight, other_weight), combine(b, value, other_value)};
}

} // namespace

Sweep::Sweep(Formulas& formulas, Value key, Scalar type)
    : key(key), type(type), decay(formulas.unknown(type, on_scores | bit_of(key))),
      total(formulas.unknown(type, on_results)) {}

Value Sweep::add_leaf(Formulas& formulas, Op op, Value term, bool decays) {
    Builder& b = formulas.b;
    for (const Leaf& leaf : leaves)
        if (leaf.term == term && leaf.joined == b.compute(op, {leaf.own, leaf.other})) return leaf.own;
    Value own = formulas.unknown(term->type, on_results);
    Value other = formulas.unknown(term->type, on_results);
    leaves.push_back({term, b.constant(term->type, 0), own, other, b.compute(op, {own, other}), decays});
    return own;
}

bool Sweep::add_reduction(Formulas& formulas, const Stage& stage, const Values& terms, const Values& loads) {
    Builder& b = formulas.b;
    if (stage.sums_floats() && terms.size() == 1) {
        Sweep tried = *this;
        const std::optional<Factored> sum = Factoriser(formulas, tried).factorise(terms[0]);
        if (!sum || !sum->inner) return false;
        *this = std::move(tried);
        results[loads[0]] = sum->whole(b, add_leaf(formulas, Op::Add, sum->inner, sum->decays));
        if (sum->decays) decaying.insert(loads[0]);
        return true;
    }
    if (std::ranges::any_of(terms, [&](Value term) { return (formulas.depends(term) & on_results) != 0; }))
        return false;
    if ((stage.operation == Operation::ArgMin || stage.operation == Operation::ArgMax) &&
        abi::is_float(terms[0]->type)) {
        add_search(formulas, stage.operation == Operation::ArgMin, terms, loads);
        return true;
    }
    Values arguments = stage.left;
    arguments.insert(arguments.end(), stage.right.begin(), stage.right.end());
    Values given;
    for (Value argument : arguments) given.push_back(formulas.unknown(argument->type, on_results));
    const Values starts = formulas.read(stage.instr->blocks[Stage::Identity], {}, {}, {}).yielded;
    const Values joined = formulas.read(stage.instr->blocks[Stage::Combine], arguments, given, {}).yielded;
    for (size_t k = 0; k < terms.size(); ++k) {
        leaves.push_back({terms[k], starts[k], given[k], given[terms.size() + k], joined[k]});
        results[loads[k]] = given[k];
    }
    if (stage.operation == Operation::Max && terms.size() == 1 && abi::is_float(terms[0]->type) &&
        abi::size_of(terms[0]->type) <= abi::size_of(type))
        maxima.emplace_back(terms[0], loads[0]);
    return true;
}

// Positions fit in 32 bits here, and one past all the others stands for no term, which is quicker than the general way.
void Sweep::add_search(Formulas& formulas, bool is_least, const Values& terms, const Values& loads) {
    Builder& b = formulas.b;
    const Values starts{b.real(terms[0]->type, is_least ? HUGE_VAL : -HUGE_VAL), b.constant(Scalar::I32, INT32_MAX)};
    Value is_term = terms[1] == key ? b.boolean(true)
                    : terms[1]->is(Op::Select) && terms[1]->operands[1] == key && terms[1]->operands[2]->integer() < 0
                        ? terms[1]->operands[0]
                        : b.le(b.i64(0), terms[1]);
    Values own;
    Values other;
    for (Value start : starts) {
        own.push_back(formulas.unknown(start->type, on_results));
        other.push_back(formulas.unknown(start->type, on_results));
    }
    // Each may win if it is a NaN or no worse. Of two that may, the earlier does.
    const auto may_win = [&](Value x, Value y) {
        return b.either(b.compute(Op::IsNan, {x}), is_least ? b.le(x, y) : b.le(y, x));
    };
    Value wins =
        b.both(may_win(other[0], own[0]), b.either(b.lt(other[1], own[1]), b.negate(may_win(own[0], other[0]))));
    for (size_t k = 0; k < starts.size(); ++k)
        leaves.push_back({b.select(is_term, b.cast(terms[k], starts[k]->type), starts[k]), starts[k], own[k], other[k],
                          b.select(wins, other[k], own[k])});
    results[loads[0]] = own[0];
    results[loads[1]] = b.select(b.eq(own[1], starts[1]), b.i64(-1), b.cast(own[1], Scalar::I64));
}

bool Sweep::add_product(Formulas& formulas, Value index, Value term, Value load) {
    if (column) return false;
    Values conditions;
    const auto [weights, values] = separate(formulas, term, bit_of(index), conditions, most_factors);
    if (std::ranges::any_of(conditions, [&](Value each) { return (formulas.depends(each) & on_results) != 0; }))
        return false;
    if (!weights || !values || term->type != type)
        throw Refusal{"its second product has other factors or another type"};
    Sweep tried = *this;
    const std::optional<Factored> sum = Factoriser(formulas, tried).factorise(weights);
    // The library scales the product whenever the greatest level moves.
    if (!sum || !sum->inner || (level && !sum->decays)) return false;
    *this = std::move(tried);
    column = index;
    includes = conditions;
    weight = sum->inner;
    value = values;
    results[load] = sum->whole(formulas.b, total);
    return true;
}

Value Sweep::add_pick(Formulas& formulas, Value score, Value place) {
    Builder& b = formulas.b;
    // Unlike a sum, this keeps the sign of a zero. The library's keys fit in 32 bits, and so does a place that is
    // checked.
    const Scalar bits = abi::size_of(score->type) == 8   ? Scalar::U64
                        : abi::size_of(score->type) == 4 ? Scalar::U32
                                                         : Scalar::U16;
    Value is_there = b.eq(b.cast(key, Scalar::I32), b.cast(place, Scalar::I32));
    Value whole = abi::is_float(score->type) ? b.convert(Op::Bitcast, score, bits) : score;
    Value term = b.select(is_there, whole, b.constant(whole->type, 0));
    return b.convert(Op::Bitcast, add_leaf(formulas, Op::Or, term), score->type);
}

bool are_independent(Formulas& formulas, const Sweep& first, const Sweep& second, const std::vector<Scores>& products) {
    for (const auto& [own, other] : {std::pair(&first, &second), std::pair(&second, &first)}) {
        Values used;
        if (own->column) used = {own->weight, own->value};
        for (const Sweep::Leaf& leaf : own->leaves) used.push_back(leaf.term);
        used.insert(used.end(), own->includes.begin(), own->includes.end());
        for (const Scores& product : products) used.insert(used.end(), {product.left, product.right});
        for (const Instr* store : own->stores) used.insert(used.end(), store->operands.begin(), store->operands.end());
        for (const Formulas::Guarded& check : own->checks)
            used.insert(used.end(), {check.instr->operands[0], check.guard});
        for (const auto& [load, formula] : own->results) used.push_back(formula);
        std::unordered_set<Value> roots;
        for (Value part : formulas.parts_of(used)) roots.insert(root_of(part));
        if (std::ranges::any_of(other->stores,
                                [&](Instr* store) { return roots.contains(root_of(store->operands[0])); }))
            return false;
    }
    return true;
}

std::optional<Sweep> twins_of(const Sweep& first, const Sweep& second) {
    for (const Sweep* own : {&first, &second})
        if (!own->column || own->key != first.key || !own->leaves.empty() || !own->includes.empty())
            return std::nullopt;
    Sweep both = first;
    both.twin = {second.column, second.weight, second.value, second.total};
    both.results.insert(second.results.begin(), second.results.end());
    both.stores.insert(both.stores.end(), second.stores.begin(), second.stores.end());
    both.checks.insert(both.checks.end(), second.checks.begin(), second.checks.end());
    return both;
}

} // namespace krn::array::chains
