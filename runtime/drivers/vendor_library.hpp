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
    /// Takes the copy that the process has loaded already, or else looks in `chosen_folder`, on the loader's path and
    /// in `usual_folder`, in that order. Either folder may be empty.
    explicit VendorLibrary(const char* name, const std::string& chosen_folder = "",
                           const std::string& usual_folder = "")
        : name(name), handle(dlopen(name, flags | RTLD_NOLOAD)) {
        std::string reasons;
        const auto attempt = [&](const std::string& path) {
            if (handle == nullptr) handle = dlopen(path.c_str(), flags);
            if (handle == nullptr) reasons += (reasons.empty() ? "" : "; ") + std::string(dlerror());
        };
        if (!chosen_folder.empty()) attempt(chosen_folder + "/" + name);
        attempt(name);
        if (!usual_folder.empty() && usual_folder != chosen_folder) attempt(usual_folder + "/" + name);
        if (handle == nullptr) throw Error("error: cannot load " + reasons);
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
    static constexpr int flags = RTLD_NOW | RTLD_LOCAL;

    std::string name;
    void* handle;
};

} // namespace krn::driver

/// A member that points to the function declared as `::name`, found in an earlier member called `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define KRN_VENDOR_FUNCTION(name) decltype(&::name) name = library.require<decltype(&::name)>(#name);
