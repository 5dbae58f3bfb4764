// Opens a vendor's library at run time. One list both declares and loads its functions:
//
//     #define KRN_HSA_FUNCTIONS(X) X(hsa_init) X(hsa_shut_down)
//     struct Api {
//         VendorLibrary library{"libhsa-runtime64.so.1"};
//         KRN_HSA_FUNCTIONS(KRN_VENDOR_FUNCTION)
//     };
#pragma once

#include <krn/error.hpp>

#include <dlfcn.h>
#include <string>

namespace krn::driver {

/// Never closed: vendors' libraries leave threads and exit handlers behind.
class VendorLibrary {
public:
    explicit VendorLibrary(const char* name) : name(name), handle(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
        if (handle == nullptr) throw Error(std::string("error: cannot load ") + dlerror());
    }

    /// Null if the library lacks it.
    template <class Pointer> Pointer find(const char* symbol) const {
        return reinterpret_cast<Pointer>(dlsym(handle, symbol));
    }

    template <class Pointer> Pointer require(const char* symbol) const {
        if (const auto function = find<Pointer>(symbol)) return function;
        throw Error("error: " + name + " is too old: it has no " + symbol);
    }

private:
    std::string name;
    void* handle;
};

} // namespace krn::driver

/// A member that points to the function declared as `::name`, found in an earlier member called `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define KRN_VENDOR_FUNCTION(name) decltype(&::name) name = library.require<decltype(&::name)>(#name);
