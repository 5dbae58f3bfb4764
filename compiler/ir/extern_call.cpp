#include "compiler/ir/extern_call.hpp"

#include <algorithm>

namespace krn::ir {
namespace {

/// The pieces between separators that are not empty.
std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> pieces;
    while (!text.empty()) {
        const size_t end = std::min(text.find(separator), text.size());
        if (end > 0) pieces.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return pieces;
}

std::string spell(const ExternCall::Parameter& parameter) {
    std::string text = parameter.access == abi::Access::Read  ? ""
                       : parameter.access == abi::Access::Out ? "out"
                                                              : "mut";
    for (const abi::Scalar scalar : parameter.scalars) (text += text.empty() ? "" : " ") += abi::name_of(scalar);
    return text.empty() ? "void" : text;
}

ExternCall::Parameter read(std::string_view text) {
    ExternCall::Parameter parameter;
    for (const std::string_view word : split(text, ' ')) {
        if (word == "mut") parameter.access = abi::Access::Mut;
        if (word == "out") parameter.access = abi::Access::Out;
        for (uint8_t k = 0; k < static_cast<uint8_t>(abi::Scalar::Pointer); ++k)
            if (abi::name_of(abi::Scalar{k}) == word) parameter.scalars.push_back(abi::Scalar{k});
    }
    return parameter;
}

} // namespace

std::string ExternCall::signature() const {
    std::string list;
    for (const Parameter& parameter : parameters) list += (list.empty() ? "" : ", ") + spell(parameter);
    return name + "(" + list + ") " + spell({.scalars = result});
}

std::string ExternCall::to_text() const {
    std::string text = signature();
    for (const std::string& file : files) text += '\n' + file;
    return text;
}

ExternCall ExternCall::from_text(std::string_view text) {
    const std::vector<std::string_view> lines = split(text, '\n');
    const std::string_view head = lines.at(0);
    const size_t open = head.find('(');
    const size_t close = head.find(')');
    ExternCall call{.name = std::string(head.substr(0, open)),
                    .result = read(head.substr(close + 1)).scalars,
                    .files = {lines.begin() + 1, lines.end()}};
    for (const std::string_view parameter : split(head.substr(open + 1, close - open - 1), ','))
        call.parameters.push_back(read(parameter));
    return call;
}

} // namespace krn::ir
