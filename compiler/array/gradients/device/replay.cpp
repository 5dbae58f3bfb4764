#include "compiler/array/gradients/device/replay.hpp"

#include "compiler/array/gradients/rules/flow.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::array {
namespace {

bool commutes(AtomicOp atomic) { return atomic <= AtomicOp::Xor; }

} // namespace

Replay::Replay(Kernel& kernel, Builder& b, Block& body, const Border& border)
    : copy(b), kernel(kernel), b(b), border(border),
      tapes(kernel, body, !border.runs_it && border.stage && border.stage->role == Stage::Role::Groups) {
    copy.outside = border.outside;
    copy.intercept = [this](Cloner&, const Instr* instr) { return !is_verbatim && intercept(instr); };
    count_trips(body);
    ValueSet read;
    ir::walk(body, [&](const Instr* instr) {
        if (instr->kind == Kind::Address) addressed.insert(instr->operands[0]);
        if (reads_memory(instr) || instr->kind == Kind::Get) read.insert(instr->operands[0]);
        if (writes_cell(instr) && !border.runs_it) frozen.insert(instr->operands[0]);
    });
    for (Value cell : read) frozen.erase(cell);
    if (!border.runs_it) find_unrepeatable(body);
}

void Replay::count_trips(Block& block) {
    Block rebuilt;
    for (Instr* instr : block) {
        if (instr->kind != Kind::Rule)
            for (Block& inner : instr->blocks) count_trips(inner);
        if (!is_loop(instr) || (instr->kind == Kind::For && !ends_early(instr))) {
            rebuilt.push_back(instr);
            continue;
        }
        Builder own(kernel.host);
        own.where = instr->where;
        own.inside(rebuilt, [&] {
            Value counter = own.variable(Scalar::I64);
            own.set(counter, own.i64(0));
            Block count;
            own.inside(count, [&] { own.set(counter, own.add(own.get(counter), own.i64(1))); });
            instr->blocks[0].insert(instr->blocks[0].begin(), count.begin(), count.end());
            own.append(instr);
            counts[instr] = own.get(counter);
        });
    }
    block = std::move(rebuilt);
}

bool Replay::gives_other_values(const Instr* instr) const {
    switch (instr->kind) {
    case Kind::Atomic: return !is_taking(instr);
    case Kind::HostCall: return true;
    case Kind::Intrinsic:
    case Kind::Assembly: return !addressed.empty();
    case Kind::Load: return addressed.contains(instr->operands[0]);
    default: return false;
    }
}

// A check on such a value is left out. Whatever it guards is not needed, or is refused.
void Replay::find_unrepeatable(const Block& body) {
    const std::function<void(const Block&, bool)> spread = [&](const Block& block, bool is_under) {
        for (const Instr* instr : block) {
            const bool follows =
                is_under || std::ranges::any_of(instr->operands, [&](Value v) { return unrepeatable.contains(v); });
            if (follows || gives_other_values(instr)) unrepeatable.insert(instr);
            if (follows && writes_cell(instr)) unrepeatable.insert(instr->operands[0]);
            if (follows && instr->kind == Kind::Exit && instr->target) unrepeatable.insert(instr->target);
            for (const Block& inner : instr->blocks) spread(inner, unrepeatable.contains(instr));
        }
    };
    for (size_t before = SIZE_MAX; std::exchange(before, unrepeatable.size()) != unrepeatable.size();)
        spread(body, false);
}

bool Replay::intercept(const Instr* instr) {
    const bool is_first = replayed.empty();
    const bool has_effects = is_first && border.runs_it;
    if (replayed.contains(tapes.owner_of(instr))) {
        copy.copies[instr] = tapes.read(b, copy, instr);
        return true;
    }
    if (!has_effects && gives_other_values(instr)) {
        if (instr->kind == Kind::Atomic && !frozen.contains(instr->operands[0])) {
            Value again = copy_plainly(instr);
            if (!commutes(instr->atomic)) stand_ins.emplace_back(again, instr);
        }
        Value stand_in = copy.copies[instr] = kernel.argument(instr->type);
        stand_in->results = instr->results;
        stand_ins.emplace_back(stand_in, instr);
        return true;
    }
    if (reads_memory(instr) || instr->kind == Kind::Get) {
        Value value = copy_plainly(instr);
        if (recorded && tapes.owner_of(instr) == recorded) tapes.write(b, copy, instr, value);
        return true;
    }
    switch (instr->kind) {
    case Kind::Input:
        copy.copies[instr] = instr->operands.empty() ? b.real(instr->type, 1) : copy(instr->operands[0]);
        return true;
    case Kind::Shared: {
        // It is saved whole, though the program may write only a part.
        const auto type = tapes.restored_type(instr);
        if (type) clear_shared(b, {copy_plainly(instr), *type}, threads());
        return type.has_value();
    }
    case Kind::Check:
    case Kind::WorkItem:
        if (is_first && !unrepeatable.contains(instr)) keep(copy_plainly(instr));
        return true;
    case Kind::Print:
    case Kind::Poll:
    case Kind::Fence:
        if (has_effects) keep(copy_plainly(instr));
        return true;
    case Kind::Set:
    case Kind::Store:
        if (frozen.contains(instr->operands[0])) return true;
        if (instr->kind == Kind::Set) return false;
        [[fallthrough]];
    case Kind::Atomic:
    case Kind::Intrinsic:
    case Kind::Assembly:
    case Kind::Extern:
    case Kind::HostCall:
        if (has_effects) keep(copy_plainly(instr));
        return has_effects;
    case Kind::Rule: {
        is_verbatim = true;
        Value rule = copy_plainly(instr);
        is_verbatim = false;
        const auto checks = [](const Instr* inner) { return inner->kind == Kind::Check; };
        if (has_effects || (is_first && !unrepeatable.contains(instr) && ir::contains(instr->blocks[0], checks)))
            keep(rule);
        return true;
    }
    default: return false;
    }
}

Replay::Entry Replay::record(const Instr* instr, const std::function<bool(Value)>& changes) {
    b.where = instr->where;
    Values variables;
    std::vector<Cell> cells;
    for (Value cell : uses(instr).read_cells) {
        if (cell->kind != Kind::Variable || !changes(cell) || tapes.is_taped(instr, cell)) continue;
        variables.push_back(cell);
        cells.push_back({copy(cell), cell->type});
    }
    const std::vector<Cell> shared = tapes.restored_for(instr);
    std::vector<Cell> arrays;
    for (const Cell& cell : shared) arrays.push_back({copy(cell.storage), cell.type});
    Entry entry{instr, variables, Copies(b, cells, threads()), shared, Copies(b, arrays, threads())};
    entry.of_variables.save(b.i64(0));
    entry.of_shared.save(b.i64(0));
    tapes.open(b, copy, instr);
    recorded = instr;
    copy.copy(instr);
    recorded = nullptr;
    return entry;
}

void Replay::again(Entry& entry, const Builder::Body& body) {
    ValueSet unchanged = uses(entry.instr).written_cells;
    Values current = copy(entry.variables);
    for (size_t k = 0; k < current.size(); ++k) {
        copy.copies[entry.variables[k]] = entry.of_variables.variable(k);
        unchanged.erase(entry.variables[k]);
    }
    for (const Cell& cell : entry.shared) unchanged.erase(cell.storage);
    entry.of_shared.restore(b.i64(0));
    std::swap(frozen, unchanged);
    replayed.insert(entry.instr);
    body();
    replayed.erase(entry.instr);
    std::swap(frozen, unchanged);
    for (size_t k = 0; k < current.size(); ++k) copy.copies[entry.variables[k]] = current[k];
}

std::vector<Cell> Replay::state_of(const Entry& entry) {
    std::vector<Cell> state = entry.shared;
    for (Value variable : entry.variables) state.push_back({variable, variable->type});
    std::erase_if(state, [&](const Cell& cell) { return !uses(entry.instr).written_cells.contains(cell.storage); });
    for (Cell& cell : state) cell.storage = copy(cell.storage);
    return state;
}

Value Replay::trips(const Instr* loop) {
    if (const auto counted = counts.find(loop); counted != counts.end()) return copy(counted->second);
    const Values range = copy(loop->operands);
    return trips_of(b, range[0], range[1], range[2]);
}

void Replay::keeping(const Builder::Body& body) {
    kept.resize(kernel.host.size());
    body();
    kept.resize(kernel.host.size(), true);
}

void Replay::keep(const Instr* instr) {
    if (!instr) return;
    kept.resize(kernel.host.size());
    kept[instr->id] = true;
}

bool Replay::is_kept(const Instr* instr) const {
    return instr->kind == Kind::Barrier || instr->kind == Kind::SubgroupBarrier ||
           (instr->id < kept.size() && kept[instr->id]);
}

void Replay::require_repeatable(const Liveness& live) const {
    for (const auto& [stand_in, original] : stand_ins) {
        if (!live(stand_in)) continue;
        const char* source = original->kind == Kind::Atomic     ? "atomic"
                             : original->kind == Kind::HostCall ? "`host fn`"
                                                                : "code that takes addresses";
        kernel.fail(original->where,
                    fmt::format("the gradient needs what this {} gave, and running it again may give another value; "
                                "store that in an array in an earlier step, or supply the derivative with `@backward`, "
                                "or cut it off with `no_grad`",
                                source));
    }
}

} // namespace krn::array
