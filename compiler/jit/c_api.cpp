// The C API's functions that need the compiler.
#include "runtime/api/c_handles.hpp"

#include <krn/compiler.hpp>

using krn::detail::handle_from;
using krn::detail::list_of;
using krn::detail::pointer_from;
using krn::detail::required;
using krn::detail::status_from;
using krn::detail::value_of;

static_assert(KRN_STAGE_STATISTICS == static_cast<int>(krn::Stage::Statistics));

struct krn_program {
    krn::Program value;
};

namespace {

struct Bytes : krn_bytes {
    explicit Bytes(std::string given) : krn_bytes{}, text(std::move(given)) {
        data = text.c_str();
        size = text.size();
    }
    const std::string text;
};

krn_bytes* bytes_from(const auto& action) noexcept {
    return pointer_from([&] { return std::make_unique<Bytes>(action()).release(); });
}

std::string item_of(const std::vector<std::string>& items, size_t index, std::string_view kind) {
    if (index >= items.size()) krn::abi::fail("there is no ", kind, " ", index, ": the list has ", items.size());
    return items[index];
}

krn::Options options_of(const krn_options* given) {
    if (given == nullptr) return {};
    if (given->fp > KRN_FP_PORTABLE) krn::abi::fail("there is no floating-point mode with code ", given->fp);
    krn::Options options;
    options.fp = static_cast<krn::FloatMode>(given->fp);
    options.unchecked = given->unchecked != 0;
    options.sanitize = given->sanitize != 0;
    options.subgroup_size = given->subgroup_size;
    options.cache = given->no_cache == 0;
    options.fuse = given->no_fuse == 0;
    options.optimise = given->no_optimise == 0;
    for (const char* folder : list_of(given->include_folders, given->include_count))
        options.include_folders.emplace_back(required(folder, "a folder"));
    return options;
}

krn::Instance instance_of(const krn_instance* given) {
    required(given, "the instance");
    krn::Instance instance{.kernel = given->kernel == nullptr ? "" : given->kernel,
                           .hints = krn::detail::hints_of(given->hint_count, given->hints)};
    for (const auto& [name, value] : list_of(given->generics, given->generic_count))
        instance.generics[required(name, "a generic's name")] = required(value, "a generic's value");
    return instance;
}

std::vector<krn::Instance> instances_of(size_t count, const krn_instance* given) {
    std::vector<krn::Instance> instances;
    for (const krn_instance& instance : list_of(given, count)) instances.push_back(instance_of(&instance));
    return instances;
}

krn::Listing listing_of(const krn_listing* given) {
    if (given == nullptr) return {};
    if (given->stage > KRN_STAGE_SCHEDULES) krn::abi::fail("there is no stage with code ", given->stage);
    krn::Listing listing{static_cast<krn::Stage>(given->stage), given->with_source != 0};
    if (given->entry >= 0) listing.entry = given->entry;
    return listing;
}

void add_given(krn::Listing& listing, const krn_given& given) {
    const std::string name = required(given.name, "the name of what is given");
    if (given.value != nullptr) {
        listing.values[name] = given.value;
        return;
    }
    const auto shape = list_of(given.shape, given.rank);
    const auto strides = list_of(given.strides, given.strides == nullptr ? 0 : given.rank);
    listing.arrays[name] = {{shape.begin(), shape.end()}, {strides.begin(), strides.end()}, given.unaligned == 0};
}

std::string target_of(const char* target) { return required(target, "the target"); }

std::vector<std::string> targets_of(size_t count, const char* const* given) {
    std::vector<std::string> names;
    for (const char* target : list_of(given, count)) names.push_back(target_of(target));
    return names;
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

void krn_bytes_free(krn_bytes* bytes) { delete static_cast<Bytes*>(bytes); }
void krn_program_free(krn_program* program) { delete program; }

krn_program* krn_program_create(const char* name, const char* text, const krn_options* options) {
    return krn_program_create_with(name, text, options, 0, nullptr);
}

krn_program* krn_program_create_with(const char* name, const char* text, const krn_options* options, size_t named_count,
                                     const krn_named_option* named) {
    return handle_from<krn_program>([&] {
        required(name, "the name");
        krn::Options all = options_of(options);
        for (const auto& [option, value] : list_of(named, named_count))
            all.named[required(option, "an option's name")] = required(value, "an option's value");
        return text == nullptr ? krn::Program::read(name, all) : krn::Program(name, text, all);
    });
}

const char* krn_program_text(const krn_program* program) {
    return pointer_from([&] { return value_of(program).text().c_str(); });
}

krn_bytes* krn_program_kernel_name(const krn_program* program, size_t index) {
    return bytes_from([&] { return item_of(value_of(program).kernels(), index, "kernel"); });
}

krn_bytes* krn_program_file(const krn_program* program, size_t index) {
    return bytes_from([&] { return item_of(value_of(program).files(), index, "file"); });
}

krn_bytes* krn_program_entry(const krn_program* program, const krn_instance* instance, const char* target,
                             size_t index) {
    return bytes_from(
        [&] { return item_of(value_of(program).entries(instance_of(instance), target_of(target)), index, "entry"); });
}

krn_module* krn_program_load(const krn_program* program, const krn_device* device) {
    return handle_from<krn_module>([&] { return value_of(program).load(value_of(device)); });
}

krn_status krn_program_check(const krn_program* program, const char* target) {
    return status_from([&] { value_of(program).check(target_of(target)); });
}

krn_kernel_info* krn_program_outline(const krn_program* program, const krn_instance* instance, const char* target) {
    return pointer_from(
        [&] { return krn::detail::publish(value_of(program).outline(instance_of(instance), target_of(target))); });
}

krn_bytes* krn_program_bundle(const krn_program* program, size_t count, const krn_instance* instances,
                              size_t target_count, const char* const* targets) {
    return bytes_from(
        [&] { return value_of(program).bundle(instances_of(count, instances), targets_of(target_count, targets)); });
}

krn_bytes* krn_program_compile(const krn_program* program, size_t count, const krn_instance* instances,
                               const char* target) {
    return bytes_from([&] { return value_of(program).compile(instances_of(count, instances), target_of(target)); });
}

krn_bytes* krn_program_inspect(const krn_program* program, const krn_instance* instance, const char* target,
                               const krn_listing* listing) {
    return krn_program_inspect_call(program, instance, target, listing, 0, nullptr);
}

krn_bytes* krn_program_inspect_call(const krn_program* program, const krn_instance* instance, const char* target,
                                    const krn_listing* listing, size_t count, const krn_given* given) {
    return bytes_from([&] {
        krn::Listing wanted = listing_of(listing);
        for (const krn_given& each : list_of(given, count)) add_given(wanted, each);
        return value_of(program).inspect(instance_of(instance), target_of(target), wanted);
    });
}

krn_bytes* krn_program_page(const krn_program* program, const krn_instance* instance, size_t target_count,
                            const char* const* targets, int32_t entry) {
    return bytes_from([&] {
        return value_of(program).page(instance_of(instance), targets_of(target_count, targets),
                                      entry < 0 ? std::nullopt : std::optional<uint32_t>(entry));
    });
}

krn_bytes* krn_code_ending(const char* target) {
    return bytes_from([&] { return krn::code_ending(target_of(target)); });
}

krn_bytes* krn_cache_folder() {
    return bytes_from([] { return krn::cache_info().folder; });
}

krn_status krn_cache_describe(krn_cache_info* info) {
    return status_from([&] {
        const krn::CacheInfo cache = krn::cache_info();
        *required(info, "the result") = {cache.enabled, cache.entries, cache.bytes, cache.limit_bytes};
    });
}

krn_status krn_cache_clear() { return status_from(krn::clear_cache); }
