#pragma once

#include <krn/compiler.hpp>

namespace krn::cli {

/// A self-contained web page with the source, the plan, LLVM IR and assembly side by side. `file` is how messages name
/// the program's first file.
std::string inspection_page(const Program& program, const std::string& file, const Instance& instance,
                            const std::vector<std::string>& targets, std::optional<uint32_t> only_entry);

} // namespace krn::cli
