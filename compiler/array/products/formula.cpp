#include "compiler/array/products/formula.hpp"

#include <algorithm>
#include <bit>

namespace krn::array {
namespace {

/// The library repeats a factor's code for each element that a thread fetches.
constexpr size_t longest_factor = 400;
constexpr uint64_t longest_variable = 16;
constexpr unsigned deepest_search = 8;

/// Whether the 16-bit float `type` has every value of this f32.
bool is_exact_in(Value value, Scalar type, unsigned room = deepest_search) {
    if (value->kind == Kind::Constant) {
        const abi::Bits narrow = abi::evaluate(Op::Cast, type, Scalar::F32, value->number);
        return abi::evaluate(Op::Cast, Scalar::F32, type, narrow) == value->number;
    }
    if (value->kind != Kind::Compute || room == 0) return false;
    if (as_float8(value)) return true;
    const auto exact = [&](Value operand) { return is_exact_in(operand, type, room - 1); };
    if (Value term = added_to_zero(value)) return exact(term);
    switch (value->op) {
    case Op::Cast: {
        Value from = value->operands[0];
        return from->type == type || (!abi::is_float(from->type) && plain_range(from).within({-256, 256}));
    }
    case Op::Select: return exact(value->operands[1]) && exact(value->operands[2]);
    case Op::Neg:
    case Op::Abs:
    case Op::Min:
    case Op::Max: return std::ranges::all_of(value->operands, exact);
    default: return false;
    }
}

Interval range_within(Value value, unsigned room) {
    const Interval whole = Interval::of(value->type);
    if (const auto constant = value->integer(); constant && value->type != Scalar::U64) return {*constant, *constant};
    if (value->kind != Kind::Compute || room == 0 || abi::is_float(value->operands.back()->type)) return whole;
    const Interval x = range_within(value->operands[value->op == Op::Select ? 1 : 0], room - 1);
    const Interval y = value->operands.size() == 1 ? x : range_within(value->operands.back(), room - 1);
    Interval found = whole;
    if (value->op == Op::Cast) found = x;
    if (value->op == Op::Add) found = {x.low + y.low, x.high + y.high};
    if (value->op == Op::Sub) found = {x.low - y.high, x.high - y.low};
    if (value->op == Op::Select) found = {std::min(x.low, y.low), std::max(x.high, y.high)};
    if (value->op == Op::And && y.low >= 0) found = {0, y.high};
    if (value->op == Op::Rem && x.low >= 0 && y.low > 0) found = {0, y.high - 1};
    if (value->op == Op::Shr) {
        const int least = static_cast<int>(std::clamp<Wide>(y.low, 0, 63));
        found = {std::min<Wide>(x.low >> least, 0), std::max<Wide>(x.high >> least, 0)};
    }
    return found.within(whole) ? found : whole;
}

} // namespace

Value added_to_zero(Value value) {
    for (size_t k = 0; k < 2 && value->is(Op::Add); ++k)
        if (value->operands[k]->kind == Kind::Constant && value->operands[k]->number == 0)
            return value->operands[1 - k];
    return nullptr;
}

Interval plain_range(Value value) { return range_within(value, deepest_search); }

// These are the shapes that lower/formulas/float8.cpp writes.
std::optional<std::pair<Value, Scalar>> as_float8(Value value) {
    const auto operand = [](Value from, Op op, size_t k = 0) {
        return from && from->is(op) ? from->operands[k] : nullptr;
    };
    const auto is = [](Value constant, int64_t number) { return constant && constant->integer() == number; };
    const auto shifted = [&](Value wide, int64_t factor) {
        Value half = operand(wide, Op::Cast);
        Value product = half && half->type == Scalar::F16 ? operand(half, Op::Bitcast) : nullptr;
        return is(operand(product, Op::Mul, 1), factor) ? product->operands[0] : nullptr;
    };
    const auto byte_of = [&](Value word, Scalar type) {
        Value byte = operand(word, Op::Cast);
        return byte && byte->type == Scalar::U8 ? std::optional(std::pair(byte, type)) : std::nullopt;
    };
    if (value->type != Scalar::F32) return std::nullopt;
    if (!value->is(Op::Select)) return byte_of(shifted(value, 1 << 8), Scalar::F8E5M2);
    Value size = operand(value->operands[0], Op::Eq);
    Value word = operand(size, Op::And);
    Value scale = operand(value->operands[2], Op::Mul, 1);
    Value signed_word = shifted(operand(value->operands[2], Op::Mul), 1 << 7);
    Value sign = operand(signed_word, Op::Add, 1);
    const auto is_real = [](Value constant, auto test) {
        return constant->kind == Kind::Constant && test(abi::to_double(Scalar::F32, constant->number));
    };
    const bool matches = word && sign && is(size->operands[1], 0x7f) && is(value->operands[0]->operands[1], 0x7f) &&
                         signed_word->operands[0] == word && operand(sign, Op::And) == word &&
                         is(sign->operands[1], 0x80) && is_real(scale, [](double x) { return x == 256; }) &&
                         is_real(value->operands[1], [](double x) { return x != x; });
    return matches ? byte_of(word, Scalar::F8E4M3) : std::nullopt;
}

const Instr* element_at(const Instr* position) {
    // A field lies at a constant distance from its element.
    for (const Op op : {Op::Add, Op::Mul})
        if (position->is(op) && position->operands[1]->integer()) position = position->operands[0];
    return position->kind == Kind::Subscript ? position : nullptr;
}

Formula::Formula(Function& host, const Stage& stage, const Block& steps) : stage(stage), b(host) {
    size_t count = 0;
    ir::walk(steps, [&](const Instr*) { ++count; });
    is_flat = count <= longest_factor;
    Block code;
    b.inside(code, [&] { add(steps, b.boolean(true)); });
    for (Value term : code) {
        IndexSet all = term->kind == Kind::Load ? depends(guard(term)) : 0;
        for (Value operand : term->operands) all |= depends(operand);
        dependence[term] = all;
    }
}

Value Formula::operator()(Value original) const {
    const auto found = terms.find(original);
    return found == terms.end() ? original : found->second;
}

IndexSet Formula::depends(Value term) const {
    if (term->kind == Kind::Argument) return term->target == stage.instr ? IndexSet{1} << term->number : 0;
    const auto found = dependence.find(term);
    return found == dependence.end() ? 0 : found->second;
}

Value Formula::has_left() {
    Value any = b.boolean(false);
    for (const auto& [scope, left] : scopes) any = b.either(any, left);
    return any;
}

void Formula::add(const Block& block, Value reached) {
    for (const Instr* instr : block)
        if (is_flat) add(instr, reached);
}

void Formula::add_branch(const Instr* branch, Value reached) {
    Value condition = (*this)(branch->operands[0]);
    Held taken = held;
    add(branch->blocks[0], b.both(reached, condition));
    std::swap(taken, held);
    add(branch->blocks[1], b.both(reached, b.negate(condition)));
    for (auto& [variable, values] : held) {
        const auto other = taken.find(variable);
        for (size_t k = 0; other != taken.end() && k < values.size(); ++k)
            if (Value yes = other->second[k]) values[k] = values[k] ? b.select(condition, yes, values[k]) : yes;
    }
}

void Formula::add(const Instr* instr, Value reached) {
    Values operands;
    for (Value operand : instr->operands) operands.push_back((*this)(operand));
    b.where = instr->where;
    Value guard = guards[instr] = b.both(reached, b.negate(has_left()));
    const auto slot = [&]() -> Value* {
        const auto variable = held.find(operands[0]->id);
        is_flat = variable != held.end() && operands[1]->integer() && operands[1]->number < variable->second.size();
        return is_flat ? &variable->second[operands[1]->number] : nullptr;
    };
    switch (instr->kind) {
    case Kind::Compute:
        b.fast = instr->fast;
        terms[instr] = instr->op == Op::Cast || instr->op == Op::Bitcast
                           ? b.convert(instr->op, operands[0], instr->type)
                           : b.compute(instr->op, operands);
        b.fast = false;
        // A rounding that changes nothing would hide that the factor is only a copy.
        if (instr->op == Op::Cast && instr->type == Scalar::F32 && operands[0]->is(Op::Cast))
            if (Value wide = operands[0]->operands[0]; wide->type == Scalar::F32 && abi::is_float(operands[0]->type) &&
                                                       is_exact_in(wide, operands[0]->type) &&
                                                       abi::size_of(operands[0]->type) == 2)
                terms[instr] = wide;
        break;
    case Kind::Subscript: terms[instr] = b.pure(Kind::Subscript, Scalar::I64, operands); break;
    case Kind::Load: guards[terms[instr] = b.load(instr->type, operands[0], operands[1])] = guard; break;
    case Kind::Variable:
        is_flat = instr->number <= longest_variable;
        if (is_flat) held[instr->id] = Values(instr->number);
        break;
    case Kind::Get:
        if (const Value* value = slot()) terms[instr] = *value ? *value : b.constant(instr->type, 0);
        break;
    case Kind::Set:
        if (Value* value = slot()) *value = *value ? b.select(has_left(), *value, operands[2]) : operands[2];
        break;
    case Kind::If: add_branch(instr, reached); break;
    case Kind::Scope:
        scopes.emplace_back(instr, b.boolean(false));
        add(instr->blocks[0], reached);
        scopes.pop_back();
        break;
    case Kind::Exit: {
        const auto scope = std::ranges::find(scopes, instr->target, [](const auto& each) { return each.first; });
        is_flat = scope != scopes.end();
        if (is_flat) scope->second = b.either(scope->second, guard);
        break;
    }
    case Kind::Check:
    case Kind::Assume: break;
    default: is_flat = false;
    }
}

Value Formula::main_load(Value term) const {
    // Of two that use the same indices, such as weights and their scales, the one with the smaller divisor moves more.
    const auto rank = [&](Value load) {
        const Instr* element = element_at(load->operands[1]);
        int64_t divisor = 1;
        for (Value subscript : element ? element->operands : Values())
            if (subscript->kind == Kind::Compute && abi::is_division(subscript->op))
                divisor = std::max(divisor, subscript->operands[1]->integer().value_or(INT32_MAX));
        return std::pair(std::popcount(depends(load->operands[1])), -divisor);
    };
    std::unordered_map<Value, Value> found;
    const std::function<Value(Value)> search = [&](Value value) -> Value {
        if (depends(value) == 0) return nullptr;
        if (const auto known = found.find(value); known != found.end()) return known->second;
        Value best = nullptr;
        for (Value operand : value->operands)
            if (Value load = search(operand); load && (!best || rank(load) > rank(best))) best = load;
        // A table moves less than the data that look it up.
        if (value->kind == Kind::Load && (!best || rank(value).first > rank(best).first)) best = value;
        return found[value] = best;
    };
    return search(term);
}

IndexSet Formula::dense_along(Value term) const {
    const Instr* load = main_load(term);
    const Instr* element = load ? element_at(load->operands[1]) : nullptr;
    if (!element) return 0;
    const Values strides = Layout::of(element->operands[0]).strides;
    for (size_t d = strides.size(); d-- > 0;)
        if (const IndexSet own = depends(element->operands[d + 1]); own != 0 && strides[d]->integer() == 1) return own;
    return 0;
}

Scalar Formula::common_type(Value left, Value right) const {
    const auto both = [&](auto test) { return test(left) && test(right); };
    if (abi::is_integer(left->type))
        return both([](Value term) { return plain_range(term).within(Interval::of(Scalar::I8)); }) ? Scalar::I8
                                                                                                   : left->type;
    // AMD's units take small f16 values for zero, so bf16 is tried first.
    for (const Scalar type : {Scalar::BF16, Scalar::F16})
        if (left->type == Scalar::F32 && both([&](Value term) { return is_exact_in(term, type); })) return type;
    return left->type;
}

} // namespace krn::array
