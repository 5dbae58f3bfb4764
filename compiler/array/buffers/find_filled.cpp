#include "compiler/array/buffers/filling.hpp"
#include "compiler/array/passes.hpp"

#include <algorithm>

namespace krn::array {

void find_filled(Kernel& kernel) {
    Accesses accesses(kernel);
    for (size_t k = 0; k < kernel.signature.parameters.size(); ++k) {
        abi::Parameter& parameter = kernel.signature.parameters[k];
        if (parameter.access != abi::Access::Out || !parameter.layout.dense || parameter.filled) continue;
        Value root = kernel.host.parameters[parameter.first];
        const auto reads = [&](const Instr* instr) {
            return instr->kind != Kind::Store && instr->kind != Kind::Overlaps && instr->kind != Kind::Array &&
                   std::ranges::count(instr->operands, root) != 0;
        };
        const auto is_exit = [](const Instr* instr) { return instr->kind == Kind::Exit; };
        for (Instr* instr : kernel.host.body) {
            const bool is_stage = instr->kind == Kind::Stage;
            if (ir::contains({instr}, reads) || (!is_stage && ir::contains({instr}, is_exit))) break;
            parameter.filled =
                is_stage && fills(accesses, kernel.stage(instr), root, kernel.dimensions[k], parameter.element.size);
            if (parameter.filled) break;
        }
    }
}

} // namespace krn::array
