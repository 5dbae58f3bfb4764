#include "compiler/array/chains/routines.hpp"

#include "compiler/array/chains/frame.hpp"
#include "compiler/array/chains/masks.hpp"
#include "compiler/array/chains/operands.hpp"
#include "compiler/array/chains/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <fmt/format.h>

namespace krn::array::chains {
namespace {

/// As in std.chain.
constexpr int64_t empty_block = 0;
constexpr int64_t partial_block = 1;
constexpr int64_t full_block = 2;
constexpr int64_t values_operand = 4;
constexpr int64_t aligned_results = 1 << 12;
constexpr int64_t result_run = 8;

/// The library repeats a routine for each element that a thread holds, and each value of the host's is an argument.
constexpr ptrdiff_t longest_routine = 400;
constexpr size_t most_captured = 300;

Typed scalar(Value value) { return {abi::DataType::of(value->type), {value}}; }

std::vector<Typed> scalars(const Values& values) {
    std::vector<Typed> all;
    for (Value value : values) all.push_back(scalar(value));
    return all;
}

Typed record(const std::string& name, const Values& leaves, const std::vector<std::string>& fields = {}) {
    abi::DataType type{.kind = abi::DataType::Kind::Struct, .name = name};
    for (size_t k = 0; k < leaves.size(); ++k) {
        const uint64_t size = abi::size_of(leaves[k]->type);
        const uint64_t offset = (type.size + size - 1) / size * size;
        type.fields.push_back(
            {fields.empty() ? fmt::format("f{}", k) : fields[k], offset, abi::DataType::of(leaves[k]->type)});
        type.size = offset + size;
        type.alignment = std::max(type.alignment, size);
    }
    type.size = (type.size + type.alignment - 1) / type.alignment * type.alignment;
    return {type, leaves};
}

class Describer {
public:
    Describer(Formulas& formulas, Builder& host, const Safety& safety, Sweep given, const Values& indices,
              const std::vector<Scores>& all)
        : formulas(formulas), b(formulas.b), host(host), safety(safety), sweep(std::move(given)),
          frame(formulas, host, sweep.key) {
        Values used;
        for (const Sweep::Leaf& leaf : sweep.leaves) used.push_back(leaf.term);
        if (sweep.weight) used.push_back(sweep.weight);
        if (sweep.twin) used.push_back(sweep.twin->weight);
        for (const Formulas::Guarded& check : sweep.checks)
            if (Instr* made = safety.remaining(check)) checks.push_back(made);
        for (const Instr* check : checks) used.insert(used.end(), check->operands.begin(), check->operands.end());
        for (const Instr* store : sweep.score_stores) used.push_back(store->operands[2]);
        used = formulas.parts_of(used);
        std::ranges::copy_if(all, std::back_inserter(products),
                             [&](const Scores& each) { return std::ranges::count(used, each.score) != 0; });
        if (products.empty()) throw Refusal{"a reduction does not depend on the product"};
        Values values;
        if (sweep.value) values.push_back(sweep.value);
        if (sweep.twin) values.push_back(sweep.twin->value);
        frame.find_rows(indices, products, values);
    }

    SweepCall describe(bool is_alone) {
        sort_checks();
        narrow_operands();
        if (rounds_weights) {
            Values scales;
            sweep.weight = without_zeros(formulas, sweep.weight, scales);
            if (sweep.twin) sweep.twin->weight = without_zeros(formulas, sweep.twin->weight, scales);
            for (Value scale : scales)
                frame.require(is_moderate(host, host.compute(Op::Abs, {on_host(formulas, host, scale)})));
        }
        leave_out_terms();
        take_top();
        const auto finish_checks = [&](bool of_columns) {
            return std::ranges::any_of(sweep.stores, [&](const Instr* effect) {
                return effect->kind == Kind::Check && has_column(effect) == of_columns;
            });
        };
        call.generics["CHECKS"] = !score_checks.empty() || finish_checks(true) ? "true" : "false";
        call.generics["ROW_CHECKS"] = finish_checks(false) ? "true" : "false";
        if (sweep.leaves.empty()) sweep.add_leaf(formulas, Op::Or, b.boolean(false));
        call.generics["FINISHES"] = sweep.stores.empty() ? "false" : "true";
        const bool has_one_left =
            products.size() > 1 && formulas.extent(products[0].depth) == formulas.extent(products[1].depth) &&
            Substitution{formulas, {{products[1].depth, products[0].depth}}}(products[1].left) == products[0].left;
        call.generics["ONE_LEFT"] = has_one_left ? "true" : "false";
        call.stores_scores = !sweep.score_stores.empty();
        Masks masks(formulas, sweep, score_checks, frame.of_rows() | bit_of(sweep.key));
        score_checks.insert(score_checks.end(), sweep.score_stores.begin(), sweep.score_stores.end());
        Value alike = frame.order(masks.depends, masks.shows, parts_of_steps());
        call.batches = frame.count(frame.batch);
        call.rows = frame.count(frame.rows);
        call.keys = frame.count({sweep.key});
        call.width = sweep.column ? frame.count({sweep.column}) : host.i64(0);
        call.depth = host.i64(0);
        for (const Scores& product : products) call.depth = host.max(call.depth, frame.count({product.depth}));

        Value layouts = add_operands();
        Value are_aligned = are_results_aligned();
        layouts = host.add(layouts, host.select(are_aligned, host.i64(aligned_results), host.i64(0)));
        add_cover(masks);
        if (sweep.twin) return describe_twins(masks, layouts);
        add_steps(masks, is_alone);
        add_finishes();
        Value rate = sweep.rate ? on_host(formulas, host, sweep.rate) : host.real(sweep.type, 1);
        frame.require(is_moderate(host, rate));
        call.scalars = scalars({rate, host.real(sweep.type, masks.floor), call.batches, call.rows, call.keys,
                                call.depth, call.width, layouts, alike});
        call.scalars.insert(call.scalars.begin(), rest_of(&Sweep::Leaf::start));
        call.products = products.size();
        call.generics["PRODUCTS"] = std::to_string(products.size());
        call.generics["PIVOTS"] = sweep.level ? "true" : "false";
        call.generics["SHARES"] = std::to_string(shares);
        call.conditions = frame.conditions;
        return std::move(call);
    }

private:
    Formulas& formulas;
    Builder& b;
    Builder& host;
    const Safety& safety;
    Sweep sweep;
    Frame frame;
    SweepCall call{};
    std::vector<Scores> products;
    Block checks;
    Block score_checks;
    Values aligned;                   ///< The Subscripts that `are_results_aligned` speaks of.
    Values usual;                     ///< Conditions that hold in most blocks, which then need not compute them.
    std::unordered_set<Value> paired; ///< Likewise for `are_pairs_aligned`.
    Value top = nullptr;
    /// Where a scale that may be negative has left the level, the library's score: the product with that scale's sign.
    Value flipped = nullptr;
    Value is_negative = nullptr;
    bool rounds_weights = false;
    unsigned shares = 1;

    Value parameter(Scalar type = Scalar::I64) { return formulas.kernel.host.create(Kind::Parameter, type); }

    IndexSet depends_of(const Instr* effect) {
        IndexSet all = 0;
        for (Value operand : effect->operands) all |= formulas.depends(operand);
        return all;
    }
    IndexSet columns() const {
        return (sweep.column ? bit_of(sweep.column) : 0) | (sweep.twin ? bit_of(sweep.twin->column) : 0);
    }
    bool has_column(const Instr* store) { return (depends_of(store) & columns()) != 0; }

    void sort_checks() {
        IndexSet of_rows = 0;
        for (Value index : frame.rows) of_rows |= bit_of(index);
        IndexSet own = of_rows | bit_of(sweep.key) | columns();
        for (Value index : frame.batch) own |= bit_of(index);
        for (const Frame::Group& group : frame.groups) own |= bit_of(group.index);
        Block finishing;
        Block deferred;
        for (Instr* check : checks) {
            const IndexSet depends = formulas.depends(check->operands[0]);
            // A failure names the first value of each index that does not matter.
            Substitution first{formulas};
            for (Value index : formulas.space.indices)
                if ((depends & bit_of(index)) == 0) first.known[index] = b.i64(0);
            for (size_t k = 1 + formulas.kernel.sites[check->number].values.size(); k < check->operands.size(); ++k)
                check->operands[k] = first(check->operands[k]);
            const bool is_own = (depends & on_indices & ~own) == 0;
            const bool has_key = (depends & bit_of(sweep.key)) != 0;
            const bool finishes = sweep.score_stores.empty();
            if (is_own && !has_key && finishes && (!has_column(check) || (depends & on_results) != 0))
                finishing.push_back(check);
            else if (is_own && (depends & (of_rows | on_scores)) != 0 && (depends & on_results) == 0 &&
                     !has_column(check))
                (finishes && (depends_of(check) & (on_scores | on_results)) == 0 ? deferred : score_checks)
                    .push_back(check);
            else if ((depends & (on_scores | on_results)) == 0)
                call.other_checks.push_back(check);
            else
                throw Refusal{"a check on its scores depends on a row's result"};
        }
        if (!deferred.empty()) defer(deferred, finishing);
        sweep.stores.insert(sweep.stores.begin(), finishing.begin(), finishing.end());
    }

    /// The row finds the first key at which one of these checks fails, and its finish makes them there.
    void defer(const Block& deferred, Block& finishing) {
        Value none = b.constant(Scalar::I32, INT32_MAX);
        Value hold = b.boolean(true);
        for (const Instr* check : deferred) hold = b.both(hold, check->operands[0]);
        usual.push_back(hold);
        Value failed = sweep.add_leaf(formulas, Op::Min, b.select(hold, none, b.cast(sweep.key, Scalar::I32)));
        sweep.leaves.back().start = none;
        Substitution there{formulas,
                           {{sweep.key, b.select(b.eq(failed, none), b.i64(0), b.cast(failed, Scalar::I64))}}};
        for (Instr* check : deferred) finishing.push_back(there(check));
    }

    void narrow_operands() {
        Values factors;
        for (const Scores& product : products) factors.insert(factors.end(), {product.left, product.right});
        const auto own = std::ranges::find_if(factors, [&](Value factor) { return narrowed(b, factor) != nullptr; });
        const Scalar type = own == factors.end() ? Scalar::Void : narrowed(b, *own)->type;
        for (Value& factor : factors) factor = narrowed(b, factor, type);
        for (size_t k = 0; k < products.size() && std::ranges::count(factors, nullptr) == 0; ++k)
            std::tie(products[k].left, products[k].right) = std::pair(factors[2 * k], factors[2 * k + 1]);
        call.factor = products[0].left->type;
        Value value = sweep.value ? narrowed(b, sweep.value) : nullptr;
        Value weight = sweep.value ? narrowed(b, sweep.weight) : nullptr;
        if (sweep.value && !value) value = narrowed(b, sweep.value, weight ? weight->type : type);
        if (value) sweep.value = value;
        call.value = sweep.value ? sweep.value->type : sweep.type;
        if (sweep.twin) {
            Value rounded = narrowed(b, sweep.twin->weight);
            sweep.twin->value = narrowed(b, sweep.twin->value);
            for (Value each : {value, weight, rounded, sweep.twin->value})
                if (!each || each->type != call.factor) throw Refusal();
            sweep.twin->weight = before_rounding(b, rounded);
        }
        if (value && weight && weight->type == value->type) {
            sweep.weight = before_rounding(b, weight);
            rounds_weights = true;
        } else if (value) {
            // Two shares give a weight 16 bits, which is enough for a result of 8 or 11. In f16 it must be bounded.
            const auto is_fine = [&](Instr* store) {
                return store->kind == Kind::Store && has_column(store) && abi::size_of(store->operands[2]->type) > 2;
            };
            const bool fits = value->type == Scalar::BF16 || (sweep.weight == sweep.decay && sweep.includes.empty());
            shares = fits && std::ranges::none_of(sweep.stores, is_fine) ? 2 : 3;
        }
    }

    /// A condition that is the same for all rows makes the value zero. Any other is told to the library by a weight of
    /// -0.
    void leave_out_terms() {
        const IndexSet varying = on_scores | frame.of_rows();
        bool excludes = false;
        for (Values left = sweep.includes; !left.empty();) {
            Value condition = left.back();
            left.pop_back();
            if ((formulas.depends(condition) & varying) == 0)
                sweep.value = b.select(condition, sweep.value, b.constant(sweep.value->type, 0));
            else if (formulas.owns(condition) && condition->is(Op::And))
                left.insert(left.end(), condition->operands.begin(), condition->operands.end());
            else
                excludes = true;
        }
        call.generics["EXCLUDES"] = excludes ? "true" : "false";
        if (!excludes) return;
        // Adding 0 turns a weight's own -0 into 0. An exponential has none.
        const std::function<bool(Value)> has_no_sign = [&](Value part) {
            if (part->is(Op::Select)) return has_no_sign(part->operands[1]) && has_no_sign(part->operands[2]);
            return part->is(Op::Cast) ? has_no_sign(part->operands[0])
                                      : part == sweep.decay || part == b.constant(part->type, 0);
        };
        if (!has_no_sign(sweep.weight)) sweep.weight = b.add(sweep.weight, b.real(sweep.weight->type, 0));
        for (Value condition : sweep.includes)
            sweep.weight = b.select(condition, sweep.weight, b.real(sweep.weight->type, -0.0));
    }

    /// If a level is something scaled, under masks of -inf, gives it without the scale, with the operation and the
    /// scale.
    std::tuple<Value, Op, Value> unscaled(Value level) {
        if (!formulas.owns(level)) return {};
        const Values& operands = level->operands;
        for (size_t k = 1; k <= 2 && level->is(Op::Select); ++k) {
            if (!is_constant(operands[3 - k], -HUGE_VAL)) continue;
            const auto [inner, op, scale] = unscaled(operands[k]);
            if (inner)
                return {k == 1 ? b.select(operands[0], inner, operands[2]) : b.select(operands[0], operands[1], inner),
                        op, scale};
        }
        for (size_t k = 0; k < (level->is(Op::Mul) ? 2U : level->is(Op::Div) ? 1U : 0U); ++k) {
            Value scale = operands[1 - k];
            if (scale->kind == Kind::Constant) {
                const double size = abi::to_double(level->type, scale->number);
                if (size > 1 / moderate && size < moderate) return {operands[k], level->op, scale};
            } else if (formulas.depends(scale) == 0 && products.size() == 1 && operands[k] == products[0].score) {
                flipped = formulas.unknown(sweep.type, formulas.depends(operands[k]));
                is_negative = b.lt(scale, b.real(sweep.type, 0));
                return {flipped, level->op, b.compute(Op::Abs, {scale})};
            }
        }
        return {};
    }

    /// The library finds the greatest level itself. Rounding keeps order, so a scale can wait until then.
    void take_top() {
        top = parameter(sweep.type);
        if (!sweep.level) return;
        Value leaf = sweep.results.at(sweep.top);
        std::erase_if(sweep.leaves, [&](const Sweep::Leaf& each) { return each.own == leaf; });
        sweep.results[sweep.top] = b.cast(top, sweep.top->type);
        if (sweep.level->type != sweep.type) return;
        const auto [inner, op, scale] = unscaled(sweep.level);
        if (!inner) return;
        sweep.level = inner;
        sweep.rate = b.compute(op, {sweep.rate, scale});
        sweep.results[sweep.top] = b.compute(op, {top, scale});
    }

    /// In the level, where rounding decides nothing else, a quotient becomes a product.
    Value with_reciprocals(Value level, std::unordered_map<Value, Value>& known) {
        constexpr std::array smooth{Op::Add, Op::Sub,  Op::Mul, Op::Div, Op::Fma,
                                    Op::Neg, Op::Tanh, Op::Min, Op::Max, Op::Select};
        if (level->type != sweep.type || level->kind != Kind::Compute || (formulas.depends(level) & on_scores) == 0 ||
            std::ranges::count(smooth, level->op) == 0)
            return level;
        if (known.contains(level)) return known.at(level);
        Values operands = level->operands;
        for (Value& operand : operands) operand = with_reciprocals(operand, known);
        if (!level->is(Op::Div) || formulas.depends(operands[1]) != 0)
            return known[level] = formulas.rebuild(level, operands);
        frame.require(is_moderate(host, host.compute(Op::Abs, {on_host(formulas, host, operands[1])})));
        return known[level] = b.mul(operands[0], b.div(b.real(sweep.type, 1), operands[1]));
    }

    /// `of_rows` may give the rows' indices, in place of `row`.
    Substitution at(Value in_batch, Value row, Value key, const Values& of_rows = {}) {
        Substitution substitution{formulas, {{sweep.key, key}}, [this, in_batch](Substitution& self, Value value) {
                                      const auto result = sweep.results.find(value);
                                      if (result != sweep.results.end()) return self(result->second);
                                      return safety.position(self, value, [&](Values& subscripts) {
                                          frame.merge_batch(value, in_batch, subscripts);
                                      });
                                  }};
        if (flipped)
            substitution.known[products[0].score] = b.select(is_negative, b.compute(Op::Neg, {flipped}), flipped);
        frame.place(substitution, in_batch, row, of_rows);
        return substitution;
    }

    /// `factor`, `value` and `locate`. Gives `layouts`.
    Value add_operands() {
        const Values given{parameter(), parameter(), parameter(), parameter()};
        Value factor = b.constant(call.factor, 0);
        Value value = b.real(sweep.type, 0);
        Values source{b.constant(Scalar::U64, 0), b.boolean(false)};
        Value layouts = host.i64(0);
        const auto add = [&](int64_t number, Value element, Value along, Value length) {
            Substitution here = at(given[1], given[2], given[2]);
            // The shorter of two products is padded with zeros.
            Value extent = formulas.extent(along);
            Value is_there = extent == length ? b.boolean(true) : b.lt(given[3], extent);
            here.known[along] = b.select(is_there, given[3], b.i64(0));
            Value is_asked = b.eq(given[0], b.i64(number));
            const bool is_left = number < values_operand && number % 2 == 0;
            const OperandLayout layout =
                layout_of(formulas, host, safety, element, along, is_left ? frame.rows : Values{sweep.key});
            const bool flips = number == 0 && flipped;
            Value is_as_stored =
                host.both(host.eq(extent, length),
                          flips ? host.negate(on_host(formulas, host, is_negative)) : host.boolean(true));
            Value lies = host.select(is_as_stored, layout.lies, host.i64(OperandLayout::Along));
            layouts = host.add(layouts, host.mul(lies, host.i64(int64_t{1} << 2 * number)));
            if (layout.load) {
                Value bytes = b.mul(here(layout.load->operands[1]), b.i64(abi::size_of(element->type)));
                source = {b.select(is_asked, b.pure(Kind::Address, Scalar::U64, {layout.load->operands[0], bytes}),
                                   source[0]),
                          b.select(is_asked, here(layout.present), source[1])};
            }
            Value padded = b.select(is_there, here(element), b.constant(element->type, 0));
            if (flips) padded = b.select(is_negative, b.compute(Op::Neg, {padded}), padded);
            if (number == values_operand)
                value = padded;
            else
                factor = b.select(is_asked, padded, factor);
        };
        for (int64_t k = 0; k < std::ssize(products); ++k) {
            Value length = products.size() == 1 ? formulas.extent(products[0].depth) : call.depth;
            add(2 * k, products[k].left, products[k].depth, length);
            add(2 * k + 1, products[k].right, products[k].depth, length);
        }
        if (sweep.column) add(values_operand, sweep.value, sweep.column, formulas.extent(sweep.column));
        if (sweep.twin)
            add(values_operand + 1, sweep.twin->value, sweep.twin->column, formulas.extent(sweep.twin->column));
        call.routines = {{scalars(given), scalar(factor)},
                         {scalars({given[1], given[2], given[3]}), scalar(value)},
                         {scalars(given), record("Source", source, {"at", "present"})}};
        return layouts;
    }

    /// The parts of what is computed for each score.
    Values parts_of_steps() const {
        Values all;
        for (Value formula : {sweep.level, sweep.weight, sweep.twin ? sweep.twin->weight : nullptr})
            if (formula) all.push_back(formula);
        for (const Sweep::Leaf& leaf : sweep.leaves) all.push_back(leaf.term);
        return formulas.parts_of(all);
    }

    /// Whether the steps' loads along dense rows of keys start on pairs. A full block then loads a pair at a time.
    Value are_pairs_aligned() {
        Value all = host.boolean(true);
        for (Value part : parts_of_steps()) {
            if (part->kind != Kind::Subscript || part->operands.back() != sweep.key ||
                Layout::of(part->operands[0]).strides.back()->integer() != 1)
                continue;
            Value holds = starts_aligned(formulas, host, safety, part, sweep.key, 2);
            if (holds->integer() == 0) continue;
            all = host.both(all, holds);
            paired.insert(part);
        }
        return all;
    }

    /// What would put a subscript in range, unless it is known to be.
    Values bounds(Value position, size_t d) {
        Value subscript = position->operands[d + 1];
        Value size = Layout::of(position->operands[0]).shape[d];
        return safety.is_inside(subscript, size) ? Values() : Values{b.le(b.i64(0), subscript), b.lt(subscript, size)};
    }

    /// `cover`, `leaks` and `shows`.
    void add_cover(Masks& masks) {
        const Values given{parameter(), parameter(), parameter(), parameter(), parameter()};
        Stage block{.instr = formulas.kernel.host.create(Kind::Stage, Scalar::Void)};
        block.instr->blocks.resize(1);
        const auto run = [&](Value first, Value length) {
            return b.add(first, formulas.kernel.add_index(block, length));
        };
        // The block has a run of the first index of its rows, and may have any value of the others.
        Values of_rows;
        for (Value index : frame.rows) {
            Value first = at(given[0], given[1], given[3])(index);
            Value last = at(given[0], b.add(given[1], b.sub(given[2], b.i64(1))), given[3])(index);
            of_rows.push_back(index == frame.rows[0] ? run(first, b.add(b.sub(last, first), b.i64(1)))
                                                     : run(b.i64(0), formulas.extent(index)));
        }
        for (Value part : parts_of_steps())
            for (size_t d = 0; part->kind == Kind::Subscript && d + 1 < part->operands.size(); ++d)
                if (const Values both = bounds(part, d); (formulas.depends(part->operands[d + 1]) & on_memory) == 0)
                    usual.insert(usual.end(), both.begin(), both.end());
        Substitution to_block = at(given[0], given[1], run(given[3], given[4]), of_rows);
        const auto [is_empty, is_full] = masks.cover(to_block, block, usual);
        Value is_quick = b.both(is_full, are_pairs_aligned());
        const auto code = [&](int64_t number) { return b.constant(Scalar::I32, number); };
        call.routines.push_back(
            {scalars(given),
             scalar(b.select(is_empty, code(empty_block), b.select(is_quick, code(full_block), code(partial_block))))});
        call.routines.push_back({scalars({given[0], given[3]}), scalar(at(given[0], b.i64(0), given[3])(masks.leaks))});
        Value shows = masks.shows ? at(given[0], given[1], given[3])(masks.shows) : b.boolean(true);
        call.routines.push_back({scalars({given[0], given[1], given[3]}), scalar(shows)});
        call.generics["SKIPS"] = is_empty->integer() == 0 && !masks.shows ? "false" : "true";
    }

    Typed rest_of(Value Sweep::Leaf::* part) const {
        Values leaves;
        for (const Sweep::Leaf& leaf : sweep.leaves) leaves.push_back(leaf.*part);
        return record("Reductions", leaves);
    }

    /// Whether the finish's accesses along a row start on whole runs, but for those that never would.
    Value are_results_aligned() {
        Values used;
        for (const Instr* effect : sweep.stores)
            used.insert(used.end(), effect->operands.begin(), effect->operands.end());
        Value all = host.boolean(true);
        for (Value part : formulas.parts_of(used)) {
            const IndexSet own = formulas.depends(part) & columns();
            if (part->kind != Kind::Subscript || !std::has_single_bit(own)) continue;
            Value holds =
                starts_aligned(formulas, host, safety, part, formulas.space.indices[std::countr_zero(own)], result_run);
            if (holds->integer() == 0) continue;
            all = host.both(all, holds);
            aligned.push_back(part);
        }
        return all;
    }

    /// `point` is the batch, the row and the column.
    Substitution at_result(const Values& point) {
        Substitution here = at(point[0], point[1], b.i64(0));
        if (sweep.column) here.known[sweep.column] = point[2];
        if (sweep.twin) here.known[sweep.twin->column] = point[2];
        return here;
    }

    /// Those of the finish's effects that are made for each column. They take `totals` for the second products'
    /// elements.
    Block column_effects(Substitution& here, const Values& totals) {
        Block effects;
        here.known[sweep.total] = totals[0];
        if (sweep.twin) here.known[sweep.twin->total] = totals[1];
        for (Instr* effect : sweep.stores) {
            if (!has_column(effect)) continue;
            Values operands = here(effect->operands);
            if (effect->kind == Kind::Store && abi::size_of(operands[2]->type) == 2)
                operands[2] = roughened(formulas, operands[2], totals, {});
            effects.push_back(formulas.effect(effect, operands));
        }
        return effects;
    }

    /// `finish` and `finish_run`. Their parameters are the totals, `others` and the place.
    void add_column_finishes(const std::vector<Typed>& others) {
        const Values point{parameter(), parameter(), parameter()};
        const auto add = [&](size_t columns) {
            std::vector<Typed> parameters(sweep.twin ? 2 : 1, Typed{abi::DataType::of(sweep.type), {}});
            std::vector<Block> effects;
            Substitution first = at_result({point[0], point[1], b.i64(0)});
            // A shift by this 0 hides the start's low bits. If LLVM saw them, it would drop the mask and later forget
            // why.
            Value zero = b.mul(b.compute(Op::And, {point[2], b.i64(result_run - 1)}), b.i64(4));
            const auto whole = [&](Value position) { return b.compute(Op::And, {position, b.i64(-result_run)}); };
            for (size_t c = 0; c < columns; ++c) {
                Value within = b.i64(static_cast<int64_t>(c));
                Substitution here = at_result({point[0], point[1], b.add(point[2], within)});
                for (Value position : columns > 1 ? aligned : Values())
                    here.known[position] =
                        b.add(b.add(whole(b.compute(Op::Shr, {first(position), zero})), whole(point[2])), within);
                Values totals;
                for (Typed& each : parameters) totals.push_back(each.leaves.emplace_back(parameter(sweep.type)));
                effects.push_back(column_effects(here, totals));
            }
            Routine routine{parameters};
            routine.parameters.insert(routine.parameters.end(), others.begin(), others.end());
            for (Value each : point) routine.parameters.push_back(scalar(each));
            // Stores to one array become one instruction only if no others stand between them.
            for (size_t k = 0; k < effects[0].size(); ++k)
                for (const Block& each : effects) routine.effects.push_back(each[k]);
            routine.loads_first = true;
            call.routines.push_back(std::move(routine));
        };
        add(1);
        require_short();
        add(result_run);
    }

    /// `point` is the batch, the row, the key, and whether the masks apply.
    Substitution at_score(const Masks& masks, const Values& point) {
        Substitution here = at(point[0], point[1], point[2]);
        here.rule = [this, &masks, point, plain = here](Substitution& self, Value value) mutable {
            if (const auto settled = masks.settled.find(value); settled != masks.settled.end())
                return b.select(point[3], plain(value), settled->second);
            const auto is_settled = [&](Value bound) {
                return masks.settled.contains(bound) && masks.settled.at(bound)->integer() == 1;
            };
            const auto amend = [&](Values& subscripts) {
                for (size_t d = 0; d < subscripts.size(); ++d)
                    if (std::ranges::all_of(bounds(value, d), is_settled))
                        subscripts[d] = b.select(point[3], subscripts[d], self(value->operands[d + 1]));
                frame.merge_batch(value, point[0], subscripts);
            };
            Value position = safety.position(self, value, amend);
            if (!paired.contains(value)) return position;
            Value first = safety.position(self, value, [&](Values& subscripts) {
                amend(subscripts);
                subscripts.back() = b.i64(0);
            });
            return b.select(point[3], position, b.add(b.compute(Op::And, {first, b.i64(-2)}), point[2]));
        };
        return here;
    }

    /// The rest of the call, which is of another kernel.
    SweepCall describe_twins(const Masks& masks, Value layouts) {
        const auto is_plain = [&](const Instr* effect) { return effect->kind == Kind::Store && has_column(effect); };
        if (masks.shows || !score_checks.empty() || !std::ranges::all_of(sweep.stores, is_plain)) throw Refusal();
        frame.require(host.eq(call.width, formulas.extent(sweep.twin->column)));
        const Values point{parameter(), parameter(), parameter(), parameter(Scalar::Bool)};
        const Values scores{products[0].score, products.size() > 1 ? products[1].score : parameter(sweep.type)};
        Values weights = at_score(masks, point)({sweep.weight, sweep.twin->weight});
        for (Value& weight : weights) weight = roughened(formulas, weight, scores, {});
        // The last of the routines so far is `shows`.
        call.routines.back() = {scalars({scores[0], scores[1], point[0], point[1], point[2], point[3]}),
                                record("Weights", weights, {"first", "second"})};
        add_column_finishes({});
        call.module = "std.chain.hopper.twins";
        call.generics = {{"SKIPS", call.generics.at("SKIPS")},
                         {"ONE_LEFT", call.generics.at("ONE_LEFT")},
                         {"PRODUCTS", std::to_string(products.size())}};
        call.scalars = scalars({call.batches, call.rows, call.keys, call.depth, call.width, layouts});
        call.products = products.size();
        call.second_products = 2;
        call.conditions = frame.conditions;
        return std::move(call);
    }

    /// `level`, `weight`, `term`, `join` and `rescale`.
    void add_steps(const Masks& masks, bool is_alone) {
        const Values point{parameter(), parameter(), parameter(), parameter(Scalar::Bool)};
        const Values scores{flipped ? flipped : products[0].score,
                            products.size() > 1 ? products[1].score : parameter(sweep.type)};
        Substitution here = at_score(masks, point);
        const auto parameters = [&](Values first) {
            first.insert(first.end(), point.begin(), point.end());
            return scalars(first);
        };
        Value zero = b.real(sweep.type, 0);
        std::unordered_map<Value, Value> known;
        Value level = !sweep.level ? zero : is_alone ? with_reciprocals(sweep.level, known) : sweep.level;
        call.routines.push_back({parameters(scores), scalar(b.cast(here(level), sweep.type))});

        Value given_level = parameter(sweep.type);
        here.known = at(point[0], point[1], point[2]).known;
        if (sweep.level) here.known[sweep.level] = b.cast(given_level, sweep.level->type);
        const std::vector<Typed> all = parameters({scores[0], scores[1], given_level, sweep.decay});
        Value weight = sweep.weight ? here(sweep.weight) : zero;
        const Typed terms = record("Reductions", here(rest_of(&Sweep::Leaf::term).leaves));
        if (rounds_weights)
            weight = roughened(formulas, weight, {scores[0], scores[1], given_level, sweep.decay}, terms.leaves);
        call.routines.push_back({all, scalar(weight)});
        call.routines.push_back({all, terms, here(score_checks)});

        const Typed own = rest_of(&Sweep::Leaf::own);
        call.routines.push_back({{own, rest_of(&Sweep::Leaf::other)}, rest_of(&Sweep::Leaf::joined)});
        Value shrink = parameter(sweep.type);
        Typed shrunk = own;
        for (size_t k = 0; k < shrunk.leaves.size(); ++k)
            if (sweep.leaves[k].decays) shrunk.leaves[k] = b.mul(own.leaves[k], b.cast(shrink, own.leaves[k]->type));
        call.routines.push_back({{own, scalar(shrink)}, shrunk});
    }

    void require_short() const {
        size_t captured = 0;
        for (const Routine& routine : call.routines) {
            Values all = routine.result ? routine.result->leaves : Values();
            for (const Instr* effect : routine.effects)
                all.insert(all.end(), effect->operands.begin(), effect->operands.end());
            all = formulas.parts_of(all);
            const auto own = std::ranges::count_if(all, [&](Value part) { return formulas.owns(part); });
            captured += all.size() - own - std::ranges::count(all, Kind::Constant, &Instr::kind);
            if (own > longest_routine || captured > most_captured) throw Refusal{"its steps are too long"};
        }
    }

    /// `finish_row`, and then the others.
    void add_finishes() {
        const Values point{parameter(), parameter()};
        Substitution here = at(point[0], point[1], b.i64(0));
        const Typed own = rest_of(&Sweep::Leaf::own);
        Routine row{{scalar(top), own, scalar(point[0]), scalar(point[1])}};
        for (Instr* effect : sweep.stores)
            if (!has_column(effect)) row.effects.push_back(here(effect));
        call.routines.push_back(std::move(row));
        add_column_finishes({scalar(top), own});
    }
};

} // namespace

SweepCall describe_sweep(Formulas& formulas, Builder& host, const Safety& safety, Sweep sweep, const Values& indices,
                         const std::vector<Scores>& products, bool is_alone) {
    return Describer(formulas, host, safety, std::move(sweep), indices, products).describe(is_alone);
}

} // namespace krn::array::chains
