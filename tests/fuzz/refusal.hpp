#pragma once

#include <krn/error.hpp>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace krn::fuzz {

/// An input may be refused. Any other exception is a finding, and so is a message that blames the compiler.
template <class Work> void allowing_refusal(const Work& work) {
    try {
        work();
    } catch (const Error& error) {
        const std::string_view message = error.what();
        if (!message.empty() && message.find("error: internal compiler error") == std::string_view::npos) return;
        std::fprintf(stderr, "%s\n", error.what());
        std::abort();
    }
}

} // namespace krn::fuzz
