#include "compiler/array/fusion/windows.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace krn::array {
namespace {

using Role = Stage::Role;

// What a value may cost, in simple instructions, and still be computed again rather than stored.
constexpr size_t cost_if_broadcast = 12;
/// The same for an assignment's points, which mostly wait for memory, if it reads one array and has no costly function.
constexpr size_t cost_if_broadcast_to_points = 32;
constexpr size_t cost_if_shared = 96;
constexpr size_t cost_if_used_once = 400;
// What all the repeats of one element may cost, which is about what storing and loading it would.
constexpr size_t cost_of_repeats = 192;
constexpr double cost_of_halo = 72;
/// Instructions of one point, with its loops unrolled, that a block of points can still be made of.
constexpr size_t largest_stencil = 4000;
constexpr size_t most_stages = 32;
/// Along a shorter last dimension there are no blocks to be had.
constexpr int64_t shortest_row = 16;

size_t trips_of(const Instr* instr) {
    if (instr->kind != Kind::For && instr->kind != Kind::Loop) return 1;
    const bool is_short = instr->kind == Kind::For && instr->operands[0]->integer() >= -16 &&
                          instr->operands[1]->integer() > instr->operands[0]->integer() &&
                          instr->operands[1]->integer() <= 16;
    return is_short ? *instr->operands[1]->integer() - *instr->operands[0]->integer() : largest_stencil;
}

size_t cost_of(const Instr* instr) {
    if (instr->kind == Kind::For || instr->kind == Kind::Loop) return 100;
    if (instr->kind == Kind::Subscript) return instr->operands.size() > 2 ? 1 : 0;
    if (instr->kind != Kind::Compute) return instr->kind == Kind::Load ? 2 : 0;
    if (abi::is_approximate(instr->op) || instr->op == Op::Sqrt) return 20;
    return abi::is_division(instr->op) ? 12 : 1;
}

class Placer {
public:
    explicit Placer(Kernel& kernel) : kernel(kernel), b(kernel.host), facts(kernel.stages.size()) {}

    void run() {
        survey(kernel.host.body);
        for (auto stage = order.rbegin(); stage != order.rend(); ++stage) {
            Facts& known = facts[(*stage)->instr->number];
            std::erase_if(known.uses,
                          [&](const Use& use) { return use.stage && facts[use.stage->instr->number].dead; });
            known.dead = gives_values(**stage) && !(*stage)->has_effects && known.uses.empty() && !must_run(**stage);
        }
        for (Stage* stage : order) decide(*stage);
        rebuild(kernel.host.body);
    }

private:
    struct Use {
        const Stage* stage; ///< Null on the host.
        size_t position;
        size_t loop;                    ///< The innermost host loop around it.
        size_t depth;                   ///< Of the indices and loops around it on the device.
        const Instr* element = nullptr; ///< Set if the stage reads it at each of its points.
        const Instr* reading = nullptr; ///< Set on the device.
        size_t trips = 1;               ///< Of the loops around it.
    };
    struct HostLoop {
        size_t parent;
        size_t begin;
        size_t end;
    };
    struct Facts {
        size_t position = 0;
        std::vector<Use> uses;
        std::unordered_set<Value> reads;
        size_t cost = 0;
        size_t size = 0;      ///< Its instructions, and those of what it inlines, if loops were unrolled.
        size_t data_cost = 0; ///< Its own, less the arithmetic on indices, which neighbouring points share.
        /// How far around its point it needs each value that it inlines, by the value's number.
        std::map<uint64_t, Halo> halos;
        bool dead = false;
        bool inlined = false;
        bool has_costly_step = false;
        bool follows_product = false;   ///< It reads a product of matrices, and could be its epilogue.
        bool only_moves_halves = false; ///< It has the values of some 16-bit floats in memory.
        Values memory;                  ///< An Array for each result.
        size_t stretch = 0;             ///< Stages that share this run just as often.
        std::optional<bool> may_fail;
        /// The inlined values whose checks it makes, if it has enough points, and the reading that does it.
        std::vector<std::pair<const Stage*, const Instr*>> covers;
        bool is_covered = false;
    };

    Kernel& kernel;
    Builder b;
    std::vector<Facts> facts;
    std::vector<Stage*> order;
    std::vector<HostLoop> loops{{0, 0, 0}};
    std::unordered_map<Value, std::vector<size_t>> writes;
    size_t position = 0;
    size_t stretches = 0;
    Stage* building = nullptr;

    static bool gives_values(const Stage& stage) { return stage.role == Role::Value || stage.role == Role::Reduce; }
    Facts& producer(const Instr* element) { return facts[element->operands[0]->number]; }

    static bool is_half(const Instr* stage) {
        return stage->results.size() == 1 && abi::is_float(stage->results[0]) && abi::size_of(stage->results[0]) == 2;
    }

    bool has_halves(const Instr* stage) const {
        const Facts& value = facts[stage->number];
        return value.inlined ? value.only_moves_halves : is_half(stage);
    }

    void survey_device(const Block& block, const Stage& stage, size_t loop, size_t depth, size_t trips = 1) {
        for (Instr* instr : block) {
            facts[stage.instr->number].size += trips;
            if (instr->kind == Kind::Load ||
                (instr->kind == Kind::Compute && instr->type != Scalar::I64 && instr->type != Scalar::Bool))
                facts[stage.instr->number].data_cost += trips * cost_of(instr);
            const bool always = &block == &stage.body() && stage.role != Role::Groups;
            if (instr->kind == Kind::Element)
                producer(instr).uses.push_back({&stage, position, loop, depth, always ? instr : nullptr, instr, trips});
            if (instr->kind == Kind::Store || instr->kind == Kind::Atomic || instr->kind == Kind::Address)
                writes[instr->operands[0]].push_back(position);
            const bool repeats = instr->kind == Kind::For || instr->kind == Kind::Loop;
            for (const Block& inner : instr->blocks)
                survey_device(inner, stage, loop, depth + repeats, std::min(trips * trips_of(instr), largest_stencil));
        }
    }

    void survey(const Block& block, size_t loop = 0) {
        const auto is_exit = [](const Instr* instr) { return instr->kind == Kind::Exit; };
        size_t stretch = ++stretches;
        for (Instr* instr : block) {
            ++position;
            if (instr->kind != Kind::Stage && ir::contains({instr}, is_exit)) stretch = ++stretches;
            if (instr->kind == Kind::Stage) {
                Stage& stage = kernel.stage(instr);
                order.push_back(&stage);
                facts[instr->number].position = position;
                facts[instr->number].stretch = stretch;
                const size_t depth = stage.indices.size() + (stage.role == Role::Groups);
                for (const Block& part : instr->blocks) survey_device(part, stage, loop, depth);
            } else if (instr->kind == Kind::For || instr->kind == Kind::Loop) {
                const size_t inner = loops.size();
                loops.push_back({loop, position, 0});
                survey(instr->blocks[0], inner);
                loops[inner].end = ++position;
            } else {
                if (instr->kind == Kind::Element) producer(instr).uses.push_back({nullptr, position, loop, 0});
                if (instr->kind == Kind::Call)
                    for (Value root : kernel.calls[instr->number].written) writes[root].push_back(position);
                for (const Block& inner : instr->blocks) survey(inner, loop);
            }
        }
    }

    /// Whether what the value reads is the same at the use as where it was named.
    bool unchanged(const Facts& value, const Use& use) {
        // An assignment reads before it writes, so its own stores come too late to matter.
        size_t last = use.position - (use.stage->role == Role::Update && !use.stage->has_effects);
        for (size_t loop = use.loop; loops[loop].begin > value.position; loop = loops[loop].parent)
            last = loops[loop].end;
        return std::ranges::none_of(value.reads, [&](Value root) {
            const std::vector<size_t>& positions = writes[root];
            const auto next = std::ranges::upper_bound(positions, value.position);
            return next != positions.end() && *next <= last;
        });
    }

    void decide(const Stage& stage) {
        Facts& value = facts[stage.instr->number];
        if (value.dead || stage.role != Role::Value || stage.has_effects || !kernel.settings.fuse) return;
        ir::walk(stage.body(), [&](Instr* instr) {
            value.cost += cost_of(instr);
            value.has_costly_step |= cost_of(instr) > 2;
            if (instr->kind == Kind::Load) value.reads.insert(instr->operands[0]);
            if (instr->kind != Kind::Element) return;
            const Facts& operand = producer(instr);
            value.follows_product |=
                instr->operands.size() == stage.indices.size() + 1 &&
                (kernel.stage(instr->operands[0]).multiplies_matrices || (operand.inlined && operand.follows_product));
            value.cost += operand.inlined ? operand.cost + 1 : 2;
            value.has_costly_step |= !operand.inlined || operand.has_costly_step;
            if (operand.inlined) value.reads.insert(operand.reads.begin(), operand.reads.end());
        });
        value.only_moves_halves = !ir::contains(stage.body(), [&](const Instr* instr) {
            if (instr->kind == Kind::Element) return !has_halves(instr->operands[0]);
            return abi::is_float(instr->type) &&
                   (instr->kind == Kind::Load      ? abi::size_of(instr->type) != 2
                    : instr->kind == Kind::Compute ? instr->op != Op::Cast && instr->op != Op::Select
                                                   : false);
        });
        // Each product would round it and store it again.
        const auto is_factor = [](const Use& use) { return use.stage && use.stage->multiplies_matrices; };
        if (is_half(stage.instr) && !value.only_moves_halves && std::ranges::count_if(value.uses, is_factor) > 1)
            return;
        const auto halos = halos_if_inlined(stage);
        const bool is_shared = shares_blocks(value, halos);
        value.inlined = std::ranges::all_of(value.uses, [&](const Use& use) {
            if (!use.stage || !unchanged(value, use)) return false;
            if (value.follows_product && (value.uses.size() > 1 || !is_pointwise(stage, use))) return false;
            if (is_shared) return true;
            // A product stores a factor itself where that repays.
            if (use.stage->multiplies_matrices && use.element && value.uses.size() == 1)
                return value.cost <= cost_if_shared;
            const bool is_light = use.stage->role == Role::Update && use.depth == use.stage->indices.size() &&
                                  value.reads.size() == 1 && !value.has_costly_step;
            if (use.depth > stage.indices.size())
                return value.cost <= (is_light ? cost_if_broadcast_to_points : cost_if_broadcast) ||
                       (components_of(use) - 1) * value.cost <= cost_of_repeats;
            return value.cost <= (value.uses.size() == 1 ? cost_if_used_once : cost_if_shared);
        });
        value.inlined = value.inlined && (is_shared || repeats(value) * value.cost <= cost_of_repeats);
        if (value.inlined) pass_on(value, halos);
        const auto use = std::ranges::find_if(value.uses, [&](const Use& each) { return reads_all(value, each); });
        value.is_covered = value.inlined && use != value.uses.end() && must_run(stage);
        if (value.is_covered) facts[use->stage->instr->number].covers.emplace_back(&stage, use->element);
    }

    /// What a reader would compute around its point. It is empty unless all the readers are stencils.
    std::map<uint64_t, Halo> halos_if_inlined(const Stage& stage) {
        const Facts& value = facts[stage.instr->number];
        if (value.uses.empty() || stage.indices.empty() ||
            stage.extents().back()->integer().value_or(shortest_row) < shortest_row)
            return {};
        std::vector<Reach> window(stage.indices.size());
        for (const Use& use : value.uses)
            if (!use.stage || use.stage->role == Role::Reduce || use.stage->role == Role::Groups ||
                !widen_window(window, *use.stage, use.reading))
                return {};
        std::map<uint64_t, Halo> halos = value.halos;
        halos[stage.instr->number].resize(window.size());
        for (auto& [number, halo] : halos)
            for (size_t d = 0; d < halo.size(); ++d) halo[d] += window[d].high - window[d].low;
        return halos;
    }

    /// Whether it costs less to compute the value for each block of its readers' points, with a halo, than to store it.
    bool shares_blocks(const Facts& value, const std::map<uint64_t, Halo>& halos) {
        double extra = 0;
        for (const auto& [number, halo] : halos)
            extra += (recomputation(halo) - 1) * static_cast<double>(facts[number].data_cost);
        if (extra == 0 || extra > cost_of_halo || halos.size() > most_stages) return false;
        std::unordered_map<const Stage*, size_t> added;
        return std::ranges::all_of(value.uses, [&](const Use& use) {
            added[use.stage] += use.trips * value.size;
            return facts[use.stage->instr->number].size + added[use.stage] <= largest_stencil;
        });
    }

    /// How many times beyond the first one reader would compute an element. Constant subscripts pick other elements.
    static size_t repeats(const Facts& value) {
        std::unordered_map<const Stage*, std::set<Values>> places;
        size_t most = 1;
        for (const Use& use : value.uses) {
            Values place = use.reading->operands;
            std::erase_if(place, [](Value subscript) { return subscript->integer().has_value(); });
            places[use.stage].insert(place);
            most = std::max(most, places[use.stage].size());
        }
        return most - 1;
    }

    void pass_on(const Facts& value, const std::map<uint64_t, Halo>& halos) {
        for (const Use& use : value.uses) {
            Facts& reader = facts[use.stage->instr->number];
            reader.size = std::min(reader.size + use.trips * value.size, 2 * largest_stencil);
            for (const auto& [number, halo] : halos) {
                if (reader.halos.size() > most_stages) break;
                Halo& known = reader.halos.try_emplace(number, halo).first->second;
                for (size_t d = 0; d < halo.size(); ++d) known[d] = std::max(known[d], halo[d]);
            }
        }
    }

    /// At how many points an assignment reads each element, if those differ only along short dimensions at its end.
    static size_t components_of(const Use& use) {
        const Values& indices = use.stage->indices;
        const auto subscripts = std::span(use.reading->operands).subspan(1);
        if (use.stage->role != Role::Update || !use.element || subscripts.size() >= indices.size() ||
            !std::equal(subscripts.begin(), subscripts.end(), indices.begin()))
            return largest_stencil;
        size_t count = 1;
        for (Value extent : std::span(use.stage->extents()).subspan(subscripts.size()))
            count =
                std::min<size_t>(count * std::clamp<int64_t>(extent->integer().value_or(INT32_MAX), 1, largest_stencil),
                                 largest_stencil);
        return count;
    }

    static bool is_pointwise(const Stage& stage, const Use& use) {
        return (use.stage->role == Role::Value || use.stage->role == Role::Update) && use.element &&
               std::ranges::is_permutation(std::span(use.element->operands).subspan(1), use.stage->indices) &&
               use.depth == stage.indices.size();
    }

    /// Whether some element may fail a check, so that none can be left out.
    bool must_run(const Stage& stage) {
        Facts& value = facts[stage.instr->number];
        if (!value.covers.empty()) return true;
        if (!value.may_fail) value.may_fail = may_fail(kernel, stage);
        return *value.may_fail;
    }

    /// Whether each subscript is another of the reader's indices.
    bool reads_all(const Facts& value, const Use& use) {
        if (!use.element || facts[use.stage->instr->number].stretch != value.stretch) return false;
        const Values& operands = use.element->operands;
        return std::all_of(operands.begin() + 1, operands.end(), [&](Value index) {
            return index->target == use.stage->instr && std::ranges::count(operands, index) == 1;
        });
    }

    /// For the sizes of this call, whether the reader has a point for each element.
    Value reaches_all(const Stage& reader, const Instr* element) {
        Value reaches = b.boolean(true);
        for (size_t d = 0; d < reader.indices.size(); ++d) {
            const auto at = std::ranges::find(element->operands, reader.indices[d]);
            const auto dimension = at - element->operands.begin() - 1;
            Value least = at == element->operands.end() ? b.i64(1) : element->operands[0]->operands[dimension];
            reaches = b.both(reaches, b.le(least, reader.extents()[d]));
        }
        return reaches;
    }

    /// Makes the checks of a value that is never stored, unless `needless`.
    void check_alone(const Stage& stage, Value needless) {
        if (needless->integer() == 1 || !must_run(stage)) return;
        Values extents = stage.extents();
        if (extents.empty() && !needless->integer()) extents = {b.i64(1)};
        if (!extents.empty()) extents[0] = b.select(needless, b.i64(0), extents[0]);
        Stage& checks = kernel.derive_stage(Role::Update, extents, stage);
        checks.name = stage.name;
        checks.only_checks = true;
        building = &checks;
        b.inside(checks.instr->blocks[Stage::Body], [&] {
            Expansions expansions;
            expand(stage.body(), stage.indices, checks.indices, expansions);
        });
        remove_dead_code(checks.instr->blocks[Stage::Body]);
        // Along an index that only the messages name, the first point stands for all.
        for (size_t d = 0; d < extents.size(); ++d) {
            const bool matters = ir::contains(checks.body(), [&](const Instr* instr) {
                const size_t count = instr->kind == Kind::Check ? 1 : instr->operands.size();
                return std::ranges::count(std::span(instr->operands).first(count), checks.indices[d]) != 0;
            });
            if (!matters) checks.instr->operands[d] = b.min(extents[d], b.i64(1));
        }
        b.append(checks.instr);
    }

    /// What has been inlined in the blocks that enclose the one being built.
    using Expansions = std::map<Values, Values>;

    Values element(const Values& operands, Expansions& expansions) {
        if (const auto found = expansions.find(operands); found != expansions.end()) return found->second;
        const Stage& stage = kernel.stage(operands[0]);
        const Values indices(operands.begin() + 1, operands.end());
        const Facts& value = facts[operands[0]->number];
        Values results;
        if (value.inlined) {
            building->inlined.push_back(stage.instr->where);
            results = expand(stage.body(), stage.indices, indices, expansions);
        } else {
            for (size_t k = 0; k < value.memory.size(); ++k)
                results.push_back(b.load(stage.instr->results[k], value.memory[k]->operands[0],
                                         subscript(b, value.memory[k], indices)));
        }
        return expansions[operands] = results;
    }

    Values expand(const Block& block, const Values& arguments, const Values& indices, Expansions& expansions) {
        Cloner cloner(b);
        for (size_t d = 0; d < arguments.size(); ++d) cloner.copies[arguments[d]] = indices[d];
        std::vector<Expansions> nested;
        std::unordered_set<const Instr*> else_starts;
        cloner.intercept = [&](Cloner& self, const Instr* instr) {
            if (else_starts.contains(instr)) expansions = nested.back();
            if (instr->kind == Kind::Element) {
                element(self(instr->operands), expansions);
            } else if (instr->kind == Kind::Extract && instr->operands[0]->kind == Kind::Element) {
                self.copies[instr] = element(self(instr->operands[0]->operands), expansions)[instr->number];
            } else if (!instr->blocks.empty()) {
                nested.push_back(expansions);
                if (instr->kind == Kind::If && !instr->blocks[1].empty()) else_starts.insert(instr->blocks[1].front());
                self.copy_onto(instr, self(instr->operands));
                expansions = std::move(nested.back());
                nested.pop_back();
            } else {
                return false;
            }
            return true;
        };
        cloner.copy(block);
        return cloner.yielded;
    }

    void store_results(const Stage& stage, const Values& results) {
        const Values outer(stage.indices.begin(), stage.indices.begin() + static_cast<ptrdiff_t>(stage.outer));
        const Values& arrays = facts[stage.instr->number].memory;
        b.where = stage.instr->where;
        Values positions;
        for (Value array : arrays) positions.push_back(subscript(b, array, outer));
        for (size_t k = 0; k < results.size(); ++k) b.store(arrays[k]->operands[0], positions[k], results[k]);
    }

    void rebuild_stage(Stage& stage) {
        Facts& value = facts[stage.instr->number];
        if (value.dead) return;
        b.where = stage.instr->where;
        for (const auto& [covered, element] : value.covers) check_alone(*covered, reaches_all(stage, element));
        if (value.inlined) {
            check_alone(stage, b.boolean(value.is_covered));
            return;
        }
        building = &stage;
        b.where = stage.instr->where;
        const Values shape(stage.extents().begin(), stage.extents().begin() + static_cast<ptrdiff_t>(stage.outer));
        for (const Scalar type : stage.instr->results)
            value.memory.push_back(kernel.temporary(b, stage.name, shape, type));
        for (size_t part = 0; part < stage.instr->blocks.size(); ++part) {
            Block rebuilt;
            b.inside(rebuilt, [&] {
                Expansions expansions;
                const Values results = expand(stage.instr->blocks[part], {}, {}, expansions);
                if (stage.role == Role::Value || part == Stage::Finish)
                    store_results(stage, part == Stage::Finish ? stage.left : results);
                else if (stage.role == Role::Reduce)
                    b.emit(Kind::Yield, Scalar::Void, results);
            });
            remove_dead_code(rebuilt);
            stage.instr->blocks[part] = std::move(rebuilt);
        }
        if (stage.role == Role::Value) stage.role = Role::Update;
        b.append(stage.instr);
    }

    void rebuild(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* instr : block) {
                if (instr->kind == Kind::Stage) {
                    rebuild_stage(kernel.stage(instr));
                    continue;
                }
                if (instr->kind == Kind::Element) continue;
                if (instr->kind == Kind::Extract && instr->operands[0]->kind == Kind::Element) {
                    // It changes in place, since the host's other instructions keep pointing to it.
                    const Values point = instr->operands[0]->operands;
                    const Layout memory = Layout::of(facts[point[0]->number].memory[std::exchange(instr->number, 0)]);
                    instr->operands = {memory.pointer, memory.position(b, {point.begin() + 1, point.end()})};
                    instr->kind = Kind::Load;
                }
                for (Block& inner : instr->blocks) rebuild(inner);
                b.append(instr);
            }
        });
        block = std::move(rebuilt);
    }
};

} // namespace

void place_values(Kernel& kernel) { Placer(kernel).run(); }

} // namespace krn::array
