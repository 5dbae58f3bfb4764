#include "compiler/array/chains/operands.hpp"

#include <algorithm>
#include <array>

namespace krn::array::chains {
namespace {

constexpr int64_t bytes_in_a_copy = 16;
constexpr int64_t longest_stride = int64_t{1} << 36;
constexpr unsigned deepest_sum = 8;

/// A Bool of the host's that is true only if the value always is a multiple of `unit`, a power of two.
Value is_multiple(Formulas& formulas, Builder& host, Value value, int64_t unit, unsigned room = deepest_sum) {
    if (room > 0 && (value->is(Op::Mul) || value->is(Op::Add) || value->is(Op::Sub))) {
        Value first = is_multiple(formulas, host, value->operands[0], unit, room - 1);
        Value second = is_multiple(formulas, host, value->operands[1], unit, room - 1);
        Value known = value->is(Op::Mul) ? host.either(first, second) : host.both(first, second);
        if (known->integer() == 1 || formulas.depends(value) != 0) return known;
    }
    if (formulas.depends(value) != 0) return host.boolean(false);
    return host.eq(host.compute(Op::And, {on_host(formulas, host, value), host.i64(unit - 1)}), host.i64(0));
}

/// What a subscript adds to the index, if it is such a sum.
Value rest_of(Formulas& formulas, Value subscript, Value index) {
    if (subscript == index) return formulas.b.i64(0);
    for (size_t k = 0; k < 2 && formulas.owns(subscript) && subscript->is(Op::Add); ++k)
        if (Value other = subscript->operands[1 - k]; (formulas.depends(other) & bit_of(index)) == 0)
            if (Value rest = rest_of(formulas, subscript->operands[k], index)) return formulas.b.add(rest, other);
    return nullptr;
}

Value is_aligned(Formulas& formulas, Builder& host, const Safety& safety, Value load, Value along) {
    const auto root = formulas.kernel.roots.find(load->operands[0]);
    if (root == formulas.kernel.roots.end() || !root->second.aligned) return host.boolean(false);
    const int64_t unit = bytes_in_a_copy / abi::size_of(load->type);
    return host.both(is_multiple(formulas, host, formulas.extent(along), unit),
                     starts_aligned(formulas, host, safety, load->operands[1], along, unit));
}

/// Whether the lines follow one another at one distance, which the copy engine can take.
Value is_strided(Formulas& formulas, Builder& host, const Safety& safety, Value load, const Values& lines) {
    const Values& position = load->operands[1]->operands;
    const Layout layout = Layout::of(position[0]);
    const std::optional<size_t> merged = merged_dimension(formulas, load->operands[1], lines);
    IndexSet others = 0;
    for (Value line : lines) others |= bit_of(line);
    if (lines.size() != 1 && !merged) return host.boolean(false);
    Value stride = merged ? layout.strides[*merged] : host.i64(0);
    for (size_t d = 0; d < layout.shape.size(); ++d) {
        Value subscript = position[d + 1];
        if ((formulas.depends(subscript) & others) == 0 || (merged && d <= *merged && d + lines.size() > *merged))
            continue;
        if (merged || !rest_of(formulas, subscript, lines[0]) || !safety.is_inside(subscript, layout.shape[d]))
            return host.boolean(false);
        stride = host.add(stride, layout.strides[d]);
    }
    return host.both(host.lt(host.i64(0), stride), host.lt(stride, host.i64(longest_stride)));
}

/// Whether the first array that the element reads along the line has other neighbours in memory.
Value lies_across(Formulas& formulas, Builder& host, Value element, Value along) {
    for (Value part : formulas.parts_of({element}))
        for (size_t d = 1; part->kind == Kind::Subscript && d < part->operands.size(); ++d)
            if ((formulas.depends(part->operands[d]) & bit_of(along)) != 0)
                return host.ne(Layout::of(part->operands[0]).strides[d - 1], host.i64(1));
    return host.boolean(false);
}

} // namespace

Value starts_aligned(Formulas& formulas, Builder& host, const Safety& safety, Value position, Value along,
                     int64_t unit) {
    if (position->kind != Kind::Subscript) return host.boolean(false);
    const Layout layout = Layout::of(position->operands[0]);
    const auto divides = [&](Value value) { return is_multiple(formulas, host, value, unit); };
    Value holds = divides(layout.offset);
    size_t moving = 0;
    for (size_t d = 0; d < layout.shape.size(); ++d) {
        Value subscript = position->operands[d + 1];
        if ((formulas.depends(subscript) & bit_of(along)) == 0) {
            holds = host.both(holds, divides(layout.strides[d]));
            continue;
        }
        Value rest = rest_of(formulas, subscript, along);
        if (!rest || ++moving > 1 || !safety.is_inside(subscript, layout.shape[d])) return host.boolean(false);
        holds = host.both(holds, host.both(host.eq(layout.strides[d], host.i64(1)), divides(rest)));
    }
    return moving == 1 ? holds : host.boolean(false);
}

std::optional<size_t> merged_dimension(const Formulas& formulas, Value position, const Values& indices) {
    const auto subscripts = std::span(position->operands).subspan(1);
    const auto run = std::ranges::search(subscripts, indices);
    if (indices.size() < 2 || run.empty()) return std::nullopt;
    const Layout layout = Layout::of(position->operands[0]);
    const auto first = static_cast<size_t>(run.begin() - subscripts.begin());
    for (size_t d = first; d < first + indices.size(); ++d) {
        if (layout.shape[d] != formulas.extent(subscripts[d])) return std::nullopt;
        if (d == first) continue;
        Value outer = layout.strides[d - 1];
        const bool follows_on =
            layout.strides[d]->integer() == 1
                ? outer == layout.shape[d]
                : outer->is(Op::Mul) &&
                      std::ranges::is_permutation(outer->operands, std::array{layout.shape[d], layout.strides[d]});
        if (!follows_on) return std::nullopt;
    }
    return first + indices.size() - 1;
}

Value on_host(Formulas& formulas, Builder& host, Value formula) {
    Cloner cloner(host);
    const Location where = host.where;
    Value made = formulas.write(cloner, formula);
    host.where = where;
    return made;
}

Value is_moderate(Builder& host, Value value) {
    return host.both(host.lt(host.real(value->type, 1 / moderate), value),
                     host.lt(value, host.real(value->type, moderate)));
}

OperandLayout layout_of(Formulas& formulas, Builder& host, const Safety& safety, Value element, Value along,
                        const Values& lines) {
    Builder& b = formulas.b;
    OperandLayout layout{host.cast(lies_across(formulas, host, element, along), Scalar::I64)};
    Value load = element;
    Value present = b.boolean(true);
    while (formulas.owns(load) && load->is(Op::Select) && (formulas.depends(load->operands[0]) & bit_of(along)) == 0) {
        const Values& sides = load->operands;
        if (!is_constant(sides[1], 0) && !is_constant(sides[2], 0)) break;
        present = b.both(present, is_constant(sides[2], 0) ? sides[0] : b.negate(sides[0]));
        load = sides[is_constant(sides[2], 0) ? 1 : 2];
    }
    if (!formulas.owns(load) || load->kind != Kind::Load) return layout;
    Value aligned = is_aligned(formulas, host, safety, load, along);
    if (aligned->integer() == 0) return layout;
    Value strided = present->integer() == 1 ? is_strided(formulas, host, safety, load, lines) : host.boolean(false);
    Value best = host.select(strided, host.i64(OperandLayout::Strided), host.i64(OperandLayout::Aligned));
    return {host.select(aligned, best, layout.lies), load, present};
}

} // namespace krn::array::chains
