#pragma once

#include "dsl/program.hpp"

#include <functional>

namespace krn::dsl::test {

/// The text of the krn::Error that `work` throws, or nothing.
std::string error_of(const std::function<void()>& work);
/// What checking `source`, as the file `k.krn`, reports.
std::string errors_in(const std::string& source, const abi::Settings& settings = {});
/// Writes a file below a folder of the tests' own, and returns its path.
std::string write_file(const std::string& name, const std::string& text);

/// A checked expression as nested calls, with each constant's type after its value.
std::string show(const Expr* expr);
std::string repeat(const std::string& text, size_t count);

} // namespace krn::dsl::test
