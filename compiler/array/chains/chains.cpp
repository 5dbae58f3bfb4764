#include "compiler/array/chains/chains.hpp"

#include "compiler/array/chains/chain.hpp"
#include "compiler/array/chains/operands.hpp"
#include "runtime/abi/features.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <numeric>

namespace krn::array::chains {
namespace {

/// How far past a product its chain is looked for, in the host's instructions.
constexpr size_t longest_chain = 1000;
/// A row of an operand must fit in the library's blocks.
constexpr int64_t longest_line = 256;
constexpr int64_t longest_line_bytes = 512;
constexpr int64_t shortest_block = 64;
/// With less, the blocks would be mostly padding.
constexpr int64_t least_keys = 16;
constexpr int64_t least_side = 4;
/// Where a chain is no quicker than its steps, it is taken only to save an array of at least this many scores.
constexpr int64_t many_scores_for_cores = int64_t{1} << 22;
constexpr int64_t many_scores_for_units = int64_t{1} << 24;
constexpr int64_t many_scores = int64_t{1} << 30;
/// With no matrix unit, making a score of more terms again takes longer than storing it.
constexpr int64_t cheap_depth = 32;
/// A longer running sum would gain too much error.
constexpr int64_t greatest_depth = 1 << 14;
/// A thread's registers hold the sums of both twins.
constexpr int64_t longest_twin_line = 128;
constexpr int64_t least_twin_side = 256;
constexpr int64_t least_twin_rows = 8192;
constexpr int64_t most_twin_keys = 1 << 16;

constexpr std::string_view meaning = "the sizes suit a chain, and its subscripts are in range";

class Writer {
public:
    Writer(Formulas& formulas, Builder& host, const CallSweep& call_sweep)
        : formulas(formulas), kernel(formulas.kernel), host(host), call_sweep(call_sweep),
          has_cores(kernel.settings.target.traits().runs_on_host),
          has_teams(abi::has_team_products(kernel.settings.target)) {}

    void write(Chain chain) {
        if (has_teams) bring_twins_together(chain);
        const Stage& first = kernel.stage(chain.as_written[0]);
        for (Instr* instr : chain.before) host.append(instr);
        host.where = first.instr->where;
        std::vector<Formulas::Guarded> checks;
        for (const Chain::Round& round : chain.rounds)
            checks.insert(checks.end(), round.sweep.checks.begin(), round.sweep.checks.end());
        const Safety safety(formulas, host, chain.accesses, checks);
        Value conditions = safety.conditions;
        for (const auto& [size, other] : chain.equal_sizes) conditions = host.both(conditions, host.eq(size, other));
        for (Value scale : chain.scales)
            conditions =
                host.both(conditions, is_moderate(host, host.compute(Op::Abs, {on_host(formulas, host, scale)})));
        std::vector<SweepCall> calls;
        for (const Chain::Round& round : chain.rounds) {
            for (const auto& [load, formula] : round.sweep.results) formulas.mark_result(load, true);
            calls.push_back(describe_sweep(formulas, host, safety, round.sweep, chain.indices, chain.products,
                                           chain.rounds.size() == 1));
            for (const auto& [load, formula] : round.sweep.results) formulas.mark_result(load, false);
            conditions = host.both(conditions,
                                   host.both(calls.back().conditions, suits(calls.back(), chain.rounds.size() == 1)));
        }
        if (conditions->integer() == 0) throw Refusal{"its sizes do not suit the library"};
        host.branch(
            conditions,
            [&] {
                for (size_t k = 0; k < calls.size(); ++k) {
                    const auto write_from = [&](SweepCall& call) {
                        for (Instr* check : call.other_checks) write_check(check, safety, first);
                        host.where = first.instr->where;
                        write_call(call);
                    };
                    if (std::optional<SweepCall> twins = describe_twins(chain, safety, k)) {
                        host.branch(
                            host.both(twins->conditions, suits_twins(*twins)), [&] { write_from(*twins); },
                            [&] {
                                write_from(calls[k]);
                                write_from(calls[k + 1]);
                            });
                        ++k;
                    } else {
                        write_from(calls[k]);
                    }
                    for (const auto& [stage, arrays] : chain.rounds[k].tallies) write_copy(*stage, arrays);
                    for (const Stage* stage : chain.rounds[k].then) write_copy(*stage, {});
                }
            },
            [&] {
                for (Instr* instr : chain.as_written) host.append(instr);
            },
            std::string(meaning));
        for (Instr* instr : chain.after) host.append(instr);
    }

private:
    Formulas& formulas;
    Kernel& kernel;
    Builder& host;
    const CallSweep& call_sweep;
    const bool has_cores;
    const bool has_teams;

    int64_t longest(Scalar type) const {
        return has_cores ? longest_line : std::min<int64_t>(longest_line, longest_line_bytes / abi::size_of(type));
    }
    Value at_most(Value size, int64_t limit) { return host.le(size, host.i64(limit)); }
    Value at_least(Value size, int64_t limit) { return host.le(host.i64(limit), size); }

    Value suits(const SweepCall& call, bool is_alone) {
        const bool on_units = !has_cores && abi::size_of(call.factor) == 2;
        const bool has_values = call.width->integer() != 0;
        // On a matrix unit, even one row is done as soon as its keys and values have arrived.
        const bool takes_one_row = on_units && has_values && call.generics.at("PIVOTS") == "true";
        Value holds = host.both(
            host.both(at_least(call.keys, least_keys), at_least(call.depth, least_side)),
            host.both(at_least(call.rows, takes_one_row ? 1 : least_side), at_most(call.width, longest(call.value))));
        // The counts are each below 2^30.
        Value scores = host.mul(host.min(host.mul(call.batches, call.rows), host.i64(many_scores)), call.keys);
        const bool is_quick = on_units && has_teams && !call.stores_scores && call.generics.at("CHECKS") == "false";
        Value are_many = at_least(scores, has_cores  ? many_scores_for_cores
                                          : is_quick ? many_scores_for_units
                                                     : many_scores);
        // A GPU's own products are far quicker than a long one here, and a joined pair saves little memory.
        const bool rivals_products = has_cores || is_quick;
        if (call.stores_scores && !rivals_products) are_many = host.boolean(false);
        Value gains =
            at_most(call.depth, is_quick || (is_alone && !call.stores_scores) ? longest(call.factor) : cheap_depth);
        Value fits =
            at_most(call.depth, !has_values && is_alone && rivals_products ? greatest_depth : longest(call.factor));
        return host.both(holds, host.both(fits, host.either(gains, are_many)));
    }

    /// Whether a later round's sweep could as well come before those from `first` on.
    bool may_pass(const Chain& chain, size_t first, size_t later) {
        return std::all_of(&chain.rounds[first], &chain.rounds[later], [&](const Chain::Round& round) {
            return round.tallies.empty() && round.then.empty() &&
                   are_independent(formulas, round.sweep, chain.rounds[later].sweep, chain.products);
        });
    }

    void bring_twins_together(Chain& chain) {
        std::vector<Chain::Round>& rounds = chain.rounds;
        for (size_t k = 0; k < rounds.size(); ++k) {
            for (size_t later = k + 1; later < rounds.size(); ++later) {
                if (!rounds[later].tallies.empty() || !rounds[later].then.empty() ||
                    !twins_of(rounds[k].sweep, rounds[later].sweep) || !may_pass(chain, k, later))
                    continue;
                std::rotate(&rounds[++k], &rounds[later], &rounds[later] + 1);
                break;
            }
        }
    }

    /// One call for this round and the next, if Hopper can make both their second products from the same scores.
    std::optional<SweepCall> describe_twins(const Chain& chain, const Safety& safety, size_t k) {
        if (!has_teams || k + 1 == chain.rounds.size() || !may_pass(chain, k, k + 1)) return std::nullopt;
        const std::optional<Sweep> both = twins_of(chain.rounds[k].sweep, chain.rounds[k + 1].sweep);
        if (!both) return std::nullopt;
        std::optional<SweepCall> call;
        for (const auto& [load, formula] : both->results) formulas.mark_result(load, true);
        try {
            call = describe_sweep(formulas, host, safety, *both, chain.indices, chain.products, false);
        } catch (const Refusal&) { // NOLINT(bugprone-empty-catch): the two then run apart.
        }
        for (const auto& [load, formula] : both->results) formulas.mark_result(load, false);
        return call;
    }

    /// Their keys are never cut into pieces, so the rows alone must fill the device.
    Value suits_twins(const SweepCall& call) {
        const std::array holds{at_most(host.max(call.depth, call.width), longest_twin_line),
                               at_least(host.min(call.rows, call.keys), least_twin_side),
                               at_most(call.keys, most_twin_keys),
                               at_least(host.mul(call.batches, call.rows), least_twin_rows)};
        return std::accumulate(holds.begin(), holds.end(), host.boolean(true), std::bind_front(&Builder::both, &host));
    }

    /// The library's blocks have constant sizes, so each class of sizes has its own instance.
    void write_call(SweepCall& call) {
        const bool are_twins = call.second_products > 1;
        const std::array limits = are_twins ? std::array{longest_twin_line, longest_twin_line}
                                            : std::array{longest(call.factor), longest(call.value)};
        const auto in_blocks = [&](int64_t depth, int64_t width, bool is_deep) {
            call.generics["DEPTH"] = std::to_string(depth);
            call.generics["WIDTH"] = std::to_string(width);
            if (!are_twins) call.generics["DEEP"] = is_deep ? "true" : "false";
            call_sweep(host, formulas, call);
        };
        const std::function<void(int64_t)> from = [&](int64_t size) {
            const auto padded = [&](Value length, int64_t limit) {
                return length->integer() ? (*length->integer() + 15) / 16 * 16 : std::min(size, limit);
            };
            const int64_t depth = padded(call.depth, limits[0]);
            const int64_t width = padded(call.width, limits[1]);
            const bool is_last =
                (call.depth->integer() || size >= limits[0]) && (call.width->integer() || size >= limits[1]);
            host.branch(
                is_last ? host.boolean(true) : host.both(at_most(call.depth, depth), at_most(call.width, width)),
                [&] { in_blocks(depth, width, false); }, [&] { from(2 * size); });
        };
        host.branch(
            call.width->integer() == 0 && (has_cores || has_teams) ? at_most(call.depth, limits[0])
                                                                   : host.boolean(true),
            [&] { from(has_cores ? longest_line : shortest_block); },
            [&] { in_blocks(has_cores ? longest_line : limits[0] / 4, 0, true); });
    }

    void write_check(Instr* check, const Safety& safety, const Stage& from) {
        Stage& stage = kernel.derive_stage(Stage::Role::Update, {}, from);
        stage.instr->where = check->where;
        stage.only_checks = true;
        Cloner cloner(host);
        for (Value index : formulas.space.indices)
            cloner.copies[index] = (formulas.depends(check->operands[0]) & bit_of(index)) != 0
                                       ? kernel.add_index(stage, formulas.extent(index))
                                       : host.i64(0);
        stage.outer = stage.indices.size();
        Substitution safe{formulas, {}, [&](Substitution& self, Value value) { return safety.position(self, value); }};
        host.inside(stage.instr->blocks[Stage::Body], [&] { formulas.write(cloner, safe(check)); });
        host.append(stage.instr);
    }

    /// If there are `terms`, the copy reduces their elements.
    void write_copy(const Stage& original, const Values& terms) {
        Stage& stage = kernel.derive_stage(original.role, original.extents(), original);
        Instr* instr = stage.instr;
        const Values indices = stage.indices;
        stage = original;
        stage.instr = instr;
        stage.indices = indices;
        instr->results = original.instr->results;
        Cloner cloner(host);
        for (size_t d = 0; d < indices.size(); ++d) cloner.copies[original.indices[d]] = indices[d];
        for (Values* side : {&stage.left, &stage.right})
            for (Value& partial : *side) partial = cloner.copies[partial] = kernel.argument(partial->type);
        if (!terms.empty()) stage.sums_products = stage.multiplies_matrices = false;
        for (size_t part = 0; part < instr->blocks.size(); ++part) {
            host.inside(instr->blocks[part], [&] {
                cloner.yielded.clear();
                if (part != Stage::Body || terms.empty()) cloner.copy(original.instr->blocks[part]);
                for (size_t k = 0; part == Stage::Body && k < terms.size(); ++k)
                    cloner.yielded.push_back(
                        host.load(instr->results[k], terms[k]->operands[0], subscript(host, terms[k], indices)));
                if (!cloner.yielded.empty()) host.emit(Kind::Yield, Scalar::Void, cloner.yielded);
            });
        }
        host.append(instr);
    }
};

class Chooser {
public:
    Chooser(Kernel& kernel, const CallSweep& call_sweep)
        : kernel(kernel), call_sweep(call_sweep), users(users_of(kernel)) {}

    void rebuild(Block& block, bool only_joins) {
        for (size_t at = 0; at < block.size();) {
            Instr* instr = block[at];
            const bool is_new = instr->kind == Kind::Stage && tried.emplace(instr, only_joins).second;
            // What a chain has moved before itself comes next.
            if (is_new && may_start_chain(kernel, kernel.stage(instr)) && start(block, at, only_joins)) continue;
            const auto branch = made.find(instr);
            // Where a chain is not taken, two of its products may still share a launch.
            if (branch != made.end() && branch->second) rebuild(instr->blocks[1], true);
            if (branch == made.end() && instr->kind != Kind::Stage)
                for (Block& inner : instr->blocks) rebuild(inner, only_joins);
            ++at;
        }
    }

    /// Where the sizes are constant no stages remain as written, and so nothing uses their temporaries.
    void drop_temporaries(Block& block, const Users& remaining) const {
        std::erase_if(block, [&](Instr* instr) {
            Value root = instr->kind == Kind::Array ? instr->operands[0] : instr;
            return users.contains(root) && !remaining.contains(root);
        });
        for (Instr* instr : block)
            for (Block& inner : instr->blocks)
                if (instr->kind != Kind::Stage) drop_temporaries(inner, remaining);
    }

private:
    Kernel& kernel;
    const CallSweep& call_sweep;
    const Users users;
    std::set<std::pair<const Instr*, bool>> tried;
    std::unordered_map<const Instr*, bool> made; ///< Whether each is a chain's branch.

    bool start(Block& block, size_t at, bool only_joins) {
        const auto steps = std::span(block).subspan(at, std::min(block.size() - at, longest_chain));
        const Members members = find_members(kernel, steps);
        const auto reduces = [](const auto& each) { return each.second.role == Member::Role::Reduction; };
        if (!only_joins && std::ranges::any_of(members, reduces) && take(block, steps, members, false)) return true;
        const Members joint = find_joint(kernel, steps, members);
        return !joint.empty() && take(block, steps, joint, true);
    }

    bool take(Block& block, std::span<Instr* const> steps, const Members& members, bool joins) {
        Stage space{.instr = kernel.host.create(Kind::Stage, Scalar::Void)};
        space.instr->blocks.resize(1);
        Builder b(kernel.host);
        Builder host(kernel.host);
        Block replacement;
        size_t length = 0;
        host.where = steps[0]->where;
        try {
            b.inside(space.instr->blocks[Stage::Body], [&] {
                host.inside(replacement, [&] {
                    Formulas formulas(kernel, b, space);
                    const Chain chain = read_chain(formulas, host, steps, members, users, joins);
                    Writer(formulas, host, call_sweep).write(chain);
                    length = chain.length;
                });
            });
        } catch (const Refusal& refusal) {
            // Nobody looks for a chain in other sums of products, such as distances.
            if (!kernel.stage(steps[0]).multiplies_matrices) return false;
            for (const auto& [instr, member] : members)
                if (Stage& stage = kernel.stage(instr); stage.note.empty() && member.role == Member::Role::Reduction)
                    stage.note = "not one chain with the product before it: " + refusal.reason;
            return false;
        }
        for (Instr* instr : replacement)
            if (instr->id > space.instr->id) made[instr] = !joins && instr->kind == Kind::If && instr->text == meaning;
        const auto first = block.begin() + (steps.data() - block.data());
        block.insert(block.erase(first, first + static_cast<ptrdiff_t>(length)), replacement.begin(),
                     replacement.end());
        return true;
    }
};

} // namespace

void choose_chains(Kernel& kernel, const CallSweep& call_sweep) {
    const abi::Settings& settings = kernel.settings;
    if (!settings.optimise || !settings.fuse || settings.sanitize || settings.trap_nan ||
        settings.floats == abi::FloatMode::Strict || settings.floats == abi::FloatMode::Portable ||
        std::ranges::none_of(kernel.stages, &Stage::sums_products))
        return;
    Chooser chooser(kernel, call_sweep);
    chooser.rebuild(kernel.host.body, false);
    chooser.drop_temporaries(kernel.host.body, users_of(kernel));
}

} // namespace krn::array::chains
