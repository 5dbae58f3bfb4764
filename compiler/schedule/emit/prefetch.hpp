// A loop whose trips each wait for memory several times in turn runs faster if the trip before has asked for that
// memory.
#pragma once

#include "compiler/schedule/emit/emitter.hpp"

namespace krn::schedule {

/// Emits `body` after requests to bring into the cache what its loads would read if `index` were `next`. Loads under a
/// condition, and gathers, are left out.
void with_prefetches(Emitter& e, Value index, Value next, const Emitter::Body& body);

} // namespace krn::schedule
