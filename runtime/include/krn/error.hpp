#pragma once

#include <stdexcept>

#define KRN_API __attribute__((visibility("default")))

namespace krn {

/// Every failure. `what()` is the message that the command line prints.
class KRN_API Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

} // namespace krn
