#include "runtime/abi/gradient_name.hpp"

#include <algorithm>
#include <array>

namespace krn::abi {
namespace {

constexpr std::string_view opening = ".gradient(";
constexpr std::array<std::string_view, 3> halves{"", ";forward", ";backward"};
/// Each order takes several times the code of the one before.
constexpr size_t highest_order = 8;

std::vector<std::string> split(std::string_view list) {
    std::vector<std::string> names;
    for (size_t start = 0, end = 0; start < list.size(); start = end + 1) {
        end = std::min(list.find(',', start), list.size());
        names.emplace_back(list.substr(start, end - start));
    }
    return names;
}

std::string join(const std::vector<std::string>& names) {
    std::string list;
    for (const std::string& name : names) list += (list.empty() ? "" : ",") + name;
    return list;
}

} // namespace

std::optional<GradientName> GradientName::parse(std::string_view name) {
    const size_t at = name.rfind(opening);
    if (at == std::string_view::npos || !name.ends_with(')')) return std::nullopt;
    if (static_cast<size_t>(std::ranges::count(name, '(')) > highest_order) return std::nullopt;
    std::string_view lists = name.substr(at + opening.size(), name.size() - at - opening.size() - 1);
    size_t half = std::ranges::count(lists, ';') == 2 ? halves.size() - 1 : 0;
    while (!lists.ends_with(halves[half])) --half;
    lists.remove_suffix(halves[half].size());
    const size_t gap = std::min(lists.find(';'), lists.size());
    return GradientName{std::string(name.substr(0, at)), split(lists.substr(0, gap)),
                        split(lists.substr(std::min(gap + 1, lists.size()))), static_cast<Half>(half)};
}

std::string GradientName::text() const {
    return kernel + std::string(opening) + join(inputs) + (results.empty() && half == Half::Both ? "" : ";") +
           join(results) + std::string(halves[static_cast<size_t>(half)]) + ")";
}

} // namespace krn::abi
