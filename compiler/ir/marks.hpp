// Each is the `text` of an instruction that later stages treat specially.
#pragma once

#include <cstdint>

namespace krn::ir {

/// A For in which a lane adds its share of a range's terms, and which has no other effect.
constexpr const char* lanes_share = "share";
/// Such a For adds at most this many floats as they come, before their sum is moved to a compensated total.
constexpr int64_t terms_in_a_block = 128;
/// A Load in such a For whose later trips read the elements that follow.
constexpr const char* streams = "streams";
/// The Load that opens a launch in a loop, and on which all else in that launch depends.
constexpr const char* gate = "gate";

} // namespace krn::ir
