#include "compiler/lower/products/products.hpp"

#include "compiler/lower/kernels/handover.hpp"
#include "compiler/lower/products/computed.hpp"
#include "compiler/lower/products/finishes.hpp"

#include <algorithm>

namespace krn::lower {
namespace {

using ir::Block;

/// As in stdlib/linalg.krn.
enum Hint : uint8_t { Rough = 1, Traffic = 2 };

/// Declares the batch, the row and the column, for the stage's indices.
void declare_point(Piece& piece, Builder& host, const Stage& stage, const Values& multiples) {
    Cloner& copy = piece.copy;
    Value batch = piece.parameter(Scalar::I64, "batch");
    copy.copies[stage.indices.end()[-2]] = piece.parameter(Scalar::I64, "row");
    copy.copies[stage.indices.back()] = piece.parameter(Scalar::I64, "column");
    assume_multiples(piece, host, multiples);
    // The first size of the batch is not needed to split its index.
    Values sizes(stage.extents().begin(), stage.extents().end() - 2);
    for (size_t d = 1; d < sizes.size(); ++d) sizes[d] = piece.b.max(copy(sizes[d]), piece.b.i64(1));
    const Values batches = split_index(piece.b, sizes, batch);
    for (size_t d = 0; d < batches.size(); ++d) copy.copies[stage.indices[d]] = batches[d];
}

bool is_at_point(const Instr* access, const Stage& stage) {
    const Instr* position = access->operands[1];
    return position->kind == Kind::Subscript &&
           std::ranges::equal(std::span(position->operands).subspan(1), stage.indices);
}

/// The bytes that a finish with aligned rows loads, or stores beside its result. It is at least 1.
int traffic_of(const Stage& stage) {
    int bytes = 0;
    for (const Instr* instr : stage.body())
        if ((instr->kind == Kind::Load || instr->kind == Kind::Store) && instr != stage.body().back() &&
            is_at_point(instr, stage))
            bytes += static_cast<int>(abi::size_of(instr->kind == Kind::Load ? instr->type : instr->operands[2]->type));
    return std::max(bytes, 1);
}

/// A function of a place in the result that gives two addresses in the rows that the finish reads there, or 0.
void write_reads(Piece& piece, Builder& host, const Stage& stage, bool has_rows) {
    declare_point(piece, host, stage, {});
    Values addresses;
    for (const Instr* load : stage.body()) {
        if (!has_rows || load->kind != Kind::Load || !is_at_point(load, stage)) continue;
        piece.copy.copy(load->operands[1]);
        Value offset = piece.b.mul(piece.copy(load->operands[1]), piece.b.i64(abi::size_of(load->type)));
        // Device code that took the address itself would no longer count as only reading the array.
        Value start = host.emit(Kind::Address, Scalar::U64, {load->operands[0], host.i64(0)});
        addresses.push_back(piece.b.add(piece.copy(start), piece.b.cast(offset, Scalar::U64)));
    }
    addresses.resize(2, piece.b.constant(Scalar::U64, 0));
    piece.give(addresses);
}

/// The rest of a Product stage, as a function of the totals, the batch, the row and the column.
void write_finish(Piece& finish, Builder& host, const Stage& stage, const Block& products, const Values& multiples) {
    Cloner& copy = finish.copy;
    const Instr* store = stage.body().back();
    for (const Instr* product : products) copy.copies[product] = finish.parameter(product->type, "total");
    declare_point(finish, host, stage, multiples);

    // The library works out where the element goes.
    Block body(stage.body().begin(), stage.body().end() - 1);
    const auto uses_position = [&](const Instr* instr) {
        return std::ranges::count(instr->operands, store->operands[1]) != 0;
    };
    if (!ir::contains(body, uses_position)) std::erase(body, store->operands[1]);
    std::erase_if(body, [](const Instr* instr) { return instr->kind == Kind::Product; });
    copy.copy(body);
    finish.give(copy(store->operands[2]));
}

/// Two products take just one dimension of batches.
Value with_batch(Builder& b, Value array) {
    Layout layout = Layout::of(array);
    if (layout.shape.size() > 2) return array;
    layout.shape.insert(layout.shape.begin(), b.i64(1));
    layout.strides.insert(layout.strides.begin(), b.i64(0));
    return layout.array(b);
}

void call_for_arrays(Kernel& kernel, Builder& b, const Stage& stage, const Values& multiples) {
    Block products = stage.body();
    std::erase_if(products, [](const Instr* instr) { return instr->kind != Kind::Product; });
    const Instr* product = products[0];
    const bool is_pair = products.size() == 2;
    const bool is_sum = product->operands.size() == 4;
    const Instr* store = stage.body().back();
    const auto factor = static_cast<Scalar>(product->number);
    Piece finish(kernel);
    write_finish(finish, b, stage, products, multiples);
    b.where = stage.instr->where;
    Handover call(kernel, b, "std.linalg", is_pair ? "matmul_pair" : is_sum ? "matmul_sum" : "matmul_then");
    if (abi::is_integer(factor)) call.set("A", std::string(abi::name_of(product->type)));
    const int hints =
        (product->fast && factor == Scalar::F32 ? Rough : 0) + (multiples.empty() ? 0 : Traffic * traffic_of(stage));
    call.set("HINTS", std::to_string(hints));
    call.pass(finish);
    const auto shaped = [&](Value array) { return is_pair || is_sum ? with_batch(b, array) : array; };
    for (Value matrices : product->operands) call.pass_array(shaped(matrices), factor);
    if (is_pair) call.pass_array(shaped(products[1]->operands[1]), factor);
    call.pass_array(shaped(store->operands[1]->operands[0]), store->operands[2]->type, true);
    Piece reads(kernel);
    if (!is_pair) {
        write_reads(reads, b, stage, !multiples.empty());
        call.pass(reads);
    }
    KernelCall& made = call.emit();
    made.terms = stage.extents();
    made.terms.push_back(Layout::of(product->operands[0]).shape.back());
    if (is_sum) made.terms.back() = b.add(made.terms.back(), Layout::of(product->operands[2]).shape.back());
    if (is_pair) made.terms.push_back(b.i64(2));
    made.factor = factor;
}

void call_library(Kernel& kernel, Builder& b, const Stage& stage) {
    const Instr* product = *std::ranges::find(stage.body(), Kind::Product, &Instr::kind);
    b.where = stage.instr->where;
    if (product->operands[0]->kind != Kind::Array) return call_computed(kernel, b, stage);
    with_aligned_rows(kernel, b, stage, [&](const Values& multiples) { call_for_arrays(kernel, b, stage, multiples); });
}

void rebuild(Kernel& kernel, Builder& b, Block& block) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            if (instr->kind == Kind::Stage && kernel.stage(instr).role == Stage::Role::Product) {
                call_library(kernel, b, kernel.stage(instr));
                continue;
            }
            if (instr->kind != Kind::Stage)
                for (Block& inner : instr->blocks) rebuild(kernel, b, inner);
            b.append(instr);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void call_products(Kernel& kernel) {
    if (std::ranges::count(kernel.stages, Stage::Role::Product, &Stage::role) == 0) return;
    Builder b(kernel.host);
    rebuild(kernel, b, kernel.host.body);
}

} // namespace krn::lower
