// The C API's two functions that need the compiler.
#include "runtime/c_handles.hpp"

using krn::detail::handle_from;
using krn::detail::required;
using krn::detail::value_of;

namespace {

krn::Options options_of(const krn_options* given) {
    if (given == nullptr) return {};
    if (given->fp > KRN_FP_FAST) krn::abi::fail("there is no floating-point mode with code ", given->fp);
    krn::Options options;
    options.fp = static_cast<krn::FloatMode>(given->fp);
    options.unchecked = given->unchecked != 0;
    options.sanitize = given->sanitize != 0;
    options.subgroup_size = given->subgroup_size;
    options.cache = given->no_cache == 0;
    options.fuse = given->no_fuse == 0;
    options.optimise = given->no_optimise == 0;
    for (size_t k = 0; k < given->include_count; ++k)
        options.include_folders.emplace_back(required(required(given->include_folders, "a list")[k], "a folder"));
    return options;
}

} // namespace

krn_module* krn_jit(const krn_device* device, const char* source, const krn_options* options) {
    return handle_from<krn_module>(
        [&] { return krn::jit(value_of(device), required(source, "the source"), options_of(options)); });
}

krn_module* krn_jit_file(const krn_device* device, const char* path, const krn_options* options) {
    return handle_from<krn_module>(
        [&] { return krn::jit_file(value_of(device), required(path, "the path"), options_of(options)); });
}
