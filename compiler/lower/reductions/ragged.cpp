#include "compiler/lower/reductions/ragged.hpp"

#include "compiler/ir/marks.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::lower {
namespace {

using InstrSet = std::unordered_set<const Instr*>;

/// A last dimension this short lies within a cache line.
constexpr int64_t few_components = 4;
/// A range that is known to be no longer than this is not worth sharing.
constexpr int64_t short_range = 16;
/// A lane takes many terms to pay for its thread, but few if that is needed to read whole sectors or to fill a device.
constexpr int64_t many_terms = 8;
constexpr int64_t few_terms = 3;
constexpr int64_t lanes_in_a_sector = 4;
constexpr int64_t threads_in_a_device = 1 << 18;
/// A whole group takes each range if they are this long, and too few to fill a device with sub-groups.
constexpr int64_t long_range = 2048;
constexpr int64_t few_ranges = 8192;
constexpr int64_t lanes_in_a_group = 256;

bool reads(const Instr* instr) { return instr->kind == Kind::Load || instr->kind == Kind::Element; }

/// The lengths of the ranges are data, so the host judges them by the arrays that they index.
class RangeSurvey {
public:
    RangeSurvey(Context& cx, const RaggedRange& range) : cx(cx), range(range) {
        by_row.insert(range.stage.indices.begin(), range.stage.indices.end());
        ir::walk(range.stage.body(), [&](Instr* instr) { visit(instr); });
        ir::walk(range.alone, [&](Instr* instr) { visit(instr); });
    }

    Values lengths;           ///< Each a guess at that of a range.
    bool lies_across = false; ///< Neighbouring rows read neighbouring memory, so those had better be the neighbours.
    bool has_gathers = false;

private:
    Context& cx;
    const RaggedRange& range;
    InstrSet by_row;
    InstrSet moving; ///< Along the range.
    InstrSet from_data;
    InstrSet gathered; ///< From data that moves.

    void visit(Instr* instr) {
        for (InstrSet* set : {&by_row, &moving, &from_data, &gathered})
            if (std::ranges::any_of(instr->operands, [&](Value operand) { return set->contains(operand); }))
                set->insert(instr);
        if (instr->kind == Kind::For && instr->operands[1] == range.span.count) moving.insert(instr);
        if (reads(instr)) from_data.insert(instr);
        if (reads(instr) && moving.contains(instr)) gathered.insert(instr);
        if ((instr->kind != Kind::Subscript && instr->kind != Kind::Element) || !moving.contains(instr)) return;
        const Values subscripts(instr->operands.begin() + 1, instr->operands.end());
        const Values shape =
            instr->kind == Kind::Element ? instr->operands[0]->operands : Layout::of(instr->operands[0]).shape;
        size_t last = subscripts.size();
        while (last > 0 && !moving.contains(subscripts[last - 1]) &&
               shape[last - 1]->integer().value_or(INT64_MAX) <= few_components)
            --last;
        if (last-- == 0) return;
        if (!moving.contains(subscripts[last]))
            lies_across |= by_row.contains(subscripts[last]);
        else if (gathered.contains(subscripts[last]))
            has_gathers = true;
        else if (from_data.contains(shape[last]) && instr->kind == Kind::Subscript)
            guess_slice(Layout::of(instr->operands[0]).pointer);
        else
            guess(shape[last], std::ranges::any_of(std::span(subscripts).first(last),
                                                   [&](Value subscript) { return by_row.contains(subscript); }));
    }

    void guess(Value extent, bool is_own_row) {
        Builder& b = cx.b;
        Value size = hoist(cx, extent);
        if (!size) return;
        Value begin = range.span.begin;
        // Ranges whose starts are data mostly divide the array among them. One whose ends both follow the index is a
        // window, of a length that the array does not tell.
        const bool divides = from_data.contains(begin) && !is_own_row;
        if (!divides && by_row.contains(begin) && !from_data.contains(begin) && !has_fixed_end()) return;
        run_on_host(cx, [&] { lengths.push_back(divides ? b.cdiv(size, b.max(range.ranges, b.i64(1))) : size); });
    }

    void guess_slice(Value pointer) {
        const auto root = cx.kernel.roots.find(pointer);
        if (root == cx.kernel.roots.end()) return;
        Builder& b = cx.b;
        run_on_host(cx, [&] { lengths.push_back(b.cdiv(root->second.span, b.max(range.ranges, b.i64(1)))); });
    }

    bool has_fixed_end() const {
        Value count = range.span.count;
        Value end = count->is(Op::Sub) ? count->operands[0] : count;
        return end->is(Op::Max) &&
               std::ranges::any_of(end->operands, [&](Value operand) { return !by_row.contains(operand); });
    }
};

bool follows_product(const Kernel& kernel, const Stage& stage, InstrSet& seen) {
    if (!seen.insert(stage.instr).second) return false;
    if (stage.role == Stage::Role::Reduce) return stage.sums_floats() && stage.sums_products && stage.outer >= 2;
    return ir::contains(stage.body(), [&](const Instr* instr) {
        return instr->kind == Kind::Element && instr->operands.size() == stage.outer + 1 &&
               follows_product(kernel, kernel.stage(instr->operands[0]), seen);
    });
}

} // namespace

Value row_of_scores(const Kernel& kernel, const ir::Block& element, Value index, const Values& row) {
    InstrSet seen;
    for (const Instr* instr : element) {
        const Values& operands = instr->operands;
        const auto is_subscript = [&](Value value) { return std::ranges::count(operands, value) == 1; };
        if (instr->kind == Kind::Element && !row.empty() && is_subscript(index) &&
            std::ranges::all_of(row, is_subscript) && follows_product(kernel, kernel.stage(operands[0]), seen))
            return operands[0]->operands[std::ranges::find(operands, index) - operands.begin() - 1];
    }
    return nullptr;
}

Value lanes_for(Context& cx, const RaggedRange& range) {
    const RangeSurvey survey(cx, range);
    const auto is_short = [](Value length) { return length->integer().value_or(INT64_MAX) <= short_range; };
    if (survey.lengths.empty() || survey.lies_across || std::ranges::any_of(survey.lengths, is_short)) return nullptr;
    Builder& b = cx.b;
    const abi::Capabilities& target = cx.kernel.settings.target;
    Value subgroup = b.i64(target.subgroup_size);
    // A core's gathers are no quicker than its scalar loads.
    if (target.traits().machine(target).has_cores()) return survey.has_gathers ? nullptr : subgroup;
    Value lanes = nullptr;
    run_on_host(cx, [&] {
        Value length = survey.lengths[0];
        for (Value other : survey.lengths) length = b.min(length, other);
        Value rows = b.max(b.product(range.stage.extents()), b.i64(1));
        // Such ranges mostly lie end to end, so a sub-group uses up its sectors while the cache holds them.
        Value least = survey.has_gathers ? b.select(b.le(length, b.i64(many_terms)), b.i64(1), b.i64(2))
                                         : b.i64(lanes_in_a_sector);
        Value needed = b.max(b.div(b.i64(threads_in_a_device), rows), least);
        Value shares = b.max(b.div(length, b.i64(many_terms)), b.min(b.div(length, b.i64(few_terms)), needed));
        shares = b.max(shares, b.i64(1));
        Value power_of_two = b.compute(Op::Shl, {b.i64(1), b.sub(b.i64(63), b.compute(Op::Clz, {shares}))});
        Value takes_group = b.both(b.le(b.i64(long_range), length), b.lt(rows, b.i64(few_ranges)));
        lanes = b.select(takes_group, b.i64(lanes_in_a_group), b.min(power_of_two, subgroup));
        // The proofs about the loop see these bounds.
        lanes = b.min(b.max(lanes, b.i64(1)), b.i64(lanes_in_a_group));
    });
    return lanes;
}

void overlap_trips(Context& cx, Instr* loop) {
    const abi::Capabilities& target = cx.kernel.settings.target;
    if (target.traits().machine(target).has_cores()) return;
    if (loop->text.empty()) loop->text = ir::lanes_share;
}

} // namespace krn::lower
