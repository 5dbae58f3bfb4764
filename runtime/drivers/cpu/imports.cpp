#include "runtime/drivers/cpu/imports.hpp"

#include "runtime/drivers/cpu/launch.hpp"
#include "runtime/drivers/cpu/sanitizer.hpp"

#include <krn/error.hpp>

#include <cmath>
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <unordered_map>

extern "C" double Sleef_sin_u10(double); // NOLINT

namespace krn::driver::cpu {
namespace {

/// Plain `lgamma` sets a global variable.
template <class Real, Real (*reentrant)(Real, int*)> Real log_gamma(Real x) {
    int sign = 0;
    return reentrant(x, &sign);
}

void observe(abi::cpu::Launch* launch, const abi::cpu::Site* site, uint32_t thread, uint64_t address, uint64_t value) {
    launch->sanitizer->observe(*site, thread, address, value);
}

template <class Signature> void* address_of(Signature* function) { return reinterpret_cast<void*>(function); }

void* find_own(const std::string& name) {
    static const std::unordered_map<std::string_view, void*> functions = {
        {"lgamma", address_of(log_gamma<double, lgamma_r>)},
        {"lgammaf", address_of(log_gamma<float, lgammaf_r>)},
        {abi::cpu::serve_import, address_of(serve)},
        {abi::cpu::observe_import, address_of(observe)},
    };
    const auto found = functions.find(name);
    return found == functions.end() ? nullptr : found->second;
}

bool is_sleef(const std::string& name) { return name.starts_with("Sleef_"); }

/// The one that was linked. A package gives it a name of its own, since PyTorch loads another version of it.
void* open_sleef() {
    Dl_info info{};
    dladdr(address_of(Sleef_sin_u10), &info);
    return dlopen(info.dli_fname, RTLD_LAZY | RTLD_LOCAL);
}

// The libraries are asked by name, since the process may hold other functions of the same names.
void* find_in_library(const std::string& name) {
    static void* const sleef = open_sleef();
    static void* const c_library = dlopen(LIBM_SO, RTLD_LAZY | RTLD_LOCAL);
    void* library = is_sleef(name) ? sleef : c_library;
    return library ? dlsym(library, name.c_str()) : nullptr;
}

} // namespace

void* find_import(const std::string& name) {
    if (void* own = find_own(name)) return own;
    if (void* found = find_in_library(name)) return found;
    throw Error("error: the CPU code calls `" + name + "`, which this machine's libraries do not have");
}

} // namespace krn::driver::cpu
