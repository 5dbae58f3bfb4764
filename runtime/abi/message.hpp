// How an error that points into source text is written, at compile time and at run time alike.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace krn::abi {

/// A stretch of one source line. Lines and columns count from 1, columns in characters; line 0 is nowhere.
struct Location {
    uint32_t file = 0;
    uint32_t line = 0;
    uint32_t column = 0;
    uint32_t length = 0;
    bool operator==(const Location&) const = default;
};

/// A location that can be shown without its file.
struct Excerpt {
    std::string path;
    uint32_t line = 0;
    uint32_t column = 0;
    uint32_t length = 0;
    std::string text; ///< The whole line, without its ending.
};

/// `path:line:column: severity: message`, then the line and a caret. There is no final newline.
std::string format_message(const Excerpt& where, std::string_view severity, std::string_view message);

} // namespace krn::abi
