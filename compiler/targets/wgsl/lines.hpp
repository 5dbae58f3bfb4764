#pragma once

#include "compiler/ir/listing.hpp"

#include <fmt/format.h>

namespace krn::codegen::wgsl {

/// Gathers indented lines, each with the source that it came from.
class Lines {
public:
    ir::Rows rows;
    abi::Location where;
    unsigned depth = 0;

    template <class... Values> void add(fmt::format_string<Values...> form, Values&&... values) {
        append(fmt::format(form, std::forward<Values>(values)...));
    }

    /// A line that starts with `}` closes a block, and one that ends with `{` opens one.
    void append(const std::string& text) {
        depth -= text.starts_with('}');
        rows.push_back({std::string(2 * depth, ' ') + text});
        if (where.line != 0) rows.back().from = {where};
        depth += text.ends_with('{');
    }
};

} // namespace krn::codegen::wgsl
