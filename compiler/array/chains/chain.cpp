#include "compiler/array/chains/chain.hpp"

#include "compiler/array/chains/rounding.hpp"
#include "compiler/array/dependences.hpp"

#include <algorithm>
#include <bit>
#include <fmt/format.h>
#include <utility>

namespace krn::array::chains {
namespace {

using Role = Member::Role;

/// Each makes the scores anew.
constexpr size_t most_sweeps = 6;
/// In instructions. Further steps run after the sweep.
constexpr size_t longest_finish = 150;

constexpr std::string_view other_reduction = "has a kind of reduction that a sweep does not make";

bool meet(const std::unordered_set<Value>& some, const std::unordered_set<Value>& others) {
    return std::ranges::any_of(some, [&](Value root) { return others.contains(root); });
}

/// The effects of several steps.
struct Steps {
    Block instrs;
    std::unordered_set<Value> reads;
    std::unordered_set<Value> writes;
    std::unordered_set<Value> values;
    bool checks = false;

    void add(Instr* instr, const Effects& effects) {
        instrs.push_back(instr);
        reads.insert(effects.reads.begin(), effects.reads.end());
        writes.insert(effects.writes.begin(), effects.writes.end());
        values.insert(instr);
        checks |= effects.checks;
    }
    bool must_precede(Instr* instr, const Effects& effects) const {
        const auto uses = [&](const Instr* user) {
            return std::ranges::any_of(user->operands, [&](Value operand) { return values.contains(operand); });
        };
        return meet(effects.reads, writes) || meet(effects.writes, writes) || meet(effects.writes, reads) ||
               (checks && effect_of(instr->kind) != Effect::None) || ir::contains({instr}, uses);
    }
};

class Reader {
public:
    Reader(Formulas& formulas, Builder& host, const Members& members, const Users& users, bool joins)
        : formulas(formulas), kernel(formulas.kernel), b(formulas.b), host(host), members(members), users(users),
          joins(joins) {}

    Chain read(std::span<Instr* const> steps) {
        const Stage& first = kernel.stage(steps[0]);
        type = first.left[0]->type;
        for (size_t d = 0; d < first.outer; ++d) chain.indices.push_back(formulas.index(first.extents()[d]));
        Block waiting;
        for (size_t left = members.size(); waiting.size() < steps.size();) {
            Instr* instr = steps[waiting.size()];
            const bool is_barrier = Effects(kernel, instr).is_barrier;
            if (is_barrier && left > 0) refuse(instr, "prints, returns or calls foreign code in the midst of it");
            if (is_barrier) break;
            left -= members.count(instr);
            places[instr] = waiting.size();
            waiting.push_back(instr);
        }
        while (!waiting.empty()) {
            close();
            waiting = fill_sweep(waiting);
        }
        for (Instr* instr : taken.instrs) chain.length = std::max(chain.length, places.at(instr) + 1);
        chain.after = later.instrs;
        for (Block* side : {&chain.before, &chain.after})
            std::erase_if(*side, [&](Instr* instr) { return places.at(instr) >= chain.length; });
        chain.as_written = taken.instrs;
        finish();
        return std::move(chain);
    }

private:
    /// An array whose element at these indices is a formula.
    struct Table {
        Value array;
        Values indices;
        Value value;
        bool has_scores;
    };
    struct Stored {
        size_t round;
        Instr* store;
        bool is_needed;
    };

    Formulas& formulas;
    Kernel& kernel;
    Builder& b;
    Builder& host;
    const Members& members;
    const Users& users;
    const bool joins;
    Chain chain;
    Scalar type = Scalar::F32;
    Steps taken;
    Steps later;
    bool is_open = false;
    size_t finish_length = 0;
    std::unordered_map<const Instr*, size_t> places; ///< Among the steps.
    std::unordered_map<Value, Table> tables;         ///< By their roots.
    Values scores;                                   ///< The roots that are never to have memory.
    std::unordered_set<Value> loaded;                ///< Roots that formulas read from memory.
    std::unordered_set<Value> written;               ///< By the open sweep.
    std::vector<Formulas::Guarded> checks;           ///< That no sweep has yet.
    std::vector<Stored> stores;

    [[noreturn]] void refuse(const Instr* instr, std::string_view what) const {
        throw Refusal{fmt::format("line {} {}", instr->where.line, what)};
    }

    Sweep& sweep() { return chain.rounds.back().sweep; }

    void close() {
        if (!std::exchange(is_open, false)) return;
        for (const auto& [load, formula] : sweep().results) {
            formulas.mark_result(load, false);
            loaded.insert(load->operands[0]);
        }
        std::erase_if(tables, [](const auto& each) { return !each.second.has_scores; });
        written.clear();
        finish_length = 0;
    }

    /// False if a sweep is open along another index.
    bool open(Value key) {
        if (is_open) return sweep().key == key;
        if (chain.rounds.size() == most_sweeps) throw Refusal{"it would make its scores too many times"};
        chain.rounds.push_back({Sweep(formulas, key, type)});
        return is_open = true;
    }

    /// Takes all that one sweep can, and gives the steps that must wait for the next.
    Block fill_sweep(const Block& steps) {
        Steps postponed;
        for (Instr* instr : steps) {
            const Effects effects(kernel, instr);
            const auto member = members.find(instr);
            const bool waits = later.must_precede(instr, effects);
            if (postponed.must_precede(instr, effects)) {
                postponed.add(instr, effects);
            } else if (member != members.end()) {
                if (waits && !is_open) run_later_steps();
                const bool fits = !(waits && is_open) && read_member(kernel.stage(instr), member->second, effects);
                (fits ? taken : postponed).add(instr, effects);
            } else if (!waits && instr->kind == Kind::Stage && absorb(kernel.stage(instr), effects)) {
                taken.add(instr, effects);
            } else if (waits || taken.must_precede(instr, effects)) {
                later.add(instr, effects);
            } else {
                chain.before.push_back(instr);
            }
        }
        if (postponed.instrs.size() == steps.size()) refuse(steps[0], "overwrites an array that it reads");
        return postponed.instrs;
    }

    /// A member needs steps that wait for earlier members, so those go between two sweeps.
    void run_later_steps() {
        for (Instr* instr : later.instrs) {
            if (instr->kind != Kind::Stage || chain.rounds.empty() || meet(Effects(kernel, instr).writes, loaded) ||
                (kernel.stage(instr).role != Stage::Role::Update && kernel.stage(instr).role != Stage::Role::Reduce))
                refuse(instr, "must run in the midst of it");
            chain.rounds.back().then.push_back(&kernel.stage(instr));
            taken.add(instr, Effects(kernel, instr));
        }
        later = {};
    }

    Values indices_for(const Stage& stage, const Axes& axes) {
        Values indices;
        for (size_t d = 0; d < axes.size(); ++d) {
            indices.push_back(axes[d] ? formulas.space.indices[*axes[d]] : formulas.index(stage.extents()[d]));
            chain.equal_sizes.emplace_back(formulas.extent(indices.back()), stage.extents()[d]);
        }
        return indices;
    }

    /// Reads a body. It gives nothing if that would load what the open sweep is yet to store.
    std::optional<Formulas::Body> read_body(const Stage& stage, const Values& indices, bool may_pick = false) {
        bool is_early = false;
        Formulas::Body body = formulas.read(stage.body(), stage.indices, indices, [&](Value load) -> Value {
            const auto found = tables.find(load->operands[0]);
            Value position = load->operands[1];
            if (found != tables.end() && position->kind == Kind::Subscript && load->type == found->second.value->type &&
                position->operands[0]->operands == found->second.array->operands) {
                const Table& table = found->second;
                Values subscripts(position->operands.begin() + 1, position->operands.end());
                if (subscripts == table.indices) return table.value;
                const auto key =
                    may_pick && table.has_scores ? std::ranges::find(table.indices, sweep().key) : table.indices.end();
                Value place =
                    key == table.indices.end() ? nullptr : std::exchange(subscripts[key - table.indices.begin()], *key);
                if (place && subscripts == table.indices) {
                    is_early |= ((formulas.depends(place) | formulas.depends(table.value)) & on_results) != 0;
                    if ((formulas.depends(place) & on_scores) == 0)
                        return is_early ? load : sweep().add_pick(formulas, table.value, place);
                }
            }
            if (std::ranges::count(scores, load->operands[0]) != 0)
                refuse(stage.instr, "reads its scores at other places");
            is_early |= written.contains(root_of(load->operands[0]));
            return nullptr;
        });
        return is_early ? std::nullopt : std::optional(std::move(body));
    }

    void accept(const Formulas::Body& body) {
        checks.insert(checks.end(), body.checks.begin(), body.checks.end());
        for (const Formulas::Guarded& load : body.loads) {
            chain.accesses.push_back(load);
            loaded.insert(root_of(load.instr->operands[0]));
        }
    }

    void give_checks() {
        sweep().checks.insert(sweep().checks.end(), checks.begin(), checks.end());
        checks.clear();
    }

    void define(const Instr* store, const Values& indices, Value value, bool has_scores) {
        tables[store->operands[0]] = {store->operands[1]->operands[0], indices, value, has_scores};
        if (has_scores) scores.push_back(store->operands[0]);
    }

    void add_store(Instr* store, bool is_needed) {
        stores.push_back({chain.rounds.size() - 1, store, is_needed});
        chain.accesses.push_back({store, b.boolean(true)});
        written.insert(root_of(store->operands[0]));
    }

    Instr* store_at(Value array, const Values& indices, Value value) {
        return kernel.host.create(Kind::Store, Scalar::Void, {array->operands[0], subscript(b, array, indices), value},
                                  b.where);
    }

    void add_scores(const Stage& stage, const Member& member, Values indices, const Formulas::Body& body) {
        const Instr* store = plain_store(stage);
        accept(body);
        if (loaded.contains(store->operands[0])) refuse(stage.instr, "overwrites an array that it reads");
        if (member.role == Role::Step) {
            define(store, indices, body.stores[0]->operands[2], true);
            return;
        }
        IndexSet depends = on_scores;
        for (Value index : chain.indices) depends |= bit_of(index);
        Scores product{formulas.unknown(type, depends), body.yielded[0], body.yielded[1], indices.back()};
        const auto with_scale = take_out_scale(product);
        const auto known = std::ranges::find_if(chain.products, [&](const Scores& other) {
            Substitution alike{formulas, {{product.depth, other.depth}}};
            return formulas.extent(product.depth) == formulas.extent(other.depth) &&
                   alike(product.left) == other.left && alike(product.right) == other.right;
        });
        Value score = known == chain.products.end() ? chain.products.emplace_back(product).score : known->score;
        if (chain.products.size() > most_products || stage.left[0]->type != type ||
            ((formulas.depends(product.left) | formulas.depends(product.right)) & on_scores) != 0)
            throw Refusal{"its products cannot be made together"};
        for (const auto& [op, scale] : with_scale) score = b.compute(op, {score, scale});
        indices.pop_back();
        define(store, indices, score, true);
    }

    /// Within the sum, a scale would keep 16-bit factors from the matrix unit, or join both in one. Gives what it took.
    std::vector<std::pair<Op, Value>> take_out_scale(Scores& product) {
        std::vector<std::pair<Op, Value>> scales;
        const auto strip = [&](Value factor) {
            const bool is_product = factor->is(Op::Mul);
            for (size_t k = 0; formulas.owns(factor) && k < (is_product ? 2U : factor->is(Op::Div) ? 1U : 0U); ++k) {
                if (formulas.depends(factor->operands[1 - k]) != 0) continue;
                scales.emplace_back(factor->op, factor->operands[1 - k]);
                return factor->operands[k];
            }
            return factor;
        };
        Value left = strip(product.left);
        Value right = strip(product.right);
        if (formulas.depends(left) == 0) std::swap(left, right);
        if (formulas.depends(right) == 0 && formulas.owns(left) && left->is(Op::Mul)) {
            scales.emplace_back(Op::Mul, right);
            std::tie(left, right) = std::pair(left->operands[0], left->operands[1]);
        } else if (scales.empty() || !narrowed(b, left) || !narrowed(b, right)) {
            return {};
        }
        product.left = left;
        product.right = right;
        for (const auto& [op, scale] : scales) chain.scales.push_back(scale);
        return scales;
    }

    Values terms_of(const Stage& stage, const Formulas::Body& body) {
        if (stage.operation == Operation::Custom || stage.ragged || (stage.sums_products && body.yielded.size() != 2))
            refuse(stage.instr, other_reduction);
        if (!stage.sums_products) return body.yielded;
        const Values& x = body.yielded[0]->operands;
        const Values& y = body.yielded[1]->operands;
        // A range leaves out both factors at once.
        if (body.yielded[0]->is(Op::Select) && body.yielded[1]->is(Op::Select) && x[0] == y[0] &&
            is_constant(x[2], 0) && is_constant(y[2], 0))
            return {b.select(x[0], b.mul(x[1], y[1]), x[2])};
        return {b.mul(body.yielded[0], body.yielded[1])};
    }

    bool add_reduction(const Stage& stage, const Member& member, const Values& indices, const Formulas::Body& body) {
        const Values outer(indices.begin(), indices.end() - 1);
        const Values terms = terms_of(stage, body);
        Block own;
        Values loads;
        for (Instr* instr : stage.instr->blocks[Stage::Finish]) {
            if (instr->kind != Kind::Store) continue;
            own.push_back(instr);
            Value position = subscript(b, instr->operands[1]->operands[0], outer);
            loads.push_back(b.pure(Kind::Load, instr->operands[2]->type, {instr->operands[0], position}));
        }
        const auto column = std::ranges::find(member.axes, false, &Axes::value_type::has_value);
        if (column != member.axes.end() && (!stage.sums_floats() || terms.size() != 1))
            refuse(stage.instr, other_reduction);
        if (!open(indices.back())) return false;
        if (column == member.axes.end()
                ? !sweep().add_reduction(formulas, stage, terms, loads)
                : !sweep().add_product(formulas, indices[column - member.axes.begin()], terms[0], loads[0]))
            return false;
        accept(body);
        give_checks();
        for (size_t k = 0; k < own.size(); ++k) {
            formulas.mark_result(loads[k], true);
            define(own[k], outer, loads[k], false);
            add_store(store_at(own[k]->operands[1]->operands[0], outer, loads[k]), false);
        }
        return true;
    }

    /// Takes a stage into the open sweep's finish, if it has one point for each row or each element of the product.
    bool finish_with(const Stage& stage, const Axes& axes, const Effects& effects, bool may_pick) {
        const bool reduces = stage.role == Stage::Role::Reduce;
        const Values indices = indices_for(stage, axes);
        const std::optional<Formulas::Body> body = read_body(stage, indices, may_pick);
        if (!body || meet(effects.writes, loaded) || meet(effects.writes, written)) return false;
        accept(*body);
        give_checks();
        for (Instr* store : body->stores) {
            const bool rereads = loaded.contains(root_of(store->operands[0]));
            if (plain_store(stage) && !rereads) define(store, indices, store->operands[2], false);
            add_store(store, rereads);
        }
        if (!reduces) return true;
        Values arrays;
        for (Value term : terms_of(stage, *body)) {
            arrays.push_back(kernel.temporary(host, "terms", extents_of(indices), term->type));
            add_store(store_at(arrays.back(), indices, term), true);
        }
        written.insert(effects.writes.begin(), effects.writes.end());
        chain.rounds.back().tallies.emplace_back(&stage, arrays);
        return true;
    }

    Values extents_of(Values indices) const {
        for (Value& index : indices) index = formulas.extent(index);
        return indices;
    }

    bool absorb(const Stage& stage, const Effects& effects) {
        if (!is_open || joins || stage.role != Stage::Role::Update || stage.has_effects || stage.only_checks)
            return false;
        Axes axes(stage.indices.size());
        size_t length = finish_length;
        ir::walk(stage.body(), [&](const Instr* instr) {
            ++length;
            const auto table = instr->kind == Kind::Load ? tables.find(instr->operands[0]) : tables.end();
            if (table == tables.end()) return;
            Axes dimensions;
            for (Value index : table->second.indices) dimensions.emplace_back(index->number);
            match_indices(stage, instr, dimensions, axes);
        });
        Axes wanted;
        for (Value index : chain.indices)
            if (index != sweep().key) wanted.emplace_back(index->number);
        if (sweep().column && axes.size() > wanted.size()) wanted.emplace_back(sweep().column->number);
        if (length > longest_finish || !std::ranges::is_permutation(axes, wanted)) return false;
        const size_t sizes = chain.equal_sizes.size();
        try {
            if (finish_with(stage, axes, effects, false)) {
                finish_length = length;
                return true;
            }
        } catch (const Refusal&) { // NOLINT(bugprone-empty-catch): it then runs after the chain.
        }
        chain.equal_sizes.resize(sizes);
        return false;
    }

    /// The sweep runs along the last index that the first product's right factor has to itself.
    void add_joint(const Formulas::Body& body) {
        accept(body);
        if (chain.products.size() < most_products) throw Refusal();
        Scores& first = chain.products[0];
        Substitution alike{formulas, {{chain.products[1].depth, first.depth}}};
        if (first.left != alike(chain.products[1].left) && first.left != alike(chain.products[1].right))
            std::swap(first.left, first.right);
        const IndexSet own = formulas.depends(first.right) & ~formulas.depends(first.left) & on_indices;
        const auto is_loaded = [&](const Instr* store) { return loaded.contains(root_of(store->operands[0])); };
        if ((first.left != alike(chain.products[1].left) && first.left != alike(chain.products[1].right)) || own == 0 ||
            std::ranges::any_of(body.stores, is_loaded))
            throw Refusal();
        open(formulas.space.indices[std::bit_width(own) - 1]);
        give_checks();
        sweep().score_stores = body.stores;
        for (Instr* store : body.stores) chain.accesses.push_back({store, b.boolean(true)});
    }

    /// False if the member must wait for a later sweep.
    bool read_member(const Stage& stage, const Member& member, const Effects& effects) {
        if (member.role == Role::Other || (member.role == Role::Joint && !joins))
            refuse(stage.instr, "needs its scores in memory");
        if (member.role == Role::Pick) {
            const auto is_missing = [&](Value index) { return std::ranges::count(member.axes, index->number) == 0; };
            return open(*std::ranges::find_if(chain.indices, is_missing)) &&
                   finish_with(stage, member.axes, effects, true);
        }
        const Values indices = indices_for(stage, member.axes);
        const std::optional<Formulas::Body> body = read_body(stage, indices);
        if (body && member.role == Role::Reduction) return add_reduction(stage, member, indices, *body);
        const auto uses_results = [&](Value factor) { return (formulas.depends(factor) & on_results) != 0; };
        if (!body || (member.role == Role::Product && std::ranges::any_of(body->yielded, uses_results))) return false;
        if (member.role == Role::Joint)
            add_joint(*body);
        else
            add_scores(stage, member, indices, *body);
        return true;
    }

    const Instr* outside_user(Value root) const {
        const Instr* first = nullptr;
        for (const Instr* user : users.at(root))
            if (!taken.values.contains(const_cast<Instr*>(user)) && (!first || user->id < first->id)) first = user;
        return first;
    }

    void finish() {
        for (Value root : scores)
            if (const Instr* user = outside_user(root)) refuse(user, "needs its scores in memory");
        give_checks();
        std::unordered_set<Value> reread;
        for (const Formulas::Guarded& access : chain.accesses)
            if (access.instr->kind == Kind::Load) reread.insert(root_of(access.instr->operands[0]));
        for (const Chain::Round& round : chain.rounds) {
            for (const Stage* stage : round.then) reread.merge(Effects(kernel, stage->instr).reads);
            for (const auto& [stage, arrays] : round.tallies)
                ir::walk(stage->instr->blocks[Stage::Finish], [&](const Instr* instr) {
                    if (instr->kind == Kind::Load) reread.insert(root_of(instr->operands[0]));
                });
        }
        for (const auto& [round, store, is_needed] : stores) {
            Value root = store->operands[0];
            // A formula for scores that was read while a row's result was open loads it in each later sweep.
            const bool may_be_in_scores =
                round + 1 < chain.rounds.size() && store->operands[1]->operands.size() <= chain.indices.size();
            if (is_needed || may_be_in_scores || reread.contains(root) || root->kind != Kind::Allocate ||
                outside_user(root))
                chain.rounds[round].sweep.stores.push_back(store);
        }
        close();
    }
};

} // namespace

Chain read_chain(Formulas& formulas, Builder& host, std::span<Instr* const> steps, const Members& members,
                 const Users& users, bool joins) {
    return Reader(formulas, host, members, users, joins).read(steps);
}

} // namespace krn::array::chains
