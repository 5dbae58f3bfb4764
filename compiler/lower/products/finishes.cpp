#include "compiler/lower/products/finishes.hpp"

#include "runtime/abi/traits.hpp"

#include <algorithm>

namespace krn::lower {

void with_aligned_rows(const Kernel& kernel, Builder& b, const Stage& stage,
                       const std::function<void(const Values&)>& call) {
    const Instr* product = *std::ranges::find(stage.body(), Kind::Product, &Instr::kind);
    // Wider factors take long enough to hide the finish.
    if (kernel.settings.target.traits().runs_on_host || abi::size_of(static_cast<Scalar>(product->number)) > 2)
        return call({});
    const Values& point = stage.body().back()->operands[1]->operands;
    const ir::Block finish(std::ranges::find(stage.body(), product), stage.body().end());
    Values multiples;
    Value holds = b.boolean(true);
    ir::walk(finish, [&](const Instr* instr) {
        const bool is_access = instr->kind == Kind::Load || (instr->kind == Kind::Store && instr != finish.back());
        if (!is_access || instr->operands[1]->kind != Kind::Subscript) return;
        const Values& subscripts = instr->operands[1]->operands;
        Layout layout = Layout::of(subscripts[0]);
        if (layout.strides.empty() || subscripts.back() != point.back() || layout.strides.back()->integer() != 1)
            return;
        layout.strides.back() = layout.offset;
        for (Value each : layout.strides) {
            if (each->integer() || std::ranges::count(multiples, each) != 0) continue;
            multiples.push_back(each);
            holds = b.both(holds, b.eq(b.rem(each, b.i64(finished_run)), b.i64(0)));
        }
    });
    b.branch(holds, [&] { call(multiples); }, [&] { call({}); }, "the rows that the epilogue uses are aligned");
}

void assume_multiples(Piece& piece, Builder& host, const Values& multiples) {
    for (Value each : multiples) {
        Value runs = piece.copy(host.div(each, host.i64(finished_run)));
        piece.copy.copies[each] = piece.b.mul(runs, piece.b.i64(finished_run));
    }
}

} // namespace krn::lower
