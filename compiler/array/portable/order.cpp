#include "compiler/array/portable/order.hpp"

#include "compiler/array/passes.hpp"

#include <utility>

namespace krn::array {

bool needs_fixed_order(const Kernel& kernel, const Stage& stage) {
    if (kernel.settings.floats != abi::FloatMode::Portable || stage.role != Stage::Role::Reduce) return false;
    const bool rounds = stage.operation == Operation::Sum || stage.operation == Operation::Prod;
    return stage.operation == Operation::Custom ||
           (rounds && !stage.left.empty() && abi::is_float(stage.left[0]->type));
}

void fix_rounding(Kernel& kernel) {
    if (kernel.settings.floats != abi::FloatMode::Portable) return;
    Builder b(kernel.host);
    ir::walk(kernel.host.body, [&](Instr* instr) {
        if (instr->kind == Kind::Compute && abi::is_approximate(instr->op)) {
            instr->plain = true;
            const bool is_wide = instr->op == Op::Erfc || instr->op == Op::Lgamma || instr->op == Op::Tgamma;
            if (is_wide && !kernel.settings.target.has_f64)
                kernel.fail(instr->where, "under `--fp portable` this function works in `f64`, which the device lacks");
        }
        if (instr->kind != Kind::Stage || !needs_fixed_order(kernel, kernel.stage(instr))) return;
        Stage& stage = kernel.stage(instr);
        stage.multiplies_matrices = false;
        if (!std::exchange(stage.sums_products, false)) return;
        Block& body = stage.instr->blocks[Stage::Body];
        const Values factors = body.back()->operands;
        b.where = body.back()->where;
        body.pop_back();
        b.inside(body, [&] {
            Values products;
            for (size_t k = 0; k < stage.left.size(); ++k)
                products.push_back(b.mul(factors[k], factors[stage.left.size() + k]));
            b.emit(Kind::Yield, Scalar::Void, products);
        });
    });
}

} // namespace krn::array
