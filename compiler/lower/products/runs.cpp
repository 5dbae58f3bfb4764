#include "compiler/lower/products/runs.hpp"

#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace krn::lower {
namespace {

/// What divides each coefficient.
uint64_t common_divisor(const Polynomial& sum, uint64_t start) {
    for (const auto& [factors, coefficient] : sum.terms) start = std::gcd(start, coefficient);
    return start;
}

bool widens(Value term) {
    return term->is(Op::Cast) && abi::size_of(term->operands[0]->type) < abi::size_of(term->type);
}

bool has_conjunct(Value all, Value condition, bool truth) {
    if (truth ? all == condition : all->is(Op::Not) && all->operands[0] == condition) return true;
    if (!truth && condition->is(Op::Not) && all == condition->operands[0]) return true;
    return all->is(Op::And) &&
           std::ranges::any_of(all->operands, [&](Value part) { return has_conjunct(part, condition, truth); });
}

} // namespace

Run::Run(const Kernel& kernel, Piece& piece, Builder& host, const Formula& formula, std::vector<Values> points,
         IndexSet late)
    : conditions(host.boolean(true)), kernel(kernel), piece(piece), b(piece.b), host(host), formula(formula),
      points(std::move(points)), late(late),
      of_terms([&formula](Value term) { return formula.is_host(term) ? term : nullptr; }) {
    for (const Values& point : this->points)
        for (Value index : point) {
            if (!index) continue;
            for (const auto& [factors, coefficient] : of_values.of(index).terms)
                naturals.insert(factors.begin(), factors.end());
        }
}

// A load that is not made gives 0, so choosing between it and 0 by its own guard changes nothing.
Value Run::without_padding(Value term) const {
    if (formula.is_host(term) || !term->is(Op::Select)) return term;
    for (const bool truth : {true, false}) {
        Value kept = term->operands[truth ? 1 : 2];
        Value other = term->operands[truth ? 2 : 1];
        if (other->kind != Kind::Constant || other->number != 0) continue;
        Value load = widened_load(kept);
        if (load && has_conjunct(formula.guard(load), term->operands[0], truth)) return without_padding(kept);
    }
    return term;
}

Value Run::widened_load(Value term) const {
    term = without_padding(term);
    while (!formula.is_host(term) && widens(term)) term = without_padding(term->operands[0]);
    return term->kind == Kind::Load && !formula.is_host(term) ? term : nullptr;
}

Run::Copy Run::copy_of(Value term, Scalar type) {
    Value wanted = b.boolean(true);
    const auto is_zero = [](Value value) { return value->kind == Kind::Constant && value->number == 0; };
    while (!formula.is_host(term = without_padding(term)) && term->kind == Kind::Compute) {
        const Values& operands = term->operands;
        if (Value other = added_to_zero(term)) {
            term = other;
        } else if (widens(term) || (term->op == Op::Cast && term->type == type)) {
            // A value that came from a load of this type is the same when it goes back to it.
            term = operands[0];
        } else if (term->op == Op::Select && (is_zero(operands[1]) || is_zero(operands[2])) && is_shared(operands[0])) {
            Value condition = values(operands[0])[0];
            wanted = b.both(wanted, is_zero(operands[2]) ? condition : b.negate(condition));
            term = operands[is_zero(operands[2]) ? 1 : 2];
        } else {
            return {};
        }
    }
    if (formula.is_host(term) || term->kind != Kind::Load || term->type != type) return {};
    return {term, b.both(wanted, values(formula.guard(term))[0])};
}

bool Run::is_shared(Value term) {
    const Values& all = values(term);
    return std::ranges::count(all, all[0]) == std::ssize(all);
}

Values Run::elements(Value term, Scalar type) {
    term = without_padding(term);
    if (Value other = formula.is_host(term) ? nullptr : added_to_zero(term)) return elements(other, type);
    const bool is_own = !formula.is_host(term) && term->type != type;
    if (is_own && term->is(Op::Cast) && term->operands[0]->type == type) return values(term->operands[0]);
    Values made;
    if (is_own && term->is(Op::Select) && !as_float8(term)) {
        const Values yes = elements(term->operands[1], type);
        const Values no = elements(term->operands[2], type);
        for (size_t e = 0; e < points.size(); ++e)
            made.push_back(b.select(values(term->operands[0])[e], yes[e], no[e]));
    } else if (is_own && term->is(Op::Cast) && abi::is_float(type) && !abi::is_float(term->operands[0]->type)) {
        for (Value integer : values(term->operands[0]))
            made.push_back(small_to_float(integer, plain_range(term->operands[0]), type));
    } else {
        for (Value value : values(term)) made.push_back(b.cast(value, type));
    }
    return made;
}

// GPUs convert at a fraction of the rate at which they add. From 1.5 times a power of two on, floats count in ones.
Value Run::small_to_float(Value integer, Interval range, Scalar type) {
    if (kernel.settings.target.traits().runs_on_host || type == Scalar::F64 || integer->type == Scalar::Bool)
        return b.cast(integer, type);
    const bool is_f16 = type == Scalar::F16;
    const Scalar real = is_f16 ? Scalar::F16 : Scalar::F32;
    const Scalar word = is_f16 ? Scalar::U16 : Scalar::U32;
    // Counted from its least value, an integer that was unpacked from a byte only has to be joined to the exponent.
    Value base = b.real(real, is_f16 ? 0x600 - static_cast<double>(range.low) : 0xc00000);
    Value shifted =
        is_f16 && integer->type == Scalar::I8 && range.low == INT8_MIN
            ? b.compute(Op::Xor, {b.cast(b.cast(integer, Scalar::U8), word), b.convert(Op::Bitcast, base, word)})
            : b.add(b.cast(integer, word), b.convert(Op::Bitcast, base, word));
    Value exact = b.sub(b.convert(Op::Bitcast, shifted, real), base);
    if (type != Scalar::BF16) return exact;
    Value top = b.compute(Op::Shr, {b.convert(Op::Bitcast, exact, word), b.constant(word, 16)});
    return b.convert(Op::Bitcast, b.cast(top, Scalar::U16), type);
}

const Values& Run::values(Value term) {
    term = without_padding(term);
    if (const auto found = known.find(term); found != known.end()) return found->second;
    Values made;
    if (formula.is_host(term)) {
        made.assign(points.size(), piece.copy(term));
    } else if (term->kind == Kind::Argument) {
        for (const Values& point : points) made.push_back(point[term->number]);
    } else if (term->kind == Kind::Load) {
        made = load(term);
    } else {
        const auto first = term->operands.begin() + (term->kind == Kind::Subscript ? 1 : 0);
        for (size_t e = 0; e < points.size(); ++e) {
            Values operands;
            for (auto operand = first; operand != term->operands.end(); ++operand)
                operands.push_back(values(*operand)[e]);
            made.push_back(compute(term, std::move(operands)));
        }
    }
    return known[term] = std::move(made);
}

Value Run::compute(Value term, Values operands) {
    if (term->kind == Kind::Subscript) {
        const Layout layout = Layout::of(term->operands[0]);
        return Layout{nullptr, piece.copy(layout.offset), {}, piece.copy(layout.strides)}.position(b, operands);
    }
    b.where = term->where;
    if (term->op == Op::Cast && abi::is_float(term->type) && abi::is_integer(operands[0]->type) &&
        plain_range(term->operands[0]).within({-256, 256}))
        return small_to_float(operands[0], plain_range(term->operands[0]), term->type);
    const int64_t constant = term->type == Scalar::I64 && operands.size() == 2 ? operands[1]->integer().value_or(0) : 0;
    Value simpler = nullptr;
    if (constant > 0 && constant < INT32_MAX) {
        if (term->op == Op::Div || term->op == Op::FloorDiv) simpler = divide(Op::Div, operands[0], constant);
        if (term->op == Op::Rem || term->op == Op::Mod) simpler = divide(Op::Rem, operands[0], constant);
        if (term->op == Op::Shr && constant < 31) simpler = divide(Op::Div, operands[0], int64_t{1} << constant);
        if (term->op == Op::And && std::has_single_bit(static_cast<uint64_t>(constant) + 1))
            simpler = divide(Op::Rem, operands[0], constant + 1);
    }
    return simpler ? simpler : piece.copy.copy_onto(term, std::move(operands));
}

Value Run::value_of(const Polynomial& sum) {
    Value total = b.i64(0);
    for (const auto& [factors, coefficient] : sum.terms)
        if (!factors.empty()) total = b.add(total, b.mul(b.product(factors), b.i64(static_cast<int64_t>(coefficient))));
    return b.add(total, b.i64(sum.constant_term()));
}

// The run's elements have dividends g q + c that differ only in c, so they share a division of q if g divides the
// divisor. That turns `p / 2` into neighbouring subscripts and `p % 2` into constants. Null if the dividend may be
// negative.
Value Run::divide(Op op, Value dividend, int64_t divisor) {
    Polynomial sum = of_values.of(dividend);
    const auto is_natural = [&](const auto& term) {
        return term.second < INT32_MAX && term.first.size() <= 1 &&
               std::ranges::all_of(term.first, [&](Value factor) { return naturals.contains(factor); });
    };
    if (!std::ranges::all_of(sum.terms, is_natural)) return nullptr;
    const int64_t constant = sum.constant_term();
    sum.terms.erase(Values());
    const auto shared = static_cast<int64_t>(common_divisor(sum, divisor));
    for (auto& [factors, coefficient] : sum.terms) coefficient /= shared;
    Value result = b.compute(op, {value_of(sum + Polynomial::of(constant / shared)), b.i64(divisor / shared)});
    if (result->is(op)) naturals.insert(result);
    return op == Op::Div ? result : b.add(b.mul(result, b.i64(shared)), b.i64(constant % shared));
}

// A position is written as a sum of the device's values, each times a coefficient that the host works out. Those that
// stay the same in the library's inner loop come first, and the one that moves within the run comes last.
Run::Positions Run::positions(Value load) {
    struct Part {
        Value coefficient;
        Values values;
        int order;
    };
    std::map<Values, Polynomial, Polynomial::Earlier> coefficients;
    for (const auto& [factors, number] : of_terms.of(load->operands[1]).terms) {
        std::array<Values, 2> by_side;
        for (Value factor : factors) by_side[formula.is_host(factor) ? 1 : 0].push_back(factor);
        coefficients[by_side[0]].terms[by_side[1]] = number;
    }
    std::multimap<int, Part> parts;
    for (const auto& [factors, sum] : coefficients) {
        Part part{host.i64(0), Values(points.size(), b.i64(1)), 0};
        for (const auto& [sizes, number] : sum.terms) {
            Value product = host.i64(static_cast<int64_t>(number));
            for (Value size : sizes) product = host.mul(product, host.cast(size, Scalar::I64));
            part.coefficient = host.add(part.coefficient, product);
        }
        for (Value factor : factors) {
            for (size_t e = 0; e < points.size(); ++e)
                part.values[e] = b.mul(part.values[e], b.cast(values(factor)[e], Scalar::I64));
            if ((formula.depends(factor) & late) != 0) part.order = 1;
        }
        if (std::ranges::count(part.values, part.values[0]) != std::ssize(points)) part.order = 2;
        parts.emplace(part.order, part);
    }

    // How many scalars one access can take, if the parts that do not move are multiples of that.
    const auto width_of = [&]() -> int64_t {
        const auto root = kernel.roots.find(load->operands[0]);
        if (parts.count(2) != 1 || root == kernel.roots.end() || !root->second.aligned ||
            !is_shared(formula.guard(load)))
            return 1;
        const Part& moving = parts.find(2)->second;
        const Polynomial first = of_values.of(moving.values[0]);
        int64_t reach = 0;
        for (Value value : moving.values) {
            const std::optional<int64_t> distance = (of_values.of(value) - first).constant();
            if (distance != reach && distance != reach + 1) return 1;
            reach = *distance;
        }
        const int64_t width = std::min<int64_t>(reach + 1, piece_bytes / abi::size_of(load->type));
        const auto fits = [&](const auto& entry) {
            const Part& part = entry.second;
            const uint64_t own = common_divisor(of_values.of(part.values[0]), width);
            return !part.coefficient->integer() || *part.coefficient->integer() * own % width == 0;
        };
        const bool is_dense = moving.coefficient->integer() == 1 && std::has_single_bit(static_cast<uint64_t>(width));
        return is_dense && std::ranges::all_of(parts, fits) ? width : 1;
    };
    const int64_t width = width_of();
    if (width > 1) wide.insert(load);

    Value early = b.i64(0);
    Values made(points.size(), b.i64(0));
    for (const auto& [order, part] : parts) {
        Value unit = host.i64(part.coefficient->integer() ? 1 : width);
        conditions = host.both(conditions, host.eq(host.rem(part.coefficient, unit), host.i64(0)));
        Value units = piece.copy(host.div(part.coefficient, unit));
        const auto plus = [&](Value sum, Value value) {
            return b.add(sum, b.mul(b.mul(value, units), piece.copy(unit)));
        };
        if (order == 0) early = plus(early, part.values[0]);
        for (size_t e = 0; e < points.size() && order != 0; ++e) made[e] = plus(made[e], part.values[e]);
    }
    return {early, made};
}

Values Run::load(Value term) {
    const auto [early, rest] = positions(term);
    Values at;
    // Constant distances from the first show the neighbours to whatever comes later.
    for (Value each : rest) {
        const std::optional<int64_t> distance = (of_values.of(each) - of_values.of(rest[0])).constant();
        at.push_back(distance ? b.add(b.add(early, rest[0]), b.i64(*distance)) : b.add(early, each));
    }
    const Values guards = values(formula.guard(term));
    Value pointer = piece.copy(term->operands[0]);
    b.where = term->where;
    Values made(points.size());
    for (size_t first = 0; first < points.size(); ++first) {
        if (made[first]) continue;
        std::vector<size_t> distinct;
        for (size_t e = first; e < points.size(); ++e)
            if (guards[e] == guards[first] && std::ranges::none_of(distinct, [&](size_t k) { return at[k] == at[e]; }))
                distinct.push_back(e);
        Values loaded;
        for (size_t k = 0; k < distinct.size(); ++k)
            b.set(loaded.emplace_back(b.variable(term->type)), b.constant(term->type, 0));
        b.branch(guards[first], [&] {
            for (size_t k = 0; k < distinct.size(); ++k) b.set(loaded[k], b.load(term->type, pointer, at[distinct[k]]));
        });
        for (size_t k = 0; k < distinct.size(); ++k) {
            Value value = b.get(loaded[k]);
            for (size_t e = first; e < points.size(); ++e)
                if (guards[e] == guards[first] && at[e] == at[distinct[k]]) made[e] = value;
        }
    }
    return made;
}

Values Run::locate(Value term, Scalar type) {
    const auto [load, wanted] = copy_of(term, type);
    if (!load) return {};
    const auto [early, rest] = positions(load);
    const std::optional<int64_t> reach = (of_values.of(rest.back()) - of_values.of(rest[0])).constant();
    if (!is_wide(load) || reach != std::ssize(points) - 1) return {};
    return {address_of(load), b.select(wanted, b.constant(Scalar::U64, piece_bytes), b.constant(Scalar::U64, 0))};
}

Value Run::address_of(Value load) {
    const auto [early, rest] = positions(load);
    Value size = b.i64(abi::size_of(load->type));
    Value start = b.pure(Kind::Address, Scalar::U64, {piece.copy(load->operands[0]), b.mul(early, size)});
    return b.add(start, b.cast(b.mul(rest[0], size), Scalar::U64));
}

} // namespace krn::lower
