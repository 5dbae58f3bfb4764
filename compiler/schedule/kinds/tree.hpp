// What the host's side of Tree tells the device's.
#pragma once

#include "compiler/schedule/emit/sweeps.hpp"
#include "compiler/schedule/schedules.hpp"

namespace krn::schedule {

struct TreeCode {
    Tree schedule;
    size_t down;     ///< Neighbouring teams take neighbours along this axis.
    bool by_planes;  ///< A group keeps to one line of those, and its third index counts through the other axes.
    bool may_repeat; ///< Past the end of a row, it is harmless to make the last terms again.
    Cut cut;         ///< Its `chunk` is a power of two, and counts through all of a row's lines.
    uint32_t registers = 0;
    bool slides = false; ///< The row is held, has no vectors, and fills a sub-group's block.

    void operator()(Emitter& e) const;
};

} // namespace krn::schedule
