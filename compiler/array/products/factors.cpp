#include "compiler/array/products/factors.hpp"

#include "compiler/array/products/formula.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace krn::array {

int64_t least_filters(const Kernel& kernel) { return kernel.settings.target.traits().runs_on_host ? 8 : 16; }

Positions positions_in(IndexSet indices) {
    Positions positions;
    for (; indices != 0; indices &= indices - 1) positions.push_back(std::countr_zero(indices));
    return positions;
}

Values picked(const Values& all, const Positions& positions) {
    Values values;
    for (const size_t d : positions) values.push_back(all[d]);
    return values;
}

Factors::Factors(const Kernel& kernel, const Stage& sum) : unguarded(SIZE_MAX), kernel(kernel), sum(sum) {
    add_steps(sum.body());
    const Values& yielded = sum.body().back()->operands;
    Value first = resolved(yielded[0]);
    if (sum.sums_products && yielded.size() == 2) {
        left = first;
        right = resolved(yielded[1]);
    } else if (yielded.size() == 1 && first->is(Op::Mul) && abi::is_integer(first->type)) {
        left = resolved(first->operands[0]);
        right = resolved(first->operands[1]);
    } else if (!sum.sums_products && yielded.size() == 2 && !is_guarded()) {
        match_complex(first, resolved(yielded[1]));
    }
    if (left) assign_indices();
}

// (a + bi)(c + di) is written as ac - bd and ad + bc, and a (c + di) as ac and ad.
void Factors::match_complex(Value re, Value im) {
    for (size_t k = 0; k < 2 && re->is(Op::Mul) && im->is(Op::Mul) && abi::is_float(re->type); ++k) {
        if (re->operands[k] != im->operands[k] || (depends(im->operands[1 - k]) & ~depends(re->operands[1 - k])) != 0)
            continue;
        left = re->operands[k];
        right = re->operands[1 - k];
        imaginary = {nullptr, im->operands[1 - k]};
        return;
    }
    const auto joins_products = [](Value value, Op op) {
        return value->is(op) && std::ranges::all_of(value->operands, [](Value each) { return each->is(Op::Mul); });
    };
    if (!abi::is_float(re->type) || !joins_products(re, Op::Sub) || !joins_products(im, Op::Add)) return;
    const Values& real = re->operands[0]->operands;
    const Values& other = re->operands[1]->operands;
    if (im->operands[0]->operands != Values{real[0], other[1]} ||
        im->operands[1]->operands != Values{other[0], real[1]})
        return;
    for (size_t k = 0; k < 2; ++k)
        if ((depends(other[k]) & ~depends(real[k])) != 0) return;
    left = real[0];
    right = real[1];
    imaginary = other;
}

Block Factors::unguarded_steps() const {
    return {steps.begin(), steps.begin() + static_cast<ptrdiff_t>(std::min(unguarded, steps.size()))};
}

void Factors::add_steps(const Block& block) {
    for (Instr* instr : block) {
        // A condition on a summed index decides terms, and not whether the result is read.
        if (instr->kind == Kind::If && instr->number == repeats_guard &&
            depends(instr->operands[0]) >> sum.outer == 0) {
            unguarded = std::min(unguarded, steps.size());
            add_steps(instr->blocks[0]);
        } else if (instr->kind != Kind::Yield) {
            add_step(instr);
        }
    }
}

void Factors::add_step(Instr* step) {
    steps.push_back(step);
    if (step->kind == Kind::Set && step->operands[0]->number == 1) {
        contents[step->operands[0]] = dependence[step] = depends(step->operands[2]);
        held[step->operands[0]] = resolved(step->operands[2]);
        return;
    }
    if (step->kind == Kind::Get)
        if (const auto found = held.find(step->operands[0]); found != held.end()) held[step] = Value{found->second};
    IndexSet all = 0;
    Values written;
    ir::walk({step}, [&](const Instr* instr) {
        // A failure also names its point, which decides nothing.
        const size_t count =
            instr->kind == Kind::Check ? 1 + kernel.sites[instr->number].values.size() : instr->operands.size();
        for (Value operand : std::span(instr->operands).first(count))
            all |= operand->kind == Kind::Variable ? contents[operand] : depends(operand);
        if (instr->kind == Kind::Set) written.push_back(instr->operands[0]);
    });
    dependence[step] = all;
    for (Value variable : written) {
        contents[variable] = all;
        held.erase(variable);
    }
}

// The last index that one factor has to itself goes along the rows of the result, as it does in memory.
void Factors::assign_indices() {
    terms = (IndexSet{1} << sum.indices.size()) - (IndexSet{1} << sum.outer);
    if ((depends(left) & depends(right) & terms) != terms) return;
    if ((depends(left) & ~depends(right)) > (depends(right) & ~depends(left))) {
        std::swap(left, right);
        std::ranges::reverse(imaginary);
    }
    rows = depends(left) & ~depends(right);
    columns = depends(right) & ~depends(left);
    are_matrices = rows != 0;
    if (!are_matrices) return;
    row = std::bit_width(rows) - 1;
    column = std::bit_width(columns) - 1;
    for (size_t d = 0; d < sum.outer; ++d)
        if (d != row && d != column) batch.push_back(d);
}

IndexSet Factors::depends(Value value) const {
    if (value->kind == Kind::Argument) return value->target == sum.instr ? IndexSet{1} << value->number : 0;
    const auto found = dependence.find(value);
    return found == dependence.end() ? 0 : found->second;
}

Value Factors::resolved(Value value) const {
    const auto found = value->kind == Kind::Get ? held.find(value) : held.end();
    return found == held.end() ? value : found->second;
}

std::pair<Value, Scalar> Factors::narrow(Value factor) const {
    if (const auto byte = as_float8(factor)) return *byte;
    Value from = factor->is(Op::Cast) ? resolved(factor->operands[0]) : factor;
    const bool widens = abi::is_integer(factor->type)
                            ? from->type == Scalar::I8
                            : factor->type == Scalar::F32 && (from->type == Scalar::F16 || from->type == Scalar::BF16);
    return widens ? std::pair(from, from->type) : std::pair(factor, factor->type);
}

bool Factors::is_storable(Value factor) const {
    const IndexSet wanted = depends(factor);
    // Within a step, only the operands of an instruction tell its own dependence.
    std::unordered_map<Value, IndexSet> inner;
    const auto own = [&](Value value) { return inner.contains(value) ? inner.at(value) : depends(value); };
    bool found = false;
    ir::walk(steps, [&](Instr* instr) {
        IndexSet all = 0;
        IndexSet alone = 0;
        for (Value operand : instr->operands) {
            all |= own(operand);
            if (std::has_single_bit(own(operand))) alone |= own(operand);
        }
        if (!dependence.contains(instr)) inner[instr] = all;
        found |= (instr->kind == Kind::Subscript || instr->kind == Kind::Element) && alone == wanted;
    });
    return found;
}

bool Factors::hides_matrices(Function& host) const {
    const auto is_long = [](Value extent) { return extent->integer().value_or(least_square) >= least_square; };
    const auto multiplies = [](const Instr* instr) { return instr->is(Op::Mul) && instr->type != Scalar::I64; };
    if (sum.outer < 2 || !ir::contains(steps, multiplies)) return false;
    const Formula formula(host, sum, steps);
    const auto leads = [&](IndexSet own, IndexSet other) {
        const Values extents = picked(sum.extents(), positions_in(own & ~other & ((IndexSet{1} << sum.outer) - 1)));
        return own >> sum.outer == other >> sum.outer && own >> sum.outer != 0 && std::ranges::any_of(extents, is_long);
    };
    return formula.is_flat && ir::contains(steps, [&](const Instr* instr) {
               if (!multiplies(instr)) return false;
               const IndexSet first = formula.depends(formula(instr->operands[0]));
               const IndexSet second = formula.depends(formula(instr->operands[1]));
               return leads(first, second) && leads(second, first);
           });
}

std::string_view Factors::obstacle() const {
    if (sum.outer > abi::max_rank) return "it has too many indices";
    const auto count = [&](IndexSet indices) {
        int64_t product = 1;
        for (size_t d = 0; d < sum.indices.size(); ++d)
            if ((indices >> d & 1) != 0)
                product = std::min(
                    product * std::clamp(sum.extents()[d]->integer().value_or(least_square), int64_t{0}, least_square),
                    least_square);
        return product;
    };
    const IndexSet outer = (IndexSet{1} << sum.outer) - 1;
    // The library stacks a batch that has one right factor into a single tall product.
    const int64_t height = count((depends(right) & outer) == IndexSet{1} << column ? outer & ~columns : rows);
    const int64_t width = count(columns);
    const bool has_window = !is_storable(left) || !is_storable(right);
    const bool is_small =
        std::min({height, width, count(terms)}) < least_side || std::max(height, width) < least_square ||
        (has_window && (std::min(count(rows), width) < least_filters(kernel) || count(terms) < least_square));
    return is_small ? "it is too small" : "";
}

} // namespace krn::array
