#include "runtime/abi/needs.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace krn::abi {
namespace {

std::string architecture_of(std::string_view ptx) {
    constexpr std::string_view directive = "\n.target ";
    const size_t start = ptx.find(directive);
    if (start == std::string_view::npos) return "";
    const std::string_view rest = ptx.substr(start + directive.size());
    return std::string(rest.substr(0, rest.find_first_of(", \n")));
}

/// A module has five words of header, and then its capabilities.
bool declares_f64(std::string_view spirv) {
    constexpr uint32_t op_capability = 2 << 16 | 17;
    constexpr uint32_t float64 = 10;
    uint32_t words[2] = {};
    for (size_t at = 5 * sizeof(uint32_t); at + sizeof words <= spirv.size(); at += sizeof words) {
        std::memcpy(words, spirv.data() + at, sizeof words);
        if (words[0] != op_capability) break;
        if (words[1] == float64) return true;
    }
    return false;
}

} // namespace

Needs needs_of(Family family, const Image& image, const Entry& entry) {
    const auto symbol = std::ranges::find(image.symbols, entry.symbol, &Image::Symbol::name);
    return {.architecture = family == Family::Nvptx ? architecture_of(image.bytes) : "",
            .f64 = family == Family::Spirv && declares_f64(image.bytes),
            .shared_bytes = symbol == image.symbols.end() ? 0 : symbol->dynamic_shared_bytes,
            .threads = entry.threads};
}

bool ptx_loads_on(std::string_view architecture, uint32_t version) {
    uint32_t own = 0;
    if (architecture.starts_with("sm_"))
        std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), own);
    if (architecture.ends_with('a')) return own == version;
    return own <= version && (!architecture.ends_with('f') || own / 10 == version / 10);
}

} // namespace krn::abi
