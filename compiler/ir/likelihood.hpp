#pragma once

namespace krn::ir {

/// The `text` of an If whose second side is rare, or so long that its speed in the small does not matter.
constexpr const char* usually = "usually";

} // namespace krn::ir
