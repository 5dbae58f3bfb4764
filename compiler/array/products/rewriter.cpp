#include "compiler/array/products/rewriter.hpp"

#include "compiler/array/products/readers.hpp"
#include "runtime/abi/traits.hpp"

#include <algorithm>
#include <bit>

namespace krn::array {
namespace {

using Role = Stage::Role;

/// On a GPU, a smaller result is quicker as a reduction.
constexpr int64_t least_area = 100;
/// The library counts in 32 bits.
constexpr int64_t side_limit = int64_t{1} << 30;
/// So many products of two i8 may overflow an i32.
constexpr int64_t byte_terms_limit = int64_t{1} << 17;
/// On a GPU the fastest products take arrays, which repays storing a factor that meets this many rows or columns.
constexpr int64_t reuse_of_narrow_factor = 768;
constexpr int64_t reuse_of_wide_factor = 256;
/// With fewer, a batch of products of arrays leaves most of each block empty.
constexpr int64_t least_batched_columns = 64;

Positions joined(Positions first, const Positions& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

/// False only for a load whose subscripts do not have these indices side by side.
bool has_in_order(Value factor, const Positions& indices) {
    while (factor->is(Op::Cast)) factor = factor->operands[0];
    if (factor->kind != Kind::Load || factor->operands[1]->kind != Kind::Subscript) return true;
    const auto is_index = [](Value subscript, size_t index) {
        return subscript->kind == Kind::Argument && subscript->number == index;
    };
    return !std::ranges::search(factor->operands[1]->operands, indices, is_index).empty();
}

} // namespace

Rewriter::Rewriter(Kernel& kernel, Builder& b, Stage& sum)
    : kernel(kernel), b(b), sum(sum), factors(kernel, sum), formula(kernel.host, sum, factors.steps),
      on_cpu(kernel.settings.target.traits().runs_on_host),
      foresight(b, sum, [this](Value value) { return factors.resolved(value); }), as_arrays(b.boolean(false)),
      as_code(as_arrays) {}

bool Rewriter::prepare() {
    b.where = sum.instr->where;
    const auto refuse = [&](std::string_view reason) {
        sum.note = explain_plain_product(reason);
        return false;
    };
    if (!factors.are_matrices) return refuse("neither factor has an index that the other lacks");
    if (sum.has_effects) return false;
    const std::string_view against_arrays = prepare_arrays();
    // Arrays have one index for the columns, so the others that follow it in memory would each become a batch.
    // More than one such batch would have to be copied.
    const bool has_split_columns = factors.column > 0 && (factors.columns >> (factors.column - 1) & 1) != 0;
    // The library's own products of integers and of bytes are written as sums.
    const bool is_own = sum.of_library && (abi::is_integer(type) || abi::is_float8(type));
    const bool are_views = sides[0].place && sides[1].place && against_arrays.empty();
    const bool tries_code = !are_views || has_split_columns || is_own;
    const std::string_view against_code = tries_code ? prepare_code() : std::string_view();
    if (is_own) as_arrays = b.boolean(false);
    if (!against_code.empty() && !against_arrays.empty())
        return refuse(formula.is_flat ? against_code : against_arrays);
    if (tries_code && against_code.empty()) {
        Value repays = b.boolean(!on_cpu || are_views);
        if (has_split_columns)
            repays = b.both(b.both(repays, b.boolean(factors.batch.size() == 1)),
                            b.le(b.i64(least_batched_columns), sum.extents()[factors.column]));
        const int64_t reuse = abi::size_of(type) < 4 ? reuse_of_narrow_factor : reuse_of_wide_factor;
        for (size_t k = 0; k < 2; ++k) {
            Value others = b.product(picked(sum.extents(), positions_in(k == 0 ? factors.columns : factors.rows)));
            if (!sides[k].place) repays = b.both(repays, b.le(b.i64(reuse), others));
        }
        as_arrays = b.both(as_arrays, repays);
    }
    return suits_library()->integer() != 0 || refuse("its sizes do not suit the library");
}

std::string_view Rewriter::prepare_arrays() {
    const auto [left, left_type] = factors.narrow(factors.left);
    const auto [right, right_type] = factors.narrow(factors.right);
    type = formula.is_flat ? formula.common_type(formula(factors.left), formula(factors.right)) : factors.left->type;
    sides = {Side{factors.left, left}, Side{factors.right, right}};
    const bool are_loads = left->kind == Kind::Load && right->kind == Kind::Load;
    if (left != factors.left && left_type == right_type && (are_loads || !abi::is_float8(left_type))) type = left_type;
    if (left_type != type) sides[0].value = factors.left;
    if (right_type != type) sides[1].value = factors.right;
    for (Side& side : sides) {
        if (side.value != side.factor || side.factor->type == type) side.place = find_in_memory(side.value);
        if (!side.place && !factors.is_storable(side.factor))
            return "a factor has a loop or foreign code, or is very long, and would take more memory than the arrays "
                   "that it reads; a `let` for it allows that";
    }
    for (size_t k = 0; k < factors.steps.size(); ++k)
        if (!account_for(factors.steps[k], k >= factors.unguarded))
            return factors.is_guarded() ? unsafe_under_guard : check_of_both_factors;

    Value holds = foresight.conditions;
    const auto is_right = [&](size_t d) { return (factors.depends(factors.right) >> d & 1) != 0; };
    const bool stacks = std::ranges::none_of(factors.batch, is_right);
    count(factors.batch, holds, side_limit);
    Value rows = count(joined(stacks ? factors.batch : Positions(), {factors.row}), holds, side_limit);
    Value columns = count({factors.column}, holds, side_limit);
    Value terms = count(positions_in(factors.terms), holds, side_limit);
    as_arrays = b.both(holds, suits(rows, columns, terms));
    return {};
}

std::string_view Rewriter::prepare_code() {
    if (!formula.is_flat) return "a factor has a loop or foreign code, or is very long";
    safety.emplace(kernel, b, sum, factors, formula);
    if (!safety->obstacle.empty()) return safety->obstacle;
    Value holds = safety->conditions();
    const auto count_all = [&](const Positions& indices) {
        return count(indices, holds, indices.size() > 1 ? split_extent_limit : side_limit);
    };
    const IndexOrder order = order_indices(sum, factors, formula, false);
    count_all(order.batch);
    Value rows = count_all(order.rows);
    Value columns = count_all(order.columns);
    Value terms = count_all(order.terms);
    holds = b.both(holds, suits(rows, columns, terms));
    if (!factors.is_storable(factors.left) || !factors.is_storable(factors.right))
        holds = b.both(
            holds, b.both(b.le(b.i64(least_filters(kernel)), b.min(rows, columns)), b.le(b.i64(least_square), terms)));
    const bool widens_bytes = abi::size_of(sum.left[0]->type) == 8 &&
                              formula.common_type(formula(factors.left), formula(factors.right)) == Scalar::I8;
    as_code = widens_bytes ? b.both(holds, b.lt(terms, b.i64(byte_terms_limit))) : holds;
    return {};
}

bool Rewriter::belongs_to(const Side& side, Value step) const {
    return (factors.depends(step) & ~factors.depends(side.value)) == 0;
}

std::optional<Foresight::Affine> Rewriter::find_in_memory(Value value) {
    if (!std::has_single_bit(factors.terms) || value->kind != Kind::Load || !kernel.roots.contains(value->operands[0]))
        return {};
    Value position = factors.resolved(value->operands[1]);
    const auto mixes = [&](Value subscript) { return std::popcount(factors.depends(subscript)) > 1; };
    if (position->kind != Kind::Subscript || std::ranges::any_of(position->operands, mixes)) return {};
    const std::optional<Foresight::Affine> place = foresight.affine(position);
    return place && foresight.require_inside(position) ? place : std::nullopt;
}

// A check is either made as a factor is stored, or known to hold. Under a guard, a stored factor is computed at points
// that the program does not ask for.
bool Rewriter::account_for(Instr* step, bool is_guarded) {
    const bool is_stored =
        std::ranges::any_of(sides, [&](const Side& side) { return !side.place && belongs_to(side, step); });
    if (is_stored && !is_guarded) return true;
    return !ir::contains({step}, [&](const Instr* instr) {
        return (is_stored || instr->kind == Kind::Check) && !foresight.require_harmless(instr);
    });
}

// Each count stays below the limit, so that the next product cannot wrap around.
Value Rewriter::count(const Positions& indices, Value& holds, int64_t extent_limit) {
    Value product = b.i64(1);
    for (Value extent : picked(sum.extents(), indices)) {
        product = b.mul(product, extent);
        holds = b.both(holds, b.both(b.lt(b.i64(0), extent), b.lt(b.max(extent, product), b.i64(side_limit))));
        if (extent_limit < side_limit) holds = b.both(holds, b.lt(extent, b.i64(extent_limit)));
    }
    return product;
}

Value Rewriter::suits(Value rows, Value columns, Value terms) {
    return b.both(b.le(b.i64(least_side), b.min(b.min(rows, columns), terms)),
                  on_cpu ? b.le(b.i64(least_square), b.max(rows, columns))
                         : b.le(b.i64(least_area), b.mul(rows, columns)));
}

// Whether the program lets the sum be approximated.
bool Rewriter::is_rough() const {
    return ir::contains(sum.instr->blocks[Stage::Combine], [](const Instr* instr) { return instr->fast; });
}

// The end of a branch's meaning, for a product that stays in f32 on a GPU.
std::string Rewriter::why_no_unit() const {
    if (on_cpu || type != Scalar::F32 || is_rough()) return {};
    const auto is_narrow = [&](Value factor) {
        return formula.is_flat && formula.common_type(formula(factor), formula(factor)) != Scalar::F32;
    };
    if (is_narrow(factors.left) || is_narrow(factors.right))
        return " (in f32, since no 16-bit type has the values of both factors)";
    return " (in f32, which few matrix units take)";
}

bool Rewriter::pair_with(std::unique_ptr<Rewriter>& other, const Stage& epilogue) {
    const auto takes_views = [](const Rewriter& each) {
        return each.sides[0].place && each.sides[1].place && each.as_code->integer() == 0;
    };
    if (partner || on_cpu || (type != Scalar::F16 && type != Scalar::BF16) || other->type != type ||
        factors.batch.size() > 1 || !takes_views(*this) || !takes_views(*other))
        return false;
    const Side& own = sides[0];
    const Side& theirs = other->sides[0];
    if (factors.row != other->factors.row || factors.column != other->factors.column || sum.outer != other->sum.outer ||
        !std::ranges::equal(std::span(sum.extents()).first(sum.outer),
                            std::span(other->sum.extents()).first(sum.outer)))
        return false;
    adds_partner = sum_of_two(epilogue, result_of(sum), result_of(other->sum)) != nullptr;
    if (!adds_partner &&
        (sum.extents() != other->sum.extents() || own.value->operands[0] != theirs.value->operands[0] ||
         own.place->origin != theirs.place->origin || own.place->slopes != theirs.place->slopes))
        return false;
    as_arrays = b.both(as_arrays, other->as_arrays);
    partner = std::move(other);
    return true;
}

void Rewriter::emit(const Epilogue& epilogue, const Block& as_written) {
    b.where = sum.instr->where;
    Value agree = b.boolean(true);
    for (size_t d = 0; d < epilogue.indices.size(); ++d)
        agree = b.both(agree, b.eq(sum.extents()[d], epilogue.stage->extents()[epilogue.indices[d]]));
    const std::string suit =
        std::string("the sizes suit the library's matrix product") + (epilogue.stage ? " and its epilogue" : "");
    const std::string why = why_no_unit();
    const auto as_it_lies = [&] {
        b.branch(
            prefers_lines(b, sum, factors, formula), [&] { multiply_code(epilogue, true); },
            [&] { multiply_code(epilogue, false); }, "the window is shorter than what it slides along");
    };
    const auto by_code = [&] {
        safety->make_checks();
        const std::optional<Turn> turn = on_cpu ? std::nullopt : find_turn(b, sum, factors, formula);
        if (!turn) return as_it_lies();
        b.branch(
            turn->repays, [&] { multiply_turned(epilogue, *turn); }, as_it_lies,
            "the window's array repays a copy in which it can be read in runs");
    };
    const auto plainly = [&] {
        for (Instr* instr : as_written) b.append(instr);
    };
    b.branch(
        b.both(as_arrays, agree), [&] { multiply_arrays(epilogue); },
        [&] {
            b.branch(b.both(as_code, agree), by_code, plainly, suit + ", which computes the factors as it loads" + why);
        },
        suit + why);
}

// Stores the factor densely, over those of the indices that it uses, and gives the Array. `copy` computes it.
Value Rewriter::store(const Side& side, const Positions& indices, Scalar stored,
                      const std::function<void(Cloner&)>& copy) {
    const Values extents = picked(sum.extents(), indices);
    Value memory = kernel.temporary(b, "factor", extents, stored);
    Stage& stage = kernel.derive_stage(Role::Update, extents, sum);
    stage.inlined = sum.inlined;
    b.inside(stage.instr->blocks[Stage::Body], [&] {
        Cloner cloner(b);
        for (Value index : sum.indices) cloner.copies[index] = b.i64(0);
        for (size_t d = 0; d < indices.size(); ++d) cloner.copies[sum.indices[indices[d]]] = stage.indices[d];
        copy(cloner);
        b.where = sum.instr->where;
        Value value = b.cast(cloner(side.value), stored);
        b.store(memory->operands[0], subscript(b, memory, stage.indices), value);
    });
    remove_dead_code(stage.instr->blocks[Stage::Body]);
    b.append(stage.instr);
    return memory;
}

// The Array [batch..., m, k] or [batch..., k, n]. Several depths have been stored so that they lie as one.
Value Rewriter::matrices(const Side& side, bool is_left) {
    const Positions terms = positions_in(factors.terms);
    const auto all_with = [&](const Positions& own) {
        return joined(factors.batch, is_left ? joined({factors.row}, own) : joined(own, {factors.column}));
    };
    Value pointer = side.value->kind == Kind::Load ? side.value->operands[0] : nullptr;
    Foresight::Affine place = side.place.value_or(Foresight::Affine{b.i64(0), Values(sum.indices.size(), b.i64(0))});
    if (!side.place) {
        // Matrix units take bytes only with their terms side by side.
        Positions used = !is_left && abi::size_of(type) == 1 ? joined(factors.batch, joined({factors.column}, terms))
                                                             : all_with(terms);
        std::erase_if(used, [&](size_t d) { return (factors.depends(side.value) >> d & 1) == 0; });
        const Layout memory =
            Layout::of(store(side, used, abi::is_float8(type) ? Scalar::U8 : type, [&](Cloner& cloner) {
                // A failure names the first value of each index that the factor lacks, which is arithmetic.
                for (Instr* step : factors.steps)
                    if (belongs_to(side, step) || step->kind == Kind::Compute) cloner.copy(step);
            }));
        pointer = memory.pointer;
        for (size_t d = 0; d < used.size(); ++d) place.slopes[used[d]] = memory.strides[d];
    }
    const Positions indices = all_with({terms.back()});
    Layout layout{pointer, place.origin, picked(sum.extents(), indices), picked(place.slopes, indices)};
    layout.shape.end()[is_left ? -1 : -2] = b.product(picked(sum.extents(), terms));
    return layout.array(b);
}

void Rewriter::multiply_arrays(const Epilogue& epilogue) {
    Value left = matrices(sides[0], true);
    Value right = matrices(sides[1], false);
    Value other_left = partner && adds_partner ? partner->matrices(partner->sides[0], true) : left;
    Value other_right = partner ? partner->matrices(partner->sides[1], false) : nullptr;
    multiply(joined(factors.batch, {factors.row, factors.column}), {}, epilogue, [&](const Stage&) {
        const auto times = [&](const Values& matrices) {
            return b.emit(Kind::Product, sum.left[0]->type, matrices, static_cast<uint64_t>(type));
        };
        if (!partner) return Values{times({left, right})};
        if (!adds_partner) return Values{times({left, right}), times({left, other_right})};
        // Adding this changes nothing.
        return Values{times({left, right, other_left, other_right}), b.real(sum.left[0]->type, -0.0)};
    });
}

// The sum on the copy has the same checks, and they have been made.
void Rewriter::multiply_turned(const Epilogue& epilogue, const Turn& turn) {
    Rewriter turned(kernel, b, turn_window(kernel, b, sum, turn));
    turned.prepare();
    turned.multiply_code(epilogue, false);
}

void Rewriter::multiply_code(const Epilogue& epilogue, bool follows_lines) {
    const IndexOrder order = order_indices(sum, factors, formula, follows_lines);
    const Scalar common = formula.common_type(formula(factors.left), formula(factors.right));
    // Each block of a window reads all the filters, so they are worth a copy if they do not lie in the order of the
    // sum.
    std::array<Value, 2> copies{};
    std::array<Positions, 2> copied;
    for (size_t k = 0; k < 2; ++k) {
        Value factor = sides[k].factor;
        const Positions& lines = k == 0 ? order.rows : order.columns;
        // The CPU multiplies by vectors of columns.
        const bool by_columns = on_cpu && k == 1;
        // A GPU's copy engine takes them along their lines only if their terms lie in order too.
        const bool may_follow_lines = on_cpu || has_in_order(formula(factor), order.terms);
        const IndexSet fastest =
            (may_follow_lines ? IndexSet{1} << lines.back() : 0) | (by_columns ? 0 : IndexSet{1} << order.terms.back());
        if (factors.is_storable(sides[1 - k].factor) || !factors.is_storable(factor) ||
            (formula.dense_along(formula(factor)) & fastest) != 0)
            continue;
        copied[k] = joined(order.batch, by_columns ? joined(order.terms, lines) : joined(lines, order.terms));
        std::erase_if(copied[k], [&](size_t d) { return (factors.depends(factor) >> d & 1) == 0; });
        copies[k] = store({factor, factor}, copied[k], common, [&](Cloner& cloner) { safety->copy_steps(cloner); });
    }
    const Positions result = joined(order.batch, joined(order.rows, order.columns));
    multiply(result, order.terms, epilogue, [&](const Stage& stage) {
        Cloner cloner(b);
        const Positions all = joined(result, order.terms);
        for (size_t d = 0; d < all.size(); ++d) cloner.copies[sum.indices[all[d]]] = stage.indices[d];
        safety->copy_steps(cloner);
        b.where = sum.instr->where;
        Values operands = cloner(Values{factors.left, factors.right});
        for (size_t k = 0; k < 2; ++k) {
            if (!copies[k]) continue;
            Value position = subscript(b, copies[k], cloner(picked(sum.indices, copied[k])));
            operands[k] = b.cast(b.load(common, copies[k]->operands[0], position), operands[k]->type);
        }
        return Values{b.emit(Kind::Product, sum.left[0]->type, operands, static_cast<uint64_t>(common))};
    });
}

// The stage runs over the result's indices and then those of `terms`.
void Rewriter::multiply(const Positions& result, const Positions& terms, const Epilogue& epilogue,
                        const std::function<Values(const Stage&)>& totals_in) {
    const Stage& finish = epilogue.stage ? *epilogue.stage : sum;
    const Instr* last = finish.instr->blocks[epilogue.stage ? Stage::Body : Stage::Finish].back();
    Positions own = result;
    for (size_t& d : own) d = epilogue.stage ? epilogue.indices[d] : d;
    Layout destination{last->operands[0], b.i64(0), picked(sum.extents(), result), {}};
    if (epilogue.stage) {
        const Foresight::Affine place = *Foresight(b, finish).affine(last->operands[1]);
        destination.offset = place.origin;
        destination.strides = picked(place.slopes, own);
    } else {
        destination.strides = picked(Layout::of(last->operands[1]->operands[0]).strides, own);
    }
    Value array = destination.array(b);

    Stage& stage = kernel.derive_stage(Role::Product, picked(sum.extents(), joined(result, terms)), sum);
    stage.name = finish.name;
    stage.inlined = finish.inlined;
    if (epilogue.stage) stage.inlined.push_back(finish.instr->where);
    b.inside(stage.instr->blocks[Stage::Body], [&] {
        const Values totals = totals_in(stage);
        Value total = totals[0];
        total->fast = is_rough();
        Cloner cloner(b);
        for (size_t d = 0; d < own.size(); ++d) cloner.copies[finish.indices[own[d]]] = stage.indices[d];
        cloner.intercept = [&](Cloner& self, const Instr* instr) {
            for (size_t k = 0; k < totals.size() && instr->kind == Kind::Load; ++k) {
                if (instr->operands[0] != result_of(k == 0 ? sum : partner->sum)) continue;
                self.copies[instr] = totals[k];
                return true;
            }
            return instr == last;
        };
        if (epilogue.stage) cloner.copy(finish.body());
        const Values point(stage.indices.begin(), stage.indices.begin() + std::ssize(result));
        b.store(destination.pointer, subscript(b, array, point), epilogue.stage ? cloner(last->operands[2]) : total);
    });
    remove_dead_code(stage.instr->blocks[Stage::Body]);
    b.append(stage.instr);
}

} // namespace krn::array
