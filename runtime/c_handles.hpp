// What the C API's functions share, in both libraries.
#pragma once

#include "runtime/abi/text.hpp"

#include <krn/graph.hpp>
#include <krn/krn.h>

// clang-format off
struct krn_device { krn::Device value; };
struct krn_stream { krn::Stream value; };
struct krn_event { krn::Event value; };
struct krn_array { krn::AnyArray value; };
struct krn_module { krn::Module value; };
struct krn_kernel { krn::Kernel value; };
struct krn_graph { krn::Graph value; };
// clang-format on

namespace krn::detail {

/// Keeps the message of the exception in flight for `krn_last_error`.
KRN_API void remember_failure() noexcept;

template <class T> T* required(T* pointer, std::string_view what) {
    if (pointer == nullptr) abi::fail(what, " is null");
    return pointer;
}

const auto& value_of(const auto* handle) { return required(handle, "a handle")->value; }

/// Null on failure.
auto pointer_from(const auto& action) noexcept -> decltype(action()) {
    try {
        return action();
    } catch (...) {
        remember_failure();
        return nullptr;
    }
}

template <class Handle> Handle* handle_from(const auto& action) noexcept {
    return pointer_from([&] { return std::make_unique<Handle>(Handle{action()}).release(); });
}

krn_status status_from(const auto& action) noexcept {
    try {
        action();
        return KRN_OK;
    } catch (...) {
        remember_failure();
        return KRN_FAILED;
    }
}

} // namespace krn::detail
