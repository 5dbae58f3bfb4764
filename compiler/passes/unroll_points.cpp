// A loop over the components of a point, as in `for c in 0..3 { p[i, c] += v[i, c]; }`, is written out, so that the
// accesses of all the components stand in one block.
#include "compiler/ir/cloner.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace krn::passes {
namespace {

constexpr int64_t most_trips = 4;
constexpr size_t longest_body = 100;

bool walks_components(const Instr* loop) {
    if (loop->kind != Kind::For || loop->operands[0]->integer() != 0 || loop->operands[2]->integer() != 1) return false;
    const int64_t trips = loop->operands[1]->integer().value_or(0);
    const Block& body = loop->blocks[0];
    const auto is_straight = [](const Instr* instr) { return instr->blocks.empty() && instr->kind != Kind::Exit; };
    const auto reaches_memory = [](const Instr* instr) {
        return (instr->kind == Kind::Load || instr->kind == Kind::Store) && instr->operands[0]->kind == Kind::Parameter;
    };
    return trips > 1 && trips <= most_trips && body.size() <= longest_body && std::ranges::all_of(body, is_straight) &&
           std::ranges::any_of(body, reaches_memory);
}

void rebuild(Builder& b, Block& block) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* instr : block) {
            for (Block& inner : instr->blocks) rebuild(b, inner);
            if (!walks_components(instr)) {
                b.append(instr);
                continue;
            }
            for (int64_t k = 0; k < *instr->operands[1]->integer(); ++k) {
                Cloner trip(b);
                trip.copies[instr] = b.constant(instr->type, k);
                trip.copy(instr->blocks[0]);
            }
        }
    });
    block = std::move(rebuilt);
}

} // namespace

void unroll_points(ir::Function& function) {
    if (!ir::contains(function.body, walks_components)) return;
    Builder b(function);
    rebuild(b, function.body);
}

} // namespace krn::passes
