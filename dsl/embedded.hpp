// The text of stdlib/, which stdlib/embed.cmake compiles in.
#pragma once

#include <span>
#include <string_view>

namespace krn::dsl {

struct EmbeddedFile {
    std::string_view path; ///< Below stdlib/.
    std::string_view text;
};

std::span<const EmbeddedFile> embedded_files();
std::string_view embedded_digest();

} // namespace krn::dsl
