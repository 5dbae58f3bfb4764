#pragma once

#include <krn/error.hpp>

#include <functional>
#include <gtest/gtest.h>

namespace krn::test {

/// The first line of the error that `action` throws.
inline std::string error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        const std::string text = error.what();
        return text.substr(0, text.find('\n'));
    }
    return "no error";
}

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
    if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "`" << part << "` is not in: " << text;
}

} // namespace krn::test

#define EXPECT_ERROR(statement, part) EXPECT_TRUE(krn::test::contains(krn::test::error_of([&] { statement; }), part))
