#include "compiler/schedule/emit/unroller.hpp"

#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <utility>

namespace krn::schedule {
namespace {

constexpr int64_t largest_point = 6000;
constexpr int64_t most_trips = 32;
constexpr uint64_t longest_variable = 32;

std::optional<int64_t> size_of(const Block& block) {
    int64_t size = 0;
    for (const Instr* instr : block) {
        int64_t trips = 1;
        switch (instr->kind) {
        case Kind::Compute:
        case Kind::Get:
        case Kind::Set:
        case Kind::Check:
        case Kind::Assume:
        case Kind::If:
        case Kind::Scope: break;
        case Kind::Load:
        case Kind::Store:
            if (instr->operands.size() > 3 || !instr->results.empty()) return std::nullopt;
            break;
        case Kind::Variable:
            if (instr->number > longest_variable) return std::nullopt;
            break;
        case Kind::Exit:
            if (!instr->target) return std::nullopt;
            break;
        case Kind::For:
            for (Value bound : instr->operands)
                if (bound->integer() < INT32_MIN || bound->integer() > INT32_MAX) return std::nullopt;
            trips = std::max<int64_t>(*instr->operands[1]->integer() - *instr->operands[0]->integer(), 0);
            if (trips > most_trips || instr->operands[2]->integer() < 1) return std::nullopt;
            break;
        default: return std::nullopt;
        }
        for (const Block& inner : instr->blocks) {
            const auto own = size_of(inner);
            if (!own) return std::nullopt;
            size += trips * *own;
        }
        if (++size > largest_point) return std::nullopt;
    }
    return size;
}

} // namespace

std::optional<int64_t> unrolled_size(const Task& task, Accesses& accesses) {
    int64_t size = 0;
    std::unordered_map<Value, bool> stored; // Whether a later load is sure to find the value among the cells.
    for (const Fusion::Member& member : task.members) {
        const Stage& stage = *member.stage;
        const auto own = size_of(stage.body());
        size += own.value_or(0);
        if (!own || size > largest_point || stage.indices.size() != task.rank) return std::nullopt;
        const StageAccesses& all = accesses.of(stage);
        std::unordered_set<Value> loaded;
        for (const Access& access : all.list) {
            const bool may_repeat = all.has_loops && !access.always;
            if (access.writes && may_repeat && loaded.contains(access.root)) return std::nullopt;
            if (access.writes)
                stored.try_emplace(access.root, true).first->second &= access.always && !stage.has_effects;
            else if (loaded.insert(access.root); stored.contains(access.root) && !stored[access.root])
                return std::nullopt;
        }
    }
    return stored.empty() ? std::nullopt : std::optional(size);
}

size_t Unroller::CellHash::operator()(const Cell& cell) const {
    size_t sum = cell.root->id;
    for (const auto& term : cell.position.terms) sum = sum * 1000003 + term.second;
    return sum;
}

Value Unroller::value(Value original) {
    if (original->kind == Kind::Constant) return b.function.constant(original->type, original->number);
    const auto found = values.find(original);
    return found != values.end() ? found->second : host(original);
}

unsigned Unroller::wait(Value made) {
    if (const auto found = waits.find(made); found != waits.end()) return found->second;
    unsigned longest = 0;
    if (made->kind == Kind::Compute)
        for (Value operand : made->operands) longest = std::max(longest, wait(operand));
    return waits[made] = longest;
}

Value Unroller::compute(const Instr* instr) {
    Values operands;
    bool has_data = false;
    for (Value operand : instr->operands) has_data |= wait(operands.emplace_back(value(operand))) > 0;
    if (instr->op == Op::Cast || instr->op == Op::Bitcast) return b.convert(instr->op, operands[0], instr->type);
    if (Value simpler = has_data ? nullptr : interior.simplify(instr->op, operands)) return simpler;
    if (!is_certain() && abi::is_approximate(instr->op)) ++counts.speculated_functions;
    if (abi::is_approximate(instr->op)) return Cloner(b).copy_onto(instr, operands);
    b.fast = instr->fast;
    Value result = b.compute(instr->op, operands);
    b.fast = false;
    return result;
}

void Unroller::branch(const Instr* instr) {
    Value condition = value(instr->operands[0]);
    Value before = active;
    Value after = b.boolean(false);
    bool has_exits = false;
    for (const size_t side : {0, 1}) {
        Value entered = active = b.both(before, side == 0 ? condition : b.negate(condition));
        run(instr->blocks[side]);
        has_exits |= active != entered;
        after = b.either(after, active);
    }
    active = has_exits ? after : before;
}

void Unroller::region(const Instr* instr) {
    Value before = active;
    const auto outer_exits = left;
    if (instr->kind == Kind::Scope) {
        run(instr->blocks[0]);
    } else {
        const Values& range = instr->operands;
        for (int64_t index = *range[0]->integer(); index < range[1]->integer(); index += *range[2]->integer()) {
            values[instr] = b.constant(instr->type, index);
            run(instr->blocks[0]);
        }
    }
    if (const auto exit = left.extract(instr)) active = b.either(active, exit.mapped());
    if (left == outer_exits) active = before;
}

void Unroller::check(const Instr* instr) {
    Value condition = value(instr->operands[0]);
    if (condition->integer() == 1) return;
    const bool has_data = wait(condition) > 0;
    // Under a condition, a check may well fail at the points that do not make it.
    if (!has_data && (is_certain() || !interior.moves(condition))) return interior.require(condition);
    index_may_be_unchecked |= !has_data;
    Values operands{b.either(b.negate(active), condition)};
    for (size_t k = 1; k < instr->operands.size(); ++k) operands.push_back(value(instr->operands[k]));
    checks_wait = checks_wait.value_or(0);
    for (Value operand : operands) checks_wait = std::max(*checks_wait, wait(operand));
    Instr* made = b.emit(Kind::Check, Scalar::Void, operands, instr->number);
    made->text = instr->text;
    waits[made] = *checks_wait;
}

Value Unroller::get(const Instr* instr) {
    Value index = value(instr->operands[1]);
    Value result = nullptr;
    for (int64_t k = 0; Value scalar : variables.at(instr->operands[0]).scalars) {
        Value is_here = b.eq(index, b.constant(index->type, k++));
        if (scalar) result = result ? b.select(is_here, scalar, result) : scalar;
    }
    return result ? result : b.constant(instr->type, 0);
}

void Unroller::set(const Instr* instr) {
    Variable& variable = variables.at(instr->operands[0]);
    Value index = value(instr->operands[1]);
    Value given = value(instr->operands[2]);
    Value reached = active == variable.declared_under ? b.boolean(true) : active;
    for (int64_t k = 0; Value& scalar : variable.scalars) {
        Value is_here = b.both(reached, b.eq(index, b.constant(index->type, k++)));
        if (is_here->integer() != 0) scalar = scalar ? b.select(is_here, given, scalar) : given;
    }
}

/// The index as a constant distance from the first that was used in its row.
Value Unroller::address(const Cell& cell, Value index) {
    const int64_t offset = cell.position.constant_term();
    if (index->type != Scalar::I64 || wait(index) > 0) return index;
    const Cell row{cell.root, cell.type, cell.position - Polynomial::of(offset), nullptr};
    const auto [first, its_offset] = rows.try_emplace(row, index, offset).first->second;
    return b.add(first, b.sub(b.i64(offset), b.i64(its_offset)));
}

Value Unroller::load(const Instr* instr) {
    Value index = value(instr->operands[1]);
    Cell cell{instr->operands[0], instr->type, interior.polynomial(index), b.boolean(true)};
    if (const auto found = cells.find(cell); found != cells.end()) return found->second;
    const bool is_safe = wait(index) == 0 && instr->plain && !index_may_be_unchecked;
    if (!is_safe) cell.condition = active;
    if (const auto found = cells.find(cell); found != cells.end()) return found->second;
    ++counts.loads[cell.root];
    index = address(cell, index);
    const unsigned delay = is_safe ? 0 : std::max({wait(index), wait(active), checks_wait.value_or(0)});
    Value result = nullptr;
    if (is_safe || is_certain()) {
        result = b.load(instr->type, host(cell.root), index);
    } else {
        counts.guarded_accesses += wait(index) == 0;
        const size_t first = code->size();
        Value variable = b.variable(instr->type);
        b.set(variable, b.constant(instr->type, 0));
        b.branch(active, [&] { b.set(variable, b.load(instr->type, host(cell.root), index)); });
        for (size_t k = first; k < code->size(); ++k) waits[(*code)[k]] = delay;
        result = b.get(variable);
    }
    waits[result] = delay + 1;
    return cells[cell] = result;
}

void Unroller::store(const Instr* instr) {
    Value index = value(instr->operands[1]);
    Value stored = value(instr->operands[2]);
    const Cell cell{instr->operands[0], stored->type, interior.polynomial(index), b.boolean(true)};
    if (is_certain()) cells[cell] = stored;
    counts.guarded_accesses += !is_certain();
    if (!task.in_registers.contains(cell.root)) stores.push_back({instr, address(cell, index), stored, active});
}

void Unroller::run(const Block& block) {
    for (const Instr* instr : block) {
        if (is_stopped()) return;
        b.where = instr->where;
        switch (instr->kind) {
        case Kind::Compute: values[instr] = compute(instr); break;
        case Kind::Variable: variables[instr] = {Values(instr->number), active}; break;
        case Kind::Get: values[instr] = get(instr); break;
        case Kind::Set: set(instr); break;
        case Kind::Load: values[instr] = load(instr); break;
        case Kind::Store: store(instr); break;
        case Kind::Check: check(instr); break;
        case Kind::If: branch(instr); break;
        case Kind::Scope:
        case Kind::For: region(instr); break;
        case Kind::Exit: {
            Value& has_left = left.try_emplace(instr->target, b.boolean(false)).first->second;
            has_left = b.either(has_left, active);
            active = b.boolean(false);
            break;
        }
        default: break;
        }
    }
}

void Unroller::run(Block& block, const std::vector<Values>& points, size_t width) {
    const auto first = std::ssize(block);
    code = &block;
    // A point's stores keep their order, and each stands beside its neighbours', with which it may be merged.
    std::map<std::pair<size_t, size_t>, std::vector<Store>> runs;
    for (size_t number = 0; const Values& point : points) {
        checks_wait.reset();
        index_may_be_unchecked = false;
        for (const Fusion::Member& member : task.members) {
            const Stage& stage = *member.stage;
            for (Value index : stage.indices) values[index] = b.i64(0);
            for (size_t axis = 0; axis < point.size(); ++axis)
                values[stage.indices[task.axes[axis].index]] = point[axis];
            active = b.boolean(true);
            run(stage.body());
        }
        for (size_t k = 0; const Store& each : std::exchange(stores, {})) runs[{number / width, k++}].push_back(each);
        ++number;
    }
    // All the loads that wait for as many others go together, so that they are in flight together.
    std::vector<std::tuple<unsigned, size_t, Instr*>> ordered;
    for (auto each = block.begin() + first; each != block.end(); ++each) {
        Instr* instr = *each;
        const bool loads = instr->kind == Kind::Load || instr->kind == Kind::Get;
        ordered.emplace_back(wait(instr) - loads, ordered.size(), instr);
    }
    std::ranges::sort(ordered);
    std::ranges::transform(ordered, block.begin() + first, [](const auto& each) { return std::get<2>(each); });
    for (const auto& [place, run] : runs) {
        for (const auto& [instr, index, stored, condition] : run) {
            b.where = instr->where;
            b.branch(condition, [&] { b.store(host(instr->operands[0]), index, stored); });
        }
    }
}

} // namespace krn::schedule
