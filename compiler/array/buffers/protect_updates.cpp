#include "compiler/array/buffers/overlap.hpp"
#include "compiler/array/passes.hpp"
#include "compiler/array/steps.hpp"
#include "compiler/ir/cloner.hpp"

#include <algorithm>

namespace krn::array {
namespace {

/// Points the stage's final stores at temporaries, and returns a stage that copies those to the destination.
Instr* split(Kernel& kernel, Builder& b, Stage& stage) {
    Block& body = stage.instr->blocks[Stage::Body];
    Value destination = body.back()->operands[0];
    Block stores;
    for (; body.back()->kind == Kind::Store && body.back()->operands[0] == destination; body.pop_back())
        stores.insert(stores.begin(), body.back());
    b.where = stage.instr->where;
    Values memory;
    for (const Instr* store : stores)
        memory.push_back(
            kernel.temporary(b, "new " + kernel.roots.at(destination).name, stage.extents(), store->operands[2]->type));
    Stage& copy = kernel.derive_stage(Stage::Role::Update, stage.extents(), stage);
    b.inside(copy.instr->blocks[Stage::Body], [&] {
        Cloner cloner(b);
        for (size_t d = 0; d < stage.indices.size(); ++d) cloner.copies[stage.indices[d]] = copy.indices[d];
        // The positions are arithmetic on the indices, and what else this copies is dead.
        for (const Instr* instr : body)
            if (instr->kind == Kind::Compute || instr->kind == Kind::Subscript) cloner.copy(instr);
        b.where = stage.instr->where;
        Values values;
        for (size_t k = 0; k < stores.size(); ++k)
            values.push_back(
                b.load(stores[k]->operands[2]->type, memory[k]->operands[0], subscript(b, memory[k], copy.indices)));
        for (size_t k = 0; k < stores.size(); ++k) b.store(destination, cloner(stores[k]->operands[1]), values[k]);
    });
    b.inside(body, [&] {
        for (size_t k = 0; k < stores.size(); ++k)
            b.store(memory[k]->operands[0], subscript(b, memory[k], stage.indices), stores[k]->operands[2]);
    });
    remove_dead_code(body);
    remove_dead_code(copy.instr->blocks[Stage::Body]);
    return copy.instr;
}

} // namespace

void protect_updates(Kernel& kernel) {
    Accesses accesses(kernel);
    Builder b(kernel.host);
    rebuild_steps(b, kernel.host.body, [&](Instr* step, const Block&) {
        const bool needs_copy = step->kind == Kind::Stage && reads_elsewhere(kernel, accesses, kernel.stage(step));
        Instr* copy = needs_copy ? split(kernel, b, kernel.stage(step)) : nullptr;
        b.append(step);
        if (copy) b.append(copy);
    });
}

} // namespace krn::array
