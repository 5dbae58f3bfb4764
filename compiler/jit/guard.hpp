#pragma once

#include <functional>
#include <optional>
#include <type_traits>

namespace krn::compiler {

/// Runs compiler work on the calling thread, but on a large stack and with the default floating-point environment,
/// whatever the caller's are. Only krn::Error comes out.
void run_guarded(const std::function<void()>& work);

template <class Work> auto guarded(const Work& work) {
    std::optional<std::invoke_result_t<Work>> result;
    run_guarded([&] { result.emplace(work()); });
    return std::move(*result);
}

} // namespace krn::compiler
