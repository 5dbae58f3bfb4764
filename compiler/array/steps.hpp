#pragma once

#include "compiler/array/kernel.hpp"

namespace krn::array {

/// Builds a block of the host's steps anew, and those within a step before that step. `place` gets each step, with the
/// block as it was, and appends what is to stand there.
void rebuild_steps(Builder& b, Block& block, const auto& place) {
    Block rebuilt;
    b.inside(rebuilt, [&] {
        for (Instr* step : block) {
            if (step->kind != Kind::Stage)
                for (Block& inner : step->blocks) rebuild_steps(b, inner, place);
            place(step, block);
        }
    });
    block = std::move(rebuilt);
}

} // namespace krn::array
