// A gradient is a kernel like any other, in a module or a bundle. Its name says what it is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace krn::abi {

/// The last parameter of each half of a gradient: bytes, whose number the compiler decides. No program can name it.
constexpr std::string_view kept_parameter = "(kept)";

/// `scale.gradient(a,x)`, or with the results that take part, `scale.gradient(a,x;y)`.
struct GradientName {
    /// `scale.gradient(a,x;y;forward)` is called as `scale` is, and also keeps what is dear to compute again.
    /// `scale.gradient(a,x;y;backward)` is called as the whole gradient is, and takes that.
    enum class Half : uint8_t { Both, Forward, Backward };

    std::string kernel; ///< It may be a gradient itself.
    std::vector<std::string> inputs;
    std::vector<std::string> results;
    Half half = Half::Both;

    static std::optional<GradientName> parse(std::string_view name);
    std::string text() const;
};

} // namespace krn::abi
