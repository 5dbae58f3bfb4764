#pragma once

#include <krn/error.hpp>

#include <string>

namespace krn::fuzz {

/// An input may be refused, and this gives the message. Any other exception is a finding.
template <class Work> std::string allowing_refusal(const Work& work) {
    try {
        work();
        return {};
    } catch (const Error& error) {
        return error.what();
    }
}

} // namespace krn::fuzz
