#pragma once

#include "runtime/drivers/cuda/api.hpp"
#include "runtime/drivers/driver.hpp"

namespace krn::driver::cuda {

/// The driver's library, initialised. Throws the reason if there is none.
const Api& loaded_api();

std::string describe_result(const Api& api, Result result);
[[noreturn]] void throw_result(const Api& api, Result result, const char* action);

/// A device's primary context, which the CUDA runtime and PyTorch use too, so their pointers and streams work in it.
class Context {
public:
    explicit Context(unsigned index);
    Context(const Context&) = delete;
    ~Context() { api.context_release(device); }

    /// Calls the driver with this context current, and leaves the caller's as it was.
    template <class... Parameters>
    Result attempt(Result (*Api::*function)(Parameters...), std::type_identity_t<Parameters>... arguments) const {
        ContextHandle current = nullptr;
        if (api.context_current(&current) == success && current == handle) return (api.*function)(arguments...);
        if (const Result pushed = api.context_push(handle); pushed != success) return pushed;
        const Result result = (api.*function)(arguments...);
        api.context_pop(&current);
        return result;
    }

    /// `action` completes "CUDA could not".
    template <class... Parameters>
    void call(const char* action, Result (*Api::*function)(Parameters...),
              std::type_identity_t<Parameters>... arguments) const {
        check(attempt(function, arguments...), action);
    }

    void check(Result result, const char* action) const {
        if (result != success) throw_result(api, result, action);
    }

    const Api& api;
    int device = 0;
    ContextHandle handle = nullptr;
};

/// While any stream is being captured, CUDA by default refuses every thread's allocations and waits, and the capture
/// then fails. Those of krn never concern that stream, so they are made while one of these lives.
class BesideCaptures {
public:
    explicit BesideCaptures(const Context& context)
        : api(context.api), exchanged(api.exchange_capture_mode(&mode) == success) {}
    BesideCaptures(const BesideCaptures&) = delete;
    ~BesideCaptures() {
        if (exchanged) api.exchange_capture_mode(&mode);
    }

private:
    const Api& api;
    int mode = capture_relaxed;
    const bool exchanged;
};

struct LoadedFunction final : Function {
    FunctionHandle handle = nullptr;
    unsigned threads = 1;
    unsigned shared_bytes = 0;
    bool starts_early = false; ///< It waits for the launch before it by itself.
    bool is_relay = false;     ///< It takes its graph's condition after its arguments.
};

/// The driver takes a pointer to each argument, and only reads through it.
inline void** point_to(std::span<const uint64_t> arguments, std::vector<void*>& pointers) {
    if (pointers.size() < arguments.size()) pointers.resize(arguments.size());
    for (size_t k = 0; k < arguments.size(); ++k) pointers[k] = const_cast<uint64_t*>(&arguments[k]);
    return arguments.empty() ? nullptr : pointers.data();
}

} // namespace krn::driver::cuda
