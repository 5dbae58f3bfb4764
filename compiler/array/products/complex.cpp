#include "compiler/array/products/complex.hpp"

#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {
namespace {

size_t doubled_index(const Factors& factors) { return factors.imaginary[1] ? factors.column : factors.row; }

Values outer_extents(const Stage& sum) {
    return {sum.extents().begin(), sum.extents().begin() + static_cast<ptrdiff_t>(sum.outer)};
}

Values real_extents(const Kernel& kernel, Builder& b, const Stage& sum) {
    Values extents = outer_extents(sum);
    Value& extent = extents[doubled_index(Factors(kernel, sum))];
    extent = b.mul(extent, b.i64(2));
    return extents;
}

/// Complex numbers that are loaded as they lie along a dense index, seen as an array of their parts.
struct Parts {
    Value array;
    Values subscripts;
};

std::optional<Parts> find_parts(Builder& b, const Factors& factors, Value re, Value im, Value index) {
    if (re->kind != Kind::Load || im->kind != Kind::Load || re->operands[0] != im->operands[0]) return {};
    const Instr* first = re->operands[1];
    const Instr* second = im->operands[1];
    if (!first->is(Op::Mul) || first->operands[1]->integer() != 2 || first->operands[0]->kind != Kind::Subscript ||
        !second->is(Op::Add) || second->operands[0] != first || second->operands[1]->integer() != 1)
        return {};
    const Values& element = first->operands[0]->operands;
    Layout layout = Layout::of(element[0]);
    const Values subscripts(element.begin() + 1, element.end());
    const auto uses_index = [&](Value each) { return (factors.depends(each) & factors.depends(index)) != 0; };
    if (std::ranges::count_if(subscripts, uses_index) != 1 || subscripts.back() != index ||
        layout.strides.back()->integer() != 1)
        return {};
    layout.offset = b.mul(layout.offset, b.i64(2));
    layout.shape.back() = b.mul(layout.shape.back(), b.i64(2));
    for (size_t d = 0; d + 1 < layout.strides.size(); ++d) layout.strides[d] = b.mul(layout.strides[d], b.i64(2));
    return Parts{layout.array(b), subscripts};
}

} // namespace

RealProduct::RealProduct(Kernel& kernel, Builder& b, Stage& sum)
    : stage(kernel.derive_stage(Stage::Role::Reduce, real_extents(kernel, b, sum), sum)), kernel(kernel), b(b),
      sum(sum) {
    const Factors factors(kernel, sum);
    const Scalar type = sum.left[0]->type;
    const bool are_both = factors.imaginary[0] && factors.imaginary[1];
    doubled = doubled_index(factors);
    result = kernel.temporary(b, "parts", outer_extents(stage), type);
    stage.name = sum.name;
    stage.inlined = sum.inlined;
    stage.of_library = sum.of_library;
    stage.has_effects = sum.has_effects;
    stage.sums_products = true;
    stage.instr->results = {type};
    stage.left = {kernel.argument(type)};
    stage.right = {kernel.argument(type)};
    const size_t last = sum.indices.size() - 1;
    for (size_t d = sum.outer; d <= last; ++d)
        kernel.add_index(stage, b.mul(sum.extents()[d], b.i64(are_both && d == last ? 2 : 1)));

    // One factor just alternates between its parts.
    const size_t side = factors.imaginary[0] ? 0 : 1;
    const size_t along = are_both ? last : doubled;
    Values made{factors.left, factors.right};
    const std::optional<Parts> parts = find_parts(b, factors, made[side], factors.imaginary[side], sum.indices[along]);
    b.inside(stage.instr->blocks[Stage::Body], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d <= last; ++d)
            cloner.copies[sum.indices[d]] =
                d == doubled || d == along ? b.div(stage.indices[d], b.i64(2)) : stage.indices[d];
        cloner.copy(factors.steps);
        const auto by_parity = [&](size_t d, Value even, Value odd) {
            return b.select(b.eq(b.rem(stage.indices[d], b.i64(2)), b.i64(0)), even, odd);
        };
        made = cloner(made);
        if (parts) {
            Values subscripts = cloner(parts->subscripts);
            subscripts.back() = stage.indices[along];
            made[side] = b.load(type, parts->array->operands[0], subscript(b, parts->array, subscripts));
        } else {
            made[side] = by_parity(along, made[side], cloner(factors.imaginary[side]));
        }
        if (are_both) {
            Value im = cloner(factors.imaginary[1]);
            made[1] =
                by_parity(doubled, by_parity(along, made[1], b.compute(Op::Neg, {im})), by_parity(along, im, made[1]));
        }
        b.emit(Kind::Yield, Scalar::Void, made);
    });
    remove_dead_code(stage.instr->blocks[Stage::Body]);
    b.inside(stage.instr->blocks[Stage::Finish], [&] {
        const Values point(stage.indices.begin(), stage.indices.begin() + static_cast<ptrdiff_t>(sum.outer));
        b.store(result->operands[0], subscript(b, result, point), stage.left[0]);
    });
}

Value RealProduct::place_of(Values point, int64_t part) {
    point.resize(sum.outer);
    point[doubled] = b.add(b.mul(point[doubled], b.i64(2)), b.i64(part));
    return subscript(b, result, point);
}

Stage& RealProduct::redirect() {
    Stage& split = kernel.derive_stage(Stage::Role::Update, outer_extents(sum), sum);
    split.name = sum.name;
    split.inlined = sum.inlined;
    Block& finish = sum.instr->blocks[Stage::Finish];
    b.inside(split.instr->blocks[Stage::Body], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < sum.outer; ++d) cloner.copies[sum.indices[d]] = split.indices[d];
        for (const int64_t part : {0, 1})
            cloner.copies[sum.left[part]] =
                b.load(sum.left[part]->type, result->operands[0], place_of(split.indices, part));
        cloner.copy(finish);
    });
    remove_dead_code(split.instr->blocks[Stage::Body]);
    finish.clear();
    b.inside(finish, [&] {
        for (const int64_t part : {0, 1}) b.store(result->operands[0], place_of(sum.indices, part), sum.left[part]);
    });
    return split;
}

} // namespace krn::array
