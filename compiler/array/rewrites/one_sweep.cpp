// A sum whose term factors about an earlier result of its row becomes a pivoted sum, which needs no such result, and a
// stage for the row that moves it there.
#include "compiler/array/rewrites/one_sweep.hpp"

#include "compiler/array/rewrites/pivots.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <set>

namespace krn::array {
namespace {

using Role = Stage::Role;

/// Bounds the search of a term, whose values may each be used many times.
constexpr int most_steps = 200;

/// The roots whose contents come too late for the sweep that the sum would join, each with its writer.
using LateRoots = std::unordered_map<Value, const Stage*>;

struct Product {
    std::vector<std::pair<Value, bool>> factors; ///< True for a divisor.
    bool negated = false;

    Value build(Builder& b, Cloner& cloner, Value start) const {
        for (const auto& [factor, divides] : factors)
            start = divides ? b.div(start, cloner(factor)) : times(b, start, cloner(factor));
        return negated ? b.compute(Op::Neg, {start}) : start;
    }
};

/// A sum's term as `weight * f(x, anchor) * finish`. The anchor and the finish are the same along the row, and only
/// they may be late.
class Term {
public:
    Term(const Stage& sum, const LateRoots& late_roots) : sum(sum), late_roots(late_roots) {}

    bool match() {
        if (!classify()) return false;
        for (Value factor : sum.body().back()->operands)
            if (!split(factor, false)) return false;
        if (cores.empty()) return match_ratios();
        for (Value ratio : ratios) {
            weight.factors.emplace_back(ratio->operands[0], false);
            finish.factors.emplace_back(ratio->operands[1], true);
        }
        if (cores.size() == 2) return match_square();
        if (cores.size() != 1 || (!cores[0]->is(Op::Exp) && !cores[0]->is(Op::Exp2))) return false;
        exponential = cores[0];
        return match_exponent(exponential->operands[0]);
    }

    /// Copies the early work of the sum's body, and yields a term of the pivoted sum.
    void build_term(Builder& b, Cloner& cloner) {
        for (const Instr* instr : sum.body())
            if (!late.contains(instr)) cloner.copy(instr);
        Value one = b.real(x->type, 1);
        Values term{cloner(x), weight.build(b, cloner, one)};
        if (exponential) {
            Value signed_rate = rate.build(b, cloner, one);
            term[0] = with_sign(b, term[0], signed_rate);
            term.push_back(b.compute(Op::Abs, {signed_rate}));
        }
        pivoted = exponential     ? sum_of_exponentials(exponential, term[2])
                  : cores.empty() ? sum_of_ratios(x->type, ratios.size())
                                  : sum_of_squares(x->type);
        b.emit(Kind::Yield, Scalar::Void, term);
    }

    /// Copies what is the same along the row, checks and all, and gives the sum.
    Value build_result(Builder& b, Cloner& cloner, const Values& part) const {
        for (const Instr* instr : sum.body())
            if (!moving.contains(instr)) cloner.copy(instr);
        Value to = is_added ? b.compute(Op::Neg, {cloner(anchor)}) : cloner(anchor);
        if (exponential) to = with_sign(b, to, rate.build(b, cloner, b.real(x->type, 1)));
        return finish.build(b, cloner, pivoted->at_anchor(b, part, to));
    }

    std::shared_ptr<const PivotedSum> pivoted; ///< Set by `build_term`.

private:
    const Stage& sum;
    const LateRoots& late_roots;
    std::unordered_set<const Instr*> late;
    std::unordered_set<const Instr*> moving; ///< All that may change along the row.
    int steps = most_steps;

    Values cores;  ///< The factors that are late and moving.
    Values ratios; ///< Those of them that are `x / anchor`.
    Product weight, finish, rate;
    Value x = nullptr;
    Value anchor = nullptr;
    bool is_added = false; ///< The term has `x + anchor`.
    const Instr* exponential = nullptr;

    static Value with_sign(Builder& b, Value value, Value sign) {
        return times(b, value, b.compute(Op::Copysign, {b.real(value->type, 1), sign}));
    }

    /// Fails if anything but arithmetic at the top of the body uses a late value.
    bool classify() {
        moving.insert(sum.indices.begin() + static_cast<ptrdiff_t>(sum.outer), sum.indices.end());
        const auto uses = [](const Instr* instr, const std::unordered_set<const Instr*>& set) {
            return std::ranges::any_of(instr->operands, [&](Value operand) { return set.contains(operand); });
        };
        const auto is_late = [&](const Instr* instr) {
            return uses(instr, late) || (instr->kind == Kind::Load && late_roots.contains(instr->operands[0]));
        };
        for (Instr* instr : sum.body()) {
            const Kind kind = instr->kind;
            if (uses(instr, moving) || (kind != Kind::Compute && kind != Kind::Load && kind != Kind::Check))
                moving.insert(instr);
            if (!ir::contains({instr}, is_late)) continue;
            if (kind != Kind::Compute && kind != Kind::Yield && (kind != Kind::Load || moving.contains(instr)))
                return false;
            late.insert(instr);
        }
        return true;
    }

    bool is_x(Value value) const { return !late.contains(value); }
    bool is_anchor(Value value) const { return late.contains(value) && !moving.contains(value); }

    bool split(Value value, bool divides) {
        if (--steps < 0) return false;
        const Values& operands = value->operands;
        if (!late.contains(value)) {
            weight.factors.emplace_back(value, divides);
        } else if (!moving.contains(value)) {
            finish.factors.emplace_back(value, divides);
        } else if (divides) {
            return false;
        } else if (value->is(Op::Div) && is_x(operands[0]) && is_anchor(operands[1])) {
            ratios.push_back(value);
        } else if (value->is(Op::Mul) || value->is(Op::Div)) {
            return split(operands[0], false) && split(operands[1], value->is(Op::Div));
        } else if (value->is(Op::Neg)) {
            finish.negated = !finish.negated;
            return split(operands[0], false);
        } else {
            cores.push_back(value);
        }
        return true;
    }

    /// Two loads of one place are equal, since the body stores nothing.
    bool are_equal(Value a, Value b) {
        if (a == b) return true;
        return --steps >= 0 && (a->kind == Kind::Compute || a->kind == Kind::Load) && a->kind == b->kind &&
               a->op == b->op && a->type == b->type &&
               std::ranges::equal(a->operands, b->operands, [&](Value p, Value q) { return are_equal(p, q); });
    }

    bool match_difference(Value value) {
        is_added = value->is(Op::Add);
        if (!is_added && !value->is(Op::Sub)) return false;
        const bool is_reversed = is_anchor(value->operands[0]);
        x = value->operands[is_reversed ? 1 : 0];
        anchor = value->operands[is_reversed ? 0 : 1];
        rate.negated ^= is_reversed && !is_added;
        return is_x(x) && is_anchor(anchor);
    }

    bool match_exponent(Value value) {
        const Values& operands = value->operands;
        if (--steps < 0) return false;
        if (value->is(Op::Neg)) {
            rate.negated = !rate.negated;
            return match_exponent(operands[0]);
        }
        if (!value->is(Op::Mul) && !value->is(Op::Div)) return match_difference(value);
        const bool is_first = value->is(Op::Mul) && !late.contains(operands[0]);
        Value scale = operands[is_first ? 0 : 1];
        rate.factors.emplace_back(scale, value->is(Op::Div));
        return !late.contains(scale) && !moving.contains(scale) && match_exponent(operands[is_first ? 1 : 0]);
    }

    /// Weights of both signs could cancel, and so leave no good pivot.
    bool match_square() {
        if (std::ranges::any_of(weight.factors, [&](const auto& each) { return moving.contains(each.first); }))
            return false;
        finish.factors.insert(finish.factors.end(), weight.factors.begin(), weight.factors.end());
        weight = {};
        return are_equal(cores[0], cores[1]) && match_difference(cores[0]);
    }

    /// Only a maximum is 0 just when every term is.
    bool match_ratios() {
        if (ratios.empty()) return false;
        x = ratios[0]->operands[0];
        anchor = ratios[0]->operands[1];
        const auto writer = anchor->kind == Kind::Load ? late_roots.find(anchor->operands[0]) : late_roots.end();
        return writer != late_roots.end() && ratios.size() > 1 &&
               std::ranges::all_of(ratios, [&](Value ratio) { return are_equal(ratio, ratios[0]); }) &&
               writer->second->operation == Operation::Max;
    }
};

class Rewriter {
public:
    Rewriter(Kernel& kernel, Builder& b, const Stage& sum, Term& term)
        : kernel(kernel), b(b), sum(sum), term(term), type(sum.left[0]->type),
          shape(sum.extents().begin(), sum.extents().begin() + static_cast<ptrdiff_t>(sum.outer)) {}

    const Stage& pivoted_sum() {
        Stage& stage = derive(Role::Reduce);
        for (size_t d = sum.outer; d < sum.indices.size(); ++d) kernel.add_index(stage, sum.extents()[d]);
        std::vector<Block>& blocks = stage.instr->blocks;
        b.inside(blocks[Stage::Body], [&] {
            Cloner cloner = cloner_into(stage);
            term.build_term(b, cloner);
        });
        remove_dead_code(blocks[Stage::Body]);
        b.where = sum.instr->where;
        const std::shared_ptr<const PivotedSum> pivoted = term.pivoted;
        stage.total_of = [pivoted](Builder& into, std::span<const Values> terms) {
            return pivoted->total_of(into, terms);
        };
        const Values identity = pivoted->identity(b);
        for (size_t k = 0; k < identity.size(); ++k) {
            stage.instr->results.push_back(type);
            stage.left.push_back(kernel.argument(type));
            stage.right.push_back(kernel.argument(type));
            parts.push_back(temporary());
        }
        b.inside(blocks[Stage::Identity], [&] { b.emit(Kind::Yield, Scalar::Void, identity); });
        b.inside(blocks[Stage::Combine],
                 [&] { b.emit(Kind::Yield, Scalar::Void, pivoted->join(b, stage.left, stage.right)); });
        b.inside(blocks[Stage::Finish], [&] {
            for (size_t k = 0; k < parts.size(); ++k)
                b.store(parts[k], dense_index(b, shape, stage.indices), stage.left[k]);
        });
        return stage;
    }

    const Stage& move_to_anchor() {
        Stage& stage = derive(Role::Update);
        b.inside(stage.instr->blocks[Stage::Body], [&] {
            Values part;
            for (Value root : parts) part.push_back(b.load(type, root, dense_index(b, shape, stage.indices)));
            Cloner cloner = cloner_into(stage);
            Value result = term.build_result(b, cloner, part);
            cloner.copies[sum.left[0]] = result;
            cloner.copy(sum.instr->blocks[Stage::Finish]);
        });
        remove_dead_code(stage.instr->blocks[Stage::Body]);
        return stage;
    }

private:
    Kernel& kernel;
    Builder& b;
    const Stage& sum;
    Term& term;
    const Scalar type;
    const Values shape;
    Values parts;

    Stage& derive(Role role) {
        Stage& stage = kernel.derive_stage(role, shape, sum);
        stage.name = sum.name;
        stage.inlined = sum.inlined;
        return stage;
    }

    Cloner cloner_into(const Stage& stage) {
        Cloner cloner(b);
        for (size_t d = 0; d < stage.indices.size(); ++d) cloner.copies[sum.indices[d]] = stage.indices[d];
        return cloner;
    }

    Value temporary() {
        b.product(shape); // Its span must be computed here, wherever its Allocate goes.
        Block nowhere;
        Value root = nullptr;
        b.inside(nowhere, [&] { root = kernel.allocate(b, sum.name, shape, abi::size_of(type), abi::size_of(type)); });
        kernel.roots.at(root).in_registers = true;
        return root;
    }
};

bool sums_one_float(const Stage& stage) {
    return stage.sums_floats() && stage.left.size() == 1 && abi::size_of(stage.left[0]->type) >= 4;
}

LateRoots late_for(Accesses& accesses, std::span<const Fusion::Member> earlier, unsigned phase) {
    LateRoots roots;
    for (const Fusion::Member& member : earlier)
        if (member.phase + (member.stage->role == Role::Reduce) > phase)
            for (const Access& access : accesses.of(*member.stage).list)
                if (access.writes) roots[access.root] = member.stage;
    return roots;
}

size_t count_sweeps(const Fusion& group) {
    std::set<unsigned> phases;
    for (const Fusion::Member& member : group.members)
        if (group.sweeps(*member.stage)) phases.insert(member.phase);
    return phases.size();
}

/// An element that has no memory lasts only for its own sweep.
bool loses_elements(const Kernel& kernel, Accesses& accesses, const Fusion& group) {
    std::unordered_map<Value, unsigned> made_in;
    for (const auto& [stage, phase] : group.members) {
        for (const Access& access : accesses.of(*stage).list) {
            if (!kernel.roots.at(access.root).in_registers || !group.sweeps(*stage)) continue;
            if (access.writes && stage->role != Role::Reduce) made_in[access.root] = phase;
            if (made_in.contains(access.root) && made_in.at(access.root) != phase) return true;
        }
    }
    return false;
}

} // namespace

std::optional<Fusion> in_fewer_sweeps(Kernel& kernel, Builder& b, Accesses& accesses, const Fusion& group) {
    const abi::FloatMode floats = kernel.settings.floats;
    if (floats == abi::FloatMode::Strict || floats == abi::FloatMode::Portable) return {};
    if (!group.reduces() || !kernel.settings.optimise) return {};
    std::vector<const Stage*> stages;
    for (size_t k = 0; k < group.members.size(); ++k) {
        const Stage& stage = *stages.emplace_back(group.members[k].stage);
        for (unsigned phase = 0; phase < group.members[k].phase && sums_one_float(stage); ++phase) {
            const LateRoots late = late_for(accesses, std::span(group.members).first(k), phase);
            Term term(stage, late);
            if (!term.match()) continue;
            Rewriter rewriter(kernel, b, stage, term);
            stages.back() = &rewriter.pivoted_sum();
            stages.push_back(&rewriter.move_to_anchor());
            break;
        }
    }
    if (stages.size() == group.members.size()) return {};
    Fusion fusion(accesses);
    if (!std::ranges::all_of(stages, [&](const Stage* stage) { return fusion.add(*stage); })) return {};
    if (count_sweeps(fusion) >= count_sweeps(group) || loses_elements(kernel, accesses, fusion)) return {};
    return fusion;
}

} // namespace krn::array
