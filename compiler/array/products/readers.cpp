#include "compiler/array/products/readers.hpp"

#include "compiler/array/dependences.hpp"
#include "compiler/array/products/rewriter.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace krn::array {
namespace {

using Roots = std::unordered_set<Value>;

/// The library repeats an epilogue for many of the elements that a thread holds.
constexpr size_t most_epilogue_instructions = 200;
/// Each becomes an argument of the library's launches.
constexpr size_t most_epilogue_host_values = 40;

void note_users(const Block& block, Instr* stage, Users& users) {
    for (Instr* instr : block) {
        for (Value operand : instr->operands)
            if (operand->kind == Kind::Allocate && instr->kind != Kind::Array)
                users[operand].insert(stage ? stage : instr);
        for (const Block& inner : instr->blocks) note_users(inner, instr->kind == Kind::Stage ? instr : stage, users);
    }
}

bool meets(const Roots& some, const Roots& others) {
    return std::ranges::any_of(some, [&](Value root) { return others.contains(root); });
}

class Joiner {
public:
    explicit Joiner(Kernel& kernel) : kernel(kernel), b(kernel.host), accesses(kernel), users(find_users(kernel)) {
        ir::walk(kernel.host.body, [&](Instr* instr) {
            if (instr->kind != Kind::Stage || instr->results.size() != 1) return;
            const Stage& sum = kernel.stage(instr);
            if (!sum.multiplies_matrices) return;
            const Factors factors(kernel, sum);
            if (factors.left && abi::size_of(factors.narrow(factors.right).second) <= 2)
                products.emplace(result_of(sum), &sum);
        });
    }

    void run() {
        if (products.empty()) return;
        rearrange(kernel, [&](const Graph& graph) { return with_readers_together(graph); });
        join_within(kernel.host.body);
        add_in_pairs(kernel.host.body);
    }

private:
    Kernel& kernel;
    Builder b;
    Accesses accesses;
    Users users;
    std::unordered_map<Value, const Stage*> products; ///< By their results.
    std::unordered_map<Value, Value> partners;        ///< Of the results that are to share an epilogue.

    bool is_simple(Instr* instr) {
        return instr->kind == Kind::Stage && suits_epilogue(kernel.stage(instr), accesses.of(kernel.stage(instr)));
    }

    /// The products that a step reads, if it might be their epilogue.
    Roots products_read_by(Instr* instr, const Effects& effects) {
        Roots found = effects.reads;
        std::erase_if(found, [&](Value root) { return !products.contains(root); });
        return !found.empty() && is_simple(instr) ? found : Roots();
    }

    bool follows(Instr* instr, const Effects& effects, const Instr* first, const Roots& sources) {
        return instr->operands == first->operands && meets(effects.reads, sources) && is_simple(instr);
    }

    /// Whether the library may well make the two in one go.
    bool share_left_factor(const Stage& first, const Stage& second) const {
        const auto left_of = [&](const Stage& sum) -> std::optional<std::tuple<Value, Positions, Scalar>> {
            const Factors factors(kernel, sum);
            const auto [left, type] = factors.narrow(factors.left);
            const auto [right, right_type] = factors.narrow(factors.right);
            if (left->kind != Kind::Load || right->kind != Kind::Load || type != right_type ||
                abi::size_of(type) != 2 || left->operands[1]->kind != Kind::Subscript)
                return std::nullopt;
            Positions indices;
            for (Value subscript : std::span(left->operands[1]->operands).subspan(1))
                indices.push_back(subscript->kind == Kind::Argument ? subscript->number : subscript->id);
            return std::tuple(left->operands[1]->operands[0], indices, type);
        };
        return first.extents() == second.extents() && left_of(first) && left_of(first) == left_of(second);
    }

    /// The step that makes another product with the same left factor, if the readers of the two come to meet.
    std::optional<size_t> find_partner(const Graph& graph, size_t first, Value product, const StepSet& done) {
        for (size_t other = 0; other < graph.size(); ++other) {
            const Instr* step = graph[other].instr;
            const Stage* sum = step->kind == Kind::Stage ? &kernel.stage(step) : nullptr;
            if (!sum || !sum->multiplies_matrices || result_of(*sum) == product || partners.contains(result_of(*sum)) ||
                !products.contains(result_of(*sum)) || (graph[other].after & ~done).any() ||
                !share_left_factor(*products.at(product), *sum))
                continue;
            std::array<Roots, 2> sources{Roots{product}, Roots{result_of(*sum)}};
            for (size_t k = first; k < graph.size(); ++k) {
                const auto& [instr, effects, after] = graph[k];
                const auto takes = [&](const Roots& own) { return follows(instr, effects, graph[first].instr, own); };
                if (std::ranges::all_of(sources, takes)) return other;
                for (Roots& own : sources)
                    if (takes(own)) own.insert(effects.writes.begin(), effects.writes.end());
            }
        }
        return std::nullopt;
    }

    std::vector<size_t> with_readers_together(const Graph& graph) {
        std::vector<size_t> order;
        StepSet done;
        for (size_t first = 0; first < graph.size(); ++first) {
            if (done[first]) continue;
            Roots sources = products_read_by(graph[first].instr, graph[first].effects);
            Value product = sources.size() == 1 ? *sources.begin() : nullptr;
            if (const auto other =
                    product && !partners.contains(product) ? find_partner(graph, first, product, done) : std::nullopt) {
                Value partner = partners[product] = result_of(kernel.stage(graph[*other].instr));
                partners[partner] = product;
                sources.insert(partner);
                if (!done[*other]) order.push_back(*other);
                done.set(*other);
            }
            const size_t end = sources.empty() ? first + 1 : graph.size();
            for (size_t k = first; k < end; ++k) {
                const auto& [instr, effects, after] = graph[k];
                if (done[k] || (after & ~done).any() ||
                    (k > first && !follows(instr, effects, graph[first].instr, sources)))
                    continue;
                order.push_back(k);
                done.set(k);
                sources.insert(effects.writes.begin(), effects.writes.end());
            }
        }
        return order;
    }

    /// Whether the later stage touches nothing of the earlier one's, but to read an element just where it was stored.
    bool can_follow(const Stage& earlier, const Stage& later) {
        for (const Access& first : accesses.of(earlier).list)
            for (const Access& second : accesses.of(later).list) {
                if (first.root != second.root || (!first.writes && !second.writes)) continue;
                const Instr* from = first.instr->operands[1];
                const Instr* to = second.instr->operands[1];
                const auto is_point = [](const Instr* position, const Stage& stage) {
                    return position->kind == Kind::Subscript &&
                           std::ranges::equal(std::span(position->operands).subspan(1), stage.indices);
                };
                if (second.writes || first.type != second.type || !is_point(from, earlier) || !is_point(to, later) ||
                    from->operands[0] != to->operands[0])
                    return false;
            }
        return true;
    }

    bool is_only_for(Value root, const Block& stages, ptrdiff_t others) const {
        const auto found = users.find(root);
        if (found == users.end()) return false;
        const auto is_other = [&](Instr* user) { return std::ranges::count(stages, user) == 0; };
        return std::ranges::count_if(found->second, is_other) == others;
    }

    /// Each element is loaded once, and one that only these stages read is not stored.
    Stage& joined(const Block& stages) {
        const Stage& last = kernel.stage(stages.back());
        Stage& stage = kernel.derive_stage(Stage::Role::Update, last.extents(), last);
        stage.name = last.name;
        std::map<std::pair<uint32_t, uint32_t>, Value> elements; // By the ids of a root and a position.
        b.inside(stage.instr->blocks[Stage::Body], [&] {
            for (Instr* instr : stages) {
                const Stage& part = kernel.stage(instr);
                stage.inlined.insert(stage.inlined.end(), part.inlined.begin(), part.inlined.end());
                if (&part != &last) stage.inlined.push_back(instr->where);
                Cloner cloner(b);
                for (size_t d = 0; d < part.indices.size(); ++d) cloner.copies[part.indices[d]] = stage.indices[d];
                cloner.intercept = [&](Cloner& self, const Instr* access) {
                    if (access->kind != Kind::Load && access->kind != Kind::Store) return false;
                    const std::pair place(access->operands[0]->id, self(access->operands[1])->id);
                    if (access->kind == Kind::Store) {
                        elements[place] = self(access->operands[2]);
                        return &part != &last && is_only_for(access->operands[0], stages, 0);
                    }
                    if (const auto found = elements.find(place);
                        found != elements.end() && found->second->type == access->type) {
                        self.copies[access] = found->second;
                        return true;
                    }
                    if (std::ranges::count(part.body(), access) == 0) return false;
                    elements[place] = self.copies[access] = self.copy_onto(access, self(access->operands));
                    return true;
                };
                cloner.copy(part.body());
            }
        });
        remove_dead_code(stage.instr->blocks[Stage::Body]);
        return stage;
    }

    /// Where a stage reads three products or more, two that it adds get a stage of their own.
    void add_in_pairs(Block& block) {
        Block rebuilt;
        b.inside(rebuilt, [&] {
            for (Instr* instr : block) {
                if (instr->kind != Kind::Stage)
                    for (Block& inner : instr->blocks) add_in_pairs(inner);
                else if (kernel.stage(instr).role == Stage::Role::Update)
                    add_first_pair(kernel.stage(instr));
                b.append(instr);
            }
        });
        block = std::move(rebuilt);
    }

    void add_first_pair(const Stage& reader) {
        const auto is_element = [&](const Instr* load) {
            return load->kind == Kind::Load && products.contains(load->operands[0]) &&
                   load->operands[1]->kind == Kind::Subscript && users.at(load->operands[0]).size() == 2 &&
                   std::ranges::equal(std::span(load->operands[1]->operands).subspan(1), reader.indices) &&
                   Layout::of(load->operands[1]->operands[0]).shape == reader.extents();
        };
        const auto sum = std::ranges::find_if(reader.body(), [&](const Instr* instr) {
            const Values& sides = instr->operands;
            return instr->is(Op::Add) && instr->type == Scalar::F32 && std::ranges::all_of(sides, is_element) &&
                   sum_of_two(reader, sides[0]->operands[0], sides[1]->operands[0]) == instr;
        });
        if (sum == reader.body().end() || std::ranges::count_if(reader.body(), is_element) < 3) return;
        b.where = reader.instr->where;
        Value memory = kernel.temporary(b, "sum of two products", reader.extents(), Scalar::F32);
        Stage& stage = kernel.derive_stage(Stage::Role::Update, reader.extents(), reader);
        b.inside(stage.instr->blocks[Stage::Body], [&] {
            Values sides;
            for (const Instr* load : (*sum)->operands)
                sides.push_back(
                    b.load(load->type, load->operands[0], subscript(b, load->operands[1]->operands[0], stage.indices)));
            b.store(memory->operands[0], subscript(b, memory, stage.indices), b.add(sides[0], sides[1]));
        });
        b.append(stage.instr);
        Block body;
        b.inside(body, [&] {
            Cloner cloner(b);
            cloner.intercept = [&](Cloner& self, const Instr* instr) {
                if (instr == *sum)
                    self.copies[instr] = b.load(Scalar::F32, memory->operands[0], subscript(b, memory, reader.indices));
                return instr == *sum;
            };
            cloner.copy(reader.body());
        });
        remove_dead_code(body);
        reader.instr->blocks[Stage::Body] = std::move(body);
    }

    void join_within(Block& block) {
        for (size_t first = 0; first < block.size(); ++first) {
            if (block[first]->kind != Kind::Stage) {
                for (Block& inner : block[first]->blocks) join_within(inner);
                continue;
            }
            const Effects own(kernel, block[first]);
            const Roots read = products_read_by(block[first], own);
            if (read.empty()) continue;
            Roots sources = read;
            const auto partner = partners.find(*read.begin());
            const bool is_pair = read.size() == 1 && partner != partners.end();
            if (is_pair) sources.insert(partner->second);
            sources.insert(own.writes.begin(), own.writes.end());
            Block stages{block[first]};
            for (size_t next = first + 1; next < block.size(); ++next) {
                const Effects effects(kernel, block[next]);
                if (!effects.is_step && !effects.is_barrier && !effects.asserts) continue;
                const auto precedes = [&](Instr* each) {
                    return can_follow(kernel.stage(each), kernel.stage(block[next]));
                };
                if (!follows(block[next], effects, stages[0], sources) || !std::ranges::all_of(stages, precedes)) break;
                stages.push_back(block[next]);
                sources.insert(effects.writes.begin(), effects.writes.end());
            }
            // The one other user is the product itself.
            if (stages.size() < 2 ||
                std::ranges::none_of(read, [&](Value root) { return is_only_for(root, stages, 1); }))
                continue;
            const Stage& stage = joined(stages);
            // An epilogue waits for its loads, so one that takes a second whole array is quicker as a launch of its
            // own.
            const auto loads_each = [&](const Access& access) {
                return !access.writes && std::cmp_equal(std::popcount(access.depends), stage.indices.size());
            };
            if (!suits_epilogue(stage, accesses.of(stage)) ||
                std::ranges::count_if(accesses.of(stage).list, loads_each) > (is_pair ? 2 : 1))
                continue;
            *std::ranges::find(block, stages.back()) = stage.instr;
            std::erase_if(block, [&](Instr* instr) { return std::ranges::count(stages, instr) != 0; });
            --first;
        }
    }
};

} // namespace

Users find_users(const Kernel& kernel) {
    Users users;
    note_users(kernel.host.body, nullptr, users);
    return users;
}

Instr* sum_of_two(const Stage& stage, Value first, Value second) {
    const auto loads = [](Value value, Value root) { return value->kind == Kind::Load && value->operands[0] == root; };
    Block uses;
    ir::walk(stage.body(), [&](Instr* instr) {
        if (std::ranges::any_of(instr->operands, [&](Value each) { return loads(each, first) || loads(each, second); }))
            uses.push_back(instr);
    });
    const auto adds = [&](Value root) {
        return std::ranges::any_of(uses[0]->operands, [&](Value each) { return loads(each, root); });
    };
    return first != second && uses.size() == 1 && uses[0]->is(Op::Add) && adds(first) && adds(second) ? uses[0]
                                                                                                      : nullptr;
}

bool suits_epilogue(const Stage& stage, const StageAccesses& own) {
    if (stage.role != Stage::Role::Update || stage.has_effects || stage.only_checks) return false;
    const Instr* last = stage.body().back();
    const auto is_apart = [&](const Access& access) {
        return !access.writes || access.instr == last ||
               (access.always && std::ranges::count(own.list, access.root, &Access::root) == 1);
    };
    return !own.has_loops && own.instructions <= most_epilogue_instructions &&
           own.host_values.size() <= most_epilogue_host_values && last->kind == Kind::Store &&
           last->operands[2]->type != Scalar::Bool && std::ranges::all_of(own.list, is_apart);
}

void join_readers(Kernel& kernel) {
    if (kernel.settings.fuse && !kernel.settings.target.traits().runs_on_host) Joiner(kernel).run();
}

} // namespace krn::array
