#include "compiler/array/products/turning.hpp"

#include "compiler/ir/cloner.hpp"

#include <algorithm>
#include <bit>

namespace krn::array {
namespace {

/// Of a run.
constexpr int64_t run_bytes = 16;

bool is_load_from(const Instr* instr, Value array) {
    return instr->kind == Kind::Load && instr->operands[0] == array->operands[0];
}

} // namespace

std::optional<Turn> find_turn(Builder& b, const Stage& sum, const Factors& factors, const Formula& formula) {
    // Wider elements take few loads for their arithmetic.
    if (abi::size_of(formula.common_type(formula(factors.left), formula(factors.right))) > 2) return {};
    for (Value factor : {factors.left, factors.right}) {
        const Instr* load = formula.main_load(formula(factor));
        if (factors.is_storable(factor) || !load || load->operands[1]->kind != Kind::Subscript) continue;
        const IndexSet dense = formula.dense_along(formula(factor));
        const Values& subscripts = load->operands[1]->operands;
        Value array = subscripts[0];
        const bool is_read_otherwise = ir::contains(sum.body(), [&](const Instr* instr) {
            return is_load_from(instr, array) &&
                   (instr->type != load->type || instr->operands[1]->kind != Kind::Subscript ||
                    instr->operands[1]->operands[0] != array);
        });
        if (std::popcount(dense) < 2 || is_read_otherwise) continue;
        const Values shape = Layout::of(array).shape;
        for (size_t d = shape.size(); d-- > 0;) {
            Value index = subscripts[d + 1];
            if (index->kind != Kind::Argument ||
                (formula.depends(index) & (factors.terms | factors.rows | factors.columns)) == 0)
                continue;
            Value run = b.i64(run_bytes / abi::size_of(load->type));
            const auto is_whole = [&](Value size) { return b.eq(b.rem(size, run), b.i64(0)); };
            Value window = b.product(picked(sum.extents(), positions_in(factors.depends(factor))));
            return Turn{array, d,
                        b.both(b.both(is_whole(shape[d]), is_whole(sum.extents()[index->number])),
                               b.le(b.product(shape), window))};
        }
    }
    return {};
}

Stage& turn_window(Kernel& kernel, Builder& b, const Stage& sum, const Turn& turn) {
    Scalar type = Scalar::Void;
    ir::walk(sum.body(), [&](const Instr* instr) { type = is_load_from(instr, turn.array) ? instr->type : type; });
    const auto moved = [&](Values each, size_t from, size_t to) {
        Value value = each[from];
        each.erase(each.begin() + static_cast<ptrdiff_t>(from));
        each.insert(each.begin() + static_cast<ptrdiff_t>(to), value);
        return each;
    };
    const Layout source = Layout::of(turn.array);
    const size_t last = source.shape.size() - 1;
    const Values extents = moved(source.shape, turn.dimension, last);
    Value memory = kernel.temporary(b, "turned", extents, type);
    Stage& copy = kernel.derive_stage(Stage::Role::Update, extents, sum);
    copy.inlined = sum.inlined;
    b.inside(copy.instr->blocks[Stage::Body], [&] {
        Value element =
            b.load(type, source.pointer, subscript(b, turn.array, moved(copy.indices, last, turn.dimension)));
        b.store(memory->operands[0], subscript(b, memory, copy.indices), element);
    });
    b.append(copy.instr);

    Layout layout = Layout::of(memory);
    layout.shape = source.shape;
    layout.strides = moved(layout.strides, last, turn.dimension);
    Cloner cloner(b);
    cloner.copies[turn.array] = layout.array(b);
    cloner.copies[source.pointer] = layout.pointer;
    const auto first_summed = sum.extents().begin() + static_cast<ptrdiff_t>(sum.outer);
    Stage& stage = kernel.derive_stage(Stage::Role::Reduce, {sum.extents().begin(), first_summed}, sum);
    stage.name = sum.name;
    stage.inlined = sum.inlined;
    stage.of_library = sum.of_library;
    stage.sums_products = sum.sums_products;
    stage.instr->results = sum.instr->results;
    stage.left = sum.left;
    stage.right = sum.right;
    for (size_t d = 0; d < sum.indices.size(); ++d)
        cloner.copies[sum.indices[d]] = d < sum.outer ? stage.indices[d] : kernel.add_index(stage, sum.extents()[d]);
    b.inside(stage.instr->blocks[Stage::Body], [&] {
        cloner.copy(sum.body());
        b.emit(Kind::Yield, Scalar::Void, cloner.yielded);
    });
    b.inside(stage.instr->blocks[Stage::Finish], [&] { cloner.copy(sum.instr->blocks[Stage::Finish]); });
    return stage;
}

} // namespace krn::array
