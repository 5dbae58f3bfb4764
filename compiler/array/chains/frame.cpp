#include "compiler/array/chains/frame.hpp"

#include "compiler/array/chains/operands.hpp"

#include <algorithm>

namespace krn::array::chains {
namespace {

/// The library counts in 32 bits.
constexpr int64_t count_limit = int64_t{1} << 30;

} // namespace

Frame::Frame(Formulas& formulas, Builder& host, Value key)
    : conditions(host.boolean(true)), formulas(formulas), b(formulas.b), host(host), key(key) {}

void Frame::require(Value holds) { conditions = host.both(conditions, holds); }

Value Frame::count(const Values& indices) {
    Value product = host.i64(1);
    for (Value index : indices) {
        Value extent = formulas.extent(index);
        product = host.mul(product, extent);
        require(host.both(host.lt(host.i64(0), extent), host.lt(host.max(extent, product), host.i64(count_limit))));
    }
    return product;
}

// Grouped heads: those that share their keys become rows of one batch.
bool Frame::divide_into_groups(Value index, const Values& shared) {
    for (Value part : formulas.parts_of(shared)) {
        if (!formulas.owns(part) || (!part->is(Op::Div) && !part->is(Op::FloorDiv)) || part->operands[0] != index ||
            formulas.depends(part->operands[1]) != 0)
            continue;
        Substitution without{formulas, {{part, formulas.kernel.host.create(Kind::Parameter, Scalar::I64)}}};
        if (std::ranges::any_of(shared,
                                [&](Value each) { return (formulas.depends(without(each)) & bit_of(index)) != 0; }))
            return false;
        Value size = on_host(formulas, host, part->operands[1]);
        Value divisor = host.max(size, host.i64(1));
        require(host.both(host.eq(size, divisor), host.eq(host.rem(formulas.extent(index), divisor), host.i64(0))));
        groups.push_back(
            {index, part, formulas.index(host.div(formulas.extent(index), divisor)), formulas.index(size)});
        return true;
    }
    return false;
}

void Frame::find_rows(const Values& indices, std::vector<Scores>& products, const Values& values) {
    Values shared;
    IndexSet of_keys = 0;
    for (Scores& product : products) {
        if ((formulas.depends(product.left) & bit_of(key)) != 0) std::swap(product.left, product.right);
        if ((formulas.depends(product.left) & bit_of(key)) != 0)
            throw Refusal{"both factors of its product vary along the rows that it reduces"};
        shared.push_back(product.right);
        of_keys |= formulas.depends(product.right);
    }
    shared.insert(shared.end(), values.begin(), values.end());
    for (Value index : indices) {
        if (index == key) continue;
        if ((of_keys & bit_of(index)) == 0 &&
            std::ranges::any_of(shared, [&](Value each) { return (formulas.depends(each) & bit_of(index)) != 0; }))
            throw Refusal{"the values of its second product differ from row to row"};
        if ((of_keys & bit_of(index)) == 0)
            rows.push_back(index);
        else
            batch.push_back(divide_into_groups(index, shared) ? groups.back().quotient : index);
    }
    for (const Group& group : groups) rows.push_back(group.remainder);
}

IndexSet Frame::of_rows() const {
    IndexSet all = 0;
    for (Value index : rows) all |= bit_of(index);
    for (const Group& group : groups) all |= bit_of(group.index);
    return all;
}

Value Frame::order(IndexSet of_masks, Value shows, const Values& steps) {
    // A block then has few values of the indices that the masks depend on.
    Values masked;
    for (const bool first : {true, false})
        std::ranges::copy_if(rows, std::back_inserter(masked),
                             [&](Value index) { return ((of_masks & bit_of(index)) != 0) == first; });
    rows = masked;
    // Likewise the batches that have the same data in their masks are neighbours.
    IndexSet surveyed = shows ? formulas.depends(shows) : 0;
    for (const Group& group : groups)
        if ((surveyed & bit_of(group.index)) != 0) surveyed |= bit_of(group.quotient);
    Values alike;
    std::ranges::copy_if(batch, std::back_inserter(alike),
                         [&](Value index) { return (surveyed & bit_of(index)) == 0; });
    std::erase_if(batch, [&](Value index) { return (surveyed & bit_of(index)) == 0; });
    // So are those that have the same bias, which they then find in the cache.
    IndexSet biased = 0;
    for (Value part : steps) {
        const IndexSet own = formulas.depends(part);
        if (part->kind == Kind::Load && (own & bit_of(key)) != 0 && (own & of_rows()) != 0) biased |= own;
    }
    for (const bool first : {true, false})
        std::ranges::copy_if(alike, std::back_inserter(batch),
                             [&](Value index) { return ((biased & bit_of(index)) != 0) == first; });
    return shows ? count(alike) : host.i64(0);
}

void Frame::split(Substitution& substitution, const Values& indices, Value position) {
    Value rest = b.cast(position, Scalar::U32);
    for (size_t d = indices.size(); d-- > 1;) {
        Value size = b.max(b.cast(formulas.extent(indices[d]), Scalar::U32), b.constant(Scalar::U32, 1));
        substitution.known[indices[d]] = b.cast(b.rem(rest, size), Scalar::I64);
        rest = b.div(rest, size);
    }
    if (!indices.empty()) substitution.known[indices[0]] = indices.size() == 1 ? position : b.cast(rest, Scalar::I64);
}

void Frame::place(Substitution& substitution, Value in_batch, Value row, const Values& given_rows) {
    split(substitution, batch, in_batch);
    split(substitution, rows, row);
    for (size_t d = 0; d < given_rows.size(); ++d) substitution.known[rows[d]] = given_rows[d];
    for (const auto& [index, division, quotient, remainder] : groups) {
        Value whole = substitution.known.at(quotient);
        substitution.known[division] = whole;
        substitution.known[index] = b.add(b.mul(whole, division->operands[1]), substitution.known.at(remainder));
    }
}

void Frame::merge_batch(Value position, Value in_batch, Values& subscripts) {
    const std::optional<size_t> last = merged_dimension(formulas, position, batch);
    for (size_t k = 0; last && k < batch.size(); ++k) subscripts[*last - k] = k == 0 ? in_batch : b.i64(0);
}

} // namespace krn::array::chains
