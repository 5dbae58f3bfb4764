#include "compiler/schedule/emit/emitter.hpp"

#include <algorithm>
#include <bit>

namespace krn::schedule {

bool Emitter::Cell::operator<(const Cell& other) const {
    if (condition != other.condition)
        return (condition ? condition->id + 1 : 0) < (other.condition ? other.condition->id + 1 : 0);
    if (root != other.root || type != other.type)
        return std::pair(root->id, type) < std::pair(other.root->id, other.type);
    return std::ranges::lexicographical_compare(position.terms, other.position.terms, [](const auto& x, const auto& y) {
        return x.first != y.first ? Polynomial::Earlier()(x.first, y.first) : x.second < y.second;
    });
}

Emitter::Emitter(const Kernel& kernel, const Entry& entry, ir::Function& function)
    : task(*entry.task), function(function), b(function), narrow(entry.narrow),
      most(narrow ? narrow_limit + 4096 : largest_size), kernel(kernel), entry(entry) {
    const Stage& first = task.first();
    function.name = entry.symbol;
    b.where = function.where = first.instr->where;
    function.threads = entry.threads;
    function.subgroup_size =
        first.role == Stage::Role::Groups ? first.subgroup_size : kernel.settings.target.subgroup_size;
    function.max_registers = first.max_registers;
    function.shared_bytes = first.shared_bytes;
    declare_parameters();
}

void Emitter::declare_parameters() {
    const auto& [width, multiples] = entry.launch.vectors;
    Values knobs = entry.launch.bits;
    knobs.insert(knobs.end(), entry.launch.knobs.begin(), entry.launch.knobs.end());
    const size_t reserved =
        first_groups.size() + (entry.reports ? 2 : 0) + (entry.allocates ? 1 : 0) + (entry.calls_host ? 2 : 0);
    const size_t own = entry.arguments.size() - knobs.size() - reserved;
    const int64_t largest = narrow ? narrow_limit : largest_size;
    for (size_t k = 0; k < own; ++k) {
        Value value = entry.arguments[k];
        ir::ParameterFacts facts{.read_only = value->type == Scalar::Pointer && !task.written.contains(value)};
        if (kernel.sizes.contains(value)) facts = {0, largest_size};
        if (entry.small.contains(value)) facts = {std::max(facts.low, -narrow_limit), narrow_limit};
        Value parameter = host_copies[value] = function.add_parameter(value->type, value->text, facts);
        if (value->type == Scalar::Pointer && kernel.roots.at(value).aligned) parameter->alignment = 16;
    }
    for (Value value : knobs) {
        const bool is_bits = std::ranges::count(entry.launch.bits, value) != 0;
        const ir::ParameterFacts facts =
            is_bits ? ir::ParameterFacts{0, std::countr_zero(entry.threads)} : ir::ParameterFacts{1, largest + 4096};
        Value parameter =
            function.add_parameter(value->type, value->text, value->type == Scalar::I64 ? facts : ir::ParameterFacts{});
        if (value->type == Scalar::Pointer) parameter->alignment = 16;
        knob_copies[value] = value->integer() ? b.i64(*value->integer()) : parameter;
    }
    for (Value& first : first_groups) first = function.add_parameter(Scalar::I64, "first group", {0, largest});
    if (entry.reports) {
        function.status = function.add_parameter(Scalar::Pointer, "status");
        function.tag = function.add_parameter(Scalar::U32, "tag");
    }
    // Rounding down changes nothing, and shows later passes that the value is a multiple.
    for (Value value : multiples) {
        if (value->integer() || width == 1) continue;
        Value vectors = b.compute(Op::Shr, {from_host(value), b.i64(std::countr_zero(width))});
        host_copies[value] = b.mul(vectors, b.i64(width));
        std::erase_if(host_copies, [&](const auto& copy) {
            return entry.recomputed.contains(copy.first) && std::ranges::count(multiples, copy.first) == 0;
        });
    }
    for (Value value : task.inputs) from_host(value);
    for (const Task::Axis& axis : task.axes) extents.push_back(bounded(from_host(axis.extent), largest));
}

size_t Emitter::body_size() const {
    size_t size = 0;
    for (const Fusion::Member& member : task.members) ir::walk(member.stage->body(), [&](Instr*) { ++size; });
    return size;
}

bool Emitter::has_whole_vectors(size_t axis) const {
    return std::ranges::count(entry.launch.vectors.multiples, task.axes[axis].extent) != 0;
}

Value Emitter::from_host(Value value) {
    if (value->kind == Kind::Constant) return function.constant(value->type, value->number);
    if (const auto found = host_copies.find(value); found != host_copies.end()) return found->second;
    Value copy = nullptr;
    if (value->kind == Kind::Table) {
        copy = function.create(Kind::Table, Scalar::Pointer);
        copy->text = value->text;
    } else {
        Values operands;
        for (Value operand : value->operands) operands.push_back(from_host(operand));
        copy = Cloner(b).copy_onto(value, operands);
    }
    return host_copies[value] = copy;
}

Value Emitter::bounded(Value value, int64_t highest) {
    if (!value->integer()) b.emit(Kind::Assume, Scalar::Void, {value, b.i64(0), b.i64(highest)});
    return value;
}

Value Emitter::below(Value value, Value extent) {
    if (!value->integer()) b.emit(Kind::Assume, Scalar::Void, {value, b.i64(0), b.sub(extent, b.i64(1))});
    return value;
}

Value Emitter::group(unsigned dimension) {
    Value own = b.cast(b.pure(Kind::GroupId, Scalar::U32, {}, dimension), Scalar::I64);
    return bounded(b.add(first_groups[dimension], own), narrow ? narrow_limit : largest_size / 8192);
}

std::pair<Value, Value> Emitter::split(Value value, Value bits) {
    Value size = b.compute(Op::Shl, {b.i64(1), bits});
    if (size->integer()) return {b.rem(value, size), b.div(value, size)};
    return {b.both(value, b.sub(size, b.i64(1))), b.compute(Op::Shr, {value, bits})};
}

Value Emitter::share(uint64_t bytes, const std::string& name) {
    Value pointer = b.emit(Kind::Shared, Scalar::Pointer, {b.i64(static_cast<int64_t>(bytes))}, function.shared_bytes);
    pointer->text = name;
    function.shared_bytes += (bytes + 15) / 16 * 16;
    return pointer;
}

Values Emitter::extents_of(size_t begin, size_t end, std::initializer_list<size_t> skipped) const {
    Values result;
    for (size_t axis = begin; axis < end; ++axis)
        if (std::ranges::count(skipped, axis) == 0) result.push_back(extents[axis]);
    return result;
}

void Emitter::unflatten(Point& point, size_t begin, size_t end, std::initializer_list<size_t> skipped, Value position) {
    const Values indices = split_index(b, extents_of(begin, end, skipped), position);
    auto next = indices.begin();
    for (size_t axis = begin; axis < end; ++axis) {
        if (std::ranges::count(skipped, axis) != 0) continue;
        point[axis] = *next++;
        // A lone index is the position itself, of which the caller knows more.
        if (indices.size() > 1) below(point[axis], extents[axis]);
    }
}

void Emitter::scoped(const Body& body) {
    std::map<Cell, Value> outer = cells;
    body();
    cells = std::move(outer);
}

void Emitter::when(Value condition, const Body& yes, const Body& no) {
    b.branch(
        condition, [&] { scoped(yes); },
        [&] {
            if (no) scoped(no);
        });
}

void Emitter::when_keeping(Value condition, Stores& stores, const Body& body) {
    if (condition->integer() == 1) return body();
    const std::map<Cell, Value> known = cells;
    const size_t level = b.level();
    Stores added;
    std::vector<std::pair<Value*, Value>> kept;
    b.branch(condition, [&] {
        added.swap(stores);
        body();
        added.swap(stores);
        const auto keep = [&](Value& value) {
            Value variable = nullptr;
            b.outside(level, [&] {
                variable = b.variable(value->type);
                b.set(variable, b.cast(b.i64(0), value->type));
            });
            b.set(variable, value);
            kept.emplace_back(&value, variable);
        };
        for (auto& [cell, value] : cells)
            if (const auto old = known.find(cell); old == known.end() || old->second != value) keep(value);
        for (Store& store : added) {
            keep(store.index);
            keep(store.value);
        }
    });
    for (const auto& [value, variable] : kept) *value = b.get(variable);
    stores.insert(stores.end(), added.begin(), added.end());
}

void Emitter::loop(Value begin, Value end, Value step, const std::function<void(Value)>& body) {
    // The loops here are already unrolled as far as pays.
    b.loop(begin, end, step, [&](Value index) { scoped([&] { body(index); }); })->number = 1;
}

Cloner Emitter::cloner_for(const Stage& stage, const Point& point) {
    Cloner cloner(b);
    cloner.outside = [this](Value value) { return from_host(value); };
    for (Value index : stage.indices) cloner.copies[index] = b.i64(0);
    for (size_t axis = 0; axis < point.size(); ++axis)
        if (task.axes[axis].index < stage.indices.size())
            cloner.copies[stage.indices[task.axes[axis].index]] = point[axis];
    return cloner;
}

Cloner Emitter::fused_cloner(const Stage& stage, const Point& point, size_t number, Stores& stores) {
    Cloner cloner = cloner_for(stage, point);
    cloner.intercept = [&, number, level = b.level()](Cloner& self, const Instr* instr) {
        return intercept(self, instr, stage, number, level, stores);
    };
    return cloner;
}

bool Emitter::intercept(Cloner& cloner, const Instr* instr, const Stage& stage, size_t point, size_t level,
                        Stores& stores) {
    if (instr->kind == Kind::Atomic && replace_atomic) return replace_atomic(cloner, instr);
    if (instr->kind != Kind::Load && instr->kind != Kind::Store) return false;
    Value root = instr->operands[0];
    if (!kernel.roots.contains(root)) return false;
    if (const auto early = loaded_early.extract({instr, point})) {
        cloner.copies[instr] = early.mapped();
        return true;
    }
    if (Value replaced =
            replace_load && instr->kind == Kind::Load ? replace_load(cloner, instr, stage, point) : nullptr) {
        cloner.copies[instr] = replaced;
        return true;
    }
    Value index = cloner(instr->operands[1]);
    if (!task.written.contains(root) && !shares_loads) {
        cloner.copies[instr] = b.pure(Kind::Load, instr->type, {from_host(root), index}, instr->number);
        return true;
    }
    if (stage.has_effects) return false;
    if (instr->kind == Kind::Store) {
        Value value = cloner(instr->operands[2]);
        cells[{root, value->type, polynomials.of(index)}] = value;
        if (task.in_registers.contains(root)) return true;
        const Store store{from_host(root), index, value, instr->where, point};
        std::erase_if(stores, [&](const Store& other) {
            return other.point == point && other.pointer == store.pointer && other.index == index &&
                   other.value->type == value->type;
        });
        stores.push_back(store);
        return true;
    }
    const Cell cell{root, instr->type, polynomials.of(index)};
    if (const auto found = cells.find(cell); found != cells.end()) {
        cloner.copies[instr] = found->second;
        return true;
    }
    if (task.in_registers.contains(root)) kernel.fail(instr->where, "internal compiler error: a fused value was lost");
    cloner.copies[instr] = b.emit(Kind::Load, instr->type, {from_host(root), index}, instr->number);
    if (b.level() == level) cells[cell] = cloner.copies[instr];
    return true;
}

// An aligned vector that holds one element of an array can always be read.
void Emitter::load_early(const GuardedLoad& guarded, std::vector<Cloner>& cloners) {
    const size_t width = entry.launch.vectors.width;
    if ((width == 1 && !shares_loads) || cloners.size() % width != 0) return;
    const Instr* load = guarded.load;
    std::unordered_set<const Instr*> inside;
    for (const Block& side : guarded.branch->blocks) ir::walk(side, [&](const Instr* instr) { inside.insert(instr); });
    for (size_t first = 0; first < cloners.size(); first += width) {
        Values indices;
        Value is_wanted = b.boolean(false);
        for (Cloner& cloner : std::span(cloners).subspan(first, width)) {
            Cloner ahead(b);
            ahead.outside = [&](Value value) {
                if (!inside.contains(value)) return cloner(value);
                Value copy = ahead.copy_onto(value, ahead(value->operands));
                return ahead.copies[value] = copy;
            };
            indices.push_back(ahead(load->operands[1]));
            Value all = b.boolean(true);
            for (const auto& [test, holds] : guarded.conditions)
                all = b.both(all, holds ? ahead(test) : b.negate(ahead(test)));
            is_wanted = b.either(is_wanted, all);
        }
        const Polynomial start = polynomials.of(indices[0]);
        const auto cell = [&](size_t k) {
            return Cell{load->operands[0], load->type, start + Polynomial::of(static_cast<int64_t>(k)), is_wanted};
        };
        for (size_t k = 0; k < width; ++k)
            if (polynomials.of(indices[k]) != cell(k).position) return;
        b.where = load->where;
        if (width == 1 && guarded.is_used_there && !cells.contains(cell(0))) {
            // LLVM would join a branch around this load with that one.
            cells[cell(0)] =
                b.load(load->type, from_host(load->operands[0]), b.select(is_wanted, indices[0], b.i64(0)));
        } else if (!cells.contains(cell(0)) || !cells.contains(cell(width - 1))) {
            Values variables;
            for (size_t k = 0; k < width; ++k)
                b.set(variables.emplace_back(b.variable(load->type)), b.constant(load->type, 0));
            b.branch(is_wanted, [&] {
                for (size_t k = 0; k < width; ++k)
                    b.set(variables[k], b.load(load->type, from_host(load->operands[0]), indices[k]));
            });
            for (size_t k = 0; k < width; ++k) cells[cell(k)] = b.get(variables[k]);
        }
        for (size_t k = 0; k < width; ++k) loaded_early[{load, first + k}] = cells.at(cell(k));
    }
}

std::vector<Values> Emitter::run(const Stage& stage, Stage::Part part, const std::vector<Point>& points, Stores& stores,
                                 const std::vector<Values>& left) {
    std::vector<Cloner> cloners;
    for (size_t k = 0; k < points.size(); ++k) {
        Cloner& cloner = cloners.emplace_back(fused_cloner(stage, points[k], k, stores));
        for (size_t leaf = 0; !left.empty() && leaf < stage.left.size(); ++leaf)
            cloner.copies[stage.left[leaf]] = left[k][leaf];
    }
    for (const Instr* instr : stage.instr->blocks[part]) {
        for (const GuardedLoad& guarded : task.guarded)
            if (guarded.branch == instr) load_early(guarded, cloners);
        for (Cloner& cloner : cloners) cloner.copy(instr);
        loaded_early.clear();
    }
    std::vector<Values> yielded;
    for (const Cloner& cloner : cloners) yielded.push_back(cloner.yielded);
    return yielded;
}

void Emitter::flush(const Stores& stores, const Values& conditions, size_t width) {
    for (size_t k = 0; k < std::max<size_t>(conditions.size(), 1) && !stores.empty(); ++k) {
        b.branch(conditions.empty() ? b.boolean(true) : conditions[k], [&] {
            for (const Store& store : stores) {
                b.where = store.where;
                if (conditions.empty() || store.point / width == k) b.store(store.pointer, store.index, store.value);
            }
        });
    }
}

void Emitter::run_all(const std::vector<Point>& points, const Values& present) {
    Stores stores;
    for (const Fusion::Member& member : task.members) run(*member.stage, Stage::Body, points, stores);
    flush(stores, present);
}

ir::Function build_entry(const Kernel& kernel, const Entry& entry) {
    ir::Function function;
    Emitter emitter(kernel, entry, function);
    entry.launch.emit(emitter);
    return function;
}

} // namespace krn::schedule
