#include "compiler/schedule/gates.hpp"

#include "compiler/ir/marks.hpp"
#include "compiler/schedule/emit/emitter.hpp"

#include <algorithm>

namespace krn::schedule {
namespace {

void add_gate(Builder& b, const Gate& gate, Instr* launch, Entry& entry) {
    // A launch's operands are three counts of groups, and then its arguments.
    const auto pass = [&](Value value) {
        if (std::ranges::count(entry.arguments, value) == 0) {
            entry.arguments.insert(entry.arguments.begin(), value);
            launch->operands.insert(launch->operands.begin() + 3, value);
        }
    };
    pass(gate.stop);
    pass(b.get(gate.turn));
    const auto stop = std::ranges::find(entry.arguments, gate.stop) - entry.arguments.begin();
    entry.launch.emit = [stop, emit = std::move(entry.launch.emit)](Emitter& e) {
        Builder& code = e.b;
        Value last = code.load(Scalar::I64, e.function.parameters[stop], code.i64(0));
        last->text = ir::gate;
        e.when(code.either(code.eq(last, code.i64(0)), code.lt(e.function.parameters[0], last)), [&] { emit(e); });
    };
}

void add_gates(Builder& b, const Gate& gate, Block& block, std::vector<Entry>& entries) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) add_gates(b, gate, inner, entries);
            b.where = instr->where;
            if (instr->kind == Kind::Launch) add_gate(b, gate, instr, entries[instr->number]);
            b.append(instr);
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void apply_gates(Kernel& kernel, std::vector<Entry>& entries) {
    Builder b(kernel.host);
    for (const Gate& gate : kernel.gates) {
        if (!ir::contains(kernel.host.body, [&](const Instr* instr) { return instr == gate.loop; }))
            kernel.fail(gate.loop->where, "internal compiler error: a loop has lost its gate");
        add_gates(b, gate, gate.loop->blocks[0], entries);
    }
}

} // namespace krn::schedule
